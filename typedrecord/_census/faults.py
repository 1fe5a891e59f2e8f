"""Faults, counted by field and rule."""

from __future__ import annotations

from typing import Any

from typedrecord._errors import CorruptRecordError, DecodeError, TypedRecordError
from typedrecord._faults import SUBSCRIPT
from typedrecord._tables.rows import RowError

# A schema has few fields and rules, but a validator can make up a rule's name for each value.
_MOST_RULES = 10_000


class FaultCounts:
    def __init__(self) -> None:
        self.count = 0
        """Of invalid records and damaged places, each of which may break several rules."""
        self._rules: dict[tuple[str | None, str], dict[str, Any]] = {}

    def add(self, error: TypedRecordError) -> None:
        self.count += 1
        for detail in details_of(error):
            field, rule = detail["field"] and SUBSCRIPT.sub("", detail["field"]), detail["type"]
            if (field, rule) not in self._rules and len(self._rules) >= _MOST_RULES:
                field, rule = None, "other"
            first = place_of(error) | {"msg": detail["msg"]}
            new = {"field": field, "type": rule, "count": 0, "first": first}
            self._rules.setdefault((field, rule), new)["count"] += 1

    def summary(self) -> list[dict[str, Any]]:
        """How often each field breaks each rule, and where it first does, the commonest first."""
        return sorted(self._rules.values(), key=lambda rule: -rule["count"])


def place_of(error: TypedRecordError) -> dict[str, Any]:
    place = {"path": error.path, "record": error.record, "offset": error.offset}
    return place | ({error.unit: error.number} if isinstance(error, RowError) else {})


def details_of(error: TypedRecordError) -> list[dict[str, Any]]:
    if isinstance(error, DecodeError):
        return list(map(dict, error.errors()))
    rule = "corrupt" if isinstance(error, CorruptRecordError) else "schema"
    return [{"field": error.field, "key": None, "type": rule, "msg": error.args[0], "input": None}]
