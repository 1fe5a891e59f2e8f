"""What `infer(decode=True)` adds: guesses at what features mean, and the fields that they give.

A *content* is what one key's bytes hold. A *relation* lays one value out over several keys: their
names only suggest it, and the numbers in every record must then agree. A guess is dropped once a
record contradicts it.
"""

import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain, pairwise, product, takewhile
from typing import Any

import numpy as np

from typedrecord._infer import fields
from typedrecord._infer.fields import SLASHES_AND_DOTS, FieldDraft
from typedrecord._infer.survey import DTYPE_OF, FeatureId, Profile, Sighting, Survey, image_header
from typedrecord._schema import nodes
from typedrecord._wire.examples.slots import Kind
from typedrecord._wire.images import decode_image
from typedrecord._wire.tensors import parse_tensor, tensor_bytes

_TENSOR_START = b"\x08"  # The tag of the dtype, which every writer puts first.
_WIDEST_NUMBER = 16

_RAGGED_VALUES = "/ragged_flat_values"

# How the key of flat values ends, what stands there in the row lengths' keys, and their first
# number. These are the spellings of TFDS, TensorFlow Transform and TF-GNN.
_RAGGED = [
    (_RAGGED_VALUES, "/ragged_row_lengths_", 0),
    ("$ragged_values", "$row_lengths_", 1),
    ("", ".d", 1),
]
_VALUES_SUFFIX = re.compile(r"(^|_)(raw|data|bytes|buffer|encoded|values?)$")
_AXES = [
    *(("height", "width", channels) for channels in ("channels", "depth", "channel")),
    ("height", "width"),
    ("rows", "cols"),
]
_MAX_RANK = 32
_MAX_INFLATED_BYTES = 1 << 28
_SAMPLED_BYTES = 1 << 14
# By a float's size in bytes, the least and the greatest that is at all usual.
_ORDINARY_FLOATS = {4: (1e-12, 1e12), 8: (1e-30, 1e30), 2: (2.0**-7, 65504.0)}


@dataclass
class Allowance:
    """All the features of a record draw on one `max_record_bytes`, as they do in a reader."""

    limit: int
    taken: Counter[int] = field(default_factory=Counter)  # By row, for the records at hand.
    refused_keys: set[str] = field(default_factory=set)

    def take(self, size: int, row: int, key: str) -> bool:
        """Whether an array of so many bytes still fits. If it does, it is counted."""
        if fits := self.taken[row] + size <= self.limit:
            self.taken[row] += size
        else:
            self.refused_keys.add(key)
        return fits


@dataclass
class _Content:
    """Image files, or else serialized tensors."""

    key: str
    allowance: Allowance
    holds_images: bool
    decodes: bool  # If not, only an image's header is read, which is quick but misses damage.

    def __post_init__(self) -> None:
        self.dtype, self.count, self.fits_an_array = "", 0, True
        self.dims: nodes.Shape = ()
        self.formats, self.channels = set[str](), set[int]()

    def holds_in(self, seen: Sighting) -> bool:
        add = self._add_image if self.holds_images else self._add_tensor
        try:
            for shape in map(add, seen.values, seen.value_rows()):
                pairs = zip(self.dims if self.count else shape, shape, strict=True)  # Of one rank.
                self.dims = tuple(size if size == dim and size else None for dim, size in pairs)
                self.count += 1
        except ValueError:
            return False
        return True

    def _add_image(self, value: bytes, row: int) -> tuple[int, ...]:
        if (header := image_header(value)) is None:
            raise ValueError("not an image")
        self.formats.add(header.format.upper())
        self.channels.add(header.channels)
        self.dtype = self.dtype or header.dtype
        size = header.height * header.width * header.channels * np.dtype(header.dtype).itemsize
        self.fits_an_array &= self.dtype == header.dtype
        self.fits_an_array = self.fits_an_array and self.allowance.take(size, row, self.key)
        if self.decodes and self.fits_an_array:
            try:
                decode_image(value, header)
            except (ValueError, ImportError):
                self.fits_an_array = False
        return header.height, header.width

    def _add_tensor(self, value: bytes, row: int) -> tuple[int, ...]:
        # A few stray bytes can parse as a tensor that is all one repeated value.
        most_bytes = _WIDEST_NUMBER * len(value)
        if not value.startswith(_TENSOR_START) or (size := tensor_bytes(value, ())) > most_bytes:
            raise ValueError("not a tensor")
        if not self.allowance.take(size, row, self.key):
            raise ValueError("too large a tensor")
        array = parse_tensor(value)
        self.dtype = self.dtype or array.dtype.name
        if array.dtype.name != self.dtype or self.dtype not in nodes.DTYPES or len(value) < 5:
            raise ValueError("not a tensor of the same numbers")
        return array.shape

    def result(self) -> tuple[nodes.Leaf, str]:
        """The type of one value, and the guess in words."""
        # One value alone cannot show that a size is fixed.
        shape = self.dims if self.count > 1 else (None,) * len(self.dims)
        if not self.holds_images:
            return nodes.Tensor(self.dtype, shape, "tensor"), f"serialized tensors of {self.dtype}"
        words = f"{' and '.join(sorted(self.formats))} images"
        if not self.fits_an_array:
            return nodes.Scalar("encoded_image"), words
        # The fewest channels that lose nothing of any file.
        channels = (3 if self.channels & {3, 4} else 1) + bool(self.channels & {2, 4})
        # Every format is read, and this one writes the pixels back as they are.
        return nodes.Tensor(self.dtype, (*shape, channels), "png"), words


@dataclass
class _Relation:
    """Values under `key`, laid out by the numbers under `others`."""

    key: str
    others: tuple[str, ...]
    share: int = field(default=0, init=False)  # The values for each place, once a record shows it.

    def holds_in(self, seen: Sighting, integers: Mapping[str, Sighting]) -> bool:
        if not all(key in integers for key in self.others):
            return False
        by_row = [integers[key].by_row() for key in self.others]
        for row, values in seen.by_row().items():
            others = [list(map(int, other[row])) for other in by_row if row in other]
            is_sound = len(others) == len(by_row) and min(chain(*others), default=0) >= 0
            if not (is_sound and self.holds(values, others, row)):
                return False
        return True

    def holds(self, values: Any, others: list[list[int]], row: int) -> bool:
        raise NotImplementedError

    def _shares_out(self, count: int, places: int) -> bool:
        self.share = self.share or (count // places if places else 0)
        return count == places * self.share and (self.share > 0 or not places)


@dataclass
class NestedLists(_Relation):
    """Flat values, and the lengths of each level's rows. A place is an innermost item."""

    stem: str  # What to name the field after.

    def holds(self, values: Any, others: list[list[int]], row: int) -> bool:
        is_nested = all(sum(outer) == len(inner) for outer, inner in pairwise(others))
        return is_nested and self._shares_out(len(values), sum(others[-1]))


@dataclass
class ShapedArray(_Relation):
    """An array's numbers or bytes. `others` has the key of its shape, or one for each size."""

    kind: Kind
    inflates: Allowance | None = None  # If its bytes are compressed, what they may expand into.
    rank: int = 0
    shapes: Counter[tuple[int, ...]] = field(default_factory=Counter)  # The first two, at most.
    float_scores: Counter[int] = field(default_factory=Counter)  # By size. Over 0 is likely.

    def holds(self, values: Any, others: list[list[int]], row: int) -> bool:
        dims = [size for sizes in others for size in sizes]
        self.rank = self.rank or len(dims)
        has_lists = len(others) > 1 and any(len(sizes) != 1 for sizes in others)
        if has_lists or not 0 < len(dims) == self.rank <= _MAX_RANK:
            return False
        places = math.prod(dims)
        if len(self.shapes) < 2:
            self.shapes[tuple(dims)] += 1
        if self.kind == "bytes":
            if len(values) != 1 or (values := self._buffer(values[0], places, row)) is None:
                return False
            for size in _ORDINARY_FLOATS:
                self.float_scores[size] += _float_score(values, size)
        return self._shares_out(len(values), places)

    def _buffer(self, value: bytes, places: int, row: int) -> bytes | None:
        if (allowance := self.inflates) is None:
            return value
        most = min(8 * places, allowance.limit - allowance.taken[row], _MAX_INFLATED_BYTES)
        stream = zlib.decompressobj()
        try:
            inflated = stream.decompress(value, most + 1)
        except zlib.error:
            return None
        fits = allowance.take(len(inflated), row, self.key)
        return inflated if fits and stream.eof and not stream.unused_data else None

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, if several records have it and none has another."""
        (shape, records), *others = self.shapes.items()
        return shape if records > 1 and all(shape) and not others else None

    def node(self) -> nodes.Tensor | None:
        """Its `shape_key`, or its `names`, are whole keys. None if no dtype fits."""
        has_shape_key = len(self.others) == 1
        # The dtypes to try, each with its size in the units of `share`.
        encoding, dtypes = "values", [(DTYPE_OF.get(self.kind, ""), 1)]
        if self.kind == "bytes":
            encoding = "zlib" if self.inflates else "raw"
            dtypes = [(f"float{8 * n}", n) for n in _ORDINARY_FLOATS if self.float_scores[n] > 0]
            short = "int16" if has_shape_key else "uint16"
            dtypes += [("uint8", 1), (short, 2), ("int32", 4), ("int64", 8)]
        # A height and a width alone may leave out a last axis of colours.
        colours = (1, 3, 4) if len(self.others) == 2 else (1,)
        for (dtype, size), channels in product(dtypes, colours):
            if size * channels == self.share:
                shape = (*(self.fixed_shape or [None] * self.rank), *[channels] * (channels > 1))
                if has_shape_key:
                    return nodes.Tensor(dtype, shape, encoding, self.others[0])
                names = () if self.fixed_shape else (*self.others, None)[: len(shape)]
                return nodes.Tensor(dtype, shape, encoding, names=names)
        return None


def _float_score(buffer: bytes, size: int) -> int:
    """A buffer does not say what its numbers are, but integers make unlikely floats.

    Small ones look vanishingly small, negative ones look like NaN, and opaque pixels look huge.
    One such float outweighs nine ordinary ones.
    """
    least, greatest = _ORDINARY_FLOATS[size]
    sample = np.frombuffer(buffer, f"<f{size}", min(len(buffer), _SAMPLED_BYTES) // size)
    with np.errstate(invalid="ignore"):
        numbers = np.abs(sample)
        is_ordinary = (numbers >= least) & (numbers <= greatest)
    # Zeros and the usual marks for a missing value say nothing either way.
    neutral = np.array([0, np.inf, np.nan], f"<f{size}").view(f"<u{size}")
    is_odd = ~is_ordinary & ~np.isin(numbers.view(f"<u{size}"), neutral)
    return int(is_ordinary.sum() - 9 * is_odd.sum())


def relations_for(
    key: str, kind: Kind, integer_keys: Collection[str], allowance: Allowance
) -> Iterator[NestedLists | ShapedArray]:
    """What the names beside `key` suggest, the most telling first."""
    for ending, lengths_ending, first in _RAGGED:
        stem = key.removesuffix(ending)
        levels = (f"{stem}{lengths_ending}{n}" for n in range(first, first + _MAX_RANK))
        if key.endswith(ending) and (lengths := (*takewhile(integer_keys.__contains__, levels),)):
            yield NestedLists(key, lengths, stem)
            return
    folder = key[: key.rfind("/") + 1]
    prefixes = [f"{key}_", f"{folder}{_VALUES_SUFFIX.sub('', key.removeprefix(folder))}_", folder]
    shapes = [(f"{prefix}shape",) for prefix in (*prefixes, f"{key}/")]
    sizes = [tuple(prefix + name for name in names) for prefix in prefixes for names in _AXES]
    for others in dict.fromkeys([*shapes, *sizes]):
        if key not in others and all(other in integer_keys for other in others):
            if kind == "bytes":
                yield ShapedArray(key, others, kind, inflates=allowance)
            yield ShapedArray(key, others, kind)


class Recogniser:
    """Give `observe` to a `Survey`, and then ask for `drafts`."""

    def __init__(self, max_record_bytes: int, *, decodes_images: bool = True) -> None:
        self.notes: dict[str, str] = {}
        """What `drafts` recognised, by key."""
        self.allowance = Allowance(max_record_bytes)
        self._decodes = decodes_images
        self._random = np.random.default_rng(0)
        # Each record has a random weight of 31 bits. Two lists whose lengths differ anywhere are
        # then all but sure to differ in their weighted sums, and no length needs to be kept.
        self._sums: dict[FeatureId, Counter[str]] = defaultdict(Counter)
        self._contents: dict[FeatureId, _Content | None] = {}
        self._relations: dict[str, list[NestedLists | ShapedArray]] = {}
        self._profiles: dict[FeatureId, Profile] = {}
        self._found: dict[FeatureId, FieldDraft] = {}
        self._lists: dict[FeatureId, FeatureId] = {}  # With the feature that has the list's length.

    def observe(self, sightings: Mapping[FeatureId, Sighting], rows: int) -> None:
        """Makes every guess about a new feature, and drops those that these records belie."""
        self.allowance.taken.clear()
        weights = self._random.integers(1 << 31, size=rows)
        for feature, seen in sightings.items():
            lengths, theirs = seen.outer[seen.outer >= 0], weights[seen.rows[seen.outer >= 0]]
            self._sums[feature].update(
                total=int(lengths.sum()), weighted=int(lengths @ theirs), presence=int(theirs.sum())
            )
            if seen.kind == "bytes" and len(seen.values):
                is_image = not seen.values[0].startswith(_TENSOR_START)
                new = _Content(feature[0], self.allowance, is_image, self._decodes)
                content = self._contents.get(feature, new)
                self._contents[feature] = content if content and content.holds_in(seen) else None
        context = {key: seen for (key, is_steps), seen in sightings.items() if not is_steps}
        integers = {key: seen for key, seen in context.items() if seen.kind == "int64"}
        for key, seen in context.items():
            if seen.kind is not None and (seen.counts >= 0).any():
                suggested = relations_for(key, seen.kind, integers, self.allowance)
                relations = self._relations.get(key, suggested)
                self._relations[key] = [one for one in relations if one.holds_in(seen, integers)]

    def drafts(self, survey: Survey) -> list[FieldDraft]:
        """A field for each feature, or for each group of features that belong together."""
        # 1. A field for each feature, of whatever its bytes hold.
        for profile in survey.profiles:
            self._profiles[at := profile.id] = profile
            self._found[at] = fields.draft_for(profile, survey.records, self._content(profile))
            if (profile.is_steps or profile.has_lists) and not profile.is_companion:
                self._lists[at] = at
        # 2. The first relation of a key that gives a field takes the place of its features.
        for key in sorted(self._relations):
            for relation in self._relations[key]:
                if self._apply(relation):
                    break
        # 3. Lists under one prefix whose lengths are always in one proportion become one list.
        alike: dict[Any, dict[FeatureId, int]] = defaultdict(dict)
        for feature, outer in self._lists.items():
            key, sums = self._found[feature].key, self._sums[outer]
            steps = SLASHES_AND_DOTS.split(key)
            if sums["total"] and len(steps) > 1 and all(steps):
                pattern = sums["presence"], Fraction(sums["weighted"], sums["total"])
                alike[key[: len(steps[0]) + 1], feature[1], pattern][feature] = sums["total"]
        for totals in alike.values():
            self._join_lists(totals)
        return list(self._found.values())

    def _content(self, profile: Profile) -> nodes.Leaf | None:
        if (content := self._contents.get(profile.id)) is None:
            return None
        node, self.notes[profile.key] = content.result()
        return node

    def _apply(self, relation: NestedLists | ShapedArray) -> bool:
        """Whether the relation gives a field."""
        found, profiles = self._found, self._profiles
        feature, others = (relation.key, False), [(other, False) for other in relation.others]
        if not all(each in found for each in (feature, *others)):
            return False
        # Sizes such as a height stay fields, and are named in the array's shape.
        sizes = others if isinstance(relation, ShapedArray) and len(others) > 1 else []
        are_there = all(profiles[at].records == profiles[feature].records for at in others)
        are_plain = all(type(found[at].type) is nodes.Scalar for at in sizes)
        are_plain &= not any(profiles[at].folded for at in sizes)
        if not (are_plain if sizes else are_there) or not (draft := self._draft(relation)):
            return False
        self._replace(feature, draft, [] if sizes else others)
        self._lists.pop(feature, None)
        if isinstance(relation, NestedLists):
            self._lists[feature] = others[0]
        else:  # A fixed shape allows no other sizes, or a 2 by 3 would pass for a 3 by 2.
            for at, size in zip(sizes, relation.fixed_shape or (), strict=False):
                found[at] = found[at]._replace(type=nodes.Scalar("int", choices=(size,)))
        return True

    def _replace(self, feature: FeatureId, draft: FieldDraft, used_up: list[FeatureId]) -> None:
        if isinstance(self._found[feature].type, nodes.Maybe):
            draft = draft._replace(type=nodes.Maybe(draft.type))
        self._found[feature] = draft
        for other in used_up:
            del self._found[other]
            self._lists.pop(other, None)

    def _draft(self, relation: NestedLists | ShapedArray) -> FieldDraft | None:
        key, profile = relation.key, self._profiles[relation.key, False]
        if isinstance(relation, NestedLists):
            stem, item = relation.stem, self._content(profile) or fields.scalar_for(profile)
            node = item if relation.share <= 1 else _several(item, relation.share)
            if not stem or (stem != key and (stem, False) in self._profiles) or node is None:
                return None
            for _ in (key, *relation.others):
                node = nodes.Many(node)
            self.notes[key] = "nested lists"
            if key.endswith(_RAGGED_VALUES):
                return FieldDraft(stem, stem, node)
            return FieldDraft(stem, key, node, row_lengths=relation.others)
        is_buffer = not (profile.is_text or self._content(profile))
        may_be_array = is_buffer if profile.kind == "bytes" else profile.has_lists
        if profile.folded or not may_be_array or (array := relation.node()) is None:
            return None
        self.notes[key] = f"arrays of {array.dtype}, shaped by {' and '.join(relation.others)}"
        stem = key.removesuffix("/value")
        is_pair = stem and stem != key and array.shape_key == f"{stem}/shape"
        if is_pair and array.shape.count(None) > 1 and (stem, False) not in self._profiles:
            return FieldDraft(stem, stem, replace(array, shape_key=None))
        return FieldDraft(key, key, array)

    def _join_lists(self, totals: dict[FeatureId, int]) -> None:
        """`totals` has the number of values that each list has in all the records."""
        found, models = self._found, min(totals.values())
        outer = self._profiles[self._lists[next(iter(totals))]]
        lengths = outer.step_counts if outer.is_steps else outer.cell_lengths
        if len(lengths) == 1:  # One constant length is too easily a multiple of another.
            shared = (total for total, lists in Counter(totals.values()).items() if lists > 1)
            models = min(shared, default=models)
            totals = {at: total for at, total in totals.items() if total == models}
        tried = {at: _item_of(found[at].type, *divmod(totals[at], models)) for at in totals}
        items = {at: found[at]._replace(type=item) for at, item in tried.items() if item}
        if len(items) < 2:
            return
        first, *others = items
        key = items[first].key
        starts = (key[: join.end()] for join in SLASHES_AND_DOTS.finditer(key))
        *_, start = (one for one in starts if all(i.key.startswith(one) for i in items.values()))
        prefix, join = start[:-1], start[-1]
        name = fields.nested_name(SLASHES_AND_DOTS.split(prefix)[-1])
        inner = [item.below(start) for item in items.values()]
        model = fields.nest(name, inner, SLASHES_AND_DOTS, join)
        # Extra fields are the model's own, unless they could be those of lists inside it.
        extras = (f"{prefix}/{nodes.EXTRA}", first[1])
        is_flat = any(not isinstance(one.type, nodes.Many | nodes.Struct) for one in model.fields)
        if extras in found and self._profiles[extras].is_companion and is_flat:
            model, others = replace(model, keeps_extras=True), [*others, extras]
        draft = FieldDraft(prefix, prefix, nodes.Many(model, steps=first[1]), join=join)
        self._replace(first, draft, others)
        self.notes[f"{start}*"] = f"{len(items)} lists that make one list of models"


def _item_of(node: nodes.Node, width: int, rest: int) -> nodes.Node | None:
    """What each model would hold of a list that has `width` values for it, as a box has four."""
    node = node.item if isinstance(node, nodes.Maybe) else node
    if isinstance(node, nodes.Tensor):  # Numbers of a constant length.
        return nodes.Scalar("int" if node.dtype == "int64" else node.dtype)
    assert isinstance(node, nodes.Many)
    if (width, rest) == (1, 0):
        return node.item
    return None if rest or node.steps else _several(node.item, width)


def _several(item: nodes.Node, width: int) -> nodes.Node | None:
    """So many numbers as one value. An array has no companion, so some must be a tuple."""
    if not isinstance(item, nodes.Scalar) or item.stored_as.kind == "bytes":
        return None
    is_exact = item.stored_as.has_companion
    return nodes.Fixed(item, width) if is_exact else nodes.Tensor(item.stored_as.dtype, (width,))
