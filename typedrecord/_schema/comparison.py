"""What happens when one schema reads what another wrote. When in doubt, it reports.

Columns are matched by their features' keys, as a reader matches them, and not by their names. A new
column's *sources* are the old columns that wrote just the features which it will read. For each:

1. Would anything under its key be read with another meaning?
2. If it has no source, can it be absent, and does nothing else lie under its keys?
3. If it has, is each stored in the same form, with no tighter limits, and is None still None?

Then come the old fields that were dropped, or whose keys have moved. `Schema.problems_reading`
gives all of this. A reader that finds the writer's schema in a manifest refuses only the silent
effects, and leaves `STRICTER` to the checks of each record.
"""

import enum
import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from typedrecord._errors import printable
from typedrecord._faults import brief
from typedrecord._schema import nodes, tree
from typedrecord._schema.aliases import as_found_in, slots_for_reading
from typedrecord._schema.display import leaf_type_of, type_of
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Child, Column, Group, Level, Member, OptionalValue, Repeated
from typedrecord._types.elements.element import BOUNDS, TEXT_CHANGES, Element
from typedrecord._wire.examples.companions import companions_of
from typedrecord._wire.examples.slots import Place


class Effect(enum.Enum):
    STRICTER = "a record may be refused, or changed as the new model asks"
    MEANING = "a stored value would get another meaning"
    LOST = "a field would not find its values"
    DEFAULT = "a stored None would be read as another value"


class Incompatibility(NamedTuple):
    path: str
    key: str
    kind: Effect
    cause: str

    def __str__(self) -> str:
        return printable(f"{self.path} (feature {self.key!r}): {self.cause}")


_Found = Iterator[tuple[Effect, str]]


class _FeatureIndex:
    """Goes between a layout's features and its columns, each union member's own among them."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.keys, self.stored = layout, list(layout.places), set(layout.places)
        self.users: dict[Place, list[Column]] = defaultdict(list)
        self.named: dict[str, list[Column]] = defaultdict(list)
        for column in layout.variants:
            self.named[column.key].append(column)
            for key in self.of(column):
                self.users[key].append(column)

    def of(self, part: tree.Part) -> list[Place]:
        return self.keys[part.slots.start : part.slots.stop]

    def has_any(self, features: list[Place], column: Column) -> bool:
        """Whether one of them can be in the same record as another schema's column."""
        users = (self.users[one] for one in self.stored.intersection(features))
        return any(not own or any(_can_meet(column, other) for other in own) for own in users)

    def lengths(self, column: Column) -> list[Place]:
        return [self.keys[slot] for slot in column.feature_sets[0].lengths]

    def spelled(self, field: Child) -> str:
        lists = "the feature lists " * all(steps for _, steps in self.of(field))
        return lists + brief([key for key, _ in self.of(field)])

    def witnesses(self, column: Column) -> dict[Place, OptionalValue]:
        optionals = (level for level in column.levels if isinstance(level, OptionalValue))
        return {self.keys[part.witness]: part for part in optionals if part.witness is not None}


def compare(new: Layout, old: Layout) -> list[Incompatibility]:
    was = _FeatureIndex(old)
    now = _FeatureIndex(new := as_found_in(new, was.stored))
    comparison = _Comparison(now, was)
    found = [
        Incompatibility(column.path, column.key, kind, cause)
        for column in new.variants
        for kind, cause in comparison.findings_of(column)
    ]
    dropped = 'it was dropped, and extra="forbid" refuses it'
    found += [
        Incompatibility(column.path, column.key, Effect.STRICTER, dropped)
        for column in (old.columns if new.closed else ())
        if not now.stored.issuperset(was.of(column))
    ]
    return list(dict.fromkeys([*found, *_lost_fields(now, was)]))


def _lost_fields(now: _FeatureIndex, was: _FeatureIndex) -> Iterator[Incompatibility]:
    """The outermost fields that find none of their keys, though they wrote others before."""
    known: dict[object, list[Child]] = defaultdict(list)
    for field in was.layout.fields:
        for identity in _identities(field, ()):
            known[identity].append(field)
    covered = set[Child]()
    for child in now.layout.fields:
        first = child.columns[0]
        if not covered.isdisjoint(first.fields) or was.has_any(now.of(child), first):
            continue
        alike = (one for its in _identities(child, child.field.aliases) for one in known[its])
        if before := next((one for one in alike if _can_meet(first, one.columns[0])), None):
            covered.add(child)
            if not now.has_any(was.of(before), first):
                move = f"it was stored in {was.spelled(before)}, and is looked for in"
                cause = f"its values would all vanish: {move} {now.spelled(child)}"
                yield Incompatibility(child.path, child.key, Effect.LOST, cause)


def _identities(field: Child, aliases: Iterable[str]) -> list[object]:
    """What may show it to be another schema's field. Its path changes with a union's members."""
    fields = field.columns[0].fields
    outer = fields[: fields.index(field)]
    prefix = outer[-1].key if outer else ""
    by_names = (*(one.name for one in outer), field.name)
    return [by_names, field.key, *((None, prefix, name) for name in (field.name, *aliases))]


def summary(findings: list[Incompatibility]) -> list[str]:
    """A line for each finding, but those that only draw the conclusion of another in its field."""
    conclusions = (Effect.MEANING, Effect.LOST)
    paths = (found.path.split(".") for found in findings if found.kind not in conclusions)
    told = {".".join(path[: depth + 1]) for path in paths for depth in range(len(path))}
    return [str(f) for f in findings if f.kind not in conclusions or f.path not in told]


def _stricter(causes: Iterable[str]) -> _Found:
    return ((Effect.STRICTER, cause) for cause in causes)


class _Comparison:
    """Compares each column of a new schema with the old schema."""

    def __init__(self, new: _FeatureIndex, old: _FeatureIndex) -> None:
        self._new, self._old = new, old
        self._has_companions = not old.layout.node.predates_companions
        slots = old.layout.slots if self._has_companions else []
        self._companions = {slot[:2] for slot in slots if slot.is_companion}
        self._companions |= {one.slot[:2] for one in companions_of(slots) if one.index is not None}
        self._watchful = slots_for_reading(new.layout)
        self._paired: dict[tuple[str, int | None], tuple[str, int | None]] = {}
        self._is_counted = functools.cache(self._has_counter)
        self._left_a_trace = functools.cache(self._has_required_source)
        # For each new level with sources under it, the old levels that are above all of those.
        self._written: dict[Level, set[Level]] = {}
        for column in new.layout.variants:
            for source in self._sources(column):
                for level in column.levels:
                    above = self._written.setdefault(level, set(source.levels))
                    above.intersection_update(source.levels)

    def _sources(self, column: Column) -> list[Column]:
        features = self._new.of(column)
        return [source for source in self._namesakes(column) if self._old.of(source) == features]

    def _namesakes(self, column: Column) -> list[Column]:
        return [other for other in self._old.named[column.key] if _can_meet(column, other)]

    def findings_of(self, column: Column) -> _Found:
        lengths = self._new.lengths(column)
        for other in self._old.users[self._new.of(column)[0]]:
            # The values would be cut into rows by the lengths of an outer level.
            is_miscut = lengths and lengths == self._old.lengths(other)[:-1][: len(lengths)]
            if _can_meet(column, other) and (is_miscut or _changes_meaning(column, other)):
                change = f"it was written as {type_of(other)}, and is read as {type_of(column)}"
                yield Effect.MEANING, f"{change}, which gives its bytes another meaning"
        if not self._companions.isdisjoint(self._new.of(column)):
            cause = "its key could hold another field's companion: give it another Key"
            yield Effect.MEANING, cause
        if self._is_in_added_member(column):
            return
        sources = self._sources(column)
        for source in sources:
            yield from self._changes(column, source)
        added = [] if sources else [*self._as_added(column)]
        yield from _stricter(added or self._strays(column))

    def _strays(self, column: Column) -> Iterator[str]:
        """Report an old feature that a reader would refuse wherever this field is absent."""
        for stray in self._watchful[column.slots[0]].strays:
            writers = (c for key in self._new.of(column) for c in self._old.users[key])
            may_be_absent = all(writer.optional for writer in writers)
            # The same field under another key has lost its values, which is found elsewhere.
            if may_be_absent and any(c.path != stray.path for c in self._old.users[stray[:2]]):
                yield (
                    f"the key {stray.key!r} held one plain feature, or one of another layout, "
                    f"which a reader would refuse{stray.remedy or ': give the field another Key'}"
                )
                return

    def _is_in_added_member(self, column: Column) -> bool:
        for level in column.levels:
            if isinstance(level, Member):
                written = [source.choices for source in self._sources(level.tag.columns[0])]
                if written and all(tags and not {*tags} & {*level.tags} for tags in written):
                    return not self._clashes(column)
        return False

    def _clashes(self, column: Column) -> list[Column]:
        """Return the old columns that wrote any of this column's features in another form."""
        features = self._new.of(column)
        return [
            other
            for feature in features
            for other in self._old.users[feature]
            if features != self._old.of(other) or _form(other) != _form(column)
        ]

    def _is_read(self, source: Column) -> bool:
        features = self._old.of(source)
        return any(self._new.of(column) == features for column in self._new.users[features[0]])

    def _as_added(self, column: Column) -> Iterator[str]:
        """Report on a column that has no source, because it is new or is stored differently."""
        namesakes = [other for other in self._namesakes(column) if not self._is_read(other)]
        for other in (*namesakes, *self._clashes(column)):
            if other.section != column.section:
                yield f"its section changed from {other.section} to {column.section}"
            else:
                was = sorted(key for key, _ in self._old.of(other))
                yield f"its features changed: it was {type_of(other)}, stored in {brief(was)}"
            return
        for level in column.levels:
            if level in self._written:
                continue
            if isinstance(level, Child) and level.if_missing in ("default", "none"):
                return
            if isinstance(level, Repeated):
                break
        yield "it is new and required: give it a default"

    def _changes(self, column: Column, source: Column) -> _Found:
        if column.kind != source.kind:
            yield Effect.STRICTER, f"its kind changed from {source.kind} to {column.kind}"
            return
        if (now := _form(column)) != (was := _form(source)):
            spell = type_of if now[0] == was[0] else leaf_type_of
            kind = Effect.DEFAULT if _none_rows(source) - _none_rows(column) else Effect.STRICTER
            yield kind, f"it changed from {spell(source)} to {spell(column)}"
        else:
            yield from _stricter(_tighter_leaf(column, source, self._has_companions))
            for level, before in zip(_stored(column), _stored(source), strict=True):
                yield from _stricter(self._level_changes(level, before))
            yield from self._omissions(column, source) if self._has_companions else ()
        yield from self._absences(column, source)
        yield from self._witnesses(column, source)

    def _omissions(self, column: Column, source: Column) -> _Found:
        """Report what the old schema leaves out inside a list, if the new one would miss it."""
        for level, before in zip(_stored(column), _stored(source), strict=True):
            if isinstance(before, Member):
                continue
            now, was = _field_at(column, level), _field_at(source, before)
            kind = Effect.DEFAULT if now.field.may_be_missing else Effect.STRICTER
            blank = None if was.is_kept or was.inner is not before else was.blank
            is_same = now.blank == blank or now.field.default == was.field.default == "[]"
            if blank and (now.inner is not level or not is_same):
                value = "None" if blank == "none" else "an empty list"
                yield kind, f"{value} in every item was stored as no key, which now means otherwise"
            # Unless its Nones or empty lists were left out, it may be written with no values.
            has_values = blank == ("empty" if isinstance(before, Repeated) else "none")
            if not self._is_counted(before.inner, has_values):
                cause = f"only dropped fields may have kept the length of {level.path.rstrip('?')}"
                yield kind, f"{cause}: keep its first required field, or all if it has none"

    def _has_counter(self, part: tree.Subtree, has_values: bool) -> bool:
        """Whether a column that is still read was written, whenever this part had to have one."""
        if any(column.is_kept and self._is_read(column) for column in part.columns):
            return True
        if isinstance(part, Column):
            return self._is_read(part)
        if not isinstance(part, Group):
            return self._is_counted(part.inner, False)
        sure = (
            child
            for child in (part.stored if has_values else filter(None, [part.anchor]))
            if not (child.blank or child.member)
            if child.must_show or nodes.always_stored(child.field.type)
        )
        return any(self._is_counted(child.inner, has_values) for child in sure) or all(
            self._is_counted(child.inner, False) for child in part.stored
        )

    def _witnesses(self, column: Column, source: Column) -> _Found:
        """Report if an optional model loses or gains its `_present` key.

        Without that key, a model whose fields are all None looks the same as no model.
        """
        now, was = self._new.witnesses(column), self._old.witnesses(source)
        added = (now[feature] for feature in now.keys() - was.keys())
        if was.keys() - now.keys() or not all(map(self._left_a_trace, added)):
            cause = "a model whose fields are all None could no longer be told from None"
            yield Effect.DEFAULT, cause

    def _has_required_source(self, part: OptionalValue) -> bool:
        """Whether the old schema wrote something under this model whenever it was there."""
        levels = part.columns[0].levels
        outer = {level.path for level in levels[: levels.index(part) + 1]}
        return any(
            all(level.path in outer for level in source.levels if isinstance(level, OptionalValue))
            for column in part.columns
            for source in self._sources(column)
        )

    def _level_changes(self, level: Any, before: Any) -> Iterator[str]:
        lengths = (before.path, before.ragged)
        if self._paired.setdefault((level.path, level.ragged), lengths) != lengths:
            yield f"{level.path} joins lists whose lengths may differ"
        if isinstance(level, Repeated):
            now, was = level.node.container, before.node.container
            unique = ("set", "frozenset")
            if now != was and now not in ("list", "tuple") and not {now, was} <= {*unique}:
                yield f"{level.path} changed from {was} to {now}"
            if level.node.size_name not in (None, before.node.size_name):
                yield f"its number of steps now has to equal {level.named}"
            yield from _tighter(None, level.node.constraints, before.node.constraints)

    def _absences(self, column: Column, source: Column) -> _Found:
        """Report each way of leaving a value out that the new schema would read differently."""
        for depth, before in enumerate(source.levels):
            if not isinstance(before, OptionalValue | Member) or before.ragged is not None:
                continue
            if isinstance(before, Member) and _has_same_members(column, before):
                continue
            # An outer model whose witness was written is there, whatever is absent inside it.
            witnessed = self._old.witnesses(source).items()
            vouched = {feature for feature, part in witnessed if part in source.levels[:depth]}
            ready = [
                level
                for index, level in enumerate(column.levels)
                if isinstance(level, OptionalValue) and level.ragged is None
                if _in_steps(column, index) == _in_steps(source, depth)
                if before in self._written[level]
                if level.witness is None or self._new.keys[level.witness] not in vouched
            ]
            is_marked = isinstance(before, OptionalValue) and before.marks_none
            written_down = _in_steps(source, depth) or (is_marked and source.section == "context")
            if not ready:
                models = (field for field in source.fields if isinstance(field.inner, Group))
                may_be_blank = {m.key for m in models if not nodes.always_stored(m.field.type)}
                is_filled = isinstance(before, OptionalValue) and any(
                    (level.if_no_kind if written_down else level.if_missing) in ("default", "empty")
                    for level in column.fields
                    if before in self._written[level] or level.key in may_be_blank
                )
                kind = Effect.DEFAULT if is_filled else Effect.STRICTER
                yield kind, "it could be absent, and now cannot be None"
            # A feature list cannot be marked as None, so its model's context may have the mark.
            elif is_marked and before.path == ready[0].path:
                continue
            elif ready[0].marks_none and not written_down:
                if _field_at(column, ready[0]).field.gives_none:
                    continue
                cause = "None was stored as no key, which would now take the new default"
                yield Effect.DEFAULT, cause


def _can_meet(a: Column, b: Column) -> bool:
    """False if the two belong to different members of a union, and so never share a record."""
    members = ([level for level in c.levels if isinstance(level, Member)] for c in (a, b))
    return all({*first.tags} & {*second.tags} for first, second in zip(*members, strict=False))


def _has_same_members(column: Column, before: Member) -> bool:
    written = {*(before.tag.columns[0].choices or ())}
    members = (level for level in column.levels if isinstance(level, Member))
    return any(
        m.tag.key == before.tag.key and written & {*m.tags} <= {*before.tags} for m in members
    )


def _in_steps(column: Column, depth: int) -> bool:
    return any(isinstance(level, Repeated) for level in column.levels[:depth])


def _field_at(column: Column, level: Level) -> Child:
    """The innermost field that the level is in."""
    above = reversed(column.levels[: column.levels.index(level)])
    return next(one for one in above if isinstance(one, Child))


def _stored(column: Column) -> list[Level]:
    """Return the column's lists, and its other levels that store row lengths of their own."""
    levels = (level for level in column.levels if not isinstance(level, Child))
    return [level for level in levels if isinstance(level, Repeated) or level.ragged is not None]


def _none_rows(column: Column) -> set[int | None]:
    """The levels of row lengths at which an empty row is None."""
    return {level.ragged for level in _stored(column) if isinstance(level, OptionalValue)}


def _form(column: Column) -> tuple[object, ...]:
    """Return a value that is equal for two columns if they store their values in the same way."""
    encoding = column.array_encoding
    meaning = column.scalar.stored_as.meaning if column.scalar else column.dtype
    dims = None if column.leaf is column.scalar else column.dims or column.shape
    leaf = (meaning, encoding if encoding and encoding.in_bytes else None, dims)
    return leaf, *(one.tag.key if isinstance(one, Member) else type(one) for one in _stored(column))


def _changes_meaning(column: Column, source: Column) -> bool:
    """Whether `column` would give another value than `source` stored, and no error."""
    now, was = _meaning(column), _meaning(source)
    if column.kind != source.kind or was == "bytes":  # Bytes mean nothing until they are decoded.
        return False
    if now == "number" and was == "unsigned":  # The upper half would be read as negative.
        highest = source.constraints.le if source.constraints.lt is None else source.constraints.lt
        is_kept = isinstance(highest, int) and highest < 2**63
    elif now in (was, "bytes") or (now == "number" and column.tensor_dtype in ("int64", "float32")):
        is_kept = True
    elif now == "unsigned" and was == "number":
        lowest = source.constraints.ge if source.constraints.gt is None else source.constraints.gt
        is_kept = np.dtype(source.dtype).kind in "bu" or (isinstance(lowest, int) and lowest >= 0)
    elif now == "text":
        is_kept = source.scalar is not None and source.scalar.stored_as.text
    elif was == "text":  # Parsing it as a UUID or a URL only checks it, but JSON would change it.
        element = column.scalar.stored_as if column.scalar else None
        is_kept = element is not None and element.text and element.notation != "json"
    else:  # One of them may leave undecoded what the other decodes.
        pairs = ((column.scalar, source), (source.scalar, column))
        is_kept = any(a and a.stored_as.holds_array and b.holds_shape for a, b in pairs)
    return not (is_kept and _keeps_rows(column, source))


def _meaning(column: Column) -> object:
    """Return a value that is equal for two columns if a stored value means the same to both.

    One of them may still refuse a value that the other accepts.
    """
    if (encoding := column.array_encoding) and encoding.in_bytes:
        # An encoding that describes its own data reads whatever options it was written with.
        return type(encoding) if column.holds_shape else encoding, column.dtype
    if column.dtype == "uint64":
        return "unsigned"
    if column.scalar is None:
        return "number"
    element = column.scalar.stored_as
    if element.kind != "bytes" and element.python_type in (int, bool, float):
        return "number"
    if element.python_type in (str, bytes) and element.notation != "json":
        return "text" if element.text else "bytes"
    return element.meaning


def _keeps_rows(column: Column, source: Column) -> bool:
    """Whether the reader would put each value of an array in the row that the writer had it in."""
    now, was = _dims(column), _dims(source)
    if column.holds_shape or source.holds_shape or len(now) < 2 or len(was) < 2:
        return True
    same_shapes = len(column.feature_sets) == len(source.feature_sets) == 2
    # Adding or removing axes of length 1 moves none of the values.
    spellings = ([dims, (1, *dims), [dim for dim in dims if dim != 1]] for dims in (now, was))
    for a, b in product(*spellings):
        if len(a) == len(b):
            # Unless the shape is stored, Shape(2, None) and Shape(None, 2) cut rows differently.
            wider, narrower = [*map(_covers, a, b)], [*map(_covers, b, a)]
            # The count of values vouches for one size that the reader does not look up, not two.
            unread = sum(
                y is None or (isinstance(y, str) and x != y) for x, y in zip(a, b, strict=True)
            )
            is_vouched = all(narrower) and unread < 2
            if all(wider) or is_vouched or (same_shapes and all(map(max, wider, narrower))):
                return True
    return False


def _dims(column: Column) -> tuple[int | str | None, ...]:
    """The shape of the values in one feature. A list of arrays of numbers is one more axis."""
    is_packed = column.array_encoding is not None and column.array_encoding.in_bytes
    in_list = any(not level.node.steps for level in column.lists)
    is_axis = in_list and not is_packed and column.feature_sets[0].width is not None
    return (None,) * is_axis + (column.dims or column.shape)


def _covers(loose: int | str | None, tight: int | str | None) -> bool:
    return loose in (None, tight) or (isinstance(loose, str) and isinstance(tight, int))


# A new limit is no tighter if an old one implies it. For each new limit, this gives the old limits
# that can, and the test of (old, new) that says whether they do.
_IMPLIED_BY: dict[str, dict[str, Any]] = {
    "gt": {"gt": operator.ge, "ge": operator.gt},
    "ge": {"gt": operator.ge, "ge": operator.ge},
    "lt": {"lt": operator.le, "le": operator.lt},
    "le": {"lt": operator.le, "le": operator.le},
    "multiple_of": {"multiple_of": lambda old, new: Fraction(old) % Fraction(new) == 0},
    "min_length": {"min_length": operator.ge},
    "max_length": {"max_length": operator.le},
    "pattern": {"pattern": operator.eq},
    "max_digits": {"max_digits": operator.le},
    "decimal_places": {"decimal_places": operator.le},
    "shape": {"shape": lambda old, new: len(old) == len(new) and all(map(_covers, new, old))},
}


def _tighter_leaf(column: Column, source: Column, has_companions: bool) -> Iterator[str]:
    """`has_companions` says whether the source's records can have them."""
    now, was = column.choices, source.choices
    if now is not None and was is None:
        yield f"it now has to be one of {brief(list(now))}"
    elif now is not None and was is not None and (lost := [v for v in was if v not in now]):
        yield f"it can no longer be {' or '.join(map(brief, lost))}"
    element = column.scalar.stored_as if column.scalar else None
    held, before = source.constraints, source.scalar and source.scalar.stored_as
    if element and before and before.has_companion and has_companions:
        if element.exact:  # The companion's digits are dropped, and rounding may reach a bound.
            with np.errstate(over="ignore"):
                ends = {n: float(np.float32(v)) for n, v in held.declared().items() if n in BOUNDS}
            low, high = ends.get("ge", ends.get("gt")), ends.get("le", ends.get("lt"))
            held = nodes.Constraints(ge=low, le=high, allow_inf_nan=held.allow_inf_nan)
        if element.needs_zone and not before.needs_zone:
            yield "it could be naive, and now needs a time zone"
    yield from _tighter(element, column.constraints, held)


def _tighter(
    element: Element | None, new: nodes.Constraints, old: nodes.Constraints
) -> Iterator[str]:
    now, was = new.arguments(element), {"min_length": 0} | old.arguments(element)
    if element and element.python_type is int:  # Among integers, gt=0 is ge=1.
        was |= {"ge": was["gt"] + 1} if "gt" in was and "ge" not in was else {}
        was |= {"le": was["lt"] - 1} if "lt" in was and "le" not in was else {}
    usual = element is None or element.allows_inf_nan
    if was.get("allow_inf_nan", usual) and not now.pop("allow_inf_nan", usual):
        yield "it no longer allows NaN and infinity"
    now.pop("allow_inf_nan", None)
    for name in TEXT_CHANGES:
        if now.pop(name, None) != was.get(name):
            yield f"{name} was {'removed' if name in was else 'added'}, which changes what is read"
    for name, limit in now.items():
        implied = _IMPLIED_BY[name]
        if not any(key in was and holds(was[key], limit) for key, holds in implied.items()):
            shown = limit if name in BOUNDS else brief(limit)
            yield f"the constraint {name}={shown} is tighter than before"
    if "max_digits" in now and "decimal_places" in now:  # Together they limit the whole digits.
        whole = was.get("max_digits", now["max_digits"] + 1) - was.get("decimal_places", 0)
        if whole > now["max_digits"] - now["decimal_places"]:
            yield "it allows fewer digits before the point"
