"""What one record can cost, and what a codec does when its model changes."""

import enum
import threading
import tracemalloc
from typing import Annotated

import numpy as np
import pytest
from annotated_types import Ge
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr
from pydantic.fields import FieldInfo

import typedrecord as tr
from tests.payloads import ints, model_of, payload_of, steps

ITEMS = 3000
AT_MOST_0 = Annotated[int, Field(le=0)]
Only0 = enum.IntEnum("Only0", {"ZERO": 0})


class Box(BaseModel):
    n: AT_MOST_0


def refusal(model, features):
    with pytest.raises(tr.DecodeError) as caught:
        tr.codec_for(model).unpack(tr.codec_for(dict).pack(features))
    return caught.value


@pytest.mark.parametrize(
    ("annotation", "features"),
    [
        (list[AT_MOST_0], {"x": [1] * ITEMS}),
        (tuple[Annotated[tr.Int64, Field(le=0), AfterValidator(int)], ...], {"x": [1] * ITEMS}),
        (list[Only0], {"x": [1] * ITEMS}),
        (list[Box], {"x/n": [1] * ITEMS}),
        (dict[int, AT_MOST_0], {"x/keys": [*range(ITEMS)], "x/values": [1] * ITEMS}),
        (
            list[list[AT_MOST_0]],
            {"x/ragged_flat_values": [1] * ITEMS, "x/ragged_row_lengths_0": [1500, 1500]},
        ),
    ],
)
def test_the_first_faults_of_a_record_are_listed_and_the_rest_counted(annotation, features):
    *listed, rest = refusal(model_of(annotation), features).errors()
    assert len(listed) == 1000
    assert listed[0]["field"].startswith("x[0]")
    assert (rest["type"], rest["input"]) == ("too_many_faults", ITEMS - 1000)


def test_the_faults_of_a_feature_lists_steps_are_capped_too():
    model = model_of(Annotated[list[Box], tr.Steps()])
    with pytest.raises(tr.DecodeError) as caught:
        tr.codec_for(model).unpack(payload_of({"x/n": steps(*[ints(0, 0)] * ITEMS)}))
    *listed, rest = caught.value.errors()
    assert [fault["field"] for fault in listed] == [f"x[{step}].n" for step in range(1000)]
    assert rest["input"] == ITEMS - 1000


def test_a_writer_caps_them_too():
    model = model_of(list[int])
    with pytest.raises(tr.EncodeError) as caught:
        tr.codec_for(model).pack(model.model_construct(x=["a"] * ITEMS))
    assert len(caught.value.errors()) == 1001
    assert caught.value.errors()[-1]["input"] == ITEMS - 1000


@pytest.mark.parametrize("as_json", [False, True])
def test_refusing_a_long_list_keeps_no_error_for_each_item(as_json):
    model = model_of(Annotated[list[AT_MOST_0], tr.AsJson()] if as_json else list[AT_MOST_0])
    items = [1] * 50_000
    tracemalloc.start()
    refusal(model, {"x": str(items) if as_json else items})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * len(items)


def test_unpack_has_a_readers_limit_on_what_a_record_expands_to():
    model = model_of(Annotated[tr.Array[np.int64], tr.Shape(None, None)])
    error = refusal(model, {"x/value": np.zeros(0, np.int64), "x/shape": [2**30, 0]})
    assert error.errors()[0]["type"] == "too_large"


def test_a_model_that_is_rebuilt_gets_a_new_codec(tmp_path):
    class Inner(BaseModel):
        x: int

    class Row(BaseModel):
        inner: Inner

    held, path = tr.codec_for(Row, overrides={}), tmp_path / "a"
    with tr.Writer(path, Row) as writer:
        writer.write(Row(inner=Inner(x=-1)))
    Inner.model_fields["x"].metadata.append(Ge(0))
    Inner.model_fields["y"] = FieldInfo.from_annotated_attribute(int, 0)
    Inner.model_rebuild(force=True)
    Row.model_rebuild(force=True)
    for schema in (Row, held):
        with pytest.raises(tr.DecodeError):
            list(tr.Reader(path, schema))
        with pytest.raises(tr.DecodeError):
            list(tr.Reader(path, schema).batches(2))
        codec = tr.codec_for(schema)
        assert codec.unpack(codec.pack(Row(inner=Inner(x=1, y=5)))).inner.y == 5
    assert tr.codec_for(Row) is tr.codec_for(Row)


def test_a_private_attribute_is_no_part_of_the_record(caplog):
    class Counts(BaseModel):
        values: list[int]
        _cache: object = PrivateAttr(None)

    codec, record = tr.codec_for(Counts), Counts(values=[1])
    payload = codec.pack(record)
    record._cache = threading.Lock()
    assert codec.pack(record) == payload
    assert not caplog.messages
