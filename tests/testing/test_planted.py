"""Bugs as people write them. Each must be found with the default settings, and shown small."""

import base64
import enum
import gzip
import html
import json
import re
import struct
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, PlainSerializer, create_model

import typedrecord as tr
from tests.payloads import model_of
from tests.types.test_user_types import holder
from typedrecord.testing import assert_roundtrip, check_evolution, check_roundtrip


def via(declared, wire, pack, unpack):
    return Annotated[declared, tr.Via(wire, pack=pack, unpack=unpack)]


@dataclass
class Price:
    cents: int
    currency: str = "USD"


class Colour:
    def __init__(self, grey: Literal[0, 255], opaque: bool = True):
        self.grey, self.opaque = grey, opaque

    def __repr__(self):
        return f"Colour({self.grey}, {self.opaque})"


class Blob(BaseModel):
    data: bytes


class Rounded(BaseModel):
    value: Annotated[float, Field(ge=0, le=1), PlainSerializer(lambda x: round(x, 6))]


class Private(BaseModel):
    token: str = Field("", exclude=True)


def sorted_in_place(items):
    items.sort()
    return items


def nul_padded(data):
    return data.ljust(8, b"\0")


PETS = ["cat", "dog"]
Grid = Annotated[tr.Array[np.uint8], tr.Shape(2, 3)]
Short = Annotated[str, Field(max_length=2000)]

# The field's type, and what the record that is shown must hold.
BUGS = {
    "a label is lacking": (
        via(Literal["cat", "dog", "eel"], int, PETS.index, PETS.__getitem__),
        "'eel'",
    ),
    "text is cut": (via(Short, str, lambda s: s[:1999], str), r"'(.)\1{1999}'"),
    "a list is cut": (
        via(list[bool], list[bool], lambda v: v[:50], list),
        r"\[(False, ){50}False\]",
    ),
    "a field is dropped": (
        via(Price, int, lambda p: p.cents, Price),
        r"Price\(cents=0, currency=''\)",
    ),
    "an argument is dropped": (via(Colour, int, lambda c: c.grey, Colour), r"Colour\(0, False\)"),
    "minus one is None": (via(int, int, int, lambda n: None if n == -1 else n), "-1"),
    "a word is reserved": (via(str, str, str, lambda s: "" if s == "<unk>" else s), "'<unk>'"),
    "its argument is sorted": (
        via(list[bool], list[bool], sorted_in_place, list),
        r"\[True, False\]",
    ),
    "duplicates are lost": (
        via(list[int], list[int], lambda v: [*dict.fromkeys(v)], list),
        r"\[0, 0\]",
    ),
    "an empty list is split": (
        via(list[Literal["a"]], str, ",".join, lambda s: s.split(",")),
        r"\[\]",
    ),
    "a separator is in an item": (
        via(Annotated[list[str], Field(min_length=1)], str, "|".join, lambda s: s.split("|")),
        r"\['\|'\]",
    ),
    "NULs are stripped": (via(bytes, bytes, nul_padded, lambda b: b.rstrip(b"\0")), r"b'\\x00'"),
    "text is Latin-1": (via(str, bytes, str.encode, lambda b: b.decode("latin-1")), "'.{1,4}'"),
    "bytes are text": (via(bytes, str, bytes.decode, str.encode), r"b'\\x..'"),
    "two alphabets of base64": (
        via(bytes, bytes, base64.urlsafe_b64encode, base64.b64decode),
        "b'.{1,24}'",
    ),
    "32 bits are kept": (
        via(Annotated[int, Field(ge=0)], int, lambda n: n & 0xFFFFFFFF, int),
        "4294967296",
    ),
    "the upper bound overflows": (
        via(Annotated[int, Field(ge=0, le=2**16)], bytes, lambda n: n.to_bytes(2), int.from_bytes),
        "65536",
    ),
    "a double is packed as a float": (
        via(
            Annotated[float, Field(ge=0, le=1)],
            bytes,
            struct.Struct("f").pack,
            lambda b: struct.unpack("f", b)[0],
        ),
        r"[-.e\d]+",
    ),
    "the zone is replaced": (
        via(datetime, str, lambda d: d.replace(tzinfo=UTC).isoformat(), datetime.fromisoformat),
        r"datetime.datetime\(1970, 1, 1, 1, 0, .*3600\)\)\)",
    ),
    "days are lost": (
        via(
            timedelta,
            int,
            lambda d: d.seconds * 10**6 + d.microseconds,
            lambda n: timedelta(microseconds=n),
        ),
        r"datetime.timedelta\(days=-?1.*\)",
    ),
    "the century is lost": (
        via(
            date,
            str,
            lambda d: d.strftime("%y%m%d"),
            lambda s: datetime.strptime(s, "%y%m%d").date(),
        ),
        r"datetime.date\((1968, 12, 31|1, 1, 1|2069, 1, 1)\)",
    ),
    "cents go through a float": (
        via(
            Annotated[Decimal, Field(decimal_places=2, max_digits=4)],
            int,
            lambda d: int(float(d) * 100),
            lambda n: Decimal(n) / 100,
        ),
        r"Decimal\('-?\d+\.\d+'\)",
    ),
    "a fraction is a float": (via(Fraction, tr.Float64, float, Fraction), r"Fraction\(1, 3\)"),
    "IPv6 is forgotten": (
        via(IPv4Address | IPv6Address, str, str, IPv4Address),
        r"IPv6Address\('::'\)",
    ),
    "only the name is kept": (via(Path, str, lambda p: p.name, Path), r"\w+Path\('.{1,5}'\)"),
    "keys become text": (via(dict[bool, bool], str, json.dumps, json.loads), "{False: False}"),
    "an array is transposed": (
        via(
            Grid,
            bytes,
            lambda a: a.tobytes("F"),
            lambda b: np.frombuffer(b, np.uint8).reshape(2, 3),
        ),
        r"array\([^2-9]*dtype=uint8\)",
    ),
    "binary is under JSON": (Annotated[Blob, tr.AsJson()], r"Blob\(data=b'\\x..'\)"),
    "a serializer rounds": (Annotated[Rounded, tr.AsJson()], r"Rounded\(value=[-.e\d]+\)"),
    "a field is excluded": (Annotated[Private, tr.AsJson()], r"Private\(token='.'\)"),
    "a validator escapes again": (
        Annotated[str, AfterValidator(lambda s: s.replace("&", "&amp;"))],
        "'&amp;'",
    ),
    "a validator unescapes again": (Annotated[str, AfterValidator(html.unescape)], "'&amp;?'"),
    "the week's year is the day's": (
        via(
            Annotated[date, Field(ge=date(2020, 6, 1), le=date(2025, 6, 1))],
            str,
            lambda d: d.strftime("%Y-%V-%u"),
            lambda s: datetime.strptime(s, "%G-%V-%u").date(),
        ),
        r"datetime.date\(202\d, (1, [1-3]|12, (29|3.))\)",
    ),
    "plain data looks compressed": (
        via(bytes, bytes, bytes, lambda b: gzip.decompress(b) if b[:2] == b"\x1f\x8b" else b),
        r"b'\\x1f\\x8b'",
    ),
    "a union reads as its first member": (str | date, r"datetime.date\(1970, 1, 1\)"),
}


def shown(caught):
    return " ".join(" ".join(caught.value.__notes__).split())


def assert_shows(caught, pattern):
    assert re.search(f"x={pattern}[,)]", shown(caught)), shown(caught)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", BUGS)
def test_a_bug_in_a_conversion_is_found_and_shrunk(name):
    annotation, smallest = BUGS[name]
    with pytest.raises(AssertionError) as caught:
        check_roundtrip(model_of(annotation))
    assert_shows(caught, smallest)


def test_a_bug_at_one_edge_of_one_of_many_nested_fields_is_found():
    rare = via(str, str, lambda s: s.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}"), str)
    inner = create_model("Inner", x=(rare | None, None), y=(int, 0))
    model = create_model("Outer", items=(list[inner] | None, None), other=(list[str], []))
    with pytest.raises(AssertionError, match=r"Outer\.items\[0\]\.x") as caught:
        check_roundtrip(model)
    assert_shows(caught, r"'\\ufeff', y=0")


def test_a_default_that_cannot_be_stored_is_found():
    with pytest.raises(AssertionError, match="has no time zone"):
        check_roundtrip(model_of(AwareDatetime, Field(default_factory=datetime.now)))


def positive(number):
    assert number > 0
    return number


Count = Annotated[int, Field(ge=0)]
Pet, MorePets = enum.IntEnum("Pet", "CAT DOG"), enum.IntEnum("Pet", "BIRD CAT DOG")
Mode, MoreModes = enum.Flag("Mode", "READ WRITE"), enum.Flag("Mode", "READ RUN WRITE")
BREAKING_CHANGES = {
    "a member is inserted": (list[Pet], list[MorePets], r"\[.*Pet.CAT.*\]"),
    "a key is renumbered": (dict[Pet, bool], dict[MorePets, bool], r"\{.*Pet.CAT.*: False\}"),
    "a flag is inserted": (Mode, MoreModes, ".*Mode.WRITE.*"),
    "a validator is stricter": (Count, Annotated[int, AfterValidator(positive)], "0"),
    "a validator changes text": (str, Annotated[str, AfterValidator(str.lower)], "'[AÀ]'"),
    "a limit is lower": (Short, Annotated[str, Field(max_length=1999)], r"'(.)\1{1999}'"),
    "labels are renumbered": (
        via(Literal["cat", "dog"], int, PETS.index, PETS.__getitem__),
        via(str, int, PETS[::-1].index, PETS[::-1].__getitem__),
        "'cat'",
    ),
    "the unit is another": (
        via(Count, int, int, int),
        via(int, int, lambda n: n // 1000, lambda n: n * 1000),
        "1",
    ),
    "None becomes a default": (int | None, Annotated[int, Field(default=5)], "None"),
    "a set loses repeats": (list[bool], set[bool], r"\[False, False\]"),
    "a key under JSON is renamed": (
        Annotated[Price, tr.AsJson()],
        Annotated[create_model("Price", amount=(int, ...)), tr.AsJson()],
        r"Price\(cents=0, currency=''\)",
    ),
}


@pytest.mark.parametrize("name", BREAKING_CHANGES)
def test_a_breaking_change_is_found_and_shrunk(name):
    old, new, smallest = BREAKING_CHANGES[name]
    with pytest.raises(AssertionError, match=r"the new model (refuses|reads another)") as caught:
        check_evolution(model_of(old), create_model("Record", x=new))
    assert_shows(caught, smallest)


@pytest.mark.parametrize("names", ["CAT DOG BIRD", "KITTEN DOG"])
def test_a_member_that_is_appended_or_renamed_is_no_breaking_change(names):
    check_evolution(model_of(list[Pet]), model_of(list[enum.IntEnum("Pet", names)]))


def test_renumbering_is_found_in_a_model_that_holds_the_values():
    old, new = (holder(pets, use_enum_values=True) for pets in (Pet, MorePets))
    with pytest.raises(AssertionError, match=r"CAT.* is read as .*BIRD"):
        check_evolution(old, new)


def test_float64_keys_that_round_to_one_float32_are_no_finding():
    check_roundtrip(model_of(dict[tr.Float64, int]))
    assert_roundtrip(model_of(dict[tr.Float64, int])(x={0.0: 0, 1e-200: 1}))
