"""Decompresses joined and zero-padded streams, and never stops early in silence."""

# No library's file object does both. `BZ2File` and `LZMAFile` take padding or a damaged second
# stream for the end of the file. `ZstdFile` and Arrow refuse padding, `GzipFile` refuses the zlib
# streams that TFRecord files may be, and isal fails on some gzip headers that span two reads.

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from backports import zstd

ERRORS = (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError)

_READ_BYTES = 256 << 10


class _Inflater:
    """This adapter gives zlib's decompressor the interface of the others. It reads gzip too."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(32 + zlib.MAX_WBITS)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        stream = self._stream
        output = stream.decompress(stream.unconsumed_tail + data, max_length)
        self.needs_input = not stream.unconsumed_tail and len(output) < max_length
        self.eof, self.unused_data = stream.eof, stream.unused_data
        return output


_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": _Inflater,
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zstd": lambda: zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}),
}


def decompressed(raw: IO[bytes], codec: str, size: int) -> Iterator[bytes]:
    """Yields chunks of `size` bytes, of which the last may be shorter. Raises one of `ERRORS`."""
    chunk, data = bytearray(), raw.read(_READ_BYTES)
    while data:
        stream = _DECOMPRESSORS[codec]()
        while not stream.eof:
            if stream.needs_input and not (data := data or raw.read(_READ_BYTES)):
                raise EOFError("it ends too soon")
            chunk += stream.decompress(data, size - len(chunk))
            data = b""
            if len(chunk) == size:
                yield bytes(chunk)
                chunk.clear()
        data = stream.unused_data.lstrip(b"\0")
        while not data and (more := raw.read(_READ_BYTES)):
            data = more.lstrip(b"\0")
    if chunk:
        yield bytes(chunk)
