"""A build stops if it would pack the lines of a book as if each were a whole text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.fields.field import inputs_of
from lengthwise.transforms.formats.files.extensions import format_of
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.steps.step import Context, Step

_LEAST_LINES, _LEAST_IN_A_FILE, _SAMPLE = 10, 100, 1000
"""A batch is judged as a whole, and so is each file that has enough lines in it."""
_WIDTHS = range(30, 133)
"""Text is wrapped at one of these numbers of characters."""
_SENTENCE_END = r"""[.!?…。！？][\pP\s]*$"""
_CLAUSE_END = r"""[,;:，；：]\s*$"""
_NEW_SENTENCE = r"""\pL[.!?,;]\pP? +\pL|[。！？，]\pL"""


class CheckWrappedLines(Step):
    @staticmethod
    def is_needed(context: Context) -> bool:
        spec, kinds = context.spec, [field.kind for field in inputs_of(context.fields)]
        is_by_default = not (spec.format or spec.parallel or context.serving)
        return bool(spec.tokenizer_file and spec.pack and is_by_default and kinds == ["text"])

    def __call__(self, records: Records) -> Records:
        counts = np.bincount(records.file, minlength=len(records.paths))
        # A file of a source tree is one record, whatever its name. A table has its own extension.
        is_lines = counts > 1
        for file in np.flatnonzero(is_lines):
            is_lines[file] = format_of(records.paths[file]) == "text"
        large = np.flatnonzero(is_lines & (counts >= _LEAST_IN_A_FILE))
        parts = [np.flatnonzero(records.file == file) for file in large]
        parts.append(np.flatnonzero((is_lines & (counts < _LEAST_IN_A_FILE))[records.file]))
        texts = records.columns[inputs_of(self.context.fields)[0].name]
        for rows in (rows[:: len(rows) // _SAMPLE + 1] for rows in parts):
            if (row := first_cut_line(texts.take(rows))) is not None:
                raise InputError(
                    f"Most lines of {records.paths[records.file[rows[row]]]} stop in the middle of "
                    f"a sentence, as line {records.line[rows[row]]} does, yet each would be packed "
                    "as a whole text. --format documents makes each file one text, and --format "
                    "text keeps each line as one."
                )
        return records


def first_cut_line(lines: pa.Array) -> int | None:
    """Returns the first line that breaks off, if the lines are evidently parts of longer texts.

    A line breaks off if it ends with a comma or the like, as verse does, or if it reaches the right
    margin of punctuated prose without ending a sentence.
    """
    lines = pc.utf8_rtrim_whitespace(lines.cast(pa.large_string()))
    lengths = pc.utf8_length(lines).to_numpy()
    if np.count_nonzero(lengths) < _LEAST_LINES:
        return None
    width = int(np.quantile(lengths[lengths > 0], 0.95))
    if width > _WIDTHS[-1]:
        return None

    def has(pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(lines, pattern))

    is_cut = has(_CLAUSE_END)
    if is_cut.sum() < 0.4 * np.count_nonzero(lengths):
        is_prose = has(_NEW_SENTENCE).sum() >= 0.05 * np.count_nonzero(lengths)
        is_cut = (lengths >= 0.8 * width) & ~has(_SENTENCE_END)
        if not (width in _WIDTHS and is_prose and 2 * lengths[is_cut].sum() >= lengths.sum()):
            return None
    return int(is_cut.argmax())
