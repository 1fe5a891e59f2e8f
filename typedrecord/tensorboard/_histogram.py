"""`Histogram`, and the stored form of one."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic_core import CoreSchema, core_schema

from typedrecord._wire.protos.summary_pb2 import HistogramProto
from typedrecord.tensorboard._arrays import as_floats

_LARGEST = sys.float_info.max


class Histogram:
    """Counts values piece by piece, without keeping them. Give it to `write_histogram`.

    `limits` are the edges between buckets, in rising order; a value on an edge belongs to the
    bucket above it. The first and last buckets are open-ended, so every value is counted. The
    default is TensorFlow's: 0, and steps of 10% from 1e-12 to 1e20 on each side of it.

    Raises ValueError if the limits are not finite and strictly rising.

    Attributes:
        count: how many values were added.
        min, max: the least and greatest of them; infinite while there are none.
        sum, sum_squares: their total, and the total of their squares.
    """

    def __init__(self, limits: ArrayLike | None = None) -> None:
        self._limits = _tensorflow_limits() if limits is None else _checked_limits(limits)
        self._counts = np.zeros(len(self._limits) + 1, np.int64)
        self.count = 0
        self.min = math.inf
        self.max = -math.inf
        self.sum = 0.0
        self.sum_squares = 0.0

    def add(self, values: ArrayLike) -> None:
        """Count `values`: a number, or an array or tensor of any shape.

        Raises ValueError, and counts nothing, if any value is not a finite number.
        """
        ordered = np.sort(as_floats(values), axis=None)
        if not len(ordered):
            return
        least, greatest = float(ordered[0]), float(ordered[-1])  # NaN sorts last.
        if not (math.isfinite(least) and math.isfinite(greatest)):
            raise ValueError(
                f"a histogram needs finite values, but of these {len(ordered):,}, "
                f"{np.isnan(ordered).sum():,} are NaN and {np.isinf(ordered).sum():,} infinite"
            )
        below_each_limit = np.searchsorted(ordered, self._limits)
        self._counts += np.diff(below_each_limit, prepend=0, append=len(ordered))
        self.count += len(ordered)
        self.min, self.max = min(self.min, least), max(self.max, greatest)
        with np.errstate(all="ignore"):
            self.sum += float(ordered.sum())
            self.sum_squares += float(np.square(ordered).sum())

    @property
    def buckets(self) -> NDArray[np.float64]:
        """Rows of (left edge, right edge, count), as `EventReader.histograms` would return."""
        return buckets_of(self._to_proto())

    def __repr__(self) -> str:
        span = f" from {self.min:g} to {self.max:g}" if self.count else ""
        return f"<Histogram of {self.count:,} values{span}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        return core_schema.is_instance_schema(cls)

    def _to_proto(self) -> HistogramProto:
        # A run of empty buckets is stored as one, and not at all at either end: TensorBoard's
        # default loader would draw those backwards.
        filled = np.flatnonzero(self._counts)
        kept = np.union1d(filled, filled[1:] - 1)
        return HistogramProto(
            min=self.min if self.count else 0,
            max=self.max if self.count else 0,
            num=self.count,
            sum=self.sum,
            sum_squares=self.sum_squares,
            bucket_limit=np.append(self._limits, _LARGEST)[kept].tolist(),
            bucket=self._counts[kept].tolist(),
        )


def buckets_of(proto: HistogramProto) -> NDArray[np.float64]:
    """Rows of (left, right, count) as TensorBoard draws them: from the minimum to the maximum."""
    limits, counts = np.array(proto.bucket_limit[:]), np.array(proto.bucket[:])
    filled = np.flatnonzero(counts > 0)
    if not len(filled):
        return np.empty((0, 3))
    first, last = filled[0], filled[-1]
    if len(limits) < last:
        raise ValueError(f"the histogram has {len(counts)} buckets but {len(limits)} limits")
    edges = np.concatenate([[proto.min], limits[first:last], [proto.max]])
    return np.column_stack([edges[:-1], edges[1:], counts[first : last + 1]])


@cache
def _tensorflow_limits() -> NDArray[np.float64]:
    # Repeated multiplication, unlike a power, rounds exactly as TensorFlow does.
    growing = itertools.accumulate(itertools.repeat(1.1), operator.mul, initial=1e-12)
    positive = np.array(list(itertools.takewhile(lambda limit: limit < 1e20, growing)))
    return np.concatenate([-positive[::-1], [0.0], positive])


def _checked_limits(limits: ArrayLike) -> NDArray[np.float64]:
    edges = as_floats(limits).copy()
    if edges.ndim != 1 or not len(edges):
        raise ValueError("limits must be a list of the edges between buckets, such as [0, 0.5, 1]")
    if not np.isfinite(edges).all():
        raise ValueError("limits must be finite: the outermost buckets are already open-ended")
    if not (edges[1:] > edges[:-1]).all():
        raise ValueError("limits must be in strictly rising order")
    return edges
