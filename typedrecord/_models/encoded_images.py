"""An `EncodedImage` annotation and its `Shape`, as a binding."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from typedrecord._models import constraints
from typedrecord._models.binding import ScalarBinding
from typedrecord._schema import nodes
from typedrecord._schema.problems import Unstorable
from typedrecord._types.annotations import Unwrapped
from typedrecord._types.elements.images import ImageBytes
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._types.markers import Shape, check_image_shape


class EncodedImageBinding(ScalarBinding):
    """An `EncodedImage`. Lifting leaves the bytes alone, since validation makes the object."""

    def lower(self, value: Any) -> Any:
        image = value if isinstance(value, EncodedImage) else EncodedImage(value)
        if (dims := self.node.constraints.shape) is not None:
            check_image_shape(image._header, dims)
        return super().lower(image)


def bind_encoded_image(parts: Unwrapped) -> EncodedImageBinding:
    shape = parts.marker(Shape)
    if shape and (
        shape.key is not None or shape.dims != shape._sizes or len(shape.dims) not in (2, 3)
    ):
        raise Unstorable(
            f"an EncodedImage cannot have {shape!r}",
            "use Shape(height, width) or Shape(height, width, channels), with no key or names",
        )
    limits = replace(constraints.lengths_in(parts.metadata), shape=shape._sizes if shape else None)
    return EncodedImageBinding(nodes.Scalar(ImageBytes.name, limits))
