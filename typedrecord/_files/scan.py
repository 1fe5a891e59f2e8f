"""Drives the frame scanner over one stream, inflating it if need be."""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from typedrecord._errors import CorruptRecordError, E, locate
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._storage.locations import Input
from typedrecord._wire.frames.compression import (
    Compression,
    Inflater,
    Readable,
    Reopen,
    confirm,
    detect,
    emptied,
    named_compression,
)
from typedrecord._wire.frames.frame import HEADER_BYTES, declared_length
from typedrecord._wire.frames.lookalikes import TELLING_BYTES
from typedrecord._wire.frames.scanner import Damage, FrameRun, FrameScanner
from typedrecord._wire.payloads import Payloads

# None says that a non-blocking stream has no bytes yet. Ask again when it may have some.
Events = Generator[FrameRun | Damage | None, None, None]


@dataclass(frozen=True)
class ScanOptions:
    compression: Compression | Literal["auto"] = "auto"
    check_payloads: bool = True
    recover: bool = False
    """Whether to go on after damage. Otherwise the first `Damage` is the last event."""
    max_record_bytes: int = MAX_RECORD_BYTES
    keeps_runs: bool = False
    """Whether a run stays valid after the next event, at the price of a buffer for each chunk."""

    @property
    def may_be_plain(self) -> bool:
        return self.compression in ("auto", "none")


@dataclass(frozen=True, slots=True, kw_only=True)
class _MixedRun(FrameRun):
    locator: Callable[[Any, int], object]

    def locate(self, error: E, row: int) -> E:
        self.locator(error, self.records[row])
        return error


def mixed_run(payloads: Payloads, locator: Callable[[Any, int], object]) -> FrameRun:
    """A run of records from anywhere. `locator` gives an error the place of the one in a row."""
    return _MixedRun(payloads, None, range(len(payloads)), 0, locator=locator)


def count_records(events: Events) -> int:
    """Raises the first fault."""
    count = 0
    for event in events:
        if isinstance(event, Damage):
            raise event.error
        count += len(event or ())
    return count


def scan_input(file: Input, options: ScanOptions, offset: int = 0, record: int = 0) -> Events:
    """A whole file, or a plain one from a later frame. It is open only while the scan lasts."""
    if offset:
        with file.reading(offset) as stream:
            yield from scan_plain(stream, file.name, options, offset=offset, record=record)
        return
    with ExitStack() as opened:

        def open_again() -> Readable:
            opened.close()
            stream: Readable = opened.enter_context(file.reading())
            return stream

        reopen = open_again if file.can_reread() else None
        is_empty = yield from scan_stream(open_again(), file.name, options, reopen)
    if is_empty and options.compression != "none" and named_compression(file.base_name) != "none":
        yield Damage(emptied(file.name))


def scan_stream(
    stream: Readable, name: str, options: ScanOptions, reopen: Reopen | None = None
) -> Generator[FrameRun | Damage | None, None, bool]:
    """The runs and faults of a whole stream. Returns whether it had no bytes at all."""
    try:
        if not (head := (yield from _read_head(stream))):
            return True
        compression = confirm(head, options.compression)
    except CorruptRecordError as error:
        yield Damage(locate(error, name, 0, 0))
        return False
    if compression != "none":
        stream, head = Inflater(stream, head, compression, reopen), b""
    # A run costs threads a buffer and a task, however short it is. A pipe must not be waited for.
    fills_chunks = options.keeps_runs and reopen is not None
    yield from scan_plain(stream, name, options, head=head, fills_chunks=fills_chunks)
    return False


def _read_head(stream: Readable) -> Generator[None, None, bytes]:
    buffer = memoryview(bytearray(TELLING_BYTES))
    held = 0
    # A pipe may send one small record and then wait, so ask for no more than is needed.
    while held < TELLING_BYTES and declared_length(buffer[: min(held, HEADER_BYTES)]) is None:
        count = stream.readinto(buffer[held:])
        if count is None:
            yield None
        elif count == 0:
            break
        held += count or 0
        if held >= HEADER_BYTES and detect(bytes(buffer[:held])) != "none":
            break
    return bytes(buffer[:held])


def scan_plain(
    stream: Readable,
    name: str,
    options: ScanOptions,
    *,
    head: bytes = b"",
    offset: int = 0,
    record: int = 0,
    fills_chunks: bool = False,
) -> Events:
    """`scan_stream` for uncompressed bytes, where `head` and then `stream` start at a frame."""
    scanner = FrameScanner(
        name,
        max_record_bytes=options.max_record_bytes,
        check_payloads=options.check_payloads,
        recover=options.recover,
        keeps_runs=options.keeps_runs,
        offset=offset,
        record=record,
    )
    scanner.space()[: len(head)] = head
    scanner.feed(len(head))
    yield from scanner.events()
    while not scanner.done:
        try:
            count = stream.readinto(space := scanner.space())
            while fills_chunks and count and count < len(space):
                scanner.feed(count)
                count = stream.readinto(space := space[count:])
        except CorruptRecordError as error:
            scanner.finish(error)
        except Exception:
            yield from scanner.events()  # The records that came before the failure.
            raise
        else:
            if count is None:
                yield None
            elif count:
                scanner.feed(count)
            else:
                scanner.finish()
        yield from scanner.events()
