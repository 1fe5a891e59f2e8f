"""The one walk over a class's annotations. It yields a binding, whose `node` is the schema."""

from __future__ import annotations

import collections
import functools
from collections import abc
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, cast, get_args, get_origin

import pydantic
from pydantic import Discriminator

from typedrecord._errors import SchemaError
from typedrecord._models import binding as b
from typedrecord._models import constraints, hiding, leaves, unions
from typedrecord._models.arrays import bind_array
from typedrecord._models.classes import MixedTuple, RecordClass, TypedDict, record_class
from typedrecord._models.custom import JsonBinding, ViaBinding
from typedrecord._models.defaults import with_default
from typedrecord._models.encoded_images import bind_encoded_image
from typedrecord._models.inputs import Inputs
from typedrecord._models.names import storable_names
from typedrecord._models.overrides import Overrides
from typedrecord._models.serializers import Serializers
from typedrecord._models.structs import (
    InstanceBinding,
    OmittableBinding,
    StructBinding,
    UnionBinding,
)
from typedrecord._schema import nodes
from typedrecord._schema.problems import Problems, Unstorable, too_deep
from typedrecord._types.annotations import (
    Unwrapped,
    discriminator_of,
    is_array,
    members_of,
    unwrap,
)
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._types.markers import (
    ArrayMarker,
    AsJson,
    HidingMarker,
    Key,
    Marker,
    Shape,
    Skip,
    Steps,
    Via,
)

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
class _Site:
    """Where the walk is. `within` has the classes and aliases on the way, to catch recursion."""

    name: str
    config: Mapping[str, Any]
    within: tuple[Any, ...] = ()
    overridden: tuple[Any, ...] = ()
    member_name: str = ""  # `name`, with the class of each union's member that is on the way.
    needs_instance: bool = False  # Whether pydantic could not make the next class of its fields.
    is_overridden: bool = False  # Whether an override, and not the class, gave this annotation.
    in_list: bool = False  # A feature list does not count, since each step is stored by itself.
    keeps: bool = False  # Whether a `Keep` covers it.
    tag: str | None = None  # The field that tells this member of a union from the others.


class Walk:
    """Reads a class's annotations, and builds its binding as `root`.

    A field that cannot be stored is left out and noted in `problems`, so that one error can report
    them all. `for_writing` leaves the excluded fields out of the bindings, though not the nodes.
    """

    def __init__(
        self, model: Any, overrides: Mapping[Any, Any] | None = None, *, for_writing: bool = False
    ) -> None:
        declared = record_class(model)
        assert declared is not None
        self.problems = Problems(declared.name)
        self.has_via = self.has_array_steps = False
        self.needs_lax = False  # Whether strict mode would refuse what the bindings lift.
        self.has_smart_union = False  # Whether pydantic tries every member of some union.
        self._overrides = Overrides({} if overrides is None else overrides)
        self.hidden = hiding.Hidden()
        self._model, self._for_writing = model, for_writing
        self._serializers: dict[type, Serializers] = {}
        self._marker_in_class = functools.cache(self._find_marker)
        self._field_count, self._recurs = 0, False
        try:
            self.root = self._struct(declared, _Site(declared.name, {}, member_name=declared.name))
        except Unstorable as problem:
            self.problems.add(declared.name, problem)
            self.problems.raise_if_any()
        except RecursionError:
            raise too_deep(declared.name) from None
        self._overrides.report_unused(self.problems, declared.name)

    def _struct(self, declared: RecordClass, site: _Site) -> StructBinding:
        within = (*site.within, declared.annotation)
        inside = replace(site, config=declared.config, within=within, needs_instance=False)
        inside = replace(inside, is_overridden=False, tag=None)
        if declared.cls not in self._serializers:
            self._serializers[declared.cls] = Serializers(declared)
        hidden = hiding.HiddenFields(self._serializers[declared.cls])
        if declared.config.get("hide_input_in_errors"):
            self.hidden.paths.append(self._paths(site)[1])
        names = storable_names(list(declared.fields))
        inputs = Inputs(declared)
        fields, bindings, places = [], {}, dict[str, b.Location]()
        keyed, unset_by_none = set(), set()
        is_model = leaves.is_subclass(declared.cls, pydantic.BaseModel)
        self.needs_lax |= not is_model
        for name, (attribute, info) in zip(names, declared.fields.items(), strict=True):
            here = replace(
                inside, name=f"{site.name}.{name}", member_name=f"{site.member_name}.{name}"
            )
            self._count_field()
            try:
                own = unwrap(info.annotation, [*info.metadata, discriminator_of(info)])
                paths = self._paths(here)
                parts = self._overrides.at_path(own, *paths, defaults_to_none=info.default is None)
                key = parts.marker(Key) or Key(inputs.alias_of(attribute))
                if isinstance(marker := self._marker_of(parts), Skip):
                    _check_skippable(declared, attribute, is_tag=name == site.tag)
                    hidden.skipped.add(name)
                    self.hidden.note_skipped(paths[1], declared.cls, attribute, key.name)
                    continue
                here = replace(here, keeps=site.keeps or marker is not None or name == site.tag)
                if parts.optional and not own.optional:
                    unset_by_none.add(name)
                if parts.marker(Key):
                    keyed.add(name)
                parts, secrets = _without(parts, Key), self.hidden.secrets
                is_excluded = info.exclude is True and not here.keeps
                if is_excluded:
                    hidden.excluded[attribute] = name
                    self.hidden.note_excluded(paths, declared.cls, attribute)
                if not (binding := (self._if_storable if is_excluded else self._any)(parts, here)):
                    continue
                if attribute in declared.omittable:
                    binding = OmittableBinding(binding)
                places[name] = inputs.place_of(attribute)
                field = nodes.Field(name, key.name, binding.node)
                holds_secrets = self.hidden.secrets > secrets
                is_serialized = attribute in hidden.serializers.fields and not here.keeps
                if is_serialized and not is_excluded and hiding.may_hold_text(binding.node):
                    hidden.maskable[attribute] = name
                    self.hidden.note_secret(paths[1])
                if not is_excluded:
                    field = with_default(field, info, binding, declared.config)
                fields.append(hidden.without_secrets(field, attribute, info, holds_secrets))
            except Unstorable as problem:
                self.problems.add(here.name, problem)
                continue
            if not (is_excluded and self._for_writing):
                bindings[name] = binding
        if is_model and not declared.cls.__pydantic_complete__ and not self.problems:
            remedy = f"define the types that it names, then call {declared.name}.model_rebuild()"
            self.problems.add(site.name, Unstorable("it is not fully defined", remedy))
        attributes = {n: a for n, a in zip(names, declared.fields, strict=True) if n != a}
        node = nodes.Struct(declared.name, tuple(fields), declared.keeps_extras)
        extras = (
            self._hiding_in(leaves.as_json(unwrap(declared.extras_type), declared.config), site)
            if node.keeps_extras
            else None
        )
        is_built = site.needs_instance and not isinstance(declared, TypedDict | MixedTuple)
        kind = InstanceBinding if is_built else StructBinding
        struct = kind(node, declared, bindings, places, attributes, keyed, unset_by_none, extras)
        struct.hidden = hidden
        return struct

    def _paths(self, site: _Site) -> tuple[str, str]:
        """The dotted paths by which an override can name a place."""
        start = len(self.problems.model) + 1
        return site.member_name[start:], site.name[start:]

    def _marker_of(self, parts: Unwrapped) -> HidingMarker | None:
        return self._overrides.of_type(parts, ())[0].marker(HidingMarker)

    def _find_marker(self, cls: Any, name: str) -> HidingMarker | None:
        try:
            info = declared.fields.get(name) if (declared := record_class(cls)) else None
            return info and self._marker_of(unwrap(info.annotation, info.metadata))
        except Unstorable:  # Inside JSON, only pydantic needs to know the class's fields.
            return None

    def _if_storable(self, parts: Unwrapped, site: _Site) -> b.Binding | None:
        """Bind an excluded field as an earlier release stored it. None if no release could."""
        problems, self.problems = self.problems, Problems(self.problems.model)
        try:
            binding = self._any(parts, replace(site, keeps=True))
            return None if self.problems else binding
        except Unstorable:
            return None
        finally:
            self.problems = problems

    def _hiding_in(self, binding: b.Binding, site: _Site) -> b.Binding:
        """Apply the markers and overrides that reach inside a value that is stored as JSON."""
        if isinstance(binding, JsonBinding):
            around = [get_origin(cls) or cls for cls in site.within]
            marked = self._overrides.in_json(self._model, self._paths(site), around)

            def marker_of(cls: Any, name: str) -> HidingMarker | None:
                return marked.get((cls, name)) or self._marker_in_class(cls, name)

            self.hidden.note_json(
                self._paths(site)[1], binding.follow_markers(marker_of, site.keeps)
            )
        return binding

    def _count_field(self) -> None:
        self._field_count += 1
        if self._recurs and self._field_count > _MAX_RECURSIVE_FIELDS:
            raise SchemaError(
                f"{self.problems.model} cannot be stored: its classes refer to each other along "
                f"more than {_MAX_RECURSIVE_FIELDS:,} paths. Put AsJson() on the fields that lead "
                "to them, in the class or in codec_for's overrides"
            )

    def _any(self, parts: Unwrapped, site: _Site) -> b.Binding:
        parts, overridden = self._overrides.of_type(parts, site.overridden)
        site = _noting_instances(replace(site, overridden=overridden), parts)
        site = replace(site, is_overridden=True) if parts.is_overridden else site
        for item in parts.metadata:
            if leaves.is_subclass(item, Marker):
                raise Unstorable(f"{item.__name__} is not called", f"write {item.__name__}(...)")
        if parts.marker(Key):
            raise Unstorable("Key is on an item", "put it on the field: Annotated[list[X], Key()]")
        if isinstance(marker := parts.marker(HidingMarker), Skip):
            raise Unstorable("Skip is on an item", "put it on the field that holds the items")
        if marker or site.keeps:
            parts, site = hiding.without_serializers(parts), replace(site, keeps=True)
        binding = self._custom(parts, site)
        if binding is None and len(parts.options) > 1 and pydantic.JsonValue not in parts.aliases:
            members = members_of(parts)
            _refuse_markers(members, Marker, "one member of a union")
            site = _noting_instances(site, members)
            binding = self._union(replace(parts, options=members.options), parts, site)
            parts = replace(parts, optional=members.optional)
        binding = self._hiding_in(binding or self._declared(parts, site), site)
        return b.MaybeBinding(binding) if parts.optional else binding

    def _json(self, parts: Unwrapped, site: _Site) -> b.Binding:
        """Bind the whole annotation as one JSON value, in which None is `null`."""
        whole = Unwrapped([leaves.declared_type(parts), *[None] * parts.optional])
        return self._hiding_in(leaves.as_json(whole, site.config), site)

    def _custom(self, parts: Unwrapped, site: _Site) -> b.Binding | None:
        via, as_json = parts.marker(Via), parts.marker(AsJson)
        if via and as_json:
            raise Unstorable("it has both Via and AsJson", "keep one")
        if parts.marker(leaves.DECODES):
            if via or as_json:
                raise Unstorable("its validation decodes text", "remove Via or AsJson")
            return leaves.serialized(parts, site.config)
        if via:
            self.has_via = True
            passed_on: list[Any] = [item for item in parts.metadata if isinstance(item, Steps)]
            if not is_array(parts.options[0]):
                passed_on += [item for item in parts.metadata if isinstance(item, ArrayMarker)]
            wire = unwrap(via.wire_type, passed_on)
            if wire.optional:
                raise Unstorable("Via's wire type is optional", "make the field optional instead")
            inner = self._any(wire, replace(site, config={}, needs_instance=False))
            return ViaBinding(via, leaves.declared_type(parts), inner)
        if as_json:
            _refuse_markers(parts, (Steps, ArrayMarker), "an AsJson field")
            try:
                return JsonBinding(leaves.declared_type(parts), site.config, is_declared=True)
            except pydantic.PydanticUserError:
                raise Unstorable("pydantic has no JSON form for it", "use Via(...)") from None
        return None

    def _closes_recursion(self, parts: Unwrapped, site: _Site) -> bool:
        closes = any(seen in site.within for seen in (*parts.aliases, *parts.options))
        self._recurs |= closes
        return closes

    def _declared(self, parts: Unwrapped, site: _Site) -> b.Binding:
        annotation, single = parts.options[0], len(parts.options) == 1
        if single and is_array(annotation):
            self.has_array_steps |= parts.marker(Steps) is not None
            return bind_array(parts)
        if single and annotation is EncodedImage:
            _refuse_markers(_without(parts, Shape), (ArrayMarker, Steps), "an EncodedImage")
            return bind_encoded_image(parts)
        _refuse_markers(parts, ArrayMarker, "anything but an Array")
        leaves.refuse_unsafe(parts)
        container = CONTAINER_OF.get(get_origin(annotation) or annotation) if single else None
        if container not in (list, tuple, collections.deque):
            _refuse_markers(parts, Steps, "anything but a list, a tuple or an Array")
        if single and (scalar := leaves.scalar(parts, site.config, site.is_overridden)):
            return scalar
        if not single or annotation in (Any, object, None) or self._closes_recursion(parts, site):
            return leaves.as_json(parts, site.config)
        site = replace(site, within=(*site.within, *parts.aliases))
        if container is not None:
            return self._container(container, parts, site)
        if get_origin(annotation) is Literal:
            return leaves.choices(list(get_args(annotation)), parts, site.config)
        if declared := record_class(annotation, site.config):
            struct = self._struct(declared, site) if declared.fields else None
            if struct and (struct.node.fields or self.problems):
                return struct
            return leaves.as_json(parts, site.config)
        return leaves.serialized(parts, site.config)

    def _container(self, container: type, parts: Unwrapped, site: _Site) -> b.Binding:
        annotation, steps = parts.options[0], parts.marker(Steps) is not None
        arguments, origin = get_args(annotation), get_origin(annotation)
        if not arguments:
            _refuse_markers(parts, Steps, "a list whose items have no type")
            return leaves.as_json(parts, site.config)
        self.needs_lax |= origin.__module__ == "collections"
        lengths = constraints.lengths_in(parts.metadata)
        inside = replace(site, in_list=site.in_list or not steps)
        if issubclass(container, dict):
            keys = self._scalar_item(arguments[0], inside)
            held = int if origin is collections.Counter else arguments[1]
            values = self._any(unwrap(held), inside)
            pair = (
                nodes.Field("keys", "keys", keys.node),
                nodes.Field("values", "values", values.node),
            )
            kind: nodes.Container = "dict" if container is dict else "list"
            node = nodes.Many(nodes.Struct("Entry", pair), kind, constraints=lengths)
            return b.DictBinding(node, keys, values, origin is collections.defaultdict)
        is_fixed = container is tuple and arguments[-1] is not ...
        if is_fixed and not all(self._alike(arguments[0], other, site) for other in arguments[1:]):
            _refuse_markers(parts, Steps, "a tuple of mixed types")
            return self._struct(MixedTuple(annotation, site.config), site)
        if container in (set, frozenset):
            item = self._scalar_item(arguments[0], inside)
        else:
            item = self._any(unwrap(arguments[0]), inside)
        if is_fixed:
            if isinstance(item.node, nodes.Scalar) and not steps:
                return b.CollectionBinding(nodes.Fixed(item.node, len(arguments)), tuple, item)
            lengths = nodes.Constraints(min_length=len(arguments), max_length=len(arguments))
        name = "list" if container is collections.deque else container.__name__
        node = nodes.Many(item.node, cast(nodes.Container, name), steps, lengths)
        return b.CollectionBinding(node, container, item)

    def _alike(self, first: Any, second: Any, site: _Site) -> bool:
        if first == second:
            return True
        # Two calls of `Field(...)` are never equal, so compare what they say.
        one, other = unwrap(first), unwrap(second)
        if (one.options, one.marker(Via)) != (other.options, other.marker(Via)):
            return False
        return self._any(one, site).node == self._any(other, site).node

    def _scalar_item(self, annotation: Any, site: _Site) -> b.Binding:
        """Bind a set's item or a dict's key. Each is one scalar, or is JSON."""
        item = self._any(parts := unwrap(annotation), site)
        return item if isinstance(item.node, nodes.Scalar) else self._json(parts, site)

    def _union(self, opened: Unwrapped, parts: Unwrapped, site: _Site) -> b.Binding:
        """Bind a union. `opened` is `parts` with the unions inside it flattened."""
        _refuse_markers(parts, ArrayMarker, "anything but an Array")
        _refuse_markers(parts, Steps, "anything but a list, a tuple or an Array")
        if all(get_origin(option) is Literal for option in opened.options):
            values = [value for option in opened.options for value in get_args(option)]
            return leaves.choices(values, opened, site.config)
        found = [record_class(option, site.config) for option in opened.options]
        classes = [declared for declared in found if declared is not None]
        marker = parts.marker(Discriminator)
        named = marker.discriminator if marker and isinstance(marker.discriminator, str) else None
        tag = unions.tag_of(classes, named) if len(classes) == len(found) else None
        if tag is None or self._closes_recursion(opened, site):
            return leaves.as_json(parts, site.config)
        inside = replace(site, within=(*site.within, *parts.aliases), tag=tag)
        members = [
            self._struct(one, replace(inside, member_name=f"{site.member_name}.{one.name}"))
            for one in classes
        ]
        if not self.problems.covers(site.name):
            union = nodes.Union(tag, tuple(member.node for member in members))
            if not unions.has_one_tag(union):
                return leaves.as_json(parts, site.config)
            apart = unions.kept_apart(union, [member.keyed for member in members], site.in_list)
            for member, node in zip(members, apart, strict=True):
                member.node = node
        self.has_smart_union |= marker is None
        return UnionBinding(tag, members)


@dataclass(frozen=True)
class BoundModel:
    root: StructBinding
    writing: StructBinding
    hidden: hiding.Hidden
    problems: Problems
    has_smart_union: bool
    needs_lax: bool
    is_from_the_wire: bool


def bind_model(model: Any, overrides: Mapping[Any, Any] | None = None) -> BoundModel:
    walk = Walk(model, overrides)
    writing = Walk(model, overrides, for_writing=True) if walk.hidden.excluded else walk
    is_direct = not (walk.has_via or overrides or walk.has_array_steps)
    flags = walk.has_smart_union, walk.needs_lax, is_direct
    return BoundModel(walk.root, writing.root, walk.hidden, walk.problems, *flags)


def _check_skippable(declared: RecordClass, attribute: str, is_tag: bool) -> None:
    if is_tag:
        raise Unstorable("it tells the members of a union apart", "remove Skip()")
    is_set_anyway = attribute in declared.omittable | declared.derived
    if declared.fields[attribute].is_required() and not is_set_anyway:
        raise Unstorable("a field with Skip() always takes its default", "give it one")


def _noting_instances(site: _Site, parts: Unwrapped) -> _Site:
    needs_one = parts.is_overridden or parts.marker(cast(Any, pydantic.InstanceOf))
    return replace(site, needs_instance=True) if needs_one else site


def _without(parts: Unwrapped, kind: type) -> Unwrapped:
    return replace(parts, metadata=[item for item in parts.metadata if not isinstance(item, kind)])


def _refuse_markers(parts: Unwrapped, kinds: type | tuple[type, ...], where: str) -> None:
    for item in parts.metadata:
        if isinstance(item, kinds):
            raise Unstorable(
                f"{type(item).__name__} has no meaning on {where}",
                "remove it, or move it to the type that it describes",
            )
