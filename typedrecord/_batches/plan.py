"""Decides how batches check each part of a model, so that they agree with its records.

There are four ways, and each part takes the quickest that is exact:

1. Bounds, lengths and choices are tested on whole columns.
2. Any other check of a scalar, such as a pattern, goes through pydantic value by value.
3. A field that runs the user's code anywhere inside it is validated by itself, record by record.
4. If that code can see other fields, as a model's validator can, the whole record is validated.

The first two may be repeated, and done on any thread. The others are done once, in the records'
order, by the thread that asked. The TensorFlow parser can do only the first.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from typedrecord._faults import Fault
from typedrecord._models import binding as b
from typedrecord._models.checks import FieldChecks, lifts_with_user_code, takes_any_json
from typedrecord._models.core_schemas import nodes_in
from typedrecord._models.custom import JsonBinding, without_reading_back
from typedrecord._models.structs import BoxedBinding, StructBinding, UnionBinding
from typedrecord._records.model import ModelCodec
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column, Group, OptionalValue, Repeated, Subtree
from typedrecord._types.elements.element import BOUNDS, LENGTHS, Element
from typedrecord._types.elements.numbers import Ordered

SETS = ("set", "frozenset")
# The keys of a core schema that constrain nothing.
_TYPE_KEYS = {"type", "cls", "strict", "lax_schema", "strict_schema", "metadata", "serialization"}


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
