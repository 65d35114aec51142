import json

import pytest

from lengthwise.transforms.errors import InputError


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


def test_gsm8k_is_read_whole(load, shared):
    path = shared / "gsm8k" / "train.jsonl"
    expected = [json.loads(line) for line in path.read_bytes().splitlines()]
    result = load(path, text=["question", "answer"], piece_bytes=1 << 20)
    assert result.rows == [{key: text.encode() for key, text in row.items()} for row in expected]
