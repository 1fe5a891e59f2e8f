"""Named dimensions, a column at a time: the length that a field gives to each array below it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.tables import Trail


class NamedLengths:
    """Remembers a batch's scalar columns, since any of them may give an array's dimension."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[Any, Trail]] = {}

    def note(self, path: str, values: Any, trail: Trail) -> None:
        self._columns[path] = values, trail

    def along(self, path: str, trail: Trail) -> NDArray[np.int64]:
        """Return the value of the field at `path` that applies to each value at the end of `trail`.

        The trail must go through that field's model. Where the field is None, the result is -1.
        """
        values, own = self._columns[path]
        shared = sum(a is b for (a, _), (b, _) in zip(own, trail, strict=False))
        lengths: NDArray[np.int64] = values.astype(np.int64)
        for _, present in reversed(own[shared:]):
            lengths, given = np.full(len(present), -1, np.int64), lengths
            lengths[present.astype(bool)] = given
        for _, counts in trail[shared:]:
            lengths = np.repeat(lengths, counts.astype(np.int64))
        return lengths
