"""The few records that a report shows: their values, their images and sounds, and their boxes.

A picture is always drawn anew, so no browser is given a file's own.
"""

import base64
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from typedrecord._census.census import Census
from typedrecord._census.fields import Field
from typedrecord._errors import DecodeError
from typedrecord._faults import Fault
from typedrecord._infer.survey import content_of, image_header, is_text, parse_example
from typedrecord._models.custom import without_reading_back
from typedrecord._records.resolve import model_of
from typedrecord._records.shredding import descend
from typedrecord._wire.images import decode_image
from typedrecord._wire.numbers import widened

T = TypeVar("T")
Found = list[tuple[Field, list[Any]]]  # Each field, and its values in one record.

_RECORDS, _ITEMS, _CHARACTERS = 6, 4, 120
_FRAMES, _MOST_MEDIA, _MOST_BOXES = 4, 16, 200
_SIDE, _FRAME_SIDE = 480, 160
_PIXELS_A_RECORD, _SOUND_BYTES = 1 << 26, 1 << 19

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


def shown_records(census: Census) -> list[dict[str, Any]]:
    valid = []
    for path, number, payload in census.kept.items:
        with suppress(DecodeError, Fault):  # It is among the faults.
            valid.append((path, number, _found_in(payload, census)))
    records, photos = [], []
    for path, number, found in _spread(valid, _RECORDS):
        values, media = [_text(field, items) for field, items in found], _media_in(found)
        records.append({"path": path, "record": number, "values": values, "media": media})
        # Of several single images, a mask or a depth map is not the one that boxes are on.
        if stills := [one for one in media if one["kind"] == "image" and one["item"] is None]:
            photo = min(stills, key=lambda one: one["channels"] != 3)
            photos.append((photo, list(_box_readings(found, photo["height"], photo["width"]))))
    # Where names leave the order of a box's numbers open, the usual one gives way only to one that
    # fits every photo. So a few wrong boxes still look wrong.
    unfit = {one["read_as"] for _, readings in photos for one in readings if one["misplaced"]}
    for photo, readings in photos:
        photo["boxes"] = min(readings, key=lambda one: one["read_as"] in unfit, default=None)
    return records


def _spread(items: Sequence[T], count: int) -> list[T]:
    """So many, from the first to the last."""
    return [items[at] for at in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def _found_in(payload: bytes, census: Census) -> Found:
    """The plain values of each field, end to end."""
    if census.codec and (model := model_of(census.codec)):
        plain = without_reading_back(model.binding).lower(census.codec.unpack(payload))
        return [
            (f, descend(f.column.levels, [plain])[1] if f.column and not f.is_hidden else [])
            for f in census.fields
        ]
    message = parse_example(payload)
    stored = {(key, "context"): content_of(one)[1] for key, one in message.context.feature.items()}
    for key, steps in message.feature_lists.feature_list.items():
        stored[key, "steps"] = [value for step in steps.feature for value in content_of(step)[1]]
    return [(f, [] if f.is_hidden else stored.get((f.key, f.section), [])) for f in census.fields]


def visible(value: Any) -> str:
    """In quotes if it is empty, or has spaces around it."""
    text = str(value)
    return text if text and text == text.strip() else f'"{text}"'


def _text(field: Field, items: Any) -> str:
    if len(items) == 1:
        return _item_text(field, items[0], 12 if field.column else 7)  # A feature is a float32.
    shown = [_item_text(field, item, 4) for item in items[:_ITEMS]]
    while len(shown) > 1 and len("".join(shown)) > _CHARACTERS // 4:
        shown.pop()
    rest = [f"… {len(items):,} in all"] if len(shown) < len(items) else []
    return ", ".join(shown + rest)


def _item_text(field: Field, item: Any, digits: int) -> str:
    if isinstance(item, np.ndarray) and item.ndim > 1:
        return f"array of {' x '.join(map(str, item.shape))}"
    if isinstance(item, np.ndarray | list | tuple):
        inside = widened(item).reshape(-1) if isinstance(item, np.ndarray) else item
        return f"[{_text(field, inside)}]"
    if isinstance(item, bytes) and not is_text(item):
        return f"{len(item):,} bytes"
    value = field.spell(item)
    text = f"{value:.{digits}g}" if isinstance(value, float) else visible(value)
    text = f"{text} ({name})" if (name := field.class_name(value)) else text
    return text[:_CHARACTERS] + "…" * (len(text) > _CHARACTERS)


def _media_in(found: Found) -> list[dict[str, Any]]:
    media: list[dict[str, Any]] = []
    pixels_left = _PIXELS_A_RECORD
    numbers = {field.key: items[0] for field, items in found if items and type(items[0]) is int}
    for field, items in found:
        is_video = len(items) == 1 and isinstance(items[0], np.ndarray) and items[0].ndim == 4
        items = items[0] if is_video else items
        for index in _spread(range(len(items)), min(_FRAMES, _MOST_MEDIA - len(media))):
            item = _as_pixels(items[index], field.key, numbers)
            place = {"field": field.name, "item": index if len(items) > 1 else None}
            if isinstance(item, bytes) and item[:4] + item[8:12] == b"RIFFWAVE":
                url = _data_url("audio/wav", item[:_SOUND_BYTES])
                media.append(place | {"kind": "sound", "url": url, "cut": len(item) > _SOUND_BYTES})
            elif shape := _image_shape(field, item):
                try:
                    if shape[0] * shape[1] > pixels_left:
                        raise ValueError(f"{shape[0]:,} x {shape[1]:,} is too large to draw")
                    pixels_left -= shape[0] * shape[1]
                    pixels = decode_image(item) if isinstance(item, bytes) else item
                    url = _thumbnail(pixels, _FRAME_SIDE if len(items) > 1 else _SIDE)
                    size = dict(zip(("height", "width", "channels"), shape, strict=True))
                    media.append(place | size | {"kind": "image", "url": url, "boxes": None})
                except ValueError as error:
                    media.append(place | {"kind": "fault", "message": str(error)})
    return media


def _as_pixels(item: Any, key: str, numbers: dict[str, int]) -> Any:
    """Bytes with no header are pixels, if a height and a width beside them say just so."""
    for prefix in (key[: key.rfind("/") + 1], "") if isinstance(item, bytes) else ():
        height, width = (numbers.get(prefix + name, 0) for name in ("height", "width"))
        fits = min(height, width) > 0 and len(item) / (height * width) in (1, 3, 4)
        if fits and not image_header(item):
            return np.frombuffer(item, np.uint8).reshape(height, width, -1)
    return item


def _image_shape(field: Field, item: Any) -> tuple[int, ...] | None:
    if isinstance(item, bytes):
        return header[1:4] if (header := image_header(item)) else None
    if not isinstance(item, np.ndarray) or item.ndim not in (2, 3) or not item.size:
        return None
    shape = np.atleast_3d(item).shape
    looks_like_one = item.dtype == np.uint8 and min(shape[:2]) >= 8 and shape[2] in (1, 3, 4)
    return shape if field.holds_images or looks_like_one else None


def _thumbnail(pixels: NDArray[Any], side: int) -> str:
    stride = max(1, max(pixels.shape[:2]) // (4 * side))
    pixels = np.atleast_3d(pixels[::stride, ::stride])
    if pixels.dtype != np.uint8:  # Such as depths, which are stretched from black to white.
        levels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = (255 * (levels - levels.min()) / (np.ptp(levels) or 1)).astype(np.uint8)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture.thumbnail((side, side))
    format = "png" if picture.has_transparency_data or max(picture.size) <= 64 else "jpeg"
    picture.save(encoded := io.BytesIO(), format, quality=85)
    return _data_url(f"image/{format}", encoded.getvalue())


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _box_readings(found: Found, height: int, width: int) -> Iterator[dict[str, Any]]:
    """Found by their fields' names. Each box is its left, top, right and bottom, as fractions."""
    numbers, orders = next(_box_candidates(found), (np.empty((0, 4)), {}))
    is_finite, labels = np.isfinite(numbers).all(axis=1), _box_labels(found, len(numbers))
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


def _box_candidates(found: Found) -> Iterator[tuple[NDArray[np.float64], dict[str, str]]]:
    """Rows of four numbers, and the orders that they may be in, by their captions."""
    groups: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
    for field, items in found:
        is_numbers = field.values.low is not None and field.python_type is not bool
        if is_numbers and any(map(np.size, items)):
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


def _box_labels(found: Found, count: int) -> list[str]:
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
