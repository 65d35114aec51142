"""Refuses files that are plainly not text, which would be misread in silence."""

import codecs
import re

from lengthwise.dataset.errors import InputError

_HEAD_BYTES = 4096

_UNPACK = "unpack it first"
_KINDS = {
    rb"\x1f\x8b\x08": "a gzip file: give it a name that ends in .gz",
    rb"BZh[1-9]1AY&SY": "a bzip2 file: give it a name that ends in .bz2",
    rb"\x28\xb5\x2f\xfd": "a zstd file: give it a name that ends in .zst",
    rb"\xfd7zXZ\x00": "an xz file: give it a name that ends in .xz",
    rb"PK\x03\x04": f"a zip archive or an Office file: {_UNPACK}, or save it as text or CSV",
    rb"\xd0\xcf\x11\xe0": "an Office file: save it as text or CSV",
    rb"(?s:.{257})ustar[\x00 ][0 ][0\x00]": f"a tar archive: {_UNPACK}",
    rb"PAR1\x15": "a Parquet file: give --format parquet",
    rb"ARROW1\0\0": "an Arrow file: give --format arrow",
    rb"\x93NUMPY": "a NumPy file: give --format npy",
    rb"%PDF-\d\.\d[\r\n]": "a PDF file: save it as text",
    rb"version https://git-lfs\.github\.com/": "a Git LFS pointer: fetch it with `git lfs pull`",
}
_MAGIC = re.compile(b"|".join(b"(%s)" % pattern for pattern in _KINDS))
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\v\f\r\x1b"))


def check_magic(path: str, data: bytes) -> None:
    if match := _MAGIC.match(data):
        assert match.lastindex
        raise InputError(f"{path} is {list(_KINDS.values())[match.lastindex - 1]}.")


def is_binary(data: bytes) -> bool:
    """Returns whether a file that starts with `data` is binary. A stray NUL or UTF-16 is text."""
    head = data[:_HEAD_BYTES]
    controls = len(head) - len(head.translate(None, _CONTROLS))
    if not controls or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    return head.count(0) > 1 + len(head) // 100 or "\ufffd" in head.decode(errors="replace")[:-1]


def check_text(path: str, data: bytes) -> None:
    """Stops unless `data` can start a text file. A stray NUL or bad byte costs only its record."""
    check_magic(path, data)
    head = data[:_HEAD_BYTES]
    if not (nuls := head.count(0)):
        return
    controls = len(head) - len(head.translate(None, _CONTROLS))
    binary = controls > max(8, len(head) // 20) and "\ufffd" in head.decode(errors="replace")[:-1]
    # No UTF-8 starts with these bytes, or has a NUL for nearly every space and line feed.
    if binary or head[0] >= 0xFE or nuls >= max(2, 0.8 * (head.count(b" ") + head.count(b"\n"))):
        raise InputError(
            f"{path} holds NUL bytes, so it is not text in UTF-8: leave it out, name its --format, "
            "or, if it is UTF-16, give --encoding utf-16 (with no BOM, --encoding utf-16-le or "
            "--encoding utf-16-be)."
        )
