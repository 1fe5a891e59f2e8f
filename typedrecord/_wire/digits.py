"""Moved. Deleted once nothing imports it."""

from typedrecord._wire.numbers import *  # noqa: F403
