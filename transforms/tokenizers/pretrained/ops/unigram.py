"""Finds Unigram's best tokens by the Viterbi algorithm, for all the words of a batch at once.

Ties are common, as between "." + ".." and ".." + ".", and rounding decides some of them. So the
scores are added as in the library: as 64-bit floats, from the left, with a longer last token
winning a tie.
"""

import math
from typing import Any

import tensorflow as tf

from lengthwise.transforms.columns.tensors import ragged, rows_of
from lengthwise.transforms.tokenizers.pretrained.ops import strings
from lengthwise.transforms.tokenizers.pretrained.ops.lookup import ABSENT, Tables
from lengthwise.transforms.tokenizers.pretrained.rules import Rules
from lengthwise.transforms.tokenizers.splitting import offsets


def encode(words: tf.Tensor, rules: Rules, tables: Tables) -> tf.RaggedTensor:
    """Returns the ids of each word. A run of unknown characters is one unknown token."""
    whole = strings.joined(words)
    bounds = strings.character_bounds(strings.bytes_of(whole))
    starts = tf.searchsorted(bounds, offsets(strings.lengths(words)), out_type=tf.int64)
    sizes = starts[1:] - starts[:-1]

    def ids_of(firsts: tf.Tensor, stops: tf.Tensor) -> tf.Tensor:
        """Looks up the tokens between these characters."""
        at = tf.gather(bounds, firsts)
        ids = tables["ids"].lookup(tf.strings.substr(whole, at, tf.gather(bounds, stops) - at))
        if not rules.hidden_ids:
            return ids
        hidden = tf.constant([*rules.hidden_ids, ABSENT], tf.int64)
        is_hidden = tf.gather(hidden, tf.searchsorted(hidden, ids)) == ids
        return tf.where(is_hidden, hidden[-1], ids)

    # Step t of the search takes character t of each word that has one, the longest words first.
    order = tf.argsort(-sizes)
    longest = tf.reduce_max(tf.pad(sizes, [[1, 0]]))
    live = tf.searchsorted(tf.gather(-sizes, order), -tf.range(longest), out_type=tf.int64)
    steps = tf.ragged.range(live)
    depths = rows_of(steps) + 1
    stops = tf.gather(tf.gather(starts, order), steps.values) + depths

    def scores_of(length: tf.Tensor) -> tf.Tensor:
        """Returns the score of the token of this length that ends at each of `stops`."""
        fitting = tf.gather(steps.row_splits, tf.minimum(length - 1, longest))
        ends = stops[fitting:]
        bits = tables["scores"].lookup(ids_of(ends - length, ends))
        impossible = tf.constant(-math.inf, tf.float64)
        missing = tf.where(length == 1, tf.constant(rules.unk_score, tf.float64), impossible)
        scores = tf.where(bits == ABSENT, missing, tf.bitcast(bits, tf.float64))
        return tf.pad(scores, [[fitting, 0]], constant_values=impossible)

    width = tf.clip_by_value(longest, 1, rules.longest_token)
    scores = tf.map_fn(
        scores_of,
        tf.range(width, 0, -1),
        parallel_iterations=1,
        fn_output_signature=tf.TensorSpec([None], tf.float64),
    )
    lengths = width - _best_columns(tf.transpose(scores), steps.row_splits)
    previous = tf.scatter_nd(stops[:, None], stops - lengths, tf.shape(bounds, tf.int64))
    edges = _on_paths(starts, previous, longest)
    ids = ids_of(edges[:-1], edges[1:])
    ids = tf.where(ids == ABSENT, tf.constant(rules.unk, tf.int64), ids)
    owners = rows_of(ragged(ids, tf.searchsorted(edges, starts, out_type=tf.int64)))
    unknown = tf.where(ids == rules.unk, owners + 1, tf.zeros_like(owners))
    kept = strings.where((unknown == 0) | (unknown != tf.pad(unknown, [[1, 0]])[:-1]))
    return strings.by_row(tf.gather(ids, kept), tf.gather(owners, kept), tf.size(words))


def _best_columns(scores: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    """Returns, for each row of `scores`, the column of the best path's last token.

    A row has the tokens that end at one character, the longest first. `splits` divides the rows
    into steps. A long word takes a step for each character, so a step has as few ops as it can.
    """
    count, width = tf.size(splits) - 1, tf.shape(scores, tf.int64)[1]
    zeros = tf.zeros_like(splits[1:])
    begins, shapes = (
        tf.stack([splits[:-1], zeros], 1),
        tf.stack([splits[1:] - splits[:-1], zeros - 1], 1),
    )
    second_column = tf.constant([0, 1], tf.int64)

    def step(number: tf.Tensor, totals: tf.Tensor, columns: Any) -> Any:
        """`totals` has, for each word, the best scores up to its last few characters."""
        shape = tf.gather(shapes, number)
        totals = tf.slice(totals, second_column, shape)
        paths = totals + tf.slice(scores, tf.gather(begins, number), shape)
        totals = tf.concat([totals, tf.reduce_max(paths, 1, keepdims=True)], 1)
        return number + 1, totals, columns.write(number, tf.argmax(paths, 1))

    totals = tf.zeros([tf.reduce_max(splits[:2]), width + 1], tf.float64)
    # One more vector keeps the array from being empty.
    columns = tf.TensorArray(tf.int64, count + 1, infer_shape=False, element_shape=[None])
    return tf.while_loop(
        lambda number, *_: number < count,
        step,
        (0, totals, columns.write(count, splits[:0])),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None]), tf.TensorShape(None)),
        parallel_iterations=1,
    )[2].concat()


def _on_paths(ends: tf.Tensor, previous: tf.Tensor, longest: tf.Tensor) -> tf.Tensor:
    """Returns the places on the paths back from `ends`. Each round doubles the distance gone."""

    def double(distance: tf.Tensor, reached: tf.Tensor, jumps: tf.Tensor) -> Any:
        landed = tf.gather(jumps, tf.where(reached))
        reached = tf.tensor_scatter_nd_update(reached, landed, landed[:, 0] >= 0)
        return 2 * distance, reached, tf.gather(jumps, jumps)

    reached = tf.tensor_scatter_nd_update(previous < 0, ends[:, None], ends >= 0)
    _, reached, _ = tf.while_loop(
        lambda distance, *_: distance < longest,
        double,
        (tf.constant(1, tf.int64), reached, previous),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape([None])),
    )
    return strings.where(reached)
