"""The binding of an annotation that holds no other: a scalar, a choice, or a value kept as JSON."""

from __future__ import annotations

import enum
from collections import abc
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, Union, get_args, get_origin

import numpy as np
import pydantic

from typedrecord._faults import Fault
from typedrecord._models import binding as b
from typedrecord._models import constraints
from typedrecord._models.classes import adapter_for, record_class
from typedrecord._models.custom import JsonBinding, SerializedBinding
from typedrecord._schema import nodes
from typedrecord._schema.problems import Unstorable
from typedrecord._types.aliases import Sized
from typedrecord._types.annotations import Unwrapped, annotated, unwrap
from typedrecord._types.elements import ELEMENTS, element_for
from typedrecord._types.markers import Marker, Skip

Config = Mapping[str, Any]

DECODES: Any = (pydantic.EncodedBytes, pydantic.EncodedStr, pydantic.Json)
SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_INSIDE_JSON = "it lies in a value that is stored as JSON, so give that whole value a Via(...)"
_LIKELY_WIRES = (
    ((int, np.integer), "int"),
    ((float, np.floating), "float"),
    ((bytes, bytearray), "bytes"),
)
_LISTED_FLAGS = 8  # A Flag with more members has too many combinations to list as choices.


def is_subclass(annotation: Any, base: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def scalar(parts: Unwrapped, config: Config, is_overridden: bool) -> b.Binding | None:
    """Bind a scalar or an enum. Returns None for any other type."""
    annotation = parts.options[0]
    if is_subclass(annotation, enum.Flag):
        return _flag(annotation, parts, config)
    if is_subclass(annotation, enum.Enum):
        return choices(list(annotation), parts, config)
    if (element := element_for(annotation)) is None:
        return None
    if sized := parts.marker(Sized):
        element = ELEMENTS[sized.element]
    node = nodes.Scalar(element.name, constraints.for_scalar(element, parts.metadata, config))
    if element.exact and is_overridden:
        return b.RoundingBinding(node)
    return b.ScalarBinding(node, element.loader(annotation))


def _flag(flag: Any, parts: Unwrapped, config: Config) -> b.Binding:
    if flag._boundary_ is enum.KEEP or len(flag) > _LISTED_FLAGS:
        return b.FlagBinding(flag, config.get("use_enum_values", False))
    combinations = [flag(0)]
    for member in flag.__members__.values():
        combinations = list(dict.fromkeys([*combinations, *(c | member for c in combinations)]))
    return choices(combinations, parts, config)


def choices(options: list[Any], parts: Unwrapped, config: Config) -> b.Binding:
    """Bind an enum or a Literal by value, or as JSON if its values are not all of one kind."""
    by_value = [(item.value if isinstance(item, enum.Enum) else item, item) for item in options]
    kinds = {type(value) for value, _ in by_value}
    if len(kinds) != 1 or not kinds <= {int, bool, str, bytes}:
        return _choices_as_json(options, parts, config)
    element = ELEMENTS[kinds.pop().__name__]
    try:
        stored = {element.store(value): item for value, item in by_value}
    except (Fault, ValueError):
        return as_json(parts, config)
    stored = {kept: stored[kept] for kept in constraints.allowed_among([*stored], parts.metadata)}
    if not stored:
        raise Unstorable("its constraints rule out all of its values", "loosen them")
    node = nodes.Scalar(element.name, choices=tuple(stored))
    return b.ChoiceBinding(node, stored, config.get("use_enum_values", False))


def _choices_as_json(options: list[Any], parts: Unwrapped, config: Config) -> b.Binding:
    """An enum whose values JSON does not give back, such as tuples, is stored by name instead."""
    binding = as_json(parts, config)
    holds_values = config.get("use_enum_values", False)
    try:
        for member in options if all(isinstance(one, enum.Enum) for one in options) else ():
            binding.lower(member.value if holds_values else member)
    except Fault:
        return b.NamesBinding(options, holds_values)
    return binding


def declared_type(parts: Unwrapped) -> Any:
    """The type without our markers, and without validators, which the model itself runs."""
    validators = pydantic.functional_validators.__name__
    kept = [
        item
        for item in parts.metadata
        if not isinstance(item, Marker) and type(item).__module__ != validators
    ]
    return annotated(Union[tuple(parts.options)], kept)  # noqa: UP007


def as_json(parts: Unwrapped, config: Config) -> JsonBinding:
    """Bind a value that has no other stored form as JSON."""
    for inner in _types_within(parts, []):
        refuse_unsafe(inner, offer=False)
    try:
        binding = JsonBinding(declared_type(parts), config, is_declared=False)
    except pydantic.PydanticUserError:
        raise _needs_via("pydantic has no JSON form for it", parts) from None
    if not binding.adapter.pydantic_complete:
        raise Unstorable("a type that it names is not defined", "define it at a module's top level")
    return binding


def _types_within(parts: Unwrapped, seen: list[Any]) -> Iterator[Unwrapped]:
    yield parts
    for option in parts.options:
        if option in seen or get_origin(option) is type:
            continue
        seen.append(option)
        inside: list[tuple[Any, list[Any]]] = [(argument, []) for argument in get_args(option)]
        if declared := record_class(option):
            inside = [
                (info.annotation, info.metadata)
                for info in declared.fields.values()
                if not (info.exclude or unwrap(info.annotation, info.metadata).marker(Skip))
            ]
        elif len(parts.options) > 1:
            inside.append((option, []))
        for annotation, metadata in inside:
            yield from _types_within(unwrap(annotation, metadata), seen)


def refuse_unsafe(parts: Unwrapped, offer: bool = True) -> None:
    """Raise Unstorable for a secret or an `ImportString`.

    `offer` says whether to suggest an override. Inside JSON one would not reach the type.
    """
    for option in parts.options:
        if is_subclass(cls := get_origin(option) or option, SECRETS):
            held = {pydantic.SecretStr: "str", pydantic.SecretBytes: "bytes"}.get(cls)
            held = held or _spelled(next(iter(get_args(option)), str))
            via = f"Via({held}, pack={cls.__name__}.get_secret_value, unpack={_spelled(option)})"
            raise Unstorable(
                f"a {cls.__name__} would be stored in the clear",
                f"if you mean that, annotate it with {via}" if offer else _INSIDE_JSON,
                f"{_spelled(option)}: tr.{via}" if offer else None,
            )
    if pydantic.ImportString in parts.options or parts.marker(pydantic.ImportString):
        via = "Via(str, pack=NAMES.__getitem__, unpack=OBJECTS.__getitem__)"
        raise Unstorable(
            "an ImportString would let a file import code",
            f"list what it may hold in two dicts, and annotate it with {via}"
            if offer
            else _INSIDE_JSON,
            f"{{path}}: tr.{via}" if offer else None,
        )


def serialized(parts: Unwrapped, config: Config) -> b.Binding:
    """Bind any other type that pydantic knows by its serialized form, such as a URL by its text."""
    annotation = parts.options[0]
    if isinstance(annotation, TypeVar):
        raise Unstorable(
            f"the type variable {annotation.__name__} is unbound",
            "parametrise the model, as in Model[int]",
        )
    if name := getattr(annotation, "__forward_arg__", isinstance(annotation, str) and annotation):
        raise Unstorable(f"{name!r} is not defined", "define it, then call model_rebuild()")
    if (get_origin(annotation) or annotation) in (abc.Iterable, abc.Generator, abc.Iterator):
        raise Unstorable("writing it would use it up", "declare a list or a Sequence")
    # A class that pydantic does not know may get its form from validators and a serializer.
    whole = annotated(annotation, [item for item in parts.metadata if not isinstance(item, Marker)])
    for candidate, has_validators in ((declared_type(parts), False), (whole, True)):
        try:
            adapter = adapter_for(candidate, {**config, "arbitrary_types_allowed": has_validators})
            described = adapter.json_schema(mode="serialization")
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
            continue
        is_text = parts.marker(DECODES) is not None
        kinds = {str(option.get("type")) for option in described.get("anyOf", [described])}
        if is_text or kinds in ({"string"}, {"integer"}):
            element = "int" if kinds == {"integer"} and not is_text else "str"
            return SerializedBinding(element, candidate, adapter, is_text or has_validators)
        if "None" not in kinds or "$ref" in described:
            return as_json(parts, config)
    raise _needs_via(f"{_spelled(annotation)} has no stored form", parts)


def _needs_via(cause: str, parts: Unwrapped) -> Unstorable:
    cls = parts.options[0]
    wire = next((name for base, name in _LIKELY_WIRES if is_subclass(cls, base)), "str")
    remedy = "annotate it with the functions that convert it to a type that has one, as in "
    if len(parts.options) > 1:  # No ready-made function converts every member.
        return Unstorable(cause, remedy + "Via(Stored, pack=to_stored, unpack=from_stored)")
    via = f"Via({wire}, pack={wire}, unpack={_spelled(cls)})"
    if _spelled(cls) == "torch.Tensor":
        via = "Via(np.ndarray, pack=torch.Tensor.numpy, unpack=torch.from_numpy)"
    return Unstorable(cause, remedy + via, f"{_spelled(cls)}: tr.{via}")


def _spelled(annotation: Any) -> str:
    name = getattr(annotation, "__name__", repr(annotation))
    package = {"numpy": "np", "torch": "torch"}.get(getattr(annotation, "__module__", ""))
    name = f"{package}.{name}" if package else name
    arguments = get_args(annotation)
    return f"{name}[{', '.join(map(_spelled, arguments))}]" if arguments else str(name)
