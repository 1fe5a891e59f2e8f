"""Finds a record's boxes by the names of its fields, and says how it read them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord.report._media import Found

# Each order of four numbers, as their left, top, right and bottom.
_ORDERS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "xyxy": lambda left, top, right, bottom: (left, top, right, bottom),
    "xywh": lambda left, top, w, h: (left, top, left + w, top + h),
    "yxyx": lambda top, left, bottom, right: (left, top, right, bottom),
    "cxcywh": lambda x, y, w, h: (x - w / 2, y - h / 2, x + w / 2, y + h / 2),
}
# The names of four fields in each order. The first is also how a caption spells the order.
_NAMES = {
    "xyxy": ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom"),
    "xywh": ("x y width height", "x y w h", "left top width height", "xmin ymin width height"),
    "yxyx": ("ymin xmin ymax xmax",),
    "cxcywh": ("cx cy width height", "cx cy w h", "xcenter ycenter width height"),
}
_AFFIX = re.compile(r"^b?box(?=[xywh])(?!xy|yx)|(?<=min|max)s$")  # As in `bbox_xmins`.
_WHOLE_BOX = re.compile(rf"box(?:es)?({'|'.join(_ORDERS)})?$")
_LABEL_NAMES = ("text", "name", "label", "labels", "class", "classes", "category", "categoryid")
_MOST_BOXES = 200


def draw_boxes(photos: list[tuple[Found, dict[str, Any]]]) -> None:
    """Give each photo its record's `boxes`.

    Where names leave the order open, the usual one gives way only to one that fits every photo.
    So a few wrong boxes still look wrong.
    """
    readings = [list(_readings(found, photo["height"], photo["width"])) for found, photo in photos]
    unfit = {one["read_as"] for own in readings for one in own if one["misplaced"]}
    for (_, photo), own in zip(photos, readings, strict=True):
        photo["boxes"] = min(own, key=lambda one: one["read_as"] in unfit, default=None)


def _readings(found: Found, height: int, width: int) -> Iterator[dict[str, Any]]:
    """Each box is its left, top, right and bottom, as fractions of the image."""
    numbers, orders = next(_candidates(found), (np.empty((0, 4)), {}))
    is_finite, labels = np.isfinite(numbers).all(axis=1), _labels(found, len(numbers))
    for spelled, order in orders.items():
        in_pixels = _are_pixels(numbers)
        with np.errstate(all="ignore"):
            corners = np.stack(_ORDERS[order](*numbers.T), axis=1)
        corners /= [width, height] * 2 if in_pixels else 1
        is_sound = ((corners > -0.001) & (corners < 1.001)).min(axis=1)
        is_sound &= (corners[:, :2] <= corners[:, 2:]).all(axis=1)
        # A browser refuses a huge coordinate, and an edge that far out is not seen anyway.
        corners = corners.clip(-1, 2)
        yield {
            "read_as": f"{spelled}, {'in pixels' if in_pixels else 'as fractions'}",
            "count": len(corners),
            "misplaced": int((~is_sound).sum()),
            "drawn": [
                {"corners": corners[at].tolist(), "label": labels[at], "sound": bool(is_sound[at])}
                for at in np.flatnonzero(is_finite)[:_MOST_BOXES]
            ],
        }


def _are_pixels(numbers: NDArray[Any]) -> bool:
    """Fractions that are a little wrong must still be drawn as fractions."""
    return bool((np.abs(numbers) > 2).mean() >= 0.25)


def _split(name: str) -> tuple[str, str]:
    """Such as ("objects.", "xmin") for `objects.x_min`."""
    cut = max(name.rfind("."), name.rfind("/")) + 1
    return name[:cut], name[cut:].lower().replace("_", "")


def _candidates(found: Found) -> Iterator[tuple[NDArray[np.float64], dict[str, str]]]:
    """Rows of four numbers, and the orders that they may be in, by their captions."""
    groups: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
    for field, items in found:
        if (
            field.values.low is not None
            and field.python_type is not bool
            and any(map(np.size, items))
        ):
            numbers = np.concatenate([np.ravel(item) for item in items[: 1 << 14]])
            for prefix, name in map(_split, (field.name, field.key)):
                groups[prefix][_AFFIX.sub("", name)] = numbers
    for group in groups.values():
        for order, spellings in _NAMES.items():
            for names in map(str.split, spellings):
                columns = [group[name] for name in names if name in group]
                if len(columns) == 4 and len(set(map(len, columns))) == 1:
                    yield np.array(columns, float).T, {", ".join(names): order}
    for name, numbers in (pair for group in groups.values() for pair in group.items()):
        if (match := _WHOLE_BOX.search(name)) and len(numbers) % 4 == 0:
            rows = numbers.reshape(-1, 4).astype(float)
            # Pixels are as in Pascal VOC or else COCO, and fractions as in TFDS.
            usual = ["xyxy", "xywh", "yxyx"] if _are_pixels(rows) else ["yxyx", "xywh"]
            orders = [match[1]] if match[1] else usual
            yield rows, {f"[{', '.join(_NAMES[order][0].split())}]": order for order in orders}


def _labels(found: Found, count: int) -> list[str]:
    """From a field with a value for each box. One inside a model is more likely the boxes' own."""
    ranked = [
        (not prefix, _LABEL_NAMES.index(name), at)
        for at, (field, items) in enumerate(found)
        for prefix, name in [_split(field.name)]
        if name in _LABEL_NAMES and sum(map(np.size, items[: count + 1])) == count
    ]
    if not ranked or not count:
        return [""] * count
    field, items = found[min(ranked)[2]]
    values = [field.spell(one) for item in items for one in np.array(item, object, ndmin=1).flat]
    return [str(field.class_name(value) or value)[:40] for value in values]
