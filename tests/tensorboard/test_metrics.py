import enum
from datetime import timedelta
from typing import Annotated, NamedTuple

import numpy as np
import pytest
from pydantic import BaseModel, Field, computed_field
from typing_extensions import TypedDict

from tests.payloads import model_of
from typedrecord import Array, EncodeError, Image, Key, Shape, Skip
from typedrecord.tensorboard import Histogram


class Phase(enum.Enum):
    WARMUP = "warmup"


class Loss(BaseModel):
    total: float


class Metrics(BaseModel):
    loss: Loss
    heads: list[Loss]
    rate: Annotated[float, Key("optimizer/rate")]
    seen: int = Field(alias="examples")
    recall: dict[str, float]
    elapsed: timedelta
    phase: Phase
    weights: Array[np.float32]
    lengths: Histogram
    sample: Annotated[Array[np.uint8], Shape(2, 2), Image("png")] | None
    accuracy: float | None = None

    @computed_field
    def doubled(self) -> float:
        return 2 * self.loss.total


def test_each_field_is_logged_by_its_kind_under_its_own_tag(writer, written):
    pytest.importorskip("PIL")
    lengths = Histogram([5])
    lengths.add([1, 9])
    metrics = Metrics(
        loss=Loss(total=1.5),
        heads=[Loss(total=0.5)],
        rate=0.25,
        examples=64,
        recall={"cat": 1},
        elapsed=timedelta(minutes=1),
        phase=Phase.WARMUP,
        weights=[2, 2],
        lengths=lengths,
        sample=[[0, 1], [2, 3]],
    )
    writer.write_record(metrics, step=7, wall_time=9)
    reader = written()
    assert {item.tag: item.value for item in reader.scalars()} == {
        "loss/total": 1.5,
        "heads/0/total": 0.5,
        "optimizer/rate": 0.25,
        "examples": 64,
        "recall/cat": 1,
        "elapsed": 60,
        "doubled": 3,
    }
    assert list(reader.texts()) == [(".", "phase", 7, 9, "warmup")]
    assert {item.tag: item.value.tolist() for item in reader.histograms()} == {
        "weights": [[2, 2, 2]],
        "lengths": [[1, 5, 1], [5, 9, 1]],
    }
    assert [item.tag for item in reader.images()] == ["sample"]


Picture = Annotated[Array[np.uint8], Image()]
PIXELS = np.zeros((2, 2), np.uint8)


class Views(NamedTuple):
    left: Picture
    right: Picture


class Shown(TypedDict):
    picture: Picture
    score: float


@pytest.mark.parametrize(
    ("annotation", "value", "tags"),
    [
        (list[Picture], [PIXELS, PIXELS], ["x/0", "x/1"]),
        (list[Picture], [], []),
        (dict[str, list[Picture | None]], {"cat": [None, PIXELS]}, ["x/cat/1"]),
        (Views, Views(PIXELS, PIXELS), ["x/0", "x/1"]),
        (Shown, {"picture": PIXELS, "score": 1}, ["x/picture"]),
    ],
)
def test_images_are_images_inside_containers_too(writer, written, annotation, value, tags):
    pytest.importorskip("PIL")
    writer.write_record(model_of(annotation)(x=value), step=0)
    reader = written()
    assert [item.tag for item in reader.images()] == tags
    assert not list(reader.histograms())


class Payment(NamedTuple):
    amount: float
    pin: Annotated[int, Skip()] = 0


class Account(TypedDict):
    amount: float
    pin: Annotated[int, Field(exclude=True)]


@pytest.mark.parametrize(
    ("annotation", "value", "tag"),
    [
        (list[Payment], [Payment(2, 1234)], "x/0/0"),
        (list[list[Payment]], [[Payment(2, 1234)]], "x/0/0/0"),
        (list[Account], [{"amount": 2, "pin": 1234}], "x/0/amount"),
    ],
)
def test_hidden_numbers_are_left_out_of_lists_too(writer, written, annotation, value, tag):
    writer.write_record(model_of(annotation)(x=value), step=0)
    values = [value for event in written() for value in event.summary.value]
    assert [(value.tag, value.simple_value) for value in values] == [(tag, 2)]


def test_a_prefix_joins_each_tag(writer, written):
    writer.write_record(Loss(total=1), step=0, prefix="train")
    writer.write_record(Loss(total=1), step=0, prefix="test/")
    assert [item.tag for item in written().scalars()] == ["train/total", "test/total"]
    with pytest.raises(EncodeError, match="prefix must be a str"):
        writer.write_record(Loss(total=1), step=0, prefix=None)


class Clash(BaseModel):
    first: float = 1
    second: Annotated[float, Key("first")] = 2


class Diverged(BaseModel):
    loss: float = 1
    gradients: list[float] = [np.nan]


@pytest.mark.parametrize(
    ("record", "field", "cause"),
    [
        (Clash(), "first", "two fields"),
        (Diverged(), "gradients", "NaN"),
        ({"loss": 1}, None, "pydantic model"),
    ],
)
def test_a_refused_record_names_its_field_and_writes_nothing(writer, written, record, field, cause):
    with pytest.raises(EncodeError, match=cause) as caught:
        writer.write_record(record, step=0)
    assert caught.value.field == field
    assert len(list(written())) == 1
