"""See `indexes`."""

from typedrecord._files.indexes import count_frames, stored_compression

__all__ = ["count_frames", "stored_compression"]
