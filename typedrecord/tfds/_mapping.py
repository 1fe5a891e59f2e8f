"""From a TFDS feature tree to the nodes of a schema that reads its records."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from typedrecord._faults import brief
from typedrecord._infer.fields import TOP_NAME, FieldDraft, nested_name, struct_of
from typedrecord._schema import nodes
from typedrecord._schema.plain import freeze
from typedrecord.tfds._features import (
    ClassLabel,
    FeaturesDict,
    ImageFeature,
    SequenceFeature,
    TensorFeature,
    TextFeature,
    TfdsFeature,
    UnknownFeature,
)

# Given a feature's key and why it cannot be typed, the fields that hold its wire values.
WireFields = Callable[[str, str], list[FieldDraft]]

_ENCODINGS = {"none": "values", "bytes": "raw", "zlib": "zlib"}
_BYTES = nodes.Scalar("bytes")
_LONGEST_TUPLE = 256
_MAX_RANK = 32
_MAX_VALUES = 1 << 40


class _Untyped(Exception):
    """The feature has no type of ours. The argument says why."""


@dataclass(frozen=True)
class _FeaturePlace:
    names: tuple[str, ...] = ()
    lengths: nodes.Shape = ()
    """Of the sequences that the feature lies in."""

    @property
    def key(self) -> str:
        return "/".join(self.names)


def fields_for(
    features: TfdsFeature, wire_fields: WireFields | None = None, *, decode_images: bool = True
) -> nodes.Struct:
    """Without `wire_fields`, a feature that has no type of ours is left out."""
    return _Mapper(wire_fields or (lambda key, why: []), decode_images).root(features)


class _Mapper:
    def __init__(self, wire_fields: WireFields, decode_images: bool) -> None:
        self._wire_fields = wire_fields
        self._decode_images = decode_images
        self._loose: list[
            FieldDraft
        ] = []  # What cannot be divided among the items of its sequence.

    def root(self, feature: TfdsFeature) -> nodes.Struct:
        if isinstance(feature, FeaturesDict):
            findings = self._entries(feature, _FeaturePlace())
        else:
            node = self._node(feature, _FeaturePlace())
            findings = [] if node is None else [FieldDraft("items", "", node)]
        return _struct(TOP_NAME, findings + self._loose, _FeaturePlace())

    def _entries(self, group: FeaturesDict, place: _FeaturePlace) -> list[FieldDraft]:
        return [
            FieldDraft(name, name, node)
            for name, child in group.children.items()
            if (node := self._node(child, replace(place, names=(*place.names, name)))) is not None
        ]

    def _node(self, feature: TfdsFeature, place: _FeaturePlace) -> nodes.Node | None:
        """None if the feature leaves nothing at this place, as an empty dict does."""
        if isinstance(feature, FeaturesDict):
            findings = self._entries(feature, place)
            name = nested_name(place.names[-1] if place.names else "item")
            return _struct(name, findings, place) if findings else None
        if isinstance(feature, SequenceFeature):
            inside = replace(place, lengths=(*place.lengths, feature.length))
            item = self._node(feature.item, inside)
            return None if item is None else nodes.Many(item)
        try:
            return self._leaf(feature, place)
        except _Untyped as why:
            return self._wire_values(place, str(why))

    def _wire_values(self, place: _FeaturePlace, why: str) -> nodes.Node | None:
        findings = self._wire_fields(place.key, why)
        if place.lengths or any(finding.key == place.key for finding in findings[1:]):
            self._loose += findings
        elif [finding.key for finding in findings] == [place.key]:
            return findings[0].type
        elif findings:
            keys = [finding.key.removeprefix(place.key).removeprefix("/") for finding in findings]
            inner = [
                FieldDraft(k or "value", k, e.type) for k, e in zip(keys, findings, strict=True)
            ]
            return struct_of(nested_name(place.key), inner)
        return None

    def _leaf(self, feature: TfdsFeature, place: _FeaturePlace) -> nodes.Node:
        match feature:
            case TextFeature():
                is_optional = feature.may_be_optional and not place.lengths
                return nodes.Maybe(nodes.Scalar("str")) if is_optional else nodes.Scalar("str")
            case ClassLabel():
                return nodes.Scalar("int")
            case ImageFeature():
                return self._image(feature)
            case TensorFeature():
                node = _tensor(feature, in_sequence=bool(place.lengths))
                return nodes.Maybe(node) if feature.optional and not place.lengths else node
        assert isinstance(feature, UnknownFeature)
        raise _Untyped(f"only the code of {feature.class_name} knows how it is stored")

    def _image(self, image: ImageFeature) -> nodes.Node:
        height, width, _ = image.shape
        if not self._decode_images:
            # A file's own channels need not be the declared ones, which TFDS converts it to.
            shape = (height or None, width or None, None) if height or width else None
            return nodes.Scalar("encoded_image", nodes.Constraints(shape=shape))
        if image.dtype not in ("uint8", "uint16", "float32") or 0 in image.shape:
            raise _Untyped(f"an image cannot be {image.dtype} of shape {image.shape}")
        # Whatever format is declared: TFDS reads any, and only this one keeps the pixels.
        return nodes.Tensor(image.dtype, image.shape, "png")


def _tensor(tensor: TensorFeature, in_sequence: bool) -> nodes.Node:
    dtype, shape, encoding = tensor.dtype, tensor.shape, _ENCODINGS.get(tensor.encoding)
    if encoding is None or (dtype == "string" and tensor.is_buffer):
        raise _Untyped(f"{dtype} has no known encoding {tensor.encoding!r}")
    if 0 in shape or len(shape) > _MAX_RANK or math.prod(filter(None, shape)) > _MAX_VALUES:
        raise _Untyped(f"no record can hold values in its shape, {brief(shape)}")
    if not tensor.is_buffer and None in shape and shape.count(None) + in_sequence > 1:
        raise _Untyped("TFDS stores it flat, without the lengths that would give it its shape")
    if dtype == "string":
        return _strings(shape, in_sequence)
    if not tensor.is_buffer and (dtype == "float64" or _needs_missing_package(dtype)):
        dtype = "float32"  # Which is all that TFDS stored.
    is_storable = dtype in nodes.DTYPES and (tensor.is_buffer or "complex" not in dtype)
    if not is_storable or _needs_missing_package(dtype):
        raise _Untyped(f"NumPy cannot hold it as {dtype}")
    if not shape and not tensor.is_buffer:
        wide = "float" if "float" in dtype else "int"  # Any record may have a companion.
        return nodes.Scalar(dtype if dtype in ("bool", "uint64") else wide)
    if not shape and (dtype, tensor.encoding) == ("float64", "bytes"):
        return nodes.Scalar("float64")
    return nodes.Tensor(dtype, shape, encoding)


def _needs_missing_package(dtype: str) -> bool:
    return dtype == "bfloat16" and importlib.util.find_spec("ml_dtypes") is None


def _strings(shape: nodes.Shape, in_sequence: bool) -> nodes.Node:
    """An array cannot hold bytes, so the outermost axis is a list and the others are one tuple."""
    if not shape:
        return _BYTES
    row = shape if in_sequence else shape[1:]
    size = math.prod(filter(None, row))
    if None in row or size > _LONGEST_TUPLE:
        raise _Untyped(f"strings of shape {shape} fit neither a list nor a tuple")
    if in_sequence:
        return nodes.Fixed(_BYTES, size)
    return nodes.Many(nodes.Fixed(_BYTES, size) if row else _BYTES)


def _struct(name: str, findings: list[FieldDraft], place: _FeaturePlace) -> nodes.Struct:
    """TFDS takes a missing key for an empty list, and other writers of its folders rely on that."""
    struct = struct_of(name, findings)
    if place.lengths:
        return struct
    fields = (
        replace(field, default=field.default or _empty(field.type)) for field in struct.fields
    )
    return replace(struct, fields=tuple(fields))


def _empty(node: nodes.Node) -> str | None:
    if isinstance(node, nodes.Many):
        return freeze([])
    if isinstance(node, nodes.Tensor) and not node.stored_as.in_bytes and None in node.shape:
        return freeze(np.zeros([size or 0 for size in node.shape], node.dtype))
    return None
