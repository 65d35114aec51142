"""Knows the patterns with which byte-level BPE splits text, and translates them for RE2."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lengthwise.transforms.tokenizers import cuts
from lengthwise.transforms.tokenizers.pretrained import characters
from lengthwise.transforms.tokenizers.pretrained.characters import SPACES

CUT = b"\xff"
"""This byte marks a cut. No UTF-8 text contains it, and no pattern matches it."""
BEFORE, AROUND = CUT + rb"\0", CUT + rb"\0" + CUT
Rewrites = tuple[tuple[str, bytes], ...]
"""These are RE2 patterns and their replacements, which are applied in order."""

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WHITE_SPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = _CONTRACTION + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _WHITE_SPACE
QWEN = LLAMA3.replace("{1,3}", "")
QWEN3_5 = QWEN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
O200K = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _WHITE_SPACE
)
"""gpt-oss and Llama 4 use this pattern."""
TEKKEN = O200K.replace(f"{_CONTRACTION}?", "").replace("{1,3}", "")
DEEPSEEK = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _WHITE_SPACE,
)
"""DeepSeek V3 and its successors split by these three patterns in turn."""

_KNOWN = ((GPT2,), (LLAMA3,), (QWEN,), (QWEN3_5,), (O200K,), (TEKKEN,), DEEPSEEK)
_CLASS = r"\\p\{\w+\}|\\s"


class Splitter(NamedTuple):
    digits: tuple[bool, ...]
    """Each of these steps isolates digits first: one by one if it is true, or else in runs."""
    patterns: tuple[str, ...]

    @property
    def word_ends(self) -> str:
        """Returns the punctuation that always ends a piece when it follows a letter or a digit."""
        return cuts.PUNCTUATION.replace("!-/", "!-&(-/" if O200K in self.patterns else "!-/")

    @property
    def places(self) -> cuts.Cuts:
        return cuts.between_pieces(digits=True, punctuation=self.word_ends)

    def rewrites(self) -> Rewrites:
        """Returns the rewrites that put `CUT` between the pieces of a text.

        RE2 cannot look ahead. But once the last space of a run is cut off, `\\s+(?!\\S)` means
        the same as `\\s+`.
        """
        digits = [f"[{characters.digits()}]{'' if single else '+'}" for single in self.digits]
        *earlier, last = (_for_re2(p.replace(r"\s+(?!\S)|", "")) for p in self.patterns)
        space = SPACES if GPT2 in self.patterns else SPACES.replace(r"\t-\r", r"\t\v\f")
        return (
            *((pattern, AROUND) for pattern in digits + earlier),
            (f"[{space}][^{SPACES}]", BEFORE),
            # Only DeepSeek's pattern leaves some characters unmatched.
            (last, AROUND if self.patterns == DEEPSEEK else BEFORE),
        )


def splitter_of(steps: Sequence[dict[str, Any]]) -> Splitter | None:
    """Returns None unless the steps of the pre-tokenizer split text in a known way."""
    digits, patterns = list[bool](), list[str]()
    for step in steps:
        if step["type"] == "Digits" and not patterns:
            digits.append(step["individual_digits"])
        elif step["type"] == "ByteLevel" and step is steps[-1]:
            patterns += [GPT2] * step["use_regex"]
        elif step["type"] == "Split" and step["behavior"] == "Isolated" and not step["invert"]:
            pattern = step["pattern"].get("Regex", "")
            patterns.append(pattern.replace("\r", r"\r").replace("\n", r"\n"))
        else:
            return None
    return Splitter(tuple(digits), tuple(patterns)) if tuple(patterns) in _KNOWN else None


def _for_re2(pattern: str) -> str:
    """Replaces each named class with the characters that the library puts in it."""

    def members(name: re.Match[str]) -> str:
        return SPACES if name[0] == r"\s" else characters.matching(name[0])

    def listed(match: re.Match[str]) -> str:
        return re.sub(_CLASS, members, match[0] if match[0][0] == "[" else f"[{match[0]}]")

    return re.sub(rf"\[(?:\\.|[^\]\\])*\]|{_CLASS}", listed, pattern)
