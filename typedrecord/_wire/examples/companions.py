"""Companions: features beside the ordinary ones, which hold what those cannot.

Above the wire a cell holds exact values: doubles, and times that know their zones. Encoding
*splits* such a cell into what other readers expect and, only if that loses something, a companion.
Decoding *folds* the two together again. A companion that does not fit its feature is ignored whole,
since another tool has edited the record.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from typedrecord._faults import Fault
from typedrecord._wire.backend import kernel
from typedrecord._wire.examples.slots import (
    MISSING,
    MISSING_COUNT,
    Absent,
    Form,
    Irregular,
    Kind,
    Slot,
    SlotColumn,
    key_under,
)

UTC_ZONE = "+00:00"
# An offset and perhaps a name, or nothing for a naive time.
ZONE_TEXT = re.compile(
    r"(?:([+-](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{6})?)?)(?:\[([^\[\]]+)\])?)?", re.ASCII
)

Counts = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Zoned(int):
    """A count of microseconds, of a time that is not in UTC. `zone` matches `ZONE_TEXT`."""

    zone: str

    def __new__(cls, count: int, zone: str) -> Self:
        self = super().__new__(cls, count)
        self.zone = zone
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Zoned, (int(self), self.zone)

    def __repr__(self) -> str:
        return f"{int(self)} ({self.zone or 'naive'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Zoned) and (int(self), self.zone) == (int(other), other.zone)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def zoned(count: int, zone: str) -> int:
    return count if zone == UTC_ZONE else Zoned(count, zone)


def zone_in(value: object) -> str:
    """The zone of a plain time."""
    return value.zone if isinstance(value, Zoned) else UTC_ZONE


def is_companion_key(key: str) -> bool:
    return key.rpartition("/")[2] in (Doubles.name, Zones.name, "_extra")


def key_is_taken(key: str, steps: bool) -> Fault:
    cause = "the record needs this key to keep a value whole, and it is another field's"
    return Fault(f"{cause}: give that field another Key(...)", key=key, steps=steps)


class Companion:
    """The companion of one slot. This class deals with steps, and a subclass with the values.

    Among a record's slots, `owner` is the place of the ordinary one, and `index` of its own `slot`.
    `index` is None if a field has taken its key.
    """

    name: str  # The last part of its key.
    form: Form

    def __init__(self, of: Slot, owner: int = 0) -> None:
        key, is_text = key_under(of.key, self.name), self.form == "list"
        self.slot = Slot(key, of.steps, "bytes", self.form, is_text, is_companion=True)
        self.owner = owner
        self.index: int | None = None

    def split(self, cell: Any) -> tuple[Any, Any]:
        """A cell that is there, as the ordinary one and its companion's. Raises `key_is_taken`."""
        if self.slot.steps:
            steps = list(map(self._split_feature, cell))
            ordinary, held = [step for step, _ in steps], [own for _, own in steps]
        else:
            ordinary, held = self._split_feature(cell)
        if not (any(held) if self.slot.steps else held):
            return cell, MISSING
        if self.index is None:
            raise key_is_taken(self.slot.key, self.slot.steps)
        return ordinary, held

    def fold(self, cell: Any, held: Any) -> Any:
        """Return the exact cell, or the ordinary one if its companion does not fit it."""
        if type(cell) is Absent or type(held) is Absent:
            return cell
        if not self.slot.steps:
            return cell if (exact := self._fold_feature(cell, held)) is None else exact
        steps = list(map(self._fold_feature, cell, held))
        return steps if len(cell) == len(held) and None not in steps else cell

    def split_column(self, column: SlotColumn) -> tuple[SlotColumn, SlotColumn]:
        """Raises a Fault whose index is a row, if that needs a key which is taken."""
        column, held = self._split_features(column)
        if held is None:
            rows = len(column.counts if column.steps is None else column.steps)
            return column, _missing_column(rows, column.steps is not None)
        held, needs = left_out_where_empty(held, column.steps)
        if self.index is None and needs.any():
            raise key_is_taken(self.slot.key, self.slot.steps).under(int(needs.argmax()))
        return column, held

    def fold_column(self, column: SlotColumn, held: SlotColumn | None) -> SlotColumn:
        """Raises Irregular for the rows whose companions do not fit, which `fold` then ignores."""
        if held is None or not len(held.values):
            return column
        steps = None if column.steps is None else np.maximum(column.steps, 0)
        if steps is not None and held.steps is not None:
            has_list = held.steps > 0
            if (unfit := has_list & (held.steps != steps)).any():
                raise Irregular(unfit)
            counts = np.zeros(len(column.counts), np.int64)
            counts[np.repeat(has_list, steps)] = held.counts
            held = held._replace(counts=counts)
        column, unfit = self._fold_features(column, held)
        if unfit.any():
            raise Irregular(unfit if steps is None else _any_in(unfit, steps))
        return column

    def _split_feature(self, feature: Any) -> tuple[Any, list[Any]]:
        """One Feature's ordinary cell, and the companion's values, or none if it is not needed."""
        raise NotImplementedError

    def _fold_feature(self, feature: Any, held: Any) -> Any:
        """One Feature's exact cell, or None if the companion's values do not fit."""
        raise NotImplementedError

    def _split_features(self, column: SlotColumn) -> tuple[SlotColumn, Any]:
        """The ordinary column, and any companion's, with a count of 0 where it is not needed."""
        raise NotImplementedError

    def _fold_features(self, column: SlotColumn, held: SlotColumn) -> tuple[SlotColumn, Mask]:
        """The exact column, and a mask of the Features that `held` does not fit."""
        raise NotImplementedError


class Doubles(Companion):
    """One bytes value, of all the feature's values as doubles, if float32 rounds any of them."""

    name, form = "_float64", "buffer"

    def _split_feature(self, feature: Any) -> tuple[Any, list[Any]]:
        exact = np.array(_values_of(feature), "<f8")
        return feature, [exact.tobytes()] if _are_rounded(exact, _narrowed(exact)).any() else []

    def _fold_feature(self, feature: Any, held: Any) -> Any:
        if type(held) is Absent or not held:
            return feature
        stored = np.array(_values_of(feature), np.float32)
        if len(held) != 1 or len(held[0]) != 8 * len(stored):
            return None
        exact = np.frombuffer(held[0], "<f8")
        return _like(feature, exact.tolist()) if _round_to(exact, stored).all() else None

    def _split_features(self, column: SlotColumn) -> tuple[SlotColumn, Any]:
        if (floats := kernel and kernel.narrowed(column.values)) is not None:
            return SlotColumn(floats, column.counts, column.steps), None
        exact = np.ascontiguousarray(column.values, "<f8")
        ordinary = column._replace(values=_narrowed(exact))
        if not np.count_nonzero(rounded := _are_rounded(exact, ordinary.values)):
            return ordinary, None
        needs = _any_in(rounded, counts := np.maximum(column.counts, 0))
        kept = exact if needs.all() else exact[np.repeat(needs, counts)]
        held = SlotColumn(kept.view(np.uint8), needs.astype(np.int64), sizes=8 * counts[needs])
        return ordinary, held

    def _fold_features(self, column: SlotColumn, held: SlotColumn) -> tuple[SlotColumn, Mask]:
        counts, has_one = np.maximum(column.counts, 0), held.counts > 0
        if not (unfit := held.counts > 1).any():
            unfit[has_one] = held.sizes != 8 * counts[has_one]
        if unfit.any():
            return column, unfit
        stored = _narrowed(column.values)  # Decoding gave them as doubles.
        places = slice(None) if has_one.all() else np.repeat(has_one, counts)
        column.values[places] = held.values.view("<f8")
        return column, _any_in(~_round_to(column.values, stored), counts)


def _narrowed(exact: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(all="ignore"):
        return exact.astype(np.float32)


def _are_rounded(exact: NDArray[Any], stored: NDArray[np.float32]) -> Mask:
    differs: Mask = stored != exact
    return differs & ~np.isnan(exact) if np.count_nonzero(differs) else differs


def _round_to(exact: NDArray[Any], stored: NDArray[np.float32]) -> Mask:
    """Bits are compared, to tell the two zeros apart. No writer lets a double overflow."""
    same = _narrowed(exact).view(np.int32) == stored.view(np.int32)
    if not np.isfinite(stored).all():
        same &= np.isinf(stored) <= np.isinf(exact)
        same = np.where(np.isnan(stored), np.isnan(exact), same)
    return np.asarray(same)


class Zones(Companion):
    """One text for each time, if any of them is not in UTC."""

    name, form = "_zone", "list"

    def _split_feature(self, feature: Any) -> tuple[Any, list[Any]]:
        if Zoned not in map(type, times := _values_of(feature)):
            return feature, []
        return _like(feature, list(map(int, times))), list(map(zone_in, times))

    def _fold_feature(self, feature: Any, held: Any) -> Any:
        if type(held) is Absent or not held:
            return feature
        times = _values_of(feature)
        fits = len(held) == len(times) and all(map(ZONE_TEXT.fullmatch, held))
        return _like(feature, list(map(zoned, times, held))) if fits else None

    def _split_features(self, column: SlotColumn) -> tuple[SlotColumn, Any]:
        if column.zones is None:
            return column, None
        return column, unusual_texts(column.zones, UTC_ZONE, np.maximum(column.counts, 0))

    def _fold_features(self, column: SlotColumn, held: SlotColumn) -> tuple[SlotColumn, Mask]:
        counts, has_some = np.maximum(column.counts, 0), held.counts > 0
        if (unfit := has_some & (held.counts != counts)).any():
            return column, unfit
        zones = np.full(len(column.values), UTC_ZONE, object)
        zones[np.repeat(has_some, counts)] = held.values
        if wrong := {zone for zone in set(held.values.tolist()) if not ZONE_TEXT.fullmatch(zone)}:
            unfit = _any_in(np.array([zone in wrong for zone in zones], bool), counts)
        return column._replace(zones=zones), unfit


COMPANION_OF: dict[Kind, type[Companion]] = {"float": Doubles, "int64": Zones}


def companions_of(slots: Sequence[Slot]) -> list[Companion]:
    """Those whose keys are free get the places after the last of `slots`, in order."""
    taken, index = {slot[:2] for slot in slots}, len(slots)
    found = [COMPANION_OF[s.kind](s, owner) for owner, s in enumerate(slots) if s.has_companion]
    for companion in found:
        if companion.slot[:2] not in taken:
            companion.index, index = index, index + 1
    return found


def unusual_texts(texts: NDArray[Any], usual: str, counts: Counts) -> SlotColumn:
    """A companion's column of texts, whose Features are empty where all theirs are `usual`."""
    needs = _any_in(texts != usual, counts)
    return SlotColumn(texts[np.repeat(needs, counts)], counts * needs)


@functools.lru_cache(maxsize=16)
def _missing_column(rows: int, has_steps: bool) -> SlotColumn:
    counts = np.broadcast_to(np.int64(MISSING_COUNT), rows)
    return SlotColumn([], counts[:0], counts) if has_steps else SlotColumn([], counts)


def left_out_where_empty(held: SlotColumn, steps: Counts | None) -> tuple[SlotColumn, Mask]:
    """A companion's column as it is stored, and which records have it."""
    needs = held.counts > 0
    if steps is None:
        return held._replace(counts=np.where(needs, held.counts, MISSING_COUNT)), needs
    needs = _any_in(needs, steps := np.maximum(steps, 0))
    counts = held.counts[np.repeat(needs, steps)]
    return held._replace(counts=counts, steps=np.where(needs, steps, MISSING_COUNT)), needs


def _any_in(marks: Mask, counts: Counts) -> Mask:
    """Whether each run of `counts` marks has a True."""
    found = np.zeros(len(counts), bool)
    if marks.any():
        found[np.repeat(np.arange(len(counts)), counts)[marks]] = True
    return found


def _values_of(feature: Any) -> list[Any]:
    return [] if type(feature) is Absent else feature if isinstance(feature, list) else [feature]


def _like(feature: Any, values: list[Any]) -> Any:
    """The values in the form that this Feature's cell has."""
    return (values if isinstance(feature, list) else values[0]) if values else feature
