"""Cut or corrupt at any byte, a file gives a true prefix of its data."""

import struct
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import masked_crc32c

from beholder_hooks import read_tensorboard_histograms, read_tensorboard_scalars
from tests.support.event_files import VERSION, framed, scalar, write

IMAGE = {"tag": "picture", "image": {"encoded_image_string": framed(*[scalar(9, 666)] * 40)}}  # it looks like records
TEXT = {"tag": "text", "tensor": {"dtype": 7, "string_val": [framed(scalar(9, 666))]}}
HISTOGRAM = {"tag": "h", "histo": {"min": 0, "max": 1, "bucket_limit": [1], "bucket": [5]}}


def event(step):
    values = {0: [IMAGE], 1: [IMAGE, {"tag": "loss", "simple_value": step}], 2: [HISTOGRAM], 300: [TEXT]}.get(
        step % 450
    )
    return Event(step=step, summary={"value": values}) if values else scalar(step, step)


EVENTS = [VERSION, *map(event, range(1000))]
RECORDS = [framed(each) for each in EVENTS]
DATA, ENDS = b"".join(RECORDS), np.cumsum([len(record) for record in RECORDS])


def steps_of(tag, events):
    return [each.step for each in events if any(value.tag == tag for value in each.summary.value)]


def read(directory, data):
    (directory / "events.out.tfevents.1").write_bytes(data)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scalars = read_tensorboard_scalars(directory, smoothing=0, max_points=None)
        messages = [str(each.message) for each in caught]
        histograms = read_tensorboard_histograms(directory)
    assert [chart.tag for chart in scalars] in ([], ["loss"])
    assert all((chart.lines["."].values == chart.lines["."].steps).all() for chart in scalars)
    return [[step for chart in charts for step in chart.lines["."].steps] for charts in (scalars, histograms)], messages


@given(st.integers(0, len(DATA)))
@settings(max_examples=200)
def test_a_cut_file_gives_all_its_whole_records(tmp_path, at):
    whole = EVENTS[: ENDS.searchsorted(at, "right")]
    assert read(tmp_path, DATA[:at]) == ([steps_of("loss", whole), steps_of("h", whole)], [])


@given(st.integers(0, len(DATA) - 1) | st.integers(0, 4000), st.sampled_from([1, 2, 8, 16, 32, 128, 255]))
@settings(max_examples=500)
def test_a_flipped_bit_never_reads_as_a_value(tmp_path, at, flip):
    (scalars, histograms), messages = read(tmp_path, DATA[:at] + bytes([DATA[at] ^ flip]) + DATA[at + 1 :])
    hit = ENDS.searchsorted(at, "right")
    if not messages:  # only a record that we skip unread may go unnoticed
        assert [value.tag for value in EVENTS[hit].summary.value] == ["picture"]
        assert scalars == steps_of("loss", EVENTS)
        return
    assert (scalars, histograms) == (steps_of("loss", EVENTS[:hit]), steps_of("h", EVENTS[:hit]))
    assert (
        len(messages) == 1
        and f"events.out.tfevents.1 is read up to offset {ENDS[hit] - len(RECORDS[hit])}," in messages[0]
    )


@pytest.mark.parametrize("length", [2**30, 2**63])
def test_a_false_length_with_a_true_checksum_allocates_nothing(tmp_path, length):
    header = struct.pack("<Q", length)
    tracemalloc.start()
    (scalars, _), _ = read(
        tmp_path, framed(VERSION, scalar(1, 1)) + header + struct.pack("<I", masked_crc32c(header)) + bytes(99)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scalars == [1] and peak < 20e6


@given(st.lists(st.binary(max_size=40), max_size=30), st.integers(1, 20))
def test_intact_records_that_are_no_events_are_passed_over(tmp_path, junk, copies):
    write(tmp_path, b"")
    (tmp_path / "events.out.tfevents.1.test").write_bytes(framed(VERSION, *junk * copies, VERSION, scalar(5, 5)))
    assert read_tensorboard_scalars(tmp_path, tags="loss")[0].lines["."].values.tolist() == [5]
