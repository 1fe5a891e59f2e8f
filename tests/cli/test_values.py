"""What is stored is what the table says, as the model reads it."""

from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import numpy as np
import pytest
from pydantic import BaseModel, StringConstraints, create_model

import typedrecord as tr
from tests.cli.running import option_for, run, write
from typedrecord import features as pb


class Parcel(BaseModel):
    kg: float
    version: str


@pytest.mark.parametrize(("version", "options"), [("2,5", option_for(Parcel)), ("2,5b", "")])
def test_a_column_of_text_does_not_put_the_decimal_mark_in_doubt(version, options):
    Path("t.tsv").write_text(f"kg\tversion\n1.250\t2,5\n3.750\t{version}\n")
    run(f"convert t.tsv out {options}")
    assert [record["kg"] for record in run("cat out").objects] == [1.25, 3.75]


def test_a_number_that_is_stored_as_json_has_the_decimal_mark_of_its_column():
    model = option_for(create_model("Row", x=int | float, y=int))
    Path("t.csv").write_text("x;y\n1.234;1\n")
    assert "--decimal" in run(f"convert t.csv out {model}", status=1).err
    Path("t.csv").write_text("x;y\n1.234;1\n2,5;1\n")
    run(f"convert t.csv out {model}")
    assert [record["x"] for record in run(f"cat out {model}").objects] == [1234, 2.5]


def test_a_tuple_of_mixed_types_is_read_from_a_list_as_pydantic_writes_it():
    model = option_for(create_model("Row", x=tuple[int, str]))
    run(f"convert - out {model}", stdin=b'{"x": [1, "a"]}')
    assert run(f"cat out {model}").objects == [{"x": {"0": 1, "1": "a"}}]
    run(f"convert - longer {model}", stdin=b'{"x": [1, "a", 2]}', status=1)


def convert(annotation, value, status=0):
    model = create_model("Row", x=annotation)
    Path("t.jsonl").write_text(f'{{"x": {value}}}')
    said = run(f"convert t.jsonl out {option_for(model)}", status=status).err
    return said if status else (next(iter(tr.Reader("out", model))).x, said)


@pytest.mark.parametrize(
    ("annotation", "value", "stored"),
    [
        (int, '"01234"', 1234),
        (tr.Float64, "0.12345678901234567890123", 0.12345678901234568),
        (tr.Float32, "1234567.88", 1234567.875),
        (Decimal, "0.12345678901234567890123", Decimal("0.12345678901234567890123")),
        (UUID, f'"{"A" * 32}"', UUID("a" * 32)),
        (set[int], "[2, 1, 1]", {1, 2}),
        (Annotated[str, StringConstraints(to_lower=True)], '"AB"', "ab"),
    ],
)
def test_a_value_is_what_its_field_makes_of_it(annotation, value, stored):
    assert convert(annotation, value) == (stored, "wrote 1 record to out\n")


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (float, "9007199254740993", "declare int or Decimal"),
        (tr.Float64, "1e-400", "too small"),
        (Annotated[Any, tr.AsJson()], '{"a": 0.12345678901234567890123}', "put it in quotes"),
    ],
)
def test_a_number_that_a_float_would_make_another_is_refused(annotation, value, cause):
    assert cause in convert(annotation, value, status=1)
    assert convert(Decimal, value.strip('{"a:} '))[0] == Decimal(value.strip('{"a:} '))


@pytest.mark.parametrize(
    "text", ["1 3:0.5 10:1\n0 2:1\n", "# a\n+1 qid:3 1:1e-3 # b\n-1\n1,2 4:1\n"]
)
def test_libsvm_text_is_named_for_what_it_is(text):
    Path("train.txt").write_text(text)
    assert "looks like libsvm" in run("convert train.txt out", status=1).err


def test_a_protobuf_message_in_text_is_not_a_table_of_one_column():
    Path("schema.pbtxt").write_text('feature {\n  name: "fare"\n}\n')
    assert "a protobuf message as text" in run("infer schema.pbtxt", status=1).err


@pytest.fixture
def save_parquet():
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    return lambda **columns: pq.write_table(pa.table(columns), "t.parquet")


@pytest.mark.parametrize(("dtype", "field"), [("f8", "x: float"), ("f4", "Float32")])
def test_a_parquet_float_keeps_its_width(save_parquet, dtype, field):
    save_parquet(x=np.array([0.5, 19.99], dtype))
    assert field in run("infer t.parquet").out


def test_parquet_dates_and_times_with_no_model_are_iso_text(save_parquet):
    moment = datetime(2024, 1, 2, 9, 30, tzinfo=UTC)
    save_parquet(a=[moment.date()], b=[[moment]], c=[time(9, 30)], d=[timedelta(seconds=90)])
    run("convert t.parquet out")
    expected = {"a": "2024-01-02", "b": moment.isoformat(), "c": "09:30:00", "d": "PT1M30S"}
    assert run("cat out").objects == [expected]


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)])
def test_a_parquet_tensor_keeps_its_shape_dtype_and_order(save_parquet, axes):
    import pyarrow as pa

    # As Arrow's specification has it. PyArrow's from_numpy_ndarray inverts this permutation.
    rows = np.arange(48).reshape(2, 24) / 7
    arrays = np.array([row.reshape(2, 3, 4).transpose(axes) for row in rows])
    kind = pa.fixed_shape_tensor(pa.float64(), [2, 3, 4], permutation=axes)
    column = pa.ExtensionArray.from_storage(kind, pa.array(rows.tolist(), kind.storage_type))
    save_parquet(x=column, inner=pa.StructArray.from_arrays([column], ["x"]))
    assert "warning" not in run("convert t.parquet set/a --max-records 9").err
    records = list(tr.Reader("set", tr.infer("set")))
    np.testing.assert_array_equal([record.x for record in records], arrays, strict=True)
    np.testing.assert_array_equal([record.inner.x for record in records], arrays, strict=True)
    flat = create_model("Row", x=list[tr.Float64])
    run(f"convert t.parquet flat --ignore-column inner {option_for(flat)}")


def test_an_array_keeps_its_shape_through_parquet_with_no_model(save_parquet):
    class Scan(BaseModel):
        grids: list[Annotated[tr.Array[np.uint8], tr.Shape(2, 3)]]

    write("data", [Scan(grids=[np.ones((2, 3))])], Scan)
    run(f"convert data t.parquet {option_for(Scan)}")
    run("convert t.parquet back")
    assert Path("back").read_bytes() == Path("data").read_bytes()


@pytest.mark.parametrize("footer", ["[", "{}", '[{"path": ["x"], "shape": ["wide"]}]'])
def test_a_damaged_footer_is_named(save_parquet, footer):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"x": [[1]]}, metadata={"typedrecord.columns": footer}), "t.parquet")
    assert "'typedrecord.columns' is damaged" in run("infer t.parquet", status=1).err


def test_a_parquet_time_keeps_its_nanoseconds_in_json(save_parquet):
    pytest.importorskip("pandas")
    save_parquet(x=np.array([123456789], "datetime64[ns]"))
    run(f"convert t.parquet out {option_for(create_model('Row', x=Any))}")
    assert b"00:00:00.123456789" in Path("out").read_bytes()


def test_a_piped_table_gets_no_column_from_the_working_folder(save_parquet, monkeypatch):
    Path("day=mon").mkdir()
    monkeypatch.chdir("day=mon")
    save_parquet(x=[1])
    assert "day" in run("infer t.parquet").out
    assert "day" not in run("infer -", stdin=Path("t.parquet").read_bytes()).out


def test_cat_keeps_a_feature_of_two_kinds_apart_from_the_feature_list_of_its_key():
    steps = pb.FeatureLists(feature_list={"x": pb.FeatureList(feature=[pb.pack_int64_list([7])])})
    contexts = [{"x": pb.pack_int64_list([1])}, {"x": pb.pack_bytes_list([b"a"])}]
    records = [pb.SequenceExample(context={"feature": x}, feature_lists=steps) for x in contexts]
    write("data", records, pb.SequenceExample)
    assert run("cat data").objects == [{"x": 1, "x[steps]": [7]}, {"x": "a", "x[steps]": [7]}]


def test_a_sequence_example_comes_back_from_parquet_as_it_was(save_parquet):
    def sequence(count):
        steps = {
            "rgb": [pb.pack_bytes_list([b"\xff\x00"])] * count,
            "id": [pb.pack_int64_list([step, 1]) for step in range(count)],
            "gaps": [pb.pack_float_list([0.5]), pb.Feature()],
        }
        return pb.SequenceExample(
            context=pb.Features(feature={"id": pb.pack_int64_list([count])}),
            feature_lists=pb.FeatureLists(
                feature_list={key: pb.FeatureList(feature=items) for key, items in steps.items()}
            ),
        )

    write("data", [sequence(2), sequence(0)], pb.SequenceExample)
    assert "warning" not in run("convert data t.parquet").err + run("convert t.parquet back").err
    assert Path("back").read_bytes() == Path("data").read_bytes()
