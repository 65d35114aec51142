"""Applies an existing SentencePiece model."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf

from lengthwise.dataset import storage
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.transforms.columns.tensors import tensorflow_text, to_array, to_tensor
from lengthwise.transforms.tokenizers import vocab_file
from lengthwise.transforms.tokenizers.detokenizer import Detokenizer
from lengthwise.transforms.tokenizers.splitting import rewrite
from lengthwise.transforms.tokenizers.tokenizer import GivenTokenizer

_MODEL = "sentencepiece.model"
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


class SentencePiece(GivenTokenizer):
    def load(self, folder: str) -> Any:
        return tensorflow_text().SentencepieceTokenizer(storage.read(storage.join(folder, _MODEL)))

    def encode(self, columns: Sequence[Any], tables: Any) -> list[Any]:
        return [tf.cast(tables.tokenize(rewrite(text, self.spec)), tf.int64) for text in columns]

    def ids(self, texts: pa.Array, folder: str) -> pa.Array:
        if not hasattr(self, "_model"):
            self._model = self.load(folder)
        return to_array(self._model.tokenize(rewrite(to_tensor(texts), self.spec)))

    def detokenizer(self, tokens: Sequence[str], asset: Callable[[str], bytes]) -> Detokenizer:
        return Detokenizer(list(map(_bytes_of, tokens)), ("^ ",))

    def read(self, path: str) -> tuple[Vocabulary, dict[str, bytes]]:
        data = storage.read_given(path)
        try:
            model = tensorflow_text().SentencepieceTokenizer(data)
            pieces = [p.decode() for p in model.id_to_string(tf.range(model.vocab_size())).numpy()]
        except tf.errors.OpError as error:
            raise InputError(f"{path} is not a SentencePiece model.") from error
        # No piece is empty, so this is the unknown id, however the model spells it.
        unk = int(model.string_to_id(""))
        vocabulary, assets = vocab_file.with_tokens(self.vocabulary, self.spec, pieces, unk=unk)
        return vocabulary, assets | {_MODEL: data}


def _bytes_of(piece: str) -> bytes:
    match = _BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(match[1]) if match else piece.replace("▁", " ").encode()
