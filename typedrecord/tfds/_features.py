"""The feature tree of `features.json`: reading its three forms, and writing the latest.

TFDS has more classes than ways to store things, so the tree has only the latter: a video is a
sequence of images, a bounding box is a tensor, and so on. A class name is only ever compared, never
imported.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import BeforeValidator

from typedrecord._errors import SchemaError, describe
from typedrecord._schema.nodes import Shape
from typedrecord._sets.manifest import cause_of
from typedrecord._sets.tfds_info import FEATURES_NAME, Integer, ProtoJson

_DEEPEST = 32


@dataclass(frozen=True)
class TfdsFeature:
    description: str = field(default="", kw_only=True, compare=False)


@dataclass(frozen=True)
class FeaturesDict(TfdsFeature):
    children: dict[str, TfdsFeature]


@dataclass(frozen=True)
class SequenceFeature(TfdsFeature):
    item: TfdsFeature
    length: int | None = None
    is_dataset: bool = field(default=False, compare=False)
    """A Dataset is stored as a Sequence is. TFDS reads it as a nested `tf.data.Dataset`."""


@dataclass(frozen=True)
class TensorFeature(TfdsFeature):
    dtype: str
    shape: Shape = ()
    encoding: str = "none"
    optional: bool = False

    @property
    def is_buffer(self) -> bool:
        """Whether it is stored as one bytes value, and not value by value."""
        return self.encoding != "none"


@dataclass(frozen=True)
class TextFeature(TfdsFeature):
    may_be_optional: bool = field(default=True, compare=False)
    """TFDS does not record that a Text is optional, but the old form is older than that option."""


@dataclass(frozen=True)
class ClassLabel(TfdsFeature):
    classes: int | None
    names: tuple[str, ...] = field(default=(), compare=False)
    """Only for writing. In a folder they are in a file of their own."""


@dataclass(frozen=True)
class ImageFeature(TfdsFeature):
    dtype: str
    shape: Shape
    format: str = "png"
    label: ClassLabel | None = None
    """For a LabeledImage, whose pixels are class numbers."""


@dataclass(frozen=True)
class UnknownFeature(TfdsFeature):
    """A feature that only its author's code can interpret."""

    class_name: str


def from_json(text: bytes, path: str) -> TfdsFeature:
    """Raises SchemaError, naming `path` and the feature, if the text is not a feature tree."""
    try:
        return _feature(json.loads(text), ())
    except SchemaError as error:
        error.path = path
        raise
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"the features cannot be read: {describe(error)}", path=path) from None


def leaves(
    feature: TfdsFeature, names: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], TfdsFeature]]:
    """Each feature that holds no other, with the names that lead to it."""
    if isinstance(feature, FeaturesDict):
        for name, child in feature.children.items():
            yield from leaves(child, (*names, name))
    elif isinstance(feature, SequenceFeature):
        yield from leaves(feature.item, names)
    else:
        yield names, feature


def labelled(features: TfdsFeature) -> Iterator[tuple[tuple[str, ...], int | None]]:
    """The names that lead to each feature of class numbers, and how many classes it has."""
    for names, leaf in leaves(features):
        label = leaf.label if isinstance(leaf, ImageFeature) else leaf
        if isinstance(label, ClassLabel):
            yield names, label.classes


def labels_name(names: tuple[str, ...]) -> str:
    """The file that holds the class names of the feature that `names` lead to."""
    return "-".join(name.replace("/", ".") for name in names) + ".labels.txt"


def class_names_in(text: bytes) -> list[str]:
    """One a line, trimmed, as TFDS reads them. Raises UnicodeDecodeError."""
    return list(filter(None, (line.decode("utf-8-sig").strip() for line in text.splitlines())))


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
    encoding_format: str = ""
    optional: bool = False
    lazy_decode: bool = False
    use_encoder: bool = False
    languages: tuple[str, ...] = ()
    variable_languages_per_example: bool = False
    num_classes: Integer = 0
    label: _Settings | None = None


class _Node(ProtoJson):
    """The old form has `type` and `content`. The current has a class name, and one `_Settings`."""

    description: str = ""
    type: str = ""
    content: Any = None
    proto_cls: str = ""
    """Only in the form between the two, whose `content` is that of the current."""
    python_class_name: str = ""
    json_feature: Mapping[str, str] = {}
    features_dict: _Settings | None = None
    tensor: _Settings | None = None
    text: _Settings | None = None
    class_label: _Settings | None = None
    image: _Settings | None = None
    video: _Settings | None = None
    audio: _Settings | None = None
    bounding_box: _Settings | None = None
    translation: _Settings | None = None
    sequence: _Settings | None = None


# What the current form calls the content of each of TFDS's own classes.
_MEMBERS = {
    "FeaturesDict": "features_dict",
    "Tensor": "tensor",
    "Scalar": "tensor",
    "Text": "text",
    "ClassLabel": "class_label",
    "Image": "image",
    "LabeledImage": "image",
    "Video": "video",
    "Audio": "audio",
    "BBoxFeature": "bounding_box",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
    "Sequence": "sequence",
    "Dataset": "sequence",
}


def _feature(document: Any, names: tuple[str, ...], depth: int = 0) -> TfdsFeature:
    def inner(child: Any, *name: str) -> TfdsFeature:
        return _feature(child, (*names, *name), depth + 1)

    try:
        if depth > _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        node = _Node.model_validate(document)
        return replace(_interpret(node, inner), description=node.description)
    except ValueError as problem:
        subject = f"the feature {'/'.join(names)!r}" if names else "the features"
        raise SchemaError(f"{subject} cannot be read: {cause_of(problem)}") from None


def _kind_and_content(node: _Node, name: str) -> tuple[str | None, _Settings, bool]:
    """In the current form's words, and whether the node's own form is old."""
    for member in () if node.type else _MEMBERS.values():
        if (content := getattr(node, member)) is not None:
            return member, content, False
    module, _, short_name = name.rpartition(".")
    if ".core.features." not in module or (kind := _MEMBERS.get(short_name)) is None:
        return None, _Settings(), False
    given = (node.content if node.type else node.json_feature.get("json")) or {}
    given, is_old = json.loads(given) if isinstance(given, str) else given, not node.proto_cls
    if is_old and kind == "features_dict":
        given = {"features": given}
    content = _Settings.model_validate(given)
    if kind == "image" and "labels" in given:  # The old form of a LabeledImage.
        content.label, content.shape = _Settings(), (*(content.shape or (None,) * 3)[:-1], 1)
    return kind, content, is_old


def _interpret(node: _Node, inner: Callable[..., TfdsFeature]) -> TfdsFeature:
    if not (name := node.type or node.python_class_name):
        raise ValueError("it has neither 'pythonClassName' nor 'type', so TFDS did not write it")
    kind, content, is_old = _kind_and_content(node, name)
    shape = tuple(None if size is None or size < 0 else size for size in content.shape)
    dtype = "string" if content.dtype in ("object", "str", "bytes") else content.dtype

    def image(shape: Shape) -> ImageFeature:
        if len(shape) not in (0, 3):
            raise ValueError(f"an image cannot have the shape {shape}")
        height, width, channels = shape or (None, None, 3)
        label = None if content.label is None else ClassLabel(content.label.num_classes or None)
        format = content.encoding_format.lower() or "png"
        return ImageFeature(dtype or "uint8", (height, width, channels or None), format, label)

    match kind:
        case "features_dict":
            children = content.features
            return FeaturesDict({key: inner(children[key], key) for key in sorted(children)})
        case "sequence":
            length = content.length if content.length > 0 else None
            return SequenceFeature(inner(content.feature), length, name.endswith(".Dataset"))
        case "audio" if content.lazy_decode:
            return TensorFeature("string")
        case "tensor" | "audio":
            if not dtype:
                raise ValueError("'dtype' is missing")
            return TensorFeature(dtype, shape, content.encoding.lower() or "none", content.optional)
        case "bounding_box":
            return TensorFeature("float32", (4,))
        case "text" | "translation" if content.use_encoder:
            return UnknownFeature(f"{name} with a text encoder")
        case "text":
            return TextFeature(may_be_optional=not is_old)
        case "translation":
            text = TextFeature(may_be_optional=False)
            if content.variable_languages_per_example or name.endswith("VariableLanguages"):
                return SequenceFeature(FeaturesDict({"language": text, "translation": text}))
            if not content.languages:
                raise ValueError("'languages' is missing")
            return FeaturesDict(dict.fromkeys(sorted(content.languages), text))
        case "class_label":
            return ClassLabel(content.num_classes or None)
        case "image":
            return image(shape)
        case "video":
            return SequenceFeature(image(shape[1:]), shape[0] if shape else None)
    return UnknownFeature(name)


def to_bytes(document: dict[str, Any]) -> bytes:
    """TFDS parses its JSON strictly, so no document has a member of our own."""
    return json.dumps(document, indent=2, sort_keys=True).encode() + b"\n"


def feature_files(features: TfdsFeature) -> dict[str, bytes]:
    """``features.json`` and each file of class names, by name."""
    files = {FEATURES_NAME: to_bytes(_document(features))}
    for names, leaf in leaves(features):
        if isinstance(leaf, ClassLabel) and leaf.names:
            files[labels_name(names)] = "".join(f"{name}\n" for name in leaf.names).encode()
    return files


def _document(feature: TfdsFeature) -> dict[str, Any]:
    def node(class_name: str, member: str, **content: Any) -> dict[str, Any]:
        described = {"description": feature.description} if feature.description else {}
        class_name = f"tensorflow_datasets.core.features.{class_name}"
        return {"pythonClassName": class_name, member: content, **described}

    match feature:
        case FeaturesDict():
            children = {name: _document(child) for name, child in feature.children.items()}
            return node("features_dict.FeaturesDict", "featuresDict", features=children)
        case SequenceFeature(item, length):
            name = "dataset_feature.Dataset" if feature.is_dataset else "sequence_feature.Sequence"
            return node(name, "sequence", feature=_document(item), length=str(length or -1))
        case TextFeature():
            return node("text_feature.Text", "text")
        case ClassLabel(classes):
            return node("class_label_feature.ClassLabel", "classLabel", numClasses=str(classes))
    assert isinstance(feature, TensorFeature | ImageFeature)
    sizes = [str(size or -1) for size in feature.shape]
    array = {"dtype": feature.dtype, "shape": {"dimensions": sizes} if sizes else {}}
    if isinstance(feature, ImageFeature):
        format = {"encodingFormat": feature.format} if feature.format else {}
        return node("image_feature.Image", "image", **array, **format)
    # Not a Scalar even where it has no axes, since TFDS restores a Scalar without its encoding.
    return node("tensor_feature.Tensor", "tensor", **array, encoding=feature.encoding)
