"""What the summaries in an event hold, in either of their stored forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import DecodeError
from typedrecord._wire.protos.event_pb2 import Event
from typedrecord._wire.protos.summary_pb2 import Summary
from typedrecord._wire.tensors import from_tensor_proto
from typedrecord.tensorboard._histogram import buckets_of

V = TypeVar("V")

# PyTorch adds this to the tag that its user gave.
_TEXT_SUFFIX = "/text_summary"


class Item(NamedTuple, Generic[V]):
    """One logged value. `run` is its file's folder, relative to the log directory."""

    run: str
    tag: str
    step: int
    wall_time: float
    value: V


class Kind(NamedTuple, Generic[V]):
    """How to find one kind of value. A summary can hold several, such as a batch of images."""

    plugin: str | None  # None takes the tensors of every plugin.
    from_tensor: Callable[[NDArray[Any]], list[V]]
    older_field: str = ""
    from_older: Callable[[Any], V] | None = None


class TagFilter(Generic[V]):
    """Picks the items of one kind, and of chosen tags, out of one run's events."""

    def __init__(self, run: str, kind: Kind[V], tags: frozenset[str] | None) -> None:
        self.run = run
        self.kind = kind
        if tags is not None and kind is TEXTS:
            tags |= {tag + _TEXT_SUFFIX for tag in tags}
        self._tags = tags
        self._plugins: dict[str, str] = {}  # A tag's metadata may be on its first value only.

    def wants(self, tag: str) -> bool:
        return self._tags is None or tag in self._tags

    def items_in(self, event: Event) -> list[Item[V]]:
        """Raises DecodeError if a value does not have the form that its kind requires."""
        items = []
        for value in event.summary.value:
            tag = value.tag or value.node_name
            if not self.wants(tag):
                continue
            try:
                for found in self._decode(tag, value):
                    items.append(Item(self.run, tag, event.step, event.wall_time, found))
            except ValueError as error:
                raise DecodeError(str(error), field=tag) from None
        return items

    def _decode(self, tag: str, value: Summary.Value) -> list[V]:
        kind, field = self.kind, value.WhichOneof("value")
        if field == kind.older_field and kind.from_older is not None:
            return [kind.from_older(getattr(value, field))]
        if field not in ("tensor", None):
            return []
        if plugin := value.metadata.plugin_data.plugin_name:
            self._plugins.setdefault(tag, plugin)
        if field is None or kind.plugin not in (None, plugin or self._plugins.get(tag)):
            return []
        return kind.from_tensor(from_tensor_proto(value.tensor))


def _scalar(tensor: NDArray[Any]) -> list[float]:
    _require(tensor.size == 1 and tensor.dtype.kind in "biuf", "one real number", tensor)
    return [float(tensor.item())]


def _buckets(tensor: NDArray[Any]) -> list[NDArray[np.float64]]:
    is_table = tensor.shape[1:] == (3,) and tensor.dtype.kind in "iuf"
    _require(is_table, "rows of (left, right, count)", tensor)
    return [tensor.astype(np.float64)]


def _images(tensor: NDArray[Any]) -> list[bytes]:
    is_list = tensor.ndim == 1 and len(tensor) >= 2 and tensor.dtype == object
    _require(is_list, "a width, a height and encoded images", tensor)
    return list(tensor[2:])


def _clips(tensor: NDArray[Any]) -> list[bytes]:
    if not tensor.size:
        return []
    _require(tensor.shape[1:] == (2,) and tensor.dtype == object, "rows of (clip, label)", tensor)
    return list(tensor[:, 0])


def _texts(tensor: NDArray[Any]) -> list[str]:
    _require(tensor.dtype == object, "strings", tensor)
    return [text.decode(errors="backslashreplace") for text in tensor.flat]


def _require(holds: bool, expected: str, tensor: NDArray[Any]) -> None:
    if not holds:
        dtype = "string" if tensor.dtype == object else tensor.dtype
        raise ValueError(f"expected {expected}, found a {dtype} tensor of shape {tensor.shape}")


SCALARS: Kind[float] = Kind("scalars", _scalar, "simple_value", float)
HISTOGRAMS = Kind("histograms", _buckets, "histo", buckets_of)
IMAGES: Kind[bytes] = Kind("images", _images, "image", lambda old: old.encoded_image_string)
AUDIO: Kind[bytes] = Kind("audio", _clips, "audio", lambda old: old.encoded_audio_string)
TEXTS = Kind("text", _texts)
TENSORS: Kind[NDArray[Any]] = Kind(None, lambda tensor: [tensor])
