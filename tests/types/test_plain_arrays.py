"""Fields declared as `np.ndarray`, with no dtype."""

import dataclasses
import io
from typing import Annotated, Any

import numpy as np
import pytest
from numpy.typing import NDArray
from pydantic import Field

import typedrecord as tr
from tests.types.test_user_types import check_everywhere, holder
from typedrecord._wire.protos import tensor_pb2
from typedrecord.testing import assert_equal

ARRAYS = [
    *(np.zeros((2, 0, 5), np.uint8), np.array(1.5), np.array([True]), np.array([[1j]])),
    np.arange(6, dtype=np.float16).reshape(2, 3).T,
]
Plain = holder(np.ndarray)


@pytest.mark.parametrize("annotation", [np.ndarray, NDArray, NDArray[Any], NDArray[np.generic]])
def test_each_array_keeps_its_own_dtype_and_shape(annotation):
    step = dataclasses.make_dataclass("Step", [("one", annotation), ("all", dict[str, annotation])])
    check_everywhere(step, [step(array, {"a": array, "b": ARRAYS[0]}) for array in ARRAYS])


def test_it_can_be_the_wire_type_of_a_via():
    via = tr.Via(np.ndarray, pack=np.array, unpack=lambda array: tuple(array.tolist()))
    model = holder(Annotated[tuple[int, ...], via])
    check_everywhere(model, [model(value=(1, 2))])


@pytest.mark.parametrize(
    "value",
    [
        *(np.array(["a"]), np.array([None]), np.zeros(1, "M8[D]"), np.zeros(1, ">i4")),
        *(np.ma.masked_array([1], [True]), [1.0], b""),
    ],
)
def test_what_would_come_back_as_something_else_is_refused(value):
    with pytest.raises(tr.EncodeError, match=r"Holder\.value"):
        tr.codec_for(Plain).pack(Plain.model_construct(value=value))


@pytest.mark.parametrize("annotation", [tr.Array, Annotated[np.ndarray, tr.Shape(None, 3)]])
def test_our_own_annotations_still_need_a_dtype(annotation):
    with pytest.raises(tr.SchemaError, match="has no dtype"):
        tr.codec_for(holder(annotation))


@pytest.mark.parametrize("column", [np.eye(2), list(np.eye(2))])
def test_write_batch_takes_arrays(column):
    with tr.Writer(data := io.BytesIO(), Plain) as writer:
        writer.write_batch({"value": column})
        with pytest.raises(tr.EncodeError, match="not a serialized tensor"):
            writer.write_batch({"value": [b"\xff"]})
    found = [record.value for record in tr.Reader(io.BytesIO(data.getvalue()), Plain)]
    assert_equal(found, list(np.eye(2)))


def test_write_batch_holds_an_array_to_its_constraints():
    model = holder(Annotated[np.ndarray, Field(min_length=1)])
    with tr.Writer(io.BytesIO(), model) as writer, pytest.raises(tr.EncodeError, match="least 1"):
        writer.write_batch({"value": [np.zeros(0)]})


def test_a_small_tensor_cannot_ask_for_a_large_array():
    proto = tensor_pb2.TensorProto(dtype=tensor_pb2.DT_FLOAT, float_val=[1])
    proto.tensor_shape.dim.add(size=10**6)
    payload = tr.codec_for(dict).pack({"value": proto.SerializeToString()})
    with pytest.raises(tr.DecodeError, match="fewer values than its shape"):
        tr.codec_for(Plain).unpack(payload)


def test_a_reader_that_declares_the_dtype_gets_stacked_batches(tmp_path, caplog):
    with tr.ShardedWriter(tmp_path / "a@1.tfrecord", Plain) as writer:
        writer.write_many(Plain(value=row) for row in np.eye(2))
    declared = Annotated[tr.Array[np.float64], tr.Shape(2), tr.SerializedTensor()]
    codec = tr.codec_for(Plain, overrides={"value": declared})
    (batch,) = tr.Reader(tmp_path, codec).batches(2)
    assert_equal(batch["value"], np.eye(2))
    assert not caplog.records


@pytest.mark.slow
def test_tensorflow_parses_it(tf):
    from typedrecord.tensorflow import parser

    (stored,) = parser(Plain)([tr.codec_for(Plain).pack(Plain(value=np.eye(2)))])["value"]
    assert_equal(tf.io.parse_tensor(stored, tf.float64).numpy(), np.eye(2))
