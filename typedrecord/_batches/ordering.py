"""The order in which the items of sets are stored."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def stored_order(
    keys: NDArray[Any], lengths: NDArray[np.int64]
) -> tuple[NDArray[np.intp] | None, NDArray[np.intp]]:
    """Return the order that sorts the items within each list, or None if they are sorted.

    The second result has the places that equal the next one after sorting.
    """
    owners = np.repeat(np.arange(len(lengths)), lengths)
    same_list = owners[1:] == owners[:-1]
    if (rises(keys) | ~same_list).all():
        return None, owners[:0]
    by_key = keys.argsort(kind="stable")  # NaN comes last.
    order = by_key[owners[by_key].argsort(kind="stable")]
    return order, np.flatnonzero(same_list & ~rises(keys[order]))


def rises(values: NDArray[Any]) -> NDArray[np.bool_]:
    """For each value but the last, whether the next comes after it in stored order."""
    before, after = values[:-1], values[1:]
    nan_comes_last = (after != after) & (before == before)
    return np.asarray((after > before) | nan_comes_last)
