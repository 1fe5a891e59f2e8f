"""What a writer stores, but says that a reader will not get back."""

import pytest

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
