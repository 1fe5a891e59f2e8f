"""The features by which TFDS reads a model back equal, and refusing what it would misread."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from typedrecord._batches.inputs import Columns
from typedrecord._errors import EncodeError, locate
from typedrecord._files.writer import Packer
from typedrecord._models import binding as b
from typedrecord._models.classes import MixedTuple
from typedrecord._models.custom import ViaBinding
from typedrecord._models.structs import StructBinding
from typedrecord._records.model import ModelCodec
from typedrecord._records.routing import QuickWay
from typedrecord._records.shredding import record_shredder
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.problems import Problems, Unstorable
from typedrecord._schema.tree import Column
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.images.headers import read_header
from typedrecord._wire.payloads import Payloads
from typedrecord.tfds._features import (
    ClassLabel,
    FeaturesDict,
    ImageFeature,
    SequenceFeature,
    TensorFeature,
    TextFeature,
    TfdsFeature,
    leaves,
)

T = TypeVar("T")

# Given the values of one feature, the cause and the remedy if TFDS would not read them.
_Objection = Callable[[Sequence[bytes]], str | None]


def describe_model(root: StructBinding) -> FeaturesDict:
    """Raises SchemaError, naming every field that TFDS would misread and its remedy."""
    problems = Problems(f"In TensorFlow Datasets, {root.node.name}")
    group = _group(root, root.node.name, 0, problems)
    if not root.node.fields:
        problems.add(root.node.name, Unstorable("it has no fields", "give it one"))
    problems.raise_if_any()
    match group.children.get("steps"):
        case SequenceFeature(item=FeaturesDict()) as steps:  # As RLDS has it.
            group.children["steps"] = replace(steps, is_dataset=True)
    return group


def _group(struct: StructBinding, path: str, depth: int, problems: Problems) -> FeaturesDict:
    """`depth` is the number of lists that it lies in."""
    children: dict[str, TfdsFeature] = {}
    for field in struct.node.fields:
        here = f"{path}.{field.name}"
        try:
            if field.join not in (None, "/") or field.row_lengths:
                raise Unstorable("TFDS names nested features itself", "drop join= and row_lengths=")
            feature = _feature(struct.fields[field.name], here, depth, problems)
            info = struct.declared.fields[struct.attributes.get(field.name, field.name)]
            feature = replace(feature, description=info.description or "")
            named = {field.key: feature}
            if isinstance(feature, FeaturesDict) and not field.key:
                named = feature.children
            for name, child in named.items():
                _check_name(name, children)
                children[name] = child
        except Unstorable as problem:
            problems.add(here, problem)
    return FeaturesDict(children)


def _feature(binding: b.Binding, path: str, depth: int, problems: Problems) -> TfdsFeature:
    match binding:
        case ViaBinding():
            return _feature(binding.wire, path, depth, problems)
        case StructBinding(declared=MixedTuple()):
            raise Unstorable(
                "TFDS would give a tuple of mixed types as a dict",
                "name its items with a NamedTuple or a model",
            )
        case StructBinding():
            return _group(binding, path, depth, problems)
        case b.ChoiceBinding() if label := _class_label(binding):
            return label
    match node := binding.node:
        case nodes.Scalar():
            return _scalar(node)
        case nodes.Tensor():
            return _tensor(node, depth)
        case nodes.Maybe(nodes.Scalar() as item) if item.stored_as.annotation is str:
            raise Unstorable(
                "TFDS has no way to give None",
                "drop `| None`, and store empty text for it. If the model came from "
                "tfds.schema, give SplitWriter that schema, which keeps the class names too",
            )
        case nodes.Maybe():
            raise Unstorable(
                "TFDS has no way to give None",
                "drop `| None` and store a stand-in, such as -1, or use a list of 0 or 1 items",
            )
        case nodes.Union():
            raise Unstorable("TFDS has no unions", "use one model with all the fields")
        case nodes.Many(steps=True):
            raise Unstorable("TFDS reads no feature lists", "remove Steps()")
        case nodes.Many() if isinstance(binding, b.CollectionBinding):
            return _sequence(_feature(binding.item, path, depth + 1, problems))
        case nodes.Fixed() if isinstance(binding, b.CollectionBinding):
            return _tuple(_feature(binding.item, path, depth, problems), node.size, depth)
    raise Unstorable("TFDS has nothing like it", "use a model, or a list of models")


def _check_name(name: str, siblings: dict[str, TfdsFeature]) -> None:
    if not all(name.split("/")):
        raise Unstorable(f"TFDS cannot name a feature {name!r}", "give it another Key(...)")
    first = name.partition("/")[0]
    if name in siblings or first in siblings or any(key.startswith(f"{name}/") for key in siblings):
        raise Unstorable(
            f"TFDS would mix up {name!r} with a field beside it", "change its Key(...)"
        )


def _class_label(binding: b.ChoiceBinding) -> ClassLabel | None:
    kind = type(next(iter(binding.options.values())))
    if not issubclass(kind, enum.IntEnum) or sorted(kind) != list(range(len(kind))):
        return None
    names = tuple(member.name for member in sorted(kind))
    if any([name] != name.strip().splitlines() for name in names):
        raise Unstorable(
            "TFDS keeps one class name a line, trimmed", "rename the members that would change"
        )
    return ClassLabel(len(names), names)


def _scalar(node: nodes.Scalar) -> TfdsFeature:
    element = node.stored_as
    if element.python_type is EncodedImage:
        return _image("uint8", node.constraints.shape or (None, None, None), "")
    if element.python_type in (bool, int, float):
        dtype = "float32" if element.kind == "float" else element.dtype
        return TensorFeature(dtype, encoding="bytes" if element.kind == "bytes" else "none")
    if element.annotation in (str, bytes):
        return TextFeature() if element.text else TensorFeature("string")
    if element.holds_array:
        raise Unstorable("TFDS must know its dtype and rank", "declare Array[dtype] and a Shape")
    stored = "int" if element.kind == "int64" else "str"
    raise Unstorable(
        f"TFDS would give the {stored} that stores it",
        f"declare {stored}, or say so with Via({stored}, pack=..., unpack=...)",
    )


def _tensor(node: nodes.Tensor, depth: int) -> TfdsFeature:
    shape = node.shape
    if format := node.stored_as.image_format:
        return _image(node.dtype, shape, format)
    if (encoding := node.stored_as.tfds) is None:
        raise Unstorable("TFDS cannot decode it", "use Raw()")
    if node.shape_key is not None or (shape.count(None) > 1 and not node.stores_shape):
        raise Unstorable("TFDS would not find its shape", "give Shape only numbers and None")
    tensor = TensorFeature(node.dtype, shape, encoding)
    if not tensor.is_buffer and None in shape and shape.count(None) + depth > 1:
        raise Unstorable("TFDS keeps such a varying shape only beside a buffer", "add Raw()")
    if tensor.is_buffer and node.dtype == "uint32":
        raise Unstorable("TensorFlow cannot decode a buffer of uint32", "use np.int64")
    return tensor


def _image(dtype: str, shape: nodes.Shape, format: str) -> ImageFeature:
    if len(shape) == 2:
        raise Unstorable("TFDS would give it a third axis", f"declare Shape{(*shape, 1)}")
    if shape[2] == 2 or (shape[2] is None and dtype == "float32"):
        allowed = "1" if dtype == "float32" else "1, 3 or 4"
        raise Unstorable("TFDS cannot read those channels", f"declare {allowed} in its Shape")
    # TFDS refuses a format beside channels that vary, and needs none to read.
    return ImageFeature(dtype, shape, format if shape[2] else "")


def _sequence(item: TfdsFeature) -> SequenceFeature:
    """TFDS stacks the items of a Sequence into one tensor, so arrays that vary need a Dataset."""
    shapes = (
        leaf.shape for _, leaf in leaves(item) if isinstance(leaf, TensorFeature | ImageFeature)
    )
    return SequenceFeature(item, is_dataset=any(None in shape for shape in shapes))


def _tuple(item: TfdsFeature, size: int, depth: int) -> TfdsFeature:
    if isinstance(item, TensorFeature) and not item.is_buffer:
        return replace(item, shape=(size,))
    if not depth:
        return replace(_sequence(item), length=size)
    if isinstance(item, TextFeature | ClassLabel):
        return TensorFeature("string" if isinstance(item, TextFeature) else "int64", (size,))
    raise Unstorable("inside a list, TFDS has no such tuple", "use a list, or an Array")


class CheckingPacker(Packer[T]):
    """`is_copy` if the features are another folder's, whose image files may stay as they were."""

    def __init__(self, codec: ModelCodec[T], max_record_bytes: int, is_copy: bool) -> None:
        super().__init__(codec, max_record_bytes)
        if not all(column.is_kept for column in codec.layout.columns):
            # TFDS knows no defaults, and would give no rows for a feature that is left out.
            codec = codec.current(max_record_bytes)
            whole = Layout(codec.root, Problems(codec.name), codec.layout.closed, is_sparse=False)
            shred, careful = record_shredder(whole), QuickWay[T]()
            self.codec = replace(codec, layout=whole, to_cells=shred, quick=careful)
        layout = codec.layout
        self._checks = [
            (column, objection)
            for column in layout.columns
            if (objection := _objection_for(column, is_copy)) is not None
        ]
        slots = [layout.slots[column.slots[0]]._replace(form="list") for column, _ in self._checks]
        self._wire = WireCodec(slots, closed=False)

    def pack(self, record: T, path: str, number: int) -> bytes:
        payload = super().pack(record, path, number)
        if self._checks:
            self._check(payload, path, number)
        return payload

    def encode_batch(self, batch: Columns, path: str) -> list[Payloads]:
        runs = super().encode_batch(batch, path)
        payloads = (run[row] for run in runs for row in range(len(run)))
        for row, payload in enumerate(payloads if self._checks else ()):
            self._check(payload, path, row)
        return runs

    def _check(self, payload: bytes | memoryview, path: str, number: int) -> None:
        features = self._wire.decode(payload)
        for (column, objection), values in zip(self._checks, features, strict=True):
            if cause := objection(values if isinstance(values, list) else ()):
                raise locate(EncodeError(cause, field=column.path), path, number, None)


def _objection_for(column: Column, is_copy: bool) -> _Objection | None:
    if column.scalar is None:
        return None
    element = column.scalar.stored_as
    if element.text and column.optional:
        return _missing_text
    return _unreadable_image if element.python_type is EncodedImage and not is_copy else None


def _missing_text(texts: Sequence[bytes]) -> str | None:
    return None if texts else "TFDS fails on a Text that is None: store empty text for it"


def _unreadable_image(files: Sequence[bytes]) -> str | None:
    for header in map(read_header, files):
        if header.format not in ("png", "jpeg") or header.dtype != "uint8":
            return (
                f"TFDS would not read back this {header.format.upper()} of {header.dtype}: "
                "give a PNG or JPEG of 8 bits, or declare an Array with Image()"
            )
    return None
