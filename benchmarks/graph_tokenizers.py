"""Compares the graph's ids and text with those of `tokenizers`, and measures the graph's speed.

Usage: python benchmarks/graph_tokenizers.py --corpus FILE... --tokenizer SOURCE...

A `.jsonl` file has a document under the key `text` in each line, and any other file is one document
and also a document for each line. A source is what `--tokenizer-file` takes.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from tokenizers import Tokenizer

from lengthwise.transforms.tokenizers.pretrained import pretrained
from lengthwise.transforms.tokenizers.pretrained.ops.encoder import Encoder
from lengthwise.transforms.tokenizers.pretrained.rules import rules_of
from lengthwise.transforms.tokenizers.pretrained.spelling import detokenizer_of
from lengthwise.transforms.tokenizers.pretrained.tables import tables_file

BATCH_BYTES = 2_000_000


def batches(files: list[Path]) -> Iterator[list[str]]:
    for file in files:
        if file.suffix == ".jsonl":
            with file.open("rb") as lines:
                while batch := lines.readlines(BATCH_BYTES):
                    yield [json.loads(line)["text"] for line in batch]
        else:
            text = file.read_bytes().decode()
            yield [text, *text.split("\n")]


def compare(source: str, files: list[Path]) -> int:
    """Prints a row of the table, and returns the number of documents that differ."""
    model = pretrained.read(source)
    peer = Tokenizer.from_buffer(model.files[pretrained.TOKENIZER])
    with tempfile.NamedTemporaryFile() as tables:
        Path(tables.name).write_bytes(tables_file(model))
        encode = Encoder(rules_of(model, special_tokens=True), tables.name)
    encode(tf.constant(["The first call traces the graph."]))
    detokenizer, size, wrong, ours, theirs = detokenizer_of(model), 0, 0, 0.0, 0.0
    for texts in batches(files):
        start = time.process_time()
        ids = encode(tf.constant(texts))
        middle = time.process_time()
        expected = [made.ids for made in peer.encode_batch_fast(texts, add_special_tokens=False)]
        ours, theirs = ours + middle - start, theirs + time.process_time() - middle
        decoded = (text.decode() for text in detokenizer.tensor(ids, ()).numpy())
        found = zip((row.tolist() for row in ids.numpy()), decoded, strict=True)
        wanted = zip(expected, peer.decode_batch(expected, skip_special_tokens=False), strict=True)
        wrong += sum(a != b for a, b in zip(found, wanted, strict=True))
        size += sum(len(text.encode()) for text in texts)
    speeds = f"{size / 1e6 / ours:.1f} | {size / 1e6 / theirs:.1f}"
    print(f"| {source} | {size / 1e6:.1f} | {wrong} | {speeds} |", flush=True)
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", nargs="+", type=Path, required=True)
    parser.add_argument("--tokenizer", nargs="+", required=True)
    arguments = parser.parse_args()
    print("| tokenizer | MB | documents that differ | graph, MB per CPU second | `tokenizers` |")
    wrong = sum(compare(source, arguments.corpus) for source in arguments.tokenizer)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
