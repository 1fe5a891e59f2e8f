"""`Element`: everything that the package knows about one scalar type."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from typedrecord._faults import Fault, unexpected
from typedrecord._wire.examples.slots import Kind

Convert = Callable[[Any], Any]
# Takes one bool for each value of a column, and raises for the values that are False.
Require = Callable[[NDArray[np.bool_]], None]
# How a table's cell is read. Only a "word" goes through `Element.parse`.
Notation = Literal["whole", "number", "truth", "text", "word", "bytes", "json"]

BOUNDS = ("gt", "ge", "lt", "le")
LENGTHS = ("min_length", "max_length")
TEXT_CHANGES = ("strip_whitespace", "to_lower", "to_upper")
NUMERIC = (*BOUNDS, "multiple_of")


class Element:
    """One scalar type: how it is checked, stored and shown in a table.

    A value has three forms: the user's *object*; a *plain* bool, int, float, str or bytes; and a
    *wire* value of the feature's kind. For a Float64 these are a float, that float, and its 8
    bytes.

    A subclass must give `store`, and the attributes that have no default. The other methods'
    defaults take one value at a time, so leaving one alone may be slow but is never wrong. A
    conversion raises Fault or ValueError for a value that it cannot take.
    """

    name: str  # Schemas store it, so it never changes.
    python_type: type  # The class of the user's objects.
    kind: Kind
    dtype: str  # The dtype of its column in a batch.

    constraints: tuple[str, ...] = ()  # Which of pydantic's constraints a schema keeps for it.
    text = False  # Whether its plain value is a str, which the wire holds as UTF-8.
    width: int | None = None  # The bytes in each wire value, if that is fixed.
    span: tuple[int, int] | None = None  # For a whole number, the range of its plain values.
    exact = False  # Whether a float is refused where float32 would round it.
    has_companion = False  # Whether a second feature keeps the digits or zones that its own cannot.
    as_is = False  # Whether an object of exactly `python_type` is already a valid wire value.
    allows_inf_nan = True  # Pydantic's default for the type.
    has_zone = False  # Whether its objects can have a time zone.
    needs_zone = False  # Whether they must have one.
    is_cast = False  # Whether `from_wire` only casts to `dtype`, so that a framework can do it.
    is_opaque = False  # Whether a framework takes it as stored, since a tensor has no such type.
    pattern: str | None = None  # What its text must match, in RE2, for checks outside Python.
    holds_array = False  # Whether its bytes describe an array that an encoding could decode.
    synonyms: tuple[Any, ...] = ()  # Other annotations that it stores.
    notation: Notation = "word"
    arrow: tuple[str, ...] = ()  # A PyArrow function and its arguments, if the dtype is not enough.

    @property
    def annotation(self) -> Any:
        """The annotation that a model declares for it, when the model is rebuilt from a schema."""
        return self.python_type

    @property
    def meaning(self) -> str:
        """A name that two elements share if each can read the other's values, as floats can."""
        return self.name

    @property
    def example(self) -> str:
        """What a table's cell should have held, for a message."""
        return f"a {self.python_type.__name__}"

    def stores(self, annotation: Any) -> bool:
        return any(annotation is one for one in (self.annotation, *self.synonyms))

    def overrides(self, method: str) -> Convert | None:
        """Return the conversion of this name, or None if it is the default, which changes nothing.

        A loop over many values can then skip the call.
        """
        inherited = getattr(type(self), method) is getattr(Element, method)
        return None if inherited else getattr(self, method)

    # One value.

    def store(self, value: Any) -> Any:
        """Check the user's object, and return its plain value."""
        raise NotImplementedError

    def load(self, plain: Any) -> Any:
        return plain

    def to_wire(self, plain: Any) -> Any:
        return plain

    def from_wire(self, value: Any) -> Any:
        return value

    def store_bound(self, bound: Any) -> Any:
        """A bound as a schema keeps it, or None if it lies beyond all that can be stored."""
        try:
            return self.store(self._adapter.validate_python(bound))
        except (Fault, ValueError):
            return None

    def load_bound(self, plain: Any) -> Any:
        return self.load(plain)

    # A column.

    @property
    def plain_dtype(self) -> np.dtype[Any]:
        """The dtype of a column of plain values. It is int64 for times, which are still counts."""
        return np.dtype(np.int64 if np.dtype(self.dtype).kind in "mM" else self.dtype)

    def column_from_wire(self, values: Any, require: Require) -> Any:
        """Return the plain values of a column of wire values.

        If the element has a `width`, `values` is one array of all their bytes.
        """
        if (convert := self.overrides("from_wire")) is None:
            return values
        items = [*map(bytes, values.reshape(-1, self.width))] if self.width else values.tolist()
        return convert_each(convert, items, self.plain_dtype, require)

    def column_to_wire(self, values: Any) -> Any:
        """The reverse of `column_from_wire`, for values that have been checked."""
        if (convert := self.overrides("to_wire")) is None:
            return values
        items = list(map(convert, values.tolist()))
        if self.width:
            return np.frombuffer(b"".join(items), np.uint8)
        return np.array(items, {"int64": np.int64, "float": np.float32, "bytes": object}[self.kind])

    def check_column(self, values: Any, limits: Mapping[str, Any], require: Require) -> None:
        """Check that plain values can be loaded, and that they are within the field's `limits`.

        Only numbers and times are given bounds, and only strings lengths.
        """
        convert_each(self.load, values.tolist(), object, require)

    # As text.

    def spell(self, plain: Any) -> Any:
        """Return a plain value as the JSON value that a table shows for it."""
        if self.text or not self.overrides("load"):
            return plain
        return self._adapter.dump_python(self.load(plain), mode="json")

    def parse(self, word: str) -> Any:
        """Return the plain value of a table's cell. This is the reverse of `spell`."""
        return word if self.text else self.store(self._adapter.validate_strings(word))

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.python_type)


def instance(value: Any, accepted: Any, name: str) -> Any:
    if not isinstance(value, accepted):
        raise unexpected(name, value)
    return value


def convert_each(convert: Convert, items: list[Any], dtype: Any, require: Require) -> Any:
    """The converted items as an array, once `require` has been told which of them failed."""
    results, fine = np.zeros(len(items), dtype), np.ones(len(items), bool)
    for index, item in enumerate(items):
        try:
            results[index] = convert(item)
        except (ValueError, ArithmeticError, Fault):
            fine[index] = False
    require(fine)
    return results
