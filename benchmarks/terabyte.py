"""Sets the reader up on the manifest and the index of a terabyte, as docs/scale.md describes it.

python benchmarks/terabyte.py DATASET

DATASET is any built dataset with full shards. Its shards are listed over and over, as links.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import count, cycle
from pathlib import Path

from lengthwise.dataset.format.block_index import blocks_of_group

GROUPS, SHARDS_EACH = 1900, 21


def make(source: str, root: Path) -> None:
    from lengthwise.dataset.format import layout
    from lengthwise.pipeline.versions import commit, index

    version = layout.open_version(source)
    manifest, model = version.manifest, version.manifest.groups[0]
    blocks = blocks_of_group(version, model)
    (root / "data/made").mkdir(parents=True)
    shutil.copytree(version.path, layout.version_folder(str(root), manifest.version))
    store, shards, numbers = partial(commit.store, str(root), "made"), cycle(model.shards), count()
    groups = []
    for key in range(GROUPS):
        own = [next(shards) for _ in range(SHARDS_EACH)]
        links = [s.model_copy(update={"path": f"data/made/{next(numbers)}.tfrecord"}) for s in own]
        examples = {}
        for shard, link in zip(own, links, strict=True):
            os.link(version.locate(shard), root / link.path)
            examples[shard.bucket] = examples.get(shard.bucket, 0) + shard.examples
        read = sum(examples.values()) + sum(model.stats.dropped.values())
        stats = model.stats.model_copy(update={"examples": examples, "read": read})
        changes = {"key": key, "shards": tuple(links), "stats": stats, "parts": model.parts[:4]}
        groups.append(
            index.with_blocks(
                model.model_copy(update=changes), [blocks[s.path] for s in own], store
            )
        )
    manifest = manifest.model_copy(update={"groups": tuple(groups)})
    stats = manifest.stats("train")
    totals = {"examples": tuple(stats.examples.values()), "real_tokens": sum(stats.tokens.values())}
    manifest = manifest.model_copy(update={"plan": manifest.plan.model_copy(update=totals)})
    data = manifest.model_dump_json()
    Path(layout.version_folder(str(root), manifest.version), layout.MANIFEST).write_text(data)
    total = sum(len(blocks[s.path].offsets) for s in model.shards) / len(model.shards)
    print(f"{GROUPS * SHARDS_EACH:,} shards, {GROUPS * SHARDS_EACH * total:,.0f} blocks,", end=" ")
    print(f"a manifest of {len(data) / 1e6:.1f} MB")


def measure(root: str) -> None:
    from lengthwise.dataset import load

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6

    start, imports = time.perf_counter(), peak()
    batches = load(root).batches(tokens_per_batch=4096)
    print(
        f"set up: {time.perf_counter() - start:.1f} s, {peak() - imports:.0f} MB beyond the imports"
    )
    for _ in batches.take(1):
        print(f"first batch: {time.perf_counter() - start:.1f} s, {peak() - imports:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        measure(sys.argv[2])
    else:
        with tempfile.TemporaryDirectory(dir=Path(sys.argv[1]).absolute().parent) as work:
            make(sys.argv[1], Path(work))
            subprocess.run([sys.executable, "-P", __file__, "--measure", work], check=True)
