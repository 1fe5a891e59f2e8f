"""`Array` and the sized numbers: ordinary types to a type checker, with a hook for pydantic."""

import enum
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np
from annotated_types import Len
from numpy.typing import NDArray
from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, core_schema

from typedrecord._types.annotations import dtype_of
from typedrecord._wire.numbers import to_array, to_float32, to_int64, to_uint64, widened

NON_FINITE = ("NaN", "Infinity", "-Infinity")
_JSON_KEYWORDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}


@dataclass(frozen=True)
class Sized:
    """A marker that names a number's element.

    `narrow` rounds the value, or checks its range, when the model is built.
    """

    element: str
    narrow: Callable[[Any], Any] | None = None

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        schema = handler(source)
        if self.narrow is None:
            return schema
        if source is int:
            schema = core_schema.no_info_before_validator_function(_exact_integer, schema)
        return core_schema.no_info_after_validator_function(self.narrow, schema)

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        # When a validator wraps the type, pydantic leaves `ge` and the like untranslated.
        return {_JSON_KEYWORDS.get(name, name): value for name, value in handler(schema).items()}

    def __repr__(self) -> str:
        return self.element


def _exact_integer(value: Any) -> Any:
    # Pydantic would take NumPy's and PyTorch's integers through float, and lose the last digits.
    if not isinstance(value, int):
        with suppress(TypeError):
            return operator.index(value)
    # It would also pass off any enum's value as an int, without looking at it.
    is_other_enum = isinstance(value, enum.Enum) and not isinstance(value.value, int)
    return value.value if is_other_enum else value


@dataclass(frozen=True)
class ArrayHook:
    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        dtype = dtype_of(source)
        convert = core_schema.json_or_python_schema(
            json_schema=core_schema.no_info_plain_validator_function(partial(_from_json, dtype)),
            python_schema=core_schema.no_info_plain_validator_function(partial(_validate, dtype)),
            serialization=core_schema.plain_serializer_function_ser_schema(
                _to_json, when_used="json"
            ),
        )
        # Pydantic can apply `strict` only to a lax-or-strict schema. Both modes are the same here,
        # because the conversion never changes a value.
        schema = core_schema.lax_or_strict_schema(
            convert, convert, metadata={"typedrecord_dtype": dtype}
        )
        # Pydantic applies `= Field(max_length=...)` before this hook, where we cannot see it. So
        # ask for a list's schema, and read the lengths from that.
        earlier = handler(list)
        lengths = {name: earlier[name] for name in ("min_length", "max_length") if name in earlier}
        if not lengths:
            return schema
        check = TypeAdapter(Annotated[Any, Len(**lengths)]).validate_python
        return core_schema.no_info_after_validator_function(
            check, schema, metadata={"typedrecord_lengths": lengths}
        )

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        own: Any = schema
        while "schema" in own:  # Past the validators that other markers wrapped around it.
            own = own["schema"]
        dtype = own.get("metadata", {}).get("typedrecord_dtype")
        number = {"anyOf": [{"type": "number"}, {"enum": list(NON_FINITE)}]}
        names = {"b": "boolean", "i": "integer", "u": "integer", "c": "string"}
        name = None if dtype is None else names.get(dtype.kind)
        return {"type": "array", "items": {"type": name} if name else number}

    def __repr__(self) -> str:
        return "Array"


def is_array_schema(schema: Mapping[str, Any]) -> bool:
    """Whether a node of a core schema is the one that converts a value to an `Array`."""
    return schema["type"] == "lax-or-strict" and "typedrecord_dtype" in schema.get("metadata", ())


def _validate(dtype: np.dtype[Any] | None, value: Any) -> NDArray[Any]:
    if type(value) is np.ndarray and value.dtype is dtype:
        return value
    # An Array with no dtype must still validate, so that the codec can report it together with the
    # model's other problems.
    return np.asarray(value) if dtype is None else to_array(value, dtype)


def _to_json(array: Any) -> Any:
    array = widened(np.asarray(array))
    if array.dtype.kind == "c":
        return array.astype(np.complex128).astype(str).tolist()
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    # Pydantic would write null, which cannot be read back.
    spelled = array.astype(object)
    masks = (np.isnan(array), array == np.inf, array == -np.inf)
    for mask, name in zip(masks, NON_FINITE, strict=True):
        spelled[mask] = name
    return spelled.tolist()


def _from_json(dtype: np.dtype[Any] | None, value: Any) -> NDArray[Any]:
    def parse(item: Any) -> Any:
        if isinstance(item, list):
            return [parse(inner) for inner in item]
        if isinstance(item, str) and dtype is not None and dtype.kind == "c":
            return complex(item)
        return float(item) if item in NON_FINITE else item

    return _validate(dtype, parse(value))


class _RoundsItsDefault(FieldInfo):  # type: ignore[misc]
    """Makes pydantic validate a Float32's default, and so round it.

    It is a subclass because pydantic warns of a `Field(validate_default=True)` inside a list.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"validate_default": True, **options})


CHECKS = (_exact_integer, _validate)  # The validators that this module gives to pydantic.

S = TypeVar("S", bound=np.generic)

Array: TypeAlias = Annotated[NDArray[S], ArrayHook()]
"""A NumPy array of one dtype, 1-D unless it has a `Shape`. Takes lists, tensors and images too."""

Float32: TypeAlias = Annotated[float, Sized("float32", to_float32), _RoundsItsDefault()]
"""A float that is rounded to float32 when the model is built, so that it reads back `==`."""

Float64: TypeAlias = Annotated[float, Sized("float64")]
"""A float that is stored exactly, as 8 little-endian bytes."""

Int64: TypeAlias = Annotated[int, Sized("int", to_int64)]
"""An int whose range is checked when the model is built. Takes NumPy integers exactly."""

UInt64: TypeAlias = Annotated[int, Sized("uint64", to_uint64)]
"""An int from 0 to 2**64 - 1, stored bit for bit as int64. Takes NumPy integers exactly."""
