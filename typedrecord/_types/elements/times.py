"""Dates, times and durations. Each is stored as a count of days or microseconds."""

import functools
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import pydantic

from typedrecord._faults import Fault, brief, unexpected
from typedrecord._types.elements.element import BOUNDS, Require, instance
from typedrecord._types.elements.numbers import Ordered
from typedrecord._wire.examples.companions import UTC_ZONE, ZONE_TEXT, Zoned, zoned
from typedrecord._wire.numbers import INT64_MAX, all_between

_MICROSECOND = timedelta(microseconds=1)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)
_FIRST_MOMENT = (datetime.min - _NAIVE_EPOCH) // _MICROSECOND
_LAST_MOMENT = (datetime.max - _NAIVE_EPOCH) // _MICROSECOND
BEYOND_MICROSECONDS = re.compile(r"[.,][0-9]{6}0*[1-9]")
# Python's parser takes 20240131, and any character in place of the T, so it would read many a long
# number as a date. This pattern rules those out.
_STARTS_AS_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}($|[Tt ])|[0-9]{8}($|T)")
# It also takes a fraction of an hour or of a minute for one of a second.
_EARLY_FRACTION = re.compile(r"(^|[Tt +-])[0-9]{1,2}(:?[0-9]{2})?[.,]")


class _Counted(Ordered):
    kind, constraints = "int64", BOUNDS
    span: tuple[int, int]
    unit: str  # What the count is of, for a message.
    from_count: Callable[[int], Any]
    from_word: Callable[[str], Any]  # Makes the object of a table's cell.

    def load(self, plain: int) -> Any:
        if not self.span[0] <= plain <= self.span[1]:
            cause = f"{plain} is out of range for a {self.python_type.__name__}, {self.unit}"
            raise Fault(cause, rule="out_of_range")
        return self.from_count(plain)

    def check_column(self, values: Any, limits: Mapping[str, Any], require: Require) -> None:
        if not all_between(values, *self.span):
            require((values >= self.span[0]) & (values <= self.span[1]))
        super().check_column(values, limits, require)

    def spell(self, plain: int) -> Any:
        return self.load(plain).isoformat()

    def parse(self, word: str) -> Any:
        if BEYOND_MICROSECONDS.search(word):
            raise Fault(f"{brief(word)} has nanoseconds, and microseconds are stored")
        return self.store(self.from_word(word))


def _microseconds(delta: timedelta, value: Any) -> int:
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):  # From pandas.
        raise Fault(f"{value} has nanoseconds, and microseconds are stored")
    return delta // _MICROSECOND


def iso_moment(word: str) -> datetime:
    if not _STARTS_AS_DATE.match(word) or _EARLY_FRACTION.search(word):
        raise ValueError(word)
    return datetime.fromisoformat(word)


def zone_of(moment: datetime) -> str:
    """Such as `+02:00` or `+02:00[Europe/Berlin]`, and empty for a naive time."""
    if (offset := moment.utcoffset()) is None:
        return ""
    zone = moment.tzinfo  # It may be zoneinfo's, pytz's or dateutil's.
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or getattr(zone, "_filename", "").partition("zoneinfo/")[2]
    return _zone_text(offset, name if isinstance(name, str) else None)


def place_of(moment: datetime) -> str:
    """Such as `[Europe/Berlin]`, for a named zone whose offset can change. Otherwise empty."""
    is_fixed = moment.tzinfo is None or moment.tzinfo.utcoffset(None) is not None
    return "" if is_fixed else "".join(zone_of(moment).partition("[")[1:])


def placed_moment(text: object) -> datetime:
    """Parse an ISO time that ends with its place, as in RFC 9557. Raises ValueError for others."""
    spelled, _, name = str(text).removesuffix("]").partition("[")
    if not name or (offset := (moment := iso_moment(spelled)).utcoffset()) is None:
        raise ValueError("expected a time with an offset and a place")
    return _in_zone((moment - _EPOCH) // _MICROSECOND, _zone_text(offset, name))


@functools.lru_cache(maxsize=1024)
def _zone_text(offset: timedelta, name: str | None) -> str:
    text = time(tzinfo=timezone(offset)).isoformat().removeprefix("00:00:00")
    return f"{text}[{name}]" if name and ZONE_TEXT.fullmatch(f"{text}[{name}]") else text


@functools.lru_cache(maxsize=1024)
def _parsed_zone(text: str) -> tuple[timedelta, tzinfo | None]:
    """The offset, and the zone that the text names, if this system knows it."""
    spelled, _, name = text.removesuffix("]").partition("[")
    hours, minutes, *seconds = spelled[1:].split(":")
    offset = timedelta(hours=int(hours), minutes=int(minutes), seconds=sum(map(float, seconds)))
    try:
        named = ZoneInfo(name) if name else None
    except Exception:  # A file can give any name, and the search fails in many ways.
        named = None
    return -offset if spelled[0] == "-" else offset, named


def _in_zone(count: int, zone: str) -> datetime:
    if not zone:
        return _NAIVE_EPOCH + count * _MICROSECOND
    offset, named = _parsed_zone(zone)
    try:
        clock = _NAIVE_EPOCH + (count * _MICROSECOND + offset)
    except OverflowError:
        cause = f"{count} is outside the years 1 to 9999 in {brief(zone)}"
        raise Fault(cause, rule="out_of_range") from None
    # By the clock, and not by `astimezone`, which would move a time that the zone skips.
    for fold in (0, 1) if named else ():
        if (moment := clock.replace(tzinfo=named, fold=fold)).utcoffset() == offset:
            return moment
    return clock.replace(tzinfo=timezone(offset))


class Datetime(_Counted):
    """The count is in UTC, and a naive time's as if it were. A plain value may be `Zoned`."""

    name, python_type, dtype = "datetime", datetime, "datetime64[us]"
    span = (_FIRST_MOMENT, _LAST_MOMENT)
    unit, example = "in microseconds since 1970", "a time such as 2024-01-31T09:30:00Z"
    arrow: tuple[str, ...] = ("timestamp", "us", "UTC")
    has_zone = has_companion = True
    from_word = staticmethod(iso_moment)
    synonyms: tuple[Any, ...] = (pydantic.PastDatetime, pydantic.FutureDatetime)

    def store(self, value: Any) -> int:
        zone = UTC_ZONE if instance(value, datetime, "datetime").tzinfo is UTC else zone_of(value)
        since = value - _EPOCH if zone else value.replace(tzinfo=None) - _NAIVE_EPOCH
        count = _microseconds(since, value)
        if not self.span[0] <= count <= self.span[1]:
            raise Fault(f"{value} is outside the years 1 to 9999 in UTC")
        return zoned(count, zone)

    def from_count(self, count: int) -> datetime:
        if isinstance(count, Zoned):
            return _in_zone(count, count.zone)
        return _EPOCH + count * _MICROSECOND

    def store_bound(self, bound: Any) -> Any:
        try:
            return int(Datetime.store(self, self._adapter.validate_python(bound)))
        except (Fault, ValueError):
            return None


class AwareDatetime(Datetime):
    name, annotation, meaning = "aware_datetime", pydantic.AwareDatetime, "datetime"
    needs_zone, synonyms = True, ()

    def store(self, value: Any) -> int:
        return super().store(_aware(instance(value, datetime, "datetime")))

    def from_count(self, count: int) -> datetime:
        return _aware(super().from_count(count))


def _aware(moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        cause = f"{moment} has no time zone, and the field is an AwareDatetime"
        raise Fault(cause, rule="timezone_aware")
    return moment


class NaiveDatetime(Datetime):
    name, annotation = "naive_datetime", pydantic.NaiveDatetime
    example, arrow = "a time such as 2024-01-31T09:30:00", ("timestamp", "us")
    has_zone, has_companion, synonyms = False, False, ()

    def store(self, value: Any) -> int:
        if instance(value, datetime, "datetime").utcoffset() is not None:
            cause = f"{value} has a time zone, and the field is a NaiveDatetime"
            raise Fault(cause, rule="timezone_naive")
        return _microseconds(value - _NAIVE_EPOCH, value)

    def from_count(self, count: int) -> datetime:
        return _NAIVE_EPOCH + count * _MICROSECOND


class Date(_Counted):
    name, python_type, dtype, arrow = "date", date, "datetime64[D]", ("date32",)
    span = ((date.min - _EPOCH.date()).days, (date.max - _EPOCH.date()).days)
    unit, example = "in days since 1970", "a date such as 2024-01-31"
    synonyms = (pydantic.PastDate, pydantic.FutureDate)

    def store(self, value: Any) -> int:
        if isinstance(value, datetime) or not isinstance(value, date):
            raise unexpected("date", value)
        return (value - _EPOCH.date()).days

    def from_count(self, count: int) -> date:
        return _EPOCH.date() + timedelta(days=count)

    def from_word(self, word: str) -> date:
        moment = iso_moment(word)  # Spreadsheets and pandas add a midnight.
        if moment.time() != time.min:
            raise ValueError(word)
        return moment.date()


class Time(_Counted):
    name, python_type, dtype, arrow = "time", time, "timedelta64[us]", ("time64", "us")
    span = (0, timedelta(days=1) // _MICROSECOND - 1)
    unit, example = "in microseconds since midnight", "a time of day such as 09:30:00"

    def store(self, value: Any) -> int:
        if instance(value, time, "time").tzinfo is not None:
            raise Fault(f"{value} has a time zone, which a stored time cannot keep: use a datetime")
        return (datetime.combine(_EPOCH.date(), value) - _NAIVE_EPOCH) // _MICROSECOND

    def from_count(self, count: int) -> time:
        return (_NAIVE_EPOCH + count * _MICROSECOND).time()

    def from_word(self, word: str) -> time:
        if ":" not in word[1:] or _EARLY_FRACTION.search(word):
            raise ValueError(word)
        return time.fromisoformat(word if word[1] != ":" else f"0{word}")


class Timedelta(_Counted):
    name, python_type, dtype, arrow = "timedelta", timedelta, "timedelta64[us]", ("duration", "us")
    span = (-INT64_MAX, INT64_MAX)  # The lowest int64 is NumPy's NaT, which a batch cannot hold.
    unit, example = "in microseconds", "a duration such as PT90S or 00:01:30"

    def store(self, value: Any) -> int:
        count = _microseconds(instance(value, timedelta, "timedelta"), value)
        if abs(count) > INT64_MAX:
            raise Fault(f"{value} is more microseconds than int64 holds")
        return count

    def from_count(self, count: int) -> timedelta:
        return count * _MICROSECOND

    def from_word(self, word: str) -> Any:
        if "M" in word.upper().partition("T")[0]:  # Pydantic would take any month for 30 days.
            raise ValueError(word)
        return self._adapter.validate_python(word)

    def spell(self, plain: int) -> Any:
        return self._adapter.dump_python(self.load(plain), mode="json")
