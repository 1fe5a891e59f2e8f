"""From a payload to a row: records as JSON's values, in the forms that `parsing` reads back."""

import json
from collections.abc import Callable, Iterator, Sequence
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
from typedrecord._tables.parsing import FieldFinder, Labels, RowParser, with_labels
from typedrecord._types.elements import Element
from typedrecord._types.elements.numbers import Float32, spell_float
from typedrecord._types.elements.texts import Bytes
from typedrecord._types.markers import fit_shape
from typedrecord._wire.examples.companions import zone_in
from typedrecord._wire.numbers import widened
from typedrecord.features import Feature, SequenceExample

Spell = Callable[[Any], Any]
LineOf = Callable[[Any], bytes]  # Of a spelled record. Raises Fault if the table cannot hold it.

_spell_float32 = Float32().spell


class View:
    """Records for a `table`, from which they must read back as they are, or with None for eyes.

    The features in `two_kinds`, whose keys no one type fits, are spelled as they are found.
    """

    def __init__(
        self,
        codec: ModelCodec[Any],
        labels: Labels,
        table: Format | None,
        two_kinds: Sequence[Profile] = (),
    ) -> None:
        self.codec, self.by_key = codec.as_written(), labels is not None
        # The codec still reads an excluded field that has no default.
        self.root = with_labels(nodes.as_written(self.codec.root), labels)
        self._labels, self._table, self._two_kinds = labels, table, two_kinds

    def label(self, field: nodes.Field) -> str:
        return field.key if self.by_key else field.name

    def lines(self, runs: Runs, report: Report, line_of: LineOf) -> Iterator[bytes]:
        codec, spell = self.codec, self._struct(self.root)
        has_json = any(map(is_json, codec.schema.columns))
        checks_nans = self._table and (has_json or nodes.holds_extras(self.root))
        parse = RowParser(codec, self._labels, None).plain

        def line(payload: bytes) -> bytes:
            try:
                value = spell(codec.binding.lower(record := codec.unpack(payload)))
                # Only a field that is typed as a float turns the text "NaN" into a number again.
                is_doubtful = checks_nans and (b"NaN" in payload or b"Infinity" in payload)
                if is_doubtful and codec.pack(codec.build(parse(value))) != codec.pack(record):
                    cause = "JSON has no NaN or infinity, and it would be text: write .parquet"
                    raise Fault(cause, rule_in_words=cause)
                for profile in self._two_kinds:
                    label = profile.key + "[steps]" * (profile.key in value)
                    value[label] = _as_found(profile, parse_example(payload))
                return line_of(value)
            except Fault as fault:  # Or a default or a validator gave a value of another type.
                raise codec.reporter.decode_error(fault, payload) from None

        return records_in(runs, Codec(pack=bytes, unpack=line), report)

    def _of(self, node: nodes.Node) -> Spell:
        match node:
            case nodes.Scalar(stored_as=element):
                return partial(spell_time, element) if element.has_zone else element.spell
            case nodes.Tensor():
                return partial(_array, node)
            case nodes.Maybe():
                inner = self._of(node.item)
                return lambda plain: None if plain is None else inner(plain)
            case nodes.Many(container="dict", item=nodes.Struct(fields=(keys, values))):
                return self._dict(keys.type, values.type)
            case nodes.Many() | nodes.Fixed():
                item = self._of(node.item)
                return lambda plain: list(map(item, plain))
            case nodes.Struct():
                return self._struct(node)
            case nodes.Union():
                by_tag = {tag: self._of(one) for one in node.members for tag in node.tags_of(one)}
                return lambda plain: by_tag[plain[node.tag]](plain)

    def _struct(self, node: nodes.Struct) -> Spell:
        members, finder = [], FieldFinder(node, self.by_key)
        for field in node.fields:
            boxed = nodes.in_box(field.type)
            members.append((self.label(field), field.name, self._of(boxed or field.type), boxed))

        def spell(plain: dict[str, Any]) -> dict[str, Any]:
            # A key that may be both missing and None is left out where it is missing.
            spelled = {
                label: spell_value(plain[name]["value"] if boxed else plain[name])
                for label, name, spell_value, boxed in members
                if not boxed or plain[name] is not None
            }
            if nodes.EXTRA in plain:
                extras = json.loads(plain[nodes.EXTRA], parse_constant=str)
                # In JSON they go beside the fields, unless one would pass for a field.
                spreads = self._table not in SEPARATORS and not any(map(finder.has, extras))
                spelled |= extras if spreads else {nodes.EXTRA: extras}
            return spelled

        return spell

    def _dict(self, keys: nodes.Node, values: nodes.Node) -> Spell:
        key, value = self._of(keys), self._of(values)
        in_json = isinstance(keys, nodes.Scalar) and keys.stored_as.notation == "json"

        def spell(plain: Any) -> Any:
            pairs = [[key(entry["keys"]), value(entry["values"])] for entry in plain]
            # An object's keys are text, so one that is JSON of another kind would not come back.
            return pairs if in_json and any(type(k) is not str for k, _ in pairs) else dict(pairs)

        return spell


def view_by_key(survey: Survey, declared: Schema | None, table: Format | None) -> View:
    """A `declared` schema knows what features cannot show, such as that one is a Float64."""
    scalars = {}
    if declared is not None:
        slots = layout_of(declared).slots
        known = (one for one in declared.columns if one.scalar and not is_json(one))
        scalars = {slots[column.slots[0]][:2]: nodes.Scalar(column.element) for column in known}
    profiles = survey.profiles
    mixed = {one.key for one in profiles if len(one.kinds) > 1 and table is None}
    two_kinds = [one for one in profiles if one.key in mixed]
    regular = (one for one in profiles if one.key not in mixed)
    drafts = told_apart([draft_for(one, survey.records, scalars.get(one.id)) for one in regular])
    root = struct_of(TOP_NAME, drafts)
    labels = [one.label for one in drafts if not (root.keeps_extras and one.label == nodes.EXTRA)]
    return View(model_codec(Schema(root).to_model()), labels, table, two_kinds)


def is_json(column: Column) -> bool:
    return column.scalar is not None and column.scalar.stored_as.notation == "json"


def spell_time(element: Element, plain: int) -> str:
    """A zone's name follows in brackets, as in RFC 9557."""
    _, bracket, name = zone_in(plain).partition("[")
    return f"{element.spell(plain)}{bracket}{name}"


def _array(node: nodes.Tensor, array: NDArray[Any]) -> Any:
    if not array.size and fit_shape(np.array(array.tolist()), node.shape).shape != array.shape:
        return {"shape": list(array.shape)}  # No list can spell the shape (0, 5).
    array = widened(array)
    if array.dtype.kind not in "fc":
        return array.tolist()
    spell: Spell = _spell_float32 if array.dtype == np.float32 else spell_float
    spelled = list(map(str if array.dtype.kind == "c" else spell, array.ravel().tolist()))
    return spelled if array.ndim == 1 else np.array(spelled, object).reshape(array.shape).tolist()


def _as_found(profile: Profile, message: SequenceExample) -> Any:
    def spell(feature: Feature) -> Any:
        kind, values = content_of(feature)
        if kind == "bytes":
            values = [*map(bytes.decode if profile.is_text else Bytes().spell, values)]
        values = [*map(_spell_float32, values)] if kind == "float" else values
        if kind is None:
            return None
        return values if profile.has_lists else values[0]

    if not profile.is_steps:
        return spell(message.context.feature[profile.key])
    steps = message.feature_lists.feature_list.get(profile.key)
    return steps and [*map(spell, steps.feature)]
