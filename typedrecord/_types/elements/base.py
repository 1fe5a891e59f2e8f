"""Moved. Deleted once nothing imports it."""

from typedrecord._types.elements.element import *  # noqa: F403
