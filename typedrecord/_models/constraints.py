"""Pydantic's constraints to the schema's, and back."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from annotated_types import BaseMetadata
from pydantic import Field, StringConstraints, TypeAdapter, ValidationError, functional_validators

from typedrecord._schema.nodes import UNCONSTRAINED, Constraints
from typedrecord._types.aliases import Sized
from typedrecord._types.annotations import annotated
from typedrecord._types.elements.element import LENGTHS, NUMERIC, TEXT_CHANGES, Element

STRICTER = {"gt": max, "ge": max, "lt": min, "le": min, "min_length": max, "max_length": min}
_INLINE_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


def declared_in(metadata: Iterable[Any], all_hold: bool = False) -> dict[str, Any]:
    """Return the constraints among an annotation's metadata, by name.

    In pydantic a later constraint replaces an earlier one of its name, unless a validator stands
    between them, in which case both hold. By default only a sized number's own validator counts as
    one here. With `all_hold`, the user's validators count too.
    """
    found: dict[str, Any] = {}
    stacked = False
    for item in metadata:
        stacked |= isinstance(item, Sized) and item.narrow is not None
        stacked |= all_hold and type(item).__module__ == functional_validators.__name__
        if isinstance(item, BaseMetadata) or type(item).__module__.startswith("pydantic."):
            for name in vars(UNCONSTRAINED):
                if (value := getattr(item, name, None)) is not None and not callable(value):
                    if stacked and name in found and name in STRICTER:
                        value = STRICTER[name](value, found[name])
                    found[name] = value
    return found


def lengths_in(metadata: Iterable[Any], all_hold: bool = False) -> Constraints:
    return Constraints(**{k: v for k, v in declared_in(metadata, all_hold).items() if k in LENGTHS})


def allowed_among(choices: list[Any], metadata: Iterable[Any]) -> list[Any]:
    """The stored values of an enum or a Literal that its constraints let through."""
    limits = Field(**{k: v for k, v in declared_in(metadata).items() if k not in TEXT_CHANGES})
    if not limits.metadata:
        return choices
    validate, allowed = TypeAdapter(annotated(type(choices[0]), [limits])).validate_python, []
    for choice in choices:
        try:
            allowed.append(validate(choice))
        except ValidationError:
            continue
        except TypeError:  # A constraint does not apply to the type, and the model will say so.
            return choices
    return allowed


def for_scalar(element: Element, metadata: Iterable[Any], config: Mapping[str, Any]) -> Constraints:
    declared = {"allow_inf_nan": config.get("allow_inf_nan")}
    if element.python_type is str:
        declared |= {name: config.get(f"str_{name}") for name in (*LENGTHS, *TEXT_CHANGES)}
    declared |= declared_in(metadata)
    declared |= {name: declared.get(name) or None for name in TEXT_CHANGES}
    if bool(declared["allow_inf_nan"]) == element.allows_inf_nan:
        del declared["allow_inf_nan"]
    kept = {k: v for k, v in declared.items() if k in element.constraints and v is not None}
    return Constraints(**{name: _plain(element, name, value) for name, value in kept.items()})


def _plain(element: Element, name: str, value: Any) -> Any:
    if isinstance(value, re.Pattern):
        flags = "".join(letter for flag, letter in _INLINE_FLAGS.items() if value.flags & flag)
        inline = re.match(r"\(\?[a-zA-Z]+\)", value.pattern)  # Those show among its flags too.
        flags = "".join(letter for letter in flags if not (inline and letter in inline[0]))
        return f"(?{flags}){value.pattern}" if flags else value.pattern
    return element.store_bound(value) if name in NUMERIC else value


def holder_of(arguments: Mapping[str, Any]) -> Any:
    """Return `Field` for these arguments, or `StringConstraints` if any of them changes text."""
    return Field if arguments.keys().isdisjoint(TEXT_CHANGES) else StringConstraints
