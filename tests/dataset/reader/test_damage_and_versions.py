import json
import re
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from batches import listed, real, sequences
from released import BLOCKS
from support import inspect, lines, raw_records, sentences, write_files

from lengthwise.dataset import DamagedError, load
from lengthwise.pipeline import Spec, build, refresh
from lengthwise.pipeline.incremental import history


@pytest.fixture
def copy(small, tmp_path):
    return shutil.copytree(small.path, tmp_path / "copy")


@pytest.fixture
def shard(copy):
    return Path(inspect(copy)["splits"]["train"]["buckets"][1]["files"][-1])


def cut_between_records(path):
    *_, last = raw_records(path)
    path.write_bytes(path.read_bytes()[: -len(last) - 16])


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [Path.unlink, cut_between_records])
def test_a_missing_or_cut_shard_is_named_before_the_first_step(copy, shard, harm):
    harm(shard)
    with pytest.raises(DamagedError, match=re.escape(str(shard))):
        load(copy).batches(batch_size=4)


@pytest.mark.parametrize(
    "harm",
    [Path.unlink, cut_between_records, lambda path: flip(path, 0), lambda path: flip(path, -6)],
    ids=["deleted", "cut", "length", "content"],
)
@pytest.mark.slow
def test_a_shard_harmed_during_the_run_is_named(copy, shard, harm):
    dataset = load(copy).batches(batch_size=4, padding="longest")
    harm(shard)
    with pytest.raises(tf.errors.OpError, match=re.escape(str(shard))):
        listed(dataset)


@pytest.mark.slow
def test_a_newer_version_disturbs_neither_a_running_reader_nor_a_pinned_one(large, tmp_path):
    out = shutil.copytree(large.path, tmp_path / "out")
    corpus, options = load(out), {"batch_size": 2000, "epochs": 2}
    running = corpus.batches(**options).as_numpy_iterator()
    before = [next(running)]

    write_files(tmp_path, {"new.txt": lines(sentences(10, prefix="new"))})
    build(Spec(inputs=tmp_path / "new.txt", output=out))
    assert (load(out).version, load(out).examples) == (2, 10)

    after = list(running)
    assert sorted(real(before + after, "n")) == sorted(2 * list(range(len(large.ids))))
    assert corpus.transform({"text": large.texts[:1]})["text_ids"].numpy().tolist() == [
        list(large.ids[0])
    ]
    pinned = load(out, version=corpus.version).batches(start_step=len(after) - 1, **options)
    assert sequences(listed(pinned)) == sequences(after[-2:])


@pytest.mark.parametrize(
    "harm", [lambda data: data[:-40], lambda data: data.replace(b"\n", b"\r\n")]
)
def test_a_harmed_vocabulary_is_never_used(copy, harm):
    file = Path(inspect(copy)["vocabularies"]["text"]["file"])
    file.write_bytes(harm(file.read_bytes()))
    for use in (
        lambda: load(copy).transform,
        lambda: load(copy).decode([5]),
        lambda: load(copy).stream(__file__, batch_size=1),
        lambda: refresh(copy, vocab="rebuild"),
        lambda: history.rollback(str(copy), 1),
    ):
        with pytest.raises(DamagedError, match=re.escape(str(file))):
            use()


@pytest.mark.parametrize("counts", [["tally"], ["shard"], ["tally", "shard"]], ids=str)
def test_an_edited_count_gives_no_short_epoch(tmp_path, counts):
    path = shutil.copytree(BLOCKS, tmp_path / "out") / "versions/000002/manifest.json"
    segment = (manifest := json.loads(path.read_text()))["segments"][0]
    segment["tally"]["examples"]["0"] -= "tally" in counts
    segment["shards"][0]["examples"] -= "shard" in counts
    path.write_text(json.dumps(manifest))
    with pytest.raises(DamagedError, match=re.escape(str(path))):
        load(tmp_path / "out").batches(batch_size=4)
