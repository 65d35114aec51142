"""Splits whole records of a table into cells with NumPy."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.columns.lists import spans
from lengthwise.transforms.formats.records import Fault, RawRecords
from lengthwise.transforms.formats.tables.quoting import Header, Quotes

_BAD_QUOTE = Fault("bad_quote", "A quoted cell goes on after its closing quote.")
_ESCAPED = Fault("bad_quote", "A quote has a backslash before it, so give --backslash-escapes.")
_REPEATED = Fault("repeated_header", "The row repeats the header.")


class _Cells:
    """This holds every cell's range in `data`. Record `i` has cells `first[i]` to `last[i]`."""

    def __init__(self, data: bytes, header: Header, bounds: Ints) -> None:
        self.data, self.bounds, self._backslashes = data, bounds, header.backslashes
        self.codes = codes = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero((codes == ord(header.delimiter)) | (codes == 10))
        ends_line = codes[ends] == 10
        unquoted = np.searchsorted(bounds, ends) % 2 == 0 if len(bounds) else slice(None)
        self.line = np.append(0, np.cumsum(ends_line)[unquoted][ends_line[unquoted]])[:-1]
        ends, ends_line = ends[unquoted], ends_line[unquoted]
        self.starts = np.append(0, ends + 1)[:-1]
        if header.spaced:
            self.starts[1:] += ~ends_line[:-1] & (codes[self.starts[1:]] == 32)
        self.stops = ends - (ends_line & (codes[ends - 1] == 13))
        self.last = np.flatnonzero(ends_line)
        self.first = np.append(0, self.last + 1)[:-1]

    def drop_blank_records(self, delimiter: str) -> None:
        """Forgets the records that hold only separators, white space and empty quotes."""
        starts, stops = self.starts[self.first], self.stops[self.last]
        short = self.stops[self.first] - starts <= 2
        suspects = np.flatnonzero(short | (self.codes[starts] <= 32))
        records = spans(self.data, starts[suspects], stops[suspects])
        separator = f"\\x{ord(delimiter):02x}"
        blank = pc.match_substring_regex(records, rf'^(?:(?:""|\s*){separator})*(?:""|\s*)$')
        kept = np.ones(len(starts), bool)
        kept[suspects[blank.to_numpy(zero_copy_only=False)]] = False
        self.first, self.last, self.line = self.first[kept], self.last[kept], self.line[kept]

    def record(self, row: int) -> bytes:
        return self.data[self.starts[self.first[row]] : self.stops[self.last[row]]]

    def column(self, cells: Ints) -> pa.Array:
        starts, stops = self.starts[cells], self.stops[cells]
        if not len(self.bounds):
            return spans(self.data, starts, stops)
        opens = self.bounds[::2]
        quoted = opens.take(np.searchsorted(opens, starts), mode="clip") == starts
        column = spans(self.data, starts + quoted, stops - quoted)
        if self._backslashes:
            column = pc.if_else(quoted, pc.replace_substring(column, b"\\\\", b"\\"), column)
        if b'""' not in self.data:
            return column
        return pc.if_else(quoted, pc.replace_substring(column, b'""', b'"'), column)


def texts(
    data: bytes, header: Header, bounds: Ints, errors: str = "strict"
) -> list[tuple[int, list[str]]]:
    """Returns each record's first line, counted from 0, and its cells. It suits a short text."""
    cells = _Cells(data, header, bounds)
    decoded = [
        cell.decode(errors=errors)
        for cell in cells.column(np.arange(len(cells.starts))).to_pylist()
    ]
    records = np.stack([cells.line, cells.first, cells.last + 1], axis=1).tolist()
    return [(line, decoded[first:stop]) for line, first, stop in records]


def cut(
    data: bytes, quotes: Quotes, lines: RawRecords, header: Header, wanted: Sequence[int]
) -> RawRecords:
    """Returns the `wanted` columns of `data`. `lines` gives the file and number of each line."""
    cells = _Cells(data, header, quotes.bounds)
    cells.drop_blank_records(header.delimiter)
    values = [cells.column(np.minimum(cells.first + at, cells.last)) for at in wanted]

    faults: dict[int, Fault] = {}
    counts, width = cells.last - cells.first + 1, len(header.names)
    min_width = max((at + 1 for at, name in enumerate(header.names) if name.strip()), default=width)
    for row in np.flatnonzero((counts < min_width) | (counts > width)).tolist():
        faults[row] = Fault("wrong_columns", f"The row has {counts[row]} cells, not {width}.")
    for row in np.searchsorted(cells.stops[cells.last], quotes.stray).tolist():
        faults[row] = _BAD_QUOTE
    if not header.backslashes and not header.bare_quotes:
        faults |= {row: _ESCAPED for row in faults if b'\\"' in cells.record(row)}
    if min_width > 1 and values:
        name = pa.scalar(header.names[wanted[0]].encode(), pa.large_binary())
        for row in pc.indices_nonzero(pc.equal(values[0], name)).to_pylist():
            row_cells = cells.column(np.arange(cells.first[row], cells.last[row] + 1)).to_pylist()
            if row_cells == [title.encode() for title in header.names]:
                faults[row] = _REPEATED
    file, line = lines.file[cells.line], lines.line[cells.line]
    return RawRecords(values, lines.paths, file, line, lines.size, faults, cells.record)
