import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID, uuid4

import numpy as np
import pytest
from hypothesis import given, settings
from pydantic import BaseModel, ConfigDict, Field, NaiveDatetime, create_model

import typedrecord as tr
from tests.generated import models
from tests.infer.modules import assert_clean, imported
from tests.infer.test_inference import file_of

T = TypeVar("T")


class Box(BaseModel):
    xmin: Annotated[tr.Float32, tr.Key("bbox/xmin"), Field(ge=0, le=1)]
    weight: int = Field(0, gt=0)


class Sample(BaseModel):
    embedding: Annotated[tr.Array[np.float32], tr.Shape(128)]
    boxes: Annotated[list[Box], tr.Key("image/object")] = []
    rate: float = 0.1
    caption: str | None = None


def test_the_source_reads_as_if_written_by_hand():
    assert tr.schema_of(Sample).to_source() == (
        """\
from typing import Annotated

import numpy as np
import typedrecord as tr
from pydantic import BaseModel, Field


class Box(BaseModel):
    xmin: Annotated[tr.Float32, tr.Key("bbox/xmin"), Field(ge=0.0, le=1.0)]
    weight: Annotated[int, Field(gt=0)] = 0


class Sample(BaseModel):
    embedding: Annotated[tr.Array[np.float32], tr.Shape(128)]
    boxes: Annotated[list[Box], tr.Key("image/object")] = []
    rate: float = 0.1
    caption: str | None = None
"""
    )


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog", 'say "woof"\n']
    tricks: frozenset[str] = frozenset({"sit", "beg"})


class Everything(BaseModel):
    model_config = ConfigDict(extra="forbid")

    pet: Annotated[Cat | Dog | None, Field(discriminator="kind")] = Cat()
    box: Box = Box(xmin=0.5)
    sound_box: Box = Box(xmin=0.25, weight=2)
    made: UUID = Field(default_factory=uuid4)
    uuid: UUID = UUID(int=5)
    moment: Annotated[datetime, Field(gt=datetime(2000, 1, 1, tzinfo=UTC))] = datetime.max.replace(
        tzinfo=UTC
    )
    naive: NaiveDatetime = datetime(2020, 1, 2, 3)
    day: date = date(2020, 1, 2)
    clock: time = time(1, 2, 3, 4)
    span: timedelta = timedelta(seconds=-1.5)
    price: Annotated[Decimal, Field(ge=Decimal("0.5"), max_digits=5)] = Decimal("1.50")
    path: Path = Path("a/b")
    code: Annotated[str, Field(pattern=r"^\d+'\"$")] = '"""\\'
    ahead: Annotated[str, Field(pattern=re.compile("(?=a)."))] = "a"
    blob: bytes = b"\x00\xff'\"\\"
    odd: tuple[tr.Float64, tr.Float64] = (float("nan"), -1e300)
    one: tuple[int] = (1,)
    none: set[int] = set()
    counts: dict[date, tr.UInt64] = {date(2020, 1, 2): 2**64 - 1}
    anything: Annotated[Any, tr.AsJson()] = {"a": [1, None, "x"]}
    flags: tr.Array[np.bool_] = np.array([True])
    waves: tr.Array[np.complex64] = np.array([1 + 2j], np.complex64)
    grid: Annotated[tr.Array[np.uint8], tr.Shape(None, None, key="size"), tr.Raw()] = np.zeros(
        (0, 3), np.uint8
    )
    long: list[list[int]] = [list(range(40))]
    image: Annotated[tr.Array[np.uint8] | None, tr.Image("jpeg")] = None
    frames: Annotated[tr.Array[np.float16], tr.Shape(3, 2), tr.Steps(), tr.SerializedTensor()]


HIDING = ["int", "list", "tr", "np", "dt", "Annotated", "BaseModel", "Field", "Box", "Hiding"]
Hiding = create_model(
    "Hiding",
    **{name: (Annotated[list[int], Field(max_length=2)], []) for name in HIDING},
    builtins=(date | None, None),
    array=(tr.Array[np.int8], ...),
    inner=(Box, ...),
)


class Page(BaseModel, Generic[T]):
    item: T


class Namesakes(BaseModel):
    first: create_model("Namesakes", a=(int, ...))
    second: create_model("Namesakes", b=(str, ...))
    third: create_model("list", c=(list[int], ...))
    page: Page[int]


def rebuilt(model):
    return tr.schema_of(getattr(imported(tr.schema_of(model).to_source()), model.__name__))


@pytest.mark.parametrize("model", [Sample, Everything])
def test_the_source_has_the_same_schema(model):
    assert rebuilt(model) == tr.schema_of(model)


@settings(max_examples=100)
@given(models())
def test_the_source_of_any_model_stores_the_same_features(model):
    before, after = tr.schema_of(model), rebuilt(model)
    assert after._layout.slots == before._layout.slots
    assert after.problems_reading(before) == before.problems_reading(after) == []
    # Classes that share a name are numbered, and the places of a mixed tuple get names.
    if '"name": "0"' not in before.to_json():
        assert without_class_names(after) == without_class_names(before)


def without_class_names(schema):
    return re.sub(r'("type": "model",\s*"name": )".*"', r"\1", schema.to_json())


@pytest.mark.parametrize("model", [Hiding, Namesakes])
def test_names_that_would_hide_each_other_are_kept_apart(model):
    assert without_class_names(rebuilt(model)) == without_class_names(tr.schema_of(model))


def test_a_field_that_python_cannot_name_is_renamed_and_keeps_its_key():
    a = create_model("A", **{"class": (Literal["a"], ...)})
    b = create_model("B", **{"class": (Literal["b"], ...), "class_": (int, ...)})
    model = create_model("Odd", **{"from": (Annotated[a | b, Field(discriminator="class")], ...)})
    columns = [(column.path, column.key) for column in rebuilt(model).columns]
    assert columns == [("from_.class_2", "from/class"), ("from_.class_", "from/class_")]


def test_float32_defaults_are_as_short_as_they_can_be_and_still_be_written():
    rounded = float(np.float32(0.1))

    class Rates(BaseModel):
        plain: tr.Float32 = 0.1
        bounded: Annotated[tr.Float32, tr.Key("b"), Field(ge=0)] = 0.2
        optional: tr.Float32 | None = rounded
        listed: list[tr.Float32] = [rounded]
        nested: Box = Box(xmin=0.1, weight=1)

    source = tr.schema_of(Rates).to_source()
    assert "plain: tr.Float32 = 0.1\n" in source
    model = imported(source).Rates
    assert tr.schema_of(model) == tr.schema_of(Rates)
    assert tr.codec_for(model).pack(model()) == tr.codec_for(Rates).pack(Rates())


def test_a_computed_default_says_that_it_is_not_known():
    model = imported(tr.schema_of(Everything).to_source()).Everything
    with pytest.raises(ValueError, match="default is not known"):
        model(frames=np.zeros((3, 2)))


KEYS = [
    *("class", "model_config", "model_dump_x", "copy", "schema", "Config", "l", "_private", "1st"),
    *("a-b", "a_b", "a b", 'say "hi"', "it's", "two\nlines", "\x1b[2J", "\u202eevil", "\ufb01le"),
    *("", "/", "x/", "/x", "leaf", "leaf/child", "int", "str", "tr", "np", "Record", "None"),
    *("record/a", "record/b", "base_model/a", "base_model/b", "none/a", "none/b", "9/a", "9/b"),
    *('"""); import os #', "\u4ef7\u683c", "caf\u00e9", "a_long_name_" * 5),
]
# Strict mypy objects to an ignore that is not needed, so lazy loading must not hide this mistake.
MISTYPED = "import typedrecord as tr\n\nprint(tr.Raeder)  # type: ignore[attr-defined]\n"


@pytest.mark.slow
def test_the_source_is_clean_under_ruff_and_mypy(corpus, corpus_manifest, tmp_path):
    pytest.importorskip("ruff")
    pytest.importorskip("mypy")
    paths = [entry["path"] for entry in corpus_manifest if entry["kind"].endswith("example")]
    schemas = [tr.infer(corpus / path) for path in paths]
    schemas += map(tr.schema_of, (Sample, Everything, Hiding, Namesakes))
    schemas.append(tr.infer(file_of([dict.fromkeys(KEYS, (0.5, 1.5))] * 2 + [{}])))
    schemas.append(tr.infer(file_of([dict.fromkeys(KEYS, "text")])))
    assert_clean([*(schema.to_source() for schema in schemas), MISTYPED], tmp_path)
    for schema in schemas[-2:]:
        columns = tr.schema_of(imported(schema.to_source()).Record).columns
        assert sorted(column.key for column in columns) == sorted(KEYS)
