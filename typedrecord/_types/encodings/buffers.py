from typedrecord._types.encodings import RawBytes, TensorBytes, Values, Zlib

__all__ = ["RawBytes", "TensorBytes", "Values", "Zlib"]
