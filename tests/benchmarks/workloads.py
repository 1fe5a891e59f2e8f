"""A model and seeded Python values for each workload."""

import enum
import random
from datetime import UTC, datetime, timedelta
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, create_model

import typedrecord as tr
from tests.benchmarks.layouts import COUNTS, FEATURES, STEPS


def _numbers(name, integer, real):
    kinds = FEATURES["tabular"].items()
    fields = {key: (integer if kind == "int" else real, ...) for key, (kind, _) in kinds}
    return create_model(name, **fields)


Tabular = _numbers("Tabular", int, float)
Bounded = _numbers("Bounded", Annotated[int, Field(ge=0)], Annotated[float, Field(ge=0, le=1)])


class TwoFields(BaseModel):
    i00: int
    f00: float


class Tokens(BaseModel):
    id: bytes
    tokens: Annotated[tr.Array[np.int64], tr.Shape(512)]


class Embedding(BaseModel):
    id: bytes
    embedding: Annotated[tr.Array[np.float32], tr.Shape(1024)]


class Image(BaseModel):
    label: int
    image: bytes


class Sequence(BaseModel):
    length: int
    words: Annotated[list[int], tr.Steps()]
    tags: Annotated[list[int], tr.Steps()]
    heads: Annotated[list[int], tr.Steps()]


class Text(BaseModel):
    id: int
    tokens: Annotated[list[Annotated[int, Field(ge=0, lt=50_000)]], Field(max_length=1024)]


class Photo(BaseModel):
    label: int
    photo: Annotated[tr.Array[np.uint8], tr.Shape(224, 224, 3), tr.Image("jpeg")]


class Device(enum.Enum):
    PHONE = "phone"
    TABLET = "tablet"
    DESKTOP = "desktop"


def _nested_models(float32, int64):
    fraction = Annotated[float32, Field(ge=0, le=1)]

    class Box(BaseModel):
        xmin: fraction
        ymin: fraction
        xmax: fraction
        ymax: fraction
        label: int = Field(ge=0, lt=80)
        text: str

    class Detection(BaseModel):
        name: str
        height: int = Field(gt=0)
        width: int = Field(gt=0)
        encoded: bytes
        boxes: list[Box]

    class User(BaseModel):
        id: int64
        country: str = Field(min_length=2, max_length=2)
        age: Annotated[int, Field(ge=0, le=120)] | None = None

    class Click(BaseModel):
        time: datetime
        user: User
        device: Device
        page: str
        history: list[int]
        price: float32 | None = None
        tags: list[str]
        clicked: bool

    return {"detection": Detection, "clicks": Click}


MODELS = {
    "tabular": Tabular,
    "tokens": Tokens,
    "embedding": Embedding,
    "image": Image,
    "sequence": Sequence,
    "bounded": Bounded,
    **_nested_models(tr.Float32, tr.Int64),
    "text": Text,
    "photos": Photo,
}
# What pydantic alone is timed on: the same models with plain `float` and `int`.
PLAIN_MODELS = MODELS | _nested_models(float, int)

_WORDS = [f"word{n}" for n in range(80)]
_COUNTRIES = ["de", "fr", "in", "jp", "ng", "us"]


def values(workload, count=None):
    """A dict of plain Python values for each record. A photo's pixels are an array."""
    chance = random.Random(0)
    return [_record(workload, index, chance) for index in range(count or COUNTS[workload])]


def _record(workload, index, chance):
    match workload:
        case "tabular" | "bounded":
            return {
                key: chance.randrange(10 ** (1 + place % 6)) if kind == "int" else _single(chance)
                for place, (key, (kind, _)) in enumerate(FEATURES[workload].items())
            }
        case "tokens":
            return {"id": b"%012d" % index, "tokens": chance.choices(range(50_000), k=512)}
        case "embedding":
            return {"id": b"%012d" % index, "embedding": [chance.random() for _ in range(1024)]}
        case "image":
            return {"label": chance.randrange(1000), "image": chance.randbytes(110_000)}
        case "sequence":
            length = chance.randint(10, 50)
            steps = {key: chance.choices(range(20_000), k=length) for key in STEPS}
            return {"length": length} | steps
        case "detection":
            return {
                "name": f"images/{index:08}.jpg",
                "height": chance.randint(200, 1000),
                "width": chance.randint(200, 1000),
                "encoded": chance.randbytes(2000),
                "boxes": [_box(chance) for _ in range(chance.randint(1, 14))],
            }
        case "clicks":
            return _click(index, chance)
        case "text":
            tokens = chance.choices(range(50_000), k=chance.randint(100, 900))
            return {"id": index, "tokens": tokens}
    return {"label": chance.randrange(1000), "photo": _photo(np.random.default_rng(index))}


def _single(chance):
    """A float that float32 holds, so that every library stores the same features."""
    return float(np.float32(chance.random()))


def _box(chance):
    label = chance.randrange(80)
    edges = {edge: chance.random() for edge in ("xmin", "ymin", "xmax", "ymax")}
    return edges | {"label": label, "text": _WORDS[label]}


def _click(index, chance):
    return {
        "time": datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=index * 7),
        "user": {
            "id": chance.getrandbits(62),
            "country": chance.choice(_COUNTRIES),
            "age": chance.randint(18, 90) if chance.random() < 0.7 else None,
        },
        "device": chance.choice(list(Device)),
        "page": f"/products/{chance.randrange(100_000)}",
        "history": chance.choices(range(100_000), k=20),
        "price": chance.random() * 100 if chance.random() < 0.5 else None,
        "tags": chance.sample(_WORDS, 3),
        "clicked": chance.random() < 0.1,
    }


def _photo(chance):
    """Soft shapes under a little grain, which compress about as well as a photograph."""
    from PIL import Image as Picture

    shapes = Picture.fromarray(chance.integers(20, 236, (14, 14, 3), np.uint8)).resize((224, 224))
    return (np.asarray(shapes) + chance.normal(0, 4, (224, 224, 1))).clip(0, 255).astype(np.uint8)
