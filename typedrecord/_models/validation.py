"""Turns pydantic's validation errors into the causes that our errors give."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic_core import ErrorDetails, ValidationError

from typedrecord._errors import describe, printable
from typedrecord._faults import Fault, brief
from typedrecord._wire.numbers import as_written

M = TypeVar("M")

_BOUND_PHRASES = {
    "greater_than": "is not greater than",
    "greater_than_equal": "is less than",
    "less_than": "is not less than",
    "less_than_equal": "is greater than",
}


def validated(
    validate: Callable[[Any], M], data: Any, fault_for: Callable[[ValidationError], Fault]
) -> M:
    """Run a validator, and raise a Fault for whatever pydantic or the user's code raises."""
    try:
        return validate(data)
    except ValidationError as error:
        raise fault_for(error) from None
    except MemoryError:
        raise
    except Exception as error:
        raise Fault(f"validation raised {describe(error)}") from error


def fault_of(detail: ErrorDetails) -> Fault:
    fault = Fault(explain(detail), rule=detail["type"], input=detail["input"])
    fault.rule_in_words = detail["msg"]
    return fault


def explain(detail: ErrorDetails) -> str:
    """One of pydantic's errors, as a cause that shows the value."""
    value, context = detail["input"], detail.get("ctx", {})
    if detail["type"] in ("value_error", "assertion_error"):
        return printable(str(context.get("error", "")) or detail["msg"].removesuffix(", "))
    short = as_written(value) if isinstance(value, float) else value
    shown = brief(short)
    if phrase := _BOUND_PHRASES.get(detail["type"]):
        (bound,) = context.values()
        if value != value:
            return f"nan cannot be compared with the bound {brief(bound)}"
        if isinstance(value, float) and short == bound != value:
            rounding = f"{bound} is rounded to float32, and {value!r} {phrase} {bound}"
            return f"{rounding}: widen the bound"
        return f"{shown} {phrase} {printable(str(bound)).removesuffix('.0')}"
    message = printable(detail["msg"])
    if message[1:2].islower():  # Not an acronym.
        message = message[0].lower() + message[1:]
    return f"{message}, got {shown}"


def of_the_stored_members(details: list[ErrorDetails]) -> list[ErrorDetails]:
    """Drop the errors about members of a union that the record does not hold.

    Without a discriminator, pydantic reports on every member. The tag has already been checked, so
    a member whose Literal fails is one that was not stored.
    """
    others = {detail["loc"][:-1] for detail in details if detail["type"] == "literal_error"}
    own = [d for d in details if not any(d["loc"][:n] in others for n in range(len(d["loc"])))]
    return own or details
