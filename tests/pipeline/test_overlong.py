"""No token is cut or dropped unless the command says so, and every token is accounted for."""

import json
from collections import Counter

import pytest
from batches import listed
from support import ids_of, inspect, lines, ranked, sentences, stored, write_files

from lengthwise.dataset import InputError, load
from lengthwise.launch import cli
from lengthwise.pipeline import Spec, build, refresh
from lengthwise.transforms.tasks.choice import fields_of, task_of
from lengthwise.transforms.tasks.overlong import with_default_overlong

BOOKS = [" ".join(sentences(40, seed)) for seed in range(3)]


def windows(out, vocabulary, books, size):
    """The examples of a packed dataset, and those that cutting the books gives."""
    found = Counter()
    for row in stored(out):
        ids = iter(row["text_ids"])
        found.update(tuple(next(ids) for _ in range(n)) for n in row["text_lengths"])
    rows = ids_of([book.split() for book in books], vocabulary)
    return found, Counter(row[at : at + size] for row in rows for at in range(0, len(row), size))


@pytest.mark.slow
def test_pack_alone_splits_text_and_like_and_refresh_do_the_same(tmp_path, lengthwise):
    write_files(tmp_path, {"in/a.txt": lines(BOOKS[:2])})
    told = lengthwise("build", "in", "-o", "out", "--pack", 64, cwd=tmp_path).stdout
    tokens = len(BOOKS[0].split()) + len(BOOKS[1].split())
    assert f"tokens: {tokens:,} in, {tokens:,} written, none lost" in told
    out, vocabulary = tmp_path / "out", ranked(book.split() for book in BOOKS[:2])
    found, expected = windows(out, vocabulary, BOOKS[:2], 64)
    assert found == expected

    write_files(tmp_path, {"in/b.txt": BOOKS[2]})
    build(Spec(inputs=tmp_path / "in", output=tmp_path / "like", like=out, pack=32))
    refresh(out, vocab="frozen")
    for folder, size in ((tmp_path / "like", 32), (out, 64)):
        found, expected = windows(folder, vocabulary, BOOKS, size)
        assert found == expected


@pytest.mark.slow
def test_an_example_that_cannot_be_split_stops_the_build_and_the_advice_works(tmp_path):
    def table(*lengths):
        return "text,y\n" + lines(f"{'w ' * n},{'ab'[n % 2]}" for n in lengths)

    write_files(tmp_path, {"a.csv": table(3, 20, 9), "b.csv": table(2, 31)})
    given = {"inputs": tmp_path / "a.csv", "split": f"valid={tmp_path}/b.csv", "label": "y"}
    told = r"3 examples are longer than 8 tokens.*a\.csv, line 3\. --pack 31 .*drop.*truncate"
    with pytest.raises(InputError, match=told):
        build(Spec(output=tmp_path / "out", pack=8, **given))
    assert not list(tmp_path.glob("out/versions/*"))
    build(Spec(output=tmp_path / "out", pack=31, **given))
    splits = inspect(tmp_path / "out")["splits"]
    assert [(s["input_tokens"], s["lost_tokens"]) for s in splits.values()] == [(32, {}), (33, {})]

    write_files(tmp_path, {"c.csv": table(40)})
    with pytest.raises(Exception, match="--pack 40 holds"):  # TensorFlow wraps it.
        listed(load(tmp_path / "out").stream(tmp_path / "c.csv", batch_size=1))


def test_lost_tokens_are_counted_by_reason(built, capsys):
    lengths = [(3, 4), (12, 9), (0, 5), (0, 0), (1, 2), (2, 30)]
    records = [json.dumps({"a": "w " * a, "b": "w " * b}) for a, b in lengths]
    options = {"text": ["a", "b"], "eos": True, "max_length": 8, "min_length": 3, "max_ratio": 5}
    out = built({"a.jsonl": lines(records)}, **options)
    about = inspect(out)["splits"]["train"]
    assert about["lost_tokens"] == {"empty": 6, "ratio": 34, "short": 5, "truncated": 5 + 2}
    assert about["input_tokens"] == sum(n + 1 for pair in lengths for n in pair if n)
    assert about["real_tokens"] == 4 + 5 + 8 + 8
    assert cli.run(["inspect", out]) == 0
    assert "77 in, 25 written, 6 lost (empty), 34 lost (ratio)" in capsys.readouterr().out
    with open(inspect(out)["report"], encoding="utf-8") as report:
        assert '<td>77<td>25<td class="text">6 <code>empty</code>, 34' in report.read()


@pytest.mark.slow
def test_no_usable_record_names_the_reason(tmp_path):
    write_files(tmp_path, {"a.jsonl": lines([json.dumps({"q": "a b c d e", "a": "f"})] * 3)})
    given = {"inputs": tmp_path / "a.jsonl", "join": "text=q,a", "max_length": 4}
    with pytest.raises(InputError, match=r"\(3 no_target\), such as .*a\.jsonl, line 1 "):
        build(Spec(output=tmp_path / "out", analyze_only=True, **given))


@pytest.mark.parametrize(
    ("options", "policy"),
    [
        ({}, None),
        ({"pack": 8, "pack_mode": "concat"}, None),
        ({"max_length": 8}, "truncate"),
        ({"boundaries": [8]}, "truncate"),
        ({"pack": 8, "max_length": 4}, "truncate"),
        ({"pack": 8, "overlong": "drop"}, "drop"),
        ({"pack": 8, "ids": "x", "keep": "url"}, "split"),
        ({"pack": 8, "tokenizer": "bytes"}, "split"),
        ({"pack": 8, "keep": "label"}, "stop"),
        ({"pack": 8, "tags": "t"}, "stop"),
        ({"pack": 8, "text": ["en", "de"]}, "stop"),
        ({"pack": 8, "join": "t=a,b"}, "stop"),
        ({"pack": 8, "vectors": "v"}, "stop"),
    ],
)
def test_the_default_cuts_only_at_a_limit_that_was_given(options, policy):
    spec = Spec(output="out", **options)
    assert (
        with_default_overlong(spec, plain_text=task_of(fields_of(spec)).can_split).overlong
        == policy
    )


def test_plan_follows_the_same_rule(tmp_path, capsys):
    write_files(tmp_path, {"one.csv": "n,count\n20,2\n", "two.csv": "a,b,count\n20,3,2\n1,1,1\n"})
    assert cli.run(["plan", str(tmp_path / "one.csv"), "--pack", "8", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["real_tokens"] == 40
    assert cli.run(["plan", str(tmp_path / "two.csv"), "--pack", "8"]) == 2
    assert "--pack a=20,b=8 holds" in capsys.readouterr().err
