"""Span corruption hides runs of tokens behind sentinels, with the same code in both readers.

An example has as many hidden tokens and spans as T5 gives it. T5 always ends an example with a
span, so a short one would get the same span in each epoch. Here a span can lie anywhere.

The choice is a hash of the seed, the epoch and the example's tokens, as that of `masking` is. The
work is done on one vector of all the real tokens, so it is the same for packed rows.
"""

from typing import Any, NamedTuple

from lengthwise.dataset.format.schema import Feature
from lengthwise.dataset.order import shuffles
from lengthwise.dataset.order.arrays import Array, Arrays
from lengthwise.dataset.sampling.batch_layout import (
    BatchLayout,
    decoder_key,
    masked_key,
    target_keys,
)

MEAN_SPAN = 3
_MILLION = 10**6
"""The rate is taken in millionths, so that both readers round alike."""


class _Runs(NamedTuple):
    """Items that lie end to end, in a run for each example or token."""

    owners: Array
    places: Array
    """Each item has the number of its run, and its place in that run."""


def corrupted_spans(
    xp: Arrays, layout: BatchLayout, batch: dict[str, Any], seed: int | None, epochs: Array
) -> dict[str, Array]:
    """Returns the encoder's input, the decoder's input and the targets, all as int64.

    `epochs` is the epoch of all the rows, or has one for each.
    """
    feature, ids = layout.masked, layout.schema.spans
    assert feature
    assert ids
    assert layout.corrupted
    stored, per_row = xp.constant(batch[feature.key]), layout.max_segments or 1
    rows, length = xp.size(batch[feature.length_key]), xp.size(stored[0])
    if layout.max_segments:
        segments = xp.constant(batch[feature.packed_keys.segments])
    else:
        segments = xp.below(xp.arange(0, length), xp.constant(batch[feature.length_key])[:, None])
    real = xp.nonzero(xp.flatten(segments))
    tokens = xp.take(xp.flatten(stored), real)
    examples = real // length * per_row + xp.take(xp.flatten(segments), real) - 1
    bounds = xp.searchsorted(examples, xp.arange(-1, rows * per_row))
    places = xp.arange(0, xp.size(tokens)) - xp.take(bounds, examples)

    contents = _sums(xp, shuffles.hashed(xp, tokens + shuffles.hashed(xp, places + 1)), bounds)
    row_keys = shuffles.mask_key(xp, seed or 0, xp.constant(epochs) + 0 * xp.arange(0, rows))
    keys = shuffles.hashed(
        xp, contents + xp.take(row_keys, xp.arange(0, rows * per_row) // per_row)
    )
    is_plain = 0 * tokens + 1
    for marker in ids.marker_ids:
        is_plain *= xp.minimum(abs(tokens - marker), 1)
    hidden, firsts = _spans(xp, layout, _sums(xp, is_plain, bounds), keys)
    is_hidden, is_first = (
        xp.indicator(xp.take(xp.nonzero(is_plain), chosen), xp.size(tokens))
        for chosen in (hidden, firsts)
    )
    spans_before = _totals(xp, is_first)
    numbers = spans_before[:-1] - xp.take(spans_before, xp.take(bounds, examples))
    sentinels = xp.take(xp.constant(ids.sentinel_ids), numbers * is_first)

    kept = xp.nonzero(1 - is_hidden + is_first)
    inputs = xp.take(_where(is_first, sentinels, tokens), kept)

    # A token adds up to three targets: the sentinel of its span, itself and the end marker.
    is_last = 1 - xp.below(places + 1, xp.take(bounds[1:] - bounds[:-1], examples))
    sources, nth = _runs(xp, is_first + is_hidden + is_last)
    own = _where(
        xp.below(nth, xp.take(is_first + is_hidden, sources)), xp.take(tokens, sources), ids.end_id
    )
    targets = _where(xp.below(nth, xp.take(is_first, sources)), xp.take(sentinels, sources), own)

    encoder, decoder = layout.corrupted
    encoded = _Rows(xp, layout, xp.take(examples, kept), rows, length)
    decoded = _Rows(xp, layout, xp.take(examples, sources), rows, target_length(layout, length))
    previous = xp.concatenate([xp.constant([0]), targets])[:-1]
    shifted = _where(xp.minimum(decoded.positions, 1), previous, ids.start_id)
    padding, (targets_key, mask_key) = layout.padding[feature.key], target_keys(feature)
    return {
        masked_key(feature): encoded.padded(inputs, padding),
        decoder_key(feature): decoded.padded(shifted, padding),
        targets_key: decoded.padded(targets, padding),
        mask_key: decoded.real,
        **encoded.bounds(encoder),
        **decoded.bounds(decoder),
    }


def target_length(layout: BatchLayout, length: Array) -> Array:
    """Returns a padded length that holds the targets of any row of this length.

    Rounding can add a token and a sentinel to each example's share, and it has an end marker.
    """
    share = length * round(layout.mask_rate * _MILLION) * (MEAN_SPAN + 1)
    most = -(-share // (_MILLION * MEAN_SPAN)) + 3 * (layout.max_segments or 1)
    return -(-most // layout.schema.length_multiple) * layout.schema.length_multiple


def _spans(xp: Arrays, layout: BatchLayout, sizes: Array, keys: Array) -> tuple[Array, Array]:
    """Returns the hidden tokens and the first token of each span, as indices among all the tokens
    that can be hidden. Each example has `sizes` of those."""
    assert layout.schema.spans
    rounded = (sizes * round(layout.mask_rate * _MILLION) + _MILLION // 2) // _MILLION
    hidden = xp.minimum(xp.maximum(rounded, 1), xp.maximum(sizes - 1, 0))
    gaps = sizes - hidden + 1  # A span lies before a token that stays, or at the end.
    wanted = xp.maximum((hidden + MEAN_SPAN // 2) // MEAN_SPAN, xp.minimum(hidden, 1))
    spans = xp.minimum(xp.minimum(wanted, gaps), len(layout.schema.spans.sentinel_ids))

    slots, noise = _runs(xp, gaps), _runs(xp, hidden)
    filled = _lowest(xp, slots, _draws(xp, slots, keys), spans)
    kept_before = xp.take(slots.places, xp.nonzero(filled))
    # An example's first hidden token always starts a span.
    starts = _lowest(xp, noise, _draws(xp, noise, keys + 1) * xp.minimum(noise.places, 1), spans)
    places = noise.places + xp.take(kept_before, xp.cumsum(starts) - 1)
    indices = xp.take(_totals(xp, sizes), noise.owners) + places
    return indices, xp.take(indices, xp.nonzero(starts))


def _runs(xp: Arrays, sizes: Array) -> _Runs:
    bounds = _totals(xp, sizes)
    items = xp.arange(0, bounds[-1])
    owners = xp.searchsorted(bounds[1:], items)
    return _Runs(owners, items - xp.take(bounds, owners))


def _draws(xp: Arrays, runs: _Runs, keys: Array) -> Array:
    return shuffles.hashed(xp, xp.take(keys, runs.owners) + shuffles.hashed(xp, runs.places + 1))


def _lowest(xp: Arrays, runs: _Runs, draws: Array, counts: Array) -> Array:
    """Returns 1 for the `counts` items of each run that have the lowest draws, and 0 for others."""
    order = xp.argsort(runs.owners * 2**32 + draws)
    ranks = xp.nonzero(xp.below(runs.places, xp.take(counts, runs.owners)))
    return xp.indicator(xp.take(order, ranks), xp.size(order))


def _totals(xp: Arrays, values: Array) -> Array:
    """Returns the sum of the values before each, and then the sum of all."""
    return xp.concatenate([xp.constant([0]), xp.cumsum(values)])


def _sums(xp: Arrays, values: Array, bounds: Array) -> Array:
    totals = xp.take(_totals(xp, values), bounds)
    return totals[1:] - totals[:-1]


def _where(flags: Array, ones: Array, zeros: Array) -> Array:
    return zeros + flags * (ones - zeros)


class _Rows:
    """Padded rows for values that lie end to end, each with the number of its example."""

    def __init__(
        self, xp: Arrays, layout: BatchLayout, examples: Array, rows: Array, length: Array
    ) -> None:
        self._xp, self._examples, self._layout = xp, examples, layout
        edges = xp.searchsorted(examples, xp.arange(0, rows + 1) * (layout.max_segments or 1) - 1)
        columns, self._lengths = xp.arange(0, length), edges[1:] - edges[:-1]
        self.real = xp.below(columns, self._lengths[:, None])
        self._indices = (edges[:-1][:, None] + columns + 1) * self.real
        self.positions = xp.arange(0, xp.size(examples)) - xp.searchsorted(examples, examples - 1)

    def padded(self, values: Array, padding: int) -> Array:
        xp = self._xp
        return xp.take(xp.concatenate([xp.constant([padding]), values]), self._indices)

    def bounds(self, sequence: Feature) -> dict[str, Array]:
        """Returns the keys that tell where the sequence's examples are."""
        bounds = {sequence.length_key: self._lengths}
        if per_row := self._layout.max_segments:
            bounds[sequence.packed_keys.segments] = self.padded(self._examples % per_row + 1, 0)
            bounds[sequence.packed_keys.positions] = self.padded(self.positions, 0)
        return bounds
