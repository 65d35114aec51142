"""Renders a chat template so that a message cannot forge a turn.

In a rendered text, each special token that the template wrote is one character, its *alias*. The
tokenizer knows only the aliases, so a special token that a message spells stays plain text.
"""

import datetime
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat.conversation import Conversation
from lengthwise.transforms.chat.jinja import compile_template
from lengthwise.transforms.chat.sandbox import LimitError
from lengthwise.transforms.fields.messages import Message
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained

Span = tuple[int, int]
Variables = Mapping[str, Any]

# Unicode has assigned nothing in planes 5 and 6.
_ESCAPE, _START, _END = map(chr, range(0x50000, 0x50003))
INVISIBLE = "\U00050003"
"""The template sees this character, but it is taken out of the rendered text."""
_FIRST_ALIAS = 0x50004
ALIAS = re.compile("[\U00050004-\U0006ffff]")
MARKER = re.compile(rf"{ALIAS.pattern}|<[^<>\s]+>|\[/?[A-Z_]+\]")
"""This matches a special token, and text that looks like one."""
_NO_CHARACTER = re.compile("[\ud800-\udfff\U00050000-\U0006ffff]")
_ESCAPED_THOUGHT_TAG = re.compile(f"{_ESCAPE}(?=</?think>)")
_PARAMETERS = {"type": "object", "properties": {"a": {"type": "integer", "description": "A"}}}
_FUNCTION = {"name": "f", "description": "F", "parameters": _PARAMETERS | {"required": ["a"]}}
_TOOL = {"type": "function", "function": _FUNCTION} | _FUNCTION


class ChatTemplate:
    def __init__(
        self,
        pretrained: Pretrained,
        source: str,
        date: str | None,
        *,
        special_tokens: bool,
        needs_tools: bool = False,
    ) -> None:
        """The template sees `date` as today's. Messages may spell `special_tokens` if true.
        One that `needs_tools` gets a made-up tool when it is probed without any."""
        self.source, self._template = source, compile_template(source)
        self._escapes = not special_tokens
        self._variables: dict[str, Any] = {
            "tools": [_TOOL] if needs_tools else None,
            "documents": None,
        }
        self._variables |= pretrained.named_tokens | {
            f"{role}_token": pretrained.tokens[id_]
            for role in ("pad", "unk", "bos", "eos")
            if (id_ := pretrained.id_of(role)) is not None and (role != "bos" or pretrained.has_bos)
        }
        if date:
            self._variables["strftime_now"] = datetime.datetime.fromisoformat(date).strftime
        special = [token.content for token in pretrained.added.values() if token.special]
        self.aliases = {content: chr(n) for n, content in enumerate(special, _FIRST_ALIAS)}
        self._special = re.compile(f"({_any_of(special) if special else '(?!)'})")
        self.eos = self.aliased(self._variables.get("eos_token", ""))

    def escaped(self, conversation: Conversation) -> Conversation:
        """Marks the special tokens that a conversation spells, so that they get no alias."""
        messages = _map_strings(self._escape, conversation.messages)
        variables = _map_strings(self._escape, conversation.variables)
        for message in (message for message in messages if message["role"] == "assistant"):
            message["content"] = _ESCAPED_THOUGHT_TAG.sub("", message["content"])
        return conversation._replace(messages=messages, variables=variables)

    def aliased(self, text: str) -> str:
        parts = self._special.split(text)
        parts[1::2] = map(self.aliases.__getitem__, parts[1::2])
        return "".join(parts)

    def text(self, messages: Sequence[Message], variables: Variables, prompt: bool = False) -> str:
        """Renders the messages, and then the generation `prompt` if that is true."""
        given = {"messages": list(messages), "add_generation_prompt": prompt}
        try:
            text = self._template.render({**self._variables, **variables, **given})
        except LimitError:
            raise
        except Exception as error:  # A template is a program, and can fail as any does.
            raise InputError(f"the template fails with {str(error)[:200]!r}") from error
        first, *escaped = text.replace(INVISIBLE, "").split(_ESCAPE)
        return self.aliased(first) + "".join(part[:1] + self.aliased(part[1:]) for part in escaped)

    def tags(self, text: str, messages: Sequence[Message], variables: Variables) -> list[Span]:
        """Returns the spans of the messages' rendered `text` that `generation` tags enclose."""
        marked = self.text(messages, {**variables, "_generation": (_START, _END)})
        parts = re.split(f"[{_START}{_END}]", marked)
        marks = "".join(re.findall(f"[{_START}{_END}]", marked))
        if "".join(parts) != text or marks.replace(_START + _END, ""):
            raise InputError("the template nests its generation tags, or alters what they enclose")
        bounds = list(itertools.accumulate(map(len, parts[:-1])))
        return [(a, b) for a, b in zip(bounds[::2], bounds[1::2], strict=True) if a < b]

    def _escape(self, text: str) -> str:
        if not text.isascii() and (match := _NO_CHARACTER.search(text)):
            raise InputError(f"a message holds U+{ord(match[0]):X}, which is no character")
        is_spelt = self._escapes and self._special.search(text)
        return self._special.sub(lambda match: _ESCAPE + match[0], text) if is_spelt else text


def _any_of(texts: Sequence[str]) -> str:
    """Returns a pattern for the longest of the texts. Sharing prefixes makes it quick."""
    prefix = os.path.commonprefix(list(texts))  # noqa: RUF071 (these are not paths)
    rests = sorted({text[len(prefix) :] for text in texts}, reverse=True)
    if rests == [""]:
        return re.escape(prefix)
    branches = (_any_of(list(same)) for _, same in itertools.groupby(rests, lambda rest: rest[:1]))
    return f"{re.escape(prefix)}(?:{'|'.join(branches)})"


def _map_strings(function: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, str):
        return function(value)
    if isinstance(value, dict):
        return {_map_strings(function, k): _map_strings(function, v) for k, v in value.items()}
    return [_map_strings(function, item) for item in value] if isinstance(value, list) else value
