"""Finds the turns of a long conversation in linear time, whatever tools and thoughts it has.

Rendering a conversation up to each of its turns takes quadratic time. Here only the first and the
last turn are found in that way. Each other turn is found in an excerpt, which has the system
prompt, the last question, the turn and what follows up to the next one. The excerpts' texts must
then spell the whole rendering between the first turn and the last, character for character.
"""

from collections.abc import Iterator
from itertools import accumulate, groupby, pairwise, takewhile

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat.conversation import Conversation
from lengthwise.transforms.chat.forms import Renderer
from lengthwise.transforms.chat.markers import TurnMarkers
from lengthwise.transforms.chat.template import Span
from lengthwise.transforms.chat.turns import Rendered, examples_of, spans_within, turn_of
from lengthwise.transforms.fields.messages import Message

_FEW_TURNS = 16
"""Up to this many turns, rendering the start of the conversation for each of them is quicker."""


def examples(
    renderer: Renderer, markers: TurnMarkers, conversation: Conversation
) -> list[Rendered]:
    """Returns what `examples_of` does. If the conversation is not one example, the many turns that
    follow one question may still be."""
    if whole := _example_of(renderer, markers, conversation):
        return [whole]
    messages, learnt, found = conversation.messages, list[int](), {}
    questions = list(accumulate(message["role"] == "user" for message in messages))
    runs = [list(run) for _, run in groupby(conversation.learnt, questions.__getitem__)]
    for run in runs:
        start = conversation._replace(messages=messages[: run[-1] + 1], learnt=run)
        if runs[1:] and (example := _example_of(renderer, markers, start)):
            own = turn_of(renderer, markers, start, run[-1]).spans
            found[run[-1]] = example.spans[: -len(own)]
        learnt += run[-1:] if run[-1] in found else run
    return examples_of(renderer, markers, conversation._replace(learnt=learnt), found)


def _example_of(
    renderer: Renderer, markers: TurnMarkers, conversation: Conversation
) -> Rendered | None:
    """Returns None if the conversation is short, or if its excerpts do not make up one example."""
    learnt = conversation.learnt
    if len(learnt) <= _FEW_TURNS:
        return None
    try:
        *others, whole = examples_of(renderer, markers, conversation._replace(learnt=learnt[-1:]))
        first = turn_of(renderer, markers, conversation, learnt[0])
        if others or not whole.spans or not spans_within(whole.text, first, markers):
            return None
        at, spans, wanted = first.spans[0][0], list[Span](), set(learnt)
        for number, excerpt in _excerpts(conversation):
            turn, following = (turn_of(renderer, markers, excerpt, n) for n in excerpt.learnt)
            own, start = spans_within(following.text, turn, markers), turn.spans[0][0]
            text = following.text[start : following.spans[0][0]]
            if not own or not whole.text.startswith(text, at):
                return None
            spans += [(at + a - start, at + b - start) for a, b in own if number in wanted]
            at += len(text)
    except InputError:  # The template may refuse an excerpt, and yet take the whole.
        return None
    return whole._replace(spans=spans + whole.spans) if at == whole.spans[0][0] else None


def _excerpts(conversation: Conversation) -> Iterator[tuple[int, Conversation]]:
    """Yields the number and the excerpt of each turn from the first learnt one to before the last.

    An excerpt learns that turn and the next.
    """
    messages, learnt = conversation.messages, conversation.learnt
    system = list(takewhile(lambda message: message["role"] == "system", messages))
    turns = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    question, before = list[Message](), 0
    for turn, following in pairwise(turns):
        question = [m for m in messages[before:turn] if m["role"] == "user"][-1:] or question
        before = turn
        if learnt[0] <= turn < learnt[-1]:
            shown = [*system, *question, *messages[turn : following + 1]]
            places = [len(system) + len(question), len(shown) - 1]
            yield turn, conversation._replace(messages=shown, learnt=places)
