"""Reads as much of a bad payload as can be read, so that each of its faults can be reported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from typedrecord._faults import Fault, as_fault
from typedrecord._models.schema import Schema
from typedrecord._records.assembly import Assembler, Cells, ReadMany
from typedrecord._records.expansion import Expansion
from typedrecord._schema.tree import Child, Group
from typedrecord._wire.codec import WireCodec
from typedrecord._wire.messages import parse_either
from typedrecord._wire.slots import Absent


class AlreadyReported(Fault):
    """Marks a value that cannot be read because of a fault in its whole feature."""

    def __init__(self) -> None:
        super().__init__("")


class _Unreadable(list[Any]):
    """The cell of a feature that could not be decoded. Code that counts values finds none in it."""


class Salvager(Assembler):
    """An assembler that puts a Fault in the place of each field that it cannot read, and goes on.

    A fault of a whole feature has no one place, since in a list it touches every item. Such faults
    are collected in a list, which is passed around as an extra cell after those of the slots.
    """

    def __init__(self, schema: Schema, wire: WireCodec) -> None:
        super().__init__(schema._layout.slots)
        self._wire = wire
        self._read = self.reader(schema._layout.root)

    def salvage(self, payload: bytes, expansion: Expansion | None) -> tuple[Any, list[Fault]]:
        """The plain record with faults in it, and the faults of whole features."""
        faults: list[Fault] = []

        def unreadable(fault: Fault) -> list[Any]:
            faults.append(fault)
            if not fault.steps or fault.rule == "unread_feature":
                return _Unreadable()
            lists = parse_either(payload).feature_lists.feature_list
            return [_Unreadable()] * len(lists[fault.key or ""].feature) or _Unreadable()

        cells = self._wire.salvage(payload, unreadable)
        try:
            if expansion:
                expansion.check(cells)
        except Fault as too_large:  # Looking further would fill that memory.
            return too_large, faults
        return self._read([*cells, faults]), faults

    def filler(self, child: Child) -> Callable[[dict[str, Any], Cells], None]:
        fill = super().filler(child)

        def fill_or_mark(record: dict[str, Any], cells: Cells) -> None:
            try:
                fill(record, cells)
            except Fault as fault:
                record[str(fault.path.pop(0))] = fault

        return fill_or_mark

    def _values(self, cells: Cells, slot: int) -> Any:
        if isinstance(cells[slot], _Unreadable):
            raise AlreadyReported
        return super()._values(cells, slot)

    def _settle(self, record: dict[str, Any], child: Child, why: Absent) -> None:
        try:
            super()._settle(record, child, why)
        except Fault as fault:
            record[str(fault.path.pop(0))] = fault

    def _member(self, union: Group, value: Any) -> Group:
        if isinstance(value, Fault):
            raise AlreadyReported
        return super()._member(union, value)

    def _many_field(self, child: Child) -> ReadMany:
        read = super()._many_field(child)

        def read_or_mark(cells: Cells, count: int) -> list[Any]:
            try:
                return read(cells, count)
            except (ValueError, Fault) as error:
                if not isinstance(fault := as_fault(error), AlreadyReported):
                    fault.path[:1] = child.path.split(".")
                    cells[-1].append(fault)
                return [AlreadyReported()] * count

        return read_or_mark
