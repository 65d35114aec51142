import json
from typing import NamedTuple

import pytest
from support import ids_of, lines, ranked, sentences


class Numbered(NamedTuple):
    """A dataset whose kept field `n` is each example's place in the input."""

    path: str
    texts: list[str]
    ids: list[tuple[int, ...]]


def numbered(built, texts, files=(), **options):
    records = lines(json.dumps({"text": text, "n": n}) for n, text in enumerate(texts))
    path = built({"a.jsonl": records, **dict(files)}, inputs="{dir}/a.jsonl", keep="n", **options)
    rows = [text.split() for text in texts]
    return Numbered(path, texts, ids_of(rows, ranked(rows)))


@pytest.fixture(scope="session")
def small(built):
    """Has several shards a bucket and several blocks a shard, as a huge dataset does."""
    valid = lines(json.dumps({"text": text, "n": 0}) for text in ("w0 new", "w0 " * 45))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lengthwise.pipeline.stages.write.SHARD_BYTES", 1500)
        patch.setattr("lengthwise.pipeline.stages.write.BLOCK_BYTES", 200)
        patch.setattr("lengthwise.pipeline.stages.spill.CHUNK_BYTES", 200)
        return numbered(
            built,
            sentences(151),
            {"valid.jsonl": valid},
            split={"valid": "{dir}/valid.jsonl"},
            buckets=3,
            multiple_of=4,
        )


@pytest.fixture(scope="session")
def large(built):
    """Sorted by its first word, which is one of four."""
    texts = [f"c{n // 25_000} {text}" for n, text in enumerate(sentences(100_000))]
    return numbered(built, texts, buckets=4)


@pytest.fixture(scope="session")
def mixed(built):
    """`mixed(**options)` builds records with every kind of field. `mixed.records` has them."""
    records = [
        {
            "source": source,
            "target": target,
            "given": [n, 7, 2**31 - 1][: 1 + n % 3],
            "frames": [[n, step / 2] for step in range(1 + n % 4)],
            "marks": ["OI"[place % 2] for place, _ in enumerate(source.split())],
            "mood": ["sad", "glad"][n % 2],
            "n": n,
            "weight": n / 4,
            "note": f"né {n}",
        }
        for n, (source, target) in enumerate(
            zip(sentences(90, longest=14), sentences(90, 1, longest=9, prefix="t"), strict=True)
        )
    ]

    def make(**options):
        return built(
            {"a.jsonl": lines(map(json.dumps, records))},
            text=["source", "target"],
            ids="given",
            vectors="frames",
            tags="marks",
            label="mood",
            keep=["n", "weight", "note"],
            example_id=True,
            max_length=10,
            buckets=3,
            **options,
        )

    make.records = records
    return make


@pytest.fixture(scope="session")
def packs(built):
    """Two packed datasets with the same ids. The second has other lengths, and half-empty rows."""
    first = numbered(built, sentences(900), pack=32)
    texts = [f"{text} {text}" for text in sentences(130, 1, longest=16)]
    return first, numbered(built, texts, like=first.path, max_per_row=2)
