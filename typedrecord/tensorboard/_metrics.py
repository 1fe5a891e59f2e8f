"""A pydantic model of metrics as a summary, each field under its own tag."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel

from typedrecord._errors import EncodeError
from typedrecord._models.classes import record_class
from typedrecord._models.core_schemas import nodes_in
from typedrecord._models.serializers import Serializers
from typedrecord._schema.problems import Unstorable
from typedrecord._types.annotations import Unwrapped, unwrap, unwrap_field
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
    marker: HidingMarker | None
    is_excluded: bool


class _Class(NamedTuple):
    fields: list[_Metric]
    required: set[str]
    serializers: Serializers

    def hidden_in(self, instance: Any, keeps: bool) -> set[str]:
        """The names of the fields that are skipped, or excluded or masked and not kept."""
        hidden = {field.name for field in self.fields if isinstance(field.marker, Skip)}
        if keeps:
            return hidden
        hidden |= {field.name for field in self.fields if field.is_excluded and not field.marker}
        marked = {field.name for field in self.fields if field.marker}
        if maskable := {*self.serializers.fields} - marked - hidden:
            hidden.update(self.serializers.masked(instance, maskable))
        return hidden


class _Place(NamedTuple):
    is_image: bool = False
    keeps: bool = False  # Whether a `Keep` covers it.
    hides_input: bool = False
    typed_dicts: tuple[_Class, ...] = ()  # The classes that a dict here may be of.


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
        own, typed_dicts = _classes(type(value), value.__pydantic_validator__)
        hidden = own.hidden_in(value, place.keeps)
        for field in (field for field in own.fields if field.name not in hidden):
            inside = _Place(field.is_image, place.keeps or bool(field.marker), hides, typed_dicts)
            yield from _leaves(_join(tag, field.key), getattr(value, field.name), inside)
        extras = {key: item for key, item in (value.model_extra or {}).items() if key not in hidden}
        yield from _leaves(tag, extras, _Place(False, place.keeps, hides, typed_dicts))
    elif isinstance(value, Mapping):
        # A dict does not know its class, so it is taken for each one whose required keys it has.
        fitting = (one for one in place.typed_dicts if one.required <= value.keys())
        hidden = {name for one in fitting for name in one.hidden_in({**value}, place.keeps)}
        for key in (key for key in value if key not in hidden):
            yield from _leaves(_join(tag, str(_plain(key))), value[key], place)
    elif _is_named_tuple(value) and (
        hidden := _class(value.__class__).hidden_in(value, place.keeps)
    ):
        shown = {at: value[at] for at, name in enumerate(value._fields) if name not in hidden}
        yield from _leaves(tag, shown, place)
    elif isinstance(value, list | tuple) and any(isinstance(v, BaseModel | str) for v in value):
        yield from _leaves(tag, dict(enumerate(value)), place)
    elif value is not None:
        yield tag, _plain(value), place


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
def _classes(model: type[BaseModel], validator: object) -> tuple[_Class, tuple[_Class, ...]]:
    """Return a model's class, and each TypedDict inside it.

    `validator` is only part of the cache's key: a class gets a new one when it is rebuilt.
    """
    own = _class(model, validator)
    fields = own.fields + [
        _field(name, info.alias, unwrap(info.return_type), False)
        for name, info in model.model_computed_fields.items()
    ]
    if issubclass(model, RootModel):
        fields = [fields[0]._replace(key="", is_image=False)]
    inside = (n for n in nodes_in(model.__pydantic_core_schema__) if n["type"] == "typed-dict")
    return own._replace(fields=fields), tuple(_class(n["cls"]) for n in inside if "cls" in n)


@lru_cache(maxsize=256)
def _class(cls: type, validator: object = None) -> _Class:
    declared = record_class(cls)
    assert declared is not None
    try:
        infos = declared.fields
    except Unstorable as problem:
        raise EncodeError(f"what {declared.name} hides cannot be known: {problem}") from None
    fields = [
        _field(n, one.alias, unwrap_field(one), one.exclude is True) for n, one in infos.items()
    ]
    return _Class(fields, infos.keys() - declared.omittable, Serializers(declared))


def _field(name: str, alias: str | None, parts: Unwrapped, is_excluded: bool) -> _Metric:
    key = (parts.marker(Key) or Key(alias or name)).name
    return _Metric(name, key, bool(parts.marker(Image)), parts.marker(HidingMarker), is_excluded)


def _is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _plain(value: object) -> object:
    return value.value if isinstance(value, Enum) else value


def _join(prefix: str, key: str) -> str:
    return f"{prefix}/{key}" if prefix and key else prefix or key
