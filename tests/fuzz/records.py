"""Records for the kernel's routes, made from a fuzzer's bytes: a sound one, spoilt a little."""

import copy
import enum
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, JsonValue, model_validator

import typedrecord as tr
from tests.fuzz.columns import HOSTILE
from tests.payloads import NO_KIND, features_of, floats, ints, payload_of, steps, strings
from typedrecord.features import FeatureList

JUNK = (None, True, 1, -1, 2**63, 0.1, 1e39, "a", "\ud800", b"a", [], [None], [[1]], (1, 2), {})


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    at: tuple[float, float]
    note: str | None = None


class Box(BaseModel):
    edge: Annotated[tr.Float32, Field(ge=0, le=1)]
    colour: Colour
    points: list[Point]
    tags: Annotated[list[bytes], Field(max_length=2)] | None


class Scene(BaseModel):
    count: int = Field(7, ge=0)
    boxes: list[Box]
    rows: list[list[Annotated[int, Field(lt=9)] | None]]
    main: Point | None
    weights: Annotated[tr.Array[np.float32], tr.Shape(2)]
    names: dict[str, int]
    seen: list[datetime]


class Book(BaseModel):
    edge: Annotated[tr.Float32, Field(ge=0, le=1)]
    colour: Colour
    pages: Annotated[list[Annotated[int, Field(gt=0)]], Field(max_length=2)]
    note: Annotated[str, Field(min_length=1)] | None = None


class Shelf(BaseModel):
    """It asks for nothing but types and bounds, so the kernel makes it without pydantic."""

    count: int = Field(7, ge=0)
    books: list[Book]
    main: Book | None = None
    ids: Annotated[list[Annotated[int, Field(lt=9)]], Field(max_length=4)] = []
    at: tuple[float, float]
    weights: Annotated[tr.Array[np.float32], tr.Shape(2)]


class Said(BaseModel, extra="allow"):
    role: Literal["user"]
    text: str
    at: datetime | None = None


class Call(BaseModel, extra="allow"):
    arguments: dict[str, JsonValue]
    choice: int | str = 0


class Answer(BaseModel):
    role: Literal["assistant"]
    text: str | None = None
    calls: list[Call] = []


class Usage(BaseModel):
    tokens: int | None = None


class Chat(BaseModel, extra="allow"):
    """The kernel makes it, and then its validator runs."""

    turns: list[Annotated[Said | Answer, Field(discriminator="role")]]
    last: Said | Answer | None = None
    scores: dict[int, dict[str, float]] = {}
    usage: Usage | None = None
    sound: bytes = b""

    @model_validator(mode="after")
    def has_turns(self):
        assert self.turns, "it has no turns"
        return self


class Clip(BaseModel):
    """A SequenceExample. The kernel makes it, with the companions of its steps."""

    rate: float
    labels: Annotated[list[Annotated[int, Field(ge=0)]], tr.Steps(), Field(max_length=4)]
    levels: Annotated[list[float], tr.Steps()]
    words: Annotated[list[str], tr.Steps()] = []


class Film(BaseModel):
    """Python converts its steps, between the kernel's cells and the objects."""

    frames: Annotated[list[Book], tr.Steps()]
    shots: Annotated[list[list[float]], tr.Steps()]
    seen: Annotated[list[datetime], tr.Steps()]


def sound_clip():
    return Clip(rate=0.1, labels=[0, 300, 2**40], levels=[0.5, 0.1, 2], words=["", "é"])


def sound_film():
    return Film(frames=sound_shelf().books, shots=[[0.1, 2], [], [0.5]], seen=sound_scene().seen)


def sound_chat():
    calls = [{"arguments": {"a": [1, None], "b": "é"}, "id": 1}, {"arguments": {}, "choice": "a"}]
    said = {"role": "user", "text": "a", "at": "2024-01-31T09:30:00+02:00", "mood": [0.1]}
    turns = [said, {"role": "assistant", "calls": calls}, {"role": "assistant", "text": ""}, said]
    scores = {1: {"a": 0.1, "b": 2}, 0: {}}
    return Chat(turns=turns, last=turns[1], scores=scores, usage={}, sound=bytes(20_000), more=None)


def sound_shelf():
    books = [Book(edge=0.5, colour="red", pages=[1] * n, note="é" * n or None) for n in range(3)]
    return Shelf(
        books=books, main=books[1].model_copy(), ids=[1, 2, 3], at=(0.1, 2), weights=[1, 2]
    )


def sound_scene():
    points = [{"at": (1, 2)}, {"at": (0.3, 4), "note": "é"}]
    boxes = [
        {"edge": 0.5, "colour": "red", "points": points[:n], "tags": [b""] * n or None}
        for n in range(3)
    ]
    rows = [[1, None], [], [2]]
    seen = ["2024-01-31T09:30:00Z", "2024-01-31T09:30:00+02:00", "2024-01-31T09:30:00"]
    return Scene(boxes=boxes, rows=rows, main=points[1], weights=[1, 2], names={"a": 1}, seen=seen)


MAKERS = {
    Scene: sound_scene,
    Shelf: sound_shelf,
    Chat: sound_chat,
    Clip: sound_clip,
    Film: sound_film,
}
FEATURES = {model: features_of(tr.codec_for(model).pack(make())) for model, make in MAKERS.items()}


def draw_payload(source, model):
    sound = FEATURES[model]
    features = dict(sound)
    for _ in range(source.ConsumeIntInRange(0, 4)):
        key = source.PickValueInList(sorted(sound))
        spoil = spoilt_steps if isinstance(sound[key], FeatureList) else spoilt_feature
        features[key] = spoil(source, sound[key])
        if source.ConsumeIntInRange(0, 5) == 5:
            del features[key]
    return payload_of(features)


def spoilt_feature(source, feature):
    kind, way = feature.WhichOneof("kind"), source.ConsumeIntInRange(0, 4)
    if kind is None or way == 4:
        return NO_KIND
    values = getattr(feature, kind).value[:]
    place = source.ConsumeIntInRange(0, len(values))
    if way == 0 and kind == "int64_list":
        values[place : place + 1] = [source.PickValueInList(list(HOSTILE))]
    elif way == 3:
        values = values[place:] + values[:place]
    else:
        values[place : place + 1] = values[place : place + 1] * source.ConsumeIntInRange(0, 3)
    return {"int64_list": ints, "float_list": floats, "bytes_list": strings}[kind](*values)


def spoilt_steps(source, feature_list):
    """One step is spoilt, left out or repeated."""
    features = list(feature_list.feature)
    place, times = source.ConsumeIntInRange(0, len(features) - 1), source.ConsumeIntInRange(0, 2)
    step = spoilt_feature(source, features[place]) if times == 1 else features[place]
    features[place : place + 1] = [step] * times
    return steps(*features)


def draw_record(source, model):
    """An instance that was changed after it was validated."""
    record = MAKERS[model]()
    for _ in range(source.ConsumeIntInRange(0, 2)):
        holder, key = source.PickValueInList(list(places_in(vars(record))))
        if source.ConsumeIntInRange(0, 7) == 7:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(source.PickValueInList(list(JUNK)))
    return record


def places_in(holder):
    for key, value in enumerate(holder) if type(holder) is list else holder.items():
        yield holder, key
        if isinstance(value, BaseModel | Point | list | dict):
            yield from places_in(value if type(value) in (list, dict) else vars(value))
            yield from places_in(getattr(value, "model_extra", None) or {})
