"""Learns byte-level BPE from the counts of pieces."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from lengthwise.transforms.options.spec import RESERVED_TOKENS
from lengthwise.transforms.tokenizers import merges
from lengthwise.transforms.tokenizers.pretrained.characters import BYTE_LEVEL
from lengthwise.transforms.tokenizers.pretrained.pretrained import TOKENIZER, Pretrained

SMALLEST_SIZE = len(RESERVED_TOKENS) + len(BYTE_LEVEL)
_LONGEST_TOKEN = 1024


def pieces_to_learn_from(size: int) -> int:
    """Returns how many of the most frequent pieces are used. Rarer ones cost much for little."""
    return max(300_000, 10 * size)


def learn(
    pieces: pa.Table, size: int, mark: Callable[[Tokenizer], None] | None = None
) -> Pretrained:
    """Returns a tokenizer of at most `size` ids: the reserved tokens, 256 bytes, then the merges.

    `pieces` has the columns `token` and `count`, in any order, and comes from GPT-2's pattern.
    `mark` makes the tokenizer add markers.
    """
    symbols = np.frombuffer(b"".join(pieces["token"].to_pylist()), np.uint8)
    sizes, counts = pc.binary_length(pieces["token"]).to_numpy(), pieces["count"].to_numpy()
    ids = {token: id_ for id_, token in enumerate([*RESERVED_TOKENS, *BYTE_LEVEL])}
    pairs: dict[tuple[str, str], None] = {}
    for left, right, token in merges.learn(symbols, sizes, counts, BYTE_LEVEL, _join):
        if len(ids) == size:
            break
        ids.setdefault(token, len(ids))
        pairs[left, right] = None
    tokenizer = Tokenizer(models.BPE(ids, list(pairs)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(RESERVED_TOKENS))
    if mark:
        mark(tokenizer)
    return Pretrained({TOKENIZER: tokenizer.to_str().encode()})


def untrained() -> Pretrained:
    """Returns a tokenizer with no merges. Its `Rules` and marker ids are those of a learnt one."""
    none = {"token": pa.array([], pa.large_binary()), "count": pa.array([], pa.int64())}
    return learn(pa.table(none), SMALLEST_SIZE)


def _join(left: str, right: str) -> str | None:
    return left + right if len(left) + len(right) <= _LONGEST_TOKEN else None


PairTemplate = Sequence[tuple[int | str | None, int]]


def with_markers(
    tokenizer: Tokenizer, before: Sequence[int], after: Sequence[int], pair: PairTemplate
) -> None:
    """`pair` is as `Vocabulary.pair_template` has it."""
    single: PairTemplate = [*((id_, 0) for id_ in before), ("A", 0), *((id_, 0) for id_ in after)]
    ids = {part for part, _ in (*single, *pair) if isinstance(part, int)}

    def spelt(template: PairTemplate) -> list[str]:
        """A marker is named by its id, since a template cannot spell every token."""
        parts = ((part, kind) for part, kind in template if part is not None)
        return [f"{'$' if isinstance(p, str) else 'marker'}{p}:{kind}" for p, kind in parts]

    markers = [
        {"id": f"marker{id_}", "ids": [id_], "tokens": [tokenizer.id_to_token(id_)]}
        for id_ in sorted(ids)
    ]
    tokenizer.post_processor = processors.TemplateProcessing(spelt(single), spelt(pair), markers)
