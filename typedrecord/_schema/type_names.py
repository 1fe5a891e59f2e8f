"""Moved. Deleted once nothing imports it."""

from typedrecord._schema.display import *  # noqa: F403
