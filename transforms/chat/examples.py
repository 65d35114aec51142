"""Turns a conversation into the texts of its examples, with the spans that are in the loss."""

from contextlib import suppress
from functools import lru_cache, partial

import orjson

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat import completeness, excerpts, plain
from lengthwise.transforms.chat.conversation import CONTENT_VARIABLES, Conversation
from lengthwise.transforms.chat.empty_thoughts import EmptyThought, empty_thought_of
from lengthwise.transforms.chat.forms import CALL_FORMS, CallForm, Renderer
from lengthwise.transforms.chat.markers import TurnMarkers, markers_of, probe_messages
from lengthwise.transforms.chat.sandbox import LimitError
from lengthwise.transforms.chat.template import ChatTemplate
from lengthwise.transforms.chat.turns import (
    Rendered,
    TooLongError,
    check_length,
    examples_of,
    whole_text,
)

_ANOTHER = "Give another with --chat-template."


class ExampleMaker:
    def __init__(self, template: ChatTemplate) -> None:
        """Raises `InputError` for a template whose turns cannot be masked correctly."""
        self._template = template
        self._renderer = lru_cache(partial(Renderer, template))
        self._markers = lru_cache(self._find_markers)
        self._layout = lru_cache(self._find_layout)
        self._empty_thought = lru_cache(self._find_empty_thought)
        try:
            self(Conversation(probe_messages(2), {}, [1, 3]))
        except InputError as error:
            raise InputError(
                f"The chat template cannot be masked correctly: {error}. {_ANOTHER}"
            ) from error
        except LimitError as error:
            raise InputError(f"The chat template {error}. {_ANOTHER}") from None

    def __call__(self, given: Conversation) -> list[Rendered]:
        """Returns the examples, the last of which shows the whole conversation but may learn
        nothing. Raises `InputError`, with a clause, for a faulty conversation, or `LimitError`."""
        conversation, errors = self._template.escaped(given), []
        check_length("".join(message["content"] for message in given.messages))
        options = {k: v for k, v in conversation.variables.items() if k not in CONTENT_VARIABLES}
        key = orjson.dumps(options, default=str)
        thought = self._empty_thought(key) if _keeps_empty_thoughts(given) else None
        has_tools = "tools" in given.variables or any("tool_calls" in m for m in given.messages)
        for form in CALL_FORMS if has_tools else CALL_FORMS[:1]:
            renderer = self._renderer(form, thought)
            try:
                examples = self._examples(renderer, conversation, key, thought)
            except TooLongError:
                raise
            except InputError as error:
                errors.append(error)
                continue
            if conversation != given:
                escaped, unescaped = (whole_text(renderer, c) for c in (conversation, given))
                if self._template.aliased(escaped) != unescaped:
                    raise InputError("the template acts on a special token that a message spells")
            return examples
        raise next((error for error in errors if "leaves out" in str(error)), errors[0])

    def _examples(
        self,
        renderer: Renderer,
        conversation: Conversation,
        key: bytes,
        thought: EmptyThought | None,
    ) -> list[Rendered]:
        markers = self._markers(key, thought)
        if conversation.learns_context:
            return [self._whole(renderer, markers, conversation)]
        is_complete, layout = False, None
        if plain.is_plain(conversation):
            with suppress(InputError):  # The conversation's own check then names the message.
                layout = self._layout(key, thought, conversation.messages[0]["role"] == "system")
                is_complete = True
        if layout and (example := plain.example_of(renderer, layout, conversation)):
            return [example]
        examples = excerpts.examples(renderer, markers, conversation)
        if layout or not is_complete:
            counts = [example.messages for example in examples if example.spans]
            if conversation.is_labelled:  # It is judged as it is served, without earlier thoughts.
                conversation = conversation._replace(learnt=conversation.learnt[-1:])
            completeness.check(renderer, conversation, counts or [len(conversation.messages)])
        return examples

    def _whole(
        self, renderer: Renderer, markers: TurnMarkers, conversation: Conversation
    ) -> Rendered:
        """Returns one example that learns all but the assistant's turns with a weight of 0."""
        messages = conversation.messages
        completeness.check(renderer, conversation, [len(messages)])
        turns = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
        unlearnt = sorted(set(turns) - set(conversation.learnt))
        last = [number for number in conversation.learnt if number + 1 == len(messages)]
        *others, whole = examples_of(
            renderer, markers, conversation._replace(learnt=unlearnt + last, is_labelled=False)
        )
        if others:
            raise InputError(
                "the template rewrites a turn with a weight of 0, so --train-on all cannot skip it"
            )
        final = examples_of(renderer, markers, conversation._replace(learnt=last))[-1].spans
        edges = [0, *(edge for span in whole.spans if span not in final for edge in span)]
        ends = [*edges[1::2], len(whole.text)]
        return whole._replace(spans=list(zip(edges[::2], ends, strict=True)))

    def _find_markers(self, options: bytes, thought: EmptyThought | None) -> TurnMarkers:
        return markers_of(self._renderer(CallForm(), thought), orjson.loads(options))

    def _find_layout(
        self, options: bytes, thought: EmptyThought | None, has_system: bool
    ) -> plain.Layout | None:
        renderer, markers = self._renderer(CallForm(), thought), self._markers(options, thought)
        return plain.layout_of(renderer, markers, orjson.loads(options), has_system=has_system)

    def _find_empty_thought(self, options: bytes) -> EmptyThought | None:
        if self._markers(options, None).tagged:  # Such a template was written for training.
            return None
        probe = self._renderer(CallForm(), None).text(probe_messages(2), orjson.loads(options))
        return empty_thought_of(self._template, probe)


def _keeps_empty_thoughts(conversation: Conversation) -> bool:
    """A conversation that is one example anyway stays as the template renders it. A lone turn at
    the end has its empty thought either way, and is found more quickly if that is kept."""
    if conversation.learns_context or conversation.is_labelled:
        return False
    turns = [n for n, message in enumerate(conversation.messages) if message["role"] == "assistant"]
    has_several = conversation.keeps_empty_thoughts or len(conversation.learnt) > 1
    return has_several or turns == [len(conversation.messages) - 1]
