from typedrecord._wire.images import decode_image, encode_image, png_chunk

__all__ = ["decode_image", "encode_image", "png_chunk"]
