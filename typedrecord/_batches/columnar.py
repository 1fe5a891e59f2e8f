"""The quick way to read batches: decodes and checks payloads a whole column at a time.

It accepts records but never refuses one. If it has any doubt, it raises `Irregular` with those
rows, and the record codec then decides what each means or why it is invalid.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.checking import Screen
from typedrecord._batches.companions import check_zones
from typedrecord._batches.dimensions import NamedLengths
from typedrecord._batches.plan import CheckPlan
from typedrecord._batches.ragged import sums_of
from typedrecord._batches.rules import within_lengths
from typedrecord._batches.tables import Table, Trail, repeated, shape_leaves
from typedrecord._records.expansion import Expansion
from typedrecord._schema import nodes
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Column, Group, Member, Optional, Part, Repeated, batch_paths
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.codec import WireCodec
from typedrecord._wire.companions import UTC_ZONE, Zoned, zone_in
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.slots import MISSING_COUNT, Irregular


class Vectorized:
    def __init__(self, plan: CheckPlan, wire: WireCodec, expansion: Expansion | None) -> None:
        self._plan = plan
        self._root = root = plan.vectorized
        self._expansion = expansion
        self._wire = wire
        self._screens = {c.path: Screen(c, plan.of(c)) for c in root.columns}
        self._paths = batch_paths(root)
        self._extra_slots = [index for index, slot in enumerate(wire.slots) if slot.is_companion]

    def decode(self, payloads: Payloads) -> Table:
        raw = self._wire.decode_columns(payloads)
        for slot in self._extra_slots:  # Only pydantic can check extra fields.
            state = raw[slot].counts if raw[slot].steps is None else raw[slot].steps
            if (has_extras := np.asarray(state) > 0).any():
                raise Irregular(has_extras)
        if self._expansion:
            too_large = self._expansion.too_large(self._wire, raw, payloads)
            if too_large.any():
                raise Irregular(too_large)
        decoding = _Decoding(self._wire, self._plan, self._screens, raw, Table(len(payloads)))
        decoding.visit(self._root, _Scope.of_units(len(payloads)))
        decoding.table.columns = {path: decoding.table.columns[path] for path in self._paths}
        return decoding.table


@dataclass(frozen=True)
class _Scope:
    """The values that reach one level of the tree.

    A *unit* is whatever has one Feature for each key: a record, or a step. `per_unit` has the
    number of values in each, and `one_each` says that this is 1 for all of them.
    """

    per_unit: NDArray[np.int64]
    reached: NDArray[np.bool_]  # The units that must have the features from here down.
    trail: Trail = ()
    steps: NDArray[np.int64] | None = None  # Each record's steps, if the units are steps.
    one_each: bool = False

    @classmethod
    def of_units(cls, count: int, trail: Trail = (), steps: Any = None) -> _Scope:
        return cls(np.ones(count, np.int64), np.ones(count, bool), trail, steps, one_each=True)

    def require_units(self, fine: NDArray[np.bool_]) -> None:
        if not fine.all():
            raise Irregular(~fine if self.steps is None else sums_of(~fine, self.steps) > 0)

    def require_values(self, fine: NDArray[np.bool_]) -> None:
        if not fine.all():
            self.require_units(sums_of(~fine, self.per_unit) == 0)

    def past(self, level: Optional | Member | Repeated, lengths: NDArray[Any]) -> _Scope:
        per_unit = lengths.astype(np.int64) if self.one_each else sums_of(lengths, self.per_unit)
        drops_keys = not isinstance(level, Repeated) and level.ragged is None
        reached = per_unit > 0 if drops_keys else self.reached
        return _Scope(per_unit, reached, (*self.trail, (level, lengths)), self.steps)


@dataclass
class _Decoding:
    wire: WireCodec
    plan: CheckPlan
    screens: dict[str, Screen]
    raw: list[Any]
    table: Table

    def __post_init__(self) -> None:
        self._leaves: dict[str, Any] = {}
        self._named = NamedLengths()

    def visit(self, part: Part, scope: _Scope) -> None:
        match part:
            case Column():
                self._leaf(part, scope)
            case Optional():
                self.visit(part.inner, scope.past(part, self._presence(part, scope)))
            case Repeated() if part.node.steps:
                lengths = self._agreed([self._counts(slot, scope) for slot in part.slots], scope)
                inside = self._items(part, lengths[scope.reached], scope)
                if part.named is not None:
                    expected = self._named.along(part.named, scope.trail)
                    scope.require_values(lengths[scope.reached] == expected)
                self.visit(part.inner, _Scope.of_units(lengths.sum(), inside.trail, lengths))
            case Repeated():
                self.visit(
                    part.inner, self._items(part, self._lengths(part, part.ragged, scope), scope)
                )
            case Group():
                for child in part.sizes_first:
                    inner, member = child.inner, child.member
                    self.visit(inner, self._member(inner, member, scope) if member else scope)
                if part.extras:
                    self.table.add_extras(part.extras, scope.trail)

    def _items(self, part: Repeated, lengths: NDArray[Any], scope: _Scope) -> _Scope:
        if limits := self.plan.of(part).limits:
            scope.require_values(within_lengths(lengths, limits))
        return scope.past(part, lengths)

    def _state(self, slot: int, scope: _Scope) -> Any:
        whole_list = self.wire.slots[slot].steps and scope.steps is None
        return self.raw[slot].steps if whole_list else self.raw[slot].counts

    def _counts(self, slot: int, scope: _Scope) -> NDArray[np.int64]:
        """Return each unit's number of values in a feature, which must exist where it is needed."""
        state: NDArray[np.int64] = self._state(slot, scope)
        if scope.one_each and len(state) and state.min() >= 0:
            return state
        scope.require_units(np.where(scope.reached, state != MISSING_COUNT, state <= 0))
        counts: NDArray[np.int64] = np.maximum(state, 0)
        return counts

    def _agreed(self, counts: list[NDArray[np.int64]], scope: _Scope) -> NDArray[np.int64]:
        for other in counts[1:]:
            scope.require_units(other == counts[0])
        return counts[0]

    def _row_lengths(self, slots: list[int], scope: _Scope) -> NDArray[np.int64]:
        lengths: NDArray[np.int64] = self.raw[slots[0]].values
        for slot in slots:
            scope.require_units(self._counts(slot, scope) == scope.per_unit)
            scope.require_values(self.raw[slot].values == lengths)
        scope.require_values((lengths >= 0) & (lengths < 2**31))
        return lengths

    def _lengths(self, part: Part, ragged: int | None, scope: _Scope) -> Any:
        if ragged is not None:
            return self._row_lengths([s.lengths[ragged] for s in part.strands], scope)
        first = part.strands[0]  # The other strands are compared with it further down.
        counts = self._counts(first.lengths[0] if first.lengths else first.values, scope)
        return (counts if first.lengths else counts // (first.width or 1))[scope.reached]

    def _presence(self, part: Optional, scope: _Scope) -> Any:
        if part.ragged is not None:
            lengths = self._lengths(part, part.ragged, scope)
            scope.require_values(lengths <= 1)
            return lengths
        states = np.array([self._state(slot, scope) for slot in part.slots])
        if part.witness is not None:
            counts, values = self.raw[part.witness].counts, self.raw[part.witness].values
            ones = sums_of(values == 1, np.maximum(counts, 0))
            scope.require_units((counts < 0) | ((counts == 1) & (ones == 1)))
        if part.marks_none:
            scope.require_units((states != MISSING_COUNT).any(axis=0) | ~scope.reached)
        return states.max(axis=0)[scope.reached] >= part.empty_is_none

    def _member(self, part: Part, level: Member, scope: _Scope) -> _Scope:
        tags = self._leaves[level.tag_path]
        has_field = np.isin(tags, np.array(level.tags, tags.dtype))
        if level.ragged is not None:
            scope.require_values(self._lengths(part, level.ragged, scope) == has_field)
        return scope.past(level, has_field)

    def _leaf(self, column: Column, scope: _Scope) -> None:
        screen, first = self.screens[column.path], column.strands[0]
        raw, sizes = self.raw[first.values], None
        zones = raw.zones
        if scope.one_each and raw.uniform == first.width and len(column.strands) == 1:
            values = raw.values
        elif not scope.trail and screen.fills_default:
            values, zones = self._with_default(column, raw, scope)
        else:
            values, sizes = raw.values, self._check_counts(column, scope)
        require = scope.require_values
        if isinstance(column.leaf, nodes.Tensor):
            stored = self.raw[column.strands[-1].values].values
            named = {axis: self._named.along(path, scope.trail) for axis, path in column.named}
            flat, shapes = screen.arrays(raw, sizes, stored, named, scope.trail, require)
            leaves = shape_leaves(column, flat, shapes)
        else:
            leaves = screen.scalars(values, raw.sizes, scope.trail, require)
            self._named.note(column.path, leaves, scope.trail)
            if zones is not None:
                check_zones(column, values, zones, require)
        self._leaves[column.path] = leaves
        self.table.add(column, scope.trail, leaves, zones)

    def _check_counts(self, column: Column, scope: _Scope) -> NDArray[np.int64] | None:
        """Check that each strand has as many values as the leaves need.

        Returns each leaf's number of values if that varies, and otherwise None.
        """
        sizes = None
        for strand in column.strands:
            counts = self._counts(strand.values, scope)
            if strand.width is not None:
                scope.require_units(counts == scope.per_unit * strand.width)
            elif strand.lengths:
                sizes = self._row_lengths([strand.lengths[-1]], scope)
                scope.require_units(counts == sums_of(sizes, scope.per_unit))
            else:
                sizes = counts if scope.one_each else counts[scope.reached]
        return sizes

    def _with_default(self, column: Column, raw: Any, scope: _Scope) -> tuple[Any, Any]:
        """Each record's value, and its zone if any is not UTC."""
        is_given, default = raw.counts == 1, thaw(column.field.default or "")
        scope.require_units(is_given | (raw.counts < 0))
        values, zones = np.empty(len(is_given), raw.values.dtype), None
        values.fill(ELEMENTS[column.element].to_wire(default))
        values[is_given] = raw.values
        if raw.zones is not None or isinstance(default, Zoned):
            zones = repeated(zone_in(default), len(is_given))
            zones[is_given] = UTC_ZONE if raw.zones is None else raw.zones
        return values, zones
