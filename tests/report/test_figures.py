import io
import json
import math
import tracemalloc
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from PIL import Image
from pydantic import BaseModel, Field, create_model

import typedrecord as tr
from tests.report.samples import encoded, episodes, write
from typedrecord import tfds
from typedrecord._census import census
from typedrecord._census.fields import Tally
from typedrecord.report import describe


def facts_of(*arguments, **options):
    report = describe(*arguments, **options)
    assert report.to_html().isascii()
    facts = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    return facts | {"fields": {field["name"]: field for field in facts["fields"]}}


def counts_of(figures):
    return {one["value"]: one["count"] for one in figures["commonest"]}


def column_facts(tmp_path, annotation, column, with_model=True):
    model = create_model("One", x=(annotation, ...))
    with tr.Writer(tmp_path / "one", model, fsync=False) as writer:
        writer.write_batch({"x": column})
    return facts_of(tmp_path / "one", model if with_model else None)["fields"]["x"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(census, "_BATCH_ROWS", 1000)


@pytest.mark.parametrize("with_model", [True, False])
@pytest.mark.parametrize(
    ("annotation", "draw"),
    [
        (int, lambda random: random.choice(3, 20_000, p=[0.95, 0.04, 0.01]) + 1),
        (int, lambda random: random.integers(-700, 700, 20_000)),
        (tr.Int64, lambda random: random.integers(-(2**63), 2**63 - 1, 3000)),
        (tr.Int64, lambda random: 2**62 + random.integers(0, 90, 3000)),
        (float, lambda random: random.lognormal(size=5000)),
        (float, lambda random: 1 + random.integers(0, 4, 300) * 2.0**-52),
    ],
)
def test_exact_figures_equal_numpys(tmp_path, annotation, draw, with_model):
    column = draw(np.random.default_rng(0))
    figures = column_facts(tmp_path, annotation, column, with_model)["values"]
    expected = Counter(column.tolist())
    assert (figures["exact"], figures["count"]) == (True, len(column))
    assert (figures["min"], figures["max"]) == (column.min(), column.max())
    assert figures["distinct"] == len(expected)
    assert counts_of(figures).items() <= expected.items()
    assert len(figures["commonest"]) == (len(expected) if len(expected) <= 2048 else 20)
    edges, counts = figures["histogram"].values()
    assert counts == np.histogram(column, np.array(edges, column.dtype))[0].tolist()
    for share, value in figures["quantiles"].items():
        assert value == np.quantile(column, float(share), method="inverted_cdf")


@pytest.mark.parametrize("is_sorted", [True, False])
def test_estimates_say_so_and_are_close(tmp_path, is_sorted):
    column = np.random.default_rng(0).integers(0, 10**6, 60_000)
    column[::4] = 7
    column = np.sort(column) if is_sorted else column
    figures = column_facts(tmp_path, int, column)["values"]
    assert (figures["exact"], figures["distinct"], figures["count"]) == (False, None, 60_000)
    assert (figures["min"], figures["max"]) == (column.min(), column.max())
    assert counts_of(figures) == {7: pytest.approx(15_000, rel=0.05)}
    for share in ("0.5", "0.75", "0.99"):
        assert (column < figures["quantiles"][share]).mean() == pytest.approx(
            float(share), abs=0.02
        )
    edges, counts = figures["histogram"].values()
    assert counts == pytest.approx(np.histogram(column, edges)[0].tolist(), abs=600)
    assert "&#8776; estimated" in describe(tmp_path / "one").to_html()


def test_common_texts_are_found_among_rare_ones(tmp_path):
    texts = ["often" if n % 5 == 0 else "x" * 300 if n % 5 == 1 else str(n) for n in range(15_000)]
    field = column_facts(tmp_path, str, texts)
    assert not field["values"]["exact"]
    assert counts_of(field["values"]) == {"often": pytest.approx(3000, rel=0.1)}
    assert counts_of(field["sizes"]) == Counter(map(len, texts))


@pytest.mark.parametrize(
    ("annotation", "column", "ends"),
    [
        (tr.Float64, [-1.7e308, 1.7e308, *range(20), math.nan], [-1.7e308, 1.7e308]),
        (tr.Float64, [n * 5e-324 for n in range(20)], [0, 19 * 5e-324]),
        (tr.UInt64, [2**64 - 1, *range(20)], [0, 2**64 - 1]),
        (bool, [True, False], [False, True]),
        (Decimal, [Decimal(n) / 100 for n in range(-5, 2000)], [-0.05, 19.99]),
        (
            date,
            [date.min, date.max, *map(date.fromordinal, range(2, 20))],
            ["0001-01-01", "9999-12-31"],
        ),
        (timedelta, [timedelta(hours=n) for n in range(1, 20)], ["PT1H", "PT19H"]),
        (
            datetime,
            [datetime(2024, 1, n, tzinfo=UTC) for n in range(1, 20)],
            ["2024-01-01T00:00:00+00:00", "2024-01-19T00:00:00+00:00"],
        ),
    ],
)
def test_the_ends_of_each_type_are_kept(tmp_path, annotation, column, ends):
    figures = column_facts(tmp_path, annotation, column)["values"]
    assert [figures["min"], figures["max"]] == ends
    assert sum(figures["histogram"]["counts"]) == figures["count"]


def test_nan_and_the_infinities_are_counted_apart(tmp_path):
    records = [{"x": [math.nan, math.inf, math.inf, -math.inf, 0.1], "y": math.nan}]
    fields = facts_of(write(tmp_path / "a", records))["fields"]
    assert fields["x"]["values"]["not_finite"] == {"NaN": 1, "-Infinity": 1, "Infinity": 2}
    assert counts_of(fields["x"]["values"]) == {0.1: 1}
    assert fields["y"]["values"]["count"] == 0


class Gappy(BaseModel):
    never: int | None = None
    maybe: list[int | None] | None
    steps: Annotated[list[float], tr.Steps()]
    photo: Annotated[tr.Array[np.uint8], tr.Shape(None, None, 3), tr.Image("png")]


def test_gaps_and_lengths_are_counted_and_a_gap_is_no_zero(tmp_path):
    lists = [None, [], [5, None, None], [5]]
    records = [
        Gappy(maybe=maybe, steps=[0.5] + [1 / 3] * n, photo=np.zeros((2, 1 + n // 3, 3), np.uint8))
        for n, maybe in enumerate(lists)
    ]
    fields = facts_of(path := write(tmp_path / "a", records, Gappy), Gappy)["fields"]
    assert (fields["never"]["missing"], fields["never"]["values"]) == (4, None)
    assert (fields["maybe"]["missing"], fields["maybe"]["missing_items"]) == (1, 2)
    assert counts_of(fields["maybe"]["values"]) == {5: 2}
    assert counts_of(fields["maybe"]["lengths"]) == {0: 1, 1: 1, 3: 1}
    assert counts_of(fields["photo"]["values"]) == {"2 x 1 x 3": 3, "2 x 2 x 3": 1}
    for steps in (fields["steps"], facts_of(path)["fields"]["steps"]):
        assert counts_of(steps["steps"]) == {1: 1, 2: 1, 3: 1, 4: 1}
        assert counts_of(steps["values"]) == {0.5: 4, 1 / 3: 6}


def test_a_sample_says_that_it_is_one(tmp_path):
    folder = episodes(tmp_path)
    facts = facts_of(folder, max_records=12)
    assert [facts[key] for key in ("records", "complete", "listed_records")] == [12, False, 30]
    assert "a sample: the first 12 records of 30" in describe(folder, max_records=12).to_html()
    assert "12 records of 30, from one of 3 shares" in describe(folder, shard=(0, 3)).to_html()
    assert facts_of(folder, max_records=30)["complete"]
    task = facts_of(tfds.split(folder, "train[:5]"))["fields"]["task"]["values"]["commonest"]
    assert [(one["name"], one["count"]) for one in task] == [("reach", 2), ("push", 2), ("lift", 1)]


def test_a_stream_is_read_once_and_its_records_are_from_all_of_it(tmp_path):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    path = write(tmp_path / "a", ({"n": n, "mixed": 1 if n else "a"} for n in range(3000)))
    facts = facts_of(Pipe(path.read_bytes()))
    numbers = [one["record"] for one in facts["examples"]]
    assert [one["values"][1] for one in facts["examples"]] == list(map(str, numbers))
    assert len(numbers) == 6 and numbers[0] < 600 and numbers[-1] > 2400
    assert facts["fields"]["mixed"]["type"] == "bytes, int64"


@pytest.mark.parametrize("threads", [1, 2])
def test_faults_are_counted_by_field_and_rule(tmp_path, threads):
    class Small(BaseModel):
        n: Annotated[int, Field(lt=7)]

    path = write(tmp_path / "a", [*({"n": n} for n in range(10)), {}, {"n": 0}])
    path.write_bytes(path.read_bytes()[:-1])
    facts = facts_of(path, Small, threads=threads)
    rules = [(r["field"], r["type"], r["count"], r["first"]["record"]) for r in facts["rules"]]
    assert rules == [("n", "less_than", 3, 7), ("n", "missing", 1, 10), (None, "corrupt", 1, 11)]
    assert (facts["records"], facts["valid_records"], facts["faults"]) == (11, 7, 5)
    assert facts["fields"]["n"]["values"]["max"] == 6
    with pytest.raises(tr.TruncatedFileError):
        describe(path, on_corrupt="raise")


def test_a_default_is_not_passed_off_as_never_missing(tmp_path):
    inner = create_model("Inner", text=(str | None, None))
    model = create_model("Row", n=(int, 7), inner=(inner | None, None))
    report = describe(write(tmp_path / "a", [{"other": 1}]), model)
    n, text = report.to_dict()["fields"]
    assert (n["takes_default"], text["takes_default"], text["type"]) == (True, False, "str | None")
    assert "never missing" not in report.to_html()


@pytest.mark.parametrize("schema", [None, dict])
def test_partition_folders_are_columns_with_no_model(tmp_path, schema):
    for day, count in {"mon": 2, "tue": 1}.items():
        Path(tmp_path, "visits", f"day={day}").mkdir(parents=True)
        write(tmp_path / "visits" / f"day={day}" / "part-0", [{"n": 1}] * count)
    facts = facts_of(glob := f"{tmp_path}/visits/*/*", schema)
    assert counts_of(facts["fields"]["day"]["values"]) == {"mon": 2, "tue": 1}
    assert facts["title"] == "visits" and "<small>day=tue/part-0<" in describe(glob).to_html()


def test_one_bad_image_does_not_hide_the_others(tmp_path):
    photo = encoded(Image.new("RGB", (30, 20)))
    records = [{"image": one, "note": "GIF89a is a format"} for one in (b"\xff", b"", photo, photo)]
    facts = facts_of(write(tmp_path / "a", records))
    shapes = counts_of(facts["fields"]["image"]["values"])
    assert shapes == {"not an image": 2, "jpeg 20 x 30 x 3": 2}
    assert [len(one["media"]) for one in facts["examples"]] == [0, 0, 1, 1]


def test_a_record_that_is_no_example_is_a_fault(tmp_path):
    good = tr.codec_for(dict).pack({"n": 1})
    facts = facts_of(write(tmp_path / "a", [b"some text", good, good], bytes))
    assert (facts["valid_records"], facts["faults"], facts["fields"]["n"]["missing"]) == (2, 1, 0)


@pytest.mark.parametrize("dtype", [np.int64, object])
def test_a_tally_holds_no_more_for_ten_times_the_values(dtype):
    def peak(parts):
        tracemalloc.start()
        tally = Tally()
        for part in range(parts):
            tally.add(np.arange(part * 4000, (part + 1) * 4000).astype(dtype))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(100) < 1.5 * peak(10)


def test_files_that_show_the_same_name_are_not_merged(tmp_path):
    contents = [Path(write(tmp_path / "a", [{"n": 1}] * count)).read_bytes() for count in (1, 2)]
    facts = facts_of(list(map(io.BytesIO, contents)))
    assert facts["records"] == 3
    listed = [(file["bytes"], file["records"]) for file in facts["files"]]
    assert listed == [(len(content), None) for content in contents]
