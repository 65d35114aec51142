"""From words to ids: a vocabulary file as a table in the graph."""

from typing import Any

import tensorflow as tf
import tensorflow_transform as tft
from tensorflow_transform import tf_utils

from lengthwise.transforms import storage
from lengthwise.transforms.graph.signature import tensorflow_text
from lengthwise.transforms.vocabulary import ESCAPES, LONGEST_PIECE, Vocabulary

_ANY_WORD = {"max_bytes_per_word": 2**31 - 1, "max_chars_per_token": LONGEST_PIECE}


class _Initializer(tf.lookup.TextFileInitializer):
    """Unlike its base, it undoes escapes and leaves out the reserved and the unused ids."""

    def __init__(self, path: tf.Tensor, vocabulary: Vocabulary) -> None:
        index = tf.lookup.TextFileIndex
        super().__init__(path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
        self._vocabulary = vocabulary

    def initialize(self, table: Any) -> Any:
        # tf.Transform makes a table each time that it traces, and never looks into it. Only the
        # initializer that is traced into the SavedModel needs to do the work.
        if tf.executing_eagerly():
            return None
        lines = tf.io.read_file(tf.convert_to_tensor(self._filename))
        tokens = tf.raw_ops.StringSplitV2(input=[lines], sep="\n").values
        lengths = tf.strings.length(tokens)
        # Not `tf.range`: to know its shape, TensorFlow would read the file while it traces.
        ids = tf.cumsum(tf.cast(lengths >= 0, tf.int64), exclusive=True)
        wanted = lengths > 0
        for reserved in self._vocabulary.reserved_ids:
            wanted &= ids != reserved
        for text, escape in reversed(ESCAPES) if self._vocabulary.escaped else ():
            tokens = tf.strings.regex_replace(tokens, escape, text)
        # The others get a key that no UTF-8 text has, so the table is never empty.
        return tf.raw_ops.LookupTableImportV2(
            table_handle=table.resource_handle,
            keys=tf.where(wanted, tokens, b"\xff"),
            values=tf.where(wanted, ids, table.default_value),
        )


def look_up(columns: list[tf.Tensor], vocabulary: Vocabulary, file: tf.Tensor | str) -> list[Any]:
    """An id for each word of each column, or for WordPiece a row of them. An unseen label gets -1.

    `file` is an analyzer's output, or the path of a vocabulary that is known beforehand.
    """
    unknown = -1 if vocabulary.unk is None else vocabulary.unk

    def make_table(signal: tf.Tensor, path: tf.Tensor | str) -> tuple[tf.Tensor, Any]:
        with tf.init_scope():
            return signal, tf.lookup.StaticHashTable(_Initializer(path, vocabulary), unknown)

    # `ready` depends on the analyzer, which is how tf.Transform learns what must wait for it.
    signal = tf.constant(True)
    ready, table = (
        make_table(signal, file)
        if isinstance(file, str)
        else tf_utils.lookup_table(make_table, file, signal)
    )
    with tf.control_dependencies([ready]):
        columns = [tf.identity(words) for words in columns]
    if vocabulary.kind == "wordpiece":
        limits = _ANY_WORD if vocabulary.long_words else {}
        # A word with no pieces becomes the unknown token, which is in no table: the default id.
        tokenizer = tensorflow_text().WordpieceTokenizer(table, unknown_token=" ", **limits)
        return [tokenizer.tokenize(words) for words in columns]
    return [table.lookup(words) for words in columns]


def sentencepiece(model_file: str, name: str) -> Any:
    return tft.make_and_track_object(
        lambda: tensorflow_text().SentencepieceTokenizer(
            storage.read(model_file), out_type=tf.int32
        ),
        name=f"sentencepiece_{name}",
    )


def attach(path: str) -> None:
    """Saves a file among the graph's assets, though no op reads it."""
    tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.ASSET_FILEPATHS, path)
