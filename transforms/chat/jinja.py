"""Sets up Jinja's sandbox as chat templates expect it."""

import json
from typing import Any, NoReturn

import jinja2
from jinja2 import ext, nodes, parser

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat.sandbox import BoundedSandbox


class _Generation(ext.Extension):
    """`{% generation %}` puts the two strings of the variable `_generation` round its body."""

    tags = {"generation"}

    def parse(self, parser: parser.Parser) -> list[nodes.Node]:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (
            nodes.Output([nodes.Getitem(nodes.Name("_generation", "load"), nodes.Const(n), "load")])
            for n in range(2)
        )
        return [start, nodes.Scope(body), end]


def compile_template(source: str) -> jinja2.Template:
    environment = BoundedSandbox(
        {"tojson": _to_json},
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[_Generation, ext.loopcontrols],
    )
    environment.globals |= {"raise_exception": _raise, "_generation": ("", "")}
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"The chat template, line {error.lineno}: {error.message}") from error


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Replaces Jinja's own filter, which escapes HTML and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
