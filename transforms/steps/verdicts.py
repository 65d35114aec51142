"""Some datasets hold bad answers on purpose, and mark them in a column such as `label`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.fields.conversations import VERDICT, Setting
from lengthwise.transforms.fields.field import Field, inputs_of
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.steps.step import Context, Step

_FALSE = ("false",)
_ZERO = (*_FALSE, "0", "0.0")
_BAD = {
    "label": (*_ZERO, "bad", "rejected", "undesirable", "incorrect"),
    **dict.fromkeys(("kto_tag", "desirable", "is_correct", "weight"), _ZERO),
    **dict.fromkeys(("correct", "resolved", "success"), _FALSE),  # A number may be an index.
}
"""These values of these columns mark an answer that is not to be imitated."""


def verdicts_of(context: Context) -> tuple[Field, ...]:
    """Returns a field for each such column that no field takes, if answers are to be learnt."""
    first = context.fields[0]
    if not (first.has_loss_mask and context.recipe.task.causal):
        return ()
    parent, dot, _ = (first.parts or [first])[-1].path.rpartition(".")
    taken = {field.path.lower() for field in inputs_of(context.fields)}
    return tuple(
        Setting(name=VERDICT + name, path=path, optional=True)
        for name in _BAD
        if (path := parent + dot + name).lower() not in taken
    )


class CheckVerdicts(Step):
    @staticmethod
    def is_needed(context: Context) -> bool:
        return bool(verdicts_of(context))

    def __call__(self, records: Records) -> Records:
        fields = verdicts_of(self.context)
        for field in fields:
            column, bad = records.columns[field.name], _BAD[field.name.removeprefix(VERDICT)]
            for row in np.flatnonzero(pc.is_in(column, pa.array(bad, column.type)))[:1]:
                value = column[row].as_py().decode()
                raise InputError(f"{records.location(row)}: {_advice(field.path, value)}")
        return records.with_columns({field.name: None for field in fields})


def _advice(column: str, value: str) -> str:
    tested, literal = (column, value) if value in _ZERO else (f"lower({column})", f"'{value}'")
    label = column if column == "label" else f"label={column}"
    ignoring = f"--keep value={column}" if "." in column else f"--derive {column}="
    return (
        f"`{column}` is {value}, which marks a bad answer, but it would be learnt like the others. "
        f'To learn only the good ones, give --where "{tested} IS DISTINCT FROM {literal}". '
        f"To train a classifier or a reward model, give --label {label}. "
        f"If the column means something else, give {ignoring}"
    )
