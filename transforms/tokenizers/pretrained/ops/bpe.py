"""Applies the merges of BPE to all the pieces of a batch at once."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lengthwise.transforms.tokenizers.pretrained.ops import strings
from lengthwise.transforms.tokenizers.pretrained.ops.lookup import ABSENT, Tables
from lengthwise.transforms.tokenizers.pretrained.rules import Rules
from lengthwise.transforms.tokenizers.pretrained.tables import PAIR
from lengthwise.transforms.tokenizers.splitting import offsets

_MergesOf = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""This returns the rank and result of merging each left id with its right id, or `ABSENT`."""

_END = PAIR // 2 - 1
"""This id follows each piece, and is in no merge."""
_LONG_PIECE = 512
"""A piece of more symbols is merged in blocks."""
_BLOCK = 64


def encode_bytes(pieces: tf.Tensor, rules: Rules, tables: Tables) -> tf.RaggedTensor:
    """Returns the ids of each piece. As in the library, a byte that has no id is left out."""
    byte_ids = tables["ids"].lookup(tf.constant([bytes([byte]) for byte in range(255)]))
    ended = strings.joined(tf.strings.join([pieces, b"\xff"]))
    ids = tf.gather(tf.concat([byte_ids, [_END]], 0), strings.bytes_of(ended))
    if rules.ignore_merges:
        whole, sizes = tables["ids"].lookup(pieces), strings.lengths(pieces) + 1
        is_known = tf.gather(whole != ABSENT, _owners(ids))
        ids = tf.where(is_known & (ids != _END), _absent(), ids)
        known = strings.where(whole != ABSENT)
        starts = tf.gather(offsets(sizes), known)
        ids = tf.tensor_scatter_nd_update(ids, starts[:, None], tf.gather(whole, known))
    return _merged(ids, pieces, tables)


def encode_characters(pieces: tf.Tensor, rules: Rules, tables: Tables) -> tf.RaggedTensor:
    """Returns the ids of each piece. A character that has no id starts as the ids of its bytes."""
    byte_ids = tables["ids"].lookup(tf.constant([f"<0x{byte:02X}>" for byte in range(255)]))
    ended = strings.joined(tf.strings.join([pieces, b"\xff"]))
    data = strings.bytes_of(ended)
    bounds = strings.character_bounds(data)
    own = tables["ids"].lookup(tf.strings.substr(ended, bounds[:-1], bounds[1:] - bounds[:-1]))
    is_first = data // 64 != 2
    own = tf.gather(own, tf.cumsum(tf.cast(is_first, tf.int32)) - 1)
    fallback = tf.gather(tf.concat([byte_ids, [_END]], 0), data)
    ids = tf.where(own == ABSENT, fallback, tf.where(is_first, own, _absent()))
    return _merged(ids, pieces, tables)


def _merged(ids: tf.Tensor, pieces: tf.Tensor, tables: Tables) -> tf.RaggedTensor:
    """Takes an id or `ABSENT` for each byte of the pieces, and `_END` after each piece."""
    ids = tf.gather(ids, strings.where(ids != ABSENT))
    ids = _merge(ids, tables["merges"].resource_handle)
    kept = strings.where(ids != _END)
    return strings.by_row(tf.gather(ids, kept), tf.gather(_owners(ids), kept), tf.size(pieces))


def _absent() -> tf.Tensor:
    return tf.constant(ABSENT, tf.int64)


def _owners(ids: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast(ids == _END, tf.int64), exclusive=True)


@tf.function(
    input_signature=[tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.resource)],
    autograph=False,
)
def _merge(ids: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
    """Makes all merges. The table is an argument, so that a process traces these loops once."""

    def merges_of(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        merges = tf.raw_ops.LookupTableFindV2(
            table_handle=table, keys=left * PAIR + right, default_value=_absent()
        )
        return tf.reshape(merges, [-1])

    return _merge_in_stages(ids, merges_of)


def _merge_in_stages(ids: tf.Tensor, merges_of: _MergesOf) -> tf.Tensor:
    """Makes all merges in a way that is quick for long pieces. Without those, it takes one stage.

    Blocks save time only while a token is a small part of one, but a token can have a thousand
    bytes. So each stage stops at the median rank of the merges that the long pieces have ready. The
    library too makes every merge that it can up to some rank before any above it.
    """

    def stage(ids: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ends = strings.where(ids == _END)
        starts = _previous(ends, -1) + 1
        long = strings.where(ends - starts > _LONG_PIECE)
        starts, ends = tf.gather(starts, long), tf.gather(ends, long)
        places = tf.ragged.range(starts, ends).values
        merges = merges_of(tf.gather(ids, places), tf.gather(ids, places + 1))
        middle = tf.maximum(tf.reduce_sum(tf.cast(merges != ABSENT, tf.int32)) // 2, _LONG_PIECE)
        padded = tf.pad(merges, [[0, _LONG_PIECE + 1]], constant_values=_absent())
        last = tf.raw_ops.NthElement(input=padded, n=middle)

        def early_merges_of(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
            ranks = merges_of(left, right)
            return tf.where(ranks <= last, ranks, _absent())

        seams = tf.ragged.range(starts + _BLOCK, ends, _BLOCK).values
        merged = _merge_in_blocks(ids, seams, early_merges_of)
        return tf.gather(merged, strings.where(merged >= 0)), last != ABSENT

    shapes = tf.TensorShape([None]), tf.TensorShape([])
    return tf.while_loop(lambda _, more: more, stage, (ids, True), shape_invariants=shapes)[0]


def _merge_in_blocks(symbols: tf.Tensor, seams: tf.Tensor, merges_of: _MergesOf) -> tf.Tensor:
    """Returns what `_merge_all` does, but avoids its time, which is quadratic in a piece's length.

    Tokens are the library's for their text if every two neighbours are the library's for theirs,
    because the first merge across any boundary would also be made between those two alone. So the
    blocks between `seams` are merged apart, and only the seams are in doubt. The tokens around a
    seam are then merged again from their symbols. That settles the seam, and leaves the two ends of
    that stretch settled unless the token there has changed. Such an end is a new seam, which is
    tried with twice as many tokens around it.
    """
    size = tf.size(symbols, tf.int64)

    def merge(merged: tf.Tensor, inside: tf.Tensor, cuts: tf.Tensor, reach: tf.Tensor) -> Any:
        """Merges the symbols `inside` the stretches again, but not across `cuts`."""
        is_cut = _counts(cuts, size) > 0
        is_edge = is_cut | (inside != _previous(inside, False))
        places = strings.where(inside)
        again = _merge_apart(tf.gather(symbols, places), tf.gather(is_edge, places), merges_of)
        mended = tf.tensor_scatter_nd_update(merged, places[:, None], again)

        edges = strings.where(is_edge[1:]) + 1
        changed = tf.reduce_any(_around(mended, edges) != _around(merged, edges), 1)
        doubted = tf.gather(edges, strings.where(changed | tf.gather(is_cut, edges)))
        starts = tf.concat([strings.where(mended >= 0), [size]], 0)
        at = tf.searchsorted(starts, doubted, out_type=tf.int64)
        firsts = tf.gather(starts, tf.maximum(at - reach, 0))
        stops = tf.gather(starts, tf.minimum(at + reach, tf.size(starts, tf.int64) - 1))
        inside = tf.cumsum(_counts(firsts, size + 1) - _counts(stops, size + 1))[:-1] > 0
        return mended, inside, cuts[:0], 2 * reach

    return tf.while_loop(
        lambda _, inside, *__: tf.reduce_any(inside),
        merge,
        (symbols, tf.ones_like(symbols, tf.bool), seams, tf.constant(2, tf.int64)),
        shape_invariants=(*[tf.TensorShape([None])] * 3, tf.TensorShape([])),
    )[0]


def _around(merged: tf.Tensor, edges: tf.Tensor) -> tf.Tensor:
    """Returns the two tokens that meet at each edge."""
    starts = strings.where(merged >= 0)
    return tf.gather(merged, tf.gather(starts, tf.searchsorted(starts, edges)[:, None] + [-1, 0]))


def _counts(places: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(tf.ones_like(places, tf.int32), places, size)


def _merge_apart(symbols: tf.Tensor, starts: tf.Tensor, merges_of: _MergesOf) -> tf.Tensor:
    """Works like `_merge_all`, with a new piece at each symbol for which `starts` is true."""
    places = tf.cumsum(1 + tf.cast(starts, tf.int64)) - 1
    ends = tf.fill([places[-1] + 2], tf.constant(_END, tf.int64))
    spaced = tf.tensor_scatter_nd_update(ends, places[:, None], symbols)
    return tf.gather(_merge_all(spaced, merges_of), places)


def _merge_all(ids: tf.Tensor, merges_of: _MergesOf) -> tf.Tensor:
    """Returns each token's id at the index of its first symbol, and -1 at the other indices.

    In each round every piece makes its best merge, and a piece that has none leaves.
    """

    def merge(
        ids: tf.Tensor, merges: tf.Tensor, places: tf.Tensor, done: tf.Tensor, done_at: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """Runs a round. `merges` has each id's merge with the next, and `places` its origin."""
        owners = _owners(ids)
        best = tf.gather(tf.math.segment_min(merges, owners), owners)
        finished = best == ABSENT
        hits = _alternate(strings.where((merges == best) & ~finished))
        merge = tf.gather(merges, hits)
        result = merge % PAIR
        # The id before the first one is taken from the other end, where there is an `_END`.
        previous = (hits - 1) % tf.size(ids, tf.int64)
        follows = hits == _previous(hits, -3) + 2
        before = merges_of(tf.where(follows, result, tf.gather(ids, previous)), result)
        after = merges_of(result, tf.gather(ids, hits + 2))

        # The library merges from the left, and turns at once to a better merge that this makes
        # possible. The hits after such a one must wait.
        urgent = tf.where(tf.minimum(before, after) < merge, hits, _absent())
        pieces = tf.gather(owners, hits)
        now = strings.where(hits <= tf.gather(tf.math.segment_min(urgent, pieces), pieces))
        previous = tf.where(follows, hits - 2, previous)
        hits, result, previous, before, after = (
            tf.gather(values, now) for values in (hits, result, previous, before, after)
        )

        merges = tf.tensor_scatter_nd_update(merges, hits[:, None], after)
        merges = tf.tensor_scatter_nd_update(merges, previous[:, None], before)
        ids = tf.tensor_scatter_nd_update(ids, hits[:, None], result)
        gone = tf.tensor_scatter_nd_update(finished, hits[:, None] + 1, hits >= 0)
        leaving, staying = strings.where(finished), strings.where(~gone)
        return (
            *(tf.gather(values, staying) for values in (ids, merges, places)),
            tf.concat([done, tf.gather(ids, leaving)], 0),
            tf.concat([done_at, tf.gather(places, leaving)], 0),
        )

    places = tf.range(tf.size(ids, tf.int64))
    *_, done, done_at = tf.while_loop(
        lambda ids, *_: tf.size(ids) > 0,
        merge,
        (ids, merges_of(ids, tf.roll(ids, -1, 0)), places, ids[:0], places[:0]),
        shape_invariants=(tf.TensorShape([None]),) * 5,
    )
    return tf.tensor_scatter_nd_update(-tf.ones_like(ids), done_at[:, None], done)


def _alternate(hits: tf.Tensor) -> tf.Tensor:
    """Keeps every other hit of a run such as "aaaa", in which each hit overlaps the next."""
    starts = hits != _previous(hits, -2) + 1
    firsts = tf.gather(strings.where(starts), tf.cumsum(tf.cast(starts, tf.int64)) - 1)
    return tf.gather(hits, strings.where((tf.range(tf.size(hits, tf.int64)) - firsts) % 2 == 0))


def _previous(values: tf.Tensor, first: int) -> tf.Tensor:
    return tf.pad(values, [[1, 0]], constant_values=first)[:-1]
