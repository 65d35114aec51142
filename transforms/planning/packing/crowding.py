"""Lowers the largest number of examples in any row, and never adds a row.

Labels are padded to that number, and best fit leaves the shortest examples all together.
"""

import heapq

import numpy as np

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.packing.problem import Patterns, Problem, splits_of

_MAX_TRADES, _MAX_FAILURES_IN_A_ROW = 3000, 6
_PARTNERS_AT_ONCE = 24


def reduce_crowding(problem: Problem, patterns: Patterns) -> Patterns:
    """Trades many short examples of the most crowded rows for a few long ones of other rows."""
    sizes = patterns.sizes
    shared = sizes > 1
    if not shared.any():
        return patterns
    mean = int(sizes[shared] @ patterns.repeats[shared]) // int(patterns.repeats[shared].sum())
    enough = mean + max(2, mean // 4)
    if sizes.max() <= max(enough, 2 * mean):
        return patterns

    rows, repeats = patterns.listed(), patterns.repeats.tolist()
    crowded = [(-len(row), index) for index, row in enumerate(rows) if len(row) > enough]
    heapq.heapify(crowded)
    partners = [index for index, row in enumerate(rows) if len(row) <= enough]
    random, failures = np.random.default_rng(0), 0
    for _ in range(_MAX_TRADES):
        if not crowded or not partners or failures == _MAX_FAILURES_IN_A_ROW:
            break
        ours = crowded[0][1]
        # Each is the most repeated of a few patterns, so that one trade serves many rows.
        draws = random.integers(len(partners), size=(_PARTNERS_AT_ONCE, 3)).tolist()
        tried = [max(few, key=lambda at: repeats[partners[at]]) for few in draws]
        trade = _best_trade(problem, rows[ours], [rows[partners[at]] for at in tried], random)
        failures = 0 if trade else failures + 1
        if not trade:
            continue
        choice, *traded = trade
        theirs = partners[at := tried[choice]]
        count = min(repeats[ours], repeats[theirs])
        repeats[ours] -= count
        repeats[theirs] -= count
        if not repeats[ours]:
            heapq.heappop(crowded)
        if not repeats[theirs]:
            del partners[at]
        for row in traded:
            if len(row) > enough:
                heapq.heappush(crowded, (-len(row), len(rows)))
            else:
                partners.append(len(rows))
            rows.append(row)
            repeats.append(count)
    kept = np.flatnonzero(repeats)
    return Patterns.of([rows[index] for index in kept], np.array(repeats)[kept])


def _best_trade(
    problem: Problem, ours: Ints, others: list[Ints], random: np.random.Generator
) -> tuple[int, Ints, Ints] | None:
    """Shuffles the rows, and swaps the start of `ours` for that of another row, as evenly as fits.

    Returns the other row's index and both new rows, or None if no swap is a gain.
    """
    sizes = np.fromiter(map(len, others), np.int64)
    splits, owners = splits_of(sizes), np.repeat(np.arange(len(others)), sizes)
    ours = random.permutation(ours)
    theirs = np.concatenate(others)[np.argsort(owners + random.random(len(owners)))]
    given, taken = (problem.lengths[row].cumsum(axis=0) for row in (ours, theirs))
    taken -= (taken - problem.lengths[theirs])[splits[owners]]  # Each row's sums start anew.
    our_room = problem.capacity - given[-1]
    their_room = problem.capacity - taken[splits[owners + 1] - 1]
    gives = given[:, 0].searchsorted(taken[:, 0] + their_room[:, 0], "right")
    moved = given[gives - 1] - taken
    fits = (gives > 0) & ((moved <= their_room) & (-moved <= our_room)).all(axis=1)
    takes = np.arange(1, len(theirs) + 1) - splits[owners]
    shed = gives - takes
    larger = np.where(fits, np.maximum(len(ours) - shed, sizes[owners] + shed), len(ours))
    if larger[best := int(larger.argmin())] >= len(ours):
        return None
    other, i, j = int(owners[best]), gives[best], takes[best]
    theirs = theirs[splits[other] : splits[other + 1]]
    return other, np.concatenate([theirs[:j], ours[i:]]), np.concatenate([ours[:i], theirs[j:]])
