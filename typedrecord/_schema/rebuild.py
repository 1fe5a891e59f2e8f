"""Keeps a module name that stored pickles refer to. The code is in `_models.rebuild`."""

from typedrecord._models.rebuild import model_for

__all__ = ["model_for"]
