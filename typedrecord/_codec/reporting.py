"""Turns a model's faults into the public errors, naming the field and its feature."""

from __future__ import annotations

import difflib
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from typedrecord._base.errors import DecodeError, EncodeError, FaultDetails, name_model, printable
from typedrecord._base.fault import Entry, Fault, spell
from typedrecord._codec.diagnosis import details_of, faults_in_plain, lowered
from typedrecord._codec.salvage import AlreadyReported, Salvager
from typedrecord._schema.tree import Child, Column
from typedrecord._wire import reference

if TYPE_CHECKING:
    from typedrecord._codec.model import ModelCodec

E = TypeVar("E", DecodeError, EncodeError)


class Reporter:
    """Builds a codec's errors. The codec makes it only when it first meets an invalid record."""

    def __init__(self, codec: ModelCodec[Any]) -> None:
        self._codec = codec
        self._slots = codec._schema._layout.slots
        self._keys: dict[str, list[str]] = {}
        self._owners: dict[tuple[str, bool], str] = {}
        for column in codec._schema.columns:
            self._keys.setdefault(field_names(column), []).append(column.key)
            for slot in column.slots:
                self._owners.setdefault(self._slots[slot][:2], column.path)

    def decode_error(self, fault: Fault, payload: bytes | memoryview) -> DecodeError:
        error = self._error(DecodeError, fault, payload)
        error._faults = [self._details(fault)]
        return self.explain(error, payload)

    def explain(self, error: DecodeError, payload: bytes | memoryview) -> DecodeError:
        """Give the error its payload, and make `errors()` look there for this model's faults."""
        error.payload = bytes(payload)
        return error._explained_by(partial(self._payload_faults, error.payload, error._faults))

    def encode_error(self, fault: Fault, record: Any) -> EncodeError:
        """Return the error for a refused record.

        All its faults are found at once, since the caller may go on to change the record.
        """
        error, first = self._error(EncodeError, fault, b""), self._details(fault)
        found = faults_in_plain(self._codec, lowered(self._codec._binding, record))
        error._faults = list(map(self._details, found))
        if all(other["field"] != first["field"] for other in error._faults):
            error._faults.insert(0, first)
        if fault.advice:
            error.add_note(printable(fault.advice))
        return error

    def _payload_faults(self, payload: bytes, known: Any) -> list[FaultDetails]:
        """Return every fault of a payload, or the `known` ones if a second look finds none."""
        try:
            plain, faults = self._salvager.salvage(payload, self._codec._expansion)
        except DecodeError as error:  # It is not a message at all.
            return error.errors()
        faults = faults_in_plain(self._codec, plain, faults)
        found = [self._details(one) for one in faults if not isinstance(one, AlreadyReported)]
        return found or (known() if callable(known) else known)

    @cached_property
    def _salvager(self) -> Salvager:
        return Salvager(self._codec._schema)

    def _details(self, fault: Fault) -> FaultDetails:
        field, keys = self._place_of(fault)
        return details_of(fault, keys[0] if len(keys) == 1 else None) | {"field": field}

    def _error(self, kind: type[E], fault: Fault, payload: bytes | memoryview) -> E:
        (field, keys), cause = self._place_of(fault), fault.cause
        if fault.missing and fault.key is not None:
            cause += _hint(fault.key, fault.steps, payload, {slot.key for slot in self._slots})
        if keys:
            cause = f"feature {' or '.join(map(repr, keys))}: {cause}"
        return name_model(kind(cause, field=field), self._codec._schema._root.name)

    def _place_of(self, fault: Fault) -> tuple[str | None, list[str]]:
        """Return a fault's field and keys. A union's members may give one field several keys."""
        field = spell(fault.path)
        if fault.key is not None:
            return field or self._owners.get((fault.key, fault.steps)), [fault.key]
        steps = ("values" if isinstance(step, Entry) else step for step in fault.path)
        names = ".".join(step for step in steps if isinstance(step, str))
        return field or None, self._keys.get(names, [])


def field_names(column: Column) -> str:
    return ".".join(level.name for level in column.levels if isinstance(level, Child))


def _hint(key: str, steps: bool, payload: bytes | memoryview, declared: set[str]) -> str:
    if not payload:
        return "; the record is empty"
    context, lists = reference.keys_of(payload)
    if key in (context if steps else lists):
        if steps:
            return "; it is in the context, not a feature list: remove Steps()"
        return "; it is a feature list, not in the context: add Steps()"
    found = sorted({*context, *lists})
    if not found:
        return "; the record has no features, so it may be some other message"
    spare = {other.lower(): other for other in found if other not in declared}
    near = [spare[match] for match in difflib.get_close_matches(key.lower(), spare)]
    near += [other for other in spare.values() if other.endswith(f"/{key}") and other not in near]
    if near:
        return f"; did you mean {' or '.join(map(repr, near[:3]))}?"
    return f"; the record has {', '.join(map(repr, found[:8]))}{', ...' * (len(found) > 8)}"
