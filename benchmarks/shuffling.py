"""Measures how often neighbours in a batch come from nearby lines of a sorted corpus.

python benchmarks/shuffling.py CORPUS --model FOLDER

CORPUS is a folder of plain text, which is built as one file. A perfect shuffle gives 1.
"""

import argparse
import tempfile
from pathlib import Path

import corpora
import numpy as np
import orjson
from building import LENGTHWISE, PLAIN
from measure import run

from lengthwise.dataset import Loader

DISTANCES = 100, 1000, 10_000, 100_000
EXAMPLES = 3_000_000


def neighbours(dataset: Path, **batching: int) -> np.ndarray:
    """Returns the distance in lines between each example of a batch and the next."""
    found, count = [], 0
    for batch in Loader(dataset, **batching):
        found.append(np.abs(np.diff(batch["n"][batch.get("example_mask", batch["row_mask"])])))
        if (count := count + len(found[-1])) >= EXAMPLES:
            break
    return np.concatenate(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    args = parser.parse_args()
    builds = {
        "buckets": (PLAIN, {"tokens_per_batch": 4096}),
        "packed": (["--tokenizer-file", args.model, "--pack=2048"], {"batch_size": 8}),
    }
    print("| times chance, within | " + " | ".join(f"{d:,} lines" for d in DISTANCES) + " |")
    with tempfile.TemporaryDirectory() as work:
        with (numbered := Path(work, "lines.jsonl")).open("wb") as file:
            for n, line in enumerate(corpora.lines(args.corpus)):
                file.write(orjson.dumps({"text": line, "n": n}) + b"\n")
        for name, (options, batching) in builds.items():
            run([*LENGTHWISE, "build", numbered, "-o", Path(work, name), "--keep=n", *options])
            distances = neighbours(Path(work, name), **batching)
            ratios = ((distances <= d).mean() / (2 * d / n) for d in DISTANCES)
            print(f"| {name} | " + " | ".join(f"{ratio:.2f}" for ratio in ratios) + " |")
