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
    from typedrecord._batches.batch import Batch
    from typedrecord._batches.columns import Nullable, Ragged
    from typedrecord._errors import (
        CorruptRecordError,
        DecodeError,
        EncodeError,
        SchemaError,
        TruncatedFileError,
        TypedRecordError,
    )
    from typedrecord._files.dataset import Dataset
    from typedrecord._files.reader import Reader
    from typedrecord._files.sharded_writer import ShardedWriter, commit_parts
    from typedrecord._files.writer import Writer
    from typedrecord._infer.inference import infer
    from typedrecord._models.schema import Schema
    from typedrecord._records.codec import Codec
    from typedrecord._records.resolve import codec_for, schema_of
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
    from typedrecord._wire.backend import backend
else:
    # Names load on first use, so that `typedrecord --help` need not wait for NumPy and pydantic.
    # Type checkers must not see `__getattr__`, or they would accept any name.
    _HOMES = {
        "_wire.backend": "backend",
        "_records.codec": "Codec",
        "_batches.batch": "Batch",
        "_batches.columns": "Nullable Ragged",
        "_records.resolve": "codec_for schema_of",
        "_files.dataset": "Dataset",
        "_errors": "CorruptRecordError DecodeError EncodeError SchemaError TruncatedFileError "
        "TypedRecordError",
        "_infer.inference": "infer",
        "_files.reader": "Reader",
        "_types.encoded_image": "EncodedImage",
        "_types.markers": "AsJson Image Keep Key Raw SerializedTensor Shape Skip Steps Via",
        "_models.schema": "Schema",
        "_types.aliases": "Array Float32 Float64 Int64 UInt64",
        "_files.sharded_writer": "ShardedWriter commit_parts",
        "_files.writer": "Writer",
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
