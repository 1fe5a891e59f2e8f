"""An event file on a remote store, which outlasts uploads that fail."""

from __future__ import annotations

import logging
import time

from typedrecord._errors import printable
from typedrecord._storage.locations import Location

# Each upload sends the whole file, so rest this many times as long as the last one took.
_REST = 3

_log = logging.getLogger("typedrecord")


class RemoteLog:
    """A `Writer` writes to this as to a file, and so never learns of a failed upload."""

    def __init__(self, location: Location) -> None:
        self.name = location.name
        self._sink = location.open_in_place(append=False, fsync=False)
        self._is_failing = False
        self._rests_until = 0.0
        try:
            self._sink.flush()  # A wrong name or a missing right should show at once.
        except BaseException:
            self._sink.discard()
            raise

    def write(self, data: bytes) -> None:
        self._sink.write(data)

    def upload(self) -> None:
        """Raises OSError if that fails. Nothing is lost, and the next upload sends it all."""
        started = time.monotonic()
        try:
            self._sink.flush()
        finally:
            ended = time.monotonic()
            self._rests_until = ended + _REST * (ended - started)
        self._is_failing = False

    def upload_if_due(self) -> None:
        try:
            if time.monotonic() >= self._rests_until:
                self.upload()
        except OSError as error:
            if not self._is_failing:
                _log.warning(
                    "the latest events are not yet in %s, and are kept for the next upload: %s",
                    printable(self.name),
                    error,
                )
            self._is_failing = True

    def close(self) -> None:
        """Raises OSError if the last upload fails, and then logs where the events are."""
        self._sink.fill(lambda sink: None)
