"""`--where` keeps the records for which an SQL condition holds. DuckDB evaluates it."""

import reprlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import product, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.stats import RecordStats
from lengthwise.transforms.formats import selectors
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.formats.tables import cell_types
from lengthwise.transforms.formats.tables.cell_types import TEXT
from lengthwise.transforms.formats.whole_records import spelling_of
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.steps import sql, user_code
from lengthwise.transforms.steps.step import Context, Step
from lengthwise.transforms.steps.user_columns import check_presence, counting_presence, is_null

_NULL, _CLOCK = "NULL", "the clock"
_NULLS = (_NULL, "NULL::DATE", "NULL::VARCHAR", "NULL::DOUBLE")
"""Some functions, such as `year`, take no NULL that lacks a type."""


class Where(Step):
    def __init__(self, context: Context) -> None:
        code = user_code.read_clock(context.spec) if context.code is None else context.code
        moment = user_code.moment_of(code)
        self._evaluators = [_Evaluator(sql.Condition(text), moment) for text in context.spec.where]

    @staticmethod
    def is_needed(context: Context) -> bool:
        return bool(context.spec.where)

    def __call__(self, records: Records) -> Records:
        for evaluator in self._evaluators:
            records = counting_presence(records, _paths(evaluator.condition))
            records = records.without(~evaluator.holds(records), "where", "--where is not true")
        return records

    @staticmethod
    def check(spec: Spec, stats: RecordStats) -> None:
        for condition in map(sql.Condition, spec.where):
            check_presence("--where", sql.QUOTES, _paths(condition), stats)


def _paths(condition: sql.Condition) -> list[tuple[str, ...]]:
    return list(dict.fromkeys(use.path for use in condition.uses if not use.is_clock))


class _Column(NamedTuple):
    values: list[Any]
    types: list[tuple[Any, Any]]
    """Each value has a type, and another for when the condition fails on that. It is the name of
    an SQL type if the value goes to DuckDB as text, or else the value's class."""


class _Evaluator:
    """Only the values that the condition names go to DuckDB. Records whose values have the same
    types go together, so that a record's result does not depend on its neighbours."""

    def __init__(self, condition: sql.Condition, moment: str | None) -> None:
        import duckdb

        self.condition, self._moment = condition, moment
        self._errors = duckdb.Error, pa.ArrowException, OverflowError, ValueError
        self._type_errors = duckdb.BinderException, duckdb.CatalogException
        self._error: Exception | None = None
        if moment:
            condition.set_clock(moment)

    def holds(self, records: Records) -> Any:
        columns = {use: _column(use, records) for use in self.condition.uses}
        for uses in self.condition.compared:
            _make_comparable([columns[use] for use in uses])
        groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        types = (column.types for column in columns.values())
        for row, key in enumerate(zip(repeat(None, len(records.line)), *types, strict=True)):
            groups[key].append(row)
        holds = np.zeros(len(records.line), bool)
        for rows in groups.values():
            holds[self._passing(rows, list(columns.values()), records)] = True
        return holds

    def _passing(self, rows: list[int], columns: Sequence[_Column], records: Records) -> list[int]:
        passing = list[int]()
        pairs = [column.types[rows[0]] for column in columns]
        readings = (_NULLS if pair[0] == _NULL else dict.fromkeys(pair) for pair in pairs)
        for types in product(*readings):
            passed, rows = self._evaluated(rows, columns, types)
            passing += passed
            if not rows:
                return passing
        self._evaluated(rows[:1], columns, [first for first, _ in pairs])
        values = reprlib.repr([column.values[rows[0]] for column in columns])
        raise InputError(
            f"{records.location(rows[0])}: --where {self.condition.text} fails on {values}: "
            f"{sql.first_line(self._error)}. replace(NAME::TEXT, ',', '')::DOUBLE reads 1,200.5, "
            "replace(NAME::TEXT, ',', '.')::DOUBLE reads 0,5, and strptime(NAME, FORMAT) reads "
            "a date. With try_cast(NAME AS DOUBLE), a record whose value is no number is left out."
        )

    def _evaluated(
        self, rows: list[int], columns: Sequence[_Column], types: Sequence[Any]
    ) -> tuple[list[int], list[int]]:
        """Returns the rows for which the condition holds, and those on which it fails."""
        database, condition = self.condition.database, self.condition.sql
        try:
            records = self._table(rows, columns, types)
            found = database.execute(f"SELECT row FROM {records} WHERE {condition}")
            return found.fetchnumpy()["row"].tolist(), []
        except self._errors as error:
            self._error = error
        if len(rows) == 1 or isinstance(self._error, self._type_errors):
            return [], rows
        try:
            records = self._table(rows, columns, types, "TRY_CAST")
            query = f"SELECT row, TRY(({condition}) IS TRUE), is_cast FROM {records}"
            tried = [(n, ok if cast else None) for n, ok, cast in database.sql(query).fetchall()]
            return [row for row, ok in tried if ok], [row for row, ok in tried if ok is None]
        except self._errors:  # Arrow cannot hold the values together, or TRY refuses the condition.
            halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            first, second = (self._evaluated(half, columns, types) for half in halves)
            return first[0] + second[0], first[1] + second[1]

    def _table(
        self, rows: list[int], columns: Sequence[_Column], types: Sequence[Any], cast: str = "CAST"
    ) -> str:
        """Gives DuckDB the values, and returns the SQL of a table that has them in these types."""
        arrays, selected, casts = {"row": pa.array(rows)}, ["row"], ["true"]
        for (use, name), column, kind in zip(
            self.condition.uses.items(), columns, types, strict=True
        ):
            if kind == _CLOCK:
                value = f"TIMESTAMPTZ '{self._moment}'::{sql.CLOCK_WORDS[use.path[0].lower()]}"
            elif kind in _NULLS:
                value = kind
            else:
                value = f"c{len(arrays)}"
                arrays[value] = _array([column.values[row] for row in rows])
                if isinstance(kind, str):
                    value = f"{cast}({value} AS {kind})"
                    casts.append(f"{value} IS NOT NULL")
            selected.append(f"{value} AS {sql.quoted(name)}")
        self.condition.database.register("given", pa.table(arrays))
        return f"(SELECT {', '.join(selected)}, {' AND '.join(casts)} AS is_cast FROM given)"


def _column(use: sql.Use, records: Records) -> _Column:
    first, dicts = spelling_of(use.path[0], records), records.dicts or []
    values = selectors.follow(dicts, [first, *use.path[1:]])
    # As in DuckDB, JSON's strings may be dates, but are never numbers.
    possible = cell_types.ALL if records.has_cells else cell_types.TIMES
    empty = _NULL if records.has_cells and not use.has_empty else TEXT

    def of_text(text: str) -> tuple[Any, Any]:
        types = cell_types.types_of(text, use.kinds, possible) if text else (empty, empty)
        if use.orders_dates and types[0] == TEXT and text:
            _check_date(text, use, records, values)
        return types

    def of_other(row: int, value: Any) -> tuple[Any, Any]:
        kind: Any = type(value)
        if kind is int and not -(2**63) <= value < 2**63:
            kind, values[row] = cell_types.type_of_integer(value), str(value)
        elif kind is int and cell_types.AS_DOUBLES in use.kinds:
            kind = "DOUBLE"
        elif is_null(value):  # DuckDB would rank NaN, which means none, above any number.
            kind = _CLOCK if first not in dicts[row] and use.is_clock else _NULL
        return kind, kind

    types = [of_text(v) if type(v) is str else of_other(row, v) for row, v in enumerate(values)]
    return _Column(values, types)


def _check_date(value: str, use: sql.Use, records: Records, values: list[Any]) -> None:
    if not cell_types.STARTS_AS_DATE.match(value):
        location = records.location(values.index(value))
        raise InputError(
            f"{location}: --where would compare {value[:40]!r} with a date as text. Convert it, "
            f"as in strptime({'.'.join(use.path)}, '%m/%d/%Y')."
        )


def _make_comparable(columns: Sequence[_Column]) -> None:
    """Cells that are compared with each other are all text, unless they spell values alike."""
    for row, types in enumerate(zip(*(column.types for column in columns), strict=True)):
        if len(set(types)) == 1:
            continue
        spelt = {kind for kind, _ in types if isinstance(kind, str)} - {_NULL, _CLOCK}
        if len(set(map(cell_types.family_of, spelt))) > 1:
            for column, (kind, _) in zip(columns, types, strict=True):
                if kind in spelt and kind != TEXT:
                    column.types[row] = TEXT, kind


def _array(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except UnicodeError:  # Arrow takes no lone surrogates.
        return pa.array(
            v.encode(errors="replace").decode() if type(v) is str else v for v in values
        )
