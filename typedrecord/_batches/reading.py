"""Payloads to a table of the valid records, and the errors of the others.

1. `prepare` decodes whole columns, for the records that their checks can vouch for. It runs none of
   the user's code, so any thread can do it.
2. `decode` then takes the records in order. One that was doubted goes through the record codec,
   which says what it means or why it is invalid. Of the others, pydantic sees only the fields that
   the plan left to it.
"""

import functools
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from typedrecord._batches.checks import CheckPlan
from typedrecord._batches.columns import Mask
from typedrecord._batches.decoding import ColumnDecoder
from typedrecord._batches.tables import Table, gather, stored_in
from typedrecord._errors import DecodeError, SchemaError
from typedrecord._faults import Fault, as_fault, spell
from typedrecord._models.classes import OMITTED
from typedrecord._models.core_schemas import FEW_ITEMS_BYTES
from typedrecord._models.custom import without_reading_back
from typedrecord._models.structs import StructBinding
from typedrecord._models.validation import validated
from typedrecord._records.assembly import record_assembler
from typedrecord._records.changes import change_between
from typedrecord._records.model import ModelCodec
from typedrecord._records.shredding import shredder
from typedrecord._schema.tree import Group
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.slots import MISSING, Irregular
from typedrecord._wire.payloads import Payloads


class Prepared(NamedTuple):
    table: Table  # The vectorized fields of the rows that are `vouched` for.
    vouched: Mask
    assembled: dict[int, Any]  # By row, what pydantic will need, if that was worth doing ahead.


class _Fields:
    """A codec's reading methods, for some fields of a record whose others are known to be valid."""

    def __init__(self, codec: ModelCodec[Any], group: Group) -> None:
        self._codec = codec
        attributes = codec.binding.attributes
        self._names = [(c.name, attributes.get(c.name, c.name)) for c in group.children]
        self._read = record_assembler(group, codec.wire.slots)
        # Decoding the other features would make an object of each of their values.
        self._used = [slot for child in group.children for slot in child.slots]
        used = [codec.wire.slots[slot]._replace(strays=()) for slot in self._used]
        self._wire = WireCodec(used, closed=False)
        self._blank = [MISSING] * len(codec.wire.slots)
        self._shred = shredder(group, range(len(self._blank)))
        names = [child.name for child in group.children]
        self._validators = [codec.checks.validator_of(names, fast) for fast in (False, True)]

    def _cells(self, payload: memoryview) -> list[Any]:
        cells = self._blank.copy()
        for slot, cell in zip(self._used, self._wire.decode(payload), strict=False):
            cells[slot] = cell
        return cells

    def packs_to(self, plain: Any, payload: memoryview) -> bool:
        with suppress(ValueError, Fault):  # Arrays cannot be compared so.
            return self._shred(plain) == self._cells(payload)
        return False

    def assemble(self, payload: memoryview) -> Any:
        return self._read(self._cells(payload))

    def unpack(self, payload: memoryview, plain: Any = None) -> Any:
        """`plain` is what `assemble` gave, if that was done ahead."""
        codec = self._codec
        try:
            plain = self.assemble(payload) if plain is None else plain
            data = codec.binding.lift(plain)
            validate = self._validators[len(payload) > FEW_ITEMS_BYTES]
            return validated(validate, data, codec.reporter.invalid)
        except Fault as fault:
            error = codec.reporter.decode_error(fault, payload)
        raise error  # Out here it has no context, which could show a hidden value.

    def lower(self, record: Any, binding: StructBinding) -> Any:
        plain = {}
        for name, attribute in self._names:
            try:
                plain[name] = binding.fields[name].lower(record.get(attribute, OMITTED))
            except (ValueError, Fault) as error:
                raise as_fault(error).under(name) from error.__cause__
        return plain


class TableDecoder:
    def __init__(self, codec: ModelCodec[Any]) -> None:
        self._codec, self.plan = codec, CheckPlan(codec)
        self._by_columns = ColumnDecoder(codec, self.plan)
        self._fields = _Fields(codec, self.plan.validated) if self.plan.validated.children else None
        self._binding = without_reading_back(codec.binding)
        self._stored = stored_in(codec.layout.root)

    @functools.cached_property
    def schema_json(self) -> str:
        return self._codec.schema.to_json()

    @functools.cached_property
    def _empty(self) -> Table:
        return gather(self._stored, [])

    def prepare(self, payloads: Payloads, is_ahead: bool = False) -> Prepared:
        table, some, vouched = None, payloads, np.full(len(payloads), not self.plan.needs_record)
        while table is None and len(some) and not self.plan.needs_record:
            try:
                table = self._by_columns.decode(some)
            except Irregular as irregular:
                vouched[vouched] = ~irregular.rows
                some = payloads.select(vouched.nonzero()[0])
        assembled = {}
        if is_ahead and self._codec.is_compressed:
            for row, way in self._left_to_pydantic(vouched):
                with suppress(Fault, DecodeError):  # It is raised again in its turn.
                    assembled[row] = way.assemble(payloads[row])
        return Prepared(table or gather(stored_in(self.plan.vectorized), []), vouched, assembled)

    def _left_to_pydantic(self, vouched: Mask) -> list[tuple[int, _Fields | ModelCodec[Any]]]:
        """Each row that needs more than its columns, and what validates it."""
        if (fields := self._fields) is None:
            return [(row, self._codec) for row in (~vouched).nonzero()[0].tolist()]
        return [(row, fields if own else self._codec) for row, own in enumerate(vouched.tolist())]

    def decode(
        self, payloads: Payloads, prepared: Prepared | None = None
    ) -> tuple[Table, list[tuple[int, DecodeError]]]:
        """Return the valid records in order, and the index and error of each invalid one."""
        if not len(payloads):
            return self._empty, []
        table, vouched, assembled = prepared or self.prepare(payloads)
        if not (left := self._left_to_pydantic(vouched)):
            return table, []
        records, fields, errors, unfit, valid = [], [], [], None, np.ones(len(payloads), bool)
        buffer, starts, ends = payloads.buffer, payloads.starts.tolist(), payloads.ends.tolist()
        for row, way in left:
            view, plain = buffer[starts[row] : ends[row]], assembled.get(row)
            try:
                if isinstance(way, _Fields):
                    fields.append(way.lower(way.unpack(view, plain), self._binding))
                elif plain is None:
                    records.append(self._binding.lower(way.unpack(view)))
                else:
                    records.append(self._binding.lower(way.unpack_assembled(plain, view)))
            except DecodeError as error:
                errors.append((row, error))
                valid[row] = False
            except Fault as fault:
                unfit = fault
                break
        if unfit:
            raise self._fits_no_column(unfit)
        if not (vouched & valid).any():
            return gather(self._stored, records), errors
        if self._fields:  # Their columns go beside the others.
            table = table.take(valid[vouched].nonzero()[0]) if errors else table
            beside = gather(stored_in(self.plan.validated), fields)
            found, masks = table.columns | beside.columns, table.masks | beside.masks
            columns = {path: found[path] for path in self._empty.columns}
            table = replace(self._empty, size=table.size, columns=columns, masks=masks)
        if records:  # Their rows go among the others.
            rows = np.concatenate([(vouched & valid).nonzero()[0], (~vouched & valid).nonzero()[0]])
            table = Table.join([table, gather(self._stored, records)]).take(rows.argsort())
        return table, errors

    def _fits_no_column(self, fault: Fault) -> SchemaError:
        """The record is valid, so it must not be skipped as if it were not."""
        cause = self._codec.reporter.details(fault)["msg"]
        return SchemaError(
            f"{spell([self._codec.name, *fault.path])}: the model gives a value that "
            f"no column can hold ({cause}): make its default and validators give the "
            "declared type, add `| None`, or mark it Skip()"
        )

    def first_refusal(self, payloads: Payloads, doubted: Mask) -> tuple[int, DecodeError] | None:
        """Return the first of some new payloads that a reader would refuse or change, and why."""
        codec, root = self._codec, self._codec.root
        for row, way in self._left_to_pydantic(~doubted & (not self.plan.needs_record)):
            try:
                record = way.unpack(payload := payloads[row])
                after = way.lower(record, codec.binding) if isinstance(way, _Fields) else record
                if way.packs_to(after, payload):  # A quick sign that nothing was changed.
                    continue
                before = way.assemble(payload)
                after = after if isinstance(way, _Fields) else codec.binding.lower(record)
                if change := change_between(root, before, after, codec.hidden.names_in_json):
                    raise change
            except DecodeError as error:
                return row, error
            except Fault as fault:
                return row, codec.reporter.decode_error(fault, payload)
        return None


table_decoder = functools.lru_cache(maxsize=64)(TableDecoder)
