"""An epoch from gs:// beside one from the local disk: the bytes downloaded, and the time.

python benchmarks/bucket.py CORPUS... [--hosts 8] [--delay 0.03] [--repeats 3]

CORPUS is plain text. The bucket is the tests' mock, which shares the cores with the
reader. Each epoch runs in a process of its own, and is timed from `load` on.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import cloud_storage

REMOTE = "gs://bucket/out"


def epoch(root: str, hosts: int) -> float:
    """Seconds for all the hosts, one after the other."""
    from lengthwise.dataset import load

    start, examples = time.perf_counter(), 0
    for host in range(hosts):
        corpus = load(root)
        for batch in corpus.batches(tokens_per_batch=4096, shard=(host, hosts)):
            examples += int(batch["row_mask"].numpy().sum())
    if examples != corpus.examples:
        raise SystemExit(f"{root} gave {examples:,} examples of {corpus.examples:,}.")
    return time.perf_counter() - start


def apart(root: str, hosts: int = 1) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(epoch, root, hosts).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("--hosts", type=int, default=8)
    parser.add_argument("--delay", type=float, default=0.03, help="seconds added to each request")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as out, cloud_storage.running() as mock:
        build = [sys.executable, "-m", "lengthwise.launch", "build", *args.corpus, "-o", out]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        size = sum(path.stat().st_size for path in Path(out).rglob("*.tfrecord"))
        os.environ.update(mock.environment)
        mock.make_bucket("bucket")
        mock.put_folder(REMOTE, out)
        for hosts in sorted({1, args.hosts}):
            mock.reset()
            apart(REMOTE, hosts)
            print(
                f"{hosts} host(s): {mock.downloaded(REMOTE) / size:.3f} times the shards' "
                f"{size / 1e6:.0f} MB, in {mock.requests:,} requests"
            )
        mock.delay, mock.page_size = args.delay, 1000
        times = [(apart(out), apart(REMOTE)) for _ in range(args.repeats)]
        local, remote = map(statistics.median, zip(*times, strict=True))
        print(
            f"An epoch: {local:.1f} s from the disk, {remote:.1f} s from the bucket with "
            f"{args.delay * 1000:.0f} ms a request: {remote / local:.2f} times as long"
        )


if __name__ == "__main__":
    main()
