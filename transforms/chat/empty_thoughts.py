"""Some templates write an empty thought in the last turn, and leave it out of earlier ones.

Each turn would then need an example of its own, with all its context. The empty thought is kept in
every turn instead, as TRL's training templates keep it.
"""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from lengthwise.transforms.chat.template import MARKER, ChatTemplate
from lengthwise.transforms.fields.messages import Message


class EmptyThought(NamedTuple):
    header: str
    """This opens each of the assistant's turns."""
    earlier: str
    last: str
    """These come between the header and the words, in an earlier turn and in the last."""

    def kept(self, text: str, messages: Sequence[Message], prompt: bool) -> str:
        """Returns the rendered `text` with the empty thought in each turn that has no other."""
        turns = [message for message in messages if message["role"] == "assistant"]
        start, *parts = text.split(self.header)
        if len(parts) != len(turns) + prompt:
            return text
        for at, message in enumerate(turns):
            thought, _, said = message["content"].rpartition("</think>")
            has_own = "reasoning_content" in message or thought.replace("<think>", "").strip()
            if has_own or parts[at].startswith(self.last) or not parts[at].startswith(self.earlier):
                continue
            words = parts[at].removeprefix(self.earlier)
            if self.last.endswith("\n"):  # The thought's own line feeds replace the message's.
                words = words.removeprefix(said.removesuffix(said.lstrip("\n")))
            parts[at] = self.last + words
        return self.header.join([start, *parts])


def empty_thought_of(template: ChatTemplate, probe: str) -> EmptyThought | None:
    """Takes a rendering of two exchanges. Returns None unless an empty thought sets them apart."""
    if len(parts := re.split(r"Probe\d", probe)) != 5 or parts[1] == parts[3]:
        return None
    tag = "|".join(template.aliased(tag) for tag in ("<think>", "</think>"))
    opening = re.split(tag, os.path.commonprefix(parts[1::2]))[0]  # noqa: RUF071
    opening = re.sub(r"<[^<>\s]*\Z", "", opening)
    earlier, last = (part.removeprefix(opening) for part in parts[1::2])
    markers = list(MARKER.finditer(opening))
    if not (markers and last.strip() and re.fullmatch(rf"(\s|{tag})*", earlier + last)):
        return None
    return EmptyThought(opening[markers[-1].start() :], earlier, last)
