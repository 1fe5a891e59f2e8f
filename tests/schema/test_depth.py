"""Nesting works up to the stated limit, and is refused clearly beyond it."""

import json
import pickle
import sys
from typing import Literal

import pytest
from pydantic import create_model

import typedrecord as tr
from tests.payloads import model_of
from tests.records.columns import batches_of, pack_batch

MAX_DEPTH = 64


def member(tag, kind):
    return create_model(tag.title(), tag=(Literal[tag], ...), a=(kind, ...))


WRAPPERS = {
    "lists": lambda kind, value: (list[kind], [value]),
    "optional lists": lambda kind, value: (list[kind] | None, [value]),
    "optional models": lambda kind, value: (create_model("M", a=(kind, ...)) | None, {"a": value}),
    "unions": lambda kind, value: (member("a", kind) | member("b", str), {"tag": "a", "a": value}),
}


@pytest.fixture(autouse=True)
def default_recursion_limit():
    """Some libraries raise it when they are imported."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(before)


def nested(wrapper, depth):
    """The record itself is the first level."""
    kind, value = int, 1
    for _ in range(depth - 1):
        kind, value = WRAPPERS[wrapper](kind, value)
    return model_of(kind), value


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_deepest_model_works_everywhere(wrapper):
    model, value = nested(wrapper, MAX_DEPTH)
    schema, codec, record = tr.schema_of(model), tr.codec_for(model), model(x=value)
    payload = codec.pack(record)
    assert codec.unpack(payload) == record
    (batch,), _ = batches_of(model, [payload])
    assert pack_batch(codec, batch) == pack_batch(codec, {"x": [value]}) == [payload]
    assert tr.Schema.from_json(schema.to_json()) == pickle.loads(pickle.dumps(schema)) == schema
    assert schema.problems_reading(schema) == []
    assert "int" in str(schema)
    compile(schema.to_source(), "generated", "exec")


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_deeper_model_is_refused_with_the_limit(wrapper):
    with pytest.raises(tr.SchemaError, match=f"nested too deeply. The limit is {MAX_DEPTH}"):
        tr.schema_of(nested(wrapper, MAX_DEPTH + 1)[0])


def test_the_limit_grows_with_pythons_own():
    sys.setrecursionlimit(3000)
    model, value = nested("lists", 170)
    assert tr.codec_for(model).unpack(tr.codec_for(model).pack(model(x=value))).x == value


def document_with(node):
    text = tr.schema_of(model_of(int)).to_json()
    return json.dumps(json.loads(text)).replace('{"type": "int"}', node)


@pytest.mark.parametrize("depth", [MAX_DEPTH, 700, 100_000])
def test_a_deeper_schema_is_refused_with_the_limit(depth):
    node = '{"type": "list", "item": ' * depth + '{"type": "int"}' + "}" * depth
    with pytest.raises(tr.SchemaError, match=f"The limit is {MAX_DEPTH}"):
        tr.Schema.from_json(document_with(node))


def test_a_schema_cannot_ask_for_a_huge_tuple():
    node = '{"type": "fixed", "size": 10000000, "item": {"type": "int"}}'
    with pytest.raises(tr.SchemaError, match="more than 100,000 items"):
        tr.Schema.from_json(document_with(node))
