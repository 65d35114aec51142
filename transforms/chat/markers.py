"""Probing a template shows how it opens and closes the assistant's turns."""

import os
import re
from typing import NamedTuple

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat.forms import Renderer
from lengthwise.transforms.chat.template import MARKER, Variables
from lengthwise.transforms.fields.messages import Message

_CALL = {"id": "probe1234", "type": "function", "function": {"name": "f", "arguments": {"a": 1}}}


class TurnMarkers(NamedTuple):
    prompt: str
    """A prompt has this text after the user's last words."""
    header: str
    """This opens the assistant's turn. It is not learnt even where the prompt lacks it."""
    last_closing: str
    """This ends the assistant's turn at the end of a conversation."""
    closing: str | None
    """This ends it before another turn. It is None if a model could not stop there."""
    trailer: str
    """This follows the last turn, and is not the model's to write."""
    stop: str
    stop_after_call: str
    """Where nothing closes a turn, the model stops by writing the marker that opens the next."""
    tagged: bool


def probe_messages(exchanges: int) -> list[Message]:
    roles = ["user", "assistant"] * exchanges
    return [{"role": role, "content": f"Probe{number}"} for number, role in enumerate(roles)]


def markers_of(renderer: Renderer, variables: Variables) -> TurnMarkers:
    """Raises `InputError` if the turns of this template cannot be told apart."""
    messages = probe_messages(2)
    text, contents = renderer.text(messages, variables), [m["content"] for m in messages]
    if re.findall(r"Probe\d", text) != contents:
        raise InputError("it leaves out messages, or changes them")
    _, opening, between, _, last = re.split(r"Probe\d", text)
    bare, prompt = (
        renderer.text(messages[:3], variables, prompt).partition(contents[2])[2]
        for prompt in (False, True)
    )
    header = prompt.removeprefix(bare)
    if not header and opening.startswith(prompt):
        header = opening.removeprefix(prompt).rstrip(" ")
    closing: str | None = last
    trailer = stop = stop_after_call = ""
    first = re.match(rf"(?s)(.*?({MARKER.pattern}))\s*", between)
    if not last.strip():
        if first:
            stop = first[1].removeprefix(last)
            stop_after_call = _stop_after_call(renderer, variables) or stop
        elif not re.search(r"\w", between.removeprefix(last)) or not last:
            raise InputError("nothing in it shows where the assistant's turn ends")
    elif not between.startswith(last):
        closing = first[0] if first else None
        if closing and last.startswith(closing):
            trailer = last.removeprefix(closing)
            trailer *= trailer.strip() != renderer.template.eos
        elif first and not _only_ends_turns(first[2], opening, renderer, variables):
            closing = None
    formed = renderer.formed(messages, variables)
    tags = renderer.template.tags(renderer.template.text(*formed), *formed)
    tagged = re.findall(r"Probe\d", "".join(text[start:end] for start, end in tags))
    if tags and tagged != contents[1::2]:
        raise InputError("its generation tags do not enclose just the assistant's turns")
    last = last.removesuffix(trailer)
    return TurnMarkers(prompt, header, last, closing, trailer, stop, stop_after_call, bool(tags))


def shared_start(prompt: str, text: str) -> int:
    """Returns the length of the start that two texts share, without a part of a marker."""
    if text.startswith(prompt):
        return len(prompt)
    length = len(os.path.commonprefix([prompt, text]))  # noqa: RUF071
    cut = re.search(r"<[^<>\s]*\Z", prompt[max(0, length - 40) : length])
    return length - len(cut[0]) if cut else length


def _stop_after_call(renderer: Renderer, variables: Variables) -> str:
    calling = [*probe_messages(1)[:1], {"role": "assistant", "content": "", "tool_calls": [_CALL]}]
    result = {"role": "tool", "content": "Probe", "tool_call_id": _CALL["id"]}
    try:
        before, after = (renderer.text(calling + more, variables) for more in ([], [result]))
    except InputError:
        return ""
    marker = re.match(rf"\s*({MARKER.pattern})", after.removeprefix(before))
    return marker[0] if marker and after.startswith(before) else ""


def _only_ends_turns(marker: str, opening: str, renderer: Renderer, variables: Variables) -> bool:
    """Returns whether a marker ends the user's turns too, and never comes within an answer."""
    question, answer = probe_messages(1)
    text = renderer.text([question, answer | {"reasoning_content": "Thought"}], variables)
    return opening.lstrip().startswith(marker) and marker not in "".join(
        re.findall(r"(?s)Thought.*Probe1", text)
    )
