"""Finds what a model asks of a value beyond what its schema can say.

Batches check values against the schema's constraints, which is enough only if pydantic would check
nothing else. This module lists the markers and settings for which that is known. Any other, such as
`UUID4` or another package's marker, gives the value a `Rule`, which sends it through pydantic.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import annotated_types
import pydantic
from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from typedrecord._base.fault import Fault
from typedrecord._models.classes import ANY_CLASS, adapter_for
from typedrecord._schema.nodes import Constraints
from typedrecord._types.aliases import Sized
from typedrecord._types.annotations import Unwrapped, annotated
from typedrecord._types.elements import Element
from typedrecord._types.markers import Marker, Shape

# Batches do not run these.
PYTHON_VALIDATORS = (
    *(pydantic.AfterValidator, pydantic.BeforeValidator, pydantic.WrapValidator),
    *(pydantic.PlainValidator, annotated_types.Predicate, annotated_types.Not),
)
_CHECK_NOTHING = (
    *(Marker, Sized, str, pydantic.Strict, pydantic.WithJsonSchema, pydantic.json_schema.Examples),
    *(pydantic.PlainSerializer, pydantic.WrapSerializer),
    getattr(annotated_types, "Unit", str),  # New in version 0.7.
)
_CONSTRAINTS = (
    *(annotated_types.Gt, annotated_types.Ge, annotated_types.Lt, annotated_types.Le),
    *(annotated_types.MultipleOf, annotated_types.MinLen, annotated_types.MaxLen),
    *(pydantic.AllowInfNan, type(pydantic.Field(pattern="").metadata[0])),
)
_HARMLESS_SETTINGS = {"coerce_numbers_to_str", "fail_fast", "union_mode"}
_KNOWN_CONFIG = {
    *("alias_generator", "allow_inf_nan", "arbitrary_types_allowed", "cache_strings"),
    *("coerce_numbers_to_str", "defer_build", "extra", "field_title_generator", "from_attributes"),
    *("frozen", "hide_input_in_errors", "ignored_types", "json_encoders", "json_schema_extra"),
    *("json_schema_mode_override", "json_schema_serialization_defaults_required", "loc_by_alias"),
    *("model_title_generator", "populate_by_name", "protected_namespaces", "revalidate_instances"),
    *("ser_json_bytes", "ser_json_inf_nan", "ser_json_temporal", "ser_json_timedelta", "strict"),
    *("serialize_by_alias", "str_max_length", "str_min_length", "str_strip_whitespace", "title"),
    *("str_to_lower", "str_to_upper", "use_attribute_docstrings", "use_enum_values"),
    *("val_json_bytes", "validate_assignment", "validate_by_alias", "validate_by_name"),
    *("validate_default", "validate_return", "validation_error_cause"),
}


class Rule(Constraints):
    """A field's constraints, together with pydantic's own check of one value.

    No fast path knows the constraint "rule". As a marker, it makes a rebuilt model use the check.
    Rules exist only in the schema that batches check by, which is never saved.
    """

    check: Callable[[Any], Any]
    __hash__ = object.__hash__

    def __init__(self, known: Constraints, check: Callable[[Any], Any]) -> None:
        vars(self).update(vars(known), check=check)

    def __eq__(self, other: object) -> bool:
        return self is other

    def declared(self) -> dict[str, Any]:
        return super().declared() | {"rule": self.check}

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self._validate)

    def _validate(self, value: Any) -> Any:
        try:
            return self.check(value)
        except Fault as fault:
            raise ValueError(fault.cause) from None


def schema_says_all(element: Element, parts: Unwrapped, config: Mapping[str, Any]) -> bool:
    """Whether a scalar's element and constraints are all that pydantic would check."""
    if parts.options[0] not in (element.python_type, element.annotation, pydantic.AwareDatetime):
        return False
    given: Counter[str] = Counter()
    for item in parts.metadata:
        if isinstance(item, _CONSTRAINTS):
            marker: Any = item
            settings = dataclasses.asdict(marker) if dataclasses.is_dataclass(item) else vars(item)
            given.update(name for name, value in settings.items() if value is not None)
            if not isinstance(getattr(item, "pattern", None), str | None):
                return False  # A compiled pattern has flags, and runs on Python's engine.
        elif not isinstance(item, (*_CHECK_NOTHING, *PYTHON_VALIDATORS)):
            return False
    # Of a constraint that is given twice, pydantic keeps one or both, by what lies between them.
    once_each = max(given.values(), default=1) == 1
    known_config = not (given or element.text) or config.keys() <= _KNOWN_CONFIG
    all_kept = given.keys() <= {*element.constraints, *_HARMLESS_SETTINGS}
    return once_each and all_kept and known_config


def own_check(parts: Unwrapped, config: Mapping[str, Any]) -> Callable[[Any], Any]:
    """Pydantic's validation of a scalar, with the Python validators left out."""
    # A validator that does nothing takes the place of each, because pydantic applies a constraint
    # differently when it comes after a validator.
    metadata = [
        pydantic.AfterValidator(_unchanged) if isinstance(item, PYTHON_VALIDATORS) else item
        for item in parts.metadata
        if isinstance(item, Shape) or not isinstance(item, Marker)
    ]
    adapter = adapter_for(annotated(parts.options[0], metadata), {**config, **ANY_CLASS})
    return adapter.validator.validate_python


def _unchanged(value: Any) -> Any:
    return value
