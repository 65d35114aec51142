"""`--dedup` on made-up lines, half of them copies, beside the plain build and a Python set.

python benchmarks/dedup.py [--lines 20000000] [--runs 1]
"""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from building import LENGTHWISE
from measure import Contender, race

from lengthwise.dataset import Loader

WORDS, FILES = 30_000, 8


def write(folder: Path, count: int) -> None:
    """Each line has 3 to 8 words, and is there twice, at random places."""
    random = np.random.default_rng(0)
    words = random.integers(WORDS, size=(count // 2, 8), dtype=np.int16)
    lengths, names = random.integers(3, 9, count // 2), [f"w{n}" for n in range(WORDS)]
    for number, rows in enumerate(np.array_split(random.permutation(count) // 2, FILES)):
        with (folder / f"{number}.txt").open("w") as file:
            for row, length in zip(words[rows].tolist(), lengths[rows].tolist(), strict=True):
                file.write(" ".join(map(names.__getitem__, row[:length])) + "\n")


def check(corpus: Path, out: Path) -> None:
    unseen = {line for path in corpus.iterdir() for line in path.read_text().splitlines()}
    loader = Loader(out, batch_size=4096, padding="longest")
    count, token = len(unseen), loader.vocabulary().__getitem__
    for batch in loader:
        for ids, length in zip(batch["text_ids"].tolist(), batch["text_length"], strict=True):
            unseen.remove(" ".join(map(token, ids[:length])))
    assert not unseen
    print(f"\nThe dataset has each of the {count:,} distinct lines once.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=20_000_000)
    parser.add_argument("--runs", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        corpus, out = Path(work, "in"), Path(work, "out")
        corpus.mkdir()
        write(corpus, args.lines)
        size = sum(path.stat().st_size for path in corpus.iterdir())
        clear = partial(shutil.rmtree, out, ignore_errors=True)
        plain = [*LENGTHWISE, "build", corpus, "-o", out, "--tokenizer", "whitespace"]
        commands = {"plain": plain, "`--dedup`": [*plain, "--dedup"]}
        race("Duplicates", [Contender(n, [c], size, clear) for n, c in commands.items()], args.runs)
        check(corpus, out)
