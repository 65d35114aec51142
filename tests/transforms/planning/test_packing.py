"""Packing, against brute force and against best fit on single examples."""

import functools
import itertools
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from lengthwise.transforms.planning.packing import assign, columns, grid, knapsack, solve
from lengthwise.transforms.planning.packing.best_fit import best_fit, vector_fit
from lengthwise.transforms.planning.packing.bounds import simple_bound
from lengthwise.transforms.planning.packing.solver import problem_of
from lengthwise.transforms.planning.packing.swaps import pack_by_swaps


def every_row(lengths, limits, capacity, most):
    return [
        row
        for row in itertools.product(*(range(limit + 1) for limit in limits))
        if 0 < sum(row) <= (most or sum(row)) and (row @ lengths <= capacity).all()
    ]


def brute_force(lengths, counts, capacity, most):
    rows = every_row(lengths, counts, capacity, most)

    @functools.cache
    def least(left):
        if not any(left):
            return 0
        first = next(cell for cell, count in enumerate(left) if count)
        rests = (tuple(a - b for a, b in zip(left, row, strict=True)) for row in rows if row[first])
        return 1 + min(least(rest) for rest in rests if min(rest) >= 0)

    return least(tuple(counts.tolist()))


def plain_best_fit(lengths, capacity):
    rooms = np.tile(capacity, (len(lengths), 1))
    for example in lengths[np.argsort(-lengths.sum(axis=1), kind="stable")]:
        fitting = np.flatnonzero((rooms >= example).all(axis=1))
        rooms[fitting[rooms[fitting].sum(axis=1).argmin()]] -= example
    return np.count_nonzero((rooms < capacity).any(axis=1))


def check(patterns, lengths, counts, capacity, most=None):
    """The rows, once it is clear that each fits and that they hold every example once."""
    held = Counter()
    for at, repeats in enumerate(patterns.repeats.tolist()):
        row = patterns.cells[patterns.splits[at] : patterns.splits[at + 1]]
        assert repeats > 0
        assert 0 < len(row) <= (most or len(row))
        assert (lengths[row].sum(axis=0) <= capacity).all()
        for cell in row.tolist():
            held[cell] += repeats
    assert [held[cell] for cell in range(len(counts))] == counts.tolist()
    return sum(patterns.repeats.tolist())


def solved(lengths, counts, capacity, most=None):
    packing = solve(lengths, counts, capacity, most)
    assert packing.lower_bound <= packing.rows == check(packing, lengths, counts, capacity, most)
    return packing


def small(random, fields):
    capacity, cells = random.integers(8, 40, fields), random.integers(1, 6)
    shortest = capacity // 5 if random.random() < 0.7 else np.arange(fields) == 0
    longest = capacity * 3 // 5 if random.random() < 0.7 else capacity
    lengths = random.integers(shortest, longest + 1, (cells, fields))
    return lengths, random.integers(1, 5, cells), capacity, [None, None, 2, 3][random.integers(4)]


def histogram(examples):
    return np.unique(examples, axis=0, return_counts=True)


def pairs(count, median, longest):
    random = np.random.default_rng(0)
    source = random.lognormal(np.log(median), 0.6, count)
    both = np.stack([source, source * random.lognormal(0, 0.25, count)], axis=1)
    return both.clip(1, longest).astype(np.int64)


def published(shared_data, name):
    table = np.loadtxt(shared_data / "histograms" / f"{name}.csv", int, delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


@pytest.mark.parametrize("fields", [1, 2, 3])
def test_rows_equal_brute_force(fields):
    random, beyond_simple = np.random.default_rng(fields), 0
    for _ in range(300 if fields == 1 else 60):
        case = small(random, fields)
        packing = solved(*case)
        assert packing.rows == brute_force(*case), case
        beyond_simple += packing.lower_bound > simple_bound(problem_of(*case))
    assert beyond_simple


def test_each_method_packs_rightly_and_no_bound_exceeds_brute_force():
    random = np.random.default_rng(4)
    for turn in range(90):
        case = small(random, 1 + turn % 3 // 2)
        problem, least = problem_of(*case), brute_force(*case)
        assert check(pack_by_swaps(problem), *case) >= least
        assert check(vector_fit(problem), *case) >= least
        if len(problem.capacity) == 1:
            assert check(best_fit(problem), *case) >= least
            assert least - 1 <= columns.generate(problem, 0, 0, 10**8)[1] <= least
            if (coarse := grid.rounded_down(problem, 3)).examples:
                assert columns.generate(coarse, 0, 0, 10**8)[1] <= least


def test_the_dearest_row_is_the_dearest_of_all():
    random = np.random.default_rng(5)
    for _ in range(60):
        capacity, most = random.integers(8, 20, 1), [None, 1, 2, 3][random.integers(4)]
        lengths, prices = random.integers(2, 9, (3, 1)), random.integers(0, 2**36, 3)
        rows = np.array(every_row(lengths, capacity // lengths[:, 0], capacity, most))
        problem = problem_of(lengths, [99] * 3, capacity, most)
        dearest, found = knapsack.most_valuable_rows(problem, prices)
        assert dearest == (rows @ prices).max()
        for cell, row in enumerate(found):
            assert row.tolist() in rows.tolist()
            assert row @ prices == (rows[rows[:, cell] > 0] @ prices).max()


def test_best_fit_on_groups_is_best_fit_on_examples():
    random = np.random.default_rng(6)
    for longest in (20, 60, 100):
        examples = random.integers(longest // 4, longest + 1, (600, 1))
        problem = problem_of(*histogram(examples), [100], None)
        assert best_fit(problem).rows == plain_best_fit(examples, [100])


@pytest.mark.parametrize(("capacity", "most"), [(200, None), (200, 3), (100_000, None)])
def test_rows_that_were_cut_up_are_put_together_again(capacity, most):
    cuts = np.random.default_rng(7).integers(capacity // 4, capacity * 3 // 8, (8000, 2))
    pieces = np.column_stack([cuts, capacity - cuts.sum(axis=1)]).reshape(-1, 1)
    packing = solved(*histogram(pieces), [capacity], most)
    assert packing.lower_bound == 8000
    assert packing.rows <= (8002 if capacity == 200 else 8100)


def test_counts_beyond_the_precision_of_a_float_keep_a_true_bound():
    # Only 45 + 30 + 25 and 4 * 25 fill a row, and best fit starts with 45 + 45.
    many = 10**17 + 1
    packing = solved(np.array([[45], [30], [25]]), np.array([many, many, 5 * many]), [100])
    assert packing.lower_bound == 2 * many
    assert packing.rows <= 2 * many * (1 + 1e-7)


@pytest.mark.parametrize("median", [12, 50])
def test_pairs_do_about_as_well_as_best_fit_or_better(median):
    examples, capacity = pairs(3000, median, 128), [128, 128]
    assert solved(*histogram(examples), capacity).rows <= 1.003 * plain_best_fit(examples, capacity)


def test_a_large_histogram_of_pairs_is_packed_scaled_down(monkeypatch):
    monkeypatch.setattr("lengthwise.transforms.planning.packing.scaling._MAX_EXAMPLES", 5000)
    lengths, counts = histogram(pairs(1000, 10, 64))
    packing = solved(lengths, counts * 1_000_003, [64, 72])
    assert packing.rows < 1.01 * packing.lower_bound


def test_short_examples_are_spread_over_the_rows():
    lengths, counts = np.array([[1], [2], [7], [16]]), np.array([6000, 3000, 4000, 1500])
    packing = solved(lengths, counts, [256])
    assert packing.rows == 250  # No token is spare.
    assert packing.sizes.max() <= 1.5 * counts.sum() / 250


@pytest.mark.parametrize(
    ("name", "capacity", "bound"),
    [
        ("gsm8k-gpt2", 512, 2212),
        ("squad-1.1-384", 384, 40_195),
        ("wikipedia-bert-512", 512, 8_135_727),
    ],
)
def test_public_histograms_reach_the_arc_flow_bound(shared_data, name, capacity, bound):
    packing = solved(*published(shared_data, name), [capacity])
    assert bound == packing.lower_bound >= packing.rows - 2


def test_a_shard_is_within_a_thousandth_of_the_plan(shared_data):
    lengths, counts = published(shared_data, "squad-1.1-384")
    examples = np.random.default_rng(0).permutation(np.repeat(lengths, counts, axis=0))
    rows = sum(len(assign(shard, [384])[1]) - 1 for shard in np.array_split(examples, 3))
    assert rows <= 1.001 * 40_195


def test_translated_news_fills_its_rows(shared_data):
    files = (shared_data / "ntrex" / f"{language}.txt" for language in ("eng", "deu"))
    examples = np.array([[len(s.split()) for s in f.read_bytes().splitlines()] for f in files]).T
    packing = solved(*histogram(examples), [128, 132])
    assert examples.sum() / (packing.rows * 260) >= 0.985


def assigned(lengths, capacity, most, seed):
    random = None if seed is None else np.random.default_rng(seed)
    order, splits = assign(lengths, capacity, most, random)
    assert sorted(order.tolist()) == list(range(len(lengths)))
    assert (splits[0], splits[-1]) == (0, len(lengths))
    rows = [order[start:end].tolist() for start, end in itertools.pairwise(splits)]
    for row in rows:
        assert 0 < len(row) <= (most or len(row))
        assert (lengths[row].sum(axis=0) <= capacity).all()
    return rows


@pytest.mark.parametrize("most", [None, 1, 4])
@pytest.mark.parametrize("fields", [1, 2])
def test_each_example_gets_one_row(fields, most):
    lengths, capacity = pairs(1500, 60, 300)[:, :fields], [300, 330][:fields]
    rows = assigned(lengths, capacity, most, 1)
    least = max(lengths[:, 0].sum() / 300, len(lengths) / (most or len(lengths)))
    assert len(rows) <= 1.02 * least
    assert rows == assigned(lengths, capacity, most, 1) != assigned(lengths, capacity, most, 2)


def test_company_and_order_are_random():
    lengths = np.repeat([[7], [3], [10]], 400, axis=0)
    rows = assigned(lengths, [10], None, 0)
    shared = np.array([row for row in rows if len(row) == 2])
    assert abs(np.corrcoef(shared.min(axis=1), shared.max(axis=1))[0, 1]) < 0.15
    assert 160 < np.count_nonzero(shared[:, 0] < 400) < 240
    assert 170 < sum(len(row) == 1 for row in rows[:400]) < 230


def test_without_chance_the_rows_follow_the_input():
    lengths = np.random.default_rng(0).integers(1, 9, (4000, 1))
    rows = assigned(lengths, [12], None, None)
    assert rows == sorted(map(sorted, rows))
    assert np.median([row[-1] - row[0] for row in rows]) < 200


def test_nothing_needs_no_row():
    assert assigned(np.zeros((0, 2), int), [8, 8], None, 0) == []
    assert solved(np.array([[0], [99]]), np.array([0, 0]), [8]).rows == 0


@pytest.mark.parametrize(
    "arguments",
    [
        ([[9]], [1], [8]),
        ([[0]], [1], [8]),
        ([[1]], [-1], [8]),
        ([[1]], [1], [8], 0),
        ([1], [1], [8]),
    ],
)
def test_what_cannot_be_packed_is_refused(arguments):
    with pytest.raises(ValueError, match="must"):
        solve(*arguments)


def test_an_easy_histogram_loads_no_solver():
    code = "import sys, lengthwise.transforms.planning.packing as p; p.solve([[4]], [9], [8])"
    command = [sys.executable, "-P", "-c", f"{code}; print(*sys.modules)"]
    modules = subprocess.check_output(command, text=True).split()
    assert not {"highspy", "tensorflow", "apache_beam"} & set(modules)
