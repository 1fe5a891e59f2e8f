"""The one walk over a class's annotations. It gives a binding, whose `node` is the schema.

`_RULES`, at the end, lists every kind of annotation that can be stored, and the first rule that
applies binds it. A field that cannot be stored is left out and noted among the problems, so that
one error can report them all.
"""

from __future__ import annotations

import collections
import copy
import enum
import functools
from collections import abc
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn, cast, get_args, get_origin

import numpy as np
import pydantic

from typedrecord._models import binding as b
from typedrecord._models import constraints, fallback, hiding, leaves, unions
from typedrecord._models.classes import MixedTuple, Model, RecordClass, TypedDict, record_class
from typedrecord._models.custom import JsonBinding, ViaBinding, json_options
from typedrecord._models.defaults import with_default
from typedrecord._models.names import storable_names
from typedrecord._models.overrides import Overrides
from typedrecord._models.serializers import Serializers
from typedrecord._models.structs import (
    BoundField,
    InstanceBinding,
    OmittableBinding,
    StructBinding,
    UnionBinding,
)
from typedrecord._schema import nodes
from typedrecord._schema.problems import Problems, Unstorable, too_deep
from typedrecord._types import markers
from typedrecord._types.annotations import Unwrapped, members_of, unwrap, unwrap_field
from typedrecord._types.elements import element_for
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


def bind_model(model: Any, overrides: Mapping[Any, Any] | None = None) -> BoundModel:
    try:
        return _bound(_Walk(model, overrides))
    except _TooManyPaths:
        return _bound(_Walk(model, overrides, is_shallow=True))


def _bound(walk: _Walk) -> BoundModel:
    declared = record_class(walk.model)
    assert declared is not None
    problems = Problems(declared.name)
    try:
        root = _struct(declared, _Site(walk, problems, {}))
    except Unstorable as problem:
        problems.add(declared.name, problem)
        problems.raise_if_any()
    except RecursionError:
        raise too_deep(declared.name) from None
    walk.overrides.report_unused(problems)
    hidden, inside = hiding.hidden_in(root), list(b.bindings_in(root))
    # Only the validator of `Shape` counts the steps of an array.
    is_converted = any(isinstance(one, ViaBinding | b.ArrayStepsBinding) for one in inside)
    return BoundModel(
        root,
        hidden,
        problems,
        has_smart_union=any(isinstance(one, UnionBinding) and one.is_smart for one in inside),
        # An override may lift another type than the declared one, as a float for an int.
        needs_lax=walk.has_overrides or any(one.needs_lax for one in inside),
        unused_overrides=walk.overrides.unused,
        is_from_the_wire=not (walk.has_overrides or is_converted),
    )


class _Walk:
    """What all the sites of one walk share."""

    def __init__(
        self, model: Any, overrides: Mapping[Any, Any] | None, is_shallow: bool = False
    ) -> None:
        self.model, self.has_overrides, self.is_shallow = model, bool(overrides), is_shallow
        self.overrides = Overrides({} if overrides is None else overrides)
        self.serializers: dict[type, Serializers] = {}
        # A class is met once for each path to it, and pydantic is slow to make an adapter.
        self.json_made: dict[object, Any] = {}
        self.hiding_in: dict[object, JsonBinding] = {}
        self.marker_in_class = functools.cache(self.overrides.hiding_marker_in)
        self.fields = self.recursions = 0  # How many it has met.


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

    def inside(self, parts: Unwrapped, **changes: Any) -> _Site:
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
    site = replace(
        site,
        overridden=overridden,
        is_overridden=site.is_overridden or parts.is_overridden,
        needs_instance=site.needs_instance or _needs_instance(parts),
        keeps=site.keeps or marker is not None,
        may_be_absent=site.may_be_absent
        or site.in_list
        or parts.optional
        or bool(parts.options[1:]),
    )
    parts = hiding.without_serializers(parts) if site.keeps else parts
    bind = next(bind for applies, bind in _RULES if applies(parts, site))
    binding = _with_hiding(bind(parts, site), site)
    is_optional = members_of(parts).optional if bind is _union else parts.optional
    return b.MaybeBinding(binding) if is_optional else binding


def _needs_instance(parts: Unwrapped) -> bool:
    return parts.is_overridden or parts.marker(cast(Any, pydantic.InstanceOf)) is not None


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
    followed = walk.hiding_in[key]
    return copy.copy(followed) if isinstance(followed, hiding.HidingJsonBinding) else binding


# Classes.


def _class(parts: Unwrapped, site: _Site) -> b.Binding:
    declared = record_class(parts.type, site.config)
    assert declared is not None
    struct = _struct(declared, site.inside(parts)) if declared.fields else None
    return struct if struct and (struct.node.fields or site.problems) else _json(parts, site)


def _struct(declared: RecordClass, site: _Site) -> StructBinding:
    walk, problems = site.walk, site.problems
    if declared.cls not in walk.serializers:
        walk.serializers[declared.cls] = Serializers(declared)
    inside = replace(site, config=declared.config, within=(*site.within, declared.annotation))
    inside = replace(inside, is_overridden=False, needs_instance=False, has_own_types=False)
    names = dict(zip(declared.fields, storable_names([*declared.fields]), strict=True))
    bound = _fields(declared, names, inside)
    if any((json := _whole_json(field.binding)) and json.field for field in bound.values()):
        # Most hooks on a time only check it. In such a class it may be a mere year, as in FHIR.
        hooked = (
            one for one in names if fallback.has_hooked_times(unwrap_field(declared.fields[one]))
        )
        inside = replace(inside, has_own_types=True)
        bound |= _fields(declared, {one: names[one] for one in hooked}, inside)
    fields = list(bound.values())
    if isinstance(declared, Model) and not declared.cls.__pydantic_complete__ and not problems:
        remedy = f"define the types that it names, then call {declared.name}.model_rebuild()"
        problems.add(site.name, Unstorable("it is not fully defined", remedy))
    extras = None
    if declared.keeps_extras:
        is_kept = any(walk.overrides.keeps(path, nodes.EXTRA) for path in site.paths)
        site = replace(site, keeps=site.keeps or is_kept)
        if nodes.EXTRA in walk.serializers[declared.cls].fields and not site.keeps:
            fields.append(BoundField(nodes.EXTRA, nodes.EXTRA, hiding="maskable"))
        extras = _with_hiding(leaves.as_json(unwrap(declared.extras_type), declared.config), site)
    is_built = site.needs_instance and not isinstance(declared, TypedDict | MixedTuple)
    kind = InstanceBinding if is_built else StructBinding
    return kind(declared, fields, walk.serializers[declared.cls], extras)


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
            if isinstance(problem, fallback.Formless) and isinstance(declared, MixedTuple):
                raise  # It is a part of a class's field, and not one itself.
            site.problems.add(here.name, problem)
    return fields


def _whole_json(binding: b.Binding | None) -> JsonBinding | None:
    binding = binding.item if isinstance(binding, b.MaybeBinding) else binding
    return binding if isinstance(binding, JsonBinding) else None


def _field(declared: RecordClass, attribute: str, site: _Site, is_tag: bool) -> BoundField:
    name, info, overrides = site.path[-1], declared.fields[attribute], site.walk.overrides
    own = unwrap_field(info)
    parts = overrides.at_path(own, *site.paths, defaults_to_none=info.default is None)
    key = parts.marker(Key) or Key(declared.alias_of(attribute))
    if key.aliases is None:
        key = replace(key, aliases=declared.other_keys_of(attribute))
    if isinstance(marker := overrides.hiding_marker(parts), Skip):
        if is_tag:
            raise Unstorable("it tells the members of a union apart", "remove Skip()")
        if info.is_required() and attribute not in declared.omittable | declared.derived:
            raise Unstorable("a field with Skip() always takes its default", "give it one")
        return BoundField(name, attribute, key, hiding="skipped")
    site = replace(site, keeps=site.keeps or marker is not None or is_tag)
    is_excluded = info.exclude is True and not site.keeps
    site = replace(site, may_be_absent=site.may_be_absent or attribute in declared.omittable)
    bare = parts.without(Key)
    binding = (
        _as_once_stored(bare, site) if is_excluded else _stored(declared, attribute, bare, site)
    )
    if binding is None:
        return BoundField(name, attribute, key, hiding="excluded")
    if (json := _whole_json(binding)) and not is_excluded:
        json.belongs_to(declared, attribute)
    binding = OmittableBinding(binding) if attribute in declared.omittable else binding
    serializers = site.walk.serializers[declared.cls]
    is_maskable = not site.keeps and serializers.may_mask(attribute, binding.node)
    field = BoundField(
        name,
        attribute,
        key,
        binding,
        place=declared.place_of(attribute),
        hiding="excluded" if is_excluded else "maskable" if is_maskable else None,
        has_own_key=parts.marker(Key) is not None,
        is_unset_by_none=parts.optional and not own.optional,
    )
    return with_default(field, declared, serializers)


def _stored(declared: RecordClass, attribute: str, parts: Unwrapped, site: _Site) -> b.Binding:
    """Bind a field by its annotation, or else as the JSON that its class gives it."""
    is_chosen = parts.is_overridden or any(map(parts.marker, (Via, Steps)))
    try:
        if not is_chosen and (
            (site.has_own_types and fallback.has_hooked_times(parts))
            or fallback.takes_only_json(declared, attribute, parts)
        ):
            raise fallback.Formless("its annotation does not say what it takes", "use Via(...)")
        return _bind(parts, site)
    except fallback.Formless as problem:
        if is_chosen:
            raise
        leaves.refuse_unsafe_inside(parts)
        field = fallback.FieldAdapter(declared, attribute, problem, site.may_be_absent)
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


def _union(parts: Unwrapped, site: _Site) -> b.Binding:
    """Literals are one choice, and classes that have a tag stay in columns. Others are JSON."""
    opened = members_of(parts)
    _refuse_markers(opened, markers.Marker, "one member of a union")
    flat = replace(parts, options=opened.options)
    if all(get_origin(option) is Literal for option in flat.options):
        return leaves.choices(flat, site.config)
    classes = [*filter(None, (record_class(option, site.config) for option in flat.options))]
    marker = parts.marker(pydantic.Discriminator)
    named = marker.discriminator if marker and isinstance(marker.discriminator, str) else None
    tag = unions.tag_of(classes, named) if len(classes) == len(flat.options) else None
    if tag is None:
        return _json(parts, site)
    if _is_recursive(flat, site):
        return _recursion(parts, site)
    site = site.inside(
        parts, tag=tag, needs_instance=site.needs_instance or _needs_instance(opened)
    )
    members = [
        _struct(one, replace(site, member_path=(*site.member_path, one.name))) for one in classes
    ]
    if not site.problems.covers(site.name):
        if not unions.has_one_tag(tag, members):
            return _json(parts, site)
        for member, node in zip(
            members, unions.kept_apart(tag, members, site.in_list), strict=True
        ):
            member.node = node
    return UnionBinding(tag, members, is_smart=marker is None)


# Containers.


def _mapping(parts: Unwrapped, site: _Site) -> b.Binding:
    arguments, site = get_args(parts.type), site.inside(parts, in_list=True)
    keys = _hashed(arguments[0], site)
    values = _bind(unwrap(int if parts.origin is collections.Counter else arguments[1]), site)
    pair = nodes.Field("keys", "keys", keys.node), nodes.Field("values", "values", values.node)
    kind: nodes.Container = "dict" if CONTAINER_OF[parts.origin] is dict else "list"
    lengths = constraints.lengths_in(parts.metadata)
    node = nodes.Many(nodes.Struct("Entry", pair), kind, constraints=lengths)
    return b.DictBinding(node, keys, values, parts.origin)


def _collection(parts: Unwrapped, site: _Site) -> b.Binding:
    container, arguments = CONTAINER_OF[parts.origin], get_args(parts.type)
    steps, lengths = parts.marker(Steps) is not None, constraints.lengths_in(parts.metadata)
    site = site.inside(parts, in_list=site.in_list or not steps)
    is_set = container in (set, frozenset)
    item = _hashed(arguments[0], site) if is_set else _bind(unwrap(arguments[0]), site)
    if container is tuple and arguments[-1] is not ...:
        if isinstance(item.node, nodes.Scalar) and not steps:
            return b.CollectionBinding(nodes.Fixed(item.node, len(arguments)), tuple, item)
        lengths = nodes.Constraints(min_length=len(arguments), max_length=len(arguments))
    name = "list" if container is collections.deque else container.__name__
    node = nodes.Many(item.node, cast(nodes.Container, name), steps, lengths)
    return b.CollectionBinding(node, container, item)


def _hashed(annotation: Any, site: _Site) -> b.Binding:
    """Bind a set's item or a dict's key. Each is one scalar, or is JSON in which None is `null`."""
    item = _bind(parts := unwrap(annotation), site)
    if isinstance(item.node, nodes.Scalar):
        return item
    whole = Unwrapped([leaves.declared_type(parts), *[None] * parts.optional])
    return _with_hiding(_json(whole, site), site)


def _is_mixed_tuple(parts: Unwrapped, site: _Site) -> bool:
    def are_alike(first: Any, second: Any) -> bool:
        # Two calls of `Field(...)` are never equal, so compare what they say.
        one, other, inside = unwrap(first), unwrap(second), site.inside(parts)
        is_one_type = (one.options, one.marker(Via)) == (other.options, other.marker(Via))
        return is_one_type and _bind(one, inside).node == _bind(other, inside).node

    items = get_args(parts.type) if parts.origin is tuple else ()
    return any(i is not ... and i != items[0] and not are_alike(items[0], i) for i in items[1:])


def _mixed_tuple(parts: Unwrapped, site: _Site) -> b.Binding:
    _refuse_markers(parts, Steps, "a tuple of mixed types")
    return _struct(MixedTuple(parts.type, site.config), site.inside(parts))


def _untyped(parts: Unwrapped, site: _Site) -> b.Binding:
    _refuse_markers(parts, Steps, "a list whose items have no type")
    return _json(parts, site)


# Values that are converted.


def _via(parts: Unwrapped, site: _Site) -> b.Binding:
    via = cast(Via, parts.marker(Via))
    passed_on = Steps if parts.origin is np.ndarray else (Steps, ArrayMarker)
    wire = unwrap(via.wire_type, [item for item in parts.metadata if isinstance(item, passed_on)])
    if wire.optional:
        raise Unstorable("Via's wire type is optional", "make the field optional instead")
    stored = _bind(wire, replace(site, config={}, needs_instance=False))
    return ViaBinding(via, leaves.declared_type(parts), stored)


def _declared_json(parts: Unwrapped, site: _Site) -> b.Binding:
    _refuse_markers(parts, (Steps, ArrayMarker), "an AsJson field")
    try:
        return JsonBinding(leaves.declared_type(parts), site.config, is_declared=True)
    except pydantic.PydanticUserError:
        raise Unstorable("pydantic has no JSON form for it", "use Via(...)") from None


def _encoded_image(parts: Unwrapped, site: _Site) -> b.Binding:
    _refuse_markers(parts.without(markers.Shape), (ArrayMarker, Steps), "an EncodedImage")
    return leaves.encoded_image(parts)


def _json(parts: Unwrapped, site: _Site) -> b.Binding:
    made = site.walk.json_made
    key = (*map(id, parts.options), repr(parts.metadata), *json_options(site.config).items())
    if key not in made:
        made[key] = leaves.as_json(parts, site.config), parts  # Which keeps the ids theirs.
    return cast(b.Binding, copy.copy(made[key][0]))


def _serialized(parts: Unwrapped, site: _Site) -> b.Binding:
    return leaves.serialized(parts, site.config)


def _is_recursive(parts: Unwrapped, site: _Site) -> bool:
    if site.walk.is_shallow and len(site.path) > 1 and any(map(record_class, parts.options)):
        return True
    return any(seen in site.within for seen in (*parts.aliases, *parts.options))


def _recursion(parts: Unwrapped, site: _Site) -> b.Binding:
    site.walk.recursions += 1
    return _json(parts, site)


# The rules.

_Applies = Callable[[Unwrapped, _Site], object]
_Bind = Callable[[Unwrapped, _Site], b.Binding]


def _misplaced(marker: object, where: str) -> Unstorable:
    cause = f"{type(marker).__name__} has no meaning on {where}"
    return Unstorable(cause, "remove it, or move it to the type that it describes")


def _refuse_markers(parts: Unwrapped, kinds: type | tuple[type, ...], where: str) -> None:
    if marker := parts.marker(kinds):
        raise _misplaced(marker, where)


def _has(*kinds: Any) -> _Applies:
    return lambda parts, site: all(map(parts.marker, kinds))


def _is(*origins: Any) -> _Applies:
    return lambda parts, site: parts.origin in origins


def _refused(cause: str, remedy: str) -> _Bind:
    def refuse(parts: Unwrapped, site: _Site) -> NoReturn:
        raise Unstorable(cause, remedy)

    return refuse


def _has_stray_marker(parts: Unwrapped, site: _Site) -> object:
    is_list = CONTAINER_OF.get(parts.origin) in (list, tuple, collections.deque)
    return parts.marker(ArrayMarker if is_list else (ArrayMarker, Steps))


def _stray_marker(parts: Unwrapped, site: _Site) -> NoReturn:
    _refuse_markers(parts, ArrayMarker, "anything but an Array")
    raise _misplaced(Steps(), "anything but a list, a tuple or an Array")


_RULES: list[tuple[_Applies, _Bind]] = [
    # A marker that says how the value is stored comes before its type.
    (_has(Via, AsJson), _refused("it has both Via and AsJson", "keep one")),
    (
        _has(leaves.DECODES, (Via, AsJson)),
        _refused("its validation decodes text", "remove Via or AsJson"),
    ),
    (_has(leaves.DECODES), _serialized),
    (_has(Via), _via),
    (_has(AsJson), _declared_json),
    (_is(np.ndarray), lambda parts, site: leaves.array(parts)),
    (_is(EncodedImage), _encoded_image),
    (_has_stray_marker, _stray_marker),
    (lambda parts, site: pydantic.JsonValue in parts.aliases, _json),
    (lambda parts, site: len(parts.options) > 1, _union),
    (lambda parts, site: leaves.is_unsafe(parts), lambda parts, site: leaves.refuse_unsafe(parts)),
    (_is_recursive, _recursion),
    (_is(Any, object, None), _json),
    (
        lambda parts, site: parts.origin is Literal or leaves.is_subclass(parts.type, enum.Enum),
        lambda parts, site: leaves.choices(parts, site.config),
    ),
    (
        lambda parts, site: element_for(parts.type),
        lambda parts, site: leaves.scalar(parts, site.config, site.is_overridden),
    ),
    (lambda parts, site: parts.origin in CONTAINER_OF and not get_args(parts.type), _untyped),
    (lambda parts, site: leaves.is_subclass(CONTAINER_OF.get(parts.origin), dict), _mapping),
    (_is_mixed_tuple, _mixed_tuple),
    (_is(*CONTAINER_OF), _collection),
    (lambda parts, site: record_class(parts.type), _class),
    (lambda parts, site: True, _serialized),
]
