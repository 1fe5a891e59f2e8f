"""A model as TensorFlow's parsing ops, for `tf.data`."""

from typedrecord._extras import needs_extra

with needs_extra("tensorflow", "typedrecord.tensorflow"):
    from typedrecord.tensorflow._features import feature_spec
    from typedrecord.tensorflow._parser import parser

__all__ = ["feature_spec", "parser"]
