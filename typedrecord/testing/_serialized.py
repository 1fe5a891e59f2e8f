"""Makers of the values that are stored as their text or their JSON."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, get_args

import pydantic
from hypothesis import strategies as st

from typedrecord._faults import Fault
from typedrecord._models.custom import SerializedBinding
from typedrecord.testing._hints import Hints
from typedrecord.testing._makers import Leaf, Maker, Strategy, distinct
from typedrecord.testing._scalars import CHARACTERS

# A type is offered all of these, and keeps those that it takes.
_URL_ENDINGS = (
    "example.com/a",
    "example.com",
    "user:p%40ss@example.com:8080/a%20b/?q=1&r=%C3%A9#top",
    "b\xfccher.example/\xe9",
    "[2001:db8::1]/A",
    "/a",
)
_SAMPLES = (
    *(
        "0",
        "1",
        "-1",
        "1/3",
        "-7/2",
        "1.5",
        "1+2j",
        "1.2.3",
        "1KiB",
        "a",
        "",
        "A b",
        "\xe9",
        "^a+$",
    ),
    *("0.0.0.0", "192.0.2.1", "255.255.255.255", "::", "::1", "2001:db8::1", "::ffff:192.0.2.1"),
    *("192.0.2.0/24", "192.0.2.1/24", "0.0.0.0/0", "2001:db8::/32", "2001:db8::1/64"),
    *("a@example.com", "A.b+c@Example.org", "\xe9@b\xfccher.de", "Ann Lee <a@example.com>"),
    *("UTC", "Europe/Paris", "America/St_Johns", "2024-02-29", "2024-02-29T12:00:00Z", "PT1S"),
    *("US", "USA", "USD", "en", "red", "#01abef", "+12025550123", "00:00:5e:00:53:01"),
    *("example.com", "4242424242424242", "9780306406157", "0" * 24, "0" * 26),
)
_WHOLE_NUMBERS = (0, 1, -1, 2, 100, 1023, 1025, 2**31, 2**53 + 1, 2**63 - 1)
_KNOWN_TO_HYPOTHESIS = (Fraction, ipaddress.IPv4Address, ipaddress.IPv6Address)

_JSON_SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.text(CHARACTERS), st.floats(-1e300, 1e300)
)
_JSON_VALUES = st.recursive(
    _JSON_SCALARS,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(CHARACTERS), inner),
    max_leaves=5,
)


def json_maker() -> Maker:
    """For `Any`, of which only what JSON has can be stored."""
    scalars = [None, 0, -1, 2**64, 0.1, 1.0, False, "", "1", "\0\xe9"]
    return Leaf(_JSON_VALUES, [*scalars, [], {}, [None], {"b": 1, "a": [{}]}])


def serialized_maker(binding: SerializedBinding, hints: Hints) -> Maker | None:
    """None if no text is known that the type takes."""

    def is_taken(plain: Any) -> bool:
        try:
            binding.load(binding.node.stored_as.store(plain))
        except (Fault, ValueError):
            return False
        return True

    described: dict[str, Any] = {}
    with suppress(pydantic.PydanticUserError):
        described = binding.adapter.json_schema()
    if not binding.node.stored_as.text:
        bounds = [described[name] for name in ("minimum", "maximum") if name in described]
        samples: list[Any] = [*_WHOLE_NUMBERS, *bounds, *hints.integers]
        others: list[Strategy] = [st.integers(0, 2**63 - 1)]
    else:
        urls = [f"{s}://{ending}" for s in _schemes(binding.annotation) for ending in _URL_ENDINGS]
        samples = [*_SAMPLES, *urls, *hints.words]
        others = [st.text(CHARACTERS)] if is_taken("any text\0") else []
        if binding.annotation in _KNOWN_TO_HYPOTHESIS:
            others = [st.from_type(binding.annotation).map(str)]
        elif "pattern" in described:
            with suppress(re.error):
                others = [st.from_regex(described["pattern"], fullmatch=True, alphabet=CHARACTERS)]
    taken = list(filter(is_taken, [*samples, *described.get("examples", ())]))
    if not taken:
        return Leaf(others[0].filter(is_taken).map(binding.lift)) if others else None
    known = st.sampled_from(taken)
    # A refused draw falls back on a known value, so that no example is lost to a filter.
    mended = [other.map(lambda plain: plain if is_taken(plain) else taken[0]) for other in others]
    edges = distinct(map(binding.lift, taken), repr)
    return Leaf(st.one_of(known, *mended).map(binding.lift), edges)


def _schemes(annotation: Any) -> Iterator[str]:
    """Those that one of pydantic's URL types, or its `UrlConstraints`, allow."""
    for part in (annotation, *get_args(annotation)):
        allowed = getattr(getattr(part, "_constraints", part), "allowed_schemes", None)
        yield from (allowed or ())[:2]
    yield "https"
