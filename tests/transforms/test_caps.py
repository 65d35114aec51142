"""The job cuts sequences, and the planner cuts a histogram of their lengths. They must agree."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lengthwise.transforms.columns.ragged import ARROW
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.planning.buckets.demand import Demand
from lengthwise.transforms.planning.buckets.histogram import Histogram
from lengthwise.transforms.rows.examples import drafted, examples_of
from lengthwise.transforms.tasks.choice import fields_of
from lengthwise.transforms.tasks.recipe import Recipe


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25))),
    st.integers(1, 12),
    st.sampled_from([("truncate", "a"), ("truncate", "ab"), ("drop", "ab"), ("split", "a")]),
)
def test_the_job_and_the_planner_agree(records, cap, case):
    overlong, names = case
    spec = Spec(output="out", ids=list(names), max_length=cap, overlong=overlong)
    columns = np.array([(1, 1), *records]).T
    inputs = {name: ARROW.filled(7, column) for name, column in zip(names, columns, strict=False)}
    recipe = Recipe.of(spec, fields_of(spec), [])
    draft = drafted(inputs, np.zeros(len(records) + 1, bool), recipe)
    examples = examples_of(draft, recipe, [[99] * len(names)])

    made = np.stack([examples.columns[f"{name}_ids"].value_lengths() for name in names], axis=1)
    capped = Demand.of(Histogram.count(tuple(names), draft.planned, spec), spec).capped
    planned = capped.lengths.repeat(capped.counts, axis=0)
    assert Counter(map(tuple, made.tolist())) == Counter(map(tuple, planned.tolist()))
