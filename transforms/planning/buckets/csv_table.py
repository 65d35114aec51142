"""Reads small CSV files of numbers, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import compress, product
from typing import Self, TypeVar

from lengthwise.dataset.errors import InputError

_T = TypeVar("_T")

_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)
_ROUND_QUOTES = re.compile(r'(?<![^,;\t|\n]) +(?=")|(?<=") +(?=[,;\t|\n])')
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class Sheet:
    source: str
    header: tuple[str, ...]
    lines: list[int]
    rows: list[list[str]]

    @classmethod
    def parse(cls, data: bytes, source: str, key: str) -> Self:
        """Reads the rows below the header, which is the first row to name the column `key`."""
        try:
            lines = re.split(r"\r\n?|\n", data.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(f"{source}, line {line}: not UTF-8; save the file as such.") from None
        for (above, text), delimiter in product(enumerate(lines), ",\t;|"):
            header = [cell.strip('" ').lower() for cell in text.split(delimiter)]
            if len(header) > 1 and key in header:
                (_, header), *records = _records(lines, above, delimiter, source)
                return cls._below(header, [r for r in records if any(r[1])], source)
        raise InputError(f"{source} has no header row with a `{key}` column and another beside it.")

    @classmethod
    def _below(cls, header: list[str], records: list[tuple[int, list[str]]], source: str) -> Self:
        for line, row in records:
            if len(row) != len(header):
                raise InputError(
                    f"{source}, line {line}: the header has {len(header)} cells, "
                    f"this row {len(row)}."
                )
        # A column with no name is a margin, or the index that pandas writes.
        rows = [list(compress(row, header)) for _, row in records]
        return cls(source, tuple(filter(None, header)), [line for line, _ in records], rows)

    def find(self, name: str) -> int:
        """Returns the last column of that name, ignoring case."""
        return max(index for index, title in enumerate(self.header) if title.lower() == name)

    def integers(self, column: int, limit: int) -> list[int]:
        def whole(cell: str) -> int:
            if len(cell) < 9 and cell.isdecimal():  # This is a fast path for nearly every cell.
                return int(cell)
            if _THOUSANDS.fullmatch(cell):
                raise ValueError("is ambiguous; write it with no separator")
            if (number := _decimal(cell)) > limit:
                raise ValueError(f"is beyond the limit of {limit:,}")
            if number != int(number):
                raise ValueError("is not a whole number")
            return int(number)

        return self._convert(column, whole)

    def decimals(self, column: int) -> list[Decimal]:
        return self._convert(column, _decimal)

    def fault(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.source}, line {self.lines[row]}: {cause}.")

    def _convert(self, column: int, convert: Callable[[str], _T]) -> list[_T]:
        values: list[_T] = []
        try:
            for row in self.rows:
                values.append(convert(row[column]))
        except ValueError as error:
            name, cell = self.header[column], self.rows[len(values)][column]
            raise self.fault(len(values), f"{cell!r} in the column {name!r} {error}") from None
        return values


def _records(
    lines: list[str], above: int, delimiter: str, source: str
) -> Iterator[tuple[int, list[str]]]:
    """Yields the number of each record's first line, and its cells."""
    text = io.StringIO(_ROUND_QUOTES.sub("", "\n".join([*lines[above:], ""])))
    reader, line = csv.reader(text, delimiter=delimiter, strict=True), above + 1
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = above + reader.line_num + 1
    except csv.Error:
        raise InputError(f"{source}, line {line}: a quote is never closed.") from None


def _decimal(cell: str) -> Decimal:
    if not _NUMBER.fullmatch(cell):
        raise ValueError("is not a plain number such as 1250 or 0.25, with no sign or separator")
    return Decimal(cell)
