"""One shard's records in their order on disk, for looking at and for checking."""

from collections.abc import Iterator

import tensorflow as tf

from lengthwise.dataset.layout import Version
from lengthwise.dataset.manifest import Shard
from lengthwise.dataset.reader import columns
from lengthwise.dataset.reader.blocks import check_scheme
from lengthwise.transforms.errors import UnreachableError
from lengthwise.transforms.graph.apply import Graph

_BYTES_AT_ONCE = 2 << 20

UNPARSABLE = (tf.errors.InvalidArgumentError, UnicodeDecodeError)
"""TensorFlow quotes a bad record in its error, which fails in turn if that is not UTF-8."""

UNREACHABLE = (
    tf.errors.PermissionDeniedError,
    tf.errors.UnavailableError,
    tf.errors.DeadlineExceededError,
    tf.errors.AbortedError,  # Its retries are used up.
)


class ShardReader:
    def __init__(self, version: Version) -> None:
        """Loads the graph, if the records are raw."""
        manifest = version.manifest
        check_scheme(version)
        self._version, self.fields = version, manifest.stored_fields
        raw = manifest.spec.store == "raw"
        self._graph = Graph(version.path, manifest.spec, manifest.fields) if raw else None

    def records(self, shard: Shard) -> Iterator[tf.Tensor]:
        """Vectors of serialized rows, of about two megabytes each."""
        rows = max(1, shard.rows * _BYTES_AT_ONCE // max(shard.size, _BYTES_AT_ONCE))
        path = self._version.locate(shard)
        try:
            yield from tf.data.TFRecordDataset(path).batch(rows)
        except UNREACHABLE as error:
            raise UnreachableError(f"A request for {path} failed: {error.message}") from error

    def parse(self, records: tf.Tensor) -> columns.Columns:
        """As the reader does: raw records go through the graph."""
        parsed = columns.parse(records, self._version.manifest, self._graph)
        return {k: v.ragged() if isinstance(v, columns.Tokens) else v for k, v in parsed.items()}
