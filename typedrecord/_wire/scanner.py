"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.frames.scanner import *  # noqa: F403
