"""This chart shows the padding that each number of buckets would leave."""

from dataclasses import replace
from typing import Any

import numpy as np

from lengthwise.dataset.format.plan import Plan
from lengthwise.transforms.columns.arrays import Ints, thin
from lengthwise.transforms.options.planning import PlanOptions
from lengthwise.transforms.planning.buckets.cost import Cost
from lengthwise.transforms.planning.buckets.histogram import Histogram
from lengthwise.transforms.planning.buckets.problem import BucketProblem
from lengthwise.transforms.planning.buckets.rates import TokenRate

_USUAL_BUCKETS = 16
_MAX_BUCKETS = 64
_PAIR_LENGTHS = 32


def chart(histogram: Histogram, plan: Plan, options: PlanOptions) -> dict[str, Any]:
    """Returns the shares of padding. Point `k` of each line is for at most `k + 1` buckets."""
    used = len(plan.shapes)
    up_to = min(max(_USUAL_BUCKETS, used), _MAX_BUCKETS)
    unbatched = options.model_copy(update={"batch_size": None, "tokens_per_batch": None})
    cost = Cost(TokenRate(), unbatched)
    problem = BucketProblem(histogram, cost)
    points = [problem.rules(buckets) for buckets in range(1, up_to + 1)]
    rules = {name: [point[name].padded_tokens for point in points] for name in points[0]}
    if len(plan.fields) == 2:  # The search for free shapes is slow, and every build runs it.
        sweep = BucketProblem(_thinned(problem.demand.capped), cost).sweep(_USUAL_BUCKETS)
    else:
        sweep = problem.sweep(up_to)
    best = np.array(list(rules.values()), float).min(axis=0)
    best[: len(sweep)] = np.minimum(best[: len(sweep)], [float(p.padded_tokens) for p in sweep])
    best[used - 1 :] = np.minimum(best[used - 1 :], float(plan.padded_tokens))

    def shares(padded: Any) -> Any:
        return (1 - plan.real_tokens / np.asarray(padded, float)).round(6).tolist()

    return {
        "best": shares(np.minimum.accumulate(best)),
        "exact": problem.solver.sweep_is_exact,
        "rules": {name: shares(padded) for name, padded in rules.items()},
        "plan": [used, shares(plan.padded_tokens)],
    }


def _thinned(cells: Histogram) -> Histogram:
    """Rounds each length up to one of a few, so shapes that fit the result fit the real lengths."""

    def raised(side: Ints) -> Ints:
        distinct, places = np.unique(side, return_inverse=True)
        kept = distinct[thin(distinct, np.bincount(places, cells.counts), _PAIR_LENGTHS)]
        return kept[kept.searchsorted(side)]

    return replace(cells, lengths=np.stack(list(map(raised, cells.lengths.T)), axis=1)).grouped()
