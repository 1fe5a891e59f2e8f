"""Moved. Deleted once nothing imports it."""

from typedrecord._schema.layout import *  # noqa: F403
