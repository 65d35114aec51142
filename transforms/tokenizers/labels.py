"""Labels and tags, each of which is one token."""

import re
from typing import Any

import pyarrow as pa
import tensorflow as tf

from lengthwise.transforms.errors import InputError
from lengthwise.transforms.fields.targets import IGNORED
from lengthwise.transforms.spec import fields_of
from lengthwise.transforms.tokenizers.splitting import Split
from lengthwise.transforms.tokenizers.tokenizer import Admission, Tokenizer

MAX_CLASS_NUMBER = 10_000_000


class Labels(Tokenizer):
    reserved = ()

    def split(self, text: Any) -> Split:
        is_ragged = isinstance(text, tf.RaggedTensor)
        flat = tf.strings.strip(text.values if is_ragged else text)  # As the formats do.
        distinct, _, counts = tf.unique_with_counts(flat)
        return Split(flat, text.with_values if is_ragged else tf.identity, distinct, counts)

    def candidates(self, totals: pa.Table) -> pa.Table:
        return totals

    def admit(self, candidates: pa.Table, file: bytes) -> Admission:
        """Non-negative integers keep their value, if all are such. Others go in byte order."""
        vocabulary, labels = self.vocabulary, self.vocabulary.decode(file)
        old = set(labels)
        seen = (label.decode() for label in sorted(candidates["token"].to_pylist()))
        new = [label for label in seen if label not in old]
        is_tags = any(f.name == vocabulary.name and not f.is_scalar for f in fields_of(self.spec))
        if (
            is_tags
            and str(IGNORED) in new
            and all(re.fullmatch(r"-100|\d+", label) for label in new)
        ):
            raise InputError(
                f"{vocabulary.name!r} has numbers and {IGNORED}, which would be numbered anew; to "
                f"keep them as they are, give --targets {vocabulary.name}."
            )
        numbered = all(label in ("", str(id_)) for id_, label in enumerate(labels))
        if new and numbered and all(re.fullmatch("0|[1-9][0-9]*", label) for label in new):
            largest = max(new, key=lambda label: (len(label), label))
            if len(largest) > len(str(MAX_CLASS_NUMBER)) or int(largest) > MAX_CLASS_NUMBER:
                raise InputError(
                    f"The label {vocabulary.name!r} has the value {largest[:40]}, and a class "
                    f"number can be at most {MAX_CLASS_NUMBER:,}; carry such values with --keep."
                )
            labels += [""] * (int(largest) + 1 - len(labels))
            for label in new:
                labels[int(label)] = label
        else:
            labels += new
        return Admission(vocabulary.encode(labels), len(new))
