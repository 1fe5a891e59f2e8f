"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.frames.compression import *  # noqa: F403
