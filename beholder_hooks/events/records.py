"""The records of an event file, in batches and with their checksums verified.

A record is an 8-byte length, its checksum, the data, and the data's checksum. Small records come by the million, so
NumPy finds and verifies them in bulk. Large ones are taken one by one, or passed over unread.
"""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import BinaryIO

import numpy as np
from crc32c import crc32c
from numpy.lib.stride_tricks import sliding_window_view

from beholder_hooks.core.files.checksums import MASK_DELTA, checksum, masked

HEADER, FRAMING = 12, 16
SMALL = 1024  # bytes of data
_PEEK = 1024
_BATCH_BYTES = 1 << 21
_LARGEST = 1 << 31  # protobuf's own limit
_STREAK = 200  # small records in a row, after which more are likely

Wanted = Callable[[bytes, int], bool]  # from the start of a large record's data, and its length


@dataclass(frozen=True)
class Group:
    """Small records of one length."""

    offsets: np.ndarray
    rows: np.ndarray  # [record, byte]


@dataclass
class Batch:
    groups: list[Group]
    large: list[tuple[int, bytes]]
    end: int  # where reading goes on
    damage: str | None = None  # what is wrong at `end`

    def each(self) -> list[tuple[int, bytes]]:
        """The offset and data of every record, in order."""
        small = (zip(group.offsets.tolist(), map(bytes, group.rows), strict=True) for group in self.groups)
        return sorted([*(record for group in small for record in group), *self.large])


def batches(file: BinaryIO, offset: int, wanted: Wanted) -> Iterator[Batch]:
    """Up to the first damage, or to a last record that is incomplete, as in a file that is still being written."""
    size, streak = file.seek(0, 2), 0
    while True:
        gathered = _Gathered()
        file.seek(offset)
        more, damage = True, None
        while more and gathered.size < _BATCH_BYTES:
            if streak >= _STREAK:
                window = file.read(min(streak * 256, _BATCH_BYTES, size - offset))
                lengths = _chain(window)
                used = gathered.add_chain(offset, window, lengths)
                streak = streak + len(lengths) if used > len(window) - SMALL - FRAMING and used else 0
                offset = file.seek(offset + used)
                continue
            header = file.read(HEADER)
            if size - offset < HEADER or len(header) < HEADER:
                more = False
                break
            length, stored = struct.unpack("<QI", header)
            if masked(header[:8]) != stored or length >= _LARGEST:
                more, damage = False, "a record's length is corrupt"
            elif offset + FRAMING + length > size:
                more = False
            elif length <= SMALL:
                data = file.read(length + 4)
                if more := len(data) == length + 4:  # or the file has shrunk
                    gathered.add_one(offset, header + data, length)
                    offset, streak = offset + FRAMING + length, streak + 1
            elif gathered.add_large(file, offset, length, wanted):
                offset, streak = file.seek(offset + FRAMING + length), 0
            else:
                more, damage = False, "a record fails its checksum"
        batch = gathered.verified(offset, damage)
        yield batch
        if not more or batch.damage:
            return


@dataclass
class _Gathered:
    pieces: list[bytes | memoryview] = field(default_factory=list)  # whole small records
    starts: list[tuple[int, int]] = field(default_factory=list)  # of each piece: in the file, and among the pieces
    lengths: list[np.ndarray | list[int]] = field(default_factory=list)
    large: list[tuple[int, bytes]] = field(default_factory=list)
    small_size: int = 0
    size: int = 0

    def add_one(self, offset: int, record: bytes, length: int) -> None:
        if not self.lengths or not isinstance(self.lengths[-1], list):
            self.lengths.append([])
        self.lengths[-1].append(length)  # type: ignore[union-attr]
        self._add(offset, record)

    def add_chain(self, offset: int, window: bytes, lengths: np.ndarray) -> int:
        used = int(lengths.sum()) + FRAMING * len(lengths)
        if used:
            self.lengths.append(lengths)
            self._add(offset, memoryview(window)[:used])
        return used

    def add_large(self, file: BinaryIO, offset: int, length: int, wanted: Wanted) -> bool:
        """False if it is wanted and fails its checksum."""
        if not wanted(file.read(_PEEK), length):
            return True
        file.seek(offset + HEADER)
        data = file.read(length)
        if file.read(4) != checksum(data):
            return False
        self.large.append((offset, data))
        self.size += length
        return True

    def verified(self, end: int, damage: str | None) -> Batch:
        groups = []
        for offsets, rows in self._by_length():
            if (bad := _first_corrupt(rows)) is not None and offsets[bad] < end:
                end, damage = int(offsets[bad]), "a record fails its checksum"
            groups.append(Group(offsets, rows[:, :-4]))
        kept = [(group, int(group.offsets.searchsorted(end))) for group in groups]
        whole = [Group(group.offsets[:count], group.rows[:count]) for group, count in kept if count]
        return Batch(whole, [record for record in self.large if record[0] < end], end, damage)

    def _add(self, offset: int, piece: bytes | memoryview) -> None:
        self.pieces.append(piece)
        self.starts.append((offset, self.small_size))
        self.small_size += len(piece)
        self.size += len(piece)

    def _by_length(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Offsets, and rows of data followed by its checksum."""
        if not self.pieces:
            return
        joined, lengths = np.frombuffer(b"".join(self.pieces), np.uint8), np.concatenate(self.lengths).astype(np.uint16)
        places = np.cumsum(lengths + FRAMING, dtype=np.int64) - (lengths + FRAMING)
        in_file, in_joined = np.array(self.starts).T
        offsets = places + np.repeat(in_file - in_joined, np.diff(places.searchsorted(in_joined), append=len(places)))
        order = lengths.argsort(kind="stable")
        for same in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
            yield offsets[same], sliding_window_view(joined, int(lengths[same[0]]) + 4)[places[same] + HEADER]


@cache
def _header_checksums() -> np.ndarray:
    return np.array([masked(struct.pack("<Q", length)) for length in range(SMALL + 1)], np.uint32)


def _chain(window: bytes) -> np.ndarray:
    """The lengths of the small records that follow one another from the start of `window`."""
    room = len(window) - FRAMING + 1
    if room <= 0:
        return np.zeros(0, np.int64)
    zero = np.frombuffer(window, np.uint8) == 0
    starts = np.flatnonzero(
        zero[2 : 2 + room] & zero[4 : 4 + room] & zero[7 : 7 + room] & ~(zero[:room] & zero[1 : 1 + room])
    )
    lengths = np.ndarray(room, "<u8", window, 0, (1,))[starts]
    starts, lengths = starts[lengths <= SMALL], lengths[lengths <= SMALL].astype(np.int64)
    true = np.ndarray(room, "<u4", window, 8, (1,))[starts] == _header_checksums()[lengths]
    starts, lengths = starts[true], lengths[true]
    ends = starts + lengths + FRAMING
    # Data may hold what looks like a header, so only an unbroken chain counts.
    broken = np.flatnonzero((starts != np.concatenate([[0], ends[:-1]])) | (ends > len(window)))
    return lengths[: broken[0]] if len(broken) else lengths


def _first_corrupt(rows: np.ndarray) -> int | None:
    """Two calls to the library verify all rows.

    Data followed by its own plain checksum leaves the CRC's register in a state that depends only on its length and
    on the state before. So the rows in a line have the same CRC as that many copies of any one valid row.
    """
    stored = rows[:, -4:].view("<u4")
    rotated = stored - np.uint32(MASK_DELTA)
    stored[:] = (rotated >> 17) | (rotated << 15)
    blank = bytes(rows.shape[1] - 4)
    if crc32c(rows.data) == crc32c((blank + struct.pack("<I", crc32c(blank))) * len(rows)):
        return None
    return next(at for at, row in enumerate(rows) if crc32c(row[:-4].data) != stored[at, 0])
