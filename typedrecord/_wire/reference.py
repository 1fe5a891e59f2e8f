"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.examples.reference import *  # noqa: F403
