"""From whatever a user gives as `schema` to a `Codec`."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from google.protobuf.message import Message
from pydantic import BaseModel

from typedrecord._errors import SchemaError
from typedrecord._faults import brief
from typedrecord._models.classes import record_class
from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec, untyped_codec
from typedrecord._records.model import ModelCodec, compile_model
from typedrecord._records.versions import compile_versions, versions_of

T = TypeVar("T")


@overload
def codec_for(schema: type[dict[Any, Any]]) -> Codec[dict[str, Any]]: ...
@overload
def codec_for(
    schema: type[T],
    *,
    overrides: Mapping[Any, Any] | None = None,
    upgrades: Sequence[Callable[[Any], Any]] = (),
) -> Codec[T]: ...
@overload
def codec_for(schema: type[T] | Codec[T]) -> Codec[T]: ...
@overload
def codec_for(schema: Schema) -> Codec[Any]: ...
def codec_for(
    schema: Any,
    *,
    overrides: Mapping[Any, Any] | None = None,
    upgrades: Sequence[Callable[[Any], Any]] = (),
) -> Codec[Any]:
    """Return the `Codec` that turns a schema's records into payloads and back.

    Args:
        schema: a model, `bytes`, `dict`, a protobuf class, a `Schema` or a `Codec`. A model is a
            pydantic model, a dataclass, a TypedDict or a NamedTuple.
        overrides: how to store parts of a model that you cannot edit. It maps a type, or a field's
            dotted path, to the annotation to store it by, or to a marker to add. The codec goes
            wherever a model goes.
        upgrades: functions from each older version of the model to the next, oldest first, whose
            annotations name the versions. The codec reads records of them all as `schema`. Each
            override applies to every version that has its type or path.

    Raises:
        SchemaError: `schema` is anything else, the model could not be read back equal, an
            override's path matches no field, or two versions' records could not be told apart.
    """
    if record_class(schema) is not None:
        if upgrades:
            versions = versions_of(schema, upgrades, overrides or {}, sys._getframe(1).f_locals)
            return _UsersCodec(compile_versions(versions, tuple(upgrades)))
        if overrides is None:
            return _for_users(model_codec(schema))
        return _UsersCodec(compile_model(schema, overrides))
    if overrides is not None or upgrades:
        given = "upgrades" if upgrades else "overrides"
        raise SchemaError(f"{given} go with a model class, and {brief(schema)} is not one")
    if isinstance(schema, Codec):
        return _for_users(model.current()) if (model := model_of(schema)) else schema
    if isinstance(schema, Schema):
        return _for_users(model_codec(schema.to_model()))
    if codec := untyped_codec(schema):
        return codec
    if isinstance(schema, BaseModel | Message) or record_class(type(schema)):
        raise SchemaError(f"the schema is the class, {type(schema).__name__}, not an instance")
    if _is_function(schema):
        raise SchemaError("a function goes one way: use Codec.from_features(pack=..., unpack=...)")
    raise SchemaError(
        f"{brief(schema)} is not a schema: give a pydantic model class, a dataclass, a TypedDict, "
        "a NamedTuple, bytes, dict, a protobuf message class, a Schema or a Codec"
    )


def schema_of(model: type[Any] | Codec[Any]) -> Schema:
    """Return the `Schema` of a model, or of a model's codec.

    Raises SchemaError, naming every offending field and its remedy, if it cannot be stored.
    """
    codec = codec_for(model) if record_class(model) or isinstance(model, Codec) else model
    if (found := model_of(codec)) is None:
        raise SchemaError(f"expected a pydantic model class, got {brief(model)}")
    return found.schema


class _UsersCodec(Codec[T]):
    """What `codec_for` returns for a model. It has no public name but those of `Codec`."""

    def __init__(self, model: ModelCodec[T]) -> None:
        self._model = model
        vars(self).update(pack=model.pack, unpack=model.unpack)

    def __reduce__(self) -> tuple[Any, ...]:
        return _UsersCodec, (self._model,)


_for_users = functools.lru_cache(maxsize=256)(_UsersCodec)
_compiled = functools.lru_cache(maxsize=256)(compile_model)


def model_codec(model: Any) -> ModelCodec[Any]:
    return _compiled(model).current()


def model_of(codec: object) -> ModelCodec[Any] | None:
    """Return the model's codec that this is, or that it stands for. None for any other."""
    found = codec._model if isinstance(codec, _UsersCodec) else codec
    return found if isinstance(found, ModelCodec) else None


def required_model(codec: Codec[Any], purpose: str) -> ModelCodec[Any]:
    if (model := model_of(codec)) is None:
        raise SchemaError(
            f"{purpose} needs a pydantic model or a Schema; typedrecord.infer(source) finds one"
        )
    return model


def stream_codec(
    schema: Any, max_record_bytes: int | None = None, check_schema: bool | None = None
) -> Codec[Any]:
    """Like `codec_for`, but a lone function will do, since a reader or writer goes only one way."""
    if _is_function(schema):
        return Codec.from_features(pack=schema, unpack=schema)
    if model := model_of(codec := codec_for(schema)):
        return model.current(max_record_bytes, check_schema)
    # A subclass's own `unpack` must not be given a view of the reader's buffer.
    return codec if type(codec) is Codec else Codec(pack=codec.pack, unpack=codec.unpack)


def _is_function(schema: Any) -> bool:
    return callable(schema) and not isinstance(schema, type) and not hasattr(schema, "__origin__")
