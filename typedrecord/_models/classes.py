"""The kinds of class that have fields: models, dataclasses, TypedDicts and NamedTuples.

Each kind says what its fields are, and how to get their values from an instance. Everything else
treats them alike.
"""

import dataclasses
import enum
import functools
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Final, NotRequired, Required, get_args, get_origin

import pydantic
import typing_extensions
from pydantic import AliasChoices, AliasGenerator, AliasPath, BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from typedrecord._errors import SchemaError, printable
from typedrecord._faults import Fault, unexpected
from typedrecord._models import core_schemas
from typedrecord._models.core_schemas import Node, Place, has_no_fields, input_of
from typedrecord._schema.problems import Unstorable
from typedrecord._types.annotations import Unwrapped, substituted, unwrap, unwrap_field
from typedrecord._types.markers import Key

Config = Mapping[str, Any]

ANY_CLASS: Any = {"arbitrary_types_allowed": True}  # The config under which an array is a field.
HOOK = "__get_pydantic_core_schema__"


class _Omitted(enum.Enum):
    OMITTED = "no value"


OMITTED: Final = _Omitted.OMITTED  # The value of a TypedDict's key that is not there.


class RecordClass:
    """A class that has fields. `outer` is the enclosing class's config, used if this has none."""

    is_root = False
    omittable: frozenset[str] = frozenset()  # Fields that an instance may lack.
    derived: frozenset[str] = frozenset()  # Fields that the class sets itself, and takes no input.

    def __init__(self, annotation: Any, outer: Config) -> None:
        self.annotation = annotation
        self.cls: Any = get_origin(annotation) or annotation
        self.name: str = self.cls.__name__
        self.config: Config = getattr(self.cls, "__pydantic_config__", None) or outer

    @functools.cached_property
    def fields(self) -> dict[str, FieldInfo]:
        """The class's fields by name. Raises Unstorable if they cannot be known."""
        raise NotImplementedError

    def values_of(self, value: Any) -> dict[str, Any]:
        """Return an instance's values by field. Raises Fault if it is of another class."""
        raise NotImplementedError

    @property
    def keeps_extras(self) -> bool:
        takes_names = not (self.is_root or issubclass(self.cls, tuple))
        return takes_names and (self.config.get("extra") == "allow" or self._has_extra_items)

    @property
    def _has_extra_items(self) -> bool:
        extra_items = getattr(self.cls, "__extra_items__", None)  # A TypedDict's, by PEP 728.
        return extra_items not in (None, typing.Never, typing_extensions.NoExtraItems)

    @property
    def extras_type(self) -> Any:
        return types.GenericAlias(
            dict, (str, self.cls.__extra_items__ if self._has_extra_items else Any)
        )

    def extras_of(self, value: Any) -> Mapping[str, Any]:
        """An instance's extra fields, in their order. `values_of` has checked its class."""
        return {}

    def takes(self, value: Any) -> bool:
        return isinstance(value, self.cls)

    @functools.cached_property
    def adapter(self) -> TypeAdapter[Any]:
        """Validates the class as a whole record. A class that `Via` stores needs no schema."""
        # A class takes the config only from a type around it.
        try:
            adapter = adapter_for(self.annotation | None, {**self.config, **ANY_CLASS})
            adapter.rebuild(_types_namespace={})  # Raises if it names a type that is not defined.
        except RecursionError:
            raise
        except Exception as error:
            cause = printable(str(getattr(error, "message", error)))
            raise SchemaError(f"pydantic cannot validate {self.name}: {cause}") from None
        return adapter

    @functools.cached_property
    def own_nodes(self) -> tuple[list[Node], dict[str, Node]]:
        """Its core schema down to the node that has its fields, and the schema's definitions."""
        top, definitions = core_schemas.split(self.adapter.core_schema)
        around = core_schemas.nodes_in(top, definitions, of_json=True, enters=has_no_fields)
        return list(around), definitions

    @functools.cached_property
    def takes_fields(self) -> bool:
        """False if its own hook replaces its fields with another input, such as a text."""
        is_hooked = hasattr(self.cls, HOOK) and isinstance(self, Dataclass | NamedTuple)
        return not (is_hooked and all(map(has_no_fields, self.own_nodes[0])))

    @property
    def takes_only_data(self) -> bool:
        """Whether that hook refuses even its instances."""
        return not self.takes_fields and any(input_of(n) is not n for n in self.own_nodes[0])

    def key_of(self, name: str, marker: Key | None) -> Key:
        """A field's `Key`, with what its aliases say wherever the marker is silent."""
        alias, places = self._aliases[name]
        key = marker or Key(name if alias is None else alias)
        others = ["/".join(map(str, place)) for place in places]
        return dataclasses.replace(key, aliases=others) if key.aliases is None else key

    def place_of(self, name: str) -> Place:
        """Return where in its input the class looks for a field.

        Raises Unstorable if the field cannot be kept from finding another field's value.
        """
        places, info = self._places(name), self.fields[name]
        for other in self._met_at(name, places):
            # The first place wins, so the others are harmless if a value can always be put there.
            is_unfit = info.default is None and not unwrap_field(info).optional
            lacks = is_unfit or name in self.omittable or info.default_factory_takes_validated_data
            if lacks or other in self._met_at(name, places[:1]):
                remedy = f"put its name first: validation_alias=AliasChoices({name!r}, ...)"
                cause = f"its alias would also read {other}"
                raise Unstorable(cause, "give it one of its own" if lacks else remedy)
        return (int(name),) if self.cls is tuple else places[0]

    def needs_its_default(self, name: str) -> bool:
        """Whether a field that is left out of the input would take another field's value."""
        return not self.fields[name].is_required() and any(self._met_at(name, self._places(name)))

    def _met_at(self, name: str, places: list[Place]) -> Iterator[str]:
        """The other fields whose values are given at these of a field's places."""
        for place in places if self._aliases[name][1] else ():
            for other, given in self._first_places[place[0]].items():
                if other != name and place[: len(given)] == given[: len(place)]:
                    yield other

    @functools.cached_property
    def input_names(self) -> frozenset[str | int]:
        """Every name that stands for a field, in the class's input or in an instance."""
        firsts = (place[0] for name in self.fields for place in self._places(name))
        return frozenset([*self.fields, *firsts])

    @functools.cached_property
    def _first_places(self) -> Mapping[str | int, dict[str, Place]]:
        """Where each field is looked for first, grouped by the first step."""
        found: dict[str | int, dict[str, Place]] = defaultdict(dict)
        for name in self.fields:
            place = self._places(name)[0]
            found[place[0]][name] = place
        return found

    def _places(self, name: str) -> list[Place]:
        """Every place where the class looks for a field, in the order that it tries them."""
        places, config = self._aliases[name][1], self.config
        by_name = config.get("validate_by_name") or config.get("populate_by_name")
        return [*places, (name,)] if by_name or not places else places

    @functools.cached_property
    def _aliases(self) -> dict[str, tuple[str | None, list[Place]]]:
        """Each field's alias, and the places that its validation alias names."""
        found, generator = {}, self.config.get("alias_generator")
        if generator is not None and not isinstance(generator, AliasGenerator):
            generator = AliasGenerator(generator)
        for name, info in self.fields.items():
            alias, read = info.alias, info.validation_alias
            # Pydantic's own classes have generated theirs.
            if generator and info.alias_priority is None and self.cls is not tuple:
                alias, read, _ = generator.generate_aliases(name)
                read = read or alias
            choices: Any = read.choices if isinstance(read, AliasChoices) else [read]
            is_used = read is not None and self.config.get("validate_by_alias") is not False
            places = [tuple(c.path) if isinstance(c, AliasPath) else (c,) for c in choices]
            found[name] = alias, places if is_used else []
        return found

    def _check_class(self, value: Any) -> None:
        if type(value) is self.cls:
            return
        if not isinstance(value, self.cls):
            raise unexpected(self.name, value)
        name = type(value).__name__
        fault = Fault(f"{name} is a subclass, and would read back as {self.name}")
        fault.rule_in_words = fault.cause  # It shows no value, so no model need hide it.
        raise fault.advising(
            f"To store several classes in a field, declare it as their union, with {name} "
            "in it, in the annotation or in codec_for's overrides."
        )

    def hints(self) -> dict[str, Any]:
        names = {name: one for name, one in vars(self.cls).items() if isinstance(one, type)}
        names[self.name] = self.cls
        try:
            hints = typing_extensions.get_type_hints(self.cls, localns=names, include_extras=True)
        except NameError as error:
            remedy = "define it at the top level of the class's module"
            raise Unstorable(f"{error.name!r} is not defined", remedy) from None
        bound = _type_arguments(self.annotation)
        return {name: substituted(hint, bound) for name, hint in hints.items()}


def _type_arguments(annotation: Any) -> dict[Any, Any]:
    """What each type variable stands for, in a generic class and in its bases."""
    cls = get_origin(annotation) or annotation
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    bound: dict[Any, Any] = {}
    for base in getattr(cls, "__orig_bases__", ()):
        if get_origin(base) not in (None, typing.Generic, typing.Protocol):
            bound |= _type_arguments(substituted(base, own))
    return bound | own


class Model(RecordClass):
    def __init__(self, annotation: Any, outer: Config) -> None:
        super().__init__(annotation, outer)
        if not annotation.__pydantic_complete__:
            # With its own name in scope: a local model may refer to itself.
            annotation.model_rebuild(raise_errors=False, _types_namespace={self.name: annotation})
        self.config, self.fields = annotation.model_config, annotation.model_fields
        self.is_root = annotation.__pydantic_root_model__
        self.classes = (annotation, annotation.__pydantic_generic_metadata__["origin"])

    def values_of(self, value: Any) -> dict[str, Any]:
        if type(value) not in self.classes:
            # This generic class with other arguments will do, since `==` passes over those.
            origin = value.__pydantic_generic_metadata__["origin"] if self.takes(value) else None
            if origin is not self.cls:
                self._check_class(value)
        values: dict[str, Any] = value.__dict__
        return values

    @property
    def extras_type(self) -> Any:
        with suppress(Unstorable):  # Only pydantic can resolve a local class's forward references.
            return self.hints().get("__pydantic_extra__", super().extras_type)
        return super().extras_type

    def extras_of(self, value: Any) -> Mapping[str, Any]:
        return value.__pydantic_extra__ or {}

    @functools.cached_property
    def adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.cls)


class Dataclass(RecordClass):
    def __init__(self, annotation: Any, outer: Config) -> None:
        super().__init__(annotation, outer)
        self._declared = {field.name: field for field in dataclasses.fields(self.cls)}
        self.derived = frozenset(name for name, field in self._declared.items() if not field.init)
        if pydantic.dataclasses.is_pydantic_dataclass(self.cls):
            self.config = self.cls.__pydantic_config__

    @functools.cached_property
    def fields(self) -> dict[str, FieldInfo]:
        has_only_fields = self.cls.__dataclass_fields__.keys() == self._declared.keys()
        if has_only_fields and vars(self.annotation).get("__pydantic_complete__"):
            return dict(self.cls.__pydantic_fields__)  # Pydantic has resolved local names too.
        hints = self.hints()
        for name, hint in hints.items():
            if isinstance(hint, dataclasses.InitVar) and not hasattr(self.cls, name):
                cause = f"an instance does not keep its InitVar {name!r}"
                raise Unstorable(cause, "give that a default, or make it a field")
        return {name: _info_of(hints[name], field) for name, field in self._declared.items()}

    def values_of(self, value: Any) -> dict[str, Any]:
        self._check_class(value)
        return {name: getattr(value, name) for name in self._declared if hasattr(value, name)}

    def extras_of(self, value: Any) -> Mapping[str, Any]:
        held = getattr(value, "__dict__", {}) if self.keeps_extras else {}
        return {name: item for name, item in held.items() if name not in self._declared}


def _info_of(hint: Any, field: dataclasses.Field[Any]) -> FieldInfo:
    info = FieldInfo.from_annotated_attribute(hint, field)
    if not isinstance(field.default, FieldInfo):
        return info
    # Files have such a field under the key that it would have without its `= Field(...)`.
    assigned = FieldInfo.from_annotated_attribute(hint, field.default)
    assigned.alias, assigned.alias_priority = info.alias, info.alias_priority
    return assigned


class TypedDict(RecordClass):
    @functools.cached_property
    def fields(self) -> dict[str, FieldInfo]:
        hints = self.hints()
        self.omittable = frozenset(name for name in hints if self._may_lack(name, hints[name]))
        return {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}

    def _may_lack(self, name: str, hint: Any) -> bool:
        # With postponed annotations, the class itself does not know of its qualifiers.
        while (qualifier := get_origin(hint)) in (Annotated, typing_extensions.ReadOnly):
            hint = get_args(hint)[0]
        is_optional = name in self.cls.__optional_keys__ and qualifier is not Required
        return is_optional or qualifier is NotRequired

    def takes(self, value: Any) -> bool:
        return isinstance(value, dict)

    def values_of(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise unexpected(f"a {self.name} dict", value)
        return dict.fromkeys(self.omittable, OMITTED) | value

    def extras_of(self, value: Any) -> Mapping[str, Any]:
        return {name: item for name, item in value.items() if name not in self.fields}


class NamedTuple(RecordClass):
    @functools.cached_property
    def fields(self) -> dict[str, FieldInfo]:
        hints, defaults = self.hints(), self.cls._field_defaults
        return {
            name: FieldInfo.from_annotated_attribute(hints.get(name, Any), defaults[name])
            if name in defaults
            else FieldInfo.from_annotation(hints.get(name, Any))
            for name in self.cls._fields
        }

    def values_of(self, value: Any) -> dict[str, Any]:
        self._check_class(value)
        return dict(zip(self.fields, value, strict=True))


class MixedTuple(RecordClass):
    """``tuple[int, str]``, whose fields are named by their places."""

    def __init__(self, annotation: Any, outer: Config) -> None:
        super().__init__(annotation, outer)
        self.name = "Tuple"
        items = map(FieldInfo.from_annotation, get_args(annotation))
        self.fields = {str(place): info for place, info in enumerate(items)}

    def values_of(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, tuple):
            raise unexpected("a tuple", value)
        if len(value) != len(self.fields):
            raise Fault(f"expected {len(self.fields)} items, got {len(value)}")
        return dict(zip(self.fields, value, strict=True))


def record_class(annotation: Any, outer: Config | None = None) -> RecordClass | None:
    """None if the annotation is not a class that has fields."""
    cls, config = get_origin(annotation) or annotation, outer or {}
    if not isinstance(cls, type) or cls is BaseModel:
        return None
    if issubclass(cls, BaseModel):
        return Model(annotation, config)
    if dataclasses.is_dataclass(cls):
        return Dataclass(annotation, config)
    if typing_extensions.is_typeddict(cls):
        return TypedDict(annotation, config)
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return NamedTuple(annotation, config)
    return None


def types_within(
    parts: Unwrapped,
    entered: Callable[[RecordClass], Iterable[FieldInfo]] = lambda declared: (),
    seen: list[Any] | None = None,
) -> Iterator[Unwrapped]:
    """Yield an annotation and each one inside it, going into the fields that `entered` gives."""
    yield parts
    seen = [] if seen is None else seen
    if (identity := parts.aliases or parts.options) in seen:
        return
    seen.append(identity)
    for option in parts.options:
        if len(parts.options) > 1:
            inside = [unwrap(option)]
        elif declared := record_class(option):
            inside = list(map(unwrap_field, entered(declared)))
        else:
            inside = list(map(unwrap, get_args(option))) if parts.origin is not type else []
        for inner in inside:
            yield from types_within(inner, entered, seen)


def adapter_for(annotation: Any, config: Config, may_hook: bool = True) -> TypeAdapter[Any]:
    """Raises PydanticUserError if pydantic does not know the type."""
    options: Any = {name: value for name, value in config.items() if name != "defer_build"}
    try:
        adapter = TypeAdapter(annotation, config=options or None)
    except pydantic.PydanticUserError as error:
        if error.code == "type-adapter-config-unused":  # A class has options of its own.
            adapter = adapter_for(annotation, {})
            adapter.rebuild(raise_errors=False, _types_namespace={})  # It may have `defer_build`.
        elif error.code == "typed-dict-version" and may_hook:
            _hook_typed_dicts(annotation)
            adapter = adapter_for(annotation, config, may_hook=False)
        else:
            raise
    return adapter


def _hook_typed_dicts(annotation: Any) -> None:
    """Give each `typing.TypedDict` in an annotation pydantic's hook for custom types.

    Before Python 3.12 pydantic takes only that of `typing_extensions`, and the user may not own the
    import. The hook answers with the schema of a copy that is of that kind.
    """

    def fields_of(declared: RecordClass) -> Iterable[FieldInfo]:
        with suppress(Unstorable):  # The walk reports it.
            return declared.fields.values()
        return ()

    for parts in types_within(unwrap(annotation), fields_of):
        if typing.is_typeddict(parts.origin) and not hasattr(parts.origin, HOOK):
            setattr(parts.origin, HOOK, staticmethod(_schema_of_copy))


def _schema_of_copy(annotation: Any, handler: pydantic.GetCoreSchemaHandler) -> Any:
    schema = handler.generate_schema(_copy_of(annotation))
    with suppress(LookupError):  # A class that holds itself is not finished yet.
        node: Any = handler.resolve_ref_schema(schema)
        node["cls"] = get_origin(annotation) or annotation
    return schema


@functools.cache  # Pydantic finds recursion by meeting the same class again.
def _copy_of(annotation: Any) -> Any:
    declared = TypedDict(annotation, {})
    dropped = (HOOK, "__dict__", "__weakref__", "__orig_bases__", "__parameters__")
    body = {name: value for name, value in vars(declared.cls).items() if name not in dropped}
    body["__annotations__"] = declared.hints()
    bases = (typing_extensions.TypedDict,)
    copy: Any = types.new_class(declared.name, bases, exec_body=lambda own: own.update(body))
    copy.__required_keys__ = declared.cls.__required_keys__
    return copy
