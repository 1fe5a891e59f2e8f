"""Keeps track of None between a batch that is read and the columns that `write_batch` is given.

A batch attaches its masks to the columns that it gives out, and this module recovers them from
whatever the program has made of those. No None may be stored as a zero, and no value that was
filled in may be stored as None. A column that cannot say which it holds is refused.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedrecord._base.errors import EncodeError
from typedrecord._batches.gapped import (
    LEVEL_BITS,
    SHIFTED,
    UNSURE,
    VALUE,
    GappedArray,
    Gaps,
    as_given_out,
    column_under,
    is_blank,
    plain,
    source_path,
    with_gaps,
)
from typedrecord._batches.ragged import Ragged, lengths_of, ragged
from typedrecord._schema.tree import Column, Member, Optional

Masks = Mapping[str, NDArray[np.bool_]]

_MAY_HAVE_GAPS = (GappedArray, np.ma.MaskedArray, Ragged, list, tuple)

REMEDY = (
    "To choose rows, use batch.take(rows). To say where the Nones are, give "
    "np.ma.array(values, mask=~present) or a list with None in it. To store the zeros, give "
    "np.where(present, column, 0)"
)


@dataclass
class ColumnMasks:
    """The masks that apply to one column of a batch.

    A program may edit `Batch.present`, so `seen` has each mask as it was when the column's gaps
    were last set from it.
    """

    path: str
    present: Masks
    depths: dict[str, int]  # For each mask, from the outermost in: how many lists are around it.
    seen: dict[str, NDArray[np.bool_]] = field(default_factory=dict)

    def applied_to(self, column: Any, depth: int = 0) -> Any:
        """The column with the gaps that the masks have gained or lost since `seen`."""
        if isinstance(column, Ragged):
            values = self.applied_to(column.values, depth + 1)
            gaps = self._updated(column._gaps, column, depth)
            same = values is column.values and gaps is column._gaps
            return column if same else ragged(values, column.offsets, gaps, column._shapes)
        before = column.gaps if isinstance(column, GappedArray) else None
        after = self._updated(before, column, depth)
        return column if after is None or after is before else with_gaps(plain(column), after)

    def note_seen(self) -> None:
        self.seen = {path: np.array(self.present.get(path, True), bool) for path in self.depths}

    def _updated(self, gaps: Gaps | None, column: Any, depth: int) -> Gaps | None:
        levels = tuple(path for path, own in self.depths.items() if own == depth)
        masks = [np.asarray(self.present.get(level, True), bool) for level in levels]
        changed = np.zeros(len(column), bool)
        for level, mask in zip(levels, masks, strict=True):
            if mask.shape not in (changed.shape, ()):
                cause = f"its mask has {mask.size:,} entries for {len(column):,}"
                raise EncodeError(cause, field=level)
            changed |= mask != self.seen.get(level, True)
        if not changed.any():
            return gaps
        rows = np.zeros(len(column), np.uint8)
        for number, mask in reversed(list(enumerate(masks, 1))):
            rows[~mask] = number
        hidden = np.flatnonzero(changed & (rows != VALUE))
        rows[hidden[~_blank_rows(column, hidden)]] |= SHIFTED
        shape = (len(column),) if isinstance(column, Ragged) else column.shape
        gaps = gaps or Gaps(self.path, levels, np.zeros(shape, np.uint8))
        gaps.codes[changed] = rows[changed].reshape(-1, *[1] * (len(shape) - 1))
        return gaps


# The masks of each column that a batch has given out, by the column's id. Through this, an edit of
# `Batch.present` still applies after the column is put in another mapping. The weak reference
# removes the entry when the column is freed.
_given_out: dict[int, tuple[ColumnMasks, weakref.ref[Any]]] = {}
# The paths by which a program has taken a column with gaps, and whether the latest one had any. A
# list or a data frame that was made from such a column shows nothing of that, and may outlive it.
_out_with_gaps: dict[str, bool] = {}


def give_out(column: Any, masks: ColumnMasks) -> Any:
    """The column as a program gets it: one that knows its gaps."""
    column = masks.applied_to(column)
    masks.note_seen()
    if id(column) not in _given_out:
        _given_out[id(column)] = masks, weakref.ref(column, partial(_given_out.pop, id(column)))
    return column


def note_taken(path: str, column: Any) -> None:
    if (has_gaps := any(_gaps_by_depth(column))) or path in _out_with_gaps:
        _out_with_gaps[path] = has_gaps


def may_have_lost_gaps(path: str, is_array: bool) -> bool:
    """Going by its name. An ordinary array is also what a batch gives for a column with no gaps."""
    return _out_with_gaps.get(path, False) if is_array else path in _out_with_gaps


def without_gaps(column: Any) -> Any:
    """The same memory in ordinary arrays."""
    if not isinstance(column, Ragged):
        return plain(column)
    values = without_gaps(column.values)
    if values is column.values and column._gaps is None:
        return column
    return ragged(values, column.offsets, shapes=column._shapes)


class FoundGaps(NamedTuple):
    masks: dict[str, Any]  # Of each optional value that the columns speak for, inside its lists.
    informed: Collection[str]  # The names of the columns that know their gaps.
    arrays: Collection[str] = ()  # The names of those that are NumPy's own, or Ragged.


class _Vote(NamedTuple):
    """What one column says about which values are None, at one depth."""

    name: str
    levels: tuple[str, ...]
    codes: NDArray[np.uint8]  # One for each value.
    offsets: tuple[NDArray[np.int64], ...]  # Of the lists around the values.

    def absent(self, level: str) -> NDArray[np.bool_]:
        return np.asarray((self.codes != VALUE) & (self.codes <= self.levels.index(level) + 1))

    def refuse(self, where: NDArray[np.bool_], cause: str) -> EncodeError:
        row = int(where.argmax())
        for offsets in reversed(self.offsets):
            row = int(offsets.searchsorted(row, "right")) - 1
        return EncodeError(cause, record=row, field=self.name)


def find_gaps(columns: Mapping[str, Any], optional: Collection[str]) -> FoundGaps:
    """The masks of columns that came from batches. `optional` has the paths that may be None.

    A value is None where every column inside it still has a gap. Raises EncodeError for a gap that
    cannot be stored as None, and for a zero that may be a gap.
    """
    votes: list[_Vote] = []
    doubts: list[tuple[_Vote, NDArray[np.bool_]]] = []
    for name, column in columns.items():
        if type(column) is np.ndarray:
            if not (column.dtype.metadata or id(column) in _given_out):
                continue
        elif not isinstance(column, _MAY_HAVE_GAPS):
            continue
        if type(column) in (list, tuple) and isinstance(name, str) and levels_above(name, optional):
            _require_no_gap_in_rows(name, column)
        _require_gaps_masked(name, column, optional)
        column = _up_to_date(as_given_out(column))
        for gaps, values, offsets in _gaps_by_depth(column):
            vote, unsure = _vote(name, gaps, values, offsets, optional)
            if unsure.any():
                doubts.append((vote, unsure))
            elif vote.levels:
                votes.append(vote)
    masks: dict[str, NDArray[np.bool_]] = {}
    for vote in votes:
        for level in filter(optional.__contains__, vote.levels):
            known = masks.setdefault(level, np.zeros(len(vote.codes), bool))
            if known.shape != vote.codes.shape:
                raise EncodeError("its columns are from batches that differ", field=level)
            known |= ~vote.absent(level)
    for vote in votes:
        _require_stored_as_none(vote, masks)
    for vote, unsure in doubts:
        if max(levels_above(vote.name, optional), key=len, default=None) not in masks:
            raise vote.refuse(
                unsure,
                "it was made from a batch's column that has gaps, in a way that lost track of "
                f"them, so this zero may stand for None. {REMEDY}",
            )
    lists = {level: vote.offsets for vote in votes for level in vote.levels}
    nested: dict[str, Any] = dict(masks)
    for level in masks:
        for around in reversed(lists[level]):
            nested[level] = ragged(nested[level], around)
    arrays = {name for name, column in columns.items() if isinstance(column, np.ndarray | Ragged)}
    return FoundGaps(nested, {vote.name for vote in votes}, arrays)


def _up_to_date(column: Any) -> Any:
    """With any edits of its batch's `present`."""
    return _given_out[id(column)][0].applied_to(column) if id(column) in _given_out else column


def _require_gaps_masked(name: str, column: Any, optional: Collection[str]) -> None:
    """A masked array is stored as its mask says, so that must cover the gaps in its data."""
    offsets: tuple[NDArray[np.int64], ...] = ()
    while isinstance(column, Ragged):
        column, offsets = column.values, (*offsets, column.offsets)
    if not isinstance(column, np.ma.MaskedArray) or not column.ndim or not column.size:
        return
    if (data := column_under(column)) is not None:
        codes = _up_to_date(data).gaps.codes
    else:
        codes = np.uint8(UNSURE if source_path(np.asarray(column)) else VALUE)
    is_gap, blank = (codes & LEVEL_BITS) != VALUE, is_blank(np.asarray(column))
    if not levels_above(name, optional):  # What was computed from a gap is then plainly a value.
        is_gap &= blank
    if np.ma.getmask(column) is np.ma.nomask:  # Any mask is taken to settle the doubtful zeros.
        is_gap |= (codes == UNSURE) & blank
    if (bare := (is_gap & ~np.ma.getmaskarray(column)).reshape(len(column), -1).any(axis=1)).any():
        raise _Vote(name, (), codes, offsets).refuse(
            bare,
            "it is a masked array of a batch's column, and does not mask this gap. To keep the "
            "None, give np.ma.array(values, mask=~present), which adds to the mask that it has. To "
            "store a value, assign it: column[~present] = value",
        )


def _require_no_gap_in_rows(name: str, rows: Sequence[Any]) -> None:
    """A list of a column's rows, as `list(column)` gives, does not keep its gaps."""
    for index, row in enumerate(rows if set(map(type, rows)) & {GappedArray, Ragged} else ()):
        if any(gaps.path == name and gaps.codes.any() for gaps, *_ in _gaps_by_depth(row)):
            cause = f"it is a row of a batch's column, whose gaps a list does not keep. {REMEDY}"
            raise EncodeError(cause, record=index, field=name)


def optional_paths(columns: Iterable[Column]) -> set[str]:
    """The names of the masks of all that may be None, or absent from a union's member."""
    levels = (level for column in columns for level in column.levels)
    return {level.path for level in levels if isinstance(level, Optional | Member)}


def levels_above(path: str, masks: Collection[str]) -> list[str]:
    """Return the masks that belong to this field or to one around it, from the outermost in."""
    found: list[str] = []
    for end in [*(index for index, letter in enumerate(path) if letter == "."), len(path)]:
        nested, level = [], path[:end]
        while level in masks:  # Optionals around lists of optionals are `x`, `x?` and so on.
            nested.append(level)
            level += "?"
        found += reversed(nested)
    return found


def _gaps_by_depth(
    column: Any, offsets: tuple[NDArray[np.int64], ...] = ()
) -> Iterator[tuple[Gaps, Any, tuple[NDArray[np.int64], ...]]]:
    if isinstance(column, Ragged):
        if column._gaps is not None:
            yield column._gaps, column, offsets
        yield from _gaps_by_depth(column.values, (*offsets, column.offsets))
    elif isinstance(column, GappedArray):
        if not column.gaps.is_condition:
            yield column.gaps, column, offsets
    elif type(column) is np.ndarray and (path := source_path(column)):
        yield Gaps(path, (), np.full(column.shape, UNSURE, np.uint8)), column, offsets


def _vote(
    name: str,
    gaps: Gaps,
    values: Any,
    offsets: tuple[NDArray[np.int64], ...],
    optional: Collection[str],
) -> tuple[_Vote, NDArray[np.bool_]]:
    """Return a column's vote, and a mask of the zeros that may be gaps which it lost track of."""
    codes = gaps.codes.reshape(len(values), -1 if gaps.codes.size else 0)
    highest = codes.max(axis=1, initial=VALUE)
    marked = np.flatnonzero(highest)
    blank = np.zeros(len(values), bool)
    blank[marked] = _blank_rows(values, marked)
    vote = _Vote(name, gaps.levels, highest & LEVEL_BITS, offsets)
    is_gap = vote.codes != VALUE
    if name != gaps.path:
        if (moved := is_gap & blank).any():
            raise vote.refuse(
                moved,
                f"it is a batch's {gaps.path!r}, whose mask does not follow it to another name. "
                + REMEDY,
            )
        return vote._replace(levels=()), np.zeros(len(values), bool)
    if levels_above(name, optional):  # Otherwise what was computed from a gap is plainly a value.
        partly = is_gap & (codes.min(axis=1, initial=UNSURE) == VALUE)
        if (unclear := partly | (is_gap & ~blank & (highest & SHIFTED == 0))).any():
            raise vote.refuse(
                unclear,
                "the batch had None here, and the column has a value that was computed from the "
                "gap or fills only part of it. To keep the None, give np.ma.array(values, "
                "mask=~present). To store the value, assign it: column[~present] = value",
            )
    else:
        vote.codes[~blank & (highest & SHIFTED == 0)] = VALUE
    return vote, blank & (highest == UNSURE)


def _require_stored_as_none(vote: _Vote, masks: Masks) -> None:
    stored_as_zero = vote.codes != VALUE
    levels = [level for level in vote.levels if level in masks]
    for level in levels:
        stored_as_zero &= masks[level]
    if not stored_as_zero.any():
        return
    if not levels:
        cause = f"the batch has None here, and the field cannot. {REMEDY}"
    else:
        cause = (
            f"it has a gap where another column of {levels[0]!r} has a value: fill in all of "
            "them or none, and check that they are not from batches that differ"
        )
    raise vote.refuse(stored_as_zero, cause)


def _blank_rows(column: Any, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
    """For each of these rows, whether it holds what a gap does."""
    if isinstance(column, Ragged):
        return np.asarray(lengths_of(column)[rows] == 0)
    blank = is_blank(plain(column)[rows])
    return np.asarray(blank.all(axis=tuple(range(1, blank.ndim))))
