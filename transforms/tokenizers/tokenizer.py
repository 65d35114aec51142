"""Defines how a tokenizer splits text, learns or reads its vocabulary, and decodes ids."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from lengthwise.dataset import storage
from lengthwise.dataset.format.vocabulary import ESCAPES, Vocabulary
from lengthwise.transforms.columns import lists
from lengthwise.transforms.columns.tensors import to_array, to_tensor
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.options.spec import RESERVED_TOKENS, Spec
from lengthwise.transforms.tokenizers import chunks, ranking, vocab_file
from lengthwise.transforms.tokenizers.detokenizer import Detokenizer
from lengthwise.transforms.tokenizers.splitting import SplitText, rewrite


class _TokenFile(tf.lookup.TextFileInitializer):
    """Loads a vocabulary's file, undoing its escapes and leaving out reserved and unused ids."""

    _shared_name = ""

    def __init__(self, path: str, vocabulary: Vocabulary) -> None:
        index = tf.lookup.TextFileIndex
        super().__init__(path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
        self._vocabulary = vocabulary

    def initialize(self, table: Any) -> Any:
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
        # Unwanted lines get a key that no UTF-8 text has, so the table is never empty.
        return tf.raw_ops.LookupTableImportV2(
            table_handle=table.resource_handle,
            keys=tf.where(wanted, tokens, b"\xff"),
            values=tf.where(wanted, ids, table.default_value),
        )


class ExtendedVocabulary(NamedTuple):
    file: bytes
    """This is the vocabulary's new file, in which every earlier token has kept its id."""
    added: int
    revived: bool = False
    """This is true if an added token was in earlier training data, and so stored as unknown."""
    assets: Mapping[str, bytes] = {}
    """These further files are saved with the graph."""


class Tokenizer:
    """Turns text into ids. By default, the vocabulary is the most frequent whole words.

    To add a tokenizer, subclass this and list it in `catalog.TOKENIZERS`.
    A word tokenizer needs only `split`, and is faster with `edges` and
    `rough`. One that learns subwords also overrides `candidates` and `extend_vocabulary`, and one
    that is given overrides `read`.
    """

    reserved: Sequence[str] = RESERVED_TOKENS
    edges: chunks.Edges = staticmethod(chunks.whole_texts)
    """The job cuts texts into chunks by this rule, which must change none of their words."""
    rough = bytes(range(256))
    """A chunk that has none of these bytes is one word as it is. The others go to `split`."""

    def __init__(self, spec: Spec, vocabulary: Vocabulary, fields: Sequence[Field] = ()) -> None:
        self.spec, self.vocabulary, self.fields = spec, vocabulary, fields

    def derived(self, file: bytes) -> dict[str, bytes]:
        """Returns the assets that are computed from the vocabulary's file alone, by name."""
        return {}

    def split(self, text: tf.Tensor) -> SplitText:
        """Splits a `[batch]` tensor of strings into words."""
        raise NotImplementedError

    def whole(self, tokens: tf.Tensor) -> tf.Tensor:
        """Takes the place of `split` for tokens that came as a list, which stay whole."""
        return rewrite(tokens, self.spec)

    def load(self, folder: str) -> Any:
        """Returns the tables that `look_up` takes. A SavedModel that holds them has their files."""
        unknown = -1 if self.vocabulary.unk is None else self.vocabulary.unk
        file = _TokenFile(storage.join(folder, self.vocabulary.name), self.vocabulary)
        return tf.lookup.StaticHashTable(file, unknown)

    def look_up(self, tables: Any, words: tf.Tensor) -> Any:
        """Returns an id, or a ragged row of ids, for each word."""
        return tables.lookup(words)

    def continues_prompt(self, folder: str) -> bool:
        """Returns whether the answer of a join gets the ids that it has after its prompt."""
        return False

    def encode(self, columns: Sequence[Any], tables: Any) -> list[Any]:
        """Returns the ids of each column of texts or of lists of tokens, in the graph."""

        def ids(column: Any) -> Any:
            if isinstance(column, tf.RaggedTensor):
                split = SplitText(self.whole(column.values), column.with_values)
            else:
                split = self.split(column)
            return split.place(self.look_up(tables, split.words))

        return list(map(ids, columns))

    def index(self, column: pa.Array) -> chunks.Indexed:
        """Splits a column into the same words in the job, with no vocabulary."""
        if pa.types.is_large_list(column.type):
            dictionary, indices = self._whole_tokens(column.flatten())
            return chunks.Indexed(dictionary, lists.with_values(column, indices))
        return chunks.refined(chunks.indexed(column, self.edges), self.rough, self._split_chunks)

    def speller(self, folder: str) -> Callable[[pa.Array], pa.Array]:
        """Returns `look_up` for the job's dictionaries, with int32 ids."""
        tables = self.load(folder)
        traced = tf.function(
            lambda words: tf.cast(self.look_up(tables, words), tf.int32), autograph=False
        ).get_concrete_function(tf.TensorSpec([None], tf.string))
        return lambda words: to_array(traced(to_tensor(words)))

    def _whole_tokens(self, tokens: pa.Array) -> tuple[pa.Array, pa.Array]:
        encoded = tokens.dictionary_encode()
        return to_array(self.whole(to_tensor(encoded.dictionary))), encoded.indices

    def _split_chunks(self, rough: pa.Array) -> chunks.Indexed:
        split = self.split(to_tensor(rough))
        indices = split.place(tf.range(tf.size(split.words)))
        return chunks.Indexed(to_array(split.words), to_array(indices))

    def detokenizer(
        self, tokens: Sequence[str], asset: Callable[[str], bytes]
    ) -> Detokenizer | None:
        """Returns the rules that turn ids into text, or None if only `decode` can do that."""
        return Detokenizer([f" {token}".encode() for token in tokens], ("^ ",))

    def decode(self, ids: Sequence[int], asset: Callable[[str], bytes]) -> str:
        """Turns ids into text in Python. It is called only if `detokenizer` returns None."""
        raise NotImplementedError

    def read(self, path: str) -> tuple[Vocabulary, dict[str, bytes]]:
        """Reads a given vocabulary. Returns it, and the assets that the graph needs by name."""
        tokens = vocab_file.tokens_of(path, storage.read_given(path))
        return vocab_file.with_tokens(self.vocabulary, self.spec, tokens)

    def candidates(self, totals: pa.Table) -> pa.Table:
        """Returns the rows of a table of `token` and `count` that could get an id.

        It is also applied to partitions of the tokens first, which must not change the result.
        """
        spec, reserved = self.spec, pa.array(self.reserved, pa.large_binary())
        totals = ranking.commonest(totals, spec.vocab_size)
        frequent = pc.greater_equal(totals["count"], spec.min_count)
        totals = totals.filter(pc.and_not(frequent, pc.is_in(totals["token"], reserved)))
        return ranking.commonest(totals, spec.vocab_size and spec.vocab_size - len(reserved))

    def extend_vocabulary(self, candidates: pa.Table, file: bytes) -> ExtendedVocabulary:
        """Adds the candidates to the vocabulary in `file`. Earlier tokens keep their ids."""
        new = ranking.absent_from(file, candidates, self.vocabulary).combine_chunks()
        new = new.sort_by([("count", "descending"), ("token", "ascending")])
        added = ranking.encode(new["token"], self.vocabulary)
        return ExtendedVocabulary(file + added, len(new), bool(pc.any(new["old"]).as_py()))


class GivenTokenizer(Tokenizer):
    """A model's tokenizer has nothing to learn, so the job goes straight from texts to ids."""

    def ids(self, texts: pa.Array, folder: str) -> pa.Array:
        """Returns what `encode` does, as lists of int32."""
        raise NotImplementedError
