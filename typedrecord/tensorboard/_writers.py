"""`EventWriter` and `AsyncEventWriter`, which differ only in where they wait."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Self

from typedrecord._files.outputs import Destination
from typedrecord._storage.sources import StorageOptions
from typedrecord.tensorboard._methods import WriterMethods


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

    def _start(self, claim: Callable[[], Destination], storage_options: StorageOptions) -> None:
        super()._start(claim, storage_options)
        self.flush()

    def _write(self, build: Callable[[], bytes], slow: bool = True) -> None:
        if self._file.append(build()):
            self._file.empty_queue()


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

    async def _write(self, build: Callable[[], bytes], slow: bool = True) -> None:
        if self._file.append(await asyncio.to_thread(build) if slow else build()):
            await asyncio.to_thread(self._file.empty_queue)
