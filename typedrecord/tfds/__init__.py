"""Folders in the layout of TensorFlow Datasets, RLDS among them, without TensorFlow."""

from typedrecord.tfds._schema import labels, schema
from typedrecord.tfds._split import split
from typedrecord.tfds._writer import SplitWriter

__all__ = ["SplitWriter", "labels", "schema", "split"]
