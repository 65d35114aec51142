"""Byte-level BPE's merges, on all the pieces of a batch at once."""

import tensorflow as tf

from lengthwise.transforms.tokenizers.hub.ops import strings
from lengthwise.transforms.tokenizers.hub.ops.lookup import ABSENT, Tables
from lengthwise.transforms.tokenizers.hub.rules import Rules
from lengthwise.transforms.tokenizers.hub.tables import PAIR

_END = PAIR // 2 - 1
"""An id that follows each piece and is in no merge."""


def encode(pieces: tf.Tensor, rules: Rules, tables: Tables) -> tf.RaggedTensor:
    """The ids of each piece. As in the library, a byte that has no id is left out."""
    byte_ids = tables["ids"].lookup(tf.constant([bytes([byte]) for byte in range(255)]))
    ended = strings.joined(tf.strings.join([pieces, b"\xff"]))
    ids = tf.gather(tf.concat([byte_ids, [_END]], 0), strings.bytes_of(ended))
    if rules.ignore_merges:
        whole, sizes = tables["ids"].lookup(pieces), strings.lengths(pieces) + 1
        ids = tf.where(tf.repeat(whole != ABSENT, sizes) & (ids != _END), _absent(), ids)
        known = strings.where(whole != ABSENT)
        starts = tf.gather(strings.offsets(sizes), known)
        ids = tf.tensor_scatter_nd_update(ids, starts[:, None], tf.gather(whole, known))
    ids = tf.gather(ids, strings.where(ids != ABSENT))
    ids = _merge_all(ids, tables)
    kept = strings.where(ids != _END)
    return strings.by_row(tf.gather(ids, kept), tf.gather(_owners(ids), kept), tf.size(pieces))


def _absent() -> tf.Tensor:
    return tf.constant(ABSENT, tf.int64)


def _owners(ids: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast(ids == _END, tf.int64), exclusive=True)


def _merge_all(ids: tf.Tensor, tables: Tables) -> tf.Tensor:
    """In each round every piece makes its best merge, and a piece that has none leaves."""

    def merges_of(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return tables["merges"].lookup(left * PAIR + right)

    def merge(
        ids: tf.Tensor, merges: tf.Tensor, places: tf.Tensor, done: tf.Tensor, done_at: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """`merges` holds that of each id with the next, and `places` where each id began."""
        owners = _owners(ids)
        best = tf.gather(tf.math.segment_min(merges, owners), owners)
        finished = best == ABSENT
        hits = _alternate(strings.where((merges == best) & ~finished))
        merge = tf.gather(merges, hits)
        made = merge % PAIR
        # The id before the first one is taken from the other end, where there is an `_END`.
        previous = (hits - 1) % tf.size(ids, tf.int64)
        follows = hits == _previous(hits, -3) + 2
        before = merges_of(tf.where(follows, made, tf.gather(ids, previous)), made)
        after = merges_of(made, tf.gather(ids, hits + 2))

        # The library merges from the left, and turns at once to a better merge that this makes
        # possible. The hits after such a one must wait.
        urgent = tf.where(tf.minimum(before, after) < merge, hits, _absent())
        pieces = tf.gather(owners, hits)
        now = strings.where(hits <= tf.gather(tf.math.segment_min(urgent, pieces), pieces))
        previous = tf.where(follows, hits - 2, previous)
        hits, made, previous, before, after = (
            tf.gather(values, now) for values in (hits, made, previous, before, after)
        )

        merges = tf.tensor_scatter_nd_update(merges, hits[:, None], after)
        merges = tf.tensor_scatter_nd_update(merges, previous[:, None], before)
        ids = tf.tensor_scatter_nd_update(ids, hits[:, None], made)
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
    merged = tf.tensor_scatter_nd_update(-tf.ones_like(ids), done_at[:, None], done)
    return tf.gather(merged, strings.where(merged >= 0))


def _alternate(hits: tf.Tensor) -> tf.Tensor:
    """Every other hit of a run, as in "aaaa", where each overlaps the next."""
    starts = hits != _previous(hits, -2) + 1
    firsts = tf.gather(strings.where(starts), tf.cumsum(tf.cast(starts, tf.int64)) - 1)
    return tf.gather(hits, strings.where((tf.range(tf.size(hits, tf.int64)) - firsts) % 2 == 0))


def _previous(values: tf.Tensor, first: int) -> tf.Tensor:
    return tf.pad(values, [[1, 0]], constant_values=first)[:-1]
