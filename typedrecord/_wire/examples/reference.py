"""Cells and columns to payloads and back through protobuf, a record at a time.

This decides what is right, and owns the errors.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, compress, pairwise, repeat
from operator import is_not, itemgetter
from typing import Any, Literal, NoReturn

import numpy as np

from typedrecord._errors import DecodeError
from typedrecord._faults import Fault, brief, each
from typedrecord._wire.examples.companions import is_companion_key
from typedrecord._wire.examples.messages import delimited, parse, parse_either, serialize
from typedrecord._wire.examples.slots import (
    MISSING,
    MISSING_COUNT,
    NO_KIND,
    NO_KIND_COUNT,
    VARIES,
    Absent,
    Irregular,
    Kind,
    Place,
    Slot,
    SlotColumn,
    Stray,
)
from typedrecord._wire.numbers import to_float32
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.protos.example_pb2 import Feature, FeatureList, SequenceExample

_LIST_OF: dict[Kind, str] = {"int64": "int64_list", "float": "float_list", "bytes": "bytes_list"}
KIND_OF = {name: kind for kind, name in _LIST_OF.items()}
_DTYPE_OF = {"int64": np.int64, "float": np.float32, "bytes": object}
_TYPE_OF = {"int64": int, "float": float, "bytes": bytes}
_COUNT_OF = {MISSING: MISSING_COUNT, NO_KIND: NO_KIND_COUNT}
_MESSAGE_LIMIT = 2**31 - 1
_OPT_OUT = "If the model is right, pass check_schema=False, or --no-check-schema to a command"

# Whether a key that no slot has is a fault. True passes over companions, and "wholly" does not.
Closed = bool | Literal["wholly"]


def raise_fault(fault: Fault) -> NoReturn:
    raise fault from None


class Reference:
    """It finds slots by their keys, so that a record costs what it holds and not what it might."""

    def __init__(
        self, slots: Sequence[Slot], closed: Closed = False, skipped: Collection[str] = ()
    ) -> None:
        self._slots, self._closed, self._skipped = slots, closed, skipped
        self._has_steps = any(slot.steps for slot in slots)
        self._places = {(slot.key, slot.steps): at for at, slot in enumerate(slots)}
        self._strays: dict[Place, list[tuple[int, Stray]]] = {}  # With their fields' first slots.
        for first, slot in enumerate(slots):
            for stray in slot.strays:
                self._strays.setdefault((stray.key, stray.steps), []).append((first, stray))
        self.prefixes = {s.key for slot in slots for s in slot.strays if s.is_prefix}

    def decode(
        self, payload: bytes | memoryview, refuse: Callable[[Fault], Any] = raise_fault
    ) -> list[Any]:
        """`refuse` is given each fault. If it returns, what it returns is the feature's cell."""
        reads_lists = self._closed or self._has_steps
        message = parse(SequenceExample, payload) if reads_lists else parse_either(payload)
        context, lists = message.context.feature, message.feature_lists.feature_list
        found = {(key, False) for key in context} | {(key, True) for key in lists}
        unread = sorted(found.difference(self._places))
        for key, _ in unread if self._closed else ():
            is_skipped = any(f"/{part}/" in f"/{key}/" for part in self._skipped)
            if not is_skipped and (self._closed == "wholly" or not is_companion_key(key)):
                cause = "the model forbids keys that it does not declare"
                refuse(Fault(cause, key=key, rule="extra_forbidden"))
        cells: list[Any] = [MISSING] * len(self._slots)
        for at in sorted(map(self._places.__getitem__, found.difference(unread))):
            slot = self._slots[at]
            try:
                if slot.steps:
                    cells[at] = each(partial(cell_of, slot), lists[slot.key].feature)
                else:
                    cells[at] = cell_of(slot, context[slot.key])
            except Fault as fault:
                fault.cause += "".join(f" in step {step}" for step in fault.path)
                fault.key, fault.steps, fault.path = slot.key, slot.steps, []
                cells[at] = MISSING if slot.is_companion else refuse(fault)
        if self._strays and not self._closed:
            for stray in self._stray_faults(cells, message, unread):
                refuse(stray)
        return cells

    def _stray_faults(
        self, cells: Sequence[Any], message: SequenceExample, unread: list[Place]
    ) -> Iterator[Fault]:
        """Refuse a record whose values a field would pass over, to take its default."""
        sections: Any = message.context.feature, message.feature_lists.feature_list
        if not any(sections):
            size = message.ByteSize()
            message.DiscardUnknownFields()
            if message.ByteSize() != size:
                cause = "the record has no features, and other data, so it is some other message"
                yield Fault(f"{cause}. {_OPT_OUT}", rule="malformed_message")
        strays = (
            (first, stray, key, steps)
            for key, steps in unread
            for watched in (key, *filter(key.startswith, self.prefixes))
            for first, stray in self._strays.get((watched, steps), ())
        )
        reported = set()
        for first, stray, key, steps in sorted(strays, key=itemgetter(0)):
            slot, found = self._slots[first], sections[steps][key]
            is_absent = all(type(cell) is Absent for cell in cells[first : first + stray.width])
            has_values = any(map(_has_values, found.feature if steps else [found]))
            if is_absent and has_values and (key, steps) not in reported:
                reported.add((key, steps))
                remedy = stray.remedy or how_to_read(key, steps, slot.key, slot.steps)
                instead = f"the key is missing, but {key!r} is there"
                finding = instead if stray.width else f"{key!r} is there too"
                cause = f"{finding}{remedy}. {_OPT_OUT}"
                fault = Fault(cause, key=slot.key, steps=slot.steps, rule="unread_feature")
                yield fault.under(*stray.path.split("."))

    def encode(self, cells: Sequence[Any]) -> bytes:
        context, lists = {}, {}
        pairs = zip(self._slots, cells, strict=True)
        for slot, cell in compress(pairs, map(is_not, cells, repeat(MISSING))):
            if slot.steps:
                lists[slot.key] = FeatureList(feature=[_feature(slot, step) for step in cell])
            else:
                context[slot.key] = _feature(slot, cell)
        payload = serialize(context, lists if self._has_steps else None)
        if len(payload) >= _MESSAGE_LIMIT:
            raise Fault(f"the record is {len(payload):,} bytes, and protobuf's limit is 2 GiB")
        return payload

    def decode_columns(self, payloads: Payloads) -> list[SlotColumn]:
        as_lists = Reference([slot._replace(form="list") for slot in self._slots], self._closed)
        records, faulty = [], np.zeros(len(payloads), bool)
        for row in range(len(payloads)):
            try:
                records.append(as_lists.decode(payloads[row]))
            except (DecodeError, Fault):
                faulty[row] = True
        if faulty.any():
            raise Irregular(faulty)
        return [_column(slot, [one[at] for one in records]) for at, slot in enumerate(self._slots)]

    def encode_columns(self, columns: Sequence[SlotColumn], rows: int) -> Payloads:
        cells = [_cells(*pair, rows) for pair in zip(self._slots, columns, strict=True)]
        as_cut = [s._replace(form="list" if s.kind == "bytes" else "array") for s in self._slots]
        encode = Reference(as_cut).encode
        return Payloads.join(each(lambda row: encode([one[row] for one in cells]), range(rows)))


def _has_values(feature: Feature) -> bool:
    kind = feature.WhichOneof("kind")
    return kind is not None and len(getattr(feature, kind).value) > 0


def how_to_read(found: str, found_in_steps: bool, key: str, steps: bool) -> str:
    """The end of a message about a feature that was found in place of the one at `key`."""
    if steps and not found_in_steps:
        return ", in the context and not as a feature list: remove Steps()"
    if found_in_steps and not steps:
        return ", as a feature list and not in the context: add Steps()"
    if found.endswith("$ragged_values"):
        lengths = found.replace("$ragged_values", "$row_lengths_1").rpartition("/")[2]
        return f": to read that, give it as the field's Key, with row_lengths=[{lengths!r}]"
    if "/ragged_" in found:
        return ": to read that, declare a list of lists, or `| None` inside the list"
    if not key.startswith(found):
        join = "." if found.count(".") > key.count(".") else "/"
        return f': to read that, give join="{join}" to the Key of the model that the field is in'
    return (
        ": to read that, declare no model, no list or `| None` inside a list, and give Shape a "
        "key= if several dimensions are unknown. If another feature has its row lengths, name "
        "that in the Key's row_lengths="
    )


def keys_of(payload: bytes | memoryview) -> tuple[list[str], list[str]]:
    """The keys of the context, and of the feature lists."""
    message = parse_either(payload)
    return sorted(message.context.feature), sorted(message.feature_lists.feature_list)


def cell_of(slot: Slot, feature: Feature) -> Any:
    found = feature.WhichOneof("kind")
    if found is None:
        return NO_KIND
    values = getattr(feature, found).value[:]
    if found != _LIST_OF[slot.kind]:
        cause = f"expected {_LIST_OF[slot.kind]}, found {found}"
        raise Fault(cause, rule="wrong_kind", input=values)
    if slot.form == "array":
        return np.array(values, _DTYPE_OF[slot.kind])
    try:
        values = [value.decode() for value in values] if slot.text else values
    except UnicodeDecodeError as error:
        cause = f"{brief(error.object)} is not UTF-8 text; declare bytes to read it"
        raise Fault(cause, rule="string_unicode", input=error.object) from None
    return values[0] if slot.form == "one" and len(values) == 1 else values


def _feature(slot: Slot, cell: Any) -> Feature:
    feature = Feature()
    if cell is NO_KIND:
        return feature
    holder = getattr(feature, _LIST_OF[slot.kind])
    holder.SetInParent()
    if slot.form != "array":
        values = [cell] if slot.form == "one" else cell
        try:
            holder.value.extend([value.encode() for value in values] if slot.text else values)
        except UnicodeEncodeError as error:
            cause = f"{brief(error.object)} is not valid Unicode text"
            raise Fault(cause, key=slot.key, steps=slot.steps) from None
    elif slot.kind == "int64":
        holder.value.extend(cell.tolist())
    else:  # As bytes: going through Python floats would alter a signalling NaN.
        holder.MergeFromString(delimited(1, cell.astype("<f4").tobytes()))
    return feature


def is_exact(slot: Slot, cell: Any) -> bool:
    """Whether the cell has exactly its slot's types. Raises ValueError if a float overflows."""
    if type(cell) is Absent:
        return True
    if slot.form == "array":
        return type(cell) is np.ndarray and cell.ndim == 1 and cell.dtype == _DTYPE_OF[slot.kind]
    values = [cell] if slot.form == "one" else cell
    expected = str if slot.text else _TYPE_OF[slot.kind]
    if type(values) is not list or not set(map(type, values)) <= {expected}:
        return False
    for value in values if slot.kind == "float" else ():
        to_float32(value)
    return True


def _column(slot: Slot, cells: list[Any]) -> SlotColumn:
    steps, features = _flatten(cells) if slot.steps else (None, cells)
    counts, values = _flatten(features)
    uniform = int(counts[0]) if len(counts) and (counts == counts[0]).all() else VARIES
    if slot.kind == "bytes" and slot.form == "buffer":
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        joined = np.frombuffer(bytearray().join(values), np.uint8)
        return SlotColumn(joined, counts, steps, sizes, uniform)
    is_wide = slot.kind == "float" and slot.has_companion
    array = np.array(values, np.float64 if is_wide else _DTYPE_OF[slot.kind])
    return SlotColumn(array, counts, steps, None, uniform)


def _flatten(cells: list[Any]) -> tuple[Any, list[Any]]:
    """The count of each cell, and all their items."""
    counts = [_COUNT_OF[cell] if type(cell) is Absent else len(cell) for cell in cells]
    items = chain.from_iterable(cell for cell in cells if type(cell) is not Absent)
    return np.array(counts, np.int64), list(items)


def _cells(slot: Slot, column: SlotColumn, rows: int) -> list[Any]:
    values = column.values
    if slot.kind != "bytes":
        values = _flat(values, _DTYPE_OF[slot.kind])
    elif column.sizes is not None:
        values = _cut(_flat(values, np.uint8).tobytes(), column.sizes)
        if slot.text:  # Bytes that are not UTF-8 become surrogates, which `_feature` refuses.
            values = [value.decode(errors="surrogateescape") for value in values]
    elif not set(map(type, values := list(values))) <= {str if slot.text else bytes}:
        raise ValueError(f"the column of {slot.key!r} holds objects of another type")
    if slot.steps:
        cells = _cut(_cut(values, column.counts, NO_KIND), column.steps, MISSING)
    else:
        cells = _cut(values, column.counts, NO_KIND, MISSING)
    if len(cells) != rows:
        raise ValueError(f"the column of {slot.key!r} has {len(cells):,} rows, not {rows:,}")
    return cells


def _cut(items: Any, counts: Any, *may_be: Absent) -> list[Any]:
    """The opposite of `_flatten`."""
    lengths, absent = _flat(counts, np.int64).tolist(), {_COUNT_OF[one]: one for one in may_be}
    offsets = [0, *accumulate(max(length, 0) for length in lengths)]
    if offsets[-1] != len(items) or any(n < 0 and n not in absent for n in lengths):
        raise ValueError("a column's lengths do not add up to its values")
    return [
        items[start:end] if length >= 0 else absent[length]
        for length, (start, end) in zip(lengths, pairwise(offsets), strict=True)
    ]


def _flat(array: Any, dtype: Any) -> Any:
    if not isinstance(array, np.ndarray) or array.ndim != 1 or array.dtype != dtype:
        raise ValueError(f"a column needs a flat array of {np.dtype(dtype)}, not {brief(array)}")
    return array
