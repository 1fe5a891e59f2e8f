from datetime import date
from typing import Annotated, Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, constr, create_model

import typedrecord as tr
from tests.generated import is_storable
from tests.payloads import model_of
from typedrecord.testing import records

FORBID = ConfigDict(extra="forbid")
Stepped = Annotated[list[int], tr.Steps()]


def inner(**fields):
    return create_model("Inner", **fields)


def limited(annotation, **limits):
    return Annotated[annotation, Field(**limits)]


def array(dtype, *shape):
    return Annotated[tr.Array[dtype], tr.Shape(*shape)]


def union(**members):
    first, *others = [inner(kind=(Literal[tag], tag), **fields) for tag, fields in members.items()]
    for other in others:
        first |= other
    return Annotated[first, Field(discriminator="kind")]


INT, OPTIONAL = (int, ...), (int | None, None)

COMPATIBLE = {
    "added with a default": (model_of(int), model_of(int, y=(str, "a"))),
    "added optional": (model_of(int), model_of(int, y=(inner(a=INT) | None, None))),
    "added in a list": (model_of(list[inner(a=INT)]), model_of(list[inner(a=INT, b=(int, 0))])),
    "dropped": (model_of(int, y=INT), model_of(int)),
    "renamed": (model_of(int), create_model("New", y=(Annotated[int, tr.Key("x")], ...))),
    "renamed, and the name used again": (
        model_of(int),
        model_of(Annotated[int, tr.Key("new")], 0, y=(Annotated[int, tr.Key("x")], ...)),
    ),
    "flattened": (model_of(inner(a=INT)), model_of(Annotated[int, tr.Key("x/a")])),
    "made optional": (model_of(int), model_of(int | None)),
    "an unused default": (model_of(int, 1), model_of(int, 2)),
    "a default that None overrides": (model_of(int | None, 1), model_of(int | None, 2)),
    "looser": (model_of(limited(int, gt=0, le=5)), model_of(limited(int, ge=1, lt=9))),
    "more choices": (model_of(Literal["a"]), model_of(Literal["a", "b"])),
    "float to Float32": (model_of(float), model_of(tr.Float32)),
    "a model's last required field made optional": (
        model_of(inner(a=INT) | None),
        model_of(inner(a=OPTIONAL) | None),
    ),
    "a dimension's field renamed": (
        model_of(array(np.int8, "h", 2), h=INT),
        model_of(array(np.int8, "rows", 2), rows=(Annotated[int, tr.Key("h")], ...)),
    ),
    "set to list": (model_of(set[int]), model_of(list[int])),
    "a new member": (
        model_of(list[union(a={"n": INT}, b={})]),
        model_of(list[union(a={"n": INT}, b={}, c={"m": INT})]),
    ),
}
INCOMPATIBLE = {
    "its kind changed from int64 to float": (model_of(int), model_of(float)),
    "from int to date": (model_of(int), model_of(date)),
    "from int8(2) to int16(2)": (model_of(array(np.int8, 2)), model_of(array(np.int16, 2))),
    "from int8(2) to int8(3)": (model_of(array(np.int8, 2)), model_of(array(np.int8, 3))),
    "from list[int] to int": (model_of(list[int]), model_of(int)),
    "section changed from context to steps": (model_of(list[int]), model_of(Stepped, [])),
    "new and required": (model_of(int), model_of(int, y=INT)),
    "ge=1 is tighter": (model_of(limited(int, ge=0)), model_of(limited(int, ge=1))),
    "max_length=1 is tighter": (model_of(list[int]), model_of(limited(list[int], max_length=1))),
    "no longer allows NaN": (model_of(float), model_of(limited(float, allow_inf_nan=False))),
    "can no longer be 'b'": (model_of(Literal["a", "b"]), model_of(Literal["a"])),
    "can no longer be 1": (model_of(Literal[1, 2]), model_of(limited(Literal[1, 2], ge=2))),
    "strip_whitespace was added": (model_of(str), model_of(constr(strip_whitespace=True))),
    "would now take the new default": (model_of(int | None, None), model_of(int | None, 5)),
    "now cannot be None": (model_of(int | None, None), model_of(int, 5)),
    'extra="forbid"': (model_of(int, y=INT), model_of(int, __config__=FORBID)),
    "from list to set": (model_of(list[int]), model_of(set[int])),
    "its features changed": (model_of(list[inner(a=INT)]), model_of(list[inner(a=OPTIONAL)])),
    "held one plain feature": (
        model_of(list[list[int]] | None, y=(Annotated[int, tr.Key("x")], ...)),
        model_of(list[list[int]] | None),
    ),
    "values would all vanish: it was stored in ['x'], and is looked for in ['x/a']": (
        model_of(list[int]),
        model_of(list[inner(a=INT)], []),
    ),
    "is looked for in ['x']": (model_of(inner(a=INT)), model_of(int | None)),
    "is looked for in ['other']": (model_of(int), model_of(Annotated[int, tr.Key("other")], 0)),
    "could no longer be told from None": (
        model_of(inner(a=OPTIONAL)),
        model_of(inner(a=OPTIONAL) | None),
    ),
    "all None could no longer be told": (
        model_of(inner(a=OPTIONAL) | None),
        model_of(inner(a=OPTIONAL, b=(int, 0)) | None),
    ),
    "from int8('h', 'w') to int8('w', 'h')": (
        model_of(array(np.int8, "h", "w"), h=INT, w=INT),
        model_of(array(np.int8, "w", "h"), h=INT, w=INT),
    ),
    "steps now has to equal h": (
        model_of(Annotated[array(np.int8, None), tr.Steps()], h=INT),
        model_of(Annotated[array(np.int8, "h"), tr.Steps()], h=INT),
    ),
    "lengths may differ": (
        model_of(inner(a=(list[int], ...), b=(list[int], ...))),
        model_of(list[inner(a=INT, b=INT)]),
    ),
}


@pytest.mark.parametrize(("old", "new"), COMPATIBLE.values(), ids=COMPATIBLE)
def test_a_compatible_change_has_no_problems(old, new):
    assert tr.schema_of(new).problems_reading(tr.schema_of(old)) == []


@pytest.mark.parametrize("cause", INCOMPATIBLE)
def test_an_incompatible_change_is_reported_with_its_field(cause):
    old, new = map(tr.schema_of, INCOMPATIBLE[cause])
    (problem,) = new.problems_reading(old)
    assert cause in problem
    assert problem.startswith(("x", "y (feature 'y')"))


# A model is described by nested tuples, so that a second one can be a small change of the first.
LEAVES = [
    *(int, limited(int, ge=0), limited(int, gt=0, lt=9), limited(int, multiple_of=2), bool),
    *(Literal[1], Literal[1, 2], float, limited(float, ge=0), tr.Float64, str, bytes),
    *(limited(str, max_length=2), array(np.int8, 2), array(np.int8, None), tuple[int, int]),
    *(array(np.int8, None, None), set[int], dict[int, int]),
]
PRESENCES = st.sampled_from(["required", "required", "default", "none", "both"])


def fields_of(shapes):
    return st.dictionaries(
        st.sampled_from("abc"), st.tuples(shapes, PRESENCES), min_size=1, max_size=2
    )


SHAPES = st.recursive(
    st.tuples(st.just("leaf"), st.sampled_from(LEAVES)),
    lambda shapes: st.one_of(
        st.tuples(st.sampled_from(["list", "short list", "steps", "gaps", "dict"]), shapes),
        st.tuples(st.just("model"), fields_of(shapes)),
        st.tuples(st.just("union"), st.fixed_dictionaries({t: fields_of(shapes) for t in "pq"})),
    ),
    max_leaves=4,
)


def annotation_of(shape):
    match shape:
        case "leaf", annotation:
            return annotation
        case "list", item:
            return list[annotation_of(item)]
        case "short list", item:
            return limited(list[annotation_of(item)], max_length=1)
        case "gaps", item:
            return list[annotation_of(item) | None]
        case "dict", item:
            return dict[int, annotation_of(item)]
        case "steps", item:
            return Annotated[list[annotation_of(item)], tr.Steps()]
        case "model", fields:
            return inner(**definitions(fields))
        case "union", members:
            return union(**{tag: definitions(fields) for tag, fields in members.items()})


def definitions(fields):
    found = {}
    for name, (shape, presence) in fields.items():
        annotation = annotation_of(shape)
        default = {"required": ..., "none": None}.get(presence, [] if shape[0] != "leaf" else 1)
        found[name] = (annotation | None if presence in ("none", "both") else annotation, default)
    return found


def changed_shape(draw, shape):
    form, inside = shape
    if form == "leaf" or draw(st.integers(0, 5)) == 5:
        wrapped = st.tuples(st.sampled_from(["list", "steps"]), st.just(shape))
        return draw(SHAPES | wrapped) if form == "leaf" else draw(SHAPES)
    if form == "model":
        return form, changed_fields(draw, inside)
    if form == "union":
        tag = draw(st.sampled_from("pqr"))
        return form, inside | {tag: changed_fields(draw, inside.get(tag, inside["p"]))}
    return draw(st.sampled_from([form, "list"])), changed_shape(draw, inside)


def changed_fields(draw, fields):
    name = draw(st.sampled_from([*fields, *fields, "c"]))
    if name not in fields:
        return fields | {name: draw(st.tuples(SHAPES, PRESENCES))}
    shape, presence = fields[name]
    match draw(st.sampled_from(["shape", "shape", "presence", "drop"])):
        case "shape":
            return fields | {name: (changed_shape(draw, shape), presence)}
        case "presence":
            return fields | {name: (shape, draw(PRESENCES))}
    return {other: field for other, field in fields.items() if other != name}


@pytest.mark.slow
def test_whenever_there_are_no_problems_the_old_records_read():
    verdicts = []

    @settings(max_examples=600)
    @given(fields_of(SHAPES), st.data())
    def check(before, data):
        after = changed_fields(data.draw, changed_fields(data.draw, before))
        config = data.draw(st.sampled_from([None, None, FORBID]))
        old = create_model("Old", **definitions(before))
        new = create_model("New", **definitions(after), __config__=config)
        if before == after or not (is_storable(old) and is_storable(new)):
            return
        columns = (*tr.schema_of(old).columns, *tr.schema_of(new).columns)
        if any(column.element == "json" for column in columns):
            return  # A schema does not hold the type under JSON: check_evolution compares that.
        verdicts.append(not tr.schema_of(new).problems_reading(tr.schema_of(old)))
        if verdicts[-1]:
            for record in data.draw(st.lists(records(old), min_size=4, max_size=4)):
                assert isinstance(tr.codec_for(new).unpack(tr.codec_for(old).pack(record)), new)

    check()
    assert 50 < sum(verdicts) < len(verdicts) - 50


def test_a_model_is_not_a_schema():
    with pytest.raises(tr.SchemaError, match="schema_of"):
        tr.schema_of(model_of(int)).problems_reading(BaseModel)


@pytest.mark.parametrize("leaf", [int, list[int], dict[str, int]])
def test_none_inside_an_optional_model_with_a_default_is_read_by_the_same_schema(leaf):
    inner = create_model("Inner", x=(leaf | None, None))
    middle = create_model("Middle", inner=(inner, ...))
    default = middle(inner=inner())
    schema = tr.schema_of(create_model("Outer", middle=(middle | None, default)))
    assert schema.problems_reading(schema) == []
