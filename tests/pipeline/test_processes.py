"""The local runner with its workers in processes."""

import gzip
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import leftovers, lines, record_digests, sentences, write_files

from lengthwise.pipeline import Spec, build
from lengthwise.pipeline.runners import local, processes

FILES = {f"{seed}.txt": lines(sentences(300, seed)) for seed in range(5)}
APART = ["--workers=2", "--", "--direct_running_mode=multi_processing"]


STALL = f"""
import pathlib, sys, time
def stall(record):
    if {processes.__name__!r} in sys.orig_argv:
        pathlib.Path(__file__).with_name("stalled").touch()
        time.sleep(600)
    return True
"""


def start(folder, files, *options):
    write_files(folder / "in", files)
    command = [Path(sys.executable).with_name("lengthwise"), "build", "in", "-o", "out"]
    command += [*options, *APART]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen(command, cwd=folder, **pipes)


def worker_at_work(launcher, folder):
    """The worker stalls while it reads, so the job cannot end before a signal arrives."""
    while not (folder / "stalled").exists():
        assert launcher.poll() is None, launcher.stderr.read()
        time.sleep(0.01)
    (worker,) = launcher.children()
    return worker


@pytest.mark.slow
def test_a_large_corpus_gets_processes_on_loopback_and_the_same_bytes(
    built, tmp_path, monkeypatch, capfd
):
    from lengthwise.pipeline.job import monitor

    expected, hosts, children, done = record_digests(built(FILES)), set(), set(), {}

    def listener(stage, more, _):
        if stage == "Prepare":
            family = [here := psutil.Process(), *here.children()]
            children.update(p.pid for p in family if processes.__name__ in p.cmdline())
            own = (p for p in family if p is here or p.pid in children)
            hosts.update(c.laddr.ip for p in own for c in p.net_connections() if not c.raddr)
        done[stage] = done.get(stage, 0) + more

    real = monitor.watch
    monkeypatch.setattr(monitor, "watch", lambda workspace, _: real(workspace, listener))
    monkeypatch.setattr(processes, "BYTES_FOR_PROCESSES", 1000)
    monkeypatch.setattr(local, "_BYTES_PER_WORKER", 1000)
    write_files(tmp_path / "in", FILES)
    capfd.readouterr()
    build(Spec(inputs=[tmp_path / "in"], output=tmp_path / "out"), workers=3)
    assert "Traceback" not in capfd.readouterr().err
    assert record_digests(tmp_path / "out") == expected
    assert leftovers(tmp_path / "out") == []
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    assert done["Prepare"] == done["Transform"] == sum(map(len, FILES.values()))
    assert len(children) == 2
    assert not any(map(psutil.pid_exists, children))


@pytest.mark.slow
def test_a_fault_in_the_input_is_one_sentence(tmp_path):
    cut = gzip.compress(lines(sentences(6000, prefix="w" * 200)).encode())[:-100]
    launcher = start(tmp_path, {"cut.txt.gz": cut})
    _, told = launcher.communicate(timeout=120)
    assert launcher.returncode == 2
    assert told.splitlines()[-1].startswith(f"error: {tmp_path}/in/cut.txt.gz is truncated")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "number", "status", "told"),
    [
        ("worker", signal.SIGKILL, 1, "error: A worker's process ended with status -9"),
        ("launcher", signal.SIGTERM, 1, "Interrupted"),
        ("launcher", signal.SIGKILL, -9, ""),
    ],
)
def test_neither_side_outlives_the_other(tmp_path, victim, number, status, told):
    write_files(tmp_path, {"f.py": STALL})
    launcher = start(tmp_path, FILES, "--filter=f.py:stall")
    worker = worker_at_work(launcher, tmp_path)
    (worker if victim == "worker" else launcher).send_signal(number)
    assert told in launcher.communicate(timeout=60)[1]  # The worker holds its output open too.
    assert launcher.returncode == status
    assert not list(tmp_path.glob("out/versions/*"))
    assert (tmp_path / "out").exists() == (status == -9)
