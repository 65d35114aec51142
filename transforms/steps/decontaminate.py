"""`--decontaminate` leaves out the training records that hold a passage of a test set."""

import numpy as np

from lengthwise.dataset.format.removed import SHARES_A_PASSAGE
from lengthwise.dataset.format.stats import CONTAMINATED, HITS, RecordStats
from lengthwise.transforms.cleaning.texts import texts_in
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.steps.step import Context, Step


class Decontaminate(Step):
    @staticmethod
    def is_needed(context: Context) -> bool:
        return context.passages is not None

    def __call__(self, records: Records) -> Records:
        assert self.context.passages
        passages = self.context.passages()
        found = map(passages.found_in, texts_in(records.columns, self.context.fields))
        rows, matches = map(np.concatenate, zip(*found, strict=True))
        files = len(passages.files)
        hits = np.bincount(
            np.unique(rows * files + passages.file[matches]) % files, minlength=files
        )
        counters = {HITS + file: int(n) for file, n in zip(passages.files, hits, strict=True)}
        rows, firsts = np.unique(rows, return_index=True)
        details = {
            row: f"{SHARES_A_PASSAGE}{passages.files[passages.file[at]]}:{passages.line[at]}"
            for row, at in zip(rows.tolist(), matches[firsts], strict=True)
        }
        return self.removing(records, CONTAMINATED, details).counting(
            RecordStats(counters=counters)
        )
