"""`head` and `info --records`: records one at a time, for eyes."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import fields, is_dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from typedrecord._census.declared import folder_of
from typedrecord._cli.opening import (
    declared_model,
    for_model,
    opened,
    tfds_folder,
)
from typedrecord._cli.printing import aligned, counted, show, show_json
from typedrecord._errors import DecodeError, TypedRecordError, locate, printable
from typedrecord._faults import Fault
from typedrecord._files.plan import Plan
from typedrecord._infer.survey import OtherMessageError, content_of, is_text, parse_example
from typedrecord._models.hiding import Hidden
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import model_of
from typedrecord._tables.spelling import spell_time
from typedrecord._types.elements.times import Datetime
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._wire.examples.companions import COMPANION_OF
from typedrecord._wire.examples.slots import Slot
from typedrecord._wire.numbers import as_written
from typedrecord.tfds._schema import labels_of_folder

_SHOWN = 8
_LINE = 72
_SECTIONS = ("context", "steps")


class _LocatedPayload(NamedTuple):
    path: str | None
    record: int
    offset: int
    payload: bytes

    def show(self, plan: Plan, rows: Sequence[Sequence[str]]) -> None:
        file = f"{printable(self.path or '')}, " * (len(plan.sources.files) > 1)
        place = f"{counted(len(self.payload), 'byte')} at byte {self.offset:,}"
        show("\n".join([f"{file}record {self.record} ({place})", *aligned(rows, "  ")]))

    def decoded(self, model: Codec[Any]) -> Any:
        try:
            value = model.unpack(self.payload)
        except DecodeError as error:
            raise locate(error, self.path, self.record, self.offset) from None
        if (codec := model_of(model)) and (codec.hidden.skipped or codec.hidden.excluded):
            return _without_unstored(codec.hidden, value)
        return value


class _ShownFeature(NamedTuple):
    key: str
    is_steps: bool
    kind: str | None
    values: list[Any]
    """For a feature list, a list for each step."""

    @property
    def shape(self) -> str:
        if self.is_steps:
            return f"{counted(len(self.values), 'step')} of {self.kind or 'none'}"
        return f"{self.kind}[{len(self.values)}]" if self.kind else "none"


class _Shortener(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother, self.maxdict = 3, 72, 72, _SHOWN
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = _SHOWN

    def repr1(self, value: Any, level: int) -> str:
        match value := _members(value) or value:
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
        return super().repr1(value, level)


_shortened = _Shortener().repr


def head(
    paths: Sequence[str], limit: int, skip: int, model: Codec[Any] | None, check_schema: bool
) -> None:
    whole = "all" if model is None and tfds_folder(paths) else None
    with (
        opened(paths, recover=skip > 0, prints=True, default_split=whole) as plan,
        closing(_records(for_model(plan, model, check_schema), skip)) as records,
    ):
        lines_for: Callable[[str, Any], Iterator[tuple[str, str]]] = _leaves
        if model is None and (folder := folder_of(plan)):
            model, lines_for = declared_model(plan), partial(_columns, labels_of_folder(folder))
        for record in islice(records, limit):
            if model is not None:
                record.show(plan, list(lines_for("", record.decoded(model))))
            elif (features := _features(record.payload)) is None:
                record.show(plan, [("not an Example:", _shortened(_readable(record.payload)))])
            else:
                record.show(
                    plan,
                    [
                        (f.key, f.shape, _shortened(_readable(f.values)) * bool(f.kind))
                        for f in features
                    ],
                )


def list_features(paths: Sequence[str], as_json: bool) -> None:
    with opened(paths, prints=True) as plan, closing(_records(plan)) as records:
        for record in records:
            features = _features(record.payload)
            if not as_json:
                record.show(plan, [(feature.key, feature.shape) for feature in features or ()])
                continue
            listed = [
                {"key": key, "section": _SECTIONS[is_steps], "kind": kind, "length": len(values)}
                for key, is_steps, kind, values in features or ()
            ]
            place = {"path": record.path, "record": record.record, "offset": record.offset}
            place["bytes"] = len(record.payload)
            show_json(place | {"features": None if features is None else listed})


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


def _exactly(value: float) -> Any:
    with suppress(Fault):  # A count that is no time is shown as it is.
        return _Verbatim(value if isinstance(value, float) else spell_time(Datetime(), value))
    return value


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        items = list(map(_readable, value[: _SHOWN + 1]))
        return items[0] if len(items) == 1 and not isinstance(value[0], list) else items
    return value.decode() if isinstance(value, bytes) and is_text(value) else value


class _Members(dict[str, Any]):
    """Stands for a record, with only some of its fields."""


def _without_unstored(hidden: Hidden, value: Any) -> Any:
    """A field that is not stored has only its default to show, and that may be a secret."""
    inside = partial(_without_unstored, hidden)
    if (members := _members(value)) is not None:
        names = {*hidden.skipped.get(type(value), ()), *hidden.excluded.get(type(value), ())}
        return _Members({name: inside(one) for name, one in members.items() if name not in names})
    if isinstance(value, dict):
        return {key: inside(item) for key, item in value.items()}
    return list(map(inside, value)) if isinstance(value, list | tuple) else value


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    members = _members(value) or (value if isinstance(value, dict) and not path else None)
    if members is None:
        yield path, _shortened(value)
        return
    for name, member in members.items():
        yield from _leaves(f"{path}.{name}" if path else str(name), member)


def _columns(labels: Mapping[str, list[str]], path: str, value: Any) -> Iterator[tuple[str, str]]:
    """`_leaves`, with class names, and with a line for each field of a list of models."""
    first = value
    while isinstance(first, list) and first:
        first = next(filter(None, first), first[0]) if isinstance(first[0], list) else first[0]
    if not isinstance(first, BaseModel):
        names = labels.get(path)
        yield path, _first_items(_each(value, partial(_named, names)) if names else value)
        return
    for name in type(first).model_fields:
        inner = f"{path}.{name}" if path else name
        yield from _columns(labels, inner, _each(value, attrgetter(name)))


def _first_items(value: Any) -> str:
    """As many of a list's items as fit on a line, since each may be long."""
    if not isinstance(value, list):
        return _shortened(value)
    items = list(map(_shortened, value[:_SHOWN]))
    while len(items) > 1 and len(", ".join(items)) > _LINE:
        items.pop()
    rest = [f"... {len(value):,} in all"] if len(items) < len(value) else []
    return f"[{', '.join(items + rest)}]"


def _each(value: Any, convert: Callable[[Any], Any]) -> Any:
    return [_each(item, convert) for item in value] if isinstance(value, list) else convert(value)


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _named(names: list[str], value: Any) -> Any:
    is_class = isinstance(value, int) and 0 <= value < len(names)
    return _Verbatim(f"{value} ({names[value]})") if is_class else value


def _members(value: Any) -> dict[str, Any] | None:
    """The fields of a model, a dataclass or a named tuple."""
    if isinstance(value, BaseModel | _Members):
        return dict(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None
