"""Typed TFRecord files: declare a record as a pydantic model, then read and write it."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Array",
    "AsJson",
    "Batch",
    "Codec",
    "CorruptRecordError",
    "Dataset",
    "DecodeError",
    "EncodeError",
    "EncodedImage",
    "Float32",
    "Float64",
    "Image",
    "Int64",
    "Keep",
    "Key",
    "Nullable",
    "Ragged",
    "Raw",
    "Reader",
    "Schema",
    "SchemaError",
    "SerializedTensor",
    "Shape",
    "ShardedWriter",
    "Skip",
    "Steps",
    "TruncatedFileError",
    "TypedRecordError",
    "UInt64",
    "Via",
    "Writer",
    "backend",
    "codec_for",
    "commit_parts",
    "features",
    "infer",
    "schema_of",
]

if TYPE_CHECKING:
    from typedrecord import features
    from typedrecord._backend import backend
    from typedrecord._base.errors import (
        CorruptRecordError,
        DecodeError,
        EncodeError,
        SchemaError,
        TruncatedFileError,
        TypedRecordError,
    )
    from typedrecord._batches.batch import Batch
    from typedrecord._batches.nullable import Nullable
    from typedrecord._batches.ragged import Ragged
    from typedrecord._codec.base import Codec
    from typedrecord._codec.resolve import codec_for, schema_of
    from typedrecord._dataset.dataset import Dataset
    from typedrecord._infer.inference import infer
    from typedrecord._models.schema import Schema
    from typedrecord._reader.reader import Reader
    from typedrecord._shards.writer import ShardedWriter, commit_parts
    from typedrecord._types.aliases import Array, Float32, Float64, Int64, UInt64
    from typedrecord._types.encoded_image import EncodedImage
    from typedrecord._types.markers import (
        AsJson,
        Image,
        Keep,
        Key,
        Raw,
        SerializedTensor,
        Shape,
        Skip,
        Steps,
        Via,
    )
    from typedrecord._writer.writer import Writer
else:
    # Names load on first use, so that `typedrecord --help` need not wait for NumPy and pydantic.
    # Type checkers must not see `__getattr__`, or they would accept any name.
    _HOMES = {
        "_backend": "backend",
        "_codec.base": "Codec",
        "_batches.batch": "Batch",
        "_batches.nullable": "Nullable",
        "_batches.ragged": "Ragged",
        "_codec.resolve": "codec_for schema_of",
        "_dataset.dataset": "Dataset",
        "_base.errors": "CorruptRecordError DecodeError EncodeError SchemaError TruncatedFileError "
        "TypedRecordError",
        "_infer.inference": "infer",
        "_reader.reader": "Reader",
        "_types.encoded_image": "EncodedImage",
        "_types.markers": "AsJson Image Keep Key Raw SerializedTensor Shape Skip Steps Via",
        "_models.schema": "Schema",
        "_types.aliases": "Array Float32 Float64 Int64 UInt64",
        "_shards.writer": "ShardedWriter commit_parts",
        "_writer.writer": "Writer",
    }

    def __getattr__(name: str) -> object:
        if name == "features":
            return importlib.import_module(f"{__name__}.features")
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
