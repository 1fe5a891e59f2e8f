"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.images.pixels import *  # noqa: F403
