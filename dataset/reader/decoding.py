"""From ids back to tokens and text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lengthwise.dataset.layout import Version
from lengthwise.transforms.errors import InputError


class Decoder:
    def __init__(self, version: Version) -> None:
        self._version, self._spec = version, version.manifest.spec
        self._tokens: dict[str, list[str]] = {}

    def tokens(self, field: str) -> Sequence[str]:
        if field not in self._tokens:
            self._tokens[field] = self._version.tokens(field)
        return self._tokens[field]

    def decode(self, ids: Any, field: str) -> Any:
        if isinstance(ids, tf.RaggedTensor):
            ids = ids.to_list()
        ids = ids if isinstance(ids, list | tuple) else np.asarray(ids).tolist()
        found = next((f for f in self._version.manifest.fields if f.name == field), None)
        labelled = found and found.is_labelled
        if not isinstance(ids, list | tuple):
            return self._name(ids, field) if labelled else self.decode([ids], field)
        if labelled or (ids and np.ndim(ids[0])):
            return [self.decode(each, field) for each in ids]
        ids = [int(id_) for id_ in ids]
        if found and found.traits.binary:
            return bytes(ids).rstrip(b"\0").decode(errors="replace")
        return self._text(ids, field)

    def _name(self, id_: int, field: str) -> str:
        return "" if id_ == -1 else self._token(id_, field)

    def _token(self, id_: int, field: str) -> str:
        tokens = self.tokens(field)
        if not 0 <= id_ < len(tokens):
            raise InputError(f"{id_} is not an id of {field!r}, which has {len(tokens)}.")
        return tokens[id_]

    def _text(self, ids: Sequence[int], field: str) -> str:
        self.tokens(field)  # Refuses a field that has no vocabulary.
        vocabulary = self._version.manifest.vocabulary(field)
        assert vocabulary is not None
        silent = (vocabulary.pad, vocabulary.bos, vocabulary.eos)
        tokens = [self._token(id_, field) for id_ in ids if id_ not in silent]
        return vocabulary.implementation(self._spec).decode(tokens)
