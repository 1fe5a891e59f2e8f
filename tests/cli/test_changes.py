"""Wherever what is stored differs from what the table says, convert says so once."""

from datetime import date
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


def warnings_for(content, annotation=None, options="", name="t.csv"):
    Path(name).write_text(content)
    if annotation is not None:
        options += " " + option_for(create_model("Row", x=annotation))
    return run(f"convert {name} out {options}").err.splitlines()[:-1]


@pytest.mark.parametrize(
    ("versions", "options"), [(("2.5", "2.5"), option_for(Parcel)), (("2.5", "2.5b"), "")]
)
def test_a_column_of_text_does_not_settle_the_decimal_mark(versions, options):
    Path("t.csv").write_text("kg;version\n1,250;{}\n3,750;{}\n".format(*versions))
    assert "--decimal" in run(f"convert t.csv out {options}", status=1).err
    run(f"convert t.csv out {options} --decimal comma")
    assert [record["kg"] for record in run("cat out").objects] == [1.25, 3.75]


@pytest.mark.parametrize("annotation", [None, float])
@pytest.mark.parametrize(
    ("cells", "warning", "first"),
    [
        (["1.234", "2.500", '"1,5"'], "'1.234' (line 2), read as 1234, since '1,5' (line 4)", 1234),
        (['"1,234"', '"2,345"', "0.5"], "'1,234' (line 2), read as 1234, since '0.5'", 1234),
        (["1234567.88", "1234567.88"], "1234567.88 is rounded to 1234567.9: declare", 1234567.9),
        (["250.1", "7", "250.10", "250.100"], "'250.1' (line 2) and '250.10' (line 4)", 250.1),
        (["250", "250.0"], "'250' (line 2) and '250.0' (line 3), which become one", 250),
    ],
)
def test_a_changed_number_gets_one_warning_with_a_model_as_without(
    cells, warning, first, annotation
):
    (said,) = warnings_for("x,\n" + "".join(f"{cell},\n" for cell in cells), annotation)
    assert warning in said
    assert run("cat out").objects[0] == {"x": first}


def test_another_column_that_settles_the_mark_is_named():
    said = warnings_for("x;y\n1,250;2.5\n", float)
    assert "since '2.5' (line 2) in column 'y' shows a decimal point" in said[0]
    assert not warnings_for("x;\n1,250;\n", float, "--decimal comma")


@pytest.mark.parametrize(
    ("annotation", "value", "warning"),
    [
        ((int, 7), "null", "takes its default where it is null"),
        (int, '"01234"', "has '01234', which is stored as 1234"),
        (
            tr.Float64,
            "0.12345678901234567890123",
            "rounded to 0.12345678901234568: declare Decimal",
        ),
        (tr.Float64, "9007199254740993", "rounded to 9007199254740992.0"),
        (tr.Float64, "1e-400", "rounded to 0.0"),
        (tr.Array[np.float16], "[0.12345]", "is a float16, so 0.12345 is rounded to 0.1235"),
        (tr.Array[np.complex64], '["1234567.88+1j"]', "rounded to 1234567.9"),
        (Annotated[Any, tr.AsJson()], '{"a": 0.12345678901234567890123}', "is rounded"),
        (set[int], "[1, 1, 2]", "from 3 items to 2"),
        (Annotated[str, StringConstraints(to_lower=True)], '"AB"', "from 'AB' to 'ab'"),
        (
            Annotated[tr.Array[np.uint8], tr.Shape(1, 1, 3), tr.Image("jpeg")],
            "[[[1, 2, 3]]]",
            "jpeg",
        ),
    ],
)
def test_a_model_that_changes_a_value_gets_one_warning(annotation, value, warning):
    if warning == "jpeg":
        pytest.importorskip("PIL")
    (said,) = warnings_for(f'{{"x": {value}}}\n' * 2, annotation, name="t.jsonl")
    assert "field 'x'" in said
    assert warning in said


@pytest.mark.parametrize(
    ("annotation", "cell", "warning"),
    [
        ((int, 7), "", "takes its default where it is empty"),
        (int | None, "n/a", "no value where it has 'n/a'"),
    ],
)
def test_a_cell_that_counts_as_missing_gets_one_warning(annotation, cell, warning):
    (said,) = warnings_for(f'x,\n"{cell}",\n"{cell}",\n', annotation)
    assert warning in said


@pytest.mark.parametrize(
    ("annotation", "cells"),
    [
        (None, ["19.99", "0.5", "1.0", "19.90", "5"]),
        (None, ["1.000000014901161194e-01"]),
        (tr.Float64, ["1.000000000000000056e-01"]),
        (Decimal, ["250.1", "250.10"]),
        (UUID, ["A" * 32]),
        (set[int], ['"[2, 1]"']),
        ((list[int], []), ['""']),
        (int | None, ['""']),
    ],
)
def test_a_value_that_comes_back_gets_no_warning(annotation, cells):
    assert warnings_for("x,\n" + "".join(f"{cell},\n" for cell in cells), annotation) == []


@pytest.mark.parametrize(
    "text", ["1 3:0.5 10:1\n0 2:1\n", "# a\n+1 qid:3 1:1e-3 # b\n-1\n1,2 4:1\n"]
)
def test_libsvm_text_is_named_for_what_it_is(text):
    Path("train.txt").write_text(text)
    assert "looks like libsvm" in run("convert train.txt out", status=1).err


@pytest.fixture
def save_parquet():
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    return lambda **columns: pq.write_table(pa.table(columns), "t.parquet")


@pytest.mark.parametrize("options", ["", option_for(create_model("Row", x=float))])
def test_a_parquet_float64_is_not_narrowed_without_a_word(save_parquet, options):
    save_parquet(x=[0.5, 19.99, 19.99])
    (said, _) = run(f"convert t.parquet out {options}").err.splitlines()
    assert "19.99 is rounded to 19.989999771118164: declare Float64" in said
    save_parquet(x=np.array([19.99], np.float32))
    assert "warning" not in run(f"convert t.parquet out {options}").err


def test_a_parquet_date_is_not_left_as_a_bare_number_without_a_word(save_parquet):
    save_parquet(day=[date(2024, 1, 2)])
    assert "'day' is stored as a bare number" in run("convert t.parquet out").err
    assert "warning" not in run("convert t.parquet set/a --max-records 9").err
    assert run("cat set").objects == [{"day": "2024-01-02"}]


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
    run(f"convert t.parquet flat {option_for(create_model('Row', x=list[tr.Float64]))}")


def test_an_array_keeps_its_shape_through_parquet_with_no_model(save_parquet):
    class Scan(BaseModel):
        grids: list[Annotated[tr.Array[np.uint8], tr.Shape(2, 3)]]

    write("data", [Scan(grids=[np.ones((2, 3))])], Scan)
    run(f"convert data t.parquet {option_for(Scan)}")
    run("convert t.parquet back")
    assert Path("back").read_bytes() == Path("data").read_bytes()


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
    assert "are feature lists" in run("convert data t.jsonl").err
