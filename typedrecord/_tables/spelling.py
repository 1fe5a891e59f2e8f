"""From a payload to a row: records as JSON's values, in the forms that `parsing` reads back."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._faults import Fault
from typedrecord._files.decoding import Runs, records_in
from typedrecord._files.fault_policy import Report
from typedrecord._infer.fields import TOP_NAME, draft_for, struct_of, told_apart
from typedrecord._infer.survey import Profile, Survey, content_of, parse_example
from typedrecord._models.schema import Schema, layout_of
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import model_codec
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column
from typedrecord._tables.formats import SEPARATORS, Format
from typedrecord._tables.parsing import RowParser
from typedrecord._tables.rows import FieldFinder, Reading
from typedrecord._types.elements import Element
from typedrecord._types.elements.numbers import spell_float
from typedrecord._types.elements.texts import Bytes
from typedrecord._types.markers import fit_shape
from typedrecord._wire.examples.companions import zone_in
from typedrecord._wire.numbers import shortest_float32, widened
from typedrecord.features import Feature, SequenceExample

Spell = Callable[[Any], Any]


def spell_float32(value: float) -> float | str:
    return spell_float(shortest_float32(value))


def spell_time(element: Element, plain: int) -> str:
    """A zone's name follows in brackets, as in RFC 9557."""
    _, bracket, name = zone_in(plain).partition("[")
    return f"{element.spell(plain)}{bracket}{name}"


@dataclass(frozen=True)
class Spellers:
    """`by_key` if fields go by their keys. `spreads_extras` if extra fields go beside them."""

    by_key: bool
    spreads_extras: bool

    def of(self, node: nodes.Node) -> Spell:
        match node:
            case nodes.Scalar(stored_as=element):
                return partial(spell_time, element) if element.has_zone else element.spell
            case nodes.Tensor():
                return lambda array: _array(array, node)
            case nodes.Maybe():
                inner = self.of(node.item)
                return lambda plain: None if plain is None else inner(plain)
            case nodes.Many(container="dict", item=nodes.Struct(fields=(keys, values))):
                return self._dict(keys.type, values.type)
            case nodes.Many() | nodes.Fixed():
                item = self.of(node.item)
                return lambda plain: list(map(item, plain))
            case nodes.Struct():
                return self.struct(node, [f.key if self.by_key else f.name for f in node.fields])
            case nodes.Union():
                by_tag = {tag: self.of(one) for one in node.members for tag in node.tags_of(one)}
                return lambda plain: by_tag[plain[node.tag]](plain)

    def struct(self, node: nodes.Struct, labels: Sequence[str]) -> Spell:
        members, finder = [], FieldFinder(node, labels if self.by_key else None)
        for label, field in zip(labels, node.fields, strict=True):
            boxed = nodes.in_box(field.type)
            members.append((label, field.name, self.of(boxed or field.type), bool(boxed)))

        def spell(plain: dict[str, Any]) -> dict[str, Any]:
            # A key that may be both missing and None is left out where it is missing.
            spelled = {
                label: spell_value(plain[name]["value"] if is_boxed else plain[name])
                for label, name, spell_value, is_boxed in members
                if not is_boxed or plain[name] is not None
            }
            if nodes.EXTRA in plain:
                extras = json.loads(plain[nodes.EXTRA], parse_constant=str)
                # One that would pass for a field cannot go beside them.
                spreads = self.spreads_extras and not any(map(finder.has, extras))
                spelled |= extras if spreads else {nodes.EXTRA: extras}
            return spelled

        return spell

    def _dict(self, keys: nodes.Node, values: nodes.Node) -> Spell:
        key, value = self.of(keys), self.of(values)
        is_json = isinstance(keys, nodes.Scalar) and keys.stored_as.notation == "json"

        def spell(plain: Any) -> Any:
            pairs = [[key(entry["keys"]), value(entry["values"])] for entry in plain]
            # An object's keys are text, so one that is JSON of another kind would not come back.
            return pairs if is_json and any(type(k) is not str for k, _ in pairs) else dict(pairs)

        return spell


def _array(array: NDArray[Any], node: nodes.Tensor) -> Any:
    if not array.size and fit_shape(np.array(array.tolist()), node.shape).shape != array.shape:
        return {"shape": list(array.shape)}  # No list can spell the shape (0, 5).
    array = widened(array)
    if array.dtype.kind not in "fc":
        return array.tolist()
    spell: Spell = spell_float32 if array.dtype == np.float32 else spell_float
    spelled = list(map(str if array.dtype.kind == "c" else spell, array.ravel().tolist()))
    return spelled if array.ndim == 1 else np.array(spelled, object).reshape(array.shape).tolist()


class View:
    """`labels` has the name to show for each of the model's fields, if not its own.

    With them, the fields of nested models are shown by key.
    """

    def __init__(self, codec: ModelCodec[Any], labels: list[str] | None = None) -> None:
        self.codec = codec.as_written()
        self.root = nodes.as_written(self.codec.root)  # It still reads one that has no default.
        self.shows_keys = labels is not None
        self.labels = labels or [field.name for field in self.root.fields]
        self._of_two_kinds: list[Profile] = []

    @classmethod
    def by_key(cls, survey: Survey, declared: Schema | None, any_kinds: bool) -> View:
        """A `declared` schema knows what features cannot show, such as that one is a Float64.

        With `any_kinds`, a feature whose kind varies has no field, and is spelled as it is found.
        """
        varying = [profile for profile in survey.profiles if any_kinds and len(profile.kinds) > 1]
        scalars = {} if declared is None else _scalars(declared)
        entries = told_apart(
            [
                draft_for(profile, survey.records, scalars.get((profile.key, profile.is_steps)))
                for profile in survey.profiles
                if not any_kinds or len(profile.kinds) < 2
            ]
        )
        root = struct_of(TOP_NAME, entries)
        labels = [e.label for e in entries if not (root.keeps_extras and e.label == nodes.EXTRA)]
        view = cls(model_codec(Schema(root).to_model()), labels)
        view._of_two_kinds = varying
        return view

    def objects(
        self, runs: Runs, report: Report, table: Format | None = None
    ) -> Iterator[dict[str, Any]]:
        """For a `table`, and not only for eyes, they must read back as they are."""
        codec, schema = self.codec, self.codec.schema
        spell = Spellers(self.shows_keys, table not in SEPARATORS).struct(self.root, self.labels)
        has_json = nodes.holds_extras(self.root) or any(map(is_json, schema.columns))
        labels = self.labels if self.shows_keys else None
        parse = RowParser(codec, labels, Reading()).plain

        def spelled(payload: bytes) -> Any:
            try:
                value = spell(codec.binding.lower(record := codec.unpack(payload)))
                # Only a field that is typed as a float turns the text "NaN" into a number again.
                is_doubtful = table and has_json and (b"NaN" in payload or b"Infinity" in payload)
                if is_doubtful and codec.pack(codec.build(parse(value))) != codec.pack(record):
                    raise Fault("JSON has no NaN or infinity, and it would be text: write .parquet")
            except Fault as fault:  # Or a default or a validator gave a value of another type.
                raise codec.reporter.decode_error(fault, payload) from None
            if self._of_two_kinds:
                message = parse_example(payload)
                for profile in self._of_two_kinds:
                    label = profile.key + "[steps]" * (profile.key in value)
                    value[label] = _as_found(profile, message)
            return value

        return records_in(runs, Codec(pack=bytes, unpack=spelled), report)


def _as_found(profile: Profile, message: SequenceExample) -> Any:
    def spell(feature: Feature) -> Any:
        kind, values = content_of(feature)
        if kind == "bytes":
            values = [*map(bytes.decode if profile.is_text else Bytes().spell, values)]
        values = [*map(spell_float32, values)] if kind == "float" else values
        is_single = (profile.lengths.low, profile.lengths.high) == (1, 1)
        return None if kind is None else values[0] if is_single else values

    if not profile.is_steps:
        return spell(message.context.feature[profile.key])
    steps = message.feature_lists.feature_list.get(profile.key)
    return steps and [*map(spell, steps.feature)]


def _scalars(schema: Schema) -> dict[tuple[str, bool], nodes.Scalar]:
    slots = layout_of(schema).slots
    return {
        slots[column.slots[0]][:2]: nodes.Scalar(column.element)
        for column in schema.columns
        if column.scalar and not is_json(column)
    }


def is_json(column: Column) -> bool:
    return column.scalar is not None and column.scalar.stored_as.notation == "json"
