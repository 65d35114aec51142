"""A TFRecord file puts a header before each record and a footer after it."""

import struct
from typing import Any

import google_crc32c

HEADER = struct.Struct("<QI")
"""The header holds the record's size, and the checksum of those eight bytes."""
FOOTER = struct.Struct("<I")
"""The footer holds the record's checksum."""


def header(size: int) -> bytes:
    return HEADER.pack(size, checksum(size.to_bytes(8, "little")))


def checksum(data: bytes) -> int:
    return int(masked(google_crc32c.value(data)))


def masked(crc: Any) -> Any:
    """Applies TFRecord's mask to a CRC-32C, or to an array of them."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def unmasked(mask: Any) -> Any:
    rotated = (mask - 0xA282EAD8) & 0xFFFFFFFF
    return (rotated << 15 | rotated >> 17) & 0xFFFFFFFF
