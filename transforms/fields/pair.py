"""Puts two columns into a template such as `[CLS] a [SEP] b [SEP]`, with each token's type."""

from collections.abc import Sequence
from functools import reduce

from lengthwise.dataset.vocabulary import Vocabulary
from lengthwise.transforms.fields.codec import Composed
from lengthwise.transforms.fields.text import Text
from lengthwise.transforms.ragged import Ops, Rows


class Pair(Text):
    def compose(
        self, parts: Sequence[Rows], vocabulary: Vocabulary | None, cut: int | None, ops: Ops
    ) -> Composed:
        assert vocabulary
        first, second = map(ops.lengths, parts)
        markers = len(vocabulary.pair_template) - 2
        sides = zip((first, second), self.field.parts, strict=True)
        needed = [length for length, part in sides if not part.optional] or [first + second]
        lengths = ops.where(reduce(ops.minimum, needed) > 0, first + second + markers, 0)
        if cut:  # The longer side is truncated first. On a tie, the first side is.
            shorter = ops.minimum(first, second)
            short = ops.minimum(shorter, (cut - markers) // 2)
            long = ops.minimum(first + second - shorter, cut - markers - short)
            kept = ops.where(first > second, long, short), ops.where(first > second, short, long)
            parts = [ops.sliced(part, 0, sizes) for part, sizes in zip(parts, kept, strict=True)]
        ids, types = [], []
        for content, type_id in vocabulary.pair_template:
            if isinstance(content, str):
                ids.append(parts["AB".index(content)])
            else:
                ids.append(ops.filled(content or 0, 0 * first + 1))
            types.append(ops.filled(type_id, ops.lengths(ids[-1])))
        return Composed(ops.joined(ids), lengths, ops.joined(types))
