"""A field's default in plain form, for readers that have only the schema."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from typedrecord._models.binding import Binding
from typedrecord._models.classes import RecordClass, record_class
from typedrecord._models.hiding import hidden_in
from typedrecord._models.serializers import Serializers
from typedrecord._models.structs import BoundField
from typedrecord._schema import nodes
from typedrecord._schema.plain import freeze
from typedrecord._schema.problems import Unstorable
from typedrecord._types.elements.numbers import Unrounded


def with_default(field: BoundField, declared: RecordClass, serializers: Serializers) -> BoundField:
    """Give a field its node. A default that changes or is secret is only said to be `computed`."""
    info, binding = declared.fields[field.attribute], field.binding
    assert binding is not None
    text, computed = None, not info.is_required()
    if is_excluded := field.hiding == "excluded":
        # Whether the default is None decided how an earlier release stored None.
        computed = computed and info.default is not None and not nodes.always_stored(binding.node)
    elif computed and (text := _constant(info, binding, declared.config.get("validate_default"))):
        if hidden_in(binding).secrets:
            default = info.get_default(call_default_factory=True)
            computed = bool(record_class(type(default)) or default)  # Unless it is None or empty.
        else:
            computed = field.hiding == "maskable" and serializers.masks_default(field.attribute)
    key = field.key
    node = nodes.Field(field.name, key.name, binding.node, None if computed else text, computed)
    node = replace(node, excluded=is_excluded, join=key.join, row_lengths=tuple(key.row_lengths))
    if info.default is None and node.default == freeze("null"):  # It is stored as JSON.
        field = replace(field, is_unset_by_none=True)
    aliases = dict.fromkeys(alias for alias in key.aliases or () if alias not in (key.name, ""))
    node = replace(node, aliases=tuple(aliases))
    return replace(field, node=node, conversion=_conversion(info.default, binding.node))


def _conversion(default: Any, node: nodes.Node) -> tuple[Any, Any] | None:
    """Pydantic leaves a default as it is, so an instance may hold a number of another type."""
    node = node.item if isinstance(node, nodes.Maybe) else node
    kind = node.stored_as.python_type if isinstance(node, nodes.Scalar) else None
    if type(default) in (int, float) and kind in (bool, int, Decimal) and kind is not type(default):
        with suppress(ArithmeticError, ValueError):
            return (default, kind(default)) if kind(default) == default else None
    return None


def _constant(info: FieldInfo, binding: Binding, validates_defaults: bool | None) -> str | None:
    factory = info.default_factory
    node = binding.node.item if isinstance(binding.node, nodes.Maybe) else binding.node
    # A scalar has a factory only because its default changes, as a counter or a clock does.
    changes = isinstance(node, nodes.Scalar) and not isinstance(factory, type)
    if factory is not None and (changes or info.default_factory_takes_validated_data):
        return None

    def plain() -> Any:
        value = info.get_default(call_default_factory=True)
        if validates_defaults if info.validate_default is None else info.validate_default:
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
