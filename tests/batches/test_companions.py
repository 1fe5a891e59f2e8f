"""Batches hold doubles, zones and extra fields, and write them back as records do."""

import datetime as dt
import io
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, NaiveDatetime

import typedrecord as tr
from tests.records.columns import batches_of, pack_batch
from tests.types.test_companions import (
    BERLIN,
    COUNT,
    IN_BERLIN,
    IN_UTC,
    NAIVE,
    NESTED,
    ROUNDED,
    SHIFTED,
    STALE,
    TAKEN,
    Open,
    Other,
    beside,
    edited_steps,
    holding,
    payload_of,
)


def batch_of(*records):
    codec = tr.codec_for(type(records[0]))
    (batch,), errors = batches_of(codec, [*map(codec.pack, records)])
    assert not errors
    return batch


def written(model, columns):
    codec = tr.codec_for(model)
    return [*map(codec.unpack, pack_batch(codec, columns))]


@pytest.mark.parametrize("record", NESTED)
def test_a_batch_is_written_back_as_its_records_were(record):
    codec, batch = tr.codec_for(type(record)), batch_of(record, record)
    columns = {path: batch[path][::-1] for path in batch}
    assert pack_batch(codec, batch) == pack_batch(codec, columns) == [codec.pack(record)] * 2


class Reading(BaseModel, extra="allow"):
    level: float
    when: dt.datetime | None = None
    parts: list[Open] = []


READINGS = [
    Reading(level=0.5, when=IN_UTC, parts=[Open()]),
    Reading(level=0.3, when=IN_BERLIN, note="a"),
    Reading(level=1e-60, parts=[Open(), Open(b=1)]),
    Reading(level=2, when=SHIFTED),
]


def test_the_columns_are_doubles_instants_and_text():
    batch = batch_of(*READINGS)
    assert list(batch) == ["level", "when", "when:zone", "parts.n", ":extra", "parts:extra"]
    assert batch["level"].tolist() == [0.5, 0.3, 1e-60, 2]
    assert batch["when"][1] == np.datetime64(NAIVE) - np.timedelta64(2, "h")
    assert batch["when:zone"].tolist() == ["+00:00", "+02:00[Europe/Berlin]", None, "-03:30"]
    assert batch[":extra"].tolist() == ["{}", '{"note":"a"}', "{}", "{}"]
    assert batch["parts:extra"].tolist() == [["{}"], [], ["{}", '{"b":1}'], []]
    assert list(batch_of(READINGS[0])) == list(batch)
    assert repr(written(Reading, batch)) == repr(READINGS)


def test_a_field_with_a_validator_has_the_same_columns():
    same = AfterValidator(lambda value: value)

    class Checked(Reading):
        when: Annotated[dt.datetime | None, same] = None
        parts: Annotated[list[Open], same] = []

    records = [Checked(**dict(record)) for record in READINGS]
    for count in (1, 4):
        batch, expected = batch_of(*records[:count]), batch_of(*READINGS[:count])
        assert [(k, v.tolist()) for k, v in batch.items()] == [
            (k, v.tolist()) for k, v in expected.items()
        ]
        assert repr(written(Checked, batch)) == repr(records[:count])


@pytest.mark.parametrize(("annotation", "features", "expected"), STALE)
def test_a_companion_that_does_not_fit_is_ignored_as_in_a_record(annotation, features, expected):
    model = holding(annotation, extra="forbid")
    (batch,), errors = batches_of(model, [payload_of(features)])
    assert not errors
    assert repr(written(model, batch)[0].x) == repr(expected)


def test_one_edited_step_spoils_the_companion_of_all():
    (batch,), _ = batches_of(*edited_steps())
    assert batch["x"].tolist() == [[ROUNDED[0], 2.0], ROUNDED[:1]]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (dt.datetime, IN_BERLIN),
        (dt.datetime, NAIVE),
        (tuple[dt.datetime, dt.datetime], (IN_UTC, SHIFTED)),
        (set[dt.datetime], {IN_BERLIN, NAIVE, IN_UTC, SHIFTED}),
        (dict[str, float], {"b": 0.1, "a": 0.2}),
    ],
)
def test_objects_and_defaults_are_written_as_in_a_record(annotation, value):
    codec = tr.codec_for(model := holding(annotation, value))
    assert pack_batch(codec, {"x": [value]}) == [codec.pack(model())]
    codec = tr.codec_for(outer := holding(model))
    assert pack_batch(codec, {"x": [{}]}) == [codec.pack(outer(x=model()))]


class Loose(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, int]
    kind: Literal["loose"] = "loose"


INSTANT = np.array([COUNT], "datetime64[us]")
LAST = np.array([dt.datetime.max], "datetime64[us]")


@pytest.mark.parametrize(
    ("annotation", "columns"),
    [
        (float, {"x": np.array([1e39])}),
        (Annotated[float, Field(le=0.3)], {"x": [0.3 + 1e-12]}),
        (dict[str, int], {"x.keys": [["b", "a", "b"]], "x.values": [[1, 2, 3]]}),
        (dt.datetime, {"x": INSTANT, "x:zone": ["Europe/Berlin"]}),
        (dt.datetime, {"x": [IN_BERLIN], "x:zone": ["+05:00"]}),
        (dt.datetime, {"x": LAST, "x:zone": ["+05:00"]}),
        (dt.datetime | None, {"x:zone": [""]}),
        (AwareDatetime, {"x": INSTANT, "x:zone": [""]}),
        (Annotated[dt.datetime, Field(le=NAIVE)], {"x": INSTANT, "x:zone": ["+01:00"]}),
        (Open, {"x:extra": ["[1]"]}),
        (Open, {"x:extra": ['{"n":1}']}),
        (Loose, {"x:extra": ['{"a":"many"}']}),
        (Loose | Other, {"x.kind": ["other"], "x:extra": ['{"a":1}']}),
    ],
)
def test_what_would_not_come_back_is_refused(annotation, columns):
    with pytest.raises(tr.EncodeError):
        pack_batch(tr.codec_for(holding(annotation)), columns)


def test_a_batch_refuses_the_times_that_a_record_does():
    naive = payload_of({"x": COUNT, "x/_zone": ""})
    ahead = payload_of({"x": COUNT, "x/_zone": "+01:00"})
    assert batches_of(holding(AwareDatetime), [naive, ahead])[1][0][0] == 0
    assert batches_of(holding(dt.datetime, Field(le=NAIVE)), [naive, ahead])[1][0][0] == 1


@pytest.mark.parametrize(("annotation", "key", "plain", "special"), TAKEN)
def test_a_value_whose_companion_has_no_key_is_refused(annotation, key, plain, special):
    model = holding(annotation)
    batch = batch_of(model(x=plain), model(x=special))
    with pytest.raises(tr.EncodeError, match=key) as caught:
        written(beside(annotation, key, b""), batch)
    assert caught.value.record == 1


def file_of(*records):
    data = io.BytesIO()
    with tr.Writer(data, type(records[0])) as writer:
        writer.write_many(records)
    return io.BytesIO(data.getvalue())


def test_arrow_has_doubles_instants_and_extra_fields():
    arrow = pytest.importorskip("typedrecord.arrow")
    table = arrow.to_table(file_of(*READINGS), Reading)
    assert table.schema == arrow.arrow_schema(Reading)
    assert table.column_names == ["level", "when", "parts", "_extra"]
    assert str(table["when"].type) == "timestamp[us, tz=UTC]"
    assert table["parts"][2].as_py() == [{"n": 0, "_extra": "{}"}, {"n": 0, "_extra": '{"b":1}'}]
    assert written(Reading, table) == written(Reading, table.to_pydict()) == READINGS


def test_arrow_refuses_a_naive_time_until_the_field_is_declared_so(tmp_path):
    arrow = pytest.importorskip("typedrecord.arrow")
    with tr.ShardedWriter(tmp_path / "a", model := holding(dt.datetime), max_records=1) as writer:
        writer.write(model(x=NAIVE))
    with pytest.raises(tr.EncodeError, match="NaiveDatetime") as caught:
        arrow.to_table(tmp_path / "a*", model)
    assert caught.value.field == "x"
    table = arrow.to_table(tmp_path / "a*", holding(NaiveDatetime), check_schema=False)
    assert table["x"].to_pylist() == [NAIVE]


def test_an_arrow_column_in_a_zone_keeps_it():
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"x": pa.array([IN_BERLIN], pa.timestamp("ns", "Europe/Berlin"))})
    assert written(holding(dt.datetime), table)[0].x.tzinfo is BERLIN


@pytest.mark.slow
def test_tensors_are_float32_and_have_no_text_columns(tf, tmp_path):
    pytest.importorskip("torch")
    from typedrecord.tensorflow import feature_spec, parser
    from typedrecord.torch import RecordDataset, collate

    (tmp_path / "a").write_bytes(file_of(*READINGS).getvalue())
    (batch,) = RecordDataset(tmp_path / "a", Reading, batch_size=4)
    parsed = parser(Reading)(list(tr.Reader(tmp_path / "a", bytes)))
    assert set(feature_spec(Reading)) == {"level", "when", "parts/n"}
    for tensors in (batch, collate(READINGS), parsed):
        assert not [name for name in tensors if ":zone" in name or ":extra" in name]
        assert tensors["level"].numpy().tobytes() == np.float32([0.5, 0.3, 0, 2]).tobytes()
