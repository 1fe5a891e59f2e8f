"""Cells to a payload and back through protobuf. This decides what is right, and owns the errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress, repeat
from operator import attrgetter, is_not, itemgetter
from typing import Any, Literal, NoReturn

import numpy as np

from typedrecord._faults import Fault, brief, each
from typedrecord._wire.examples.companions import is_companion_key
from typedrecord._wire.examples.messages import delimited, parse, parse_either, serialize
from typedrecord._wire.examples.slots import MISSING, NO_KIND, Absent, Kind, Place, Slot, Stray
from typedrecord._wire.numbers import to_float32
from typedrecord._wire.protos.example_pb2 import Feature, FeatureList, SequenceExample

_LIST_OF: dict[Kind, str] = {"int64": "int64_list", "float": "float_list", "bytes": "bytes_list"}
KIND_OF = {name: kind for kind, name in _LIST_OF.items()}
DTYPE_OF: dict[Kind, Any] = {"int64": np.dtype(np.int64), "float": np.dtype(np.float32)}
_TYPE_OF = {"int64": int, "float": float, "bytes": bytes}
_MESSAGE_LIMIT = 2**31 - 1
_OPT_OUT = "If the model is right, pass check_schema=False, or --no-check-schema to a command"

# Whether a key that no slot has is a fault. True passes over companions, and "wholly" does not.
Closed = bool | Literal["wholly"]


def raise_fault(fault: Fault) -> NoReturn:
    raise fault from None


class SlotIndex:
    """Finds slots by their keys, so that a record costs what it holds and not what it might."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots, self.has_steps = slots, any(slot.steps for slot in slots)
        self.places = {(slot.key, slot.steps): at for at, slot in enumerate(slots)}
        self._strays: dict[Place, list[tuple[int, Stray]]] = {}
        for first, slot in enumerate(slots):
            for stray in slot.strays:
                self._strays.setdefault((stray.key, stray.steps), []).append((first, stray))
        self.has_strays = bool(self._strays)
        self.prefixes = {s.key for slot in slots for s in slot.strays if s.is_prefix}

    def strays_at(self, key: str, steps: bool) -> list[tuple[int, Stray]]:
        """Each that an unread feature is, with the first slot of its field."""
        keys = [key, *filter(key.startswith, self.prefixes)]
        found = (pair for one in keys for pair in self._strays.get((one, steps), ()))
        return [(first, stray._replace(key=key)) for first, stray in found]


def decode(
    index: SlotIndex,
    closed: Closed,
    payload: bytes | memoryview,
    refuse: Callable[[Fault], Any] = raise_fault,
) -> list[Any]:
    """`refuse` is given each fault. If it returns, what it returns is the feature's cell."""
    message = (
        parse(SequenceExample, payload) if closed or index.has_steps else parse_either(payload)
    )
    context, lists = message.context.feature, message.feature_lists.feature_list
    found = {(key, False) for key in context} | {(key, True) for key in lists}
    unread = sorted(found.difference(index.places))
    for key, _ in unread if closed else ():
        if closed == "wholly" or not is_companion_key(key):
            cause = "the model forbids keys that it does not declare"
            refuse(Fault(cause, key=key, rule="extra_forbidden"))
    cells: list[Any] = [MISSING] * len(index.slots)
    for at in sorted(map(index.places.__getitem__, found.difference(unread))):
        slot = index.slots[at]
        try:
            if slot.steps:
                cells[at] = each(partial(cell_of, slot), lists[slot.key].feature)
            else:
                cells[at] = cell_of(slot, context[slot.key])
        except Fault as fault:
            fault.cause += "".join(f" in step {step}" for step in fault.path)
            fault.key, fault.steps, fault.path = slot.key, slot.steps, []
            cells[at] = MISSING if slot.is_companion else refuse(fault)
    if index.has_strays and not closed:
        for stray in _stray_faults(index, cells, message, unread):
            refuse(stray)
    return cells


def _stray_faults(
    index: SlotIndex, cells: Sequence[Any], message: SequenceExample, unread: list[Place]
) -> Iterator[Fault]:
    """Refuse a record whose values a field would pass over, to take its default."""
    sections: Any = message.context.feature, message.feature_lists.feature_list
    if not any(sections):
        size = message.ByteSize()
        message.DiscardUnknownFields()
        if message.ByteSize() != size:
            cause = "the record has no features, and other data, so it is some other message"
            yield Fault(f"{cause}. {_OPT_OUT}", rule="malformed_message")
    reported = set()
    strays = (pair for place in unread for pair in index.strays_at(*place))
    for first, stray in sorted(strays, key=itemgetter(0)):
        slot, found = index.slots[first], sections[stray.steps][stray.key]
        is_absent = all(type(cell) is Absent for cell in cells[first : first + stray.width])
        if stray[:2] in reported or not is_absent:
            continue
        if any(map(_has_values, found.feature if stray.steps else [found])):
            reported.add(stray[:2])
            cause = f"the key is missing, but {stray.key!r} is there"
            cause += stray.remedy or how_to_read(stray.key, stray.steps, slot.key, slot.steps)
            fault = Fault(f"{cause}. {_OPT_OUT}", key=slot.key, steps=slot.steps)
            fault.rule = "unread_feature"
            yield fault.under(*stray.path.split("."))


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
    if found != _LIST_OF[slot.kind]:
        cause = f"expected {_LIST_OF[slot.kind]}, found {found}"
        raise Fault(cause, rule="wrong_kind", input=getattr(feature, found).value[:])
    values = getattr(feature, found).value[:]
    if slot.form == "array":
        return np.array(values, DTYPE_OF[slot.kind])
    if slot.text:
        values = [_text(value) for value in values]
    return values[0] if slot.form == "one" and len(values) == 1 else values


def _text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        cause = f"{brief(value)} is not UTF-8 text; declare bytes to read it"
        raise Fault(cause, rule="string_unicode", input=value) from None


def encode(slots: Sequence[Slot], cells: Sequence[Any]) -> bytes:
    context, lists = {}, {}
    for slot, cell in compress(zip(slots, cells, strict=True), map(is_not, cells, repeat(MISSING))):
        if slot.steps:
            lists[slot.key] = FeatureList(feature=[_feature(slot, step) for step in cell])
        else:
            context[slot.key] = _feature(slot, cell)
    payload = serialize(context, lists if any(map(attrgetter("steps"), slots)) else None)
    if len(payload) >= _MESSAGE_LIMIT:
        raise Fault(f"the record is {len(payload):,} bytes, and protobuf's limit is 2 GiB")
    return payload


def is_exact(slot: Slot, cell: Any) -> bool:
    """Whether the cell has exactly its slot's types. Raises ValueError if a float overflows."""
    if not slot.steps:
        return cell is MISSING or _is_exact_feature(slot, cell)
    return cell is MISSING or (type(cell) is list and all(_is_exact_feature(slot, s) for s in cell))


def _is_exact_feature(slot: Slot, cell: Any) -> bool:
    if cell is NO_KIND:
        return True
    if slot.form == "array":
        return type(cell) is np.ndarray and cell.ndim == 1 and cell.dtype == DTYPE_OF[slot.kind]
    values = [cell] if slot.form == "one" else cell
    expected = str if slot.text else _TYPE_OF[slot.kind]
    if type(values) is not list or not set(map(type, values)) <= {expected}:
        return False
    rounded = [v for v in values if to_float32(v) != v == v] if slot.kind == "float" else []
    return not (rounded and slot.exact)


def _feature(slot: Slot, cell: Any) -> Feature:
    feature = Feature()
    if cell is NO_KIND:
        return feature
    holder = getattr(feature, _LIST_OF[slot.kind])
    holder.SetInParent()
    if slot.form != "array":
        values = [cell] if slot.form == "one" else cell
        holder.value.extend([value.encode() for value in values] if slot.text else values)
    elif slot.kind == "int64":
        holder.value.extend(cell.tolist())
    else:  # As bytes: going through Python floats would alter a signalling NaN.
        holder.MergeFromString(delimited(1, cell.astype("<f4").tobytes()))
    return feature
