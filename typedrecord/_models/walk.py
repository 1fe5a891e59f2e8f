"""The one walk over a class's annotations. It gives a binding, whose `node` is the schema.

`_by_marker` and then `_by_type` list every kind of annotation that can be stored, and the first
rule that applies binds it. A field that cannot be stored is left out and noted among the problems,
so that one error can report them all.
"""

import collections
import copy
import enum
import functools
import inspect
from collections import abc
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, cast, get_args, get_origin

import numpy as np
import pydantic
from pydantic.fields import FieldInfo

from typedrecord._errors import SchemaError
from typedrecord._models import binding as b
from typedrecord._models import constraints, core_schemas, hiding, leaves, structs
from typedrecord._models.classes import MixedTuple, Model, RecordClass, TypedDict, record_class
from typedrecord._models.custom import FieldAdapter, Formless, JsonBinding, ViaBinding, json_options
from typedrecord._models.names import storable_names
from typedrecord._models.overrides import Overrides
from typedrecord._models.serializers import Serializers
from typedrecord._models.structs import BoundField, StructBinding, UnionBinding
from typedrecord._schema import nodes
from typedrecord._schema.problems import Problems, Unstorable, too_deep
from typedrecord._types import markers
from typedrecord._types.annotations import Unwrapped, members_of, unwrap, unwrap_field
from typedrecord._types.elements import element_for
from typedrecord._types.elements.numbers import Unrounded
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._types.markers import ArrayMarker, AsJson, HidingMarker, Key, Skip, Steps, Via

CONTAINER_OF: dict[Any, type] = {
    **{kind: kind for kind in (list, tuple, set, frozenset, dict)},
    **{kind: kind for kind in (collections.deque, collections.OrderedDict)},
    **dict.fromkeys((abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
    **dict.fromkeys((collections.defaultdict, collections.Counter), dict),
    abc.Set: frozenset,
    abc.MutableSet: set,
}
# Classes that all refer to each other have a path for every order in which they can be visited.
_MAX_RECURSIVE_FIELDS = 20_000


@dataclass(frozen=True)
class BoundModel:
    root: StructBinding
    hidden: hiding.Hidden
    problems: Problems  # Laying the schema out adds to them, and raises them all.
    has_smart_union: bool  # Whether pydantic tries every member of some union.
    needs_lax: bool  # Whether strict mode would refuse what the bindings lift.
    unused_overrides: list[str]  # The paths that match no field, which are among the problems.
    is_from_the_wire: bool  # Whether each lifted value is sure to have its declared type and shape.


class _TooManyPaths(Exception):
    """The walk must start again, and store as JSON the classes that are further down."""


def bind_model(
    model: Any, overrides: Mapping[Any, Any] | None = None, is_shallow: bool = False
) -> BoundModel:
    walk, declared = _Walk(model, overrides, is_shallow), record_class(model)
    assert declared is not None
    problems = Problems(declared.name)
    try:
        with suppress(SchemaError, pydantic.PydanticUserError):  # The walk says more.
            walk.places = core_schemas.places_in(declared.adapter.core_schema)
        root = _struct(declared, _Site(walk, problems, {}))
    except _TooManyPaths:
        return bind_model(model, overrides, is_shallow=True)
    except Unstorable as problem:
        problems.add(declared.name, problem)
        problems.raise_if_any()
    except RecursionError:
        raise too_deep(declared.name) from None
    inside = list(b.bindings_in(root))
    # Only the validator of `Shape` counts the steps of an array.
    is_converted = any(isinstance(one, ViaBinding | b.ArrayStepsBinding) for one in inside)
    return BoundModel(
        root,
        hiding.hidden_in(root),
        problems,
        has_smart_union=any(isinstance(one, UnionBinding) and one.is_smart for one in inside),
        # An override may lift another type than the declared one, as a float for an int.
        needs_lax=bool(overrides) or any(one.needs_lax for one in inside),
        unused_overrides=walk.overrides.report_unused(problems),
        is_from_the_wire=not (overrides or is_converted),
    )


class _Walk:
    """What all the sites of one walk share."""

    def __init__(self, model: Any, overrides: Mapping[Any, Any] | None, is_shallow: bool) -> None:
        self.model, self.is_shallow = model, is_shallow
        self.overrides = Overrides({} if overrides is None else overrides)
        self.fields = self.recursions = 0  # How many it has met.
        # A class is met once for each path to it, and pydantic is slow to make an adapter.
        self._serializers: dict[object, Serializers] = {}
        self.json_made: dict[str, tuple[list[Any], JsonBinding]] = {}
        self.hiding_in: dict[object, JsonBinding | None] = {}
        self.marker_in_class = functools.cache(self.overrides.hiding_marker_in)
        self.places: dict[tuple[Any, str], list[core_schemas.Place]] = {}

    def serializers_of(self, declared: RecordClass) -> Serializers:
        key = declared.cls, repr((declared.annotation, declared.config.get("json_encoders")))
        if key not in self._serializers:
            self._serializers[key] = Serializers(declared)
        return self._serializers[key]


@dataclass(frozen=True)
class _Site:
    """Where the walk is."""

    walk: _Walk
    problems: Problems
    config: Mapping[str, Any]
    path: tuple[str, ...] = ()
    member_path: tuple[str, ...] = ()  # `path`, with the class of each union's member on the way.
    within: tuple[Any, ...] = ()  # The classes and aliases on the way, to catch recursion.
    overridden: tuple[Any, ...] = ()  # The types whose overrides are on the way.
    is_overridden: bool = False  # Whether an override, and not the class, gave this annotation.
    needs_instance: bool = False  # Whether pydantic could not make the next class of its fields.
    in_list: bool = False  # A feature list does not count, since each step is stored by itself.
    may_be_absent: bool = False  # Whether a record can do without it, as if it is in a list.
    has_own_types: bool = False  # Whether the class has a field that only its core schema explains.
    keeps: bool = False  # Whether a `Keep` covers it.
    tag: str | None = None  # The field that tells this member of a union from the others.

    @property
    def name(self) -> str:
        return ".".join((self.problems.model, *self.path))

    @property
    def paths(self) -> tuple[str, str]:
        """The dotted paths by which an override can name it."""
        return ".".join(self.member_path), ".".join(self.path)

    def inside(self, parts: Unwrapped, **changes: Any) -> Self:
        return replace(self, within=(*self.within, *parts.aliases), **changes)


def _bind(parts: Unwrapped, site: _Site) -> b.Binding:
    """Bind any annotation: apply its type's override, then the first rule that fits."""
    parts, overridden = site.walk.overrides.of_type(parts, site.overridden)
    for item in parts.metadata:
        if leaves.is_subclass(item, markers.Marker):
            raise Unstorable(f"{item.__name__} is not called", f"write {item.__name__}(...)")
    if parts.marker(Key):
        raise Unstorable("Key is on an item", "put it on the field: Annotated[list[X], Key()]")
    if isinstance(marker := parts.marker(HidingMarker), Skip):
        raise Unstorable("Skip is on an item", "put it on the field that holds the items")
    is_one_of_several = parts.optional or len(parts.options) > 1
    site = replace(
        site,
        overridden=overridden,
        is_overridden=site.is_overridden or parts.is_overridden,
        needs_instance=site.needs_instance or _needs_instance(parts),
        keeps=site.keeps or marker is not None,
        may_be_absent=site.may_be_absent or site.in_list or is_one_of_several,
    )
    parts = hiding.without_serializers(parts) if site.keeps else parts
    marked = _by_marker(parts, site)
    binding = _with_hiding(marked or _by_type(parts, site), site)
    is_optional = parts.optional if marked or not parts.options[1:] else members_of(parts).optional
    return b.MaybeBinding(binding) if is_optional else binding


def _by_marker(parts: Unwrapped, site: _Site) -> b.Binding | None:
    """The rules for what says how it is stored, and for the types that take our markers."""
    via, is_json = parts.marker(Via), parts.marker(AsJson)
    if via and is_json:
        raise Unstorable("it has both Via and AsJson", "keep one")
    if parts.marker(leaves.DECODES):
        if via or is_json:
            raise Unstorable("its validation decodes text", "remove Via or AsJson")
        return leaves.serialized(parts, site.config)
    if via:
        return _via(via, parts, site)
    if is_json:
        _refuse_markers(parts, (Steps, ArrayMarker), "an AsJson field")
        try:
            return JsonBinding(leaves.declared_type(parts), site.config, is_declared=True)
        except pydantic.PydanticUserError:
            raise Unstorable("pydantic has no JSON form for it", "use Via(...)") from None
    if parts.origin is np.ndarray:
        return leaves.array(parts)
    if parts.origin is EncodedImage:
        _refuse_markers(parts.without(markers.Shape), (ArrayMarker, Steps), "an EncodedImage")
        return leaves.encoded_image(parts)
    _refuse_markers(parts, ArrayMarker, "anything but an Array")
    if CONTAINER_OF.get(parts.origin) not in (list, tuple, collections.deque):
        _refuse_markers(parts, Steps, "anything but a list, a tuple or an Array")
    return _json(parts, site) if pydantic.JsonValue in parts.aliases else None


def _by_type(parts: Unwrapped, site: _Site) -> b.Binding:
    if len(parts.options) > 1:
        return _union(parts, site) or _json(parts, site)
    leaves.refuse_unsafe(parts)
    if _recurs(parts, site) or parts.origin in (Any, object, None):
        return _json(parts, site)
    if parts.origin is Literal or leaves.is_subclass(parts.type, enum.Enum):
        return leaves.choices(parts, site.config)
    if element_for(parts.type):
        return leaves.scalar(parts, site.config, site.is_overridden)
    if parts.origin in CONTAINER_OF:
        return _container(CONTAINER_OF[parts.origin], parts, site)
    declared = record_class(parts.type, site.config)
    if declared and (site.needs_instance or not declared.takes_only_data):
        struct = _struct(declared, site.inside(parts)) if declared.fields else None
        return struct if struct and (struct.node.fields or site.problems) else _json(parts, site)
    return leaves.serialized(parts, site.config, site.needs_instance)


def _refuse_markers(parts: Unwrapped, kinds: type | tuple[type, ...], where: str) -> None:
    if marker := parts.marker(kinds):
        cause = f"{type(marker).__name__} has no meaning on {where}"
        raise Unstorable(cause, "remove it, or move it to the type that it describes")


def _needs_instance(parts: Unwrapped) -> bool:
    takes_it_as_it_is: Any = (pydantic.InstanceOf, pydantic.SkipValidation)
    return parts.is_overridden or parts.marker(takes_it_as_it_is) is not None


def _recurs(parts: Unwrapped, site: _Site) -> bool:
    """Whether it lies inside itself, or beyond where a shallow walk goes."""
    is_beyond = site.walk.is_shallow and site.path[1:] and any(map(record_class, parts.options))
    recurs = any(seen in site.within for seen in (*parts.aliases, *parts.options))
    site.walk.recursions += recurs
    return bool(is_beyond or recurs)


def _via(via: Via, parts: Unwrapped, site: _Site) -> b.Binding:
    passed_on = Steps if parts.origin is np.ndarray else (Steps, ArrayMarker)
    wire = unwrap(via.wire_type, [item for item in parts.metadata if isinstance(item, passed_on)])
    if wire.optional:
        raise Unstorable("Via's wire type is optional", "make the field optional instead")
    stored = _bind(wire, replace(site, config={}, needs_instance=False))
    return ViaBinding(via, leaves.declared_type(parts), stored)


def _json(parts: Unwrapped, site: _Site) -> b.Binding:
    # Unions are equal in any order, and two classes may have one repr, so both must agree.
    key = repr((parts.options, parts.metadata, json_options(site.config)))
    made = site.walk.json_made
    if key not in made or made[key][0] != parts.options:
        made[key] = parts.options, leaves.as_json(parts, site.config)
    return copy.copy(made[key][1])


def _with_hiding(binding: b.Binding, site: _Site) -> b.Binding:
    """Apply the markers and overrides that reach inside a value that is stored as JSON."""
    if not isinstance(binding, JsonBinding):
        return binding
    walk, around = site.walk, [get_origin(cls) or cls for cls in site.within]
    marked = walk.overrides.in_json(walk.model, site.paths, around)
    key = binding.adapter, site.keeps, *((field, type(one)) for field, one in marked.items())
    if key not in walk.hiding_in:
        walk.hiding_in[key] = hiding.following_markers(
            binding, lambda *field: marked.get(field) or walk.marker_in_class(*field), site.keeps
        )
    binding = copy.copy(walk.hiding_in[key]) or binding
    binding.needs_instance = site.needs_instance
    return binding


# Containers.


def _container(container: type, parts: Unwrapped, site: _Site) -> b.Binding:
    arguments, steps = get_args(parts.type), parts.marker(Steps) is not None
    if not arguments:
        _refuse_markers(parts, Steps, "a list whose items have no type")
        return _json(parts, site)
    site, first = site.inside(parts), arguments[0]
    if container is tuple and not all(_are_alike(first, other, site) for other in arguments[1:]):
        _refuse_markers(parts, Steps, "a tuple of mixed types")
        return _struct(MixedTuple(parts.type, site.config), site)
    site = replace(site, in_list=site.in_list or not steps)
    is_hashed = issubclass(container, dict | set | frozenset)
    item = _hashed(first, site) if is_hashed else _bind(unwrap(first), site)
    lengths = constraints.lengths_in(parts.metadata)
    is_ordered_kin = container in (collections.deque, collections.OrderedDict)
    kind = cast(nodes.Container, "list" if is_ordered_kin else container.__name__)
    if issubclass(container, dict):
        values = _bind(unwrap(int if parts.origin is collections.Counter else arguments[1]), site)
        pair = nodes.Field("keys", "keys", item.node), nodes.Field("values", "values", values.node)
        node = nodes.Many(nodes.Struct("Entry", pair), kind, constraints=lengths)
        return b.DictBinding(node, item, values, parts.origin)
    if container is tuple and arguments[-1] is not ...:
        if isinstance(item.node, nodes.Scalar) and not steps:
            return b.CollectionBinding(nodes.Fixed(item.node, len(arguments)), tuple, item)
        lengths = nodes.Constraints(min_length=len(arguments), max_length=len(arguments))
    return b.CollectionBinding(nodes.Many(item.node, kind, steps, lengths), container, item)


def _hashed(annotation: Any, site: _Site) -> b.Binding:
    """Bind a set's item or a dict's key. Each is one scalar, or is JSON in which None is `null`."""
    item = _bind(parts := unwrap(annotation), site)
    if isinstance(item.node, nodes.Scalar):
        return item
    whole = Unwrapped([leaves.declared_type(parts), *[None] * parts.optional])
    return _with_hiding(_json(whole, site), site)


def _are_alike(first: Any, second: Any, site: _Site) -> bool:
    if second is ... or second == first:
        return True
    # Two calls of `Field(...)` are never equal, so compare what they say.
    one, other = unwrap(first), unwrap(second)
    converters = (Via, *leaves.DECODES)
    is_one_type = one.options == other.options and one.marker(converters) == other.marker(
        converters
    )
    return is_one_type and _bind(one, site).node == _bind(other, site).node


# Classes.


def _union(parts: Unwrapped, site: _Site) -> b.Binding | None:
    """Literals are one choice, and classes that have a tag stay in columns. None for the others."""
    opened = members_of(parts)
    _refuse_markers(opened, markers.Marker, "one member of a union")
    flat = replace(parts, options=opened.options)
    if all(get_origin(option) is Literal for option in flat.options):
        return leaves.choices(flat, site.config)
    classes = [*filter(None, (record_class(option, site.config) for option in flat.options))]
    marker = parts.marker(pydantic.Discriminator)
    named = marker.discriminator if marker and isinstance(marker.discriminator, str) else None
    tag = structs.tag_of(classes, named) if len(classes) == len(flat.options) else None
    if tag is None or _recurs(flat, site):
        return None
    needs_instance = site.needs_instance or _needs_instance(opened)
    site = site.inside(parts, tag=tag, needs_instance=needs_instance)
    members = [
        _struct(one, replace(site, member_path=(*site.member_path, one.name))) for one in classes
    ]
    if not site.problems.covers(site.name):
        union = nodes.Union(tag, tuple(member.node for member in members))
        if not structs.has_one_tag(union):
            return None
        structs.keep_apart(union, members, site.in_list)
    return UnionBinding(tag, members, is_smart=marker is None)


def _struct(declared: RecordClass, site: _Site) -> StructBinding:
    walk, problems = site.walk, site.problems
    serializers = walk.serializers_of(declared)
    is_built = site.needs_instance and not isinstance(declared, TypedDict | MixedTuple)
    is_unchecked = not declared.takes_fields or (site.needs_instance and not is_built)
    inside = replace(site, config=declared.config, within=(*site.within, declared.annotation))
    inside = replace(inside, is_overridden=False, needs_instance=is_unchecked, has_own_types=False)
    names = dict(zip(declared.fields, storable_names([*declared.fields]), strict=True))
    bound = _fields(declared, names, inside)
    if any((json := _whole_json(field.binding)) and json.field for field in bound.values()):
        # Most hooks on a time only check it. In such a class it may be a mere year, as in FHIR.
        hooked = (n for n in names if leaves.has_hooked_times(unwrap_field(declared.fields[n])))
        inside = replace(inside, has_own_types=True)
        bound |= _fields(declared, {one: names[one] for one in hooked}, inside)
    if isinstance(declared, Model) and not declared.cls.__pydantic_complete__ and not problems:
        remedy = f"define the types that it names, then call {declared.name}.model_rebuild()"
        problems.add(site.name, Unstorable("it is not fully defined", remedy))
    fields, extras = list(bound.values()), None
    if declared.keeps_extras:
        is_kept = any(walk.overrides.keeps(path, nodes.EXTRA) for path in site.paths)
        site = replace(site, config=declared.config, keeps=site.keeps or is_kept)
        if nodes.EXTRA in serializers.fields and not site.keeps:
            fields.append(BoundField(nodes.EXTRA, nodes.EXTRA, hiding="maskable"))
        extras = _with_hiding(_json(unwrap(declared.extras_type), site), site)
    return StructBinding(declared, fields, serializers, extras, is_built)


def _fields(declared: RecordClass, names: Mapping[str, str], site: _Site) -> dict[str, BoundField]:
    walk, fields = site.walk, {}
    for attribute, name in names.items():
        walk.fields += 1
        if walk.recursions and walk.fields > _MAX_RECURSIVE_FIELDS and not walk.is_shallow:
            raise _TooManyPaths
        path, member_path = (*site.path, name), (*site.member_path, name)
        here = replace(site, path=path, member_path=member_path, tag=None)
        try:
            fields[attribute] = _field(declared, attribute, here, is_tag=name == site.tag)
        except Unstorable as problem:
            if isinstance(problem, Formless) and isinstance(declared, MixedTuple):
                raise  # It is a part of a class's field, and not one itself.
            site.problems.add(here.name, problem)
    return fields


def _whole_json(binding: b.Binding | None) -> JsonBinding | None:
    binding = binding.item if isinstance(binding, b.MaybeBinding) else binding
    return binding if isinstance(binding, JsonBinding) else None


def _field(declared: RecordClass, attribute: str, site: _Site, is_tag: bool) -> BoundField:
    name, info, overrides = site.path[-1], declared.fields[attribute], site.walk.overrides
    own, is_omittable = unwrap_field(info), attribute in declared.omittable
    parts = overrides.at_path(own, *site.paths, defaults_to_none=info.default is None)
    key = declared.key_of(attribute, parts.marker(Key))
    if isinstance(marker := overrides.hiding_marker(parts), Skip):
        if is_tag:
            raise Unstorable("it tells the members of a union apart", "remove Skip()")
        if info.is_required() and not (is_omittable or attribute in declared.derived):
            raise Unstorable("a field with Skip() always takes its default", "give it one")
        return BoundField(name, attribute, key, hiding="skipped")
    keeps, bare = site.keeps or marker is not None or is_tag, parts.without(Key)
    site = replace(site, keeps=keeps, may_be_absent=site.may_be_absent or is_omittable)
    field = BoundField(name, attribute, key, has_own_key=parts.marker(Key) is not None)
    if info.exclude is True and not keeps:
        field.hiding, binding = "excluded", _as_once_stored(bare, site)
    else:
        binding = _stored(declared, attribute, bare, site)
        if json := _whole_json(binding):
            json.belongs_to(declared, attribute)
        if not keeps and site.walk.serializers_of(declared).may_mask(attribute, binding.node):
            field.hiding = "maskable"
    if binding:
        field.binding = structs.omittable(binding) if is_omittable else binding
        # Pydantic has the last word, since hooks and inherited settings can move a field.
        place, known = declared.place_of(attribute), site.walk.places.get((declared.cls, attribute))
        is_by_name = declared.config.get("validate_by_alias") is False
        field.place = known[0] if known and place not in known and not is_by_name else place
        field.node = _node_of(field, field.binding, declared, site)
        is_null = info.default is None and field.node.default == nodes.freeze("null")  # As JSON.
        field.is_unset_by_none = is_null or (parts.optional and not own.optional)
    return field


def _stored(declared: RecordClass, attribute: str, parts: Unwrapped, site: _Site) -> b.Binding:
    """Bind a field by its annotation, or as a last resort as the JSON that its class gives it."""
    is_chosen = parts.is_overridden or any(map(parts.marker, (Via, Steps)))
    try:
        if not is_chosen and (
            (site.has_own_types and leaves.has_hooked_times(parts))
            or leaves.takes_only_json(declared, attribute, parts)
        ):
            raise Formless("its annotation does not say what it takes", "use Via(...)")
        return _bind(parts, site)
    except Formless as problem:
        if is_chosen:
            raise
        leaves.refuse_unsafe_inside(parts)
        field = FieldAdapter(declared, attribute, problem, site.may_be_absent)
    json = JsonBinding(leaves.declared_type(parts), declared.config, False, field)
    binding = _with_hiding(json, site)
    return b.MaybeBinding(binding) if members_of(parts).optional else binding


def _as_once_stored(parts: Unwrapped, site: _Site) -> b.Binding | None:
    """Bind an excluded field as an earlier release stored it. None if no release could."""
    site = replace(site, keeps=True, problems=Problems(site.problems.model))
    with suppress(Unstorable):
        binding = _bind(parts, site)
        return None if site.problems else binding
    return None


def _node_of(
    field: BoundField, binding: b.Binding, declared: RecordClass, site: _Site
) -> nodes.Field:
    """A default that changes or is secret is only said to be `computed`."""
    info, key = declared.fields[field.attribute], field.key
    text, computed = None, not info.is_required()
    if excluded := field.hiding == "excluded":
        # Whether the default is None decided how an earlier release stored None.
        computed = computed and info.default is not None and not nodes.always_stored(binding.node)
    elif computed and (text := _constant_default(info, binding, declared.config)):
        if hiding.hidden_in(binding).secrets:
            default = info.get_default(call_default_factory=True)
            computed = bool(record_class(type(default)) or default)  # Unless it is None or empty.
        else:
            serializers = site.walk.serializers_of(declared)
            computed = field.hiding == "maskable" and serializers.masks_default(field.attribute)
        # A writer leaves these defaults out, so a reader's factory must be sure to give them too.
        if text in ("null", "[]") and info.default_factory and _reads_state(info.default_factory):
            computed = True
    aliases = dict.fromkeys(alias for alias in key.aliases or () if alias not in (key.name, ""))
    node = nodes.Field(field.name, key.name, binding.node, None if computed else text, computed)
    node = replace(node, excluded=excluded, join=key.join, gives_none=computed and text == "null")
    return replace(node, row_lengths=tuple(key.row_lengths), aliases=tuple(aliases))


def _constant_default(info: FieldInfo, binding: b.Binding, config: Mapping[str, Any]) -> str | None:
    """A default in plain form, for readers that have only the schema."""
    factory, is_validated = info.default_factory, info.validate_default
    node = binding.node.item if isinstance(binding.node, nodes.Maybe) else binding.node
    # A scalar has a factory only because its default changes, as a counter or a clock does.
    changes = isinstance(node, nodes.Scalar) and not isinstance(factory, type)
    if factory is not None and (changes or info.default_factory_takes_validated_data):
        return None
    found = set()
    try:
        for _ in range(2):
            value = info.get_default(call_default_factory=True)
            if config.get("validate_default") if is_validated is None else is_validated:
                value = pydantic.TypeAdapter(info.rebuild_annotation()).validate_python(value)
            found.add(nodes.freeze(binding.lower(value)))
    except Unrounded:
        cause = "pydantic leaves its default unvalidated, and so not rounded to float32"
        raise Unstorable(cause, "write Field(default, validate_default=True)") from None
    except Exception:  # The user's code; and pydantic lets a default be of any type at all.
        return None
    return found.pop() if len(found) == 1 else None


def _reads_state(factory: Any) -> bool:
    """Whether it may depend on the environment, as `list` and `lambda: deque()` cannot."""
    if not inspect.isfunction(factory):
        return not isinstance(get_origin(factory) or factory, type)
    named = inspect.getclosurevars(factory)
    used = {**named.nonlocals, **named.globals, **named.builtins}.values()
    return bool(named.unbound) or not all(map(inspect.isclass, used))
