"""A pydantic model of metrics as a summary, each field under its own tag."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple, get_args

import numpy as np
from pydantic import BaseModel

from typedrecord._errors import EncodeError
from typedrecord._models.classes import Model, record_class
from typedrecord._models.core_schemas import nodes_in
from typedrecord._models.serializers import Serializers
from typedrecord._schema.problems import Unstorable
from typedrecord._types.annotations import Unwrapped, unwrap, unwrap_field
from typedrecord._types.markers import HidingMarker, Image, Key, Skip
from typedrecord._wire.protos.event_pb2 import Summary
from typedrecord.tensorboard import _summaries as summaries

_NO_NUMBERS = (BaseModel, Mapping, str, bytes, summaries.Histogram)


class _Class:
    """How a class's fields are shown, computed ones too, and which are not."""

    def __init__(self, cls: Any) -> None:
        declared = record_class(cls)
        assert declared is not None
        try:
            infos = declared.fields
        except Unstorable as problem:
            raise EncodeError(f"what {declared.name} hides cannot be known: {problem}") from None
        computed = cls.model_computed_fields if isinstance(declared, Model) else {}
        fields = {name: unwrap_field(info) for name, info in infos.items()}
        fields |= {name: unwrap(info.return_type) for name, info in computed.items()}
        self.required = infos.keys() - declared.omittable
        self.keys = {
            name: (fields[name].marker(Key) or Key(info.alias or name)).name
            for name, info in {**infos, **computed}.items()
        }
        self.images = {name for name in fields if _has_images(fields[name])}
        self.marked = {name for name in fields if fields[name].marker(HidingMarker)}
        self._skipped = {name for name in fields if fields[name].marker(Skip)}
        if declared.is_root:
            self.keys = {"root": ""}
        self._serializers = Serializers(declared)
        self._excluded = {name for name in infos if infos[name].exclude is True} - self.marked
        self._maskable = {*self._serializers.fields} - self.marked - self._excluded
        inside = nodes_in(cls.__pydantic_core_schema__) if isinstance(declared, Model) else ()
        self.typed_dicts = [
            _class(node["cls"]) for node in inside if node["type"] == "typed-dict" and "cls" in node
        ]

    def hidden_in(self, instance: Any, keeps: bool) -> set[str]:
        """The names of the fields that are skipped, or excluded or masked and not kept."""
        if keeps:
            return self._skipped
        masked = self._serializers.masked(instance, self._maskable) if self._maskable else ()
        return {*self._skipped, *self._excluded, *masked}


def _has_images(parts: Unwrapped, depth: int = 5) -> bool:
    """`depth` ends the search in an alias that contains itself."""
    inside = parts.options if len(parts.options) > 1 else get_args(parts.type)
    found = (_has_images(unwrap(one), depth - 1) for one in inside if depth)
    return bool(parts.marker(Image)) or any(found)


@lru_cache(maxsize=256)
def _class(cls: type, validator: object = None) -> _Class:
    """`validator` is only part of the cache's key: a model gets a new one when it is rebuilt."""
    return _Class(cls)


class _Place(NamedTuple):
    is_image: bool = False
    keeps: bool = False  # Whether a `Keep` covers it.
    hides_input: bool = False
    typed_dicts: Sequence[_Class] = ()  # The classes that a dict here may be of.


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
        own = _class(value.__class__, value.__pydantic_validator__)
        hidden = own.hidden_in(value, place.keeps)
        for name in (name for name in own.keys if name not in hidden):
            keeps = place.keeps or name in own.marked
            inside = _Place(name in own.images, keeps, hides, own.typed_dicts)
            yield from _leaves(_join(tag, own.keys[name]), getattr(value, name), inside)
        extras = {key: item for key, item in (value.model_extra or {}).items() if key not in hidden}
        yield from _leaves(tag, extras, _Place(False, place.keeps, hides, own.typed_dicts))
    elif isinstance(value, Mapping) or _is_shown_by_item(value, place):
        value = {**value} if isinstance(value, Mapping) else value
        entries = value if isinstance(value, dict) else dict(enumerate(value))
        classes = _classes_of(value, place)
        hidden = {name for one in classes for name in one.hidden_in(value, place.keeps)}
        for key, name in zip(entries, getattr(value, "_fields", entries), strict=True):
            if name not in hidden:
                is_image = place.is_image or any(name in one.images for one in classes)
                inside = place._replace(is_image=is_image)
                yield from _leaves(_join(tag, str(_plain(key))), entries[key], inside)
    elif value is not None:
        yield tag, _plain(value), place


def _classes_of(value: Any, place: _Place) -> list[_Class]:
    """A dict does not know its class, so it is taken for each one whose required keys it has."""
    if isinstance(value, dict):
        return [one for one in place.typed_dicts if one.required <= value.keys()]
    return [_class(value.__class__)] if hasattr(value, "_fields") else []


def _is_shown_by_item(value: Any, place: _Place) -> bool:
    """Whether it is a sequence, and not just of numbers that may all be shown."""
    if not isinstance(value, list | tuple | deque):
        return False
    if any(one.images or one.hidden_in(value, place.keeps) for one in _classes_of(value, place)):
        return True
    if place.is_image and all(isinstance(item, np.ndarray | None) for item in value):
        return True
    return any(
        isinstance(item, _NO_NUMBERS)
        or summaries.is_pillow_image(item)
        or _is_shown_by_item(item, place)
        for item in value
        if type(item) not in (float, int)
    )


def _add_leaf(summary: Summary, tag: str, value: Any, is_image: bool) -> None:
    if isinstance(value, str):
        summaries.add_text(summary, tag, value)
    elif isinstance(value, summaries.Histogram):
        summaries.add_histogram(summary, tag, value)
    elif isinstance(value, timedelta):
        summaries.add_scalar(summary, tag, value.total_seconds())
    elif isinstance(value, summaries.PLAIN_NUMBERS):
        summaries.add_scalar(summary, tag, value)
    elif is_image or isinstance(value, bytes) or summaries.is_pillow_image(value):
        summaries.add_image(summary, tag, value, "last")
    elif (numbers := summaries.as_numbers(value)).ndim:
        summaries.add_histogram(summary, tag, numbers)
    else:
        summaries.add_scalar(summary, tag, numbers)


def _plain(value: object) -> object:
    return value.value if isinstance(value, Enum) else value


def _join(prefix: str, key: str) -> str:
    return f"{prefix}/{key}" if prefix and key else prefix or key
