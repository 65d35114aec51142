"""Finds where a Hugging Face tokenizer's definition proves that a text can be cut.

A cut follows a letter or a digit that the normalizer leaves as it is. Each part but the first is
encoded with that character before it, whose ids are then dropped. So whatever a tokenizer does at
the start of a text, such as adding a space, happens to that character and not to the part.
"""

import functools
import itertools
import re
from typing import Any

from lengthwise.transforms.tokenizers import cuts
from lengthwise.transforms.tokenizers.pretrained.characters import METASPACE
from lengthwise.transforms.tokenizers.pretrained.patterns import splitter_of
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained

_LOCAL_NORMALIZERS = (
    *("BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt"),
    *("Precompiled", "Prepend", "Strip", "StripAccents"),
)


@functools.lru_cache(maxsize=1)
def cutter_of(pretrained: Pretrained) -> cuts.Cutter:
    """Returns the tokenizer's cutter. For an unknown design, the cutter never cuts."""
    normalizers = pretrained.steps("normalizer")
    if not all(map(_is_local, normalizers)):
        return cuts.Cutter([])
    places, joined = _places(pretrained, normalizers)
    normalizer = pretrained.normalizer

    def normalized(text: str) -> str:
        return str(normalizer.normalize_str(text) if normalizer else text).replace(METASPACE, " ")

    contents = [token.content for token in pretrained.added.values()]
    contents += [normalized(token.content) for token in pretrained.added.values()]
    joined |= {a + b for content in contents for a, b in itertools.pairwise(content)}
    last = {content.strip()[-1:] for content in contents}

    @functools.cache
    def allowed(before: str, after: str) -> bool:
        image = normalized(after).strip() or after
        return (
            normalized(before).strip() == before
            and before not in last
            and not {before + after, before + image[0]} & joined
        )

    return cuts.Cutter(places, allowed)


def _is_local(step: dict[str, Any]) -> bool:
    """Returns whether a normalizer treats the two sides of a cut the same, together or apart."""
    if step["type"] == "Replace":
        spaces = ({"String": " "}, {"Regex": " {2,}"})
        return step["pattern"] in spaces and step["content"] in (" ", METASPACE)
    return step["type"] in _LOCAL_NORMALIZERS


def _places(
    pretrained: Pretrained, normalizers: list[dict[str, Any]]
) -> tuple[cuts.Cuts, set[str]]:
    """Returns the cuts that no token spans, and the pairs of characters that are exceptions."""
    steps, model = pretrained.steps("pre_tokenizer"), pretrained.outline["model"]
    kinds, letter = {step["type"] for step in normalizers}, f"[0-9{cuts.letters()}]"
    at_spaces = [(letter, " ")]
    # The first step to split decides, as the later ones see one piece at a time.
    first = next((step for step in steps if step["type"] != "Digits"), {"type": None})
    splitter = splitter_of(steps) or splitter_of([first])
    if splitter and kinds <= {"NFC"}:
        return splitter.places, set()
    if first["type"] == "BertPreTokenizer" and kinds == {"BertNormalizer"}:
        han = [(f"[{cuts.HAN}]", f"[{cuts.HAN}]")] * normalizers[0]["handle_chinese_chars"]
        return [*cuts.between_pieces(digits=False), *han], set()
    is_metaspace = first["type"] == "Metaspace" and first["replacement"] == METASPACE
    keeps_spaces = all(step.get("content") != METASPACE for step in normalizers)
    if is_metaspace and first["split"]:
        return at_spaces, set()
    if first["type"] in ("Whitespace", "WhitespaceSplit") and keeps_spaces:
        return at_spaces, set()

    # The BPE of Llama 2, Mistral and Gemma takes a whole text as one word.
    finds_nothing = first.get("pattern") == {"String": " "} and not keeps_spaces
    is_whole = not steps or (steps == [first] and (is_metaspace or finds_nothing))
    if not (is_whole and model["type"] == "BPE" and kinds <= {"Prepend", "Replace"}):
        return [], set()
    marks = ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    if any(model[mark] for mark in marks):
        return [], set()
    # A character that is no token of its own becomes bytes or an unknown token, which may fuse.
    singles = "".join(t for t in pretrained.pieces if len(t) == 1 and t.isalnum())
    before = "".join(re.findall(letter, singles))
    if not before or METASPACE not in pretrained.pieces or (keeps_spaces and not is_metaspace):
        return [], set()
    merges = zip(*(side.to_pylist() for side in pretrained.merges()), strict=True)
    merged = {(left[-1] + right[0]).replace(METASPACE, " ") for left, right in merges}
    return [(f"[{before}]", f"[ {singles}]")], merged
