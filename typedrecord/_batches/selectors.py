"""From a function such as `lambda r: r.user.age` to the path of the column that it names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, NoReturn

from typedrecord._faults import brief

_HOW = (
    "a column is chosen by naming one field, as in `lambda r: r.user.age` or "
    "`lambda r: [b.xmin for b in r.boxes]`"
)


class _StandIn:
    """Is given to the function in place of a record. No field's name starts with an underscore.

    The stand-ins of one call share `loops` and `tested`, which have the paths that were so used.
    """

    def __init__(
        self, path: str, columns: Collection[str], loops: list[str], tested: list[str]
    ) -> None:
        self._path, self._columns, self._loops, self._tested = path, columns, loops, tested

    def _at(self, path: str) -> _StandIn:
        return _StandIn(path.removeprefix("."), self._columns, self._loops, self._tested)

    def __getattr__(self, name: str) -> _StandIn:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._at(f"{self._path}.{name}")

    def __getitem__(self, key: object) -> _StandIn:
        """For a TypedDict, or a tuple of mixed types."""
        if self._path in self._columns or not isinstance(key, str | int):
            raise TypeError(f"{_HOW}, and not an item of {self._path!r}")
        return self._at(f"{self._path}.{key}")

    def __call__(self) -> Any:
        """For a dict's `keys()`, `values()` and `items()`."""
        owner, _, method = self._path.rpartition(".")
        if method not in ("keys", "values", "items"):
            raise TypeError(f"{_HOW}, and not by calling {method}()")
        self._loops.append(owner)
        keys, values = self._at(f"{owner}.keys"), self._at(f"{owner}.values")
        return [{"keys": keys, "values": values, "items": (keys, values)}[method]]

    def __iter__(self) -> Iterator[_StandIn]:
        self._loops.append(self._path)
        yield self

    def __bool__(self) -> bool:
        """For `r.user.age if r.user else None`, which type checkers ask of an optional model."""
        self._tested.append(self._path)
        return True

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("a field was compared")

    def __format__(self, spec: str) -> NoReturn:
        raise TypeError("a field was made into text")


def path_of(select: Callable[[Any], object], columns: Collection[str]) -> str:
    """Return the path of the field that `select` names. Raises TypeError if it does more."""
    if not callable(select):
        raise TypeError(f"{_HOW}; for a path, use batch[{brief(select)}]")
    try:
        found = select(_StandIn("", columns, [], []))
    except TypeError as error:
        if str(error).startswith(_HOW):
            raise
        raise TypeError(f"{_HOW}; compute with the column afterwards") from error
    lists = 0
    while isinstance(found, list | tuple | Iterator) and len(items := list(found)) == 1:
        found, lists = items[0], lists + 1
    if found is None:
        raise TypeError(f"{_HOW}; for a union's member, use typing.cast in place of isinstance")
    if not isinstance(found, _StandIn) or lists != len(found._loops):
        raise TypeError(f"{_HOW}; compute with the column afterwards")
    path = found._path
    if lists and path not in columns and f"{path}.keys" in columns:
        path += ".keys"  # A loop over a dict.
    if [other for other in columns if f"{other}.".startswith(f"{path}.")] == [f"{path}.value"]:
        path += ".value"  # A key that may be both missing and None.
    if not all(path.startswith(f"{tested}.") for tested in found._tested):
        raise TypeError(f"{_HOW}; to choose rows by a condition, use batch.take(mask)")
    return path
