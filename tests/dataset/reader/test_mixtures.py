import json
import shutil

import numpy as np
import pytest
from batches import assert_same, listed, real, sequences
from released import FIXTURES, recorded, summary_of
from support import ids_of, inspect, lines, ranked, sentences, vocabulary, write_files

from lengthwise.dataset import InputError, Loader, load, mix


def records(texts):
    return lines(json.dumps({"text": text, "n": n}) for n, text in enumerate(texts))


@pytest.fixture(scope="module")
def other(small, lengthwise, tmp_path_factory):
    """Like `small`, with new words and short texts, and then refreshed."""
    folder = tmp_path_factory.mktemp("other")
    texts = [f"{text} novel" for text in sentences(400, 7, longest=9)]
    write_files(folder, {"in/a.jsonl": records(texts[:300])})
    lengthwise("build", folder / "in", "-o", folder / "out", "--like", small.path)
    write_files(folder, {"in/b.jsonl": records(texts[300:])})
    lengthwise("refresh", folder / "out")
    return small._replace(path=str(folder / "out"), texts=texts)


def test_like_takes_the_fields_the_ids_and_the_shapes(small, other):
    assert vocabulary(other.path) == vocabulary(small.path)
    assert load(other.path).shapes == load(small.path).shapes
    known = ranked(text.split() for text in small.texts)
    expected = ids_of((text.split() for text in other.texts), known)
    assert sorted(sequences(listed(Loader(other.path, batch_size=9)))) == sorted(expected)


def tokens_by_step(batches, corpora=2):
    return np.array([np.bincount(b["corpus_index"], b["text_length"], corpora) for b in batches])


def shares_in_windows(tokens):
    totals = np.vstack([0 * tokens[:1], tokens.cumsum(0)])
    windows = totals[1000:] - totals[:-1000]
    return windows / windows.sum(1, keepdims=True)


@pytest.mark.parametrize("size", [{"batch_size": 4}, {"tokens_per_batch": 128}])
@pytest.mark.parametrize("kind", ["packs", "buckets"])
def test_weights_hold_over_any_thousand_steps(packs, small, other, kind, size):
    a, b = (each.path for each in (packs if kind == "packs" else (small, other)))
    loader = Loader({a: 7, b: 3}, steps=3000, changes={1500: {a: 0.1, b: 0.9}}, **size)
    batches = list(loader)
    tokens = tokens_by_step(batches)
    assert np.abs(shares_in_windows(tokens[:1500]) - [0.7, 0.3]).max() < 0.01
    assert np.abs(shares_in_windows(tokens[1500:]) - [0.1, 0.9]).max() < 0.01
    assert (tokens[:1500] > 0).all(1).mean() == (kind == "packs")
    rows = np.bincount(real(batches, "corpus_index"))
    epochs = {p: rows[n] / inspect(p)["splits"]["train"]["rows"] for n, p in enumerate((a, b))}
    assert loader.epochs_by_corpus() == pytest.approx(epochs)


def test_weights_change_at_a_resume_and_can_be_zero(packs, tmp_path):
    a, b, c = packs[0].path, packs[1].path, shutil.copytree(packs[0].path, tmp_path / "c")
    state = Loader({a: 1, b: 1, c: 0}, batch_size=3).state_at(17)
    assert state["corpora"][2]["rows"] == [0]
    loader = Loader({a: 0, b: 1, c: 4}, batch_size=5, steps=1017, state=state)
    assert np.abs(shares_in_windows(tokens_by_step(loader, 3)) - [0, 0.2, 0.8]).max() < 0.01


def test_changing_weights_are_the_same_in_tf_data(packs):
    a, b = (each.path for each in packs)
    weights, changes = {a: 1, b: 0}, {4: {a: 0, b: 1}, 9: {a: 1, b: 2}}
    options = {"batch_size": 30, "steps": 20, "shard": (2, 3), "padding": "longest"}
    mixture, loader = mix(weights, changes=changes), Loader(weights, changes=changes, **options)
    assert_same(loader, mixture.batches(**options))
    assert loader.epochs_by_corpus() == mixture.epochs_by_corpus(**options)


@pytest.mark.slow
def test_packed_text_mixes_with_bucketed_prompts(built, packs):
    rows = [{"q": "w1 w2", "a": text, "n": n} for n, text in enumerate(sentences(50, longest=9))]
    options = {"join": "text=q,a", "keep": "n", "buckets": 2, "like": packs[0].path}
    weights = {packs[0].path: 1, built({"a.jsonl": lines(map(json.dumps, rows))}, **options): 1}
    options = {"batch_size": 4, "steps": 12, "next_token": "text"}
    assert_same(Loader(weights, **options), mix(weights).batches(**options))
    for batch in Loader(weights, **options):
        is_real = batch["text_segments"] > 0
        prompts = 2 * batch["corpus_index"][:, None]
        assert (is_real.sum(1) == batch["text_length"]).all()
        assert (batch["text_loss_mask"] == is_real & (batch["text_positions"] >= prompts)).all()


def test_a_mixture_reads_the_versions_that_it_is_given():
    a, b = FIXTURES / "format-2-buckets", FIXTURES / "format-2-packed"
    weights, options = {a: 1, b: 1}, {"batch_size": 256, "steps": 40}
    loader, mixture = Loader(weights, version={str(a): 1}, **options), mix(weights, version={a: 1})
    assert loader.version == mixture.version == {a: 1, b: 2}
    assert loader.state_at(9) == mixture.state_at(9, **options)
    seen = {n for batch in loader if not batch["corpus_index"][0] for n in batch["n"][:, 0]}
    assert 4000 < max(seen) < 4500  # Version 2 added the records from 4,500 on.
    for version, reason in [
        (1, "dict of paths"),
        ({"c": 1}, "not in the mix"),
        ({a: 3}, "no vers"),
    ]:
        with pytest.raises(InputError, match=reason):
            mix(weights, version=version)
    with pytest.raises(InputError, match="of version 2, not 1"):
        mixture.batches(state=Loader(weights, **options).state_at(3), **options)


@pytest.mark.parametrize("case", recorded("batches", 2)[-2:], ids=lambda case: case["title"])
def test_a_cap_on_memory_keeps_the_released_order(case, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    monkeypatch.setattr("lengthwise.dataset.sampling.memory.MIXTURE_BYTES", 20_000)
    monkeypatch.setattr("lengthwise.dataset.sampling.memory._WHOLE_CHUNKS", 0.01)
    monkeypatch.setattr("lengthwise.dataset.format.ranges.AHEAD", 5)
    changes = {int(step): weights for step, weights in case.get("changes", {}).items()}
    assert summary_of(Loader(case["path"], changes=changes, **case["batches"])) == case["gives"]
    if not changes:  # The graph of the other case takes long to make.
        batches = mix(case["path"]).batches(**case["batches"])
        assert summary_of(batches.as_numpy_iterator()) == case["gives"]


def test_what_cannot_be_mixed_is_refused(small, packs, mixed, lengthwise, tmp_path):
    with pytest.raises(InputError, match=f"different ids for 'text'.* --like {small.path}"):
        Loader({small.path: 1, packs[0].path: 1}, batch_size=2)
    with pytest.raises(InputError, match=r"fields differ.* --like"):
        mix({small.path: 1, mixed(): 1}).batches(batch_size=2)
    for weights in ({}, {small.path: 0}, {small.path: -1}, {small.path: float("nan")}):
        with pytest.raises(InputError, match="weight"):
            mix(weights)
    with pytest.raises(InputError, match="no `epochs`"):
        Loader({small.path: 1}, batch_size=2, epochs=2)
    done = lengthwise("build", "x", "-o", tmp_path, "--like", small.path, "--lowercase", status=2)
    assert "leave out --lowercase" in done.stderr
