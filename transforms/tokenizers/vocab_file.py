"""Reads `--vocab-file`. Its tokens keep their ids; a reserved token that it lacks comes last."""

from lengthwise.transforms import storage
from lengthwise.transforms.errors import InputError, UnreachableError
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.vocabulary import Vocabulary

_SPELLINGS = {
    "pad": ("<pad>", "[PAD]"),
    "unk": ("<unk>", "[UNK]"),
    "bos": ("<s>", "[CLS]"),
    "eos": ("</s>", "[SEP]"),
}


def load(path: str) -> bytes:
    try:
        return storage.read(path)
    except UnreachableError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def adopted(
    vocabulary: Vocabulary, spec: Spec, tokens: list[str], **ids: int | None
) -> tuple[Vocabulary, dict[str, bytes]]:
    """`vocabulary` with the reserved ids of `tokens` and those given, and its file by name."""
    for role, spellings in _SPELLINGS.items():
        found = next((tokens.index(token) for token in spellings if token in tokens), None)
        if ids.setdefault(role, found) is None and (getattr(spec, role, True) or spec.pair):
            ids[role] = len(tokens)
            tokens.append(spellings[0])
    return vocabulary.model_copy(update=ids), {vocabulary.name: vocabulary.encode(tokens)}


def lines(path: str, data: bytes) -> list[str]:
    try:
        tokens = data.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n").split("\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: a vocabulary file must be UTF-8 text (a SentencePiece model "
            "needs --tokenizer sentencepiece)."
        ) from error
    seen: dict[str, int] = {}
    for line, token in enumerate(tokens, 1):
        if len(token.encode().split()) != 1 or token != token.strip(" \t\r\v\f"):
            raise InputError(
                f"{path}, line {line}: {token[:40]!r} is not one token. A vocabulary file has one "
                "token on each line, with no counts, spaces or blank lines."
            )
        if seen.setdefault(token, line) != line:
            raise InputError(f"{path}, line {line}: {token!r} is on line {seen[token]} too.")
    return tokens
