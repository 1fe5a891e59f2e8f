"""`records`: a strategy for any storable model."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, get_args, get_origin

import pydantic
from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.errors import FailedHealthCheck, InvalidArgument
from hypothesis.strategies import SearchStrategy
from pydantic import BaseModel, ValidationError

from typedrecord._base.errors import describe
from typedrecord._base.fault import Fault, spell
from typedrecord._codec.resolve import model_codec, schema_of
from typedrecord._models import binding as b
from typedrecord._models.constraints import lengths_in
from typedrecord._models.custom import JsonBinding, SerializedBinding, ViaBinding
from typedrecord._models.structs import StructBinding, UnionBinding
from typedrecord._models.validation import explain
from typedrecord._models.walk import Walk
from typedrecord._schema import nodes
from typedrecord._types.annotations import unwrap
from typedrecord.testing import _leaves
from typedrecord.testing._leaves import Strategy

M = TypeVar("M", bound=BaseModel)

_TRIES = 6
_DRAWN_ITEMS = 16  # A list that must be longer repeats them: hypothesis limits an example's size.
_JSON_DEPTH = 3
_JSON_SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.text(), st.floats(-1e300, 1e300)
)
_JSON_VALUES = st.recursive(
    _JSON_SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
)


def records(model: type[M], /, **field_strategies: SearchStrategy[Any]) -> SearchStrategy[M]:
    """A hypothesis strategy for valid instances of the model.

    It keeps to bounds, lengths, patterns, shapes and validators, varies fields that have defaults,
    and reaches the edges: None, empty, the limits of int64, NaN and trailing NULs. A keyword gives
    the strategy for the field of that name.

    Raises SchemaError if the model cannot be stored, and InvalidArgument for an unknown field.
    If validators reject nearly everything, drawing raises FailedHealthCheck and names the field.
    """
    schema_of(model)
    for name, strategy in field_strategies.items():
        if name not in model.model_fields:
            known = ", ".join(model.model_fields)
            raise InvalidArgument(f"{model.__name__} has no field {name!r}; it has {known}")
        if not isinstance(strategy, SearchStrategy):
            raise InvalidArgument(f"{name} needs a strategy, such as st.just({strategy!r})")
    return _model(model_codec(model)._binding, _Site(model.__name__), field_strategies)


@dataclass(frozen=True)
class _Site:
    model: str
    path: tuple[str, ...] = ()
    for_json: bool = False
    lengths: Mapping[str, int] = field(default_factory=dict)  # Of the named dimensions.

    def at(self, *names: str) -> _Site:
        return replace(self, path=(*self.path, *names))


@dataclass
class _Tally:
    """Speaks up just before hypothesis would, because hypothesis cannot name the field."""

    site: _Site
    accepted: int = 0
    rejected: collections.Counter[tuple[str, ...]] = field(default_factory=collections.Counter)

    def reject(self, path: tuple[str, ...], cause: str) -> None:
        self.rejected[path] += 1
        if self.rejected.total() == 30 and self.accepted < 5:
            worst = (*self.site.path, *self.rejected.most_common(1)[0][0])
            override = f"{worst[0]}=..." if worst else "field=... for the fields that it compares"
            raise FailedHealthCheck(
                f"{spell([self.site.model, *worst])} rejects nearly every generated value (the "
                f"last: {cause}). Give it a strategy: records({self.site.model}, {override})"
            )
        reject()


def _values(binding: b.Binding, site: _Site) -> Strategy:
    match binding:
        case b.MaybeBinding():
            return st.none() | _values(binding.item, site)
        case StructBinding():
            return _model(binding, site, {})
        case UnionBinding():
            return st.one_of([_values(member, site) for member in binding.members])
        case b.CollectionBinding():
            return _collection(binding, site)
        case b.DictBinding():
            pairs = st.tuples(_values(binding.keys, site), _values(binding.values, site))
            sizes = _leaves.sizes(binding.node.constraints)
            key_of = _identity_of(binding.keys)
            return st.lists(pairs, unique_by=lambda pair: key_of(pair[0]), **sizes).map(dict)
        case b.TensorBinding():
            return _leaves.arrays(binding.node, site.lengths)
        case b.ArrayStepsBinding():
            return _leaves.stacked(binding.node, site.lengths)
        case b.FlagBinding():
            flags = st.lists(st.sampled_from(list(binding.flag)))
            return flags.map(lambda some: functools.reduce(operator.or_, some, binding.flag(0)))
        case ViaBinding():
            return _via(binding, site)
        case JsonBinding():
            return _json(binding.annotation, replace(site, for_json=True), _JSON_DEPTH)
    assert isinstance(binding.node, nodes.Scalar)
    values = _leaves.scalars(binding.node, site.for_json).map(binding.lift)
    return _leaves.in_any_zone(values) if binding.node.element == "datetime" else values


def _identity_of(binding: b.Binding) -> Callable[[Any], Any]:
    """What makes two items of a set the same when they are stored."""

    def identity(value: Any) -> Any:
        try:
            return b.plain_order(binding.lower(value))
        except (ValueError, Fault):
            return repr(value)  # The round trip will report it.

    return identity


def _collection(binding: b.CollectionBinding, site: _Site) -> Strategy:
    items = _values(binding.item, site)
    if isinstance(binding.node, nodes.Fixed):
        return st.tuples(*[items] * binding.node.size)
    unique_by = _identity_of(binding.item) if binding.container in (set, frozenset) else None
    sizes = _leaves.sizes(binding.node.constraints)
    if unique_by is None and sizes["min_size"] > _DRAWN_ITEMS:
        some = st.lists(items, min_size=1, max_size=_DRAWN_ITEMS).map(itertools.cycle)
        repeated = st.builds(itertools.islice, some, st.integers(*sizes.values()))
        return repeated.map(binding.container)
    return st.lists(items, unique_by=unique_by, **sizes).map(binding.container)


def _model(binding: StructBinding, site: _Site, overrides: Mapping[str, Strategy]) -> Strategy:
    """The fields that name dimensions are drawn first, so that the arrays can agree with them."""
    named = _leaves.dimension_names(binding.node)
    givers = {
        name: overrides.get(name, _leaves.axis_lengths(inner.node).map(inner.lift))
        for name, inner in binding.fields.items()
        if name in named
    }

    @functools.cache
    def given(*values: Any) -> Strategy:
        drawn = dict(zip(givers, values, strict=True))
        lengths = {name: binding.fields[name].lower(value) for name, value in drawn.items()}
        fixed = {name: st.just(value) for name, value in drawn.items()}
        inside = replace(site, lengths={**site.lengths, **lengths})
        return _instances(binding, inside, {**overrides, **fixed})

    return st.tuples(*givers.values()).flatmap(lambda drawn: given(*drawn)) if givers else given()


def _instances(binding: StructBinding, site: _Site, overrides: Mapping[str, Strategy]) -> Strategy:
    fields = {
        name: overrides[name] if name in overrides else _values(inner, site.at(name))
        for name, inner in binding.fields.items()
    }
    for name, strategy in fields.items():
        if strategy.is_empty:
            raise InvalidArgument(
                f"no value can be stored in {spell([site.model, *site.path, name])}"
            )
    tally = _Tally(site)

    @st.composite
    def instances(draw: st.DrawFn) -> Any:
        values: dict[str, Any] = {}
        stale = set(fields)
        for _ in range(_TRIES):
            values |= {name: draw(strategy) for name, strategy in fields.items() if name in stale}
            try:
                record = binding.declared.adapter.validate_python(binding.as_input(dict(values)))
            except ValidationError as error:
                paths = [binding.trace(detail["loc"]) for detail in error.errors()]
                stale = {str(path[0]) for path in paths} if all(paths) else set(fields)
                blamed = tuple(step for step in paths[0] if isinstance(step, str))
                cause = explain(error.errors()[0])
            else:
                tally.accepted += 1
                return record
        tally.reject(blamed, cause)

    return instances()


def _via(binding: ViaBinding, site: _Site) -> Strategy:
    """Unpacked wire values, and values of the declared type: only those show a lossy `pack`."""
    wire, tally = _values(binding.wire, site), _Tally(site)

    def storable(value: Any) -> Any:
        binding.wire.lower(binding.via.pack(value))
        return value

    sources = [(wire, binding.via.unpack)]
    if (declared := _if_known(binding.annotation, site)) is not None:
        sources.append((declared, storable))

    @st.composite
    def converted(draw: st.DrawFn) -> Any:
        for _ in range(_TRIES):
            strategy, convert = draw(st.sampled_from(sources))
            drawn = draw(strategy)
            try:
                value = convert(drawn)
            except Exception as error:  # Few functions take every value of a type.
                cause = describe(error)
            else:
                tally.accepted += 1
                return value
        tally.reject((), cause)

    return converted()


def _bound(annotation: Any) -> b.Binding | None:
    """The binding that a field of this type would have, if it could be stored."""
    try:
        walk = Walk(pydantic.create_model("Value", value=(annotation, ...)))
    except pydantic.PydanticUserError:
        return None
    inner = walk.root.fields.get("value")
    is_new_json = any(
        leaf.stored_as.name == "json" for leaf in nodes.leaves_in(walk.root.node)
    ) and "AsJson" not in repr(annotation)
    return None if walk.problems or is_new_json or isinstance(inner, SerializedBinding) else inner


def _if_known(annotation: Any, site: _Site) -> Strategy | None:
    if (binding := _bound(annotation)) is not None:
        return _values(binding, site)
    standard = getattr(annotation, "__module__", "") in ("builtins", "fractions", "ipaddress")
    return st.from_type(annotation) if standard and isinstance(annotation, type) else None


def _json(annotation: Any, site: _Site, depth: int) -> Strategy:
    """For the types that only `AsJson` takes. Recursion ends where `depth` runs out."""
    if (binding := _bound(annotation)) is not None:
        return _values(binding, site)
    parts = unwrap(annotation)
    options = [st.none()] if parts.optional else []
    if depth >= 0 or not options:
        lengths = lengths_in(parts.metadata)
        options += [_json_option(option, lengths, site, depth) for option in parts.options]
    return st.one_of(options)


def _json_option(annotation: Any, lengths: nodes.Constraints, site: _Site, depth: int) -> Strategy:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if annotation in (Any, object, pydantic.JsonValue):
        return _JSON_VALUES
    if depth < -_JSON_DEPTH:
        return st.nothing()
    if lengths == nodes.UNCONSTRAINED and (binding := _bound(annotation)) is not None:
        return _values(binding, site)

    def inner(item: Any) -> Strategy:
        return _json(item, site, depth - 1)

    if origin is tuple and arguments and arguments[-1] is not ...:
        return st.tuples(*map(inner, arguments))
    if origin in (list, tuple, set, frozenset, dict):
        if depth < 0 and not lengths.min_length:
            return st.builds(origin)
        sizes = _leaves.sizes(lengths, spare=2)
        if origin is dict:
            keys, values = arguments or (str, Any)
            return st.dictionaries(inner(keys), inner(values), **sizes)
        return st.lists(inner(arguments[0] if arguments else Any), **sizes).map(origin)
    if isinstance(origin, type) and issubclass(origin, BaseModel):
        fields = {n: inner(info.rebuild_annotation()) for n, info in origin.model_fields.items()}
        return st.fixed_dictionaries(fields).map(functools.partial(_instance, origin))
    if unwrap(annotation).options != [annotation]:
        return inner(annotation)
    if getattr(annotation, "__module__", "").startswith("pydantic"):  # Such as its URLs.
        raise InvalidArgument(
            f"no values are known for {spell([site.model, *site.path])}. "
            f"Give it a strategy: records({site.model}, {site.path[0]}=...)"
        )
    return st.from_type(annotation)


def _instance(model: type[BaseModel], values: dict[str, Any]) -> Any:
    try:
        return model.model_validate(values, by_name=True)
    except ValidationError:
        reject()
