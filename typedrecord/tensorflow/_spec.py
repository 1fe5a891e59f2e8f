"""A model's slots as TensorFlow's feature configurations."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from pydantic import BaseModel

from typedrecord._errors import SchemaError
from typedrecord._models.schema import Schema
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import codec_for, required_model
from typedrecord._records.shredding import shredder
from typedrecord._records.versions import VersionedCodec
from typedrecord._schema import nodes
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Child, Column
from typedrecord._wire.examples.slots import Slot

_DTYPES = {"int64": tf.int64, "float": tf.float32, "bytes": tf.string}


def feature_spec(model: type[BaseModel] | Schema) -> Any:
    """Return the configuration of each stored feature, by key, for `tf.io.parse_example`.

    For a model with `Steps` it is a pair, ``(context, sequence)``, for
    `tf.io.parse_sequence_example`. A feature that is always there with one size is a
    `FixedLenFeature` or a `FixedLenSequenceFeature`. Any other is a `RaggedFeature`, which is
    empty where the key is missing. Values stay as they are stored: `parser` decodes them.
    A field that has aliases gets no default here, and each alias is a `RaggedFeature` of its own.

    Raises SchemaError if the model cannot be stored, or has no fields.
    """
    codec = parsable_codec(model)
    pairs = list(zip(codec.layout.slots, features_of(codec), strict=False))
    aliased = {place for field in codec.wire.aliased for place in field.at(field.key)}
    for index, (slot, feature) in enumerate(pairs):
        if slot[:2] in aliased and isinstance(feature, tf.io.FixedLenFeature):
            pairs[index] = slot, feature._replace(default_value=None)
    others = (slot for field in codec.wire.aliased for slot in field.aliased_slots)
    pairs += [(slot, ragged_feature(slot)) for slot in sorted(others) if not slot.is_companion]
    context = {slot.key: feature for slot, feature in pairs if not slot.steps}
    sequence = {slot.key: feature for slot, feature in pairs if slot.steps}
    return (context, sequence) if sequence else context


def parsable_codec(model: type[BaseModel] | Schema) -> ModelCodec[Any]:
    codec = required_model(codec_for(model), "parsing with TensorFlow").as_written()
    if isinstance(codec, VersionedCodec):
        raise SchemaError(
            "a graph cannot run upgrade functions. Rewrite the records with `typedrecord convert "
            f"--model module:codec IN OUT`, and give TensorFlow {codec.name} itself"
        )
    if not codec.layout.columns:
        raise SchemaError(f"{codec.name} has no fields, and TensorFlow must parse some")
    return codec


def features_of(codec: ModelCodec[Any], fills_defaults: bool = True) -> list[Any]:
    """One configuration for each slot but the companions, which come last."""
    slots = [slot for slot in codec.layout.slots if not slot.is_companion]
    features = [*map(ragged_feature, slots)]
    for column in codec.layout.columns:
        if column.optional or not all(level.node.steps for level in column.lists):
            continue  # Not every record or step has its values.
        is_encoded = isinstance(column.leaf, nodes.Tensor) and column.leaf.stored_as.in_bytes
        shapes: list[Any] = [[] if is_encoded else list(column.shape), [len(column.shape)]]
        for own, shape in zip(column.feature_sets, shapes, strict=False):
            if own.width and (fills_defaults or not column.field.has_default):
                fixed = _fixed_feature(column, shape, _DTYPES[slots[own.values].kind])
                features[own.values] = fixed or features[own.values]
    return features


def ragged_feature(slot: Slot) -> Any:
    return tf.io.RaggedFeature(_DTYPES[slot.kind], row_splits_dtype=tf.int64)


def _fixed_feature(column: Column, shape: list[Any], dtype: Any) -> Any:
    """None if the key may be missing, unless the column's own default can stand in."""
    fields = [level.field for level in column.levels if isinstance(level, Child)]
    if not (defaults := [field for field in fields if field.has_default]):
        kind = tf.io.FixedLenSequenceFeature if column.lists else tf.io.FixedLenFeature
        return kind(shape, dtype)
    is_own = defaults[0] is fields[-1] and not column.lists and len(column.feature_sets) == 1
    if (default := defaults[0].default) is None or not is_own or column.can_be_empty:
        return None
    (cell,) = shredder(column)(thaw(default))
    # As Python values, since a tensor would belong to the graph that it was made in.
    if hasattr(cell, "reshape"):
        cell = cell.reshape(shape).tolist()
    elif isinstance(cell, list) and not shape:
        cell = cell[0]
    return tf.io.FixedLenFeature(shape, dtype, cell)
