"""Runs a tokenizer's ops on a slice of a batch at a time, so that a long record fits in memory.

An ordinary batch is one slice.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from lengthwise.transforms.columns.tensors import ragged
from lengthwise.transforms.tokenizers import cuts
from lengthwise.transforms.tokenizers.splitting import Indexed, SplitText, offsets


def split_in_slices(
    text: tf.Tensor, places: cuts.Cuts, split: Callable[..., Indexed], *options: Hashable
) -> SplitText:
    """Applies `split(text, *options)` in slices. Cuts at `places` must not change its result."""
    words, indices = index_in_slices(text, places, split, *options)

    def place(ids: tf.Tensor | tf.RaggedTensor) -> tf.RaggedTensor:
        if not isinstance(ids, tf.RaggedTensor):
            return indices.with_values(tf.gather(ids, indices.values))
        bounds = tf.cast(ids.row_splits, tf.int32)
        starts, stops = (tf.gather(side, indices.values) for side in (bounds[:-1], bounds[1:]))
        positions = tf.ragged.range(starts, stops, row_splits_dtype=tf.int32)
        splits = tf.cast(tf.gather(positions.row_splits, indices.row_splits), tf.int64)
        return ragged(tf.gather(ids.values, positions.values), splits)

    return SplitText(words, place)


def index_in_slices(
    text: tf.Tensor, places: cuts.Cuts, split: Callable[..., Indexed], *options: Hashable
) -> Indexed:
    """Joins the results of `split` for each slice, so a word is listed once per slice."""
    words, indices, splits = _traced(tuple(places), split, options)(text)
    return words, ragged(indices, splits)


@functools.lru_cache(maxsize=4)
def _traced(places: cuts.Cuts, split: Callable[..., Indexed], options: Sequence[Hashable]) -> Any:
    """Caches the traced function, which the job and the graph share, because loops trace slowly."""
    return tf.function(
        lambda text: _index(text, places, lambda some: split(some, *options)),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )


def _index(
    text: tf.Tensor, places: cuts.Cuts, split: Callable[[tf.Tensor], Indexed]
) -> tuple[tf.Tensor, ...]:
    whole = tf.strings.reduce_join(text, axis=0, keepdims=True)
    rows = offsets(tf.strings.length(text))
    edges = _slice_edges(whole, rows[-1], places)
    # A part is what one slice has of one row. A row's start comes before an edge at the same byte.
    row_parts = tf.range(tf.size(rows)) + tf.searchsorted(edges, rows)
    edge_parts = tf.range(tf.size(edges)) + tf.searchsorted(rows, edges, "right")
    bounds = tf.raw_ops.DynamicStitch(indices=[row_parts, edge_parts], data=[rows, edges])
    firsts = tf.concat([[0], edge_parts, row_parts[-1:]], 0)

    def split_slice(number: tf.Tensor, earlier_words: tf.Tensor) -> Sequence[tf.Tensor]:
        at = bounds[firsts[number] : firsts[number + 1] + 1]
        words, indices = split(tf.strings.substr(whole, at[:-1], at[1:] - at[:-1]))
        return words, indices.values + earlier_words, indices.row_lengths()

    types = tf.string, tf.int32, tf.int64
    words, indices, sizes = _concatenated(split_slice, tf.size(edges) + 1, types)
    return words, indices, tf.gather(offsets(sizes), row_parts)


def encode_in_slices(
    words: tf.Tensor, encode: Callable[[tf.Tensor], tf.RaggedTensor]
) -> tf.RaggedTensor:
    """Returns the ids that `encode` gives each word, calling it on a slice at a time."""
    starts = offsets(tf.strings.length(words))[:-1]
    count = tf.reduce_max(tf.pad(starts[-1:], [[1, 0]])) // cuts.BYTES_AT_ONCE + 1
    firsts = tf.searchsorted(starts, tf.range(count + 1) * cuts.BYTES_AT_ONCE)

    def encode_slice(number: tf.Tensor, _: tf.Tensor) -> Sequence[tf.Tensor]:
        ids = encode(words[firsts[number] : firsts[number + 1]])
        return tf.cast(ids.values, tf.int32), ids.row_lengths()

    ids, sizes = _concatenated(encode_slice, count, (tf.int32, tf.int64))
    return ragged(tf.cast(ids, tf.int64), offsets(sizes))


def _slice_edges(whole: tf.Tensor, size: tf.Tensor, places: cuts.Cuts) -> tf.Tensor:
    """Returns the first cut after each multiple of the slice size, if there is one near it."""
    starts = tf.range(1, tf.maximum(size // cuts.BYTES_AT_ONCE, 1)) * cuts.BYTES_AT_ONCE
    windows = tf.strings.substr(whole, starts, tf.fill(tf.shape(starts), cuts.SEARCHED_BYTES))
    pattern = "|".join(rf"({before}){after}\C*" for before, after in places)
    kept = "".join(rf"\{group + 1}" for group in range(len(places)))
    heads = tf.strings.length(tf.strings.regex_replace(windows, pattern, kept, False))
    return tf.gather(starts + heads, tf.where(heads < tf.strings.length(windows))[:, 0])


def _concatenated(
    function: Callable[[tf.Tensor, tf.Tensor], Sequence[tf.Tensor]],
    count: tf.Tensor,
    types: Sequence[tf.DType],
) -> list[tf.Tensor]:
    """Calls `function` `count` times, and joins each of the vectors that it gives.

    It is passed the number of the call, and the length of the first vector so far.
    """

    def step(number: tf.Tensor, length: tf.Tensor, arrays: Sequence[Any]) -> Any:
        parts = function(number, length)
        arrays = [array.write(number, part) for array, part in zip(arrays, parts, strict=True)]
        return number + 1, length + tf.size(parts[0]), arrays

    empty = [tf.TensorArray(t, count, infer_shape=False, element_shape=[None]) for t in types]
    *_, arrays = tf.while_loop(
        lambda number, *_: number < count, step, (0, 0, empty), parallel_iterations=1
    )
    return [array.concat() for array in arrays]
