"""What a batch of payloads holds for each slot, as tensors.

A *unit* is what has one Feature: a record, or a step. Where `steps` is given, it has each
record's number of steps, and the units are those.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from typedrecord._wire.examples.slots import Place, Slot
from typedrecord._wire.protos import example_pb2
from typedrecord.tensorflow._rows import checked
from typedrecord.tensorflow._spec import ragged_feature

_EMPTY_LIST_BYTES = 2  # Of a Feature that has a kind and no values.
_COMPANION_KEY = r"(?s)(.*/)?_(float64|zone|extra)"


class Cells:
    def __init__(self, payloads: Any, slots: Sequence[Slot], features: Sequence[Any]) -> None:
        self._payloads = payloads
        self._slots = slots
        context = {s.key: f for s, f in zip(slots, features, strict=True) if not s.steps}
        sequence = {slot.key: ragged_feature(slot) for slot in slots if slot.steps}
        # Two ops, because parse_sequence_example gives no default for a Feature with no kind.
        sections = (
            tf.io.parse_example(payloads, context) if context else {},
            tf.io.parse_sequence_example(payloads, None, sequence)[1] if sequence else {},
        )
        self._parsed = [sections[slot.steps][slot.key] for slot in slots]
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
        found = (self.counts(slot) > 0) | tf.reduce_any(self._matches(slot), axis=1)
        return found if steps is None else tf.repeat(found, steps)

    def has_kind(self, slot: int, steps: Any = None) -> Any:
        """For each unit, whether it has a list of values, if only an empty one."""
        if self._slots[slot].steps and steps is None:
            return self.has_key(slot)
        _, messages, _ = self._entries(self._slots[slot].steps)
        message = tf.strings.reduce_join(tf.where(self._matches(slot), messages, ""), axis=1)
        if steps is None:
            sizes = tf.strings.length(message)
        else:
            lengths, (features,) = _decode(message, "FeatureList", ["feature"])
            rows = tf.RaggedTensor.from_tensor(tf.strings.length(features), lengths[:, 0])
            sizes = _for_each_step(rows, steps)
        return (self.counts(slot, steps) > 0) | (sizes > 0)

    def refuse_strays(self, tensor: Any, model: str) -> Any:
        """The tensor, once it is asserted that no absent field has values under a similar key."""
        for first, slot in enumerate(self._slots):
            by_field: dict[tuple[str, int, bool], list[str]] = {}
            for stray in slot.strays:
                by_field.setdefault((stray.path, stray.width, stray.steps), []).append(stray.key)
            prefixes = {stray.key for stray in slot.strays if stray.is_prefix}
            for (path, width, in_steps), similar in by_field.items():
                keys, messages, is_entry = self._entries(in_steps)
                is_similar = tf.reduce_any(tf.equal(keys[..., tf.newaxis], similar), axis=-1)
                for prefix in prefixes.intersection(() if in_steps else similar):
                    is_inside = tf.strings.substr(keys, 0, len(prefix.encode())) == prefix
                    is_read = tf.equal(keys[..., tf.newaxis], [own.key for own in self._slots])
                    is_similar |= is_inside & ~tf.reduce_any(is_read, axis=-1)
                is_filled = tf.strings.length(messages) > _EMPTY_LIST_BYTES
                has_stray = tf.reduce_any(is_entry & is_similar & is_filled, axis=1)
                own = [self.has_kind(each) for each in range(first, first + width)]
                cause = f"{model}.{path}: the key is missing, but one of {similar} is there"
                tensor = checked(tensor, tf.reduce_any(own, axis=0) | ~has_stray, cause)
        return tensor

    def refuse_aliases(self, tensor: Any, model: str) -> Any:
        """The tensor, once it is asserted that no field is to be found under an alias."""
        for field in (field for slot in self._slots for field in slot.aliased):
            has_own = self._has_any(field.at(field.key))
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
            is_wanted = tf.reduce_any(tf.equal(keys[..., tf.newaxis], wanted), axis=-1)
            found.append(tf.reduce_any(is_entry & is_wanted, axis=1))
        return tf.reduce_any(found, axis=0)

    def _matches(self, slot: int) -> Any:
        keys, _, is_entry = self._entries(self._slots[slot].steps)
        return is_entry & tf.equal(keys, self._slots[slot].key)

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
        declared = tf.constant([slot.key for slot in slots if slot.steps == in_steps], tf.string)
        fine = tf.reduce_any(tf.equal(keys[:, tf.newaxis], declared), axis=1)
        fine |= tf.strings.regex_full_match(keys, _COMPANION_KEY)
        cause = f"{model}: the model forbids keys that it does not declare"
        payloads = checked(payloads, fine, cause, keys[~fine])
    return payloads


def _entries(payloads: Any, in_steps: bool) -> tuple[Any, Any, Any]:
    """A section's keys and serialized values, padded, and a mask of those that are real."""
    section, holder, field, entry = (
        ("feature_lists", "FeatureLists", "feature_list", "FeatureListEntry")
        if in_steps
        else ("context", "Features", "feature", "FeatureEntry")
    )
    _, (sections,) = _decode(payloads, "SequenceExample", [section])
    counts, (entries,) = _decode(sections[:, 0], holder, [field])
    _, (keys, messages) = _decode(entries, f"{holder}.{entry}", ["key", "value"])
    return keys[..., 0], messages[..., 0], tf.sequence_mask(counts[:, 0], tf.shape(entries)[1])


def _for_each_step(rows: Any, steps: Any) -> Any:
    """A value for each step of each record, and 0 for the steps that `rows` lacks."""
    is_step = tf.sequence_mask(steps)
    return tf.boolean_mask(rows.to_tensor(shape=tf.shape(is_step, tf.int64)), is_step)


def _decode(messages: Any, name: str, fields: list[str]) -> Any:
    """Each message's count of each field, and each field's values, padded."""
    # With a blank message at the end, since the op refuses an empty batch.
    blank = [[0, 1], *[[0, 0]] * (messages.shape.rank - 1)]
    counts, values = tf.io.decode_proto(
        tf.pad(messages, blank, constant_values=""),
        f"typedrecord.{name}",
        fields,
        [tf.string] * len(fields),
        _descriptors(),
    )
    return counts[:-1], [field[:-1] for field in values]


@functools.cache
def _descriptors() -> bytes:
    files = FileDescriptorSet()
    example_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    return b"bytes://" + files.SerializeToString()
