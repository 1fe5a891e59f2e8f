"""Calls the user's `after` validators without pydantic, on a record that the kernel has made.

They are called in pydantic's order, and only once the whole record is known to be sound. Each
outcome is logged. If one is an error, pydantic goes through the record with the log in place of
those calls, so that it words the error, and no validator runs twice.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from typedrecord._models import binding as b
from typedrecord._models.checks import FieldChecks, is_after_validator
from typedrecord._models.core_schemas import Node, function_of, rewritten, validator_for
from typedrecord._models.structs import StructBinding, UnionBinding

# Given a value and the log so far, it returns the validated value.
Call = Callable[[Any, list[Any]], Any]


class AfterValidators:
    def __init__(self, call: Call, schema: Any) -> None:
        self.call = call
        self._replaying = cache(
            lambda is_long: validator_for(rewritten(schema, _from_log), fails_fast=is_long)
        )

    @staticmethod
    def of(root: StructBinding, checks: FieldChecks) -> AfterValidators | None:
        call = _calls_in(root, checks)
        return AfterValidators(call, root.declared.adapter.core_schema) if call else None

    def replay(self, log: list[Any], error: Exception, is_long: bool, data: Any) -> Any:
        """Pydantic's validation of the input, in which the first calls end as they did before."""
        outcomes = [(None, error), *((value, None) for value in reversed(log))]
        return self._replaying(is_long).validate_python(data, context=outcomes)


def _calls_in(binding: b.Binding, checks: FieldChecks) -> Call | None:
    inside, functions = _calls_inside(binding, checks.before or checks), checks.after

    def call(value: Any, log: list[Any]) -> Any:
        if inside:
            value = inside(value, log)
        for function in functions:
            log.append(value := function(value))
        return value

    return call if functions else inside


def _calls_inside(binding: b.Binding, checks: FieldChecks) -> Call | None:
    calls = [*map(_calls_in, binding.parts, checks.inner)]
    if not any(calls):
        return None
    first, *others = (call or (lambda value, log: value) for call in calls)
    match binding:
        case StructBinding():
            fields = zip(binding.fields, calls, strict=True)
            return partial(_call_on_fields, [(name, call) for name, call in fields if call])
        case UnionBinding():
            classes = (member.declared.cls for member in binding.members)
            by_class = dict(zip(classes, [first, *others], strict=True))
            return lambda value, log: by_class[type(value)](value, log)
        case b.DictBinding():
            return lambda held, log: {first(k, log): others[0](v, log) for k, v in held.items()}
        case b.CollectionBinding(container=container):
            return lambda items, log: container([first(item, log) for item in items])
    return lambda value, log: None if value is None else first(value, log)


def _call_on_fields(calls: list[tuple[str, Call]], model: Any, log: list[Any]) -> Any:
    values, given = model.__dict__, model.__pydantic_fields_set__
    for name, call in calls:
        if name in given:  # A default is not validated.
            values[name] = call(values[name], log)
    return model


def _from_log(node: Node) -> Node:
    def call(value: Any, info: Any) -> Any:
        result, error = info.context.pop() if info.context else (function_of(node)(value), None)
        if error is not None:
            raise error
        return result

    logged = {"function": {"type": "with-info", "function": call}}
    return node | logged if is_after_validator(node) else node
