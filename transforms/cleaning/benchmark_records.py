"""Tells which strings of a test record are the test, and which are only its frame.

A system prompt, a licence or an answer choice is no sign that a training record holds the test.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.cleaning.passages import (
    FEWEST_WORDS,
    BenchmarkText,
    characters_in_a_word,
    count_words,
    is_common,
)
from lengthwise.transforms.cleaning.texts import SYSTEM_ROLES
from lengthwise.transforms.fields.messages import is_conversation, parsed

_FRAME = re.compile(
    r"system([ _]?(prompt|message|instruction)s?)?|sys_prompt|tools|functions"
    r"|(.*_)?(licen[cs]es?|copyright)"
)
_CHOICE = re.compile(
    r"[a-j]|op[a-e]|sol\d|answer[ _]?[a-e]|mc\d_targets|选项"
    r"|(.*[ _]|answer)?(choice|option|ending|distractor|candidate|alternative|incorrect[ _]answer)"
    r"(s|[ _]?([a-j]|\d+))?|mc_answer\d"
)
_QUESTION = re.compile(r"(.*_)?(q|questions?|query|problem|user|human)")
_CONTEXT = re.compile(r"(.*_)?(context|passage|paragraph|article|story|document|premise)s?")
_COMMENT = re.compile(r"\s*(?:(?:(?:#|//|--|;|%)[^\n]*(?:\n|\Z))+|/\*.*?\*/|<!--.*?-->)", re.DOTALL)
_LONGEST_NOTICE = 300
_LICENCE = re.compile(
    r"licen[cs]ed under|spdx-license|copyright (\(c\)|©|\d{4})|all rights reserved"
    r"|is free software",
    re.IGNORECASE,
)
_SPACE = re.compile(r"\s")


class _String(NamedTuple):
    text: str
    key: str
    """The key, in lower case, under which it stands. The content of a message has its role."""
    is_choice: bool
    place: int
    """Its index in the outermost list."""


def texts_of(records: Sequence[tuple[Any, int]], file: int) -> Iterator[BenchmarkText]:
    """Takes a file's records with their lines. A lone record may hold all the items in a list."""
    items = defaultdict[tuple[int, int], list[_String]](list)
    for number, (record, _) in enumerate(records):
        for string in _telling(list(_strings(record, "", False, 0))):
            items[number, string.place if len(records) == 1 else 0].append(string)
    distinct = {frozenset(string.text for string in strings) for strings in items.values()}
    counts = Counter(text for texts in distinct for text in texts)

    def is_constant(string: _String) -> bool:
        is_content = _QUESTION.fullmatch(string.key) or _CONTEXT.fullmatch(string.key)
        return not is_content and bool(is_common(counts[string.text], len(distinct), 0.5))

    for item, ((number, _), strings) in enumerate(items.items()):
        for string in [each for each in strings if not is_constant(each)] or strings:
            yield BenchmarkText(string.text, file, records[number][1], item)


def _telling(strings: list[_String]) -> list[_String]:
    """Leaves out a record's choices and its short answers, unless it has nothing else."""
    choices = {string.text for string in strings if string.is_choice}
    others = [string for string in strings if string.text not in choices]
    if any(" " in string.text or not string.text.isascii() for string in others):
        strings = others
    sizes = [count_words(string.text, FEWEST_WORDS) for string in strings]
    if not strings or min(sizes) >= FEWEST_WORDS:
        return strings
    longest = max(strings, key=lambda string: (" " in string.text, len(string.text)))
    return [
        string
        for string, size in zip(strings, sizes, strict=True)
        if size >= FEWEST_WORDS
        or _QUESTION.fullmatch(string.key)
        or (max(sizes) < FEWEST_WORDS and string.key == longest.key)
    ]


def _strings(value: Any, key: str, is_choice: bool, place: int) -> Iterator[_String]:
    if isinstance(value, str) and (key in ("arguments", "tool_calls") or is_conversation(value)):
        with suppress(InputError):
            value = parsed(value, key)
    if isinstance(value, str):
        if text := _without_licence(unicodedata.normalize("NFKC", value)):
            yield _String(text, key, is_choice, place)
    elif isinstance(value, dict):
        role = str(value.get("role") or value.get("from") or "").lower()
        for name, item in value.items() if role not in SYSTEM_ROLES else ():
            name = role if role and name in ("content", "value") else str(name).lower()
            if not _FRAME.fullmatch(name) and not (role and name in ("role", "from")):
                inherits = is_choice and not role
                yield from _strings(item, name, inherits or _is_choice(name, value), place)
    elif isinstance(value, list):
        is_choice &= len(value) > 1
        for at, item in enumerate(value if is_choice else _items(value), 1):
            is_message = isinstance(item, dict) and ("role" in item or "from" in item)
            yield from _strings(item, key, is_choice, place or (0 if is_message else at))


def _is_choice(name: str, record: dict[Any, Any]) -> bool:
    """One of several: `a` beside `q` is an answer, and a lone `candidate` is a text."""
    if not _CHOICE.fullmatch(name):
        return False
    if name.endswith("s") or isinstance(record.get(name), list | dict):
        return True
    count = sum(bool(_CHOICE.fullmatch(str(other).lower())) for other in record)
    return count >= (3 if len(name) == 1 else 2)


def _items(values: list[Any]) -> Iterable[Any]:
    """A list of words is one text. In a script without spaces, its items may be sentences."""
    if not all(isinstance(item, str) and not _SPACE.search(item) for item in values):
        return values
    text = " ".join(values)
    size = characters_in_a_word(text, len(text) - len(values))
    are_sentences = size > 1 and len(text) > 3 * size * len(values)
    return [text, *values] if are_sentences else [text]


def _without_licence(text: str) -> str:
    """Takes off an opening comment that states a licence, and a first or last line that does."""
    end = start = 0
    while comment := _COMMENT.match(text, end):
        end = comment.end()
        start = end if _LICENCE.search(comment[0]) else start
    text = text[start:].strip()
    for notice, _, rest in (text.partition("\n"), text.rpartition("\n")[::-1]):
        is_notice = rest and len(notice) <= _LONGEST_NOTICE and _LICENCE.search(notice)
        if is_notice and count_words(rest, FEWEST_WORDS) == FEWEST_WORDS:
            return rest
    return text
