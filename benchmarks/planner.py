"""Measures the bucket planner and prints a Markdown table.

    python benchmarks/planner.py [HISTOGRAM.csv ...]

Each histogram given is planned with 8 and 16 shapes. The made-up problems always run.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lengthwise.transforms.options.planning import PlanOptions
from lengthwise.transforms.planning.buckets.histogram import Histogram
from lengthwise.transforms.planning.buckets.planner import Planner

Case = tuple[str, Histogram, PlanOptions]


def long_contexts(distinct: int, heaviest: int) -> Histogram:
    """Every length up to `distinct`, with noisy counts that fall as a power law."""
    lengths = np.arange(1, distinct + 1)
    noise = np.random.default_rng(0).uniform(0.5, 1, distinct)
    counts = 1 + (heaviest * noise / lengths**0.75).astype(np.int64)
    return Histogram(("length",), lengths[:, None], counts, lengths[:, None])


def pairs() -> Iterator[tuple[str, Histogram]]:
    """A million pairs each, from the translation-like to the awkward."""
    random, size = np.random.default_rng(0), 10**6
    source = random.lognormal(0, 0.7, size)
    alike = np.stack([source, source * random.lognormal(0, 0.35, size)], axis=1)
    split = random.integers(1, 1024, size)
    for name, lengths, longest in (
        ("correlated", 150 * alike, 1024),
        ("uniform", random.integers(1, 1025, (size, 2)), 1024),
        ("independent log-normal", random.lognormal(4.5, 0.8, (size, 2)), 1024),
        ("opposed", np.stack([split, 1024 - split + random.normal(0, 60, size)], axis=1), 1024),
        ("correlated", 2000 * alike, 32_768),
    ):
        whole = np.clip(lengths, 1, longest).astype(np.int64)
        yield f"1M {name} pairs to {longest:,}", Histogram.count(("a", "b"), whole, PlanOptions())


def cases(paths: list[str]) -> Iterator[Case]:
    for path in paths:
        for buckets in (8, 16):
            yield Path(path).stem, Histogram.read(path), PlanOptions(buckets=buckets)
    for name, histogram in pairs():
        for buckets in (8, 16):
            yield name, histogram, PlanOptions(buckets=buckets)
    for name, heaviest in (("131,072 lengths", 10**6), ("131,072 lengths, counts to 10¹²", 10**12)):
        for cost in ("tokens", "attention"):
            options = PlanOptions(buckets=64, cost=cost)
            yield f"{name}, {cost}", long_contexts(131_072, heaviest), options
    options = PlanOptions(buckets=16, tokens_per_batch=65_536, hosts=8)
    yield "8,192 lengths, filler rows", long_contexts(8192, 10**4), options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histograms", nargs="*", help="CSV files of lengths and counts")
    print("| histogram | K | padded tokens | padding | best rule | its extra cost | gap | CPU s |")
    print("|---|--:|--:|--:|---|--:|--:|--:|")
    for name, histogram, options in cases(parser.parse_args().histograms):
        start = time.process_time()
        plan = Planner(options).plan(histogram)
        seconds = time.process_time() - start
        rule = min(plan.rules, key=lambda rule: plan.rules[rule].cost)
        print(
            f"| {name} | {options.buckets} | {plan.padded_tokens:,} "
            f"| {1 - plan.real_tokens / plan.padded_tokens:.2%} "
            f"| {rule} | {plan.rules[rule].cost / plan.cost - 1:.2%} "
            f"| {plan.gap:.2%} | {seconds:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
