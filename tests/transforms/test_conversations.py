"""Each way of writing a conversation gives the messages of the plainest way."""

import json

import numpy as np
import pytest
from chats import messages

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat.conversation import conversation_of, joined, prompt_size
from lengthwise.transforms.fields.messages import messages_of

ASK, SAY = messages([("user", "It's a b"), ("assistant", "c")])
SYSTEM = {"role": "system", "content": "s"}
FUNCTION = {"name": "f", "arguments": {"x": 1}}
CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "function": FUNCTION}],
}
RESULT = {"role": "tool", "content": '{"y": 2}'}


def read(given, train_on=None, **settings):
    return conversation_of(messages_of(given), settings, 0, train_on)


def parts(key, kind="text"):
    return [ASK | {"content": [{"type": kind, key: text} for text in ("It's a", " b")]}, SAY]


@pytest.mark.parametrize(
    "given",
    [
        [{"from": "human", "value": ASK["content"], "weight": None}, {"from": "gpt", "value": "c"}],
        json.dumps([ASK, SAY]),
        repr([ASK, SAY]),
        str(np.array([ASK, SAY], object)),
        [json.dumps(ASK), json.dumps(SAY)],
        parts("text"),
        parts("value"),
        parts("text", "input_text"),
        [ASK, SAY | {"tool_calls": [], "reasoning": " "}],
    ],
    ids=str,
)
def test_forms_of_a_conversation(given):
    assert read(given).messages == [ASK, SAY]


def calling(arguments):
    return CALL | {"tool_calls": [{"type": "function", "function": FUNCTION | arguments}]}


@pytest.mark.parametrize(
    "given",
    [
        [ASK, calling({"arguments": '{"x": 1}'}) | {"content": None}, RESULT],
        [
            ASK,
            CALL | {"tool_calls": json.dumps(CALL["tool_calls"])},
            RESULT | {"content": {"y": 2}},
        ],
        [ASK | {"tool_calls": None}, CALL | {"name": None}, RESULT],
        [
            ASK,
            SAY | {"content": [{"type": "tool_call", "value": json.dumps(CALL["tool_calls"])}]},
            RESULT,
        ],
        [ASK, {"role": "assistant", "function_call": FUNCTION}, RESULT | {"role": "function"}],
        [
            ASK,
            {"from": "function_call", "value": json.dumps(CALL["tool_calls"][0])},
            {"from": "observation", "value": RESULT["content"]},
        ],
        str(np.array([ASK, CALL | {"tool_calls": np.array(CALL["tool_calls"])}, RESULT], object)),
    ],
    ids=str,
)
def test_forms_of_a_tool_call(given):
    assert read(given).messages == [ASK, CALL, RESULT]


def test_a_null_argument_that_was_written_stays():
    given = [ASK, calling({"arguments": {"x": None}})]
    assert read(given).messages == given


@pytest.mark.parametrize(
    ("schema", "is_columnar", "kept"),
    [
        (None, False, {"y": None, "z": None}),
        (None, True, {}),
        ({"properties": {"y": {"type": "string"}}}, False, {}),
        ({"properties": {"y": {}, "z": {}}, "required": ["y"]}, True, {"y": None}),
        ({"properties": {"z": {"type": ["string", "null"]}}}, True, {"z": None}),
        ({"properties": {"z": {"anyOf": [{"type": "null"}]}}}, False, {"z": None}),
    ],
)
def test_the_schema_tells_a_null_argument_from_one_that_arrow_filled_in(schema, is_columnar, kept):
    written = {"x": 1, "y": None, "z": None}
    settings = {"tools": schema and [{"name": "f", "parameters": schema}]}
    for arguments, expected in ((written, {"x": 1} | kept), (json.dumps(written), written)):
        given = messages_of([ASK | {"tool_calls": None}, calling({"arguments": arguments})])
        conversation = conversation_of(given, settings, 0, None, is_columnar=is_columnar)
        assert conversation.messages == [ASK, calling({"arguments": expected})]


def test_a_refusal_is_the_answer_and_a_turn_with_a_false_label_is_context():
    assert read([ASK, SAY | {"content": None, "refusal": "c"}]).messages == [ASK, SAY]
    assert read([ASK, SAY | {"label": False}, ASK, SAY | {"label": True}]).learnt == [3]


def test_content_blocks_become_thoughts_calls_and_results():
    blocks = [{"type": "thinking", "thinking": "Hm"}]
    blocks += [{"type": "tool_use", "id": "7", "name": "f", "input": {"x": 1}}]
    result = {"type": "tool_result", "tool_use_id": "7", "content": [{"type": "text", "text": "2"}]}
    given = [ASK, SAY | {"content": blocks}, ASK | {"content": [result]}]
    assert read(given).messages[1:] == [
        CALL | {"reasoning_content": "Hm", "tool_calls": [CALL["tool_calls"][0] | {"id": "7"}]},
        {"role": "tool", "content": "2", "tool_call_id": "7"},
    ]


def test_columns_beside_a_conversation():
    tool = {"name": "f", "parameters": {"properties": {"x": {"default": None}}}}
    filled = {"name": "f", "parameters": {"properties": {"x": {"default": None}, "y": None}}}
    options = {"enable_thinking": False, "other": None}
    for tools in ([filled], json.dumps([tool]), [json.dumps(tool)], tool):
        conversation = read([ASK, SAY], system="s", tools=tools, chat_template_kwargs=options)
        assert conversation[:3] == (
            [SYSTEM, ASK, SAY],
            {"enable_thinking": False, "tools": [tool]},
            [2],
        )
    assert read([SYSTEM, ASK, SAY], system="s\n", tools="[]")[:2] == ([SYSTEM, ASK, SAY], {})


@pytest.mark.parametrize(
    ("given", "settings", "reason"),
    [
        ("Hello", {}, "not JSON"),
        (repr([ASK, SAY])[:-9], {}, "not JSON"),
        ("[__import__('os').getpid()]", {}, "not JSON"),
        ([], {}, "not a list of messages"),
        (["Hello"], {}, "message 1 is not an object"),
        ([{"content": "a"}], {}, "neither a `role` nor a `from`"),
        ([{"from": "bot", "value": "a"}], {}, "unknown role 'bot'"),
        ([ASK | {"content": [{"type": "image_url"}]}], {}, "message 1 holds an image"),
        ([ASK | {"images": ["a.png"]}], {}, "message 1 holds an image"),
        ([ASK | {"content": [{"type": "audio"}]}], {}, "type 'audio', which is not text"),
        ([ASK | {"videos": ["a.mp4"]}], {}, "message 1 holds video"),
        ([ASK, SAY | {"train_detail": [{"train": False}]}], {}, "has a `train_detail`"),
        ([ASK, SAY], {"documents": ["a"]}, "`documents` is text"),
        ([{"from": "gpt"}], {}, "`value` of message 1 is not text"),
        ([ASK, SAY | {"weight": 0.5}], {}, "weight '0.5', but a loss mask can hold only 0 or 1"),
        ([ASK, SAY | {"weight": 1, "masked": True}], {}, "contradict"),
        ([ASK | {"weight": 1}, SAY], {}, "--train-on all"),
        ([ASK, calling({"arguments": '{"x": '})], {}, "`arguments` of message 2"),
        ([SYSTEM, ASK, SAY], {"system": "t"}, "two different system prompts"),
        ([ASK, SAY], {"chat_template_kwargs": {"messages": []}}, "template's options"),
    ],
)
def test_a_faulty_conversation_is_explained(given, settings, reason):
    with pytest.raises(InputError, match=reason):
        read(given, **settings)


@pytest.mark.parametrize(
    ("columns", "expected", "prompt"),
    [
        ({"prompt": [ASK], "completion": [SAY]}, [ASK, SAY], 1),
        ({"q": ASK["content"], "input": "", "a": "c"}, [ASK, SAY], 1),
        ({"q": "a", "input": "b", "a": "c"}, [ASK | {"content": "a\n\nb"}, SAY], 1),
        ({"system": "s", "q": ASK["content"], "a": "c"}, [SYSTEM, ASK, SAY], 2),
        ({"history": [ASK, SAY], "q": ASK["content"], "a": "c"}, [ASK, SAY] * 2, 3),
        ({"prompt": ASK["content"], "all": [ASK, SAY]}, [ASK, SAY], 1),
        ({"prompt": ASK["content"], "all": [SYSTEM, ASK, SAY]}, [SYSTEM, ASK, SAY], 2),
    ],
)
def test_columns_make_one_conversation(columns, expected, prompt):
    assert joined(columns) == (expected, prompt)


def test_only_the_last_column_is_learnt_unless_train_on_says_otherwise():
    assert conversation_of([ASK, SAY] * 2, {}, 3, None).learnt == [3]
    assert conversation_of([ASK, SAY] * 2, {}, 3, "assistant").learnt == [1, 3]


def test_the_prompt_of_a_pair_is_what_both_sides_start_with():
    assert prompt_size([ASK, SAY, ASK, SAY], [ASK, SAY, ASK, CALL, RESULT]) == 3
    with pytest.raises(InputError, match="no `prompt`"):
        prompt_size([SAY], [CALL])
