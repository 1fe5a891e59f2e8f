"""What `infer(decode=True)` adds: guesses at what features mean, each held to every record."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedrecord._infer.contents import Content, Images, Room, Rooms, SerializedTensors
from typedrecord._infer.fields import Finding, finding_for, nest, nested_name, scalar_for
from typedrecord._infer.relations import RAGGED_VALUES, Ragged, Relation, Shaped, relations_for
from typedrecord._infer.survey import FeatureId, Profile, Sighting, Survey
from typedrecord._schema import nodes


class Recogniser:
    """Give `observe` to a `Survey`, and then ask for `findings`."""

    def __init__(self, max_record_bytes: int, *, decodes_images: bool = True) -> None:
        self.notes: dict[str, str] = {}
        """What `findings` recognised, by key."""
        self.rooms = Rooms(max_record_bytes)
        self._decodes_images = decodes_images
        self._random = np.random.default_rng(0)
        self._lengths: dict[FeatureId, Lengths] = {}
        self._contents: dict[FeatureId, list[Content]] = {}
        self._relations: dict[str, list[Relation]] = {}

    def observe(self, sightings: Mapping[FeatureId, Sighting], rows: int) -> None:
        self.rooms.taken.clear()
        weights = self._random.integers(1 << 31, size=rows)
        context = {key: seen for (key, is_steps), seen in sightings.items() if not is_steps}
        integer_keys = {key for key, seen in context.items() if seen.kind == "int64"}
        for feature, seen in sightings.items():
            lengths = seen.counts if seen.steps is None else seen.steps
            self._lengths.setdefault(feature, Lengths()).add(lengths, weights[seen.rows])
            if seen.kind == "bytes" and len(seen.values):
                self._check_contents(feature, seen)
        for key, seen in context.items():
            if seen.kind is not None and (seen.counts >= 0).any():
                if key not in self._relations:
                    self._relations[key] = list(relations_for(key, seen.kind, integer_keys))
                self._relations[key] = [
                    r for r in self._relations[key] if _holds(r, context, self.rooms)
                ]

    def _check_contents(self, feature: FeatureId, seen: Sighting) -> None:
        if feature not in self._contents:
            self._contents[feature] = [Images(decodes=self._decodes_images), SerializedTensors()]
        for content in list(self._contents[feature]):
            try:
                for value, row in zip(seen.values, seen.value_rows(), strict=False):
                    content.add(value, Room(self.rooms, row, feature[0]))
            except ValueError:
                self._contents[feature].remove(content)

    def findings(self, survey: Survey) -> list[Finding]:
        """A field for each feature, or for each group of features that belong together."""
        profiles = {(profile.key, profile.is_steps): profile for profile in survey.profiles}
        found = {
            feature: finding_for(profile, survey.records, item=self._item(profile))
            for feature, profile in profiles.items()
        }
        # Each list, and the feature whose length is the list's.
        lists = {
            feature: feature
            for feature, each in profiles.items()
            if _is_list(each) and not each.is_companion
        }
        for key in sorted(self._relations):
            for relation in self._relations[key]:
                if self._apply(relation, profiles, found, lists):
                    break
        candidates = {
            feature: Candidate(
                found[feature], self._lengths[outer], feature[1], _varies(profiles[outer])
            )
            for feature, outer in lists.items()
        }
        places = {id(candidate.finding): feature for feature, candidate in candidates.items()}
        for models, members in grouped(list(candidates.values())):
            first, *others = (places[id(member)] for member in members)
            found[first] = models
            extras = (f"{models.key}/{nodes.EXTRA}", first[1])
            is_found = extras in found and profiles[extras].is_companion
            if is_found and (node := _keeping_extras(models.type)):
                found[first] = models._replace(type=node)
                del found[extras]
            for feature in others:
                del found[feature]
            self.notes[f"{models.key}/*"] = f"{len(members)} lists that make one list of models"
        return list(found.values())

    def _item(self, profile: Profile) -> nodes.Leaf | None:
        for content in self._contents.get((profile.key, profile.is_steps), ()):
            self.notes[profile.key] = content.description()
            return content.node()
        return None

    def _apply(
        self,
        relation: Relation,
        profiles: Mapping[FeatureId, Profile],
        found: dict[FeatureId, Finding],
        lists: dict[FeatureId, FeatureId],
    ) -> bool:
        """Put the relation's field in the place of its features', unless something rules it out."""
        feature, others = (relation.key, False), [(key, False) for key in relation.others]
        if not all(each in found for each in (feature, *others)):
            return False
        profile, before = profiles[feature], found[feature]
        uses_up = not isinstance(relation, Shaped) or relation.has_shape_key
        if uses_up:
            fits = all(profiles[other].records == profile.records for other in others)
        else:
            fits = all(found[other].type == nodes.Scalar("int") for other in others)
        if not fits or (finding := self._finding(relation, profile, profiles)) is None:
            return False
        is_optional = isinstance(before.type, nodes.Maybe)
        found[feature] = (
            finding._replace(type=nodes.Maybe(finding.type)) if is_optional else finding
        )
        lists.pop(feature, None)
        for other in others if uses_up else ():
            del found[other]
            lists.pop(other, None)
        if isinstance(relation, Ragged):
            lists[feature] = others[0]
        return True

    def _finding(
        self, relation: Relation, profile: Profile, profiles: Mapping[FeatureId, Profile]
    ) -> Finding | None:
        key = relation.key
        if isinstance(relation, Ragged):
            key = key.removesuffix(RAGGED_VALUES)
            node: nodes.Node = self._item(profile) or scalar_for(profile)
            if (
                not key
                or (key, False) in profiles
                or (relation.width > 1 and profile.kind == "bytes")
            ):
                return None
            if relation.width > 1 and profile.folded:
                node = nodes.Fixed(scalar_for(profile), relation.width)
            elif relation.width > 1:
                node = nodes.Tensor(
                    "int64" if profile.kind == "int64" else "float32", (relation.width,)
                )
            for _ in range(len(relation.others) + 1):
                node = nodes.Many(node)
            self.notes[relation.key] = "nested lists"
            return Finding(key, key, node)
        assert isinstance(relation, Shaped)
        is_opaque = profile.kind == "bytes" and not profile.is_text and not self._item(profile)
        if profile.folded or not (is_opaque if profile.kind == "bytes" else _is_list(profile)):
            return None
        if (array := relation.node()) is None:
            return None
        self.notes[key] = f"arrays of {array.dtype}, shaped by {' and '.join(relation.others)}"
        stem = key.removesuffix("/value")
        is_pair = stem and stem != key and array.shape_key == f"{stem}/shape"
        if is_pair and len(array.shape) > 1 and (stem, False) not in profiles:
            return Finding(stem, stem, replace(array, shape_key=None))
        return Finding(key, key, array)


def _keeping_extras(node: nodes.Node) -> nodes.Node | None:
    """A list of models with extra fields. None if the models could be those of lists inside it."""
    if isinstance(node, nodes.Many | nodes.Maybe):
        item = _keeping_extras(node.item)
        return item and replace(node, item=item)
    assert isinstance(node, nodes.Struct)
    is_flat = any(not isinstance(field.type, nodes.Many | nodes.Struct) for field in node.fields)
    return replace(node, keeps_extras=True) if is_flat else None


def _is_list(profile: Profile) -> bool:
    return profile.is_steps or (profile.lengths.low, profile.lengths.high) not in [
        (1, 1),
        (None, None),
    ]


def _varies(profile: Profile) -> bool:
    span = profile.steps if profile.is_steps else profile.lengths
    return bool(span.low != span.high)


def _holds(relation: Relation, context: Mapping[str, Sighting], rooms: Rooms) -> bool:
    if not all(key in context and context[key].kind == "int64" for key in relation.others):
        return False
    others = [context[key].by_row() for key in relation.others]
    return all(
        all(row in other for other in others)
        and relation.holds(
            values, [list(map(int, other[row])) for other in others], Room(rooms, row, relation.key)
        )
        for row, values in context[relation.key].by_row().items()
    )


@dataclass
class Lengths:
    """A list's length in every record, summed up so that two lists can be compared afterwards.

    Each record has a random weight of 31 bits. Two lists that differ anywhere are then all but
    sure to differ in their weighted sums, and no length needs to be kept.
    """

    total: int = 0
    weighted: int = 0
    presence: int = 0

    def add(self, lengths: NDArray[np.int64], weights: NDArray[np.int64]) -> None:
        is_present = lengths >= 0
        self.total += int(lengths[is_present].sum())
        self.weighted += int(lengths[is_present] @ weights[is_present])
        self.presence += int(weights[is_present].sum())

    @property
    def pattern(self) -> tuple[int, Fraction]:
        """The same for two lists if one is always a fixed multiple of the other."""
        return self.presence, Fraction(self.weighted, self.total)


class Candidate(NamedTuple):
    finding: Finding
    lengths: Lengths
    is_steps: bool
    varies: bool


def grouped(candidates: Sequence[Candidate]) -> Iterator[tuple[Finding, list[Finding]]]:
    """Each list of models, and the lists that it takes the place of."""
    alike: dict[Any, list[Candidate]] = {}
    for candidate in candidates:
        first, *rest = candidate.finding.key.split("/")
        if candidate.lengths.total and rest and {"", "."}.isdisjoint([first, *rest]):
            alike.setdefault((first, candidate.is_steps, candidate.lengths.pattern), []).append(
                candidate
            )
    for some in alike.values():
        totals = Counter(candidate.lengths.total for candidate in some)
        items = min(totals)
        if not some[0].varies:
            # One constant length is too easily a multiple of another by chance.
            items = min((total for total, lists in totals.items() if lists > 1), default=items)
            some = [candidate for candidate in some if candidate.lengths.total == items]
        found = [(each.finding, item) for each in some if (item := _item_of(each, items))]
        if len(found) > 1:
            yield _list_of_models(found, some[0].is_steps), [finding for finding, _ in found]


def _item_of(candidate: Candidate, items: int) -> nodes.Node | None:
    """What each of so many models would hold of this list, such as four numbers of a box."""
    width, rest = divmod(candidate.lengths.total, items)
    node = candidate.finding.type
    node = node.item if isinstance(node, nodes.Maybe) else node
    if isinstance(node, nodes.Tensor):  # Numbers of a constant length.
        return nodes.Scalar("int" if node.dtype == "int64" else node.dtype)
    assert isinstance(node, nodes.Many)
    if (width, rest) == (1, 0):
        return node.item
    if rest or node.steps or not isinstance(node.item, nodes.Scalar):
        return None
    element = node.item.stored_as
    if element.companion:  # An array has none.
        return nodes.Fixed(node.item, width)
    return None if element.kind == "bytes" else nodes.Tensor(element.dtype, (width,))


def _list_of_models(found: list[tuple[Finding, nodes.Node]], is_steps: bool) -> Finding:
    prefix = posixpath.commonpath([posixpath.dirname(finding.key) for finding, _ in found])
    keys = [finding.key[len(prefix) + 1 :] for finding, _ in found]
    fields = [Finding(key, key, item) for key, (_, item) in zip(keys, found, strict=True)]
    node = nodes.Many(nest(nested_name(prefix.rpartition("/")[2]), fields), steps=is_steps)
    is_optional = isinstance(found[0][0].type, nodes.Maybe)
    return Finding(prefix, prefix, nodes.Maybe(node) if is_optional else node)
