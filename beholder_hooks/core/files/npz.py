"""`.npz` as the store uses it: uncompressed, with flat arrays and a JSON description.

Ten of these are written every second. `np.savez` would copy each value three times, and `zipfile` takes about twice
the CPU time (`benchmarks/archives.py`), so the few records of the archive are packed here.
"""

import io
import struct
import zipfile
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from beholder_hooks.core.files.formats import Pieces, StoreError, dump_json, parse_json, parsing

MOST_BYTES = 256_000_000
_MOST_META_BYTES = 32_000_000
_MOST_MEMBERS = 64
_ZIP_VERSION, _FIRST_DAY = 20, 0x21  # 2.0, and 1 January 1980
_JOINED_BYTES = 600_000  # each piece's checksum hands over the GIL, which costs more than copying this much
_NPY_ROOM = 118  # for the text of a header, which makes it 128 bytes


def dump(meta: Mapping[str, Any], arrays: Mapping[str, Sequence[np.ndarray]]) -> Pieces:
    """Each member is its parts, flattened and joined."""
    pieces: Pieces = []
    directory, offset = b"", 0
    for key, parts in {"meta": [np.frombuffer(dump_json(meta), np.uint8)], **arrays}.items():
        name, content, checksum = f"{key}.npy".encode(), _npy(parts), 0
        for piece in content:
            checksum = crc32(piece, checksum)
        size = sum(map(len, content))
        entry = struct.pack("<5H3I2H", _ZIP_VERSION, 0, 0, 0, _FIRST_DAY, checksum, size, size, len(name), 0)
        header = b"PK\3\4" + entry + name
        directory += struct.pack("<4sH26s10xI", b"PK\1\2", _ZIP_VERSION, entry, offset) + name
        pieces += [header, *content]
        offset += len(header) + size
    members = len(arrays) + 1
    return [*pieces, directory + struct.pack("<4s4x2H2I2x", b"PK\5\6", members, members, len(directory), offset)]


def parse(data: bytes, path: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    meta, arrays = unpack(data, path)
    return parse_json(meta, path), arrays


def unpack(data: bytes, path: str) -> tuple[bytes, dict[str, np.ndarray]]:
    """The description as text. Unlike `np.load`, this never allocates more than the file holds, whatever it claims."""
    with parsing(path), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if len(members) > _MOST_MEMBERS or sum(member.file_size for member in members) > len(data):
            raise StoreError(f"{path} is compressed or claims more than it holds")
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise StoreError(f"{path} is compressed, which the store's files never are")
        arrays = {member.filename.removesuffix(".npy"): _parse_npy(archive.read(member)) for member in members}
        meta = arrays.pop("meta")
        if meta.nbytes > _MOST_META_BYTES:
            raise StoreError(f"{path} has a description over the limit of {_MOST_META_BYTES:,} bytes")
        return meta.tobytes(), arrays


def _npy(parts: Sequence[np.ndarray]) -> Pieces:
    count = sum(part.size for part in parts)
    text = f"{{'descr': '{parts[0].dtype.str}', 'fortran_order': False, 'shape': ({count},)}}".ljust(_NPY_ROOM - 1)
    header = struct.pack("<8sH", b"\x93NUMPY\1\0", _NPY_ROOM) + text.encode() + b"\n"
    if count * parts[0].itemsize <= _JOINED_BYTES:
        return [b"".join([header, *map(np.ascontiguousarray, parts)])]  # type: ignore[list-item]
    return [header, *(part.ravel().view(np.uint8).data for part in parts)]


def _parse_npy(data: bytes) -> np.ndarray:
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "fiu":
        raise ValueError(f"it holds {dtype}, not numbers")
    return np.frombuffer(data, dtype, prod(shape), stream.tell())
