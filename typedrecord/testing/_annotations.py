"""From an annotation to its maker.

This follows what the user declared, and not how it is stored: only values of the declared type
can show what a `Via` or a JSON form loses. The model's bindings end at such a field, and what lies
inside it may be a class that could not be bound at all. So the walk is this file's own, and asks
`_models` for each class's fields and for each leaf's node.
"""

import collections
import enum
import functools
import inspect
import operator
import sys
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import GenericAlias
from typing import Any, Literal, get_args

import pydantic
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from pydantic.types import UuidVersion
from pydantic_core import MISSING

from typedrecord._faults import spell
from typedrecord._models import classes, constraints, leaves
from typedrecord._models.binding import Binding, ChoiceBinding, plain_order
from typedrecord._models.custom import SerializedBinding
from typedrecord._models.names import storable_names
from typedrecord._models.overrides import Overrides
from typedrecord._models.serializers import Serializers
from typedrecord._models.structs import BoundField, StructBinding
from typedrecord._models.walk import CONTAINER_OF, bind_model
from typedrecord._records.model import ModelCodec
from typedrecord._schema import nodes
from typedrecord._schema.problems import Unstorable
from typedrecord._types.annotations import Unwrapped, is_array, unwrap, unwrap_field
from typedrecord._types.elements import element_for
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._types.markers import AsJson, Skip, Steps, Via
from typedrecord.testing import _makers as m
from typedrecord.testing import _values as v
from typedrecord.testing._guessing import Hints

_RECURSIONS = 2  # How often, on the way to a value, a class may come up again.
_UNMAKEABLE = (pydantic.ImportString, pydantic.BaseModel)
_MANY_CLASSES = 300  # Classes that all refer to each other are then cut short.
_ExtraName = Literal["some extra", "another/extra"]  # No field is likely to have these.


class _TooDeep(Exception):
    """The annotation then gets no values, which leaves None, an empty list or another member."""


class _NoKnownValues(Exception):
    """No values are known for the type at this path."""


@dataclass(frozen=True)
class _Site:
    overrides: Overrides
    path: tuple[str, ...]  # The model's name, and then the fields'.
    config: Mapping[str, Any] = field(default_factory=dict)
    overridden: tuple[Any, ...] = ()
    within: tuple[Any, ...] = ()
    hints: Hints = field(default_factory=Hints)
    dimensions: dict[str, m.Dimension] = field(default_factory=dict)
    float_element: str = "float"  # What a bare float is stored as, which may be narrower or wider.

    @property
    def recursions(self) -> int:
        return sum(seen in self.within[:place] for place, seen in enumerate(self.within))


class ModelMakers:
    """The maker of a model's records, with what is needed to judge how well they were made."""

    def __init__(self, codec: ModelCodec[Any], given: Mapping[str, m.Strategy]) -> None:
        """`given` has the user's strategies, by dotted path."""
        for name, strategy in given.items():
            if not isinstance(strategy, st.SearchStrategy):
                raise InvalidArgument(f"{name} needs a strategy, such as st.just({strategy!r})")
        declared, self._given = codec.binding.declared, given
        self._paths: list[str] = []
        self._axes: list[object] = []  # The dimensions of every array.
        self._recurs = False
        self._classes: list[m.Instances] = []
        self._gaps: list[str] = []
        try:
            self.root = self._class(declared, _Site(Overrides(codec.overrides), (declared.name,)))
        except _NoKnownValues as unknown:
            (at,) = unknown.args
            raise InvalidArgument(f"no values are known for {spell(at)}. {m.remedy(*at)}") from None
        for path in given.keys() - self._paths:
            known = ", ".join(dict.fromkeys(self._paths))
            raise InvalidArgument(f"{declared.name} has no field {path!r}; it has {known}")

    def gaps(self) -> list[str]:
        """Where the records so far have tried so little that a check of them says little."""
        shortfalls = filter(None, (maker.shortfall() for maker in self._classes))
        return list(dict.fromkeys([*shortfalls, *self._gaps]))

    def _any(self, parts: Unwrapped, site: _Site) -> m.Maker:
        parts, overridden = site.overrides.of_type(parts, site.overridden)
        names = "pack", "unpack", "func"
        functions = [getattr(item, name, None) for item in parts.metadata for name in names]
        site = replace(site, overridden=overridden, hints=site.hints.with_those_in(functions))
        try:
            maker = self._present(parts, self._entered(site, *parts.aliases))
        except _TooDeep:
            maker = m.choice_of([])
        return m.Either(m.choice_of([None]), maker) if parts.optional else maker

    def _entered(self, site: _Site, *names: Any) -> _Site:
        site = replace(site, within=(*site.within, *names))
        self._recurs |= site.recursions > 0
        is_crowded = self._recurs and len(self._classes) > _MANY_CLASSES and len(site.within) > 3
        if names and (site.recursions > _RECURSIONS or is_crowded):
            raise _TooDeep
        return site

    def _present(self, parts: Unwrapped, site: _Site) -> m.Maker:
        via = parts.marker(Via)
        if not via and not parts.marker(AsJson):
            return self._declared(parts, site)
        element = _narrowest_float(via.wire_type) if via else "float64"
        inside = replace(site, overrides=Overrides({}), float_element=element)
        try:
            return self._declared(parts, inside)
        except _NoKnownValues:
            if via is None:
                raise
        gap = "got only values that its `unpack` made, which cannot show what `pack` drops"
        self._gaps.append(f"{spell(site.path)} {gap}. {m.remedy(*site.path)}")
        wire = {"packed": self._any(unwrap(via.wire_type), replace(site, config={}))}
        self._classes.append(m.Instances(site.path, wire, lambda one: via.unpack(one["packed"])))
        return self._classes[-1]

    def _declared(self, parts: Unwrapped, site: _Site) -> m.Maker:
        annotation = parts.type
        if parts.marker(pydantic.ImportString) or annotation in _UNMAKEABLE:
            raise _NoKnownValues(site.path)
        if parts.marker(leaves.DECODES):
            decoded = self._declared(parts.without(leaves.DECODES), site)
            return m.Built(_serialized(parts, site).dump, decoded)
        if pydantic.JsonValue in parts.aliases or annotation in (Any, object):
            return v.ANY_JSON
        if len(parts.options) > 1:
            members = (unwrap(option, _constraints_in(parts)) for option in parts.options)
            return m.Either(*(self._any(member, site) for member in members))
        if annotation in (None, type(None), MISSING):
            return m.choice_of([MISSING if annotation is MISSING else None])
        try:
            return self._single(parts, site)
        except Unstorable:
            return self._other_class(annotation, site)

    def _single(self, parts: Unwrapped, site: _Site) -> m.Maker:
        annotation, origin = parts.type, parts.origin
        if is_array(annotation):
            if (node := getattr(leaves.array(parts), "array", None)) is None:
                usual = (nodes.Tensor(dtype, shape) for dtype, shape in v.USUAL_ARRAYS)
                return m.Either(*(v.ArrayMaker(one, {}) for one in usual))
            array = v.ArrayMaker(node, site.dimensions, has_steps=parts.marker(Steps) is not None)
            self._axes += array.dims
            return array
        if origin is Literal or leaves.is_subclass(annotation, enum.Enum):
            return _choices(parts, site)
        if annotation is EncodedImage:
            return v.scalar_maker(leaves.encoded_image(parts), site.hints, site.float_element)
        if element_for(annotation):
            plain = v.scalar_maker(
                leaves.scalar(parts, site.config), site.hints, site.float_element
            )
            if wanted := parts.marker(UuidVersion):
                return m.Built(functools.partial(v.with_version, wanted.uuid_version), plain)
            return plain
        if origin in CONTAINER_OF:
            return self._container(CONTAINER_OF[origin], parts, site)
        if declared := classes.record_class(annotation, site.config):
            return self._class(declared, site)
        if leaves.is_subclass(origin, leaves.SECRETS):
            held = {pydantic.SecretBytes: bytes}.get(origin) or (*get_args(annotation), str)[0]
            return m.Built(origin, self._any(unwrap(held, _constraints_in(parts)), site))
        maker = v.serialized_maker(_serialized(parts, site), site.hints)
        return maker or self._other_class(annotation, site)

    def _container(self, container: type, parts: Unwrapped, site: _Site) -> m.Maker:
        annotation, origin, arguments = parts.type, parts.origin, get_args(parts.type)
        if container is tuple and annotation not in (tuple, typing.Tuple) and ... not in arguments:  # noqa: UP006
            return m.Built(_tuple_of, *(self._any(unwrap(one), site) for one in arguments))
        is_mapping = issubclass(container, dict)
        is_unique = is_mapping or container in (set, frozenset)
        first, second, *_ = (*arguments, int if origin is collections.Counter else Any, Any)
        item = self._any(unwrap(str if is_unique and first is Any else first), site)
        if is_mapping:
            item = m.Built(_tuple_of, item, self._any(unwrap(second), site))
        # Under `plain_order` all NaNs are one, as they are when they are stored.
        key = (lambda one: plain_order(one[0] if is_mapping else one)) if is_unique else None
        limits = constraints.lengths_in(parts.metadata, all_hold=True)
        items = m.Lists(item, limits, site.hints, key, spare=2 if site.recursions else m.SPARE)
        if origin is collections.Counter:
            return m.Built(lambda entries: collections.Counter(dict(entries)), items)
        return m.Built(container, items)  # Validation gives a defaultdict its factory.

    def _class(self, declared: classes.RecordClass, site: _Site) -> m.Maker:
        dimensions = {name: m.Dimension() for name in declared.fields}
        inside = self._entered(site, declared.annotation)
        inside = replace(inside, config=declared.config, dimensions=site.dimensions | dimensions)
        fields, annotations = {}, {}
        for stored, name in zip(storable_names([*declared.fields]), declared.fields, strict=True):
            own = unwrap_field(declared.fields[name])
            parts = site.overrides.at_path(own, ".".join((*site.path[1:], stored)))
            if name not in declared.derived and not parts.marker(Skip):
                hints = site.hints.with_those_in(_validators_of(declared.cls, name))
                here = replace(inside, path=(*site.path, name), hints=hints)
                fields[name] = self._field(parts, here, name in declared.omittable)
                annotations[name] = parts
        named = {name: dimensions[name] for name in fields if dimensions[name] in self._axes}
        for name in named:
            if ".".join((*site.path[1:], name)) not in self._given:
                fields[name] = m.choice_of(_axis_lengths(annotations[name]))
        defaulted = {name for name in fields if not declared.fields[name].is_required()}
        if declared.keeps_extras:
            fields[nodes.EXTRA] = self._extras(declared, inside)
            defaulted.add(nodes.EXTRA)
        build, trace = _builder(declared, is_root=not site.within)
        self._classes.append(m.Instances(site.path, fields, build, trace, defaulted, named))
        return self._classes[-1]

    def _extras(self, declared: classes.RecordClass, site: _Site) -> m.Maker:
        (_, value_type), *_ = map(get_args, unwrap(declared.extras_type).options)
        entries = unwrap(GenericAlias(dict, (_ExtraName, value_type)))
        with suppress(_NoKnownValues):
            return self._container(dict, entries, replace(site, float_element="float64"))
        return m.choice_of([{}])

    def _field(self, parts: Unwrapped, site: _Site, is_omittable: bool = False) -> m.Maker:
        self._paths.append(path := ".".join(site.path[1:]))
        if path in self._given:
            # Only its simplest example, which agrees with that of a strategy that it shares with.
            return m.Leaf(self._given[path], examples=1)
        maker = self._any(parts, site)
        maker = m.Either(m.choice_of([classes.OMITTED]), maker) if is_omittable else maker
        if not maker.strategy.is_empty:
            return maker
        if self._recurs and len(site.within) > 1:
            raise _TooDeep
        raise InvalidArgument(f"no value can be stored in {spell(site.path)}")

    def _other_class(self, cls: Any, site: _Site) -> m.Maker:
        """A class that pydantic does not know: by its constructor, or else by hypothesis."""
        if not isinstance(cls, type) or is_array(cls):
            raise _NoKnownValues(site.path)
        if cls.__module__.partition(".")[0] not in sys.stdlib_module_names:
            with suppress(_NoKnownValues, NameError, ValueError):
                return self._constructed(cls, site)
        with suppress(InvalidArgument):
            strategy: m.Strategy = st.from_type(cls)
            strategy.validate()
            if not repr(strategy).startswith(f"builds({cls.__name__}"):  # That varies nothing.
                return m.Leaf(strategy)
        raise _NoKnownValues(site.path)

    def _constructed(self, cls: Any, site: _Site) -> m.Maker:
        annotations = typing.get_type_hints(cls.__init__, include_extras=True)
        parameters = inspect.signature(cls).parameters
        by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        usable = [n in annotations and one.kind in by_name for n, one in parameters.items()]
        if not usable or not all(usable):
            raise _NoKnownValues(site.path)
        inside = replace(self._entered(site, cls), hints=site.hints.with_those_in([cls.__init__]))
        arguments = {}
        for name in parameters:
            annotation = getattr(annotations[name], "type", annotations[name])  # Of an InitVar.
            arguments[name] = self._field(unwrap(annotation), inside)
        self._classes.append(m.Instances(site.path, arguments, lambda given: cls(**given)))
        return self._classes[-1]


def _tuple_of(*items: Any) -> tuple[Any, ...]:
    return items


def _constraints_in(parts: Unwrapped) -> list[Any]:
    return [item for item in parts.metadata if constraints.declared_in([item])]


def _serialized(parts: Unwrapped, site: _Site) -> SerializedBinding:
    binding = leaves.serialized(parts, site.config)
    if not isinstance(binding, SerializedBinding):
        raise Unstorable("it is not one text", "give it a strategy")
    return binding


def _narrowest_float(wire_type: Any) -> str:
    walk = bind_model(pydantic.create_model("Wire", value=(wire_type, ...)))
    stored = list(nodes.leaves_in(walk.root.node))
    elements = [leaf.stored_as for leaf in stored if isinstance(leaf, nodes.Scalar)]
    dtypes = [leaf.dtype for leaf in stored if isinstance(leaf, nodes.Tensor)]
    if "float32" in dtypes or any(element.exact for element in elements):
        return "float32"
    return "float" if any(element.kind == "float" for element in elements) else "float64"


def _choices(parts: Unwrapped, site: _Site) -> m.Maker:
    annotation = parts.type
    options = list(get_args(annotation) or annotation)
    if leaves.is_subclass(annotation, enum.Flag):
        flags = m.Lists(m.choice_of(options), nodes.UNCONSTRAINED, Hints())
        return m.Built(lambda some: functools.reduce(operator.or_, some, annotation(0)), flags)
    binding = leaves.choices(parts, site.config)  # Constraints may rule some out.
    allowed = [*binding.options.values()] if isinstance(binding, ChoiceBinding) else options
    return m.choice_of(allowed)


def _axis_lengths(parts: Unwrapped) -> list[Any]:
    """The few smallest values of a field that an axis of any encoding can have."""
    validate = classes.adapter_for(leaves.declared_type(parts), {}).validate_python
    lengths: list[Any] = []
    for length in range(1, v.LONGEST_AXIS + 1):
        with suppress(ValueError):
            lengths.append(validate(length, strict=False))
        if len(lengths) == 3:
            break
    return lengths


def _validators_of(cls: Any, name: str) -> Iterator[Any]:
    """The functions of a class that see this field."""
    if decorators := getattr(cls, "__pydantic_decorators__", None):
        for one in (*decorators.field_validators.values(), *decorators.field_serializers.values()):
            if {name, "*"} & set(one.info.fields):
                yield one.func
        yield from (one.func for one in decorators.model_validators.values())
    yield from (getattr(cls, method, None) for method in ("__post_init__", "model_post_init"))


def _builder(declared: classes.RecordClass, is_root: bool) -> tuple[m.Build, m.Trace | None]:
    """Inside another class, a NamedTuple or a TypedDict is validated by that one."""
    is_alone = is_root or not isinstance(declared, classes.NamedTuple | classes.TypedDict)
    if isinstance(declared, classes.NamedTuple) and not is_alone:
        return lambda values: declared.cls(**values), None
    own = classes.record_class(declared.annotation) if is_alone else declared
    assert own is not None
    fields = [BoundField(n, n, binding=Binding(), place=own.place_of(n)) for n in own.fields]
    binding = StructBinding(own, fields, Serializers(own))
    if not is_alone:
        return lambda values: binding.as_input(dict(values)), None
    validate = own.adapter.validate_python
    return lambda values: validate(binding.as_input(dict(values)), strict=False), binding.trace
