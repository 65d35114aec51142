"""Made-up corpora, and plain-Python oracles that share no code with the product."""

import functools
import hashlib
import itertools
import json
import os
import random
import statistics
import struct
import unicodedata
from collections import Counter
from pathlib import Path

import pytest

from lengthwise.dataset.format.description import describe_version

RESERVED = ["<pad>", "<unk>", "<s>", "</s>"]


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def sentences(count, seed=0, words=300, longest=30, prefix="w"):
    rng = random.Random(seed)
    return [
        " ".join(
            f"{prefix}{int(words * rng.random() ** 3)}"
            for _ in range(1 + int(longest * rng.random() ** 2))
        )
        for _ in range(count)
    ]


def lines(texts):
    return "".join(f"{text}\n" for text in texts)


def split_whitespace(text):
    return [token.decode() for token in text.encode().split()]


def split_words(text):
    spaced = []
    for char in text:
        kind = unicodedata.category(char)[0]
        han = unicodedata.name(char, "").startswith("CJK UNIFIED")
        spaced.append(" " if kind == "Z" else f" {char} " if kind in "PS" or han else char)
    return split_whitespace("".join(spaced))


def ranked(rows, size=None, min_count=1):
    """The vocabulary of rows of tokens."""
    counts = Counter(token for row in rows for token in row)
    order = sorted(counts, key=lambda token: (-counts[token], token.encode()))
    return (RESERVED + [t for t in order if t not in RESERVED and counts[t] >= min_count])[:size]


def ids_of(rows, vocabulary):
    ids = {token: id_ for id_, token in enumerate(vocabulary) if token not in RESERVED}
    return [tuple(ids.get(token, 1) for token in row) for row in rows]


def inspect(out, version=None):
    from lengthwise.dataset.format.layout import open_version

    return json.loads(json.dumps(describe_version(open_version(str(out), version))))


def vocabulary(out, field="text", version=None):
    from lengthwise.dataset.format.layout import open_version

    return open_version(str(out), version).tokens(field)


def saved_counts(out, field="text"):
    from pyarrow import feather

    files = inspect(out)["vocabularies"][field]["counts"]
    rows = [row for file in files for row in feather.read_table(file).to_pylist()]
    counts = {row["token"].decode(): row["count"] for row in rows}
    assert len(counts) == len(rows)
    return counts


def raw_records(path):
    data, at = Path(path).read_bytes(), 0
    while at < len(data):
        (size,) = struct.unpack_from("<Q", data, at)
        yield data[at + 12 : at + 12 + size]
        at += size + 16


def stored(out, split="train", version=None):
    """Every record as a dict of tuples, with its bucket's `shape`, read by protobuf alone."""
    from tensorflow.core.example.example_pb2 import Example

    about = inspect(out, version)

    def values(name, feature):
        found = tuple(getattr(feature, feature.WhichOneof("kind")).value)
        if name in about["token_types"]:
            code = {"uint8": "B", "uint16": "H", "int32": "i"}[about["token_types"][name]]
            return tuple(value for (value,) in struct.iter_unpack(f"<{code}", *found))
        return found

    return [
        {
            name: values(name, feature)
            for name, feature in Example.FromString(record).features.feature.items()
        }
        | {"shape": bucket["shape"]}
        for bucket in about["splits"][split]["buckets"]
        for file in bucket["files"]
        for record in raw_records(file)
    ]


def stored_ids(out, split="train", version=None, key="text_ids"):
    return Counter(record[key] for record in stored(out, split, version))


def record_digests(out):
    """The hash of each shard, by split and bucket."""
    return {
        split: [
            [hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in bucket["files"]]
            for bucket in about["buckets"]
        ]
        for split, about in inspect(out)["splits"].items()
    }


def rejects(out, split="train"):
    files = inspect(out)["splits"][split]["rejects"]
    return [json.loads(line) for file in files for line in Path(file).read_bytes().splitlines()]


def leftovers(out):
    """The files under a dataset's folder that no published version accounts for."""
    from lengthwise.dataset.format.layout import open_version, version_numbers

    wanted = {Path(out, ".lock")}
    for number in version_numbers(str(out)):
        version = open_version(str(out), number)
        wanted |= {Path(out, file.path) for file in version.manifest.data_files()}
        names = [file.path for file in version.manifest.graph]
        names += ["manifest.json", "report.html", "timeline.json", "run"]
        wanted |= {Path(version.path, name) for name in names}
    return sorted(path for path in Path(out).rglob("*") if path.is_file() and path not in wanted)


@functools.cache
def _hub_answers():
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        return bool(get_hf_file_metadata(hf_hub_url("openai-community/gpt2", "config.json")))
    except Exception:  # Its client has several errors for being offline.
        return False


def missing(reason):
    """Skips the test, but fails it in CI, which must have all that the tests need."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def skip_if_offline():
    if not _hub_answers():
        missing("it downloads a tokenizer, and Hugging Face cannot be reached")


def usual_growth(sizes):
    """The median growth from one reading of the memory in use to the next.

    A leak shows between all the readings. An allocator that takes more room shows in only a few.
    """
    return statistics.median(b - a for a, b in itertools.pairwise(map(int, sizes.split())))
