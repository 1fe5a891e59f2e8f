"""A writer refuses what would not read back equal."""

import enum
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    NaiveDatetime,
    model_validator,
)

import typedrecord as tr
from tests.payloads import model_of


class Inner(BaseModel):
    n: Annotated[int, Field(ge=0)]


class Wider(Inner):
    more: int = 0


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Loose(Open):
    n: int


Vector = tr.Array[np.int64]
ThroughFloat = Annotated[Decimal, tr.Via(float, pack=float, unpack=lambda f: Decimal(repr(f)))]

REFUSED = [
    (int, 2**63, "x", "out of range for int64"),
    (int, 10**5000, "x", "a very large integer is out of range"),
    (int, "12", "x", "expected int, got str '12'"),
    (int, None, "x", "expected int, got None"),
    (int, 1.0, "x", "expected int, got float"),
    (int, [1], "x", "expected int, got list"),
    (tr.UInt64, -1, "x", "out of range for uint64"),
    (bool, 2, "x", "expected bool"),
    (float, 1e39, "x", "too large for float32"),
    (tr.Float32, 0.1, "x", "0.1 would read back as 0.10000000149011612"),
    (list[tr.Float32], [0.5, 0.1], "x[1]", "rounded when it is validated"),
    (dict[str, int], {"a": 1, "b": "2"}, "x['b']", "feature 'x/values': expected int"),
    (dict[str, Annotated[int, Field(ge=0)]], {"b": -1}, "x['b']", "-1 is less than 0"),
    (ThroughFloat, Decimal("0.1" + "0" * 20 + "1"), "x", "Via unpacks a different value"),
    (float, 2**53 + 1, "x", "would lose digits as a float64"),
    (tr.Float64, 2**53 + 1, "x", "would lose digits"),
    (str, "a\ud800", "x", "lone surrogate at index 1"),
    (str, b"a", "x", "expected str"),
    (bytes, "a", "x", "expected bytes"),
    (Literal["a"], "b", "x", "'b' is not one of"),
    (AwareDatetime, datetime(2020, 1, 1), "x", "no time zone"),
    (NaiveDatetime, datetime(2020, 1, 1, tzinfo=UTC), "x", "has a time zone"),
    (date, datetime(2020, 1, 1), "x", "expected date"),
    (time, time(1, tzinfo=UTC), "x", "has a time zone"),
    (timedelta, timedelta.max, "x", "more microseconds than int64"),
    (list[int], (1,), "x", "expected a list"),
    (list[int], [1, None], "x[1]", "expected int"),
    (Annotated[list[int], tr.Steps()], [1, [2]], "x[1]", "expected int"),
    (tuple[int, int], (1,), "x", "expected 2 items"),
    (set[float], {float("nan"), float("nan")}, "x", "two items are the same when stored"),
    (Vector, [1], "x", "expected an array of int64"),
    (Vector, np.ones(1, np.int32), "x", "got one of int32"),
    (Vector, np.ones((1, 1), np.int64), "x", "1-D unless it has a Shape"),
    (Vector, np.ma.masked_equal([1, 2], 2), "x", "expected an array"),
    (
        Annotated[Vector, tr.Shape(None, None), tr.Steps()],
        np.ones((0, 5), np.int64),
        "x",
        r"would read back as \(0, 0\)",
    ),
    (Annotated[int, Field(le=1)], 2, "x", "2 is greater than 1"),
    (Annotated[tr.Float32, Field(le=0.1)], float(np.float32(0.1)), "x", "0.1 is rounded to"),
    (list[Inner], [Inner(n=1), Inner.model_construct(n=-1)], "x[1].n", "-1 is less than 0"),
    (Inner, Inner.model_construct(), "x.n", "the field has no value"),
    (Inner, Wider(n=1), "x", "Wider is a subclass"),
    (Inner, {"n": 1}, "x", "expected Inner, got dict"),
    (Loose, Loose(n=1, more=(2,)), "x", "extra fields"),
    (Annotated[int, AfterValidator(lambda n: n + 1)], 1, "x", "validation changes the value"),
    (Annotated[float, tr.Via(int, pack=int, unpack=float)], 1.5, "x", "Via unpacks a different"),
    (Annotated[str, tr.Via(int, pack=int, unpack=str)], "a", "x", "Via's pack raised ValueError"),
    (Annotated[object, tr.AsJson()], (1,), "x", "AsJson unpacks a different"),
]


@pytest.mark.parametrize(
    ("annotation", "value", "field", "cause"), REFUSED, ids=[row[3] for row in REFUSED]
)
def test_a_refusal_names_the_field_and_the_cause(annotation, value, field, cause):
    model = model_of(annotation)
    with pytest.raises(tr.EncodeError, match=cause) as caught:
        tr.codec_for(model).pack(model.model_construct(x=value))
    assert caught.value.field == field


def test_a_refused_record_writes_nothing_and_leaves_the_writer_usable(tmp_path):
    mutated = Inner(n=1)
    mutated.n = -1
    with tr.Writer(tmp_path / "a", Inner) as writer:
        for record in (mutated, Wider(n=1), Loose(n=1), None):
            with pytest.raises(tr.EncodeError):
                writer.write(record)
        writer.write(Inner(n=2))
    assert list(tr.Reader(tmp_path / "a", Inner)) == [Inner(n=2)]


class Stripping(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)
    x: str


class Checking(BaseModel):
    x: str

    @model_validator(mode="after")
    def no_spaces(self):
        assert " " not in self.x, "it has a space"
        return self


class Initialising(BaseModel):
    x: str

    def __init__(self, x):
        super().__init__(x=x.strip())


class Finishing(BaseModel):
    x: str

    def model_post_init(self, context):
        self.x = self.x.strip()


@pytest.mark.parametrize("model", [Stripping, Checking, Initialising, Finishing])
def test_every_way_for_a_model_to_run_code_is_rechecked(model):
    assert tr.codec_for(model).unpack(tr.codec_for(model).pack(model(x="a"))).x == "a"
    record = model(x="a")
    record.x = " a"
    with pytest.raises(tr.EncodeError, match=r"changes the value|it has a space"):
        tr.codec_for(model).pack(record)


@pytest.mark.parametrize(("item", "real"), [(float, 0.1), (tr.Float32, 0.10000000149011612)])
def test_a_float_inside_a_via_value_is_rounded_only_as_its_wire_type_asks(item, real):
    pair = tr.Via(tuple[item, item], pack=lambda c: (c.real, c.imag), unpack=lambda p: complex(*p))
    codec = tr.codec_for(model := model_of(Annotated[complex, pair]))
    assert codec.unpack(codec.pack(model(x=0.1 + 2j))).x == real + 2j


def test_an_enum_default_that_use_enum_values_would_change_is_refused():
    size = enum.Enum("Size", {"SMALL": 1})
    model = model_of(size, size.SMALL, __config__=ConfigDict(use_enum_values=True))
    with pytest.raises(tr.EncodeError, match="would read back as 1"):
        tr.codec_for(model).pack(model())


def test_jpeg_is_exempt_from_the_recheck_but_the_other_fields_are_not():
    pytest.importorskip("PIL")
    photo = Annotated[tr.Array[np.uint8], tr.Shape(8, 8, 3), tr.Image("jpeg")]
    model = model_of(Annotated[int, AfterValidator(abs)], photos=(list[photo], ...))
    record = model(x=1, photos=[np.random.default_rng(0).integers(0, 255, (8, 8, 3))])
    assert tr.codec_for(model).unpack(tr.codec_for(model).pack(record)).x == 1
    record.x = -1
    with pytest.raises(tr.EncodeError, match="changes the value"):
        tr.codec_for(model).pack(record)


WRITE_A_FILE = """
import sys
from decimal import Decimal
from typing import Annotated
from pydantic import BaseModel
import typedrecord as tr

class Record(BaseModel):
    tags: set[str]
    counts: dict[str, float]
    notes: Annotated[dict[str, set[str]], tr.AsJson()]
    words: Annotated[list[str], tr.Steps()]

words = {f"w{n}" for n in range(40)}
with tr.Writer(sys.stdout.buffer, Record, compression="gzip") as writer:
    counts, notes = dict.fromkeys(sorted(words), 0.1), dict.fromkeys(sorted(words), words)
    writer.write(Record(tags=words, counts=counts, notes=notes, words=sorted(words)))
with tr.Writer(sys.stdout.buffer, dict) as writer:
    writer.write(dict.fromkeys(words, 1))
"""


def test_the_same_records_give_the_same_bytes_in_two_processes_and_on_both_backends(monkeypatch):
    outputs = set()
    for seed, backend in [("1", ""), ("2", ""), ("3", "python")]:
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        monkeypatch.setenv("TYPEDRECORD_BACKEND", backend)
        outputs.add(subprocess.check_output([sys.executable, "-c", WRITE_A_FILE]))
    (output,) = outputs
    assert len(output) > 500


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize <= 8, reason="a long double is a double")
@pytest.mark.parametrize("annotation", [float, tr.Float64])
@pytest.mark.parametrize("text", ["0.1", "1e400"])
def test_a_long_double_is_written_only_if_a_double_holds_it(tmp_path, annotation, text):
    model = model_of(annotation)
    with tr.Writer(tmp_path / "a", model) as writer:
        with pytest.raises(tr.EncodeError) as of_record:
            writer.write(model.model_construct(x=np.longdouble(text)))
        with pytest.raises(tr.EncodeError) as of_batch:
            writer.write_batch({"x": np.array([text], np.longdouble)})
        writer.write(model.model_construct(x=np.longdouble("2.5")))
    assert of_record.value.field == of_batch.value.field == "x"
    assert [record.x for record in tr.Reader(tmp_path / "a", model)] == [2.5]
