"""Templates want thoughts, tool calls and even plain content in different forms."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat.empty_thoughts import EmptyThought
from lengthwise.transforms.chat.template import INVISIBLE, ChatTemplate, Variables
from lengthwise.transforms.fields.messages import THOUGHT_KEYS, Message

_INLINE_THOUGHT = re.compile(r"\s*<think>\s*(.*?)\s*</think>\s*(.*)", re.DOTALL)
_THINKING = {"enable_thinking": True, "thinking": True}


class CallForm(NamedTuple):
    wrapped: bool = False
    """Each tool and each call is under the key `function`, as in OpenAI's interface."""
    json_arguments: bool = False
    null_content: bool = False
    """A message with calls and no text has None for its content."""


CALL_FORMS = (
    CallForm(),
    CallForm(wrapped=True),
    CallForm(wrapped=True, json_arguments=True),
    CallForm(wrapped=True, json_arguments=True, null_content=True),
    CallForm(wrapped=True, null_content=True),
)
"""A conversation with tools is tried in each of these forms, until the template shows all of it."""


class Renderer:
    """A renderer gives messages to a template in the form that probing has shown it to take."""

    def __init__(
        self, template: ChatTemplate, call_form: CallForm, empty_thought: EmptyThought | None = None
    ) -> None:
        """It keeps the `empty_thought` in every turn, if one is given."""
        self.template, self._call_form = template, call_form
        self._empty_thought = empty_thought
        self._in_parts = self._inlines_thoughts = self._extracts_thoughts = False
        self._hides_last_thought = False
        if "Answer" not in self._probe({"content": "Answer"}):
            self._in_parts = True  # Unless that is no better either.
            self._in_parts = "Answer" in self._probe({"content": "Answer"})
        by_key = self._probe({"content": "Answer", "reasoning_content": "Thought"})
        inline = self._probe({"content": "<think>\nThought\n</think>\n\nAnswer"})
        end = template.aliased("</think>")
        if "Thought" in by_key:
            self._extracts_thoughts = "Thought" not in inline or (
                inline.count(end) != by_key.count(end)
            )
        else:
            self._inlines_thoughts = "<think>" in template.source
            # DeepSeek-R1's prompt opens a thought, but its template cuts off any that it can find.
            opens = self._probe().rstrip().endswith(template.aliased("<think>"))
            self._hides_last_thought = opens and "Thought" not in inline

    def text(self, messages: Sequence[Message], variables: Variables, prompt: bool = False) -> str:
        text = self.template.text(*self.formed(messages, variables), prompt)
        return self._empty_thought.kept(text, messages, prompt) if self._empty_thought else text

    def formed(
        self, messages: Sequence[Message], variables: Variables
    ) -> tuple[list[Message], Variables]:
        if self._call_form.wrapped and variables.get("tools"):
            variables = {**variables, "tools": list(map(_wrapped, variables["tools"]))}
        formed = list(map(self._message, messages))
        if self._hides_last_thought and formed and (text := formed[-1]["content"]):
            hidden = text.replace("</think>", f"</{INVISIBLE}think>")
            formed[-1] = formed[-1] | {"content": hidden}
        return formed, variables

    def _message(self, message: Message) -> Message:
        content = message["content"]
        if message["role"] == "assistant" and (len(message) > 2 or "</think>" in content):
            message = self._with_thought(message)
            if "tool_calls" in message:
                message["tool_calls"] = list(self._calls(message["tool_calls"]))
                if self._call_form.null_content and not message["content"]:
                    return message | {"content": None}
        if self._in_parts:
            return message | {"content": [{"type": "text", "text": message["content"]}]}
        return message

    def _with_thought(self, given: Message) -> Message:
        message = dict(given)
        thought = message.pop("reasoning_content", None)
        inline = _INLINE_THOUGHT.fullmatch(message["content"])
        if inline and self._extracts_thoughts and not thought:
            thought, message["content"] = inline.groups()
        if thought and self._inlines_thoughts:
            message["content"] = f"<think>\n{thought}\n</think>\n\n{message['content']}"
        elif thought:
            message |= dict.fromkeys(THOUGHT_KEYS, thought)
        return message

    def _calls(self, calls: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for call in map(_wrapped, calls) if self._call_form.wrapped else calls:
            if self._call_form.json_arguments:
                arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
                yield call | {"function": call["function"] | {"arguments": arguments}}
            else:
                yield call

    def _probe(self, *answers: Message) -> str:
        """Renders a question with its answer, or else with the generation prompt."""
        messages = [{"role": "user", "content": "Question"}]
        messages += [{"role": "assistant"} | answer for answer in answers]
        try:
            return self.text(messages, _THINKING if answers else {}, prompt=not answers)
        except InputError:
            return ""


def _wrapped(item: dict[str, Any]) -> dict[str, Any]:
    if "function" in item:
        return {"type": "function"} | item
    function = {key: value for key, value in item.items() if key not in ("id", "type")}
    return {"type": "function", "function": function} | {k: item[k] for k in item.keys() & {"id"}}
