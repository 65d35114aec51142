"""A build that succeeds still tells of what it lost or changed, and its advice works."""

import json
import os
import re
import shutil
import signal
from importlib import resources

import pytest
from batches import listed, real
from support import inspect, lines, sentences, write_files

from lengthwise.dataset import load

TIMES = [1_700_000_000.5 + n for n in range(1600)]


@pytest.fixture(scope="module")
def untidy(tmp_path_factory, lengthwise):
    """A folder, the arguments of a build in it, and that build's warnings."""
    folder = tmp_path_factory.mktemp("untidy")
    records = [
        {"text": text, "hint": "" if n % 10 == 3 else "a", "time": time, "n": n, "tenth": 0.1}
        for n, (text, time) in enumerate(zip(sentences(1600), TIMES, strict=True))
    ]
    records[1500]["n"] = 0.5
    records[700]["text"] = "w " * 50_000
    valid = "text,hint,time,n,tenth\nw0,a,1700000000.25,7,0.1\n"
    write_files(folder, {"a.jsonl": lines(map(json.dumps, records)), "valid.csv": valid})
    args = ["build", "a.jsonl", "-o", "out", "--text=text", "--text=hint", "--no-eos"]
    args += ["--keep=time", "--keep=n", "--keep=tenth"]
    told = lengthwise(*args, cwd=folder).stderr.replace(f"{folder}/", "").splitlines()
    return folder, args, [line for line in told if line.startswith("warning: ")]


@pytest.mark.parametrize(
    "told",
    [
        r"rejected 1 malformed .* a.jsonl, line 1501 .*--keep-type n=float64",
        r"dropped 161 of the 1,600 .*`empty`, such as a.jsonl, line 4 ",
        r"1 example of up to 50,000 tokens.*\(a.jsonl, line 701\); --max-length 30 ",
    ],
)
def test_each_loss_is_told_with_its_place(untidy, told):
    *_, warnings = untidy
    assert len(warnings) == 3
    assert any(re.search(told, warning) for warning in warnings)


@pytest.mark.slow
def test_the_advice_keeps_every_value(untidy, lengthwise):
    folder, args, warnings = untidy
    advice = re.findall(r"(--keep-type|--max-length) ([\w=]+)", " ".join(warnings))
    flags = [*map("=".join, advice), "--keep-type=tenth=float32", "--split=valid=valid.csv"]
    flags += ["--keep-type=time=float64"]  # A table has no types of its own.
    done = lengthwise(*args, *flags, cwd=folder)
    assert done.stderr.count("warning: ") == 1  # That of the empty hints.
    corpus, kept = load(folder / "out"), [n for n in range(1600) if n % 10 != 3]
    batches = listed(corpus.batches(batch_size=100))
    assert sorted(zip(real(batches, "time"), real(batches, "n"), strict=True)) == [
        (TIMES[n], 0.5 if n == 1500 else n) for n in kept
    ]
    for valid in (
        load(folder / "out", "valid").batches(batch_size=1),
        load(folder / "out", "valid").stream(folder / "valid.csv", batch_size=1),
    ):
        assert real(listed(valid), "time") == [1700000000.25]
    assert corpus.transform({"time": TIMES[:2]})["time"].numpy().tolist() == TIMES[:2]


@pytest.mark.slow
def test_blank_lines_are_no_loss_and_a_fault_in_the_report_fails_no_build(tmp_path, lengthwise):
    broken = shutil.copytree(resources.files("chartkick"), tmp_path / "packages/chartkick")
    shutil.rmtree(broken / "django")
    write_files(tmp_path, {"a.txt": "a b\n\n \nc\n"})
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "packages")}
    done = lengthwise("build", "a.txt", "-o", "out", "--eos", cwd=tmp_path, env=environment)
    assert re.findall("warning: ([^;]*)", done.stderr) == ["the report could not be made"]
    assert load(tmp_path / "out").examples == 2
    assert (
        "Chart.bundle.js"
        in lengthwise("report", "out", cwd=tmp_path, env=environment, status=1).stderr
    )


def test_damage_is_in_the_log_of_verify(untidy, tmp_path, lengthwise):
    out = shutil.copytree(untidy[0] / "out", tmp_path / "out")
    os.remove(shard := inspect(out)["splits"]["train"]["buckets"][0]["files"][0])
    assert lengthwise("verify", out, status=1).stdout == f"{shard} is missing.\n"


def test_a_native_crash_is_told(tmp_path, lengthwise):
    crash = "import signal\ndef crash(record):\n    signal.raise_signal(signal.SIGSEGV)\n"
    write_files(tmp_path, {"a.txt": "a\n", "f.py": crash})
    command = ["build", "a.txt", "-o", "out", "--filter", "f.py:crash"]
    done = lengthwise(*command, status=-signal.SIGSEGV, cwd=tmp_path)
    assert "Segmentation fault" in done.stderr
