"""Turns a model's faults into the public errors, which name the field and hide what it hides."""

import difflib
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from typedrecord._errors import DecodeError, EncodeError, FaultDetails, name_model, printable
from typedrecord._faults import HIDDEN, SUBSCRIPT, Entry, Fault, spell
from typedrecord._models.serializers import texts_in
from typedrecord._models.validation import fault_of
from typedrecord._models.walk import BoundModel
from typedrecord._records.assembly import UNREADABLE, record_assembler
from typedrecord._records.expansion import Expansion
from typedrecord._records.fault_lists import FaultList, details_in
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Repeated
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.messages import parse_either
from typedrecord._wire.examples.reference import how_to_read

E = TypeVar("E", DecodeError, EncodeError)

_FLOATS_FOR_INTS = "expected int64_list, found float_list"
# The causes of these rules speak only of keys, kinds and counts.
_WITHOUT_VALUES = {HIDDEN, "missing", "no_kind", "wrong_kind", "wrong_length", "extra_forbidden"}
_WITHOUT_VALUES |= {"too_large", "too_many_faults", "unread_feature", "malformed_message"}
_ARGUMENT = re.compile(r"""(\w+)=(?:b?'(?:\\.|[^'\\])*'|b?"(?:\\.|[^"\\])*"|\d+)""")


class HiddenPayload(bytes):
    """A payload that a handler can still keep, and that shows nothing if it is logged."""

    def __repr__(self) -> str:
        return f"<{len(self):,} bytes>"

    __str__ = __repr__


class Concealer:
    """`hidden` has the dotted path of each value that is hidden. An empty one hides them all.

    A fault is concealed if it is in such a value, or in one that holds it. This goes by names
    alone, since records, batches and tables each spell the steps between those in their own way.
    """

    def __init__(self, hidden: Iterable[str]) -> None:
        paths = [path.split(".") if path else [] for path in hidden]
        self._hides_any, self._hides_all = bool(paths), not all(paths)
        self._hidden = {path[-1] for path in paths if path}
        self._holders = {name for path in paths for name in path}

    def hides(self, field: str | None) -> bool:
        if self._hides_all or not self._hides_any:
            return self._hides_all
        path = (field or "").removesuffix(":extra").removesuffix(":zone")  # A batch's columns.
        names = [*filter(None, SUBSCRIPT.sub("", path).split("."))]
        if not self._hidden.isdisjoint(names):
            return True
        while names and names[-1] in ("values", "value") and names[-1] not in self._holders:
            names.pop()  # Of a dict, or of a key that may be missing.
        return not names or names[-1] in self._holders

    def details(self, fault: Fault, field: str | None, key: str | None) -> FaultDetails:
        """Return an item of `errors()`, without the value if that is hidden."""
        cause, given = fault.cause, fault.input
        if self.hides(field):
            field = field and SUBSCRIPT.sub(_index_only, field)
            cause = self._cause_alone(fault)
            given = given if fault.rule == "too_many_faults" else None
        elif self._hides_any and fault.rule == "missing":  # Pydantic's input is the whole model.
            cause, given = self._cause_alone(fault), None
        return {"field": field, "key": key, "type": fault.rule, "msg": cause, "input": given}

    def _cause_alone(self, fault: Fault) -> str:
        if fault.rule_in_words is not None:
            return printable(self._unquoted(fault.rule_in_words, fault.input))
        if fault.rule in _WITHOUT_VALUES:
            return fault.cause
        return withheld(fault.rule if fault.__cause__ is None else type(fault.__cause__).__name__)

    def _unquoted(self, message: str, given: Any) -> str:
        """A validator's own message may quote its input, or a whole instance."""
        message = _ARGUMENT.sub(lambda m: f"{m[1]}=..." if m[1] in self._hidden else m[0], message)
        texts = set(texts_in(list(given.values()) if isinstance(given, dict) else given))
        spellings = {s for t in texts for s in (str(t), repr(t).removeprefix("b").strip("'\""))}
        for spelling in sorted((s for s in spellings if s and s in message), key=len, reverse=True):
            edge = "" if len(spelling) > 3 else r"\b"  # A short one may be part of any word.
            message = re.sub(edge + re.escape(spelling) + edge, "...", message)
        return message


def _index_only(subscript: re.Match[str]) -> str:
    return subscript[0] if subscript[0][1:-1].isdecimal() else "[...]"


def withheld(reason: str) -> str:
    return f"the value is not valid ({reason}), and the model hides it from errors"


class Reporter:
    def __init__(
        self, bound: BoundModel, layout: Layout, wire: WireCodec, expansion: Expansion | None
    ) -> None:
        self._bound, self._layout, self._wire, self._expansion = bound, layout, wire, expansion
        self._name, self.concealer = layout.node.name, Concealer(bound.hidden.paths)
        self._keys: dict[str, list[str]] = {}  # A union's members may give one field several.
        for column in layout.columns:
            self._keys.setdefault(".".join(c.name for c in column.fields), []).append(column.key)

    def invalid(self, error: ValidationError) -> Fault:
        """Return the first of pydantic's errors, which says where the others are."""
        (first, *others), trace = details_in(self._bound, error), self._bound.root.trace
        fault = fault_of(first).under(*trace(first["loc"]))
        if others:
            places = dict.fromkeys(spell(trace(other["loc"])) for other in others)
            shown = ", ".join([*places][:3]) + ", ..." * (len(places) > 3)
            fault.cause += f" (and {len(others):,} more: {shown})"
        return fault

    def decode_error(self, fault: Fault, payload: bytes | memoryview) -> DecodeError:
        """Its `errors()` reads the payload again, since one who skips bad records seldom asks."""
        error, first = self._error(DecodeError, fault, payload)
        error.payload = (HiddenPayload if self.concealer.hides(None) else bytes)(payload)
        return error._explained_by(partial(self._faults_of_payload, error.payload, first))

    def _faults_of_payload(self, payload: bytes, first: FaultDetails) -> list[FaultDetails]:
        found = FaultList()

        def unreadable(fault: Fault) -> Any:
            found.add(fault)
            return UNREADABLE

        try:
            cells = self._wire.salvage(payload, unreadable)
            if self._expansion:
                self._expansion.check(cells)
            plain = record_assembler(self._layout.root, self._layout.slots, found)(cells)
        except DecodeError as error:
            return self.malformed(error, payload).errors()
        except Fault as too_large:  # Looking further would fill that memory.
            plain = too_large
        return [*map(self.details, found.complete(self._bound, plain))] or [first]

    def faults_in(self, plain: Any) -> list[Fault]:
        """Return every fault of a plain record, which may have Faults in the place of values."""
        return FaultList().complete(self._bound, plain)

    def malformed(self, error: DecodeError, payload: bytes | memoryview) -> DecodeError:
        """Return the error for a payload that is no message at all. The wire's shows its start."""
        if not self.concealer.hides(None):
            error.payload = bytes(payload)
            return error
        error = DecodeError("the payload is not a valid Example or SequenceExample message")
        error.payload = HiddenPayload(payload)
        return error._because("malformed_message")

    def encode_error(self, fault: Fault, record: Any) -> EncodeError:
        """All its faults are found at once, since the caller may go on to change the record."""
        if fault.rule == HIDDEN:
            path = ".".join(step for step in fault.path if isinstance(step, str))
            fault.cause += (
                ". Mark it Keep() to store it as it is, or Skip() to read back its default. If you "
                f"cannot edit the class, use tr.codec_for({self._name}, "
                f"overrides={{{path!r}: tr.Keep()}})"
            )
        error, first = self._error(EncodeError, fault, b"")
        found = FaultList()
        plain = _with_own_arrays(found.attempt(self._bound.root.lower, record))
        listed = [*map(self.details, found.complete(self._bound, plain))]
        if all(other["field"] != first["field"] for other in listed):
            listed.insert(0, first)
        for details in listed:
            with suppress(RecursionError):  # The value holds itself.
                given, details["input"] = details["input"], None
                details["input"] = None if _holds_hiding_model(given) else given
        if fault.advice:
            error.add_note(printable(fault.advice))
        return error._explained_by(listed.copy)

    def concealed(self, error: EncodeError) -> EncodeError:
        """Return the error of a column that could not be converted, without any hidden value."""
        is_about_values = error.record is not None or error.field is not None
        rule = error.errors()[0]["type"]
        if not (is_about_values and self.concealer.hides(error.field)) or rule == "missing":
            return error
        return EncodeError(withheld(rule), record=error.record, field=error.field)._because(rule)

    def details(self, fault: Fault) -> FaultDetails:
        field, keys = self._place_of(fault)
        return self.concealer.details(fault, field, keys[0] if len(keys) == 1 else None)

    def _place_of(self, fault: Fault) -> tuple[str | None, list[str]]:
        field = spell(fault.path)
        if fault.key is not None:
            _, owner = self._layout.places.get((fault.key, fault.steps), (None, None))
            return field or owner, [fault.key]
        steps = ("values" if isinstance(step, Entry) else step for step in fault.path)
        names = ".".join(step for step in steps if isinstance(step, str))
        return field or None, self._keys.get(names, [])

    def _error(
        self, kind: type[E], fault: Fault, payload: bytes | memoryview
    ) -> tuple[E, FaultDetails]:
        details, keys = self.details(fault), self._place_of(fault)[1]
        field, cause = details["field"], details["msg"]
        if fault.rule == "missing" and fault.key is not None:
            cause += _where_else(fault.key, fault.steps, payload, self._layout)
        if cause.startswith(_FLOATS_FOR_INTS):
            cause += self._override_for_floats(fault.key, details["input"] or ())
        if keys:
            cause = f"feature {' or '.join(map(repr, keys))}: {cause}"
        error = name_model(kind(cause, field=field), self._name)
        error.__cause__ = None if self.concealer.hides(field) else fault.__cause__
        return error, details

    def _override_for_floats(self, key: str | None, values: Iterable[float]) -> str:
        """Some programs, such as Earth Engine, store every number as a float."""
        slots, columns = self._layout.slots, self._layout.columns
        column = next((one for one in columns if slots[one.slots[0]].key == key), None)
        if not (column and column.leaf is column.scalar and all(map(float.is_integer, values))):
            return ""
        if any(level.node.container == "dict" for level in column.lists):
            return ""  # No path leads into one.
        wanted = "tr.Float32"
        for level in reversed(column.levels[column.levels.index(column.fields[-1]) + 1 :]):
            wanted = f"list[{wanted}]" if isinstance(level, Repeated) else f"{wanted} | None"
        override = f"{{{'.'.join(child.name for child in column.fields)!r}: {wanted}}}"
        return f". To read whole floats, use tr.codec_for({self._name}, overrides={override})"


def _holds_hiding_model(value: Any) -> bool:
    """Whether a value, which no field expected, has a model in it that may hide something."""
    if isinstance(value, BaseModel):
        cls, decorators = type(value), value.__pydantic_decorators__
        masks = decorators.field_serializers or decorators.model_serializers
        excludes = any(info.exclude for info in cls.model_fields.values())
        if masks or excludes or cls.model_config.get("hide_input_in_errors"):
            return True
        value = vars(value)
    parts = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list | tuple) and any(map(_holds_hiding_model, parts))


def _with_own_arrays(plain: Any) -> Any:
    """A plain value shares the user's arrays, which a validator might change in place."""
    if type(plain) is dict:
        return {name: _with_own_arrays(part) for name, part in plain.items()}
    if type(plain) is list:
        return [*map(_with_own_arrays, plain)]
    return plain.copy() if type(plain) is np.ndarray else plain


def _where_else(key: str, steps: bool, payload: bytes | memoryview, layout: Layout) -> str:
    """The end of the message about a missing key: what the record has in its place."""
    if not payload:
        return "; the record is empty"
    message = parse_either(payload)
    sections = message.context.feature, message.feature_lists.feature_list
    if key in sections[not steps]:
        return f"; the record has it{how_to_read(key, not steps, key, steps)}"
    if not (found := sorted({*sections[0], *sections[1]})):
        return "; the record has no features, so it may be some other message"
    plain = re.sub("/(ragged_flat_values|value)$", "", key)
    for other in sorted(sections[steps]):
        if other.removesuffix("$ragged_values").replace(".", "/") == plain.replace(".", "/"):
            return f", but {other!r} is there{how_to_read(other, steps, key, steps)}"
    declared = {key for key, _ in layout.places}
    spare = {other.lower(): other for other in found if other not in declared}
    near = [spare[match] for match in difflib.get_close_matches(key.lower(), spare)]
    near += [other for other in spare.values() if other.endswith(f"/{key}") and other not in near]
    if near:
        return f"; did you mean {' or '.join(map(repr, near[:3]))}?"
    return f"; the record has {', '.join(map(repr, found[:8]))}{', ...' * (len(found) > 8)}"
