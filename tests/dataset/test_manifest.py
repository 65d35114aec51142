"""The manifest, and the ways to today's format from format 1."""

import json
import os
import shutil
from collections import Counter

import pytest
from batches import listed, real
from released import BLOCKS, blocks_input
from support import inspect, leftovers, lines, sentences, stored_ids, vocabulary, write_files

from lengthwise.dataset import DamagedError, InputError, load
from lengthwise.pipeline import Spec, refresh


def shards(out, version):
    splits = inspect(out, version)["splits"].values()
    return {file for split in splits for bucket in split["buckets"] for file in bucket["files"]}


def edit(out, change, version=1):
    path = out / f"versions/{version:06d}/manifest.json"
    change(manifest := json.loads(path.read_text()))
    path.write_text(json.dumps(manifest))


@pytest.fixture
def released(tmp_path):
    """The first release's dataset, beside inputs that look as they did to it."""
    out = shutil.copytree(BLOCKS, tmp_path / "out")
    write_files(tmp_path / "in", blocks_input())
    path = out / "versions/000002/manifest.json"
    manifest = json.loads(path.read_text().replace("/data/in", str(tmp_path / "in")))
    for segment in manifest["segments"]:
        for file in (source["files"][0] for part in segment["parts"] for source in part["sources"]):
            file["stamp"] = str(round(os.stat(file["path"]).st_mtime * 1e9))
    path.write_text(json.dumps(manifest))
    return out


@pytest.mark.slow
def test_a_refresh_of_format_1_publishes_the_latest_format(released, lengthwise):
    write_files(released.parent, {"in/train/c.jsonl": '{"text": "w0 new", "n": -1}\n'})
    assert refresh(released) == 3
    about = inspect(released)
    assert about["format_version"] == 4
    assert about["drift"]["rules_changed"]
    old = vocabulary(released, version=2)
    assert vocabulary(released)[: len(old)] == old
    assert refresh(released) is None
    assert sorted(real(listed(load(released).batches(batch_size=500)), "n")) == [*range(-1, 6000)]
    (released.parent / "in/train/b.jsonl").unlink()
    assert refresh(released) == 4
    lengthwise("prune", released, "--keep", 1)
    assert " 4,601 rows" in lengthwise("verify", released).stdout
    assert leftovers(released) == []


@pytest.mark.slow
def test_an_upgrade_needs_no_inputs_and_a_rollback_upgrades_too(released, lengthwise):
    assert "Version 3 is in format 4" in lengthwise("upgrade", released).stdout
    assert "already" in lengthwise("upgrade", released).stdout
    assert shards(released, 3) == shards(released, 2)
    assert Counter(real(listed(load(released).batches(batch_size=500)), "n")) == Counter(
        range(6000)
    )
    lengthwise("rollback", released, 2)
    listing = json.loads(lengthwise("versions", released, "--json").stdout)
    assert [row["origin"] for row in listing[2:]] == ["upgrade of 2", "rollback to 2"]
    assert inspect(released)["format_version"] == 4
    assert shards(released, 4) == shards(released, 2)
    assert refresh(released) == 5  # Neither has applied today's rules.
    assert stored_ids(released) == stored_ids(released, version=2)


@pytest.fixture
def out(built, tmp_path):
    files = {f"{n:03d}.txt": lines(sentences(3, seed=n)) for n in range(300)}
    return shutil.copytree(built(files), tmp_path / "out")


def test_the_manifest_has_every_setting_and_no_list_of_inputs(out):
    text = (out / "versions/000001/manifest.json").read_text()
    assert json.loads(text)["options"].keys() == Spec.model_fields.keys()
    assert "150.txt" not in text


@pytest.mark.parametrize("option", [{"unheard_of": 1}, {"vocab_size": 1}], ids=str)
def test_options_that_this_release_would_refuse_do_not_damage_a_dataset(out, option):
    before = stored_ids(out)
    edit(out, lambda manifest: (manifest["options"].update(option), manifest.update(more=1)))
    assert stored_ids(out) == before
    assert len(real(listed(load(out).batches(batch_size=500)), "text_length")) == 900
    with pytest.raises(InputError, match="can be read but not refreshed"):
        refresh(out, vocab="rebuild")


def test_counts_that_were_all_edited_alike_still_differ_from_the_index(out):
    def shorten(manifest):
        (segment,) = manifest["segments"]
        for counts, key in (
            (segment["shards"][0], "rows"),
            (segment["shards"][0], "examples"),
            (segment["tally"], "read"),
            (segment["tally"]["examples"], "0"),
            (manifest["plan"]["examples"], 0),
        ):
            counts[key] -= 1

    edit(out, shorten)
    with pytest.raises(DamagedError, match=r"manifest\.json is damaged"):
        load(out).batches(batch_size=4)
