"""Keeps a module name that stored pickles refer to. The code is in `_codec.resolve`."""

from typedrecord._codec.resolve import schema_of

__all__ = ["schema_of"]
