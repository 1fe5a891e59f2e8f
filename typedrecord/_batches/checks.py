"""How batches check each part of a model, so that they agree with its records.

There are four ways, and `CheckPlan` gives each part the quickest that is exact:

1. Bounds, lengths and choices are tested on whole columns.
2. Any other check of a scalar, such as a pattern, goes through pydantic value by value.
3. A field that runs the user's code anywhere inside it is validated by itself, record by record.
4. If that code can see other fields, as a model's validator can, the whole record is validated.

The first two are made here, in the `Scope` of a walk that reads or writes. They may be repeated, on
any thread, and may *doubt* a valid value, whose record is then looked at on its own. The others are
done once, in the records' order, by the thread that asked. TensorFlow can do only the first.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.columns import Counts, Mask, offsets_of, sums_of
from typedrecord._batches.tables import Trail
from typedrecord._faults import Fault
from typedrecord._models import binding as b
from typedrecord._models.checks import FieldChecks, lifts_with_user_code, takes_any_json
from typedrecord._models.core_schemas import nodes_in
from typedrecord._models.custom import JsonBinding, without_reading_back
from typedrecord._models.structs import BoxedBinding, StructBinding, UnionBinding
from typedrecord._records.model import ModelCodec
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column, Group, Member, OptionalValue, Repeated, Subtree
from typedrecord._types.elements.element import BOUNDS, LENGTHS, Element, Require, convert_each
from typedrecord._types.elements.numbers import Ordered
from typedrecord._types.elements.times import Datetime
from typedrecord._wire.examples.companions import UTC_ZONE
from typedrecord._wire.numbers import all_between, greatest

SETS = ("set", "frozenset")
# The keys of a core schema that constrain nothing.
_TYPE_KEYS = {"type", "cls", "strict", "lax_schema", "strict_schema", "metadata", "serialization"}
_DAY = 24 * 3600 * 10**6  # In microseconds. No zone's offset is as large.


class ValueCheck:
    """Takes one plain value through its binding, and through pydantic unless that is idle."""

    def __init__(self, binding: b.Binding, asked: FieldChecks) -> None:
        self._source = type(binding), getattr(binding, "annotation", None), asked.source
        self._lift, self._lower = binding.lift, without_reading_back(binding).lower
        self._validate = asked.validator() if asked.validator and not asked.is_known else None
        self._is_any_json = takes_any_json(binding)
        self._is_spelled = None
        if isinstance(binding, JsonBinding):
            kinds = {node["type"] for node in nodes_in(binding.adapter.core_schema)}
            if kinds.isdisjoint(SETS):  # We sort those, and pydantic does not.
                self._is_spelled = binding.is_spelled

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ValueCheck) and self._source == other._source

    def as_read(self, plain: Any) -> Any:
        value = self._lift(plain)
        if self._validate:
            try:
                value = self._validate(value)
            except TypeError as error:  # A constraint that pydantic cannot apply to the type.
                raise ValueError from error
        elif self._is_any_json:
            return plain
        return plain if self._is_spelled and self._is_spelled(value, plain) else self._lower(value)

    def to_write(self, plain: Any) -> Any:
        """Return the value as `write` spells it. Raises if validation refuses or changes it."""
        stored = self.as_read(plain)
        if stored != plain and plain == plain and stored != self._lower(self._lift(plain)):
            raise ValueError("validation changes it")
        return stored


@dataclass(frozen=True)
class Checks:
    """What a column's values, or a list's lengths, must pass. The limits are plain values."""

    limits: Mapping[str, Any] = field(default_factory=dict)
    choices: tuple[Any, ...] = ()
    by_value: ValueCheck | None = None
    are_distinct: bool = False  # Whether they are a set's items or a dict's keys.
    # The members of a union may share a part. These checks hold where each tag, by its path, is one
    # of these values.
    tags: Mapping[str, tuple[Any, ...]] = field(default_factory=dict, compare=False)


class CheckPlan:
    """The way in which each part of a codec's records is checked.

    `vectorized` has the fields that take the first two ways, and `validated` those that take the
    third. With `needs_record`, it is the fourth.

    `beyond_graphs` has the path of each part that asks for more than limits and choices.
    """

    def __init__(self, codec: ModelCodec[Any]) -> None:
        root, declared = codec.layout.root, codec.checks
        self._variants: dict[object, list[Checks]] = {}
        self._left: list[Subtree] = []  # The parts that are left to the third way.
        self.beyond_graphs: list[str] = []
        self._distinct: set[str] = set()
        self.skipped: dict[str, set[str]] = {}  # The fields with Skip, by their model's path.
        self._visit(codec.binding, root, declared.root, {})
        left = {part.path.partition(".")[0].rstrip("?") for part in self._left}
        fields = tuple(child for child in root.children if child.path in left)
        # A field may give the length of another's axis, or take one from another.
        taken = (path for child in fields for column in child.columns for path in column.size_paths)
        gives = any(child.path in codec.layout.size_paths for child in fields)
        is_tied, names = gives or any("." not in path for path in taken), [c.name for c in fields]
        self.needs_record = bool(left) and (is_tied or not declared.stand_alone(names))
        self.validated = replace(root, children=() if self.needs_record else fields)
        self.vectorized = replace(root, children=tuple(c for c in root.children if c not in fields))

    def of(self, part: Column | Repeated) -> Checks:
        return next(iter(self.variants(part)), Checks())

    def variants(self, part: Column | Repeated) -> list[Checks]:
        """One for each member of a union that has the part."""
        return self._variants.get(_place_of(part), [])

    def _visit(self, binding: b.Binding, part: Subtree, asked: FieldChecks, tags: Any) -> None:
        if isinstance(part, Column) and not isinstance(binding, b.CollectionBinding):
            checks = self._leaf(binding, part, asked)
            are_distinct = part.path in self._distinct
            return self._note(part, replace(checks, are_distinct=are_distinct, tags=tags))
        if not asked.is_known:
            self._leave(part, binding, asked)
        match binding, part:
            case b.MaybeBinding(), OptionalValue():
                self._visit(binding.item, part.inner, asked.part(0), tags)
            case BoxedBinding(), Group():
                self._visit(binding.item, part.children[0].inner, asked.part(0), tags)
            case StructBinding(), Group():
                self.skipped.setdefault(part.path, set()).update(binding.skipped.values())
                parts = {child.name: child.inner for child in part.children}
                for index, (name, inner) in enumerate(binding.fields.items()):
                    self._visit(inner, parts[name], asked.part(index), tags)
            case UnionBinding(), Group():
                for index, member in enumerate(binding.members):
                    own = binding.node.tags_of(member.node)
                    among = tags | {part.children[0].path: own}
                    self._visit(member, part.members[own[0]], asked.part(index), among)
            case b.CollectionBinding(), Column():
                if any(length != part.shape[0] for _, length in asked.limits):
                    self._leave(part, binding, asked)
                self._visit(binding.item, part, asked.part(0), tags)
            case b.CollectionBinding() | b.DictBinding() | b.ArrayStepsBinding(), Repeated():
                self._list(binding, part, asked, tags)
            case _:
                self._leave(part, binding, asked)

    def _list(self, binding: b.Binding, part: Repeated, asked: FieldChecks, tags: Any) -> None:
        steps = [(name, part.node.size) for name in LENGTHS if part.node.size]
        if (limits := _strictest([*asked.limits, *steps], None)) is None:
            self._leave(part, binding, asked)
        self._note(part, Checks(limits or {}, tags=tags))
        if isinstance(binding, b.DictBinding) or part.node.container in SETS:
            self._distinct.add(part.columns[0].path)
        if isinstance(binding, b.CollectionBinding):
            self._visit(binding.item, part.inner, asked.part(0), tags)
        elif isinstance(binding, b.DictBinding) and isinstance(part.inner, Group):
            for index, inner in enumerate((binding.keys, binding.values)):
                self._visit(inner, part.inner.children[index].inner, asked.part(index), tags)

    def _leaf(self, binding: b.Binding, column: Column, asked: FieldChecks) -> Checks:
        element = column.scalar.stored_as if column.scalar else None
        limits = _strictest(asked.limits, element) if asked.is_known else None
        choices = column.choices or ()
        if lifts_with_user_code(binding):
            self._leave(column, binding, asked)
            return Checks()
        if limits is not None:
            # Text that stands for an object, such as a UUID, has to be parsed.
            is_parsed = element and element.text and binding.lifts and not choices
            return Checks(limits, choices, ValueCheck(binding, asked) if is_parsed else None)
        # A time's zone is in another column.
        is_alone = element and not element.has_zone and asked.validator
        if not is_alone or asked.runs_user_code:
            self._leave(column, binding, asked)
            return self._leaf(binding, column, FieldChecks())
        leaf = ValueCheck(binding, replace(asked, is_known=False))
        if choices and isinstance(binding.node, nodes.Scalar):
            with suppress(ValueError, TypeError, Fault):
                if all(leaf.as_read(choice) == choice for choice in binding.node.choices or ()):
                    return Checks({}, choices)
        self.beyond_graphs += [] if _asks_nothing(binding, asked) else [column.path]
        return Checks({}, choices, leaf)

    def _leave(self, part: Subtree, binding: b.Binding, asked: FieldChecks) -> None:
        self._left.append(part)
        self.beyond_graphs += [] if _asks_nothing(binding, asked) else [part.path]

    def _note(self, part: Column | Repeated, checks: Checks) -> None:
        variants = self._variants.setdefault(_place_of(part), [])
        variants.append(checks)
        if checks != variants[0]:
            self._left.append(part)


def _place_of(part: Column | Repeated) -> object:
    """A list has the path of its items, so it also needs its depth."""
    return part.path if isinstance(part, Column) else (part.path, part.ragged, part.node.steps)


def _asks_nothing(binding: b.Binding, asked: FieldChecks) -> bool:
    """Whether a field has only its type, and frameworks take that type as it is stored."""
    if asked.source is None or asked.runs_user_code or not isinstance(binding, b.ScalarBinding):
        return False
    return binding.node.stored_as.is_opaque and asked.source[0].keys() <= _TYPE_KEYS


def _strictest(limits: list[tuple[str, Any]], element: Element | None) -> dict[str, Any] | None:
    """One plain limit of each name, or None if a column cannot be compared with them exactly."""
    found: dict[str, Any] = {}
    for name, limit in limits:
        plain = limit
        if name in BOUNDS:
            if not isinstance(element, Ordered) or name not in element.constraints:
                return None
            plain = element.store_bound(limit)
            if plain is None or element.load_bound(plain) != limit:
                return None
        elif name in LENGTHS and element and name not in element.constraints:
            return None
        found[name] = (max if name.startswith(("g", "min")) else min)(plain, found.get(name, plain))
    return found


@dataclass(slots=True)
class Scope:
    """The values that reach one depth of the tree, and the records and Features they belong to.

    A value's *place* is its index among them. A *unit* is whatever has one Feature for each key: a
    record, or a step.
    """

    doubt: Callable[[NDArray[np.intp]], None]  # Takes the rows that a check cannot vouch for.
    scalars: dict[str, tuple[Any, Trail]]  # The columns so far, which may be tags or sizes.
    trail: Trail
    per_unit: Counts  # The number of values in each unit.
    outside_lists: Counts  # What that was before the first list, and so 0 or 1.
    steps: Counts | None = None  # Each record's number of steps, if the units are steps.
    one_each: bool = True  # Whether each unit is known to have exactly one value.

    @classmethod
    def of_records(cls, count: int, doubt: Callable[[NDArray[np.intp]], None]) -> Self:
        ones = np.ones(count, np.int64)
        return cls(doubt, {}, (), ones, ones)

    @property
    def count(self) -> int:
        return int(self.per_unit.sum())

    @property
    def reached(self) -> Mask:
        """The units that must have the features from here down."""
        return self.outside_lists > 0

    def past(self, level: OptionalValue | Member | Repeated, lengths: Counts) -> "Scope":
        """The scope one level down. `lengths` is 0 or 1 for each value, unless they are lists."""
        trail, per_unit = (*self.trail, (level, lengths)), self.sums(lengths)
        is_list = isinstance(level, Repeated)
        if isinstance(level, Repeated) and level.node.steps:
            ones = np.ones(per_unit.sum(), np.int64)
            return Scope(self.doubt, self.scalars, trail, ones, ones, per_unit)
        outside = self.outside_lists if is_list or level.ragged is not None else per_unit
        return Scope(self.doubt, self.scalars, trail, per_unit, outside, self.steps, False)

    def sums(self, numbers: Counts) -> Counts:
        """From a number for each value, the total for each unit."""
        return numbers if self.one_each else sums_of(numbers, self.per_unit)

    def rows_of(self, places: Any) -> Any:
        for _, lengths in reversed(self.trail):
            places = lengths.cumsum().searchsorted(places, "right")
        return places

    def require(self, fine: Mask) -> None:
        """Doubt the record of each value, or of each item of a tuple, for which `fine` is False."""
        if np.count_nonzero(fine) != len(fine):
            self.doubt(self.rows_of(np.flatnonzero(~fine) // (len(fine) // self.count)))

    def require_of_units(self, fine: Mask) -> None:
        if np.count_nonzero(fine) != len(fine):
            self.doubt(np.flatnonzero(~fine if self.steps is None else sums_of(~fine, self.steps)))

    def shapes_for(self, column: Column, sizes: Counts, stored: Counts | None) -> Counts:
        """`Column.shape_for`, with a row for each array."""
        shapes = np.empty((len(sizes), len(column.shape)), np.int64)
        axes = None if stored is None else stored.T
        for axis, lengths in enumerate(column.shape_for(sizes, self.size_named, axes, np.maximum)):
            shapes[:, axis] = lengths
        return shapes

    def has_field(self, member: Member) -> Mask:
        """Which instances of a union are of the members that have this field."""
        tags, _ = self.scalars[member.tag.path]
        return np.isin(tags, np.array(member.tags, tags.dtype))

    def size_named(self, path: str) -> Counts:
        """For each value, the length that the field at `path` gives it, or -1 if that is None."""
        values, own = self.scalars[path]
        shared = sum(a is b for (a, _), (b, _) in zip(own, self.trail, strict=False))
        lengths: Counts = values.astype(np.int64)
        for _, present in reversed(own[shared:]):
            lengths, given = np.full(len(present), -1, np.int64), lengths
            lengths[present.astype(bool)] = given
        for _, counts in self.trail[shared:]:
            lengths = np.repeat(lengths, counts)
        return lengths

    def check_lengths(self, part: Repeated | Column, checks: Checks, lengths: Counts) -> None:
        """Check a column of lists or of arrays, given the length of each."""
        if limits := checks.limits:
            low, high = limits.get("min_length", 0), limits.get("max_length", np.inf)
            self.require((lengths >= low) & (lengths <= high))
        if isinstance(part, Repeated) and part.named is not None:
            self.require(lengths == self.size_named(part.named))

    def check_shapes(self, column: Column, checks: Checks, shapes: Counts) -> None:
        """Check a column of arrays, given one row of dimensions for each."""
        if checks.limits:
            self.check_lengths(column, checks, shapes[:, 0])
        level, lengths = self.trail[-1] if self.trail else (None, None)
        if isinstance(level, Repeated) and level.node.container == "array" and None in column.shape:
            self.require(_or_first((shapes[1:] == shapes[:-1]).all(axis=1), lengths))


class ScalarChecks:
    """For the plain values of a scalar, or of a tuple of them, end to end."""

    def __init__(self, column: Column, checks: Checks) -> None:
        assert column.scalar is not None
        self.element = column.scalar.stored_as
        self._limits, self._by_value = checks.limits, checks.by_value
        self._choices = frozenset(checks.choices)
        self.are_distinct = checks.are_distinct
        self._are_sorted = self.are_distinct and column.lists[-1].node.container in SETS
        self.take_anything = self.element.as_is and checks == Checks()
        self._range = None  # That of the values, if nothing else is asked of them.
        has_only_bounds = checks == Checks(checks.limits) and checks.limits.keys() <= {*BOUNDS}
        if has_only_bounds and self.element.as_is and isinstance(self.element, Ordered):
            self._range = self.element.range_inside(checks.limits)

    def pass_at_a_glance(self, values: Any) -> bool:
        """Whether the wire's values are a column as they stand, with no need to `check` them."""
        return self.take_anything or (self._range is not None and all_between(values, *self._range))

    def check(self, values: Any, zones: Any, scope: Scope, is_writing: bool = False) -> Any:
        """Return the values as a record would hold them. `zones` is None if all are UTC.

        In reading, validation may change one, as by stripping spaces. In writing that is doubted.
        """
        values = self._check_each(values, scope.require, is_writing)
        if self.are_distinct and not (in_order := rises_in_lists(values, scope.trail[-1][1])).all():
            scope.require(in_order if self._are_sorted else _are_unique(values, scope.trail[-1][1]))
        if self.are_distinct and not self._are_sorted:
            scope.require(values == values)  # A NaN may or may not repeat another key.
        if zones is not None:  # Outside UTC, a time's clock could be out of range, or naive.
            fine = (values >= Datetime.span[0] + _DAY) & (values <= Datetime.span[1] - _DAY)
            if self.element.needs_zone:
                fine &= zones != ""
            scope.require(fine | (zones == UTC_ZONE))
        return values

    def _check_each(self, values: Any, require: Require, is_writing: bool) -> Any:
        if self._choices and values.dtype == object:
            if not self._choices.issuperset(items := values.tolist()):
                require(np.array([item in self._choices for item in items], bool))
        elif self._choices:
            require(np.isin(values, list(self._choices)))
        if self._by_value is None:
            self.element.check_column(values, self._limits, require)
            return values
        if not is_writing:
            return convert_each(self._by_value.as_read, values.tolist(), values.dtype, require)
        passed: list[Mask] = []
        stored = convert_each(self._by_value.to_write, values.tolist(), values.dtype, passed.append)
        require(passed[0])
        return np.where(passed[0], stored, values)  # A doubted value is read back as given.

    def leave_alone(self, plain: Any) -> bool:
        """Whether reading passes this value unchanged, or else doubts it."""
        with suppress(ValueError, ArithmeticError, Fault):
            return not self._by_value or bool(self._by_value.as_read(plain) == plain)
        return True

    def pass_strings(self, data: NDArray[np.uint8], sizes: Counts, column: Any) -> bool:
        """Whether an Arrow column of strings passes, without making an object of each value."""
        limits = self._limits
        has_only_lengths = not (self._choices or self._by_value) and limits.keys() <= {*LENGTHS}
        if has_only_lengths and not (self.element.text and len(data) and greatest(data) >= 0x80):
            return all_between(sizes, limits.get("min_length", 0), limits.get("max_length", np.inf))
        passed: list[Mask] = []
        distinct = np.array(column.array.unique().to_pylist(), object)
        passed.append(self._check_each(distinct, passed.append, is_writing=True) == distinct)
        return all(all(fine.tolist()) for fine in passed)


def rises_in_lists(values: NDArray[Any], lengths: Counts) -> Mask:
    """Whether each value comes after the one before it in its list, as a set's are stored."""
    before, after = values[:-1], values[1:]
    nan_comes_last = (after != after) & (before == before)
    return _or_first((after > before) | nan_comes_last, lengths)


def _or_first(with_previous: Any, lengths: Any) -> Mask:
    """From a verdict on each pair of neighbours, one on each value. A list's first one passes."""
    starts = offsets_of(lengths)
    fine = np.ones(starts[-1] + 1, bool)
    fine[1:-1] = with_previous
    fine[starts] = True
    return fine[:-1]


def _are_unique(keys: NDArray[Any], lengths: Counts) -> Mask:
    owners = np.repeat(np.arange(len(lengths)), lengths)
    entries = Counter(pairs := list(zip(owners.tolist(), keys.tolist(), strict=True)))
    if len(entries) == len(pairs):
        return np.ones(len(pairs), bool)
    return np.array([entries[pair] == 1 for pair in pairs])
