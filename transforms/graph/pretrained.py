"""Reads `--vocab-file`. Its tokens keep their ids; a reserved token that it lacks comes last."""

import tensorflow as tf

from lengthwise.transforms import storage
from lengthwise.transforms.errors import InputError, UnreachableError
from lengthwise.transforms.graph.signature import tensorflow_text
from lengthwise.transforms.vocabulary import Vocabulary

_SPELLINGS = {
    "pad": ("<pad>", "[PAD]"),
    "unk": ("<unk>", "[UNK]"),
    "bos": ("<s>", "[CLS]"),
    "eos": ("</s>", "[SEP]"),
}


def read(path: str, vocabulary: Vocabulary, markers: list[str]) -> tuple[Vocabulary, list[str]]:
    """`vocabulary` with the file's reserved ids, and its tokens. `markers`: "bos", "eos"."""
    try:
        data = storage.read(path)
    except UnreachableError:
        raise
    except OSError as error:
        raise InputError(f"--vocab-file {path} cannot be read: {error.strerror}.") from error
    ids: dict[str, int | None] = {}
    if vocabulary.kind == "sentencepiece":
        tokens, ids["unk"] = _pieces(path, data)
    else:
        tokens = _lines(path, data)
    for role, spellings in _SPELLINGS.items():
        found = next((tokens.index(token) for token in spellings if token in tokens), None)
        if ids.setdefault(role, found) is None and role in ("pad", "unk", *markers):
            ids[role] = len(tokens)
            tokens.append(spellings[0])
    return vocabulary.model_copy(update=ids), tokens


def _lines(path: str, data: bytes) -> list[str]:
    try:
        tokens = data.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n").split("\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: a vocabulary file must be UTF-8 text (a SentencePiece model "
            "needs --tokenizer sentencepiece)."
        ) from error
    lines: dict[str, int] = {}
    for line, token in enumerate(tokens, 1):
        if len(token.encode().split()) != 1 or token != token.strip(" \t\r\v\f"):
            raise InputError(
                f"{path}, line {line}: {token[:40]!r} is not one token. A vocabulary file has one "
                "token on each line, with no counts, spaces or blank lines."
            )
        if lines.setdefault(token, line) != line:
            raise InputError(f"{path}, line {line}: {token!r} is on line {lines[token]} too.")
    return tokens


def _pieces(path: str, data: bytes) -> tuple[list[str], int]:
    try:
        model = tensorflow_text().SentencepieceTokenizer(data)
        pieces = model.id_to_string(tf.range(model.vocab_size())).numpy()
    except tf.errors.OpError as error:
        raise InputError(f"{path} is not a SentencePiece model.") from error
    # No piece is empty, so this is the unknown id, however the model spells it.
    return [piece.decode() for piece in pieces], int(model.string_to_id(""))
