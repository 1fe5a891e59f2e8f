"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.examples.companions import *  # noqa: F403
