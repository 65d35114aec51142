"""The job's and the graph's ops on rows both do what plain Python does with lists."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lengthwise.transforms.columns.ragged import ARROW
from lengthwise.transforms.columns.tensors import TENSORS, to_array, to_tensor

ROWS = st.lists(st.lists(st.integers(-100, 70_000), max_size=7), max_size=6)


@pytest.mark.parametrize("ops", [ARROW, TENSORS], ids=["job", "graph"])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(ROWS, st.integers(1, 4))
def test_ops_on_rows(ops, lists, n):
    column = pa.array([[9], *lists], pa.large_list(pa.int32()))[1:]
    rows = column if ops is ARROW else to_tensor(column)

    def shown(result):
        return (result if ops is ARROW else to_array(result)).to_pylist()

    lengths = ops.lengths(rows)
    assert np.asarray(lengths).tolist() == [len(row) for row in lists]
    skipped = ops.minimum(lengths, 1)
    sizes = ops.minimum(lengths - skipped, n)
    assert shown(ops.sliced(rows, skipped, sizes)) == [row[1 : 1 + n] for row in lists]
    joined = ops.joined([ops.filled(5, 0 * lengths + n), rows, rows])
    assert shown(joined) == [[5] * n + row + row for row in lists]
    last = [row[-n] if len(row) >= n else -1 for row in lists]
    assert np.asarray(ops.at(rows, lengths - n)).tolist() == last
    windows, by_row = ops.windows(rows, n)
    assert shown(windows) == [row[at : at + n] for row in lists for at in range(0, len(row), n)]
    assert shown(ops.merged(windows, by_row)) == lists
    shapes = [(2, 9), (4, 3), (5, 5)]
    holding = [[n <= b and len(row) <= a for a, b in shapes] + [True] for row in lists]
    buckets = ops.first_holding(shapes, [lengths, 0 * lengths + n])
    assert np.asarray(buckets).tolist() == [fits.index(True) for fits in holding]
