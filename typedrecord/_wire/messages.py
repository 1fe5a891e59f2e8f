"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.examples.messages import *  # noqa: F403
