import asyncio
import json
import pickle
import re
from datetime import date, datetime, timedelta
from functools import partial
from typing import Annotated

import numpy as np
import pytest
from pydantic import BaseModel, Field, create_model

import typedrecord as tr
from tests.payloads import model_of
from typedrecord import SchemaError, aio
from typedrecord._sets.schemas import may_hang

DAY = date(2024, 5, 1)
GRID = np.arange(6, dtype=np.uint16).reshape(2, 3)


def array(dtype, *shape, raw=False):
    shaped = Annotated[tr.Array[dtype], tr.Shape(*shape)]
    return Annotated[shaped, tr.Raw()] if raw else shaped


def written(folder, annotation, value, name="t"):
    model = model_of(annotation)
    with tr.ShardedWriter(folder / name, model, fsync=False) as writer:
        writer.write(model(x=value))
    return folder


def edit_manifest(folder, change):
    [path] = folder.glob("_*")
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def as_release_1_wrote_it(document):
    del document["schema_verified"]


async def _async_records(source, model, **options):
    return len([record async for record in aio.Reader(source, model, **options)])


async def _async_dataset(source, model, **options):
    async with aio.Dataset(source, model, **options) as dataset:
        return len(await dataset.get(slice(None)))


# Each gives the number of records that it read.
WAYS = {
    "records": lambda *given, **options: len(list(tr.Reader(*given, **options))),
    "batches": lambda *given, **options: sum(
        b.size for b in tr.Reader(*given, **options).batches(4)
    ),
    "Dataset": lambda *given, **options: len(list(tr.Dataset(*given, **options))),
    "aio": lambda *given, **options: asyncio.run(_async_records(*given, **options)),
    "aio.Dataset": lambda *given, **options: asyncio.run(_async_dataset(*given, **options)),
}
each_way = pytest.mark.parametrize("count", WAYS.values(), ids=WAYS)


class Label(BaseModel):
    name: str


ANOTHER_MEANING = {
    "date": (date, DAY, datetime, ["date", "datetime"]),
    "raw": (
        array(np.uint16, None, raw=True),
        GRID.ravel(),
        array(np.int32, None, raw=True),
        ["uint16", "int32"],
    ),
    "shape": (array(np.uint16, 2, 3), GRID, array(np.uint16, 3, 2), ["2, 3", "3, 2"]),
    "seconds": (int, 5, timedelta, ["int", "timedelta"]),
    "text": (str, "12345678", tr.Float64, ["str", "float64"]),
}
each_meaning = pytest.mark.parametrize(
    ("before", "value", "after", "names"), ANOTHER_MEANING.values(), ids=ANOTHER_MEANING
)


@each_way
@each_meaning
def test_another_meaning_is_refused_unless_asked_for(
    tmp_path, caplog, count, before, value, after, names
):
    written(tmp_path, before, value)
    with pytest.raises(SchemaError, match="check_schema=False") as caught:
        count(tmp_path, model_of(after))
    assert (caught.value.path, caught.value.field) == (str(tmp_path / "_t.manifest.json"), "x")
    assert re.search("written as .*{}.* read as .*{}".format(*names), str(caught.value), re.I)
    assert count(tmp_path, model_of(after), check_schema=False) == 1
    assert caplog.messages == []


@each_way
@each_meaning
def test_a_schema_that_is_not_verified_is_not_compared(
    tmp_path, caplog, count, before, value, after, names
):
    edit_manifest(written(tmp_path, before, value), as_release_1_wrote_it)
    assert count(tmp_path, model_of(after)) == 1
    assert caplog.messages == []


def png():
    pytest.importorskip("PIL")
    image = model_of(Annotated[tr.Array[np.uint8], tr.Image("png")])
    payload = tr.codec_for(image).pack(image(x=np.zeros((2, 2, 3), np.uint8)))
    return tr.codec_for(model_of(bytes)).unpack(payload).x


@each_way
def test_bytes_that_the_model_decodes_need_no_word(tmp_path, caplog, count):
    image = model_of(Annotated[tr.Array[np.uint8], tr.Image("png")])
    assert count(written(tmp_path, bytes, png()), image) == 1
    assert caplog.messages == []


@each_way
@pytest.mark.parametrize(
    ("before", "value", "after"),
    [(list[str], ["a"], model_of(list[Label], [])), (int | None, None, model_of(int, 5))],
    ids=["values lost", "None replaced"],
)
def test_a_default_in_place_of_what_was_stored_is_refused(tmp_path, count, before, value, after):
    with pytest.raises(SchemaError, match="check_schema=False") as caught:
        count(written(tmp_path, before, value), after)
    assert caught.value.field == "x"
    assert count(tmp_path, after, check_schema=False) == 1


@each_way
@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        (date, DAY, model_of(int)),
        (tr.Float64, 0.1, model_of(bytes)),
        (array(np.uint16, 2, 3), GRID, model_of(array(np.uint16, None))),
        (array(np.uint16, 2, 3), GRID, model_of(array(np.int64, 2, 3))),
        (int, 5, model_of(Annotated[int, Field(ge=3)])),
        (Label, Label(name="a"), create_model("Fewer", other=(int, 0))),
    ],
    ids=["wire's int", "wire's bytes", "flat", "wider", "tighter", "fewer"],
)
def test_a_change_that_keeps_the_meaning_is_silent(tmp_path, caplog, count, before, value, after):
    assert count(written(tmp_path, before, value), after) == 1
    assert caplog.messages == []


def test_a_tighter_constraint_is_left_to_each_record(tmp_path):
    reader = tr.Reader(written(tmp_path, int, 1), model_of(Annotated[int, Field(ge=3)]))
    with pytest.raises(tr.DecodeError):
        list(reader)


@pytest.mark.parametrize(
    "options", [{}, {"on_invalid": "skip", "on_corrupt": "skip"}, {"shard": (0, 2)}]
)
def test_every_set_is_checked_before_the_first_record_of_any(tmp_path, options):
    written(tmp_path, datetime, datetime.fromisoformat("2024-05-01T00:00Z"), "a")
    written(tmp_path, date, DAY, "b")
    for source in (tmp_path / "*", sorted(tmp_path.glob("[ab]-*"))):
        with pytest.raises(SchemaError, match=r"_b\.manifest"):
            tr.Reader(source, model_of(datetime), **options)
    assert len(list(tr.Reader(tmp_path / "a-*", model_of(datetime)))) == 1


class Moment(BaseModel):
    x: datetime


def test_a_set_that_is_replaced_between_passes_is_checked_again(tmp_path):
    moment = datetime.fromisoformat("2024-05-01T00:00Z")
    reader = tr.Reader(written(tmp_path, datetime, moment), Moment)
    copy = pickle.loads(pickle.dumps(reader))
    assert list(reader) == list(reader) == list(copy)
    written(tmp_path, date, DAY)
    for again in (reader, copy):
        with pytest.raises(SchemaError, match="written as date"):
            next(iter(again))


def test_only_a_model_is_verified_and_checked(tmp_path, caplog):
    document = json.loads((written(tmp_path, date, DAY) / "_t.manifest.json").read_text())
    assert document["schema_verified"] is True
    for schema in (bytes, dict, tr.infer(tmp_path)):
        assert len(list(tr.Reader(tmp_path, schema))) == 1
    assert caplog.messages == []


@each_way
@pytest.mark.parametrize(
    "change",
    [{"version": 99}, {"record": None}, {"record": {"type": "model", "name": "M", "fields": [3]}}],
    ids=["newer", "null", "damaged"],
)
def test_a_schema_that_cannot_be_read_does_not_lock_the_records_away(
    tmp_path, caplog, count, change
):
    edit_manifest(written(tmp_path, int, 5), lambda document: document["schema"].update(change))
    assert count(tmp_path, model_of(int)) == 1
    assert "cannot be held to the writer's" in caplog.text


HANGING = [
    *(r"^(?=a)(a+)+$", r"(?=a)(a|aa)+$", r"(?=a)(a|a)*b", r"(a*)*\1b", r"^(?=(a+)+$)"),
    *(r"^(?=a)a*a*a*a*a*a*b", "^(?=a)" + "a?" * 40 + "a" * 40, r"^(?=a)(?:a{1,9}){1,30}$"),
]
HARMLESS = [
    *(r"(a+)+$", r"^(?!admin)\w+$", r"^(?=.*\d)(?=.*[a-z])(?=.*[A-Z]).{8,}$", r"^(\w)\1$", "("),
    *(r"(?<!\d)\d{3}-\d{4}(?!\d)", r"^(?!-)[a-z0-9-]{1,63}(?<!-)$", r"^(?!\.)[\w.]+@[\w.]+$"),
]


def test_patterns_that_backtrack_without_end_are_told_from_others():
    assert [pattern for pattern in HANGING + HARMLESS if may_hang(pattern)] == HANGING


@pytest.mark.parametrize("has_default", [False, True])
def test_a_pattern_in_a_manifest_cannot_hang_a_reader(tmp_path, caplog, has_default):
    text, model = "a" * 60 + "!", model_of(Annotated[str, Field(pattern="a", max_length=99)])

    def make_it_hang(document):
        [field] = document["schema"]["record"]["fields"]
        field["value"]["constraints"]["pattern"] = HANGING[0]
        field |= {"default": text} if has_default else {}

    edit_manifest(
        written(tmp_path, model.model_fields["x"].rebuild_annotation(), text), make_it_hang
    )
    assert [record.x for record in tr.Reader(tmp_path, model)] == [text]
    assert caplog.messages == []
    schema = tr.infer(tmp_path)
    assert "leaves out the manifest's pattern" in caplog.text
    assert [record.x for record in tr.Reader(tmp_path, schema)] == [text]
    assert "max_length" in schema.to_json()


def test_a_harmless_pattern_for_pythons_engine_is_inferred(tmp_path):
    annotation = Annotated[str, Field(pattern=re.compile(HARMLESS[1]))]
    assert tr.infer(written(tmp_path, annotation, "me")) == tr.schema_of(model_of(annotation))


def _arrow_rows(source, model, **options):
    pytest.importorskip("pyarrow")
    from typedrecord import arrow

    return arrow.to_table(source, model, **options).num_rows


def _torch_records(source, model, **options):
    pytest.importorskip("torch")
    from typedrecord.torch import RecordDataset

    return sum(1 for _ in RecordDataset(source, model, **options))


def _beam_files(source, model, **options):
    pytest.importorskip("apache_beam")
    from typedrecord.beam import ReadRecords

    transform = ReadRecords(source, model, **options)
    return len(transform._reader.find(transform._patterns))


@pytest.mark.slow
@pytest.mark.parametrize(
    "count",
    [
        _arrow_rows,
        _torch_records,
        partial(_torch_records, global_shuffle=True, seed=0),
        _beam_files,
    ],
    ids=["arrow", "torch", "global shuffle", "beam"],
)
def test_the_adapters_check_the_schema_too(tmp_path, count):
    written(tmp_path, date, DAY)
    with pytest.raises(SchemaError, match="written as date"):
        count(tmp_path, Moment)
    assert count(tmp_path, Moment, check_schema=False) == 1
