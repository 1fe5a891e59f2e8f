"""The methods that the sync and async writers share."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, Self, SupportsFloat, SupportsIndex, TypeVar, cast

from google.protobuf.message import Message
from numpy.typing import ArrayLike
from pydantic import BaseModel

from typedrecord._errors import EncodeError
from typedrecord._files.outputs import Destination
from typedrecord._storage.objects import BinaryWriter, is_file_object
from typedrecord._storage.sources import PathLike, StorageOptions, path_text
from typedrecord.tensorboard import _summaries as summaries
from typedrecord.tensorboard._event_file import EventFile
from typedrecord.tensorboard._histogram import Histogram
from typedrecord.tensorboard._media import Channels
from typedrecord.tensorboard._metrics import add_metrics
from typedrecord.tensorboard._naming import claim_name

# What a write returns: None, or something to await.
Done = TypeVar("Done")

_BAD_VALUE = (OverflowError, TypeError, ValueError)


class WriterMethods(ABC, Generic[Done]):
    def __init__(
        self, logdir: PathLike | BinaryWriter, *, storage_options: StorageOptions = None
    ) -> None:
        if is_file_object(logdir, "write"):
            self._start(lambda: cast(BinaryWriter, logdir), storage_options)
        else:
            prefix = os.path.join(path_text(logdir), "")
            self._start(partial(claim_name, prefix, "", storage_options), storage_options)

    @classmethod
    def from_prefix(
        cls, prefix: PathLike, suffix: str = "", *, storage_options: StorageOptions = None
    ) -> Self:
        """Write to ``{prefix}.out.tfevents.{seconds}.{host}.{pid}.{n}{suffix}``.

        A prefix that ends in a slash is a log directory. `storage_options` are passed to fsspec for
        a URL. Raises ValueError if the suffix has a slash, and otherwise as the constructor does.
        """
        if os.path.basename(suffix) != suffix:
            raise ValueError(f"suffix is {suffix!r}; it cannot name a folder")
        writer = cls.__new__(cls)
        claim = partial(claim_name, path_text(prefix), suffix, storage_options)
        writer._start(claim, storage_options)
        return writer

    @property
    def path(self) -> str | None:
        """The event file's path or URL. None for a file object, or before the file is opened."""
        return self._file.path

    def write_scalar(
        self, tag: str, value: SupportsFloat, *, step: SupportsIndex, wall_time: float | None = None
    ) -> Done:
        """Write a number, or an array or tensor that holds one, as float32.

        Raises EncodeError for anything else, or for a finite value too large for float32.
        """
        return self._write(partial(_build_scalar, tag, step, wall_time, value), slow=False)

    def write_text(
        self, tag: str, text: str, *, step: SupportsIndex, wall_time: float | None = None
    ) -> Done:
        """Write text, which TensorBoard shows as Markdown. Raises EncodeError unless it is text."""
        build = partial(_build, summaries.add_text, tag, step, wall_time, text)
        return self._write(build, slow=False)

    def write_histogram(
        self,
        tag: str,
        values: ArrayLike | Histogram,
        *,
        step: SupportsIndex,
        wall_time: float | None = None,
    ) -> Done:
        """Write the distribution of `values`: an array or tensor of any shape, or a `Histogram`.

        Raises EncodeError if any value is not a finite number.
        """
        return self._write(partial(_build, summaries.add_histogram, tag, step, wall_time, values))

    def write_image(
        self,
        tag: str,
        image: object,
        *,
        step: SupportsIndex,
        wall_time: float | None = None,
        channels: Channels = None,
    ) -> Done:
        """Write an array, a torch tensor, a Pillow image, or the bytes of a PNG, JPEG or GIF.

        Pixels are integers from 0 to 255 or floats from 0 to 1, in 1 to 4 channels: grey, grey
        with alpha, RGB or RGBA. `channels` is "first" or "last". By default the shape decides, and
        where both would fit, it is first for a torch tensor and last for an array. Needs Pillow.

        Raises EncodeError for any other shape, or a value out of range.
        """
        build = partial(_build, summaries.add_image, tag, step, wall_time, image, channels)
        return self._write(build)

    def write_images(
        self,
        tag: str,
        images: Iterable[object],
        *,
        step: SupportsIndex,
        wall_time: float | None = None,
        channels: Channels = None,
    ) -> Done:
        """Write a batch or list of images under one tag. Each is as for `write_image`.

        `channels` applies to each image. Raises EncodeError if any of them is refused.
        """
        build = partial(_build, summaries.add_images, tag, step, wall_time, images, channels)
        return self._write(build)

    def write_audio(
        self,
        tag: str,
        samples: ArrayLike,
        *,
        sample_rate: int,
        step: SupportsIndex,
        wall_time: float | None = None,
        channels: Channels = None,
    ) -> Done:
        """Write floats from -1 to 1, or int16 samples, as a 16-bit WAV.

        `sample_rate` is the number of samples in a second. With two axes, `channels` is "first" or
        "last"; by default it is the shorter one. Raises EncodeError for any other shape or dtype,
        or a value out of range.
        """
        add = summaries.add_audio
        return self._write(
            partial(_build, add, tag, step, wall_time, samples, sample_rate, channels)
        )

    def write_tensor(
        self,
        tag: str,
        tensor: ArrayLike,
        *,
        step: SupportsIndex,
        wall_time: float | None = None,
        plugin: str = "",
    ) -> Done:
        """Write an array of numbers or strings exactly, with its dtype and shape.

        TensorBoard shows it only if `plugin` names a dashboard, such as "text" for a table.
        Raises EncodeError if it is ragged, or if a tensor cannot hold its dtype.
        """
        build = partial(_build, summaries.add_tensor, tag, step, wall_time, tensor, plugin)
        return self._write(build)

    def write_record(
        self,
        record: BaseModel,
        *,
        step: SupportsIndex,
        wall_time: float | None = None,
        prefix: str = "",
    ) -> Done:
        """Write each field of `record`, a pydantic model, under its own tag, as one event.

        The tag is the field's `Key`, alias or name, joined with "/" to `prefix` and to the tags of
        enclosing models and dicts. A number is a scalar and a str is text. A `Histogram`, an array
        or a list of numbers is a histogram. Bytes, or an array marked `Image`, is an image. None is
        left out.

        Raises EncodeError if any field is refused, or if two have the same tag.
        """
        return self._write(partial(_build, add_metrics, prefix, step, wall_time, record))

    def write_event(self, event: Message) -> Done:
        """Write `event` as it is, whether its class is our `Event`, TensorFlow's or TensorBoard's.

        Raises EncodeError for anything else.
        """
        return self._write(partial(_serialize, event), slow=False)

    def _start(self, claim: Callable[[], Destination], storage_options: StorageOptions) -> None:
        self._file = EventFile(self, claim, storage_options)

    @abstractmethod
    def _write(self, build: Callable[[], bytes], slow: bool = True) -> Done:
        """Append the payload that `build` returns. If `slow`, building it may take a while."""


def _build(
    add: Callable[..., None], tag: str, step: SupportsIndex, wall_time: float | None, *what: Any
) -> bytes:
    try:
        event = summaries.new_event(step, wall_time)
        add(event.summary, tag, *what)
    except _BAD_VALUE as error:
        raise _refusal(tag, error) from None
    return event.SerializeToString()


def _build_scalar(tag: str, step: SupportsIndex, wall_time: float | None, value: object) -> bytes:
    try:
        return summaries.scalar_event(tag, step, wall_time, value)
    except _BAD_VALUE as error:
        raise _refusal(tag, error) from None


def _refusal(tag: object, error: Exception) -> EncodeError:
    return EncodeError(str(error), field=tag if tag and isinstance(tag, str) else None)


def _serialize(event: object) -> bytes:
    if not isinstance(event, Message) or event.DESCRIPTOR.name != "Event":
        raise EncodeError(f"expected an Event, not {type(event).__name__}")
    return event.SerializeToString()
