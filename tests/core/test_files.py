"""What we pack and write ourselves, read back by NumPy, zipfile and the file system."""

import io
import json
import os
import zipfile

import numpy as np
import pytest

from beholder_hooks.core.files import folder, npz


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u2", "i8"])
@pytest.mark.parametrize("rows", [60, 4000])
def test_numpy_and_zipfile_read_our_archives(dtype, rows):
    grid = np.arange(rows * 100).reshape(rows, 100).astype(dtype)
    parts = [grid, grid.T, grid[::3, 1::7], grid[:0], np.array(grid[1, 1])]
    data = b"".join(npz.dump({"name": "вес"}, {"values": parts, "none": [grid[:0]]}))
    assert zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    with np.load(io.BytesIO(data), allow_pickle=False) as stored:
        np.testing.assert_array_equal(stored["values"], np.concatenate([part.ravel() for part in parts]), strict=True)
        assert stored["none"].shape == (0,)
        assert json.loads(stored["meta"].tobytes()) == {"format": 1, "name": "вес"}


@pytest.mark.parametrize("at_a_time", [None, 7])
def test_a_file_of_many_pieces_is_whole_even_if_the_system_takes_a_little_at_a_time(tmp_path, monkeypatch, at_a_time):
    if at_a_time:
        monkeypatch.setattr(folder, "_write_some", lambda file, pieces: os.write(file, b"".join(pieces)[:at_a_time]))
    pieces = [bytes([at % 251]) * (at % 12) for at in range(3001)]
    folder.Folder(tmp_path).write("file", pieces)
    assert (tmp_path / "file").read_bytes() == b"".join(pieces)
