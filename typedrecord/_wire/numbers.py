"""Narrowing numbers without the silent wrapping of NumPy, struct and protobuf.

The last part is about floats as people write them, and whether rounding one would show.
"""

import itertools
import math
import operator
import struct
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._extras import needs_extra
from typedrecord._faults import UnfitValueError, brief
from typedrecord._wire.backend import kernel

INT64_MIN, INT64_MAX, UINT64_MAX = -(2**63), 2**63 - 1, 2**64 - 1
_MOST_AXES = 64  # NumPy's own limit.

Number = int | float | Decimal

# With an explicit byte order struct raises on overflow; the native format gives inf.
_FLOAT32 = struct.Struct("<f")


def to_int64(value: int) -> int:
    if not INT64_MIN <= value <= INT64_MAX:
        raise ValueError(f"{brief(value)} is out of range for int64")
    return value


def to_uint64(value: int) -> int:
    if not 0 <= value <= UINT64_MAX:
        raise ValueError(f"{brief(value)} is out of range for uint64")
    return value


def to_float32(value: float) -> float:
    try:
        rounded: float = _FLOAT32.unpack(_FLOAT32.pack(value))[0]
    except (OverflowError, struct.error):
        raise ValueError(f"{brief(value)} is too large for float32; use Float64") from None
    return rounded


def plain_integers(values: list[Any]) -> NDArray[np.int64] | None:
    """The list as int64, or None unless it holds only objects of type `int` that fit."""
    if kernel is not None:
        quick: NDArray[np.int64] | None = kernel.list_to_array(values, np.dtype(np.int64))
        return quick
    try:
        return np.array(values, np.int64) if set(map(type, values)) <= {int} else None
    except OverflowError:
        return None


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":  # NumPy knows the name once that package is imported.
        with needs_extra("bfloat16", "an array of bfloat16"):
            import ml_dtypes  # noqa: F401
    return np.dtype(name)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """NumPy does not count it among the floats: its kind is "V", as for opaque bytes."""
    return dtype.kind == "V" and dtype.name == "bfloat16"


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """bfloat16 as float32, which holds it exactly, for the code that does not know it."""
    return array.astype(np.float32) if is_bfloat16(array.dtype) else array


def tidy_bools(array: NDArray[Any]) -> NDArray[Any]:
    """Make each bool 0 or 1, since a bool array that is a view of other bytes may hold more."""
    return np.asarray(array.view(np.uint8) != 0) if array.dtype.kind == "b" else array


def array_bytes(shape: Sequence[int], item_size: int, dims: Sequence[int | None]) -> int:
    """The memory that an array takes in a batch, where its field declares the shape `dims`.

    Up to the last axis that varies, each row has an offset, even a row with nothing in it.
    """
    varying = max((axis for axis, dim in enumerate(dims) if dim is None), default=0)
    lengths = [max(length, 0) for length in shape]
    rows = max(itertools.accumulate(lengths[:varying], operator.mul), default=0)
    return max(item_size * math.prod(lengths), 8 * rows)


def to_array(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Convert an array, list, tensor or image. Only rounding to a float dtype may change it."""
    if type(value) is list and kernel is not None:
        quick: NDArray[Any] | None = kernel.list_to_array(value, dtype)
        if quick is not None:
            return quick
    source = to_numbers(value, dtype)
    if source.dtype == dtype:
        return source
    if np.can_cast(source.dtype, dtype) and not is_bfloat16(dtype):
        return source.astype(dtype)
    if source.dtype.kind == "c" and dtype.kind != "c":
        if source.imag.any():
            raise ValueError(f"complex values cannot become {dtype}")
        source = source.real
    try:
        with np.errstate(all="ignore"):
            result = source.astype(dtype)
            changed = _changed(source, widened(result))
    except (OverflowError, TypeError, ValueError):
        raise UnfitValueError(value, dtype) from None
    if changed.any():
        culprit = source[changed].ravel()[:1].tolist()[0]
        raise UnfitValueError(culprit, dtype)
    return result


def to_numbers(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if hasattr(value, "detach"):  # A torch tensor, which may be part of a graph.
        value = value.detach()
        if str(value.dtype) == "torch.bfloat16":
            value = value.float()
    if getattr(value, "mode", None) in ("P", "PA"):
        raise ValueError("a palette image holds indexes, not colours: call image.convert('RGB')")
    if type(value) is not np.ndarray and _has_gaps(value):
        raise ValueError("the array has masked values or nulls: fill them first")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"not a rectangular array of numbers: {error}") from None
    if is_bfloat16(array.dtype):
        return array if array.dtype == dtype else widened(array)
    floated = array.dtype.kind == "f" and dtype.kind in "iu" and isinstance(value, list | tuple)
    if floated and (np.abs(array) >= 2**53).any():
        return np.asarray(value, object)  # NumPy takes [2**63, 1] through float64.
    numeric = array.dtype.kind in "biufc" or (
        array.dtype.kind == "O" and all(isinstance(item, int | float) for item in array.flat)
    )
    if not numeric:
        raise ValueError(f"expected an array of numbers, got {brief(value)}")
    return array


def _has_gaps(value: Any, depth: int = 0) -> bool:
    """NumPy would make NaN of a null, and take whatever lies under a mask."""
    if isinstance(value, list | tuple):
        kinds = set(map(type, value)) - {int, float, bool, np.ndarray}
        if depth > _MOST_AXES or all(issubclass(kind, np.generic) for kind in kinds):
            return False
        return any(_has_gaps(item, depth + 1) for item in value)
    if isinstance(value, np.ma.MaskedArray):
        return bool(np.ma.getmaskarray(value).any())
    if hasattr(value, "isna") and hasattr(value, "dtype"):  # pandas, where NaN may be a number.
        return not isinstance(value.dtype, np.dtype) and bool(value.isna().any())
    nulls = getattr(value, "null_count", 0)  # Arrow, or Polars.
    return bool(np.any(nulls() if callable(nulls) else nulls))


def _changed(source: NDArray[Any], result: NDArray[Any]) -> NDArray[np.bool_]:
    if result.dtype.kind in "fc":
        exact = source.astype(np.float64) if source.dtype.kind == "O" else source
        return np.asarray(np.isfinite(exact) & ~np.isfinite(result))
    # Comparing in both dtypes catches wrapped signs as well as lost digits.
    changed = (result != source) | (result.astype(source.dtype) != source)
    if source.dtype.kind == "f" and result.dtype.kind != "b":  # Some processors saturate.
        changed |= source >= np.float64(np.iinfo(result.dtype).max + 1)
    return np.asarray(changed)


def greatest(values: NDArray[Any]) -> Any:
    """The greatest of at least one value, or a NaN among them, as a Python number.

    On the short columns of a batch, this takes a quarter of the time that `max` does.
    """
    return values.item(values.argmax())


def all_between(values: NDArray[Any], low: float, high: float) -> bool:
    """Whether every value is in the inclusive range, as a NaN never is."""
    if (quick := kernel and kernel.all_between(values, low, high)) is not None:
        return bool(quick)
    return not len(values) or bool(low <= values.item(values.argmin()) and greatest(values) <= high)


class Numeral(Decimal):
    """A float that is still as some file spelled it, with every digit."""


def shortest_float32(value: float) -> float:
    """1.15 for the float32 1.149999976158142. It rounds back to the same float32."""
    if 2**24 <= abs(value) < 1e16:  # Whole digits are all printed, so let them be the true ones.
        return value
    short = float(str(np.float32(value)))
    return short if abs(short) < 3e38 and to_float32(short) == value else value


def as_written(value: float) -> float:
    """For a float that may or may not have been stored as a float32."""
    return shortest_float32(value) if abs(value) < 3e38 and to_float32(value) == value else value


def fits_float32(number: Number) -> bool:
    """Whether it prints the same after rounding, as 0.1 does and 16777217 does not.

    A `float` has no digits of its own, so it must be kept exactly.
    """
    if type(number) is Numeral and len(text := str(number)) <= 7 and "E" not in text:
        return True  # Six digits always survive.
    try:
        rounded = to_float32(float(number))
    except (OverflowError, ValueError):
        return False
    if isinstance(number, float) or math.isnan(rounded):
        return rounded == number or math.isnan(rounded)
    return Decimal(repr(shortest_float32(rounded))) == number


def fits_float64(number: Number) -> bool:
    """Whether the nearest double has all the digits that the number was written with."""
    if isinstance(number, float) or not (written := Decimal(number)).is_finite():
        return True
    if not math.isfinite(rounded := float(written)):
        return False
    if written == Decimal(repr(rounded)) and not isinstance(number, int):
        return True
    whole, _, fraction = str(written).lstrip("-").partition("E")[0].partition(".")
    digits = len((whole + fraction.rstrip("0")).lstrip("0"))
    return written == Decimal(f"{rounded:.{max(digits - 1, 0)}e}")
