"""The feature tree of `features.json`, read from any of its three forms.

TFDS has more classes than ways to store things, so the tree has only the latter: a video is a
sequence of images, a bounding box is a tensor, and so on. A class name is only ever compared, never
imported.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from typedrecord._errors import SchemaError, describe
from typedrecord._schema.nodes import Shape
from typedrecord._sets.tfds_info import integer, member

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


def _feature(node: Any, names: tuple[str, ...], depth: int = 0) -> TfdsFeature:
    def inner(child: Any, *name: str) -> TfdsFeature:
        return _feature(child, (*names, *name), depth + 1)

    try:
        if depth > _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        feature = _interpret(*_class_and_content(node), inner)
        return replace(feature, description=member(node, "description", str, ""))
    except ValueError as problem:
        subject = f"the feature {'/'.join(names)!r}" if names else "the features"
        raise SchemaError(f"{subject} cannot be read: {problem}") from None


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


def _class_and_content(node: Any) -> tuple[str, str | None, dict[str, Any], bool]:
    """The class's name, the kind of content if it is known, the content, and if its form is old."""
    old_name = member(node, "type", str, None)
    name = old_name or member(node, "python_class_name", str, "")
    if old_name is not None:
        content, is_old = node.get("content") or {}, "proto_cls" not in node
    else:
        for kind in _MEMBERS.values() if name else ():
            if (content := member(node, kind, dict, None)) is not None:
                return name, kind, content, False
        if not name:
            raise ValueError(
                "it has neither 'pythonClassName' nor 'type', so TFDS did not write it"
            )
        content, is_old = member(member(node, "json_feature", dict, {}), "json", str, "{}"), True
    module, _, short_name = name.rpartition(".")
    if ".core.features." not in module or short_name not in _MEMBERS:
        return name, None, {}, is_old
    content = json.loads(content) if isinstance(content, str) else content
    if not isinstance(content, dict):
        raise ValueError(f"its content is {content!r:.60}, which is not an object")
    return name, _MEMBERS[short_name], content, is_old


def _interpret(
    name: str,
    kind: str | None,
    content: dict[str, Any],
    is_old: bool,
    inner: Callable[..., TfdsFeature],
) -> TfdsFeature:
    match kind:
        case "features_dict":
            children = content if is_old else member(content, "features", dict, {})
            return FeaturesDict({key: inner(children[key], key) for key in sorted(children)})
        case "sequence":
            length = _dimension(member(content, "length", int, 0) or None)
            item = inner(member(content, "feature", dict))
            return SequenceFeature(item, length, name.endswith(".Dataset"))
        case "audio" if member(content, "lazy_decode", bool, False):
            return TensorFeature("string")
        case "tensor" | "audio":
            encoding = member(content, "encoding", str, "").lower() or "none"
            optional = member(content, "optional", bool, False)
            return TensorFeature(_dtype(content, None), _shape(content), encoding, optional)
        case "bounding_box":
            return TensorFeature("float32", (4,))
        case "text" | "translation" if content.get("use_encoder"):
            return UnknownFeature(f"{name} with a text encoder")
        case "text":
            return TextFeature(may_be_optional=not is_old)
        case "translation":
            text = TextFeature(may_be_optional=False)
            varies = member(content, "variable_languages_per_example", bool, False)
            if varies or name.endswith(".TranslationVariableLanguages"):
                return SequenceFeature(FeaturesDict({"language": text, "translation": text}))
            return FeaturesDict(
                dict.fromkeys(sorted(map(str, member(content, "languages", list))), text)
            )
        case "class_label":
            return _class_label(content)
        case "image":
            return _image(content, _shape(content))
        case "video":
            frames, *frame_shape = _shape(content) or (None,)
            return SequenceFeature(_image(content, tuple(frame_shape)), frames)
    return UnknownFeature(name)


def _class_label(content: Any) -> ClassLabel:
    return ClassLabel(member(content, "num_classes", int, 0) or None)


def _image(content: dict[str, Any], shape: Shape) -> ImageFeature:
    if len(shape) not in (0, 3):
        raise ValueError(f"an image cannot have the shape {shape}")
    height, width, channels = shape or (None, None, 3)
    label = member(content, "label", dict, None)
    if "labels" in content:  # The old form of a LabeledImage.
        label, channels = {}, 1
    return ImageFeature(
        _dtype(content, "uint8"),
        (height, width, channels or None),
        member(content, "encoding_format", str, "").lower() or "png",
        None if label is None else _class_label(label),
    )


def _dtype(content: dict[str, Any], default: str | None) -> str:
    dtype: str = member(content, "dtype", str, "") or default or member(content, "dtype", str)
    return "string" if dtype in ("object", "str", "bytes") else dtype


def _shape(content: dict[str, Any]) -> Shape:
    shape = content.get("shape") or []
    sizes = shape if isinstance(shape, list) else member(shape, "dimensions", list, [])
    return tuple(_dimension(None if size is None else integer(size, "shape")) for size in sizes)


def _dimension(size: int | None) -> int | None:
    return None if size is None or size < 0 else size
