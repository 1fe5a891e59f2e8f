"""Pickles name this module. The code is in `_models.schema`."""

from typedrecord._models.schema import schema_of

__all__ = ["schema_of"]
