"""Shuffled batches of 8 packed rows: both readers beside Grain, `datasets` and a NumPy memmap.

python benchmarks/loading.py DATASET [--seconds 10] [--runs 3] [--peers-python PYTHON]

DATASET is packed, with up to 65,536 ids in a field called `text`. PYTHON has `grain`,
`array-record` and `datasets`. The peers give the ids alone, with no segments or positions.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from lengthwise.dataset import Loader

SCRIPT = Path(__file__).parent / "peers" / "loaders.py"


def run(python: str, *arguments: object) -> str:
    command = [python, SCRIPT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def main(given: argparse.Namespace, folder: Path) -> None:
    (folder / "out").symlink_to(given.dataset.resolve())
    batches = Loader(given.dataset, batch_size=1024, shuffle=False)
    rows = [batch["text_ids"][batch["row_mask"]].astype(np.uint16) for batch in batches]
    np.save(folder / "rows.npy", np.concatenate(rows))
    run(peers := given.peers_python, folder, "prepare")
    os.sync()  # Or the first readers would share the machine with the writing of those files.
    readers = {
        "`Loader`": (sys.executable, "loader"),
        "tf.data": (sys.executable, "tf.data"),
        **{f"Grain with ArrayRecord, {n} threads": (peers, "grain", n) for n in (0, 1, 4)},
        "`datasets` as NumPy": (peers, "datasets"),
        "a NumPy memmap": (sys.executable, "memmap"),
    }
    rates: dict[str, list[float]] = {title: [] for title in readers}
    for _ in range(given.runs):
        for title, (python, name, *setting) in readers.items():
            rates[title].append(float(run(python, folder, name, given.seconds, *setting)))
            print(f"{title}: {rates[title][-1]:.1f}", file=sys.stderr, flush=True)
    medians = {title: statistics.median(each) for title, each in rates.items()}
    best = max(rate for title, rate in medians.items() if title.startswith("Grain"))
    print("| | million tokens a second | to Grain's best |\n|---|--:|--:|")
    for title, rate in medians.items():
        print(f"| {title} | {rate:,.0f} | {rate / best:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peers-python", default=sys.executable)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
