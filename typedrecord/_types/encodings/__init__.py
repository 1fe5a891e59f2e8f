"""The ways to store an array, by the names that schemas store."""

from typedrecord._types.encodings import buffers, images
from typedrecord._types.encodings.encoding import Encoding

__all__ = ["ENCODINGS", "Encoding"]

ENCODINGS: dict[str, Encoding] = {
    encoding.name: encoding for encoding in (*buffers.FAMILY, *images.FAMILY)
}
