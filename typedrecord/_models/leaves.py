"""The binding of an annotation that holds no other: a scalar, a choice, an array or JSON."""

import copy
import enum
import sys
import warnings
from collections import abc
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time
from functools import partial
from pathlib import PurePath
from typing import Any, Literal, Union, get_args, get_origin
from weakref import WeakSet

import numpy as np
import pydantic
from google.protobuf.message import Message

from typedrecord._faults import Fault
from typedrecord._models import binding as b
from typedrecord._models import constraints, core_schemas, custom
from typedrecord._models.classes import HOOK, Config, RecordClass, adapter_for, types_within
from typedrecord._models.core_schemas import OUR_PACKAGES, has_custom_serializer, input_of
from typedrecord._models.custom import FieldAdapter, Formless, JsonBinding, SerializedBinding
from typedrecord._schema import nodes
from typedrecord._schema.problems import Unstorable
from typedrecord._types import markers
from typedrecord._types.aliases import ArrayHook, Sized
from typedrecord._types.annotations import Unwrapped, annotated, dtype_of, unwrap, unwrap_field
from typedrecord._types.elements import ELEMENTS, element_for
from typedrecord._types.elements.element import LENGTHS
from typedrecord._types.elements.texts import AnyArray, ImageBytes, from_text
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._types.encodings import ENCODINGS, Encoding
from typedrecord._types.markers import ArrayMarker, Marker, Shape, Skip, Steps, Via, sizes_in
from typedrecord._wire.numbers import UINT64_MAX

DECODES: Any = (pydantic.EncodedBytes, pydantic.EncodedStr, pydantic.Json)
SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_INSIDE_JSON = "it lies in a value that is stored as JSON, so give that whole value a Via(...)"
_LIKELY_WIRES = (
    ((int, np.integer), "int"),
    ((float, np.floating), "float"),
    ((bytes, bytearray), "bytes"),
)
_SAFE_CLASSES: WeakSet[type] = WeakSet()  # An SDK's unions name the same ones again and again.
# Among these, each common type finds a value.
_SAMPLES: list[Any] = ["2000-01-02T03:04:05Z", "2000-01-02", "03:04", "1", [], {}]
_SAMPLES += ["https://example.com/", "127.0.0.1", "12345678-1234-4234-8234-123456789012"]
_VALIDATING_FIRST: Any = (pydantic.BeforeValidator, pydantic.PlainValidator, pydantic.WrapValidator)
_REPLACING: Any = (pydantic.PlainValidator, pydantic.SkipValidation)  # They discard constraints.
_LISTED_FLAGS = 8  # A Flag with more members has too many combinations to list as choices.


def is_subclass(annotation: Any, base: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def scalar(parts: Unwrapped, config: Config, is_overridden: bool = False) -> b.ScalarBinding:
    element = ELEMENTS[sized.element] if (sized := parts.marker(Sized)) else element_for(parts.type)
    assert element is not None
    limits = constraints.for_scalar(element, parts.metadata, config)
    if element.python_type is int and not sized and _is_unsigned(limits):
        element = ELEMENTS["uint64"]
    is_unchecked = parts.marker(_REPLACING)
    node = nodes.Scalar(element.name, nodes.UNCONSTRAINED if is_unchecked else limits)
    if is_subclass(parts.type, PurePath):  # The text of one system's path is not another's.
        load = partial(from_text, parts.type)
        return b.ScalarBinding(node, load, partial(b.store_member, element.store, load, False))
    store = b.store_rounded if element.exact and is_overridden else None
    return b.ScalarBinding(node, element.overrides("load"), store)


def _is_unsigned(limits: nodes.Constraints) -> bool:
    """Whether an integer's bounds are those of a 64-bit hash or id, which int64 would not hold."""
    lower, upper = ({limits.ge, limits.gt} - {None}, {limits.le, limits.lt} - {None})
    return not {0, 1}.isdisjoint(lower) and not {UINT64_MAX, UINT64_MAX + 1}.isdisjoint(upper)


def choices(parts: Unwrapped, config: Config) -> b.Binding:
    """Bind an enum or some Literals: by value if those are all of one kind, or else as JSON."""
    kind, holds_values = parts.type, config.get("use_enum_values", False)
    if get_origin(kind) is Literal:
        options = [value for option in parts.options for value in get_args(option)]
    elif takes_any := _open_to(kind):
        node = nodes.Scalar(takes_any)
        store = partial(b.store_member, node.stored_as.store, kind, holds_values)
        return b.ScalarBinding(node, kind, store)
    elif not issubclass(kind, enum.Flag):
        options = list(kind)
    else:
        options = [kind(0)]
        for member in kind.__members__.values():
            options = list(dict.fromkeys([*options, *(option | member for option in options)]))
    values = [option.value if isinstance(option, enum.Enum) else option for option in options]
    if len(kinds := set(map(type, values))) != 1 or not kinds <= {int, bool, str, bytes}:
        binding = as_json(parts, config)
        try:
            if all(isinstance(option, enum.Enum) for option in options):
                list(map(binding.lower, values if holds_values else options))
        except Fault:  # JSON does not give such values as tuples back.
            named = {member.name: member for member in options}
            return b.NamesBinding(nodes.Scalar("str", choices=tuple(named)), named, holds_values)
        return binding
    element = ELEMENTS[kinds.pop().__name__]
    try:
        stored = dict(zip(map(element.store, values), options, strict=True))
    except (Fault, ValueError):
        return as_json(parts, config)
    stored = {kept: stored[kept] for kept in constraints.allowed_among([*stored], parts.metadata)}
    if not stored:
        raise Unstorable("its constraints rule out all of its values", "loosen them")
    return b.ChoiceBinding(nodes.Scalar(element.name, choices=tuple(stored)), stored, holds_values)


def _open_to(kind: Any) -> str | None:
    """The element of an Enum whose values cannot be listed.

    That is a large Flag, or one whose `_missing_` makes a member of any value, as an SDK's may.
    """
    if issubclass(kind, enum.Flag):
        return "int" if kind._boundary_ is enum.KEEP or len(kind) > _LISTED_FLAGS else None
    unheard_of = "unheard of" if issubclass(kind, str) else 2**31 - 2
    if issubclass(kind, str | int):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            return type(unheard_of).__name__ if kind(unheard_of).value == unheard_of else None
    return None


def array(parts: Unwrapped) -> b.Binding:
    dtype = dtype_of(parts.type)
    if dtype is None:
        if parts.marker((ArrayHook, ArrayMarker, Steps)):
            raise Unstorable("the array has no dtype", "name one, as in Array[np.float32]")
        return b.ScalarBinding(nodes.Scalar(AnyArray.name), ELEMENTS[AnyArray.name].load)
    if dtype.name not in nodes.DTYPES or dtype.char in "gG":
        raise (Unstorable if parts.marker((ArrayHook, ArrayMarker)) else Formless)(
            f"an array of {dtype.type.__name__} cannot be stored",
            "use nested lists of str or bytes"
            if dtype.kind in "SUO"
            else "use bool, an integer, or a float or complex of at most 64 bits a part",
        )
    if others := constraints.declared_in(parts.metadata).keys() - LENGTHS:
        cause = f"pydantic cannot apply {min(others)} to an array"
        raise Unstorable(cause, "check it in a validator")
    encoding, steps = _encoding(parts, dtype.name), parts.marker(Steps) is not None
    rank = encoding.rank + steps if encoding.rank > 1 else 1
    shape = parts.marker(Shape) or Shape(*[None] * rank)
    if shape.key is not None and encoding.holds_shape:
        raise Unstorable("this encoding holds its own shape", "remove key= from Shape")
    if steps and not shape.dims:
        raise Unstorable("Steps needs an axis", "give Shape at least one dimension")
    lengths = constraints.lengths_in(parts.metadata)
    names, step_names = nodes.names_among(shape.dims), nodes.names_among(shape.dims[1:])
    whole = nodes.Tensor(dtype.name, sizes_in(shape), encoding.name, shape.key, lengths, names)
    stored = nodes.Tensor(dtype.name, whole.shape[1:], encoding.name, shape.key, names=step_names)
    if objection := encoding.objection(dtype.name, (stored if steps else whole).shape):
        raise Unstorable(*objection)
    if not steps:
        return b.TensorBinding(whole)
    if (count := whole.shape[0]) is not None:
        lengths = nodes.Constraints(min_length=count, max_length=count)
    node = nodes.Many(stored, "array", True, lengths, whole.names[0] if whole.names else None)
    return b.ArrayStepsBinding(node, b.TensorBinding(whole))


def _encoding(parts: Unwrapped, dtype: str) -> Encoding:
    # Of two markers of one class, the outer one counts.
    given = {type(item): item for item in parts.metadata if isinstance(item, ArrayMarker)}
    found = [encoding for encoding in ENCODINGS.values() if encoding.marker in given.values()]
    if len(found) > 1:
        raise Unstorable("it has two encodings", "keep one of Raw, SerializedTensor and Image")
    wider_than_a_feature = dtype in ("float64", "complex64", "complex128")
    return found[0] if found else ENCODINGS["raw" if wider_than_a_feature else "values"]


def encoded_image(parts: Unwrapped) -> b.ScalarBinding:
    sizes = sizes_in(shape) if (shape := parts.marker(Shape)) else None
    if shape and (shape.key is not None or shape.dims != sizes or len(shape.dims) not in (2, 3)):
        raise Unstorable(
            f"an EncodedImage cannot have {shape!r}",
            "use Shape(height, width) or Shape(height, width, channels), with no key or names",
        )

    def store(value: Any) -> bytes:
        image = value if isinstance(value, EncodedImage) else EncodedImage(value)
        if sizes is not None:
            markers.check_header(image._header, sizes)
        return bytes(image)

    limits = replace(constraints.lengths_in(parts.metadata), shape=sizes)
    # Lifting leaves the bytes alone, since validation makes the object.
    return b.ScalarBinding(nodes.Scalar(ImageBytes.name, limits), store=store)


def declared_type(parts: Unwrapped) -> Any:
    """The type without our markers, and without validators, which the model itself runs."""
    validators = pydantic.functional_validators.__name__
    kept = [item for item in parts.without(Marker).metadata if type(item).__module__ != validators]
    return annotated(Union[tuple(parts.options)], kept)  # noqa: UP007


def as_json(parts: Unwrapped, config: Config) -> JsonBinding:
    """Bind a value that has no other stored form as JSON."""
    refuse_unsafe_inside(parts)
    try:
        binding = JsonBinding(declared_type(parts), config, is_declared=False)
    except RecursionError:
        raise
    except Exception:  # A type's own hook may raise anything outside its class.
        raise _needs_via("pydantic has no JSON form for it", parts) from None
    if not binding.adapter.pydantic_complete:
        raise Formless("a type that it names is not defined", "define it at a module's top level")
    return binding


def refuse_unsafe_inside(parts: Unwrapped) -> None:
    entered = []

    def fields_of(declared: RecordClass) -> list[Any]:
        if declared.annotation is declared.cls and declared.cls in _SAFE_CLASSES:
            return []
        entered.append(declared)
        fields = declared.fields.values()
        return [info for info in fields if not (info.exclude or unwrap_field(info).marker(Skip))]

    for inner in types_within(parts, fields_of):
        refuse_unsafe(inner, in_json=True)
    if all(getattr(one.cls, "__pydantic_complete__", True) for one in entered):
        _SAFE_CLASSES.update(one.cls for one in entered if one.annotation is one.cls)


def refuse_unsafe(parts: Unwrapped, in_json: bool = False) -> None:
    """Raise Unstorable for a secret or an `ImportString`."""
    if is_subclass(cls := parts.origin, SECRETS):
        held = {pydantic.SecretStr: "str", pydantic.SecretBytes: "bytes"}.get(cls)
        held = held or _spelled(next(iter(get_args(parts.type)), str))
        cause, first = f"a {cls.__name__} would be stored in the clear", "if you mean that,"
        target = _spelled(parts.type)
        via = f"Via({held}, pack={cls.__name__}.get_secret_value, unpack={target})"
    elif parts.type is pydantic.ImportString or parts.marker(pydantic.ImportString):
        cause = "an ImportString would let a file import code"
        first, target = "list what it may hold in two dicts, and", "{path}"
        via = "Via(str, pack=NAMES.__getitem__, unpack=OBJECTS.__getitem__)"
    else:
        return
    if in_json:  # An override would not reach the type.
        raise Unstorable(cause, _INSIDE_JSON)
    raise Unstorable(cause, f"{first} annotate it with {via}", f"{target}: tr.{via}")


def serialized(parts: Unwrapped, config: Config, needs_instance: bool = False) -> b.Binding:
    """Bind any other type that pydantic knows by its serialized form, such as a URL by its text."""
    annotation = parts.type
    if name := getattr(annotation, "__forward_arg__", isinstance(annotation, str) and annotation):
        raise Formless(f"{name!r} is not defined", "define it, then call model_rebuild()")
    if parts.origin in (abc.Iterable, abc.Generator, abc.Iterator):
        raise Formless("writing it would use it up", "declare a list or a Sequence")
    # A class that pydantic does not know may get its form from validators and a serializer.
    whole = annotated(annotation, parts.without(Marker).metadata)
    for candidate, has_validators in ((declared_type(parts), False), (whole, True)):
        try:
            adapter = adapter_for(candidate, {**config, "arbitrary_types_allowed": has_validators})
            described = adapter.json_schema(mode="serialization")
        except RecursionError:
            raise
        except Exception:  # A type's own hook may raise anything outside its class.
            continue
        is_text = parts.marker(DECODES) is not None
        kinds = {str(option.get("type")) for option in described.get("anyOf", [described])}
        if is_text or kinds in ({"string"}, {"integer"}):
            element = "int" if kinds == {"integer"} and not is_text else "str"
            decodes = is_text or has_validators or (_takes_its_text(adapter) and not needs_instance)
            return SerializedBinding(element, candidate, adapter, decodes)
        if "None" not in kinds or "$ref" in described:
            return as_json(parts, config)
    if is_subclass(annotation, Message):
        pack = partial(annotation.SerializeToString, deterministic=True)
        via = Via(bytes, pack=pack, unpack=annotation.FromString)
        return custom.ViaBinding(via, annotation, b.ScalarBinding(nodes.Scalar("bytes")))
    raise _needs_via(f"{_spelled(annotation)} has no stored form", parts)


def _takes_its_text(adapter: pydantic.TypeAdapter[Any]) -> bool:
    """Whether a custom type surely validates its serialized form. It may refuse its instances."""
    top, _ = core_schemas.split(adapter.core_schema)
    is_one_function = top["type"] == "function-plain" and top["function"]["type"] == "no-info"
    return has_custom_serializer(top) if is_one_function else input_of(top) is not top


def _needs_via(cause: str, parts: Unwrapped) -> Formless:
    cls = parts.type
    wire = next((name for base, name in _LIKELY_WIRES if is_subclass(cls, base)), "str")
    remedy = "annotate it with the functions that convert it to a type that has one, as in "
    if len(parts.options) > 1:  # No ready-made function converts every member.
        return Formless(cause, remedy + "Via(Stored, pack=to_stored, unpack=from_stored)")
    via = f"Via({wire}, pack={wire}, unpack={_spelled(cls)})"
    if _spelled(cls) == "torch.Tensor":
        via = "Via(np.ndarray, pack=torch.Tensor.numpy, unpack=torch.from_numpy)"
    return Formless(cause, remedy + via, f"{_spelled(cls)}: tr.{via}")


def _spelled(annotation: Any) -> str:
    name = getattr(annotation, "__name__", repr(annotation))
    package = {"numpy": "np", "torch": "torch"}.get(getattr(annotation, "__module__", ""))
    name = f"{package}.{name}" if package else name
    arguments = get_args(annotation)
    return f"{name}[{', '.join(map(_spelled, arguments))}]" if arguments else str(name)


# Fields whose annotations do not say what they take.


def takes_only_json(declared: RecordClass, name: str, parts: Unwrapped) -> bool:
    """Whether a field's validator takes its JSON and breaks on its value, as `fromisoformat` does.

    A validator that only refuses the samples shows nothing, since it may take other values.
    """
    decorators = getattr(declared.cls, "__pydantic_decorators__", None)
    methods = [one.info for one in decorators.field_validators.values()] if decorators else []
    has_method = any(one.mode != "after" and name in one.fields for one in methods)
    with suppress(Exception):  # The user's code, given a value that it never expected.
        if samples := _samples_of(parts, has_method):
            field = FieldAdapter(declared, name, None)
            validate = field.validator.validate_python
            data = field.serializer.to_python(samples[0], mode="json", warnings=False)
            if data != samples[0] and all(_breaks(validate, sample) for sample in samples):
                return isinstance(validate(data), parts.origin)
    return False


def _samples_of(parts: Unwrapped, has_validator: bool = False) -> list[Any]:
    """Some values of a standard type, if a validator is the first to see them."""
    if not (has_validator or parts.marker(_VALIDATING_FIRST) or hasattr(parts.origin, HOOK)):
        items = get_args(parts.type) if parts.origin is list else ()
        return [[sample] for item in items for sample in _samples_of(unwrap(item))]
    if is_subclass(parts.origin, enum.Enum):
        return list(parts.origin)
    module, samples = parts.origin.__module__, []
    if module.partition(".")[0] in sys.stdlib_module_names or module == "pydantic.networks":
        validate = pydantic.TypeAdapter(parts.origin).validate_python
        for data in _SAMPLES:
            with suppress(ValueError):
                samples.append(validate(copy.copy(data)))
    return samples


def _breaks(validate: abc.Callable[[Any], Any], value: Any) -> bool:
    try:
        validate(value)
    except Exception as error:  # An enum has no values but its samples.
        return isinstance(error, TypeError | AttributeError) or isinstance(value, enum.Enum)
    return False


def has_hooked_times(parts: Unwrapped) -> bool:
    """Whether another package's marker replaces the core schema of a date or a time in it."""
    times = (one for one in types_within(parts) if one.origin in (date, datetime, time))
    hooks = (type(item) for one in times for item in one.metadata if hasattr(item, HOOK))
    return any(hook.__module__.partition(".")[0] not in OUR_PACKAGES for hook in hooks)
