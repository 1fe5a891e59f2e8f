"""Tells the regular expressions that could keep Python's engine busy for ever.

pydantic's own engine takes linear time. A pattern with a look-around or a back-reference needs
Python's, which tries every way to match, and so ``(a+)+$`` takes days over 50 characters.
"""

from __future__ import annotations

import importlib
import re
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

# Costs are worked out for a text of this length, and the limit allows about quadratic time.
_TEXT_LENGTH = 1000
_MOST_STEPS = 100 * _TEXT_LENGTH**2

_parser: Any = importlib.import_module("re._parser")  # It has no type stubs.


def may_hang(pattern: str) -> bool:
    """It errs on the side of True. A pattern that does not compile gives False."""
    try:
        SchemaValidator(core_schema.str_schema(pattern=pattern))
    except (SchemaError, UnicodeError):
        try:
            items = list(_parser.parse(pattern))
            is_anchored = items[:1] == [(_parser.AT, _parser.AT_BEGINNING)]
            return _cost(items)[0] * (1 if is_anchored else _TEXT_LENGTH) > _MOST_STEPS
        except (re.error, OverflowError):
            return False
        except RecursionError:
            return True
    return False


def _cost(items: Any) -> tuple[int, int]:
    """Upper bounds for a sequence: the steps to try every way to match, and how many ways match."""
    steps, ways = 0, 1
    for operation, argument in items:
        more_steps, more_ways = _item_cost(str(operation), argument)
        steps, ways = _capped(steps + ways * more_steps), _capped(ways * more_ways)
    return max(steps, 1), ways


def _item_cost(operation: str, argument: Any) -> tuple[int, int]:
    match operation:
        case "SUBPATTERN":
            return _cost(argument[-1])
        case "ASSERT" | "ASSERT_NOT":
            return _cost(argument[-1])[0], 1
        case "ATOMIC_GROUP":
            return _cost(argument)[0], 1
        case "BRANCH" | "GROUPREF_EXISTS":
            choices = argument[1] if operation == "BRANCH" else argument[1:]
            costs = [_cost(choice or ()) for choice in choices]
            return sum(steps for steps, _ in costs), sum(ways for _, ways in costs)
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, body = argument
            times = max(least, min(most, _TEXT_LENGTH))
            steps, ways = _cost(body)
            ways = _capped(ways ** min(times, 64))
            return steps * times * ways, ways * (times - least + 1)
        case "GROUPREF":
            return _TEXT_LENGTH, 1
    return 1, 1


def _capped(number: int) -> int:
    return min(number, _MOST_STEPS + 1)
