"""A field's default in plain form, for readers that have only the schema."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from typedrecord._models.binding import Binding
from typedrecord._schema import nodes
from typedrecord._schema.plain import freeze
from typedrecord._schema.problems import Unstorable
from typedrecord._types.elements.numbers import Unrounded


def with_default(
    field: nodes.Field, info: FieldInfo, binding: Binding, config: Mapping[str, Any]
) -> nodes.Field:
    if info.is_required():
        return field
    text = _constant_default(field, info, binding, config.get("validate_default", False))
    return replace(field, default=text, computed=text is None)


def _constant_default(
    field: nodes.Field, info: FieldInfo, binding: Binding, validated: bool
) -> str | None:
    factory = info.default_factory
    node = field.type.item if isinstance(field.type, nodes.Maybe) else field.type
    # A scalar has a factory only because its default changes, as a counter or a clock does.
    changing = isinstance(node, nodes.Scalar) and not isinstance(factory, type)
    if factory is not None and (changing or info.default_factory_takes_validated_data):
        return None

    def plain() -> Any:
        value = info.get_default(call_default_factory=True)
        if validated if info.validate_default is None else info.validate_default:
            value = TypeAdapter(info.rebuild_annotation()).validate_python(value)
        return binding.lower(value)

    try:
        found = {freeze(plain()) for _ in range(2)}
    except Unrounded:
        raise Unstorable(
            "pydantic leaves its default unvalidated, and so not rounded to float32",
            "write Field(default, validate_default=True)",
        ) from None
    except Exception:  # The user's code; and pydantic lets a default be of any type at all.
        return None
    return found.pop() if len(found) == 1 else None
