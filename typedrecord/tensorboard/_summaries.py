"""Each kind of value as a summary, and summaries as an event.

Where a kind has two forms, the older one is written: it is smaller, and every tool reads it.
Each `add_` function raises ValueError for a bad value, which `build_event` makes an EncodeError.
"""

from __future__ import annotations

import io
import math
import operator
import struct
import sys
import time
import wave
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, SupportsIndex

import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray

from typedrecord._errors import EncodeError
from typedrecord._extras import needs_extra
from typedrecord._faults import brief
from typedrecord._types.markers import OTHER_COLOUR_MODES
from typedrecord._wire.images.pixels import encode_image
from typedrecord._wire.numbers import to_array, to_float32, to_int64
from typedrecord._wire.protos.event_pb2 import Event
from typedrecord._wire.protos.summary_pb2 import DATA_CLASS_BLOB_SEQUENCE, Summary, SummaryMetadata
from typedrecord._wire.tensors import to_tensor_proto
from typedrecord.tensorboard._arrays import as_floats, as_numbers, is_torch_tensor
from typedrecord.tensorboard._histogram import Histogram

Channels = Literal["first", "last"] | None

PLAIN_NUMBERS = (float, int, Real, Decimal)  # The first two only make the check quick.
_FLOAT32 = struct.Struct("<f")
_MAX_IMAGE_CHANNELS = 4
_MAX_AUDIO_CHANNELS = 32  # The most that browsers promise to play.
_MAX_RATE = 2**24  # It is stored as a float32.

# Without this, TensorBoard's default loader serves a clip with no media type.
_WAV_METADATA = SummaryMetadata(
    plugin_data=SummaryMetadata.PluginData(plugin_name="audio", content=b"\x10\x0b"),  # WAV
    data_class=DATA_CLASS_BLOB_SEQUENCE,
)


def build_event(
    add: Callable[..., None], tag: str, step: SupportsIndex, wall_time: float | None, *what: Any
) -> bytes:
    try:
        event = _new_event(step, wall_time)
        add(event.summary, tag, *what)
    except (OverflowError, TypeError, ValueError) as error:
        raise EncodeError(str(error), field=tag if tag and isinstance(tag, str) else None) from None
    return event.SerializeToString()


def serialize(event: object) -> bytes:
    if not isinstance(event, Message) or event.DESCRIPTOR.name != "Event":
        raise EncodeError(f"expected an Event, not {type(event).__name__}")
    return event.SerializeToString()


def _new_event(step: SupportsIndex, wall_time: float | None) -> Event:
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
    try:
        packed = _FLOAT32.pack(_as_float32(value))
        return _new_event(step, wall_time).SerializeToString() + _up_to_scalar_value(tag) + packed
    except (OverflowError, TypeError, ValueError):  # The ordinary way words the error.
        return build_event(add_scalar, tag, step, wall_time, value)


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
    _add(summary, tag).image.CopyFrom(_to_image(image, channels))


def add_images(summary: Summary, tag: str, images: Iterable[Any], channels: Channels) -> None:
    if isinstance(images, bytes | bytearray) or is_pillow_image(images):
        raise ValueError("expected several images; write_image takes one")
    encoded = [_to_image(image, channels) for image in images]
    first = encoded[0] if encoded else Summary.Image()
    strings = [b"%d" % first.width, b"%d" % first.height]
    strings += [image.encoded_image_string for image in encoded]
    add_tensor(summary, tag, np.array(strings, object), "images")


def add_audio(summary: Summary, tag: str, samples: Any, rate: object, channels: Channels) -> None:
    """As a 16-bit WAV."""
    _check_channels(channels)
    hertz = float(rate) if isinstance(rate, Real) else 0.0
    if not (0 < hertz <= _MAX_RATE and hertz.is_integer()):
        raise ValueError(f"sample_rate must be a whole number of hertz, not {rate!r}")
    frames = as_numbers(samples)
    if frames.ndim == 1:
        frames = frames[:, np.newaxis]
    elif frames.ndim != 2:
        raise ValueError(f"audio has one axis, or two with channels, not shape {frames.shape}")
    elif channels == "first" or (channels is None and len(frames) < frames.shape[1]):
        frames = frames.T
    length, width = frames.shape
    if not 0 < width <= _MAX_AUDIO_CHANNELS:
        raise ValueError(f"audio has 1 to {_MAX_AUDIO_CHANNELS} channels, not {width}")
    if frames.dtype.kind == "f":
        frames = _quantize(frames, "samples", lowest=-1, scale=32767)
    elif frames.dtype.name != "int16":
        raise ValueError(f"audio samples are floats from -1 to 1, or int16, not {frames.dtype}")
    with wave.open(encoded := io.BytesIO(), "wb") as sound:
        sound.setparams((width, 2, int(hertz), length, "NONE", ""))
        sound.writeframes(frames.astype(np.int16).tobytes())
    value = _add(summary, tag)
    value.metadata.CopyFrom(_WAV_METADATA)
    audio = value.audio
    audio.sample_rate, audio.num_channels, audio.length_frames = hertz, width, length
    audio.encoded_audio_string, audio.content_type = encoded.getvalue(), "audio/wav"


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
    number: Any = value
    if not isinstance(value, PLAIN_NUMBERS):
        if (numbers := as_floats(value)).size != 1:
            raise ValueError(f"a scalar is one number, not an array of shape {numbers.shape}")
        number = numbers.item()
    try:
        return to_float32(number)
    except ValueError:
        raise ValueError("a scalar is stored as float32, and this one is too large") from None


def _to_image(image: Any, channels: Channels) -> Summary.Image:
    """Encode an array, tensor or Pillow image as PNG. Encoded bytes stay as they are."""
    _check_channels(channels)
    if isinstance(image, bytes | bytearray):
        return _measure(bytes(image))
    if is_pillow_image(image):
        channels = "last"
        if image.mode in ("P", "PA", *OTHER_COLOUR_MODES):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    pixels = as_numbers(image)
    if pixels.ndim == 3 and channels is None and len(pixels) <= _MAX_IMAGE_CHANNELS:
        # Where either end could be the channels, follow the custom of the image's library.
        is_first = pixels.shape[-1] > _MAX_IMAGE_CHANNELS or is_torch_tensor(image)
        channels = "first" if is_first else "last"
    if pixels.ndim == 3 and channels == "first":
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.dtype.kind in "bf":
        pixels = _quantize(pixels, "pixels", lowest=0, scale=255)
    png = encode_image(to_array(pixels, np.dtype(np.uint8)), "png")
    height, width, depth = np.atleast_3d(pixels).shape
    return Summary.Image(height=height, width=width, colorspace=depth, encoded_image_string=png)


def is_pillow_image(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def _check_channels(channels: Channels) -> None:
    if channels not in ("first", "last", None):
        raise ValueError(f"channels must be 'first', 'last' or None, not {channels!r}")


def _measure(encoded: bytes) -> Summary.Image:
    with needs_extra("image", "writing an image"):
        from PIL import Image

    try:
        with Image.open(io.BytesIO(encoded), formats=("PNG", "JPEG", "GIF")) as image:
            return Summary.Image(
                height=image.height,
                width=image.width,
                colorspace=3 if image.mode == "P" else len(image.getbands()),
                encoded_image_string=encoded,
            )
    except Image.DecompressionBombError as error:
        raise ValueError(str(error)) from None
    except OSError:
        raise ValueError(f"not a PNG, JPEG or GIF image; it starts {encoded[:16]!r}") from None


def _quantize(values: NDArray[Any], noun: str, *, lowest: int, scale: int) -> NDArray[np.float64]:
    """Scale to whole levels. The range is checked after rounding, which forgives 1.0000001."""
    with np.errstate(over="ignore"):
        levels = np.rint(values.astype(np.float64) * scale)
    if not ((levels >= lowest * scale) & (levels <= scale)).all():
        found = "NaN" if np.isnan(levels).any() else f"{values.min():g} to {values.max():g}"
        raise ValueError(
            f"float {noun} must be from {lowest} to 1, not {found}: scale or clip them"
        )
    return levels
