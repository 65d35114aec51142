"""What cleaning reads of a record: its texts, and the sides in which near-duplicates agree."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.dataset.format.schema import EMBEDDING
from lengthwise.transforms.fields.conversations import Chat, Setting
from lengthwise.transforms.fields.field import Field, inputs_of, inputs_with_words
from lengthwise.transforms.fields.labels import Tags
from lengthwise.transforms.fields.messages import THOUGHT_KEYS, Message
from lengthwise.transforms.fields.texts import Join
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.tasks.recipe import Recipe

SYSTEM_ROLES = ("system", "developer")
SYSTEM_COLUMNS = ("system", "system_prompt")

_SPACE = pa.scalar(b" ", pa.large_binary())


def texts_in(columns: pa.RecordBatch, fields: Sequence[Field]) -> Iterator[pa.Array]:
    """Yields each column of text. A conversation is all that its messages say, think and call."""
    for field in (*inputs_with_words(fields), *_settings(fields)):
        column = columns[field.name]
        if field.is_json:
            column = _column([_text_of(value, field) for value in _values(column)])
        yield column


def sides_of(columns: pa.RecordBatch, recipe: Recipe) -> list[pa.Array]:
    """Returns columns of text. Two records are near-duplicates only if they are alike in each.

    The first is the whole record. Each target is one. If a record has several inputs, another
    leaves out the longest, since a shared context would hide that two questions differ.
    """
    fields = recipe.fields
    sequences = [field for field in fields if field.is_sequence and inputs_with_words([field])]
    tags = [pc.binary_join(columns[f.name], _SPACE) for f in fields if isinstance(f, Tags)]
    if chats := [field for field in sequences if isinstance(field, Chat)]:
        others = [field for field in sequences if not isinstance(field, Chat)]
        whole, *sides = _sides_of_chats(columns, chats, recipe.spec)
        texts = list(texts_in(columns, others))
        return [_joined([whole, *texts]), *sides, *texts]
    texts_by_name = {field.name: columns[field.name] for field in inputs_with_words(fields)}
    whole = _joined(list(texts_by_name.values()))
    names = [field.parts[-1].name for field in sequences if isinstance(field, Join)]
    if recipe.task.name == EMBEDDING:
        names = list(texts_by_name)
    elif not names and len(sequences) > 1:
        names = [inputs_with_words(sequences[-1:])[-1].name]
    targets = [texts_by_name.pop(name) for name in dict.fromkeys(names)]
    if sum(field.compared for field in sequences) == len(targets) == 2:
        targets = _after_their_prompt(*targets)
    inputs = list(texts_by_name.values())
    rest = [_joined([*_without_longest(inputs), *targets])] if len(inputs) > 1 else []
    return [whole, *rest, *targets, *tags]


def values_of(columns: pa.RecordBatch, recipe: Recipe) -> list[pa.Array]:
    """Returns the columns without words, such as labels, which near-duplicates have in common."""
    fields, targets = recipe.fields, recipe.task.targets
    read = [field for field in inputs_of(fields) if field not in inputs_with_words(fields)]
    return [
        columns[field.name]
        for field in read
        if not isinstance(field, Tags) and (field.is_learnt_from or field in targets)
    ]


def _sides_of_chats(columns: pa.RecordBatch, chats: Sequence[Field], spec: Spec) -> list[pa.Array]:
    """Returns the whole, all but the system prompt and the longest input, and each target."""
    settings = [
        [_text_of(value, field) for value in _values(columns[field.name])]
        for field in _settings(chats)
    ]
    by_field = [_turns_of(columns, field, spec) for field in chats]
    rows = []
    for row, sides in enumerate(zip(*by_field, strict=True)):
        system, inputs, _ = sides[0]
        targets = [" ".join(learnt) for _, _, learnt in sides]
        whole = [*(column[row] for column in settings), *system, *inputs, *targets]
        if len(inputs) > 1:
            inputs.remove(max(inputs, key=len))
        rows.append((" ".join(whole), " ".join([*inputs, *targets]), *targets))
    return [_column([row[side] for row in rows]) for side in range(2 + len(chats))]


def _turns_of(
    columns: pa.RecordBatch, field: Field, spec: Spec
) -> Iterator[tuple[list[str], list[str], list[str]]]:
    """Yields the texts of each conversation's system prompts, other inputs, and learnt turns."""
    parts = field.parts or (field,)
    roles = ["system" if part.name.lower() in SYSTEM_COLUMNS else "user" for part in parts[:-1]]
    for values in zip(*(_values(columns[part.name]) for part in parts), strict=True):
        by_part = [
            [{"role": role, "content": value}] if isinstance(value, str) else value
            for role, value in zip([*roles, "assistant"], values, strict=True)
        ]
        messages = [message for part in by_part for message in part]
        learnt = [
            at
            for at in range(len(messages) - len(by_part[-1]), len(messages))
            if messages[at]["role"] == "assistant" and messages[at].get("weight", 1)
        ]
        targets = set(learnt[-1:] if field.compared or spec.train_on == "last" else learnt)
        system, inputs, answers = list[str](), list[str](), list[str]()
        for at, message in enumerate(messages):
            others = system if message["role"] in SYSTEM_ROLES else inputs
            (answers if at in targets else others).append(_said(message))
        yield system, inputs, answers


def _settings(fields: Sequence[Field]) -> list[Field]:
    return [
        f for f in inputs_of([f for f in fields if isinstance(f, Chat)]) if isinstance(f, Setting)
    ]


def _values(column: pa.Array) -> list[Any]:
    return [orjson.loads(value) if value else "" for value in column.to_pylist()]


def _text_of(value: Any, field: Field) -> str:
    if isinstance(field, Setting):
        return " ".join(_leaves(value))
    return value if isinstance(value, str) else " ".join(map(_said, value))


def _said(message: Message) -> str:
    if len(message) == 2:
        return str(message["content"])
    thoughts = dict.fromkeys(str(message[key]) for key in THOUGHT_KEYS if message.get(key))
    return " ".join(
        [*thoughts, message["content"], *_leaves(message.get("tool_calls"), calls=True)]
    )


def _leaves(value: Any, *, calls: bool = False) -> Iterator[str]:
    """Yields the keys and values of JSON, which may be spelt in a string, but not a call's id."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(orjson.JSONDecodeError):
            value = orjson.loads(value)
    if isinstance(value, dict):
        for key, item in value.items():
            if not (calls and key == "id") and item is not None:
                yield key
                yield from _leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, calls=calls)
    elif value is not None:
        yield str(value)


def _after_their_prompt(chosen: pa.Array, rejected: pa.Array) -> list[pa.Array]:
    """Takes off the words that both sides of a preference pair start with."""
    pairs = list(zip(chosen.to_pylist(), rejected.to_pylist(), strict=True))
    starts = [os.path.commonprefix(pair).rfind(b" ") + 1 for pair in pairs]  # noqa: RUF071
    return [
        _column([pair[side][start:] for pair, start in zip(pairs, starts, strict=True)])
        for side in (0, 1)
    ]


def _without_longest(texts: Sequence[pa.Array]) -> list[pa.Array]:
    longest = np.argmax([pc.binary_length(text).to_numpy() for text in texts], axis=0)
    return [pc.if_else(longest == at, _SPACE, text) for at, text in enumerate(texts)]


def _joined(texts: Sequence[pa.Array]) -> pa.Array:
    return pc.binary_join_element_wise(*texts, _SPACE) if len(texts) > 1 else texts[0]


def _column(texts: Sequence[str | bytes]) -> pa.Array:
    return pa.array(texts, pa.large_binary())
