import io
import math
import pickle
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

import numpy as np
import pytest
from hypothesis import assume, given, settings
from pydantic import BaseModel, Field, create_model

import typedrecord as tr
from tests.adapters.samples import SAMPLES, Row, Sample, write
from tests.generated import models_with_records
from tests.records.columns import pack_batch, payloads_in_utc
from typedrecord._records.resolve import model_codec
from typedrecord._schema import nodes
from typedrecord._types.elements import ELEMENTS
from typedrecord.testing import assert_equal

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
duckdb = pytest.importorskip("duckdb")

from typedrecord._batches import arrow_arrays, from_arrow  # noqa: E402
from typedrecord.arrow import arrow_schema, scan, to_table  # noqa: E402


def stored(model, records):
    return io.BytesIO(write(io.BytesIO(), model, records).getvalue())


def written_back(model, columns):
    file = io.BytesIO()
    with tr.Writer(file, model) as writer:
        writer.write_batch(columns)
    return list(tr.Reader(io.BytesIO(file.getvalue()), model))


def assert_same_value(node, plain, found):
    """Walks the tree of nodes, which the adapter does not use, beside Arrow's Python values."""
    match node:
        case nodes.Maybe():
            assert (found is None) == (plain is None)
            if plain is not None:
                assert_same_value(node.item, plain, found)
        case nodes.Union():
            own = {name.split(".")[-1]: v for name, v in found.items() if v is not None}
            extra = {"_extra": own.pop("_extra", "{}")}
            assert own.keys() <= plain.keys()
            assert_same_value(
                node.member_for(plain[node.tag]), plain, dict.fromkeys(plain) | own | extra
            )
        case nodes.Struct():
            assert found.keys() - {"_extra"} == plain.keys() - {"_extra"}
            assert found.get("_extra", "{}") == plain.get("_extra", "{}")
            for field in node.fields:
                assert_same_value(field.type, plain[field.name], found[field.name])
        case nodes.Many() | nodes.Fixed():
            if getattr(node, "container", None) == "dict":
                found = [{"keys": key, "values": value} for key, value in found]
            for item, found_item in zip(plain, found, strict=True):
                assert_same_value(node.item, item, found_item)
        case nodes.Tensor():
            assert_equal(as_python(found), plain.tolist())
        case nodes.Scalar():
            element = ELEMENTS[node.element]
            assert_equal(found, element.load(int(plain)) if element.span else plain)


def as_python(found):
    if isinstance(found, list):
        return list(map(as_python, found))
    return complex(found["real"], found["imag"]) if isinstance(found, dict) else found


@settings(max_examples=80)
@given(models_with_records())
def test_tables_of_generated_models_agree_with_the_reader_and_write_back(drawn):
    model, records = drawn
    codec, source = model_codec(model), stored(model, records)
    read = list(tr.Reader(io.BytesIO(source.getvalue()), model))
    try:
        table = to_table(source, model)
    except tr.EncodeError as error:
        assume("an empty Arrow list" not in str(error) and "a time is naive" not in str(error))
        raise
    table.validate(full=True)
    assert table.schema == arrow_schema(model)
    for record, row in zip(read, table.to_pylist(), strict=True):
        assert_same_value(codec.root, codec.binding.lower(record), row)
    expected = payloads_in_utc(codec, [*map(codec.pack, read)])
    assert pack_batch(codec, table) == expected
    again = written_back(model, through_parquet(table))
    assert_equal(again, [*map(codec.unpack, expected)])


def test_the_schema_has_real_arrow_types():
    schema = arrow_schema(Sample)
    assert schema.names == list(Sample.model_fields)
    assert [field.name for field in schema if field.nullable] == ["caption", "weight"]
    assert schema.field("taken").type == pa.timestamp("us", "UTC")
    assert schema.field("pixels").type == pa.list_(pa.list_(pa.uint8(), 3), 2)
    assert schema.field("spans").type == pa.list_(pa.list_(pa.int64()))
    assert schema.field("counts").type == pa.map_(pa.string(), pa.int64())
    box = [("xmin", pa.float32(), False), ("label", pa.string(), False), ("score", pa.float32())]
    assert schema.field("boxes").type == pa.list_(pa.struct([pa.field(*field) for field in box]))


@pytest.fixture
def table():
    return to_table(stored(Sample, SAMPLES), Sample)


def test_a_batch_gives_the_same_table_even_after_pickling(table):
    (batch,) = tr.Reader(stored(Sample, SAMPLES), Sample).batches(2)
    assert to_table(batch).equals(table)
    assert to_table(pickle.loads(pickle.dumps(batch))).equals(table)


def test_duckdb_pandas_and_polars_query_a_table(table):
    query = "select id, len(boxes), boxes[1].label, counts['y'], caption is null from samples"
    rows = duckdb.connect().register("samples", table).sql(query).fetchall()
    assert rows == [(1, 2, "a", 2, False), (2, 0, None, None, True)]
    assert table.to_pandas()["taken"][0] == datetime(2020, 1, 2, tzinfo=UTC)
    assert pl.from_arrow(table)["tokens"].list.sum().to_list() == [18, 8]


def through_parquet(table):
    file = io.BytesIO()
    pq.write_table(table, file)
    return pq.ParquetFile(file).read()


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.to_batches()[0],
        lambda table: pa.concat_tables([table.slice(0, 1), table.slice(1)]),
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas().set_index("id"),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: pl.from_arrow(table),
        lambda table: pl.from_arrow(table).to_dict(),
        lambda table: duckdb.connect().from_arrow(table).to_arrow_table(),
        through_parquet,
    ],
)
def test_a_table_writes_back_by_way_of_other_libraries(table, convert):
    assert_equal(written_back(Sample, convert(table)), SAMPLES)


def test_an_optional_array_of_fixed_shape_survives_parquet():
    model = create_model("Grid", x=Annotated[tr.Array[np.int8], tr.Shape(2, 2)] | None)
    records = [model(x=None), model(x=np.eye(2, dtype=np.int8))]
    table = through_parquet(to_table(stored(model, records), model))
    assert_equal(written_back(model, table), records)


def test_complex_arrays_write_back_from_pandas():
    model = create_model("Signal", x=tr.Array[np.complex64])
    records = [model(x=np.array([1 + 2j], np.complex64))]
    frame = to_table(stored(model, records), model).to_pandas()
    assert_equal(written_back(model, frame), records)


def test_arrows_tensor_type_is_written_as_an_array():
    model = create_model("Grid", x=Annotated[tr.Array[np.int32], tr.Shape(2, 2)])
    grids = np.arange(8, dtype=np.int32).reshape(2, 2, 2)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(grids)})
    assert_equal([record.x for record in written_back(model, table)], list(grids))


def test_arrows_tensor_type_keeps_its_shape_beside_nulls():
    model = create_model("Grid", x=Annotated[tr.Array[np.int8], tr.Shape(2, 2)] | None)
    kind = pa.fixed_shape_tensor(pa.int8(), (2, 2), permutation=(1, 0))
    cells = pa.array([None, [0, 1, 2, 3]], kind.storage_type)
    table = pa.table({"x": pa.ExtensionArray.from_storage(kind, cells)})
    assert_equal(written_back(model, table), [model(x=None), model(x=[[0, 2], [1, 3]])])


class Clock(BaseModel):
    at: time


NANOS = pa.time64("ns")


@pytest.mark.parametrize(
    ("annotation", "column", "cause"),
    [
        (time, pa.array([1000, 1001], NANOS), "lose data"),
        (time, pa.array([1000, 1001], NANOS).dictionary_encode(), "lose data"),
        (list[time], pa.array([[1000], [1001]], pa.list_(NANOS)), "lose data"),
        (Clock, pa.array([(1000,), (1001,)], pa.struct({"at": NANOS})), "lose data"),
        (dict[int, time], pa.array([{1: 0}, {1: 1}], pa.map_(pa.int8(), NANOS)), "lose data"),
        (time, pa.array([0, 86_401], pa.time32("s")), "range"),
        (date, pa.array([0, 1]).view(pa.date64()), "whole number of days"),
        (date, pa.array([0, 2**30], pa.date32()), "beyond Python's range"),
        (datetime, pa.array([0, 2**62], pa.timestamp("us", "UTC")), "beyond Python's range"),
        (timedelta, pa.array([(0, 1, 0), (1, 0, 0)], pa.month_day_nano_interval()), "not a fixed"),
        (str, pa.array([b"a", b"\xff"]).view(pa.string()), "utf-8"),
    ],
)
def test_an_arrow_value_that_python_cannot_hold_is_refused_by_row(annotation, column, cause):
    model, table = create_model("Model", x=annotation), pa.table({"x": column})
    with pytest.raises(tr.EncodeError, match=cause) as caught:
        written_back(model, table)
    assert (caught.value.record, caught.value.field.partition(".")[0]) == (1, "x")
    assert len(written_back(model, table.slice(0, 1))) == 1


def test_a_time_in_an_unknown_zone_is_refused():
    column = pa.array([0], pa.timestamp("s", "Mars/Base"))
    with pytest.raises(tr.EncodeError):
        written_back(create_model("Model", x=datetime), {"x": column})


@pytest.mark.parametrize(
    "notes",
    [
        pa.nulls(3),
        pa.RunEndEncodedArray.from_arrays([3], pa.nulls(1, pa.string())),
        pa.UnionArray.from_sparse(pa.array([0] * 3, pa.int8()), [pa.nulls(3, pa.string())]),
    ],
)
def test_a_struct_with_gaps_may_have_a_field_whose_type_has_no_mask(notes):
    user = create_model("User", id=int, note=(str | None, "default"))
    model, gaps = create_model("Model", x=user | None), pa.array([False, True, False])
    users = pa.StructArray.from_arrays([pa.array([1, 2, 3]), notes], ["id", "note"], mask=gaps)
    expected = [model(x=None), model(x=user(id=3, note=None))]
    assert written_back(model, {"x": users[1:]}) == expected


@pytest.mark.parametrize("read", [scan, to_table])
def test_an_unknown_option_names_the_function(read):
    with pytest.raises(TypeError, match=rf"^{read.__name__}\(\) .* argument 'level'"):
        read("none", Sample, level=1)


@pytest.mark.parametrize(
    "convert",
    [pa.Table.to_pandas, lambda table: duckdb.connect().from_arrow(table).to_arrow_table()],
)
def test_durations_and_their_gaps_write_back(convert):
    steps = Annotated[list[timedelta | None], tr.Steps()]
    model = create_model("Laps", laps=steps, best=dict[str, timedelta])
    records = [model(laps=[None, timedelta(2, 0, 1)], best={"a": timedelta(microseconds=-1)})]
    assert written_back(model, convert(to_table(stored(model, records), model))) == records


def test_polars_types_that_arrow_lacks_keep_their_values():
    model = create_model("Model", raw=bytes, wide=int)
    columns = {"raw": pl.Series([b"abc"], dtype=pl.Object), "wide": pl.Series([7], dtype=pl.Int128)}
    assert written_back(model, pl.DataFrame(columns)) == [model(raw=b"abc", wide=7)]


def test_a_column_may_be_a_tensor_of_a_dtype_that_numpy_lacks():
    torch = pytest.importorskip("torch")
    column = torch.tensor([1.5], dtype=torch.bfloat16, requires_grad=True)
    assert written_back(Gaps, {"always": column}) == [Gaps(always=1.5)]


def test_rows_with_no_columns_are_not_dropped_silently():
    with pytest.raises(tr.EncodeError, match="2 rows and no columns"):
        written_back(Gaps, pd.DataFrame(index=[0, 1]))


class Gaps(BaseModel):
    count: int | None = None
    maybe: float | None = None
    always: float = 0.0


def test_nan_in_pandas_is_none_where_the_field_is_optional():
    frame = pd.DataFrame({"count": [1, None], "maybe": [0.5, None], "always": [1, math.nan]})
    expected = [Gaps(count=1, maybe=0.5, always=1), Gaps(always=math.nan)]
    assert_equal(written_back(Gaps, frame), expected)


def test_nan_in_arrow_stays_nan():
    table = pa.table({"maybe": [math.nan, None]})
    assert_equal(written_back(Gaps, table), [Gaps(maybe=math.nan), Gaps()])


def test_an_integer_that_pandas_has_rounded_is_refused():
    with pytest.raises(tr.EncodeError, match="may have lost digits") as caught:
        written_back(Gaps, pd.DataFrame({"count": [None, 2**60 + 1]}))
    assert (caught.value.record, caught.value.field) == (1, "count")
    exact = pd.DataFrame({"count": pd.array([None, 2**60 + 1], "Int64")})
    assert [record.count for record in written_back(Gaps, exact)] == [None, 2**60 + 1]


@pytest.mark.parametrize("take", [lambda series: series.array, pd.Index])
@pytest.mark.parametrize("dtypes", [("Int64", "Float64"), ("int64[pyarrow]", "float64[pyarrow]")])
def test_what_is_behind_a_nullable_series_keeps_its_digits_and_gaps(take, dtypes):
    count, maybe = pd.Series([2**60 + 1, None], None, dtypes[0]), pd.Series([0.5, None])
    columns = {"count": take(count), "maybe": take(maybe.astype(dtypes[1]))}
    assert written_back(Gaps, columns) == [Gaps(count=2**60 + 1, maybe=0.5), Gaps()]


def test_a_model_that_pandas_fills_with_nan_is_none():
    place = create_model("Place", x=float, y=float)
    model = create_model("Trip", id=int, end=(place | None, None))
    rows = [{"id": 1, "end": {"x": 1.0, "y": math.nan}}, {"id": 2}]
    assert_equal(written_back(model, pd.json_normalize(rows)), [model(**row) for row in rows])


def test_series_whose_rows_are_in_different_orders_are_not_joined_by_position():
    frame = pd.DataFrame({"count": [5, 6], "maybe": [0.5, 1]})
    columns = {"count": frame["count"], "maybe": frame["maybe"][::-1]}
    with pytest.raises(tr.EncodeError, match="different orders"):
        written_back(Gaps, columns)
    assert [row.maybe for row in written_back(Gaps, pd.DataFrame(columns))] == [0.5, 1]


def test_series_of_other_rows_are_joined_by_position_only_if_one_has_no_labels():
    count = pd.Series([5, 6], [0, 2])
    with pytest.raises(tr.EncodeError, match="other rows"):
        written_back(Gaps, {"count": count, "maybe": pd.Series([0.5, 1], [0, 3])})
    rows = written_back(Gaps, {"count": count, "maybe": pd.Series([0.5, 1])})
    assert rows == [Gaps(count=5, maybe=0.5), Gaps(count=6, maybe=1)]


def test_an_index_that_arrow_keeps_only_as_a_range_is_not_lost_silently():
    frame = pd.DataFrame({"maybe": [0.5, 1]}, pd.RangeIndex(5, 7, name="count"))
    assert [row.count for row in written_back(Gaps, frame)] == [5, 6]
    with pytest.raises(tr.EncodeError, match=r"reset_index\(\)") as caught:
        written_back(Gaps, pa.Table.from_pandas(frame))
    assert caught.value.field == "count"


@pytest.mark.parametrize("labels", [[5, 6], [5, 3, 9]], ids=["range", "column"])
def test_a_named_index_that_is_no_field_is_refused(labels):
    index = pd.RangeIndex(5, 7, name="key") if len(labels) == 2 else pd.Index(labels, name="key")
    frame = pd.DataFrame({"id": labels}, index)
    for columns in (frame, pa.Table.from_pandas(frame)):
        with pytest.raises(tr.EncodeError, match=r"'key'.* would be lost"):
            written_back(Row, columns)
    assert [row.id for row in written_back(Row, frame.reset_index(drop=True))] == labels
    if len(labels) == 2:
        table = pa.Table.from_pandas(frame).replace_schema_metadata()
        assert [row.id for row in written_back(Row, table)] == labels


@pytest.mark.parametrize("most_bytes", [1, 40, 1 << 20])
@pytest.mark.parametrize(
    "holder", [pa.table, dict, lambda c: pa.table(c).to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_columns_may_be_chunked_in_any_way(monkeypatch, most_bytes, holder):
    monkeypatch.setattr(from_arrow, "_MOST_BYTES_JOINED", most_bytes)
    monkeypatch.setattr(from_arrow, "_PIECE_ROWS", 5)
    model = create_model("Model", a=list[str] | None, b=Annotated[str, Field(max_length=1)])
    lists, texts = [["a"], None, [], ["b", "c"]] * 2, list("abcdefgh")

    def columns(texts):
        a = [pa.array(lists).slice(*part) for part in [(0, 3), (3, 0), (3, 1), (4, 4)]]
        b = [pa.array(texts[start : start + 2]).dictionary_encode() for start in range(0, 8, 2)]
        return holder({"a": pa.chunked_array(a), "b": pa.chunked_array(b)})

    expected = [model(a=a, b=b) for a, b in zip(lists, texts, strict=True)]
    assert written_back(model, columns(texts)) == expected
    with pytest.raises(tr.EncodeError) as caught:
        written_back(model, columns([*texts[:6], "too long", "h"]))
    assert (caught.value.record, caught.value.field) == (6, "b")


def hidden_under_nulls():
    offsets, items = pa.array([0, 1, 3, 4], pa.int32()), pa.array([1, None, 9, 2])
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array([False, True, False]))


@pytest.mark.parametrize(
    ("annotation", "array"),
    [
        (bool, pa.array([True, None, False] * 4)),
        (float, pa.array(np.float16([0.5, 1, 2]))),
        (str, pa.array(["a" * 20, None, ""], pa.string_view())),
        (bytes, pa.array([b"a\0", None, b"\0\0"], pa.binary(2))),
        (int, pa.RunEndEncodedArray.from_arrays([2, 3, 5], [7, None, 8])),
        (str, pa.DictionaryArray.from_arrays([0, 1, None, 0], ["a", None])),
        (list[int], hidden_under_nulls()),
        (list[int], pa.ListViewArray.from_arrays([2, 0, 1], [1, 3, 0], [1, 2, 3])),
        (list[int], pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2))),
        (list[str | None], pa.array([["a"], None, [None, ""]], pa.large_list(pa.string_view()))),
        (list[int | None], pa.array([[], [None], None])),
    ],
)
def test_each_layout_of_arrow_gives_its_own_values(annotation, array):
    model = create_model("Model", x=annotation | None)
    for rows in (array, array.slice(1), array.slice(1, 0)):
        assert [record.x for record in written_back(model, {"x": rows})] == rows.to_pylist()


@pytest.mark.parametrize("make", [pa.array, pl.Series, lambda v: pd.array(v, "Float64")])
def test_a_null_inside_a_column_never_becomes_nan(make):
    with pytest.raises(tr.EncodeError, match="nulls"):
        written_back(create_model("Model", x=tr.Array[np.float32]), {"x": [make([1.0, None])]})
    assert tr.Ragged(make([1.0, None]), [0, 2]).tolist() == [[1.0, None]]


def test_a_frame_is_no_column():
    with pytest.raises(tr.EncodeError, match="a whole DataFrame"):
        written_back(Row, {"id": pd.DataFrame({"a": [2**60 + 1], "b": [0.5]})})


def test_gaps_inside_lists_and_structs_are_treated_alike():
    model = create_model("Nested", rows=list[Gaps], x=Annotated[list[float | None], tr.Steps()])

    def frame(count):
        record = model(rows=[Gaps(count=count), Gaps()], x=[0.5, None])
        return record, to_table(stored(model, [record]), model).to_pandas()

    record, small = frame(3)
    assert written_back(model, small) == [record]
    with pytest.raises(tr.EncodeError, match=r"rows\.count\n.*may have lost digits"):
        written_back(model, frame(2**60 + 1)[1])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [({"id": [1, None]}, "got None"), ({"id": [1], "other": [2]}, "would be lost")],
)
def test_a_table_that_does_not_fit_is_refused(columns, cause):
    with pytest.raises(tr.EncodeError, match=cause):
        written_back(Row, pa.table(columns))


def test_the_unnamed_index_of_a_filtered_frame_is_not_a_column():
    frame = pd.DataFrame({"id": [5, 6, 7, 8]}).iloc[[3, 0, 1]]
    assert [row.id for row in written_back(Row, pa.Table.from_pandas(frame))] == [8, 5, 6]


def test_an_empty_file_gives_an_empty_table_with_the_schema():
    table = to_table(stored(Sample, []), Sample)
    assert (table.num_rows, table.schema) == (0, arrow_schema(Sample))


def test_a_column_too_long_for_one_arrow_array_is_cut_into_chunks(table, monkeypatch):
    monkeypatch.setattr(arrow_arrays, "_MAX_OFFSET", 3)
    chunked = to_table(stored(Sample, SAMPLES), Sample)
    assert chunked["tokens"].num_chunks == 2
    assert chunked.equals(table)


def test_reader_options_and_errors_apply():
    def source():
        return stored(dict, [{"id": 1}, {"id": -1}, {"id": 2}])

    assert to_table(source(), Row, on_invalid="skip")["id"].to_pylist() == [1, 2]
    with pytest.raises(tr.DecodeError, match="record 1"):
        to_table(source(), Row)


def test_a_real_file_with_nulls_becomes_a_table_and_the_same_records_again(corpus):
    path = corpus / "spotify-spotify-tensorflow/part-00000-of-00004.tfrecords.gz"
    schema = tr.infer(path)
    table = to_table(path, schema)
    assert (table.num_rows, table["trip_seconds"].null_count) == (3750, 1)
    assert written_back(schema, table.to_pandas()) == list(tr.Reader(path, schema))


def test_wrong_arguments_say_what_is_needed():
    with pytest.raises(TypeError, match="needs a model"):
        to_table("file")
    with pytest.raises(tr.SchemaError, match="needs a pydantic model"):
        arrow_schema(bytes)
    with pytest.raises(TypeError, match="already decoded"):
        to_table(next(tr.Reader(stored(Sample, SAMPLES), Sample).batches(1)), Sample)
