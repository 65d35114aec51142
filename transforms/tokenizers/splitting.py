"""These ops split text for the tokenizers.

Regular expressions, case folding and subword searches are slow, and most words of a batch repeat.
So text is first cut at ASCII white space, and the slow steps see each distinct chunk once.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from lengthwise.transforms.columns.tensors import ragged, take, tensorflow_text
from lengthwise.transforms.options.spec import Spec


class SplitText(NamedTuple):
    """Holds a batch of text that has been split into words."""

    words: tf.Tensor
    """These strings are looked up."""
    place: Callable[[tf.Tensor | tf.RaggedTensor], tf.RaggedTensor]
    """This takes an id, or several, for each of `words`, and returns the ids of each row."""


Indexed = tuple[tf.Tensor, tf.RaggedTensor]
"""Distinct words, and each text as int32 indices of the words."""


def offsets(sizes: tf.Tensor) -> tf.Tensor:
    return tf.pad(tf.cumsum(sizes), [[1, 0]])


def rewrite(text: tf.Tensor, spec: Spec) -> tf.Tensor:
    """Applies `--normalize` and `--lowercase`."""
    if spec.normalize:
        text = tensorflow_text().normalize_utf8(text, spec.normalize.upper())
    if not spec.lowercase:
        return text
    # TensorFlow's Unicode lower-casing ends a string at its first NUL, and so does a separator.
    runs = tf.raw_ops.StringSplitV2(input=text, sep="\0")
    lowered = tf.strings.join([tf.strings.lower(runs.values, encoding="utf-8"), "\0"])
    joined = tf.strings.unsorted_segment_join(lowered, runs.indices[:, 0], tf.size(text))
    return tf.strings.substr(joined, tf.zeros_like(text, tf.int32), tf.strings.length(joined) - 1)


def at_spaces(text: tf.Tensor) -> tf.RaggedTensor:
    """Splits twice as fast as `tf.strings.split`, which builds a validated sparse tensor."""
    sparse = tf.raw_ops.StringSplitV2(input=text, sep="")
    lengths = tf.raw_ops.DenseBincount(
        input=sparse.indices[:, 0], size=tf.size(text, tf.int64), weights=tf.zeros([0], tf.int64)
    )
    return ragged(sparse.values, offsets(tf.reshape(lengths, [-1])))


def isolated(text: tf.Tensor, characters: str, clean: Callable[[tf.Tensor], tf.Tensor]) -> Indexed:
    """Applies `clean`, splits at Unicode spaces, and makes each of `characters` a token.

    The chunks are processed as the lines of one string, since a regular expression starts slowly.
    """

    def refine(chunks: tf.Tensor) -> tf.RaggedTensor:
        lines = clean(tf.strings.reduce_join(chunks, separator="\n", keepdims=True))
        lines = tf.strings.regex_replace(lines, r"\p{Z}", " ")
        lines = tf.strings.regex_replace(lines, characters, r" \0 ")
        return at_spaces(tf.raw_ops.StringSplitV2(input=lines, sep="\n").values)

    return refined(at_spaces(text), refine)


def refined(chunks: tf.RaggedTensor, refine: Callable[[tf.Tensor], tf.RaggedTensor]) -> Indexed:
    """Cuts each distinct chunk further with `refine`."""
    distinct_chunks, chunk_of = tf.unique(chunks.values)
    words = refine(distinct_chunks)
    distinct, word_of = tf.unique(words.values)
    starts, sizes = (tf.gather(t, chunk_of) for t in (words.row_starts(), words.row_lengths()))
    by_chunk = take(word_of, starts, sizes)
    splits = tf.gather(by_chunk.row_splits, chunks.row_splits)
    return distinct, ragged(by_chunk.values, splits)
