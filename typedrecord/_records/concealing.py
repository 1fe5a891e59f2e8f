"""Keeps the values that a model hides out of its errors."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from typedrecord._errors import FaultDetails, printable
from typedrecord._faults import HIDDEN, SUBSCRIPT, Fault
from typedrecord._models.serializers import texts_in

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
        names = [*filter(None, SUBSCRIPT.sub("", field or "").split("."))]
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


def holds_hiding_model(value: Any) -> bool:
    """Whether a value, which no field expected, has a model in it that may hide something."""
    if isinstance(value, BaseModel):
        cls, decorators = type(value), value.__pydantic_decorators__
        masks = decorators.field_serializers or decorators.model_serializers
        excludes = any(info.exclude for info in cls.model_fields.values())
        if masks or excludes or cls.model_config.get("hide_input_in_errors"):
            return True
        value = vars(value)
    parts = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list | tuple) and any(map(holds_hiding_model, parts))


def _index_only(subscript: re.Match[str]) -> str:
    return subscript[0] if subscript[0][1:-1].isdecimal() else "[...]"


def withheld(reason: str) -> str:
    return f"the value is not valid ({reason}), and the model hides it from errors"
