import enum
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, create_model
from typing_extensions import TypedDict

import typedrecord as tr
from tests.payloads import model_of
from typedrecord.testing import check_evolution

pytestmark = pytest.mark.usefixtures("few_examples")


class Pet(enum.Enum):
    CAT = "cat"
    DOG = "dog"


class Old(TypedDict):
    name: str
    dropped: int


@dataclass
class New:
    name: str
    added: int = 0


class Named(NamedTuple):
    name: str


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (Annotated[int, Field(ge=0)], int | None),
        (Literal["cat"], Pet),
        (set[Pet], list[str]),
        (list[float], tuple[float, ...]),
        (list[int], tr.Array[np.int64]),
        (tr.Array[np.int8], tr.Array[np.int32]),
        (list[Old], list[Named]),
        (dict[Pet, Named], dict[str, Named]),
    ],
)
def test_a_change_that_keeps_every_value_passes(old, new):
    check_evolution(model_of(old), model_of(new))


def test_fields_that_are_not_shared_are_not_compared():
    check_evolution(Old, New)


def test_the_path_of_a_changed_value_is_named():
    class Shouted(BaseModel):
        name: Annotated[str, AfterValidator(str.swapcase)]

    with pytest.raises(AssertionError, match=r"Record\.x\[0\]\.name: .*another value: '.' != '.'"):
        check_evolution(model_of(list[Old]), model_of(list[Shouted]))


def test_a_field_whose_key_was_changed_does_not_pass_by_its_default():
    moved = create_model("Moved", x=(Annotated[int, tr.Key("y")], 0))
    with pytest.raises(AssertionError, match="another value: 1 != 0"):
        check_evolution(model_of(int), moved)


def test_strategies_say_which_records_were_really_written():
    old, new = model_of(int), model_of(Annotated[int, Field(ge=0)])
    check_evolution(old, new, x=st.integers(0, 9))
    check_evolution(old, new, st.builds(old, x=st.integers(0, 9)))
    with pytest.raises(AssertionError, match="the new model refuses"):
        check_evolution(old, new)


def test_a_codec_with_overrides_stands_for_a_model():
    model = model_of(float)
    with pytest.raises(AssertionError, match="the new model refuses"):
        check_evolution(model, tr.codec_for(model, overrides={float: tr.Float64}))
