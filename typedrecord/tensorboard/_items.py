"""What the summaries in an event hold, in either of their stored forms."""

import struct
from collections.abc import Iterable, Iterator
from itertools import compress, repeat
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import DecodeError
from typedrecord._wire.examples.messages import parse
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.protos.event_pb2 import Event, Summary
from typedrecord._wire.tensors import from_tensor_proto
from typedrecord.tensorboard._summaries import buckets_of

V = TypeVar("V")

# PyTorch adds this to the tag that its user gave.
_TEXT_SUFFIX = "/text_summary"
_TENSOR_FORMS = {
    "scalars": "one real number",
    "histograms": "rows of (left, right, count)",
    "images": "a width, a height and encoded images",
    "audio": "rows of (clip, label)",
    "text": "strings",
}

# The byte that opens each field: its number and wire type.
_WALL_TIME, _STEP, _SUMMARY, _FIRST_FIELD, _SIMPLE_VALUE = 0x09, 0x10, 0x2A, 0x0A, 0x15
# A ten-byte tensor whose dtype is float32. Its value is its last four bytes.
_FLOAT_TENSOR = int.from_bytes(b"\x42\x0a\x08\x01", "little")

_MAX_TEMPLATE = 2 + 0x7F  # Beyond this, lengths take more than one byte.
_PREFIX_MASKS = np.tri(_MAX_TEMPLATE + 1, _MAX_TEMPLATE, -1, np.uint8) * np.uint8(0xFF)
_PADDING = np.zeros(512, np.uint8)  # More than any lookup reaches past the start of a payload.

# Stand-ins for the value. They are not UTF-8, so no tag contains them.
_BLANK, _OTHER_BLANK = b"\xff\xff\x01\x40", b"\xff\xff\x02\x40"

_UNWANTED = ""
_BLOCK = 4096  # Events at a time: few enough that the working arrays stay in the cache.


class Item(NamedTuple, Generic[V]):
    """One logged value. `run` is its file's folder, relative to the log directory."""

    run: str
    tag: str
    step: int
    wall_time: float
    value: V


class TagFilter:
    """Picks one plugin's items, of chosen tags, out of one run's events.

    With no `plugin` it takes the tensors of every one, as they are.
    """

    def __init__(self, run: str, plugin: str | None, tags: frozenset[str] | None) -> None:
        if tags is not None and plugin == "text":
            tags |= {tag + _TEXT_SUFFIX for tag in tags}
        self.run, self.plugin, self._tags = run, plugin, tags
        self._plugins: dict[str, str] = {}  # A tag's metadata may be on its first value only.

    def wants(self, tag: str) -> bool:
        return self._tags is None or tag in self._tags

    def items_in(self, event: Event) -> list[Item[Any]]:
        """Raises DecodeError if a value does not have the form that its plugin requires."""
        items = []
        for value in event.summary.value:
            tag = value.tag or value.node_name
            try:
                for found in self._decode(tag, value) if self.wants(tag) else ():
                    items.append(Item(self.run, tag, event.step, event.wall_time, found))
            except ValueError as error:
                raise DecodeError(str(error), field=tag) from None
        return items

    def _decode(self, tag: str, value: Summary.Value) -> list[Any]:
        match self.plugin, value.WhichOneof("value"):
            case "scalars", "simple_value":
                return [value.simple_value]
            case "histograms", "histo":
                return [buckets_of(value.histo)]
            case "images", "image":
                return [value.image.encoded_image_string]
            case "audio", "audio":
                return [value.audio.encoded_audio_string]
            case wanted, "tensor" | None as field:
                if plugin := value.metadata.plugin_data.plugin_name:
                    self._plugins.setdefault(tag, plugin)
                if field and wanted in (None, plugin or self._plugins.get(tag)):
                    tensor = from_tensor_proto(value.tensor)
                    return _values_in(tensor, wanted) if wanted else [tensor]
        return []


def _values_in(tensor: NDArray[Any], plugin: str) -> list[Any]:
    """A tensor can hold several, such as a batch of images."""
    match plugin, tensor.dtype.kind, tensor.shape:
        case "scalars", "b" | "i" | "u" | "f", _ if tensor.size == 1:
            return [float(tensor.item())]
        case "histograms", "i" | "u" | "f", (_, 3):
            return [tensor.astype(np.float64)]
        case "images", "O", (length,) if length >= 2:
            return list(tensor[2:])
        case "audio", kind, shape if not tensor.size or (kind, shape[1:]) == ("O", (2,)):
            return list(tensor.ravel()[::2])
        case "text", "O", _:
            return [text.decode(errors="backslashreplace") for text in tensor.flat]
    found = f"a {'string' if tensor.dtype == object else tensor.dtype} tensor"
    raise ValueError(f"expected {_TENSOR_FORMS[plugin]}, found {found} of shape {tensor.shape}")


class ScalarScan(dict[bytes, str | None]):
    """A shortcut through the events that fill most logs: those that hold one scalar.

    Such events differ only in wall time, step and four bytes of value. NumPy lifts those out of a
    whole chunk at once. What is left is a template, which protobuf parses once for all the events
    that share it. This dict gives its tag, `_UNWANTED` if the filter refuses it, or None to decline
    the event, which the caller then parses in the ordinary way.
    """

    def __init__(self, tag_filter: TagFilter) -> None:
        super().__init__({b"": None})
        self.tag_filter = tag_filter

    def __missing__(self, template: bytes) -> None:
        """Learn the template, but decline this once so that the filter sees its metadata."""
        tag, wanted = _confirmed_tag(template.ljust(2 + template[1], b"\0")), self.tag_filter
        if tag is None or wanted.plugin is None:  # A scalar in tensor form is a tensor too.
            self[template] = None
        else:
            self[template] = tag if wanted.plugin == "scalars" and wanted.wants(tag) else _UNWANTED

    def split(self, payloads: Payloads) -> Iterator[Iterable[Item[Any]] | int]:
        """Yield, in order, stretches of finished items and the index of each declined payload."""
        for first in range(0, len(payloads), _BLOCK):
            templates, *columns = _take_apart(payloads.select(slice(first, first + _BLOCK)))
            start, tags = 0, [*map(self.__getitem__, templates), None]
            while start < len(templates):
                if (stop := tags.index(None, start)) == start:
                    yield first + start
                    start += 1
                    continue
                span, start = slice(start, stop), stop
                lists = (column[span].tolist() for column in columns)
                rows = zip(repeat(self.tag_filter.run), tags[span], *lists)
                # Item's own constructor is Python code, and would double the time.
                yield map(tuple.__new__, repeat(Item), compress(rows, tags[span]))


def _confirmed_tag(template: bytes) -> str | None:
    """The tag, if protobuf agrees that the blank is the event's one scalar."""
    for blank in (_BLANK, _OTHER_BLANK):
        try:
            event = parse(Event, template.replace(_BLANK, blank, 1))
            items = TagFilter("", "scalars", None).items_in(event)
        except DecodeError:
            return None
        if [item.value for item in items] != list(struct.unpack("<f", blank)):
            return None
    return items[0].tag or None


def _take_apart(payloads: Payloads) -> tuple[list[bytes], NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Each payload's template (empty if it looks like no lone scalar), step, time and value."""
    first, last = payloads.starts[0], payloads.ends[-1]
    data = np.concatenate([np.frombuffer(payloads.buffer[first:last], np.uint8), _PADDING])
    starts, ends = payloads.starts - first, payloads.ends - first

    steps, summaries = _read_steps(data, starts + 9)
    sizes = ends - summaries
    tag_ends = summaries + 6 + data[summaries + 5]
    simple = data[tag_ends] == _SIMPLE_VALUE
    slots = tag_ends + np.where(simple, 1, 8)
    lone_scalar = (
        (data[starts] == _WALL_TIME)
        & (data[summaries] == _SUMMARY)
        & (data[summaries + 1] == sizes - 2)
        & (data[summaries + 2] == _FIRST_FIELD)
        & (data[summaries + 3] == sizes - 4)
        & (simple | (_at_every_byte(data, "<u4")[tag_ends] == _FLOAT_TENSOR))
        & (slots + 4 <= ends)
        & (sizes <= _MAX_TEMPLATE)
    )
    wall_times = _at_every_byte(data, "<f8")[starts + 1]
    values = _at_every_byte(data, "<f4")[slots]
    _at_every_byte(data, "<u4")[slots[lone_scalar]] = int.from_bytes(_BLANK, "little")
    return _cut(data, summaries, sizes * lone_scalar), steps, wall_times, values


def _read_steps(
    data: NDArray[np.uint8], positions: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Decode the step field, which is absent for step 0. Also returns the positions after it."""
    steps = np.zeros(len(positions), np.int64)
    unfinished = data[positions] == _STEP
    after = positions + unfinished
    for shift in range(0, 63, 7):
        byte = data[after] * unfinished
        steps |= (byte & 0x7F).astype(np.int64) << shift
        after += unfinished
        unfinished = byte > 0x7F
        if not unfinished.any():
            break
    # A negative step is longer still. Staying on the step field gets its event declined.
    return steps, np.where(unfinished, positions, after)


def _cut(
    data: NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[np.int64]
) -> list[bytes]:
    """The slices as bytes, less any trailing zeros."""
    width = max(int(sizes.max()), 1)
    slices = _at_every_byte(data, f"S{width}")[starts]
    masks = _PREFIX_MASKS[:, :width].take(sizes, axis=0)
    np.bitwise_and(slices.view(np.uint8), masks.ravel(), out=slices.view(np.uint8))
    return slices.tolist()  # type: ignore[no-any-return]


def _at_every_byte(data: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    """A view whose element `i` starts at byte `i`."""
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))
