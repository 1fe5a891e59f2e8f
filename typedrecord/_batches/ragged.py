"""The former home of a name of `columns.py`."""

from typedrecord._batches.columns import bytes_in as bytes_in
