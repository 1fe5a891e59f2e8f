"""A random order of any number of records, computed place by place and never stored.

This is a Feistel network. A number is split into a row and a column of a grid, and each round
shifts one of the two by a hash of the other. Every round can be undone, so no two numbers meet. It
uses only integer arithmetic and SHAKE-256, so the order depends on no library's random generator.

Checkpoints rely on this order: it must never change.
"""

from __future__ import annotations

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 8
_LEAST_SIDE = 4  # A smaller grid has too few shifts to make all orders equally likely.
_MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))  # SplitMix64's.
_HALF = np.uint64(32)


class Permutation:
    """An order of ``range(size)`` that the seed and the epoch fix."""

    def __init__(self, size: int, seed: int, epoch: int) -> None:
        self._size = np.uint64(size)
        rows = max(math.isqrt(size) + 1, _LEAST_SIDE)
        self._sides = np.uint64(rows), np.uint64(max(-(-size // rows), _LEAST_SIDE))
        keys = hashlib.shake_256(f"{seed} {epoch}".encode()).digest(8 * _ROUNDS)
        self._keys = np.frombuffer(keys, "<u8").astype(np.uint64)

    def at(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """The numbers that come at these places of the order."""
        numbers = self._scramble(places.astype(np.uint64))
        # The grid has a few cells too many. Going on from one of those leads back into range.
        while len(outside := np.flatnonzero(numbers >= self._size)):
            numbers[outside] = self._scramble(numbers[outside])
        return numbers.astype(np.int64)

    def _scramble(self, numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
        side, other_side = self._sides
        moved, kept = np.divmod(numbers, other_side)
        for key in self._keys:
            moved += _hash_below(side, kept ^ key)
            # Modulo `side`: a number that is already below it wraps round to a huge one.
            moved, kept = kept, np.minimum(moved, moved - side)
            side, other_side = other_side, side
        scrambled: NDArray[np.uint64] = moved * other_side + kept
        return scrambled


def _hash_below(limit: np.uint64, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for multiplier in _MULTIPLIERS:
        values ^= values >> _HALF
        values *= multiplier
    return (values >> _HALF) * limit >> _HALF
