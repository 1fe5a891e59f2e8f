"""The former home of some names of `columns.py`."""

from typedrecord._batches.columns import COMPLEX_PARTS as COMPLEX_PARTS
from typedrecord._batches.columns import Ragged as Ragged
from typedrecord._batches.columns import bytes_in as bytes_in
from typedrecord._batches.columns import lengths_of as lengths_of
from typedrecord._batches.columns import object_array as object_array
from typedrecord._batches.columns import offsets_of as offsets_of
from typedrecord._batches.columns import ragged as ragged
from typedrecord._batches.columns import shapes_of as shapes_of
from typedrecord._batches.columns import take as take
