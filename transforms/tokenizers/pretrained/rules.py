"""Decides whether the graph can run a tokenizer, and if so which steps it takes."""

import re
import string
import unicodedata
from typing import Any, Literal, NamedTuple

import numpy as np

from lengthwise.transforms.tokenizers import cuts
from lengthwise.transforms.tokenizers.pretrained import characters, patterns
from lengthwise.transforms.tokenizers.pretrained.characters import BYTE_LEVEL, METASPACE, SPACES
from lengthwise.transforms.tokenizers.pretrained.patterns import AROUND, CUT, Rewrites
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained

_UTF8_BYTES = [byte for byte in range(0xF5) if byte not in (0xC0, 0xC1)]
_ENDS_OF_WIDE_SPACES = [*range(0x80, 0x8B), 0x9F, 0xA0, 0xA8, 0xA9, 0xAF]
_SPACE_PATTERNS = (" {2,}", r"\A +| +\z")
"""A normalizer may replace these regular expressions, which mean the same to RE2."""
_MARK_SPACES = (r"\x{20}", METASPACE.encode())
_UNKNOWN_PENALTY = 10.0
_TO_SPACES = {"type": "Replace", "pattern": {"String": METASPACE}, "content": " "}
_STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}


class UnsupportedError(Exception):
    """Says why the graph cannot run a tokenizer, in a clause that starts with "it" or "its"."""


class Added(NamedTuple):
    """Describes added tokens, which are found in the text before it is split."""

    pattern: str
    normalized: bool
    strip_left: tuple[int, ...]
    """The tokens with these ids swallow the white space before them."""
    strip_right: tuple[int, ...]


class Metaspace(NamedTuple):
    """Describes how a SentencePiece-style tokenizer rewrites each text between added tokens."""

    precompiled: bool
    normalizing: Rewrites
    """These follow the `Precompiled` normalizer, if there is one."""
    spacing: Rewrites
    """These follow the search for normalised added tokens, and turn `METASPACE` into a space."""
    first_only: bool
    """If true, `Rules.prefix_space` does not apply to text that follows an added token."""


class Rules(NamedTuple):
    """Describes the steps of a tokenizer. Its vocabulary is in the tables."""

    model: Literal["bpe", "wordpiece", "fallback_bpe", "unigram"]
    """Plain "bpe" starts from bytes. "fallback_bpe" starts from characters where it can."""
    safe_cuts: bytes
    """Byte `256 * a + b` is 1 if a cut between the bytes `a` and `b` changes no token."""
    places: tuple[tuple[str, str], ...]
    """These are a few of the safe cuts, as patterns. A long batch is sliced there."""
    rewrites: Rewrites = ()
    """These put `CUT` between the pieces of a text."""
    added: tuple[Added, ...] = ()
    normalizer: Literal["nfc", "bert"] | None = None
    metaspace: Metaspace | None = None
    prefix_space: bool = False
    ignore_merges: bool = False
    continues_prompt: bool = True
    """If true, the answer of a join gets the ids that it has after its prompt, and not alone."""
    unk: int = -1
    longest_token: int = 0
    """This is in bytes for WordPiece, and in characters for Unigram."""
    # These are for WordPiece. A word's length is in characters.
    prefix: str = ""
    longest_word: int = 0
    # These are for Unigram, whose pieces include the special tokens.
    unk_score: float = 0.0
    hidden_ids: tuple[int, ...] = ()


def rules_of(pretrained: Pretrained, *, special_tokens: bool = False) -> Rules:
    """Returns the rules, or raises `UnsupportedError`. Text may spell `special_tokens` if true."""
    kind = pretrained.outline["model"]["type"]
    if kind == "BPE":
        rules = (_bpe if is_byte_level(pretrained) else _fallback_bpe)(pretrained)
    elif kind == "WordPiece":
        rules = _wordpiece(pretrained)
    elif kind == "Unigram":
        rules = _unigram(pretrained, special_tokens)
    else:
        raise UnsupportedError(f"its model is {kind}, not BPE, Unigram or WordPiece")
    return rules._replace(added=_added(pretrained, rules, special_tokens))


def is_byte_level(pretrained: Pretrained) -> bool:
    return any(step["type"] == "ByteLevel" for step in pretrained.steps("pre_tokenizer")[-1:])


def added_content(pretrained: Pretrained, token: Any) -> str:
    """Returns the text that the library searches for to find an added token."""
    normalizer = pretrained.normalizer if token.normalized else None
    return str(normalizer.normalize_str(token.content) if normalizer else token.content)


def _bpe(pretrained: Pretrained) -> Rules:
    model, steps = _plain_bpe(pretrained), pretrained.steps("pre_tokenizer")
    normalizers = [step["type"] for step in pretrained.steps("normalizer")]
    if normalizers not in ([], ["NFC"]):
        raise UnsupportedError(f"it normalises text with {' and '.join(normalizers)}")
    lacks_bytes = any(pretrained.piece_id(BYTE_LEVEL[byte]) is None for byte in _UTF8_BYTES)
    if lacks_bytes and (model["unk_token"] or model["byte_fallback"]):
        raise UnsupportedError("it has a stand-in for the bytes that its vocabulary lacks")
    if len(steps) > 1 and steps[-1]["add_prefix_space"]:
        raise UnsupportedError("it adds a space to each piece")
    if not (splitter := patterns.splitter_of(steps)):
        raise UnsupportedError("it splits text by a pattern that Lengthwise does not know")
    return Rules(
        "bpe",
        _cuts_after_words(splitter.word_ends),
        tuple(splitter.places),
        splitter.rewrites(),
        normalizer="nfc" if normalizers else None,
        prefix_space=steps[-1]["add_prefix_space"],
        ignore_merges=model["ignore_merges"],
        continues_prompt=splitter.patterns[0]
        not in (patterns.GPT2, patterns.LLAMA3, patterns.QWEN),
    )


def _plain_bpe(pretrained: Pretrained) -> dict[str, Any]:
    model: dict[str, Any] = pretrained.outline["model"]
    if model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
        raise UnsupportedError("its BPE marks the inside or the end of a word")
    return model


def _cuts_after_words(punctuation: str) -> bytes:
    safe = np.zeros((256, 256), np.bool_)
    safe[0x21:, ord(" ")] = True
    safe[_ENDS_OF_WIDE_SPACES] = False
    ends = "".join(re.findall(f"[{punctuation}]", string.punctuation)) + " \t\r\n"
    safe[np.ix_(list((string.ascii_letters + string.digits).encode()), list(ends.encode()))] = True
    return safe.tobytes()


def _wordpiece(pretrained: Pretrained) -> Rules:
    outline, vocab = pretrained.outline, pretrained.pieces
    model, normalizer = outline["model"], outline["normalizer"] or {"type": None}
    if normalizer["type"] != "BertNormalizer":
        raise UnsupportedError("its WordPiece does not normalise text as BERT's does")
    if outline["pre_tokenizer"] != {"type": "BertPreTokenizer"}:
        raise UnsupportedError("its WordPiece does not split words as BERT's does")
    if model["unk_token"] not in vocab:
        raise UnsupportedError("its WordPiece has no unknown token")
    strips = normalizer["strip_accents"]
    if (normalizer["lowercase"] if strips is None else strips) and any(
        unicodedata.combining(char) for char in set("".join(vocab))
    ):
        raise UnsupportedError("it reorders combining marks that its vocabulary holds")
    return Rules(
        "wordpiece",
        _cuts_after_words(cuts.PUNCTUATION),
        tuple(cuts.between_pieces(digits=False)),
        ((f"[{SPACES}]+", CUT), (f"[{characters.punctuation()}]", AROUND)),
        normalizer="bert",
        continues_prompt=False,
        unk=vocab[model["unk_token"]],
        prefix=model["continuing_subword_prefix"],
        longest_word=model["max_input_chars_per_word"],
        longest_token=max(len(token.encode()) for token in vocab),
    )


def _fallback_bpe(pretrained: Pretrained) -> Rules:
    """Such a model takes a whole text as one word, which is cut wherever no token could span."""
    model, vocab = _plain_bpe(pretrained), pretrained.pieces
    has_bytes = all(f"<0x{b:02X}>" in vocab or (b < 0x80 and chr(b) in vocab) for b in _UTF8_BYTES)
    if not (model["byte_fallback"] and has_bytes):
        raise UnsupportedError("its BPE is not byte-level, and cannot fall back on bytes")
    if model["ignore_merges"] or METASPACE not in vocab:
        raise UnsupportedError("its BPE is neither byte-level nor like SentencePiece's")
    # The order of the tokens varies, so the first and the last are also between two `CUT`s.
    tokens = CUT.join([b"", *map(str.encode, vocab), b""]).replace(METASPACE.encode(), b" ")
    if re.search(rb"<0x[0-9A-F]{2}>(?:[^\xff]|(?<=[^\xff].{6}))", tokens, re.DOTALL):
        raise UnsupportedError("its BPE merges the bytes that it falls back on")
    metaspace, prefix_space, splits = _metaspace(pretrained)
    safe, data = np.ones((256, 256), np.bool_), np.frombuffer(tokens, np.uint8)
    safe[data[:-1], data[1:]] = safe[:, 0x80:0xC0] = False
    safe[:, ord(" ")] |= splits
    places = []
    for after in " \n":
        ascii_ = "".join(map(chr, np.flatnonzero(safe[:0x80, ord(after)])))
        others = r"\x{80}-\x{10FFFF}" * bool(safe[0x80:0xC0, ord(after)].all())
        places += [(f"[{characters.class_of(ascii_)}{others}]", after)] if ascii_ else []
    return Rules(
        "fallback_bpe",
        safe.tobytes(),
        tuple(places),
        metaspace=metaspace,
        prefix_space=prefix_space,
    )


def _unigram(pretrained: Pretrained, special_tokens: bool) -> Rules:
    model = pretrained.outline["model"]
    if model["byte_fallback"] or model["unk_id"] is None:
        raise UnsupportedError("its Unigram has no unknown token, or falls back on bytes")
    metaspace, prefix_space, splits = _metaspace(pretrained)
    if not splits:  # Rounding would make each tie depend on the score of all the text before it.
        raise UnsupportedError("its Unigram does not split text at spaces")
    safe = np.zeros((256, 256), np.bool_)
    safe[:, ord(" ")] = True
    pieces, scores = zip(*model["vocab"], strict=True)
    special = (id_ for id_, token in pretrained.added.items() if token.special)
    return Rules(
        "unigram",
        safe.tobytes(),
        ((cuts.ANY, " "),),
        metaspace=metaspace,
        prefix_space=prefix_space,
        unk=model["unk_id"],
        longest_token=max(map(len, pieces)),
        unk_score=min(scores) - _UNKNOWN_PENALTY,
        hidden_ids=() if special_tokens else tuple(id_ for id_ in special if id_ < len(pieces)),
    )


def _metaspace(pretrained: Pretrained) -> tuple[Metaspace, bool, bool]:
    """Also returns whether a space is put before a text, and whether each space starts a word."""
    _check_decoder(pretrained.steps("decoder"))
    normalizers, steps = pretrained.steps("normalizer"), pretrained.steps("pre_tokenizer")
    precompiled = any(step["type"] == "Precompiled" for step in normalizers[:1])
    normalizing = [rewrite for step in normalizers[precompiled:] for rewrite in _rewrites(step)]
    spacing: Rewrites = ((METASPACE, b" "),)
    kinds, scheme, splits = [step["type"] for step in steps], "never", False
    if kinds[-1:] == ["Metaspace"] and steps[-1]["replacement"] == METASPACE:
        scheme, splits = steps[-1]["prepend_scheme"], steps[-1]["split"]
        if kinds[:-1] == ["WhitespaceSplit"] and scheme == "always" and splits:
            spacing = (f"[{SPACES}]+$", b""), (f"[{SPACES}]+{METASPACE}?", b" "), *spacing
        elif kinds[:-1]:
            raise UnsupportedError(f"it splits text with {' and '.join(kinds)}")
    elif normalizing[-1:] != [_MARK_SPACES] or any(
        step.get("pattern") != {"String": " "} or step["invert"] for step in steps
    ):  # Gemma has a step that splits at spaces, once there are none left.
        raise UnsupportedError("it does not mark spaces as SentencePiece does")
    if scheme == "first" and any(
        step.get("strip_left") or step.get("content", " ") not in (" ", METASPACE)
        for step in normalizers
    ):
        raise UnsupportedError("its leading space depends on what its normalizer removes")
    has_normalized = any(token.normalized for token in pretrained.added.values())
    if not (has_normalized or "WhitespaceSplit" in kinds):  # `spacing` would undo this at once.
        normalizing = normalizing[: -1 if normalizing[-1:] == [_MARK_SPACES] else None]
    metaspace = Metaspace(precompiled, tuple(normalizing), spacing, scheme == "first")
    return metaspace, scheme != "never", splits


def _rewrites(normalizer: dict[str, Any]) -> Rewrites:
    kind, pattern = normalizer["type"], normalizer.get("pattern", {})
    if kind == "Prepend" and normalizer["prepend"] == METASPACE:
        return ((r"(?s)^.", METASPACE.encode() + rb"\0"),)
    if kind == "Strip":
        sides = {"strip_left": f"^[{SPACES}]+", "strip_right": f"[{SPACES}]+$"}
        return tuple((spaces, b"") for side, spaces in sides.items() if normalizer[side])
    if kind == "Replace" and (pattern.get("String") or pattern.get("Regex") in _SPACE_PATTERNS):
        content = normalizer["content"].encode().replace(b"\\", b"\\\\")
        return ((pattern.get("Regex") or _literal(pattern["String"]), content),)
    raise UnsupportedError(f"it normalises text with {kind}")


def _check_decoder(steps: list[dict[str, Any]]) -> None:
    """Accepts no decoder, T5's, and Llama 2's with or without its later steps."""
    if len(steps) == 1 and steps[0]["type"] == "Metaspace" and steps[0]["replacement"] == METASPACE:
        return
    fallback, rest = {"type": "ByteFallback"}, [{"type": "Fuse"}, _STRIP]
    if steps not in (
        [_TO_SPACES, fallback, *rest][: len(steps)],
        [_TO_SPACES, *rest][: len(steps)],
    ):
        raise UnsupportedError("it does not decode ids as SentencePiece does")


def _added(pretrained: Pretrained, rules: Rules, special_tokens: bool) -> tuple[Added, ...]:
    """Returns two stages, as the library searches the raw text and then the normalised text."""
    stages, seen = [], set[str]()
    for normalized in (False, True):
        group = {id_: t for id_, t in pretrained.added.items() if t.normalized == normalized}
        active = {id_: t for id_, t in group.items() if special_tokens or not t.special}
        if not active:
            continue
        if normalized and rules.normalizer:
            raise UnsupportedError("it looks for added tokens in normalised text")
        if any(token.single_word for token in active.values()):
            raise UnsupportedError("it has added tokens that count only as whole words")
        contents = {added_content(pretrained, token) for token in active.values()}
        if len(contents - seen - {""}) < len(active):
            raise UnsupportedError("its added tokens are not distinct once they are normalised")
        seen |= contents
        left = tuple(id_ for id_, token in active.items() if token.lstrip)
        right = tuple(id_ for id_, token in active.items() if token.rstrip)
        # The library still finds a special token that stays text, and that hides what it overlaps.
        hiding = [added_content(pretrained, t) for id_, t in group.items() if id_ not in active]
        if any(_overlaps(special, content) for special in hiding for content in contents) or (
            right and any(content[0].isspace() for content in contents)
        ):
            raise UnsupportedError("its added tokens can overlap")
        longest_first = sorted(contents, key=lambda content: (-len(content), content))
        stages.append(Added("|".join(map(_literal, longest_first)), normalized, left, right))
    return tuple(stages)


def _literal(text: str) -> str:
    return "".join(rf"\x{{{ord(char):X}}}" for char in text)


def _overlaps(first: str, second: str) -> bool:
    """Returns whether `second` can start within `first`."""
    if second[0] not in first[1:]:
        return first.startswith(second)
    return second in first or any(second.startswith(first[at:]) for at in range(1, len(first)))
