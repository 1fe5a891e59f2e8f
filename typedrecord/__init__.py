"""Typed TFRecord files: declare a record as a pydantic model, then read and write it."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typedrecord import features as features
    from typedrecord._batches.batch import Batch as Batch
    from typedrecord._batches.columns import Nullable as Nullable
    from typedrecord._batches.columns import Ragged as Ragged
    from typedrecord._errors import CorruptRecordError as CorruptRecordError
    from typedrecord._errors import DecodeError as DecodeError
    from typedrecord._errors import EncodeError as EncodeError
    from typedrecord._errors import SchemaError as SchemaError
    from typedrecord._errors import TruncatedFileError as TruncatedFileError
    from typedrecord._errors import TypedRecordError as TypedRecordError
    from typedrecord._files.dataset import Dataset as Dataset
    from typedrecord._files.reader import Reader as Reader
    from typedrecord._files.sharded_writer import ShardedWriter as ShardedWriter
    from typedrecord._files.sharded_writer import commit_parts as commit_parts
    from typedrecord._files.writer import Writer as Writer
    from typedrecord._infer.inference import infer as infer
    from typedrecord._models.schema import Schema as Schema
    from typedrecord._records.codec import Codec as Codec
    from typedrecord._records.resolve import codec_for as codec_for
    from typedrecord._records.resolve import schema_of as schema_of
    from typedrecord._types.aliases import Array as Array
    from typedrecord._types.aliases import Float32 as Float32
    from typedrecord._types.aliases import Float64 as Float64
    from typedrecord._types.aliases import Int64 as Int64
    from typedrecord._types.aliases import UInt64 as UInt64
    from typedrecord._types.encoded_image import EncodedImage as EncodedImage
    from typedrecord._types.markers import AsJson as AsJson
    from typedrecord._types.markers import Image as Image
    from typedrecord._types.markers import Keep as Keep
    from typedrecord._types.markers import Key as Key
    from typedrecord._types.markers import Raw as Raw
    from typedrecord._types.markers import SerializedTensor as SerializedTensor
    from typedrecord._types.markers import Shape as Shape
    from typedrecord._types.markers import Skip as Skip
    from typedrecord._types.markers import Steps as Steps
    from typedrecord._types.markers import Via as Via
    from typedrecord._wire.backend import backend as backend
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
    __all__ = sorted(["features", *" ".join(_HOMES.values()).split()])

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
