"""A *route* tells the kernel how to go between a user's object and its cells, in one pass.

It is a tree of *converters*, one for each part of the record. Like the rest of the kernel it
reports no errors: on anything unusual, or if a function of its raises, the careful way takes over.

In reading, a route gives the input that pydantic validates. If it `can_finish`, validating would
only test the route's own bounds and make the models, and the kernel does that as well.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from typedrecord._wire.examples.slots import Absent

Convert = Callable[[Any], Any]


@dataclass(frozen=True, kw_only=True)
class Converter:
    kind: ClassVar[int]  # Its class's number in the kernel.
    check: Callable[[Any], bool] | None = None  # An object that fails it is not written.


@dataclass(frozen=True, kw_only=True)
class Bounded(Converter):
    """`low` and `high` are inclusive."""

    measure: Literal["nothing", "int", "float", "length"] = "nothing"
    low: float = 0
    high: float = 0


@dataclass(frozen=True, kw_only=True)
class Value(Bounded):
    """One value of a slot: the cell itself, a cell's only item, or the next item of a cell.

    An object of exactly the type `exact` is its own wire value, or has one in `table`. Any other
    goes through `lower`, the bounds, and then `to_wire`. With `is_final`, what is loaded is the
    very object that validation would leave in the record.
    """

    kind = 0
    slot: int
    place: Literal["cell", "only", "next"] = "cell"
    exact: type | None
    table: Mapping[Any, Any] | None = None
    lower: Convert
    to_wire: Convert | None = None
    load: Convert | None = None
    is_final: bool = True


@dataclass(frozen=True, kw_only=True)
class Items(Bounded):
    """A list or a tuple.

    The outermost list has `slots`, whose cells its items fill. Its length is that of the cell in
    `counter`, over `width`. One inside it keeps its length in `lengths`, or has a fixed one.
    With `is_cell`, the list is its slot's cell as it stands.
    """

    kind = 1
    container: type
    item: Converter
    is_cell: bool = False
    slots: Sequence[int] = ()
    counter: int = -1
    width: int = 1
    lengths: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class ValueOrAbsent(Converter):
    """A value, or the object `absent`. That is `gaps` in `slots`, or in a list a 0 in `lengths`."""

    kind = 2
    absent: Any
    item: Converter
    slots: Sequence[int]
    gaps: Sequence[Absent]
    lengths: Sequence[int]


@dataclass(frozen=True, kw_only=True)
class Fields(Converter):
    """A class's fields. A pydantic model of one of `models` is read without calling `values_of`.

    A field takes its default if it has slots in `defaulted` and all of those are missing.
    `made` is the pydantic model, if an instance needs nothing but its fields' values, and
    `defaults` then has the function that gives each field's default.
    """

    kind = 3
    names: Sequence[str]
    parts: Sequence[Converter]
    defaulted: Sequence[Sequence[int]]
    models: tuple[type, ...]
    values_of: Convert
    as_input: Convert | None
    made: type | None
    defaults: Sequence[Callable[[], Any] | None]


@dataclass(frozen=True, kw_only=True)
class InPython(Converter):
    """A field that Python converts. `write` gives its cells, and None means that it is one.

    `read` is given all the cells, and returns `MISSING` if the field takes its default.
    """

    kind = 4
    slots: Sequence[int]
    write: Callable[[Any], Sequence[Any]] | None
    read: Callable[[list[Any]], Any]


def can_finish(converter: Converter) -> bool:
    """Whether the route leaves nothing for pydantic to do."""
    match converter:
        case Value(check=None):
            return converter.is_final
        case Items(check=None) | ValueOrAbsent(check=None):
            return can_finish(converter.item)
        case Fields(check=None) if converter.made is not None:
            fields = zip(converter.parts, converter.defaulted, converter.defaults, strict=True)
            return all(can_finish(inner) and (make or not slots) for inner, slots, make in fields)
    return False
