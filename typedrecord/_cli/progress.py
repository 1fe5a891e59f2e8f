"""A progress bar that follows how far into its files a command has read."""

from __future__ import annotations

import io
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input
from typedrecord._storage.objects import OpenFile

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE_SECONDS = 0.5


class Bar:
    """It appears once the work has taken a while, and starts over with each pass."""

    def __init__(self) -> None:
        self._total = 0
        self._due = time.monotonic() + PATIENCE_SECONDS
        self._display: Progress | None = None

    def watch(self, file: Input) -> Input:
        if not isinstance(file, LocalPath) or (size := file.size()) is None:
            return file
        before, self._total = self._total, self._total + size
        return _WatchedPath(file, lambda position: self._move(before + position))

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()

    def _move(self, position: int) -> None:
        if self._display is None and time.monotonic() >= self._due:
            self._display = self._start()
        if self._display is not None:
            self._display.update(self._display.task_ids[0], completed=position)

    def _start(self) -> Progress:
        from rich import progress
        from rich.console import Console

        display = progress.Progress(
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        display.add_task("", total=self._total)
        display.start()
        return display


class _WatchedPath(LocalPath):
    def __init__(self, file: LocalPath, on_read: Callable[[int], None]) -> None:
        super().__init__(file.name, file.path)
        self._on_read = on_read

    def open(self, offset: int = 0) -> OpenFile:
        file = _WatchedFile(io.FileIO(self.path), self.name, offset)
        file.on_read = self._on_read
        return file


class _WatchedFile(OpenFile):
    on_read: Callable[[int], None]

    def readinto(self, buffer: Any, /) -> int | None:
        count = super().readinto(buffer)
        self.on_read(self.tell())
        return count
