"""Taking one annotation apart: aliases, `Annotated`, `| None` and `NewType`."""

import sys
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

import numpy as np
from annotated_types import GroupedMetadata
from pydantic import Discriminator, Json
from pydantic.fields import FieldInfo

M = TypeVar("M")

_Kinds = type[M] | tuple[type[M], ...]
_UNIONS = (typing.Union, types.UnionType)


@dataclass
class Unwrapped:
    """An annotation with its wrappers taken off.

    `options` has the one type that is left, or a union's several. `metadata` has the items of every
    `Annotated`, from the innermost to the outermost.
    """

    options: list[Any] = field(default_factory=list)
    metadata: list[Any] = field(default_factory=list)
    optional: bool = False
    aliases: list[Any] = field(default_factory=list)
    names: list[Any] = field(default_factory=list)  # Aliases, NewTypes and type variables.
    is_overridden: bool = False

    @property
    def type(self) -> Any:
        return self.options[0]

    @property
    def origin(self) -> Any:
        """The type without its arguments: `list` for ``list[int]``, and `Union` for a union."""
        return typing.Union if len(self.options) > 1 else get_origin(self.type) or self.type

    def without(self, kind: Any) -> Self:
        return replace(self, metadata=[one for one in self.metadata if not isinstance(one, kind)])

    def marker(self, kind: _Kinds[M]) -> M | None:
        return next((item for item in reversed(self.metadata) if isinstance(item, kind)), None)


def unwrap(annotation: Any, metadata: Iterable[Any] = ()) -> Unwrapped:
    result = Unwrapped(metadata=list(_flatten(metadata)))
    while True:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            result.metadata[:0] = _flatten(arguments[1:])
            annotation = arguments[0]
        elif _is_alias(origin or annotation) and annotation not in result.aliases:
            result.aliases.append(annotation)
            result.names.append(annotation)
            annotation = _expand(origin or annotation, arguments)
        elif isinstance(annotation, typing.NewType):
            result.names.append(annotation)
            annotation = annotation.__supertype__
        elif isinstance(annotation, TypeVar):
            result.names.append(annotation)
            annotation = _stand_in(annotation)
        elif origin is Literal and any(map(_is_alias, arguments)):
            nested = (get_args(v.__value__) if _is_alias(v) else (v,) for v in arguments)
            annotation = Literal[sum(nested, ())]
        elif annotation is Json:
            annotation = annotated(Any, [annotation()])
        elif origin is typing.Final:
            annotation = arguments[0]
        elif origin is Literal and None in arguments:
            result.optional = True
            others = tuple(value for value in arguments if value is not None)
            annotation = Literal[others] if others else None
        elif origin in _UNIONS:
            options = [option for option in arguments if option is not type(None)]
            result.optional |= len(options) < len(arguments)
            if len(options) > 1:
                result.options = options
                return result
            annotation = options[0]
        else:
            result.options = [annotation]
            return result


def unwrap_field(info: FieldInfo) -> Unwrapped:
    return unwrap(info.annotation, [info])


def members_of(parts: Unwrapped) -> Unwrapped:
    """Flatten the unions inside a union, and gather the metadata of all its members."""
    result = Unwrapped(optional=parts.optional)
    for option in parts.options:
        # A union with an unbound variable in it is JSON, whatever its bound.
        is_unbound = isinstance(option, TypeVar) and not _has_default(option)
        member = Unwrapped([Any]) if is_unbound else unwrap(option)
        inner = members_of(member) if len(member.options) > 1 else Unwrapped(member.options)
        result.options += inner.options
        result.metadata += [*member.metadata, *inner.metadata]
        result.optional |= member.optional or inner.optional
    return result


def _has_default(variable: Any) -> bool:
    return getattr(variable, "has_default", bool)()


def _stand_in(variable: Any) -> Any:
    """What pydantic validates an unbound type variable as."""
    if _has_default(variable):
        return variable.__default__
    return typing.Union[variable.__constraints__ or variable.__bound__ or Any]  # noqa: UP007


def _flatten(metadata: Iterable[Any]) -> Iterator[Any]:
    for item in metadata:
        if isinstance(item, FieldInfo):
            tag = item.discriminator
            tag = Discriminator(tag) if isinstance(tag, str) else tag
            yield from _flatten([*item.metadata, tag])
        elif isinstance(item, GroupedMetadata):
            yield from _flatten(item)
        elif item is not None:
            yield item


def _is_alias(annotation: Any) -> bool:
    # By name: typing and typing_extensions each have their own class.
    return type(annotation).__name__ == "TypeAliasType"


def _expand(alias: Any, arguments: tuple[Any, ...]) -> Any:
    holder = types.SimpleNamespace(__annotations__={"value": alias.__value__})
    scope = getattr(sys.modules.get(alias.__module__), "__dict__", {})
    names = {alias.__name__: alias} | {p.__name__: p for p in alias.__type_params__}
    try:
        hints = typing.get_type_hints(holder, scope, names, include_extras=True)
    except NameError:
        return alias.__value__
    return substituted(hints["value"], dict(zip(alias.__type_params__, arguments, strict=False)))


def substituted(value: Any, bound: Mapping[Any, Any]) -> Any:
    """An annotation with its type variables replaced."""
    if isinstance(value, TypeVar):
        return bound.get(value, value)
    if isinstance(value, type) and not hasattr(value, "__pydantic_generic_metadata__"):
        return value  # A generic class that is named bare has variables of its own.
    if bound and (parameters := getattr(value, "__parameters__", ())):
        return value[tuple(bound.get(parameter, parameter) for parameter in parameters)]
    return value


def annotated(annotation: Any, metadata: Sequence[Any]) -> Any:
    return typing.cast(Any, Annotated)[annotation, *metadata] if metadata else annotation


def is_array(annotation: Any) -> bool:
    return (get_origin(annotation) or annotation) is np.ndarray


def dtype_of(annotation: Any) -> np.dtype[Any] | None:
    """The dtype in `NDArray[dtype]`, if it names exactly one."""
    arguments = get_args(unwrap(annotation).type)
    scalar = next(iter(get_args(arguments[1])), None) if len(arguments) == 2 else None
    scalar = unwrap(scalar).type
    concrete = {*np.sctypeDict.values(), bool, int, float, complex}
    is_concrete = isinstance(scalar, type) and (
        scalar in concrete or scalar.__module__ == "ml_dtypes"
    )
    return np.dtype(scalar) if is_concrete else None
