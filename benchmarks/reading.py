"""Examples a second: Lengthwise's reader beside the usual tf.data pipeline, on the same records.

python benchmarks/reading.py CORPUS... [--seconds 10] [--runs 3]

CORPUS is plain text. It is built three times: line by line, joined into long documents, and from
every fourth line, to show what the corpus's size does to memory. Each reader runs in a process of
its own for one epoch, or until the time is up. Making the dataset and its first batch is timed too.
"""

import argparse
import itertools
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

BATCHINGS = ({"tokens_per_batch": 4096}, {"batch_size": 64})
DOCUMENT_BATCHINGS = ({"tokens_per_batch": 65536},)
OURS = "Lengthwise"
PEERS = {"usual, serial parse": None, "usual, parallel parse": -1}  # -1 is tf.data.AUTOTUNE.


class Result(NamedTuple):
    rate: float
    cpu_rate: float
    first_batch: float
    peak_megabytes: float


def usual(folder: Path, batching: dict[str, int], parallel_calls: int | None) -> Any:
    """TFRecordDataset → shuffle → parse → bucket_by_sequence_length, with our shapes and sizes."""
    import tensorflow as tf

    from lengthwise.dataset.format.layout import open_version

    version = open_version(str(folder))
    buckets = version.manifest.buckets("train")
    lengths = [bucket.shape["text"] for bucket in buckets]
    sizes = [batching.get("batch_size") or batching["tokens_per_batch"] // n for n in lengths]
    files = [version.locate(shard) for bucket in buckets for shard in bucket.shards]
    features = {"text_ids": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}

    def parse(record: tf.Tensor) -> dict[str, tf.Tensor]:
        ids = tf.io.parse_single_example(record, features)["text_ids"]
        return {"text_ids": ids, "text_length": tf.size(ids)}

    return (
        tf.data.Dataset.from_tensor_slices(files)
        .interleave(tf.data.TFRecordDataset, cycle_length=len(files))
        .shuffle(10_000, seed=0)
        .map(parse, num_parallel_calls=parallel_calls)
        .bucket_by_sequence_length(
            lambda example: example["text_length"],
            [length + 1 for length in lengths],
            [*sizes, 1],
            pad_to_bucket_boundary=True,
        )
        .prefetch(tf.data.AUTOTUNE)
    )


def measure(folder: Path, batching: dict[str, int], reader: str, seconds: float) -> Result:
    import numpy as np

    from lengthwise.dataset import load

    start, cpu = time.perf_counter(), time.process_time()
    if reader == OURS:
        batches = load(folder).batches(**batching)
    else:
        batches = usual(folder, batching, PEERS[reader])
    examples, first = 0, None
    for batch in batches:
        examples += np.count_nonzero(batch["text_length"].numpy())  # Filler rows do not count.
        elapsed = time.perf_counter() - start
        first = first or elapsed
        if elapsed > seconds:
            break
    else:
        assert examples == load(folder).examples, f"{reader} did not give each example once"
    # Not getrusage, whose peak a new process inherits from its parent.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    return Result(examples / elapsed, examples / (time.process_time() - cpu), first, peak)


def build_dataset(text: Path, out: Path) -> int:
    from lengthwise.dataset import load
    from lengthwise.pipeline import Spec, build

    options = {"tokenizer": "whitespace", "vocab_size": 32_000}
    build(Spec(inputs=text, output=out, max_length=4096, overlong="split", **options))
    return load(out).examples


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` in a fresh process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def lines_of(paths: list[Path]) -> Iterator[bytes]:
    for path in paths:
        for file in sorted(path.rglob("*.txt")) if path.is_dir() else [path]:
            with file.open("rb") as lines:
                yield from (line.strip() for line in lines if line.strip())


def documents(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Runs of a log-normal number of lines, about 90 at the median."""
    draw = random.Random(0)
    while run := list(itertools.islice(lines, 1 + int(draw.lognormvariate(4.5, 0.8)))):
        yield b" ".join(run).decode(errors="replace").encode()


def main(paths: list[Path], seconds: float, runs: int, scratch: Path) -> None:
    corpora = {
        "lines": (lines_of(paths), BATCHINGS, [*PEERS, OURS]),
        "documents": (documents(lines_of(paths)), DOCUMENT_BATCHINGS, [*PEERS, OURS]),
        "every fourth line": (itertools.islice(lines_of(paths), 0, None, 4), BATCHINGS[:1], [OURS]),
    }
    table = [
        "| corpus | examples | batches | reader | examples/s | ratio | per CPU second | ratio "
        "| first batch, s | peak MB |",
        "|---|--:|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, (records, batchings, readers) in corpora.items():
        text, out = scratch / f"{name}.txt", scratch / name
        with text.open("wb") as file:
            file.writelines(record + b"\n" for record in records)
        examples = apart(build_dataset, text, out)
        for batching in batchings:
            print(f"Reading {name} with {batching}", file=sys.stderr)
            turns = [
                [apart(measure, out, batching, each, seconds) for each in readers]
                for _ in range(runs)
            ]
            results = {
                reader: Result(*map(statistics.median, zip(*own, strict=True)))
                for reader, *own in zip(readers, *turns, strict=True)
            }
            peers = [results[reader] for reader in readers if reader != OURS]
            setting = ", ".join(f"{key}={value}" for key, value in batching.items())
            for reader, result in results.items():
                wall, cpu = (
                    f"{result[n] / max(peer[n] for peer in peers):.2f}" if peers else ""
                    for n in (0, 1)
                )
                table.append(
                    f"| {name} | {examples:,} | {setting} | {reader} | {result.rate:,.0f} | {wall} "
                    f"| {result.cpu_rate:,.0f} | {cpu} | {result.first_batch:.1f} "
                    f"| {result.peak_megabytes:,.0f} |"
                )
    print(*table, "", "Ratios are to the faster of the two usual pipelines.", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", nargs="+", type=Path, help="text files, or folders of *.txt")
    parser.add_argument("--seconds", type=float, default=10, help="the most that one reader gets")
    parser.add_argument("--runs", type=int, default=3, help="each figure is their median")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(given.corpus, given.seconds, given.runs, Path(folder))
