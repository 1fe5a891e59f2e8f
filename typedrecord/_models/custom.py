"""Bindings that run the user's or pydantic's conversions, and check that each value comes back."""

import copy
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Any, Literal

import pydantic_core
from pydantic import BaseModel, JsonValue, RootModel, TypeAdapter, ValidationError
from pydantic_core import PydanticUndefined, core_schema, from_json, to_json, to_jsonable_python

from typedrecord._errors import describe
from typedrecord._faults import Fault, brief, spell
from typedrecord._models import core_schemas
from typedrecord._models.binding import Binding, ScalarBinding, store_rounded
from typedrecord._models.classes import ANY_CLASS, RecordClass, adapter_for
from typedrecord._models.core_schemas import (
    Node,
    has_no_fields,
    input_of,
    nodes_in,
    rewritten,
    validator_for,
)
from typedrecord._models.equality import first_difference, is_identical
from typedrecord._models.validation import explain, fault_of, validated
from typedrecord._schema import nodes
from typedrecord._schema.problems import Unstorable
from typedrecord._types.annotations import members_of, unwrap, unwrap_field
from typedrecord._types.elements.times import place_of, placed_moment
from typedrecord._types.markers import Via

_JSON_OPTIONS = ("ser_json_", "val_", "url_", "use_enum_values", "regex_engine")
_WITH_NONE = (Any, object, None, type(None))
_WITHOUT_JSON = ("is-instance", "is-subclass", "callable", "generator")
_WITH_DEFAULTS = {"model", "default"}
_TOO_DEEP = ("recursion limit exceeded", "depth exceeded", "maximum recursion", "Recursion error")
KEEPS_NAN: Any = {"ser_json_inf_nan": "constants"}  # Or pydantic writes null for one under Any.
_ZONE_IN_JSON = ". If the name of a time's zone is the cause, call astimezone(UTC) on it"
_BINARY_IN_JSON = (
    ". JSON holds only bytes that are UTF-8, unless the model that has them sets "
    "ser_json_bytes='base64' and val_json_bytes='base64'"
)
_MAX_JSON_DEPTH = 200  # The limit of pydantic's parser.
# Pydantic's JSON of a value: less the Nones that were never set, as it is, or as it is shown to
# others, with aliases and computed fields.
_Form = Literal["sparse", "whole", "shown"]


def _run(function: Callable[[Any], Any], value: Any, name: str) -> Any:
    try:
        return function(value)
    except MemoryError:
        raise
    except Exception as error:
        detail = error.errors()[0] if isinstance(error, ValidationError) else None
        if any(sign in (detail["msg"] if detail else str(error)) for sign in _TOO_DEEP):
            raise Fault(f"the value is nested more than {_MAX_JSON_DEPTH} levels deep") from None
        if detail:
            inside = f" at {spell(detail['loc'])!r}" if detail["loc"] else ""
            fault = Fault(f"{name}{inside}: {explain(detail)}", rule=detail["type"])
            if fault.rule in ("missing", "extra_forbidden"):  # Ours of those names show no value.
                fault.rule_in_words = detail["msg"]
            raise fault from None
        raise Fault(f"{name} raised {describe(error)}") from error


def _check_undone(value: Any, again: Any, claim: str, **tolerance: Any) -> None:
    if difference := first_difference(value, again, **tolerance):
        where = f" at {spell(difference.path)!r}" if difference.path else ""
        raise Fault(f"{claim} a different value{where}: {difference.cause}")


def without_reading_back(root: Binding) -> Any:
    """Return a copy of a binding whose `lower` only converts, for objects that were just read.

    Checking those would run the user's validators a second time.
    """

    @cache  # A binding holds each of its parts under several names.
    def twin_of(binding: Binding) -> Binding:
        twin = copy.copy(binding)
        vars(twin).update(copied(vars(binding)), reads_back=False)
        if isinstance(twin, ScalarBinding) and twin.as_is:
            twin.as_is = not twin.node.stored_as.exact  # A validator may have added digits.
            twin.lower = _for_a_column(twin.node) if twin.as_is else store_rounded
        return twin

    def copied(held: Any) -> Any:
        if isinstance(held, dict):
            return {name: copied(item) for name, item in held.items()}
        if isinstance(held, list):
            return list(map(copied, held))
        return twin_of(held) if isinstance(held, Binding) else held

    return twin_of(root)


def _for_a_column(node: nodes.Scalar) -> Callable[[Any], Any]:
    """The `store` of a number or a string that goes into a column, and not to the wire."""
    kind, store = node.stored_as.python_type, node.stored_as.store

    def store_if_unusual(value: Any) -> Any:
        is_plain = type(value) is kind and (type(value) is not int or value.bit_length() < 64)
        return value if is_plain else store(value)

    return store_if_unusual


class ViaBinding(Binding):
    def __init__(self, via: Via, annotation: Any, wire: Binding) -> None:
        self.via, self.annotation, self.wire, self.node = via, annotation, wire, wire.node
        self._validate = adapter_for(via.wire_type, ANY_CLASS).validate_python
        leaves = list(nodes.leaves_in(wire.node))
        self._lossy = any(isinstance(one, nodes.Tensor) and one.stored_as.lossy for one in leaves)
        self._rounds = any(isinstance(one, nodes.Scalar) and one.stored_as.exact for one in leaves)
        self.parts = [wire]

    def lower(self, value: Any) -> Any:
        packed = _run(self.via.pack, value, "Via's pack")
        try:
            plain = self.wire.lower(packed)
        except (ValueError, Fault):
            # Validation can convert the value, such as a list to an array. It is only the second
            # try, because it would also round a NumPy integer.
            packed = _run(self._validate, packed, "Via's packed value")
            plain = self.wire.lower(packed)
        if not self.reads_back:
            return plain
        if self._lossy:
            again = _run(self.via.unpack, packed, "Via's unpack")
        else:  # From what is stored. A wire type of Float32 asks for rounding.
            again = self.lift(self.wire.lower(packed))
        _check_undone(value, again, "Via unpacks", rounded=self._rounds)
        return plain

    def lift(self, plain: Any) -> Any:
        packed = _run(self._validate, self.wire.lift(plain), "Via's packed value")
        return _run(self.via.unpack, packed, "Via's unpack")


class SerializedBinding(Binding):
    """A type that pydantic serializes as one string or integer, such as a URL.

    `decodes` says that validation itself decodes the text, as for `Base64Bytes`. The model is then
    given the text and not the object, which it would decode a second time.
    """

    node: nodes.Scalar

    def __init__(self, element: str, annotation: Any, adapter: TypeAdapter[Any], decodes: bool):
        self.node, self.annotation, self.adapter = nodes.Scalar(element), annotation, adapter
        self._decodes = decodes

    def lower(self, value: Any) -> Any:
        plain = self.node.stored_as.store(_run(self.dump, value, "serializing it"))
        if not self.reads_back:
            return plain
        again = self.load(plain)
        if type(value) is type(plain) and not isinstance(again, type(plain)):
            raise Fault(
                f"{brief(value)} would read back as {brief(again)}. Pydantic converts a default "
                "only under validate_default=True, and an assignment under validate_assignment=True"
            )
        _check_undone(value, again, "it would read back as")
        return plain

    def lift(self, plain: Any) -> Any:
        return plain if self._decodes else self.load(plain)

    def load(self, plain: Any) -> Any:
        return validated(self._validate, plain, lambda error: fault_of(error.errors()[0]))

    def _validate(self, plain: Any) -> Any:
        if self._decodes:
            return self.adapter.validate_python(plain, strict=False)
        return self.adapter.validate_json(to_json(plain), strict=False)

    def dump(self, value: Any) -> Any:
        return self.adapter.dump_python(value, mode="json", round_trip=True, warnings=False)


# JSON.


def json_options(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: config[name] for name in config if name.startswith(_JSON_OPTIONS)}


class Formless(Unstorable):
    """An annotation that has no stored form by itself."""


class FieldAdapter:
    """Like a TypeAdapter, for one field, made from the core schema of its class.

    An annotation may say too little, as when a type has a core schema of its own, or the class has
    the validator and serializer of a type that pydantic does not know. `problem` is why it would
    not do, and is raised if no record could be stored even so.
    """

    remedy = None  # For a value of a type that JSON cannot hold, if the field takes any.

    def __init__(
        self, declared: RecordClass, name: str, problem: Formless | None, may_be_absent: bool = True
    ) -> None:
        problem = problem or Formless("it has no stored form", "use Via(...)")
        if not getattr(declared.cls, "__pydantic_complete__", True):
            raise problem
        around, definitions = declared.own_nodes
        own = next((node for node in around if not has_no_fields(node)), {})
        if name not in (fields := core_schemas.fields_of(own)):
            raise problem
        node = rewritten(fields[name]["schema"], partial(_standing_alone, declared), has_no_fields)
        inside = list(nodes_in(node, definitions, of_json=True))
        functions = map(core_schemas.function_of, inside)
        if any(getattr(function, "__name__", "") == "import_string" for function in functions):
            raise problem
        first = node
        while first["type"] in ("default", "nullable", "function-after"):
            may_be_absent |= first["type"] == "nullable" or "default" in first
            first = first["schema"]
        if first["type"] in _WITHOUT_JSON and not may_be_absent:
            raise problem
        first = first.get("items_schema", first) if first["type"] == "list" else first
        # Such a validator is given the parsed JSON, since it might not take the object.
        self.takes_data = first["type"] in ("function-before", "function-plain", "function-wrap")
        if any(one["type"] in _WITHOUT_JSON for one in inside):
            offer = problem.override and f", or give codec_for overrides={{{problem.override}}}"
            self.remedy = f"{problem}{offer or ''}"
        named = {one["schema_ref"] for one in inside if one["type"] == "definition-ref"}
        self.core_schema = core_schemas.joined(
            node, {ref: definitions[ref] for ref in sorted(named)}
        )
        config = KEEPS_NAN | own.get("config", {})
        self.validator = pydantic_core.SchemaValidator(self.core_schema, config)
        self.serializer = pydantic_core.SchemaSerializer(self.core_schema, config)


def _standing_alone(declared: RecordClass, node: Node) -> Node:
    """A serializer that is a method gets an empty instance, since a binding has only the value."""
    serializer = node.get("serialization", {})
    if not serializer.get("is_field_serializer"):
        return node
    function = partial(serializer["function"], declared.cls.__new__(declared.cls))
    serializer = serializer | {"function": function, "is_field_serializer": False}
    return node | {"serialization": serializer}


class JsonBinding(Binding):
    """A value that is stored as JSON: by `AsJson` if `is_declared`, or for want of another form.

    With `field`, that is the JSON which its class gives it, and not that of the annotation alone.
    """

    node = nodes.Scalar("json")
    needs_instance = False  # Whether the class around it would keep whatever it is given.
    skipped: Mapping[Any, set[str]] = {}  # By class, the fields that are neither written nor read.
    _own_field: Callable[[], FieldAdapter] | None = None  # If the value is a whole field.
    # A default that JSON cannot hold, such as `MISSING`, and the text that stands for it.
    _unset: Any = None
    unset_text: str | None = None

    def __init__(
        self,
        annotation: Any,
        config: Mapping[str, Any],
        is_declared: bool,
        field: FieldAdapter | None = None,
    ) -> None:
        self.annotation, self.is_declared, self.field = annotation, is_declared, field
        options = json_options(config)
        self.config: Any = options if is_declared else KEEPS_NAN | options
        self.adapter: Any = field or adapter_for(annotation, self.config)
        self._schema_for_reading = self.adapter.core_schema
        self._takes_data = field and field.takes_data
        # A serialization alias may be one that validation does not know, and a name always works.
        self._by_alias = None if is_declared else False

    @property
    def takes_none(self) -> bool:
        """Whether None is among the values, as it is for `Any`."""
        parts = unwrap(self.annotation)
        options = members_of(parts).options
        return JsonValue in parts.aliases or any(one in _WITH_NONE for one in options)

    def belongs_to(self, declared: RecordClass, name: str) -> None:
        """Say that the value is a whole field, so that its validators and its default count."""
        self._own_field = None if self.field else cache(partial(FieldAdapter, declared, name, None))
        info = declared.fields[name]
        if (default := info.default) is None or default is PydanticUndefined:
            return
        try:
            self.lower(default)
        except Fault:
            with suppress(Exception):  # A reader gives it to the class, which must take it.
                self.adapter.validator.validate_python(default)
                has_none = self.takes_none or members_of(unwrap_field(info)).optional
                self._unset, self.unset_text = default, '"<unset>"' if has_none else "null"

    def lower(self, value: Any) -> Any:
        serializer = self.adapter.serializer
        if self.reads_back or "shown" in self._forms or self._is_unset(value):
            return self._checked(serializer, value)
        return self._text(serializer, value, self._forms[0])

    def lift(self, plain: Any) -> Any:
        if plain == self.unset_text:
            return self._unset if isinstance(self._unset, Hashable) else copy.deepcopy(self._unset)
        load = from_json if self._takes_data else self._load_input or self._load
        return _run(load, plain, "the JSON")

    def is_spelled(self, value: Any, text: str) -> bool:
        """Whether this text is pydantic's own JSON of the value. It is quicker than `lower`."""
        with suppress(ValueError):
            return self._own_text(self.adapter.serializer, value) == text
        return False

    def _own_text(self, serializer: Any, value: Any) -> str:
        own = serializer.to_json(value, round_trip=True, warnings=False, by_alias=self._by_alias)
        return str(own, "utf-8")

    def _is_unset(self, value: Any) -> bool:
        is_alike = self.unset_text is not None and type(value) is type(self._unset)
        return is_alike and not first_difference(value, self._unset, same_types=True)

    def _checked(self, serializer: Any, value: Any) -> Any:
        if self._is_unset(value):
            return self.unset_text
        if "generator" in self._kinds and isinstance(value, Iterator):
            raise Fault("writing it would use it up: declare a list or a Sequence")
        try:
            if self._kinds >= _WITH_DEFAULTS:
                text = self._text(serializer, value, self._forms[0])
            else:
                text = self._own_text(serializer, value)
            if text != self.unset_text and is_identical(value, self._load(text)):
                return text
        except Exception:
            pass  # The slower way says what is wrong.
        faults = {}
        for form in self._forms:
            try:
                return self._compared(serializer, value, form)
            except Fault as fault:
                faults[form] = fault
        if self.field and self.field.remedy:
            faults["whole"].cause += f". {self.field.remedy}"
        raise faults["whole"]

    def _compared(self, serializer: Any, value: Any, form: _Form) -> str:
        text = self._text(serializer, value, form)
        claim = "AsJson unpacks" if self.is_declared else "its JSON would read back as"
        tolerance: Any = {"same_types": not self.is_declared, "skipped": self.skipped}
        try:
            again = self.lift(text) if text == self.unset_text else self._loaded(text)
            if first_difference(value, again, same_zones=True, **tolerance):
                _check_undone(value, self._validated(again), claim, same_zones=True, **tolerance)
        except Fault as fault:
            fault.cause += _ZONE_IN_JSON if self._names_a_zone(text) else ""
            raise
        # An equal value may be spelled otherwise: 3 as 3.0, a TypedDict in its class's order.
        is_respelled = self.is_declared or not self._kinds.isdisjoint(("float", "typed-dict"))
        return self._text(serializer, again, form) if is_respelled else text

    def _validated(self, loaded: Any) -> Any:
        """What the field's own validators make of a value, such as a URL of a text."""
        with suppress(Exception):  # They may need the other fields.
            if self._own_field:
                return self._own_field().validator.validate_python(loaded)
        return loaded

    @cached_property
    def _forms(self) -> list[_Form]:
        """A value is stored in the first of these that reads back."""
        if self.is_declared:
            return ["whole"]
        inside = nodes_in(self.adapter.core_schema, of_json=True)
        shows = (node.get("computed_fields") or node.get("serialization_alias") for node in inside)
        is_shown_otherwise = any(shows) and not self.skipped
        return ["sparse", "whole", "shown"] if is_shown_otherwise else ["sparse", "whole"]

    def _text(self, serializer: Any, value: Any, form: _Form = "whole") -> str:
        doing = "AsJson" if self.is_declared else "writing it as JSON"
        try:
            return str(_run(partial(_dump, serializer, form, self._by_alias), value, doing))
        except Fault as fault:
            fault.cause += _BINARY_IN_JSON if "invalid utf-8" in fault.cause else ""
            raise

    def _loaded(self, text: str) -> Any:
        return _run(self._load, text, "the JSON")

    def _load(self, text: str) -> Any:
        if self._names_a_zone(text):
            validator = self._validator_of_places
        elif len(text) > core_schemas.FEW_ITEMS_BYTES or self.skipped:
            validator = self._own_validator
        else:
            validator = self.adapter.validator
        if self._takes_data:
            return validator.validate_python(from_json(text), by_name=True)
        return validator.validate_json(text, by_name=True)

    def _names_a_zone(self, text: str) -> bool:
        return ']"' in text and "datetime" in self._kinds

    @cached_property
    def _kinds(self) -> set[str]:
        return {node["type"] for node in nodes_in(self.adapter.core_schema, of_json=True)}

    @cached_property
    def _validator_of_places(self) -> Any:
        schema = rewritten(self._schema_for_reading, _taking_places)
        return validator_for(schema, self.config, fails_fast=True)

    @cached_property
    def _load_input(self) -> Callable[[str], Any] | None:
        """In place of `_load`, if a type in it takes only its data. It leaves that type unmade."""
        top, definitions = core_schemas.split(self._schema_for_reading)
        if self.needs_instance or all(input_of(n) is n for n in nodes_in(top, enters=_is_remade)):
            return None
        schema = core_schemas.joined(rewritten(top, input_of, _is_remade), definitions)
        validator = validator_for(rewritten(schema, _taking_places), self.config, fails_fast=True)
        return partial(validator.validate_json, by_name=True)

    @cached_property
    def _own_validator(self) -> Any:
        return validator_for(self._schema_for_reading, self.config, fails_fast=True)


def _is_remade(node: Node) -> bool:
    """Whether validation goes inside a value that it is given, as it does not for an instance."""
    return node["type"] not in ("model", "dataclass")


def _taking_places(node: Node) -> Node:
    if node["type"] != "datetime":
        return node
    usual: Any = {name: value for name, value in node.items() if name != "ref"}
    placed = core_schema.no_info_before_validator_function(placed_moment, usual)
    return {**core_schema.union_schema([usual, placed], ref=node.get("ref"))}


def _dump(serializer: Any, form: _Form, by_alias: bool | None, value: Any) -> str:
    options = {"by_alias": True} if form == "shown" else {"round_trip": True, "by_alias": by_alias}
    data = serializer.to_python(value, mode="json", warnings=False, **options)
    return to_json(_completed(form == "sparse", value, data)).decode()


def _completed(is_sparse: bool, value: Any, data: Any) -> Any:
    """Return `data`, the JSON form of `value`, with its sets sorted and its times' places named."""
    if value is data:
        return data
    completed = partial(_completed, is_sparse)
    match value, data:
        case datetime(), str() if place := place_of(value):
            return data + place * (data in (value.isoformat(), to_jsonable_python(value)))
        case RootModel(), _:
            return completed(value.root, data)
        case set() | frozenset(), list():
            items = map(completed, value, data) if len(value) == len(data) else data
            return sorted(items, key=to_json)
        case list() | tuple() | deque(), list() if len(value) == len(data):
            return list(map(completed, value, data))
        case Mapping(), dict() if len(value) == len(data):
            keys = map(completed, value, data)
            return dict(zip(keys, map(completed, value.values(), data.values()), strict=True))
        case _, dict() if isinstance(value, BaseModel) or hasattr(value, "__dataclass_fields__"):
            held = getattr(value, "__dict__", None)
            fields = {name: getattr(value, name, None) for name in data} if held is None else held
            fields = fields | (getattr(value, "__pydantic_extra__", None) or {})
            if is_sparse and isinstance(value, BaseModel):
                infos = type(value).__pydantic_fields__
                unset = {
                    k for k in infos.keys() - value.model_fields_set if infos[k].default is None
                }
                data = {k: v for k, v in data.items() if v is not None or k not in unset}
            return {name: completed(fields.get(name), item) for name, item in data.items()}
    return data
