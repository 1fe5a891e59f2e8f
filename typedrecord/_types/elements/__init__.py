"""The scalar types, by the names that schemas store."""

from typing import Any

from typedrecord._types.elements import numbers, texts, times
from typedrecord._types.elements.element import Element

__all__ = ["ELEMENTS", "Element", "element_for"]

# Each class in these files that gives itself a `name` is an element.
ELEMENTS: dict[str, Element] = {
    cls.name: cls()
    for file in (numbers, texts, times)
    for cls in vars(file).values()
    if isinstance(cls, type) and issubclass(cls, Element) and "name" in vars(cls)
}


def element_for(annotation: Any) -> Element | None:
    """The element that stores a field of this type, if it has no marker that names another."""
    return next((element for element in ELEMENTS.values() if element.stores(annotation)), None)
