"""The planner against brute force, worked out example by example in plain Python."""

import itertools
import math
import pickle
import tracemalloc
from collections import Counter
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.plan import Plan, batch_size_for
from lengthwise.transforms.options.planning import PlanOptions, cap_of
from lengthwise.transforms.planning.buckets.histogram import Histogram
from lengthwise.transforms.planning.buckets.planner import Planner

HISTOGRAMS = Path(__file__).resolve().parents[5] / "shared" / "data" / "histograms"
needs_shared = pytest.mark.usefixtures("shared_data")


def seeded(examples):
    phases = (Phase.explicit, Phase.generate)  # Shrinking against brute force takes minutes.
    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, phases=phases
    )


def histogram(counts):
    fields = "abcd"[: len(next(iter(counts)))]
    rows = [[*fields, "count"], *([*lengths, count] for lengths, count in counts.items())]
    return Histogram.from_bytes("\n".join(",".join(map(str, row)) for row in rows).encode())


def plan_for(counts, **options):
    return Planner(PlanOptions(**options)).plan(histogram(counts))


def holds(shape, lengths):
    return all(length <= side for length, side in zip(lengths, shape, strict=True))


def members(counts, shapes):
    """The examples that first fit each shape, or None if one fits none."""
    found = [0] * len(shapes)
    for lengths, count in counts.items():
        home = next((i for i, shape in enumerate(shapes) if holds(shape, lengths)), None)
        if home is None:
            return None
        found[home] += count
    return found


def padded(counts, shapes):
    return sum(n * sum(shape) for n, shape in zip(members(counts, shapes), shapes, strict=True))


def price(shape, options):
    if options.cost == "attention":
        return sum(side + Fraction(side**2, 6 * options.model_width) for side in shape)
    return sum(shape)


def cost(counts, shapes, options, times=None):
    if (found := members(counts, shapes)) is None:
        return math.inf
    total = 0
    for examples, shape in zip(found, shapes, strict=True):
        size = options.batch_size or 1
        if options.tokens_per_batch:
            size = options.tokens_per_batch // sum(shape)
            size -= size % options.batch_multiple
        rows = size * options.hosts
        step = times[sum(shape)] if times else rows * price(shape, options)
        total += math.ceil(Fraction(examples, rows)) * step
    return total


def optimum(counts, options, times=None):
    """Tries every set of shapes, at lengths that occur and at those that do not."""
    step = options.multiple_of
    axes = [range(step, max(side) + step, step) for side in zip(*counts, strict=True)]
    shapes = list(itertools.product(*axes))
    if len(axes) > 1:
        shapes.sort(key=lambda shape: price(shape, options))
    return min(
        cost(counts, chosen, options, times)
        for size in range(1, options.buckets + 1)
        for chosen in itertools.combinations(shapes, size)
    )


def stored(records, options):
    """The records after the cap."""
    cap = cap_of(options) or math.inf
    if options.overlong == "split":
        return Counter((min(cap, n - at),) for (n,) in records for at in range(0, n, cap))
    if options.overlong == "drop":
        return Counter(record for record in records if max(record) <= cap)
    return Counter(tuple(min(n, cap) for n in record) for record in records)


def counts_of(fields, longest, size):
    counts = st.integers(1, 20) | st.integers(10**12, 10**12 + 3) | st.just(10**17)
    lengths = st.tuples(*[st.integers(1, longest)] * fields)
    return st.dictionaries(lengths, counts, min_size=1, max_size=size)


RATES = st.sampled_from([{}, {"cost": "attention", "model_width": 1}])
BATCHING = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"batch_size": st.integers(1, 9), "hosts": st.integers(1, 3)}),
    st.fixed_dictionaries(
        {
            "tokens_per_batch": st.integers(24, 90),
            "batch_multiple": st.integers(1, 2),
            "hosts": st.integers(1, 3),
        }
    ),
)


@seeded(150)
@given(counts_of(1, 12, 10), st.integers(1, 4), st.integers(1, 3), RATES, BATCHING)
def test_one_field_is_exactly_optimal(counts, buckets, multiple, rate, batching):
    options = PlanOptions(buckets=buckets, multiple_of=multiple, **rate, **batching)
    plan = Planner(options).plan(histogram(counts))
    best = optimum(counts, options)
    assert cost(counts, plan.shapes, options) == best
    assert plan.cost == plan.lower_bound == (float(best) if rate else best)
    assert len(plan.shapes) <= buckets
    assert list(plan.examples) == members(counts, plan.shapes)
    assert plan.padded_tokens == padded(counts, plan.shapes)
    assert all(plan.cost <= rule.cost for rule in plan.rules.values())
    points = Planner(options).curve(histogram(counts), buckets).points
    assert points[-1].cost == plan.cost


@seeded(80)
@given(
    counts=counts_of(1, 10, 8),
    buckets=st.integers(1, 3),
    steps=st.lists(st.integers(1, 30), min_size=6, max_size=6),
    rising=st.booleans(),
    batching=BATCHING,
)
def test_step_times_are_exactly_optimal(tmp_path_factory, counts, buckets, steps, rising, batching):
    measured = dict(zip(range(1, 12, 2), sorted(steps) if rising else steps, strict=True))
    between = {n: Fraction(measured[n - 1] + measured[n + 1], 2) for n in range(2, 11, 2)}
    path = tmp_path_factory.getbasetemp() / "times.csv"
    path.write_text("length,ms\n" + "".join(f"{n},{time}\n" for n, time in measured.items()))
    options = PlanOptions(buckets=buckets, cost=str(path), **batching)
    sent = pickle.dumps(Planner(options))
    path.unlink()
    plan = pickle.loads(sent).plan(histogram(counts))
    best = optimum(counts, options, measured | between)
    assert cost(counts, plan.shapes, options, measured | between) == best
    assert (plan.cost, plan.unit) == (float(best), "ms")


@seeded(60)
@given(
    counts=counts_of(1, 24, 3),
    times=st.lists(st.integers(1, 30), min_size=4, max_size=4),
    multiple=st.integers(1, 3),
    batching=BATCHING.filter(lambda batching: batching.get("batch_multiple", 1) == 1),
)
def test_a_dip_in_step_times_is_found_far_from_any_example(
    tmp_path_factory, counts, times, multiple, batching
):
    measured = dict(zip((1, 9, 17, 25), times, strict=True))
    joined = {
        n + i: measured[n] + Fraction(i * (measured[n + 8] - measured[n]), 8)
        for n, i in itertools.product((1, 9, 17), range(8))
    }
    path = tmp_path_factory.getbasetemp() / "dips.csv"
    path.write_text("length,ms\n" + "".join(f"{n},{time}\n" for n, time in measured.items()))
    options = PlanOptions(buckets=2, multiple_of=multiple, cost=str(path), **batching)
    plan = Planner(options).plan(histogram(counts))
    assert cost(counts, plan.shapes, options, joined) == optimum(counts, options, joined)


def test_a_dip_in_step_times_takes_no_memory_for_each_length(tmp_path):
    (tmp_path / "times.csv").write_text("length,s\n1,0.2\n64,0.1\n10000000,9\n")
    tracemalloc.start()
    plan = plan_for({(3,): 1, (10**7,): 1}, cost=str(tmp_path / "times.csv"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.shapes == ((64,), (10**7,))
    assert peak < 10**7


def test_pairs_are_planned_where_a_row_costs_next_to_nothing(tmp_path):
    (tmp_path / "times.csv").write_text("length,s\n1,0.000001\n50,0.000001\n")
    plan = plan_for({(2, 9): 5, (9, 2): 5}, cost=str(tmp_path / "times.csv"), batch_size=4096)
    assert (plan.shapes, plan.cost) == (((9, 9),), 1e-6)
    assert 0 <= plan.gap < math.inf


def test_a_long_context_is_cut_evenly_where_the_counts_are_even():
    # Padding in a bucket grows with the square of its width, so equal widths are the optimum.
    lengths = np.arange(1, 2**17 + 1)[:, None]
    even = Histogram(("a",), lengths, np.full(2**17, 10**12), lengths)
    plan = Planner(PlanOptions(buckets=64)).plan(even)
    assert plan.shapes == tuple((2048 * k,) for k in range(1, 65))
    assert plan.padded_tokens == 10**12 * 2048 * 2048 * sum(range(65))


@pytest.mark.parametrize("even", [True, False], ids=["all ties", "random"])
def test_many_lengths_agree_with_the_textbook_recurrence(even):
    weights = [1] * 90 if even else np.random.default_rng(0).integers(1, 10**15, 90).tolist()
    counts = {(n,): weight for n, weight in enumerate(weights, 1)}
    below = [0, *itertools.accumulate(weights)]
    least = [0] + [math.inf] * 90
    for buckets in range(1, 92):
        least = [0] + [
            min(least[i] + j * (below[j] - below[i]) for i in range(j)) for j in range(1, 91)
        ]
        plan = plan_for(counts, buckets=buckets)
        assert (plan.padded_tokens, len(plan.shapes)) == (least[-1], min(buckets, 90))


@seeded(20)
@given(counts_of(2, 5, 12), RATES)
@example({(1, 1): 1, (1, 2): 1, (2, 1): 1}, {})
def test_small_pair_problems_are_solved_and_bounded(counts, rate):
    before = math.inf
    for buckets in (1, 2, 3):
        options = PlanOptions(buckets=buckets, **rate)
        plan = Planner(options).plan(histogram(counts))
        best = optimum(counts, options)
        assert plan.lower_bound <= (float(best) if rate else best) <= plan.cost <= before
        assert plan.cost <= 1.01 * best
        assert list(plan.examples) == members(counts, plan.shapes)
        assert all(plan.cost <= rule.cost for rule in plan.rules.values())
        before = plan.cost


@seeded(12)
@given(counts_of(2, 5, 8), st.integers(1, 3), BATCHING.filter(bool))
def test_pairs_pay_for_filler_rows(counts, buckets, batching):
    options = PlanOptions(buckets=buckets, **batching)
    plan = Planner(options).plan(histogram(counts))
    assert plan.lower_bound <= optimum(counts, options) <= plan.cost
    assert plan.cost == cost(counts, plan.shapes, options)
    assert plan_for(counts, buckets=buckets + 1, **batching).cost <= plan.cost


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_holds_for_the_lengths_before_coarsening(seed):
    lengths = np.random.default_rng(seed).integers(4000, 4300, (7, 2))
    counts = Counter(map(tuple, lengths.tolist()))
    shapes = sorted(itertools.product(*map(set, zip(*counts, strict=True))), key=sum)
    options = PlanOptions(buckets=2)
    best = min(cost(counts, two, options) for two in itertools.combinations(shapes, 2))
    plan = Planner(options).plan(Histogram.count(("a", "b"), lengths, options))
    assert plan.real_tokens < plan.lower_bound <= best < plan.padded_tokens <= 1.02 * best


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        (1, {"max_length": 1001, "overlong": "split", "multiple_of": 8}),
        *itertools.product(
            (1, 2, 3),
            [
                {},
                {"max_length": 2051, "multiple_of": 100},
                {"max_length": 2051, "overlong": "drop", "batch_size": 16},
                {"boundaries": (1, 700, 1501, 3003)},
            ],
        ),
    ],
)
def test_predicted_padding_is_what_the_records_get(fields, flags):
    options = PlanOptions(buckets=3, **flags)
    lengths = 2 + np.random.default_rng(1).exponential(1200, (45, fields)).astype(np.int64)
    parts = [Histogram.count(tuple("abc"[:fields]), x, options) for x in np.split(lengths, 3)]
    plan = Planner(options).plan(Histogram.from_bytes(Histogram.merge(parts).to_bytes()))
    counts = stored(list(map(tuple, lengths.tolist())), options)
    assert list(plan.examples) == members(counts, plan.shapes)
    assert plan.padded_tokens == padded(counts, plan.shapes)
    assert plan.real_tokens == sum(sum(record) * n for record, n in counts.items())
    assert plan.real_tokens <= plan.lower_bound <= plan.cost
    assert all(side % options.multiple_of == 0 for shape in plan.shapes for side in shape)
    if options.boundaries:
        assert plan.shapes == tuple((edge,) * fields for edge in options.boundaries)
    assert Plan.model_validate_json(plan.model_dump_json()) == plan


def test_three_fields_get_a_length_each():
    assert plan_for({(9, 2, 1): 5, (8, 3, 1): 5, (90, 4, 2): 5}, buckets=2).shapes == (
        (9, 3, 1),
        (90, 4, 2),
    )


def test_a_bucket_of_three_examples_is_not_free():
    counts = {(10,): 3, (12,): 61}
    assert plan_for(counts).shapes == ((10,), (12,))
    assert plan_for(counts, batch_size=32).shapes == ((12,),)


@seeded(25)
@given(counts_of(1, 9, 9), st.sampled_from([0, 0.02, 0.2]), st.integers(0, 60))
def test_auto_takes_the_fewest_shapes_that_will_do(counts, within, fee):
    costs = {k: optimum(counts, PlanOptions(buckets=k)) for k in range(1, len(counts) + 1)}
    real = sum(length * count for (length,), count in counts.items())
    fewest = min(k for k in costs if costs[k] <= (1 + Fraction(str(within))) * real)
    assert len(plan_for(counts, buckets="auto", within=within).shapes) == fewest
    cheapest = min(costs, key=lambda k: costs[k] + fee * k)
    assert len(plan_for(counts, buckets="auto", compile_cost=fee).shapes) == cheapest


def test_auto_settles_where_rounding_puts_the_share_out_of_reach():
    counts = {(1,): 1000, (9,): 1, (17,): 1}
    assert plan_for(counts, buckets="auto", multiple_of=8).shapes == ((8,), (24,))


class TestReplan:
    planner = Planner(PlanOptions(buckets=2))

    def replan(self, before, after, threshold):
        previous = self.planner.plan(histogram(before))
        return self.planner.replan(histogram(before | after), previous, threshold)

    def test_shapes_change_only_for_more_than_the_threshold(self):
        # Kept, (10, 100) pads 2,100 tokens. The optimum, (50, 100), pads 1,550: 26.2% fewer.
        before, after = {(10,): 10, (100,): 1}, {(50,): 19}
        kept, changed = self.replan(before, after, 0.27), self.replan(before, after, 0.26)
        assert (kept.kept, kept.shapes) == (True, ((10,), (100,)))
        assert (kept.padded_tokens, kept.optimal_padded_tokens) == (2100, 1550)
        assert (changed.kept, changed.shapes) == (False, ((50,), (100,)))

    def test_only_the_last_shape_grows(self):
        plan = self.replan({(2, 30): 50, (40, 3): 50}, {(1, 31): 1}, 1)
        assert (plan.kept, plan.shapes, plan.examples) == (True, ((2, 30), (40, 31)), (50, 51))

    def test_an_emptied_bucket_keeps_its_place(self):
        plan = self.replan({(10,): 10, (100,): 1}, {(10,): 0}, 0)
        assert (plan.kept, plan.examples) == (True, (0, 1))


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ({(5,): 0}, {}, "no example to plan"),
        ({(5,): 1}, {"max_length": 4, "overlong": "drop"}, "no example within the cap of 4"),
        ({(5, 5): 1}, {"max_length": 4, "overlong": "split"}, "single sequence field"),
        ({(5,): 1, (50,): 1}, {"tokens_per_batch": 9, "batch_multiple": 2}, "works is 100"),
        ({(5,): 1}, {"cost": "atention"}, "neither tokens, attention nor a file"),
        ({(n, n): 1 for n in range(1, 200)}, {"buckets": 129}, "at most 128 buckets"),
        ({(n,): 1 for n in range(1, 33_000)}, {"buckets": 1, "batch_size": 8}, "among 32,768"),
        ({(n,): 1 for n in range(1, 12_000)}, {"buckets": 64, "batch_size": 8}, "--multiple-of"),
    ],
)
def test_what_cannot_be_planned_is_refused(counts, options, message):
    with pytest.raises(InputError, match=message):
        plan_for(counts, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("length,seconds\n8,0.5\n", "ends at the length 8, and a bucket may need 9"),
        ("length,seconds\n9,0.5\n9,0.6\n", "line 3: a second time"),
        ("length,seconds\n9,0\n", "line 2: the time 0"),
        ("length;seconds\n9;0,5\n", "line 2: '0,5'"),
        ("length,batch,seconds\n9,4,0.5\n", "two columns"),
    ],
)
def test_faulty_step_times_are_refused(tmp_path, text, message):
    (tmp_path / "times.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        plan_for({(9,): 1}, cost=str(tmp_path / "times.csv"))


def test_batch_sizes_round_down():
    assert [batch_size_for(total, 1000, 8) for total in (10, 100, 125)] == [96, 8, 8]


@needs_shared
@pytest.mark.parametrize(
    ("name", "tokens", "percentages"),
    [
        ("wikipedia-bert-512", 4_514_560_124, [50.03, 8.37, 10.67, 16.48]),
        ("squad-1.1-384", 16_738_377, [55.20, 11.80, 11.37, 9.28]),
        ("debian-lines", 16_365_198, [90.64, 45.01, 48.04, 37.07]),
    ],
)
def test_public_histograms(name, tokens, percentages):
    plan = Planner(PlanOptions()).plan(Histogram.read(str(HISTOGRAMS / f"{name}.csv")))
    assert plan.padded_tokens == tokens
    rules = [
        plan.rules[r] for r in ("one bucket", "equal width", "quantiles", "equal total length")
    ]
    shares = [round(100 - 100 * plan.real_tokens / rule.padded_tokens, 2) for rule in rules]
    assert shares == percentages


@needs_shared
@pytest.mark.parametrize(("buckets", "swap_search"), [(8, 944_149), (16, 873_528)])
def test_public_pairs_beat_a_swap_search_and_come_near_the_bound(buckets, swap_search):
    counts = Histogram.read(str(HISTOGRAMS / "gsm8k-pairs.csv"))
    plan = Planner(PlanOptions(buckets=buckets)).plan(counts)
    assert plan.lower_bound <= plan.padded_tokens <= min(swap_search, 1.01 * plan.lower_bound)
