"""Files behind URLs. `base`, `downloads`, `uploads` and `errors` need no fsspec."""

from importlib import import_module
from typing import Any

# The names that pickles of version 0.1 look for here, each with its module and its present name.
_MOVED = {"Url": ("url", "Url"), "_Store": ("client", "Client")}


def __getattr__(name: str) -> Any:
    if name not in _MOVED:
        raise AttributeError(name)
    module, new_name = _MOVED[name]
    return getattr(import_module(f"{__name__}.{module}"), new_name)
