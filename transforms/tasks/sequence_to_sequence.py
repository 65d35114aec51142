"""A model learns one sequence from another, as in translation."""

from collections.abc import Iterator, Sequence

from lengthwise.dataset.schema import SEQUENCE_TO_SEQUENCE
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.tasks.task import Task


class SequenceToSequence(Task):
    name = SEQUENCE_TO_SEQUENCE

    def applies(self, fields: Sequence[Field]) -> bool:
        return sum(field.is_sequence and not field.compared for field in fields) > 1

    def faults(self, fields: Sequence[Field], spec: Spec) -> Iterator[str]:
        if spec.overlong == "split":
            yield "--overlong split needs a single sequence field"
