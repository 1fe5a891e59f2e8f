"""What is drawn, what is kept out, and the commands and reprs."""

import gzip
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, create_model, field_serializer

import typedrecord as tr
from tests.cli.running import option_for, run
from tests.report.samples import encoded, write
from tests.storage.servers import Site
from typedrecord import tfds
from typedrecord.report import describe

SECRET, PIN = "hunter2", 73519


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def boxes_of(**features):
    pixels = {"height": 100, "width": 200, "image_raw": bytes(100 * 200 * 3)}
    (example,) = describe(write("a", [pixels | features])).to_dict()["examples"]
    return example["media"][0]["boxes"]


@pytest.mark.parametrize(
    "features",
    [
        {"xmin": 0.25, "ymin": 0.5, "xmax": 0.75, "ymax": 1.0},
        {"o/x_min": 50, "o/y_min": 50, "o/x_max": 150, "o/y_max": 100},
        {"o/x": 50, "o/y": 50, "o/w": 100, "o/h": 50},
        {"o/left": 0.25, "o/top": 0.5, "o/width": 0.5, "o/height": 0.5},
        {"objects/bbox": [0.5, 0.25, 1.0, 0.75]},
        {"boxes": [50, 50, 150, 100]},
        {"boxes_xyxy": [0.25, 0.5, 0.75, 1.0]},
        {"bbox_xywh": [50, 50, 100, 50]},
        {"bbox": [50, 50, 100, 150]},
        {"o/cx": 0.5, "o/cy": 0.75, "o/w": 0.5, "o/h": 0.5},
        {"bbox_xmins": 50, "bbox_ymins": 50, "bbox_xmaxs": 150, "bbox_ymaxs": 100},
    ],
)
def test_the_usual_spellings_of_a_box_are_found(features):
    assert boxes_of(**features, label=3)["drawn"] == [
        {"corners": [0.25, 0.5, 0.75, 1], "label": "3", "sound": True}
    ]


@pytest.mark.parametrize(
    ("other", "order", "misplaced"),
    [
        ([150, 60, 40, 30], "[x, y, width, height]", [0, 0]),
        ([150, 60, 400, 90], "[xmin, ymin, xmax, ymax]", [0, 1]),
    ],
)
def test_an_unnamed_order_is_the_one_that_fits_every_record(other, order, misplaced):
    pixels = {"height": 100, "width": 200, "image_raw": bytes(100 * 200)}
    report = describe(write("a", [pixels | {"bbox": box} for box in ([10, 10, 50, 50], other)]))
    boxes = [one["media"][0]["boxes"] for one in report.to_dict()["examples"]]
    assert [one["read_as"] for one in boxes] == [f"{order}, in pixels"] * 2
    assert [one["misplaced"] for one in boxes] == misplaced


def test_an_array_of_any_dtype_is_described():
    arrays = {"c": np.ones(2, np.complex64), "h": np.ones(2, np.float16), "b": np.ones(2, bool)}
    types = {name: Annotated[tr.Array[one.dtype.type], tr.Raw()] for name, one in arrays.items()}
    model = create_model("Arrays", **{name: (kind, ...) for name, kind in types.items()})
    (example,) = describe(write("a", [model(**arrays)], model), model).to_dict()["examples"]
    assert example["values"] == ["[(1+0j), (1+0j)]", "[1, 1]", "[True, True]"]


def test_a_double_keeps_its_digits_and_a_decimal_can_be_a_corner():
    corners = {"xmin": Decimal("0.25"), "ymin": 0.5, "xmax": 0.75, "ymax": 1}
    values = {"at": 1700000123.5, "photo": encoded(Image.new("RGB", (8, 8))), **corners}
    model = create_model("Row", **{name: (type(one), ...) for name, one in values.items()})
    (example,) = describe(write("a", [model(**values)], model), model).to_dict()["examples"]
    assert example["values"][0] == "1700000123.5"
    assert example["media"][0]["boxes"]["drawn"][0]["corners"] == [0.25, 0.5, 0.75, 1]


def test_wrong_boxes_are_counted():
    boxes = boxes_of(bbox=[0.1, 0.1, 0.2, 0.2, 0.5, 0.5, 0.1, 0.9, 0, 0, 1.3, 1, np.nan, 0, 1, 1])
    assert (boxes["count"], boxes["misplaced"], len(boxes["drawn"])) == (4, 3, 3)


class Shy(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)
    word: Annotated[str, Field(max_length=7)]
    pin: int


class Masking(BaseModel):
    word: Annotated[str, Field(max_length=7)] = SECRET
    pin: int = Field(PIN, exclude=True)

    @field_serializer("word")
    def mask(self, word):
        return "***"


def all_that_shows(source, model):
    report, reader = describe(source, model), tr.Reader(source, model or dict, on_invalid="skip")
    things = [report, reader, *([tr.schema_of(model), next(reader.batches(2))] if model else [])]
    shown = [repr(thing) + thing._repr_html_() for thing in things]
    option = option_for(model) if model else ""
    shown += [run(f"info {source} {option} {how}").out for how in ("", "--json")]
    return "".join(shown) + report.to_html() + repr(report.to_dict())


@pytest.mark.parametrize("inner", [Shy, Masking])
def test_hidden_values_stay_out(inner):
    model = create_model("Outer", user=(inner, ...), city=(str, ...))
    words = [SECRET, SECRET, f"{SECRET}!"]
    write("a", [{"user/word": word, "user/pin": PIN, "city": "Oslo"} for word in words])
    shown = all_that_shows("a", model)
    assert "Oslo" in shown and "string_too_long" in shown
    assert SECRET not in shown and str(PIN) not in shown


@pytest.mark.parametrize("with_a_stranger", [False, True])
def test_a_manifest_hides_what_its_model_did(with_a_stranger):
    with tr.ShardedWriter("set/t", Shy) as writer:
        writer.write_many([Shy(word=SECRET, pin=PIN)] * 3)
    if with_a_stranger:
        write("set/other", [{"x": 1}])
    shown = all_that_shows("set/*", None)
    assert "hidden" in shown and SECRET not in shown and str(PIN) not in shown


def test_a_manifest_hides_a_model_that_is_stored_as_json():
    model = create_model("Outer", users=(list[Shy | int], ...))
    with tr.ShardedWriter("set/t", model) as writer:
        writer.write_many([model(users=[Shy(word=SECRET, pin=PIN)])] * 3)
    shown = all_that_shows("set", None) + describe("set", tr.schema_of(model)).to_html()
    assert "hidden" in shown and SECRET not in shown and str(PIN) not in shown


def test_a_tfds_folder_hides_what_its_model_did():
    with tfds.SplitWriter("shy/1.0.0", "train", Shy) as writer:
        writer.write_many([Shy(word=SECRET, pin=PIN)] * 3)
    shown = describe("shy/1.0.0").to_html() + run("info shy/1.0.0 --split train").out
    assert "hidden" in shown and SECRET not in shown and str(PIN) not in shown


def test_a_urls_secrets_stay_out_and_it_has_a_bar(capsys):
    pytest.importorskip("aiohttp")
    write("a", [{"n": 1}] * 100)
    with Site().serving() as site:
        site.files["/a"] = site.files[f"/a?token={SECRET}"] = Path("a").read_bytes()[:-1]
        url = f"{site.url.replace('//', f'//ada:{SECRET}@')}/a?token={SECRET}"
        report = describe(url, progress=True)
        shown = report.to_html() + repr(report.to_dict()) + repr(tr.Reader(url, dict))
    assert (report.to_dict()["records"], report.to_dict()["faults"]) == (99, 1)
    assert SECRET not in shown and "100%" in capsys.readouterr().err


def test_the_command_writes_a_page_and_replaces_nothing_unasked():
    write("a", [{"n": n} for n in range(9)])
    assert run("report a a.html").err == "wrote a.html: 9 records, 0 faults\n"
    assert Path("a.html").read_text() == describe("a").to_html()
    assert "--overwrite" in run("report a a.html", status=2).err
    assert "must end in .html" in run("report a a --overwrite", status=2).err
    outcome = run("report - a.html --overwrite --max-records 4", stdin=Path("a").read_bytes())
    assert outcome.err == "wrote a.html: the first 4 records, 0 faults\n"


def test_info_counts_few_values_by_the_manifests_schema():
    model = create_model("Row", label=(int, ...), ok=(bool, ...), n=(int, Field(lt=100)))
    with tr.ShardedWriter("set/t", model) as writer:
        writer.write_batch({"label": [1] * 95 + [2] * 4 + [3], "ok": [True] * 100, "n": range(100)})
    assert run("info set").out.splitlines()[-3:] == [
        "label  int   all              1: 95 (95%), 2: 4 (4%), 3: 1 (1%)",
        "ok     bool  all              True: 100 (100%)",
        "n      int   all              0 to 99",
    ]
    strict = option_for(create_model("Strict", n=(int, Field(lt=90))))
    assert run(f"info set --json {strict}").objects[0]["invalid"] == 10


def test_head_skips_across_files():
    write("a", [{"n": 0}, {"n": 1}]), write("b", [{"n": 2}, {"n": 3}, {"n": 4}])
    heading, line = run("head a b --skip 3 -n 1").out.splitlines()
    assert heading.startswith("b, record 1") and line.endswith("3")
    assert run("head a b --skip 5").out == ""


@pytest.mark.parametrize("damaged_byte", [2, 14])
def test_the_command_beside_a_fault_shows_its_record_after_damage(damaged_byte):
    stored = bytearray(Path(write("a", [{"n": n} for n in (1, 2, 3, 99, 4)])).read_bytes())
    stored[len(stored) // 5 + damaged_byte] ^= 1
    Path("a").write_bytes(stored)
    page = describe("a", create_model("Small", n=(int, Field(lt=9)))).to_html()
    (command,) = re.findall("<code>typedrecord (.*)</code>", page)
    assert run(command).out.endswith(" 99\n")
    assert "checksum" in run("head a --skip 1", status=1).err


def test_reprs_are_short_for_300_fields():
    write("a", [{f"column_{n}": b"\xff" * 1000 for n in range(300)}])
    reader = tr.Reader("a", schema := tr.infer("a"))
    assert repr(reader) == "<Reader of Record in 'a'>"
    assert repr(schema).startswith("<Schema Record: ['column_0', ") and len(repr(schema)) < 200
    assert len(repr(next(reader.batches(1)))) < 200


def test_progress_counts_listed_records_or_else_stored_bytes(capsys):
    with tr.ShardedWriter("set/t", dict, max_records=100) as writer:
        writer.write_many({"n": n} for n in range(250))
    Path("a.gz").write_bytes(packed := gzip.compress(Path(write("a", [{"n": 1}] * 9)).read_bytes()))
    for source, count, ending in [("set", 250, "250/250"), ("a.gz", 9, f"/{len(packed)}.0")]:
        assert len(list(tr.Reader(source, dict, progress=True))) == count
        last = capsys.readouterr().err.split("\r")[-1]
        assert last.startswith("100%") and ending in last
    assert list(tr.Reader("a", dict)) and capsys.readouterr().err == ""
