"""From a field's tallies to its quantiles, histograms and commonest values."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any

import numpy as np

from typedrecord._census.fields import Field
from typedrecord._census.tallies import Tally
from typedrecord._models.rebuild import value_for
from typedrecord._schema.display import row_of

_QUANTILES = (0.01, 0.25, 0.5, 0.75, 0.99)
_MOST_BINS = 40
# In microseconds: a day, an hour, a minute and a second.
_TIME_UNITS = (86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000)


def figures_of(field: Field, records: int) -> dict[str, Any]:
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
