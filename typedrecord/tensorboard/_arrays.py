"""Whatever a training loop holds, as a NumPy array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._wire.numbers import to_array, to_numbers


def is_torch_tensor(value: object) -> bool:
    return hasattr(value, "detach") and hasattr(value, "cpu")


def as_numbers(value: Any) -> NDArray[Any]:
    """An array in the value's own dtype. Raises ValueError unless it holds numbers."""
    if is_torch_tensor(value):
        value = value.detach().cpu()
    return to_numbers(value, np.dtype(np.float64))


def as_floats(value: Any) -> NDArray[np.float64]:
    """The real numbers in a value. Raises ValueError if it holds anything else."""
    return to_array(as_numbers(value), np.dtype(np.float64))
