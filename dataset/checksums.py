"""Whether a file is the one that its manifest describes."""

import hashlib

from lengthwise.transforms import storage
from lengthwise.transforms.errors import DamagedError, UnreachableError
from lengthwise.transforms.workspace import StoredFile

_CHUNK = 1 << 20


def check(path: str, stored: StoredFile) -> None:
    """Raises `DamagedError` if it is not. It holds a megabyte at a time."""
    digest, size = hashlib.sha256(), 0
    try:
        with storage.open_file(path) as file:
            while chunk := file.read(_CHUNK):
                digest.update(chunk)
                size += len(chunk)
    except FileNotFoundError:
        raise DamagedError(f"{path} is missing.") from None
    except UnreachableError:
        raise
    except OSError as error:
        raise DamagedError(f"{path} cannot be read: {error.strerror or error}.") from None
    if size != stored.size:
        raise DamagedError(f"{path} is damaged: it has {size:,} bytes, not {stored.size:,}.")
    if digest.hexdigest() != stored.sha256:
        raise DamagedError(f"{path} is damaged: its checksum is not the manifest's.")


def read(path: str, stored: StoredFile) -> bytes:
    check(path, stored)
    return storage.read(path)
