"""The one pass over pydantic's core schema, which learns what validation asks of each field.

Pydantic is slow beside the kernel and NumPy, so routes, batches and the TensorFlow parser do its
work where they can. A field needs only its type checked, or also has known `limits`, or has
anything else and must go through pydantic. The nodes, keys and settings that we understand are
listed here, so whatever a later pydantic or another package adds falls in the last group.
"""

from __future__ import annotations

import copy
import enum
import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any

import numpy as np
import pydantic
from pydantic_core import SchemaValidator, core_schema

from typedrecord._models import binding as b
from typedrecord._models import core_schemas, structs
from typedrecord._models.core_schemas import Node, fields_of, function_of, nodes_in, validator_for
from typedrecord._models.custom import JsonBinding, SerializedBinding, ViaBinding
from typedrecord._models.equality import first_difference
from typedrecord._models.walk import BoundModel
from typedrecord._schema import nodes
from typedrecord._types import aliases, markers
from typedrecord._types.elements.element import BOUNDS, LENGTHS, TEXT_CHANGES
from typedrecord._wire.numbers import to_float32, to_int64, to_uint64

Validate = Callable[[Any], Any]
Limits = list[tuple[str, Any]]
_Arrays = b.TensorBinding | b.ArrayStepsBinding

_CLASSES = core_schemas.NODES_WITH_FIELDS
_MAPPINGS = ("dict", "ordered-dict", "counter")
_KNOWN_NODES = {
    *("any", "bool", "int", "float", "str", "bytes", "uuid", "enum", "literal", "is-instance"),
    *("date", "time", "datetime", "timedelta", "list", "tuple", "deque", "set", "frozenset"),
    *("nullable", "default", "union", "tagged-union", "model-fields", "dataclass-args"),
    *(*_MAPPINGS, *_CLASSES, *(f"{name}-field" for name in _CLASSES)),
}
_KNOWN_KEYS = {
    *("type", "ref", "metadata", "serialization", "strict", "schema", *BOUNDS, *LENGTHS),
    # Of scalars.
    *("allow_inf_nan", "coerce_numbers_to_str", "microseconds_precision", "tz_constraint"),
    *("members", "sub_type", "missing", "expected", "cls_repr"),
    # Of containers and unions.
    *("items_schema", "keys_schema", "values_schema", "variadic_item_index", "fail_fast"),
    *("choices", "discriminator"),
    # Of fields.
    *("name", "required", "frozen", "kw_only", "validation_alias", "serialization_alias"),
    *("serialization_exclude", "serialization_exclude_if", "validate_default"),
    *("default", "default_factory", "default_factory_takes_data"),
    # Of classes.
    *("cls", "fields", "config", "slots", "root_model", "total", "generic_origin", "cls_name"),
    *("model_name", "dataclass_name", "computed_fields", "extra_behavior", "from_attributes"),
    *("revalidate_instances", "custom_init", "post_init"),
}
_HARMLESS_VALUES = {"collect_init_only": False, "init": True}  # Keys that are known only so.
_TEXT_CHANGES = {f"str_{name}" for name in TEXT_CHANGES}
_CHECKING_SETTINGS = {*_TEXT_CHANGES, "str_min_length", "str_max_length", "allow_inf_nan"}
_HARMLESS_SETTINGS = {
    *("cache_strings", "coerce_numbers_to_str", "extra_fields_behavior", "from_attributes"),
    *("hide_input_in_errors", "loc_by_alias", "polymorphic_serialization", "regex_engine"),
    *("revalidate_instances", "ser_json_bytes", "ser_json_inf_nan", "ser_json_temporal"),
    *("ser_json_timedelta", "serialize_by_alias", "strict", "title", "typed_dict_total"),
    *("url_preserve_empty_path", "val_json_bytes", "validate_by_alias", "validate_by_name"),
    *("validate_default", "validation_error_cause"),
}
# Our own validators. They accept, unchanged, any value that its binding has already converted.
_NARROWS_TO = {to_float32: aliases.Float32, to_int64: int, to_uint64: aliases.UInt64}
_OUR_CHECKS = (*_NARROWS_TO, *aliases.CHECKS, *markers.CHECKS)
# The functions of these modules make the standard types, and call nothing that a user gave them.
_STANDARD_MODULES = {
    *("operator", "pydantic.networks", "typedrecord._types.encoded_image"),
    *("pydantic._internal._generate_schema", "pydantic._internal._validators"),
}
# Pydantic's functions that only turn a validated list or dict into the declared class.
_CONVERTERS = {"sequence_validator", "deque_validator", "defaultdict_validator"}
_IMMUTABLE = (type(None), bool, int, float, str, bytes)
_ZONES: dict[Any, str] = {pydantic.NaiveDatetime: "naive", pydantic.AwareDatetime: "aware"}


@dataclass
class FieldChecks:
    """What validation asks of a field, or of anything else that has a binding.

    `limits` has every bound and length that must hold. `inner` has the checks of each of the
    binding's `parts`. If `is_known` is False, only pydantic can check the field.
    """

    limits: Limits = field(default_factory=list)
    inner: list[FieldChecks] = field(default_factory=list)
    is_known: bool = True
    # Makes pydantic's validation of one object. None if that needs the rest of the record.
    validator: Callable[[], Validate] | None = field(default=None, compare=False)
    # Makes the test of whether an object would read back as it is. None likewise.
    checker: Callable[[], Callable[[Any], bool]] | None = field(default=None, compare=False)
    # For a field that is not known: its node and config, and whether the user's code runs in it.
    source: tuple[Node, Node] | None = None
    runs_user_code: bool = False
    # If it ends with the user's validators: those, and the checks that come `before` them.
    after: list[Validate] = field(default_factory=list)
    before: FieldChecks | None = None
    lifting_suffices: bool = False  # It is JSON, and validation would pass what that gives.
    # A pydantic model whose instances hold their fields' values and nothing else.
    plain_model: type | None = None
    # Gives the field's default, if that needs no validation and no copying.
    make_default: Callable[[], Any] | None = None

    @cached_property
    def is_type_only(self) -> bool:
        return self.is_known and not self.limits and all(part.is_type_only for part in self.inner)

    def part(self, index: int) -> FieldChecks:
        return self.inner[index] if self.inner else FieldChecks()


class _Unknown(Exception):
    """The core schema has something that is not listed, or is not the binding's."""


class ModelChecks:
    """The checks of a whole record, which are `root`, and the validators that readers call."""

    def __init__(self, bound: BoundModel) -> None:
        self._bound, self._adapter = bound, bound.root.declared.adapter
        top, self._definitions = core_schemas.split(self._adapter.core_schema)
        self._top = top["schema"] if top["type"] == "nullable" else top
        everything = list(nodes_in(self._top, self._definitions))
        self.calls_the_user = any(map(_validates_with_user_code, everything))
        self._shares_data = any(map(_takes_data, everything))
        self._can_be_lean = (
            bound.is_from_the_wire
            and any(_is_ours(function_of(node)) for node in everything)
            and not any(node.get("config", {}).get("validate_default") for node in everything)
        )
        self.root = self._checks(bound.root, self._top, {})
        self.root.checker = None  # The whole record is best checked by reading its payload.

    def validator(self, fails_fast: bool) -> Validate:
        """Return the model's own validation. With `fails_fast`, a list stops at a bad item."""
        if fails_fast:
            return self._callable(validator_for(self._adapter.core_schema, fails_fast=True))
        return self._callable(self._adapter.validator)

    def lean_validator(self, fails_fast: bool) -> Validate | None:
        """Return `validator` without the checks that reading has made, or None if it has none.

        `Float32`, `Int64` and `Array` each give pydantic a Python function to call for every value,
        and a bound behind such a function needs one more. A value from the wire has its type, dtype
        and shape for certain, so a reader can do without them all.
        """
        if not self._can_be_lean:
            return None
        # The full definitions stay, for the nodes that the user's code gives other values.
        definitions: list[Any] = [*self._definitions.values()]
        definitions += [_lean(each) | {"ref": f"lean:{each['ref']}"} for each in definitions]
        schema = core_schema.definitions_schema(_lean(self._top), definitions)
        return self._callable(validator_for(schema, fails_fast=fails_fast))

    def stand_alone(self, names: Collection[str]) -> bool:
        """Whether these fields of the record can be validated without its others."""
        if not self.root.is_known or self._bound.root.declared.is_root:
            return False
        return not any(map(self._sees_other_fields, self._own_fields(names)[0].values()))

    def validator_of(self, names: Collection[str], fails_fast: bool) -> Validate:
        """Return pydantic's validation of some fields that stand alone.

        It takes the record's input with the other fields left out, and gives a dict by attribute.
        """
        own, config = self._own_fields(names)
        fields = {
            name: core_schema.typed_dict_field(
                one["schema"], required=False, validation_alias=one.get("validation_alias")
            )
            for name, one in own.items()
        }
        schema = core_schema.typed_dict_schema(fields, config=config, extra_behavior="ignore")
        return self._part_validator(schema, config, fails_fast)

    def _own_fields(self, names: Collection[str]) -> tuple[dict[str, Node], Any]:
        root = self._bound.root
        node, _ = self._opened(root, self._top)
        attributes, declared = (root.attributes.get(name, name) for name in names), fields_of(node)
        return {attribute: declared[attribute] for attribute in attributes}, node.get("config", {})

    def _part_validator(self, node: Any, config: Any, fails_fast: bool = False) -> Validate:
        schema = core_schemas.joined(node, self._definitions)
        if fails_fast:
            return self._callable(validator_for(schema, config, fails_fast=True))
        return self._callable(SchemaValidator(schema, config))

    def _callable(self, validator: Any) -> Validate:
        # Each lifted value already has its exact type, so lax mode lets no more through.
        validate: Callable[..., Any] = validator.validate_python
        return partial(validate, strict=False) if self._bound.needs_lax else validate

    def _sees_other_fields(self, node: Node) -> bool:
        """Whether a validator or a default's factory may be given the fields before this one."""
        inside = nodes_in(node, self._definitions)
        return self._shares_data and any(map(_takes_data, inside))

    def _runs_user_code(self, node: Node) -> bool:
        return any(map(_is_user_code, nodes_in(node, self._definitions)))

    def _checks(self, binding: b.Binding, node: Node, config: Node) -> FieldChecks:
        """Go down a binding and its node together, for as long as they are known to agree."""
        is_omittable = isinstance(binding, b.MaybeBinding) and binding.absent is not None
        if is_omittable or isinstance(binding, structs.BoxedBinding):
            return FieldChecks(inner=[self._checks(binding.parts[0], node, config)])  # Of no node.
        of_value = node["schema"] if node["type"] == "default" else node
        validator = checker = None
        # Only what holds a value can omit it.
        if not self._sees_other_fields(of_value) and node.get("on_error") != "omit":
            validator = partial(self._part_validator, node, config)
            checker = None if _drops_blanks(binding.node) else partial(_checker, binding, validator)
        try:
            core, limits = self._opened(binding, node)
            config_inside = core.get("config", config)
            paired = self._nodes_of_parts(binding, core, config_inside, bool(limits))
            inner = [self._checks(part, its, config_inside) for part, its in paired]
            if isinstance(binding, b.CollectionBinding):  # A tuple has a node for each place.
                if any(other != inner[0] for other in inner[1:]):
                    raise _Unknown
                inner = inner[:1]
        except _Unknown:
            source, runs_user_code = (of_value, config), self._runs_user_code(of_value)
            unknown = FieldChecks([], [], False, validator, checker, source, runs_user_code)
            if node is of_value or _is_listed(node):
                unknown.make_default = _default_maker(node, config)
                unknown.after, first = self._last_validators(of_value)
                unknown.before = self._checks(binding, first, config) if unknown.after else None
            if isinstance(binding, JsonBinding):
                unknown.lifting_suffices = self._passes_loaded_json(binding, node, config)
            return unknown
        return FieldChecks(
            limits + _implied_limits(binding, core, config),
            inner,
            validator=validator,
            checker=checker,
            plain_model=_plain_model(core, len(inner)),
            make_default=_default_maker(node, config),
        )

    def _last_validators(self, node: Node) -> tuple[list[Validate], Node]:
        """The user's functions that a node ends with, in their order, and the node inside them."""
        named = self._definitions.get(node.get("schema_ref", ""), node)
        if not is_after_validator(named):
            return [], node
        earlier, first = self._last_validators(named["schema"])
        return [*earlier, function_of(named)], first

    def _passes_loaded_json(self, binding: JsonBinding, node: Node, config: Node) -> bool:
        """Whether the field only asks again for the types that loading its JSON has given it."""

        def is_open(one: Node) -> bool:
            return one["type"] != "model" and not _is_json_value(one)

        def passes(one: Node) -> bool:
            if one["type"] == "model":
                return (one.get("config", {}) | one).get("revalidate_instances") in (None, "never")
            is_plain = _is_listed(one) and one["type"] not in _CLASSES and not _is_user_code(one)
            return is_plain or one["type"] == "definition-ref"

        if binding.field or not self._bound.is_from_the_wire or config.keys() - _HARMLESS_SETTINGS:
            return False
        return all(map(passes, nodes_in(node, self._definitions, enters=is_open)))

    def _opened(self, binding: b.Binding, node: Node) -> tuple[Node, Limits]:
        """Return the node of the type itself, and its limits, from inside what wraps it."""
        limits: Limits = []
        while not (aliases.is_array_schema(node) or _is_json_value(node)):
            if node["type"] == "definition-ref":
                node = self._definitions[node["schema_ref"]]
            elif (checked := _limits_checked_by(node)) or _is_idle(node, binding):
                node, limits = node["schema"], limits + checked
            elif converted := _inside_converter(node):
                node = converted
            elif not _is_listed(node) or _has_hook(node):
                raise _Unknown
            elif node["type"] == "default" or (
                node["type"] == "nullable" and isinstance(binding, structs.UnionBinding)
            ):
                node = node["schema"]
            else:
                break
        return node, limits + [(name, node[name]) for name in (*BOUNDS, *LENGTHS) if name in node]

    def _nodes_of_parts(
        self, binding: b.Binding, core: Node, config: Node, has_limits: bool
    ) -> list[tuple[b.Binding, Node]]:
        """Pair each of a binding's parts with its node. Raises _Unknown if `core` is another's."""
        found: list[Any] | None = None
        match binding, core["type"]:
            case b.CollectionBinding(), kind if kind == binding.container.__name__:
                items = core["items_schema"] if kind == "tuple" else [core["items_schema"]]
                return [(binding.item, item) for item in items]
            case b.DictBinding(), kind if kind in _MAPPINGS:
                found = [core["keys_schema"], core["values_schema"]]
            case b.TensorBinding() | b.ArrayStepsBinding(), _ if _is_array(binding.array, core):
                found = []
            case b.ScalarBinding(), _ if _is_scalar(binding.node, core, config):
                found = []
            case _ if has_limits:
                pass  # No other type has limits.
            case structs.StructBinding(is_built=True), _:
                pass  # An instance's class need not be the node's.
            case b.MaybeBinding(), "nullable":
                found = [core["schema"]]
            case structs.StructBinding(), "tuple":
                found = core["items_schema"]
            case structs.StructBinding(), kind if kind in _CLASSES:
                found = _nodes_of_fields(binding, core, config)
            case structs.UnionBinding(), "tagged-union" if not _is_user_code(core):
                tags = (binding.node.tags_of(member.node)[0] for member in binding.members)
                found = [core["choices"][tag] for tag in tags if tag in core["choices"]]
            # Pydantic tries every member, and only the user's code could make a second one fit.
            case structs.UnionBinding(), "union" if not self._runs_user_code(core):
                found = [one[0] if isinstance(one, tuple) else one for one in core["choices"]]
            case (b.ChoiceBinding(), "enum" | "literal") | (JsonBinding(), "any"):
                found = []
            case JsonBinding(), _ if _is_json_value(core) and config.keys() <= _HARMLESS_SETTINGS:
                found = []
        if found is None or len(found) != len(binding.parts):
            raise _Unknown
        return list(zip(binding.parts, found, strict=True))


def lifts_with_user_code(binding: b.Binding) -> bool:
    """Whether making a leaf's object from its stored value runs code that the user wrote."""
    if isinstance(binding, JsonBinding | SerializedBinding):
        return any(map(_is_user_code, nodes_in(binding.adapter.core_schema, of_json=True)))
    return isinstance(binding, ViaBinding)


def takes_any_json(binding: b.Binding) -> bool:
    """Whether every text stands for just what a JSON parser makes of it."""
    if not isinstance(binding, JsonBinding) or binding.unset_text:
        return False
    top, _ = core_schemas.split(binding.adapter.core_schema)
    return top["type"] == "any" or _is_json_value(top)


# What one node is.


def _is_listed(node: Node) -> bool:
    others = ((key, node[key]) for key in node.keys() - _KNOWN_KEYS)
    return node["type"] in _KNOWN_NODES and all(one in _HARMLESS_VALUES.items() for one in others)


def _is_json_value(node: Node) -> bool:
    return str(node.get("schema_ref")).startswith("pydantic.types.JsonValue:")


def _is_array(array: nodes.Tensor, node: Node) -> bool:
    if aliases.is_array_schema(node):
        return bool(node["metadata"]["typedrecord_dtype"] == np.dtype(array.dtype))
    return node["type"] == "is-instance" and node["cls"] is np.ndarray


def _is_scalar(scalar: nodes.Scalar, node: Node, config: Node) -> bool:
    element, kind = scalar.stored_as, node["type"]
    changes = kind == "str" and any(map(config.get, _TEXT_CHANGES))
    has_other_settings = config.keys() - _HARMLESS_SETTINGS - _CHECKING_SETTINGS
    if kind != element.python_type.__name__.lower() or changes or has_other_settings:
        return False
    # Pydantic compares clock times, not instants, unless both the value and the bound have a zone.
    zone = _ZONES.get(element.annotation)
    offset = None if zone == "naive" else timedelta(0)
    bounds = (node[name] for name in BOUNDS if name in node and kind == "datetime")
    are_instants = all(isinstance(one, datetime) and one.utcoffset() == offset for one in bounds)
    return are_instants and node.get("tz_constraint", zone) == zone


def _is_ours(function: Any) -> bool:
    function = getattr(function, "func", function)
    return any(getattr(function, "__func__", function) is ours for ours in _OUR_CHECKS)


def _is_idle(node: Node, binding: b.Binding) -> bool:
    """Whether this is a check of ours that every stored value passes. An override may undo that."""
    if "schema" not in node or not _is_ours(function := function_of(node)):
        return False
    binding = binding.item if isinstance(binding, b.MaybeBinding) else binding
    if isinstance(shape := getattr(function, "__self__", None), markers.Shape):
        sizes = markers.sizes_in(shape)
        return isinstance(binding, _Arrays) and binding.array.shape == sizes
    stored = binding.node.stored_as.annotation if isinstance(binding.node, nodes.Scalar) else None
    return function not in _NARROWS_TO or stored is _NARROWS_TO[function]


def _validates_with_user_code(node: Node) -> bool:
    if (function := function_of(node)) is None:
        picker = node.get("discriminator")
        has_picker = callable(picker) and getattr(picker, "__module__", None) != "pydantic.types"
        return has_picker or _has_hook(node)
    module = getattr(getattr(function, "func", function), "__module__", None)
    return not (_is_ours(function) or module in _STANDARD_MODULES or _limits_checked_by(node))


def is_after_validator(node: Node) -> bool:
    """Whether it gives a validated value, and nothing else, to a function of the user's."""
    is_plain = node["type"] == "function-after" and not _takes_data(node["function"])
    return is_plain and _validates_with_user_code(node)


def _is_user_code(node: Node) -> bool:
    has_factory = node.get("default_factory", list) not in (list, dict, set)
    return has_factory or _validates_with_user_code(node)


def _has_hook(node: Node) -> bool:
    """Whether a class has its own `__init__`, or a method that runs after validation."""
    after = getattr(node.get("cls"), "model_post_init", None)
    sets_only_privates = getattr(after, "__name__", None) == "init_private_attributes"
    return bool(node.get("custom_init") or (node.get("post_init") and not sets_only_privates))


def _takes_data(node: Node) -> bool:
    return node["type"] == "with-info" or bool(node.get("default_factory_takes_data"))


def _inside_converter(node: Node) -> Node | None:
    """The list or dict in the node of a `Sequence` or the like, or None for any other node."""
    step = node.get("lax_schema") or node.get("python_schema", {}).get("steps", [{}])[-1]
    function = getattr(function_of(step), "func", function_of(step))
    is_converter = getattr(function, "__name__", None) in _CONVERTERS and not _is_user_code(step)
    return step["schema"] if is_converter else None


# What a known node says.


def _limits_checked_by(node: Node) -> Limits:
    """A bound or a length that comes after a validator is checked by a function around that."""
    function = function_of(node) if node["type"] == "function-after" else None
    module = getattr(getattr(function, "func", None), "__module__", "")
    limits = function.keywords if function and module.startswith("pydantic.") else {}
    limits = node.get("metadata", {}).get("typedrecord_lengths", limits)
    return list(limits.items()) if limits.keys() <= {*BOUNDS, *LENGTHS} else []


def _implied_limits(binding: b.Binding, node: Node, config: Node) -> Limits:
    """The limits that come from the config, or from a tuple's places."""
    match node["type"]:
        case "str":
            names = (name for name in LENGTHS if name not in node and f"str_{name}" in config)
            return [(name, config[f"str_{name}"]) for name in names]
        case "float" if node.get("allow_inf_nan", config.get("allow_inf_nan")) is False:
            return [("allow_inf_nan", False)]
        case "tuple" if isinstance(binding, b.CollectionBinding):
            is_fixed = "variadic_item_index" not in node
            return [(name, len(node["items_schema"])) for name in LENGTHS if is_fixed]
    return []


def _nodes_of_fields(binding: structs.StructBinding, node: Node, config: Node) -> list[Node] | None:
    """The node of each stored field. None if the class does anything else that could fail."""
    fields = fields_of(node)
    own = [node.get("schema", node), *fields.values()]
    if not (node.get("root_model") or all(map(_is_listed, own))):
        return None
    stored = [binding.attributes.get(name, name) for name in binding.fields]
    others = (fields[name]["schema"] for name in fields.keys() - stored)
    if any(not _is_unchecked_default(other, config) or _takes_data(other) for other in others):
        return None
    if any(fields[name]["schema"]["type"] == "default" for name in binding.declared.omittable):
        return None  # A key that was left out would come back.
    return [fields[name]["schema"] for name in stored if name in fields]


def _is_unchecked_default(node: Node, config: Node) -> bool:
    is_checked = node.get("validate_default", config.get("validate_default"))
    return node["type"] == "default" and not is_checked


def _plain_model(node: Node, stored_fields: int) -> type | None:
    if node["type"] != "model" or node.get("root_model") or node.get("post_init"):
        return None
    settings = {node.get("extra_behavior"), node["schema"].get("extra_behavior")} - {None}
    is_as_declared = settings <= {node["cls"].model_config.get("extra")}
    return node["cls"] if is_as_declared and len(fields_of(node)) <= stored_fields else None


def _default_maker(node: Node, config: Node) -> Callable[[], Any] | None:
    if not _is_unchecked_default(node, config):
        return None
    default = node.get("default", ...)
    if type(default) in _IMMUTABLE or isinstance(default, enum.Enum):
        return itertools.repeat(default).__next__
    kind = node.get("default_factory", type(default))
    is_empty = kind in (list, dict, tuple) and (default is ... or not default)
    return kind if is_empty else None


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


def _drops_blanks(root: nodes.Node) -> bool:
    """Whether a reader may leave out a field that is None or empty, to take its default.

    The model's validators could see that difference, so the field cannot be checked on its own.
    """
    classes = (node for node, _ in nodes.nodes_in(root) if isinstance(node, nodes.Struct))
    fields = (field for struct in classes for field in struct.fields)
    return any(
        field.default == "[]" or (isinstance(field.type, nodes.Maybe) and field.has_default)
        for field in fields
    )


def _lean(top: Node) -> Any:
    """Return a node without our own checks, wherever they would be given the wire's value."""

    def passes_input_on(node: Node) -> bool:
        if function := function_of(node):
            return node["type"] == "function-after" or _is_ours(function)
        # A default has not been through the wire, and a check may choose a union's member.
        return _is_listed(node) and node["type"] != "union" and not node.get("validate_default")

    def may_change_it(node: Node) -> bool:
        is_function = function_of(node) is not None and not _limits_checked_by(node)
        return is_function or node["type"] == "definition-ref"

    def lean(node: Node) -> Node:
        if node["type"] == "definition-ref":
            return node | {"schema_ref": f"lean:{node['schema_ref']}"}
        if aliases.is_array_schema(node):
            return {"type": "any"}
        inner: Node = node.get("schema", {})
        if inner and _is_ours(function_of(node)) and not any(map(may_change_it, nodes_in(inner))):
            return inner
        for name, bound in _limits_checked_by(node):  # A number's own node can test a bound.
            is_exact = type(bound) is int or (inner["type"], type(bound)) == ("float", float)
            is_free = inner["type"] in ("int", "float") and name in BOUNDS and name not in inner
            if is_free and is_exact and abs(bound) <= 2**53:
                return inner | {name: bound}
        return node

    return core_schemas.rewritten(top, lean, passes_input_on)
