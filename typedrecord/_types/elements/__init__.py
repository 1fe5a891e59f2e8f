"""The scalar types, by the names that schemas store."""

from typing import Any

from typedrecord._types.elements import arrays, images, numbers, texts, times
from typedrecord._types.elements.element import Convert, Element

__all__ = ["ELEMENTS", "Convert", "Element", "element_for"]

ELEMENTS: dict[str, Element] = {
    element.name: element
    for element in (*numbers.FAMILY, *texts.FAMILY, *times.FAMILY, *images.FAMILY, *arrays.FAMILY)
}


def element_for(annotation: Any) -> Element | None:
    """The element that stores a field of this type, if it has no marker that names another."""
    return next((element for element in ELEMENTS.values() if element.stores(annotation)), None)
