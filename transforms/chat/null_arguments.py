"""Arrow gives each call the arguments of all the others, as nulls. A null may also be meant.

The tool's JSON schema tells the two apart: a null is meant if the argument is required, or may be
null. Without a schema, a null stays unless the file or the record shows that Arrow has filled it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from lengthwise.transforms.fields.messages import FILLED, Message, without_nulls


def without_filled(
    given: Sequence[Message],
    standard: Sequence[Message],
    tools: Sequence[dict[str, Any]],
    *,
    is_columnar: bool,
) -> None:
    """Removes the nulls that Arrow filled into the calls of the `standard` messages, in place.
    Arrow cannot have filled arguments that were `given` as JSON text."""
    calls = []
    for before, message in zip(given, standard, strict=True):
        if message.pop(FILLED, False) or (is_columnar and _has_null(before.get("tool_calls"))):
            calls += [call.get("function") or call for call in message.get("tool_calls", ())]
    if not calls or len({frozenset(call["arguments"]) for call in calls}) > 1:
        return
    functions = (tool.get("function") or tool for tool in tools)
    schemas = {
        str(function.get("name")): function.get("parameters") or function.get("input_schema")
        for function in functions
        if isinstance(function, dict)
    }
    is_evident = is_columnar or len({call["name"] for call in calls}) > 1
    for call in calls:
        call["arguments"] = _meant(call["arguments"], schemas.get(call["name"]), is_evident)


def _has_null(calls: Any) -> bool:
    """Returns whether the arguments of any of these calls are an object with a null in it."""
    objects = [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
    arguments = [(call.get("function") or call).get("arguments") for call in objects]
    return any(isinstance(each, dict) and each != without_nulls(each) for each in arguments)


def _meant(value: Any, schema: Any, is_evident: bool) -> Any:
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, list):
        return [_meant(item, schema.get("items"), is_evident) for item in value]
    if not isinstance(value, dict) or not isinstance(known := schema.get("properties"), dict):
        return without_nulls(value) if is_evident else value
    return {
        key: _meant(item, known.get(key), is_evident)
        for key, item in value.items()
        if item is not None or key in (schema.get("required") or ()) or _is_nullable(known.get(key))
    }


def _is_nullable(schema: Any) -> bool:
    if not isinstance(schema, Mapping):
        return False
    choices = [*(schema.get("anyOf") or ()), *(schema.get("oneOf") or ())]
    says_so = schema.get("nullable") or "null" in str(schema.get("type"))
    return bool(says_so) or any(map(_is_nullable, choices))
