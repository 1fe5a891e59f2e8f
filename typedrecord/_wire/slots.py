"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.examples.slots import *  # noqa: F403
