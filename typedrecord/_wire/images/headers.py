from typedrecord._wire.images import ImageFormat, ImageHeader, read_header

__all__ = ["ImageFormat", "ImageHeader", "read_header"]
