"""TensorBoard's event files, written and read without TensorBoard."""

from typedrecord._wire.protos.event_pb2 import Event, Summary
from typedrecord.tensorboard._reader import EventReader
from typedrecord.tensorboard._summaries import Histogram
from typedrecord.tensorboard._writers import AsyncEventWriter, EventWriter

__all__ = ["AsyncEventWriter", "Event", "EventReader", "EventWriter", "Histogram", "Summary"]

Event.__doc__ = "One record of an event file: a protobuf message with TensorFlow's fields."
Summary.__doc__ = "The tagged values in an `Event`: a protobuf message with TensorFlow's fields."
