from typedrecord._types.encodings import flatten_arrays

__all__ = ["flatten_arrays"]
