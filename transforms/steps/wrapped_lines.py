"""A build stops if it would pack the lines of a book as if each were a whole text."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.fields.field import inputs_of
from lengthwise.transforms.fields.texts import Text
from lengthwise.transforms.formats.files.extensions import format_of
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.steps.step import Context, Step

_LEAST_LINES, _LEAST_IN_A_FILE, _SAMPLE = 10, 100, 500
"""Each file that has enough lines in a batch is judged by itself, and the others together."""
_WIDTHS = range(30, 133)
"""Text is wrapped at one of these numbers of characters."""
_SENTENCE_END = r"""[.!?…。！？।؟]["'”’»«)\]」]*$"""
_CLAUSE_END = r"[,;:，；：]$"
_PUNCTUATED = r"""[^\s\d][.!?,;]["'”’]? +[^\s\d]|[。！？，]."""


class CheckWrappedLines(Step):
    @staticmethod
    def is_needed(context: Context) -> bool:
        spec, (first, *others) = context.spec, inputs_of(context.fields)
        is_one_text = isinstance(first, Text) and not others
        is_by_default = not (spec.format or spec.parallel or context.serving)
        return bool(spec.tokenizer_file and spec.pack and is_by_default and is_one_text)

    def __call__(self, records: Records) -> Records:
        if not (samples := _samples(records)):
            return records
        rows, name = np.concatenate(samples), inputs_of(self.context.fields)[0].name
        found = first_cut_line(records.columns[name].take(rows), list(map(len, samples)))
        if found is not None:
            row = rows[found]
            raise InputError(
                f"Many lines of {records.paths[records.file[row]]} stop in the middle of a "
                f"sentence, as line {records.line[row]} does, yet each would be packed as a whole "
                "text. --format documents makes each file one text, and --format text keeps each "
                "line as one."
            )
        return records


def _samples(records: Records) -> list[Ints]:
    """Returns rows of plain text, evenly spread over each set of them that is judged together."""
    runs = np.split(np.arange(len(records.file)), np.flatnonzero(np.diff(records.file)) + 1)
    # A file of a source tree is one record, whatever its name. A table has its own extension.
    runs = [
        r for r in runs if r.size > 1 and format_of(records.paths[records.file[r[0]]]) == "text"
    ]
    small = [run for run in runs if run.size < _LEAST_IN_A_FILE]
    sets = [run for run in runs if run.size >= _LEAST_IN_A_FILE]
    sets += [np.concatenate(small)] if small else []
    return [rows[:: rows.size // _SAMPLE + 1] for rows in sets]


def first_cut_line(lines: pa.Array, sizes: Sequence[int]) -> int | None:
    """Returns a line that breaks off, if any run of these sizes is evidently of longer texts.

    A line breaks off if it ends with a comma or the like, as verse does, or if it reaches the right
    margin of punctuated prose without ending a sentence.
    """
    starts = pc.utf8_slice_codeunits(lines.cast(pa.large_string()), 0, 2 * _WIDTHS.stop)
    lines = pc.utf8_rtrim_whitespace(starts)
    all_lengths = pc.utf8_length(lines).to_numpy()
    ends_clause, ends_sentence, is_punctuated = (
        np.asarray(pc.match_substring_regex(lines, pattern))
        for pattern in (_CLAUSE_END, _SENTENCE_END, _PUNCTUATED)
    )
    for rows in np.split(np.arange(len(lines)), np.cumsum(sizes)[:-1]):
        filled = rows[all_lengths[rows] > 0]
        if filled.size < _LEAST_LINES:
            continue
        lengths = all_lengths[filled]
        width = int(np.sort(lengths)[int(0.95 * filled.size)])
        if width < _WIDTHS.stop and ends_clause[filled].mean() >= 0.4:
            return int(filled[ends_clause[filled].argmax()])
        is_cut = (lengths >= 0.8 * width) & ~ends_sentence[filled]
        is_prose = is_punctuated[filled].mean() >= 0.05
        if width in _WIDTHS and is_prose and 2 * lengths[is_cut].sum() >= lengths.sum():
            return int(filled[is_cut.argmax()])
    return None
