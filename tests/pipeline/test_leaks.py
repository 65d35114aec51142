"""No road out of a dataset gives one split's records as another's, or runs documents together."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import lines, stored, write_files

from lengthwise.dataset import load
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.layout import open_version
from lengthwise.pipeline.export.targets import export


def records(numbers):
    return lines(json.dumps({"text": f"w{n} " * (1 + n % 9), "n": n}) for n in numbers)


NAMED = {"train_probe": 200, "heldout": 210, "dev-clean": 220, "all": 230}
FILES = {"train.jsonl": records(range(100)), "test.jsonl": records(range(100, 110))}
FILES |= {"eval.jsonl": records(range(110, 120))}
FILES |= {f"{first}.jsonl": records(range(first, first + 10)) for first in NAMED.values()}


@pytest.fixture(scope="module")
def out(built):
    split = {name: f"{{dir}}/{first}.jsonl" for name, first in NAMED.items()}
    return Path(built(FILES, keep="n", holdout="valid=20%", split=split, buckets=1))


def streamed(out, files, split="train"):
    batches = load(out, split).stream(files, batch_size=16).as_numpy_iterator()
    return sorted(n for batch in batches for n in batch["n"][batch["row_mask"]])


def numbers(out, split):
    return sorted(n for row in stored(out, split) for n in row["n"])


def test_a_stream_of_the_builds_input_has_only_the_training_records(out):
    folder, train = out.with_name("in"), numbers(out, "train")
    assert 60 < len(train) < 100
    for files in (folder, folder / "*.jsonl", sorted(folder.iterdir())[1:]):
        assert streamed(out, files) == train


@pytest.mark.parametrize(("name", "split"), [("test.jsonl", "test"), ("210.jsonl", "heldout")])
def test_a_stream_refuses_another_splits_file(out, tmp_path, name, split):
    (link := tmp_path / "link.jsonl").symlink_to(path := out.with_name("in") / name)
    for given in (path, link):
        with pytest.raises(InputError, match=f"'{split}'\\).stream"):
            streamed(out, given)
    with pytest.raises(InputError, match=f"in the split {split}"):
        streamed(out, shutil.copy(path, tmp_path))


def test_new_files_are_split_as_a_refresh_would_split_them(out, tmp_path):
    write_files(tmp_path, {"train.jsonl": records(range(100)), "dev.jsonl": records([500])})
    assert streamed(out, sorted(tmp_path.iterdir())) == numbers(out, "train")


def test_another_split_streams_its_own_records(out, tmp_path):
    for split in ("valid", "test", "heldout"):
        assert streamed(out, out.with_name("in"), split) == numbers(out, split)
    assert streamed(out, out.with_name("in") / "test.jsonl", "test") == list(range(100, 110))
    write_files(tmp_path, {"new.jsonl": records([500])})
    assert streamed(out, tmp_path, "test") == [500]
    with pytest.raises(InputError, match="is in train"):
        streamed(out, out.with_name("in") / "train.jsonl", "test")


@pytest.mark.parametrize("option", [{"dedup": True}, {"near_dedup": 0.8}, {"decontaminate": ["x"]}])
def test_a_stream_refuses_a_cleaned_dataset(out, tmp_path, option):
    path = shutil.copytree(out, tmp_path / "out") / "versions/000001/manifest.json"
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {"options": manifest["options"] | option}))
    with pytest.raises(InputError, match="would give the records that those left out"):
        streamed(tmp_path / "out", out.with_name("in"))


def test_the_command_stops_if_split_names_every_file(lengthwise, tmp_path):
    write_files(tmp_path, {"in/a.txt": "a\n"})
    done = lengthwise("build", "in", "-o", "out", "--split", "valid=in", cwd=tmp_path, status=2)
    assert "--holdout valid=2%" in done.stderr


LOAD = """
import datasets, json, sys
loaded = datasets.load_dataset(sys.argv[1], cache_dir=sys.argv[2])
print(json.dumps({name: list(split["n"]) for name, split in loaded.items()}))
"""


@pytest.mark.slow
def test_datasets_loads_every_split_as_it_was(lengthwise, out, provided, tmp_path):
    python = provided("LENGTHWISE_TEST_TORCH")
    said = lengthwise("export", out, "--to", "parquet", "-o", tmp_path / "rows").stdout
    assert "dev-clean (as dev_clean)" in " ".join(said.split())
    command = ["env", "HF_HUB_OFFLINE=1", python, "-c", LOAD, tmp_path / "rows", tmp_path / "cache"]
    loaded = json.loads(subprocess.check_output(command).splitlines()[-1])
    firsts = {"test": 100, "eval": 110, "train_probe": 200, "heldout": 210}
    firsts |= {"dev_clean": 220, "all_": 230}
    expected = {name: list(range(first, first + 10)) for name, first in firsts.items()}
    assert loaded == expected | {name: numbers(out, name) for name in ("train", "valid")}


def flat(out, path):
    export(open_version(str(out)), "bin", str(path), None, None)
    return np.fromfile(path, np.uint16)


def test_a_flat_file_with_no_boundaries_is_refused(out, tmp_path):
    with pytest.raises(InputError, match=r"--eos.*--to megatron"):
        flat(out, tmp_path / "train.bin")
    assert not list(tmp_path.iterdir())


def test_a_truncated_document_still_has_its_end_in_a_flat_file(built, tmp_path):
    out = built({"a.txt": "a a a a a a\na\n"}, eos=True, max_length=3)
    assert flat(out, tmp_path / "train.bin").tolist() == [4, 4, 3, 4, 3]


def test_verify_and_export_need_no_tensorflow(out, tmp_path):
    code = (
        "import sys; from lengthwise.launch import cli; out, to = sys.argv[1:]\n"
        "assert cli.run(['verify', out]) == 0\n"
        "assert cli.run(['export', out, '--to=parquet', '-o', to]) == 0\n"
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, out, tmp_path / "rows"], check=True)


def test_ready_ids_must_have_a_marker_of_their_own(built, tmp_path):
    files = {"train.jsonl": '{"x": [5, 6, 0]}\n{"x": [7, 0]}\n'}
    files["test.jsonl"] = '{"x": [5, 0, 6, 0]}\n{"x": [7, 0]}\n'
    version = open_version(built(files, ids="x"))
    export(version, "bin", str(tmp_path / "train.bin"), None, None)
    assert np.fromfile(tmp_path / "train.bin", np.uint32).tolist() == [5, 6, 0, 7, 0]
    with pytest.raises(InputError, match="run them together"):
        export(version, "bin", str(tmp_path / "test.bin"), "test", None)
