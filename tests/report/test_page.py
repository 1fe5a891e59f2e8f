"""Reports in a real browser."""

import struct
import zlib
from datetime import timedelta

import numpy as np
import pytest
from PIL import Image
from pydantic import BaseModel, field_validator

import typedrecord as tr
from tests.report import samples
from tests.report.browser import chromium
from typedrecord.report import describe

pytestmark = pytest.mark.slow

HOSTILE = "\"'><img src=x onerror=document.title=1><script>document.title=1</script>{{ 6 * 7 }}"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def browser(started):
    yield started
    assert (started.requests(), started.errors()) == ([], [])


def test_the_browser_would_notice_a_request_and_an_error(started):
    started.open("<img src=absent.png><script>throw Error('planted')</script>")
    assert [url.rpartition("/")[2] for url in started.requests()] == ["absent.png"]
    assert any("planted" in error for error in started.errors())


def test_a_detection_set_has_its_boxes_on_its_images(browser, tmp_path):
    report = describe(path := samples.detection(tmp_path, 40))
    browser.open(report.to_html())
    records = list(tr.Reader(path, dict))
    shown = [records[one["record"]] for one in report.to_dict()["examples"]]
    assert browser.each(".totals dd")[:3] == ["40", "6", "1"]
    assert browser.each("img", "one.naturalWidth") == [320] * 6
    measured = browser.each(
        ".box",
        "[one, one.closest('.picture').querySelector('img')].map(x => x.getBoundingClientRect())",
    )
    drawn = [
        (
            (box["left"] - image["left"]) / image["width"],
            (box["bottom"] - image["top"]) / image["height"],
        )
        for box, image in measured
    ]
    stored = [np.c_[one["image/object/bbox/xmin"], one["image/object/bbox/ymax"]] for one in shown]
    np.testing.assert_allclose(drawn, np.concatenate(stored), atol=0.02)
    assert set(browser.each(".picture span")) <= set(samples.SHAPES)
    assert len(browser.each(".picture span")) == len(drawn)


def test_an_rlds_folder_has_its_frames_and_class_names(browser, tmp_path):
    browser.open(describe(samples.episodes(tmp_path)).to_html())
    assert browser.each("img", "one.naturalWidth") == [32] * 24
    assert browser.each("article:last-child tr") == [
        "0 reach 12 40%",
        "1 push 12 40%",
        "2 lift 6 20%",
    ]


def test_a_wide_table_has_a_card_for_each_field_and_fits_the_window(browser, tmp_path):
    browser.open(describe(samples.wide(tmp_path)).to_html())
    assert len(browser.each("article")) == 300
    assert sum(width > 50 for width in browser.each(".chart path", "one.getBBox().width")) == 180
    assert browser.each("html, article", "one.scrollWidth - one.clientWidth") == [0] * 301


def test_labels_and_axes_can_be_read(browser, tmp_path):
    class Visit(BaseModel):
        label: int
        city: str
        stay: timedelta

    cities = ["Oslo", "Oslo ", ""] * 300 + list(map(str, range(100)))
    labels = [*range(100)] * 9 + [42] * 100
    visits = [
        Visit(label=label, city=city, stay=timedelta(minutes=90 + label))
        for label, city in zip(labels, cities, strict=True)
    ]
    browser.open(describe(samples.write(tmp_path / "a", visits, Visit), Visit).to_html())
    assert browser.each("#field-1 .bottom text") == ["10", "30", "50", "70", "90"]
    assert browser.each("#field-1 tr")[0] == "42 109 10.9%"
    assert browser.each("#field-2 tr td:first-child")[:4] == ['""', "Oslo", '"Oslo "', "others"]
    assert browser.each("#field-3 dd")[0] == "1h 30m"


def test_an_empty_file_says_so(browser, tmp_path):
    (tmp_path / "empty").touch()
    browser.open(describe(tmp_path / "empty").to_html())
    assert browser.each("header p") == ["There are no records."]


def test_sounds_play_and_bad_images_are_named(browser, tmp_path):
    good = samples.encoded(Image.new("RGB", (300, 200)), "png")
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + good[24:29]
    huge = good[:12] + header + struct.pack(">I", zlib.crc32(header)) + good[33:]
    record = {"cut": good[:60], "huge": huge, "long": samples.sound(40), "short": samples.sound()}
    browser.open(describe(samples.write(tmp_path / "a", [record])).to_html())
    cut, large = browser.each("figure .alert")
    assert "cannot be decoded" in cut and large == "60,000 x 60,000 is too large to draw"
    long, short = browser.each("audio", "one.duration")
    assert long > 30 and short == 0.25


class Quoting(BaseModel):
    text: str

    @field_validator("text")
    @classmethod
    def refuse(cls, text):
        raise ValueError(text)


@pytest.mark.parametrize("model", [None, Quoting])
def test_hostile_text_stays_text(browser, tmp_path, model):
    record = samples.scene(np.random.default_rng(0)) | {"text": HOSTILE}
    record["image/object/class/text"] = [HOSTILE] * len(record["image/object/class/text"])
    record[f"z{HOSTILE}"] = record["image/encoded"]
    record["image/object/bbox/xmax"][0] = 3e38
    record[HOSTILE] = list(range(30))
    path = samples.write(tmp_path / (name := HOSTILE.replace("/", "")), [record] * 2)
    browser.open(describe(path, model).to_html())
    assert browser.driver.title == name
    assert browser.each("script, [onerror]") == []
    assert any(HOSTILE in cell for cell in browser.each("td"))


def test_a_notebook_keeps_its_styles_and_runs_nothing(browser, tmp_path):
    path = samples.write(tmp_path / HOSTILE.replace("/", ""), [{HOSTILE: HOSTILE}])
    reader, dataset = tr.Reader(path, schema := tr.infer(path)), tr.Dataset(path, schema)
    shown = [describe(path), schema, reader, dataset, dataset.batch([0])]
    browser.open("<title>book</title><h1>Mine</h1>" + "".join(x._repr_html_() for x in shown))
    assert browser.each("h1", "getComputedStyle(one).fontSize") == ["32px"]
    assert (browser.driver.title, browser.each("script, style, img")) == ("book", [])
    assert (len(browser.each("table")), browser.each("td").count(HOSTILE)) == (4, 3)
    browser.driver.switch_to.frame(0)
    browser.driver.find_element("link text", "Files").click()
    assert HOSTILE in browser.each("td")
    browser.driver.switch_to.default_content()
