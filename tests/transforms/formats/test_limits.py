import gzip
import os
import struct
import subprocess
import sys

import google_crc32c
import pytest

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.formats import limits

MIB = 1 << 20
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (768 << 20, 768 << 20))
from lengthwise.dataset.errors import InputError
from lengthwise.transforms.checks import probing
from lengthwise.transforms.formats import reading
from lengthwise.transforms.formats.files import sources
from lengthwise.transforms.options.spec import Spec

for path in sys.argv[1:]:
    kind = "documents" if ".doc" in path else None
    spec = Spec(inputs=[path], output="/nowhere", format=kind, max_rejects=1)
    try:
        (source,) = sources.list_sources(spec)
        batches = reading.read(reading.locate(source, []), probing.probe(spec, [source]))
        print(sum(len(batch.rejects) for batch in batches), "rejected")
    except InputError as error:
        print(error)
"""


def capped(*paths):
    command = [sys.executable, "-c", CAPPED, *map(str, paths)]
    environment = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def bomb(start, filler):
    """`start`, and then 4 GiB of `filler`."""
    return gzip.compress(start) + gzip.compress(filler * (MIB // len(filler))) * 4096


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_huge_records_are_refused_under_a_memory_cap(save):
    length = struct.pack("<Q", 1 << 40)
    crc = google_crc32c.value(length)
    header = length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
    expected = {
        save("a.txt.gz", bomb(b"one\n", b"a")): 2,
        save("a.jsonl.gz", bomb(b'{"text": "', b"a")): 1,
        save("a.csv.gz", bomb(b'text\na\n"open\n', b"more words\n")): 3,
        save("a.doc.gz", bomb(b"", b"a\n")): 1,
        save("a.tfrecord", header): 1,
    }
    for (path, line), said in zip(expected.items(), capped(*expected), strict=True):
        assert said.startswith(f"{path}:{line}: this record is larger than the limit of 64 MiB")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_deep_json_and_many_short_lines_fit_under_a_memory_cap(save):
    deep = save("a.jsonl", b'{"text": "a"}\n{"text": ' + b"[" * 4 * MIB)
    blank = save("a.txt.gz", gzip.compress(b"\n" * 16 * MIB))
    assert capped(deep, blank) == ["1 rejected", "0 rejected"]


def test_a_record_may_be_as_large_as_the_limit(load, save, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 100)
    assert load(save("a", b"a\n" + b"b" * 100 + b"\n"), batch_bytes=16)["text"][1] == b"b" * 100
    with pytest.raises(InputError, match="a:2: this record is larger"):
        load(save("a", b"a\n" + b"b" * 101 + b"\n"), batch_bytes=16)


def test_batches_of_rejects_are_bounded_too(load, save, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_ROWS", 1000)
    result = load(save("a", b"\xff\n" * 70_000))
    assert [reject.line for reject in result.rejects] == list(range(1, 70_001))
    assert max(len(batch.rejects) for batch in result.batches) < 35_000
