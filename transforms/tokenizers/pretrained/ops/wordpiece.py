"""Finds WordPiece's longest matches, for all the words of a batch at once."""

import tensorflow as tf

from lengthwise.transforms.columns.tensors import ragged, rows_of
from lengthwise.transforms.tokenizers.pretrained.ops import strings
from lengthwise.transforms.tokenizers.pretrained.ops.lookup import ABSENT, Tables
from lengthwise.transforms.tokenizers.pretrained.rules import Rules
from lengthwise.transforms.tokenizers.pretrained.tables import PAIR
from lengthwise.transforms.tokenizers.splitting import offsets


def encode(words: tf.Tensor, rules: Rules, tables: Tables) -> tf.RaggedTensor:
    """Returns each word's ids. A word that is too long or cannot be spelt is one unknown token."""
    whole, sizes = strings.joined(words), strings.lengths(words)
    bounds = offsets(sizes)

    def match(
        live: tf.Tensor, at: tf.Tensor, ids: tf.Tensor, spelt: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """Matches a token at byte `at` of each `live` word, and writes its id there in `ids`."""
        ends = tf.gather(bounds, live + 1)
        tries = tf.ragged.range(1, tf.minimum(ends - at, rules.longest_token) + 1)
        rows = rows_of(tries)
        prefixes = tf.gather(tf.where(at == tf.gather(bounds, live), "", rules.prefix), rows)
        texts = tf.strings.substr(whole, tf.gather(at, rows), tries.values)
        token = tables["ids"].lookup(tf.strings.join([prefixes, texts]))
        scores = tf.where(token == ABSENT, tf.zeros_like(token), tries.values * PAIR + token % PAIR)
        best = tf.math.segment_max(scores, rows)
        ids = tf.tensor_scatter_nd_update(ids, at[:, None], best % PAIR)
        at += best // PAIR
        spelt = tf.tensor_scatter_nd_update(spelt, live[:, None], at == ends)
        going = strings.where((best > 0) & (at < ends))
        return tf.gather(live, going), tf.gather(at, going), ids, spelt

    live = strings.where(tf.strings.length(words, "UTF8_CHAR") <= rules.longest_word)
    none = tf.fill(bounds[-1:], tf.constant(-1, tf.int64))
    _, _, ids, spelt = tf.while_loop(
        lambda live, *_: tf.size(live) > 0,
        match,
        (live, tf.gather(bounds, live), none, tf.zeros_like(words, tf.bool)),
        shape_invariants=(tf.TensorShape([None]),) * 4,
    )
    owners = rows_of(ragged(ids, bounds))
    unknown = tf.tensor_scatter_nd_update(none, bounds[:-1, None], tf.zeros_like(sizes) + rules.unk)
    ids = tf.where(tf.gather(spelt, owners), ids, unknown)
    kept = strings.where(ids >= 0)
    return strings.by_row(tf.gather(ids, kept), tf.gather(owners, kept), tf.size(words))
