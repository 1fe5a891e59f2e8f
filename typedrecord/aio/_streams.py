"""Asyncio streams, made to look like the files that the sync code reads and writes."""

from __future__ import annotations

import inspect
import io
from collections.abc import Awaitable
from typing import Any, Protocol

from typedrecord._storage.objects import name_of
from typedrecord._wire.frames.scanner import CHUNK_BYTES


class AsyncReadable(Protocol):
    def read(self, size: int, /) -> Awaitable[bytes]: ...


class Inbox:
    """A non-blocking file: it has no bytes until `fill` fetches some from the stream."""

    def __init__(self, stream: Any) -> None:
        self.name = name_of(stream)
        self._stream = stream
        self._chunk: io.BytesIO = io.BytesIO()
        self._has_ended = False

    async def fill(self) -> None:
        data = await self._stream.read(CHUNK_BYTES)
        self._chunk, self._has_ended = io.BytesIO(data), not data

    def read(self, size: int, /) -> bytes | None:
        return self._chunk.read(size) or (b"" if self._has_ended else None)


class Outbox(io.BytesIO):
    """A file that holds what is written until `send` passes it to the stream."""

    def __init__(self, stream: Any) -> None:
        super().__init__()
        self.name = name_of(stream)
        self._stream = stream

    async def send(self, *, flush: bool) -> None:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        if data:
            await self._call("write", data)
            await self._call("drain")
        if flush:
            await self._call("flush")

    async def _call(self, method: str, *arguments: object) -> None:
        if hasattr(self._stream, method):
            result = getattr(self._stream, method)(*arguments)
            if inspect.isawaitable(result):
                await result
