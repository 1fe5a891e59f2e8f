"""The ways to store an array, by the names that schemas store."""

from typedrecord._types.encodings.buffers import RawBytes, TensorBytes, Values, Zlib
from typedrecord._types.encodings.encoding import Encoding
from typedrecord._types.encodings.images import JPEG, PNG

__all__ = ["ENCODINGS", "Encoding"]

ENCODINGS: dict[str, Encoding] = {
    encoding.name: encoding for encoding in (Values(), RawBytes(), Zlib(), TensorBytes(), PNG, JPEG)
}
