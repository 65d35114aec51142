import errno
import os
import shutil
import stat
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from power_cuts import Disk
from support import inspect, leftovers, lines, sentences, stored_ids, write_files

from lengthwise.dataset import storage
from lengthwise.dataset.format import layout
from lengthwise.pipeline import Build, Spec, build, refresh
from lengthwise.pipeline.incremental import history
from lengthwise.pipeline.versions import commit
from lengthwise.transforms.options.spec import stored_spec


@pytest.fixture
def out(built, tmp_path):
    return str(shutil.copytree(built({"a.txt": lines(sentences(50))}), tmp_path / "out"))


@pytest.mark.slow
def test_commands_with_nothing_to_do_leave_a_running_build_alone(out, before_write):
    def intrude(path):
        if path.endswith("version/manifest.json"):
            before_write(None)
            outcomes.extend([refresh(out), history.prune(out, keep=1)])

    outcomes, spec = (
        [],
        stored_spec(layout.open_version(out).manifest).model_copy(update={"output": out}),
    )
    before_write(intrude)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | Build(spec)
    assert outcomes == [None, ([], 0)]
    assert stored_ids(out, version=2) == stored_ids(out, version=1)
    assert leftovers(out) == []


def test_a_dead_run_that_held_no_lock_is_cleared_by_the_next_publication(out):
    storage.write(f"{out}/data/{commit.begin(out)}/shard", b"left")
    history.rollback(out, 1)
    assert leftovers(out) == []


def test_publication_needs_no_hard_links(out, monkeypatch):
    def link(*paths):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", link)
    assert history.rollback(out, 1) == 2
    with pytest.raises(FileExistsError):
        storage.write(f"{out}/versions/000002/run", b"late", exclusive=True)

    commit.begin(out, locked=True)  # It dies between making its claim and filling it.
    Path(out, "versions/000003").mkdir()
    Path(out, "versions/000003/run").touch()
    assert history.rollback(out, 1) == inspect(out)["version"] == 3
    assert leftovers(out) == []


def version_files(top):
    """By the folder of each version that exists, the path and bytes of every file that it needs."""
    versions, root = {}, str(top / "out")
    for number in layout.version_numbers(root):
        version = layout.open_version(root, number)
        paths = [Path(root, file.path) for file in version.manifest.data_files()]
        paths += filter(Path.is_file, Path(version.path).rglob("*"))
        files = {(str(path.relative_to(top)), path.read_bytes()) for path in paths}
        versions[os.path.relpath(version.path, top)] = files
    return versions


@pytest.fixture
def with_power_cuts(tmp_path, monkeypatch):
    """Runs a command on `top/out`, and checks every state that a power cut could have left."""

    def run(top, command):
        before = version_files(top)
        with Disk(top) as disk:
            monkeypatch.setattr(os, "fsync", disk.fsync)
            command()
            monkeypatch.setattr(os, "fsync", lambda descriptor: None)
            last_states = disk.cut()
        after, unfinished = version_files(top), {}
        assert after.keys() != before.keys()
        for state in disk.states:
            names = dict(state)
            for folder, files in (before | after).items():
                if f"{folder}/manifest.json" in names:
                    assert sorted(name for name, _ in files - state) == []
                elif folder in after:
                    assert folder not in before
                    assert state not in last_states
                    if f"{folder}/run" in names:
                        # The next run copies again whatever was copied already.
                        kept = {n: data for n, data in state if not n.startswith(folder)}
                        unfinished[frozenset(kept.items())] = names
        for names in unfinished.values():
            shutil.rmtree(copy := tmp_path / "after-the-cut", ignore_errors=True)
            write_files(copy, names)
            commit.finish_winners(str(copy / "out"))
            assert version_files(copy) == after
        assert unfinished or after.keys() < before.keys()
        return disk

    return run


@pytest.mark.slow
def test_a_power_cut_during_a_build_or_a_refresh_leaves_only_whole_versions(
    with_power_cuts, tmp_path
):
    (top := tmp_path / "disk").mkdir()
    write_files(tmp_path / "in", {"a.txt": lines(sentences(50))})
    spec = Spec(inputs=tmp_path / "in", output=top / "out", buckets=2)
    disk = with_power_cuts(top, lambda: build(spec, scratch=tmp_path / "scratch"))
    assert not [path for path in disk.synced if path.startswith(f"{tmp_path}/scratch")]
    write_files(tmp_path / "in", {"b.txt": lines(sentences(50, seed=1))})
    with_power_cuts(top, lambda: refresh(top / "out"))


def test_a_power_cut_during_an_upgrade_a_rollback_or_a_prune_leaves_only_whole_versions(
    with_power_cuts, tmp_path
):
    fixture = Path(__file__).parents[1] / "dataset/fixtures/format-1-blocks"
    root = str(shutil.copytree(fixture, (top := tmp_path / "disk") / "out"))
    with_power_cuts(top, lambda: history.upgrade(root))
    with_power_cuts(top, lambda: history.rollback(root, 1))
    with_power_cuts(top, lambda: history.prune(root, keep=1))


@pytest.mark.parametrize("code", [errno.EINVAL, errno.EIO])
def test_a_mount_that_cannot_sync_folders_is_no_fault_but_a_failing_disk_is(out, monkeypatch, code):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)
    if code == errno.EINVAL:
        assert history.rollback(out, 1) == 2
    else:
        with pytest.raises(OSError, match="Input/output error"):
            history.rollback(out, 1)
        assert layout.version_numbers(out) == [1]
