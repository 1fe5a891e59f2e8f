"""The former home of a name of `columns.py`."""

from typedrecord._batches.columns import Nullable as Nullable
