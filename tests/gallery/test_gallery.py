"""Each model of the gallery goes everywhere that a model can, unchanged or with its remedy."""

import dataclasses
import importlib
import io
import pkgutil
import warnings
from typing import Annotated, Any, NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st
from pydantic import NaiveDatetime, NameEmail, SecretStr, TypeAdapter

import typedrecord as tr
from tests.gallery import models
from tests.gallery.models import apis, finance, geo, medical, robots
from tests.testing.conftest import few_examples  # noqa: F401
from tests.types.test_user_types import check_everywhere
from typedrecord.testing import assert_equal, check_roundtrip

MODULES = [
    importlib.import_module(f"{models.__name__}.{found.name}")
    for found in pkgutil.iter_modules(models.__path__)
]
EXAMPLES = {model: records for module in MODULES for model, records in module.EXAMPLES.items()}


class Remedy(NamedTuple):
    complaint: str
    model: Any
    records: list | None = None
    strategies: dict | None = None


def overridden(model, complaint, overrides):
    return model, Remedy(complaint, tr.codec_for(model, overrides=overrides))


@dataclasses.dataclass
class LoanWithPercent:
    principal: int
    percent: float


CLEAR_TEXT = tr.Via(str, pack=SecretStr.get_secret_value, unpack=SecretStr)
POINTS = Annotated[tr.Array[np.float32], tr.Shape(None, 3)]
MODEST = st.integers(-(2**31), 2**31)
REMEDIES = dict(
    [
        overridden(medical.Insured, "stored in the clear", {SecretStr: CLEAR_TEXT}),
        overridden(robots.LidarScan, "1-D unless it has a Shape", {"points": POINTS}),
    ]
) | {
    finance.Loan: Remedy("make it a field", LoanWithPercent, [LoanWithPercent(250_000, 50.0)]),
    # Its examples work. `check_roundtrip` finds that the product of two int64s may not be one.
    finance.Position: Remedy(
        "value_cents.* out of range for int64",
        finance.Position,
        strategies={"shares": MODEST, "price_cents": MODEST},
    ),
}


def check_it_works(model, records, strategies=None):
    check_everywhere(model, records)
    with warnings.catch_warnings(action="error"):
        check_roundtrip(model, **strategies or {})


def remedied(model):
    remedy = REMEDIES.get(model, Remedy("", model))
    return remedy.model, remedy.records or EXAMPLES[model]


def named(model):
    return model.__name__


def pydantic_reads_its_own_name_email():
    """Pydantic 2.13 refuses the text that it writes for a name with a dot. The check finds that."""
    adapter = TypeAdapter(NameEmail)
    try:
        adapter.validate_json(adapter.dump_json(adapter.validate_python("a.b@example.org")))
    except ValueError:
        return False
    return True


def test_nine_in_ten_work_unchanged():
    assert len(EXAMPLES.keys() - REMEDIES.keys()) >= 0.9 * len(EXAMPLES) >= 54


@pytest.mark.exhaustive
@pytest.mark.usefixtures("few_examples")
@pytest.mark.parametrize("model", [one for one in EXAMPLES if one not in REMEDIES], ids=named)
def test_it_works_unchanged(model):
    if model is apis.Mail and not pydantic_reads_its_own_name_email():
        with pytest.raises(AssertionError, match="display name contains invalid characters"):
            check_it_works(model, EXAMPLES[model])
    else:
        check_it_works(model, EXAMPLES[model])


@pytest.mark.usefixtures("few_examples")
@pytest.mark.parametrize("model", REMEDIES, ids=named)
def test_it_is_refused_and_works_with_its_remedy(model):
    with pytest.raises((tr.TypedRecordError, AssertionError), match=REMEDIES[model].complaint):
        check_it_works(model, EXAMPLES[model])
    check_it_works(*remedied(model), REMEDIES[model].strategies)


@pytest.mark.parametrize("model", EXAMPLES, ids=named)
def test_it_goes_through_arrow_and_back(model):
    pyarrow = pytest.importorskip("pyarrow")
    from typedrecord import arrow

    is_naive = model is geo.WeatherDay  # Arrow refuses that in a plain `datetime`.
    model, records = remedied(model)
    model = tr.codec_for(model, overrides={"sunrise": NaiveDatetime}) if is_naive else model
    first, second = io.BytesIO(), io.BytesIO()
    with tr.Writer(first, model) as writer:
        writer.write_many(records)
    with tr.Writer(second, model) as writer:
        writer.write_batch(pyarrow.table(arrow.scan(io.BytesIO(first.getvalue()), model)))
    assert_equal(list(tr.Reader(io.BytesIO(second.getvalue()), model)), records)


@pytest.mark.slow
def test_tensorflow_parses_each_one(tf):
    from typedrecord.tensorflow import parser

    for model, records in map(remedied, EXAMPLES):
        parsed = parser(model, check=False)(
            [tr.codec_for(model).pack(record) for record in records]
        )
        assert {tensor.shape[0] for tensor in tf.nest.flatten(parsed)} == {len(records)}, model
