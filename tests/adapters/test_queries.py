"""`arrow.scan`, and the Arrow stream of a batch, against DuckDB and Polars."""

import io
import subprocess
import sys
from datetime import UTC, datetime
from typing import Annotated

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import Field

import typedrecord as tr
from tests.adapters.samples import SAMPLES, Row, Sample, write
from tests.generated import models_with_records
from tests.payloads import model_of
from tests.records.columns import batches_of, pack_batch, payloads_in_utc
from typedrecord._records.resolve import model_codec
from typedrecord.testing import assert_equal

pa = pytest.importorskip("pyarrow")
pl = pytest.importorskip("polars")
duckdb = pytest.importorskip("duckdb")

from typedrecord._batches.from_arrow import ArrowValues  # noqa: E402
from typedrecord.arrow import scan, to_table  # noqa: E402

pytestmark = pytest.mark.slow

GREY = np.zeros((256, 512), np.uint8)


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "samples", Sample, SAMPLES)


def written(model, columns):
    with tr.Writer(file := io.BytesIO(), model) as writer:
        writer.write_batch(columns)
    return list(tr.Reader(io.BytesIO(file.getvalue()), model))


def numbered(path, count):
    with tr.Writer(path, Row, fsync=False) as writer:
        writer.write_batch({"id": np.arange(count)})
    return path


def test_duckdb_queries_a_scan_again_and_again(path):
    samples = scan(path, Sample)  # noqa: F841
    query = "select id, len(boxes), caption is null from samples order by id"
    for _ in range(2):
        assert duckdb.sql(query).fetchall() == [(1, 2, False), (2, 0, True)]
    joined = "select count(*) from samples a join samples b using (id)"
    assert duckdb.sql(joined).fetchall() == [(2,)]


def test_polars_queries_a_scan_eagerly_and_lazily(path):
    samples = scan(path, Sample)
    assert pl.DataFrame(samples).equals(pl.from_arrow(to_table(path, Sample)))
    lazy = pl.scan_arrow_c_stream(samples).filter(pl.col("id") > 1).select("id")
    assert lazy.collect()["id"].to_list() == [2]
    assert pl.scan_arrow_c_stream(samples).select(pl.len()).collect().item() == 2


def test_a_scan_reads_only_what_is_asked_for_and_takes_the_readers_options(tmp_path):
    with tr.Writer(tmp_path / "a", dict) as writer:
        writer.write_many({"id": n} for n in [*range(20_000), -1])
    errors = []
    rows = scan(tmp_path / "a", Row, on_invalid=errors.append)
    assert pa.RecordBatchReader.from_stream(rows).read_next_batch()["id"][0].as_py() == 0
    assert not errors
    assert pa.table(rows).num_rows == 20_000
    assert [error.record for error in errors] == [20_000]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("annotation", "small", "large"),
    [
        (bytes, b"", bytes(1 << 17)),
        (list[int], [], [0] * (1 << 14)),
        (Annotated[tr.Array[np.uint8], tr.Shape(None, 512), tr.Image("png")], GREY[:1], GREY),
        (Annotated[tr.Array[np.uint8], tr.Shape(1 << 17), tr.Raw()] | None, None, None),
    ],
    ids=["bytes", "numbers", "images", "absent arrays"],
)
def test_a_piece_of_a_scan_is_small_even_if_large_records_follow_small_ones(
    tmp_path, monkeypatch, annotation, small, large, threads
):
    monkeypatch.setattr("typedrecord.arrow._CHUNK_BYTES", most := 1 << 20)
    with tr.Writer(tmp_path / "a", model := model_of(annotation), fsync=False) as writer:
        writer.write_batch({"x": [small] * 60 + [large] * 40})
    pieces = list(pa.RecordBatchReader.from_stream(scan(tmp_path / "a", model, threads=threads)))
    assert pa.Table.from_batches(pieces).equals(to_table(tmp_path / "a", model))
    assert max(piece.nbytes for piece in pieces) <= most
    assert 5 <= len(pieces) <= 30


def test_a_bad_record_ends_the_query_with_its_place(tmp_path):
    with tr.Writer(tmp_path / "a", dict) as writer:
        writer.write_many({"id": n} for n in [1, -1])
    rows = scan(tmp_path / "a", Row)
    with pytest.raises(duckdb.Error, match="record 1"):
        duckdb.sql("select sum(id) from rows").fetchall()
    with pytest.raises(BaseException, match="record 1"):
        pl.DataFrame(rows)


def test_a_missing_file_or_model_is_an_error_before_any_query(path):
    with pytest.raises(FileNotFoundError):
        scan(f"{path}-not", Sample)
    with pytest.raises(tr.SchemaError, match="needs a pydantic model"):
        scan(path, dict)


def test_a_query_that_stops_early_lets_the_program_end(tmp_path):
    program = (
        "import sys, duckdb\n"
        "from tests.adapters.samples import Row; from typedrecord import arrow\n"
        "rows = arrow.scan(sys.argv[1], Row)\n"
        "print(duckdb.sql('select id from rows limit 1').fetchall())"
    )
    command = [sys.executable, "-c", program, numbered(tmp_path / "a", 500_000)]
    assert subprocess.check_output(command, text=True, timeout=120) == "[(0,)]\n"


def test_a_batch_is_an_arrow_stream_and_a_reader_is_not(path):
    (batch,) = (reader := tr.Reader(path, Sample)).batches(2)
    assert pa.table(batch).equals(to_table(path, Sample))
    assert duckdb.sql("select count(caption) from batch").fetchall() == [(1,)]
    assert pl.scan_arrow_c_stream(batch).collect()["caption"].null_count() == 1
    assert not hasattr(reader, "__arrow_c_stream__")


def test_a_batchs_stream_has_the_gaps_as_they_were_edited(path):
    (batch,) = tr.Reader(path, Sample).batches(2)
    batch["caption"].present[1] = True
    batch.present["caption"][0] = False
    assert pa.table(batch)["caption"].to_pylist() == [None, ""]
    assert pa.table(batch.take([1, 0]))["caption"].to_pylist() == ["", None]


class OnlyAStream:
    def __init__(self, table):
        self.__arrow_c_stream__ = table.__arrow_c_stream__


def test_write_batch_takes_any_arrow_stream(path):
    samples = scan(path, Sample)
    assert_equal(written(Sample, samples), SAMPLES)
    assert_equal(written(Sample, OnlyAStream(pl.DataFrame(samples))), SAMPLES)
    assert_equal(written(Sample, duckdb.sql("select * from samples where id = 2")), SAMPLES[1:])


def test_a_bad_row_late_in_a_stream_is_named_and_none_is_written(tmp_path):
    with tr.Writer(tmp_path / "a", Row) as writer:
        table = pa.table({"id": [*range(40_000), -1]})
        for stream in (table, table.to_reader(max_chunksize=7_000)):
            with pytest.raises(tr.EncodeError, match="-1 is less than 0") as caught:
                writer.write_batch(stream)
            assert caught.value.record == 40_000
    assert (tmp_path / "a").read_bytes() == b""


def test_a_stream_that_is_not_of_a_table_is_refused():
    with pytest.raises(tr.EncodeError, match="not of a table"):
        written(Row, pa.chunked_array([[1]]))


def test_arrow_columns_are_written_without_python_objects(path, monkeypatch):
    box = model_of(str, score=(float | None, None))
    model = model_of(list[box], tag=(str | None, None), at=(datetime, ...), raw=(bytes, b""))
    moment = datetime(2020, 1, 2, tzinfo=UTC)
    rows = [{"x": [{"x": "é", "score": None}], "tag": None, "at": moment}] * 2
    table = pa.Table.from_pylist([*rows, {"x": [], "tag": "a", "at": moment}])
    table = table.set_column(1, "tag", table["tag"].dictionary_encode()).slice(1)
    monkeypatch.setattr(ArrowValues, "tolist", lambda _: pytest.fail("objects were made"))
    assert written(model, table) == [model(**row) for row in table.to_pylist()]


def test_an_empty_array_whose_shape_arrow_cannot_hold_is_refused_until_it_is_declared(tmp_path):
    model = model_of(Annotated[tr.Array[np.int8], tr.Shape(None, None)])
    write(tmp_path / "a", model, [model(x=np.zeros((0, 5), np.int8))])
    with pytest.raises(tr.EncodeError, match=r"Shape\(None, 5\)") as caught:
        to_table(tmp_path / "a", model)
    assert caught.value.field == "x"
    declared = model_of(Annotated[tr.Array[np.int8], tr.Shape(None, 5)])
    copies = [declared(x=record.x) for record in tr.Reader(tmp_path / "a", model)]
    (record,) = written(declared, to_table(write(tmp_path / "b", declared, copies), declared))
    assert record.x.shape == (0, 5)


@settings(max_examples=60)
@given(models_with_records(most=11), st.data())
def test_any_slice_of_a_table_gives_the_bytes_of_write(drawn, data):
    model, records = drawn
    codec = model_codec(model)
    payloads = payloads_in_utc(codec, [codec.pack(record) for record in records])
    (batch,), _ = batches_of(codec, payloads)
    # Arrow cannot hold the shape (0, 5), which the test above covers.
    assume(not any(column.shape[1:].count(None) for column in codec.schema.columns))
    first = data.draw(st.integers(0, batch.size - 1))
    assert pack_batch(codec, pa.table(batch).slice(first)) == payloads[first:]


@pytest.mark.parametrize(("texts", "row"), [(["ab", "abc"], 1), (["é", "ab"], 0), (["éé", "a"], 1)])
def test_the_length_of_arrow_text_is_counted_in_characters(texts, row):
    model = model_of(Annotated[str, Field(min_length=2, max_length=2)])
    with pytest.raises(tr.EncodeError, match="character") as caught:
        written(model, pa.table({"x": texts}))
    assert caught.value.record == row


def test_rows_that_are_picked_from_a_slice_of_matrices_are_the_right_ones():
    matrices = pa.array(
        [[[row] * 3] * 2 for row in range(9)], pa.list_(pa.list_(pa.uint32(), 3), 2)
    )
    model = model_of(Annotated[tr.Array[np.uint32], tr.Shape(2, 3)] | None)
    column = pa.concat_arrays([matrices, pa.nulls(1, matrices.type)]).slice(6)
    found = [record.x for record in written(model, {"x": column})]
    assert [matrix if matrix is None else matrix[0][0] for matrix in found] == [6, 7, 8, None]
