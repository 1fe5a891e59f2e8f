"""Work that a cancelled caller must not cut short."""

import asyncio
from collections.abc import Awaitable
from typing import Any


class Lane:
    """Holds at most one job, which runs on if its waiter is cancelled, for the next to collect."""

    def __init__(self) -> None:
        self._job: asyncio.Future[Any] | None = None

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def start(self, work: Awaitable[object]) -> None:
        """Call this only on an idle lane: right after `settle`, with no await between."""
        self._job = asyncio.ensure_future(work)

    async def settle(self) -> None:
        """Wait until the lane is idle. One waiter gets the job's exception."""
        while (job := self._job) is not None:
            if not job.done():
                await asyncio.wait([job])
            if self._job is job:
                self._job = None
                job.result()

    def cancel(self) -> None:
        job, self._job = self._job, None
        if job is not None:
            job.cancel()
