"""Reads messages as people store them, and gives each a `role` and a `content` of text."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from lengthwise.dataset.errors import InputError

Message = dict[str, Any]

THOUGHT_KEYS = ("reasoning_content", "thinking", "reasoning")
MEDIA_KEYS = ("image", "images", "video", "videos", "audios")
FILLED = "_filled"
"""This key marks a message whose calls have nulls that Arrow may have filled in."""

_ARGUMENT_KEYS = ("arguments", "input")
_CALLING_ROLES = ("function_call", "tool_call")
_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "model", *_CALLING_ROLES), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
}
_KNOWN = ("system", "developer", "user", "assistant", "tool", "ipython")
_TEXT_PARTS = ("text", "input_text", "output_text")
_SPELT_MESSAGES = re.compile(
    r"""\s*(\[\s*)?\{(?=.*?["'](role|from)["']\s*:)(?=.*?["'](content|value|tool_calls)["']\s*:)""",
    re.DOTALL,
)


def messages_of(value: Any) -> list[Message]:
    """Returns the messages of a list, or of a text that spells one, or raises `InputError`.

    Each has `role` and `content`, or ShareGPT's `from` and `value`. Other keys, such as
    `tool_calls`, stay unless they are null.
    """
    value = parsed(value, "the conversation")
    if not isinstance(value, list) or not value:
        raise InputError("the conversation is not a list of messages")
    items = [parsed(item, "a message") if is_conversation(item) else item for item in value]
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise InputError(f"message {number} is not an object")
    # Arrow gives each object the keys of all the others, with nulls, and exports keep those.
    if any(item.get("role") == "user" and item.get("tool_calls", ()) is None for item in items):
        items = unfilled(items)
    return [message for n, item in enumerate(items, 1) for message in _messages(item, n)]


def is_conversation(value: Any) -> bool:
    """Returns whether a value holds messages, as opposed to the plain text of one."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return bool(_SPELT_MESSAGES.match(value))
    return isinstance(value, dict) or (isinstance(value, list) and any(map(is_conversation, value)))


def awaits_answer(value: Any) -> bool:
    """Returns whether a value is a conversation whose last message is not the assistant's."""
    try:
        return bool(messages_of(value)[-1]["role"] != "assistant")
    except InputError:
        return False


def parsed(value: Any, name: str) -> Any:
    """Parses a text that is JSON, or that Python or NumPy printed. Other values stay the same."""
    if not isinstance(value, str | bytes):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        try:
            text = value if isinstance(value, str) else value.decode()
            # NumPy separates the items of an array by line feeds alone.
            tree = ast.parse(re.sub(r"\}\s*\n\s*\{", "},{", text.strip()), mode="eval")
            return ast.literal_eval(_ArraysAsLists().visit(tree))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise InputError(f"{name} is text, and not JSON: {error}") from None


class _ArraysAsLists(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> Any:
        is_array = isinstance(node.func, ast.Name) and node.func.id == "array" and node.args
        return self.visit(node.args[0]) if is_array else node


def without_nulls(value: Any, spared: tuple[str, ...] = ()) -> Any:
    """Removes the keys whose value is null, at any depth, unless they are among the `spared`."""
    if isinstance(value, dict):
        kept = ((key, item) for key, item in value.items() if item is not None or key in spared)
        return {key: without_nulls(item, spared) for key, item in kept}
    return [without_nulls(item, spared) for item in value] if isinstance(value, list) else value


def unfilled(value: Any) -> Any:
    """Removes the nulls with which Arrow fills uneven messages. Those in a call's arguments may be
    meant, so they stay, and their message is marked."""
    if isinstance(value, list):
        return list(map(unfilled, value))
    kept = _without_outer_nulls(value)
    return kept if kept == without_nulls(kept) else kept | {FILLED: True}


def _without_outer_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: item if key in _ARGUMENT_KEYS and value.get("name") else _without_outer_nulls(item)
            for key, item in value.items()
            if item is not None
        }
    return list(map(_without_outer_nulls, value)) if isinstance(value, list) else value


def _messages(given: Message, number: int) -> Iterator[Message]:
    """Yields the message, after a message for each tool's result that its content holds."""
    message = {key: value for key, value in given.items() if value is not None}
    keys = ("role", "content") if "role" in message else ("from", "value")
    role, content = (message.pop(key, None) for key in keys)
    if not isinstance(role, str):
        raise InputError(f"message {number} has neither a `role` nor a `from`")
    spelling = role.lower().replace("-", "_")
    # An unknown role may be the assistant's, which would then be left out of the loss unseen.
    if (known := _ROLES.get(spelling, spelling)) not in _KNOWN:
        raise InputError(f"message {number} has the unknown role {role[:40]!r}")
    if spelling in _CALLING_ROLES:
        content, message["tool_calls"] = "", parsed(content, f"the call of message {number}")
    if "function_call" in message and not message.get("tool_calls"):
        message["tool_calls"] = [{"type": "function", "function": message.pop("function_call")}]
    if not content and message.get("refusal"):
        content = message.pop("refusal")
    if content is None and any(map(message.get, ("tool_calls", *THOUGHT_KEYS))):
        content = ""
    if known in ("tool", "ipython") and not isinstance(content, str | None):
        content = _result_text(content, number)
    if isinstance(content, list):
        results = [part for part in content if _type_of(part) == "tool_result"]
        for part in results:
            text = _result_text(part.get("content", ""), number)
            yield {"role": "tool", "content": text, "tool_call_id": part.get("tool_use_id")}
        content = _text_of([part for part in content if part not in results], message, number)
        if results and not content:
            return
    if not isinstance(content, str):
        raise InputError(f"the `{keys[1]}` of message {number} is not text")
    if message and (key := next(filter(message.get, (*MEDIA_KEYS, "audio")), None)):
        raise InputError(f"message {number} {holds_media(key)}")
    yield {"role": known, "content": content} | message


def holds_media(key: str) -> str:
    return f"holds {'an image' if 'image' in key else key.rstrip('s')}, which would be left out"


def _type_of(part: Any) -> Any:
    if isinstance(part, dict):
        return part.get("type") or ("text" if "text" in part else None)
    return "text" if isinstance(part, str) else None


def _result_text(result: Any, number: int) -> str:
    """Returns a tool's result as text. It may be content parts, or any JSON value."""
    kinds = {_type_of(part) for part in result} if isinstance(result, list) else set()
    if kinds and kinds <= {*_TEXT_PARTS, "image", "image_url"} and isinstance(result[0], dict):
        return _text_of(result, {}, number)
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


def _text_of(parts: list[Any], message: Message, number: int) -> str:
    """Joins the parts that are text, and moves thoughts and tool calls to keys of the message."""
    texts = []
    for part in parts:
        kind, text = _type_of(part), part
        if isinstance(part, dict):
            keys = ("text", "value", "content", *THOUGHT_KEYS)
            text = next((part[key] for key in keys if part.get(key) is not None), None)
        if kind in _TEXT_PARTS and isinstance(text, str):
            texts.append(text)
        elif kind in THOUGHT_KEYS and isinstance(text, str):
            message["reasoning_content"] = message.get("reasoning_content", "") + text
        elif kind == "tool_use":
            function = {"name": part.get("name"), "arguments": part.get("input", {})}
            call = {"id": part.get("id"), "type": "function", "function": function}
            message["tool_calls"] = [*message.get("tool_calls", ()), call]
        elif kind in _CALLING_ROLES:
            call = parsed(text or part.get(kind), f"the call of message {number}")
            call = call or {key: value for key, value in part.items() if key != "type"}
            calls = call if isinstance(call, list) else [call]
            message["tool_calls"] = [*message.get("tool_calls", ()), *calls]
        elif "image" in str(kind):
            raise InputError(f"message {number} {holds_media('image')}")
        else:
            raise InputError(f"message {number} has a part of type {kind!r}, which is not text")
    return "".join(texts)
