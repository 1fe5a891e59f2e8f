"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.examples.codec import *  # noqa: F403
