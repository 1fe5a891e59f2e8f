"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.frames.lookalikes import *  # noqa: F403
