"""Our bytes, read by TensorBoard's own classes."""

from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event

from beholder_hooks.core.store import event_messages
from beholder_hooks.core.store.event_messages import Histogram

NUMBERS = st.floats(allow_nan=False)


def test_the_first_event_names_the_version():
    assert Event.FromString(event_messages.first_event()) == Event(file_version="brain.Event:2")


@given(
    st.integers(-(2**63), 2**63 - 1),
    NUMBERS,
    st.text(max_size=200),
    st.text(max_size=200),
    st.floats(-(2.0**127), 2.0**127, width=32),
    st.lists(NUMBERS, min_size=5, max_size=5),
    st.lists(NUMBERS, min_size=1, max_size=40),
)
def test_an_event_is_the_one_that_tensorboard_would_build(step, time, tag, description, number, moments, limits):
    expected = Event(step=step, wall_time=time)
    expected.summary.value.add(tag=tag, simple_value=number)
    figures = dict(zip(("min", "max", "num", "sum", "sum_squares"), moments, strict=True))
    expected.summary.value.add(tag=tag, histo={**figures, "bucket_limit": limits, "bucket": limits[::-1]})
    for value in expected.summary.value if description else ():
        value.metadata.summary_description = description
    values = (
        event_messages.scalar(tag, number, description),
        event_messages.histogram(tag, Histogram(*moments, limits, limits[::-1]), description),
    )
    assert Event.FromString(event_messages.event(step, time, values)) == expected


@pytest.mark.parametrize(("number", "stored"), [(1e39, inf), (-1e300, -inf), (inf, inf), (np.nan, np.nan), (1e-60, 0)])
def test_a_scalar_beyond_float32_and_a_name_beyond_unicode(number, stored):
    (value,) = Event.FromString(event_messages.event(0, 0, [event_messages.scalar("a\ud800", number)])).summary.value
    np.testing.assert_equal((value.tag, value.simple_value), ("a?", stored))
