"""Identifies the running code. A job is a pickle, so its workers need the same code."""

import functools
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any

from lengthwise.dataset import storage
from lengthwise.dataset.errors import InputError

MISMATCH = "A worker has another version of Lengthwise, or none: install the launcher's on each."

_PACKAGES = ("transforms", "dataset", "pipeline", "launch")


def files() -> Iterator[tuple[str, bytes]]:
    """Yields the path and contents of each importable file, which an installed copy has too."""
    for package in _PACKAGES:
        yield from _below(resources.files(f"lengthwise.{package}"), f"lengthwise/{package}")


def _below(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.joinpath("__init__.py").is_file():
            yield from _below(entry, f"{prefix}/{entry.name}")
        elif entry.is_file() and not entry.name.startswith("."):
            yield f"{prefix}/{entry.name}", entry.read_bytes()


@functools.cache
def digest() -> str:
    return hashlib.sha256(
        b"".join(data for name, data in files() if name.endswith(".py"))
    ).hexdigest()


@dataclass(frozen=True)
class Guard:
    """Calls `check` in the process that unpickles it.

    That process may run another release, so `check` must keep its name and its arguments.
    """

    complaint_path: str

    def __reduce__(self) -> Any:
        return check, (digest(), self.complaint_path)


def check(launchers: str, complaint_path: str) -> None:
    if launchers != digest():
        with suppress(OSError):
            storage.write(complaint_path, MISMATCH.encode(), exclusive=True)
        raise InputError(MISMATCH)
