"""The JSON that TFDS reads. It parses that strictly, so there is no member of our own."""

from __future__ import annotations

import json
from typing import Any

from typedrecord._schema.nodes import Shape
from typedrecord._sets.manifest import Manifest
from typedrecord._sets.tfds_info import DEFAULT_TEMPLATE, FEATURES_NAME
from typedrecord._wire.frames import OVERHEAD_BYTES
from typedrecord.tfds._features import (
    ClassLabel,
    FeaturesDict,
    ImageFeature,
    SequenceFeature,
    TensorFeature,
    TextFeature,
    TfdsFeature,
    labels_name,
    leaves,
)


def to_bytes(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=2, sort_keys=True).encode() + b"\n"


def feature_files(features: TfdsFeature) -> dict[str, bytes]:
    """``features.json`` and each file of class names, by name."""
    files = {FEATURES_NAME: to_bytes(_node(features))}
    for names, leaf in leaves(features):
        if isinstance(leaf, ClassLabel) and leaf.names:
            files[labels_name(names)] = "".join(f"{name}\n" for name in leaf.names).encode()
    return files


def split_entry(name: str, manifest: Manifest) -> dict[str, Any]:
    shards = manifest.shards.values()
    return {
        "name": name,
        "filepathTemplate": DEFAULT_TEMPLATE,
        "numBytes": str(sum(shard.size - OVERHEAD_BYTES * shard.records for shard in shards)),
        "shardLengths": [str(shard.records) for shard in shards],
    }


def _node(feature: TfdsFeature) -> dict[str, Any]:
    class_name, member, content = _content(feature)
    node = {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", member: content}
    return node | {"description": feature.description} if feature.description else node


def _content(feature: TfdsFeature) -> tuple[str, str, dict[str, Any]]:
    match feature:
        case FeaturesDict():
            children = {name: _node(child) for name, child in feature.children.items()}
            return "features_dict.FeaturesDict", "featuresDict", {"features": children}
        case SequenceFeature():
            name = "dataset_feature.Dataset" if feature.is_dataset else "sequence_feature.Sequence"
            content = {"feature": _node(feature.item), "length": str(feature.length or -1)}
            return name, "sequence", content
        case TextFeature():
            return "text_feature.Text", "text", {}
        case ClassLabel():
            return (
                "class_label_feature.ClassLabel",
                "classLabel",
                {"numClasses": str(feature.classes)},
            )
        case ImageFeature():
            format = {"encodingFormat": feature.format} if feature.format else {}
            return "image_feature.Image", "image", _array(feature.dtype, feature.shape) | format
    assert isinstance(feature, TensorFeature)
    # Not a Scalar even where it has no axes, since TFDS restores a Scalar without its encoding.
    content = _array(feature.dtype, feature.shape) | {"encoding": feature.encoding}
    return "tensor_feature.Tensor", "tensor", content


def _array(dtype: str, shape: Shape) -> dict[str, Any]:
    sizes = [str(size or -1) for size in shape]
    return {"dtype": dtype, "shape": {"dimensions": sizes} if sizes else {}}
