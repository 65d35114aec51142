"""Checkpoints depend on the order of a released dataset's batches, so it is fixed for good."""

import json

import pytest
from released import BLOCKS, recorded, summary_of

from lengthwise.dataset import load


@pytest.mark.parametrize("case", recorded("batches"), ids=lambda case: str(case["batches"]))
def test_format_1_gives_the_batches_that_it_gave(case):
    batches = load(BLOCKS, **case["load"]).batches(**case["batches"])
    assert summary_of(batches.as_numpy_iterator()) == case["gives"]


def test_the_pinned_dataset_has_several_segments_shards_and_windows():
    manifest = json.loads((BLOCKS / "versions/000002/manifest.json").read_text())
    train = [segment for segment in manifest["segments"] if segment["split"] == "train"]
    assert len(train) == 2
    for bucket in range(3):
        shards = [s for segment in train for s in segment["shards"] if s["bucket"] == bucket]
        assert len(shards) > 2
        assert sum(len(shard["offsets"]) for shard in shards) > 6 * 32  # A window has 32 blocks.
