"""Reading the JSON documents that describe a set, which people may have edited."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from typedrecord._errors import CorruptRecordError, describe

T = TypeVar("T")

_LONGEST_NAME = 1024  # That of a key on S3. Disks allow less.


def parse_document(text: bytes, build: Callable[[Any], T], path: str, problem: str) -> T:
    """Raises CorruptRecordError, with the cause put into `problem`, if `build` refuses the JSON."""
    try:
        return build(json.loads(text))
    except (ValueError, RecursionError) as error:
        cause = str(error) if type(error) is ValueError else describe(error)
        raise CorruptRecordError(problem.format(cause), path=path) from None


def check_format(document: Any, name: str, version: int) -> None:
    if member(document, "format", str) != name:
        raise ValueError(f"its format is not {name!r}")
    if (found := count_in(document, "version")) != version:
        raise ValueError(f"version {found} needs a newer typedrecord")


def member(parent: Any, key: str, kind: type) -> Any:
    if not isinstance(parent, dict) or key not in parent:
        raise ValueError(f"{key!r} is missing")
    value = parent[key]
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)  # JSON has one kind of number.
    if type(value) is not kind:
        raise ValueError(f"{key!r} is {value!r:.60}, which is not of type {kind.__name__}")
    return value


def count_in(parent: Any, key: str) -> int:
    count: int = member(parent, key, int)
    if not 0 <= count < 1 << 63:
        fault = "negative" if count < 0 else "too large"
        raise ValueError(f"{key!r} is {count!r:.60}, which is {fault}")
    return count


def name_in(parent: Any, key: str) -> str:
    return plain_name(member(parent, key, str))


def plain_name(name: object) -> str:
    """Raises ValueError unless the name can only mean a file in the document's own folder."""
    if (
        not isinstance(name, str)
        or name in ("", ".", "..")
        or len(name) > _LONGEST_NAME
        or re.search("[/\0]", name)
        or os.path.basename(name) != name  # Windows has more separators.
    ):
        raise ValueError(f"{name!r:.100} is not the name of a file in the same folder")
    return name
