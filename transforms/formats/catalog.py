"""The table of formats, and what a file's name says about it."""

import re
from typing import NamedTuple


class Format(NamedTuple):
    module: str
    """The module of this package that reads it, as `reading.Reader` describes."""
    extensions: tuple[str, ...] = ()
    divisible: bool = False
    """Whether a large uncompressed file is read in pieces."""
    textual: bool = True
    """Whether `--encoding` applies."""


FORMATS = {
    "text": Format("text", divisible=True),
    "aligned": Format("aligned", divisible=True),
    "documents": Format("documents"),
    "csv": Format("tables", ("csv",), divisible=True),
    "tsv": Format("tables", ("tsv", "tab"), divisible=True),
    "jsonl": Format("jsonl", ("jsonl", "ndjson", "json"), divisible=True),
    "parquet": Format("parquet", ("parquet", "pq"), divisible=True, textual=False),
    "tfrecord": Format("tfrecord", ("tfrecord", "tfrecords", "tfrec"), textual=False),
}

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_BY_EXTENSION = {extension: name for name in FORMATS for extension in FORMATS[name].extensions}
_SHARD = re.compile(r"-\d+-of-\d+$")


def compression(path: str) -> str | None:
    """Arrow's name for the codec that `path` ends in."""
    return _CODECS.get(path.rpartition(".")[2].lower())


def hints_at_a_format(path: str) -> bool:
    """Whether a name has a format's extension anywhere, as `a.jsonl.1` does."""
    return any(part in _BY_EXTENSION for part in path.rpartition("/")[2].lower().split(".")[1:])


def format_of(path: str) -> str:
    """The format that the extension tells, as in `a.csv.gz` or `a.tfrecord-00000-of-00004`."""
    stem, _, extension = path.lower().rpartition(".")
    if extension in _CODECS:
        extension = stem.rpartition(".")[2]
    return _BY_EXTENSION.get(_SHARD.sub("", extension) if "-" in extension else extension, "text")
