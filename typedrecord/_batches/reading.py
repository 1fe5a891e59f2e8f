"""Payloads to a table of the valid records, and the errors of the others.

1. `prepare` decodes whole columns, for the records that their checks can vouch for. It runs none of
   the user's code, so any thread can do it.
2. `decode` then takes the records in order. One that was doubted goes through the record codec,
   which says what it means or why it is invalid. Of the others, pydantic sees only the fields that
   `plan.py` left to it.
"""

from __future__ import annotations

import functools
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.columnar import Vectorized
from typedrecord._batches.plan import CheckPlan
from typedrecord._batches.tables import Table, gather, stored_in
from typedrecord._errors import DecodeError, SchemaError
from typedrecord._faults import Fault, as_fault, spell
from typedrecord._models.classes import OMITTED
from typedrecord._models.core_schemas import FEW_ITEMS_BYTES
from typedrecord._models.custom import without_reading_back
from typedrecord._models.structs import StructBinding
from typedrecord._models.validation import validated
from typedrecord._records import dimensions
from typedrecord._records.assembly import Assembler
from typedrecord._records.changes import change_between
from typedrecord._records.compressed import has_compressed_arrays
from typedrecord._records.model import ModelCodec
from typedrecord._schema.tree import Group
from typedrecord._wire.codec import WireCodec
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.slots import MISSING, Irregular


class Prepared(NamedTuple):
    table: Table  # The vectorized fields of the rows that are `vouched` for.
    vouched: NDArray[np.bool_]
    assembled: dict[int, Any]  # By row, what pydantic will need, if that was worth doing ahead.


class _Records:
    """Validates whole records."""

    def __init__(self, codec: ModelCodec[Any]) -> None:
        self._codec = codec

    def assemble(self, payload: memoryview) -> Any:
        return self._codec.assemble(payload)

    def validate(self, payload: memoryview, plain: Any = None) -> Any:
        """Raises DecodeError. `plain` is what `assemble` gave, if it was called, and is used up."""
        if plain is None:
            return self._codec.unpack(payload)
        return self._codec.unpack_assembled(plain, payload)

    def lower(self, record: Any, binding: StructBinding) -> Any:
        return binding.lower(record)

    def packs_to(self, record: Any, payload: memoryview) -> bool:
        """A quick sign that validation has changed nothing."""
        return self._codec.packs_to(record, payload)


class _Fields(_Records):
    """Validates some fields of a record, whose others are known to be valid."""

    def __init__(self, codec: ModelCodec[Any], group: Group) -> None:
        super().__init__(codec)
        attributes = codec.binding.attributes
        self._names = [(c.name, attributes.get(c.name, c.name)) for c in group.children]
        self._read = Assembler(codec.wire.slots).reader(group)
        # Decoding the other features would make an object of each of their values.
        self._used = [slot for child in group.children for slot in child.slots]
        self._wire = WireCodec([codec.wire.slots[slot] for slot in self._used], closed=False)
        self._blank = [MISSING] * len(codec.wire.slots)
        self._shape = dimensions.shaper(group) if group.is_sized else None
        names = [child.name for child in group.children]
        self._validators = [codec.checks.validator_of(names, fast) for fast in (False, True)]

    def assemble(self, payload: memoryview) -> Any:
        cells = self._blank.copy()
        for slot, cell in zip(self._used, self._wire.decode(payload), strict=True):
            cells[slot] = cell
        plain = self._read(cells)
        return self._shape(plain) if self._shape else plain

    def validate(self, payload: memoryview, plain: Any = None) -> Any:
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

    def packs_to(self, record: Any, payload: memoryview) -> bool:
        return False


class TableDecoder:
    def __init__(self, codec: ModelCodec[Any]) -> None:
        self._codec = codec
        self._columns = stored_in(codec.layout.root)
        self.plan = plan = CheckPlan(codec)
        self._vectorized = Vectorized(plan, codec.wire, codec.expansion)
        self._records = _Records(codec)
        self._fields = _Fields(codec, plan.validated) if plan.validated.children else None
        self._converter = without_reading_back(codec.binding)

    @functools.cached_property
    def schema_json(self) -> str:
        return self._codec.schema.to_json()

    def prepare(self, payloads: Payloads, is_ahead: bool = False) -> Prepared:
        table, vouched = None, np.full(len(payloads), not self.plan.needs_record)
        while table is None and vouched.any():
            try:
                table = self._vectorized.decode(payloads.select(vouched.nonzero()[0]))
            except Irregular as irregular:
                vouched[vouched] = ~irregular.rows
        assembled = {}
        if is_ahead and has_compressed_arrays(self._codec.schema):
            for row, validator in self._left_to_pydantic(vouched):
                with suppress(Fault, DecodeError):  # It is raised again in its turn.
                    assembled[row] = validator.assemble(payloads[row])
        return Prepared(table or gather(stored_in(self.plan.vectorized), []), vouched, assembled)

    def _left_to_pydantic(self, vouched: NDArray[np.bool_]) -> list[tuple[int, _Records]]:
        if self._fields is None:
            return [(row, self._records) for row in (~vouched).nonzero()[0].tolist()]
        ways = (self._records, self._fields)
        return [(row, ways[is_vouched]) for row, is_vouched in enumerate(vouched.tolist())]

    def decode(
        self, payloads: Payloads, prepared: Prepared | None = None
    ) -> tuple[Table, list[tuple[int, DecodeError]]]:
        """Return the valid records in order, and the index and error of each invalid one."""
        if not len(payloads):
            return self._empty, []
        table, vouched, assembled = prepared or self.prepare(payloads)
        if not (left := self._left_to_pydantic(vouched)):
            return table, []
        plains: dict[_Records | None, list[Any]] = {self._records: [], self._fields: []}
        errors, unfit, valid = [], None, np.ones(len(payloads), bool)
        buffer, starts, ends = payloads.buffer, payloads.starts.tolist(), payloads.ends.tolist()
        for row, validator in left:
            try:
                record = validator.validate(buffer[starts[row] : ends[row]], assembled.get(row))
                plains[validator].append(validator.lower(record, self._converter))
            except DecodeError as error:
                errors.append((row, error))
                valid[row] = False
            except Fault as fault:
                unfit = fault
                break
        if unfit:
            raise self._fits_no_column(unfit)
        if self._fields:
            table = table.take(valid[vouched].nonzero()[0]) if errors else table
            fields = gather(stored_in(self.plan.validated), plains[self._fields])
            table = self._beside(table, fields)
        others = gather(self._columns, plains[self._records])
        if not (vouched & valid).any():
            return others, errors
        if others.size:
            rows = np.concatenate([(vouched & valid).nonzero()[0], (~vouched & valid).nonzero()[0]])
            table = Table.join([table, others]).take(rows.argsort())
        return table, errors

    def _beside(self, one: Table, other: Table) -> Table:
        found = one.columns | other.columns
        columns = {name: found[name] for name in self._empty.columns}
        return replace(self._empty, size=one.size, columns=columns, masks=one.masks | other.masks)

    @functools.cached_property
    def _empty(self) -> Table:
        return gather(self._columns, [])

    def _fits_no_column(self, fault: Fault) -> SchemaError:
        """The record is valid, so it must not be skipped as if it were not."""
        cause = self._codec.reporter.details(fault)["msg"]
        return SchemaError(
            f"{spell([self._codec.name, *fault.path])}: the model gives a value that "
            f"no column can hold ({cause}): make its default and validators give the "
            "declared type, add `| None`, or mark it Skip()"
        )

    def first_refusal(
        self, payloads: Payloads, doubted: NDArray[np.bool_]
    ) -> tuple[int, DecodeError] | None:
        """Return the first of some new payloads that a reader would refuse or change, and why."""
        codec, root = self._codec, self._codec.root
        for row, validator in self._left_to_pydantic(~doubted & (not self.plan.needs_record)):
            payload = payloads[row]
            try:
                if validator.packs_to(record := validator.validate(payload), payload):
                    continue
                after = validator.lower(record, codec.binding)
                before = validator.assemble(payload)
                if _are_equal(before, after):
                    continue
                if change := change_between(root, before, after, codec.hidden.names_in_json):
                    raise change
            except DecodeError as error:
                return row, error
            except Fault as fault:
                return row, codec.reporter.decode_error(fault, payload)
        return None


def _are_equal(one: Any, other: Any) -> bool:
    with suppress(ValueError):  # Arrays cannot be compared so.
        return bool(one == other)
    return False


table_decoder = functools.lru_cache(maxsize=64)(TableDecoder)
