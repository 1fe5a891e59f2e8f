"""What all writers share: packing records, and ending well however the program does."""

from __future__ import annotations

import functools
import logging
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Generic, Self, TypeVar

from typedrecord._batches.inputs import Columns
from typedrecord._batches.writing import BatchEncoder, batch_encoder
from typedrecord._errors import EncodeError, describe, locate, printable
from typedrecord._files.outputs import Output
from typedrecord._options import positive
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import stream_codec
from typedrecord._wire.payloads import Payloads

T = TypeVar("T")

_log = logging.getLogger("typedrecord")


class Packer(Generic[T]):
    """Turns records into payloads that a reader with the same limit accepts."""

    def __init__(self, schema: Any, max_record_bytes: int) -> None:
        self.max_record_bytes = positive("max_record_bytes", max_record_bytes)
        self.codec: Codec[T] = stream_codec(schema, self.max_record_bytes)

    def pack(self, record: T, path: str, number: int) -> bytes:
        try:
            payload = self.codec.pack(record)
            if len(payload) > self.max_record_bytes:
                raise self._too_large(payload)
        except EncodeError as error:
            locate(error, path, number, None)
            raise
        return payload

    def pack_batch(self, batch: Columns, path: str) -> list[bytes]:
        runs = self.encode_batch(batch, path)
        return [bytes(run[row]) for run in runs for row in range(len(run))]

    def encode_batch(self, batch: Columns, path: str) -> list[Payloads]:
        try:
            runs, first = self._batch_encoder.encode(batch), 0
            for run in runs:
                if len(run.buffer) > self.max_record_bytes:
                    too_large = run.ends - run.starts > self.max_record_bytes
                    if too_large[row := int(too_large.argmax())]:
                        raise locate(self._too_large(run[row]), path, first + row, None)
                first += len(run)
        except EncodeError as error:
            error.path = path
            raise
        return runs

    @functools.cached_property
    def _batch_encoder(self) -> BatchEncoder:
        return batch_encoder(self.codec)

    def _too_large(self, payload: bytes | memoryview) -> EncodeError:
        return EncodeError(
            f"the record takes {len(payload):,} bytes, more than max_record_bytes "
            f"({self.max_record_bytes:,})"
        )


class BaseWriter(Generic[T]):
    def __init__(self, packer: Packer[T], output: Output) -> None:
        self._packer = packer
        self._output = output
        self._lock = threading.RLock()
        self._is_open = True
        self._failure: BaseException | None = None
        self._finalizer = weakref.finalize(self, _rescue, output)
        self._is_inherited = False
        _writers.add(self)

    def write(self, record: T) -> None:
        """Write one record.

        Raises EncodeError if it is refused, which writes nothing and leaves the writer usable;
        OSError if storing fails, which ends the writer; and ValueError once it is closed, or in a
        forked child.
        """
        output = self._output
        payload = self._packer.pack(record, output.name, output.records)
        with self._lock:  # This is `_store`, spelled out because it runs once a record.
            if not self._is_open:
                raise self._not_open()
            try:
                output.add(payload)
            except BaseException as error:
                self._fail(error)
                raise

    def write_sample(self, sample: T) -> None:
        """Write `sample` as `write` does, for code that is built around pack functions."""
        self.write(sample)

    def write_many(self, records: Iterable[T]) -> None:
        """Write each of `records` in turn.

        Raises as `write` does, and the records before the one that failed stay written.
        """
        for record in records:
            self.write(record)

    def write_batch(self, batch: Columns) -> None:
        """Write columns as records.

        `batch` is a `Batch`, a mapping of paths to columns, a data frame, or anything that has
        `__arrow_c_stream__`.

        Raises as `write` does. If a row is refused none is written, and the error's `record` is
        that row. Raises SchemaError unless the schema is a model.
        """
        runs = self._packer.encode_batch(batch, self._output.name)

        def add_all() -> None:
            for run in runs:
                self._output.add_many(run)

        self._store(add_all)

    def flush(self) -> None:
        """Store the records so far. In live and append modes readers then see them.

        Raises OSError if storing fails, and ValueError once the writer is closed.
        """
        self._store(self._output.flush)

    def close(self) -> None:
        """Finish and publish. Closing again does nothing.

        Raises OSError if that fails, or if an earlier failure lost records.
        """
        with self._lock:
            if self._is_open:
                self._end(self._output.commit)
            elif self._failure is not None:
                error, self._failure = self._not_open(), None
                raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self._interrupt()

    def _add_payloads(self, payloads: Iterable[bytes]) -> None:
        def add_all() -> None:
            for payload in payloads:
                self._output.add(payload)

        self._store(add_all)

    def _interrupt(self) -> None:
        """End because the caller's code failed, without hiding that failure behind another."""
        with self._lock:
            try:
                if self._is_open:
                    self._end(self._output.interrupt)
            except Exception as error:
                _log.warning("%s: %s", printable(self._output.name), describe(error))
            self._failure = None

    def _store(self, step: Callable[[], None]) -> None:
        with self._lock:
            if not self._is_open:
                raise self._not_open()
            try:
                step()
            except BaseException as error:
                self._fail(error)
                raise

    def _end(self, step: Callable[[], None]) -> None:
        try:
            self._store(step)
        finally:
            self._is_open, self._failure = False, None
            self._finalizer.detach()

    def _fail(self, error: BaseException) -> None:
        self._is_open, self._failure = False, error
        if self._finalizer.detach():  # If not, a warning has promised that the records are kept.
            self._output.discard()

    def _leave_to_parent(self) -> None:
        """A forked child holds a copy of the gathered records, and would store them again."""
        self._lock = threading.RLock()
        self._is_open, self._failure, self._is_inherited = False, None, True
        self._finalizer.detach()

    def _not_open(self) -> Exception:
        name = printable(self._output.name)
        if self._is_inherited:
            return ValueError(
                f"the writer of {name} belongs to the parent process: make a new one here, "
                "for another file"
            )
        if self._failure is None:
            return writer_is_closed(name)
        return OSError(f"{name} is incomplete, since writing failed: {describe(self._failure)}")


def writer_is_closed(name: str) -> ValueError:
    return ValueError(f"the writer of {printable(name)} is closed")


_writers: weakref.WeakSet[BaseWriter[Any]] = weakref.WeakSet()


def _leave_all_to_parent() -> None:
    for writer in _writers:
        writer._leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_all_to_parent)


def _rescue(output: Output) -> None:
    try:
        whereabouts = output.abandon()
    except Exception as error:
        output.discard()
        whereabouts = f"its last records could not be saved ({describe(error)})"
    message = printable(f"the writer of {output.name} was never closed: {whereabouts}")
    _log.warning("%s", message)  # Python hides a ResourceWarning unless asked.
    warnings.warn(message, ResourceWarning, stacklevel=1)
