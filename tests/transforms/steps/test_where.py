"""`--where` keeps the records that DuckDB keeps when it reads the same file itself."""

import json
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
from support import lines, stored, write_files

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.formats.content.pieces import whole
from lengthwise.transforms.formats.files.sources import list_sources
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.steps import chain, sql
from lengthwise.transforms.steps.step import Context
from lengthwise.transforms.tasks.choice import fields_of
from lengthwise.transforms.tasks.recipe import Recipe

COLUMNS = {
    "text": ["a", "Bb", "12e3", "no", "dddd e", "007"],
    "id": [1234567890123456789 + n for n in range(6)],
    "big": [2**64 - 6 + n for n in range(6)],
    "huge": [str(10**30 + n) for n in range(6)],
    "zip": ["00501", "02134", "10001", "00007", "90210", "7"],
    "code": ["501", "02134", "10001", "7", "x", "07"],
    "score": [2, 2.5, 0.5, None, 10, 1e-3],
    "day": ["2023-12-31", "2024-01-01", None, "2024-02-29", "1999-01-01", "2999-01-01"],
    "slashed": [f"202{n}/0{n + 1}/15" for n in range(6)],
    "seen": [f"2024-01-01T{4 * n:02}:30:00" for n in range(6)],
    "zoned": [f"2024-01-01T00:30:00{sign}0{n}:00" for n, sign in enumerate("+-+-+-")],
    "ok": [True, False, True, None, False, True],
}
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
CELLS = [["" if value is None else str(value) for value in row.values()] for row in ROWS]
FILES = {"a.csv": lines(map(",".join, [COLUMNS, *CELLS])), "a.jsonl": lines(map(json.dumps, ROWS))}

ANY_FORMAT = """
id % 2 = 0; id = 1234567890123456790; id & 1 = 1; hash(id) % 2 = 0; id::VARCHAR LIKE '%1'
big % 2 = 0; big > 18446744073709551612; (big - id + big) % 3 = 0
CAST(zip AS VARCHAR) LIKE '00%'; length(zip::TEXT) = 5; zip || '' = '00007'; zip[1] = '0'
concat(zip, text) = '00501a'; zip = code; zip != code; zip IN ('7', '00501'); zip = 7
zip >= '02134'; zip::INT > 600; text::VARCHAR = '12e3'; coalesce(code, zip) = 'x'
text.len() > 2; text.lower().starts_with('b'); text.contains('e'); zip.len() = 5; score.floor() = 2
year(day) = 2024; day.year() < 2024; extract(month FROM day) = 2; day + 1 = DATE '2024-01-01'
date_part('year', day) = 2023; strftime(day, '%Y') = '1999'; day = '2024-01-01' OR year(day) < 2000
day < current_date; day > CURRENT_DATE - INTERVAL 10 YEAR; day < today(); day > now()
seen < current_timestamp AND localtime IS NOT NULL AND current_time IS NOT NULL AND ok
year(age(day)) > 20; day > ago(INTERVAL 20 YEAR); year(age(seen, day)) > 20; day IS NULL
seen >= '2024-01-01 10:00:00'; hour(seen) = 4; seen > day; seen - INTERVAL 5 HOUR < '2024-01-01'
ok; NOT ok; ok = 'true'; ok = 1; ok::INT + 1 = 1; score >= '2.4'; score / 4 = 0.5
text.string_split(' ').list_filter(lambda word: word.len() = 1).len() > 0
list_reduce([id, 1], lambda a, b: a + b) % 2 = 0; id IN (SELECT 1234567890123456789)
"""
ONLY_CSV = "huge % 2 = 1; year(slashed) = 2022; slashed > '2022-01-01'; day(zoned) = 31"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("where"), FILES)
    return folder


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as database:
        yield database.execute("SET TimeZone = 'UTC'")


def cases(name, text):
    return [(name, each.strip()) for line in text.strip().splitlines() for each in line.split(";")]


@pytest.mark.parametrize(
    ("name", "where"), cases("a.csv", ANY_FORMAT + ONLY_CSV) + cases("a.jsonl", ANY_FORMAT)
)
def test_a_condition_keeps_what_duckdb_keeps(folder, database, name, where):
    spec = Spec(inputs=folder / name, output="out", where=where)
    context = Context(Recipe.of(spec, fields_of(spec)))
    (records,) = chain.whole(list(map(whole, list_sources(spec))), context)
    expected = database.execute(f"SELECT text FROM '{folder / name}' WHERE {where}").fetchall()
    assert 0 < len(expected) < len(ROWS)
    assert [record["text"] for record in records.dicts] == [text for (text,) in expected]


def test_a_method_reaches_into_an_object_and_a_column_hides_the_clock(run):
    rows = [{"text": t, "meta": {"title": t}, "localtime": t} for t in ("a", "bb")]
    files = {"a.jsonl": lines(map(json.dumps, rows))}
    assert run(files, where="meta.title.len() = 2")[0] == ["bb"]
    assert run(files, where="localtime = 'a'")[0] == ["a"]
    with pytest.raises(InputError, match="must name each of its columns"):
        run(files, where="COLUMNS(*) IS NOT NULL")


def test_a_cell_that_is_no_date_does_not_change_how_its_neighbours_are_read(run):
    table = "text,at_\na,2024-01-01T09:00\nb,2024-02-31T09:00\nc,2024-01-01T11:00\n"
    assert run({"a.csv": table}, where="at_ > '2024-01-01 10:00'")[0] == ["b", "c"]


@pytest.mark.slow
def test_a_job_reads_the_clock_once_and_a_refresh_on_another_day_starts_again(
    tmp_path, monkeypatch
):
    from lengthwise.pipeline import build, refresh

    class Clock(datetime):
        day_ = datetime(2020, 1, 2, tzinfo=UTC)

        @classmethod
        def now(cls, zone):
            cls.day_ += timedelta(seconds=1)
            return cls.day_

    monkeypatch.setattr(sql, "datetime", Clock)
    table = lines(["text,n,day", *(f"w,{n},2020-01-0{n}" for n in range(1, 6))])
    write_files(tmp_path, {"a.csv": table})
    where = "day BETWEEN current_date - 1 AND today()"
    build(Spec(inputs=tmp_path / "a.csv", output=(out := tmp_path / "out"), where=where, keep="n"))
    assert sorted(row["n"] for row in stored(out)) == [(b"1",), (b"2",)]
    assert refresh(out) is None
    Clock.day_ += timedelta(days=2)
    assert refresh(out) == 2
    assert sorted(row["n"] for row in stored(out)) == [(b"3",), (b"4",)]
