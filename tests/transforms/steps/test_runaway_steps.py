"""A step that makes too much, or never ends, is refused."""

import json
import random

import jinja2
import pytest
from support import lines, write_files

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.chat import sandbox
from lengthwise.transforms.fields.texts import Text
from lengthwise.transforms.formats import limits
from lengthwise.transforms.formats.whole_records import from_dicts
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.steps import chain, user_columns, watchdog
from lengthwise.transforms.steps.step import Context
from lengthwise.transforms.tasks.recipe import Recipe

CODE = """
def spin(record):
    while record["text"] == "b":
        try:
            sum(range(100))
        except Exception:
            pass
    return record

def fill(record):
    held = []
    while record["text"] == "b":
        held.append("x" * 100_000 + str(len(held)))
    return record

def grow(record):
    return {"text": "a", "turns": [{"content": "x" * 2**20}] * 65 * (record["text"] == "b")}
"""
FILES = {"a.txt": "a\nb\n", "f.py": CODE}
FOREVER = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
DOUBLING = "{% set n = namespace(s=text) %}{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}"


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"derive": "text={{ text * 2**27 }}"}, "1: --derive text .* more than 64 MiB"),
        ({"derive": "text={{ 'é' * 40_000_000 }}{{text}}"}, "1: .* 64 MiB after --derive text"),
        ({"derive": "text={{text}}" + FOREVER}, "1: --derive text runs for more than"),
        ({"derive": f"text={DOUBLING}{{% endfor %}}"}, "1: --derive text .* more than 64 MiB"),
        ({"map": "f.py:grow"}, "2: .* 64 MiB after --map f.py:grow"),
        ({"map": "f.py:spin"}, "2: --map f.py:spin ran for more than"),
        ({"filter": "f.py:spin", "where": "text = 'b'"}, "2: --filter f.py:spin ran for more than"),
    ],
    ids=str,
)
def test_a_runaway_step_names_its_record(run, monkeypatch, options, told):
    monkeypatch.setattr(watchdog, "SECONDS", 0.2)
    monkeypatch.setattr(sandbox, "SECONDS", 0.2 if FOREVER in options.get("derive", "") else 60)
    with pytest.raises(InputError, match=f"a.txt:{told}"):
        run(FILES, **options)


@pytest.mark.slow
def test_the_command_stops_a_function_that_fills_the_memory(lengthwise, tmp_path):
    write_files(tmp_path, FILES)
    done = lengthwise("build", "a.txt", "-o", "out", "--map", "f.py:fill", cwd=tmp_path, status=2)
    assert "a.txt:2: --map f.py:fill took more than 1,024 MiB" in " ".join(done.stderr.split())


def derived(rows, template):
    context = Context(
        Recipe.of(Spec(output="out", derive=f"made={template}"), [Text.parse("made")])
    )
    return list(chain.Chain(chain.RECORD_STEPS, context)([from_dicts(rows, "rows")]))


def test_columns_that_are_only_joined_have_the_limit_too():
    with pytest.raises(InputError, match=r"rows:2: .* 64 MiB"):
        derived([{"a": "x"}, {"a": "x" * (limits.RECORD_BYTES // 50)}], "{{a}}" * 51)


def test_a_batch_that_grows_is_passed_on_in_parts(run, monkeypatch):
    monkeypatch.setattr(user_columns, "_PART_BYTES", 1000)
    rows = [{"a": None if n % 7 == 3 else str(n % 10)} for n in range(30)]
    assert max(len(part.line) for part in derived(rows, "{{a * 400 if a else a}}")) == 3
    files = {"a.jsonl": lines([*map(json.dumps, rows), "{"])}
    texts, stats = run(files, derive="text={{a * 400 if a else a}}")
    assert texts == [row["a"] * 400 for row in rows if row["a"]]
    assert (stats.read, stats.rejected) == (31, {"missing_in_template": 4, "invalid_json": 1})
    assert sorted(drop.line for drop in stats.samples) == [4, 11, 18, 31]


@pytest.mark.parametrize(
    "values", [["", "<é>\n", "{{b}}"], ["x", -7, 2**70], ["x", True, 0.5, [1]]]
)
@pytest.mark.parametrize("template", ["{{a}}", "{ {{a}}\n {{- m.b }} %s\n", "{{m['b']}}{{a}}{{a}}"])
def test_joined_columns_are_what_jinja_prints(values, template):
    choice = random.Random(0).choice
    rows = [{"a": choice(values), "m": {"b": choice(values)}} for _ in range(30)]
    expected = list(map(jinja2.Template(template, keep_trailing_newline=True).render, rows))
    assert [row["made"] for part in derived(rows, template) for row in part.dicts] == expected
