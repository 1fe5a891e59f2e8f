"""What each feature looks like across many records, in memory that does not grow with them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import DecodeError, SchemaError
from typedrecord._faults import brief
from typedrecord._files.fault_policy import Report
from typedrecord._records.assembly import is_json_object
from typedrecord._schema.nodes import EXTRA
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.companions import ZONE_TEXT, Doubles, Zones
from typedrecord._wire.examples.messages import delimited, parse, parse_either
from typedrecord._wire.examples.reference import KIND_OF
from typedrecord._wire.examples.slots import NO_KIND_COUNT, Irregular, Kind, Slot
from typedrecord._wire.frames.lookalikes import TELLING_BYTES, lookalike
from typedrecord._wire.frames.scanner import FrameRun
from typedrecord._wire.images import ImageHeader, read_header
from typedrecord._wire.protos.event_pb2 import Event
from typedrecord.features import Feature, Features, SequenceExample

MAX_KEYS = 20_000
DTYPE_OF = {"int64": "int64", "float": "float32"}  # Of an array of each kind's values.

_CELLS_AT_ONCE = 1 << 19
_SPARSEST = 32  # If records have less than one in so many of the keys, they are read one by one.
_SPARSE_RECORDS = 1024
# Arrays of small numbers are valid UTF-8 too. Text has no controls but those for layout and colour.
_BINARY = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
# By the last part of its key, whether a text or a buffer could be that companion's.
_COMPANION_VALUES: dict[str, Callable[[bytes], object]] = {
    Doubles.name: lambda value: value and len(value) % 8 == 0,
    Zones.name: lambda value: ZONE_TEXT.fullmatch(value.decode("latin-1")),
    EXTRA: lambda value: is_text(value) and is_json_object(value.decode()),
}
# The kind of feature that a companion goes with, and the element that the two make.
_FOLDED = {Doubles.name: ("float", "float"), Zones.name: ("int64", "datetime")}


@dataclass
class Profile:
    """One key in one section. A *cell* is a Feature: a record's own, or a step's."""

    key: str
    is_steps: bool
    # The file and record where each kind was first seen.
    kinds: dict[Kind, tuple[str | None, int]] = field(default_factory=dict)
    records: int = 0  # Those where it has a kind, or is a feature list.
    cells: int = 0  # Those with a kind.
    has_gaps: bool = False  # Whether any cell has no kind.
    cell_lengths: set[int] = field(default_factory=set)
    step_counts: set[int] = field(default_factory=set)
    is_text: bool = True
    folded: str | None = None  # The element that it makes with its companion, if it has one.

    def __post_init__(self) -> None:
        self.id: FeatureId = self.key, self.is_steps
        self.owner, _, self.ending = self.key.rpartition("/")
        self.is_companion = self.ending in _COMPANION_VALUES  # Until a value is unlike one's.

    @property
    def kind(self) -> Kind:
        return next(iter(self.kinds), "bytes")

    @property
    def has_lists(self) -> bool:
        """Whether any cell has more or fewer values than one."""
        return bool(self.cell_lengths - {1})

    def add_counts(self, seen: Sighting) -> int:
        """Returns how many of these records have it."""
        _note_some(self.cell_lengths, present := seen.counts[seen.counts >= 0])
        self.cells += len(present)
        self.has_gaps |= bool((seen.counts == NO_KIND_COUNT).any())
        if seen.steps is not None:
            _note_some(self.step_counts, present := seen.steps[seen.steps >= 0])
        self.records += len(present)
        return len(present)

    def add_values(self, kind: Kind, values: Any) -> None:
        if self.is_companion and len(values):
            self.is_companion = kind == "bytes" and all(map(_COMPANION_VALUES[self.ending], values))
        if kind == "bytes":
            self.is_text = self.is_text and is_text(b" ".join(values))


def _note_some(known: set[int], lengths: NDArray[np.int64]) -> None:
    """Enough of them to show whether they vary."""
    if len(known) < 2 and len(lengths):
        known.update(lengths[[lengths.argmin(), lengths.argmax()]].tolist())


def is_text(value: bytes) -> bool:
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return _BINARY.search(value) is None


def image_header(value: bytes) -> ImageHeader | None:
    try:
        header = read_header(value)
    except ValueError:
        return None
    return None if header.format == "gif" and is_text(value) else header  # Any words can follow.


def content_of(feature: Feature) -> tuple[Kind | None, list[Any]]:
    found = feature.WhichOneof("kind")
    return (None, []) if found is None else (KIND_OF[found], getattr(feature, found).value[:])


class Sighting(NamedTuple):
    """One feature in some records."""

    rows: NDArray[np.int64]
    counts: NDArray[np.int64]
    steps: NDArray[np.int64] | None
    kind: Kind | None
    values: Any

    @property
    def outer(self) -> NDArray[np.int64]:
        """The number of its steps or values in each of the `rows`: negative where it is absent."""
        return self.counts if self.steps is None else self.steps

    def value_rows(self) -> list[int]:
        """The record that each value is in."""
        cells = self.rows if self.steps is None else self.rows.repeat(np.maximum(self.steps, 0))
        rows: list[int] = cells.repeat(np.maximum(self.counts, 0)).tolist()
        return rows

    def by_row(self) -> dict[int, Any]:
        """The values in each record that has a list of them. Not for a feature list."""
        ends = np.maximum(self.counts, 0).cumsum().tolist()
        spans = zip(self.rows.tolist(), self.counts.tolist(), ends, strict=True)
        return {row: self.values[end - count : end] for row, count, end in spans if count >= 0}


# A key, and whether it is a feature list's.
FeatureId = tuple[str, bool]
# Is given the features of some records, and a number above that of any of their rows.
Observer = Callable[[Mapping[FeatureId, Sighting], int], None]


def _sighting(profile: Profile, cells: Mapping[int, Sequence[Feature]], run: FrameRun) -> Sighting:
    """One feature in records that are parsed one by one. `cells` has each row's."""
    counts: list[int] = []
    values: dict[Kind, list[Any]] = defaultdict(list)
    for row, features in cells.items():
        for kind, found in map(content_of, features):
            counts.append(len(found) if kind else NO_KIND_COUNT)
            if kind:
                values[kind] += found
                profile.kinds.setdefault(kind, (run.path, run.records[row]))
    for kind, found in values.items():
        profile.add_values(kind, found)
    # A feature of two kinds gets no field, so it need not be looked into.
    only, found = values.popitem() if len(values) == 1 else (None, [])
    steps = np.array([*map(len, cells.values())], np.int64) if profile.is_steps else None
    return Sighting(np.array([*cells]), np.array(counts, np.int64), steps, only, found)


class Survey:
    """Records whose keys and kinds are known are decoded as columns, which is many times quicker.

    The others are parsed one by one, and make their keys known. Both ways give `Sighting`s.
    A record that is no Example goes to `reject`, if there is one, and is not counted.
    """

    def __init__(self, observe: Observer | None = None, reject: Report | None = None) -> None:
        self.records = 0
        self._observe, self._reject = observe, reject
        self._profiles: dict[FeatureId, Profile] = {}
        self._features_seen = 0
        self._wire: WireCodec | None = None

    @property
    def profiles(self) -> list[Profile]:
        """The context's and then the feature lists', each by key, with companions folded in."""
        profiles = dict(self._profiles)
        for one in self._profiles.values():
            if one.is_companion and one.ending in _FOLDED:
                kind, element = _FOLDED[one.ending]
                if (owner := profiles.get((one.owner, one.is_steps))) and [*owner.kinds] == [kind]:
                    owner.folded = element
                    del profiles[one.id]
        return sorted(profiles.values(), key=lambda found: (found.is_steps, found.key))

    def add(self, run: FrameRun) -> None:
        """Raises OtherMessageError, and SchemaError if the keys have no end."""
        start = 0
        while start < len(run):
            # Columns cost as much for a key that a record lacks as for one that it has.
            keys = max(len(self._profiles), 16)
            is_sparse = keys * self.records > _SPARSEST * self._features_seen
            # Few at first, since a record can go into columns only once its keys are known.
            count = _SPARSE_RECORDS if is_sparse else min(self.records + 16, _CELLS_AT_ONCE // keys)
            part = run.select(slice(start, start + count))
            self._add_slowly(part, range(len(part)) if is_sparse else self._add_familiar(part))
            self.records += len(part)
            start += len(part)

    def _add_familiar(self, run: FrameRun) -> Sequence[int]:
        """Count the records whose keys and kinds are all known, and return the others' rows."""
        if self._wire is None:
            slots = [Slot(p.key, p.is_steps, p.kind, "list") for p in self._profiles.values()]
            self._wire = WireCodec(slots, closed="wholly")
        familiar = np.arange(len(run))
        while True:
            try:
                columns = self._wire.decode_columns(run.payloads.select(familiar))
            except Irregular as irregular:
                familiar = familiar[~irregular.rows]
                continue
            has_features = np.zeros(len(familiar), bool)  # If not, it may be some other message.
            for column in columns:
                has_features |= (column.counts if column.steps is None else column.steps) >= 0
            if has_features.all():
                break
            familiar = familiar[has_features]
        # An empty list shows a kind too, and the slow way notes where.
        pairs = list(zip(self._profiles.values(), columns, strict=True))
        if any(not profile.kinds and (column.counts >= 0).any() for profile, column in pairs):
            return range(len(run))
        sightings = {}
        for profile, column in pairs:
            profile.add_values(profile.kind, column.values)
            kind = profile.kind if profile.kinds else None
            seen = Sighting(familiar, column.counts, column.steps, kind, column.values)
            sightings[profile.id] = seen
        self._count(sightings, len(run))
        return list(map(int, np.delete(np.arange(len(run)), familiar)))

    def _add_slowly(self, run: FrameRun, rows: Sequence[int]) -> None:
        cells: dict[FeatureId, dict[int, Sequence[Feature]]] = defaultdict(dict)
        profiles = self._profiles
        for row in rows:
            try:
                message = parse_example(run.payloads[row])
            except OtherMessageError as error:
                if self._reject is None:
                    raise run.locate(error, row) from None
                self._reject(run.locate(error, row))
                self.records -= 1
                continue
            context, lists = message.context.feature, message.feature_lists.feature_list
            for key, is_steps in chain(zip(context, repeat(False)), zip(lists, repeat(True))):
                if (key, is_steps) not in profiles:
                    profiles[key, is_steps] = Profile(key, is_steps)
                cells[key, is_steps][row] = lists[key].feature if is_steps else (context[key],)
            if len(profiles) > MAX_KEYS:
                cause = f"there are over {MAX_KEYS:,} keys, too many for a model: read with `dict`"
                raise run.locate(SchemaError(cause), row)
        if cells:
            self._wire = None
            self._count({at: _sighting(profiles[at], cells[at], run) for at in cells}, len(run))

    def _count(self, sightings: Mapping[FeatureId, Sighting], rows: int) -> None:
        for feature, seen in sightings.items():
            self._features_seen += self._profiles[feature].add_counts(seen)
        if self._observe is not None:
            self._observe(sightings, rows)


class OtherMessageError(DecodeError):
    """The record is neither an Example nor a SequenceExample."""

    is_event = False

    @classmethod
    def about(cls, payload: bytes) -> OtherMessageError:
        is_text = payload.lstrip() == payload and lookalike(payload[:TELLING_BYTES]) == "text"
        what = f"{'text' if is_text else 'some other message'}, and starts {brief(payload[:24])}"
        remedy, is_event = "its own protobuf class, or with `bytes`", False
        with suppress(DecodeError):
            event = parse(Event, payload)
            if is_event := bool(event.wall_time or event.file_version.startswith("brain.Event")):
                what = "a TensorBoard event"
                remedy = "typedrecord.tensorboard.EventReader, or with `typedrecord events`"
        cause = f"the record is not an Example or a SequenceExample: it is {what}"
        error = cls(f"{cause}. Read it with {remedy}")
        error.is_event = is_event
        return error


def parse_example(payload: bytes | memoryview) -> SequenceExample:
    """Either kind of Example, as a SequenceExample. Raises OtherMessageError.

    Protobuf parses many other messages as one without complaint. They then have no values.
    """
    with suppress(DecodeError):
        message = parse_either(payload)
        lists = message.feature_lists.feature_list
        steps = (step for key in lists for step in lists[key].feature)
        if _any_kind(message.context.feature.values()) or _any_kind(steps):
            return message
        # Parsed again, since `parse_either` may already have left the unknown fields behind.
        whole = parse(SequenceExample, bytes(payload))
        size = whole.ByteSize()
        whole.DiscardUnknownFields()
        keys = [*message.context.feature, *lists]
        if whole.ByteSize() == size and not any(map(_is_feature, keys)):
            return message
    raise OtherMessageError.about(bytes(payload))


def _any_kind(features: Iterable[Feature]) -> bool:
    return any(feature.WhichOneof("kind") for feature in features)


def _is_feature(key: str) -> bool:
    """In a message that holds Examples, a whole feature lies where a key should."""
    with suppress(DecodeError):
        return _any_kind(parse(Features, delimited(1, key.encode())).feature.values())
    return False
