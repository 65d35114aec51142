"""Hides tokens for a masked language model, with the same code in both readers.

The choice is a hash of the seed, the epoch, the row's tokens and the token's place. It therefore
does not depend on the host, the worker or the batch that a row falls to, and needs no saved state.
"""

from typing import Any

from lengthwise.dataset.order import shuffles
from lengthwise.dataset.order.arrays import Array, Arrays
from lengthwise.dataset.sampling.batch_layout import BatchLayout, masked_key, target_keys
from lengthwise.dataset.sampling.spans import corrupted_spans

_MASKED, _REPLACED = 0.8, 0.1
"""These shares of the chosen tokens become the mask token and a random token. The rest stay."""


def masked_tokens(
    xp: Arrays, layout: BatchLayout, batch: dict[str, Any], seed: int | None, epochs: Array
) -> dict[str, Array]:
    """Returns the masked ids, the targets and the target mask, all as int64.

    With a tokenizer that has sentinels, it returns the keys of span corruption instead.
    `epochs` is the epoch of all the rows, or has one for each.
    """
    if layout.corrupted:
        return corrupted_spans(xp, layout, batch, seed, epochs)
    feature, masking = layout.masked, layout.schema.masking
    assert feature
    assert masking

    def happens(draws: Array, chance: float) -> Array:
        return xp.below(draws, round(chance * 2**32))

    ids = xp.constant(batch[feature.key])
    places = xp.arange(0, xp.size(ids[0]))
    real = xp.below(places, xp.constant(batch[feature.length_key])[:, None])
    offsets = shuffles.hashed(xp, places + 1)
    contents = xp.row_sums(shuffles.hashed(xp, ids + offsets) * real)
    keys = shuffles.hashed(xp, contents + shuffles.mask_key(xp, seed or 0, xp.constant(epochs)))
    choice = shuffles.hashed(xp, keys[:, None] + offsets)
    treatment = shuffles.hashed(xp, choice + 1)

    is_plain = 1 - xp.indicator(xp.constant(masking.special_ids), masking.vocab_size)
    plain_ids = xp.nonzero(is_plain)
    random_ids = xp.take(plain_ids, shuffles.hashed(xp, choice + 2) % xp.size(plain_ids))
    chosen = real * xp.take(is_plain, ids) * happens(choice, layout.mask_rate)
    hidden = chosen * happens(treatment, _MASKED)
    replaced = chosen * happens(treatment, _MASKED + _REPLACED) - hidden
    padding = layout.padding[feature.key]
    targets, target_mask = target_keys(feature)
    return {
        masked_key(feature): ids + hidden * (masking.mask_id - ids) + replaced * (random_ids - ids),
        targets: padding + chosen * (ids - padding),
        target_mask: chosen,
    }
