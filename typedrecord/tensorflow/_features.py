"""A model's slots as TensorFlow's feature configurations, and what payloads hold for each.

A *unit* is what has one Feature: a record, or a step. Where `steps` is given, it has each
record's number of steps, and the units are those.
"""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from pydantic import BaseModel

from typedrecord._errors import SchemaError
from typedrecord._models.schema import Schema
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import codec_for, required_model
from typedrecord._records.shredding import shredder
from typedrecord._records.versions import VersionedCodec
from typedrecord._schema.nodes import thaw
from typedrecord._schema.tree import Column
from typedrecord._wire.examples.slots import Place, Slot
from typedrecord._wire.protos import example_pb2
from typedrecord.tensorflow._values import checked, is_among

_DTYPES = {"int64": tf.int64, "float": tf.float32, "bytes": tf.string}
_EMPTY_LIST_BYTES = 2  # Of a Feature that has a kind and no values.
_COMPANION_KEY = r"(?s)(.*/)?_(float64|zone|extra)"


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
    pairs += [(slot, _ragged_feature(slot)) for slot in sorted(others) if not slot.is_companion]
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
    features = [*map(_ragged_feature, slots)]
    for column in codec.layout.columns:
        if column.optional or not all(level.node.steps for level in column.lists):
            continue  # Not every record or step has its values.
        is_encoded = column.array_encoding and column.array_encoding.in_bytes
        shapes: list[Any] = [[] if is_encoded else list(column.shape), [len(column.shape)]]
        for own, shape in zip(column.feature_sets, shapes, strict=False):
            if own.width and (fills_defaults or not column.field.has_default):
                fixed = _fixed_feature(column, shape, _DTYPES[slots[own.values].kind])
                features[own.values] = fixed or features[own.values]
    return features


def _ragged_feature(slot: Slot) -> Any:
    return tf.io.RaggedFeature(_DTYPES[slot.kind], row_splits_dtype=tf.int64)


def _fixed_feature(column: Column, shape: list[Any], dtype: Any) -> Any:
    """None if the key may be missing, unless the column's own default can stand in."""
    fields = [child.field for child in column.fields]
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


class Cells:
    def __init__(self, payloads: Any, slots: Sequence[Slot], features: Sequence[Any]) -> None:
        self._payloads, self._slots = payloads, slots
        context = {s.key: f for s, f in zip(slots, features, strict=True) if not s.steps}
        sequence = {slot.key: _ragged_feature(slot) for slot in slots if slot.steps}
        # The row lengths of a level of lists that the model lacks, which any record may have.
        deeper = [stray for slot in slots for stray in slot.strays if not stray.width]
        for stray in deeper:
            (sequence if stray.steps else context)[stray.key] = tf.io.RaggedFeature(tf.int64)
        # Two ops, because parse_sequence_example gives no default for a Feature with no kind.
        sections = (
            tf.io.parse_example(payloads, context) if context else {},
            tf.io.parse_sequence_example(payloads, None, sequence)[1] if sequence else {},
        )
        self._parsed = [sections[slot.steps][slot.key] for slot in slots]
        self._deeper = {stray: sections[stray.steps][stray.key] for stray in deeper}
        self._entries = functools.cache(self._find_entries)

    def is_fixed(self, slot: int) -> bool:
        """Whether TensorFlow has already checked its count and applied its default."""
        return not isinstance(self._parsed[slot], tf.RaggedTensor)

    def values(self, slot: int) -> Any:
        parsed = self._parsed[slot]
        return tf.reshape(parsed, [-1]) if self.is_fixed(slot) else parsed.flat_values

    def counts(self, slot: int, steps: Any = None) -> Any:
        """Each unit's number of values. For a feature list, a record's number of steps."""
        parsed = self._parsed[slot]
        if self.is_fixed(slot):
            width = tf.constant(parsed.shape[1:].num_elements(), tf.int64)
            return tf.fill(tf.shape(self._payloads), width)
        if steps is None:
            return parsed.row_lengths()
        return _for_each_step(parsed.with_values(parsed.values.row_lengths()), steps)

    def has_key(self, slot: int, steps: Any = None) -> Any:
        """For each unit, whether its record has the feature at all."""
        found = (self.counts(slot) > 0) | self._has_any([self._slots[slot][:2]])
        return found if steps is None else tf.repeat(found, steps)

    def has_kind(self, slot: int, steps: Any = None) -> Any:
        """For each unit, whether it has a list of values, if only an empty one."""
        key, in_steps = self._slots[slot][:2]
        if in_steps and steps is None:
            return self.has_key(slot)
        keys, messages, is_entry = self._entries(in_steps)
        message = tf.strings.reduce_join(tf.where(is_entry & tf.equal(keys, key), messages, ""), 1)
        if steps is None:
            sizes = tf.strings.length(message)
        else:
            lengths, (features,) = _decode(message, "FeatureList", ["feature"])
            rows = tf.RaggedTensor.from_tensor(tf.strings.length(features), lengths[:, 0])
            sizes = _for_each_step(rows, steps)
        return (self.counts(slot, steps) > 0) | (sizes > 0)

    def refuse_strays(self, tensor: Any, model: str) -> Any:
        """The tensor, once it is asserted that no field's values are in another layout."""
        for stray, lengths in self._deeper.items():
            cause = f"{model}.{stray.path}: {stray.key!r} is there too{stray.remedy}"
            tensor = checked(tensor, tf.equal(tf.size(lengths), 0), cause)
        for first, slot in enumerate(self._slots):
            by_field: dict[tuple[str, int, bool], list[str]] = {}
            for stray in (stray for stray in slot.strays if stray.width):
                by_field.setdefault((stray.path, stray.width, stray.steps), []).append(stray.key)
            prefixes = {stray.key for stray in slot.strays if stray.is_prefix}
            for (path, width, in_steps), similar in by_field.items():
                keys, messages, is_entry = self._entries(in_steps)
                is_similar = is_among(keys, similar)
                for prefix in prefixes.intersection(() if in_steps else similar):
                    is_inside = tf.strings.substr(keys, 0, len(prefix.encode())) == prefix
                    is_similar |= is_inside & ~is_among(keys, [own.key for own in self._slots])
                is_filled = tf.strings.length(messages) > _EMPTY_LIST_BYTES
                has_stray = tf.reduce_any(is_entry & is_similar & is_filled, axis=1)
                own = [self.has_kind(each) for each in range(first, first + width)]
                cause = f"{model}.{path}: the key is missing, but one of {similar} is there"
                tensor = checked(tensor, tf.reduce_any(own, axis=0) | ~has_stray, cause)
        return tensor

    def refuse_aliases(self, tensor: Any, model: str) -> Any:
        """The tensor, once it is asserted that no field is to be found under an alias."""
        for field in (field for slot in self._slots for field in slot.aliased):
            has_own = self._has_any(field.at(field.key, companions=False) or field.at(field.key))
            has_alias = self._has_any([slot[:2] for slot in field.aliased_slots])
            cause = (
                f"{model}.{field.path}: the record has it under an alias, which a graph does not "
                "follow. Give it its own key with `typedrecord convert --model module:Class IN OUT`"
            )
            tensor = checked(tensor, has_own | ~has_alias, cause)
        return tensor

    def _has_any(self, places: Sequence[Place]) -> Any:
        found = []
        for in_steps in {steps for _, steps in places}:
            keys, _, is_entry = self._entries(in_steps)
            wanted = [key for key, steps in places if steps == in_steps]
            found.append(tf.reduce_any(is_entry & is_among(keys, wanted), axis=1))
        return tf.reduce_any(found, axis=0)

    def _find_entries(self, in_steps: bool) -> tuple[Any, Any, Any]:
        """A section's entries, in the records where they are needed.

        The parsing ops give the same for no key, no kind and an empty list, so the records in
        which they found nothing for some feature are opened again. The others are left blank.
        """
        doubtful = tf.zeros_like(self._payloads, tf.bool)
        for slot, parsed in zip(self._slots, self._parsed, strict=True):
            if isinstance(parsed, tf.RaggedTensor):
                doubtful |= tf.equal(parsed.row_lengths(), 0)
                if slot.steps:
                    doubtful |= tf.reduce_any(tf.equal(parsed.row_lengths(axis=2), 0), axis=1)
        return _entries(tf.where(doubtful, self._payloads, ""), in_steps)


def only_declared_keys(payloads: Any, slots: Sequence[Slot], model: str) -> Any:
    """The payloads, once it is asserted that they have no other keys, but for companions."""
    for in_steps in (False, True):
        keys, _, is_entry = _entries(payloads, in_steps)
        keys = tf.boolean_mask(keys, is_entry)
        fine = is_among(keys, [slot.key for slot in slots if slot.steps == in_steps])
        fine |= tf.strings.regex_full_match(keys, _COMPANION_KEY)
        cause = f"{model}: the model forbids keys that it does not declare"
        payloads = checked(payloads, fine, cause, keys[~fine])
    return payloads


def _entries(payloads: Any, in_steps: bool) -> tuple[Any, Any, Any]:
    """A section's keys and serialized values, padded, and a mask of those that are real."""
    section, holder = ("feature_lists", "FeatureList") if in_steps else ("context", "Feature")
    _, (sections,) = _decode(payloads, "SequenceExample", [section])
    field = "feature_list" if in_steps else "feature"
    counts, (entries,) = _decode(sections[:, 0], f"{holder}s", [field])
    _, (keys, messages) = _decode(entries, f"{holder}s.{holder}Entry", ["key", "value"])
    return keys[..., 0], messages[..., 0], tf.sequence_mask(counts[:, 0], tf.shape(entries)[1])


def _for_each_step(rows: Any, steps: Any) -> Any:
    """A value for each step of each record, and 0 for the steps that `rows` lacks."""
    is_step = tf.sequence_mask(steps)
    return tf.boolean_mask(rows.to_tensor(shape=tf.shape(is_step, tf.int64)), is_step)


def _decode(messages: Any, name: str, fields: list[str]) -> Any:
    """Each message's count of each field, and each field's values, padded."""
    # With a blank message at the end, since the op refuses an empty batch.
    padded = tf.pad(messages, [[0, 1], *[[0, 0]] * (messages.shape.rank - 1)], constant_values="")
    files = FileDescriptorSet()
    example_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    source, types = b"bytes://" + files.SerializeToString(), [tf.string] * len(fields)
    counts, values = tf.io.decode_proto(padded, f"typedrecord.{name}", fields, types, source)
    return counts[:-1], [field[:-1] for field in values]
