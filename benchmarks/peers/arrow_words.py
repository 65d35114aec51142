"""A vocabulary of 32,000 words and a flat file of ids, with Arrow on two threads.

arrow_words.py CORPUS OUT

It holds the corpus in memory, and neither checks, shuffles, buckets nor frames its lines.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def blocks(corpus: Path):
    for path in sorted(corpus.iterdir()):
        with path.open("rb") as file:
            while data := file.read(8 << 20):
                yield data + file.readline()


def split(data: bytes) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    lines = pc.split_pattern(pa.array([data]).cast(pa.string()), "\n").values
    words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    encoded = words.values.dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy(), words.offsets.to_numpy()


if __name__ == "__main__":
    corpus, out = map(Path, sys.argv[1:])
    out.mkdir()
    with ThreadPoolExecutor(2) as pool:
        parts = list(pool.map(split, blocks(corpus)))
        tables = (pa.table({"word": words, "n": np.bincount(at)}) for words, at, _ in parts)
        totals = pa.concat_tables(tables).group_by("word").aggregate([("n", "sum")])
        top = pc.select_k_unstable(totals, 32_000, [("n_sum", "descending")])
        vocabulary = totals["word"].take(top).combine_chunks()

        def write(number: int) -> None:
            words, indices, offsets = parts[number]
            ids = pc.index_in(words, vocabulary).fill_null(32_000).to_numpy().astype(np.uint16)
            np.savez(out / f"{number}.npz", ids=ids[indices], offsets=offsets)

        list(pool.map(write, range(len(parts))))
