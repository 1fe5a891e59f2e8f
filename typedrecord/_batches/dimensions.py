"""Named dimensions, a column at a time: the length that a field gives to each array below it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.tables import Trail


class NamedLengths:
    """The scalar columns of one batch, so far. A length that is None is given as -1."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[Any, Trail]] = {}

    def note(self, path: str, values: Any, trail: Trail) -> None:
        self._columns[path] = values, trail

    def along(self, path: str, trail: Trail) -> NDArray[np.int64]:
        """The field at `path`, for each value at the end of a trail that goes through its model."""
        values, own = self._columns[path]
        shared = sum(a is b for (a, _), (b, _) in zip(own, trail, strict=False))
        lengths: NDArray[np.int64] = values.astype(np.int64)
        for _, present in reversed(own[shared:]):
            lengths, given = np.full(len(present), -1, np.int64), lengths
            lengths[present.astype(bool)] = given
        for _, counts in trail[shared:]:
            lengths = np.repeat(lengths, counts.astype(np.int64))
        return lengths
