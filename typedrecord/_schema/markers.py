"""Keeps a module name that stored pickles refer to. The code is in `_types.markers`."""

from typedrecord._types.markers import AsJson, Image, Key, Raw, SerializedTensor, Shape, Steps, Via

__all__ = ["AsJson", "Image", "Key", "Raw", "SerializedTensor", "Shape", "Steps", "Via"]
