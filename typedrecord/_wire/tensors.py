"""Arrays as TensorProto messages, the form of ``tf.io.serialize_tensor``."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError as ProtobufError
from numpy.typing import NDArray

from typedrecord._faults import brief
from typedrecord._wire.numbers import array_bytes, is_bfloat16, tidy_bools, to_array
from typedrecord._wire.protos import tensor_pb2 as pb

# A few bytes can ask for any shape to be filled with one value. No real tensor needs more.
_MAX_FILL_BYTES = 64 << 20

# For each of TensorFlow's types: NumPy's, and the field that has the values if `tensor_content` is
# empty, with that field's own dtype.
_STORAGE = {
    pb.DT_BOOL: ("?", "bool_val", "?"),
    pb.DT_INT8: ("i1", "int_val", "i4"),
    pb.DT_INT16: ("i2", "int_val", "i4"),
    pb.DT_INT32: ("i4", "int_val", "i4"),
    pb.DT_INT64: ("i8", "int64_val", "i8"),
    pb.DT_UINT8: ("u1", "int_val", "i4"),
    pb.DT_UINT16: ("u2", "int_val", "i4"),
    pb.DT_UINT32: ("u4", "uint32_val", "u4"),
    pb.DT_UINT64: ("u8", "uint64_val", "u8"),
    pb.DT_HALF: ("f2", "half_val", "i4"),
    pb.DT_FLOAT: ("f4", "float_val", "f4"),
    pb.DT_DOUBLE: ("f8", "double_val", "f8"),
    pb.DT_COMPLEX64: ("c8", "scomplex_val", "f4"),
    pb.DT_COMPLEX128: ("c16", "dcomplex_val", "f8"),
    pb.DT_STRING: ("O", "string_val", "O"),
}
_DATA_TYPES = {np.dtype(dtype): code for code, (dtype, _, _) in _STORAGE.items()}
# NumPy has no bfloat16, so it is read as bits and widened.
_STORAGE[pb.DT_BFLOAT16] = ("u2", "half_val", "i4")


def serialize_tensor(array: NDArray[Any]) -> bytes:
    """The bytes that ``tf.io.serialize_tensor`` gives. Raises ValueError as `to_tensor_proto`."""
    return to_tensor_proto(tidy_bools(array)).SerializeToString()


def parse_tensor(
    data: bytes, wanted: np.dtype[Any] | None = None, may_fill: bool = True
) -> NDArray[Any]:
    """The reverse of `serialize_tensor`. bfloat16 is widened, unless that dtype is `wanted`.

    Raises ValueError as `from_tensor_proto`, and unless `may_fill`, for a tensor that has fewer
    bytes than values.
    """
    try:
        proto = pb.TensorProto.FromString(data)
    except (ProtobufError, UnicodeDecodeError):
        raise ValueError(f"not a serialized tensor; it starts {bytes(data[:16])!r}") from None
    if not may_fill and math.prod(dim.size for dim in proto.tensor_shape.dim[:64]) > len(data):
        raise ValueError("the tensor has fewer values than its shape: declare Array[dtype]")
    array = from_tensor_proto(proto)
    if wanted is not None and is_bfloat16(wanted) and proto.dtype == pb.DT_BFLOAT16:
        return np.asarray(array.view(np.uint32) >> 16, np.uint16).view(wanted)
    return array


def tensor_bytes(data: bytes, dims: Sequence[int | None]) -> int:
    """The size of the array that a serialized tensor declares, or 0 if it is damaged."""
    try:
        proto = pb.TensorProto.FromString(data)
        item_size = np.dtype(_STORAGE[proto.dtype][0]).itemsize
    except (ProtobufError, UnicodeDecodeError, KeyError):
        return 0
    return array_bytes([dim.size for dim in proto.tensor_shape.dim[:64]], item_size, dims)


def to_tensor_proto(array: NDArray[Any]) -> pb.TensorProto:
    """Store numbers, bytes or text (as UTF-8). Raises ValueError for any other dtype."""
    shape = pb.TensorShapeProto(dim=[pb.TensorShapeProto.Dim(size=size) for size in array.shape])
    if array.dtype.kind in "OSUT":
        strings = [_as_bytes(item) for item in array.ravel().tolist()]
        return pb.TensorProto(dtype=pb.DT_STRING, tensor_shape=shape, string_val=strings)
    if is_bfloat16(array.dtype):
        bits = array.view(np.uint16).astype("<u2").tobytes()
        return pb.TensorProto(dtype=pb.DT_BFLOAT16, tensor_shape=shape, tensor_content=bits)
    data_type = _DATA_TYPES.get(array.dtype.newbyteorder("="))
    if data_type is None:
        raise ValueError(f"a tensor cannot hold {array.dtype} values")
    content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return pb.TensorProto(dtype=data_type, tensor_shape=shape, tensor_content=content)


def from_tensor_proto(proto: pb.TensorProto) -> NDArray[Any]:
    """A new, writable array. Strings become an object array of bytes, and bfloat16 float32.

    Raises ValueError if the dtype is unsupported or the values do not fit the shape.
    """
    if proto.dtype == pb.DT_INVALID:
        raise ValueError("not a serialized tensor: it has no dtype")
    if proto.dtype not in _STORAGE:
        raise ValueError(f"TensorFlow's data type {proto.dtype} has no NumPy counterpart")
    shape = tuple(dim.size for dim in proto.tensor_shape.dim)
    if proto.tensor_shape.unknown_rank or min(shape, default=0) < 0:
        raise ValueError("the tensor's shape is not fully known")
    if len(shape) > 64:
        raise ValueError(f"the tensor has {len(shape)} dimensions, more than NumPy allows")

    if content := proto.tensor_content:
        values = _from_content(content, np.dtype(_STORAGE[proto.dtype][0]), shape)
    else:
        values = _fill(_from_field(proto), shape)
    if proto.dtype == pb.DT_BFLOAT16:
        values = (values.astype(np.uint32) << 16).view(np.float32)
    try:
        return values.reshape(shape).astype(values.dtype.newbyteorder("="))
    except ValueError as error:
        raise ValueError(f"NumPy cannot hold a tensor of shape {shape}: {error}") from None


def _as_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if not isinstance(item, bytes):
        raise ValueError(f"a tensor of objects must hold text or bytes, not {brief(item)}")
    return item


def _from_content(content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if dtype.kind == "O":
        raise ValueError("a string tensor must keep its values in string_val, not tensor_content")
    expected = math.prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise ValueError(
            f"a {dtype} tensor of shape {shape} takes {expected:,} bytes, "
            f"but this one holds {len(content):,}"
        )
    if dtype.kind == "b":  # A byte other than 0 or 1 must not get into a bool array.
        return to_array(np.frombuffer(content, np.uint8), dtype)
    return np.frombuffer(content, dtype.newbyteorder("<"))


def _from_field(proto: pb.TensorProto) -> NDArray[Any]:
    code, name, field_dtype = _STORAGE[proto.dtype]
    dtype, stored = np.dtype(code), np.array(list(getattr(proto, name)), field_dtype)
    if not len(stored):  # That means zeros, unless the values are merely in the wrong place.
        for field, _ in proto.ListFields():
            if field.name.endswith("_val"):
                raise ValueError(f"{dtype} values belong in {name}, not {field.name}")
    if dtype.kind == "c" and len(stored) % 2:
        raise ValueError("a complex tensor holds a real part with no imaginary part")
    if name == "half_val":
        return to_array(stored, np.dtype(np.uint16)).view(dtype)
    return to_array(stored, dtype) if name == "int_val" else stored.view(dtype)


def _fill(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Repeat the last value, or zero if there is none, until the shape is full."""
    missing = math.prod(shape) - len(values)
    if missing == 0:
        return values
    if missing < 0:
        raise ValueError(f"a tensor of shape {shape} has no room for {len(values):,} values")
    if missing * values.itemsize > _MAX_FILL_BYTES:
        raise ValueError(
            f"a tensor of shape {shape} holds only {len(values):,} values, and repeating the "
            f"last would take more than {_MAX_FILL_BYTES >> 20} MiB"
        )
    zero = np.array([b"" if values.dtype.kind == "O" else 0], values.dtype)
    return np.concatenate([values, np.repeat(values[-1:] if len(values) else zero, missing)])
