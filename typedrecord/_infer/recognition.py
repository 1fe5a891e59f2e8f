"""What `infer(decode=True)` adds: guesses at what features mean, each held to every record."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from typedrecord._infer.contents import Content, Images, SerializedTensors
from typedrecord._infer.fields import Finding, finding_for, scalar_for
from typedrecord._infer.lists import Candidate, Lengths, grouped
from typedrecord._infer.relations import RAGGED_VALUES, Ragged, Relation, Shaped, relations_for
from typedrecord._infer.room import Room, Rooms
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
