from unittest import mock

import pyarrow as pa
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from lengthwise.pipeline.stages import encoding

INT64 = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300)
ROW = st.fixed_dictionaries(
    {
        "ids": st.lists(INT64, min_size=1, max_size=200),
        "label": INT64,
        "bytes": st.binary(max_size=300),
        "vectors": st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=50),
        "tags": st.lists(st.binary(max_size=5), min_size=1, max_size=4),
    }
)
TYPES = {
    "vectors": pa.large_list(pa.float32()),
    "ids": pa.large_list(pa.int64()),
    "label": pa.int64(),
    "bytes": pa.large_binary(),
    "tags": pa.large_list(pa.large_binary()),
}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(ROW, min_size=1, max_size=6))
def test_the_bytes_equal_tensorflows_own(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("records") / "expected.tfrecord"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows[1:]:
            example = tf.train.Example()
            feature = example.features.feature
            feature["ids"].int64_list.value.extend(row["ids"])
            feature["label"].int64_list.value.append(row["label"])
            feature["bytes"].bytes_list.value.append(row["bytes"])
            feature["vectors"].float_list.value.extend(row["vectors"])
            feature["tags"].bytes_list.value.extend(row["tags"])
            writer.write(example.SerializeToString(deterministic=True))
    columns = {
        name: pa.array([row[name] for row in rows], kind)[1:] for name, kind in TYPES.items()
    }
    with mock.patch.object(encoding, "_VARINTS_AT_ONCE", 50):
        assert b"".join(encoding.encode(columns).to_pylist()) == path.read_bytes()
