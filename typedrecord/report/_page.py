"""The page. Jinja escapes all text, and a chart holds only numbers and times."""

import functools
import re
import shlex
from statistics import fmean
from typing import Any
from xml.etree import ElementTree

import jinja2
import leather

from typedrecord._census.fields import percent
from typedrecord._errors import printable, shortened
from typedrecord.report._records import visible

_WIDTH, _HEIGHT, _AXIS_CHARACTERS = 300, 170, 31
_UNIT = leather.Linear(0, 1)


def page_of(facts: dict[str, Any], is_framed: bool) -> str:
    page = _template().render(facts, is_framed=is_framed)
    return page.encode("ascii", "xmlcharrefreplace").decode()  # Any encoding can then save it.


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("typedrecord.report", ""),
        autoescape=True,
        finalize=lambda value: printable(shortened(value)) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(chart=_chart, labels=_labels, visible=visible)
    environment.filters.update(of=percent, quoted=shlex.quote, number="{:,}".format)
    return environment.get_template("page.html")


def _labels(values: list[Any]) -> list[str]:
    """Numbers and times, with enough digits to tell them apart."""
    for digits in range(4, 18):
        labels = [_label(value, digits) for value in values]
        if len(set(labels)) >= len(set(values)):
            break
    return labels


def _label(value: Any, digits: int) -> str:
    if isinstance(value, str) and "P" in value:  # A duration, such as P1DT2H30M.
        return re.sub("[PT]", "", re.sub("(?<=[DHM])(?=.)", " ", value)).lower()
    if isinstance(value, str):
        moment = value.removesuffix("+00:00").removesuffix("T00:00:00")
        if not ("T" in moment and ":" in moment):
            return moment
        # The date alone, and then with minutes, and with seconds.
        return moment[: {4: 10, 5: 16, 6: 19}.get(digits)].replace("T", " ")
    if abs(value) >= 1e12 or (isinstance(value, float) and abs(value) < 10**digits):
        return f"{value:.{digits}g}" if digits < 16 else str(value)
    return f"{round(value):,}" if abs(value) >= 10_000 else str(round(value))


def _ticks(labels: list[str]) -> range:
    """Every so many of the edges, so that their labels have room and are the roundest."""
    gap = len(labels) * (max(map(len, labels), default=0) + 2) / _AXIS_CHARACTERS
    strides = [stride for stride in (1, 2, 4, 5, 10, 20, 100) if stride >= gap][:3]
    choices = (range(first, len(labels), stride) for stride in strides for first in range(stride))
    digits = [len(label.lstrip("-").rstrip("0,:")) for label in labels]
    return min(
        filter(None, choices),
        key=lambda ticks: (-min(len(ticks), 3), fmean(digits[at] for at in ticks)),
        default=range(0),
    )


def _chart(histogram: dict[str, Any]) -> str:
    """It is drawn in a unit square, so that no value is too large for a scale."""
    counts, labels = histogram["counts"], _labels(histogram["edges"][1:-1])
    places, most = {(at + 1) / len(counts): labels[at] for at in _ticks(labels)}, max(counts)
    chart = leather.Chart()
    chart.set_x_scale(_UNIT)
    chart.set_y_scale(_UNIT)
    chart.add_x_axis(list(places), lambda place, *_: places[place])
    chart.add_y_axis([0, 1], lambda share, *_: f"{share * most:,}")
    outline = []
    for at, count in enumerate(counts):
        left, right = (at + 0.05) / len(counts), (at + 0.95) / len(counts)
        if height := count and max(count / most, 0.015):  # A rare value must still show.
            outline += [(left, 0), (left, height), (right, height), (right, 0)]
    chart.add_line(outline)
    drawing = ElementTree.tostring(chart.to_svg_group(_WIDTH, _HEIGHT), "unicode")
    drawing = re.sub(r"(?<=\.\d)\d+(?= [\dL])", "", drawing)  # Tenths of a pixel are enough.
    view = f"12 6 {_WIDTH - 20} {_HEIGHT - 18}"
    return f'<svg class="chart" role="img" viewBox="{view}">{drawing}</svg>'
