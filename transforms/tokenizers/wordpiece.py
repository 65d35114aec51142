"""WordPiece: BERT's rules for words, and then the longest pieces that spell each."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from lengthwise.transforms.graph.interface import tensorflow_text
from lengthwise.transforms.tokenizers import ranking
from lengthwise.transforms.tokenizers import wordpiece_learning as learning
from lengthwise.transforms.tokenizers.splitting import Split, at_spaces, isolate, refined, rewrite
from lengthwise.transforms.tokenizers.tokenizer import Admission, Speller, Tokenizer

_CONTROLS = r"[\p{Cc}\p{Cf}\p{Co}\x{FFFD}]"
_ANY_WORD = {"max_bytes_per_word": 2**31 - 1, "max_chars_per_token": learning.LONGEST_PIECE}


class WordPiece(Tokenizer):
    def split(self, text: tf.Tensor) -> Split:
        def refine(distinct: tf.Tensor) -> tf.RaggedTensor:
            distinct = rewrite(tf.strings.regex_replace(distinct, _CONTROLS, ""), self.spec)
            if self.spec.lowercase:
                decomposed = tensorflow_text().normalize_utf8(distinct, "NFD")
                distinct = tf.strings.regex_replace(decomposed, r"\p{Mn}", "")
            return isolate(distinct, learning.ISOLATED)

        return refined(at_spaces(text), refine)

    def look_up(self, table: Any, words: tf.Tensor) -> Any:
        limits = _ANY_WORD if self.vocabulary.long_words else {}
        # A word with no pieces becomes the unknown token, which is in no table: the default id.
        speller = tensorflow_text().WordpieceTokenizer(table, unknown_token=" ", **limits)
        return speller.tokenize(words)

    def speller(self, tokens: Sequence[str], asset: Callable[[str], bytes]) -> Speller:
        return Speller([f" {token}".encode() for token in tokens], ("^ ", " ##"))

    def candidates(self, totals: pa.Table) -> pa.Table:
        """The words to learn from, and the letters of all the others."""
        letters, words = learning.letters_and_words(totals)
        frequent = words.filter(pc.greater_equal(words["count"], self.spec.min_count))
        kept = ranking.commonest(frequent, learning.words_to_learn_from(self.spec))
        others = words.filter(pc.invert(pc.is_in(words["token"], kept["token"])))
        return pa.concat_tables([kept, letters, learning.letters_of(others)])

    def admit(self, candidates: pa.Table, file: bytes) -> Admission:
        old = set(self.vocabulary.decode(file))
        pieces = [piece for piece in learning.learn(candidates, self.spec) if piece not in old]
        return Admission(file + self.vocabulary.encode(pieces), len(pieces), revived=True)
