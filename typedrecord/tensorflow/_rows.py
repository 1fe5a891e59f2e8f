"""Small operations on the rows of tensors, dense or ragged."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from typedrecord._batches.columns import Ragged

# It is `checked`, with the name of a field put before the cause.
Require = Callable[[Any, Any, str], Any]


def checked(tensors: Any, fine: Any, *message: Any) -> Any:
    """A tensor or a tuple of them, once it is asserted that all of `fine` is true.

    Every check goes through here: a Session runs only those that its results depend on, and an op
    that uses the tensor might otherwise fail first, unnamed.
    """
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(fine), list(message))]):
        return tf.nest.map_structure(tf.identity, tensors)


def spread(rows: Any, present: Any) -> Any:
    """Put `rows` where `present` is true, and zeros, empty text or an empty row elsewhere."""
    if isinstance(rows, tf.RaggedTensor):
        lengths = spread(rows.row_lengths(), present)
        return tf.RaggedTensor.from_row_lengths(rows.values, lengths, validate=False)
    return fill(rows, present, tf.zeros([1, *rows.shape[1:]], rows.dtype))


def fill(rows: Any, present: Any, filler: Any) -> Any:
    """Put `rows` where `present` is true, and the one row of `filler` elsewhere."""
    places = tf.cast(present, tf.int64)
    return tf.gather(tf.concat([filler, rows], axis=0), tf.cumsum(places) * places)


def sums(values: Any, lengths: Any) -> Any:
    """The total of each run of so many values."""
    totals = tf.gather(*(tf.pad(tf.cumsum(each), [[1, 0]]) for each in (values, lengths)))
    return totals[1:] - totals[:-1]


def constant(column: Any) -> Any:
    """A batch's column as a tensor."""
    if isinstance(column, Ragged):
        return tf.RaggedTensor.from_row_splits(
            constant(column.values), column.offsets, validate=False
        )
    if column.dtype == object:
        return tf.constant(column.ravel().tolist(), tf.string, column.shape)
    return tf.constant(column.astype("int64") if column.dtype.kind in "mM" else column)
