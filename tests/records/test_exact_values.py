"""Digits, zones and order survive every way of writing and reading.

Records are compared by `spelled`, which shares no code with the package's own equality.
"""

import dataclasses
from datetime import UTC, datetime, timedelta, timezone
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import typedrecord as tr
from tests.generated import KINDS, class_of
from tests.records.columns import batches_of
from typedrecord._records.resolve import model_codec
from typedrecord._wire import backend
from typedrecord._wire.examples import codec as wire

DOUBLES = st.floats(-3e38, 3e38) | st.sampled_from([0.1, 0.5, -0.0, 1e-60, np.inf, np.nan])
ZONES = [None, UTC, timezone(timedelta(minutes=-210)), ZoneInfo("Europe/Berlin")]
MOMENTS = st.builds(
    lambda moment, zone: moment.astimezone(zone) if zone else moment.replace(tzinfo=None),
    st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)),
    st.sampled_from(ZONES),
)
NAMES = st.sampled_from("zyxab")


@st.composite
def annotations(draw, depth, steps):
    """An annotation, and a strategy for its values."""
    forms = ["list", "optional", "dict", "class", "union", "json"] * (depth > 0)
    form = draw(st.sampled_from([*forms, "float", "datetime"]))
    if form in ("float", "datetime"):
        return (float, DOUBLES) if form == "float" else (datetime, MOMENTS)
    if form == "class":
        return draw(classes(depth - 1, steps))
    if form == "union":
        members = [draw(classes(depth - 1, False, tag)) for tag in "ab"]
        return tuple(one | other for one, other in zip(*members, strict=True))
    item, values = draw(annotations(0 if form == "json" else depth - 1, False))
    if form == "optional":
        return item | None, values | st.none()
    if form == "dict":
        return dict[str, item], st.dictionaries(NAMES, values, max_size=3)
    if form == "json":
        return dict[str, item] | bool, st.dictionaries(NAMES, values, max_size=3)
    is_stepped = steps and draw(st.booleans())
    annotation = Annotated[list[item], tr.Steps()] if is_stepped else list[item]
    return annotation, st.lists(values, max_size=3)


@st.composite
def classes(draw, depth, steps, tag=None):
    fields = {f"f{n}": draw(annotations(depth, steps)) for n in range(draw(st.integers(1, 2)))}
    fields |= {"kind": (Literal[tag], st.just(tag))} if tag else {}
    kind = "model" if tag else draw(st.sampled_from(KINDS))
    cls = class_of(kind, f"Record{tag or ''}", {name: (a, ...) for name, (a, _) in fields.items()})
    extras = st.dictionaries(NAMES, DOUBLES, max_size=2) if kind == "open model" else st.just({})
    values = st.tuples(*(strategy for _, strategy in fields.values()))
    return cls, st.builds(
        lambda own, more: cls(**dict(zip(fields, own, strict=True)), **more), values, extras
    )


@st.composite
def models_with_records(draw):
    model, records = draw(classes(2, True))
    return model, draw(st.lists(records, min_size=1, max_size=4))


def spelled(value):
    if isinstance(value, BaseModel):
        return spelled(dict(value))
    if dataclasses.is_dataclass(value):
        return spelled(vars(value))
    if isinstance(value, dict):
        return [(key, spelled(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [spelled(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(), getattr(value.tzinfo, "key", None)
    return repr(value)


@pytest.mark.parametrize("kernel", [backend.kernel, None], ids=["kernel", "python"])
@settings(max_examples=60)
@given(drawn=models_with_records())
def test_a_record_is_the_same_after_either_writer_and_either_reader(
    tmp_path_factory, kernel, drawn
):
    model, records = drawn
    first, second = (tmp_path_factory.getbasetemp() / f"exact-{n}.tfrecord" for n in (1, 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "kernel", kernel)
        assert bool(model_codec(model).wire.shortcut) == bool(kernel)
        with tr.Writer(first, model, fsync=False) as writer:
            writer.write_many(records)
        with tr.Writer(second, model, fsync=False) as writer:
            for batch in tr.Reader(first, model).batches(3):
                writer.write_batch(batch)
        for path in (first, second):
            assert spelled(list(tr.Reader(path, model))) == spelled(records)
        with tr.Dataset(second, model) as dataset:
            assert spelled(dataset[-1]) == spelled(records[-1])
    assert first.read_bytes() == second.read_bytes()


def floats_in(column):
    if isinstance(column, list):
        return [number for item in column for number in floats_in(item)]
    return [column] if isinstance(column, float) else []


@settings(max_examples=50)
@given(models_with_records())
def test_tensorflow_parses_each_float_to_its_nearest_float32(tf, drawn):
    model, records = drawn
    codec = model_codec(model)
    floats = [
        (column.path, codec.layout.slots[column.slots[0]])
        for column in codec.layout.columns
        if column.dtype == "float64"
    ]
    specs = {False: {}, True: {}}
    for _, slot in floats:
        specs[slot.steps][slot.key] = tf.io.VarLenFeature(tf.float32)
    for payload in map(codec.pack, records) if floats else ():
        (batch,), _ = batches_of(model, [payload])
        parsed = tf.io.parse_sequence_example([payload], specs[False], specs[True])
        for path, slot in floats:
            expected = np.float32(floats_in(batch[path].tolist()))
            found = parsed[slot.steps][slot.key].values.numpy()
            assert spelled(found.tolist()) == spelled(expected.tolist())
