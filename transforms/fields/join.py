"""Joins several columns into one sequence: a prompt, and an answer that the loss is on."""

from collections.abc import Mapping, Sequence
from typing import Any

from lengthwise.dataset.vocabulary import Vocabulary
from lengthwise.transforms.fields.codec import Composed
from lengthwise.transforms.fields.text import Text
from lengthwise.transforms.ragged import Ops, Rows

_SPACE = r"[\s\v\p{Z}]"


class Join(Text):
    def texts(self, columns: Mapping[str, Any]) -> list[Any]:
        """Joins all columns but the last into the prompt, which ends with its separator."""
        import tensorflow as tf

        if self.field.separator == "":
            return super().texts(columns)
        prompt, *middle, answer = (columns[part.name] for part in self.field.parts)
        for column in middle:
            prompt = tf.where(column == "", prompt, self._separated(prompt, column) + column)
        return [self._separated(prompt, answer), answer]

    def _separated(self, text: Any, following: Any) -> Any:
        import tensorflow as tf

        needed = text != ""
        if self.field.separator is None:
            needed &= ~tf.strings.regex_full_match(text, f"(?s).*{_SPACE}")
            needed &= ~tf.strings.regex_full_match(following, f"(?s){_SPACE}.*")
        return text + tf.where(needed, self.field.separator or "\n", "")

    def compose(
        self, parts: Sequence[Rows], vocabulary: Vocabulary | None, cut: int | None, ops: Ops
    ) -> Composed:
        *prompts, answer = map(ops.lengths, parts)
        mask = ops.joined([ops.filled(0, sum(prompts, 0 * answer)), ops.filled(1, answer)])
        return Composed(ops.joined(parts), ops.lengths(mask), mask)
