"""Puts a record's columns together as one conversation, and decides which turns are learnt."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat.null_arguments import without_filled
from lengthwise.transforms.fields.messages import THOUGHT_KEYS, Message, parsed, without_nulls

Column = list[Message] | str
"""A column holds messages, or the plain text of one."""

_SYSTEM_COLUMNS = ("system", "system_prompt")
_WEIGHT_KEYS = (
    *("weight", "loss_weight", "train", "training", "trainable", "learn"),
    *("loss", "loss_mask", "step_loss_mask", "masked"),
)
CONTENT_VARIABLES = ("tools", "documents")
"""These variables are a part of the record. The others are options of the template."""
_RESERVED_VARIABLES = ("messages", "add_generation_prompt", "_generation")


class Conversation(NamedTuple):
    messages: list[Message]
    """A message's thought is under `reasoning_content`, and a call's arguments are an object."""
    variables: dict[str, Any]
    """The template gets these beside the messages. Any `tools` and `documents` are among them."""
    learnt: list[int]
    """These are the numbers of the assistant's messages that are in the loss."""
    learns_context: bool = False
    """If this is true, so is all else but the assistant's other messages."""
    is_labelled: bool = False
    """If this is true, a label describes the whole conversation, so it is one example."""
    keeps_empty_thoughts: bool = False
    """If this is true, every turn has its empty thought, even if only one turn is learnt."""


def joined(columns: Mapping[str, Column]) -> tuple[list[Message], int]:
    """Returns the messages of the columns, and how many of them come before the last column's.

    A text in the last column is the assistant's. The texts before it make up a user's turn, unless
    a column's name says that it is the system prompt.
    """
    messages: list[Message] = []
    *earlier, (_, last) = columns.items()
    follows_text = False
    for name, column in earlier:
        if isinstance(column, list):
            messages, follows_text = messages + column, False
        elif column.strip() and name.lower() in _SYSTEM_COLUMNS:
            messages.append({"role": "system", "content": column})
        elif column.strip() and follows_text:
            messages[-1]["content"] += f"\n\n{column}"
        elif column.strip():
            messages, follows_text = [*messages, {"role": "user", "content": column}], True
    if isinstance(last, str):
        last = [{"role": "assistant", "content": last}] * bool(last.strip())
    if not (messages or last):
        raise InputError("it is empty")
    if not last:
        return messages, len(messages)
    if not messages:
        return last, 0
    # Many datasets repeat the prompt in the answer's column, which then has the whole conversation.
    said = [(message["role"], message["content"].strip()) for message in messages]
    again = [(message["role"], message["content"].strip()) for message in last]
    if again[: len(said)] == said:
        return last, len(said)
    if follows_text and last[0]["role"] in ("system", "user"):
        if said[-1] not in again:
            raise InputError("its prompt is not among the user's messages in the last column")
        return messages[:-1] + last, len(said) + again.index(said[-1])
    return messages + last, len(messages)


def with_history(messages: list[Message], prompt: int, history: Any) -> tuple[list[Message], int]:
    """Puts earlier pairs of a question and its answer, as Alpaca's layout has them, in front."""
    pairs = parsed(history, "`history`") or []
    if not isinstance(pairs, list) or not all(
        isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs
    ):
        raise InputError("its `history` is not a list of pairs of a question and its answer")
    earlier = [
        {"role": role, "content": text}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    at = int(messages[0]["role"] in ("system", "developer"))
    return messages[:at] + earlier + messages[at:], prompt + len(earlier)


def conversation_of(
    messages: Sequence[Message],
    settings: Mapping[str, Any],
    prompt: int,
    train_on: str | None,
    *,
    is_columnar: bool = False,
) -> Conversation:
    """Takes the record's `settings` by column. The first `prompt` messages are only context.
    `is_columnar` says that the record is from a Parquet or an Arrow file."""
    weights = [_weight(message, number) for number, message in enumerate(messages, 1)]
    turns = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    if train_on is None:
        for number, message in enumerate(messages):
            if weights[number] and message["role"] != "assistant":
                raise InputError(
                    f"message {number + 1} is marked for training but is not the assistant's: "
                    "--train-on all learns every message, and --train-on assistant does not"
                )
        turns = [number for number in turns if number >= prompt or weights[number]]
    learnt = [n for n in (turns[-1:] if train_on == "last" else turns) if weights[n] is not False]
    system = _system_messages(messages, settings)
    standard = [_standard(message, number) for number, message in enumerate(messages, 1)]
    variables = _variables(settings)
    without_filled(messages, standard, variables.get("tools", ()), is_columnar=is_columnar)
    return Conversation(
        system + standard,
        variables,
        [len(system) + number for number in learnt],
        train_on == "all",
    )


def _weight(message: Message, number: int) -> bool | None:
    """Returns whether a message says that it is learnt, or None if it does not say."""
    if len(message) == 2:
        return None
    if message.get("train_detail") or isinstance(message.get("mask"), int):
        key = "train_detail" if message.get("train_detail") else "mask"
        raise InputError(f"message {number} has a `{key}`; only a `weight` can say what is learnt")
    verdicts = {False} if message.get("label") is False else set()
    for key in (key for key in _WEIGHT_KEYS if key in message):
        if message[key] not in (0, 1):
            raise InputError(
                f"message {number} has the {key} {str(message[key])[:20]!r}, "
                "but a loss mask can hold only 0 or 1"
            )
        verdicts.add(bool(message[key]) != (key == "masked"))
    if len(verdicts) > 1:
        raise InputError(f"the weights of message {number} contradict each other")
    return verdicts.pop() if verdicts else None


def _system_messages(messages: Sequence[Message], settings: Mapping[str, Any]) -> list[Message]:
    """Returns the message that a column adds at the start, if the conversation lacks it."""
    prompts = [settings[name] for name in _SYSTEM_COLUMNS if name in settings]
    if not all(isinstance(prompt, str) for prompt in prompts):
        raise InputError("its `system` column is not text")
    has_own = messages[0]["role"] in ("system", "developer")
    if prompts and len({p.strip() for p in prompts + [messages[0]["content"]] * has_own}) > 1:
        raise InputError("it has two different system prompts")
    return [] if has_own else [{"role": "system", "content": prompt} for prompt in prompts[:1]]


def _variables(settings: Mapping[str, Any]) -> dict[str, Any]:
    variables = parsed(settings.get("chat_template_kwargs"), "`chat_template_kwargs`") or {}
    if not isinstance(variables, dict) or variables.keys() & _RESERVED_VARIABLES:
        raise InputError("its `chat_template_kwargs` is not an object of the template's options")
    variables = {key: value for key, value in variables.items() if value is not None}
    given = variables.pop("tools", None) or settings.get("tools") or settings.get("functions")
    if tools := _objects(given, "`tools`"):
        # In a JSON schema, any other null is one that Arrow filled in from another record's tools.
        variables["tools"] = without_nulls(tools, ("default", "const"))
    given = variables.pop("documents", None) or settings.get("documents")
    if documents := _objects(given, "`documents`"):
        variables["documents"] = documents
    return variables


def _objects(value: Any, name: str) -> list[dict[str, Any]]:
    """Reads one object or a list of them. The list and each object may be given as JSON."""
    value = parsed(value or [], name) or []
    items = [parsed(item, name) for item in (value if isinstance(value, list) else [value])]
    if not all(isinstance(item, dict) for item in items):
        raise InputError(f"{name} is not a list of objects")
    return items


def _standard(given: Message, number: int) -> Message:
    if len(given) == 2:
        return given
    dropped = (*_WEIGHT_KEYS, *THOUGHT_KEYS, "tool_calls")
    message = {key: value for key, value in given.items() if key not in dropped}
    if thoughts := [given[key] for key in THOUGHT_KEYS if given.get(key)]:
        if any(not isinstance(thought, str) or thought != thoughts[0] for thought in thoughts):
            raise InputError(f"the thought of message {number} is not one text")
        message |= {"reasoning_content": thoughts[0]} if thoughts[0].strip() else {}
    if calls := _objects(given.get("tool_calls"), f"the `tool_calls` of message {number}"):
        message["tool_calls"] = [_call(call, number) for call in calls]
    return message


def _call(call: dict[str, Any], number: int) -> dict[str, Any]:
    function = call.get("function") or call
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError(f"a tool call of message {number} has no name")
    function = dict(function)
    given = function.get("arguments") or function.pop("parameters", None) or {}
    function["arguments"] = parsed(given, f"the `arguments` of message {number}")
    if not isinstance(function["arguments"], dict):
        raise InputError(f"the `arguments` of message {number} are not an object")
    return call | {"function": function} if call.get("function") else function


NO_PROMPT = (
    "it has no `prompt`, and `chosen` and `rejected` do not start alike; "
    "if the prompt is in another column, give --derive 'prompt={{COLUMN}}'"
)


def prompt_size(chosen: Sequence[Message], rejected: Sequence[Message]) -> int:
    """Returns the number of messages that both sides start with, leaving each at least one."""
    pairs = zip(chosen, rejected, strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    if not any(message["role"] == "user" for message in chosen[:shared]):
        raise InputError(NO_PROMPT)
    return min(shared, len(chosen) - 1, len(rejected) - 1)
