"""Which copy of a record stays, what the lists say of the others, and how they are withdrawn."""

import json
import os
import random
from pathlib import Path

import pytest
from support import inspect, lines, stored, write_files
from tokenizers import Tokenizer, models, pre_tokenizers

from lengthwise.dataset import Loader
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.layout import open_version
from lengthwise.pipeline import Spec, build, refresh
from lengthwise.pipeline.inspection import verify

RANDOM = random.Random(0)
TEXTS = [" ".join(f"w{RANDOM.randrange(500)}" for _ in range(100)) for _ in range(10)]


def records(texts, first=0):
    return lines(json.dumps({"text": text, "n": n}) for n, text in enumerate(texts, first))


def numbers(out, split="train"):
    return sorted(n for row in stored(out, split) for n in row["n"])


def listed(out, folder):
    files = (file for split in inspect(out)["splits"].values() for file in split["removed"])
    drops = (json.loads(line) for file in files for line in Path(file).read_text().splitlines())
    return {
        f"{d['file']}:{d['line']}".removeprefix(f"{folder}/"): d["detail"].partition(f" {folder}/")[
            2
        ]
        for d in drops
    }


@pytest.fixture
def copies(built):
    """a:1 has a copy, a near-copy, and a copy of that."""
    files = {
        "a.jsonl": records(TEXTS[:3]),
        "b.jsonl": records(
            [TEXTS[0], f"{TEXTS[0]} end", f"{TEXTS[0]} end", TEXTS[1], TEXTS[3]], 10
        ),
    }
    out = built(files, inputs="{dir}/*.jsonl", keep="n", dedup=True, near_dedup=0.8)
    return out, open_version(str(out)).manifest.listing.folder.rstrip("/")


def test_inspect_says_why_a_record_went_and_where_its_copies_are(lengthwise, copies):
    out, folder = copies
    matches = {"b.jsonl:1": "a.jsonl:1", "b.jsonl:2": "a.jsonl:1", "b.jsonl:3": "b.jsonl:2"}
    assert listed(out, folder) == matches | {"b.jsonl:4": "a.jsonl:2"}
    assert not list(verify.faults(open_version(str(out))))
    said = lengthwise("inspect", out, "--record", "b.jsonl:3", cwd=folder).stdout
    said = " ".join(said.replace(f"{folder}/", "").split())
    assert "b.jsonl:3 was dropped (duplicate): it is a copy of b.jsonl:2" in said
    assert "a.jsonl:1 is the copy that stayed" in said
    said = lengthwise("inspect", out, "--record", "a.jsonl:1", "--json", cwd=folder).stdout
    told = json.loads(said.replace(f"{folder}/", ""))
    assert [example["source"] for example in told["examples"]] == ["a.jsonl:1"]
    assert {each["record"]: each["copy_of"] for each in told["removed"]} == matches


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("a.jsonl:1", [1, 2, 14]),
        ("b.jsonl:3", [1, 2, 14]),
        ("b.jsonl:4", [0, 2, 14]),
        ("b.jsonl", [2]),
    ],
)
def test_a_withdrawal_covers_the_copies(copies, name, left):
    out, folder = copies
    batches = Loader(out, batch_size=1, exclude=[f"{folder}/{name}"])
    assert sorted(n for batch in batches for n in batch["n"][batch["row_mask"]]) == left


@pytest.mark.slow
def test_a_refresh_moves_no_twin_and_names_no_file_that_is_gone(tmp_path, small_units):
    files = {"dev/a": [0, 1], "dev/b": [1, 2], "test/c": [0, 3], "train/d": [1, 4, 5]}
    folder, out = tmp_path / "in", tmp_path / "out"
    write_files(folder, {f"{k}.jsonl": records(TEXTS[n] for n in v) for k, v in files.items()})
    write_files(tmp_path, {"exams/x.txt": TEXTS[5]})
    build(Spec(inputs=folder, output=out, dedup=True, decontaminate=tmp_path / "exams"))
    for name in ("a", "b"):
        os.utime(folder / f"dev/{name}.jsonl", (1e9, 1e9))
    refresh(out)
    assert [len(stored(out, split)) for split in ("dev", "test", "train")] == [3, 1, 1]

    (folder / "dev/a.jsonl").rename(folder / "dev/z.jsonl")
    (tmp_path / "exams/x.txt").rename(tmp_path / "exams/y.txt")
    refresh(out)
    expected = {
        "in/dev/z.jsonl:2": "in/dev/b.jsonl:1",
        "in/test/c.jsonl:1": "in/dev/z.jsonl:1",
        "in/train/d.jsonl:1": "in/dev/b.jsonl:1",
        "in/train/d.jsonl:3": "exams/y.txt:1",
    }
    assert listed(out, tmp_path) == expected

    (tmp_path / "new").mkdir()
    for name in ("in", "exams"):
        (tmp_path / name).rename(tmp_path / "new" / name)
    refresh(out, moved=[f"{tmp_path}/{name}={tmp_path}/new/{name}" for name in ("in", "exams")])
    assert listed(out, tmp_path / "new") == expected
    assert inspect(out)["drift"]["bytes_rewritten"] == 0
    assert not list(verify.faults(open_version(str(out))))


def word_tokenizer():
    tokens = ["<unk>", *(f"w{n}" for n in range(500))]
    tokenizer = Tokenizer(models.WordLevel({t: n for n, t in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tokenizer.to_str()


TOKENIZERS = {
    "words": {},
    "model": {"tokenizer_file": "{dir}/tokenizer.json"},
    "wordpiece": {"tokenizer": "wordpiece", "vocab_file": "{dir}/vocab.txt"},
}


@pytest.mark.parametrize(
    "name", ["words", *(pytest.param(n, marks=pytest.mark.slow) for n in ("model", "wordpiece"))]
)
def test_a_twin_stays_if_the_first_is_dropped_for_its_length(built, name):
    """Each word is a token. Only 99 and 100 fit."""
    sizes = [(0, 101), (0, 100), (0, 99), (1, 98), (1, 99), (1, 100), (2, 100), (2, 101)]
    texts = (" ".join([*TEXTS[n].split(), "w1"][:size]) for n, size in sizes)
    files = {"a.jsonl": records(texts), "tokenizer.json": word_tokenizer()}
    files["vocab.txt"] = lines(["[PAD]", "[UNK]", *(f"w{n}" for n in range(500))])
    limits = {"min_length": 99, "max_length": 100, "overlong": "drop"}
    out = built(
        files, inputs="{dir}/a.jsonl", keep="n", near_dedup=0.8, **limits, **TOKENIZERS[name]
    )
    assert numbers(out) == [1, 4, 6]
    assert inspect(out)["splits"]["train"]["dropped"] == {
        "near_duplicate": 2,
        "overlong": 2,
        "short": 1,
    }


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"max_length": 101}, {"max_ratio": 5}])
def test_a_twin_stays_if_the_first_has_too_long_a_prompt(built, limit):
    rows = [{"q": TEXTS[0] + end, "a": TEXTS[1].split()[:20], "n": len(end)} for end in (" x", "")]
    options = {"join": "text=q,a", "keep": "n", "eos": False, "near_dedup": 0.8}
    out = built(
        {"a.jsonl": lines(map(json.dumps, rows))}, inputs="{dir}/a.jsonl", **options, **limit
    )
    assert numbers(out) == [0]


@pytest.mark.slow
def test_subwords_must_be_learnt_before_twins_are_measured(built):
    files = {"a.jsonl": records([f"{TEXTS[0]} {'q' * 300}", TEXTS[0], TEXTS[1]])}
    options = {"inputs": "{dir}/a.jsonl", "keep": "n", "near_dedup": 0.8, "overlong": "drop"}
    with pytest.raises(InputError, match="give that dataset as --like"):
        built(files, tokenizer="bpe", max_length=500, **options)
    learnt = built({"a.txt": lines(TEXTS)}, inputs="{dir}/a.txt", tokenizer="bpe")
    assert numbers(built(files, like=str(learnt), max_length=300, **options)) == [1, 2]
