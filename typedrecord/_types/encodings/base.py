"""Moved. Deleted once nothing imports it."""

from typedrecord._types.encodings.encoding import *  # noqa: F403
