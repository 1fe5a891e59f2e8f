"""A pydantic model of metrics as a summary, each field under its own tag."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel

from typedrecord._base.errors import EncodeError
from typedrecord._protos.summary_pb2 import Summary
from typedrecord._types.annotations import unwrap
from typedrecord._types.markers import Image, Key
from typedrecord.tensorboard._arrays import as_numbers
from typedrecord.tensorboard._histogram import Histogram
from typedrecord.tensorboard._media import is_pillow_image
from typedrecord.tensorboard._summaries import (
    PLAIN_NUMBERS,
    add_histogram,
    add_image,
    add_scalar,
    add_text,
)


class _Field(NamedTuple):
    name: str
    key: str
    is_image: bool


def add_metrics(summary: Summary, prefix: str, record: BaseModel) -> None:
    """Raises EncodeError, whose `field` is the tag, if a value cannot be shown."""
    if not isinstance(record, BaseModel):
        raise ValueError(f"expected an instance of a pydantic model, not {type(record).__name__}")
    if not isinstance(prefix, str):
        raise ValueError(f"prefix must be a str, not {type(prefix).__name__}")
    seen = set()
    for tag, value, is_image in _leaves(prefix.rstrip("/"), record, is_image=False):
        if tag in seen:
            raise EncodeError("two fields have this tag: give one another Key", field=tag)
        seen.add(tag)
        try:
            _add_leaf(summary, tag, value, is_image)
        except ValueError as error:
            raise EncodeError(str(error), field=tag) from None


def _leaves(tag: str, value: Any, is_image: bool) -> Iterator[tuple[str, Any, bool]]:
    if isinstance(value, BaseModel):
        for field in _fields(type(value)):
            yield from _leaves(_join(tag, field.key), getattr(value, field.name), field.is_image)
        yield from _leaves(tag, value.model_extra, is_image=False)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(_join(tag, str(_plain(key))), item, is_image)
    elif isinstance(value, list | tuple) and any(isinstance(v, BaseModel | str) for v in value):
        yield from _leaves(tag, dict(enumerate(value)), is_image)
    elif value is not None:
        yield tag, _plain(value), is_image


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
def _fields(model: type[BaseModel]) -> list[_Field]:
    if issubclass(model, RootModel):
        return [_Field("root", "", is_image=False)]
    declared = [
        (name, info.alias, unwrap(info.annotation, info.metadata))
        for name, info in model.model_fields.items()
    ]
    computed = [
        (name, info.alias, unwrap(info.return_type))
        for name, info in model.model_computed_fields.items()
    ]
    return [
        _Field(name, (parts.marker(Key) or Key(alias or name)).name, bool(parts.marker(Image)))
        for name, alias, parts in declared + computed
    ]


def _plain(value: object) -> object:
    return value.value if isinstance(value, Enum) else value


def _join(prefix: str, key: str) -> str:
    return f"{prefix}/{key}" if prefix and key else prefix or key
