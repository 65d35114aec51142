"""A vocabulary's description and its file: one token a line, line `n` holding id `n - 1`."""

from collections.abc import Iterable
from typing import Literal

from lengthwise.transforms.spec import RESERVED_TOKENS, Spec, fields_of
from lengthwise.transforms.workspace import Frozen, StoredFile

ESCAPES = (("%", "%25"), ("\n", "%0A"), ("\r", "%0D"))
"""Applied in this order, and undone in reverse, where tokens can hold a line break."""

ASSETS = "transform_fn/assets"
SENTENCEPIECE_MODEL = "sentencepiece.model"
LONGEST_PIECE = 50
"""The most characters in a learnt WordPiece token."""

Policy = Literal["append", "frozen", "rebuild"]


class Vocabulary(Frozen):
    name: str
    fields: tuple[str, ...]
    kind: Literal["tokens", "labels", "wordpiece", "sentencepiece"]
    escaped: bool
    """Whether the file uses `ESCAPES`. Word tokens hold no line break and are written as is."""
    long_words: bool = False
    """Whether WordPiece spells words of over 100 bytes. BERT's rule makes them unknown."""
    pad: int | None = None
    unk: int | None = None
    bos: int | None = None
    eos: int | None = None

    size: int = 0
    frozen: bool = False
    """Whether this version admitted no token, so that some may lack an id though none is cut."""
    distinct: int = 0
    """Different tokens in the training split, kept or not. For WordPiece, whole words."""
    total: int = 0
    """Their occurrences."""
    counts: tuple[StoredFile, ...] = ()
    """Arrow files of `token` and `count` that hold each of them once."""
    commonest: tuple[tuple[str, int], ...] = ()
    coverage: tuple[tuple[int, int], ...] = ()
    """Pairs of n and the occurrences of the n commonest tokens."""

    @property
    def file(self) -> str:
        """Its file, relative to a version's folder."""
        return f"{ASSETS}/{self.name}"

    @property
    def reserved_ids(self) -> list[int]:
        return [id_ for id_ in (self.pad, self.unk, self.bos, self.eos) if id_ is not None]

    def is_uncut(self, spec: Spec) -> bool:
        return self.kind == "tokens" and spec.vocab_size is None and spec.min_count == 1

    def encode(self, tokens: Iterable[str]) -> bytes:
        return "".join(f"{self._escape(token, ESCAPES)}\n" for token in tokens).encode()

    def decode(self, data: bytes) -> list[str]:
        """The tokens by id. An id that is not in use, such as a skipped class number, has ""."""
        tokens = data.decode().split("\n")[:-1]
        undo = [(escape, text) for text, escape in reversed(ESCAPES)]
        return [self._escape(token, undo) for token in tokens] if self.escaped else tokens

    def _escape(self, token: str, replacements: Iterable[tuple[str, str]]) -> str:
        for old, new in replacements if self.escaped else ():
            token = token.replace(old, new)
        return token


def vocabularies_of(spec: Spec) -> list[Vocabulary]:
    """The vocabularies that `spec` needs, still empty. A shared one has its first field's name."""
    texts = [field.name for field in fields_of(spec) if field.kind == "text"]
    shared = texts and (spec.shared_vocab or spec.vocab_file)
    pad, unk, bos, eos = range(len(RESERVED_TOKENS))
    return [
        Vocabulary(
            name=fields[0],
            fields=tuple(fields),
            kind=spec.tokenizer if spec.tokenizer in ("wordpiece", "sentencepiece") else "tokens",
            escaped=spec.tokenizer in ("chars", "sentencepiece"),
            long_words=spec.tokenizer == "wordpiece" and not spec.vocab_file,
            pad=pad,
            unk=unk,
            bos=bos,
            eos=eos,
        )
        for fields in ([texts] if shared else [[name] for name in texts])
    ] + [
        Vocabulary(name=field.name, fields=(field.name,), kind="labels", escaped=True)
        for field in fields_of(spec)
        if field.kind in ("label", "tags")
    ]
