"""Keeps what is slow to work out from a tokenizer in the user's cache folder.

An entry's name is a hash of its input and of the code that made it, so no entry is ever stale. A
folder that cannot be used, or an entry that is damaged, costs only the time to make it again.
"""

import contextlib
import functools
import os
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar, cast

import tokenizers
import xxhash
from pydantic import ConfigDict, TypeAdapter

from lengthwise.dataset import storage

Value = TypeVar("Value")

_BYTES_IN_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_ENTRIES_KEPT = 64
_CHECKSUM_BYTES = 16
_SMALL_SOURCE = 1 << 20
"""What comes from a smaller file is made too quickly to be worth keeping."""


def cached(name: str, source: bytes, make: Callable[[], bytes]) -> bytes:
    """Returns `make()`, which must depend only on `source`, if any, and on the tokenizers' code."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder /= "lengthwise/tokenizers"
    has_home = folder.is_absolute()
    if not has_home or 0 < len(source) < _SMALL_SOURCE:
        return make()
    entry = folder / f"{name}-{xxhash.xxh3_128_hexdigest(source)}-{_code_version()}"
    with contextlib.suppress(OSError):
        stored = entry.read_bytes()
        if stored[:_CHECKSUM_BYTES] == xxhash.xxh3_128_digest(data := stored[_CHECKSUM_BYTES:]):
            return data
    data = make()
    with contextlib.suppress(OSError):
        storage.write(str(entry), xxhash.xxh3_128_digest(data) + data)
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_ENTRIES_KEPT]:
            old.unlink()
    return data


def cached_value(
    name: str, files: Mapping[str, bytes], kind: type[Value], make: Callable[[], Value]
) -> Value:
    """Does the same for a value that depends on several files, and that pydantic can store."""
    adapter = TypeAdapter(tuple[kind], config=_BYTES_IN_JSON)  # type: ignore[valid-type]
    source = b"".join(b"%s %d\n%s" % (n.encode(), len(data), data) for n, data in files.items())
    (value,) = adapter.validate_json(cached(name, source, lambda: adapter.dump_json((make(),))))
    return cast(Value, value)


@functools.cache
def _code_version() -> str:
    digest = xxhash.xxh3_64(f"{tokenizers.__version__} {unicodedata.unidata_version}".encode())
    for module in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(module.read_bytes())
    return digest.hexdigest()
