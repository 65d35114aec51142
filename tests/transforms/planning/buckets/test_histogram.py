import pickle
from collections import Counter
from functools import partial

import numpy as np
import pytest

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.options.planning import PlanOptions
from lengthwise.transforms.planning.buckets.histogram import Histogram


def rows(histogram):
    return dict(zip(map(tuple, histogram.lengths.tolist()), histogram.counts.tolist(), strict=True))


@pytest.mark.parametrize(("fields", "longest"), [(("a",), 10**6), (("a", "b"), 1024)])
def test_lengths_are_exact_and_uncapped(fields, longest):
    lengths = np.random.default_rng(0).integers(longest - 20, longest + 1, (500, len(fields)))
    histogram = Histogram.count(fields, lengths, PlanOptions(max_length=10))
    assert rows(histogram) == Counter(map(tuple, lengths.tolist()))


@pytest.mark.parametrize("fields", [("a",), ("count", "b"), ("a", "b", "c")])
def test_parts_in_any_order_merge_to_the_whole(fields):
    options = PlanOptions(max_length=1500)
    lengths = np.random.default_rng(0).integers(1000, 2000, (3000, len(fields)))
    whole = Histogram.count(fields, lengths, options)
    parts = [Histogram.count(fields, part, options) for part in np.split(lengths, [0, 1, 900])]
    for read in (Histogram.from_bytes, partial(Histogram.restore, fields)):
        restored = [read(part.to_bytes()) for part in reversed(parts)]
        assert Histogram.merge(restored).to_bytes() == whole.to_bytes()
    assert pickle.loads(pickle.dumps(Histogram.merge(parts))) == whole != parts[-1]
    assert whole.examples == 3000


def test_long_pairs_stay_few():
    lengths = np.random.default_rng(0).integers(32_769, 65_537, (100_000, 2))
    assert len(Histogram.count(("a", "b"), lengths, PlanOptions()).counts) == 64 * 64


@pytest.mark.parametrize(
    "text",
    [
        "\ufefflength,count\r\n3,10\r\n7,2\r\n",
        "length;count\n3;10\n7;2",
        'count\r"length" |  "count"\r3|"10"\r7|2',
        "length\tcount\n3\t10\n7\t2\n",
        ' COUNT , "length"\n10, 3\n\n,\n2 ,7\n',
        "Lengths, and their count\n\nlength,count\n0,0\n3,4\n7,2\n3,6\n",
        ",length,count\n0,3.0,1e1\n1,7.0,2\n",
    ],
)
def test_files_are_read_as_people_save_them(text):
    histogram = Histogram.merge([Histogram.from_bytes(text.encode())])
    assert (histogram.fields, rows(histogram)) == (("length",), {(3,): 10, (7,): 2})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no header row with a `count` column"),
        (b"3,10\n7,2\n", "no header row with a `count` column"),
        (b"a,a,count\n1,2,3\n", "a name of its own"),
        (b"length,count\n3,1,250\n", "line 2: the header has 2 cells, this row 3"),
        (b"length;count\n\n3;1.250\n", "line 3: '1.250' in the column 'count' is ambiguous"),
        (b"length,count\n3,5\nTotal,5\n", "line 3: 'Total' in the column 'length' is not a plain"),
        (b'length,count\n3,5\n"4,5\n', "line 3: a quote is never closed"),
        (b"length,count\n3,-5\n", "line 2: '-5'"),
        (b"length,count\n3.5,5\n", "line 2: '3.5' .* not a whole number"),
        (b"length,count\n0,5\n", "line 2: a length of 0"),
        (b"length,count\n3,1e30\n", "line 2: .* beyond the limit"),
        (b"length,count\n600000000,1\n", "line 2: .* beyond the limit of 500,000,000"),
        (b"length,count\n3,4e18\n4,4e18\n", "add up to more than the limit"),
        ("length,count\n3,5\n".encode("utf-16"), "line 1: not UTF-8"),
    ],
)
def test_faults_name_the_file_the_line_and_the_cause(tmp_path, data, message):
    (tmp_path / "lengths.csv").write_bytes(data)
    with pytest.raises(InputError, match=rf"lengths\.csv.*{message}"):
        Histogram.read(str(tmp_path / "lengths.csv"))


def test_a_missing_file_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv cannot be read"):
        Histogram.read(str(tmp_path / "absent.csv"))
