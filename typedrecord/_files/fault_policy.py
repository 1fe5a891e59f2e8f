"""What `on_invalid` and `on_corrupt` do."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from typedrecord._errors import CorruptRecordError, DecodeError, TypedRecordError

OnInvalid = Literal["raise", "skip"] | Callable[[DecodeError], object]
OnCorrupt = Literal["raise", "skip"] | Callable[[CorruptRecordError], object]

# Raises the error, or returns so that reading goes on.
Report = Callable[[TypedRecordError], None]

_log = logging.getLogger("typedrecord")


@dataclass
class FaultPolicy:
    on_invalid: OnInvalid
    on_corrupt: OnCorrupt
    skipped: int = 0

    def __post_init__(self) -> None:
        for name, action in (("on_invalid", self.on_invalid), ("on_corrupt", self.on_corrupt)):
            if action not in ("raise", "skip") and not callable(action):
                raise ValueError(f"{name} is {action!r}; it can be 'raise', 'skip' or a function")
            if inspect.iscoroutinefunction(action):
                raise TypeError(f"{name} is an async function, and would never be awaited")

    def _action(self, error: TypedRecordError) -> Any:
        return self.on_corrupt if isinstance(error, CorruptRecordError) else self.on_invalid

    def is_fatal(self, error: TypedRecordError) -> bool:
        return bool(self._action(error) == "raise")

    def report(self, error: TypedRecordError) -> None:
        if self.is_fatal(error):
            raise error
        if callable(action := self._action(error)):
            action(error)
        else:
            _log.warning("skipped: %s", error)
        self.skipped += 1
