"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.images.headers import *  # noqa: F403
