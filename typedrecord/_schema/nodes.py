"""The nodes that a schema is made of, which stand between Python types and features.

They are pure data, and refer to none of the user's classes or functions, so they can be saved.

A node's value has a *plain* form, which the binding makes from a user's object and the codec turns
into features. It is a dict for a `Struct` or `Union`, a list for `Many` or `Fixed`, an ndarray for
a `Tensor`, None for an absent `Maybe`, and a bool, int, float, str or bytes for a `Scalar`.
A `Struct`'s dict has one more key, `EXTRA`, if the instance has extra fields: their JSON text.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal

import numpy as np

from typedrecord._types.elements import ELEMENTS, Element
from typedrecord._types.elements.element import NUMERIC
from typedrecord._types.encodings import ENCODINGS, Encoding
from typedrecord._types.markers import Key
from typedrecord._wire.examples.companions import Zoned

Shape = tuple[int | None, ...]
Bound = int | float | str | None
Container = Literal["list", "tuple", "set", "frozenset", "dict", "array"]

EXTRA = "_extra"  # No field's name starts with an underscore.
NO_EXTRAS = "{}"

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
)


@dataclass(frozen=True)
class Constraints:
    """A value's constraints, under pydantic's names.

    Bounds are plain values, such as microseconds for a datetime.
    """

    gt: Bound = None
    ge: Bound = None
    lt: Bound = None
    le: Bound = None
    multiple_of: Bound = None
    min_length: int | None = None
    max_length: int | None = None
    pattern: str | None = None
    allow_inf_nan: bool | None = None
    max_digits: int | None = None
    decimal_places: int | None = None
    strip_whitespace: bool | None = None
    to_lower: bool | None = None
    to_upper: bool | None = None
    shape: Shape | None = None  # Ours, not pydantic's: the `Shape` of an `EncodedImage`.

    def declared(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def arguments(self, element: Element | None = None) -> dict[str, Any]:
        """Return the constraints as pydantic takes them, with each bound as an object.

        That also makes the bounds comparable. `element` is needed only if there are bounds.
        """
        return {
            name: element.load_bound(value) if element and name in NUMERIC else value
            for name, value in self.declared().items()
        }


UNCONSTRAINED = Constraints()


@dataclass(frozen=True)
class Scalar:
    element: str
    constraints: Constraints = UNCONSTRAINED
    choices: tuple[Any, ...] | None = None

    @property
    def stored_as(self) -> Element:
        return ELEMENTS[self.element]


@dataclass(frozen=True)
class Fixed:
    """A tuple of `size` scalars of one type."""

    item: Scalar
    size: int


@dataclass(frozen=True)
class Tensor:
    """An array. `shape` has None for each axis that varies.

    If another field gives the length of such an axis, `names` has that field's name there, and None
    for the other axes. Otherwise it is empty.
    """

    dtype: str
    shape: Shape = (None,)
    encoding: str = "values"
    shape_key: str | None = None
    constraints: Constraints = UNCONSTRAINED
    names: tuple[str | None, ...] = ()

    @property
    def dims(self) -> tuple[int | str | None, ...]:
        """The dimensions as `Shape` takes them: a length, a field's name or None for each axis."""
        return tuple(name or dim for dim, name in zip_longest(self.shape, self.names))

    @property
    def stored_as(self) -> Encoding:
        return ENCODINGS[self.encoding]

    @property
    def is_feature(self) -> bool:
        """Whether the array is exactly a feature's values: flat, and of the wire's own dtype."""
        wire = not self.stored_as.in_bytes and self.dtype in ("int64", "float32")
        return wire and self.dims == (None,) and self.shape_key is None

    @property
    def stores_shape(self) -> bool:
        if self.stored_as.holds_shape:
            return False
        return self.shape_key is not None or self.dims.count(None) > 1


@dataclass(frozen=True)
class Many:
    """Any number of items.

    A dict's item is a `Struct` of `keys` and `values`. The container "array" is an array under
    `Steps()`, whose items are the slices along its first axis, which may have a `size_name`.
    """

    item: Node
    container: Container = "list"
    steps: bool = False
    constraints: Constraints = UNCONSTRAINED
    size_name: str | None = None

    @property
    def size(self) -> int | None:
        """The length of an array's first axis, if that is fixed."""
        low, high = self.constraints.min_length, self.constraints.max_length
        return low if self.container == "array" and low == high else None


@dataclass(frozen=True)
class Maybe:
    item: Node


@dataclass(frozen=True)
class Field:
    """A model's field.

    `default` is a plain value's JSON text, from `freeze`, because text can be compared and hashed.
    `computed` marks a default that only the user's code can give, such as `uuid4`.

    An `excluded` field is never written, and is read where an earlier release stored it. Its
    default may be a secret, so only the class knows it. `join`, `row_lengths` and `aliases`
    are its `Key`'s.
    """

    name: str
    key: str
    type: Node
    default: str | None = None
    computed: bool = False
    excluded: bool = False
    join: str | None = None
    row_lengths: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    # A computed default that is None at present. It is not saved.
    gives_none: bool = dataclasses.field(default=False, compare=False)

    @property
    def marker(self) -> Key:
        return Key(
            self.key, join=self.join, row_lengths=self.row_lengths, aliases=self.aliases or None
        )

    @property
    def has_default(self) -> bool:
        return self.computed or self.excluded or self.default is not None

    @property
    def may_be_missing(self) -> bool:
        return self.has_default or isinstance(self.type, Maybe)


@dataclass(frozen=True)
class Struct:
    name: str
    fields: tuple[Field, ...]
    keeps_extras: bool = False  # Whether it has extra="allow".
    hides_input: bool = False  # Whether it has hide_input_in_errors=True.
    # Whether a schema's JSON is older than companions, so that its records have none.
    predates_companions: bool = dataclasses.field(default=False, compare=False)

    def field(self, name: str) -> Field:
        return next(field for field in self.fields if field.name == name)


@dataclass(frozen=True)
class Union:
    """One of several structs, told apart by the choices of the field that each calls `tag`."""

    tag: str
    members: tuple[Struct, ...]

    def __hash__(self) -> int:
        # Of the names alone, since each union around this one would hash all of it again.
        return hash(tuple(field.name for member in self.members for field in member.fields))

    def tags_of(self, member: Struct) -> tuple[Any, ...]:
        node = member.field(self.tag).type
        return (node.choices or ()) if isinstance(node, Scalar) else ()

    def member_for(self, tag: Any) -> Struct:
        return next(member for member in self.members if tag in self.tags_of(member))


Leaf = Scalar | Fixed | Tensor
Node = Scalar | Fixed | Tensor | Many | Maybe | Struct | Union


def names_among(dims: Iterable[int | str | None]) -> tuple[str | None, ...]:
    """A `Tensor`'s `names`, given its dimensions as `Shape` takes them."""
    names = tuple(dim if isinstance(dim, str) else None for dim in dims)
    return names if any(names) else ()


def box(item: Node) -> Struct:
    """Return a model with this one value, for a key that may be missing and may also be None.

    The optional around the box says whether the key is there. The value adds nothing to the key, so
    other programs see an ordinary optional feature. An optional model with no required field is the
    exception, since it and the box would each need the one `_present`.
    """
    has_witness = isinstance(item, Maybe) and not always_stored(item.item)
    return Struct("Given", (Field("value", "value" if has_witness else "", item),))


def in_box(node: Node) -> Node | None:
    """Return the value's node if this is an optional `box`, and otherwise None."""
    match node:
        case Maybe(Struct(fields=(Field(type=item),)) as struct) if struct == box(item):
            return item
    return None


def always_stored(node: Node) -> bool:
    """Whether every value leaves a feature with a kind, or a feature list."""
    if isinstance(node, Struct):
        return any(always_stored(field.type) for field in node.fields if not field.excluded)
    return not isinstance(node, Maybe)


def as_written(root: Struct) -> Struct:
    """Return the schema without its excluded fields, and without the models that have no others."""
    written = ((field, _written(field.type)) for field in root.fields if not field.excluded)
    return replace(root, fields=tuple(replace(f, type=node) for f, node in written if node))


def _written(node: Node) -> Node | None:
    match node:
        case Struct():
            return struct if (struct := as_written(node)).fields else None
        case Union():
            return replace(node, members=tuple(map(as_written, node.members)))
        case Many() | Maybe():
            return replace(node, item=item) if (item := _written(node.item)) else None
    return node


def nodes_in(root: Node) -> Iterator[tuple[Node, int]]:
    """Each node in order, with the number of models and lists that it is in."""
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        yield node, depth
        inside: Sequence[Node] = ()
        match node:
            case Fixed() | Many() | Maybe():
                inside = [node.item]
            case Struct():
                inside = [field.type for field in node.fields]
            case Union():
                inside = node.members
        pending += [(item, depth + isinstance(node, Many | Struct)) for item in reversed(inside)]


def holds_extras(root: Node) -> bool:
    return any(isinstance(node, Struct) and node.keeps_extras for node, _ in nodes_in(root))


def leaves_in(root: Node) -> Iterator[Scalar | Tensor]:
    return (node for node, _ in nodes_in(root) if isinstance(node, Scalar | Tensor))


def to_json_value(plain: Any) -> Any:
    """What strict JSON lacks goes under a `$` key, which no field can have."""
    match plain:
        case dict():
            return {name: to_json_value(value) for name, value in plain.items()}
        case list() | tuple():
            return [to_json_value(item) for item in plain]
        case bytes():
            return {"$bytes": base64.b64encode(plain).decode()}
        case Zoned():
            return {"$time": int(plain), "zone": plain.zone}
        case float() if not math.isfinite(plain):
            return {"$float": str(plain)}
        case np.ndarray():
            data = plain.astype(plain.dtype.newbyteorder("<")).tobytes()
            return {"$array": to_json_value(data), "dtype": plain.dtype.name, "shape": plain.shape}
    return plain


def from_json_value(value: Any) -> Any:
    match value:
        case {"$bytes": text}:
            return base64.b64decode(text, validate=True)
        case {"$float": text}:
            return float(text)
        case {"$time": count, "zone": zone}:
            return Zoned(count, zone)
        case {"$array": data, "dtype": dtype, "shape": shape}:
            flat = np.frombuffer(from_json_value(data), np.dtype(dtype).newbyteorder("<"))
            return flat.astype(dtype).reshape(shape)
        case dict():
            return {name: from_json_value(item) for name, item in value.items()}
        case list():
            return [from_json_value(item) for item in value]
    return value


def freeze(plain: Any) -> str:
    return json.dumps(to_json_value(plain))


def thaw(text: str) -> Any:
    return from_json_value(json.loads(text))
