"""`trace` and `exclude`. Every token says which line it came from, and where in it."""

import json

import numpy as np
import pytest
from batches import assert_same
from support import inspect, lines

from lengthwise.dataset import Loader, load, mix
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.sampling import memory

SIZES = np.random.default_rng(0).lognormal(2.5, 1, 400).clip(1, 99).astype(int).tolist()
FILES = {
    f"{name}.jsonl": lines(
        json.dumps({"text": [first + 100 * line + at for at in range(size)], "note": f"n{line}"})
        for line, size in enumerate(SIZES, 1)
    )
    for name, first in (("a", 0), ("b", 100_000))
}
KINDS = {
    "bucketed": {"max_length": 32, "overlong": "split", "buckets": 3},
    "packed": {"pack": 32, "balance": True},
    "concat": {"pack": 32, "pack_mode": "concat"},
}


@pytest.fixture(scope="module")
def path_of(built):
    return lambda kind: built(FILES, ids="text", keep="note", **KINDS[kind])


def folder_of(path):
    return inspect(path)["spec"]["inputs"][0]


def tokens_of(origin):
    first = 100_000 * origin["file"].endswith("b.jsonl") + 100 * origin["line"] + origin["start"]
    return list(range(first, first + origin["length"]))


def examples_of(batch):
    """The tokens of each example of each row."""
    real = np.arange(batch["text_ids"].shape[1]) < batch["text_length"][:, None]
    rows = zip(batch["text_ids"], batch.get("text_segments", real * 1), strict=True)
    return [[ids[own == n].tolist() for n in range(1, own.max() + 1)] for ids, own in rows]


def check_trace(loader, steps):
    for step, batch in enumerate(loader):
        if step in steps:
            assert [list(map(tokens_of, row)) for row in loader.trace(step)] == examples_of(batch)
    assert step >= max(steps)


@pytest.mark.parametrize("kind", KINDS)
def test_a_trace_names_every_token_of_a_step(path_of, kind):
    options = {"batch_size": 5, "shard": (1, 3), "seed": 4}
    last = len(Loader(path_of(kind), **options)) - 1
    check_trace(Loader(path_of(kind), epochs=2, **options), [0, 7, last - 1, last, last + 3])


def test_a_trace_follows_mixtures_cut_rows_and_resumed_runs(path_of):
    weights = {path_of("concat"): 1, path_of("packed"): 2}
    check_trace(Loader(weights, batch_size=4, steps=9, row_lengths={3: 8}), [2, 3, 8])
    check_trace(
        Loader({path_of("concat"): 1, path_of("bucketed"): 1}, batch_size=4, steps=6), [4, 5]
    )
    state = Loader(path_of("concat"), batch_size=3, shard=(0, 2)).state_at(10)
    resumed = Loader(path_of("concat"), batch_size=4, state=state)
    assert [list(map(tokens_of, r)) for r in resumed.trace(10)] == examples_of(next(iter(resumed)))
    earlier = Loader(path_of("concat"), batch_size=3, shard=(0, 2), start_step=9)
    assert [list(map(tokens_of, r)) for r in resumed.trace(9)] == examples_of(next(iter(earlier)))


@pytest.mark.parametrize("kind", KINDS)
def test_an_excluded_record_becomes_padding_and_all_else_stays(path_of, kind):
    path, longest = path_of(kind), SIZES.index(max(SIZES)) + 1
    gone, options = {8, longest, 1000 + 400}, {"batch_size": 16, "next_token": "text"}
    names = [f"{folder_of(path)}/{'ab'[n // 1000]}.jsonl:{n % 1000}" for n in gone]
    plain, loader = Loader(path, **options), Loader(path, exclude=names, **options)
    assert loader.state_at(5)["corpora"] == plain.state_at(5)["corpora"]
    for step, (ours, theirs) in enumerate(zip(loader, plain, strict=True)):
        rows = [[e for e in row if e[0] // 100 not in gone] for row in examples_of(theirs)]
        assert examples_of(ours) == rows
        assert np.count_nonzero(ours["text_ids"]) == sum(len(e) for row in rows for e in row)
        assert ours["row_mask"].tolist() == list(map(bool, rows))
        notes = ours["note"][ours.get("example_mask", ours["row_mask"])].tolist()
        assert notes == [b"n%d" % (e[0] // 100 % 1000) for row in rows for e in row]
        if rows != examples_of(theirs):
            assert [list(map(tokens_of, row)) for row in loader.trace(step)] == rows
    options["exclude"] = names
    assert_same(Loader(path, **options), load(path).batches(**options))


def test_a_whole_file_is_excluded_from_a_mixture_that_is_short_of_memory(path_of, monkeypatch):
    monkeypatch.setattr(memory, "MIXTURE_BYTES", 20_000)
    weights = {path_of("concat"): 1, path_of("bucketed"): 1}
    options = {
        "batch_size": 8,
        "steps": 30,
        "exclude": [f"{folder_of(p)}/b.jsonl" for p in weights],
    }
    ids = np.concatenate([batch["text_ids"].ravel() for batch in Loader(weights, **options)])
    assert 30_000 < ids.max() < 100_000
    assert_same(Loader(weights, **options), mix(weights).batches(**options))


def test_every_kind_of_field_can_be_excluded(mixed):
    path = mixed()
    options = {
        "batch_size": 4,
        "exclude": [f"{next(iter(Loader(path, batch_size=1).trace(0)[0]))['file']}:2"],
    }
    assert_same(Loader(path, **options), load(path).batches(**options))
    kept = [n for batch in Loader(path, **options) for n in batch["n"][batch["row_mask"]].tolist()]
    assert sorted(kept) == [
        record["n"] for record in mixed.records if record is not mixed.records[1]
    ]


def test_a_record_that_is_not_there_cannot_be_excluded(path_of):
    path = path_of("concat")
    for name in (f"{folder_of(path)}/a.jsonl:401", "a.jsonl:1"):
        with pytest.raises(InputError, match=r"no example of .* came from there"):
            Loader(path, batch_size=2, exclude=[name])
    with pytest.raises(InputError, match="takes a list"):
        Loader(path, batch_size=2, exclude="a.jsonl:1")


@pytest.mark.slow
def test_the_commands_show_a_step_a_record_and_a_sample(lengthwise, path_of):
    path = path_of("packed")
    said = lengthwise("trace", path, "--step", 6, "--batch-size", 2, "--hosts", 2, "--json").stdout
    batches = (next(iter(Loader(path, batch_size=2, shard=(n, 2), start_step=6))) for n in (0, 1))
    expected = [example for batch in batches for row in examples_of(batch) for example in row]
    examples = json.loads(said)["examples"]
    assert list(map(tokens_of, examples)) == [e["values"]["text"] for e in examples] == expected
    line = SIZES.index(max(SIZES)) + 1
    said = lengthwise("inspect", path, "--record", f"a.jsonl:{line}", "--json", cwd=folder_of(path))
    pieces = [example["values"]["text"] for example in json.loads(said.stdout)["examples"]]
    assert [token for piece in pieces for token in piece] == [100 * line + n for n in range(99)]
    said = lengthwise("inspect", path, "--examples", 40, "--random", "--json").stdout
    sample = {(e["source"], e["values"]["text"][0]) for e in json.loads(said)["examples"]}
    assert len(sample) == 40
    assert all(source.endswith(f":{first // 100 % 1000}") for source, first in sample)
