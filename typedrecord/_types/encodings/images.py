from typedrecord._types.encodings import ImageFile

__all__ = ["ImageFile"]
