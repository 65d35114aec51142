"""These functions check a file's size and SHA-256 against its manifest."""

import hashlib
from collections.abc import Callable

from lengthwise.dataset import storage
from lengthwise.dataset.errors import DamagedError, UnreachableError
from lengthwise.dataset.format.stored import StoredFile

_CHUNK_BYTES = 1 << 20
_READ_AHEAD = 40 << 20
"""This is large enough for a whole shard to come in one request."""


def check(path: str, stored: StoredFile, on_chunk: Callable[[bytes], object] = len) -> None:
    """Raises `DamagedError` if the file differs. `on_chunk` gets its bytes as they are read."""
    digest, size = hashlib.sha256(), 0
    try:
        # Asking for one byte too many reveals a file that has grown.
        with storage.open_file(path, stored.size + 1, ahead=_READ_AHEAD) as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
                size += len(chunk)
                on_chunk(chunk)
                if size == stored.size and len(chunk) < _CHUNK_BYTES:
                    break
    except FileNotFoundError:
        raise DamagedError(f"{path} is missing.") from None
    except UnreachableError:
        raise
    except OSError as error:
        raise DamagedError(f"{path} cannot be read: {error.strerror or error}.") from None
    if size != stored.size:
        size = storage.info(path)["size"]
        raise DamagedError(f"{path} is damaged: it has {size:,} bytes, not {stored.size:,}.")
    if digest.hexdigest() != stored.sha256:
        raise DamagedError(f"{path} is damaged: its checksum is not the manifest's.")


def read(path: str, stored: StoredFile) -> bytes:
    chunks: list[bytes] = []
    check(path, stored, chunks.append)
    return b"".join(chunks)
