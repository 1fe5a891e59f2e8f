import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from typedrecord._wire.protos import tensor_pb2 as pb
from typedrecord._wire.tensors import parse_tensor, serialize_tensor

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)


def stored(dtype, shape, **fields):
    dims = [{"size": size} for size in shape]
    return pb.TensorProto(dtype=dtype, tensor_shape={"dim": dims}, **fields).SerializeToString()


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=15)
@given(data=st.data())
def test_bytes_are_tensorflows_and_parse_back(tf, dtype, data):
    array = data.draw(arrays.arrays(dtype, SHAPES))
    serialized = serialize_tensor(array)
    assert serialized == tf.io.serialize_tensor(array).numpy()
    parsed = parse_tensor(serialized)
    assert (parsed.dtype, parsed.shape) == (array.dtype, array.shape)
    assert parsed.tobytes() == array.tobytes()
    assert parsed.flags.writeable and parsed.flags.owndata


def test_byte_order_and_memory_layout_do_not_change_the_bytes():
    array = np.arange(6, dtype="<i4").reshape(2, 3)
    assert serialize_tensor(np.asfortranarray(array.astype(">i4"))) == serialize_tensor(array)


def test_strings_are_stored_as_tensorflow_stores_them(tf):
    array = np.array([[b"a\0", b""]], object)
    assert serialize_tensor(array) == tf.io.serialize_tensor(array).numpy()
    assert parse_tensor(serialize_tensor(array)).tolist() == [[b"a\0", b""]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_typed_field_repeats_its_last_value(tf, dtype):
    proto = tf.make_tensor_proto([False, True] if dtype == "?" else [0, 1], np.dtype(dtype), [2, 2])
    assert not proto.tensor_content
    parsed = parse_tensor(proto.SerializeToString())
    assert parsed.dtype == dtype
    assert parsed.tolist() == [[0, 1], [1, 1]]


def test_no_values_means_zeros():
    assert parse_tensor(stored(pb.DT_FLOAT, [2])).tolist() == [0, 0]


def test_bfloat16_widens_to_float32(tf):
    parsed = parse_tensor(tf.io.serialize_tensor(tf.constant([1.5, -2], tf.bfloat16)).numpy())
    assert (parsed.dtype, parsed.tolist()) == (np.float32, [1.5, -2])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\xff\xff", "not a serialized tensor"),
        (b"", "no dtype"),
        (stored(21, []), "data type 21"),
        (stored(pb.DT_FLOAT, [-1]), "not fully known"),
        (stored(pb.DT_FLOAT, [1] * 65), "65 dimensions"),
        (stored(pb.DT_FLOAT, [0, 2**62, 2**62]), "NumPy cannot hold"),
        (stored(pb.DT_FLOAT, [2**40], float_val=[1]), "more than 64 MiB"),
        (stored(pb.DT_FLOAT, [2**40], tensor_content=b"1234"), "holds 4"),
        (stored(pb.DT_FLOAT, [1], float_val=[1, 2]), "no room for 2"),
        (stored(pb.DT_FLOAT, [1], double_val=[1]), "belong in float_val"),
        (stored(pb.DT_UINT8, [1], int_val=[300]), "300 does not fit"),
        (stored(pb.DT_BOOL, [1], tensor_content=b"\2"), "2 does not fit"),
        (stored(pb.DT_COMPLEX64, [1], scomplex_val=[1]), "no imaginary part"),
        (stored(pb.DT_STRING, [1], tensor_content=b"12345678"), "string_val"),
    ],
)
def test_a_bad_tensor_is_refused_with_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        parse_tensor(data)


@pytest.mark.parametrize("array", [np.zeros(1, "M8[s]"), np.array([None])])
def test_other_dtypes_are_refused(array):
    with pytest.raises(ValueError, match="tensor"):
        serialize_tensor(array)
