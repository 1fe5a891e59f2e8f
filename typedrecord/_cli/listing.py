"""`head`, `info --records`, `cat` and `events`, which print records one at a time."""

import codecs
import csv
import reprlib
import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import fields, is_dataclass, replace
from datetime import datetime
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from typedrecord._census.census import folder_of
from typedrecord._cli.opening import Inputs, as_usage_error
from typedrecord._cli.printing import aligned, counted, say, show, show_json
from typedrecord._errors import DecodeError, TypedRecordError, locate, printable
from typedrecord._faults import Fault
from typedrecord._files.plan import Plan
from typedrecord._infer.inference import RAISE
from typedrecord._infer.survey import OtherMessageError, content_of, is_text, parse_example
from typedrecord._models.hiding import Hidden
from typedrecord._records.resolve import model_of
from typedrecord._tables.delimited import defused
from typedrecord._tables.inputs import RecordFiles
from typedrecord._tables.jsonlines import json_line
from typedrecord._tables.spelling import spell_time
from typedrecord._types.elements.numbers import spell_float
from typedrecord._types.elements.times import Datetime
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._wire.examples.companions import COMPANION_OF
from typedrecord._wire.examples.slots import Slot
from typedrecord._wire.numbers import as_written
from typedrecord.tfds._schema import labels_of_folder

_SHOWN = 8
_LINE = 72
_SECTIONS = ("context", "steps")


def cat(inputs: Inputs) -> None:
    with inputs.opened(rereads=inputs.model is None, prints=True) as plan:
        source = RecordFiles(plan, inputs.or_declared_model(plan))
        sys.stdout.buffer.writelines(source.view(None).lines(source.runs(), RAISE, json_line))


def events(path: str, tags: Sequence[str]) -> None:
    from typedrecord.tensorboard import EventReader

    with as_usage_error():
        reader = EventReader(sys.stdin.buffer if path == "-" else path)
    text = codecs.getwriter("utf-8")(sys.stdout.buffer)  # As every table of ours, in any locale.
    table, seen = csv.writer(text, lineterminator="\n"), set()
    table.writerow(["run", "tag", "step", "wall_time", "value"])
    for run, tag, step, wall_time, value in reader.scalars(tags or None):
        seen.add(tag)
        names = (defused(printable(name)) for name in (run, tag))
        table.writerow([*names, step, wall_time, spell_float(as_written(value))])
    for tag in tags:
        if tag not in seen:
            say(f"warning: no scalar has the tag {tag!r}")


def head(inputs: Inputs, limit: int, skip: int) -> None:
    opening = (inputs if inputs.model else inputs.or_all_splits()).opened
    with opening(recover=skip > 0, prints=True) as plan, closing(_records(plan, skip)) as records:
        model, folder = inputs.or_declared_model(plan).model, not inputs.model and folder_of(plan)
        hidden = codec.hidden if (codec := model_of(model)) else Hidden()
        short = _Shortener(hidden, labels_of_folder(folder) if folder else None)
        for record in islice(records, limit):
            if model is not None:
                try:
                    value = model.unpack(record.payload)
                except DecodeError as error:
                    raise locate(error, record.path, record.record, record.offset) from None
                record.show(plan, *short.lines("", value))
            elif (features := _features(record.payload)) is None:
                record.show(plan, ("not an Example:", short.stored(record.payload)))
            else:
                rows = ((f.key, f.shape, short.stored(f.values) * bool(f.kind)) for f in features)
                record.show(plan, *rows)


def list_features(inputs: Inputs, as_json: bool) -> None:
    opening = replace(inputs, model=None).opened(prints=True)
    with opening as plan, closing(_records(plan)) as records:
        for record in records:
            features = _features(record.payload)
            if not as_json:
                record.show(plan, *((feature.key, feature.shape) for feature in features or ()))
                continue
            listed = [
                {"key": key, "section": _SECTIONS[is_steps], "kind": kind, "length": len(values)}
                for key, is_steps, kind, values in features or ()
            ]
            place = {"path": record.path, "record": record.record, "offset": record.offset}
            place["bytes"] = len(record.payload)
            show_json(place | {"features": None if features is None else listed})


class _LocatedPayload(NamedTuple):
    path: str | None
    record: int
    offset: int
    payload: bytes

    def show(self, plan: Plan, *rows: Sequence[str]) -> None:
        file = f"{printable(self.path or '')}, " * (len(plan.sources.files) > 1)
        place = f"{counted(len(self.payload), 'byte')} at byte {self.offset:,}"
        show(f"{file}record {self.record} ({place})\n{aligned(*rows, indent='  ')}".rstrip("\n"))


def _records(plan: Plan, skip: int = 0) -> Generator[_LocatedPayload, None, None]:
    def pass_over(error: TypedRecordError) -> None:
        """A damaged record has a number too, so `skip` goes by the numbers that faults give."""
        nonlocal skip
        if not skip or error.record is None:
            raise error
        skip -= 1

    with closing(plan.runs(pass_over)) as runs:
        for whole in filter(None, runs):
            run, skip = whole.select(slice(skip, None)), max(skip - len(whole), 0)
            for row, offset in enumerate(run.offsets().tolist()):
                yield _LocatedPayload(run.path, run.records[row], offset, bytes(run.payloads[row]))


class _ShownFeature(NamedTuple):
    key: str
    is_steps: bool
    kind: str | None
    values: list[Any]  # For a feature list, a list for each step.

    @property
    def shape(self) -> str:
        if self.is_steps:
            return f"{counted(len(self.values), 'step')} of {self.kind or 'none'}"
        return f"{self.kind}[{len(self.values)}]" if self.kind else "none"


def _features(payload: bytes) -> list[_ShownFeature] | None:
    """With each companion's doubles or zones in its feature. None for some other message."""
    try:
        message = parse_example(payload)
    except OtherMessageError:
        return None
    context, lists = message.context.feature, message.feature_lists.feature_list
    features = [_ShownFeature(key, False, *content_of(context[key])) for key in sorted(context)]
    for key in sorted(lists):
        steps = list(map(content_of, lists[key].feature))
        kinds = ", ".join(sorted({kind for kind, _ in steps if kind})) or None
        features.append(_ShownFeature(key, True, kinds, [values for _, values in steps]))
    shown = {(feature.key, feature.is_steps): feature for feature in features}
    for key, is_steps, kind, values in features:
        if kind not in COMPANION_OF:
            continue
        companion = COMPANION_OF[kind](Slot(key, is_steps, kind, "list"))
        if (held := shown.get((companion.slot.key, is_steps))) and held.kind == "bytes":
            decode = partial(bytes.decode, errors="replace") if companion.slot.text else bytes
            if (exact := companion.fold(values, _each(held.values, decode))) is not values:
                shown[key, is_steps] = _ShownFeature(key, is_steps, kind, _each(exact, _exactly))
                del shown[held.key, is_steps]
    return list(shown.values())


class _Shortener(reprlib.Repr):
    """`labels` are a TFDS folder's class names. With them, a list of models is shown by field."""

    def __init__(self, hidden: Hidden, labels: Mapping[str, list[str]] | None) -> None:
        super().__init__()
        self._hidden, self._labels = hidden, labels
        self.maxlevel, self.maxstring, self.maxother, self.maxdict = 3, _LINE, _LINE, _SHOWN
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = _SHOWN

    def lines(self, path: str, value: Any) -> Iterator[tuple[str, str]]:
        """The path and the text of each value in a record."""
        first = value
        while self._labels is not None and isinstance(first, list) and first:
            first = next(filter(None, first), first[0]) if isinstance(first[0], list) else first[0]
        members = self._members(first) or (value if isinstance(value, dict) and not path else None)
        if members is None:
            yield path, self.repr(value) if self._labels is None else self._items(path, value)
        for name, member in (members or {}).items():
            inner = member if first is value else _each(value, attrgetter(name))
            yield from self.lines(f"{path}.{name}" if path else str(name), inner)

    def _items(self, path: str, value: Any) -> str:
        """As many of a list's items as fit on a line, since with its class name each is long."""
        if self._labels and (names := self._labels.get(path)):
            value = _each(value, partial(_named, names))
        if not isinstance(value, list):
            return self.repr(value)
        items = list(map(self.repr, value[:_SHOWN]))
        while len(items) > 1 and len(", ".join(items)) > _LINE:
            items.pop()
        rest = [f"... {len(value):,} in all"] if len(items) < len(value) else []
        return f"[{', '.join(items + rest)}]"

    def stored(self, value: Any) -> str:
        return self.repr(_readable(value))

    def repr1(self, value: Any, level: int) -> str:
        match value := value if (members := self._members(value)) is None else members:
            case np.ndarray() if value.ndim > 1:
                return f"<{value.dtype} array of shape {value.shape}>"
            case np.ndarray():
                value = (value[: _SHOWN + 1] if value.ndim else value).tolist()
            case EncodedImage():
                return f"<{value.format} of shape {value.shape}>"
            case bytes() if len(value) > 16:
                return f"{value[:16]!r}... ({len(value):,} bytes)"
            case datetime():
                return spell_time(Datetime(), Datetime().store(value))
            case float():
                value = as_written(value)
            case dict() | list():  # A subclass's own `repr` would show all that its items hide.
                value = dict(value) if isinstance(value, dict) else list(value)
        return super().repr1(value, level)

    def _members(self, value: Any) -> dict[str, Any] | None:
        """The fields of a model, a dataclass or a named tuple."""
        if isinstance(value, BaseModel):
            members = dict(value)
        elif is_dataclass(value):
            members = {field.name: getattr(value, field.name) for field in fields(value)}
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            members = value._asdict()
        else:
            return None
        # A field that is not stored has only its default to show, and that may be a secret.
        skipped, excluded = self._hidden.skipped, self._hidden.excluded
        unstored = {*skipped.get(type(value), ()), *excluded.get(type(value), ())}
        return {name: member for name, member in members.items() if name not in unstored}


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _exactly(value: float) -> Any:
    with suppress(Fault):  # A count that is no time is shown as it is.
        return _Verbatim(value if isinstance(value, float) else spell_time(Datetime(), value))
    return value


def _named(names: list[str], value: Any) -> Any:
    is_class = isinstance(value, int) and 0 <= value < len(names)
    return _Verbatim(f"{value} ({names[value]})") if is_class else value


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        items = list(map(_readable, value[: _SHOWN + 1]))
        return items[0] if len(items) == 1 and not isinstance(value[0], list) else items
    return value.decode() if isinstance(value, bytes) and is_text(value) else value


def _each(value: Any, convert: Callable[[Any], Any]) -> Any:
    return [_each(item, convert) for item in value] if isinstance(value, list) else convert(value)
