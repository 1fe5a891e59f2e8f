"""A stream of bytes to payloads and back: frames, their checksums, and compression."""

from typedrecord._wire.frames.frame import *  # noqa: F403
from typedrecord._wire.frames.frame import RecordDigest as Tally  # noqa: F401
