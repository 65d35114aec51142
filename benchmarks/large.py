"""Builds twenty times a corpus once, for its time, memory and scratch space.

python benchmarks/large.py CORPUS FOLDER [--copies 20] [--no-build]

CORPUS is a folder of JSON Lines with the key `text`. The copies go to FOLDER, unless it exists.
Each has its letters swapped in another way, so that it brings new words, as more real text would.
"""

import argparse
import random
import shutil
import tempfile
import threading
from pathlib import Path

import corpora
from building import LENGTHWISE, PLAIN
from measure import run

from lengthwise.dataset.format.layout import open_version

LETTERS = b"ghijklmopqsvwyzGHIJKLMNOPQRSTUVWXYZ"
"""Those in no escape of JSON, and not in the key."""


def write(corpus: Path, folder: Path, copies: int) -> None:
    folder.mkdir()
    for copy in range(copies):
        cipher = bytes.maketrans(LETTERS, bytes(random.Random(copy).sample(LETTERS, len(LETTERS))))
        for path in corpus.iterdir():
            (folder / f"{copy}-{path.name}").write_bytes(path.read_bytes().translate(cipher))


def build(folder: Path, work: Path) -> None:
    used, done = [shutil.disk_usage(work).used], threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            used.append(shutil.disk_usage(work).used)

    threading.Thread(target=watch).start()
    try:
        seconds, peak = run([*LENGTHWISE, "build", folder, "-o", work / "out", *PLAIN])
    finally:
        done.set()
    manifest = open_version(str(work / "out")).manifest
    shards = [shard for segment in manifest.groups for shard in segment.shards]
    print(
        f"{corpora.size(folder) / 1e9:.1f} GB with {manifest.vocabularies[0].distinct:,} distinct "
        f"tokens: {seconds:.0f} s, {peak / 1e9:.2f} GB of memory, "
        f"{(max(used) - used[0]) / 1e9:.1f} GB of disk at the peak. "
        f"The dataset has {corpora.size(work) / 1e9:.1f} GB, of which "
        f"{sum(shard.size for shard in shards) / 1e9:.1f} GB are its {len(shards)} shards."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, default=20)
    parser.add_argument("--build", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    if not args.folder.exists():
        write(args.corpus, args.folder, args.copies)
    if args.build:
        with tempfile.TemporaryDirectory(dir=args.folder.parent) as work:
            build(args.folder, Path(work))
