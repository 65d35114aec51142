"""Balanced datasets and `row_lengths`, in both readers. Every token says whose it is."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from batches import assert_same
from support import lines, write_files

from lengthwise.dataset import Loader, describe, load, mix
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.layout import open_version
from lengthwise.pipeline import Spec, build, refresh
from lengthwise.pipeline.inspection import verify

ROW, WIDTH = 256, 4
OPTIONS = {"ids": "text", "keep": "n", "pack": ROW, "model_width": WIDTH}


def documents(count, first=0, seed=0):
    lengths = np.random.default_rng(seed).lognormal(3.5, 1.2, count).clip(1, ROW).astype(int)
    return [{"text": [n + 1] * int(size), "n": n} for n, size in enumerate(lengths, first)]


DOCUMENTS = documents(5000)


@pytest.fixture(scope="module")
def balanced(built):
    return built({"a.jsonl": lines(map(json.dumps, DOCUMENTS))}, balance=True, **OPTIONS)


@pytest.fixture(scope="module")
def plain(built):
    return built({"a.jsonl": lines(map(json.dumps, documents(900, 5000, 1)))}, **OPTIONS)


def by_host(path, hosts, **options):
    return [list(Loader(path, shard=(host, hosts), **options)) for host in range(hosts)]


def numbers(batches):
    return Counter(n for batch in batches for n in batch["n"][batch["example_mask"]].tolist())


def row_costs(batch):
    return [ROW + (np.bincount(row)[1:] ** 2).sum() / 6 / WIDTH for row in batch["text_segments"]]


def waiting(hosts):
    costs = np.array([[sum(row_costs(batch)) for batch in host[:-1]] for host in hosts])
    return 1 - costs.mean(axis=0).sum() / costs.max(axis=0).sum()


@pytest.mark.parametrize(("hosts", "size"), [(1, 5), (3, 1), (8, 1), (8, 4), (13, 2)])
def test_hosts_get_equal_work_and_each_example_once(balanced, plain, hosts, size):
    read = by_host(balanced, hosts, batch_size=size)
    rows = describe(balanced)["splits"]["train"]["rows"]
    assert {len(host) for host in read} == {-(-rows // (hosts * size))}
    assert numbers(batch for host in read for batch in host) == Counter(range(len(DOCUMENTS)))
    assert all(batch["row_mask"].all() for host in read for batch in host[:-1])
    assert not any(batch["bucket"].any() for batch in read[0])
    if hosts > 1:
        assert waiting(read) < 0.03
        assert waiting(by_host(plain, hosts, batch_size=size)) > 0.12


def test_the_plan_foretells_the_waiting(balanced, plain):
    for path, key in ((balanced, "balanced_waiting"), (plain, "waiting")):
        foretold = describe(path)["plan"]["packed"]["balance"][key]
        assert waiting(by_host(path, 8, batch_size=1)) == pytest.approx(foretold, rel=0.2, abs=0.01)


def test_any_32_rounds_have_the_mean_cost_and_a_batch_mixes_the_classes(balanced):
    batches = list(Loader(balanced, batch_size=4, shard=(1, 4)))[:-1]
    costs = np.array(list(map(row_costs, batches)))
    means = np.convolve(costs.ravel(), np.ones(32) / 32, "valid")
    assert np.abs(means / costs.mean() - 1).max() < 0.3
    assert costs.std(axis=1).mean() > 0.7 * costs.std()


@pytest.mark.parametrize("from_the_end", [1, 2, 3, 5, 40])
def test_other_hosts_resume_anywhere(balanced, from_the_end):
    first = by_host(balanced, 7, batch_size=2)
    step = len(first[0]) - from_the_end
    state = Loader(balanced, batch_size=2, shard=(3, 7)).state_at(step)
    again = by_host(balanced, 7, batch_size=2, state=state)
    np.testing.assert_equal(again, [host[step:] for host in first])
    rest = by_host(balanced, 5, batch_size=3, state=state)
    taken = [batch for host in (*(host[:step] for host in first), *rest) for batch in host]
    assert numbers(taken) == Counter(range(len(DOCUMENTS)))


@pytest.mark.parametrize(
    "options",
    [
        {"shard": (4, 7), "batch_size": 3, "epochs": 2, "start_step": 20, "next_token": "text"},
        {"shard": (0, 50), "batch_size": 4, "padding": "longest", "epochs": 2},
    ],
    ids=["resumed", "longest"],
)
def test_both_readers_agree(balanced, options, capfd):
    assert_same(Loader(balanced, **options), load(balanced).batches(**options))
    assert "RefCount" not in capfd.readouterr().err


def test_a_mixture_gives_the_hosts_of_a_round_the_same_dataset(balanced, plain):
    weights, options = {balanced: 0.75, plain: 0.25}, {"batch_size": 4, "steps": 120}
    read = by_host(weights, 3, **options)
    sources = np.array([[batch["corpus_index"] for batch in host] for host in read])
    assert (sources == sources[0]).all()
    assert sources.sum(axis=2).max() <= 2
    assert sources.mean() == pytest.approx(0.25, abs=0.01)
    seen = numbers(batch for host in read for batch in host)
    assert {count for n, count in seen.items() if n < len(DOCUMENTS)} == {1}
    state = Loader(weights, shard=(0, 3), **options).state_at(50)
    options |= {"shard": (2, 3), "state": state}
    np.testing.assert_equal(list(Loader(weights, **options)), read[2][50:])
    assert_same(Loader(weights, **options), mix(weights).batches(**options))


def pieces(batch):
    """The tokens and the kept value of each segment, after checking what describes them."""
    for row, ids in enumerate(batch["text_ids"]):
        segments = batch["text_segments"][row]
        assert batch["text_length"][row] == np.count_nonzero(segments) == np.count_nonzero(ids)
        assert batch["example_mask"][row].sum() == segments.max()
        for number in range(1, segments.max() + 1):
            own = segments == number
            assert batch["text_positions"][row][own].tolist() == list(range(own.sum())) != []
            assert batch["text_target_mask"][row][own].tolist() == [True] * (own.sum() - 1) + [
                False
            ]
            yield ids[own].tolist(), batch["n"][row, number - 1]


@pytest.mark.parametrize("name", ["balanced", "plain"])
def test_row_lengths_cut_rows_and_lose_no_token(request, name):
    path, options = request.getfixturevalue(name), {"batch_size": 8, "next_token": "text"}
    whole = list(Loader(path, **options))
    options["row_lengths"] = {5: 64, 2: 16, 9: ROW}
    cut = list(Loader(path, **options))
    lengths = [ROW] * 2 + [16] * 3 + [64] * 4 + [ROW] * (len(whole) - 9)
    assert [batch["text_ids"].shape for batch in cut] == [(8 * ROW // n, n) for n in lengths]
    for ours, stored in zip(cut[:12], whole, strict=False):
        assert ours["text_ids"].ravel().tolist() == stored["text_ids"].ravel().tolist()
        assert all(set(ids) == {n + 1} for ids, n in pieces(ours))
    np.testing.assert_equal(cut[9:-1], whole[9:-1])
    options["state"] = Loader(path, **options).state_at(4)
    np.testing.assert_equal(list(Loader(path, **options)), cut[4:])
    assert_same(Loader(path, **options), load(path).batches(**options))


def test_row_lengths_in_a_mixture_and_for_transformers(balanced, plain):
    weights, options = {balanced: 1, plain: 1}, {"batch_size": 2, "row_lengths": {0: 32, 3: 128}}
    assert_same(Loader(weights, steps=6, **options), mix(weights).batches(steps=6, **options))
    batch = next(iter(Loader(plain, style="transformers", **options)))
    assert batch["input_ids"].shape == (16, 32)
    assert (batch["labels"][batch["position_ids"] == 0] == -100).all()


def test_row_lengths_that_cannot_work_are_refused(plain, mixed):
    with pytest.raises(InputError, match="must divide that of the stored rows, which is 256"):
        Loader(plain, batch_size=2, row_lengths={0: 100})
    with pytest.raises(InputError, match='no padding="longest"'):
        load(plain).batches(batch_size=2, row_lengths={0: 64}, padding="longest")
    with pytest.raises(InputError, match="must stay whole"):
        Loader(mixed(), batch_size=2, row_lengths={0: 2})


def test_options_that_contradict_balance_are_refused(tmp_path):
    with pytest.raises(ValueError, match="--balance needs --pack"):
        Spec(output="out", balance=True)
    with pytest.raises(InputError, match="so not --no-shuffle"):
        build(Spec(inputs="in", output=tmp_path, pack=8, balance=True, shuffle=False))


@pytest.mark.slow
def test_the_command_with_a_holdout_concat_a_refresh_and_verify(lengthwise, tmp_path):
    write_files(tmp_path, {"in/a.jsonl": lines(map(json.dumps, DOCUMENTS[:4500]))})
    flags = ["--ids", "text", "--keep", "n", "--pack", ROW, "--pack-mode", "concat", "--balance"]
    flags += ["--model-width", WIDTH, "--holdout", "valid=5%"]
    said = lengthwise("build", "in", "-o", "out", *flags, cwd=tmp_path).stdout
    assert "without --balance (simulated: 8 hosts, batch size 1, width 4)" in said
    out = tmp_path / "out"
    assert "Without --balance" in (out / "versions/000001/report.html").read_text()
    before = set(describe(out)["splits"]["train"]["buckets"][0]["files"])
    write_files(tmp_path, {"in/b.jsonl": lines(map(json.dumps, DOCUMENTS[4500:]))})
    refresh(out)
    assert before < set(describe(out)["splits"]["train"]["buckets"][0]["files"])
    assert not list(verify.faults(open_version(str(out))))
    train, valid = (by_host(out, 4, batch_size=2, split=split) for split in ("train", "valid"))
    assert waiting(train) < 0.03
    tokens = Counter(n for h in train + valid for b in h for n in b["text_ids"].ravel().tolist())
    del tokens[0]
    assert tokens == {record["n"] + 1: len(record["text"]) for record in DOCUMENTS}
    said = lengthwise("plan", out, "--hosts", 16, "--no-balance").stdout
    assert "with --balance (simulated: 16 hosts" in said


@pytest.mark.slow
def test_tf_data_ends_after_a_resume_on_more_hosts_than_a_class_has_rows(balanced):
    """Whole epochs then give a host no row of that class, and it must not look for one for ever."""
    state = Loader(balanced, batch_size=1, shard=(0, 2)).state_at(171)
    script = """
import json, sys
from lengthwise.dataset import load
for host in (0, 63):
    options = {"batch_size": 1, "epochs": None, "shard": (host, 64)}
    batches = load(sys.argv[1]).batches(**options, state=json.loads(sys.argv[2]))
    print([batch["text_ids"].tolist() for batch in batches.take(40).as_numpy_iterator()])
"""
    command = [sys.executable, "-c", script, balanced, json.dumps(state)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    for host, line in zip((0, 63), done.stdout.splitlines(), strict=True):
        loader = Loader(balanced, batch_size=1, steps=211, shard=(host, 64), state=state)
        assert json.loads(line) == [batch["text_ids"].tolist() for batch in loader]
