"""A pydantic model of metrics as a summary, each field under its own tag."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel

from typedrecord._errors import EncodeError
from typedrecord._models.classes import Model
from typedrecord._models.serializers import Serializers
from typedrecord._types.annotations import unwrap
from typedrecord._types.markers import HidingMarker, Image, Key, Skip
from typedrecord._wire.protos.summary_pb2 import Summary
from typedrecord.tensorboard._arrays import as_numbers
from typedrecord.tensorboard._histogram import Histogram
from typedrecord.tensorboard._summaries import (
    PLAIN_NUMBERS,
    add_histogram,
    add_image,
    add_scalar,
    add_text,
    is_pillow_image,
)


class _Metric(NamedTuple):
    name: str
    key: str
    is_image: bool
    marker: HidingMarker | None = None
    is_excluded: bool = False


class _Place(NamedTuple):
    is_image: bool = False
    keeps: bool = False  # Whether a `Keep` covers it.
    hides_input: bool = False


def add_metrics(summary: Summary, prefix: str, record: BaseModel) -> None:
    """Raises EncodeError, whose `field` is the tag, if a value cannot be shown."""
    if not isinstance(record, BaseModel):
        raise ValueError(f"expected an instance of a pydantic model, not {type(record).__name__}")
    if not isinstance(prefix, str):
        raise ValueError(f"prefix must be a str, not {type(prefix).__name__}")
    seen = set()
    for tag, value, place in _leaves(prefix.rstrip("/"), record, _Place()):
        if tag in seen:
            raise EncodeError("two fields have this tag: give one another Key", field=tag)
        seen.add(tag)
        try:
            _add_leaf(summary, tag, value, place.is_image)
        except ValueError as error:
            cause = "the value cannot be shown" if place.hides_input else str(error)
        else:
            continue
        raise EncodeError(cause, field=tag)


def _leaves(tag: str, value: Any, place: _Place) -> Iterator[tuple[str, Any, _Place]]:
    if isinstance(value, BaseModel):
        hides = place.hides_input or value.model_config.get("hide_input_in_errors", False)
        for field in _shown_fields(value, place.keeps):
            inside = _Place(field.is_image, place.keeps or field.marker is not None, hides)
            yield from _leaves(_join(tag, field.key), getattr(value, field.name), inside)
        yield from _leaves(tag, value.model_extra, _Place(False, place.keeps, hides))
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(_join(tag, str(_plain(key))), item, place)
    elif isinstance(value, list | tuple) and any(isinstance(v, BaseModel | str) for v in value):
        yield from _leaves(tag, dict(enumerate(value)), place)
    elif value is not None:
        yield tag, _plain(value), place


def _shown_fields(record: BaseModel, keeps: bool) -> list[_Metric]:
    """The fields that the class neither excludes nor masks, and those that are kept."""
    fields, serializers = _fields(type(record), record.__pydantic_validator__)
    unmarked = [field for field in fields if field.marker is None and not keeps]
    hidden = {field.name for field in unmarked if field.is_excluded}
    if maskable := {field.name for field in unmarked} & {*serializers.fields} - hidden:
        hidden.update(serializers.masked(record, maskable))
    return [f for f in fields if f.name not in hidden and not isinstance(f.marker, Skip)]


def _add_leaf(summary: Summary, tag: str, value: Any, is_image: bool) -> None:
    if is_image or isinstance(value, bytes) or is_pillow_image(value):
        add_image(summary, tag, value, "last")
    elif isinstance(value, str):
        add_text(summary, tag, value)
    elif isinstance(value, Histogram):
        add_histogram(summary, tag, value)
    elif isinstance(value, timedelta):
        add_scalar(summary, tag, value.total_seconds())
    elif isinstance(value, PLAIN_NUMBERS) or not (value := as_numbers(value)).ndim:
        add_scalar(summary, tag, value)
    else:
        add_histogram(summary, tag, value)


@lru_cache(maxsize=256)
def _fields(model: type[BaseModel], validator: object) -> tuple[list[_Metric], Serializers]:
    """`validator` is only part of the cache's key: a class gets a new one when it is rebuilt."""
    declared = [
        (name, info.alias, unwrap(info.annotation, info.metadata), info.exclude is True)
        for name, info in model.model_fields.items()
    ]
    computed = [
        (name, info.alias, unwrap(info.return_type), False)
        for name, info in model.model_computed_fields.items()
    ]
    fields = [
        _Metric(
            name,
            (parts.marker(Key) or Key(alias or name)).name,
            bool(parts.marker(Image)),
            parts.marker(HidingMarker),
            is_excluded,
        )
        for name, alias, parts, is_excluded in declared + computed
    ]
    if issubclass(model, RootModel):
        fields = [fields[0]._replace(key="", is_image=False)]
    return fields, Serializers(Model(model, {}))


def _plain(value: object) -> object:
    return value.value if isinstance(value, Enum) else value


def _join(prefix: str, key: str) -> str:
    return f"{prefix}/{key}" if prefix and key else prefix or key
