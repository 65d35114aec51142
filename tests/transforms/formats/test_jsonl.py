import json

import pytest

from lengthwise.dataset.errors import InputError


def test_paths_reach_into_records(load, save):
    records = [{"a": [{"b": f"first {at}"}, {"b": "last"}], "x.y": at} for at in range(50)]
    path = save("a.jsonl", "\r\n\r\n".join(map(json.dumps, records)))
    result = load(path, text=["p=a[0].b", "q=a[-1].b"], keep="n=x.y", piece_bytes=300)
    assert result.rows == [{"p": b"first %d" % at, "q": b"last", "n": at} for at in range(50)]
    assert result.lines == list(range(1, 100, 2))


def test_bad_lines_are_rejected_by_reason(load, save):
    lines = {
        b'{"text": "2024-01-01"}': None,
        b'{"text": "cut': "invalid_json",
        b'{"text": "a"} {"text": "b"}': "invalid_json",
        b'{"text": "caf\xe9"}': "invalid_utf8",
        b'{"text": null}': "missing_field",
        b'{"body": "a"}': "missing_field",
        b"[1]": "missing_field",
        b'{"text": 7}': "wrong_type",
        b'{"text": "a", "b": ' + b"[" * 1024 + b"]" * 1024 + b"}": "too_deep",
        b'{"text": "deep", "b": ' + b"[" * 1023 + b"]" * 1023 + b"}": None,
    }
    result = load(save("a.jsonl", b"\n".join(lines)))
    assert result["text"] == [b"2024-01-01", b"deep"]
    assert result.rejected == [(at, why) for at, why in enumerate(lines.values(), 1) if why]
    assert max(len(reject.excerpt) for reject in result.rejects) == 200


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (json.dumps([{"text": "a"}], indent=2), "JSON array"),
        (json.dumps({"text": "a"}, indent=2), "several lines"),
        (
            json.dumps({"body": "a", "meta": {"id": 1}}),
            "no column 'text': it has 'body', 'meta.id'",
        ),
        ('```json\n[\n{\n"tags": [\n"a"\n]\n}\n]\n```', r"a\.jsonl:1.*not JSON"),
        ("{'text': 'a'}", r"a\.jsonl:1.*one whole JSON value"),
    ],
)
def test_other_json_is_refused_with_the_cause(load, save, data, cause):
    with pytest.raises(InputError, match=cause):
        load(save("a.jsonl", data), max_rejects=0.01)


TEXTS = ["Snow fell.", "晴れ", "The bus is late."]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("column", [list, lambda values: dict(enumerate(values))])
def test_an_object_of_columns_is_a_table(load, save, column, indent):
    path = save(
        "a.json", json.dumps({"text": column(TEXTS), "n": column([7, 8, 9])}, indent=indent)
    )
    result = load(path, keep="n", piece_bytes=30)
    assert result.rows == [{"text": t.encode(), "n": n} for n, t in enumerate(TEXTS, 7)]
    assert result.lines == [1, 2, 3]
    assert load(path)["text"] == result["text"]


@pytest.mark.parametrize(
    ("records", "options", "count"),
    [
        ([{"x": [[1, 2], [3]]}], {"ids": "x"}, 2),
        ([{"x": [1, 2, 3]}], {"ids": "x"}, 1),
        ([{"x": [[0.5, 1], [2, 3]]}], {"vectors": "x"}, 1),
        ([{"text": ["to", "be"], "tags": ["O", "O"]}], {"tags": "tags"}, 1),
        ([{"text": [["to", "be"], ["or"]], "tags": [["O", "O"], ["O"]]}], {"tags": "tags"}, 2),
        ([{"text": TEXTS, "label": "calm"}], {"label": "label"}, 1),
        ([{"text": TEXTS}, {"text": TEXTS}], {}, 2),
        ([{"t": [{"s": "Hi."}, {"s": "Yes?"}]}], {"text": ["a=t[0].s", "b=t[1].s"]}, 1),
    ],
)
def test_the_fields_tell_a_column_from_one_sequence(load, save, records, options, count):
    result = load(save("a.json", "\n".join(map(json.dumps, records))), **options)
    assert (len(result.rows), result.rejects) == (count, [])


def test_an_object_that_could_be_one_example_or_many_stops(load, save):
    path = save("a.json", json.dumps({"title": "Winter", "text": TEXTS}))
    with pytest.raises(InputError, match=r"--format json-columns.*--format jsonl"):
        load(path)
    assert load(path, format="json-columns")["text"] == [text.encode() for text in TEXTS]
    assert load(path, format="jsonl")["text"] == [" ".join(TEXTS).encode()]
    uneven = save("a.json", json.dumps({"text": TEXTS, "n": [1]}))
    with pytest.raises(InputError, match="text has 3 values and n has 1"):
        load(uneven, keep="n", format="json-columns")
    nested = save("a.json", json.dumps({"books": [{"pages": [{"text": t} for t in TEXTS]}]}))
    with pytest.raises(InputError, match="only one of a list of 3"):
        load(nested, text="text=books[0].pages[0].text")


def test_gsm8k_is_read_whole(load, shared):
    path = shared / "gsm8k" / "train.jsonl"
    expected = [json.loads(line) for line in path.read_bytes().splitlines()]
    result = load(path, text=["question", "answer"], piece_bytes=1 << 20)
    assert result.rows == [{key: text.encode() for key, text in row.items()} for row in expected]
