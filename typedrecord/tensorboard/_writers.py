"""`EventWriter` and `AsyncEventWriter`, which differ only in where they wait."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Generic, Self, SupportsFloat, SupportsIndex, TypeVar, cast

from google.protobuf.message import Message
from numpy.typing import ArrayLike
from pydantic import BaseModel

from typedrecord._storage.objects import BinaryWriter, is_file_object
from typedrecord._storage.sources import PathLike, StorageOptions, path_text
from typedrecord.tensorboard import _summaries as summaries
from typedrecord.tensorboard._event_file import EventFile
from typedrecord.tensorboard._metrics import add_metrics
from typedrecord.tensorboard._summaries import Channels, Histogram, build_event

# What a write returns: None, or something to await.
Done = TypeVar("Done")


class WriterMethods(ABC, Generic[Done]):
    def __init__(
        self, logdir: PathLike | BinaryWriter, *, storage_options: StorageOptions = None
    ) -> None:
        is_file = is_file_object(logdir, "write")
        target = cast(BinaryWriter, logdir) if is_file else os.path.join(path_text(logdir), "")
        self._start(EventFile(self, target, "", storage_options))

    @classmethod
    def from_prefix(
        cls, prefix: PathLike, suffix: str = "", *, storage_options: StorageOptions = None
    ) -> Self:
        """Write to ``{prefix}.out.tfevents.{seconds}.{host}.{pid}.{n}{suffix}``.

        A prefix that ends in a slash is a log directory. `storage_options` are passed to fsspec for
        a URL. Raises ValueError if the suffix has a slash or the name would start with a dot, and
        otherwise as the constructor does.
        """
        if os.path.basename(suffix) != suffix:
            raise ValueError(f"suffix is {suffix!r}; it cannot name a folder")
        if os.path.basename(start := path_text(prefix)).startswith("."):
            cause = "readers pass over a file whose name starts with a dot"
            raise ValueError(f"prefix is {start!r}; {cause}, so end a folder's name with a slash")
        writer = cls.__new__(cls)
        writer._start(EventFile(writer, start, suffix, storage_options))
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
        return self._write(summaries.scalar_event, tag, step, wall_time, value, slow=False)

    def write_text(
        self, tag: str, text: str, *, step: SupportsIndex, wall_time: float | None = None
    ) -> Done:
        """Write text, which TensorBoard shows as Markdown. Raises EncodeError unless it is text."""
        return self._write(build_event, summaries.add_text, tag, step, wall_time, text, slow=False)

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
        return self._write(build_event, summaries.add_histogram, tag, step, wall_time, values)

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
        return self._write(build_event, summaries.add_image, tag, step, wall_time, image, channels)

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
        return self._write(
            build_event, summaries.add_images, tag, step, wall_time, images, channels
        )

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
        sound = samples, sample_rate, channels
        return self._write(build_event, summaries.add_audio, tag, step, wall_time, *sound)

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
        return self._write(build_event, summaries.add_tensor, tag, step, wall_time, tensor, plugin)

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
        return self._write(build_event, add_metrics, prefix, step, wall_time, record)

    def write_event(self, event: Message) -> Done:
        """Write `event` as it is, whether its class is our `Event`, TensorFlow's or TensorBoard's.

        Raises EncodeError for anything else.
        """
        return self._write(summaries.serialize, event, slow=False)

    def _start(self, file: EventFile) -> None:
        self._file = file

    @abstractmethod
    def _write(self, build: Callable[..., bytes], *parts: Any, slow: bool = True) -> Done:
        """Append the payload that `build` returns. If `slow`, building it may take a while."""


class EventWriter(WriterMethods[None]):
    """Writes a new event file for TensorBoard. Threads can share a writer.

    Events reach the file within about a second, and when the program exits. Each write takes a
    `tag`, which is the name that TensorBoard shows, and a `step`, which is the value's place on the
    horizontal axis. Its `wall_time` is in seconds since the epoch, and is by default the present. A
    value that is refused raises EncodeError, writes nothing, and leaves the writer usable. An
    upload that fails loses nothing: its events are sent with the next one, and only `flush` and
    `close` raise.

    Args:
        logdir: a folder's path or URL, created if need be, or a binary file object, which the
            caller closes after the writer.
        storage_options: passed to fsspec for URLs.

    Raises:
        OSError: the file cannot be created; or, from any method, storing has failed.
        ValueError: from a write, if the writer is closed or was made in another process.
    """

    def flush(self) -> None:
        """Make every event so far readable. Raises OSError if storing fails."""
        self._file.flush()

    def close(self) -> None:
        """Flush and close. Closing again does nothing. Raises OSError if any event was lost."""
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self, file: EventFile) -> None:
        self._file = file
        self.flush()

    def _write(self, build: Callable[..., bytes], *parts: Any, slow: bool = True) -> None:
        if self._file.append(build(*parts)):
            self._file.flush(upload=False)


class AsyncEventWriter(WriterMethods[Coroutine[Any, Any, None]]):
    """`EventWriter` for asyncio: the same arguments, methods and errors, with each method awaited.

    I/O and the encoding of arrays happen in threads. The file is opened by ``async with``, or else
    by the first call. A cancelled write is stored whole or not at all.
    """

    async def flush(self) -> None:
        """Make every event so far readable. Raises OSError if storing fails."""
        await asyncio.to_thread(self._file.flush)

    async def close(self) -> None:
        """Flush and close. Closing again does nothing. Raises OSError if any event was lost."""
        await asyncio.to_thread(self._file.close)

    async def __aenter__(self) -> Self:
        await self.flush()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _write(self, build: Callable[..., bytes], *parts: Any, slow: bool = True) -> None:
        if self._file.append(await asyncio.to_thread(build, *parts) if slow else build(*parts)):
            await asyncio.to_thread(self._file.flush, upload=False)
