"""Strategies that generate models: element x container x presence x nesting."""

import dataclasses
import enum
import types
from collections import OrderedDict, deque
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv6Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from pydantic import (
    BaseModel,
    ByteSize,
    Field,
    HttpUrl,
    InstanceOf,
    JsonValue,
    NaiveDatetime,
    create_model,
)
from typing_extensions import TypedDict

import typedrecord as tr
from typedrecord.testing import records


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Level(enum.IntEnum):
    LOW = -1
    HIGH = 7


class Chain(BaseModel):
    link: int
    rest: "Chain | None" = None


def negate(value):
    return ~value


# Each with a default.
SCALARS = [
    (int, 5),
    (float, 0.5),
    (str, "text"),
    (bytes, b"\x00\xff"),
    (bool, True),
    (tr.Float32, 1.5),
    (tr.Float64, 0.1),
    (tr.Int64, -1),
    (tr.UInt64, 2**64 - 1),
    (Colour, Colour.GREEN),
    (Level, Level.HIGH),
    (Literal["a", "b"], "b"),
    (Annotated[int, Field(ge=0, lt=10)], 3),
    (Annotated[float, Field(gt=0, le=0.1)], 0.0625),
    (Annotated[str, Field(min_length=1, max_length=3)], "ab"),
    (datetime, datetime.fromisoformat("2020-01-01T00:00:00Z")),
    (NaiveDatetime, datetime(2020, 1, 1)),
    (date, date(2020, 1, 1)),
    (time, time(12)),
    (timedelta, timedelta(days=1)),
    (UUID, UUID(int=1)),
    (Decimal, Decimal("1.50")),
    (Path, Path("a/b")),
    (Annotated[int, tr.Via(int, pack=negate, unpack=negate)], 1),
    (HttpUrl, HttpUrl("https://example.com/a")),
    (IPv6Address, IPv6Address("::1")),
    (Fraction, Fraction(1, 3)),
    (ByteSize, ByteSize(1024)),
]
NO_DEFAULT = object()
# No default is mutable: a dataclass would need a factory, which hides it from the schema.
OPAQUE_VALUES = [
    (Annotated[dict[str, list[int | str]], tr.AsJson()], NO_DEFAULT),
    (Any, "a"),
    (JsonValue, 0.1),
    (int | str, "1"),
    (str | list[bool], ""),
    (Chain, Chain(link=1)),
    (InstanceOf[np.ndarray], NO_DEFAULT),
]
DTYPES = [
    *(np.float32, np.int64, np.uint8, np.bool_, np.int8, np.int16, np.int32, np.uint16),
    *(np.uint32, np.uint64, np.float16, np.float64, np.complex64, np.complex128),
]
SHAPES = [(None,), (2,), (), (None, 2), (2, None), (2, 3), (None, None), (None, None, 2)]
NAMED_SHAPES = [("h",), ("h", "w"), ("w", "w", 2), (None, "h"), ("h", None, None)]
ZLIB = tr.Raw(compression="zlib")
KINDS = ["model", "dataclass", "typed dict", "named tuple", "open model"]


def class_of(kind, name, definitions):
    """`definitions` are as `create_model` takes them. A TypedDict may lack what has a default."""
    if kind == "model":
        return create_model(name, **definitions)
    if kind == "open model":
        return create_model(name, __config__={"extra": "allow"}, **definitions)
    if kind == "typed dict":
        keys = {
            key: annotation if default is ... else NotRequired[annotation]
            for key, (annotation, default) in definitions.items()
        }
        return TypedDict(name, keys)
    required_first = dict(sorted(definitions.items(), key=lambda item: item[1][1] is not ...))
    defaults = {key: default for key, (_, default) in definitions.items() if default is not ...}
    if kind == "dataclass":
        defaults = {
            key: dataclasses.field(default_factory=lambda value=value: value)
            if type(value).__hash__ is None
            else value
            for key, value in defaults.items()
        }
    hints = {key: annotation for key, (annotation, _) in required_first.items()}
    body = {"__module__": __name__, "__annotations__": hints, **defaults}
    bases = (NamedTuple,) if kind == "named tuple" else ()
    cls = types.new_class(name, bases, exec_body=lambda namespace: namespace.update(body))
    return cls if bases else dataclasses.dataclass(cls)


@st.composite
def arrays(draw, steps, shapes=SHAPES):
    marks = [tr.Steps()] if steps else []
    if shapes is SHAPES and draw(st.integers(0, 9)) == 9:
        shape = tr.Shape(*[None] * steps, None, None, 3)
        return Annotated[tr.Array[np.uint8], shape, tr.Image("png"), *marks]
    marks += draw(st.sampled_from([[], [], [tr.Raw()], [tr.SerializedTensor()], [ZLIB]]))
    dtype = draw(st.sampled_from([*DTYPES, ml_dtypes.bfloat16]))
    shape = draw(st.sampled_from(shapes))
    return Annotated[tr.Array[dtype], tr.Shape(*shape), *marks]


@st.composite
def sized_models(draw, steps):
    """A model with an array whose dimensions are named after its other fields."""
    array = draw(arrays(steps, NAMED_SHAPES))
    holders = [array, array | None, create_model("Holder", array=(array, ...))]
    if not steps:
        holders += [list[array], list[array | None], dict[int, array]]
    width = draw(st.sampled_from([(int, ...), (int | None, None), (Literal[2, 3], 2)]))
    return create_model("Sized", h=(int, ...), a=(draw(st.sampled_from(holders)), ...), w=width)


@st.composite
def annotations(draw, depth, steps):
    """An annotation and a default for it. `steps` allows `Steps()` here."""
    forms = ["scalar", "scalar", "list", "array", "tuple", "set", "dict", "opaque"]
    forms += ["model", "model", "list", "union", "sized", "mixed"] * (depth > 0)
    form = draw(st.sampled_from(forms))
    scalar, default = draw(st.sampled_from(SCALARS))
    stepped = steps and draw(st.integers(0, 2)) == 2
    match form:
        case "list":
            item = draw(annotations(depth - 1, False))[0] if depth > 0 else scalar
            if draw(st.integers(0, 1 if stepped else 2)) == 1:
                item = item | None
            container = draw(st.sampled_from([list] * 5 + [deque]))
            annotation = Annotated[container[item], tr.Steps()] if stepped else container[item]
            return annotation, container()
        case "array":
            return draw(arrays(stepped)), NO_DEFAULT
        case "tuple":
            return draw(st.sampled_from([tuple[scalar, ...], tuple[scalar, scalar]])), (
                default,
            ) * 2
        case "set":
            return set[scalar], {default}
        case "dict":
            value = draw(annotations(depth - 1, False))[0] if depth > 0 else scalar
            value = value | None if draw(st.integers(0, 3)) == 3 else value
            container = draw(st.sampled_from([dict] * 3 + [OrderedDict]))
            return container[draw(st.sampled_from([str, int, Colour, date])), value], container()
        case "mixed":
            return tuple[scalar, draw(annotations(depth - 1, False))[0]], NO_DEFAULT
        case "sized":
            return draw(sized_models(stepped)), NO_DEFAULT
        case "opaque":
            return draw(st.sampled_from(OPAQUE_VALUES))
        case "model":
            found = draw(fields(depth - 1, steps))
            if draw(st.integers(0, 3)) == 3:
                found = {name: (kind | None, None) for name, (kind, _) in found.items()}
            model = class_of(draw(st.sampled_from(KINDS)), "Inner", found)
            has_defaults = all(default is not ... for _, default in found.values())
            return model, model() if has_defaults else NO_DEFAULT
        case "union":
            shared = draw(fields(0, False, "shared", 0, 1))
            kind = draw(st.sampled_from(KINDS[:3]))
            has_same_names = draw(st.booleans())  # Then the members may store one name two ways.
            left, right = (
                class_of(
                    kind,
                    tag.title(),
                    {
                        "kind": (Literal[tag], ... if kind == "typed dict" else tag),
                        **shared,
                        **draw(fields(depth - 1, steps, "own" if has_same_names else tag, 0, 2)),
                    },
                )
                for tag in ("left", "right")
            )
            if draw(st.booleans()):
                return left | right, NO_DEFAULT
            return Annotated[left | right, Field(discriminator="kind")], NO_DEFAULT
    return scalar, default


@st.composite
def field_definitions(draw, depth, steps):
    annotation, default = draw(annotations(depth, steps))
    presence = draw(st.sampled_from(["required"] * 4 + ["default", "none", "nullable", "both"]))
    if presence in ("none", "nullable", "both"):
        annotation = annotation | None
    if presence == "none":
        return annotation, None
    has_default = presence in ("default", "both") and default is not NO_DEFAULT
    return annotation, default if has_default else ...


@st.composite
def fields(draw, depth, steps, prefix="f", fewest=1, most=3):
    count = draw(st.integers(fewest, most))
    return {f"{prefix}{index}": draw(field_definitions(depth, steps)) for index in range(count)}


def any_models():
    """Some of these cannot be stored."""
    return st.builds(class_of, st.sampled_from(KINDS), st.just("Record"), fields(2, True))


def is_storable(model):
    try:
        tr.schema_of(model)
    except tr.SchemaError:
        return False
    return True


def models():
    return any_models().filter(is_storable)


@st.composite
def models_with_records(draw, most=3):
    model = draw(models())
    return model, draw(st.lists(records(model), min_size=1, max_size=most))
