"""The checksum in the records of event files and TFRecord files."""

import struct

from crc32c import crc32c

MASK_DELTA = 0xA282EAD8


def masked(data: bytes) -> int:
    """The CRC32C, rotated and offset so that data which holds checksums is still well guarded."""
    plain = crc32c(data)
    return (((plain >> 15) | (plain << 17)) + MASK_DELTA) & 0xFFFFFFFF


def checksum(data: bytes) -> bytes:
    """The four bytes that follow `data` in a record."""
    return struct.pack("<I", masked(data))
