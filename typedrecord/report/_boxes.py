"""Finds a record's boxes by the names of its fields, and says how it read them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord.report._media import Found

# Each is in the order left, top, and then right and bottom, or else width and height.
_CORNERS = ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom")
_SIZES = ("x y width height", "x y w h", "left top width height", "xmin ymin width height")
_WHOLE_BOX = re.compile(r"(b|bounding)?box(es)?$")
_LABEL_NAMES = ("text", "name", "label", "labels", "class", "classes", "category", "categoryid")
_MOST_BOXES = 200


def boxes_in(found: Found, height: int, width: int) -> dict[str, Any] | None:
    """Each box is its left, top, right and bottom, as fractions of the image."""
    for reading, corners in _candidates(found):
        is_finite = np.isfinite(corners).min(axis=1)
        if not is_finite.any():
            continue
        in_pixels = _are_pixels(corners[is_finite])
        corners = corners / ([width, height] * 2 if in_pixels else 1)
        is_sound = ((corners > -0.001) & (corners < 1.001)).min(axis=1)
        is_sound &= (corners[:, :2] <= corners[:, 2:]).all(axis=1)
        # A browser refuses a huge coordinate, and an edge that far out is not seen anyway.
        corners, labels = corners.clip(-1, 2), _labels(found, len(corners))
        return {
            "read_as": f"{reading}, {'in pixels' if in_pixels else 'as fractions'}",
            "count": len(corners),
            "misplaced": int((~is_sound).sum()),
            "drawn": [
                {"corners": corners[at].tolist(), "label": labels[at], "sound": bool(is_sound[at])}
                for at in is_finite.nonzero()[0][:_MOST_BOXES]
            ],
        }
    return None


def _are_pixels(corners: NDArray[Any]) -> bool:
    """Fractions that are a little wrong must still be drawn as fractions."""
    return bool((np.abs(corners) > 2).mean() >= 0.25)


def _split(name: str) -> tuple[str, str]:
    """Such as ("objects.", "xmin") for `objects.x_min`."""
    cut = max(name.rfind("."), name.rfind("/")) + 1
    return name[:cut], name[cut:].lower().replace("_", "")


def _candidates(found: Found) -> Iterator[tuple[str, NDArray[np.float64]]]:
    groups: dict[str, dict[str, NDArray[np.float64]]] = defaultdict(dict)
    for field, items in found:
        if items and field.values.low is not None and field.element not in ("bool", "datetime"):
            numbers = np.concatenate([np.ravel(item) for item in items[: 1 << 14]])
            for prefix, name in map(_split, (field.name, field.key)):
                groups[prefix][re.sub(r"^b?box(?=[xywh])|(?<=min|max)s$", "", name)] = numbers
    for group in groups.values():
        for names in map(str.split, (*_CORNERS, *_SIZES)):
            if all(name in group and len(group[name]) == len(group[names[0]]) for name in names):
                corners = np.stack([group[name] for name in names], axis=1, dtype=np.float64)
                if " ".join(names) in _SIZES:
                    with np.errstate(all="ignore"):
                        corners[:, 2:] += corners[:, :2]
                yield ", ".join(names), corners
    for name, numbers in (pair for group in groups.values() for pair in group.items()):
        if _WHOLE_BOX.search(name) and len(numbers) and len(numbers) % 4 == 0:
            corners = numbers.reshape(-1, 4).astype(np.float64)
            if _are_pixels(corners):  # As in Pascal VOC and torchvision.
                yield "[xmin, ymin, xmax, ymax]", corners
            else:  # As in TensorFlow and TFDS.
                yield "[ymin, xmin, ymax, xmax]", corners[:, [1, 0, 3, 2]]


def _labels(found: Found, count: int) -> list[str]:
    """From a field with a value for each box. One inside a model is more likely the boxes' own."""
    ranked = [
        (not prefix, _LABEL_NAMES.index(name), at)
        for at, (field, items) in enumerate(found)
        for prefix, name in [_split(field.name)]
        if name in _LABEL_NAMES and sum(map(np.size, items[: count + 1])) == count
    ]
    if not ranked:
        return [""] * count
    field, items = found[min(ranked)[2]]
    values = [field.spell(one) for item in items for one in np.array(item, object, ndmin=1).flat]
    return [str(field.class_name(value) or value)[:40] for value in values]
