"""A job stops at a text that its tokenizer could not work on in bounded memory."""

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.fields.field import inputs_of
from lengthwise.transforms.fields.texts import Text
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.steps.step import Context, Step
from lengthwise.transforms.tokenizers import cuts
from lengthwise.transforms.tokenizers.pretrained.cutting import cutter_of


class CheckLongRuns(Step):
    @staticmethod
    def is_needed(context: Context) -> bool:
        spec = context.spec
        return bool(spec.tokenizer_file) or spec.tokenizer in cuts.CUTTERS

    def __call__(self, records: Records) -> Records:
        for field in (field for field in inputs_of(self.context.fields) if isinstance(field, Text)):
            texts = records.columns[field.name]
            for row in cuts.long_rows(texts):
                try:
                    list(self._cutter().parts(texts[row]))
                except InputError as error:
                    raise InputError(f"{records.location(row)}: {error}") from None
        return records

    def _cutter(self) -> cuts.Cutter:
        if self.spec.tokenizer_file:
            return cutter_of(self.context.model.pretrained)
        return cuts.CUTTERS[self.spec.tokenizer]()
