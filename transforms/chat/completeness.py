"""A template may leave out whatever it does not know, so each piece of a record is looked for.

The pieces cannot be searched for as they are, since templates trim and escape them. Each gets a
label at its end instead, in a copy of the conversation, and the labels are searched for.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat.conversation import Conversation
from lengthwise.transforms.chat.forms import Renderer
from lengthwise.transforms.fields.messages import Message

# A label in a dict that Python printed does not count, as the model would learn invalid JSON.
_SHOWN_LABEL = re.compile(r"Zq(\d+)qZ(?!': )")
_PIECES_NAMED = 3
_RARE_KEYS = (
    *("channel", "recipient", "function_calls", "functions", "tools", "tool_responses"),
    *("tool_plan", "documents"),
)
"""These keys change what a message means, so the template must at least mention them."""


def check(renderer: Renderer, conversation: Conversation, counts: Sequence[int]) -> None:
    """Raises `InputError` unless each piece is in a rendering of the first so many messages."""
    labels, variables = _Labels(), dict(conversation.variables)
    if tools := variables.get("tools"):
        variables["tools"] = [labels.named(tool, "the tools") for tool in tools]
    if documents := variables.get("documents"):
        variables["documents"] = list(map(labels.document, documents))
    messages, learnt, owners = [], set(conversation.learnt), [0] * len(labels.pieces)
    for number, message in enumerate(conversation.messages[: max(counts)]):
        _check_keys(message, number + 1, renderer.template.source)
        messages.append(labels.message(message, number + 1, is_learnt=number in learnt))
        owners += [number] * (len(labels.pieces) - len(owners))
    missing, rendered = dict(enumerate(labels.pieces)), set[int]()

    def look_in(count: int) -> None:
        if missing and count not in rendered:
            rendered.add(count)
            for number in _SHOWN_LABEL.findall(renderer.text(messages[:count], variables)):
                missing.pop(int(number), None)

    for count in reversed(counts):
        look_in(count)
    # A piece may be only in the own rendering of the next learnt turn, which is in some example.
    turns, lost = [] if conversation.learns_context else conversation.learnt, list[str]()
    for label in list(missing):
        if label in missing and (at := bisect_left(turns, owners[label])) < len(turns):
            look_in(turns[at] + 1)
        lost += [missing[label]] if label in missing and missing[label] not in lost else []
        if len(lost) == _PIECES_NAMED:
            break
    if lost:
        advice = " (--derive documents= ignores them)" * ("the documents" in lost)
        raise InputError(f"the template leaves out {' and '.join(lost)}{advice}")


def _check_keys(message: Message, number: int, source: str) -> None:
    for key in filter(message.__contains__, _RARE_KEYS) if len(message) > 2 else ():
        is_usual = not message[key] or message[key] in ("final", "all", "user", "assistant")
        if not (is_usual or re.search(rf"""[.'"]{key}\b""", source)):
            raise InputError(f"the template leaves out the `{key}` of message {number}")


class _Labels:
    def __init__(self) -> None:
        self.pieces: list[str] = []

    def _new(self, piece: str) -> str:
        self.pieces.append(piece)
        return f"Zq{len(self.pieces) - 1}qZ"

    def named(self, item: dict[str, Any], piece: str) -> dict[str, Any]:
        """Labels the name of a tool or of a call, and a call's arguments."""
        if isinstance(item.get("function"), dict):
            return item | {"function": self.named(item["function"], piece)}
        item = item | {"name": f"{item.get('name', '')}{self._new(piece)}"}
        if isinstance(arguments := item.get("arguments"), dict) and arguments:
            item["arguments"] = arguments | {self._new(piece): 0}
        return item

    def document(self, given: dict[str, Any]) -> dict[str, Any]:
        """Labels a document's text, since a template need not show its title or its address."""
        texts = [key for key, value in given.items() if isinstance(value, str)]
        key = "text" if "text" in texts else max(texts, key=lambda k: len(given[k]), default="text")
        return given | {key: f"{given.get(key, '')}{self._new('the documents')}"}

    def message(self, given: Message, number: int, *, is_learnt: bool) -> Message:
        """What was said on the way to an answer may be left out of a turn that is only context."""
        message, role, content = dict(given), given["role"], given["content"]
        thought, end, said = content.rpartition("</think>" if role == "assistant" else "\0")
        before, start, thought = thought.rpartition("<think>")
        if before.replace("<think>", "").strip() and (is_learnt or "</think>" not in before):
            before += self._new(f"the text before the thought of message {number}")
        if is_learnt and thought.strip():
            thought += self._new(f"the thought of message {number}")
        if is_learnt and "reasoning_content" in given:
            message["reasoning_content"] += self._new(f"the thought of message {number}")
        if said.strip() and (is_learnt or "tool_calls" not in given):
            names = {
                "system": "the system prompt",
                "tool": f"the tool's result in message {number}",
            }
            label = self._new(names.get(role, f"message {number}"))
            # Qwen's templates know a tool's result in a user's message by how that ends.
            said = re.sub(r"(</tool_response>)?\Z", lambda end: label + end[0], said, count=1)
        if calls := given.get("tool_calls"):
            piece = f"a tool call of message {number}"
            message["tool_calls"] = [self.named(call, piece) for call in calls]
        return message | {"content": before + start + thought + end + said}
