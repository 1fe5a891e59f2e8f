"""The binding: the classes and functions that go between a user's objects and plain values.

`lower` checks an object and makes it plain. `lift` makes a plain value into input for pydantic,
of the exact type that strict mode wants. Both raise `Fault` or `ValueError`, at the first
fault unless they are given a `Collector`.
"""

import enum
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from typedrecord._faults import HOLE, Entry, Fault, Path, Step, brief, each, unexpected
from typedrecord._schema import nodes
from typedrecord._types.elements import ELEMENTS
from typedrecord._types.elements.element import Convert
from typedrecord._types.markers import check_shape
from typedrecord._wire.examples.companions import Zoned
from typedrecord._wire.numbers import to_float32

Location = Sequence[str | int]


class Binding:
    node: nodes.Node
    lower: Convert
    lift: Convert = staticmethod(lambda plain: plain)
    parts: Sequence["Binding"] = ()  # The bindings directly inside it.
    hides_input = False  # Whether it is JSON that may hold a class with hide_input_in_errors.
    lifts = True  # False where `lift` changes nothing, so that callers can skip it.
    as_is = False  # True if an object of exactly the declared type can go to the wire unchanged.
    needs_lax = False  # True if strict mode would refuse what `lift` gives.
    reads_back = True  # False if `lower` need not check that the value would come back.
    # Each plain value's object, if there are only a few, all of one type. The kernel looks them up.
    held_options: Mapping[Any, Any] = {}

    def trace(self, location: Location) -> Path:
        """Translate the location in one of pydantic's errors into a path of fields and indices."""
        return []


class Collector(Protocol):
    def attempt(self, convert: Callable[..., Any], value: Any, *steps: Step) -> Any:
        """Call a part's `lower` or `lift`. If the value is bad, list why, and return `HOLE`."""


class Composite(Binding):
    """A binding whose parts can fail one by one. Given `found`, it goes on past those that do."""

    def lower(self, value: Any, found: Collector | None = None) -> Any:
        raise NotImplementedError

    def lift(self, plain: Any, found: Collector | None = None) -> Any:
        raise NotImplementedError

    def trace(self, location: Location) -> Path:
        return self.parts[0].trace(location)  # For what only wraps a value, and adds no step.


def bindings_in(binding: Binding) -> Iterator[Binding]:
    yield binding
    for part in binding.parts:
        yield from bindings_in(part)


class ScalarBinding(Binding):
    """`store` stands in for the element's own, where a field checks or rounds more than that."""

    node: nodes.Scalar

    def __init__(
        self, node: nodes.Scalar, load: Convert | None = None, store: Convert | None = None
    ) -> None:
        element = node.stored_as
        self.node, self.lower, self.lift = node, store or element.store, load or self.lift
        self.lifts = load is not None
        self.as_is = element.as_is and store is None
        self.held_options = {False: False, True: True} if element.python_type is bool else {}


def store_rounded(value: Any) -> float:
    """For a `Float32` that the model may not have rounded, as when an override asks for it."""
    return to_float32(value if type(value) is float else ELEMENTS["float"].store(value))


def store_member(store: Convert, load: Convert, holds_values: bool, value: Any) -> Any:
    """For an Enum, a Literal or a path. A field `holds_values` under `use_enum_values`."""
    plain = store(value.value if isinstance(value, enum.Enum) else value)
    option = load(plain)
    if (read_back := plain if holds_values else option) != value:
        raise Fault(f"{brief(value)} would read back as {read_back!r}: give the field that value")
    return plain


class ChoiceBinding(Binding):
    """An Enum or a Literal. `options` maps each stored value to its object."""

    node: nodes.Scalar

    def __init__(self, node: nodes.Scalar, options: Mapping[Any, Any], holds_values: bool) -> None:
        self.node, self.options, self._holds_values = node, options, holds_values
        self._store = node.stored_as.store
        if len(set(map(type, options.values()))) == 1 and not holds_values:
            self.held_options = options

    def lower(self, value: Any) -> Any:
        return store_member(self._store, self.lift, self._holds_values, value)

    def lift(self, plain: Any) -> Any:
        if plain not in self.options:
            is_enum = all(isinstance(option, enum.Enum) for option in self.options.values())
            cause = f"{brief(plain)} is not one of {brief(list(self.options))}"
            raise Fault(cause, rule="enum" if is_enum else "literal_error", input=plain)
        return self.options[plain]


class NamesBinding(ChoiceBinding):
    """An Enum that is stored by its members' names."""

    def lower(self, value: Any) -> Any:
        for name, member in self.options.items():
            if member.value == value if self._holds_values else member is value:
                return name
        raise unexpected(f"one of {brief(list(self.options.values()))}", value)


class TensorBinding(Binding):
    node: nodes.Tensor
    lifts = False

    def __init__(self, node: nodes.Tensor) -> None:
        self.node = self.array = node
        self.as_is = node.is_feature
        self._dtype = np.dtype(node.dtype)

    def lower(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
            raise unexpected(f"an array of {self._dtype}", value)
        if value.dtype != self._dtype:
            raise Fault(f"expected an array of {self._dtype}, got one of {value.dtype}")
        if value.shape != self.node.shape:
            check_shape(value.shape, self.node.shape)
        return np.asarray(value)


class NoSteps(list[Any]):
    """The plain form of an array with no steps, whose named axes still have their lengths."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape


class ArrayStepsBinding(Binding):
    """An array whose first axis is the steps."""

    node: nodes.Many

    def __init__(self, node: nodes.Many, whole: TensorBinding) -> None:
        self.node, self.array, self._whole = node, whole.node, whole
        self._empty = (0, *(dim or 0 for dim in whole.node.shape[1:]))

    def lower(self, value: Any) -> Any:
        array = self._whole.lower(value)
        if len(array) == 0 and any(self.array.names[1:]):
            return NoSteps(array.shape)
        if len(array) == 0 and array.shape != self._empty:
            raise Fault(f"with no steps, shape {array.shape} would read back as {self._empty}")
        return [array[step, ...] for step in range(len(array))]

    def lift(self, plain: Any) -> Any:
        if len(shapes := {step.shape for step in plain}) > 1:
            raise Fault(f"the steps have different shapes: {brief(sorted(shapes))}")
        empty = plain.shape if isinstance(plain, NoSteps) else self._empty
        return np.array(plain) if plain else np.zeros(empty, self.array.dtype)


def plain_order(plain: Any) -> Any:
    """A sort key for plain values that puts NaN last, and makes every NaN equal."""
    if isinstance(plain, Zoned):
        return 0, int(plain), plain.zone
    return (1, 0) if plain != plain else (0, plain)


def _check_distinct(plain: list[Any], noun: str) -> None:
    if len(set(map(plain_order, plain))) != len(plain):
        raise Fault(f"two {noun} are the same when stored: {brief(plain)}")


class CollectionBinding(Composite):
    """A list, tuple, deque or set."""

    node: nodes.Many | nodes.Fixed

    def __init__(self, node: nodes.Many | nodes.Fixed, container: type, item: Binding) -> None:
        self.node, self.container, self.item = node, container, item
        self.parts = [item]
        self.lifts = container is not list or item.lifts
        self.as_is = container is list and item.as_is
        self.needs_lax = container is deque
        self._unordered = container in (set, frozenset)

    def lower(self, value: Any, found: Collector | None = None) -> Any:
        accepted: Any = (set, frozenset) if self._unordered else self.container
        if not isinstance(value, accepted):
            raise unexpected(f"a {self.container.__name__}", value)
        plain = _each(self.item.lower, value, found)
        if isinstance(self.node, nodes.Fixed) and len(plain) != self.node.size:
            raise Fault(f"expected {self.node.size} items, got {len(plain)}")
        if self._unordered and not (found and _has_hole(plain)):
            plain.sort(key=plain_order)
            _check_distinct(plain, "items")
        return plain

    def lift(self, plain: Any, found: Collector | None = None) -> Any:
        if self._unordered:  # A set keeps one of each repeated item, but would keep every NaN.
            plain = {plain_order(item): item for item in plain}.values()
        items = _each(self.item.lift, plain, found) if found or self.item.lifts else plain
        return self.container(items)

    def trace(self, location: Location) -> Path:
        if not location or not isinstance(location[0], int):
            return []
        return [location[0], *self.item.trace(location[1:])]


class DictBinding(Composite):
    node: nodes.Many

    def __init__(self, node: nodes.Many, keys: Binding, values: Binding, declared: type) -> None:
        self.node, self.keys, self.values = node, keys, values
        self.parts = [keys, values]
        self.has_factory = declared is defaultdict
        self.needs_lax = declared.__module__ == "collections"

    def lower(self, value: Any, found: Collector | None = None) -> Any:
        if not isinstance(value, Mapping):
            raise unexpected("a dict", value)
        keys = _each(self.keys.lower, value, found)
        values = _each(self.values.lower, value.values(), found, list(value))
        _check_distinct(keys, "keys")
        return [{"keys": key, "values": item} for key, item in zip(keys, values, strict=True)]

    def lift(self, plain: Any, found: Collector | None = None) -> Any:
        if found:  # A table's entry may be bad as a whole.
            plain = [{"keys": e, "values": HOLE} if isinstance(e, Fault) else e for e in plain]
        keys = _each(self.keys.lift, (entry["keys"] for entry in plain), found)
        values = _each(self.values.lift, (entry["values"] for entry in plain), found, keys)
        if found and _has_hole(keys):
            return HOLE
        result = dict(zip(keys, values, strict=True))
        if len(result) != len(keys):
            raise Fault(f"a key is repeated in {brief(keys)}")
        return result

    def trace(self, location: Location) -> Path:
        return [Entry(location[0]), *self.values.trace(location[1:])] if location else []


def _each(convert: Convert, values: Any, found: Collector | None, keys: Any = None) -> list[Any]:
    """Convert the items of a list, or the values that a dict has under these `keys`."""
    if found:
        return [found.attempt(convert, one, _step(at, keys)) for at, one in enumerate(values)]
    try:
        return each(convert, values)
    except Fault as fault:
        fault.path[0] = _step(fault.index, keys)
        raise


def _step(index: int, keys: Any) -> Step:
    return index if keys is None or keys[index] is HOLE else Entry(keys[index])


def _has_hole(items: list[Any]) -> bool:
    return any(item is HOLE for item in items)


class MaybeBinding(Composite):
    """`absent` is the object that is stored as None."""

    node: nodes.Maybe

    def __init__(self, item: Binding, absent: object = None) -> None:
        self.node, self.item, self.absent = nodes.Maybe(item.node), item, absent
        self.parts = [item]
        self.lifts = item.lifts or absent is not None

    def lower(self, value: Any, found: Collector | None = None) -> Any:
        if value is self.absent:
            return None
        return found.attempt(self.item.lower, value) if found else self.item.lower(value)

    def lift(self, plain: Any, found: Collector | None = None) -> Any:
        if plain is None:
            return self.absent
        return found.attempt(self.item.lift, plain) if found else self.item.lift(plain)
