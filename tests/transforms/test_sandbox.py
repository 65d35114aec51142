"""A bounded template renders as Jinja's own does, or stops before it has used much."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jinja2
import pytest

from lengthwise.transforms.chat import sandbox
from lengthwise.transforms.chat.sandbox import BoundedSandbox, LimitError

OFTEN = "{% for i in range(99999) %}"
FOR_EVER = OFTEN * 3 + "BODY" + "{% endfor %}" * 3


def growing(start, step):
    return f"{{% set n = namespace(v={start}) %}}{OFTEN}{{% set n.v = {step} %}}{{% endfor %}}"


@pytest.mark.parametrize(
    "source",
    [
        "{% for a, b in d.items() if a != 'x' %}{{ loop.revindex }}{{ a ~ b }}{% endfor %}",
        "{{ d.x + d['y'] + 1 }} {{ 2 ** 10 % 7 * 3 }} {{ '-' * 3 }} {{ [1] * 2 + [d.x] }}",
        "{{ '%3d%s' % (1, 'a') }} {{ '{:>4}'.format(s) }} {{ '%s' | format(s) }} {{ s[::-1] }}",
        "{{ d | map('upper') | join(', ') }} {{ '+'.join(d | reverse) }} {{ d | tojson(2) }}",
        "{% macro m(a) %}<{{ a }}{{ caller() }}>{% endmacro %}{% call m(1) %}b{% endcall %}",
        "{% set t | indent(2, true) %}a{{ s | replace('a', 'bb') }}{% endset %}{{ t }}{{ no }}",
        "{% for x in [[1], [2]] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}",
        "{{ d | select('eq', 'y') | first }}{{ no | join(',') }}{{ s | batch(2) | list }}",
    ],
)
def test_a_template_renders_as_in_plain_jinja(source):
    values = {"d": {"x": 1, "y": 2}, "s": "abc"}
    assert BoundedSandbox().from_string(source).render(values) == jinja2.Template(source).render(
        values
    )


@pytest.mark.parametrize(
    "source",
    [
        FOR_EVER.replace("BODY", ""),
        "{% for a in s %}{% for b in s if b == 'y' %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(99) }}",
    ],
)
def test_a_template_that_never_ends_is_stopped_in_any_thread(source, monkeypatch):
    monkeypatch.setattr(sandbox, "SECONDS", 0)
    template = BoundedSandbox().from_string(source)
    with ThreadPoolExecutor() as pool, pytest.raises(LimitError, match="runs for more than"):
        pool.submit(template.render, s="x" * 10**6).result()


@pytest.mark.parametrize(
    "source",
    [
        *(
            f"{{{{ {expression} }}}}"
            for expression in (
                *("'x' * 10**9", "10**9 * [1]", "9 ** (9 ** 9)", "'x' | center(1000000000)"),
                *("'x'.ljust(10**9)", "'%1000000000d' % 1", "'{:{}}'.format(1, 10**9)"),
                *("s.replace('x', s)", "s | replace('', s)", "s.join(s)", "s | join(s)"),
                *("['x'] | map('center', 10**9) | list", "'a\nb' | indent(10**9)"),
                *("[[1]] | tojson(indent=10**9)", "[1] | batch(10**9, 0) | list"),
            )
        ),
        growing("'x'", "n.v + n.v"),
        growing("'x'", "n.v ~ n.v"),
        growing("[s]", "[n.v, n.v]"),
        growing("3", "n.v * n.v"),
        FOR_EVER.replace("BODY", "{{ s }}"),
        FOR_EVER.replace("BODY", "x" * 9999),
        OFTEN.replace("99999", "3000") + "{{ s }}{% endfor %}",
    ],
    ids=lambda source: source[-70:],
)
def test_a_template_that_would_fill_the_memory_is_stopped(source):
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=r"MiB|bits"):
            BoundedSandbox().from_string(source).render(s="x" * 30_000)
        assert tracemalloc.get_traced_memory()[1] < 256 << 20
    finally:
        tracemalloc.stop()
