"""Most conversations only alternate two roles, and their turns can be found in one rendering.

The template then puts the same text between any two messages. A probe shows what that text is and
how much of it is learnt, and each conversation's rendering is checked against it.
"""

import re
from typing import NamedTuple

from lengthwise.transforms.chat import completeness
from lengthwise.transforms.chat.conversation import CONTENT_VARIABLES, Conversation
from lengthwise.transforms.chat.forms import Renderer
from lengthwise.transforms.chat.markers import TurnMarkers, probe_messages
from lengthwise.transforms.chat.template import Variables
from lengthwise.transforms.chat.turns import Rendered, examples_of, whole_text

_EXCHANGES = 3


class Layout(NamedTuple):
    before: str
    """This is between the user's words and the assistant's."""
    after: str
    """This is between the assistant's words and the user's."""
    end: str
    """This follows the last of the assistant's words."""
    added: str
    """An example has this after what the template renders."""
    learnt: tuple[int, int, int]
    """So many characters are learnt at the end of `before`, and the starts of `after` and `end`."""


def is_plain(conversation: Conversation) -> bool:
    messages = conversation.messages
    turns = messages[messages[0]["role"] == "system" :]
    return (
        bool(turns)
        and conversation.variables.keys().isdisjoint(CONTENT_VARIABLES)
        and [message["role"] for message in turns] == ["user", "assistant"] * (len(turns) // 2)
        and all(
            len(m) == 2 and m["content"].strip() and "think>" not in m["content"] for m in messages
        )
    )


def layout_of(
    renderer: Renderer, markers: TurnMarkers, variables: Variables, *, has_system: bool
) -> Layout | None:
    """Returns None if the template does not lay out every exchange alike. It raises `InputError`
    if the template leaves out a message."""
    messages = [{"role": "system", "content": "System"}] * has_system + probe_messages(_EXCHANGES)
    probe = Conversation(messages, dict(variables), [*range(1 + has_system, len(messages), 2)])
    examples = examples_of(renderer, markers, probe)
    completeness.check(renderer, probe, [example.messages for example in examples])
    (text, spans, _), rendered = examples[-1], whole_text(renderer, probe)
    _, *between, end = re.split(r"Probe\d", text)
    answers = [match.span() for match in re.finditer(r"Probe\d", text)][1::2]
    if len(spans) != _EXCHANGES or between[2:] != between[:-2] or not text.startswith(rendered):
        return None
    margins = [(a - start, stop - b) for (start, stop), (a, b) in zip(spans, answers, strict=True)]
    if margins[0] != margins[1] or margins[0][0] != margins[-1][0]:
        return None
    learnt = *margins[0], margins[-1][1]
    return Layout(between[0], between[1], end, text.removeprefix(rendered), learnt)


def example_of(renderer: Renderer, layout: Layout, conversation: Conversation) -> Rendered | None:
    """Returns None if the rendering of a plain conversation does not follow the layout."""
    messages, learnt, spans = conversation.messages, set(conversation.learnt), []
    text = whole_text(renderer, conversation) + layout.added
    if not text.endswith(layout.end):
        return None
    end, margin = len(text) - len(layout.end), layout.learnt[2]
    for number in range(len(messages) - 1, int(messages[0]["role"] == "system"), -1):
        content = messages[number]["content"]
        glue = layout.before if messages[number]["role"] == "assistant" else layout.after
        spellings = content, content.strip(), content.lstrip(), content.rstrip()
        shown = next((s for s in spellings if text.endswith(glue + s, 0, end)), None)
        if shown is None:
            return None
        if number in learnt:
            spans.append((end - len(shown) - layout.learnt[0], end + margin))
        end, margin = end - len(shown) - len(glue), layout.learnt[1]
    return Rendered(text, spans[::-1], len(messages))
