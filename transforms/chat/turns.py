"""Finds what the model has to write in each turn, in the context that it has when it is served.

A turn is what follows the generation prompt, when the conversation is rendered up to that turn.
It is learnt within a longer rendering if that starts with the same text. A template that rewrites
earlier turns, as Qwen3's does with thoughts, therefore gives several examples.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat.conversation import Conversation
from lengthwise.transforms.chat.forms import Renderer
from lengthwise.transforms.chat.markers import TurnMarkers, shared_start
from lengthwise.transforms.chat.template import ALIAS, Span
from lengthwise.transforms.formats.limits import RECORD_BYTES
from lengthwise.transforms.tokenizers.cuts import LONGEST_RUN

_ANCHOR = "ZqAnchorqZ"
_RENDERED_MESSAGES = 100_000
"""Rendering up to each turn takes quadratic time. This allows about 300 exchanges."""
_ONLY_LAST = "--train-on last learns only the last turn"


class TooLongError(InputError):
    """A conversation is too long, in whatever form the template gets it."""


class Rendered(NamedTuple):
    text: str
    spans: list[Span]
    """The characters in these spans are in the loss."""
    messages: int
    """The text shows this many of the conversation's first messages."""


class Turn(NamedTuple):
    text: str
    """This is the conversation up to the end of the turn."""
    spans: list[Span]
    whole: str
    """This is the text of an example that ends with the turn."""


def whole_text(renderer: Renderer, conversation: Conversation) -> str:
    text = renderer.text(conversation.messages, conversation.variables)
    check_length(text)
    return text


def check_length(text: str) -> None:
    if len(text) > LONGEST_RUN // 4 and len(text.encode()) > LONGEST_RUN:  # It is tokenized whole.
        raise TooLongError(f"it is longer than the limit of {LONGEST_RUN >> 20} MiB")


def examples_of(
    renderer: Renderer,
    markers: TurnMarkers,
    conversation: Conversation,
    found: Mapping[int, list[Span]] = {},
) -> list[Rendered]:
    """Returns examples in which each learnt turn is once. The whole conversation's is the last.

    `found` gives a turn the spans of earlier ones, which are known to be in its own text. A
    labelled conversation learns only the turns after the last one that is rewritten.
    """
    examples = [Rendered(whole_text(renderer, conversation), [], len(conversation.messages))]
    if sum(conversation.learnt) > _RENDERED_MESSAGES and not conversation.is_labelled:
        raise TooLongError(
            f"the template needs a rendering of its own for each of {len(conversation.learnt):,} "
            f"turns, which takes too long; {_ONLY_LAST}"
        )
    size = 0
    for number in reversed(conversation.learnt):
        turn, earlier = turn_of(renderer, markers, conversation, number), found.get(number, [])
        if (spans := spans_within(examples[-1].text, turn, markers)) is not None:
            examples[-1].spans[:0] = earlier + spans
            continue
        is_whole = number + 1 == len(conversation.messages)
        if conversation.is_labelled and not is_whole:
            break
        spans = [(start, min(end, len(turn.whole))) for start, end in turn.spans]
        examples[0 if is_whole else len(examples) :] = [
            Rendered(turn.whole, earlier + spans, number + 1)
        ]
        if (size := size + len(turn.whole)) > RECORD_BYTES:
            raise TooLongError(
                "the template rewrites its turns, so each needs an example of its own, and those "
                f"exceed {RECORD_BYTES >> 20} MiB; {_ONLY_LAST}"
            )
    return examples[::-1]


def spans_within(text: str, turn: Turn, markers: TurnMarkers) -> list[Span] | None:
    """Returns the turn's spans in a longer text, or None if that text shows it in another way."""
    if text.startswith(turn.text):
        return turn.spans
    if markers.closing is None or not turn.text.endswith(markers.last_closing):
        return None
    closed = turn.text.removesuffix(markers.last_closing) + markers.closing
    if markers.stop or not text.startswith(closed):
        return None
    is_to_end = turn.spans[-1][1] > len(turn.text) - len(markers.last_closing)
    cut = [(start, min(end, len(closed))) for start, end in turn.spans if start < len(closed)]
    return [*cut[:-1], (cut[-1][0], len(closed))] if is_to_end else cut


def turn_of(
    renderer: Renderer, markers: TurnMarkers, conversation: Conversation, number: int
) -> Turn:
    messages, variables = conversation.messages[: number + 1], conversation.variables
    message, own = messages[-1], renderer.text(messages, variables)
    prompt = _prompt(renderer, conversation, number)
    start = own_start = shared_start(prompt, own)
    if not markers.prompt.endswith(prompt[start:]):
        start, own_start = _starts_after_rewriting(renderer, conversation, number, prompt, own)
    whole = prompt[:start] + own[own_start:]
    text, unmatched = whole.removesuffix(markers.trailer), prompt[start:]
    tags = (
        renderer.template.tags(own, *renderer.formed(messages, variables)) if markers.tagged else []
    )
    spans = [(a + start - own_start, b + start - own_start) for a, b in tags if b > own_start]
    if len(text) <= start or (markers.tagged and not spans):
        raise InputError(f"the template leaves out message {number + 1}")
    stop = markers.stop_after_call if "tool_calls" in message else markers.stop
    text += stop
    if spans:  # Tags often leave out the end-of-turn token.
        closing = re.match(rf"\s*{ALIAS.pattern}|\s*\S+", text[spans[-1][1] :])
        spans[-1] = spans[-1][0], spans[-1][1] + len(closing[0] if closing else "")
    else:
        opened = renderer.template.aliased("<think>")
        if unmatched.isspace() and prompt.endswith(opened + unmatched):
            start -= len(opened)  # The turn does not go on with the thought that the prompt opens.
        elif text.startswith(markers.header, start) and not prompt.endswith(markers.header):
            start += len(markers.header)
        if prompt.endswith(f"{opened}\n") and text.startswith("\n", start):
            start += 1  # The two line feeds are one token, most of which is the prompt's.
        spans = [(start, len(text.rstrip(" ")))]
    # A marker that is no special token cannot stop the model, so it is not added.
    return Turn(text, spans, text if ALIAS.search(stop) else whole)


def _prompt(renderer: Renderer, conversation: Conversation, number: int) -> str:
    try:
        return renderer.text(conversation.messages[:number], conversation.variables, prompt=True)
    except InputError:
        if number:
            raise
        raise InputError("it starts with the assistant, and the template needs a prompt") from None


def _starts_after_rewriting(
    renderer: Renderer, conversation: Conversation, number: int, prompt: str, own: str
) -> tuple[int, int]:
    """Returns where the turn starts in its prompt and in its `own` rendering, if their earlier
    messages differ. gpt-oss's template drops earlier thoughts as soon as it sees the answer."""
    messages = conversation.messages[: number + 1]
    if number:
        messages[-2] = messages[-2] | {"content": messages[-2]["content"] + _ANCHOR}
    prompt_tail, own_tail = (
        renderer.text(shown, conversation.variables, is_prompt).partition(_ANCHOR)[2]
        for shown, is_prompt in ((messages[:-1], True), (messages, False))
    )
    shared = shared_start(prompt_tail, own_tail)
    if not (shared and prompt.endswith(prompt_tail) and own.endswith(own_tail)):
        raise InputError(f"the prompt for message {number + 1} is not how its text starts")
    return len(prompt) - len(prompt_tail) + shared, len(own) - len(own_tail) + shared
