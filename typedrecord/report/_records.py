"""The few records that a report shows."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from typedrecord._census.census import Census
from typedrecord._census.fields import Field
from typedrecord._errors import DecodeError
from typedrecord._faults import Fault
from typedrecord._infer.survey import content_of, is_text, parse_example
from typedrecord._models.custom import without_reading_back
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import required_model
from typedrecord._records.shredding import descend
from typedrecord._wire.numbers import widened
from typedrecord.report._boxes import draw_boxes
from typedrecord.report._media import media_in, spread

_RECORDS, _ITEMS, _CHARACTERS = 6, 4, 120


def shown_records(census: Census) -> list[dict[str, Any]]:
    valid = []
    for kept in census.kept.items:
        with suppress(DecodeError, Fault):  # It is among the faults.
            leaves = _leaves(census.codec, census.fields, kept.payload)
            valid.append((kept, list(zip(census.fields, leaves, strict=True))))
    records, photos = [], []
    for kept, found in spread(valid, _RECORDS):
        values, media = [_text(field, items) for field, items in found], media_in(found)
        records.append({"path": kept.path, "record": kept.record, "values": values, "media": media})
        # Of several single images, a mask or a depth map is not the one that boxes are on.
        if stills := [one for one in media if one["kind"] == "image" and one["item"] is None]:
            photos.append((found, min(stills, key=lambda one: one["channels"] != 3)))
    draw_boxes(photos)
    return records


def visible(value: Any) -> str:
    """In quotes if it is empty, or has spaces around it."""
    text = str(value)
    return text if text and text == text.strip() else f'"{text}"'


def _leaves(codec: Codec[Any] | None, fields: list[Field], payload: bytes) -> list[list[Any]]:
    """The plain values of each field, end to end."""
    if codec is not None:
        plain = without_reading_back(required_model(codec, "").binding).lower(codec.unpack(payload))
        return [
            descend(field.column.levels, [plain])[1] if field.column and not field.is_hidden else []
            for field in fields
        ]
    message = parse_example(payload)
    stored = {(key, "context"): [one] for key, one in message.context.feature.items()}
    stored |= {
        (key, "steps"): [*s.feature] for key, s in message.feature_lists.feature_list.items()
    }
    features = ([] if f.is_hidden else stored.get((f.key, f.section), []) for f in fields)
    return [[value for one in own for value in content_of(one)[1]] for own in features]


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
