"""Inputs on the Hugging Face Hub, through its real client and a mock of the service."""

import gzip
import hashlib
import io
import os

import clouds
import pyarrow as pa
import pytest
from hub import TOKEN, Hub
from pyarrow import parquet
from support import inspect, stored, vocabulary

from lengthwise.launch import cli
from lengthwise.pipeline import refresh
from lengthwise.transforms.formats.content import streams
from lengthwise.transforms.formats.files.sources import list_sources
from lengthwise.transforms.options.spec import Spec

DATASET = "hf://datasets/org/reviews"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The mock, for this process and, with its `environment`, for the command."""
    with clouds.serving((mock := Hub()).handler()) as port:
        mock.url = f"http://127.0.0.1:{port}"
        own = {"HF_ENDPOINT": mock.url, "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": TOKEN}
        mock.environment = os.environ | own
        clouds.configure_fsspec(monkeypatch, "hf", endpoint=mock.url, token=False)
        yield mock


def texts(out):
    words = vocabulary(out)
    return {
        record["example_id"][0].decode(): " ".join(words[id_] for id_ in record["text_ids"])
        for record in stored(out)
    }


@pytest.mark.slow
def test_a_build_reads_one_commit_and_a_refresh_reads_what_later_commits_changed(
    hub, lengthwise, tmp_path, monkeypatch
):
    def push_after_the_first_download(path):
        if hub.downloads:
            hub.files = {"data/a.txt": b"a much longer first line\n", "data/b.txt": b"kept\n"}

    out = tmp_path / "out"
    hub.access, hub.files = "private", {"data/a.txt": b"one\ntwo\n", "data/b.txt": b"kept\n"}
    first, hub.before_request = hub.commit(), push_after_the_first_download
    lengthwise("build", f"{DATASET}/data", "-o", out, "--example-id", env=hub.environment)
    a, b = f"{DATASET}/data/a.txt", f"{DATASET}/data/b.txt"
    assert texts(out) == {f"{a}:1": "one", f"{a}:2": "two", f"{b}:1": "kept"}
    assert {revision for revision, _ in hub.downloads} == {first} != {hub.commit()}
    assert inspect(out)["spec"]["inputs"] == [f"{DATASET}/data"]

    hub.before_request = lambda path: None
    hub.files = {"data/a.txt": b"one\ntwo\n", "data/b.txt": b"kept\n", "notes.md": b"no input"}
    clouds.configure_fsspec(monkeypatch, "hf", endpoint=hub.url, token=TOKEN)
    assert refresh(out) is None

    hub.files["data/c.txt"], hub.downloads = b"three\n", []
    assert refresh(out) == 2
    assert texts(out) == {
        f"{a}:1": "one",
        f"{a}:2": "two",
        f"{b}:1": "kept",
        f"{DATASET}/data/c.txt:1": "three",
    }
    assert set(hub.downloads) == {(hub.commit(), "data/c.txt")}


@pytest.mark.parametrize(
    ("suffix", "branch"),
    [
        ("", "main"),
        ("@main", "main"),
        ("@v1.0", "v1.0"),
        ("@work%2Fnew", "work/new"),
        ("@refs/convert/parquet", "refs/convert/parquet"),
        ("@refs/pr/7", "refs/pr/7"),
    ],
)
@pytest.mark.parametrize("rest", ["", "/data/*.txt", "/data/me@home.txt"])
def test_a_file_keeps_its_spelling_and_its_listed_content(hub, suffix, branch, rest):
    files = hub.files if branch == "main" else hub.branches.setdefault(branch, {})
    files["data/me@home.txt"] = b"listed\n"
    (source,) = list_sources(Spec(inputs=[DATASET + suffix + rest], output="unused"))
    (file,) = source.files
    # A dataset stores these three, by which a refresh tells that the file is the same.
    blob = hashlib.sha1(b"listed\n").hexdigest()
    assert file[:3] == (f"{DATASET}{suffix}/data/me@home.txt", 7, blob)
    files["data/me@home.txt"] = b"pushed after the listing\n"
    assert b"".join(data for data, _ in streams.chunks(file, 100)) == b"listed\n"


def test_all_splits_are_listed_from_one_commit(hub):
    def push_after_the_first_listing(path):
        if "/tree/" in path:
            hub.files = {"x/a.txt": b"first\nmoved\n", "y/b.txt": b""}

    hub.files = {"x/a.txt": b"first\n", "y/b.txt": b"moved\n"}
    hub.before_request = push_after_the_first_listing
    spec = Spec(inputs=[f"{DATASET}/x"], split=[f"test={DATASET}/y"], output="unused")
    assert [source.size for source in list_sources(spec)] == [6, 6]


@pytest.mark.parametrize(
    ("access", "token", "path", "told"),
    [
        ("private", False, "", " does not exist or is private"),
        ("public", "hf_expired", "", " cannot be read, because the Hub refused the token"),
        ("gated", False, "/a.txt", " is gated"),
        ("gated", False, "/a.txt.gz", " is gated"),
        ("gated", False, "/a.parquet", " is gated"),
    ],
)
def test_a_refusal_says_to_log_in(hub, access, token, path, told, tmp_path, monkeypatch, capfd):
    parquet.write_table(pa.table({"text": ["a b"]}), table := io.BytesIO())
    hub.files = {"a.txt": b"a\n", "a.txt.gz": gzip.compress(b"a\n"), "a.parquet": table.getvalue()}
    hub.access = access
    clouds.configure_fsspec(monkeypatch, "hf", endpoint=hub.url, token=token)
    assert cli.run(["build", DATASET + path, "-o", str(tmp_path / "out")]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith(f"error: {DATASET}{told}")
    assert line.endswith("log in with `hf auth login`.")


@pytest.mark.parametrize(
    ("path", "told"),
    [
        (f"{DATASET}/absent/*.txt", f"No input file matches {DATASET}/absent/*.txt."),
        (f"{DATASET}@absent/a.txt", f"{DATASET}@absent names a branch, tag or commit that does"),
        ("hf://datasets/reviews", "hf://datasets/reviews is not of the form"),
        ("hf://datasets/org/*", "hf://datasets/org/* is not a valid name"),
    ],
)
def test_a_path_that_names_nothing_is_told_as_it_was_spelt(hub, path, told, tmp_path, capfd):
    hub.files = {"a.txt": b"a\n"}
    assert cli.run(["build", path, "-o", str(tmp_path / "out")]) == 2
    assert capfd.readouterr().err.startswith(f"error: {told}")
