"""The pieces of the Lagrangian bound, on grids too large for them to be exact."""

import numpy as np
import pytest
from scipy import optimize, sparse

from lengthwise.transforms.options.planning import PlanOptions
from lengthwise.transforms.planning.buckets import bound
from lengthwise.transforms.planning.buckets.histogram import Histogram
from lengthwise.transforms.planning.buckets.lattice import Lattice
from lengthwise.transforms.planning.buckets.planner import Planner


@pytest.mark.parametrize("seed", range(3))
def test_the_greatest_saving_is_never_understated(seed):
    random = np.random.default_rng(seed)
    x, y = np.cumsum(random.integers(1, 40, (2, 30)), axis=1)
    counts, prices = random.integers(0, 9, (30, 30)), x[:, None] + y
    amounts = prices + random.uniform(-20, 150, prices.shape)
    true = max(
        (counts * np.maximum(amounts - prices[i, j], 0))[: i + 1, : j + 1].sum()
        for i, j in np.ndindex(30, 30)
    )
    found = bound.greatest_saving(Lattice.of(counts, prices), amounts)
    assert true * (1 - 1e-12) <= found <= true * 1.02


def test_the_bound_approaches_the_linear_program_from_below():
    lengths = np.random.default_rng(0).integers(1, 13, (400, 2))
    options = PlanOptions(buckets=5)
    histogram = Histogram.count(("a", "b"), lengths, options)
    shapes = np.array(list(np.ndindex(12, 12))) + 1
    cell, shape = np.nonzero((histogram.lengths[:, None] <= shapes).all(axis=2))
    # One variable for each cell in each shape that holds it, then one for each shape.
    uses = sparse.eye_array(len(cell))
    opens = sparse.eye_array(len(shapes), format="csr")[shape]
    serves = sparse.eye_array(len(histogram.counts), format="csr")[cell].T
    relaxed = optimize.linprog(
        np.append(histogram.counts[cell] * shapes[shape].sum(axis=1), np.zeros(len(shapes))),
        A_ub=sparse.block_array(
            [[uses, -opens], [None, np.ones((1, len(shapes)))], [-serves, None]]
        ),
        b_ub=np.concatenate([np.zeros(len(cell)), [5], -np.ones(len(histogram.counts))]),
    ).fun
    assert 0.995 * relaxed <= Planner(options).plan(histogram).lower_bound < relaxed + 1
