"""Makers of scalars and arrays, within their constraints and out to their edges."""

import functools
import ipaddress
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, get_args
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pydantic
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from hypothesis.extra.numpy import arrays

from typedrecord._faults import Fault
from typedrecord._models.binding import ScalarBinding
from typedrecord._models.custom import SerializedBinding
from typedrecord._models.rebuild import annotation_for
from typedrecord._schema import nodes
from typedrecord._types.elements.element import BOUNDS
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._wire.numbers import dtype_named, is_bfloat16
from typedrecord.testing._guessing import Guesser, Hints
from typedrecord.testing._makers import SPARE, Dimension, Leaf, Maker, Strategy, cycled, distinct

# A strategy for plain values, and the edges to aim at. Edges that are invalid are dropped later.
_Candidates = tuple[Strategy, list[Any]]

_CHARACTERS = st.characters(codec="utf-8")
_LONG_TEXT = 300  # More than one byte can count.
_LONGEST_TEXT = 2**17
LONGEST_AXIS = 4096
_ZONES: list[tzinfo] = [timezone(timedelta(minutes=minutes)) for minutes in (0, 60, -210, 765)]
with suppress(ZoneInfoNotFoundError):  # Windows has no zones unless tzdata is installed.
    _ZONES.append(ZoneInfo("Europe/Berlin"))

# Each list starts with its simplest value.
_INTEGERS = (0, 1, -1, 2, 10, 128, 255, 256, -129, 2**16, 2**24 + 1, 2**31, 2**32, 2**53 + 1)
_FLOATS = (0.0, 1.0, -1.0, 0.5, -0.0, 0.1, 1 / 3, 1e-7, 1e16)
_DECIMALS = ("0", "1", "-1", "0.1", "0.29", "-0.01", "1.50", "0.001", "1E+2")
# A leap day in 2024, and two days whose week belongs to the year after and to the year before.
_DAYS = (19_782, 20_087, 18_628)
_DAY = 86_400 * 10**6
# In microseconds: a second, a day, and moments on those days that have a fraction.
_MOMENTS = (0, 1, -1, 10**6, _DAY, -_DAY, *(day * _DAY + 45_296_789_012 for day in _DAYS))
_TEXTS = (
    *("", "a", "A", " ", " a ", "a b", "0", "007", "-1", "None", "null", "\0", "a\0", "a\0b"),
    *("a,b", "a\nb", "a\r\n", "a\tb", "a/b|c;d:e=f.g-h_i", "\"'", "\\n", "%20&+"),
    *("%2520", "&amp;amp;"),  # Unescaping these twice differs from doing it once.
    *("\xe9", "e\u0301", "\xdf", "\u6771", "\U0001f600", "\ufeff"),
)
_BYTES = (b"", b"a", b"\0", b"a\0", b"\0a", b"\xff", b"\x80a", b" a\n", b"a,b", b"\xc3\xa9")
_PATHS = (".", "a", "a/b.c", "/", "/a", "..", "a/../b", "a b", "a.tar.gz", "A", "\xe9", "~")
_UUID = "00000000-0000-4000-8000-000000000000"

# A type that is stored as its own text is offered all of these, and keeps those that it takes.
_URL_ENDINGS = (
    *("example.com/a", "example.com", "user:p%40ss@example.com:8080/a%20b/?q=1&r=%C3%A9#top"),
    *("b\xfccher.example/\xe9", "[2001:db8::1]/A", "/a"),
)
_SAMPLES = (
    *("0", "1", "-1", "1/3", "-7/2", "1.5", "1+2j", "1.2.3", "1KiB"),
    *("a", "", "A b", "\xe9", "^a+$"),
    *("0.0.0.0", "192.0.2.1", "255.255.255.255", "::", "::1", "2001:db8::1", "::ffff:192.0.2.1"),
    *("192.0.2.0/24", "192.0.2.1/24", "0.0.0.0/0", "2001:db8::/32", "2001:db8::1/64"),
    *("a@example.com", "A.b+c@Example.org", "\xe9@b\xfccher.de", "Ann Lee <a@example.com>"),
    *("UTC", "Europe/Paris", "America/St_Johns", "2024-02-29", "2024-02-29T12:00:00Z", "PT1S"),
    *("US", "USA", "USD", "en", "red", "#01abef", "+12025550123", "00:00:5e:00:53:01"),
    *("example.com", "4242424242424242", "9780306406157", "0" * 24, "0" * 26),
)
_WHOLE_NUMBERS = (0, 1, -1, 2, 100, 1023, 1025, 2**31, 2**53 + 1, 2**63 - 1)
_KNOWN_TO_HYPOTHESIS = (Fraction, ipaddress.IPv4Address, ipaddress.IPv6Address)

USUAL_ARRAYS = (  # For an annotation that names no dtype, and so no shape either.
    *(("float32", (None,)), ("float32", (None, None)), ("float64", (None, None))),
    *(("uint8", (None, None, 3)), ("int64", (None,)), ("bool", (None, None)), ("float64", ())),
)

_JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(_CHARACTERS) | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(_CHARACTERS), inner),
    max_leaves=5,
)
_JSON_SCALARS = (None, 0, -1, 2**64, 0.1, 1.0, False, "", "1", "\0\xe9")
ANY_JSON = Leaf(_JSON_VALUES, [*_JSON_SCALARS, [], {}, [None], {"b": 1, "a": [{}]}])


def scalar_maker(binding: ScalarBinding, hints: Hints, float_element: str) -> Maker:
    """A bare `float` gets the values of `float_element`."""
    node = binding.node
    if node.stored_as.annotation is float:
        node = nodes.Scalar(float_element, node.constraints)
    maker = _Scalars(node, binding.lift, hints)
    if not node.stored_as.has_zone:
        return maker
    may_be_naive = node.stored_as.annotation is datetime and not node.constraints.declared()
    zones = [*_ZONES, *[None] * may_be_naive]
    shifted = [_in_zone(moment, zone) for moment in maker.edges[:1] for zone in zones[1:]]
    moments = st.builds(_in_zone, maker.strategy, st.sampled_from(zones))
    return Leaf(moments, [*maker.edges, *shifted])


def with_version(version: int, uuid: UUID) -> UUID:
    digits = UUID(int=uuid.int, version=4).hex  # Which sets the variant too.
    return UUID(f"{digits[:12]}{version}{digits[13:]}")


def _in_zone(moment: datetime, zone: tzinfo | None) -> datetime:
    if zone is None:
        return moment.replace(tzinfo=None)
    # A place's early offsets have seconds, which JSON cannot spell.
    first_year = 1900 if isinstance(zone, ZoneInfo) else 2
    return moment.astimezone(zone) if first_year <= moment.year < 9999 else moment


class _Scalars(Leaf):
    def __init__(self, node: nodes.Scalar, lift: Callable[[Any], Any], hints: Hints) -> None:
        strategy, edges = _plain_values(node, hints)
        super().__init__(strategy.map(lift), list(map(lift, edges)))
        self._node, self._lift, self._hints = node, lift, hints

    def guess(self, guesser: Guesser) -> Any:
        sample, kind = guesser.sample(self), self._node.stored_as.python_type
        if kind in (int, float, Decimal):
            number = guesser.number(self._hints.numbers, is_whole=kind is int)
            plain: Any = str(number) if kind is Decimal else number
        elif kind in (str, bytes):
            plain = self._text_like(sample, guesser)
        else:
            return sample
        plain = None if guesser.chance(0.15) else _validated(self._node, plain)
        return guesser.remember(sample if plain is None else self._lift(plain))

    def _text_like(self, sample: Any, guesser: Guesser) -> Any:
        matches = _matches_among(self._hints) if isinstance(sample, str) else []
        if matches and guesser.chance(0.5):
            return guesser.choice(matches)
        words = self._hints.words_like(sample)
        if words and guesser.chance(0.4):
            word = guesser.choice(words)
            return guesser.choice([word, word + sample, sample + word, sample + word + sample])
        if guesser.chance(0.2):
            return guesser.earlier(sample)
        filler = sample or ("a" if isinstance(sample, str) else b"a")
        return cycled(filler, guesser.size(self._hints.numbers))


@functools.lru_cache(maxsize=512)
def _plain_values(node: nodes.Scalar, hints: Hints) -> _Candidates:
    strategy, candidates = _candidates(node, hints)
    validated = (_validated(node, candidate) for candidate in candidates)
    edges = distinct([plain for plain in validated if plain is not None], repr)
    return (strategy | st.sampled_from(edges) if edges else strategy), edges


def _candidates(node: nodes.Scalar, hints: Hints) -> _Candidates:
    """Chosen by the class of the element's objects. Hypothesis makes those of any other class."""
    limits, element = node.constraints, node.stored_as
    kind = element.python_type
    if element.span is not None:
        return _integers(node, hints, *element.span)
    if element.notation == "json":
        return st.integers().map(str), ["0"]
    if kind is bool:
        return st.booleans(), [False, True]
    if kind is float:
        return _floats(node, hints)
    if kind is Decimal:
        return _decimals(node, hints)
    if kind is str:
        usual = [*_TEXTS, *_matches_among(hints)]
        return _texts(node), _at_every_length(usual, "a\xe9", node, hints)
    if kind is bytes:
        return _sized(st.binary, limits), _at_every_length([*_BYTES], b"a\xff", node, hints)
    if kind is EncodedImage:
        pixels = nodes.Tensor("uint8", limits.shape or (None, None, None), "png")
        return _valid(ArrayMaker(pixels, {}).strategy.map(pixels.stored_as.encode), node), []
    if kind is UUID:
        return (st.uuids(version=4) | st.uuids()).map(str), [_UUID, "0" * 32, "f" * 32]
    if kind is Path:
        return st.lists(st.text(_CHARACTERS, max_size=6), max_size=3).map("/".join), [*_PATHS]

    def stored(value: Any) -> Any:
        with suppress(ValueError, Fault):  # The element may hold only some of its class's objects.
            return element.store(value)

    return _valid(st.from_type(kind).map(stored).filter(lambda plain: plain is not None), node), []


def _multiples(limits: nodes.Constraints, step: Any, low: Any, high: Any) -> _Candidates:
    """Any multiple of `step` within all the bounds, and the least and the greatest."""
    first, last = math.ceil(low / Fraction(step)), math.floor(high / Fraction(step))
    for name, value in limits.declared().items():
        if name in BOUNDS and math.isfinite(float(value)):
            count = Fraction(value) / Fraction(step)
            if name in ("gt", "ge"):
                first = max(first, math.floor(count) + 1 if name == "gt" else math.ceil(count))
            else:
                last = min(last, math.ceil(count) - 1 if name == "lt" else math.floor(count))
    if first > last:
        return st.nothing(), []
    return st.integers(first, last).map(step.__mul__), [step * first, step * last]


def _integers(node: nodes.Scalar, hints: Hints, low: int, high: int) -> _Candidates:
    step = abs(Fraction(node.constraints.multiple_of or 1)).numerator
    multiples, ends = _multiples(node.constraints, step, low, high)
    dtype = np.dtype(node.stored_as.dtype)
    unit = np.datetime_data(dtype)[0] if dtype.kind in "mM" else ""
    usual = {"us": _MOMENTS, "D": (*_INTEGERS, *_DAYS)}.get(unit, _INTEGERS)
    hinted = [number + by for number in hints.integers for by in (0, 1, -1)]
    return multiples, [*usual, *hinted, *ends]


def _floats(node: nodes.Scalar, hints: Hints) -> _Candidates:
    limits, element = node.constraints, node.stored_as
    if limits.multiple_of:
        step = Fraction(str(limits.multiple_of))
        multiples, ends = _multiples(limits, step, -1000 * step, 1000 * step)
        if not ends:  # The bounds lie far from zero.
            multiples, ends = _multiples(limits, step, -(2**53) * step, 2**53 * step)
        return _valid(multiples.map(float), node), [0.0, *map(float, ends)]
    narrow: Any = np.float64 if element.dtype == "float64" else np.float32
    largest = float(np.finfo(np.float32 if element.kind == "float" else np.float64).max)
    # Hypothesis wants bounds of this very width. Each is the declared one, rounded, or next to it.
    with np.errstate(over="ignore"):
        bounds = [narrow(value) for name, value in limits.declared().items() if name in BOUNDS]
        bounds += [np.nextafter(one, narrow(to)) for one in bounds for to in (-np.inf, np.inf)]
    near = [one for one in (-largest, largest, *map(float, bounds)) if abs(one) <= largest]
    if not (ends := [one for one in near if _validated(node, one) is not None]):
        return st.nothing(), []
    extremes = [float(np.finfo(narrow).smallest_subnormal), min(ends), max(ends)]
    usual = [float(narrow(one)) for one in (*_FLOATS, *hints.numbers) if abs(one) <= largest]
    inside = st.floats(min(ends), max(ends), width=64 if narrow is np.float64 else 32)
    return inside, [*usual, *extremes, -math.inf, math.inf, math.nan]


def _decimals(node: nodes.Scalar, hints: Hints) -> _Candidates:
    limits = node.constraints.arguments(node.stored_as)
    digits, places = limits.get("max_digits"), limits.get("decimal_places")
    reach = max([0, *(limits[name].adjusted() for name in limits.keys() & BOUNDS)])
    options, ends = [], []
    for count in range(min(6 if places is None else places, 6 if digits is None else digits) + 1):
        step = limits.get("multiple_of") or Decimal(1).scaleb(-count)
        whole = 12 + reach if digits is None else digits - (count if places is None else places)
        largest = 10**whole - Fraction(1, 10**count)
        multiples, its_ends = _multiples(node.constraints, step, -largest, largest)
        options.append(multiples)
        ends.append([*its_ends, step])
    special = ["NaN", "Infinity"] if limits == {"allow_inf_nan": True} else []
    edges = [*_DECIMALS, *hints.numbers, *ends[0], *ends[-1], *special]
    return _valid(st.one_of(options).map(str), node), list(map(str, edges))


def _at_every_length(usual: list[Any], filler: Any, node: nodes.Scalar, hints: Hints) -> list[Any]:
    """Edges of text or bytes: the usual ones, padded as needed, and some of telling lengths."""
    low, high = node.constraints.min_length or 0, node.constraints.max_length
    letter, wide = filler[:1], filler[1:]
    for text in reversed(hints.words_like(filler)):
        usual[1:1] = [text, letter + text + letter, text + text]
    lengths = [_LONG_TEXT if high is None else high, *(n + 1 for n in hints.integers if n > 0)]
    long = [one * min(n, _LONGEST_TEXT) for n in lengths for one in (letter, wide)]
    return [letter * (low - len(text)) + text for text in (*usual, *long)]


def _sized(make: Callable[..., Strategy], limits: nodes.Constraints) -> Strategy:
    """A long text repeats a short one: hypothesis limits an example's size."""
    low, high = limits.min_length or 0, limits.max_length
    if low <= _LONG_TEXT:
        return make(min_size=low, max_size=high)
    return st.builds(cycled, make(min_size=1), st.integers(low, min(high or 2 * low, 2 * low)))


def _texts(node: nodes.Scalar) -> Strategy:
    limits = node.constraints
    anything = _sized(functools.partial(st.text, _CHARACTERS), limits)
    if limits.pattern is None:
        changes_text = limits.strip_whitespace or limits.to_lower or limits.to_upper
        return _valid(anything, node) if changes_text else anything
    try:
        pattern = re.compile(limits.pattern)
    except re.error:  # Syntax that only pydantic's engine knows.
        return anything
    fitted = st.builds(_fitted, _matching(pattern), st.just(limits), st.integers(0, 64))
    return _valid(st.one_of(fitted, _matching(pattern, fullmatch=False)), node)


def _matching(pattern: re.Pattern[str], fullmatch: bool = True) -> Strategy:
    return st.from_regex(pattern, fullmatch=fullmatch, alphabet=_CHARACTERS)


@functools.lru_cache(maxsize=512)
def _matches_among(hints: Hints) -> list[str]:
    """A few texts that match each pattern. A function's pattern need not be one that can be met."""
    found = []
    for pattern in hints.patterns:
        with suppress(InvalidArgument):
            found += Leaf(_matching(pattern)).edges
    return found


def _fitted(text: str, limits: nodes.Constraints, place: int) -> str:
    """Repeat or cut at one place to meet the lengths, which often keeps a pattern matched."""
    place %= len(text) or 1
    if limits.max_length is not None and len(text) > limits.max_length:
        place = min(place, limits.max_length)
        return text[:place] + text[place + len(text) - limits.max_length :]
    padding = text[place : place + 1] * ((limits.min_length or 0) - len(text))
    return text[:place] + padding + text[place:]


@functools.lru_cache(maxsize=512)
def _validator(node: nodes.Scalar) -> Callable[[Any], Any]:
    return pydantic.TypeAdapter(annotation_for(node)).validate_python


def _validated(node: nodes.Scalar, plain: Any) -> Any:
    """A plain value as validation leaves it, or None if it is refused."""
    element = node.stored_as
    try:
        stored = element.store(_validator(node)(element.load(plain)))
        _validator(node)(element.load(stored))  # Rounding or a change of case may break a limit.
    except (ValueError, ArithmeticError, Fault):
        return None
    return stored


def _valid(candidates: Strategy, node: nodes.Scalar) -> Strategy:
    """Draw again a few times rather than filter, so that the model can say which field fails."""

    @st.composite
    def likely_valid(draw: st.DrawFn) -> Any:
        for _ in range(8):
            candidate = draw(candidates)
            if (plain := _validated(node, candidate)) is not None:
                return plain
        return candidate

    return candidates if candidates.is_empty else likely_valid()


def serialized_maker(binding: SerializedBinding, hints: Hints) -> Maker | None:
    """None if no text is known that the type takes."""

    def is_taken(plain: Any) -> bool:
        try:
            binding.load(binding.node.stored_as.store(plain))
        except (Fault, ValueError):
            return False
        return True

    described: dict[str, Any] = {}
    with suppress(pydantic.PydanticUserError):
        described = binding.adapter.json_schema()
    if not binding.node.stored_as.text:
        bounds = [described[name] for name in ("minimum", "maximum") if name in described]
        samples: list[Any] = [*_WHOLE_NUMBERS, *bounds, *hints.integers]
        others: list[Strategy] = [st.integers(0, 2**63 - 1)]
    else:
        urls = [f"{s}://{ending}" for s in _schemes(binding.annotation) for ending in _URL_ENDINGS]
        samples = [*_SAMPLES, *urls, *hints.words]
        others = [st.text(_CHARACTERS)] if is_taken("any text\0") else []
        if binding.annotation in _KNOWN_TO_HYPOTHESIS:
            others = [st.from_type(binding.annotation).map(str)]
        elif "pattern" in described:
            with suppress(re.error):
                others = [_matching(re.compile(described["pattern"]))]
    taken = list(filter(is_taken, [*samples, *described.get("examples", ())]))
    if not taken:
        return Leaf(others[0].filter(is_taken).map(binding.lift)) if others else None
    known = st.sampled_from(taken)
    # A refused draw falls back on a known value, so that no example is lost to a filter.
    mended = [other.map(lambda plain: plain if is_taken(plain) else taken[0]) for other in others]
    edges = distinct(map(binding.lift, taken), repr)
    return Leaf(st.one_of(known, *mended).map(binding.lift), edges)


def _schemes(annotation: Any) -> Iterator[str]:
    """Those that one of pydantic's URL types, or its `UrlConstraints`, allow."""
    for part in (annotation, *get_args(annotation)):
        allowed = getattr(getattr(part, "_constraints", part), "allowed_schemes", None)
        yield from (allowed or ())[:2]
    yield "https"


class ArrayMaker(Maker):
    """`named` has the fields around it. If it `has_steps`, they are its first axis."""

    def __init__(
        self, node: nodes.Tensor, named: Mapping[str, Dimension], has_steps: bool = False
    ) -> None:
        self._dtype, self._has_steps = dtype_named(node.dtype), has_steps
        self.dims = [named.get(d) or Dimension() if isinstance(d, str) else d for d in node.dims]
        low, high = node.constraints.min_length or 0, node.constraints.max_length
        longest = [high] if high and high <= LONGEST_AXIS else []
        first = [n for n in (*range(low, low + SPARE + 1), *longest) if high is None or n <= high]
        self._lengths = [first] if has_steps else []
        for axis in range(len(node.dims) - has_steps):
            allowed = node.stored_as.sizes(node.dtype, axis)
            tried = range(SPARE + 1) if self._lengths else first
            self._lengths.append([length for length in tried if length in allowed])
        # Hypothesis does not know bfloat16, which is the top half of a float32.
        drawn = np.dtype(np.float32) if is_bfloat16(self._dtype) else self._dtype
        self._values = Leaf(arrays(drawn, st.integers(1, SPARE)), _telling_values(drawn))

        @st.composite
        def any_array(draw: st.DrawFn) -> Any:
            shape = [draw(st.sampled_from(axis)) for axis in self._axes()]
            return self._filled(draw(arrays(drawn, math.prod(shape))), shape)

        self.strategy = any_array()

    def _fixed(self) -> list[int | None]:
        return [dim.length if isinstance(dim, Dimension) else dim for dim in self.dims]

    def _axes(self) -> list[list[int]]:
        """The lengths that each axis may have."""
        pairs = zip(self._fixed(), self._lengths, strict=True)
        return [lengths if fixed is None else [fixed] for fixed, lengths in pairs]

    def _filled(self, values: Any, shape: Sequence[int]) -> Any:
        if self._has_steps and shape[0] == 0:  # Nothing is stored that could keep the other axes.
            shape = (0, *(fixed or 0 for fixed in self._fixed()[1:]))
        with np.errstate(all="ignore"):
            return np.resize(values, shape).astype(self._dtype, copy=False)

    def _edges(self) -> list[Any]:
        axes, (zeros, counting, *others) = self._axes(), self._values.edges
        if not all(axes):
            return []
        # Each axis of another length, so that a transposition shows.
        usual = [axis[min(place + 2, len(axis) - 1)] for place, axis in enumerate(axes)]
        corners = itertools.islice(itertools.product(*({a[0]: 0, a[-1]: 0} for a in axes)), 16)
        shaped = [self._filled(zeros, shape) for shape in corners]
        return shaped + [self._filled(values, usual) for values in (counting, *others)]

    def guess(self, guesser: Guesser) -> Any:
        shape = []
        for place, axis in enumerate(self._axes()):
            length = guesser.size(axis=place)
            shape.append(length if length in axis else guesser.choice(axis))
        values = guesser.sample(self._values)
        if guesser.chance(0.5):
            values = self._values.edges[0] + np.array(guesser.chance(0.5), values.dtype)
        return self._filled(values, shape)


def _telling_values(dtype: np.dtype[Any]) -> list[Any]:
    rows: list[Any] = [[0], range(7)]
    if dtype.kind in "iu":
        rows += [[np.iinfo(dtype).max], [np.iinfo(dtype).min]]
    if dtype.kind in "fc":
        rows += [[0.1, -1], [np.finfo(dtype).max], [np.nan], [np.inf, -np.inf]]
    return [np.array(row, dtype) for row in rows]
