"""What the tests of earlier releases share: their datasets, and how results are summarised.

`format-1-blocks`, `format-2-buckets` and `format-2-packed` in `fixtures` were each built by their
release from `blocks_input()`: version 1 from `a.jsonl` and `valid.jsonl`, and version 2 by a
refresh that added `b.jsonl`. Their shards and blocks were made small, so that 6,000 examples span
several segments, shards and windows.
"""

import hashlib
import inspect
import json
from pathlib import Path

from support import lines, sentences

FIXTURES = Path(__file__).parent / "dataset" / "fixtures"
BLOCKS = FIXTURES / "format-1-blocks"


def recorded(name, release=1):
    """What that release gave. Never record it again."""
    return json.loads((FIXTURES / f"release-{release}-{name}.json").read_text())


def blocks_input():
    texts = sentences(6100, seed=7, words=90, longest=12)
    records = [json.dumps({"text": text, "n": n}) for n, text in enumerate(texts)]
    return {
        "train/a.jsonl": lines(records[:4500]),
        "train/b.jsonl": lines(records[4500:6000]),
        "valid.jsonl": lines(records[6000:]),
    }


def summary_of(batches):
    """The steps, the first examples, and a hash of every key, type, shape and value."""
    digest, steps, first = hashlib.sha256(), 0, []
    for batch in batches:
        steps += 1
        first += batch["n"].ravel().tolist()[: 8 - len(first)]
        for key, value in sorted(batch.items()):
            digest.update(f"{key} {value.dtype} {value.shape}".encode() + value.tobytes())
    return {"steps": steps, "first": first, "sha256": digest.hexdigest()}


def key_paths(value, path=""):
    """Every path to a value in a JSON document."""
    if isinstance(value, dict):
        return {found for key in value for found in key_paths(value[key], f"{path}/{key}")}
    if isinstance(value, list):
        return {path}.union(*(key_paths(item, f"{path}[]") for item in value))
    return {path}


def parameters_of(function):
    """Each parameter's name, kind and default."""
    return [
        [name, found.kind.name, None if found.default is found.empty else repr(found.default)]
        for name, found in inspect.signature(function).parameters.items()
    ]
