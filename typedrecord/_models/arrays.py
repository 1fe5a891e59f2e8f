"""An `Array` annotation and its markers, as a binding."""

from __future__ import annotations

from dataclasses import replace

from typedrecord._models import constraints
from typedrecord._models.binding import ArrayStepsBinding, Binding, ScalarBinding, TensorBinding
from typedrecord._schema import nodes
from typedrecord._schema.problems import Unstorable
from typedrecord._types.aliases import ArrayHook
from typedrecord._types.annotations import Unwrapped, dtype_of
from typedrecord._types.elements import ELEMENTS
from typedrecord._types.elements.arrays import AnyArray
from typedrecord._types.elements.base import LENGTHS
from typedrecord._types.encodings import ENCODINGS, Encoding
from typedrecord._types.markers import ArrayMarker, Shape, Steps


def bind_array(parts: Unwrapped) -> Binding:
    dtype = dtype_of(parts.options[0])
    if dtype is None:
        if parts.marker((ArrayHook, ArrayMarker, Steps)):
            raise Unstorable("the array has no dtype", "name one, as in Array[np.float32]")
        return ScalarBinding(nodes.Scalar(AnyArray.name), ELEMENTS[AnyArray.name].load)
    if dtype.name not in nodes.DTYPES or dtype.char in "gG":
        raise Unstorable(
            f"an array of {dtype.type.__name__} cannot be stored",
            "use nested lists of str or bytes"
            if dtype.kind in "SUO"
            else "use bool, an integer, or a float or complex of at most 64 bits a part",
        )
    if others := constraints.declared_in(parts.metadata).keys() - LENGTHS:
        raise Unstorable(
            f"pydantic cannot apply {min(others)} to an array", "check it in a validator"
        )
    encoding, steps = _encoding(parts, dtype.name), parts.marker(Steps) is not None
    shape = parts.marker(Shape) or Shape(
        *[None] * (encoding.rank + steps if encoding.rank > 1 else 1)
    )
    if shape.key is not None and encoding.holds_shape:
        raise Unstorable("this encoding holds its own shape", "remove key= from Shape")
    if steps and not shape.dims:
        raise Unstorable("Steps needs an axis", "give Shape at least one dimension")
    lengths = constraints.lengths_in(parts.metadata)
    names, step_names = nodes.names_among(shape.dims), nodes.names_among(shape.dims[1:])
    whole = nodes.Tensor(dtype.name, shape._sizes, encoding.name, shape.key, lengths, names)
    stored = replace(
        whole, shape=whole.shape[1:], constraints=nodes.UNCONSTRAINED, names=step_names
    )
    if objection := encoding.objection(dtype.name, (stored if steps else whole).shape):
        raise Unstorable(*objection)
    if not steps:
        return TensorBinding(whole)
    if (count := whole.shape[0]) is not None:
        lengths = nodes.Constraints(min_length=count, max_length=count)
    node = nodes.Many(stored, "array", True, lengths, whole.names[0] if whole.names else None)
    return ArrayStepsBinding(node, TensorBinding(whole))


def _encoding(parts: Unwrapped, dtype: str) -> Encoding:
    # Of two markers of one class, the outer one counts.
    given = {type(item): item for item in parts.metadata if isinstance(item, ArrayMarker)}
    found = [encoding for encoding in ENCODINGS.values() if encoding.marker in given.values()]
    if len(found) > 1:
        raise Unstorable("it has two encodings", "keep one of Raw, SerializedTensor and Image")
    wider_than_a_feature = dtype in ("float64", "complex64", "complex128")
    return found[0] if found else ENCODINGS["raw" if wider_than_a_feature else "values"]
