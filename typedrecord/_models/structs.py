"""The bindings of classes that have fields, and of unions of them."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from typedrecord._errors import SchemaError
from typedrecord._faults import HIDDEN, HOLE, Fault, Path, as_fault, brief, unexpected
from typedrecord._models.binding import Binding, Collector, Composite, Location, MaybeBinding
from typedrecord._models.classes import OMITTED, Model, RecordClass
from typedrecord._models.core_schemas import Place
from typedrecord._models.custom import JsonBinding
from typedrecord._models.names import is_storable_name
from typedrecord._models.serializers import Serializers
from typedrecord._models.validation import fault_of, validated
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout, bare_field
from typedrecord._schema.problems import Problems
from typedrecord._types.annotations import members_of, unwrap_field
from typedrecord._types.markers import Key

_NO_KEY = Key("")


@dataclass
class BoundField:
    """One field of a class. Without a `binding`, it is neither read nor written."""

    name: str  # In the schema.
    attribute: str  # In the class, which may have a name that a schema cannot, such as `_id`.
    key: Key = _NO_KEY
    binding: Binding | None = None
    node: nodes.Field | None = None
    # Where the class looks for it in its input. We put the value there instead of validating with
    # `by_name=True`, because that fails for a model with its own `__init__`.
    place: Place = ()
    hiding: Literal["skipped", "excluded", "maskable"] | None = None
    has_own_key: bool = False  # Whether the user chose its key with `Key`.
    is_unset_by_none: bool = False  # Whether a None is left to its default, which is None.


def _hides_in_json(binding: Binding) -> bool:
    """A schema has no classes inside its JSON, so the nearest model around that must say so."""
    parts = () if isinstance(binding, StructBinding) else binding.parts
    return binding.hides_input or any(map(_hides_in_json, parts))


def _equal_of(default: Any, node: nodes.Node) -> Any:
    """Pydantic leaves a default as it is, so a Decimal field may hold 0. None if it cannot."""
    node = node.item if isinstance(node, nodes.Maybe) else node
    kind = node.stored_as.python_type if isinstance(node, nodes.Scalar) else None
    if type(default) in (int, float) and kind in (bool, int, Decimal) and kind is not type(default):
        with suppress(ArithmeticError, ValueError):
            return kind(default) if kind(default) == default else None
    return None


class StructBinding(Composite):
    """A class that has fields. `extras` stores an instance's other fields, if it may have any.

    If it `is_built`, the class around it is given an instance, and not its fields. `InstanceOf`
    demands that. So does an override that names a subclass, because pydantic would make the
    declared class of the fields.
    """

    node: nodes.Struct

    def __init__(
        self,
        declared: RecordClass,
        bound: Sequence[BoundField],
        serializers: Serializers,
        extras: Binding | None = None,
        is_built: bool = False,
    ) -> None:
        self.declared, self.bound_fields, self.serializers = declared, bound, serializers
        self.extras, self.is_built = extras, is_built or not declared.takes_fields
        self.fields = {field.name: field.binding for field in bound if field.binding}
        self.written = {f.name: f.binding for f in bound if f.binding and f.hiding != "excluded"}
        self.parts = list(self.fields.values())
        self.attributes = {f.name: f.attribute for f in bound if f.name != f.attribute}
        self.skipped, self.excluded, self.maskable = (
            {field.attribute: field.name for field in bound if field.hiding == hiding}
            for hiding in ("skipped", "excluded", "maskable")
        )
        stored = tuple(field.node for field in bound if field.node)
        hides = declared.config.get("hide_input_in_errors") or any(map(_hides_in_json, self.parts))
        self.node = nodes.Struct(declared.name, stored, declared.keeps_extras, bool(hides))
        self._infos = {f.name: declared.fields[f.attribute] for f in bound if f.binding}
        equals = {f.name: _equal_of(self._infos[f.name].default, f.type) for f in stored}
        self._equal_defaults = {name: equal for name, equal in equals.items() if equal is not None}
        self._places = {field.name: field.place for field in bound if field.place}
        self._unset_by_none = {field.name for field in bound if field.is_unset_by_none}
        self._given = [f.name for f in bound if f.place and declared.needs_its_default(f.attribute)]
        self._lifted = [(name, field) for name, field in self.fields.items() if field.lifts]
        renames = any(place != (name,) for name, place in self._places.items())
        leaves_out = declared.omittable or declared.derived or self._unset_by_none or self._given
        self.rearranges = bool(self.is_built or renames or declared.is_root or leaves_out)
        self.lifts = bool(self._lifted or extras) or self.rearranges
        self.needs_lax = not isinstance(declared, Model)

    def values_of(self, value: Any) -> dict[str, Any]:
        """Return an instance's values by the schema's names. Raises Fault if it is no instance."""
        values = self.declared.values_of(value)
        if not self.attributes:
            return values
        names = {attribute: name for name, attribute in self.attributes.items()}
        return {names.get(attribute, attribute): item for attribute, item in values.items()}

    def lower(self, value: Any, found: Collector | None = None) -> Any:
        values, extras = self.values_of(value), self.declared.extras_of(value)
        if extras and not self.extras:
            cause = f"the extra fields {brief(sorted(extras, key=str))} would be lost"
            raise Fault(f'{cause}: declare them, or give the class extra="allow"')
        for name, equal in self._equal_defaults.items():
            if values.get(name) is self._infos[name].default:
                values = values | {name: equal}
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
                if values[name] is None and self._infos[name].default is None:
                    fault.advising("To store it, add `| None` to its annotation or override.")
                raise fault.under(name) from error.__cause__
        if extras and self.extras:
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
        data = self._arranged(values) if self.rearranges else values
        if extras and (clashes := extras.keys() & data.keys()):
            cause = f"the extra field {brief(min(clashes))} would be lost behind a declared one"
            raise Fault(f"{cause}: read the record with the class that wrote it")
        data = extras | data if extras else data
        return validated(self._instance, data, self._invalid) if self.is_built else data

    def _instance(self, data: Any) -> Any:
        if self.declared.takes_fields:
            return self.declared.adapter.validate_python(data, strict=False)
        return self.declared.cls(**data)

    def _invalid(self, error: ValidationError) -> Fault:
        first = error.errors()[0]
        return fault_of(first).under(*self.trace(first["loc"]))

    def _arranged(self, values: dict[str, Any]) -> Any:
        if self.declared.is_root:
            # A bare None would be taken for the None of an optional field around the model.
            is_bare = values.get("root") is not None
            return values["root"] if is_bare else self.declared.cls(*values.values())
        data: dict[Any, Any] = {}
        for name in self._given:
            if name not in values:
                values[name] = self._infos[name].get_default(call_default_factory=True)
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


def omittable(item: Binding) -> MaybeBinding:
    """Bind a key that a TypedDict may lack. It is stored as an optional value is."""
    has_none = isinstance(item, MaybeBinding) or (isinstance(item, JsonBinding) and item.takes_none)
    return MaybeBinding(BoxedBinding(item) if has_none else item, OMITTED)


class BoxedBinding(Composite):
    """A value in a box, so that None differs from no value. See `nodes.box`."""

    def __init__(self, item: Binding) -> None:
        self.node, self.item, self.parts = nodes.box(item.node), item, [item]

    def lower(self, value: Any, found: Collector | None = None) -> Any:
        return {"value": found.attempt(self.item.lower, value) if found else self.item.lower(value)}

    def lift(self, plain: Any, found: Collector | None = None) -> Any:
        value = plain["value"]
        return found.attempt(self.item.lift, value) if found else self.item.lift(value)


class UnionBinding(Composite):
    node: nodes.Union

    def __init__(self, tag: str, members: Sequence[StructBinding], is_smart: bool) -> None:
        self.node = nodes.Union(tag, tuple(member.node for member in members))
        self.members = self.parts = members
        self.is_smart = is_smart  # Whether pydantic tries each member, having no discriminator.
        self._by_tag = {tag: member for member in members for tag in self.node.tags_of(member.node)}
        uses = Counter(member.declared.cls for member in members)
        self._by_class = {one.declared.cls: one for one in members if uses[one.declared.cls] == 1}

    def lower(self, value: Any, found: Collector | None = None) -> Any:
        return self.member_for(value).lower(value, found)

    def member_for(self, value: Any) -> StructBinding:
        exact = self._by_class.get(type(value))
        if (
            exact is None
        ):  # Only its tag says which TypedDict it is, or which use of a generic class.
            name = self.node.tag
            tag = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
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


# What lets a union stay in columns: a tag, and keys that keep its members apart.


def tag_of(members: list[RecordClass], named: str | None) -> str | None:
    """Return the field whose Literals tell the members apart, or None if there is none.

    It is the `named` discriminator if there is one, and otherwise the first field that serves.
    """
    first = min(members, key=lambda member: member.name)  # Their own order is not reliable.
    for name in first.fields if named is None else [named]:
        values: list[Any] = []
        for member in members:
            if name not in member.fields or name in member.omittable:
                break
            parts = unwrap_field(member.fields[name])
            options = members_of(parts).options
            if parts.optional or not all(get_origin(option) is Literal for option in options):
                break
            own = [getattr(value, "value", value) for one in options for value in get_args(one)]
            if not all(isinstance(value, int | str | bytes) for value in own):
                break
            values += set(own)
        else:
            if len(set(values)) == len(values) and is_storable_name(name):
                return name
    return None


def has_one_tag(union: nodes.Union) -> bool:
    """Whether every member stores its tag as a choice, and all under one key and of one kind."""
    tags = {bare_field(member.field(union.tag)) for member in union.members}
    return len(tags) == 1 and all(map(union.tags_of, union.members))


def keep_apart(union: nodes.Union, members: Sequence[StructBinding], in_list: bool) -> None:
    """Give a new key to each field that two members would store in one feature.

    The key gets the member's tag as a prefix. All such fields move but those that have a `Key`,
    because no member is reliably the first: `typing` caches `A | B` and `B | A` as one.
    """
    # By the first part of the key, one field for each way in which something is stored there.
    by_head: dict[str, dict[object, nodes.Field]] = defaultdict(dict)
    for field in (field for member in union.members for field in member.fields):
        by_head[field.key.partition("/")[0]][field.name, bare_field(field)] = field
    features = functools.cache(lambda field: _features(field, in_list))

    def clashes(field: nodes.Field) -> bool:
        heads = {field.key.partition("/")[0], ""} if field.key else [*by_head]
        form = field.name, bare_field(field)
        unlike = (one for head in heads for its, one in by_head[head].items() if its != form)
        return any(features(field) & features(other) for other in unlike)

    for member in members:
        prefix = min(union.tags_of(member.node))
        fixed = {union.tag, *(field.name for field in member.bound_fields if field.has_own_key)}
        fields = tuple(
            replace(field, key=f"{prefix}/{field.key}".removesuffix("/"))
            if field.name not in fixed and clashes(field)
            else field
            for field in member.node.fields
        )
        member.node = replace(member.node, fields=fields)


def _features(field: nodes.Field, in_list: bool) -> set[tuple[str, bool]]:
    """The features that a member's field takes. In a list it has row lengths, like an optional."""
    node: nodes.Node = nodes.Struct("", (field,))
    node = nodes.Many(nodes.Maybe(node)) if in_list else node
    try:
        layout = Layout(nodes.Struct("", (nodes.Field("union", "union", node),)), Problems(""))
    except SchemaError:  # It has no layout alone. That of the whole record reports any clash.
        return set()
    return {(slot.key, slot.steps) for slot in layout.slots}
