"""`Reader`, `Writer` and `Dataset` for asyncio. Files are read and written off the event loop."""

from typedrecord.aio._reader import Dataset, Reader
from typedrecord.aio._writer import Writer

__all__ = ["Dataset", "Reader", "Writer"]
