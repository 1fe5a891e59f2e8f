"""Cells to a payload and back through protobuf. This decides what is right, and owns the errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np

from typedrecord._faults import Fault, brief, each
from typedrecord._wire.examples.companions import is_companion_key
from typedrecord._wire.examples.messages import delimited, parse, parse_either, serialize
from typedrecord._wire.examples.slots import MISSING, NO_KIND, Absent, Kind, Slot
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


def decode(
    slots: Sequence[Slot],
    closed: Closed,
    payload: bytes | memoryview,
    refuse: Callable[[Fault], Any] = raise_fault,
) -> list[Any]:
    """`refuse` is given each fault. If it returns, what it returns is the feature's cell."""
    is_sequence = closed or any(slot.steps for slot in slots)
    message = parse(SequenceExample, payload) if is_sequence else parse_either(payload)
    context, lists = message.context.feature, message.feature_lists.feature_list
    if closed:
        found = {(key, False) for key in context} | {(key, True) for key in lists}
        for key, _ in sorted(found - {(slot.key, slot.steps) for slot in slots}):
            if closed == "wholly" or not is_companion_key(key):
                cause = "the model forbids keys that it does not declare"
                refuse(Fault(cause, key=key, rule="extra_forbidden"))
    cells: list[Any] = []
    for slot in slots:
        try:
            section: Any = lists if slot.steps else context
            if slot.key not in section:  # First: protobuf inserts a key when it is looked up.
                cells.append(MISSING)
            elif slot.steps:
                cells.append(each(partial(cell_of, slot), section[slot.key].feature))
            else:
                cells.append(cell_of(slot, section[slot.key]))
        except Fault as fault:
            fault.cause += "".join(f" in step {index}" for index in fault.path)
            fault.key, fault.steps, fault.path = slot.key, slot.steps, []
            cells.append(MISSING if slot.is_companion else refuse(fault))
    for stray in () if closed else _stray_faults(slots, cells, message):
        refuse(stray)
    return cells


def _stray_faults(
    slots: Sequence[Slot], cells: Sequence[Any], message: SequenceExample
) -> Iterator[Fault]:
    """Refuse a record whose values a field would pass over, to take its default."""
    sections: Any = message.context.feature, message.feature_lists.feature_list
    count = sum(map(len, sections))
    if not count and any(slot.strays for slot in slots):
        size = message.ByteSize()
        message.DiscardUnknownFields()
        if message.ByteSize() != size:
            cause = "the record has no features, and other data, so it is some other message"
            yield Fault(f"{cause}. {_OPT_OUT}", rule="malformed_message")
    if count == sum(cell is not MISSING for cell in cells):
        return
    reported = set()
    for first, slot in enumerate(slots):
        for stray in slot.strays:
            if stray[:2] in reported or (found := sections[stray.steps].get(stray.key)) is None:
                continue
            is_absent = all(type(cell) is Absent for cell in cells[first : first + stray.width])
            if is_absent and any(map(_has_values, found.feature if stray.steps else [found])):
                reported.add(stray[:2])
                cause = f"the key is missing, but {stray.key!r} is there"
                cause += how_to_read(stray.key, stray.steps, slot.key, slot.steps)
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
    for slot, cell in zip(slots, cells, strict=True):
        if cell is MISSING:
            continue
        if slot.steps:
            lists[slot.key] = FeatureList(feature=[_feature(slot, step) for step in cell])
        else:
            context[slot.key] = _feature(slot, cell)
    payload = serialize(context, lists if any(slot.steps for slot in slots) else None)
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
