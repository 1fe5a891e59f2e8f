"""A *route* tells the kernel how to go between a user's object and its cells, in one pass.

It is a tree of *converters*, one for each part of the record. Like the rest of the kernel it
reports no errors: on anything unusual, or if a function of its raises, the careful way takes over.

In reading, a route gives the input that pydantic validates. If it `can_finish`, validating would
only test the route's own bounds and make the models, and the kernel does that as well.

Inside a list, each list, optional and member's field is a *level*, which has a row length for each
item that reaches it. Every column under a level stores a copy, and the first copy's slot names it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Convert = Callable[[Any], Any]


class Converter:
    """The kernel has a class of the same name for each kind."""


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

    slot: int
    place: Literal["cell", "only", "next"] = "cell"
    exact: type | None
    table: Mapping[Any, Any] | None = None
    lower: Convert
    to_wire: Convert | None = None
    load: Convert | None = None
    counts_time: bool = False  # Whether a time in UTC is stored as its microseconds.
    dump_json: Convert | None = None  # In place of `lower`, for what has only JSON's own types.
    is_final: bool = True


@dataclass(frozen=True, kw_only=True)
class Outline:
    """The features of a list's items, or of one field of those, in all members of a union.

    Past its `member` and its `levels` are `fields`, or else one column, with `width` values for
    each item. It is left out unless it `is_kept`, or an instance has rows in the level at `blank`.
    The other attributes are those of a `Child` and a `Group` of the laid-out tree.
    """

    slots: range
    member: int | None = None
    levels: Sequence[int] = ()
    blank: int | None = None
    is_kept: bool = True
    is_needed: bool = False  # Whether it is a fault to lack it, even with no instance.
    must_show: bool = True
    fields: Sequence[Outline] = ()
    anchor: int = 0
    width: int = 1


@dataclass(frozen=True, kw_only=True)
class Items(Bounded):
    """A list, a tuple or a dict.

    The outermost has an `outline`, and one inside it is a `level`, or has a fixed length. With
    `is_cell`, the list is its slot's cell as it stands.
    """

    container: type
    item: Converter
    is_cell: bool = False
    are_steps: bool = False  # Only with `is_cell`.
    outline: Outline | None = None
    level: int | None = None


@dataclass(frozen=True, kw_only=True)
class Entry(Converter):
    """An item of a dict. `slot` has the keys."""

    key: Converter
    value: Converter
    slot: int


@dataclass(frozen=True, kw_only=True)
class ValueOrAbsent(Converter):
    """A value, or the object `absent`, which is `read_as` another.

    In a list that is an empty row of its `level`. Elsewhere its `slots` are missing, but for the
    `marked` ones, which have no kind.
    """

    absent: Any
    read_as: Any
    item: Converter
    slots: range
    level: int | None
    marked: Sequence[int]
    witness: int | None


@dataclass(frozen=True, kw_only=True)
class Field:
    """If it `is_defaulted`, it takes its default when all its slots are missing."""

    name: str
    value: Converter
    slots: range
    level: int | None = None  # If it is a member's.
    is_written: bool = True
    is_defaulted: bool = False
    make_default: Callable[[], Any] | None = None


@dataclass(frozen=True, kw_only=True)
class ExtraFields:
    """`slot` has a text for each instance. Without `store` and `load`, none may have any."""

    slot: int | None = None
    of: Convert | None = None
    store: Convert | None = None
    load: Convert | None = None
    as_input: Callable[[Any, Any], Any] | None = None  # Given the values and the extra fields.


@dataclass(frozen=True, kw_only=True)
class Fields(Converter):
    """A class. A pydantic model of one of `models` is read without calling `values_of`.

    `made` is the pydantic model, if an instance needs nothing but its values.
    """

    fields: Sequence[Field]
    values_of: Convert
    as_input: Convert | None
    models: tuple[type, ...] = ()
    made: type | None = None
    extras: ExtraFields = ExtraFields()
    is_doubted: bool = False  # As for `Asking`.


class Member(NamedTuple):
    fields: Fields
    tags: Sequence[Any]  # As the wire has them.
    keys: Sequence[Any]  # Its objects' classes, and what `key_of` gives for any others.


@dataclass(frozen=True, kw_only=True)
class OneOf(Converter):
    """A union of classes, whose tag is in `slot`."""

    slot: int
    in_list: bool
    members: Sequence[Member]
    key_of: Convert


@dataclass(frozen=True, kw_only=True)
class Asking(Converter):
    """A part that only pydantic can check. With no `check` of its own, the record is *doubted*."""

    item: Converter
    check: Callable[[Any], bool] | None
    is_called: bool = False  # Whether that is only to call validators, which can follow finishing.


@dataclass(frozen=True, kw_only=True)
class InPython(Converter):
    """A field that Python converts. `write` gives its cells, and None means that it is one.

    `read` is given all the cells, and returns `MISSING` if the field takes its default.
    """

    slots: range
    write: Callable[[Any], Sequence[Any]] | None
    read: Callable[[list[Any]], Any]


def can_finish(converter: Converter, in_list: bool = False) -> bool:
    """Whether the route leaves nothing for pydantic to do. In a list, defaults are seldom taken."""
    match converter:
        case Value():
            return converter.is_final
        case Items() | ValueOrAbsent():
            return can_finish(converter.item, in_list or isinstance(converter, Items))
        case Asking(is_called=True):
            return can_finish(converter.item, in_list)
        case Entry():
            return can_finish(converter.key, in_list) and can_finish(converter.value, in_list)
        case OneOf():
            return all(can_finish(member.fields, in_list) for member in converter.members)
        case Fields() if converter.made is not None:
            return all(
                can_finish(one.value, in_list)
                and (in_list or one.make_default or not one.is_defaulted)
                for one in converter.fields
            )
    return False
