"""Image files: what their headers say, and their pixels."""

from typedrecord._wire.images.pixels import *  # noqa: F403
