"""`features.json`, in any of its three forms, as the nodes of a schema that reads its records.

A class name is only ever compared, never imported.
"""

from __future__ import annotations

import importlib.util
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, TypeAdapter
from pydantic.alias_generators import to_snake

from typedrecord._errors import SchemaError, describe
from typedrecord._faults import brief
from typedrecord._infer.fields import TOP_NAME, FieldDraft, nested_name, struct_of
from typedrecord._schema import nodes
from typedrecord._sets.manifest import cause_of
from typedrecord._sets.tfds_info import Integer, ProtoJson
from typedrecord._wire.numbers import dtype_named

CLASSES = "tensorflow_datasets.core.features"

Names = tuple[str, ...]  # Those that lead to a feature.

# What the current form calls the settings of each of TFDS's own classes.
_KINDS = {
    "FeaturesDict": "features_dict",
    **dict.fromkeys(("Sequence", "Dataset"), "sequence"),
    **dict.fromkeys(("Tensor", "Scalar"), "tensor"),
    "Text": "text",
    "ClassLabel": "class_label",
    **dict.fromkeys(("Image", "LabeledImage"), "image"),
    "Video": "video",
    "Audio": "audio",
    "BBoxFeature": "bounding_box",
    **dict.fromkeys(("Translation", "TranslationVariableLanguages"), "translation"),
}
_OLD_TEXT = {"type": f"{CLASSES}.text_feature.Text"}  # In the old form it is never optional.
_ENCODINGS = {"none": "values", "bytes": "raw", "zlib": "zlib"}
_BYTES = nodes.Scalar("bytes")
_DEEPEST = 32
_LONGEST_TUPLE = 256
_MAX_RANK = 32
_MAX_VALUES = 1 << 40


def _sizes(shape: Any) -> Any:
    """The old form has a plain list."""
    return shape.get("dimensions") or () if isinstance(shape, dict) else shape


class _Settings(ProtoJson):
    """The members that any of TFDS's classes has."""

    features: Mapping[str, Any] = {}
    feature: Any = None
    length: Integer = 0
    dtype: str = ""
    shape: Annotated[tuple[Integer | None, ...], BeforeValidator(_sizes)] = ()
    encoding: str = ""
    optional: bool = False
    lazy_decode: bool = False
    use_encoder: bool = False
    languages: tuple[str, ...] = ()
    variable_languages_per_example: bool = False
    num_classes: Integer = 0
    label: _Settings | None = None  # For a LabeledImage, whose pixels are class numbers.

    @property
    def dims(self) -> nodes.Shape:
        return tuple(None if size is None or size < 0 else size for size in self.shape)


# With this, an error names the kind.
_BY_KIND = TypeAdapter(dict[str, _Settings], config={"defer_build": True})


class _Feature(ProtoJson, extra="allow"):
    """The old form has `type` and `content`. The current has a class name, and one extra member."""

    type: str = ""
    content: Any = None
    proto_cls: str = ""  # Only in the form between the two, whose `content` is the current one's.
    python_class_name: str = ""
    json_feature: Mapping[str, str] = {}

    def parts(self) -> tuple[str, str | None, _Settings]:
        """Its class's name, and its kind and settings in the current form's words."""
        if not (name := self.type or self.python_class_name):
            raise ValueError("it names no class, so TFDS did not write it")
        members = {to_snake(key): value for key, value in (self.model_extra or {}).items()}
        kind = next((one for one in _KINDS.values() if one in members and not self.type), None)
        module, _, own_name = name.rpartition(".")
        if kind:
            given = members[kind]
        elif ".core.features." in module and (kind := _KINDS.get(own_name)):
            given = (self.content if self.type else self.json_feature.get("json")) or {}
            given = json.loads(given) if isinstance(given, str) else given
            given = {"features": given} if kind == "features_dict" and not self.proto_cls else given
        else:
            return name, None, _Settings()
        settings = _BY_KIND.validate_python({kind: given})[kind]
        if kind == "text":  # TFDS does not record it, but the old form is older than that option.
            settings.optional = kind in members or bool(self.proto_cls)
        if kind == "image" and "labels" in given:  # The old form of a LabeledImage.
            settings.label, settings.shape = _Settings(), (*(settings.shape or (None,) * 3)[:-1], 1)
        return name, kind, settings


class _Untyped(Exception):
    """The feature has no type of ours. The argument says why."""


class _Place(NamedTuple):
    names: Names = ()
    depth: int = 0
    lengths: nodes.Shape = ()  # Of the sequences that it lies in.


@dataclass(frozen=True)
class StoredForm:
    """Of a feature that holds no other. Splits of one folder must have equal ones."""

    lists: int  # How many it lies in.
    leaf: nodes.Node | str  # Its type, or why it has none of ours.
    # What TFDS holds each record to, though the schema does not.
    length: int | None = field(default=None, compare=False)
    dtype: str = field(default="", compare=False)


@dataclass
class Features:
    """Raises SchemaError, naming `path` and the feature, if the text is not a feature tree.

    A feature that has no type of ours gets the `wire_fields` of its key, or else is left out.
    """

    text: bytes
    path: str
    decode_images: bool = True
    wire_fields: Mapping[str, list[FieldDraft]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.forms: dict[str, StoredForm] = {}  # By key.
        self.labels: dict[Names, int | None] = {}  # How many classes each has.
        # The record's own fields, and what cannot be divided among the items of its sequence.
        self._top: list[FieldDraft] = []
        try:
            document = json.loads(self.text)
        except (ValueError, RecursionError) as error:
            cause = f"the features cannot be read: {describe(error)}"
            raise SchemaError(cause, path=self.path) from None
        if node := self._node(document, _Place()):
            self._top.insert(0, FieldDraft("items", "", node))
        self.root = _with_empty_defaults(struct_of(TOP_NAME, self._top))

    def _node(self, document: Any, place: _Place) -> nodes.Node | None:
        """None if the feature leaves nothing at this place, as an empty dict does."""
        key = "/".join(place.names)
        try:
            if place.depth > _DEEPEST:
                raise ValueError(f"it is nested more than {_DEEPEST} deep")
            return self._interpreted(*_Feature.model_validate(document).parts(), place)
        except _Untyped as why:
            self.forms[key] = StoredForm(len(place.lengths), str(why))
            return self._wire_values(key, bool(place.lengths))
        except ValueError as problem:
            subject = f"the feature {key!r}" if place.names else "the features"
            cause = f"{subject} cannot be read: {cause_of(problem)}"
            raise SchemaError(cause, path=self.path) from None

    def _interpreted(
        self, name: str, kind: str | None, settings: _Settings, place: _Place
    ) -> nodes.Node | None:
        length = settings.length if settings.length > 0 else None
        among_items = _Place(place.names, place.depth + 1, (*place.lengths, length))
        match kind:
            case "features_dict":
                return self._group(settings.features, place)
            case "sequence":
                item = self._node(settings.feature, among_items)
                return item and nodes.Many(item)
            case "translation" if not settings.use_encoder:
                if settings.variable_languages_per_example or name.endswith("VariableLanguages"):
                    texts = dict.fromkeys(("language", "translation"), _OLD_TEXT)
                    pair = self._group(texts, among_items)
                    return pair and nodes.Many(pair)
                if not settings.languages:
                    raise ValueError("'languages' is missing")
                return self._group(dict.fromkeys(settings.languages, _OLD_TEXT), place)
        node = leaf = self._leaf(name, kind, settings, place)
        lengths = place.lengths
        if isinstance(node, nodes.Many):  # Its first axis is a list, as a video's is.
            leaf, lengths = node.item, (*lengths, settings.dims[0] if settings.dims else None)
        length = lengths[0] if len(lengths) == 1 else None
        self.forms["/".join(place.names)] = StoredForm(len(lengths), leaf, length, settings.dtype)
        return nodes.Maybe(node) if settings.optional and not place.lengths else node

    def _group(self, children: Mapping[str, Any], place: _Place) -> nodes.Node | None:
        drafts = []
        for name in sorted(children):
            inside = _Place((*place.names, name), place.depth + 1, place.lengths)
            if node := self._node(children[name], inside):
                drafts.append(FieldDraft(name, name, node))
        if not (place.depth and drafts):
            self._top[:0] = drafts
            return None
        struct = struct_of(nested_name(place.names[-1] if place.names else "item"), drafts)
        return struct if place.lengths else _with_empty_defaults(struct)

    def _leaf(self, name: str, kind: str | None, settings: _Settings, place: _Place) -> nodes.Node:
        match kind:
            case "audio" if settings.lazy_decode:
                return _BYTES
            case "tensor" | "audio":
                return _tensor(settings, bool(place.lengths))
            case "bounding_box":
                return nodes.Tensor("float32", (4,))
            case "text" if not settings.use_encoder:
                return nodes.Scalar("str")
            case "class_label":
                self.labels[place.names] = settings.num_classes or None
                return nodes.Scalar("int")
            case "image":
                if settings.label:
                    self.labels[place.names] = settings.label.num_classes or None
                return _image(settings.dtype, settings.dims, self.decode_images)
            case "video":
                return nodes.Many(_image(settings.dtype, settings.dims[1:], self.decode_images))
        name += " with a text encoder" if settings.use_encoder else ""
        raise _Untyped(f"only the code of {name} knows how it is stored")

    def _wire_values(self, key: str, in_sequence: bool) -> nodes.Node | None:
        drafts = self.wire_fields.get(key, [])
        if in_sequence or not drafts or any(draft.key == key for draft in drafts[1:]):
            self._top += drafts
            return None
        if [draft.key for draft in drafts] == [key]:
            return drafts[0].type
        inner = [draft.below(key).below("/") for draft in drafts]
        return struct_of(nested_name(key), [d._replace(label=d.key or "value") for d in inner])


def _image(dtype: str, dims: nodes.Shape, decodes: bool) -> nodes.Node:
    if len(dims) not in (0, 3):
        raise ValueError(f"an image cannot have the shape {dims}")
    height, width, channels = dims or (None, None, 3)
    if not decodes:
        # A file's own channels need not be the declared ones, which TFDS converts it to.
        sizes = (height or None, width or None, None) if height or width else None
        return nodes.Scalar("encoded_image", nodes.Constraints(shape=sizes))
    dtype, shape = dtype or "uint8", (height, width, channels or None)
    if dtype not in ("uint8", "uint16", "float32") or 0 in shape:
        raise _Untyped(f"an image cannot be {dtype} of shape {shape}")
    # Whatever format is declared: TFDS reads any, and only this one keeps the pixels.
    return nodes.Tensor(dtype, shape, "png")


def _tensor(settings: _Settings, in_sequence: bool) -> nodes.Node:
    dtype, shape, encoding = settings.dtype, settings.dims, settings.encoding.lower() or "none"
    if not dtype:
        raise ValueError("'dtype' is missing")
    is_strings, is_buffer = dtype in ("string", "object", "str", "bytes"), encoding != "none"
    if encoding not in _ENCODINGS or (is_strings and is_buffer):
        raise _Untyped(f"{dtype} has no known encoding {encoding!r}")
    if 0 in shape or len(shape) > _MAX_RANK or math.prod(filter(None, shape)) > _MAX_VALUES:
        raise _Untyped(f"no record can hold values in its shape, {brief(shape)}")
    if not is_buffer and shape.count(None) + in_sequence > 1:
        raise _Untyped("TFDS stores it flat, without the lengths that would give it its shape")
    if is_strings:
        return _strings(shape, in_sequence) if shape else _BYTES
    lacks_package = dtype == "bfloat16" and importlib.util.find_spec("ml_dtypes") is None
    if not is_buffer and (dtype == "float64" or lacks_package):
        dtype = "float32"  # Which is all that TFDS stored.
    elif lacks_package or dtype not in nodes.DTYPES or ("complex" in dtype and not is_buffer):
        raise _Untyped(f"NumPy cannot hold it as {dtype}")
    if not shape and not is_buffer:
        wide = "float" if "float" in dtype else "int"  # Any record may have a companion.
        return nodes.Scalar(dtype if dtype in ("bool", "uint64") else wide)
    if not shape and (dtype, encoding) == ("float64", "bytes"):
        return nodes.Scalar("float64")
    return nodes.Tensor(dtype, shape, _ENCODINGS[encoding])


def _strings(shape: nodes.Shape, in_sequence: bool) -> nodes.Node:
    """An array cannot hold bytes, so the outermost axis is a list and the others are one tuple."""
    row = shape if in_sequence else shape[1:]
    size = math.prod(filter(None, row))
    if None in row or size > _LONGEST_TUPLE:
        raise _Untyped(f"strings of shape {shape} fit neither a list nor a tuple")
    item = nodes.Fixed(_BYTES, size) if row else _BYTES
    return item if in_sequence else nodes.Many(item)


def _with_empty_defaults(struct: nodes.Struct) -> nodes.Struct:
    """TFDS takes a missing key for an empty list, and other writers of its folders rely on that."""

    def empty(node: nodes.Node) -> str | None:
        if isinstance(node, nodes.Tensor) and not node.stored_as.in_bytes and None in node.shape:
            shape = [size or 0 for size in node.shape]
            return nodes.freeze(np.zeros(shape, dtype_named(node.dtype)))
        return nodes.freeze([]) if isinstance(node, nodes.Many) else None

    fields = (replace(one, default=one.default or empty(one.type)) for one in struct.fields)
    return replace(struct, fields=tuple(fields))


def labels_name(names: Names) -> str:
    """The file that holds the class names of a feature."""
    return "-".join(name.replace("/", ".") for name in names) + ".labels.txt"


def class_names_in(text: bytes) -> list[str]:
    """One a line, trimmed, as TFDS reads them. Raises UnicodeDecodeError."""
    return list(filter(None, (line.decode("utf-8-sig").strip() for line in text.splitlines())))
