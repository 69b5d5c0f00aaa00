"""Event files put together by hand, for what no real writer would write."""

import io

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

VERSION = Event(file_version="brain.Event:2")


def framed(*events):
    stream = io.BytesIO()
    for event in events:
        RecordWriter(stream).write(event if isinstance(event, bytes) else event.SerializeToString())
    return stream.getvalue()


def scalar(step, value, tag="loss"):
    return Event(step=step, wall_time=1000.0 + step, summary={"value": [{"tag": tag, "simple_value": value}]})


def write(directory, data, name="events.out.tfevents.1.test"):
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / name).open("ab") as file:
        file.write(data)
    return directory / name
