"""Loads the native kernel, if it was built and is wanted."""

import importlib
import os
from typing import Any, Literal


def _load() -> Any:
    wanted = os.environ.get("TYPEDRECORD_BACKEND", "").strip().lower()
    if wanted not in ("", "native", "python"):
        raise ValueError(f"TYPEDRECORD_BACKEND is {wanted!r}; it can be 'native' or 'python'")
    if wanted == "python":
        return None
    try:
        return importlib.import_module("typedrecord._kernel")
    except ImportError:
        if wanted == "native":
            raise
        return None


kernel: Any = _load()


def backend() -> Literal["native", "python"]:
    """Return "native" if the compiled kernel is in use, and otherwise "python".

    The environment variable ``TYPEDRECORD_BACKEND=python`` turns the kernel off, and ``native``
    makes its absence an error.
    """
    return "python" if kernel is None else "native"
