"""Jinja's sandbox, with a cap on the time and the memory of each rendering.

Jinja's own sandbox keeps a template from Python's internals, but lets it loop for ever. Signals
and resource limits belong to a whole process, so the checks are compiled into the template instead:
each loop and call looks at the clock, and each new value is counted. They work in any thread.
"""

import functools
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import jinja2
from jinja2 import nodes, runtime, sandbox, visitor

from lengthwise.transforms.formats.limits import RECORD_BYTES

SECONDS = 5
"""A rendering may use this much of its thread's CPU time."""
_ALL_VALUES = 8 * RECORD_BYTES
"""All the values that it makes may have this many characters together."""
_ITEM = 64
"""An item of a list counts as this many characters."""
_INTEGER_BITS = 1 << 16
_CLOCK_INTERVAL = 0.1
_TEXTS, _CONTAINERS = (str, bytes), (list, tuple, dict, set)
_DICT_ATTRIBUTES = frozenset(dir(dict))
_TOO_LARGE = f"makes a value of more than {RECORD_BYTES >> 20} MiB"

Value = TypeVar("Value")


class LimitError(Exception):
    """A template passed a limit. The message is a clause that can follow "the template"."""


class _Budget:
    def __init__(self) -> None:
        self.characters = _ALL_VALUES
        self.next_look = time.monotonic() + _CLOCK_INTERVAL
        self._deadline = 0.0

    def look_at_clock(self) -> None:
        """A thread's CPU clock is slow to read, so a quick rendering never does."""
        now = time.thread_time()
        self._deadline = self._deadline or now + SECONDS
        if now > self._deadline:
            raise LimitError(f"runs for more than {SECONDS} seconds")
        self.next_look = time.monotonic() + _CLOCK_INTERVAL


_BUDGET = ContextVar[_Budget]("budget")
"""It is unset while a template is compiled, so Jinja leaves a checked constant uncomputed."""


def _spend(characters: int) -> bool:
    budget = _BUDGET.get()
    budget.characters -= characters
    if characters > RECORD_BYTES:
        raise LimitError(_TOO_LARGE)
    if budget.characters < 0:
        raise LimitError(f"makes more than {_ALL_VALUES >> 20} MiB of text")
    if time.monotonic() > budget.next_look:
        budget.look_at_clock()
    return True


def _counted(value: Value) -> Value:
    """A list shares its items with older values, so only its pointers are new."""
    if isinstance(value, _TEXTS):
        _spend(len(value))
    else:
        _spend(8 * len(value) if isinstance(value, _CONTAINERS) else 0)
    return value


def _built(value: Value) -> Value:
    """A list that holds another twice is small, but may be huge once it is printed."""
    if not isinstance(value, _TEXTS) and _size(value) > RECORD_BYTES:
        raise LimitError(_TOO_LARGE)
    return _counted(value)


def _size(value: Any) -> int:
    """Returns about the length of the printed value, or stops counting beyond the limit."""
    size, waiting = 0, [value]
    while waiting and size <= RECORD_BYTES:
        item = waiting.pop()
        if isinstance(item, _TEXTS):
            size += len(item)
        elif isinstance(item, _CONTAINERS):
            size += _ITEM * len(item)
            waiting += [*item, *item.values()] if isinstance(item, dict) else item
        elif isinstance(item, int):
            size += item.bit_length() // 3
    return size


def _width(arguments: Sequence[Any]) -> int:
    return max((abs(n) if isinstance(n, int) else _size(n) for n in arguments), default=0)


def _formatted_size(text: Any, arguments: Sequence[Any]) -> int:
    fields = re.findall(r"%(?:\(.*?\))?[^a-zA-Z%]*|\{[^}]*", str(text))
    widths = sum(int(n[:12]) for field in fields for n in re.findall(r"\d+", field))
    takes_width = any("*" in field or "{" in field[1:] for field in fields)
    return widths + len(fields) * max([_width(arguments) * takes_width, *map(_size, arguments)])


_GROWTH: dict[str, Callable[[Any, Sequence[Any]], int]] = {
    **dict.fromkeys(
        ("center", "ljust", "rjust", "zfill", "to_bytes"), lambda _, rest: _width(rest)
    ),
    **dict.fromkeys(("batch", "slice", "round"), lambda _, rest: _ITEM * _width(rest)),
    "indent": lambda text, rest: (str(text).count("\n") + 1) * _width(rest),
    "expandtabs": lambda text, rest: str(text).count("\t") * _width(rest),
    "replace": lambda text, rest: str(text).count(str(rest[0])) * _size(rest[1]) if rest[1:] else 0,
    "translate": lambda text, rest: len(text) * _size(rest),
    "wordwrap": lambda text, rest: len(text) * max(map(_size, rest), default=0),
    "tojson": lambda value, rest: _size(value) // _ITEM * _width(rest) if rest else 0,
    "join": lambda items, rest: len(items) * _size(rest[0]) if rest else 0,
    "format": _formatted_size,
    "format_map": _formatted_size,
}
"""These filters and methods can fill the memory in one call, so their growth is foreseen."""


def _foresee(name: str, subject: Any, arguments: Sequence[Any]) -> None:
    if _GROWTH[name](subject, arguments) > RECORD_BYTES:
        raise LimitError(_TOO_LARGE)


def _checked_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    at = int(hasattr(function, "jinja_pass_arg"))  # The context then comes before the value.

    @functools.wraps(function)
    def checked(*given: Any, **named: Any) -> Any:
        if name in _GROWTH:
            _spend(0)
            subject = list(given[at]) if isinstance(given[at], Iterator) else given[at]
            given = (*given[:at], subject, *given[at + 1 :])
            _foresee(name, subject, [*given[at + 1 :], *named.values()])
        result = function(*given, **named)
        return map(_counted, result) if isinstance(result, Iterator) else _counted(result)

    return checked


class _Checks(visitor.NodeTransformer):
    """Adds the checks to a template's syntax tree."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock | nodes.Block):
            text = sum(len(str(each.value)) for each in node.find_all(nodes.Const))
            text += sum(len(each.data) for each in node.find_all(nodes.TemplateData))
            node.body.insert(0, nodes.ExprStmt(_filtered(nodes.Const(text), "_spend")))
        if isinstance(node, nodes.For) and isinstance(node.test, nodes.Expr):
            node.test = nodes.And(_filtered(nodes.Const(0), "_spend"), node.test)
        if isinstance(node, nodes.Output):
            node.nodes = list(map(_printed, node.nodes))
        if isinstance(node, nodes.Add):  # A chain of additions is counted once.
            node.left = _unchecked(node.left)
        is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
        is_tuple = isinstance(node, nodes.Tuple) and node.ctx == "load"
        makes = isinstance(node, nodes.Add | nodes.Concat | nodes.List | nodes.Dict)
        if isinstance(node, nodes.Expr) and (is_slice or is_tuple or makes):
            return _filtered(node, "_counted" if is_slice else "_built")
        return node


def _filtered(node: nodes.Expr, name: str) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _printed(node: nodes.Expr) -> nodes.Expr:
    """Counts what is printed, unless that is counted already."""
    is_counted = isinstance(node, nodes.TemplateData | nodes.Const) or _unchecked(node) is not node
    return node if is_counted else _filtered(node, "_counted")


def _unchecked(node: nodes.Expr) -> nodes.Expr:
    is_check = isinstance(node, nodes.Filter) and node.name == "_built"
    return getattr(node, "node", node) if is_check else node


class _Template(jinja2.Template):
    def render(self, *args: Any, **kwargs: Any) -> str:
        token = _BUDGET.set(_Budget())
        try:
            parts = list(self.root_render_func(self.new_context(dict(*args, **kwargs))))
        finally:
            _BUDGET.reset(token)
        if sum(map(len, parts)) > RECORD_BYTES:
            raise LimitError(f"writes more than {RECORD_BYTES >> 20} MiB")
        return "".join(parts)


class BoundedSandbox(sandbox.ImmutableSandboxedEnvironment):
    """A template from `from_string` raises `LimitError` in `render` once it passes a limit."""

    template_class = _Template
    intercepted_binops = frozenset(("*", "**", "%"))

    def __init__(self, filters: Mapping[str, Callable[..., Any]] = {}, **options: Any) -> None:
        """Takes further `filters`, and the options of a Jinja environment."""
        super().__init__(**options)
        del self.globals["lipsum"]  # It is random, and makes any amount of text.
        self.filters = {n: _checked_filter(n, f) for n, f in {**self.filters, **filters}.items()}
        self.filters |= {check.__name__: check for check in (_spend, _counted, _built)}

    def from_string(
        self, source: str | nodes.Template, *args: Any, **kwargs: Any
    ) -> jinja2.Template:
        tree = _Checks().visit(self.parse(source) if isinstance(source, str) else source)
        return super().from_string(tree.set_environment(self), *args, **kwargs)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Jinja finds a dict's key only after an exception, which costs more than the checks."""
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call(self, context: runtime.Context, function: Any, /, *given: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # Jinja wraps `str.format`.
        subject = getattr(method, "__self__", None)
        if isinstance(subject, str | bytes | int) and (name := method.__name__) in _GROWTH:
            if name == "join" and given:
                given = (list(given[0]), *given[1:])
                _foresee(name, given[0], [subject])
            else:
                values = (value for key, value in named.items() if not key.endswith("_vars"))
                _foresee(name, subject, [*given, *values])
        result = super().call(context, function, *given, **named)
        if isinstance(subject, _TEXTS):
            _spend(_size(result))
        elif not isinstance(subject, dict):
            _built(result)
        return result

    def call_binop(self, context: runtime.Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = {"*": right.bit_length(), "**": (left.bit_length() - 1) * right, "%": 0}
            if left.bit_length() + bits[operator] > _INTEGER_BITS:
                raise LimitError(f"makes a number of more than {_INTEGER_BITS:,} bits")
            return super().call_binop(context, operator, left, right)
        if operator == "%" and isinstance(left, str | bytes):
            _foresee("format", left, right if isinstance(right, tuple) else [right])
        for count, repeated in ((left, right), (right, left)) if operator == "*" else ():
            if isinstance(count, int) and count * _size(repeated) > RECORD_BYTES:
                raise LimitError(_TOO_LARGE)
        return _built(super().call_binop(context, operator, left, right))
