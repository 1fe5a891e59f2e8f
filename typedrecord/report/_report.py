"""`describe` and `Report`, with each field's quantiles, histograms and commonest values."""

import copy
import html
import math
import os
import re
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from typing import Any, Unpack

import numpy as np

from typedrecord._census.census import Census, folder_at, folder_of
from typedrecord._census.fields import Field, Tally
from typedrecord._files.plan import Plan
from typedrecord._files.progress import listed_total
from typedrecord._files.reader import ReaderOptions, SpanReader
from typedrecord._files.spans import Span
from typedrecord._models.rebuild import value_for
from typedrecord._options import positive
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import model_of
from typedrecord._schema.display import row_of
from typedrecord._sets.shards import Shard, Source, pin
from typedrecord.report._page import page_of
from typedrecord.report._records import shown_records
from typedrecord.tfds._split import Split

_SHARD_NUMBER = re.compile(r"-[0-9]+-of-[0-9]+")
_QUANTILES = (0.01, 0.25, 0.5, 0.75, 0.99)
_MOST_BINS = 40
# In microseconds: a day, an hour, a minute and a second.
_TIME_UNITS = (86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000)


class Report:
    """What a dataset holds. A notebook shows it as its page.

    Get one from `describe`, since the constructor is private.
    """

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts

    def to_dict(self) -> dict[str, Any]:
        """All that the page shows, as values that JSON can hold."""
        return copy.deepcopy(self._facts)

    def to_html(self) -> str:
        """A whole page, which has no script and makes no request. It is ASCII."""
        return page_of(self._facts, is_framed=False)

    def __repr__(self) -> str:
        shown = (f"{name}={self._facts[name]!r}" for name in ("records", "complete", "faults"))
        return f"<Report of {self._facts['title']!r}: {', '.join(shown)}>"

    def _repr_html_(self) -> str:
        """In a frame, so that its styles and the notebook's leave each other alone."""
        page = html.escape(page_of(self._facts, is_framed=True))
        style = "width: 100%; height: 720px; border: 1px solid #ccc; resize: vertical"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{page}"></iframe>'


def describe(
    source: Source,
    schema: Any = None,
    *,
    max_records: int | None = None,
    **reader_options: Unpack[ReaderOptions],
) -> Report:
    """Read `source` once, and return a `Report` of its fields, faults and a few of its records.

    Args:
        source: as for `Reader`, or a TensorFlow Datasets folder, for all of its splits.
        schema: a model, its codec or a `Schema`. Without one, a manifest's or a TFDS folder's is
            used, and otherwise the features are described as they are stored.
        max_records: read only the first so many records. The report then says so.
        reader_options: those of `Reader`. Faults are counted in the report, and raised only if
            `on_invalid` or `on_corrupt` is given as "raise".

    Raises:
        FileNotFoundError, SchemaError: as for `Reader`.
    """
    limit = None if max_records is None else positive("max_records", max_records)
    schema = None if schema in (dict, bytes) else schema
    goes_on: ReaderOptions = {"on_invalid": _ignore, "on_corrupt": _ignore}
    reader: SpanReader[Any] = SpanReader(schema or bytes, **goes_on | reader_options)
    storage_options = reader_options.get("storage_options")
    if isinstance(source, str | os.PathLike) and (folder := folder_at(source, storage_options)):
        source = Split(folder, "all")
    return report_of(reader.plan(source), schema and reader.codec, limit, reader)


def report_of(
    plan: Plan, codec: Codec[Any] | None, limit: int | None, reader: SpanReader[Any] | None = None
) -> Report:
    census = Census(plan, codec, reader.faults.report if reader else _ignore, limit, reader)
    shards = pin(plan.sources.shards)
    files = Counter(shard.file.name for shard in shards)
    # Records are counted by name, which files can share once their URLs have lost their secrets.
    records = {name: census.read_from[name] for name in files if files[name] == 1}
    shared = os.path.commonprefix(list(files))  # noqa: RUF071 (commonpath would spoil a URL)
    parent = shared[: shared.rfind("/") + 1]
    model, folder = model_of(census.codec), folder_of(plan)
    origin = "model" if codec else "tfds" if folder else "manifest"
    tallies = (tally for field in census.fields for tally in field.tallies.values())
    return Report(
        {
            "title": folder.info.name if folder else _shared_name(list(files), parent),
            "folder": parent,
            "schema": model and {"name": model.name, "from": origin},
            "records": census.read_from.total(),
            "valid_records": census.records,
            "listed_records": listed_total(list(map(Span.whole, shards))),
            "complete": plan.shard == (0, 1) and not census.is_cut_short,
            "shares": plan.shard[1],
            "exact": all(tally.is_exact for tally in tallies),
            "files": [
                {"name": one.file.name, "bytes": _size(one), "records": records.get(one.file.name)}
                for one in shards
            ],
            "faults": census.faults.count,
            "rules": census.faults.summary(),
            "fields": [_about_field(field, census.records) for field in census.fields],
            "examples": shown_records(census),
        }
    )


def _ignore(error: Exception) -> None:
    """The report counts it."""


def _size(shard: Shard) -> int | None:
    with suppress(OSError):
        return shard.file.size()
    return None


def _shared_name(names: list[str], parent: str) -> str:
    """That of the one file or set, or else of the folder that they are all in."""
    first, *others = dict.fromkeys(_SHARD_NUMBER.sub("", n.removeprefix(parent)) for n in names)
    return (os.path.basename(parent[:-1]) or f"{first} and others") if others else first


def _about_field(field: Field, records: int) -> dict[str, Any]:
    # A default, or a list of choices, may give a hidden value away.
    *_, presence, limits = row_of(field.column, value_for) if field.column else ("", "")
    return {
        "name": field.name,
        "key": field.key,
        "section": field.section,
        "type": field.type,
        "rules": "" if field.is_hidden else ", ".join(filter(None, (presence, limits))),
        "hidden": field.is_hidden,
        "images": field.holds_images,
        "size_unit": field.size_unit,
        "missing": records - field.present,
        "takes_default": "default" in presence and presence != "default None",
        "missing_items": field.gaps,
        **{name: _figures(field, tally) for name, tally in field.tallies.items()},
    }


def _figures(field: Field, tally: Tally) -> dict[str, Any] | None:
    if not tally.count and not tally.not_finite:
        return None
    values, counts = tally.distribution()
    figures = {
        "count": tally.count,
        "not_finite": dict(tally.not_finite),
        "exact": tally.is_exact,
        "distinct": len(values) if tally.is_exact else None,
        "commonest": field.commonest(tally),
    }
    if tally.low is None:
        return figures
    spell = field.spell if tally is field.values else int
    totals = counts.cumsum()
    ranks = totals.searchsorted(np.multiply(_QUANTILES, totals[-1]))
    element = field.element if tally is field.values else None
    inner = _inner_edges(tally.low, tally.high, bool(element and element.dtype.endswith("[us]")))
    below = np.append(0, totals)[values.searchsorted(np.array(inner, values.dtype))]
    bins = np.diff(below, prepend=0, append=totals[-1]) * (tally.count / totals[-1])
    return figures | {
        "min": spell(tally.low),
        "max": spell(tally.high),
        "quantiles": {str(q): spell(values[at]) for q, at in zip(_QUANTILES, ranks, strict=True)},
        "histogram": {
            "edges": list(map(spell, [tally.low, *inner, tally.high])),
            "counts": np.rint(bins).astype(np.int64).tolist(),
        },
    }


def _inner_edges(low: Any, high: Any, is_time: bool) -> list[Any]:
    """Round numbers between two ends. Decimals keep the digits of an int, and cannot overflow."""
    if low == high:
        return []
    least = (Decimal(high) - Decimal(low)) / _MOST_BINS
    unit = next((unit for unit in _TIME_UNITS if is_time and 5 * least >= unit), 1)
    power = unit * Decimal(10) ** (least / unit).adjusted()
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    step = max(step, Decimal(unit)) if (is_whole := isinstance(low, int)) else step
    places = range(math.floor(Decimal(low) / step), math.ceil(Decimal(high) / step) + 1)
    edges = dict.fromkeys(type(low)(place * step) for place in places)
    return [edge for edge in edges if low < edge < high or (is_whole and edge == high)]
