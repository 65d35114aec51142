"""`--holdout`, `--dedup`, `--min-length` and `--max-ratio`, against plain Python."""

import json
import random
import re
import shutil
from pathlib import Path

import apache_beam as beam
import pytest
from batches import listed, real
from support import inspect, lines, ranked, sentences, vocabulary, write_files

from lengthwise.dataset import Loader
from lengthwise.pipeline import Build, Spec, build, refresh
from lengthwise.transforms.tasks import checks


def jsonl(records):
    return lines(map(json.dumps, records))


def numbers(out, split="train"):
    return sorted(real(listed(Loader(out, split, batch_size=64)), "n"))


def firsts(records):
    kept = {}
    for record in records:
        kept.setdefault((record["text"], record["label"]), record["n"])
    return [n for (text, _), n in kept.items() if text]


def test_one_copy_stays_across_files_splits_and_refreshes(tmp_path, monkeypatch):
    monkeypatch.setattr("lengthwise.pipeline.stages.dedup.BYTES_PER_RANGE", 2800)
    monkeypatch.setattr("lengthwise.transforms.formats.files.sources.PIECE_BYTES", 4000)
    monkeypatch.setattr("lengthwise.transforms.formats.limits.BATCH_BYTES", 500)
    rng, texts = random.Random(0), ["", *sentences(150, longest=5)]
    records = [{"text": rng.choice(texts), "label": rng.randrange(2), "n": n} for n in range(700)]
    test, a, b = records[:50], records[50:400], records[400:]
    write_files(
        tmp_path, {"test.jsonl": jsonl(test), "in/a.jsonl": jsonl(a), "in/b.jsonl": jsonl(b)}
    )
    out, options = tmp_path / "out", {"label": "label", "keep": "n", "dedup": True}
    build(
        Spec(inputs=tmp_path / "in", output=out, split={"test": tmp_path / "test.jsonl"}, **options)
    )
    assert numbers(out, "test") == firsts(test)
    assert numbers(out, "test") + numbers(out) == firsts(records)
    blank = sum(not record["text"] for record in a + b)
    dropped = {"duplicate": 650 - blank - len(numbers(out)), "empty": blank}
    assert inspect(out)["splits"]["train"]["dropped"] == dropped
    assert "<code>duplicate</code>" in Path(inspect(out)["report"]).read_text()

    (tmp_path / "in/a.jsonl").unlink()
    refresh(out)
    assert numbers(out, "test") + numbers(out) == firsts(test + b)


@pytest.mark.slow
def test_an_example_keeps_its_side_through_a_refresh_and_a_move(lengthwise, tmp_path):
    texts = [f"only{n % 400} w{n % 400 % 7}" for n in range(800)] + ["short"]
    records = [{"text": text, "n": n} for n, text in enumerate(texts)]
    write_files(tmp_path, {"in/a.jsonl": jsonl(records[:300]) + "{broken\n"})
    out, holdouts = tmp_path / "out", ["--holdout", "valid=20%", "--holdout", "test=0.1"]
    done = lengthwise(
        "build", "in", "-o", out, "--keep", "n", *holdouts, "--min-length", 2, cwd=tmp_path
    )
    before = {split: numbers(out, split) for split in ("train", "valid", "test")}
    assert sorted(n for each in before.values() for n in each) == list(range(300))
    assert [len(each) / 300 for each in before.values()] == pytest.approx([0.7, 0.2, 0.1], abs=0.07)
    assert f"{300 - len(before['train'])} dropped (holdout)" in " ".join(done.stdout.split())
    assert done.stderr.count("rejected 1 malformed") == 1
    assert (known := vocabulary(out)) == ranked(texts[n].split() for n in before["train"])

    write_files(tmp_path, {"in/b.jsonl": jsonl(records[300:])})
    shutil.move(tmp_path / "in", tmp_path / "there=now")
    assert "give --moved OLD=NEW" in lengthwise("refresh", out, status=2).stderr
    lengthwise("refresh", out, "--moved", "in=there=now", cwd=tmp_path)
    assert vocabulary(out)[: len(known)] == known
    assert refresh(out) is None
    for split, was in before.items():
        now = numbers(out, split)
        assert [n for n in now if n < 300] == was
        assert [n + 400 for n in now if n < 400] == [n for n in now if n >= 400]
    assert sum(each["dropped"].get("short", 0) for each in inspect(out)["splits"].values()) == 1
    lengthwise("verify", out)


def test_groups_stay_whole_and_unequal_pairs_go(tmp_path):
    pairs = zip(sentences(400, longest=9), sentences(400, 1, longest=9), strict=True)
    records = [{"a": a, "b": b, "n": n, "user": n % 40} for n, (a, b) in enumerate(pairs)]
    options = {"holdout": "valid=30%", "holdout_by": "user", "max_ratio": 1.5, "dedup": True}
    spec = Spec(output=tmp_path, text=["a", "b"], keep="n", eos=True, **options)
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create(records) | Build(spec, records[0])
    train, valid = numbers(tmp_path), numbers(tmp_path, "valid")
    assert not {n % 40 for n in train} & {n % 40 for n in valid}
    lengths = {(r["a"], r["b"]): sorted(len(r[side].split()) for side in "ab") for r in records}
    found = [(records[n]["a"], records[n]["b"]) for n in train + valid]
    assert sorted(found) == sorted(pair for pair, (a, b) in lengths.items() if b <= 1.5 * a)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"holdout": "valid"}, "NAME=SHARE"),
        ({"holdout": ["a=60%", "b=0.4"]}, "train must keep a share"),
        ({"holdout_by": "user"}, "needs --holdout"),
        ({"dedup": True, "analyze_only": True}, "not --analyze-only"),
        ({"max_ratio": 2}, "two sequence fields"),
        ({"ignore_label": -1}, "needs --label or --tags"),
        ({"optional": "text"}, "that is not optional"),
        ({"optional": "input"}, "which is none of: text"),
        ({"text": ["a", "b"], "optional": "b", "pack": 8}, "part of a --join"),
    ],
)
def test_what_cannot_work_is_refused_in_a_sentence(options, reason):
    with pytest.raises(ValueError, match=re.escape(reason)):
        checks.check(Spec(inputs="in", output="out", **options))
