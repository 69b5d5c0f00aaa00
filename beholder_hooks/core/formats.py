"""JSON and `.npz` as the store uses them. Readers trust nothing: a log directory may come from a stranger."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

FORMAT = 1
MOST_JSON_BYTES = 4_000_000
MOST_NPZ_BYTES = 256_000_000
_MOST_META_BYTES = 32_000_000
_MOST_MEMBERS = 64

Pieces = list[bytes | memoryview]  # a file's content


class StoreError(ValueError):
    """A file in the log directory is damaged, too large, out of bounds or from a newer release."""


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Whatever goes wrong while a file's content is taken apart, the file is to blame."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise StoreError(f"{path} is damaged ({type(error).__name__}: {error!s:.200})") from error


def dump_json(content: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, **content}, separators=(",", ":")).encode()


def parse_json(data: bytes, path: str) -> dict[str, Any]:
    with reading(path):
        content = json.loads(data)  # from bytes, this accepts a byte order mark and UTF-16
    if not isinstance(content, dict):
        raise StoreError(f"{path} holds a {type(content).__name__}, not a JSON object")
    version = content.get("format", FORMAT)
    if version != FORMAT:
        raise StoreError(f"{path} has format {version!r:.20} and this release reads {FORMAT}; upgrade beholder-hooks")
    return content


class _Pieces(Pieces):
    """A file that keeps what is written to it without copying."""

    def write(self, piece: bytes | memoryview) -> int:
        self.append(piece)
        return len(piece)

    def flush(self) -> None:
        pass


def dump_npz(meta: Mapping[str, Any], arrays: Mapping[str, Sequence[np.ndarray]]) -> Pieces:
    """Each member is its parts, flattened and joined. `np.savez` would copy every value three times on the way."""
    pieces = _Pieces()
    with zipfile.ZipFile(pieces, "w") as archive:  # type: ignore[call-overload]
        for name, parts in {"meta": [np.frombuffer(dump_json(meta), np.uint8)], **arrays}.items():
            header = {"descr": parts[0].dtype.str, "fortran_order": False, "shape": (sum(p.size for p in parts),)}
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array_header_1_0(member, header)
                for part in parts:
                    member.write(part.ravel().view(np.uint8).data)
    return pieces


def parse_npz(data: bytes, path: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Unlike `np.load`, this never allocates more than the file holds, whatever its headers claim."""
    with reading(path), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if len(members) > _MOST_MEMBERS or sum(member.file_size for member in members) > len(data):
            raise StoreError(f"{path} is compressed or claims more than it holds")
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise StoreError(f"{path} is compressed, which the store's files never are")
        arrays = {member.filename.removesuffix(".npy"): _parse_npy(archive.read(member)) for member in members}
        meta = arrays.pop("meta")
        if meta.nbytes > _MOST_META_BYTES:
            raise StoreError(f"{path} has a description over the limit of {_MOST_META_BYTES:,} bytes")
        return parse_json(meta.tobytes(), path), arrays


def _parse_npy(data: bytes) -> np.ndarray:
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "fiu":
        raise ValueError(f"it holds {dtype}, not numbers")
    return np.frombuffer(data, dtype, prod(shape), stream.tell())
