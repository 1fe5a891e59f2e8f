"""The bindings of classes that have fields, and of unions of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from typedrecord._faults import HIDDEN, HOLE, Fault, Path, as_fault, brief, unexpected
from typedrecord._models.binding import Binding, Collector, Composite, Location, MaybeBinding
from typedrecord._models.classes import OMITTED, Model, RecordClass
from typedrecord._models.custom import JsonBinding
from typedrecord._models.serializers import Serializers
from typedrecord._models.validation import fault_of, validated
from typedrecord._schema import nodes
from typedrecord._types.markers import Key

_NO_KEY = Key("")


@dataclass(frozen=True)
class BoundField:
    """One field of a class. Without a `binding`, it is neither read nor written."""

    name: str  # In the schema.
    attribute: str  # In the class, which may have a name that a schema cannot, such as `_id`.
    key: Key = _NO_KEY
    binding: Binding | None = None
    node: nodes.Field | None = None
    # Where the class looks for it in its input. We put the value there instead of validating with
    # `by_name=True`, because that fails for a model with its own `__init__`.
    place: tuple[str | int, ...] = ()
    hiding: Literal["skipped", "excluded", "maskable"] | None = None
    has_own_key: bool = False  # Whether the user chose its key with `Key`.
    conversion: tuple[Any, Any] | None = None  # A default such as 0 for a Decimal, and its equal.
    is_unset_by_none: bool = False  # Whether a None is left to its default, which is None.


def _hides_in_json(binding: Binding) -> bool:
    """A schema has no classes inside its JSON, so the nearest model around that must say so."""
    parts = () if isinstance(binding, StructBinding) else binding.parts
    return binding.hides_input or any(map(_hides_in_json, parts))


class StructBinding(Composite):
    """A class that has fields. `extras` stores an instance's other fields, if it may have any."""

    node: nodes.Struct

    def __init__(
        self,
        declared: RecordClass,
        bound: Sequence[BoundField],
        serializers: Serializers,
        extras: Binding | None = None,
    ) -> None:
        self.declared, self.bound_fields, self.extras = declared, bound, extras
        stored = tuple(field.node for field in bound if field.node)
        hides_input = bool(declared.config.get("hide_input_in_errors"))
        hides_input |= any(_hides_in_json(field.binding) for field in bound if field.binding)
        self.node = nodes.Struct(declared.name, stored, declared.keeps_extras, hides_input)
        self.fields = {field.name: field.binding for field in bound if field.binding}
        self.attributes = {f.name: f.attribute for f in bound if f.name != f.attribute}
        self._places = {field.name: field.place for field in bound if field.place}
        self.written = {f.name: f.binding for f in bound if f.binding and f.hiding != "excluded"}
        self._converted_defaults = {f.name: f.conversion for f in bound if f.conversion}
        self.serializers = serializers
        self.skipped, self.excluded, self.maskable = (
            {field.attribute: field.name for field in bound if field.hiding == hiding}
            for hiding in ("skipped", "excluded", "maskable")
        )
        self._unset_by_none = {field.name for field in bound if field.is_unset_by_none}
        self._lifted = [(name, field) for name, field in self.fields.items() if field.lifts]
        renames = any(place != (name,) for name, place in self._places.items())
        leaves_out = declared.omittable or declared.derived or self._unset_by_none
        self._given_defaults = {
            field.name: declared.fields[field.attribute]
            for field in bound
            if field.place and declared.needs_its_default(field.attribute)
        }
        self.rearranges = renames or declared.is_root or bool(leaves_out or self._given_defaults)
        self.lifts = bool(self._lifted or extras) or self.rearranges
        self.needs_lax = not isinstance(declared, Model)
        self.parts = list(self.fields.values())

    def values_of(self, value: Any) -> dict[str, Any]:
        """Return an instance's values by the schema's names. Raises Fault if it is no instance."""
        values = self.declared.values_of(value)
        if not self.attributes:
            return values
        names = {attribute: name for name, attribute in self.attributes.items()}
        return {names.get(attribute, attribute): item for attribute, item in values.items()}

    def all_values_of(self, value: Any) -> dict[str, Any]:
        """`values_of`, for a caller that stores no extra fields. Raises Fault if there are any."""
        values = self.values_of(value)
        if extras := self.declared.extras_of(value):
            cause = f"the extra fields {brief(sorted(extras, key=str))} would be lost"
            raise Fault(f'{cause}: declare them, or give the class extra="allow"')
        return values

    def lower(self, value: Any, found: Collector | None = None) -> Any:
        values = self.values_of(value) if self.extras else self.all_values_of(value)
        for name, (default, converted) in self._converted_defaults.items():
            if values.get(name) is default:
                values = values | {name: converted}
        plain = {}
        # A batch of records that were just read holds their excluded fields too.
        for name, field in (self.written if self.reads_back else self.fields).items():
            if found:
                item = values[name] if name in values else _no_value()
                plain[name] = found.attempt(field.lower, item, name)
                continue
            if name not in values:
                raise _no_value().under(name)
            try:
                plain[name] = field.lower(values[name])
            except (ValueError, Fault) as error:
                fault = as_fault(error)
                info = self.declared.fields[self.attributes.get(name, name)]
                if values[name] is None and info.default is None:
                    fault.advising("To store it, add `| None` to its annotation or override.")
                raise fault.under(name) from error.__cause__
        if self.extras and (extras := self.declared.extras_of(value)):
            plain[nodes.EXTRA] = _of_extras(self.extras.lower, extras)
        return plain

    def lift(self, plain: Any, found: Collector | None = None) -> Any:
        """Return pydantic's input for a plain dict, which this changes in place.

        A field that the dict lacks is left out, and so takes its default.
        """
        if found:
            return self._lift_past_faults(plain, found)
        for name, field in self._lifted:
            if name in plain:
                try:
                    plain[name] = field.lift(plain[name])
                except (ValueError, Fault) as error:
                    raise as_fault(error).under(name) from error.__cause__
        if (text := plain.pop(nodes.EXTRA, None)) and self.extras:
            plain[nodes.EXTRA] = _of_extras(self.extras.lift, text)
        return self.as_input(plain)

    def _lift_past_faults(self, plain: dict[Any, Any], found: Collector) -> Any:
        """A bad field is left out, except from a tuple, whose fields go by their places."""
        values = {}
        for name, item in plain.items():
            if name in self.fields:
                data = found.attempt(self.fields[name].lift, item, name)
            elif self.extras or isinstance(item, Fault):  # A table has those of the whole model.
                data = found.attempt((self.extras or self).lift, item)
            else:
                continue
            if data is not HOLE or (name in self.fields and self.declared.cls is tuple):
                values[name] = data
        return HOLE if plain and not values else self.as_input(values)

    def as_input(self, values: dict[str, Any]) -> Any:
        """Arrange the fields' objects as the input from which pydantic builds an instance."""
        extras = values.pop(nodes.EXTRA, None)
        return extras | self._arranged(values) if extras else self._arranged(values)

    def _arranged(self, values: dict[str, Any]) -> Any:
        if self.declared.is_root:
            # A bare None would be taken for the None of an optional field around the model.
            is_bare = values.get("root") is not None
            return values["root"] if is_bare else self.declared.cls(*values.values())
        if not self.rearranges:
            return values
        data: dict[Any, Any] = {}
        for name, info in self._given_defaults.items():
            if name not in values:
                values[name] = info.get_default(call_default_factory=True)
        for name, value in values.items():
            if value is OMITTED or self.attributes.get(name, name) in self.declared.derived:
                continue
            if value is None and name in self._unset_by_none:
                continue
            *parents, last = self._places[name]
            holder = data
            for parent in parents:
                holder = holder.setdefault(parent, {})
            holder[last] = value
        return tuple(data.values()) if self.declared.cls is tuple else data

    def trace(self, location: Location) -> Path:
        if self.declared.is_root:
            return ["root", *self.fields["root"].trace(location)]
        by_alias = self.declared.config.get("loc_by_alias", True)
        for name, field in self.fields.items():
            where = self._places[name] if by_alias else (self.attributes.get(name, name),)
            if tuple(location[: len(where)]) == where:
                return [name, *field.trace(location[len(where) :])]
        return []


def _no_value() -> Fault:
    return Fault("the field has no value", rule="missing")


def _of_extras(convert: Callable[[Any], Any], extras: Any) -> Any:
    try:
        return convert(extras)
    except Fault as fault:
        fault.cause = f"the extra fields: {fault.cause}"
        if fault.rule == HIDDEN:
            fault.path = [nodes.EXTRA]  # Which is what an override can name.
        raise


class InstanceBinding(StructBinding):
    """A class that is given to the class around it as an instance, and not as its fields.

    `InstanceOf` demands that. So does an override that names a subclass, because pydantic would
    make the declared class of the fields.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.lifts = self.rearranges = True

    def as_input(self, values: dict[str, Any]) -> Any:
        validate = functools.partial(self.declared.adapter.validate_python, strict=False)
        return validated(validate, super().as_input(values), self._invalid)

    def _invalid(self, error: ValidationError) -> Fault:
        first = error.errors()[0]
        return fault_of(first).under(*self.trace(first["loc"]))


class OmittableBinding(MaybeBinding):
    """A key that a TypedDict may lack. It is stored as an optional value is."""

    absent = OMITTED

    def __init__(self, item: Binding) -> None:
        can_be_none = isinstance(item, MaybeBinding) or (
            isinstance(item, JsonBinding) and item.takes_none
        )
        super().__init__(BoxedBinding(item) if can_be_none else item)
        self.lifts = True


class BoxedBinding(Composite):
    """A value in a box, so that None differs from no value. See `nodes.box`."""

    def __init__(self, item: Binding) -> None:
        self.node = nodes.box(item.node)
        self.item = item
        self.parts = [item]

    def lower(self, value: Any, found: Collector | None = None) -> Any:
        return {"value": found.attempt(self.item.lower, value) if found else self.item.lower(value)}

    def lift(self, plain: Any, found: Collector | None = None) -> Any:
        value = plain["value"]
        return found.attempt(self.item.lift, value) if found else self.item.lift(value)

    def trace(self, location: Location) -> Path:
        return self.item.trace(location)


class UnionBinding(Composite):
    node: nodes.Union

    def __init__(self, tag: str, members: Sequence[StructBinding], is_smart: bool) -> None:
        self.node = nodes.Union(tag, tuple(member.node for member in members))
        self.members = self.parts = members
        self.is_smart = (
            is_smart  # Whether pydantic tries every member, for want of a discriminator.
        )
        self._by_tag = {tag: member for member in members for tag in self.node.tags_of(member.node)}
        self._by_class = {member.declared.cls: member for member in reversed(members)}

    def lower(self, value: Any, found: Collector | None = None) -> Any:
        return self.member_for(value).lower(value, found)

    def member_for(self, value: Any) -> StructBinding:
        exact = self._by_class.get(type(value))
        if isinstance(value, dict):  # Only its tag says which TypedDict it is.
            tag = value.get(self.members[0].attributes.get(self.node.tag, self.node.tag))
            tag = getattr(tag, "value", tag)
            exact = self._by_tag.get(tag) if isinstance(tag, int | str | bytes) else None
        for member in [exact] if exact else self.members:
            if member.declared.takes(value):
                return member
        raise unexpected(" or ".join(member.node.name for member in self.members), value)

    def lift(self, plain: Any, found: Collector | None = None) -> Any:
        tag = plain[self.node.tag]
        return HOLE if tag is HOLE else self._by_tag[tag].lift(plain, found)

    def trace(self, location: Location) -> Path:
        # Pydantic puts its own spelling of the tag first, or else the member's name.
        named = [self._by_tag[location[0]]] if location and location[0] in self._by_tag else []
        paths = (member.trace(location[1:]) for member in named or self.members)
        return next(filter(None, paths), [])
