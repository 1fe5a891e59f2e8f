"""`max_record_bytes` bounds what a record expands to, wherever records are read or written."""

import io
import tracemalloc
import zlib
from typing import Annotated

import numpy as np
import pytest

import typedrecord as tr
from tests.payloads import NO_KIND, floats, ints, model_of, payload_of, steps, strings
from typedrecord._wire.protos import tensor_pb2

LIMIT = 100_000


def array(*markers, dtype=np.uint8):
    return Annotated[tr.Array[dtype], *markers]


def filled_tensor(*shape):
    """A few bytes that stand for an array of zeros."""
    dims = [tensor_pb2.TensorShapeProto.Dim(size=size) for size in shape]
    shaped = tensor_pb2.TensorShapeProto(dim=dims)
    return tensor_pb2.TensorProto(
        dtype=tensor_pb2.DT_UINT8, tensor_shape=shaped
    ).SerializeToString()


TENSOR = array(tr.Shape(None), tr.SerializedTensor())
GRID = array(tr.Shape(None, None), dtype=np.float32)
PNG = array(tr.Shape(None, None), tr.Image("png"))
BLOCK = array(tr.Shape(1000))


def packed(annotation, value):
    return tr.codec_for(model := model_of(annotation)).pack(model(x=value))


# Each model, and a function from a number of bytes to a small payload that expands to as many.
CASES = {
    "a filled tensor": (model_of(TENSOR), lambda n: payload_of({"x": strings(filled_tensor(n))})),
    "many tensors": (
        model_of(list[TENSOR]),
        lambda n: payload_of({"x": strings(*[filled_tensor(n // 100)] * 100)}),
    ),
    "two fields": (
        model_of(TENSOR, y=(TENSOR, ...)),
        lambda n: payload_of(dict.fromkeys("xy", strings(filled_tensor(n // 2)))),
    ),
    "an empty tensor": (
        model_of(array(tr.Shape(None, None), tr.SerializedTensor())),
        lambda n: payload_of({"x": strings(filled_tensor(n // 8, 0))}),
    ),
    "an empty array": (
        model_of(GRID),
        lambda n: payload_of({"x/shape": ints(n // 8, 0), "x/value": floats()}),
    ),
    "named lengths": (
        model_of(array(tr.Shape("h", "w")), h=(int, ...), w=(int, ...)),
        lambda n: payload_of({"x": ints(), "h": ints(n // 8), "w": ints(0)}),
    ),
    "an image": (model_of(PNG), lambda n: packed(PNG, np.zeros((n // 1000, 1000), np.uint8))),
    "zlib": (
        model_of(array(tr.Raw(compression="zlib"))),
        lambda n: payload_of({"x": strings(zlib.compress(bytes(n)))}),
    ),
    "absent steps": (
        model_of(Annotated[list[BLOCK | None], tr.Steps()]),
        lambda n: payload_of({"x": steps(*[NO_KIND] * (n // 1000))}),
    ),
    "absent items": (
        model_of(list[BLOCK | None]),
        lambda n: packed(list[BLOCK | None], [None] * (n // 1000)),
    ),
}


def file_of(tmp_path, *payloads):
    with tr.Writer(tmp_path / "a", bytes, fsync=False) as writer:
        writer.write_many(payloads)
    return tmp_path / "a"


@pytest.mark.parametrize(("model", "payload"), CASES.values(), ids=CASES)
def test_every_reader_refuses_a_record_just_past_the_limit(tmp_path, model, payload):
    path = file_of(tmp_path, payload(LIMIT), payload(LIMIT + 1000), payload(LIMIT))
    for threads in (1, 2):
        errors = []
        options = {"max_record_bytes": LIMIT, "on_invalid": errors.append, "threads": threads}
        reader = tr.Reader(path, model, **options)
        assert len(list(reader)) == sum(batch.size for batch in reader.batches(8)) == 2
        assert [(type(error), error.record) for error in errors] == [(tr.DecodeError, 1)] * 2
        assert str(errors[0]) == str(errors[1])
        assert "more than max_record_bytes (100,000)" in str(errors[0])
        assert errors[0].field in model.model_fields
    dataset = tr.Dataset(path, model, max_record_bytes=LIMIT)
    assert dataset.batch([0, 2]).size == 2
    for read in (lambda: dataset[1], lambda: dataset.batch([0, 1])):
        with pytest.raises(tr.DecodeError, match=r"record 1(.|\n)*max_record_bytes"):
            read()
    assert len(list(tr.Reader(path, model, max_record_bytes=2 * LIMIT))) == 3


@pytest.mark.parametrize(("model", "payload"), CASES.values(), ids=CASES)
def test_a_writer_refuses_what_a_reader_with_its_limit_would(tmp_path, model, payload):
    reader = tr.Reader(file_of(tmp_path, payload(LIMIT // 2), payload(LIMIT + 1000)), model)
    (small, large), (batch,) = reader, reader.batches(2)
    with tr.Writer(io.BytesIO(), model, max_record_bytes=LIMIT) as writer:
        writer.write(small)
        writer.write_batch(batch.take([0, 0, 0]))
        for write in (lambda: writer.write(large), lambda: writer.write_batch(batch)):
            with pytest.raises(tr.EncodeError, match="max_record_bytes"):
                write()


@pytest.mark.parametrize("case", ["many tensors", "an empty array", "named lengths", "zlib"])
def test_neither_the_refusal_nor_its_list_of_faults_fills_the_memory(tmp_path, case):
    model, payload = CASES[case]
    errors = []
    path = file_of(tmp_path, payload(40_000_000))
    reader = tr.Reader(path, model, max_record_bytes=LIMIT, on_invalid=errors.append)
    batches = reader.batches(8)
    tracemalloc.start()
    try:
        assert list(reader) == list(batches) == []
        assert [[fault["type"] for fault in error.errors()] for error in errors] == [
            ["too_large"]
        ] * 2
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_the_blank_for_one_absent_array_counts_too(tmp_path):
    model, path = model_of(BLOCK | None), file_of(tmp_path, b"")
    assert next(tr.Reader(path, model, max_record_bytes=1000).batches(1)).size == 1
    with pytest.raises(tr.DecodeError, match="at least 1,000 bytes"):
        next(tr.Reader(path, model, max_record_bytes=999).batches(1))
