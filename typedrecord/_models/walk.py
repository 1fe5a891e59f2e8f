"""The one walk over a model's annotations. It yields a binding, whose `node` is the schema."""

from __future__ import annotations

import dataclasses
import enum
from collections import abc
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import pydantic
from pydantic import AliasChoices, AliasPath, BaseModel, Discriminator
from pydantic.fields import FieldInfo

from typedrecord._base.fault import Fault
from typedrecord._models import binding as b
from typedrecord._models import constraints
from typedrecord._models.arrays import bind_array
from typedrecord._models.custom import JsonBinding, ViaBinding
from typedrecord._models.defaults import with_default
from typedrecord._models.encoded_images import bind_encoded_image
from typedrecord._schema import nodes
from typedrecord._schema.problems import WAY_OUT, Problems, Unstorable
from typedrecord._types.aliases import Sized
from typedrecord._types.annotations import (
    Unwrapped,
    discriminator_of,
    is_array,
    members_of,
    unwrap,
)
from typedrecord._types.elements import ELEMENTS, element_for
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._types.markers import ArrayMarker, AsJson, Key, Marker, Shape, Steps, Via

_CONTAINER_OF: dict[Any, type] = {
    **{kind: kind for kind in (list, tuple, set, frozenset, dict)},
    **dict.fromkeys((abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
    abc.Set: frozenset,
    abc.MutableSet: set,
}
_DECODES: Any = (pydantic.EncodedBytes, pydantic.EncodedStr, pydantic.Json)
_LISTED_FLAGS = 8  # A Flag with more members has too many combinations to list as choices.


@dataclass(frozen=True)
class _Site:
    """Where the walk is. `within` has the models and aliases on the way, to catch recursion."""

    name: str
    config: Mapping[str, Any]
    within: tuple[Any, ...] = ()


class Walk:
    """A field that cannot be stored is left out and noted, so that all are reported at once."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.problems = Problems(model.__name__)
        self.converts = False  # Whether any field runs a conversion of the user's.
        self._floats: list[b.BareFloatBinding] = []
        self.root = self._model(model, _Site(model.__name__, {}))
        for binding in self._floats:
            binding.warned = False  # Lowering a default must not use up the one warning.

    def _model(self, model: type[BaseModel], site: _Site) -> b.ModelBinding:
        if not model.__pydantic_complete__:
            # With its own name in scope: a local model may refer to itself.
            model.model_rebuild(raise_errors=False, _types_namespace={model.__name__: model})
        inside = _Site(site.name, model.model_config, (*site.within, model))
        fields, bindings, inputs = [], {}, dict[str, b.Location]()
        lookups = {
            n: _lookups(n, info, model.model_config) for n, info in model.model_fields.items()
        }
        for name, info in model.model_fields.items():
            here = replace(inside, name=f"{site.name}.{name}")
            try:
                parts = unwrap(info.annotation, [*info.metadata, discriminator_of(info)])
                key = parts.marker(Key) or Key(name if info.alias is None else info.alias)
                binding = self._any(_without(parts, Key), here)
                _check_own_input(name, lookups)
                field = nodes.Field(name, key.name, binding.node)
                fields.append(with_default(field, info, binding, model.model_config))
            except Unstorable as problem:
                self.problems.add(here.name, problem)
                continue
            bindings[name], inputs[name] = binding, lookups[name][0]
        if not model.__pydantic_complete__ and not self.problems:
            remedy = f"define the types that it names, then call {model.__name__}.model_rebuild()"
            self.problems.add(site.name, Unstorable("it is not fully defined", remedy))
        return b.ModelBinding(nodes.Struct(model.__name__, tuple(fields)), model, bindings, inputs)

    def _any(self, parts: Unwrapped, site: _Site) -> b.Binding:
        for item in parts.metadata:
            if _is_subclass(item, Marker):
                raise Unstorable(f"{item.__name__} is not called", f"write {item.__name__}(...)")
        if parts.marker(Key):
            raise Unstorable("Key is on an item", "put it on the field: Annotated[list[X], Key()]")
        if parts.marker(_DECODES):
            raise Unstorable(
                "its validation decodes the value, and so cannot run on it twice",
                "declare the decoded type, and decode before you build the model",
            )
        binding = self._custom(parts, site)
        if binding is None and len(parts.options) > 1:
            members = members_of(parts)
            _refuse_markers(members, Marker, "one member of a union")
            parts = replace(parts, options=members.options, optional=members.optional)
        binding = binding or self._declared(parts, site)
        return b.MaybeBinding(binding) if parts.optional else binding

    def _custom(self, parts: Unwrapped, site: _Site) -> b.Binding | None:
        via, as_json = parts.marker(Via), parts.marker(AsJson)
        if via and as_json:
            raise Unstorable("it has both Via and AsJson", "keep one")
        if via:
            self.converts = True
            passed_on: list[Any] = [item for item in parts.metadata if isinstance(item, Steps)]
            if not is_array(parts.options[0]):
                passed_on += [item for item in parts.metadata if isinstance(item, ArrayMarker)]
            wire = unwrap(via.wire_type, passed_on)
            if wire.optional:
                raise Unstorable("Via's wire type is optional", "make the field optional instead")
            return ViaBinding(via, _declared_type(parts), self._any(wire, replace(site, config={})))
        if as_json:
            self.converts = True
            _refuse_markers(parts, (Steps, ArrayMarker), "an AsJson field")
            try:
                return JsonBinding(_declared_type(parts), site.config)
            except pydantic.PydanticUserError:
                raise Unstorable("pydantic has no JSON form for it", "use Via(...)") from None
        return None

    def _declared(self, parts: Unwrapped, site: _Site) -> b.Binding:
        annotation = parts.options[0]
        if any(seen in site.within for seen in (*parts.aliases, *parts.options)):
            raise Unstorable("it is recursive", "store it with AsJson()")
        site = replace(site, within=(*site.within, *parts.aliases))
        single = len(parts.options) == 1
        if single and is_array(annotation):
            return bind_array(parts)
        if single and annotation is EncodedImage:
            _refuse_markers(_without(parts, Shape), (ArrayMarker, Steps), "an EncodedImage")
            return bind_encoded_image(parts)
        _refuse_markers(parts, ArrayMarker, "anything but an Array")
        container = _CONTAINER_OF.get(get_origin(annotation) or annotation) if single else None
        if container not in (list, tuple):
            _refuse_markers(parts, Steps, "anything but a list, a tuple or an Array")
        if container is not None:
            return self._container(container, parts, site)
        if all(get_origin(option) is Literal for option in parts.options):
            values = [value for option in parts.options for value in get_args(option)]
            return _choices(values, parts, site)
        if not single:
            return self._union(parts, site)
        if _is_subclass(annotation, BaseModel):
            return self._model(annotation, site)
        scalar = _scalar(parts, site)
        if isinstance(scalar, b.BareFloatBinding):
            self._floats.append(scalar)
        return scalar

    def _container(self, container: type, parts: Unwrapped, site: _Site) -> b.Binding:
        arguments = get_args(parts.options[0])
        if not arguments:
            name = container.__name__
            example = name + {"dict": "[str, int]", "tuple": "[int, ...]"}.get(name, "[int]")
            raise Unstorable("its items have no type", f"name one, as in {example}")
        lengths = constraints.lengths_in(parts.metadata)
        if container is dict:
            keys, values = (self._scalar_item(item, site, "a dict") for item in arguments)
            pair = (
                nodes.Field("keys", "keys", keys.node),
                nodes.Field("values", "values", values.node),
            )
            entry = nodes.Struct("Entry", pair)
            return b.DictBinding(nodes.Many(entry, "dict", constraints=lengths), keys, values)
        if container in (set, frozenset):
            item = self._scalar_item(arguments[0], site, "a set")
        else:
            item = self._any(unwrap(arguments[0]), site)
        steps = parts.marker(Steps) is not None
        if container is tuple and arguments[-1] is not ...:
            if not all(self._alike(arguments[0], other, site) for other in arguments[1:]):
                raise Unstorable("the tuple mixes types", "use a nested model, or AsJson()")
            if isinstance(item.node, nodes.Scalar) and not steps:
                return b.CollectionBinding(nodes.Fixed(item.node, len(arguments)), tuple, item)
            lengths = nodes.Constraints(min_length=len(arguments), max_length=len(arguments))
        node = nodes.Many(item.node, cast(nodes.Container, container.__name__), steps, lengths)
        return b.CollectionBinding(node, container, item)

    def _alike(self, first: Any, second: Any, site: _Site) -> bool:
        if first == second:
            return True
        # Two calls of `Field(...)` are never equal, so compare what they say.
        one, other = unwrap(first), unwrap(second)
        same_code = (one.options, one.marker(Via)) == (other.options, other.marker(Via))
        return same_code and self._any(one, site).node == self._any(other, site).node

    def _scalar_item(self, annotation: Any, site: _Site, holder: str) -> b.Binding:
        item = self._any(unwrap(annotation), site)
        if not isinstance(item.node, nodes.Scalar):
            raise Unstorable(
                f"{holder} can hold only scalars that are not None",
                "use a list of models, or AsJson()",
            )
        return item

    def _union(self, parts: Unwrapped, site: _Site) -> b.Binding:
        marker = parts.marker(Discriminator)
        if not all(_is_subclass(option, BaseModel) for option in parts.options):
            raise Unstorable(
                "a union can only be of models",
                "use one type, a discriminated union of models, or AsJson()",
            )
        if marker is None or not isinstance(marker.discriminator, str):
            raise Unstorable(
                "the union has no tag",
                "give each member a Literal field and name it in Field(discriminator=...), "
                "or use AsJson()",
            )
        tag = marker.discriminator
        members = [self._model(model, site) for model in parts.options]
        tags = [member.fields[tag].node if tag in member.fields else None for member in members]
        if not all(isinstance(node, nodes.Scalar) and node.choices for node in tags):
            raise Unstorable(f"the tag {tag!r} cannot be stored", "make it a Literal without None")
        union = b.UnionBinding(tag, members)
        values = [value for member in union.node.members for value in union.node.tags_of(member)]
        if len(set(values)) < len(values):
            raise Unstorable(
                f"members have the same {tag!r}", "tell them all apart by one tag, or use AsJson()"
            )
        return union


def _without(parts: Unwrapped, kind: type) -> Unwrapped:
    return replace(parts, metadata=[item for item in parts.metadata if not isinstance(item, kind)])


def _refuse_markers(parts: Unwrapped, kinds: type | tuple[type, ...], where: str) -> None:
    for item in parts.metadata:
        if isinstance(item, kinds):
            raise Unstorable(
                f"{type(item).__name__} has no meaning on {where}",
                "remove it, or move it to the type that it describes",
            )


def _is_subclass(annotation: Any, base: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def _declared_type(parts: Unwrapped) -> Any:
    """The type without our markers, and without validators, which the model itself runs."""
    annotation: Any = Union[tuple(parts.options)]  # noqa: UP007
    validators = pydantic.functional_validators.__name__
    kept = [
        item
        for item in parts.metadata
        if not isinstance(item, Marker) and type(item).__module__ != validators
    ]
    return cast(Any, Annotated)[annotation, *kept] if kept else annotation


def _lookups(name: str, info: FieldInfo, config: Mapping[str, Any]) -> list[b.Location]:
    """Where the model looks for a field in its input, in order."""
    alias = info.validation_alias
    if alias is None or config.get("validate_by_alias") is False:
        return [(name,)]
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    by_name = [name] if config.get("validate_by_name") or config.get("populate_by_name") else []
    return [tuple(c.path) if isinstance(c, AliasPath) else (c,) for c in (*choices, *by_name)]


def _check_own_input(name: str, lookups: Mapping[str, list[b.Location]]) -> None:
    for other, (given, *_) in lookups.items():
        for lookup in lookups[name] if other != name else ():
            aliased = lookups[name] != [(name,)]
            if aliased and lookup[: len(given)] == given[: len(lookup)]:
                raise Unstorable(f"its alias would also read {other}", "give it one of its own")


def _scalar(parts: Unwrapped, site: _Site) -> b.Binding:
    annotation = parts.options[0]
    if _is_subclass(annotation, enum.Flag):
        return _flag(annotation, parts, site)
    if _is_subclass(annotation, enum.Enum):
        return _choices(list(annotation), parts, site)
    if (element := element_for(annotation)) is None:
        raise _unsupported(annotation)
    if sized := parts.marker(Sized):
        element = ELEMENTS[sized.element]
    node = nodes.Scalar(element.name, constraints.for_scalar(element, parts.metadata, site.config))
    if element.kind == "float" and not element.exact:
        return b.BareFloatBinding(node, site.name)
    return b.ScalarBinding(node, element.loader(annotation))


def _flag(flag: Any, parts: Unwrapped, site: _Site) -> b.Binding:
    if flag._boundary_ is enum.KEEP or len(flag) > _LISTED_FLAGS:
        return b.FlagBinding(flag, site.config.get("use_enum_values", False))
    combinations = [flag(0)]
    for member in flag.__members__.values():
        combinations = list(dict.fromkeys([*combinations, *(c | member for c in combinations)]))
    return _choices(combinations, parts, site)


def _choices(options: list[Any], parts: Unwrapped, site: _Site) -> b.Binding:
    by_value = [(item.value if isinstance(item, enum.Enum) else item, item) for item in options]
    kinds = {type(value) for value, _ in by_value}
    if len(kinds) != 1 or not kinds <= {int, bool, str, bytes}:
        raise Unstorable(
            "its values are not all int, all bool, all str or all bytes",
            "make them one of those, or convert them with Via(...)",
        )
    element = kinds.pop().__name__
    try:
        stored = {ELEMENTS[element].store(value): item for value, item in by_value}
    except (Fault, ValueError):
        raise Unstorable("one of its values does not fit", "convert it with Via(...)") from None
    stored = {kept: stored[kept] for kept in constraints.allowed_among([*stored], parts.metadata)}
    if not stored:
        raise Unstorable("its constraints rule out all of its values", "loosen them")
    node = nodes.Scalar(element, choices=tuple(stored))
    return b.ChoiceBinding(node, stored, site.config.get("use_enum_values", False))


def _unsupported(annotation: Any) -> Unstorable:
    if isinstance(annotation, TypeVar):
        return Unstorable(
            f"the type variable {annotation.__name__} is unbound",
            "parametrise the model, as in Model[int]",
        )
    if name := getattr(annotation, "__forward_arg__", isinstance(annotation, str) and annotation):
        return Unstorable(f"{name!r} is not defined", "define it, then call model_rebuild()")
    name = getattr(annotation, "__name__", repr(annotation))
    if dataclasses.is_dataclass(annotation):
        return Unstorable(f"{name} is a dataclass", "make it a pydantic model, or use AsJson()")
    return Unstorable(f"{name} has no stored form", WAY_OUT)
