"""The features by which TFDS reads a model back equal, and refusing what it would misread."""

import enum
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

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
from typedrecord._sets.tfds_info import FEATURES_NAME
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.images import read_header
from typedrecord._wire.payloads import Payloads
from typedrecord.tfds._features import CLASSES, Names, StoredForm, labels_name

T = TypeVar("T")
Document = dict[str, Any]
_Check = Callable[[Sequence[Any]], str | None]  # Why TFDS would misread a feature's values.

_DATASET = "dataset_feature.Dataset"  # Stored as a Sequence is, and read as a `tf.data.Dataset`.
_NARROW_INTEGERS = ("int8", "int16", "int32", "uint8", "uint16", "uint32")


class _Place(NamedTuple):
    path: str
    problems: Problems
    files: dict[str, bytes]  # Those of class names, so far.
    names: Names = ()
    in_list: bool = False


def to_bytes(document: Document) -> bytes:
    """TFDS parses its JSON strictly, so no document has a member of our own."""
    return json.dumps(document, indent=2, sort_keys=True).encode() + b"\n"


def feature_files(root: StructBinding) -> dict[str, bytes]:
    """``features.json`` and each file of class names, by name.

    Raises SchemaError, naming every field that TFDS would misread and its remedy.
    """
    place = _Place(root.node.name, Problems(f"In TensorFlow Datasets, {root.node.name}"), {})
    group = _group(root, place)
    if not root.node.fields:
        place.problems.add(place.path, Unstorable("it has no fields", "give it one"))
    place.problems.raise_if_any()
    match group["featuresDict"]["features"].get("steps"):
        case {"sequence": {"feature": {"featuresDict": _}}} as steps:  # As RLDS has it.
            steps["pythonClassName"] = f"{CLASSES}.{_DATASET}"
    return {FEATURES_NAME: to_bytes(group), **place.files}


def _document(class_name: str, member: str, **settings: object) -> Document:
    return {"pythonClassName": f"{CLASSES}.{class_name}", member: settings}


def _group(struct: StructBinding, place: _Place) -> Document:
    children: Document = {}
    for field in struct.node.fields:
        names = (*place.names, field.key) if field.key else place.names
        here = place._replace(path=f"{place.path}.{field.name}", names=names)
        try:
            if field.join not in (None, "/") or field.row_lengths:
                raise Unstorable("TFDS names nested features itself", "drop join= and row_lengths=")
            feature = _feature(struct.fields[field.name], here)
            info = struct.declared.fields[struct.attributes.get(field.name, field.name)]
            if info.description:
                feature["description"] = info.description
            is_flattened = "featuresDict" in feature and not field.key
            named = feature["featuresDict"]["features"] if is_flattened else {field.key: feature}
            for name, child in named.items():
                _check_name(name, children)
                children[name] = child
        except Unstorable as problem:
            place.problems.add(here.path, problem)
    return _document("features_dict.FeaturesDict", "featuresDict", features=children)


def _check_name(name: str, siblings: Document) -> None:
    if not all(steps := name.split("/")):
        raise Unstorable(f"TFDS cannot name a feature {name!r}", "give it another Key(...)")
    if any(key in (name, steps[0]) or key.startswith(f"{name}/") for key in siblings):
        cause = f"TFDS would mix up {name!r} with a field beside it"
        raise Unstorable(cause, "change its Key(...)")


def _feature(binding: b.Binding, place: _Place) -> Document:
    match binding, binding.node:
        case ViaBinding(wire=wire), _:
            return _feature(wire, place)
        case StructBinding(declared=MixedTuple()), _:
            cause = "TFDS would give a tuple of mixed types as a dict"
            raise Unstorable(cause, "name its items with a NamedTuple or a model")
        case StructBinding() as struct, _:
            return _group(struct, place)
        case b.ChoiceBinding() as choices, _ if names := _class_names(choices):
            place.files[labels_name(place.names)] = "".join(f"{name}\n" for name in names).encode()
            count = str(len(names))
            return _document("class_label_feature.ClassLabel", "classLabel", numClasses=count)
        case _, nodes.Scalar() as scalar:
            return _scalar(scalar)
        case _, nodes.Tensor() as tensor:
            return _array(tensor, place.in_list)
        case _, nodes.Maybe(item):
            remedy = "drop `| None` and store a stand-in, such as -1, or use a list of 0 or 1 items"
            if isinstance(item, nodes.Scalar) and item.stored_as.annotation is str:
                remedy = (
                    "drop `| None`, and store empty text for it. If the model came from "
                    "tfds.schema, give SplitWriter that schema, which keeps the class names too"
                )
            raise Unstorable("TFDS has no way to give None", remedy)
        case _, nodes.Union():
            raise Unstorable("TFDS has no unions", "use one model with all the fields")
        case _, nodes.Many(steps=True):
            raise Unstorable("TFDS reads no feature lists", "remove Steps()")
        case b.CollectionBinding(item=each), nodes.Many():
            return _sequence(_feature(each, place._replace(in_list=True)), each.node)
        case b.CollectionBinding(item=each), nodes.Fixed(size=size):
            return _tuple(each, size, place)
    raise Unstorable("TFDS has nothing like it", "use a model, or a list of models")


def _class_names(binding: b.ChoiceBinding) -> list[str]:
    kind = type(next(iter(binding.options.values())))
    if not issubclass(kind, enum.IntEnum) or sorted(kind) != list(range(len(kind))):
        return []
    names = [member.name for member in sorted(kind)]
    if any([name] != name.strip().splitlines() for name in names):
        cause = "TFDS keeps one class name a line, trimmed"
        raise Unstorable(cause, "rename the members that would change")
    return names


def _scalar(node: nodes.Scalar) -> Document:
    element = node.stored_as
    if element.python_type is EncodedImage:
        return _image("uint8", _shape_of(node), "")
    if element.python_type in (bool, int, float):
        dtype = "float32" if element.kind == "float" else element.dtype
        return _tensor(dtype, (), "bytes" if element.kind == "bytes" else "none")
    if element.annotation in (str, bytes):
        return _document("text_feature.Text", "text") if element.text else _tensor("string", ())
    if element.holds_array:
        raise Unstorable("TFDS must know its dtype and rank", "declare Array[dtype] and a Shape")
    stored = "int" if element.kind == "int64" else "str"
    remedy = f"declare {stored}, or say so with Via({stored}, pack=..., unpack=...)"
    raise Unstorable(f"TFDS would give the {stored} that stores it", remedy)


def _array(node: nodes.Tensor, in_list: bool) -> Document:
    if format := node.stored_as.image_format:
        return _image(node.dtype, node.shape, format)
    if (encoding := node.stored_as.tfds) is None:
        raise Unstorable("TFDS cannot decode it", "use Raw()")
    if node.shape_key is not None or (node.shape.count(None) > 1 and not node.stores_shape):
        raise Unstorable("TFDS would not find its shape", "give Shape only numbers and None")
    if encoding == "none" and node.shape.count(None) + in_list > 1:
        raise Unstorable("TFDS keeps such a varying shape only beside a buffer", "add Raw()")
    if encoding != "none" and node.dtype == "uint32":
        raise Unstorable("TensorFlow cannot decode a buffer of uint32", "use np.int64")
    return _tensor(node.dtype, node.shape, encoding)


def _tensor(dtype: str, shape: nodes.Shape, encoding: str = "none") -> Document:
    """Not a Scalar even where it has no axes, since TFDS restores a Scalar without its encoding."""
    return _document("tensor_feature.Tensor", "tensor", **_sized(dtype, shape), encoding=encoding)


def _image(dtype: str, shape: nodes.Shape, format: str) -> Document:
    if len(shape) == 2:
        raise Unstorable("TFDS would give it a third axis", f"declare Shape{(*shape, 1)}")
    if shape[2] == 2 or (shape[2] is None and dtype == "float32"):
        allowed = "1" if dtype == "float32" else "1, 3 or 4"
        raise Unstorable("TFDS cannot read those channels", f"declare {allowed} in its Shape")
    # TFDS refuses a format beside channels that vary, and needs none to read.
    declared = {"encodingFormat": format} if format and shape[2] else {}
    return _document("image_feature.Image", "image", **_sized(dtype, shape), **declared)


def _sized(dtype: str, shape: nodes.Shape) -> Document:
    sizes = {"dimensions": [str(size or -1) for size in shape]} if shape else {}
    return {"dtype": dtype, "shape": sizes}


def _shape_of(leaf: nodes.Scalar | nodes.Tensor) -> nodes.Shape:
    if isinstance(leaf, nodes.Tensor):
        return leaf.shape
    is_image = leaf.stored_as.python_type is EncodedImage
    return leaf.constraints.shape or (None, None, None) if is_image else ()


def _sequence(feature: Document, item: nodes.Node, length: int = -1) -> Document:
    """TFDS stacks the items of a Sequence into one tensor, so arrays that vary need a Dataset."""
    varies = any(None in _shape_of(leaf) for leaf in nodes.leaves_in(item))
    class_name = _DATASET if varies else "sequence_feature.Sequence"
    return _document(class_name, "sequence", feature=feature, length=str(length))


def _tuple(item: b.Binding, size: int, place: _Place) -> Document:
    match feature := _feature(item, place):
        case {"tensor": {"encoding": "none", "dtype": dtype}}:
            return _tensor(dtype, (size,))
        case _ if not place.in_list:
            return _sequence(feature, item.node, size)
        case {"text": _}:
            return _tensor("string", (size,))
        case {"classLabel": _}:
            del place.files[labels_name(place.names)]
            return _tensor("int64", (size,))
    raise Unstorable("inside a list, TFDS has no such tuple", "use a list, or an Array")


class CheckingPacker(Packer[T]):
    """`is_copy` if the features are another folder's, whose image files may stay as they were."""

    def __init__(
        self,
        codec: ModelCodec[T],
        max_record_bytes: int,
        forms: Mapping[str, StoredForm],
        is_copy: bool,
    ) -> None:
        super().__init__(codec, max_record_bytes)
        if not all(column.is_kept for column in codec.layout.columns):
            # TFDS knows no defaults, and would give no rows for a feature that is left out.
            codec = codec.current(max_record_bytes)
            whole = Layout(codec.root, Problems(codec.name), codec.layout.closed, is_sparse=False)
            shred, careful = record_shredder(whole), QuickWay[T]()
            self.codec = replace(codec, layout=whole, to_cells=shred, quick=careful)
        self._checks, slots = [], []
        for column in codec.layout.columns:
            if checks := list(_checks_of(column, forms.get(column.key), is_copy)):
                self._checks.append((column.path, checks))
                slots.append(codec.layout.slots[column.slots[0]]._replace(form="list"))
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
        for (field, checks), values in zip(self._checks, self._wire.decode(payload), strict=True):
            for check in checks:
                if cause := check(values if isinstance(values, list) else ()):
                    raise locate(EncodeError(cause, field=field), path, number, None)


def _checks_of(column: Column, form: StoredForm | None, is_copy: bool) -> Iterator[_Check]:
    element = column.scalar.stored_as if column.scalar else None
    if element and element.python_type is EncodedImage and not is_copy:
        yield _unreadable_image
    if element and element.text and column.optional:
        yield _missing_text
    if element and element.kind == "int64" and form and form.dtype in _NARROW_INTEGERS:
        yield partial(_out_of_range, np.iinfo(form.dtype))
    if form and form.length and not column.optional:
        width = column.feature_sets[0].width if column.lists else 1
        yield partial(_other_length, form.length, width or 1)


def _out_of_range(limits: "np.iinfo[Any]", values: Sequence[int]) -> str | None:
    fits = not values or limits.min <= min(values) <= max(values) <= limits.max
    return None if fits else f"the folder declares {limits.dtype}, so TFDS would read another value"


def _other_length(length: int, width: int, values: Sequence[Any]) -> str | None:
    found = len(values) // width
    return None if found == length else f"the folder declares {length} items, not {found}"


def _missing_text(values: Sequence[bytes]) -> str | None:
    return None if values else "TFDS fails on a Text that is None: store empty text for it"


def _unreadable_image(values: Sequence[bytes]) -> str | None:
    for header in map(read_header, values):
        if header.format not in ("png", "jpeg") or header.dtype != "uint8":
            return (
                f"TFDS would not read back this {header.format.upper()} of {header.dtype}: "
                "give a PNG or JPEG of 8 bits, or declare an Array with Image()"
            )
    return None
