"""`typing.TypedDict`, which pydantic refuses before Python 3.12, inside other kinds of class."""

import dataclasses
from typing import Annotated, Generic, NamedTuple, NotRequired, Required, TypedDict, TypeVar

import pytest
from pydantic import Field, field_validator
from typing_extensions import TypeAliasType

import typedrecord as tr
from tests.testing.conftest import few_examples  # noqa: F401
from tests.types.test_user_types import check_everywhere
from typedrecord.testing import check_roundtrip

T = TypeVar("T")


class Usage(TypedDict):
    tokens: Annotated[int, Field(ge=0)]
    model: NotRequired[str]


@dataclasses.dataclass(frozen=True, slots=True)
class Call:
    usage: Usage
    retries: list[Usage] = dataclasses.field(default_factory=list)

    def __post_init__(self):
        assert type(self) is Call


class Turn(NamedTuple):
    call: Call | None
    usage: Usage = {"tokens": 0}  # noqa: RUF012


@dataclasses.dataclass
class Span:
    usage: Usage | int
    children: list["Span"]


@dataclasses.dataclass
class Held(Generic[T]):
    value: T


Total = TypeAliasType("Total", Usage)


class Trace(TypedDict, total=False):
    turns: list[Turn]
    parent: "Trace"
    total: Required[Total]


CALL = Call({"tokens": 1}, [{"tokens": 2, "model": "m"}])
CASES = [
    (Call, CALL),
    (Turn, Turn(CALL)),
    (Span, Span(1, [Span({"tokens": 1}, [Span(2, [])])])),
    (Held[Usage], Held({"tokens": 3})),
    (Trace, {"total": {"tokens": 1}, "parent": {"total": {"tokens": 0}, "turns": [Turn(CALL)]}}),
]


@pytest.mark.usefixtures("few_examples")
@pytest.mark.parametrize(("cls", "record"), CASES)
def test_it_works_at_any_depth(cls, record):
    check_everywhere(cls, [record])
    codec = tr.codec_for(cls)
    assert type(codec.unpack(codec.pack(record))) is type(record)
    check_roundtrip(cls)


def test_its_constraints_hold():
    with pytest.raises(tr.EncodeError, match="-1 is less than 0"):
        tr.codec_for(Call).pack(Call({"tokens": -1}))


class Box(TypedDict, Generic[T]):
    item: T

    @field_validator("item")
    @classmethod
    def is_not_empty(cls, item):
        assert item, "it is empty"
        return item


@pytest.mark.parametrize(("kind", "item"), [(int, 1), (str, "a")])
def test_a_generic_one_keeps_its_argument_and_its_validators(kind, item):
    codec = tr.codec_for(Box[kind])
    assert codec.unpack(codec.pack({"item": item})) == {"item": item}
    with pytest.raises(tr.EncodeError, match="it is empty"):
        codec.pack({"item": kind()})


class Login(TypedDict):
    user: str
    token: NotRequired[str]


@dataclasses.dataclass
class Visit:
    who: Login | int


def test_a_skipped_key_is_not_written_inside_json():
    codec = tr.codec_for(Visit, overrides={"who.token": tr.Skip()})
    assert codec.unpack(codec.pack(Visit({"user": "a"}))) == Visit({"user": "a"})
    with pytest.raises(tr.EncodeError):
        codec.pack(Visit({"user": "a", "token": "t"}))
