"""What a writer stores, but says that a reader will not get back."""

import threading
from typing import Annotated

import pytest
from pydantic import BaseModel, PrivateAttr

import typedrecord as tr
from tests.payloads import model_of


@pytest.mark.parametrize(
    ("annotation", "value", "said"),
    [
        (float, 1e-200, "1e-200 is stored as 0.0"),
        (list[float], [1.0, -1e-50], "-1e-50 is stored as -0.0"),
        (dict[float, int], {0.1: 1}, "0.1 is stored as 0.10000000149"),
        (set[float], {0.1}, "0.1 is stored as 0.10000000149"),
    ],
)
def test_a_float_that_vanishes_or_is_no_longer_found_warns_once(annotation, value, said, caplog):
    model = model_of(annotation)
    assert tr.codec_for(model).pack(model(x=value)) == tr.codec_for(model).pack(model(x=value))
    (message,) = caplog.messages
    assert said in message
    assert "Declare Float64" in message


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(float, 0.1), (float, 0.0), (dict[float, float], {0.5: 0.1}), (set[float], {float("nan")})],
)
def test_ordinary_rounding_does_not(annotation, value, caplog):
    model = model_of(annotation, value)
    tr.codec_for(model).pack(model())
    assert not caplog.messages


@pytest.mark.parametrize("marker", ["in columns", tr.AsJson()])
def test_a_private_attribute_warns_once_if_it_would_read_back_otherwise(marker, caplog):
    class Counts(BaseModel):
        values: list[int]
        _total: int = PrivateAttr(0)
        _source: str = PrivateAttr("")

        def model_post_init(self, context):
            self._total = sum(self.values)

    model = model_of(Annotated[dict[str, Counts], marker])
    codec, record = tr.codec_for(model), model(x={"a": Counts(values=[1])})
    payload = codec.pack(record)
    assert not caplog.messages
    record.x["a"]._source = "camera"
    assert codec.pack(record) == codec.pack(record) == payload
    record.x["a"]._total = threading.Lock()
    codec.pack(record)
    assert [text.partition(" is private")[0] for text in caplog.messages] == [
        "Counts._source",
        "Counts._total",
    ]
