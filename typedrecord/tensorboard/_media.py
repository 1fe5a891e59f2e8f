"""Images and sound, from the forms that users hold to the ones that a browser plays."""

from __future__ import annotations

import io
import sys
import wave
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from typedrecord._extras import needs_extra
from typedrecord._types.markers import OTHER_COLOUR_MODES
from typedrecord._wire.images import encode_image
from typedrecord._wire.numbers import to_array
from typedrecord._wire.protos.summary_pb2 import Summary
from typedrecord.tensorboard._arrays import as_numbers, is_torch_tensor

Channels = Literal["first", "last"] | None

_MAX_IMAGE_CHANNELS = 4
_MAX_AUDIO_CHANNELS = 32  # The most that browsers promise to play.
_MAX_RATE = 2**24  # It is stored as a float32.


def to_image(image: Any, channels: Channels) -> Summary.Image:
    """Encode an array, tensor or Pillow image as PNG. Encoded bytes stay as they are."""
    _check_channels(channels)
    if isinstance(image, bytes | bytearray):
        return _measure(bytes(image))
    if is_pillow_image(image):
        image, channels = _in_plain_colours(image), "last"
    pixels = as_numbers(image)
    if pixels.ndim == 3 and (channels or _guess_channels(image, pixels.shape)) == "first":
        pixels = np.moveaxis(pixels, 0, -1)
    png = encode_image(_to_uint8(pixels), "png")
    height, width, depth = np.atleast_3d(pixels).shape
    return Summary.Image(height=height, width=width, colorspace=depth, encoded_image_string=png)


def to_audio(samples: Any, sample_rate: object, channels: Channels) -> Summary.Audio:
    """Encode samples as 16-bit WAV."""
    _check_channels(channels)
    rate = float(sample_rate) if isinstance(sample_rate, Real) else 0.0
    if not (0 < rate <= _MAX_RATE and rate.is_integer()):
        raise ValueError(f"sample_rate must be a whole number of hertz, not {sample_rate!r}")
    frames = _to_frames(as_numbers(samples), channels)
    encoded = io.BytesIO()
    with wave.open(encoded, "wb") as sound:
        sound.setnchannels(frames.shape[1])
        sound.setsampwidth(frames.itemsize)
        sound.setframerate(rate)
        sound.writeframes(frames.tobytes())
    return Summary.Audio(
        sample_rate=rate,
        num_channels=frames.shape[1],
        length_frames=len(frames),
        encoded_audio_string=encoded.getvalue(),
        content_type="audio/wav",
    )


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


def _in_plain_colours(image: Any) -> Any:
    if image.mode in ("P", "PA", *OTHER_COLOUR_MODES):
        return image.convert("RGBA" if image.has_transparency_data else "RGB")
    return image


def _guess_channels(image: object, shape: tuple[int, ...]) -> Channels:
    if shape[0] > _MAX_IMAGE_CHANNELS:
        return "last"
    # Where either end could be the channels, follow the custom of the image's library.
    return "first" if shape[-1] > _MAX_IMAGE_CHANNELS or is_torch_tensor(image) else "last"


def _to_uint8(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    if pixels.dtype.kind in "bf":
        pixels = _quantize(pixels, "pixels", lowest=0, scale=255)
    return to_array(pixels, np.dtype(np.uint8))


def _to_frames(samples: NDArray[Any], channels: Channels) -> NDArray[np.int16]:
    if samples.ndim == 1:
        samples = samples[:, np.newaxis]
    elif samples.ndim != 2:
        raise ValueError(f"audio has one axis, or two with channels, not shape {samples.shape}")
    elif channels == "first" or (channels is None and len(samples) < samples.shape[1]):
        samples = samples.T
    if not 0 < samples.shape[1] <= _MAX_AUDIO_CHANNELS:
        raise ValueError(f"audio has 1 to {_MAX_AUDIO_CHANNELS} channels, not {samples.shape[1]}")
    if samples.dtype.kind == "f":
        samples = _quantize(samples, "samples", lowest=-1, scale=32767)
    elif samples.dtype.name != "int16":
        raise ValueError(f"audio samples are floats from -1 to 1, or int16, not {samples.dtype}")
    return samples.astype(np.int16)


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
