"""Each kind of value as a summary, and summaries as an event. Bad values raise ValueError.

Where a kind has two forms, the older one is written: it is smaller, and every tool reads it.
"""

from __future__ import annotations

import math
import operator
import struct
import time
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, SupportsIndex

import numpy as np

from typedrecord._faults import brief
from typedrecord._wire.numbers import to_float32, to_int64
from typedrecord._wire.protos.event_pb2 import Event
from typedrecord._wire.protos.summary_pb2 import DATA_CLASS_BLOB_SEQUENCE, Summary, SummaryMetadata
from typedrecord._wire.tensors import to_tensor_proto
from typedrecord.tensorboard._arrays import as_floats, as_numbers, is_torch_tensor
from typedrecord.tensorboard._histogram import Histogram
from typedrecord.tensorboard._media import Channels, is_pillow_image, to_audio, to_image

PLAIN_NUMBERS = (float, int, Real, Decimal)  # The first two only make the check quick.
_FLOAT32 = struct.Struct("<f")

# Without this, TensorBoard's default loader serves a clip with no media type.
_WAV_METADATA = SummaryMetadata(
    plugin_data=SummaryMetadata.PluginData(plugin_name="audio", content=b"\x10\x0b"),  # WAV
    data_class=DATA_CLASS_BLOB_SEQUENCE,
)


def new_event(step: SupportsIndex, wall_time: float | None) -> Event:
    try:
        step = to_int64(operator.index(step))
    except (TypeError, ValueError):
        raise ValueError(f"step must be an integer that fits int64, not {brief(step)}") from None
    if wall_time is None:
        wall_time = time.time()
    elif not hasattr(wall_time, "__float__") or not math.isfinite(wall_time):
        raise ValueError(f"wall_time must be seconds since the epoch, not {wall_time!r}")
    return Event(wall_time=float(wall_time), step=step)


def scalar_event(tag: str, step: SupportsIndex, wall_time: float | None, value: Any) -> bytes:
    """The commonest event, without building its summary again: joined messages are one message."""
    packed = _FLOAT32.pack(_as_float32(value))
    return new_event(step, wall_time).SerializeToString() + _up_to_scalar_value(tag) + packed


@lru_cache(maxsize=4096)
def _up_to_scalar_value(tag: str) -> bytes:
    event = Event()
    add_scalar(event.summary, tag, 0.0)
    return event.SerializeToString()[: -_FLOAT32.size]


def add_scalar(summary: Summary, tag: str, value: Any) -> None:
    _add(summary, tag).simple_value = _as_float32(value)


def add_histogram(summary: Summary, tag: str, values: Any) -> None:
    histogram = values
    if not isinstance(values, Histogram):
        histogram = Histogram()
        histogram.add(values)
    _add(summary, tag).histo.CopyFrom(histogram._to_proto())


def add_image(summary: Summary, tag: str, image: Any, channels: Channels = None) -> None:
    _add(summary, tag).image.CopyFrom(to_image(image, channels))


def add_images(summary: Summary, tag: str, images: Iterable[Any], channels: Channels) -> None:
    if isinstance(images, bytes | bytearray) or is_pillow_image(images):
        raise ValueError("expected several images; write_image takes one")
    encoded = [to_image(image, channels) for image in images]
    first = encoded[0] if encoded else Summary.Image()
    strings = [b"%d" % first.width, b"%d" % first.height]
    strings += [image.encoded_image_string for image in encoded]
    add_tensor(summary, tag, np.array(strings, object), "images")


def add_audio(summary: Summary, tag: str, samples: Any, rate: int, channels: Channels) -> None:
    value = _add(summary, tag)
    value.audio.CopyFrom(to_audio(samples, rate, channels))
    value.metadata.CopyFrom(_WAV_METADATA)


def add_text(summary: Summary, tag: str, text: str) -> None:
    if not isinstance(text, str):
        raise ValueError(f"text must be a str, not {type(text).__name__}")
    add_tensor(summary, tag, text, "text")


def add_tensor(summary: Summary, tag: str, tensor: Any, plugin: str) -> None:
    value = _add(summary, tag)
    if not is_torch_tensor(tensor) and np.asarray(tensor).dtype.kind in "OSUT":
        array = np.asarray(tensor, object)  # NumPy's own strings would drop trailing NULs.
    else:
        array = as_numbers(tensor)
        if isinstance(tensor, list | tuple) and array.dtype.kind == "f":
            for item in np.asarray(tensor, object).flat:
                if type(item) is int and float(item) != item:
                    raise ValueError(f"{item} would be rounded: give an array with a dtype")
    value.tensor.CopyFrom(to_tensor_proto(array))
    if plugin:
        value.metadata.plugin_data.plugin_name = plugin


def _add(summary: Summary, tag: str) -> Summary.Value:
    if not isinstance(tag, str) or not tag:
        raise ValueError(f"a tag must be a str that is not empty, not {brief(tag)}")
    return summary.value.add(tag=tag)


def _as_float32(value: Any) -> float:
    number: Any = value if isinstance(value, PLAIN_NUMBERS) else _only_number(value)
    try:
        return to_float32(number)
    except ValueError:
        raise ValueError("a scalar is stored as float32, and this one is too large") from None


def _only_number(value: Any) -> float:
    numbers = as_floats(value)
    if numbers.size != 1:
        raise ValueError(f"a scalar is one number, not an array of shape {numbers.shape}")
    return float(numbers.item())
