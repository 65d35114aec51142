"""Implements Unicode normalisation, for which core TensorFlow has no op."""

import tensorflow as tf

from lengthwise.transforms.columns.tensors import rows_of
from lengthwise.transforms.tokenizers.pretrained import charsmap
from lengthwise.transforms.tokenizers.pretrained.ops import strings
from lengthwise.transforms.tokenizers.pretrained.ops.lookup import ABSENT, NO_TEXT, Tables
from lengthwise.transforms.tokenizers.pretrained.patterns import AROUND, CUT
from lengthwise.transforms.tokenizers.pretrained.tables import PAIR


def images(text: tf.Tensor, tables: Tables) -> tf.Tensor:
    """Replaces each character with its *image*, the text that the normalizer turns it into."""
    points, rows = _points(text)
    chars = _encode(points, tf.range(tf.size(points, tf.int64) + 1))
    mapped = tables["images"].lookup(points)
    return tf.strings.unsorted_segment_join(
        tf.where(mapped == NO_TEXT, chars, mapped), rows, tf.size(text)
    )


def precompiled(text: tf.Tensor, tables: Tables) -> tf.Tensor:
    """Applies SentencePiece's normalizer, which `charsmap` describes."""
    marked = strings.rewrite(text, charsmap.cluster_pattern(), AROUND)
    cut = tf.raw_ops.StringSplitV2(input=marked, sep=CUT)
    is_short = tf.strings.length(cut.values) <= charsmap.SHORT_CLUSTER
    short = tf.where(is_short & (cut.indices[:, 1] % 2 == 1))
    clusters, parts = tf.gather_nd(cut.values, short), images(cut.values, tables)
    replaced = tf.gather_nd(parts, short)
    for size in range(1, charsmap.SHORT_CLUSTER + 1):
        image = tables["charsmap"].lookup(tf.strings.substr(clusters, 0, size))
        replaced = tf.where(image == NO_TEXT, replaced, image)
    parts = tf.tensor_scatter_nd_update(parts, short, replaced)
    return tf.strings.unsorted_segment_join(parts, cut.indices[:, 0], tf.size(text))


def nfc(text: tf.Tensor, tables: Tables) -> tf.Tensor:
    places = tf.where(~tf.strings.regex_full_match(text, r"[\x00-\x7F]*"))
    non_ascii = tf.gather_nd(text, places)
    points, rows = _points(images(non_ascii, tables))
    classes = _classes(points, tables)
    order = tf.argsort(_starters(classes, rows) * 256 + classes, stable=True)

    def compose(_: tf.Tensor, points: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Composes each starter with the first character that it can."""
        classes, at = _classes(points, tables), tf.range(tf.size(points, tf.int64))
        starters = _starters(classes, rows)[:-1]
        composed = tables["compositions"].lookup(tf.gather(points, starters) * PAIR + points[1:])
        unblocked = (starters == at[:-1]) | (classes[:-1] < classes[1:])
        hits = strings.where((composed != ABSENT) & unblocked & (rows[:-1] == rows[1:]))
        takers = tf.gather(starters, hits)
        hits = tf.gather(hits, strings.where(takers != tf.pad(takers + 1, [[1, 0]])[:-1] - 1))
        places = tf.concat([tf.gather(starters, hits), hits + 1], 0)[:, None]
        values = tf.concat([tf.gather(composed, hits), -tf.ones_like(hits)], 0)
        points = tf.tensor_scatter_nd_update(points, places, values)
        kept = strings.where(points >= 0)
        return tf.size(hits) > 0, tf.gather(points, kept), tf.gather(rows, kept)

    _, points, rows = tf.while_loop(
        lambda changed, *_: changed,
        compose,
        (tf.size(points) > 0, tf.gather(points, order), rows),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape([None])),
    )
    splits = strings.by_row(points, rows, tf.size(non_ascii)).row_splits
    return tf.tensor_scatter_nd_update(text, places, _encode(points, splits))


def _points(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    decoded = tf.strings.unicode_decode(text, "UTF-8")
    return tf.cast(decoded.values, tf.int64), rows_of(decoded)


def _encode(points: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.UnicodeEncode(
        input_values=tf.cast(points, tf.int32), input_splits=splits, output_encoding="UTF-8"
    )


def _classes(points: tf.Tensor, tables: Tables) -> tf.Tensor:
    classes = tables["combining"].lookup(points)
    return tf.where(classes == ABSENT, tf.zeros_like(classes), classes)


def _starters(classes: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Returns for each character the index of the latest one that has class 0 or starts a row."""
    starts = (classes == 0) | (rows != tf.pad(rows + 1, [[1, 0]])[:-1] - 1)
    return tf.gather(strings.where(starts), tf.cumsum(tf.cast(starts, tf.int64)) - 1)
