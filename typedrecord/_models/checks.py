"""Reads pydantic's core schema to learn what validation asks of each part of a record.

Pydantic is slow beside the kernel and NumPy, so routes, batches and the TensorFlow parser do its
work where they can. Each part is put in one of three groups: only its type has to be checked; it
also has known `limits`; or it has anything else, and must go through pydantic. The nodes, keys and
settings that we understand are listed here, so whatever a later pydantic or another package adds
falls in the last group.
"""

from __future__ import annotations

import copy
import enum
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pydantic
from pydantic_core import SchemaValidator, core_schema

from typedrecord._models import binding as b
from typedrecord._models.core_schemas import failing_fast, fast_failing_validator, nodes_in
from typedrecord._models.custom import JsonBinding, SerializedBinding, ViaBinding
from typedrecord._models.equality import first_difference
from typedrecord._models.structs import (
    BoxedBinding,
    InstanceBinding,
    OmittableBinding,
    StructBinding,
    UnionBinding,
)
from typedrecord._models.walk import BoundModel
from typedrecord._schema import nodes
from typedrecord._types import aliases, markers
from typedrecord._types.elements.base import BOUNDS, LENGTHS
from typedrecord._wire.numbers import to_float32, to_int64, to_uint64

Core = Mapping[str, Any]  # One node of a core schema.
Validate = Callable[[Any], Any]

# Our own validators. They accept, unchanged, any value that its binding has already converted.
_NARROWS_TO = {to_float32: "float32", to_int64: "int", to_uint64: "uint64"}
OUR_CHECKS = (*_NARROWS_TO, *aliases.CHECKS, *markers.CHECKS)
# The functions of these modules make the standard types, and call nothing that a user gave them.
_STANDARD_MODULES = {
    *("operator", "pydantic.networks", "typedrecord._types.encoded_image"),
    *("pydantic._internal._generate_schema", "pydantic._internal._validators"),
}
# Pydantic's functions that only turn a validated list or dict into the declared class.
_CONVERTERS = {"sequence_validator", "deque_validator", "defaultdict_validator"}

_ANYWHERE = {"type", "ref", "metadata", "serialization", "strict"}
_OF_A_FIELD = {"schema", "name", "required", "frozen", "kw_only", "validation_alias"}
_OF_A_FIELD |= {"serialization_alias", "serialization_exclude", "serialization_exclude_if"}
_OF_A_CLASS = {"cls", "schema", "fields", "config", "frozen", "slots", "root_model", "total"}
_OF_A_CLASS |= {"generic_origin", "model_name", "dataclass_name", "cls_name", "computed_fields"}
_OF_A_CLASS |= {"extra_behavior", "from_attributes", "revalidate_instances"}
_COLLECTIONS = ("list", "deque", "set", "frozenset")
_MAPPINGS = ("dict", "ordered-dict", "counter")
_KNOWN_KEYS: dict[str, Collection[str]] = {
    **{name: set() for name in ("any", "bool", "uuid")},
    **dict.fromkeys(("date", "time", "timedelta"), frozenset({*BOUNDS, "microseconds_precision"})),
    **dict.fromkeys(_COLLECTIONS, frozenset({"items_schema", "fail_fast", *LENGTHS})),
    **dict.fromkeys(_MAPPINGS, frozenset({"keys_schema", "values_schema", "fail_fast", *LENGTHS})),
    **{
        f"{name}-field": _OF_A_FIELD for name in ("model", "dataclass", "typed-dict", "named-tuple")
    },
    **dict.fromkeys(("model", "model-fields", "dataclass", "dataclass-args"), _OF_A_CLASS),
    **dict.fromkeys(("typed-dict", "named-tuple"), _OF_A_CLASS),
    "int": {*BOUNDS},
    "float": {*BOUNDS, "allow_inf_nan"},
    "str": {*LENGTHS, "coerce_numbers_to_str"},
    "bytes": {*LENGTHS},
    "datetime": {*BOUNDS, "microseconds_precision", "tz_constraint"},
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
    "is-instance": {"cls", "cls_repr"},
    "union": {"choices"},
    "tagged-union": {"choices", "discriminator", "from_attributes"},
}
# These keys are harmless only with these values.
_USUALLY = {"collect_init_only": False, "init": True}
# The settings that limit a type, each with the key of that type's node which takes its place.
_LIMITING_SETTINGS = {
    "str": {"str_min_length": "min_length", "str_max_length": "max_length"},
    "float": {"allow_inf_nan": "allow_inf_nan"},
}
_CHANGING_SETTINGS = {"str_strip_whitespace", "str_to_lower", "str_to_upper"}
_CHECKING_SETTINGS = _CHANGING_SETTINGS.union(*_LIMITING_SETTINGS.values())
_KNOWN_SETTINGS = {
    *_CHECKING_SETTINGS,
    *("cache_strings", "coerce_numbers_to_str", "extra_fields_behavior", "from_attributes"),
    *("hide_input_in_errors", "loc_by_alias", "polymorphic_serialization", "regex_engine"),
    *("revalidate_instances", "ser_json_bytes", "ser_json_inf_nan", "ser_json_temporal"),
    *("ser_json_timedelta", "serialize_by_alias", "strict", "title", "typed_dict_total"),
    *("url_preserve_empty_path", "val_json_bytes", "validate_by_alias", "validate_by_name"),
    *("validate_default", "validation_error_cause"),
}
_ZONE_CHECKED_BY: dict[Any, str] = {
    pydantic.NaiveDatetime: "naive",
    pydantic.AwareDatetime: "aware",
}
_CONSTANTS = (type(None), bool, int, float, str, bytes)


@dataclass
class FieldChecks:
    """What validation asks of one part of a record.

    `limits` has every bound and length that must hold. `inner` has a demand for each of the
    binding's parts, in order. If `is_known` is False, only pydantic can check the part.
    """

    limits: list[tuple[str, Any]] = field(default_factory=list)
    inner: list[FieldChecks] = field(default_factory=list)
    is_known: bool = True
    # Makes pydantic's validation of one object. None if that needs the rest of the record.
    validator: Callable[[], Validate] | None = field(default=None, compare=False)
    # Makes the test of whether an object would read back as it is. None likewise.
    checker: Callable[[], Callable[[Any], bool]] | None = field(default=None, compare=False)
    # For a part that is not known: its node and config, and whether the user's code runs in it.
    source: tuple[Core, Core] | None = None
    runs_user_code: bool = False
    # A pydantic model whose instances hold their fields' values and nothing else.
    plain_model: type | None = None
    # Gives the default of the field that this part is, if that needs no validation and no copying.
    make_default: Callable[[], Any] | None = None

    @functools.cached_property
    def is_type_only(self) -> bool:
        return self.is_known and not self.limits and all(part.is_type_only for part in self.inner)

    def part(self, index: int) -> FieldChecks:
        return self.inner[index] if self.inner else FieldChecks()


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


def lifts_with_user_code(binding: b.Binding) -> bool:
    """Whether making a leaf's object from its stored value runs code that the user wrote."""
    if isinstance(binding, JsonBinding | SerializedBinding):
        return any(map(_is_user_code, nodes_in(binding.adapter.core_schema, of_json=True)))
    return isinstance(binding, ViaBinding)


def takes_any_json(binding: b.Binding) -> bool:
    if not isinstance(binding, JsonBinding):
        return False
    schema: Core = binding.adapter.core_schema
    schema = schema["schema"] if schema["type"] == "definitions" else schema
    return schema["type"] == "any" or _is_json_value(schema)


def _is_json_value(node: Core) -> bool:
    return str(node.get("schema_ref")).startswith("pydantic.types.JsonValue:")


def _is_user_code(node: Core) -> bool:
    if (function := function_of(node)) is not None:
        module = getattr(getattr(function, "func", function), "__module__", None)
        return not (is_ours(function) or module in _STANDARD_MODULES)
    has_factory = node.get("default_factory", list) not in (list, dict, set)
    picker = node.get("discriminator")
    has_picker = callable(picker) and getattr(picker, "__module__", None) != "pydantic.types"
    return has_factory or has_picker or _has_hook(node)


def _has_hook(node: Core) -> bool:
    """Whether a class has its own `__init__`, or a method that runs after validation."""
    after = getattr(node.get("cls"), "model_post_init", None)
    sets_only_privates = getattr(after, "__name__", None) == "init_private_attributes"
    return bool(node.get("custom_init") or (node.get("post_init") and not sets_only_privates))


class ModelChecks:
    """Finds the `FieldChecks` of a whole record, which is `root`.

    `options` are those that a reader validates with.
    """

    def __init__(self, bound: BoundModel) -> None:
        self._bound, root = bound, bound.root
        self._options = {"strict": False} if bound.needs_lax else {}
        self.calls_the_user = calls_the_user(root.declared.adapter.core_schema)
        self._binding = root
        schema: Core = root.declared.adapter.core_schema
        self._definitions = {each["ref"]: each for each in schema.get("definitions", ())}
        schema = schema["schema"] if schema["type"] == "definitions" else schema
        self._schema = schema["schema"] if schema["type"] == "nullable" else schema
        self.root = self._of(root, self._schema, {})
        self.root.checker = None  # The whole record is best checked by reading its payload.

    def validator(self, fails_fast: bool) -> Validate:
        adapter = self._binding.declared.adapter
        built = fast_failing_validator(adapter.core_schema) if fails_fast else adapter.validator
        return self._with_options(built.validate_python)

    def lean_validator(self, fails_fast: bool) -> Validate | None:
        if not self._bound.is_from_the_wire:
            return None
        built = lean_validator(self._binding.declared.adapter.core_schema, fails_fast)
        return built and self._with_options(built.validate_python)

    def _with_options(self, validate: Validate) -> Validate:
        return functools.partial(validate, **self._options) if self._options else validate

    def stand_alone(self, names: Collection[str]) -> bool:
        """Whether these fields of the record can be validated without its others."""
        if not self.root.is_known or self._binding.declared.is_root:
            return False
        return not any(self._sees_other_fields(one["schema"]) for one in self._own(names).values())

    def validator_of(self, names: Collection[str], fails_fast: bool) -> Validate:
        """Return pydantic's validation of some fields that stand alone.

        It takes the record's input with the other fields left out, and gives a dict by attribute.
        """
        fields = {
            name: core_schema.typed_dict_field(
                one["schema"], required=False, validation_alias=one.get("validation_alias")
            )
            for name, one in self._own(names).items()
        }
        config = self._peeled(self._binding, self._schema, []).get("config", {})
        schema = core_schema.typed_dict_schema(fields, config=config)
        return self._validator(schema, config, fails_fast)

    def _own(self, names: Collection[str]) -> dict[str, Core]:
        declared = _declared_fields(self._peeled(self._binding, self._schema, []))
        attributes = (self._binding.attributes.get(name, name) for name in names)
        return {attribute: declared[attribute] for attribute in attributes}

    def _of(self, binding: b.Binding, schema: Core, config: Core) -> FieldChecks:
        # A key that is not there is not validated.
        if isinstance(binding, OmittableBinding | BoxedBinding):
            return FieldChecks(inner=[self._of(binding.item, schema, config)])
        demand = FieldChecks()
        of_value = schema["schema"] if schema["type"] == "default" else schema
        if not self._sees_other_fields(of_value):
            demand.validator = functools.partial(self._validator, schema, config)
            if not _drops_none(binding.node):
                demand.checker = functools.partial(_checker, binding, demand.validator)
        try:
            core = self._peeled(binding, schema, demand.limits)
            demand.inner = self._inner(binding, core, config, demand.limits)
            demand.plain_model = _plain_model(core, len(demand.inner))
            demand.make_default = _default_maker(schema, config)
        except _Unknown:
            demand.limits, demand.inner, demand.is_known = [], [], False
            demand.source = of_value, config
            demand.runs_user_code = any(map(_is_user_code, self._reachable(of_value)))
            if schema.get("on_error") == "omit":  # Only what holds the value can leave it out.
                demand.validator = demand.checker = None
        return demand

    def _peeled(self, binding: b.Binding, schema: Core, limits: list[tuple[str, Any]]) -> Core:
        """Return the node of the type itself, and add the limits that wrap it to `limits`.

        This looks through references, defaults and known functions, and raises _Unknown at others.
        """
        kind, function = schema["type"], function_of(schema)
        if _is_json_value(schema):
            return {"type": "json-value"}
        if kind == "definition-ref":
            return self._peeled(binding, self._definitions[schema["schema_ref"]], limits)
        if kind == "function-after" and (limit := limit_of(function)):
            limits.append(limit)
            return self._peeled(binding, schema["schema"], limits)
        if lengths := schema.get("metadata", {}).get("typedrecord_lengths"):
            limits += lengths.items()
            return self._peeled(binding, schema["schema"], limits)
        if kind in ("function-after", "function-before") and _is_idle(function, binding):
            return self._peeled(binding, schema["schema"], limits)
        if aliases.is_array_schema(schema):
            return {"type": "array", "dtype": schema["metadata"]["typedrecord_dtype"]}
        if (converted := _inside_converter(schema)) is not None:
            return self._peeled(binding, converted, limits)
        _check_keys(schema)
        if kind == "default":
            return self._peeled(binding, schema["schema"], limits)
        limits += [(name, schema[name]) for name in (*BOUNDS, *LENGTHS) if name in schema]
        return schema

    def _inner(
        self, binding: b.Binding, core: Core, config: Core, limits: list[tuple[str, Any]]
    ) -> list[FieldChecks]:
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
            case UnionBinding(), "union" if not limits:
                # Pydantic tries every member, and only the user's code could make a second one fit.
                is_plain = not any(map(_is_user_code, self._reachable(core)))
                if is_plain and len(core["choices"]) == len(binding.members):
                    pairs = zip(binding.members, core["choices"], strict=True)
                    return [self._of(member, choice, config) for member, choice in pairs]
            case b.CollectionBinding(), kind if kind == binding.container.__name__:
                items = core["items_schema"] if kind == "tuple" else [core["items_schema"]]
                if kind == "tuple" and "variadic_item_index" not in core:
                    limits += [(name, len(items)) for name in LENGTHS]
                first, *others = (self._of(binding.item, item, config) for item in items)
                if all(other == first for other in others):
                    return [first]
            case b.DictBinding(), kind if kind in _MAPPINGS:
                parts = ((binding.keys, "keys_schema"), (binding.values, "values_schema"))
                return [self._of(part, core[name], config) for part, name in parts]
            case b.TensorBinding() | b.ArrayStepsBinding(), "array":
                if core["dtype"] == np.dtype(_array_of(binding).dtype):
                    return []
            case b.TensorBinding() | b.ArrayStepsBinding(), "is-instance":
                if core["cls"] is np.ndarray:
                    return []
            case (b.ChoiceBinding(), "enum" | "literal") | (JsonBinding(), "any") if not limits:
                return []
            case JsonBinding(), "json-value" if not limits:
                if config.keys() <= _KNOWN_SETTINGS - _CHECKING_SETTINGS:
                    return []
            case b.ScalarBinding(), kind if _is_plain(binding.node, core, config):
                for setting, name in _LIMITING_SETTINGS.get(kind, {}).items():
                    if name not in core and setting in config and name != "allow_inf_nan":
                        limits.append((name, config[setting]))
                    elif core.get(name, config.get(setting)) is False:
                        limits.append((name, False))
                return []
        raise _Unknown

    def _fields(self, binding: StructBinding, core: Core, config: Core) -> list[FieldChecks]:
        if core["type"] == "tuple":
            schemas = core["items_schema"]
        elif core.get("root_model"):
            schemas = [core["schema"]]
        else:
            declared = _declared_fields(core)
            for each in (core.get("schema", core), *declared.values()):
                _check_keys(each)
            names = [binding.attributes.get(name, name) for name in binding.fields]
            unstored = (declared[name]["schema"] for name in declared.keys() - names)
            if set(names) - declared.keys() or not all(
                _is_idle_default(s, config) for s in unstored
            ):
                raise _Unknown
            schemas = [declared[name]["schema"] for name in names]
        if len(schemas) != len(binding.fields):
            raise _Unknown
        pairs = zip(binding.fields.values(), schemas, strict=True)
        return [self._of(inner, schema, config) for inner, schema in pairs]

    def _reachable(self, schema: Core) -> Iterator[Core]:
        pending, seen = [schema], set()
        while pending:
            for node in nodes_in(pending.pop()):
                yield node
                if node["type"] == "definition-ref" and node["schema_ref"] not in seen:
                    seen.add(node["schema_ref"])
                    pending.append(self._definitions[node["schema_ref"]])

    @functools.cached_property
    def _shares_data(self) -> bool:
        return any(map(_takes_data, self._reachable(self._schema)))

    def _sees_other_fields(self, schema: Core) -> bool:
        """Whether a validator or a default's factory may be given the fields before this part."""
        return self._shares_data and any(map(_takes_data, self._reachable(schema)))

    def _validator(self, schema: Any, config: Any, fails_fast: bool = False) -> Validate:
        if self._definitions:
            schema = core_schema.definitions_schema(schema, list(self._definitions.values()))
        built = fast_failing_validator(schema) if fails_fast else SchemaValidator(schema, config)
        validate = built.validate_python
        return functools.partial(validate, **self._options) if self._options else validate


def _takes_data(node: Core) -> bool:
    return node["type"] == "with-info" or bool(node.get("default_factory_takes_data"))


def _checker(binding: b.Binding, validator: Callable[[], Validate]) -> Callable[[Any], bool]:
    validate, lower, lift = validator(), binding.lower, binding.lift

    def comes_back(value: Any) -> bool:
        stored = lower(value)
        if isinstance(stored, int | float | str | bytes):
            again = lower(validate(lift(stored)))
            return bool(again == stored or (again != again and stored != stored))
        # Lifting uses up what it is given, and a validator may change that in place.
        return first_difference(stored, lower(validate(lift(copy.deepcopy(stored))))) is None

    return comes_back


def _declared_fields(core: Core) -> Mapping[str, Core]:
    found = core.get("schema", core).get("fields")
    if found is None:  # A validator stands between the class and its fields.
        raise _Unknown
    return found if isinstance(found, dict) else {each["name"]: each for each in found}


def _array_of(binding: b.TensorBinding | b.ArrayStepsBinding) -> nodes.Tensor:
    return binding.node if isinstance(binding, b.TensorBinding) else binding._whole.node


def _is_idle(function: Any, binding: b.Binding) -> bool:
    """Whether this is a check of ours that every stored value passes. An override may undo that."""
    if not is_ours(function):
        return False
    if isinstance(binding, b.MaybeBinding):
        return _is_idle(function, binding.item)
    if isinstance(shape := getattr(function, "__self__", None), markers.Shape):
        is_array = isinstance(binding, b.TensorBinding | b.ArrayStepsBinding)
        return is_array and _array_of(binding).shape == shape._sizes  # type: ignore[arg-type]
    element = _NARROWS_TO.get(function)
    return element is None or element == getattr(binding.node, "element", None)


def _inside_converter(schema: Core) -> Core | None:
    """The list or dict in the node of a `Sequence` or the like, or None for any other node."""
    step = schema.get("lax_schema") or schema.get("python_schema", {}).get("steps", [{}])[-1]
    function = getattr(function_of(step), "func", function_of(step))
    is_converter = getattr(function, "__name__", None) in _CONVERTERS and not _is_user_code(step)
    return step["schema"] if is_converter else None


def _check_keys(schema: Core) -> None:
    known = _KNOWN_KEYS.get(schema["type"])
    if known is None:
        raise _Unknown
    if _has_hook(schema):
        raise _Unknown
    for key in schema.keys() - known - _ANYWHERE - {"custom_init", "post_init"}:
        if key not in _USUALLY or schema[key] != _USUALLY[key]:
            raise _Unknown


def _is_idle_default(schema: Core, config: Core) -> bool:
    """Whether a field that is never read gets a default that nothing checks."""
    is_checked = schema.get("validate_default", config.get("validate_default"))
    return schema["type"] == "default" and not is_checked and not _takes_data(schema)


def _plain_model(core: Core, stored_fields: int) -> type | None:
    if core["type"] != "model" or core.get("root_model") or core.get("post_init"):
        return None
    settings = (core.get("extra_behavior"), core["schema"].get("extra_behavior"))
    keeps_extras = "allow" in (*settings, core.get("config", {}).get("extra_fields_behavior"))
    return None if keeps_extras or len(_declared_fields(core)) > stored_fields else core["cls"]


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
    changes = kind == "str" and any(map(config.get, _CHANGING_SETTINGS))
    if kind != element.python_type.__name__.lower() or changes or config.keys() - _KNOWN_SETTINGS:
        return False
    # Pydantic compares clock times, not instants, unless both the value and the bound have a zone.
    for bound in (core[name] for name in BOUNDS if name in core and kind == "datetime"):
        if not isinstance(bound, datetime):
            return False
        offset = bound.utcoffset()
        if not (offset is None if zone == "naive" else offset == timedelta(0)):
            return False
    return bool(core.get("tz_constraint", zone) == zone)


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


# The nodes of a core schema that pass their input on unchanged, and where their children are.
_CHILDREN = {
    **dict.fromkeys(("model", "dataclass", "nullable", "default", "function-after"), ("schema",)),
    **dict.fromkeys(("model-field", "dataclass-field", "typed-dict-field"), ("schema",)),
    **dict.fromkeys(("model-fields", "dataclass-args", "typed-dict"), ("fields",)),
    **dict.fromkeys(("list", "tuple", "set", "frozenset"), ("items_schema",)),
    "dict": ("keys_schema", "values_schema"),
    "tagged-union": ("choices",),
}


def lean_validator(schema: Any, fails_fast: bool) -> SchemaValidator | None:
    """Return a validator for values that come straight from the wire.

    Returns None if nothing can be left out of the core schema, or if this pydantic cannot do it.
    """
    definitions = {each["ref"]: each for each in schema.get("definitions", ())}
    root = schema["schema"] if definitions else schema
    lean = _lean(root, definitions, ())
    validates_defaults = any(n.get("config", {}).get("validate_default") for n in nodes_in(schema))
    if lean is root or validates_defaults:
        return None
    whole = schema | {"schema": lean} if definitions else lean
    try:  # The last argument stops pydantic from using each class's own full validator.
        return SchemaValidator(failing_fast(whole) if fails_fast else whole, None, False)
    except TypeError:  # An older pydantic has no such argument.
        return None


def calls_the_user(schema: Any) -> bool:
    """Whether validating runs code that is neither pydantic's bounds nor ours."""
    functions = (
        node["function"] for node in nodes_in(schema) if node["type"] in ("no-info", "with-info")
    )
    has_hooks = any(node.get("custom_init") or node.get("post_init") for node in nodes_in(schema))
    return has_hooks or not all(is_ours(function) or limit_of(function) for function in functions)


def _lean(schema: Any, definitions: Mapping[str, Any], within: tuple[str, ...]) -> Any:
    """Return a core schema without our own checks, or the very same object if it has none."""
    if isinstance(schema, list) or not isinstance(schema.get("type"), str):
        items = list(schema.values()) if isinstance(schema, dict) else schema
        lean = [_lean(item, definitions, within) for item in items]
        if all(new is old for new, old in zip(lean, items, strict=True)):
            return schema
        return dict(zip(schema, lean, strict=True)) if isinstance(schema, dict) else lean
    kind, function = schema["type"], function_of(schema)
    if kind == "definition-ref" and (ref := schema["schema_ref"]) not in within:
        lean = _lean(definitions[ref], definitions, (*within, ref))
        return schema if lean is definitions[ref] else lean
    if aliases.is_array_schema(schema):
        return {"type": "any"}
    wraps = kind in ("function-after", "function-before")
    if wraps and is_ours(function) and _is_from_the_wire(schema["schema"]):
        return _lean(schema["schema"], definitions, within)
    if schema.get("validate_default"):  # A default has not been through the wire.
        return schema
    children = {
        key: _lean(schema[key], definitions, within)
        for key in _CHILDREN.get(kind, ())
        if key in schema
    }
    limit = limit_of(function) if kind == "function-after" else None
    if limit and _takes(children["schema"], *limit):
        return children["schema"] | dict([limit])
    if all(child is schema[key] for key, child in children.items()):
        return schema
    return {key: value for key, value in schema.items() if key != "ref"} | children


def _takes(schema: Any, name: str, bound: Any) -> bool:
    """Whether the node can test this bound itself."""
    is_exact = (schema["type"], type(bound)) in (("int", int), ("float", float), ("float", int))
    return is_exact and name in BOUNDS and name not in schema and abs(bound) <= 2**53


def _is_from_the_wire(schema: Any) -> bool:
    """Whether what a node returns is still the wire's value: no function of the user's made it."""
    return not calls_the_user(schema) and all(
        node["type"] != "definition-ref" for node in nodes_in(schema)
    )
