"""`--near-dedup`, `--decontaminate` and `--dedup` in whole builds, and through refreshes."""

import json
import os
import random
from collections import Counter
from pathlib import Path

import pytest
from support import inspect, leftovers, lines, saved_counts, stored, write_files

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.layout import open_version
from lengthwise.pipeline import Spec, build, refresh
from lengthwise.pipeline.inspection import verify

RANDOM = random.Random(0)
TEXTS = [" ".join(f"w{RANDOM.randrange(2000)}" for _ in range(120)) for _ in range(200)]


def records(numbers, twins=(), copies=()):
    """A twin has another case and one more word, and the number of its original plus 1000."""
    rows = [{"text": TEXTS[n], "n": n} for n in numbers]
    rows += [{"text": TEXTS[n].upper() + " !more", "n": 1000 + n} for n in twins]
    return lines(map(json.dumps, rows + [{"text": TEXTS[n], "n": 2000 + n} for n in copies]))


def numbers(out, split="train"):
    return sorted(n for row in stored(out, split) for n in row["n"])


def removed(out):
    files = inspect(out)["splits"]["train"]["removed"]
    drops = (json.loads(line) for file in files for line in Path(file).read_text().splitlines())
    return {(Path(d["file"]).name, d["line"]): (d["reason"], d["detail"]) for d in drops}


def test_the_command_cleans_a_corpus_and_lists_what_matched(lengthwise, tmp_path):
    passages = [" ".join(TEXTS[n].split()[30:43]).upper() for n in (10, 11)]
    write_files(
        tmp_path,
        {
            "in/train.jsonl": records(range(50), twins=[3, 100], copies=[4, 5]),
            "in/valid.jsonl": records([100, 101]),
            "exams/quiz.jsonl": lines(
                [json.dumps({"id": 1, "qa": [{"q": f"See {passages[0]}?"}]})]
            ),
            "exams/other.csv": f"question,answer\nnothing like it at all,B\n{passages[1]},w1\n",
            "exams/unused.txt": "no training text has these few words\n",
        },
    )
    flags = ["--keep", "n", "--dedup", "--near-dedup", 0.8, "--decontaminate", "exams"]
    said = lengthwise("build", "in", "-o", "out", *flags, cwd=tmp_path).stdout
    out = tmp_path / "out"
    assert numbers(out) == [n for n in range(50) if n not in (10, 11)]
    assert numbers(out, "valid") == [100, 101]
    train = inspect(out)["splits"]["train"]
    assert train["dropped"] == {"contaminated": 2, "duplicate": 2, "near_duplicate": 2}
    assert {Path(f).name: n for f, n in train["hits_by_test_file"].items()} == {
        "other.csv": 1,
        "quiz.jsonl": 1,
        "unused.txt": 0,
    }
    listed = {line: (why, Path(detail).name) for (_, line), (why, detail) in removed(out).items()}
    assert listed == {
        11: ("contaminated", "quiz.jsonl:1"),
        12: ("contaminated", "other.csv:3"),
        51: ("near_duplicate", "train.jsonl:4"),
        52: ("near_duplicate", "valid.jsonl:1"),
        53: ("duplicate", "train.jsonl:5"),
        54: ("duplicate", "train.jsonl:6"),
    }
    assert "2 of the duplicates had other kept values" in said
    assert f"1 record matched {tmp_path}/exams/quiz.jsonl" in said
    report = (out / "versions/000001/report.html").read_text()
    assert "exams/unused.txt" in report
    assert "Tokens by source" in report
    assert refresh(out) is None
    assert not list(verify.faults(open_version(str(out))))
    assert not leftovers(out)

    write_files(tmp_path, {"exams/unused.txt": TEXTS[20] + "\n"})
    refresh(out)
    assert numbers(out) == [n for n in range(50) if n not in (10, 11, 20)]


@pytest.mark.slow
def test_a_refresh_reads_only_what_new_files_change(tmp_path, small_units):
    files = {
        "in/train/b.jsonl": records(range(60)),
        "in/train/c.jsonl": records(range(60, 130), [1]),
    }
    write_files(tmp_path, files | {"in/valid/v.jsonl": records([190])})
    out, options = tmp_path / "out", {"keep": "n", "tokenizer": "whitespace"}
    build(Spec(inputs=tmp_path / "in", output=out, dedup=True, near_dedup=0.8, **options))

    def check(expected, **options):
        refresh(out, **options)
        assert numbers(out) == sorted(expected)
        texts = (TEXTS[n] if n < 1000 else TEXTS[n - 1000].upper() + " !more" for n in expected)
        assert saved_counts(out) == Counter(word for text in texts for word in text.split())
        assert not list(verify.faults(open_version(str(out))))
        return inspect(out)["drift"]

    # The old copy stays, although the new file's name comes first.
    write_files(tmp_path, {"in/train/a.jsonl": records([130], twins=[2], copies=[61])})
    drift, size = check(range(131)), (tmp_path / "in/train/a.jsonl").stat().st_size
    assert drift["bytes_analyzed"] == drift["bytes_rewritten"] == size

    write_files(tmp_path, {"in/valid/w.jsonl": records([], twins=[100])})
    assert check({*range(131)} - {100})["bytes_analyzed"] < len(files["in/train/c.jsonl"])

    os.rename(tmp_path / "in", tmp_path / "moved")
    drift = check({*range(131)} - {100}, moved=f"{tmp_path}/in={tmp_path}/moved")
    assert drift["bytes_analyzed"] == drift["bytes_rewritten"] == 0

    (tmp_path / "moved/train/b.jsonl").unlink()
    check({*range(60, 131), 1001, 1002} - {100}, max_shrink=1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"near_dedup": 0.8, "ids": "text"}, "needs a field of text"),
        ({"decontaminate": "{dir}/none"}, "--decontaminate cannot list its files"),
        ({"decontaminate": "{dir}/bad.jsonl"}, r"cannot read .*bad.jsonl, line 2"),
        ({"decontaminate": "{dir}/numbers.jsonl"}, "found no text in"),
        ({"decontaminate": "{dir}/a.txt", "analyze_only": True}, "so not --analyze-only"),
    ],
)
def test_what_cannot_work_is_refused(built, options, reason):
    files = {
        "a.txt": "some text\n",
        "bad.jsonl": '{"q": "a"}\n{"q\n',
        "numbers.jsonl": '{"n": 1}\n',
    }
    with pytest.raises(InputError, match=reason):
        built(files, inputs="{dir}/a.txt", **options)
