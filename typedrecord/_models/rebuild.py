"""A schema back into pydantic models."""

import copyreg
import functools
import json
import operator
import re
import warnings
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
import pydantic_core
from pydantic import BaseModel

from typedrecord._errors import SchemaError, describe
from typedrecord._models.constraints import holder_of
from typedrecord._models.custom import KEEPS_NAN
from typedrecord._models.walk import bind_model
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._types import markers
from typedrecord._types.aliases import Array
from typedrecord._types.annotations import annotated
from typedrecord._wire.numbers import dtype_named

# Subscripted with values, which type checkers cannot follow.
_Array: Any = Array
_Literal: Any = Literal
_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_ModelMetaclass: Any = type(BaseModel)


class _RebuiltMeta(_ModelMetaclass):  # type: ignore[misc]
    """No module holds these classes, so they pickle as the call that makes them."""


def _reduce(model: Any) -> tuple[Any, ...] | str:
    recipe = vars(model).get("__recipe__")
    return model.__qualname__ if recipe is None else (model_for, recipe)


copyreg.pickle(_RebuiltMeta, _reduce)


def model_for(node: nodes.Struct, closed: bool = False, parse_json: bool = True) -> type[BaseModel]:
    """With `parse_json` off, an `AsJson` field is the text that is stored."""
    return _model(node, closed, parse_json)


@functools.cache
def _model(node: nodes.Struct, closed: bool, parse_json: bool) -> type[BaseModel]:
    namespace = {field.name: _default(field, parse_json) for field in node.fields} | {
        "__annotations__": {field.name: _keyed(field, parse_json) for field in node.fields},
        "__module__": __name__,
        "__recipe__": (node, closed, parse_json),
        "model_config": config_of(node, closed) | KEEPS_NAN | {"protected_namespaces": ()},
    }
    # Pydantic warns of field names that shadow BaseModel's, and it already did for the original.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        model: type[BaseModel] = _RebuiltMeta(node.name, (BaseModel,), namespace)
    return model


def config_of(node: nodes.Struct, closed: bool) -> dict[str, Any]:
    """The settings that differ from pydantic's defaults."""
    extra = "forbid" if closed else "allow" if node.keeps_extras else None
    settings = {"extra": extra, "hide_input_in_errors": node.hides_input}
    return {name: value for name, value in settings.items() if value}


def check(root: nodes.Struct, closed: bool) -> None:
    """Raise SchemaError unless a model that is built from this schema gives the schema back.

    That one test covers every way in which a schema's JSON could be damaged.
    """
    try:
        model_for(root, closed)
        bound = bind_model(model_for(root, closed, parse_json=False))
    except Exception as error:
        raise SchemaError(f"the schema is damaged: {describe(error)}") from error
    Layout(bound.root.node, bound.problems)
    for field, rebuilt in zip(root.fields, (*bound.root.node.fields, None), strict=False):
        if field != rebuilt:
            raise SchemaError(f"the schema is damaged: no model has a field like {field.name!r}")


def _keyed(field: nodes.Field, parse_json: bool) -> Any:
    key = [] if field.marker == markers.Key(field.name) else [field.marker]
    return annotated(annotation_for(field.type, parse_json), key)


def _default(field: nodes.Field, parse_json: bool) -> Any:
    if field.computed:
        return pydantic.Field(default_factory=functools.partial(_unknown, field.name))
    if field.default is None:
        return pydantic.Field()
    return pydantic.Field(default=value_for(field.type, nodes.thaw(field.default), parse_json))


def _unknown(name: str) -> None:
    raise ValueError(f"{name!r} has no value, and only the original model can compute its default")


def annotation_for(node: nodes.Node, parse_json: bool = True) -> Any:
    match node:
        case nodes.Scalar(choices=tuple(choices)):
            return _Literal[choices]
        case nodes.Scalar() if parse_json and node.stored_as.notation == "json":
            return Annotated[Any, markers.AsJson()]
        case nodes.Scalar():
            arguments = node.constraints.arguments(node.stored_as)
            if "pattern" in arguments:
                arguments["pattern"] = _as_pattern(arguments["pattern"])
            shape = [markers.Shape(*arguments.pop("shape"))] if "shape" in arguments else []
            return _annotate(node.stored_as.annotation, arguments, *shape)
        case nodes.Fixed():
            return _CONTAINERS["tuple"][(annotation_for(node.item, parse_json),) * node.size]
        case nodes.Tensor():
            return _array(node, node.dims, node.constraints)
        case nodes.Many(container="array", item=nodes.Tensor() as item):
            lengths = nodes.UNCONSTRAINED if node.size else node.constraints
            return _array(item, (node.size or node.size_name, *item.dims), lengths, markers.Steps())
        case nodes.Many(container="dict", item=nodes.Struct(fields=pair)):
            mapping: Any = dict
            keys, values = (field.type for field in pair)
            annotation = mapping[annotation_for(keys, False), annotation_for(values, parse_json)]
            return _annotate(annotation, node.constraints.declared())
        case nodes.Many():
            inner = annotation_for(node.item, parse_json and not _is_hashed(node))
            held = (inner, ...) if node.container == "tuple" else inner
            steps = [markers.Steps()] if node.steps else []
            return _annotate(_CONTAINERS[node.container][held], node.constraints.declared(), *steps)
        case nodes.Maybe():
            return annotation_for(node.item, parse_json) | None
        case nodes.Struct():
            return model_for(node, False, parse_json)
        case nodes.Union():
            members = [model_for(member, False, parse_json) for member in node.members]
            return _annotate(functools.reduce(operator.or_, members), {"discriminator": node.tag})


def _is_hashed(node: nodes.Many | nodes.Fixed) -> bool:
    """Whether the items must be hashable. JSON stays text there, since parsed it may be a list."""
    return isinstance(node, nodes.Many) and node.container in ("set", "frozenset")


def _annotate(annotation: Any, arguments: dict[str, Any], *metadata: Any) -> Any:
    limits = [holder_of(arguments)(**arguments)] if arguments else []
    return annotated(annotation, [*metadata, *limits])


def _array(
    node: nodes.Tensor, dims: tuple[Any, ...], lengths: nodes.Constraints, *more: Any
) -> Any:
    metadata: list[Any] = []
    if dims != (None,) or node.shape_key is not None:
        metadata.append(markers.Shape(*dims, key=node.shape_key))
    if node.stored_as.marker is not None:
        metadata.append(node.stored_as.marker)
    return _annotate(_Array[dtype_named(node.dtype).type], lengths.declared(), *metadata, *more)


def _as_pattern(pattern: str) -> str | re.Pattern[str]:
    """Return the pattern as text if pydantic's own engine can run it, and otherwise compiled.

    Pydantic runs a compiled pattern on Python's engine, which has more features.
    """
    try:
        pydantic.TypeAdapter(_annotate(str, {"pattern": pattern}))
    except pydantic_core.SchemaError:
        return re.compile(pattern)
    return pattern


def value_for(node: nodes.Node, plain: Any, parse_json: bool = True) -> Any:
    """A plain value as the rebuilt model holds it. Like a default, it is not validated."""
    match node:
        case nodes.Maybe():
            return None if plain is None else value_for(node.item, plain, parse_json)
        case nodes.Scalar() if parse_json and node.stored_as.notation == "json":
            return json.loads(plain)
        case nodes.Scalar():
            return node.stored_as.load(plain)
        case nodes.Tensor():
            return plain
        case nodes.Many(container="array", item=nodes.Tensor() as item):
            shape = (len(plain), *(plain[0].shape if plain else (dim or 0 for dim in item.shape)))
            return np.array(plain, item.dtype).reshape(shape)
        case nodes.Many(container="dict", item=nodes.Struct(fields=pair)):
            return dict(
                [value_for(f.type, entry[f.name], parse_json and f is pair[1]) for f in pair]
                for entry in plain
            )
        case nodes.Many() | nodes.Fixed():
            container = _CONTAINERS[node.container] if isinstance(node, nodes.Many) else tuple
            return container(
                value_for(node.item, item, parse_json and not _is_hashed(node)) for item in plain
            )
        case nodes.Union():
            return value_for(node.member_for(plain[node.tag]), plain, parse_json)
        case nodes.Struct():
            values = {f.name: value_for(f.type, plain[f.name], parse_json) for f in node.fields}
            extras = json.loads(plain.get(nodes.EXTRA, nodes.NO_EXTRAS))
            return model_for(node, False, parse_json).model_construct(**extras | values)
