"""WordPiece splits words by BERT's rules, then spells each with the longest pieces."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from lengthwise.dataset import storage
from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.transforms.columns.tensors import tensorflow_text
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.tokenizers import chunks, cuts, ranking
from lengthwise.transforms.tokenizers import wordpiece_learning as learning
from lengthwise.transforms.tokenizers.detokenizer import Detokenizer
from lengthwise.transforms.tokenizers.slicing import split_in_slices
from lengthwise.transforms.tokenizers.splitting import Indexed, SplitText, isolated, rewrite
from lengthwise.transforms.tokenizers.tokenizer import (
    ExtendedVocabulary,
    Tokenizer,
)

_CONTROLS = r"[\x00-\t\v-\x1F\x7F-\x9F\p{Cf}\p{Co}\x{FFFD}]"
"""This matches all control characters except the line feed."""
_BUILDER = "tensorflow_text.core.pybinds.pywrap_fast_wordpiece_tokenizer_model_builder"
_MAX_WORD_BYTES = 100
"""BERT treats a longer word as unknown."""


class _WholeFile(tf.lookup.TextFileInitializer):
    """Puts a whole file into a table, under the key "", so that it is read once."""

    _shared_name = ""

    def __init__(self, path: str) -> None:
        index = tf.lookup.TextFileIndex
        super().__init__(path, tf.string, index.WHOLE_LINE, tf.string, index.WHOLE_LINE)

    def initialize(self, table: Any) -> Any:
        file = tf.io.read_file(tf.convert_to_tensor(self._filename))
        return tf.raw_ops.LookupTableImportV2(
            table_handle=table.resource_handle, keys=[""], values=[file]
        )


def _words(text: tf.Tensor, spec: Spec) -> Indexed:
    def clean(lines: tf.Tensor) -> tf.Tensor:
        lines = rewrite(tf.strings.regex_replace(lines, _CONTROLS, ""), spec)
        if not spec.lowercase:
            return lines
        decomposed = tensorflow_text().normalize_utf8(lines, "NFD")
        return tf.strings.regex_replace(decomposed, r"\p{Mn}", "")

    return isolated(text, learning.ISOLATED, clean)


class WordPiece(Tokenizer):
    """The graph walks a trie of the pieces, in time linear in a word's length."""

    def __init__(self, spec: Spec, vocabulary: Vocabulary, fields: Sequence[Field] = ()) -> None:
        super().__init__(spec, vocabulary, fields)
        self.edges, rough = chunks.around_punctuation(
            is_rewritten=bool(spec.lowercase or spec.normalize)
        )
        self.rough, self._trie = rough + bytes([*range(0x20), 0x7F]), f"{vocabulary.name}.trie"

    def split(self, text: tf.Tensor) -> SplitText:
        return split_in_slices(text, cuts.BETWEEN_WORDS, _words, self.spec)

    def load(self, folder: str) -> Any:
        return tf.lookup.StaticHashTable(_WholeFile(storage.join(folder, self._trie)), "")

    def look_up(self, tables: Any, words: tf.Tensor) -> Any:
        trie = tf.io.decode_raw(tables.lookup(tf.constant("")), tf.uint8)
        return tensorflow_text().FastWordpieceTokenizer(model_buffer=trie).tokenize(words)

    def derived(self, file: bytes) -> dict[str, bytes]:
        vocabulary, tokens = self.vocabulary, file.split(b"\n")[:-1]
        assert vocabulary.unk is not None
        for id_, token in enumerate(tokens):
            if (
                id_ in vocabulary.reserved_ids
                or not 0 < len(token) <= 4 * learning.LONGEST_PIECE + 2
            ):
                tokens[id_] = b"\xff%d" % id_  # No text spells it.
        builder = importlib.import_module(_BUILDER)
        longest = 2**31 - 1 if vocabulary.long_words else _MAX_WORD_BYTES
        unknown = tokens[vocabulary.unk]
        trie = builder.build_fast_wordpiece_model(tokens, longest, "##", unknown, True, False)
        return {self._trie: trie}

    def detokenizer(self, tokens: Sequence[str], asset: Callable[[str], bytes]) -> Detokenizer:
        return Detokenizer([f" {token}".encode() for token in tokens], ("^ ", " ##"))

    def candidates(self, totals: pa.Table) -> pa.Table:
        """Returns the words to learn from, and the letter counts of all the other words."""
        letters, words = learning.letters_and_words(totals)
        frequent = words.filter(pc.greater_equal(words["count"], self.spec.min_count))
        kept = ranking.commonest(frequent, learning.words_to_learn_from(self.spec))
        others = words.filter(pc.invert(pc.is_in(words["token"], kept["token"])))
        return pa.concat_tables([kept, letters, learning.letters_of(others)])

    def extend_vocabulary(self, candidates: pa.Table, file: bytes) -> ExtendedVocabulary:
        old = set(self.vocabulary.decode(file))
        pieces = [piece for piece in learning.learn(candidates, self.spec) if piece not in old]
        file += self.vocabulary.encode(pieces)
        return ExtendedVocabulary(file, len(pieces), True, self.derived(file))
