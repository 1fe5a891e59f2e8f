"""Every registered element and encoding, through every consumer. A new one needs no edit here."""

import dataclasses
import io
import struct
from datetime import UTC
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given, settings
from pydantic import BaseModel, create_model
from pydantic_core import core_schema

import typedrecord as tr
from tests.cli.running import run
from tests.types.test_user_types import check_everywhere
from typedrecord import testing
from typedrecord._models.rebuild import annotation_for
from typedrecord._schema import nodes
from typedrecord._types.elements import ELEMENTS, Element
from typedrecord._types.encodings import ENCODINGS, Encoding
from typedrecord._types.markers import ArrayMarker
from typedrecord._wire.numbers import to_int64


def tensor_in(encoding):
    shape = (None, 2, 3)[: max(encoding.rank, 2)]
    dtype = next(
        dtype for dtype in ("uint8", *nodes.DTYPES) if not encoding.objection(dtype, shape)
    )
    return nodes.Tensor(dtype, shape, encoding.name)


LEAVES = [*map(nodes.Scalar, ELEMENTS), *map(tensor_in, ENCODINGS.values())]
every_leaf = pytest.mark.parametrize("leaf", LEAVES, ids=lambda leaf: leaf.stored_as.name)


def model_of(annotation):
    return create_model("Record", one=(annotation, ...), many=(list[annotation], ...))


def samples(model):
    """Records as they read back, so that a lossy encoding has already had its way."""
    codec, drawn = tr.codec_for(model), []

    @settings(max_examples=6, derandomize=True, database=None)
    @given(testing.records(model))
    def draw(record):
        drawn.append(codec.unpack(codec.pack(record)))

    draw()
    assert drawn
    return drawn


def written(path, model, records):
    with tr.Writer(path, model) as writer:
        writer.write_many(records)
    return path


def is_lossy(leaf):
    return isinstance(leaf, nodes.Tensor) and leaf.stored_as.lossy


def assert_same(leaf, found, expected):
    if is_lossy(leaf):
        found, expected = ([r.one.shape for r in records] for records in (found, expected))
    testing.assert_equal(found, expected)


@every_leaf
def test_records_batches_json_source_and_compatibility(leaf, tmp_path):
    model = model_of(annotation_for(leaf))
    records = samples(model)
    assert tr.schema_of(model).columns[0].leaf == leaf
    path = written(tmp_path / "a", model, records)
    (batch,) = tr.Reader(path, model).batches(100)
    with tr.Writer(tmp_path / "b", model) as writer:
        writer.write_batch(batch)
    assert_same(leaf, list(tr.Reader(tmp_path / "b", model)), list(tr.Reader(path, model)))
    if not is_lossy(leaf):
        check_everywhere(model, records)
    module = {}
    exec(tr.schema_of(model).to_source(), module)
    assert tr.schema_of(module["Record"]) == tr.schema_of(model)
    other = nodes.Scalar("bool" if leaf != nodes.Scalar("bool") else "str")
    assert tr.schema_of(model_of(annotation_for(other))).problems_reading(tr.schema_of(model))


@every_leaf
def test_a_default_is_spelled_in_source(leaf):
    annotation = annotation_for(leaf)
    for record in samples(model_of(annotation))[-2:]:
        schema = tr.schema_of(create_model("Record", one=(annotation, record.one)))
        module = {}
        exec(schema.to_source(), module)
        assert tr.schema_of(module["Record"]) == schema


@every_leaf
def test_arrow(leaf, tmp_path):
    pytest.importorskip("pyarrow")
    from typedrecord.arrow import to_table

    model = model_of(annotation_for(leaf))
    records = samples(model)
    if leaf.stored_as.name in ("datetime", "aware_datetime"):  # Arrow holds instants in UTC.
        moments = [moment.replace(tzinfo=UTC) for one in records for moment in (one.one, *one.many)]
        records = [model(one=moment, many=moments) for moment in moments]
    path = written(tmp_path / "a", model, records)
    with tr.Writer(tmp_path / "b", model) as writer:
        writer.write_batch(to_table(path, model))
    assert_same(leaf, list(tr.Reader(tmp_path / "b", model)), list(tr.Reader(path, model)))


@every_leaf
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_convert(leaf, suffix, tmp_path):
    model = model_of(annotation_for(leaf))
    path, source = written(tmp_path / "a.tfrecord", model, samples(model)), tmp_path / "model.py"
    source.write_text(tr.schema_of(model).to_source())
    run(f"convert {path} {tmp_path}/table.{suffix} --model {source}:Record")
    run(f"convert {tmp_path}/table.{suffix} {tmp_path}/b.tfrecord --model {source}:Record")
    assert_same(leaf, list(tr.Reader(tmp_path / "b.tfrecord", model)), list(tr.Reader(path, model)))


@pytest.mark.slow
@every_leaf
def test_the_tensorflow_parser(leaf, tf, tmp_path):
    from typedrecord.tensorflow import parser

    model = model_of(annotation_for(leaf))
    path = written(tmp_path / "a", model, samples(model))
    (batch,) = tr.Reader(path, model).batches(100)
    parsed = parser(model, check=False)(list(tr.Reader(path, bytes)))["one"]
    found = (parsed.flat_values if isinstance(parsed, tf.RaggedTensor) else parsed).numpy()
    expected = np.asarray(getattr(batch["one"], "values", batch["one"]))
    if expected.dtype == object:
        assert found.tolist() == [v.encode() if isinstance(v, str) else v for v in expected]
    else:
        np.testing.assert_array_equal(found, expected.astype(found.dtype))


# A toy element and a toy encoding, each one object.


@dataclasses.dataclass(frozen=True)
class Even:
    number: int

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.is_instance_schema(cls)


class EvenElement(Element):
    name, python_type, kind, dtype = "even", Even, "bytes", "int64"

    def store(self, value):
        return to_int64(self.load(value.number).number)

    def load(self, plain):
        if plain % 2:
            raise ValueError(f"{plain} is odd")
        return Even(plain)

    def to_wire(self, plain):
        return struct.pack(">q", plain)

    def from_wire(self, value):
        return int.from_bytes(value, signed=True)


@dataclasses.dataclass(frozen=True)
class Backwards(ArrayMarker):
    pass


class BackwardsEncoding(Encoding):
    name, marker = "backwards", Backwards()

    def encode(self, array):
        return array.tobytes()[::-1]

    def decode(self, data, dtype, dims):
        return np.frombuffer(data[::-1], dtype).copy()


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(ELEMENTS, "even", EvenElement())
    monkeypatch.setitem(ENCODINGS, "backwards", BackwardsEncoding())

    class Toy(BaseModel):
        even: Even
        evens: list[Even]
        sound: Annotated[tr.Array[np.int16], tr.Shape(None, 2), Backwards()]

    return Toy


def test_a_new_type_is_one_object(toy):
    records = [toy(even=Even(n), evens=[Even(-2)] * n, sound=[[1, 2]] * n) for n in (0, 2, 4)]
    check_everywhere(toy, records)
    stored = tr.codec_for(dict).unpack(tr.codec_for(toy).pack(records[1]))
    assert stored["even"] == [bytes(7) + b"\2"]
    assert stored["sound"] == [b"\0\2\0\1" * 2]
    assert "Backwards()" in tr.schema_of(toy).to_source()


def test_a_new_element_may_have_bytes_as_its_plain_value(monkeypatch):
    class EvenBytes(Element):
        python_type, kind, dtype = Even, "bytes", "object"

        def store(self, value):
            return b"%d" % value.number

        def load(self, plain):
            return Even(int(plain))

    EvenBytes.name = "spelled"  # Afterwards, so that it is not registered for good.
    monkeypatch.setitem(ELEMENTS, "spelled", EvenBytes())
    model = create_model("Spelled", number=(Even, ...))
    with tr.Writer(data := io.BytesIO(), model) as writer:
        writer.write_batch({"number": [b"12"]})
    assert list(tr.Reader(io.BytesIO(data.getvalue()), model)) == [model(number=Even(12))]


def test_a_new_element_is_checked_in_columns_without_a_word_about_them(toy):
    columns = {"even": np.array([2, 3]), "evens": [[], []], "sound": np.zeros((2, 1, 2), np.int16)}
    with tr.Writer(io.BytesIO(), toy) as writer, pytest.raises(tr.EncodeError, match="3 is odd"):
        writer.write_batch(columns)
    data = io.BytesIO()
    with tr.Writer(data, dict) as writer:
        writer.write({"even": b"\3", "evens": [], "sound": b""})
    with pytest.raises(tr.DecodeError, match="3 is odd"):
        list(tr.Reader(io.BytesIO(data.getvalue()), toy).batches(1))


def test_hypothesis_makes_a_new_elements_values_from_its_class(toy):
    numbers = {record.even.number for record in samples(toy)}
    assert len(numbers) > 1
    assert all(number % 2 == 0 for number in numbers)


@pytest.mark.slow
@pytest.mark.parametrize(("field", "name"), [("even", "even"), ("sound", "backwards")])
def test_tensorflow_refuses_a_type_that_its_table_lacks(toy, tf, field, name):
    from typedrecord.tensorflow import parser

    model = create_model("One", value=(toy.model_fields[field].rebuild_annotation(), ...))
    with pytest.raises(tr.SchemaError, match=f"decodes '{name}'"):
        parser(model, check=False)([b""] * 0)
