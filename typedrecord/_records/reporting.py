"""Turns a model's faults into the public errors, naming the field and its feature."""

from __future__ import annotations

import difflib
import re
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from typedrecord._errors import DecodeError, EncodeError, FaultDetails, name_model, printable
from typedrecord._faults import HIDDEN, Entry, Fault, spell
from typedrecord._records.concealing import Concealer, HiddenPayload, holds_hiding_model, withheld
from typedrecord._records.diagnosis import details_of, faults_in_plain, lowered
from typedrecord._records.salvage import AlreadyReported, Salvager
from typedrecord._schema.tree import Child, Column
from typedrecord._wire import reference
from typedrecord._wire.strays import TO_READ_PLAIN

if TYPE_CHECKING:
    from typedrecord._records.model import ModelCodec

E = TypeVar("E", DecodeError, EncodeError)


class Reporter:
    """Builds a codec's errors. The codec makes it only when it first meets an invalid record."""

    def __init__(self, codec: ModelCodec[Any]) -> None:
        self._codec = codec
        self.invalid = codec._invalid
        self._slots = codec.layout.slots
        self.concealer = Concealer(codec.hidden.paths)
        self._keys: dict[str, list[str]] = {}
        self._owners: dict[tuple[str, bool], str] = {}
        for column in codec.schema.columns:
            self._keys.setdefault(field_names(column), []).append(column.key)
            for slot in column.slots:
                self._owners.setdefault(self._slots[slot][:2], column.path)

    def decode_error(self, fault: Fault, payload: bytes | memoryview) -> DecodeError:
        error = self._error(DecodeError, fault, payload)
        error._faults = [self.details(fault)]
        return self.explain(error, payload)

    def explain(self, error: DecodeError, payload: bytes | memoryview) -> DecodeError:
        """Give the error its payload, and make `errors()` look there for this model's faults."""
        error.payload = (HiddenPayload if self.concealer.hides(None) else bytes)(payload)
        return error._explained_by(partial(self._payload_faults, error.payload, error._faults))

    def malformed(self, error: DecodeError, payload: bytes | memoryview) -> DecodeError:
        """Return the error for a payload that is no message at all. The wire's shows its start."""
        if not self.concealer.hides(None):
            error.payload = bytes(payload)
            return error
        error = DecodeError("the payload is not a valid Example or SequenceExample message")
        error.payload = HiddenPayload(payload)
        return error._because("malformed_message")

    def encode_error(self, fault: Fault, record: Any) -> EncodeError:
        """Return the error for a refused record.

        All its faults are found at once, since the caller may go on to change the record.
        """
        if fault.rule == HIDDEN:
            fault.cause += _remedy(fault, self._codec.name)
        error, first = self._error(EncodeError, fault, b""), self.details(fault)
        found = faults_in_plain(self._codec, lowered(self._codec.written_binding, record))
        error._faults = list(map(self.details, found))
        if all(other["field"] != first["field"] for other in error._faults):
            error._faults.insert(0, first)
        for details in error._faults:
            with suppress(RecursionError):  # The value holds itself.
                given, details["input"] = details["input"], None
                details["input"] = None if holds_hiding_model(given) else given
        if fault.advice:
            error.add_note(printable(fault.advice))
        return error

    def concealed(self, error: EncodeError) -> EncodeError:
        """Return the error of a column that could not be converted, without any hidden value."""
        if error.record is None and error.field is None:  # It is about names and counts.
            return error
        if not self.concealer.hides(error.field) or error.errors()[0]["type"] == "missing":
            return error
        rule = error.errors()[0]["type"]
        return EncodeError(withheld(rule), record=error.record, field=error.field)._because(rule)

    def _payload_faults(self, payload: bytes, known: Any) -> list[FaultDetails]:
        """Return every fault of a payload, or the `known` ones if a second look finds none."""
        try:
            plain, faults = self._salvager.salvage(payload, self._codec.expansion)
        except DecodeError as error:  # It is not a message at all.
            return self.malformed(error, payload).errors()
        faults = faults_in_plain(self._codec, plain, faults)
        found = [self.details(one) for one in faults if not isinstance(one, AlreadyReported)]
        return found or (known() if callable(known) else known)

    @cached_property
    def _salvager(self) -> Salvager:
        return Salvager(self._codec.schema, self._codec.wire)

    def details(self, fault: Fault) -> FaultDetails:
        field, keys = self._place_of(fault)
        details = details_of(fault, keys[0] if len(keys) == 1 else None)
        return self.concealer.details(fault, details | {"field": field})

    def _error(self, kind: type[E], fault: Fault, payload: bytes | memoryview) -> E:
        details, keys = self.details(fault), self._place_of(fault)[1]
        field, cause = details["field"], details["msg"]
        if fault.missing and fault.key is not None:
            cause += _hint(fault.key, fault.steps, payload, {slot.key for slot in self._slots})
        if keys:
            cause = f"feature {' or '.join(map(repr, keys))}: {cause}"
        error = name_model(kind(cause, field=field), self._codec.name)
        error.__cause__ = None if self.concealer.hides(field) else fault.__cause__
        return error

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


def _remedy(fault: Fault, model: str) -> str:
    path = ".".join(step for step in fault.path if isinstance(step, str))
    return (
        ". Mark it Keep() to store it as it is, or Skip() to read back its default. If you cannot "
        f"edit the class, use tr.codec_for({model}, overrides={{{path!r}: tr.Keep()}})"
    )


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
    plain = re.sub("/(ragged_flat_values|value)$", "", key)
    if plain != key and plain in (lists if steps else context):
        return f", but {plain!r} is there: {TO_READ_PLAIN}"
    spare = {other.lower(): other for other in found if other not in declared}
    near = [spare[match] for match in difflib.get_close_matches(key.lower(), spare)]
    near += [other for other in spare.values() if other.endswith(f"/{key}") and other not in near]
    if near:
        return f"; did you mean {' or '.join(map(repr, near[:3]))}?"
    return f"; the record has {', '.join(map(repr, found[:8]))}{', ...' * (len(found) > 8)}"
