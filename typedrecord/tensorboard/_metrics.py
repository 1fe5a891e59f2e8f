"""A pydantic model of metrics as a summary, each field under its own tag."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel

from typedrecord._errors import EncodeError
from typedrecord._models.classes import Model, record_class
from typedrecord._models.core_schemas import nodes_in
from typedrecord._models.serializers import Serializers
from typedrecord._schema.problems import Unstorable
from typedrecord._types.annotations import unwrap, unwrap_field
from typedrecord._types.markers import HidingMarker, Image, Key, Skip
from typedrecord._wire.protos.summary_pb2 import Summary
from typedrecord.tensorboard import _summaries as summaries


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
        self.images, self.marked, self._skipped = (
            {name for name, parts in fields.items() if parts.marker(marker)}
            for marker in (Image, HidingMarker, Skip)
        )
        if declared.is_root:
            self.keys, self.images = {"root": ""}, set()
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
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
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
    elif isinstance(value, Mapping):
        # A dict does not know its class, so it is taken for each one whose required keys it has.
        fitting = (one for one in place.typed_dicts if one.required <= value.keys())
        hidden = {name for one in fitting for name in one.hidden_in({**value}, place.keeps)}
        for key in (key for key in value if key not in hidden):
            yield from _leaves(_join(tag, str(_plain(key))), value[key], place)
    elif is_named_tuple and (hidden := _class(value.__class__).hidden_in(value, place.keeps)):
        shown = {at: value[at] for at, name in enumerate(value._fields) if name not in hidden}
        yield from _leaves(tag, shown, place)
    elif isinstance(value, list | tuple) and any(isinstance(v, BaseModel | str) for v in value):
        yield from _leaves(tag, dict(enumerate(value)), place)
    elif value is not None:
        yield tag, _plain(value), place


def _add_leaf(summary: Summary, tag: str, value: Any, is_image: bool) -> None:
    if is_image or isinstance(value, bytes) or summaries.is_pillow_image(value):
        summaries.add_image(summary, tag, value, "last")
    elif isinstance(value, str):
        summaries.add_text(summary, tag, value)
    elif isinstance(value, summaries.Histogram):
        summaries.add_histogram(summary, tag, value)
    elif isinstance(value, timedelta):
        summaries.add_scalar(summary, tag, value.total_seconds())
    elif isinstance(value, summaries.PLAIN_NUMBERS):
        summaries.add_scalar(summary, tag, value)
    elif (numbers := summaries.as_numbers(value)).ndim:
        summaries.add_histogram(summary, tag, numbers)
    else:
        summaries.add_scalar(summary, tag, numbers)


def _plain(value: object) -> object:
    return value.value if isinstance(value, Enum) else value


def _join(prefix: str, key: str) -> str:
    return f"{prefix}/{key}" if prefix and key else prefix or key
