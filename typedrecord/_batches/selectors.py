"""From a function such as `lambda r: r.user.age` to the path of the column that it names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from typedrecord._faults import brief

_HOW = (
    "a column is chosen by naming one field, as in `lambda r: r.user.age` or "
    "`lambda r: [b.xmin for b in r.boxes]`"
)


@dataclass
class _Trace:
    """What the function has done so far, which must agree with the field that it returns."""

    columns: Collection[str]
    loops: int = 0
    tested: list[str] = field(default_factory=list)


class _StandIn:
    """Is given to the function in place of a record, and notes each attribute that is taken."""

    def __init__(self, trace: _Trace, path: str) -> None:
        self.__dict__[_STATE] = (trace, path)

    def __getattr__(self, name: str) -> _StandIn:
        if name.startswith("__"):
            raise AttributeError(name)
        trace, path = _state(self)
        return _StandIn(trace, f"{path}.{name}" if path else name)

    def __getitem__(self, key: object) -> _StandIn:
        """For a TypedDict, or a tuple of mixed types."""
        trace, path = _state(self)
        if path in trace.columns or not isinstance(key, str | int):
            raise TypeError(f"{_HOW}, and not an item of {path!r}")
        return self.__getattr__(str(key))

    def __call__(self) -> Any:
        """For a dict's `keys()`, `values()` and `items()`."""
        trace, path = _state(self)
        owner, _, method = path.rpartition(".")
        if method not in ("keys", "values", "items"):
            raise TypeError(f"{_HOW}, and not by calling {method}()")
        trace.loops += 1
        keys, values = (_StandIn(trace, f"{owner}.{name}") for name in ("keys", "values"))
        return [{"keys": keys, "values": values, "items": (keys, values)}[method]]

    def __iter__(self) -> Iterator[_StandIn]:
        _state(self)[0].loops += 1
        yield self

    def __bool__(self) -> bool:
        """For `r.user.age if r.user else None`, which type checkers ask of an optional model."""
        trace, path = _state(self)
        trace.tested.append(path)
        return True

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("a field was compared")

    def __format__(self, spec: str) -> NoReturn:
        raise TypeError("a field was made into text")


_STATE = "state of the stand-in"  # No field can have this name.


def _state(stand_in: _StandIn) -> tuple[_Trace, str]:
    state: tuple[_Trace, str] = vars(stand_in)[_STATE]
    return state


def path_of(select: Callable[[Any], object], columns: Collection[str]) -> str:
    """Return the path of the field that `select` names. Raises TypeError if it does more."""
    if not callable(select):
        raise TypeError(f"{_HOW}; for a path, use batch[{brief(select)}]")
    trace = _Trace(columns)
    try:
        found = select(_StandIn(trace, ""))
    except TypeError as error:
        if str(error).startswith(_HOW):
            raise
        raise TypeError(f"{_HOW}; compute with the column afterwards") from error
    lists = 0
    while isinstance(found, list | tuple | Iterator) and len(items := list(found)) == 1:
        found, lists = items[0], lists + 1
    if found is None:
        raise TypeError(f"{_HOW}; for a union's member, use typing.cast in place of isinstance")
    if not isinstance(found, _StandIn) or lists != trace.loops:
        raise TypeError(f"{_HOW}; compute with the column afterwards")
    path = _state(found)[1]
    if lists and path not in columns and f"{path}.keys" in columns:
        path += ".keys"  # A loop over a dict.
    if (
        path not in columns
        and f"{path}.value" in columns
        and not any(other.startswith(f"{path}.") and other != f"{path}.value" for other in columns)
    ):
        path += ".value"  # A key that may be both missing and None.
    if not all(path.startswith(f"{tested}.") for tested in trace.tested):
        raise TypeError(f"{_HOW}; to choose rows by a condition, use batch.take(mask)")
    return path
