"""Reads pydantic's core schema to learn what validation asks of each part of a record.

A writer must refuse what a reader would, and validating every record again is slow. So each part is
put in one of three groups: only its type has to be checked; it also has known `limits`; or it has
anything else, and must go through pydantic. The keys of a core schema that we understand are listed
here, so whatever a later pydantic or another package adds falls in the last group.
"""

from __future__ import annotations

import copy
import enum
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pydantic
from pydantic_core import SchemaValidator, core_schema

from typedrecord._base.equality import first_difference
from typedrecord._base.numbers import to_float32, to_int64, to_uint64
from typedrecord._models import binding as b
from typedrecord._models.custom import JsonBinding
from typedrecord._models.structs import (
    InstanceBinding,
    OmittableBinding,
    StructBinding,
    UnionBinding,
)
from typedrecord._schema import nodes
from typedrecord._types import aliases, markers
from typedrecord._types.elements.base import BOUNDS, LENGTHS

Core = Mapping[str, Any]  # One node of a core schema.

# Our own validators. They accept, unchanged, any value that its binding has already converted.
OUR_CHECKS = (to_float32, to_int64, to_uint64, *aliases.CHECKS, *markers.CHECKS)

_ANYWHERE = {"type", "ref", "metadata", "serialization", "strict"}
_OF_A_FIELD = {"schema", "name", "required", "frozen", "kw_only", "validation_alias"}
_OF_A_FIELD |= {"serialization_alias", "serialization_exclude", "serialization_exclude_if"}
_OF_A_CLASS = {"cls", "schema", "fields", "config", "frozen", "slots", "root_model", "total"}
_OF_A_CLASS |= {"generic_origin", "model_name", "dataclass_name", "cls_name", "computed_fields"}
_OF_A_CLASS |= {"extra_behavior", "from_attributes", "revalidate_instances"}
_KNOWN_KEYS: dict[str, set[str]] = {
    **{name: set() for name in ("any", "bool", "date", "uuid")},
    **{name: {"microseconds_precision"} for name in ("time", "timedelta")},
    **{name: {"items_schema", "fail_fast", *LENGTHS} for name in ("list", "set", "frozenset")},
    **{
        f"{name}-field": _OF_A_FIELD for name in ("model", "dataclass", "typed-dict", "named-tuple")
    },
    **dict.fromkeys(("model", "model-fields", "dataclass", "dataclass-args"), _OF_A_CLASS),
    **dict.fromkeys(("typed-dict", "named-tuple"), _OF_A_CLASS),
    "int": {*BOUNDS},
    "float": {*BOUNDS, "allow_inf_nan"},
    "str": {*LENGTHS, "coerce_numbers_to_str"},
    "bytes": {*LENGTHS},
    "datetime": {"microseconds_precision", "tz_constraint"},
    "enum": {"cls", "members", "sub_type", "missing"},
    "literal": {"expected"},
    "nullable": {"schema"},
    "default": {
        "schema",
        "default",
        "default_factory",
        "default_factory_takes_data",
        "validate_default",
    },
    "tuple": {"items_schema", "variadic_item_index", "fail_fast", *LENGTHS},
    "dict": {"keys_schema", "values_schema", "fail_fast", *LENGTHS},
    "tagged-union": {"choices", "discriminator", "from_attributes"},
}
# These keys are harmless only with these values.
_USUALLY = {"custom_init": False, "post_init": False, "collect_init_only": False, "init": True}
_SETTINGS_FOR = {"str": "str_", "float": "allow_inf_nan"}
_ZONE_CHECKED_BY: dict[Any, str] = {
    pydantic.NaiveDatetime: "naive",
    pydantic.AwareDatetime: "aware",
}
_CONSTANTS = (type(None), bool, int, float, str, bytes)


@dataclass
class Demand:
    """What validation asks of one part of a record.

    `limits` has every bound and length that must hold. `inner` has a demand for each of the
    binding's parts, in order. If `is_known` is False, only pydantic can check the part.
    """

    limits: list[tuple[str, Any]] = field(default_factory=list)
    inner: list[Demand] = field(default_factory=list)
    is_known: bool = True
    # Makes pydantic's check of one object. None if that needs the rest of the record.
    checker: Callable[[], Callable[[Any], bool]] | None = None
    # A pydantic model whose instances hold their fields' values and nothing else.
    plain_model: type | None = None
    # Gives the default of the field that this part is, if that needs no validation and no copying.
    make_default: Callable[[], Any] | None = None

    @functools.cached_property
    def is_type_only(self) -> bool:
        return self.is_known and not self.limits and all(part.is_type_only for part in self.inner)

    def part(self, index: int) -> Demand:
        return self.inner[index] if self.inner else Demand()


class _Unknown(Exception):
    pass


def limit_of(function: Any) -> tuple[str, Any] | None:
    """Return the name and value of the limit that this function checks, if it is such a function.

    When a bound or a length comes after a validator, pydantic wraps it in a function of its own.
    """
    is_pydantics = getattr(getattr(function, "func", None), "__module__", "").startswith(
        "pydantic."
    )
    keywords = list(function.keywords.items()) if is_pydantics else []
    return keywords[0] if len(keywords) == 1 and keywords[0][0] in (*BOUNDS, *LENGTHS) else None


def function_of(schema: Core) -> Any:
    """The function of a validator's node, or None for any other node."""
    # In older pydantic, a NamedTuple's node holds the class itself under this key.
    holder = schema.get("function")
    return holder.get("function") if isinstance(holder, dict) else None


def is_ours(function: Any) -> bool:
    function = getattr(function, "func", function)
    return any(getattr(function, "__func__", function) is ours for ours in OUR_CHECKS)


def nodes_in(schema: Any) -> Iterator[Core]:
    """Yield each node of a core schema that validates Python objects, not following references."""
    if isinstance(schema, list | tuple):
        for item in schema:
            yield from nodes_in(item)
    elif isinstance(schema, dict):
        is_node = isinstance(schema.get("type"), str)
        if is_node:
            yield schema
        for key, value in schema.items():
            if not (is_node and key in ("serialization", "metadata", "json_schema", "default")):
                yield from nodes_in(value)


class Demands:
    """Finds the `Demand` of a whole record, which is `root`.

    `is_overridden` says that the codec has overrides. A field may then be stored as another type
    than our own validators expect, so they cannot be skipped. `options` are those that a reader
    validates with.
    """

    def __init__(self, root: StructBinding, is_overridden: bool, **options: Any) -> None:
        self._options = options
        schema: Core = root.declared.adapter.core_schema
        self._definitions = {each["ref"]: each for each in schema.get("definitions", ())}
        self._has_info = any(node["type"] == "with-info" for node in nodes_in(schema))
        self._trusts_ours = not is_overridden
        schema = schema["schema"] if schema["type"] == "definitions" else schema
        self.root = self._of(root, schema["schema"] if schema["type"] == "nullable" else schema, {})
        self.root.checker = None  # The whole record is best checked by reading its payload.

    def _of(self, binding: b.Binding, schema: Core, config: Core) -> Demand:
        if isinstance(binding, OmittableBinding):  # A key that is not there is not validated.
            inner = self._of(binding.item, schema, config)
            return Demand(inner=[inner])
        demand = Demand()
        if not _drops_none(binding.node) and not self._sees_other_fields(schema):
            demand.checker = functools.partial(self._checker, binding, schema, config)
        try:
            core = self._peeled(schema, demand.limits)
            demand.inner = self._inner(binding, core, config, demand.limits)
            demand.plain_model = _plain_model(core)
            demand.make_default = _default_maker(schema, config)
        except _Unknown:
            demand.limits, demand.inner, demand.is_known = [], [], False
        return demand

    def _peeled(self, schema: Core, limits: list[tuple[str, Any]]) -> Core:
        """Return the node of the type itself, and add the limits that wrap it to `limits`.

        This looks through references, defaults and known functions, and raises _Unknown at others.
        """
        kind, function = schema["type"], function_of(schema)
        if kind == "definition-ref":
            return self._peeled(self._definitions[schema["schema_ref"]], limits)
        if kind == "function-after" and (limit := limit_of(function)):
            limits.append(limit)
            return self._peeled(schema["schema"], limits)
        if (
            self._trusts_ours
            and kind in ("function-after", "function-before")
            and is_ours(function)
        ):
            return self._peeled(schema["schema"], limits)
        if self._trusts_ours and aliases.is_array_schema(schema):
            return {"type": "array"}
        _check_keys(schema)
        if kind == "default":
            return self._peeled(schema["schema"], limits)
        limits += [(name, schema[name]) for name in (*BOUNDS, *LENGTHS) if name in schema]
        return schema

    def _inner(
        self, binding: b.Binding, core: Core, config: Core, limits: list[tuple[str, Any]]
    ) -> list[Demand]:
        """Raises _Unknown unless the core schema is the one that goes with the binding."""
        match binding, core["type"]:
            case InstanceBinding(), _:
                pass  # The core schema is not that of its class.
            case b.MaybeBinding(), "nullable" if not limits:
                return [self._of(binding.item, core["schema"], config)]
            case (
                StructBinding(),
                "model" | "dataclass" | "typed-dict" | "named-tuple" | "tuple",
            ) if not limits:
                return self._fields(binding, core, core.get("config", config))
            case UnionBinding(), "tagged-union" if not limits:
                tags = [binding.node.tags_of(member.node)[0] for member in binding.members]
                if all(tag in core["choices"] for tag in tags):
                    pairs = zip(binding.members, tags, strict=True)
                    return [self._of(member, core["choices"][tag], config) for member, tag in pairs]
            case b.CollectionBinding(), kind if kind == binding.container.__name__:
                items = core["items_schema"] if kind == "tuple" else [core["items_schema"]]
                if kind == "tuple" and "variadic_item_index" not in core:
                    limits += [(name, len(items)) for name in LENGTHS]
                if all(item == items[0] for item in items):
                    return [self._of(binding.item, items[0], config)]
            case b.DictBinding(), "dict":
                parts = ((binding.keys, "keys_schema"), (binding.values, "values_schema"))
                return [self._of(part, core[name], config) for part, name in parts]
            case b.TensorBinding() | b.ArrayStepsBinding(), "array":
                return []
            case (b.ChoiceBinding(), "enum" | "literal") | (JsonBinding(), "any") if not limits:
                return []
            case b.ScalarBinding(), kind if _is_plain(binding.node, core, config):
                if core.get("allow_inf_nan") is False:
                    limits.append(("allow_inf_nan", False))
                return []
        raise _Unknown

    def _fields(self, binding: StructBinding, core: Core, config: Core) -> list[Demand]:
        if core["type"] == "tuple":
            schemas = core["items_schema"]
        elif core.get("root_model"):
            schemas = [core["schema"]]
        else:
            holder = core.get("schema", core)
            _check_keys(holder)
            found = holder["fields"]
            declared = list(found.values()) if isinstance(found, dict) else found
            for each in declared:
                _check_keys(each)
            schemas = [each["schema"] for each in declared]
        if len(schemas) != len(binding.fields):
            raise _Unknown
        pairs = zip(binding.fields.values(), schemas, strict=True)
        return [self._of(inner, schema, config) for inner, schema in pairs]

    def _sees_other_fields(self, schema: Core) -> bool:
        """Whether a validator may be given the fields before this part, in `info.data`."""
        return self._has_info and any(
            node["type"] in ("with-info", "definition-ref") for node in nodes_in(schema)
        )

    def _checker(self, binding: b.Binding, schema: Any, config: Any) -> Callable[[Any], bool]:
        if self._definitions:
            schema = core_schema.definitions_schema(schema, list(self._definitions.values()))
        validate: Any = functools.partial(
            SchemaValidator(schema, config).validate_python, **self._options
        )
        lower, lift = binding.lower, binding.lift

        def comes_back(value: Any) -> bool:
            stored = lower(value)
            if isinstance(stored, int | float | str | bytes):
                again = lower(validate(lift(stored)))
                return bool(again == stored or (again != again and stored != stored))
            # Lifting uses up what it is given, and a validator may change that in place.
            return first_difference(stored, lower(validate(lift(copy.deepcopy(stored))))) is None

        return comes_back


def _check_keys(schema: Core) -> None:
    known = _KNOWN_KEYS.get(schema["type"])
    if known is None:
        raise _Unknown
    for key in schema.keys() - known - _ANYWHERE:
        if key not in _USUALLY or schema[key] != _USUALLY[key]:
            raise _Unknown


def _plain_model(core: Core) -> type | None:
    if core["type"] != "model" or core.get("root_model"):
        return None
    settings = (core.get("extra_behavior"), core["schema"].get("extra_behavior"))
    keeps_extras = "allow" in (*settings, core.get("config", {}).get("extra_fields_behavior"))
    return None if keeps_extras else core["cls"]


def _default_maker(schema: Core, config: Core) -> Callable[[], Any] | None:
    if schema["type"] != "default" or schema.get(
        "validate_default", config.get("validate_default")
    ):
        return None
    if "default" not in schema:
        return list if schema.get("default_factory") is list else None
    default = schema["default"]
    if type(default) in _CONSTANTS or isinstance(default, enum.Enum):
        return itertools.repeat(default).__next__
    return list if type(default) is list and not default else None


def _is_plain(node: nodes.Scalar, core: Core, config: Core) -> bool:
    element, kind = node.stored_as, core["type"]
    zone = _ZONE_CHECKED_BY.get(element.annotation)
    is_configured = kind in _SETTINGS_FOR and any(n.startswith(_SETTINGS_FOR[kind]) for n in config)
    is_same_type = kind == element.python_type.__name__.lower()
    return is_same_type and not is_configured and core.get("tz_constraint", zone) == zone


def _drops_none(node: nodes.Node) -> bool:
    """Whether a reader may leave out a field that is None, so that it takes its default.

    The model's validators could see that difference, so the part cannot be checked on its own.
    """
    match node:
        case nodes.Struct():
            return any(
                (isinstance(each.type, nodes.Maybe) and each.has_default) or _drops_none(each.type)
                for each in node.fields
            )
        case nodes.Union():
            return any(map(_drops_none, node.members))
        case nodes.Many() | nodes.Maybe():
            return _drops_none(node.item)
    return False
