"""Dates and times as people type them."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, time

from typedrecord._faults import Fault, brief
from typedrecord._tables.rows import Reading
from typedrecord._types.elements.times import BEYOND_MICROSECONDS, iso_moment, placed_moment

Order = str  # "day" or "month": which comes first in a date such as 01/02/2024.

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: n for n, name in enumerate(_NAMES.split(), 1) for size in (3, 4, None)}
_CLOCK = (
    r"(?P<hour>\d\d?)(?=:|\s?[ap])(?::(?P<minute>\d\d)(?::(?P<second>\d\d)"
    r"(?:[.,](?P<fraction>\d{1,6})0*)?)?)?(?:\s?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r"(?P<zone>z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY, _NAME, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<name>[a-z]+)", r"(?P<year>\d{4})"
_GAP = r"(?:[-/ ]|[.,] ?)"
_FORMS = [
    re.compile(rf"{_WEEKDAY}{form}(?:(?:,? |t| at ){_CLOCK}(?: ?{_ZONE})?)?", re.ASCII)
    for form in (
        rf"(?P<first>\d\d?){_GAP}(?P<next>\d\d?){_GAP}{_YEAR}",
        rf"{_YEAR}{_GAP}(?P<month>\d\d?){_GAP}{_DAY}",
        rf"{_DAY}{_GAP}?{_NAME}{_GAP}?{_YEAR}",
        rf"{_NAME}{_GAP}{_DAY}{_GAP}{_YEAR}",
        rf"{_YEAR}{_GAP}{_NAME}{_GAP}{_DAY}",
    )
]
_TIME_OF_DAY = re.compile(_CLOCK, re.ASCII)
_YEAR_FIRST = re.compile(rf"^(\D*\d{{4}}{_GAP}?)(\d\d?)({_GAP}?)(\d\d?)")


class DateColumn:
    """Reads the dates of one field in one file.

    `survey` looks through the whole column, and returns a date that shows each order found there.
    It is called only once a date reads both ways.
    """

    def __init__(self, reading: Reading, survey: Callable[[], dict[Order, str]]) -> None:
        self._form, self._zone, self._survey = reading.date_format, reading.timezone, survey
        # The format's order also holds for cells that have a time or other separators.
        self._order: Order | None = None
        if match := re.search(r"%d[^%]*%m[^%]*%[yY]|%m[^%]*%d[^%]*%[yY]", self._form or ""):
            self._order = "day" if match[0].startswith("%d") else "month"
        self._is_year_day_month = re.search(r"%[yY][^%]*%d[^%]*%m", self._form or "") is not None

    def read(self, text: str) -> datetime | None:
        """None if it is no date. Raises Fault if its order is in doubt."""
        text = text.strip()
        if self._form is not None:
            with suppress(ValueError):
                return datetime.strptime(text, self._form)
        if self._is_year_day_month:
            text = _YEAR_FIRST.sub(r"\1\4\3\2", text)
        if not BEYOND_MICROSECONDS.search(text):
            with suppress(ValueError):
                return placed_moment(text) if text.endswith("]") else iso_moment(text)
        if not (found := readings(text)):
            return None
        if len(found) > 1:
            is_certain = found["day"] == found["month"]
            return found["day" if is_certain else self._order or self._shown_order(text, found)]
        if self._order not in (None, order := min(found)):
            cause = f"{brief(text)} has the {order} first, and --date-format says otherwise"
            raise Fault(cause, rule="date_order")
        return found[order]

    def _shown_order(self, text: str, found: dict[Order, datetime]) -> Order:
        shown = self._survey()
        if len(shown) == 1:
            return next(iter(shown))
        why = "has no day after the 12th to show which"
        if shown:
            why = f"has the day first in {shown['day']} and the month first in {shown['month']}"
        raise Fault(
            f"{brief(text)} could be {found['day'].date()} or {found['month'].date()}, and the "
            f"column {why}: say which with --date-format %d/%m/%Y or --date-format %m/%d/%Y",
            rule="date_order",
        )

    def in_zone(self, moment: datetime) -> datetime:
        """A naive time in the user's zone, if there is one. Raises Fault if clocks changed then."""
        moment = moment.replace(tzinfo=self._zone)
        before, after = (moment.replace(fold=fold).utcoffset() for fold in (0, 1))
        if before is not None and after is not None and before != after:
            what = "came twice" if before > after else "was skipped"
            cause = f"{moment.replace(tzinfo=None)} {what} in {self._zone}, when the clocks changed"
            raise Fault(
                f"{cause}: write its offset after it, such as +01:00", rule="timezone_aware"
            )
        return moment


def readings(text: str) -> dict[Order, datetime]:
    """The moment that the text spells in each order that fits it.

    Both orders give the same one if the year comes first, or if the month has a name.
    """
    if (match := _known_form(text)) is None:
        return {}
    parts, found = match.groupdict(), {}
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["next"])
        months_and_days = {"day": (second, first), "month": (first, second)}
    else:
        month = _MONTHS.get(parts["name"], 0) if "name" in parts else int(parts["month"])
        months_and_days = dict.fromkeys(("day", "month"), (month, int(parts["day"])))
    for order, (month, day) in months_and_days.items():
        with suppress(ValueError):
            offset = parts["zone"] and (parts["zone"].lstrip("zutcgm") or "Z")
            zone = time.fromisoformat(f"00:00{offset}").tzinfo if offset else None
            start = datetime(int(parts["year"]), month, day)
            found[order] = datetime.combine(start, _clock(match), zone)
    return found


def _known_form(text: str) -> re.Match[str] | None:
    text = _tidied(text)
    return next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)


def remedy_for(text: str) -> str:
    """For text that could not be read as a date."""
    if (match := _known_form(text)) and "name" not in match.groupdict() and not readings(text):
        return "there is no such day or time"
    if re.fullmatch(r"\s*[0-9]{5}([.,][0-9]+)?\s*", text):
        return "if that is a spreadsheet's count of days, format the column as dates and save again"
    return "--date-format names another way to write it"


def time_of_day(value: object) -> time | None:
    """For text such as 9:30 PM."""
    with suppress(ValueError):
        if isinstance(value, str) and (match := _TIME_OF_DAY.fullmatch(_tidied(value))):
            return _clock(match)
    return None


def _tidied(text: str) -> str:
    """Spreadsheets put a narrow space before PM, and people put two."""
    return " ".join(text.lower().split())


def _clock(match: re.Match[str]) -> time:
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + (12 if match["half"] == "p" else 0)
    return time(hour, minute, second, int((match["fraction"] or "").ljust(6, "0")))
