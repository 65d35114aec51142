"""This linear program covers every example with the fewest rows of the known patterns."""

import numpy as np
from numpy.typing import NDArray

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.packing.problem import Patterns, Problem

PRICE_OF_A_ROW = 2**36


class Program:
    """Wraps HiGHS. Its floating-point answers are only proposals, which callers check exactly."""

    def __init__(self, problem: Problem) -> None:
        import highspy

        self._columns: list[Ints] = []
        self._known: set[bytes] = set()
        self._scale = -(-int(problem.counts.max()) // 2**24)  # HiGHS's tolerances are absolute.
        self._highs = highspy.Highs()  # type: ignore[no-untyped-call]
        self._highs.setOptionValue("output_flag", False)
        self._highs.setOptionValue("threads", 1)
        self._highs.setOptionValue("presolve", "off")
        self._highs.setOptionValue("simplex_strategy", 4)  # Primal: new columns keep it feasible.
        cells, none = len(problem.counts), np.zeros(0, np.int32)
        demands = problem.counts / self._scale
        self._highs.addRows(cells, demands, np.full(cells, np.inf), 0, none, none, np.zeros(0))
        self._exchanges = cells - 1 if len(problem.capacity) == 1 else 0
        if count := self._exchanges:
            # A place may go to the next shorter cell for nothing. That steadies the prices.
            order = np.argsort(problem.lengths[:, 0], kind="stable").astype(np.int32)
            pairs, starts = np.repeat(order, 2)[1:-1], 2 * np.arange(count, dtype=np.int32)
            limits, signs = (np.zeros(count), np.full(count, np.inf)), np.tile([1.0, -1.0], count)
            self._highs.addCols(count, np.zeros(count), *limits, 2 * count, starts, pairs, signs)

    def add(self, columns: Ints) -> int:
        """Adds patterns, as `[patterns, cells]` counts of examples. Returns how many were new."""
        new = []
        at, cells = np.nonzero(columns)
        rows = np.split(np.repeat(cells, columns[at, cells]), columns.sum(axis=1).cumsum())[:-1]
        for index, row in enumerate(rows):
            if (key := row.tobytes()) not in self._known:
                self._known.add(key)
                self._columns.append(row)
                new.append(index)
        if count := len(new):
            matrix = columns[new]
            at, cells = np.nonzero(matrix)
            starts = at.searchsorted(np.arange(count)).astype(np.int32)
            costs, limits = np.ones(count), (np.zeros(count), np.full(count, np.inf))
            entries = cells.astype(np.int32), matrix[at, cells].astype(np.float64)
            self._highs.addCols(count, costs, *limits, len(at), starts, *entries)
        return count

    def solve(self) -> tuple[float, int]:
        """Returns the fractional number of rows, and the simplex iterations that it took."""
        self._highs.run()
        info = self._highs.getInfo()
        return info.objective_function_value * self._scale, info.simplex_iteration_count

    def solve_in_integers(self, nodes: int) -> None:
        count = self._exchanges + len(self._columns)
        integral = np.ones(count, np.uint8)
        self._highs.changeColsIntegrality(count, np.arange(count, dtype=np.int32), integral)
        self._highs.setOptionValue("mip_max_nodes", nodes)
        self._highs.setOptionValue("mip_rel_gap", 0.0)
        self._highs.run()

    def prices(self) -> Ints:
        """Returns the dual solution as integers: what one more example of each cell would cost."""
        duals: NDArray[np.float64] = np.clip(self._highs.getSolution().row_dual, 0, 1)
        return (duals * PRICE_OF_A_ROW).astype(np.int64)

    def whole_rows(self) -> Patterns:
        """Returns the solution rounded down. A cell may get more places than it has examples."""
        values = np.array(self._highs.getSolution().col_value)[self._exchanges :] * self._scale
        repeats = np.floor(values + 1e-6).astype(np.int64)
        used = np.flatnonzero(repeats > 0)
        return Patterns.of([self._columns[column] for column in used], repeats[used])
