"""An `Array` annotation and its markers, as a binding."""

from __future__ import annotations

from dataclasses import replace

from typedrecord._models import constraints
from typedrecord._models.binding import ArrayStepsBinding, Binding, TensorBinding
from typedrecord._schema import nodes
from typedrecord._schema.problems import Unstorable
from typedrecord._types.annotations import Unwrapped, dtype_of
from typedrecord._types.markers import Image, Raw, SerializedTensor, Shape, Steps

IMAGE_CHANNELS = {
    ("png", "uint8"): (1, 2, 3, 4),
    ("png", "uint16"): (1,),
    ("jpeg", "uint8"): (1, 3),
}


def bind_array(parts: Unwrapped) -> Binding:
    dtype = dtype_of(parts.options[0])
    if dtype is None:
        raise Unstorable("the array has no dtype", "name one, as in Array[np.float32]")
    if dtype.name not in nodes.DTYPES or dtype.char in "gG":
        raise Unstorable(
            f"an array of {dtype.type.__name__} cannot be stored",
            "use bool, an integer, or a float or complex of at most 64 bits a part",
        )
    if others := constraints.declared_in(parts.metadata).keys() - constraints.LENGTHS:
        raise Unstorable(
            f"pydantic cannot apply {min(others)} to an array", "check it in a validator"
        )
    encoding, steps = _encoding(parts, dtype.name), parts.marker(Steps) is not None
    image = encoding in ("png", "jpeg")
    shape = parts.marker(Shape) or Shape(*[None] * (3 + steps if image else 1))
    if shape.key is not None and encoding not in ("values", "raw"):
        raise Unstorable("this encoding holds its own shape", "remove key= from Shape")
    if steps and not shape.dims:
        raise Unstorable("Steps needs an axis", "give Shape at least one dimension")
    lengths = constraints.lengths_in(parts.metadata)
    whole = nodes.Tensor(dtype.name, shape.dims, encoding, shape.key, lengths)
    stored = replace(whole, shape=whole.shape[1:], constraints=nodes.UNCONSTRAINED)
    if image:
        _check_image(stored if steps else whole)
    if not steps:
        return TensorBinding(whole)
    if (count := shape.dims[0]) is not None:
        lengths = nodes.Constraints(min_length=count, max_length=count)
    return ArrayStepsBinding(nodes.Many(stored, "array", True, lengths), TensorBinding(whole))


def _encoding(parts: Unwrapped, dtype: str) -> nodes.Encoding:
    found: list[nodes.Encoding] = []
    if parts.marker(Raw):
        found.append("raw")
    if parts.marker(SerializedTensor):
        found.append("tensor")
    if image := parts.marker(Image):
        found.append(image.format)
    if len(found) > 1:
        raise Unstorable("it has two encodings", "keep one of Raw, SerializedTensor and Image")
    wider_than_a_feature = dtype in ("float64", "complex64", "complex128")
    return found[0] if found else "raw" if wider_than_a_feature else "values"


def _check_image(node: nodes.Tensor) -> None:
    channels = IMAGE_CHANNELS.get((node.encoding, node.dtype))
    name = node.encoding.upper()
    if channels is None:
        raise Unstorable(f"a {name} cannot hold {node.dtype}", "use np.uint8, or Raw()")
    if len(node.shape) < 2 or node.shape[2:] not in [(), (None,), *zip(channels)]:
        raise Unstorable(
            f"a {name} of {node.dtype} cannot have the shape {node.shape}",
            f"use (height, width), or (height, width, channels) with channels in {channels}",
        )
