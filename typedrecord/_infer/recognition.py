"""What `infer(decode=True)` adds: guesses held to every record, and the fields that they give."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from typedrecord._infer.fields import (
    SLASHES_AND_DOTS,
    FieldDraft,
    draft_for,
    nest,
    nested_name,
    scalar_for,
)
from typedrecord._infer.guesses import (
    RAGGED_VALUES,
    Allowance,
    Images,
    NestedLists,
    SerializedTensors,
    ShapedArray,
    relations_for,
)
from typedrecord._infer.survey import FeatureId, Profile, Sighting, Survey
from typedrecord._schema import nodes


@dataclass
class _Lengths:
    """A list's length in every record, summed up so that two lists can be compared afterwards.

    Each record has a random weight of 31 bits. Two lists that differ anywhere are then all but
    sure to differ in their weighted sums, and no length needs to be kept.
    """

    total: int = 0
    weighted: int = 0
    presence: int = 0


class Recogniser:
    """Give `observe` to a `Survey`, and then ask for `drafts`."""

    def __init__(self, max_record_bytes: int, *, decodes_images: bool = True) -> None:
        self.notes: dict[str, str] = {}
        """What `drafts` recognised, by key."""
        self.allowance = Allowance(max_record_bytes)
        self._decodes_images = decodes_images
        self._random = np.random.default_rng(0)
        self._lengths: dict[FeatureId, _Lengths] = defaultdict(_Lengths)
        self._contents: dict[FeatureId, list[Images | SerializedTensors]] = {}
        self._relations: dict[str, list[NestedLists | ShapedArray]] = {}

    def observe(self, sightings: Mapping[FeatureId, Sighting], rows: int) -> None:
        """Makes every guess about a new feature, and drops those that these records belie."""
        self.allowance.taken.clear()
        weights = self._random.integers(1 << 31, size=rows)
        for feature, seen in sightings.items():
            lengths, sums = (
                seen.counts if seen.steps is None else seen.steps,
                self._lengths[feature],
            )
            present, their_weights = lengths[lengths >= 0], weights[seen.rows[lengths >= 0]]
            sums.total += int(present.sum())
            sums.weighted += int(present @ their_weights)
            sums.presence += int(their_weights.sum())
            if seen.kind != "bytes" or not len(seen.values):
                continue
            images = Images(feature[0], self.allowance, decodes=self._decodes_images)
            contents = self._contents.setdefault(
                feature, [images, SerializedTensors(feature[0], self.allowance)]
            )
            for content in list(contents):
                try:
                    for value, row in zip(seen.values, seen.value_rows(), strict=False):
                        content.add(value, row)
                except ValueError:
                    contents.remove(content)
        context = {key: seen for (key, is_steps), seen in sightings.items() if not is_steps}
        integers = {key: seen for key, seen in context.items() if seen.kind == "int64"}
        for key, seen in context.items():
            if seen.kind is not None and (seen.counts >= 0).any():
                guesses = self._relations.get(
                    key, relations_for(key, seen.kind, integers, self.allowance)
                )
                self._relations[key] = [guess for guess in guesses if _holds(guess, seen, integers)]

    def drafts(self, survey: Survey) -> list[FieldDraft]:
        """A field for each feature, or for each group of features that belong together."""
        # 1. A field for each feature, of whatever its bytes hold.
        profiles = {(profile.key, profile.is_steps): profile for profile in survey.profiles}
        found = {
            at: draft_for(one, survey.records, self._content(one)) for at, one in profiles.items()
        }
        # Each list, and the feature whose length is the list's.
        lists = {at: at for at, one in profiles.items() if one.is_list and not one.is_companion}
        # 2. The first relation of a key that gives a field takes the place of its features.
        for key in sorted(self._relations):
            for relation in self._relations[key]:
                feature, others = (key, False), [(other, False) for other in relation.others]
                if not all(each in found for each in (feature, *others)):
                    continue
                # Sizes such as a height stay fields, and are named in the array's shape.
                uses_up = isinstance(relation, NestedLists) or len(others) == 1
                if uses_up:
                    fits = all(profiles[at].records == profiles[feature].records for at in others)
                else:
                    fits = all(
                        isinstance(found[at].type, nodes.Scalar) and not profiles[at].folded
                        for at in others
                    )
                if not fits or (field := self._field_of(relation, profiles)) is None:
                    continue
                found[feature] = _optional_as(found[feature], field)
                lists.pop(feature, None)
                for other in others if uses_up else ():
                    del found[other]
                    lists.pop(other, None)
                if isinstance(relation, NestedLists):
                    lists[feature] = others[0]
                elif not uses_up and relation.fixed_shape:  # Or a 2 by 3 would pass for a 3 by 2.
                    for other, size in zip(others, relation.fixed_shape, strict=True):
                        only = nodes.Scalar("int", choices=(size,))
                        found[other] = found[other]._replace(type=only)
                break
        # 3. Lists under one prefix whose lengths are always in one proportion become one list.
        alike: dict[Any, dict[FeatureId, int]] = defaultdict(dict)
        for feature, outer in lists.items():
            key, sums = found[feature].key, self._lengths[outer]
            steps = SLASHES_AND_DOTS.split(key)
            if sums.total and len(steps) > 1 and all(steps):
                pattern = sums.presence, Fraction(sums.weighted, sums.total)
                alike[key[: len(steps[0]) + 1], feature[1], pattern][feature] = sums.total
        for totals in alike.values():
            first = profiles[lists[next(iter(totals))]]
            extent = first.steps if first.is_steps else first.lengths
            self._join_lists(totals, extent.low != extent.high, found, profiles)
        return list(found.values())

    def _content(self, profile: Profile) -> nodes.Leaf | None:
        for content in self._contents.get((profile.key, profile.is_steps), ()):
            node, self.notes[profile.key] = content.result()
            return node
        return None

    def _field_of(
        self, relation: NestedLists | ShapedArray, profiles: Mapping[FeatureId, Profile]
    ) -> FieldDraft | None:
        key, profile = relation.key, profiles[relation.key, False]
        is_bytes = profile.kind == "bytes"
        if isinstance(relation, NestedLists):
            stem, node = relation.stem, self._content(profile) or scalar_for(profile)
            item = node if relation.width <= 1 else _several(node, relation.width)
            if not stem or (stem != key and (stem, False) in profiles) or item is None:
                return None
            nested = nodes.Many(item)
            for _ in relation.others:
                nested = nodes.Many(nested)
            self.notes[key] = "nested lists"
            if key.endswith(RAGGED_VALUES):
                return FieldDraft(stem, stem, nested)
            return FieldDraft(stem, key, nested, row_lengths=relation.others)
        may_be_array = (
            not (profile.is_text or self._content(profile)) if is_bytes else profile.is_list
        )
        if profile.folded or not may_be_array or (array := relation.node()) is None:
            return None
        self.notes[key] = f"arrays of {array.dtype}, shaped by {' and '.join(relation.others)}"
        stem = key.removesuffix("/value")
        is_pair = stem and stem != key and array.shape_key == f"{stem}/shape"
        if is_pair and array.shape.count(None) > 1 and (stem, False) not in profiles:
            return FieldDraft(stem, stem, replace(array, shape_key=None))
        return FieldDraft(key, key, array)

    def _join_lists(
        self,
        totals: dict[FeatureId, int],
        varies: bool,
        found: dict[FeatureId, FieldDraft],
        profiles: Mapping[FeatureId, Profile],
    ) -> None:
        """`totals` has the number of values that each list has in all the records."""
        models = min(totals.values())
        if not varies:  # One constant length is too easily a multiple of another by chance.
            shared = (total for total, lists in Counter(totals.values()).items() if lists > 1)
            models = min(shared, default=models)
            totals = {at: total for at, total in totals.items() if total == models}
        items = {
            at: item
            for at, total in totals.items()
            if (item := _item_of(found[at].type, *divmod(total, models)))
        }
        if len(items) < 2:
            return
        first, *others = items
        keys = [found[at].key for at in items]
        joins = [*SLASHES_AND_DOTS.finditer(keys[0])]
        start = max(
            (keys[0][: join.end()] for join in joins),
            key=lambda start: len(start) * all(key.startswith(start) for key in keys),
        )
        prefix, fields = start[:-1], [found[at]._replace(type=item) for at, item in items.items()]
        name = nested_name(SLASHES_AND_DOTS.split(prefix)[-1])
        model = nest(name, [field.below(start) for field in fields], SLASHES_AND_DOTS)
        # Extra fields are the model's own, unless they could be those of lists inside it.
        extras = (f"{prefix}/{nodes.EXTRA}", first[1])
        is_flat = any(
            not isinstance(field.type, nodes.Many | nodes.Struct) for field in model.fields
        )
        if extras in found and profiles[extras].is_companion and is_flat:
            model, others = replace(model, keeps_extras=True), [*others, extras]
        found[first] = _optional_as(
            found[first],
            FieldDraft(prefix, prefix, nodes.Many(model, steps=first[1]), join=start[-1]),
        )
        for feature in others:
            del found[feature]
        self.notes[f"{start}*"] = f"{len(items)} lists that make one list of models"


def _holds(
    relation: NestedLists | ShapedArray, seen: Sighting, integers: Mapping[str, Sighting]
) -> bool:
    if not all(key in integers for key in relation.others):
        return False
    others = [integers[key].by_row() for key in relation.others]
    return all(
        all(row in other for other in others)
        and relation.holds(values, [list(map(int, other[row])) for other in others], row)
        for row, values in seen.by_row().items()
    )


def _optional_as(before: FieldDraft, field: FieldDraft) -> FieldDraft:
    is_optional = isinstance(before.type, nodes.Maybe)
    return field._replace(type=nodes.Maybe(field.type)) if is_optional else field


def _item_of(node: nodes.Node, width: int, rest: int) -> nodes.Node | None:
    """What each model would hold of a list that has `width` values for it, as a box has four."""
    node = node.item if isinstance(node, nodes.Maybe) else node
    if isinstance(node, nodes.Tensor):  # Numbers of a constant length.
        return nodes.Scalar("int" if node.dtype == "int64" else node.dtype)
    assert isinstance(node, nodes.Many)
    if (width, rest) == (1, 0):
        return node.item
    return None if rest or node.steps else _several(node.item, width)


def _several(item: nodes.Node, width: int) -> nodes.Leaf | None:
    """So many numbers as one value. An array has no companion, so some must be a tuple."""
    if not isinstance(item, nodes.Scalar) or item.stored_as.kind == "bytes":
        return None
    element = item.stored_as
    return (
        nodes.Fixed(item, width) if element.has_companion else nodes.Tensor(element.dtype, (width,))
    )
