"""Payloads to a table of the valid records, and the errors of the others.

1. `prepare` goes down the laid-out tree, a whole column at a time. At each level the features must
   agree on what is there, and each leaf must pass its checks, or else those records are doubted.
   It runs none of the user's code, so any thread can do it.
2. `decode` then takes the records in order. One that was doubted goes through the record codec,
   which says what it means or why it is invalid. Of the others, pydantic sees only the fields that
   the plan left to it.
"""

import functools
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from typedrecord._batches.checks import CheckPlan, ScalarChecks, Scope
from typedrecord._batches.columns import Counts, Mask, sums_of
from typedrecord._batches.tables import Table, gather, repeated, shape_leaves, stored_in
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
from typedrecord._schema import nodes, tree
from typedrecord._schema.tree import Blank, Child, Column, Group, OptionalValue, Repeated, Subtree
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.companions import UTC_ZONE, Zoned, zone_in
from typedrecord._wire.examples.slots import MISSING, MISSING_COUNT, Irregular
from typedrecord._wire.numbers import INT64_MAX, all_between
from typedrecord._wire.payloads import Payloads


class ColumnDecoder:
    """Decodes the fields that the plan checks by columns. Any thread can use it.

    It accepts records but never refuses one: at the first doubt it raises `Irregular`.
    """

    def __init__(self, codec: ModelCodec[Any], plan: CheckPlan) -> None:
        self.wire, self.plan, self._expansion = codec.wire, plan, codec.expansion
        self._paths = tree.batch_paths(plan.vectorized)
        self._extra_slots = [at for at, slot in enumerate(self.wire.slots) if slot.is_companion]
        scalars = [column for column in plan.vectorized.columns if column.scalar]
        self.checks = {column.path: ScalarChecks(column, plan.of(column)) for column in scalars}
        self.defaulted = {c.path for c in scalars if _can_fill_default(c, self.checks[c.path])}
        fields = () if plan.vectorized.members else plan.vectorized.children
        leaves = [child.inner for child in fields if child.path not in codec.layout.size_paths]
        self._plain = [
            (leaf.path, leaf.feature_sets[0].values, leaf.feature_sets[0].width, leaf.shape)
            for leaf in leaves
            if isinstance(leaf, Column) and _is_plain(leaf, plan)
        ]

    def decode(self, payloads: Payloads) -> Table:
        def doubt(rows: Any) -> None:
            raise Irregular(np.bincount(rows, minlength=len(payloads)) > 0)

        raw, table = self.wire.decode_columns(payloads), Table(len(payloads))
        for path, slot, width, shape in self._plain:  # The walk passes over those that are done.
            values, checks = raw[slot].values, self.checks.get(path)
            if raw[slot].uniform == width and (checks is None or checks.pass_at_a_glance(values)):
                table.columns[path] = values.reshape(-1, *shape) if shape else values
        if len(table.columns) == len(self._paths) and not (self._extra_slots or self._expansion):
            return table
        scope = Scope.of_records(table.size, doubt)
        for extras in map(raw.__getitem__, self._extra_slots):  # Only pydantic can check them.
            scope.require(np.asarray(extras.counts if extras.steps is None else extras.steps) <= 0)
        if self._expansion:
            scope.require(~self._expansion.too_large(self.wire, raw, payloads))
        _Decoding(self, raw, table).visit(self.plan.vectorized, scope)
        table.columns = {path: table.columns[path] for path in self._paths}
        return table


def _is_plain(column: Column, plan: CheckPlan) -> bool:
    """Whether a leaf has a fixed number of values, which the wire gives in their own dtype."""
    if column.scalar:
        return not column.shape
    is_native = column.dtype in ("int64", "float32") and not column.keeps_shape
    is_numbers = is_native and column.kind != "bytes" and not plan.of(column).limits
    return is_numbers and bool(column.feature_sets[0].width and column.shape and all(column.shape))


def _can_fill_default(column: Column, checks: ScalarChecks) -> bool:
    """Whether a missing key just means the field's own default, which can join the column."""
    *above, own = column.fields
    return (
        not (column.shape or checks.element.width)
        and own.inner is column
        and own.field.default is not None
        and all(child.if_missing == "inside" for child in above)
        # Pydantic does not validate a default, so the checks must not change it.
        and checks.leave_alone(nodes.thaw(own.field.default))
    )


@dataclass
class _Decoding:
    """One walk, from `raw`, which has a `SlotColumn` for each slot, into `table`."""

    _decoder: ColumnDecoder
    _raw: list[Any]
    _table: Table

    def visit(self, part: Subtree, scope: Scope, blank: Blank = None) -> None:
        match part:
            case Column() if part.path in self._table.columns:
                pass
            case Column(leaf=nodes.Tensor() as node):
                self._arrays(part, node, scope)
            case Column():
                self._scalars(part, scope)
            case OptionalValue():
                self.visit(part.inner, scope.past(part, self._presence(part, scope, blank)))
            case Repeated():
                lengths = self._lengths(part, scope)
                scope.check_lengths(part, self._decoder.plan.of(part), lengths)
                self.visit(part.inner, scope.past(part, lengths))
            case Group():
                for child in part.sizes_first:
                    own = self._of_member(child, child.member, scope) if child.member else scope
                    self.visit(child.inner, self._unless_left_out(child, own), child.blank)
                if part.extras:
                    self._table.add_extras(part.extras, scope.trail)

    def _state(self, slot: int, scope: Scope) -> Any:
        """Each unit's number of values or of steps, which is negative if it has no list of them."""
        column = self._raw[slot]
        return column.steps if column.steps is not None and scope.steps is None else column.counts

    def _counts(self, slot: int, scope: Scope) -> Any:
        """Each unit's number of values in a feature, which must exist where it is needed."""
        state = self._state(slot, scope)
        if scope.one_each and all_between(state, 0, INT64_MAX):
            return state
        scope.require_of_units(np.where(scope.reached, state != MISSING_COUNT, state <= 0))
        return np.maximum(state, 0)

    def _are_missing(self, slots: range) -> Mask:
        found: Mask = np.all([self._raw[slot].counts == MISSING_COUNT for slot in slots], axis=0)
        return found

    def _unless_left_out(self, child: Child, scope: Scope) -> Scope:
        """The scope of a field. A record that may leave it out then needs no features for it."""
        if child.is_kept and getattr(child.inner, "ragged", None) is None:
            return scope  # With no row lengths to be taken for zeros, its leaves will be missed.
        is_there = ~self._are_missing(child.slots)
        if child.must_show and not child.blank:
            scope.require_of_units(is_there | (scope.per_unit == 0))
        return replace(scope, outside_lists=scope.outside_lists * (is_there | child.is_kept))

    def _row_lengths(self, part: tree.Part, scope: Scope, implied: Any = 0) -> Counts:
        """The lengths that the part has copies of. They are `implied` where it has none."""
        lengths: Counts = np.zeros(scope.count, np.int64) + implied
        copies = []
        for slot in part.copies:
            values, counts = self._raw[slot][:2]
            is_whole = np.maximum(counts, 0) == scope.per_unit
            scope.require_of_units(is_whole | (counts == MISSING_COUNT))
            if len(values):
                places = ... if len(values) == len(lengths) else is_whole.repeat(scope.per_unit)
                lengths[places] = values
                copies.append((places, values))
        fine = (lengths >= 0) & (lengths < 2**31)
        for places, values in copies[:-1]:
            fine[places] &= lengths[places] == values
        scope.require(fine)
        return lengths

    def _lengths(self, part: Repeated, scope: Scope) -> Any:
        if part.ragged is not None:
            return self._row_lengths(part, scope)
        if part.node.steps:
            counts, *others = (self._counts(slot, scope) for slot in part.slots)
            for other in others:
                scope.require_of_units(other == counts)
        elif part.columns[0].is_kept:  # The others are compared further down.
            slot, width = part.feature_sets[0].counter(0)
            counts = self._counts(slot, scope) // width
        else:
            scope.require_of_units(~(self._are_missing(part.slots) & scope.reached))
            each = [self._raw[slot].counts // width for slot, width in part.counters.items()]
            counts = np.max(each, axis=0, initial=0)
        return counts if scope.one_each else counts[scope.reached]

    def _presence(self, part: OptionalValue, scope: Scope, blank: Blank) -> Any:
        if part.ragged is not None:
            lengths = self._row_lengths(part, scope, implied=int(blank == "empty"))
            scope.require(lengths <= 1)
            return lengths
        states, reached = np.array([self._state(slot, scope) for slot in part.slots]), scope.reached
        if part.witness is not None:
            counts, values = self._raw[part.witness].counts, self._raw[part.witness].values
            ones = sums_of(values == 1, np.maximum(counts, 0))
            scope.require_of_units((counts < 0) | ((counts == 1) & (ones == 1)))
        if part.marks_none:
            scope.require_of_units((states != MISSING_COUNT).any(axis=0) | ~reached)
        return (states.max(axis=0)[reached] >= int(part.empty_is_none)).astype(np.int64)

    def _of_member(self, child: Child, member: tree.Member, scope: Scope) -> Scope:
        """The scope of a field that only some members of a union have."""
        has_field = scope.has_field(member).astype(np.int64)
        if member.ragged is not None:
            scope.require(self._row_lengths(child, scope, has_field) == has_field)
        return scope.past(member, has_field)

    def _sizes(self, column: Column, scope: Scope) -> Counts | None:
        """Check the leaves' numbers of values, and return each one's if that varies."""
        sizes = None
        for own in column.feature_sets:
            if scope.one_each and self._raw[own.values].uniform == own.width:
                continue
            counts = self._counts(own.values, scope)
            for slot in own.lengths:
                self._counts(slot, scope)  # A leaf has all of its features, or none.
            if own.width is not None:
                scope.require_of_units(counts == scope.per_unit * own.width)
            elif own.lengths:
                sizes = self._row_lengths(column, scope)
                scope.require_of_units(counts == scope.sums(sizes))
            else:
                sizes = counts if scope.one_each else counts[scope.reached]
        return sizes

    def _scalars(self, column: Column, scope: Scope) -> None:
        checks, raw = self._decoder.checks[column.path], self._raw[column.slots[0]]
        element, values, zones = checks.element, raw.values, raw.zones
        if raw.uniform != 1 and not scope.trail and column.path in self._decoder.defaulted:
            is_given, default = raw.counts == 1, nodes.thaw(column.field.default or "")
            scope.require(is_given | (raw.counts < 0))
            values = np.empty(len(is_given), values.dtype)
            values.fill(element.to_wire(default))
            values[is_given] = raw.values
            if zones is not None or isinstance(default, Zoned):
                zones = repeated(zone_in(default), len(is_given))
                zones[is_given] = UTC_ZONE if raw.zones is None else raw.zones
        else:
            self._sizes(column, scope)
        if column.shape or not checks.pass_at_a_glance(values):
            if element.width:
                scope.require(raw.sizes == element.width)
            values = checks.check(element.column_from_wire(values, scope.require), zones, scope)
            values = values.astype(element.dtype, copy=False).reshape(-1, *column.shape)
        scope.scalars[column.path] = values, scope.trail
        self._table.add(column, scope.trail, values, zones)

    def _arrays(self, column: Column, node: nodes.Tensor, scope: Scope) -> None:
        raw, encoding = self._raw[column.slots[0]], node.stored_as
        sizes = self._sizes(column, scope)
        if encoding.in_bytes:
            sizes = raw.sizes
        elif sizes is None:
            sizes = np.full(scope.count, column.feature_sets[0].width)
        dtype = np.dtype(node.dtype)
        flat, shapes = encoding.read_column(raw.values, sizes, dtype, node.shape, scope.require)
        if node.stores_shape:
            stored = self._raw[column.feature_sets[1].values].values.reshape(-1, len(node.shape))
            shapes = _shapes(column, shapes[:, 0], stored, scope)
        elif not encoding.holds_shape and node.dims != (None,):
            shapes = _shapes(column, shapes[:, 0], None, scope)
        elif column.named:
            _shapes(column, shapes.prod(axis=1), shapes, scope)
        scope.check_shapes(column, self._decoder.plan.of(column), shapes)
        self._table.add(column, scope.trail, shape_leaves(column, flat, shapes))


def _shapes(column: Column, sizes: Counts, stored: Counts | None, scope: Scope) -> Counts:
    """Each array's dimensions, which must hold its values, and be those `stored` with it if any."""
    shapes = scope.shapes_for(column, sizes, stored)
    if stored is not None:
        scope.require((shapes == stored).all(axis=1))
    if stored is not None or column.named:
        bounded = np.maximum(shapes, 1).prod(axis=1, dtype=np.float64) < 2**40
        scope.require((shapes >= 0).all(axis=1) & bounded)
    scope.require(shapes.prod(axis=1) == sizes)
    return shapes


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
                else:
                    one = way.unpack(view) if plain is None else way.unpack_assembled(plain, view)
                    records.append(self._binding.lower(one))
            except DecodeError as error:
                errors.append((row, error))
                valid[row] = False
            except Fault as fault:
                unfit = fault
                break
        if unfit:  # The record is valid, so it must not be skipped as if it were not.
            cause = self._codec.reporter.details(unfit)["msg"]
            raise SchemaError(
                f"{spell([self._codec.name, *unfit.path])}: the model gives a value that "
                f"no column can hold ({cause}): make its default and validators give the "
                "declared type, add `| None`, or mark it Skip()"
            )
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
