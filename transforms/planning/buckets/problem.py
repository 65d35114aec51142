"""Picks the solver for a histogram and a cost, and reports what its shapes cost."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np

from lengthwise.dataset.format.plan import Outcome, Plan
from lengthwise.transforms.columns.arrays import Ints, dot, round_up
from lengthwise.transforms.planning.buckets import rules
from lengthwise.transforms.planning.buckets.cost import Cost
from lengthwise.transforms.planning.buckets.demand import Demand
from lengthwise.transforms.planning.buckets.histogram import Histogram, coarsen
from lengthwise.transforms.planning.buckets.ladder import Ladder
from lengthwise.transforms.planning.buckets.pairs import MAX_BUCKETS, Pairs

AUTO_UP_TO = 64


class Solver(Protocol):
    """Finds shapes, as `[buckets, fields]` in the order in which an example tries them."""

    @property
    def sweep_is_exact(self) -> bool: ...

    def best(self, buckets: int) -> Ints: ...

    def sweep(self, up_to: int) -> list[Ints]:
        """Quickly finds good shapes for at most 1, 2, ... `up_to` buckets."""

    def members(self, shapes: Ints) -> Ints:
        """Returns how many examples each shape gets, for shapes that this solver found."""

    def bound(self, buckets: int, best: Ints | None) -> int:
        """Returns a cost that no `buckets` shapes beat, given the result of `best` if known."""


@dataclass(frozen=True)
class Choice:
    shapes: Ints
    members: Ints
    total: int

    @property
    def padded_tokens(self) -> int:
        return dot(self.members, self.shapes.sum(axis=1))


class BucketProblem:
    def __init__(self, histogram: Histogram, cost: Cost) -> None:
        self.cost, self.options = cost, cost.options
        self.demand = Demand.of(histogram, cost.options)
        cost.steps(self.demand.top[None])  # It rejects a budget or step times that fall short.
        self.solver: Solver = (Pairs if len(histogram.fields) == 2 else Ladder)(self.demand, cost)
        capped = self.demand.capped
        self.no_padding = dot(capped.counts, cost.per_example(capped.shortest))
        if not cost.rate.per_step:
            # Cells that span lengths hide how their tokens are spread, but not their number.
            self.no_padding = max(self.no_padding, self.demand.real_tokens * cost.rate.scale)

    def choice(self, shapes: Ints, members: Ints | None = None) -> Choice:
        members = self.demand.members(shapes) if members is None else members
        return Choice(shapes, members, self.cost.total(shapes, members))

    def grown(self, shapes: Ints) -> Ints:
        """Returns the shapes with the last one enlarged to hold the examples that fit in none."""
        uncovered = self.demand.cells.lengths[self.demand.assign(shapes) == len(shapes)]
        return np.vstack([shapes[:-1], np.vstack([shapes[-1:], uncovered]).max(axis=0)])

    def solve(self) -> tuple[int, Choice]:
        """Returns how many shapes are allowed, and the best ones."""
        buckets, rivals = self.options.buckets, []
        if buckets == "auto":
            sweep = self.sweep(AUTO_UP_TO)
            buckets = self._enough([choice.total for choice in sweep])
            rivals.append(sweep[buckets - 1])
        if self.cost.has_filler and len(self.demand.top) > 1:
            # No solver is exact here, so a rule with fewer shapes may be luckier with its filler.
            fewer = range(1, min(buckets, MAX_BUCKETS))
            rivals += (choice for k in fewer for choice in self._by_rule(k).values())
        shapes = self.solver.best(buckets)
        solved = self.choice(shapes, self.solver.members(shapes))
        best = min(solved, *rivals, *self._by_rule(buckets).values(), key=lambda c: c.total)
        used = best.members > 0
        return buckets, Choice(best.shapes[used], best.members[used], best.total)

    def sweep(self, up_to: int) -> list[Choice]:
        choices: list[Choice] = []
        for buckets, shapes in enumerate(self.solver.sweep(up_to), 1):
            solved = self.choice(shapes, self.solver.members(shapes))
            rivals = [*choices[-1:], solved, *self._by_rule(buckets).values()]
            choices.append(min(rivals, key=lambda c: c.total))
        return choices

    def _enough(self, totals: list[int]) -> int:
        """Returns the number of shapes that `--buckets auto` takes, given each number's cost."""
        if self.options.compile_cost is not None:
            fee = Fraction(self.options.compile_cost) * self.cost.rate.scale
            return 1 + min(range(len(totals)), key=lambda index: totals[index] + fee * index)
        slack = 1 + Fraction(str(self.options.within))
        reachable = totals[-1] <= slack * self.no_padding
        target = slack * (self.no_padding if reachable else totals[-1])
        return next((k for k, total in enumerate(totals, 1) if total <= target), len(totals))

    def _by_rule(self, buckets: int) -> dict[str, Choice]:
        demand, multiple = self.demand, self.options.multiple_of
        chosen = rules.boundaries(*demand.by_longest, buckets, multiple)
        if len(demand.top) == 2:  # No boundary may cut through a cell.
            for name, edges in chosen.items():
                chosen[name] = np.unique(round_up(coarsen(edges, self.options), multiple))
        return {
            name: self.choice(np.minimum(edges[:, None], demand.top), demand.square_members(edges))
            for name, edges in chosen.items()
        }

    def rules(self, buckets: int) -> dict[str, Outcome]:
        return {name: self.outcome(choice) for name, choice in self._by_rule(buckets).items()}

    def outcome(self, choice: Choice) -> Outcome:
        return Outcome(padded_tokens=choice.padded_tokens, cost=self.cost.in_units(choice.total))

    def report(
        self,
        choice: Choice,
        buckets: int,
        best: Choice | None,
        *,
        kept: bool = False,
        search: bool = True,
    ) -> Plan:
        """Returns `choice` as a plan. Without `search`, its bound is only the no-padding cost."""
        bound = self.solver.bound(buckets, best.shapes if best else None) if search else 0
        # Where longer can be faster, padding may pay, even beyond the longest example.
        bound = max(bound, self.no_padding) if self.cost.rate.monotone else min(bound, choice.total)
        bound = max(bound, 1)  # A tiny step time shared among many rows rounds down to nothing.
        return Plan(
            fields=self.demand.cells.fields,
            shapes=choice.shapes.tolist(),
            examples=choice.members.tolist(),
            real_tokens=self.demand.real_tokens,
            unit=self.cost.rate.unit,
            lower_bound=self.cost.in_units(bound),
            rules=self.rules(buckets),
            kept=kept,
            optimal_padded_tokens=best.padded_tokens if best else None,
            **dict(self.outcome(choice)),
        )
