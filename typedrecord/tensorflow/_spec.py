"""A schema's slots as TensorFlow's feature configurations."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from pydantic import BaseModel

from typedrecord._errors import SchemaError
from typedrecord._models.schema import Schema
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import codec_for, required_model
from typedrecord._records.shredding import shredder
from typedrecord._schema import nodes
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Child, Column, FeatureSet
from typedrecord._wire.examples.slots import Slot

_DTYPES = {"int64": tf.int64, "float": tf.float32, "bytes": tf.string}


def feature_spec(model: type[BaseModel] | Schema) -> Any:
    """Return the configuration of each stored feature, by key, for `tf.io.parse_example`.

    For a model with `Steps` it is a pair, ``(context, sequence)``, for
    `tf.io.parse_sequence_example`. A feature that is always there with one size is a
    `FixedLenFeature` or a `FixedLenSequenceFeature`. Any other is a `RaggedFeature`, which is
    empty where the key is missing. Values stay as they are stored: `parser` decodes them.

    Raises SchemaError if the model cannot be stored, or has no fields.
    """
    schema = parsable_codec(model).schema
    context: dict[str, Any] = {}
    sequence: dict[str, Any] = {}
    for slot, feature in zip(ordinary_slots(schema), features_of(schema), strict=True):
        (sequence if slot.steps else context)[slot.key] = feature
    return (context, sequence) if sequence else context


def parsable_codec(model: type[BaseModel] | Schema) -> ModelCodec[Any]:
    codec = required_model(codec_for(model), "parsing with TensorFlow").as_written()
    if not (schema := codec.schema).columns:
        raise SchemaError(f"{schema._root.name} has no fields, and TensorFlow must parse some")
    return codec


def ordinary_slots(schema: Schema) -> list[Slot]:
    return [slot for slot in schema._layout.slots if not slot.is_companion]


def features_of(schema: Schema) -> list[Any]:
    """One configuration for each slot."""
    slots = ordinary_slots(schema)
    features = [ragged_feature(slot) for slot in slots]
    for column in schema.columns:
        for feature_set in column.feature_sets:
            if feature_set.width and (
                fixed := _fixed_feature(column, feature_set, slots[feature_set.values])
            ):
                features[feature_set.values] = fixed
    return features


def ragged_feature(slot: Slot) -> Any:
    return tf.io.RaggedFeature(_DTYPES[slot.kind], row_splits_dtype=tf.int64)


def _fixed_feature(column: Column, feature_set: FeatureSet, slot: Slot) -> Any:
    """None unless every record, or every step, has these values or a default that stands in."""
    fields = [level.field for level in column.levels if isinstance(level, Child)]
    lists = column.lists
    if column.optional or not all(level.node.steps for level in lists):
        return None
    shape, dtype = _stored_shape(column, feature_set), _DTYPES[slot.kind]
    defaults = [field for field in fields if field.has_default]
    if not defaults:
        return (tf.io.FixedLenSequenceFeature if lists else tf.io.FixedLenFeature)(shape, dtype)
    default = defaults[0].default
    is_own = defaults[0] is fields[-1] and not lists and len(column.feature_sets) == 1
    if default is None or not is_own or column.can_be_empty:
        return None
    (cell,) = shredder(column)(thaw(default))
    return tf.io.FixedLenFeature(shape, dtype, _shaped(cell, shape))


def _stored_shape(column: Column, feature_set: FeatureSet) -> list[Any]:
    if feature_set is not column.feature_sets[0]:
        return [len(column.shape)]
    encoded = isinstance(column.leaf, nodes.Tensor) and column.leaf.stored_as.in_bytes
    return [] if encoded else list(column.shape)


def _shaped(cell: Any, shape: list[Any]) -> Any:
    """As Python values, since a tensor would belong to the graph that it was made in."""
    if hasattr(cell, "reshape"):
        return cell.reshape(shape).tolist()
    return cell[0] if isinstance(cell, list) and not shape else cell
