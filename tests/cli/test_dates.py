"""Dates as people type them."""

import json
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AwareDatetime, BaseModel, NaiveDatetime

import typedrecord as tr
from tests.cli.running import option_for, run


class Day(BaseModel):
    at: date


class Local(BaseModel):
    at: NaiveDatetime


class Instant(BaseModel):
    at: AwareDatetime


class Clock(BaseModel):
    at: time


def convert(model, cells, options="", name="t.csv", status=0):
    if name == "t.jsonl":
        lines = [json.dumps({"at": cell}) for cell in cells]
    else:
        separator = "\t" if name == "t.tsv" else ","
        lines = [f"at{separator}", *(f'"{cell}"{separator}' for cell in cells)]
    Path(name).write_text("\n".join(lines), encoding="utf-8")
    return run(f"convert {name} out --overwrite {option_for(model)} {options}", status=status).err


def stored(model, cells, options="", name="t.csv"):
    convert(model, cells, options, name)
    return [record.at for record in tr.Reader("out", model)]


def test_a_zone_in_brackets_is_kept():
    moments = stored(Instant, ["2024-01-02T10:00+01:00[Europe/Berlin]", "2024-01-02T09:00Z[UTC]"])
    assert [moment.tzinfo.key for moment in moments] == ["Europe/Berlin", "UTC"]
    assert set(moments) == {datetime(2024, 1, 2, 9, tzinfo=UTC)}


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl"])
@pytest.mark.parametrize(
    "ordered",
    [
        ["02/01/2024", "2.1.2024", "2. 1. 2024", "31/12/2024"],
        ["1/2/2024", "01-02-2024", "12/31/2024"],
    ],
)
def test_forms_mix_in_a_column_whose_last_date_settles_the_order(ordered, name):
    cells = [
        *("2024-01-02", "2024/01/02", "2024/1/2", "2024.01.02", "20240102", "2024-Jan-02"),
        *("02-Jan-2024", "2 Jan 2024", " 2  JANUARY 2024 ", "02JAN2024", "Jan 2, 2024"),
        *("Tuesday, January 2nd, 2024", "2024/01/02 0:00", "2 Jan 2024 12:00 AM", *ordered),
    ]
    expected = [date(2024, 1, 2)] * (len(cells) - 1) + [date(2024, 12, 31)]
    assert stored(Day, cells, name=name) == expected


@pytest.mark.parametrize(
    ("cell", "clock"),
    [
        ("31/12/2024", time()),
        ("31.12.2024 9:05", time(9, 5)),
        ("12/31/2024, 9:05:07\u202fPM", time(21, 5, 7)),
        ("31-Dec-2024 12:30 pm", time(12, 30)),
        ("Dec 31, 2024 at 9pm", time(21)),
        ("2024/12/31 09:05:07,25", time(9, 5, 7, 250000)),
        ("2024-12-31 9:05", time(9, 5)),
    ],
)
def test_a_time_can_follow_a_date(cell, clock):
    assert stored(Local, [cell]) == [datetime.combine(date(2024, 12, 31), clock)]


def test_a_time_of_day_can_have_am_or_pm():
    assert stored(Clock, ["9:30 PM", "12 a.m.", "7:05"]) == [time(21, 30), time(), time(7, 5)]


@settings(max_examples=25)
@given(
    st.lists(st.dates(date(1000, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["{0.day}/{0.month}/{0.year}", "{0:%m/%d/%Y}", "{0:%d.%m.%Y}", "{0:%Y/%m/%d}"]),
)
def test_a_column_is_read_right_or_asks_for_its_format(days, form):
    cells = list(map(form.format, days))
    is_settled = any(day.day > 12 for day in days) or all(day.day == day.month for day in days)
    if is_settled or form == "{0:%Y/%m/%d}":
        assert stored(Day, cells) == days
    else:
        assert "--date-format" in convert(Day, cells, status=1)


def test_a_column_with_both_orders_settles_nothing():
    cells = ["31/12/2024", "12/30/2024"]
    assert stored(Day, cells) == [date(2024, 12, 31), date(2024, 12, 30)]
    said = convert(Day, ["01/02/2024", *cells], status=1)
    assert "line 2, column 'at': '01/02/2024' could be 2024-02-01 or 2024-01-02" in said
    assert "'31/12/2024' (line 3)" in said


def test_each_field_settles_its_own_order_at_any_depth():
    class Trip(BaseModel):
        count: int
        booked: date
        legs: list[Day]

    rows = [
        {"count": 1, "booked": "01/02/2024", "legs": [{"at": "01/02/2024"}]},
        {"count": "bad", "booked": "31/12/2024", "legs": [{"at": "x"}, {"at": "12/31/2024"}]},
    ]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run(f"convert t.jsonl out --skip-invalid {option_for(Trip)}")
    (trip,) = tr.Reader("out", Trip)
    assert (trip.booked, trip.legs[0].at) == (date(2024, 2, 1), date(2024, 1, 2))


@pytest.mark.parametrize(
    ("form", "cells"),
    [
        ("%d/%m/%Y", ["01/02/2024", "1.2.2024 0:00", "2024-02-01", "2024/02/01"]),
        ("%m/%d/%y", ["2/1/24", "02/01/2024"]),
        ("%d%m%Y", ["01022024"]),
    ],
)
def test_a_format_settles_the_order_and_adds_its_own_form(form, cells):
    assert set(stored(Day, cells, f"--date-format {form}")) == {date(2024, 2, 1)}


@pytest.mark.parametrize(
    ("model", "cell", "options", "cause"),
    [
        (Day, "12/31/2024", "--date-format %d/%m/%Y", "month first, and --date-format says"),
        (Day, "31/12/24", "", "found '31/12/24'; --date-format"),
        (Day, "45293", "", "a spreadsheet's count of days"),
        (Day, "30/02/2024", "", "expected a date"),
        (Day, "31/12/2024 9:30", "", "expected a date"),
        (Local, "31/12/2024 13:00 PM", "", "expected a time"),
        (Local, "31/12/2024 1:00:00.1234567", "", "nanoseconds"),
        (Local, "31/12/2024 1:00 UTC", "", "has a time zone"),
        (Instant, "31/12/2024 9:30", "", "--timezone"),
        (Instant, "31/12/2024 9:30 CET", "--timezone UTC", "expected a time"),
        (Instant, "2024-10-27 02:30", "--timezone Europe/Berlin", "came twice"),
        (Instant, "2024-03-31 02:30", "--timezone Europe/Berlin", "was skipped"),
    ],
)
def test_a_date_is_refused_rather_than_guessed(model, cell, options, cause):
    assert cause in convert(model, [cell], options, status=1)


def test_a_timezone_is_for_times_that_have_none():
    cells = [
        "2024-01-15 13:00",
        "15/07/2024 14:00",
        "15/01/2024 12:00 UTC",
        "15 Jan 2024 7:00 -05:00",
    ]
    noon = datetime(2024, 1, 15, 12, tzinfo=UTC)
    expected = [noon, noon.replace(month=7), noon, noon]
    assert stored(Instant, cells, "--timezone Europe/Berlin") == expected
    assert stored(Instant, cells[:1], "--timezone=-02:00") == [noon + timedelta(hours=3)]


@pytest.mark.parametrize(
    "option",
    [
        "--timezone Mars/Base",
        "--timezone ../x",
        "--timezone +99",
        "--date-format dd/mm/yyyy",
        "--date-format %d/%m",
        "--date-format %Y%Y",
        "--date-format '%Y %Z'",
    ],
)
def test_a_wrong_format_or_zone_is_bad_usage(option):
    assert "such as" in convert(Day, ["2024-01-02"], option, status=2)


def test_without_a_model_dates_stay_text_and_the_options_say_so():
    Path("t.csv").write_text("at\n31/12/2024\n")
    said = run("convert t.csv out --date-format %d/%m/%Y --timezone UTC").err
    assert "dates stay text" in said
    assert run("cat out").objects == [{"at": "31/12/2024"}]


@pytest.mark.parametrize("cell", ["30.02.2024", "2023-02-29", "1/13/2024 25:00"])
def test_a_day_that_does_not_exist_is_not_blamed_on_its_format(cell):
    assert "there is no such day or time" in convert(Local, [cell], status=1)


def test_rejects_that_do_not_settle_the_order_ask_for_the_format():
    class Stay(BaseModel):
        n: int
        at: date

    model = option_for(Stay)
    Path("t.csv").write_text("n,at\n1,31/01/2024\nx,01/02/2024\n")
    run(f"convert t.csv out {model} --rejects r.csv")
    Path("r.csv").write_text(Path("r.csv").read_text().replace("x", "2"))
    assert "--date-format %d/%m/%Y" in run(f"convert r.csv mended {model}", status=1).err
    run(f"convert r.csv mended {model} --date-format %d/%m/%Y")
    assert [stay.at for stay in tr.Reader("mended", Stay)] == [date(2024, 2, 1)]
