"""A model as TensorFlow's parsing ops, for `tf.data`."""

from typedrecord._extras import needs_extra

with needs_extra("tensorflow", "typedrecord.tensorflow"):
    from typedrecord.tensorflow._parser import parser
    from typedrecord.tensorflow._spec import feature_spec

__all__ = ["feature_spec", "parser"]
