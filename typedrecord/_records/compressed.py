"""See `ModelCodec.is_compressed`."""

from typedrecord._models.schema import Schema


def has_compressed_arrays(schema: Schema) -> bool:
    return any(one.array_encoding.compresses for one in schema.columns if one.array_encoding)
