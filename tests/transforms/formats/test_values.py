import numpy as np
import pytest

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.checks.probing import probe_records
from lengthwise.transforms.checks.rejects import likely_cause
from lengthwise.transforms.fields.kinds import KINDS
from lengthwise.transforms.formats.reading import from_records
from lengthwise.transforms.options.spec import Spec

# A str on the right is the reason for a reject.
CASES = {
    ("text", ()): [
        ("é", "é".encode()),
        (["a", "b"], b"a b"),
        ("\ud800", "invalid_utf8"),
        (b"\xff", "invalid_utf8"),
        (1, "wrong_type"),
        (None, "missing_field"),
    ],
    ("bytes", ()): [(b"\xff", b"\xff"), ("a", b"a")],
    ("label", ()): [
        (" a ", b"a"),
        (7, b"7"),
        (2**70, b"%d" % 2**70),
        (True, b"true"),
        (1.0, b"1"),
        (np.int32(3), b"3"),
        ("", "missing_field"),
        (float("nan"), "missing_field"),
        (["a"], "wrong_type"),
    ],
    ("ids", ()): [
        ([0, 2**31 - 1], [0, 2**31 - 1]),
        ("1 2", [1, 2]),
        ("[1, 2]", [1, 2]),
        ("", []),
        (np.arange(2), [0, 1]),
        ([2**31], "out_of_range"),
        ("-1", "out_of_range"),
        ([1.5], "wrong_type"),
        ([True], "wrong_type"),
        ("1_0", "wrong_type"),
    ],
    ("vectors", (("width", 2),)): [
        ([[1, 2], [3, 4.5]], [1, 2, 3, 4.5]),
        ("[[1, 2]]", [1, 2]),
        (np.ones((1, 2)), [1, 1]),
        ([], []),
        ([[1, 2, 3], [4]], "wrong_width"),
        ([1, 2], "wrong_width"),
        ([[1, "2"]], "wrong_type"),
        ([[1, 1e39]], "out_of_range"),
        ([[1, float("nan")]], "out_of_range"),
    ],
    ("tags", ()): [
        (["B", 1], [b"B", b"1"]),
        ("B  O", [b"B", b"O"]),
        ('["B"]', [b"B"]),
        ("['B', 'O']", [b"B", b"O"]),
        ("['B', 'O'", "wrong_type"),
        (["B", None], "wrong_type"),
    ],
    ("keep", ()): [("", b""), (7, b"7"), ({}, "wrong_type")],
    ("keep", (("dtype", "int64"),)): [
        (2**62 + 1, 2**62 + 1),
        (2**63, "out_of_range"),
        (1.5, "wrong_type"),
        ("1", "wrong_type"),
    ],
    ("keep", (("dtype", "float32"),)): [(2**30 + 1, 2.0**30), (0.5, 0.5), (1e39, "out_of_range")],
}


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_values_convert_alike_alone_and_in_company(kind, options):
    field = KINDS[kind](name="x", path="x", **dict(options))
    cases = CASES[kind, options]
    for group in (*([case] for case in cases), cases, cases[:1] * 100 + cases * 20):
        batch = from_records([{"x": value} for value, _ in group], [field], "memory", 10)
        found = dict(zip(batch.line.tolist(), batch.columns["x"].to_pylist(), strict=True))
        found |= {reject.line: reject.reason for reject in batch.rejects}
        assert found == {at: expected for at, (_, expected) in enumerate(group, 10)}
        assert all(likely_cause(it.reason) != likely_cause("unknown") for it in batch.rejects)


def test_the_first_records_give_widths_and_types():
    spec = Spec(output="out", vectors="v", keep=["a", "b", "c"])
    records = [{"v": [[0] * width], "a": 1, "b": width / 2, "c": "1"} for width in (2, 3, 3)]
    records[0]["b"] = 1
    vectors, *kept = probe_records(spec, records)
    assert (vectors.width, [field.dtype for field in kept]) == (3, ["int64", "float64", "string"])
    with pytest.raises(InputError, match="no column 'text': it has 'v', 'a', 'b', 'c'"):
        probe_records(Spec(output="out"), records)
