"""One leaf's column: converted, checked and put into its slots."""

from __future__ import annotations

from typing import Any

import numpy as np

from typedrecord._batches.coercion import ArrayCoercion, ScalarCoercion
from typedrecord._batches.companions import check_zones, counts_and_zones
from typedrecord._batches.given import Strings, without_none
from typedrecord._batches.places import Places
from typedrecord._batches.plan import Checks
from typedrecord._batches.ragged import Mask
from typedrecord._batches.rules import LeafRules
from typedrecord._faults import Fault
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column
from typedrecord._wire.companions import UTC_ZONE


class ScalarWriter:
    def __init__(self, column: Column, checks: Checks) -> None:
        assert column.scalar is not None
        self._column = column
        self._path, self._strand = column.path, column.strands[0]
        self._element = element = column.scalar.stored_as
        self._coercion = ScalarCoercion(column)
        self._rules = LeafRules(column, checks)
        is_string = element.as_is and element.kind == "bytes"
        self._takes_strings = is_string and not column.shape and not self._rules.are_distinct
        self._to_wire = None if element.as_is else element.column_to_wire
        self._is_gappy_integer = column.optional and np.dtype(column.dtype).kind in "iu"

    def plain(self, places: Places, given: Any) -> Any:
        """Return the values in plain form, without checking their constraints."""
        may_be_rounded = self._is_gappy_integer and self._path in places.from_pandas
        try:
            return self._coercion.plain(given, may_be_rounded)
        except Fault as fault:
            raise places.refuse_fault(fault, self._path, self._column.key) from None

    def sort_keys(self, places: Places, columns: dict[str, Any]) -> Any:
        """Return what puts a set's items in their stored order, and is equal for repeated ones."""
        if self._column.zone_path is None:
            return self.plain(places, columns[self._path])
        counts, zones = self._times(places, columns)
        return counts if zones is None else 3 * counts + 2 * (zones != UTC_ZONE) - (zones == "")

    def _times(self, places: Places, columns: dict[str, Any]) -> tuple[Any, Any]:
        plain, path = self.plain(places, columns[self._path]), self._column.zone_path or ""
        try:
            return counts_and_zones(self._column, plain, columns.get(path))
        except Fault as fault:
            raise places.refuse_fault(fault, path) from None

    def _write_times(self, places: Places, columns: dict[str, Any]) -> None:
        counts, zones = self._times(places, columns)
        self._rules.check_scalars(counts, places.list_lengths, places.require)
        places.fill(self._strand, counts)
        if zones is not None:
            check_zones(self._column, counts, zones, places.require)
            places.fill_zones(self._strand.values, zones)

    def write(self, places: Places, columns: dict[str, Any]) -> None:
        if self._column.zone_path:
            return self._write_times(places, columns)
        given, values = columns[self._path], None
        if self._takes_strings and places.trusts_strings:
            given = without_none(given, "text")
            if type(given) is np.ndarray:
                values = given if given.dtype.kind == "O" and given.ndim == 1 else None
            elif hasattr(given, "strings") and (strings := self._checked_strings(given)):
                return places.fill(self._strand, strings.data, strings.sizes)
        if values is None:
            values = self.plain(places, given)
        if not self._rules.take_anything:
            lengths = places.list_lengths
            values = self._rules.check_scalars(values, lengths, places.require, is_writing=True)
        places.named.note(self._path, values, places.trail)
        if self._to_wire is None:
            return places.fill(self._strand, values)
        width = self._element.width
        sizes = np.full(len(values), width, np.int64) if width else None
        places.fill(self._strand, self._to_wire(values), sizes)

    def _checked_strings(self, given: Any) -> Strings | None:
        """Return the column as one run of bytes if it has that form and is valid, and otherwise
        None.

        That spares a Python object for each value. Constraints are checked on the distinct values.
        """
        strings: Strings | None = given.strings(self._element)
        if strings is None or self._rules.take_anything or self._rules.are_met_by_sizes(*strings):
            return strings
        verdicts: list[Mask] = []
        distinct = np.array(given.distinct(), object)
        stored = self._rules.check_scalars(distinct, None, verdicts.append, is_writing=True)
        verdicts.append(stored == distinct)
        return strings if all(all(fine.tolist()) for fine in verdicts) else None


class ArrayWriter:
    def __init__(self, column: Column, checks: Checks) -> None:
        assert isinstance(column.leaf, nodes.Tensor)
        self._column = column
        self._encoding = column.leaf.stored_as
        self._coercion = ArrayCoercion(column)
        self._rules = LeafRules(column, checks)

    def write(self, places: Places, columns: dict[str, Any]) -> None:
        column = self._column
        try:
            flat, shapes = self._coercion.plain(columns[column.path])
        except Fault as fault:
            raise places.refuse_fault(fault, column.path, column.key) from None
        if column.named:
            _hold_to_names(column, shapes, places)
        self._rules.check_shapes(shapes, places.list_lengths, places.require)
        try:
            values, byte_sizes = self._encoding.write_column(flat, shapes)
        except Fault as fault:
            raise places.refuse_fault(fault, column.path) from None
        first, *others = column.strands
        places.fill(first, values, byte_sizes, None if first.width else shapes.prod(axis=1))
        for strand in others:
            places.fill(strand, shapes.ravel())


def _hold_to_names(column: Column, shapes: Any, places: Places) -> None:
    """Refuse an array whose shape disagrees with the fields that name its dimensions.

    Reading back would miss this, since any array of the right size takes the named shape.
    """

    def require(fine: Mask, cause: str, lengths: Any) -> None:
        if not fine.all():
            index = int(fine.argmin())
            found = f"the array has shape {tuple(shapes[index].tolist())}"
            cause = f"{found}, {cause} {None if lengths[index] == -1 else lengths[index]}"
            raise places.refuse(index, cause, column.path)

    for axis, path in column.named:
        lengths = places.named.along(path, places.trail)
        # A Ragged has no rows in which to keep the later dimensions of an empty array.
        unknown = (shapes[:, axis] == 0) & (shapes[:, :axis] == 0).any(axis=1) & (lengths > 0)
        shapes[unknown, axis] = lengths[unknown]
        require(shapes[:, axis] == lengths, f"but {path} is", lengths)
        if None in column.dims and not column.keeps_shape:
            keeps = (lengths > 0) | (shapes[:, column.dims.index(None)] == 0)
            require(keeps, f"which would be lost where {path} is", lengths)
