"""Each kind of value as a summary, and summaries as an event.

Where a kind has two forms, the older one is written: it is smaller, and every tool reads it.
Each `add_` function raises ValueError for a bad value, which `build_event` makes an EncodeError.
"""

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
from numpy.typing import ArrayLike, NDArray
from pydantic_core import CoreSchema, core_schema

from typedrecord._errors import EncodeError
from typedrecord._extras import needs_extra
from typedrecord._faults import brief
from typedrecord._types.markers import OTHER_COLOUR_MODES
from typedrecord._wire.images import encode_image
from typedrecord._wire.numbers import to_array, to_float32, to_int64, to_numbers
from typedrecord._wire.protos.event_pb2 import (
    DATA_CLASS_BLOB_SEQUENCE,
    Event,
    HistogramProto,
    Summary,
)
from typedrecord._wire.tensors import to_tensor_proto

Channels = Literal["first", "last"] | None

PLAIN_NUMBERS = (float, int, Real, Decimal)  # The first two only make the check quick.
_FLOAT32 = struct.Struct("<f")
_MAX_IMAGE_CHANNELS = 4
_MAX_AUDIO_CHANNELS = 32  # The most that browsers promise to play.
_MAX_RATE = 2**24  # It is stored as a float32.

# Repeated multiplication, unlike a power, rounds exactly as TensorFlow does. It stops below 1e20.
_POSITIVE_LIMITS = np.cumprod([1e-12, *[1.1] * 773])
_TENSORFLOW_LIMITS = np.concatenate([-_POSITIVE_LIMITS[::-1], [0.0], _POSITIVE_LIMITS])


class Histogram:
    """Counts values piece by piece, without keeping them. Give it to `write_histogram`.

    `limits` are the edges between buckets, in rising order; a value on an edge belongs to the
    bucket above it. The first and last buckets are open-ended, so every value is counted. The
    default is TensorFlow's: 0, and steps of 10% from 1e-12 to 1e20 on each side of it.

    Raises ValueError if the limits are not finite and strictly rising.

    Attributes:
        count: how many values were added.
        min, max: the least and greatest of them; infinite while there are none.
        sum, sum_squares: their total, and the total of their squares.
    """

    def __init__(self, limits: ArrayLike | None = None) -> None:
        self._limits = edges = _TENSORFLOW_LIMITS if limits is None else _as_floats(limits).copy()
        is_list = edges.ndim == 1 and len(edges) and np.isfinite(edges).all()
        if not (is_list and (edges[1:] > edges[:-1]).all()):
            raise ValueError("limits must be finite and strictly rising, such as [0, 0.5, 1]")
        self._counts = np.zeros(len(edges) + 1, np.int64)
        self.count, self.sum, self.sum_squares = 0, 0.0, 0.0
        self.min, self.max = math.inf, -math.inf

    def add(self, values: ArrayLike) -> None:
        """Count `values`: a number, or an array or tensor of any shape.

        Raises ValueError, and counts nothing, if any value is not a finite number.
        """
        ordered = np.sort(_as_floats(values), axis=None)
        if not len(ordered):
            return
        least, greatest = float(ordered[0]), float(ordered[-1])  # NaN sorts last.
        if not (math.isfinite(least) and math.isfinite(greatest)):
            raise ValueError(
                f"a histogram needs finite values, but of these {len(ordered):,}, "
                f"{np.isnan(ordered).sum():,} are NaN and {np.isinf(ordered).sum():,} infinite"
            )
        below_each_limit = np.searchsorted(ordered, self._limits)
        self._counts += np.diff(below_each_limit, prepend=0, append=len(ordered))
        self.count += len(ordered)
        self.min, self.max = min(self.min, least), max(self.max, greatest)
        with np.errstate(all="ignore"):
            self.sum += float(ordered.sum())
            self.sum_squares += float(np.square(ordered).sum())

    @property
    def buckets(self) -> NDArray[np.float64]:
        """Rows of (left edge, right edge, count), as `EventReader.histograms` would return."""
        return buckets_of(self._to_proto())

    def __repr__(self) -> str:
        span = f" from {self.min:g} to {self.max:g}" if self.count else ""
        return f"<Histogram of {self.count:,} values{span}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        return core_schema.is_instance_schema(cls)

    def _to_proto(self) -> HistogramProto:
        # A run of empty buckets is stored as one, and not at all at either end: TensorBoard's
        # default loader would draw those backwards.
        filled = np.flatnonzero(self._counts)
        kept = np.union1d(filled, filled[1:] - 1)
        return HistogramProto(
            min=self.min if self.count else 0,
            max=self.max if self.count else 0,
            num=self.count,
            sum=self.sum,
            sum_squares=self.sum_squares,
            bucket_limit=np.append(self._limits, sys.float_info.max)[kept].tolist(),
            bucket=self._counts[kept].tolist(),
        )


def buckets_of(proto: HistogramProto) -> NDArray[np.float64]:
    """Rows of (left, right, count) as TensorBoard draws them: from the minimum to the maximum."""
    limits, counts = np.array(proto.bucket_limit[:]), np.array(proto.bucket[:])
    filled = np.flatnonzero(counts > 0)
    if not len(filled):
        return np.empty((0, 3))
    first, last = filled[0], filled[-1]
    if len(limits) < last:
        raise ValueError(f"the histogram has {len(counts)} buckets but {len(limits)} limits")
    edges = np.concatenate([[proto.min], limits[first:last], [proto.max]])
    return np.column_stack([edges[:-1], edges[1:], counts[first : last + 1]])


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
    _add(summary, tag, simple_value=_as_float32(value))


def add_histogram(summary: Summary, tag: str, values: Any) -> None:
    histogram = values
    if not isinstance(values, Histogram):
        histogram = Histogram()
        histogram.add(values)
    _add(summary, tag, histo=histogram._to_proto())


def add_image(summary: Summary, tag: str, image: Any, channels: Channels = None) -> None:
    _add(summary, tag, image=_to_image(image, channels))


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
    audio = Summary.Audio(sample_rate=hertz, num_channels=width, length_frames=length)
    audio.encoded_audio_string, audio.content_type = encoded.getvalue(), "audio/wav"
    # Without this, TensorBoard's default loader serves the clip with no media type.
    plugin = {"plugin_name": "audio", "content": b"\x10\x0b"}  # WAV
    metadata = {"plugin_data": plugin, "data_class": DATA_CLASS_BLOB_SEQUENCE}
    _add(summary, tag, audio=audio, metadata=metadata)


def add_text(summary: Summary, tag: str, text: str) -> None:
    if not isinstance(text, str):
        raise ValueError(f"text must be a str, not {type(text).__name__}")
    add_tensor(summary, tag, text, "text")


def add_tensor(summary: Summary, tag: str, tensor: Any, plugin: str) -> None:
    if not _is_torch_tensor(tensor) and np.asarray(tensor).dtype.kind in "OSUT":
        array = np.asarray(tensor, object)  # NumPy's own strings would drop trailing NULs.
    else:
        array = as_numbers(tensor)
        if isinstance(tensor, list | tuple) and array.dtype.kind == "f":
            for item in np.asarray(tensor, object).flat:
                if type(item) is int and float(item) != item:
                    raise ValueError(f"{item} would be rounded: give an array with a dtype")
    metadata = {"plugin_data": {"plugin_name": plugin}} if plugin else None
    _add(summary, tag, tensor=to_tensor_proto(array), metadata=metadata)


def _add(summary: Summary, tag: str, **fields: Any) -> None:
    if not isinstance(tag, str) or not tag:
        raise ValueError(f"a tag must be a str that is not empty, not {brief(tag)}")
    summary.value.add(tag=tag, **fields)


def _is_torch_tensor(value: object) -> bool:
    return hasattr(value, "detach") and hasattr(value, "cpu")


def as_numbers(value: Any) -> NDArray[Any]:
    """An array in the value's own dtype. Raises ValueError unless it holds numbers."""
    value = value.detach().cpu() if _is_torch_tensor(value) else value
    return to_numbers(value, np.dtype(np.float64))


def _as_floats(value: Any) -> NDArray[np.float64]:
    return to_array(as_numbers(value), np.dtype(np.float64))


def _as_float32(value: Any) -> float:
    if not isinstance(value, PLAIN_NUMBERS):
        if (numbers := _as_floats(value)).size != 1:
            raise ValueError(f"a scalar is one number, not an array of shape {numbers.shape}")
        value = numbers.item()
    try:
        return to_float32(value)
    except ValueError:
        raise ValueError("a scalar is stored as float32, and this one is too large") from None


def _to_image(image: Any, channels: Channels) -> Summary.Image:
    """Encode an array, tensor or Pillow image as PNG. Encoded bytes stay as they are."""
    _check_channels(channels)
    if isinstance(image, bytes | bytearray):
        height, width, depth = _measure(file := bytes(image))
    else:
        file = encode_image(pixels := _pixels_of(image, channels), "png")
        height, width, depth = np.atleast_3d(pixels).shape
    return Summary.Image(height=height, width=width, colorspace=depth, encoded_image_string=file)


def _pixels_of(image: Any, channels: Channels) -> NDArray[np.uint8]:
    if is_pillow_image(image):
        channels = "last"
        if image.mode in ("P", "PA", *OTHER_COLOUR_MODES):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    pixels = as_numbers(image)
    if pixels.ndim == 3 and channels is None and len(pixels) <= _MAX_IMAGE_CHANNELS:
        # Where either end could be the channels, follow the custom of the image's library.
        is_first = pixels.shape[-1] > _MAX_IMAGE_CHANNELS or _is_torch_tensor(image)
        channels = "first" if is_first else "last"
    if pixels.ndim == 3 and channels == "first":
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.dtype.kind in "bf":
        pixels = _quantize(pixels, "pixels", lowest=0, scale=255)
    return to_array(pixels, np.dtype(np.uint8))


def is_pillow_image(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def _check_channels(channels: Channels) -> None:
    if channels not in ("first", "last", None):
        raise ValueError(f"channels must be 'first', 'last' or None, not {channels!r}")


def _measure(encoded: bytes) -> tuple[int, ...]:
    with needs_extra("image", "writing an image"):
        from PIL import Image

    try:
        with Image.open(io.BytesIO(encoded), formats=("PNG", "JPEG", "GIF")) as image:
            return image.height, image.width, 3 if image.mode == "P" else len(image.getbands())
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
