"""A model and seeded Python values for each workload."""

import enum
import random
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, JsonValue, create_model, model_validator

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


def _nested_models(float32, int64, **bytes_in_json):
    fraction = Annotated[float32, Field(ge=0, le=1)]

    class Box(BaseModel):
        xmin: fraction
        ymin: fraction
        xmax: fraction
        ymax: fraction
        label: int = Field(ge=0, lt=80)
        text: str

    class Detection(BaseModel, **bytes_in_json):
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


class SystemMessage(BaseModel):
    role: Literal["system"]
    content: str


class UserMessage(BaseModel):
    role: Literal["user"]
    content: str


class ToolCall(BaseModel):
    id: str
    name: str
    arguments: dict[str, JsonValue]


class AssistantMessage(BaseModel):
    role: Literal["assistant"]
    content: str | None = None
    tool_calls: list[ToolCall] = []


Message = Annotated[SystemMessage | UserMessage | AssistantMessage, Field(discriminator="role")]


class Chat(BaseModel):
    score: float
    messages: list[Message]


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
    "chat": Chat,
    "doubles": Tabular,
}
_PLAIN = MODELS | _nested_models(float, int, ser_json_bytes="base64", val_json_bytes="base64")


def model_of(workload, plain=False, validator=False):
    """`plain` is for pydantic without us: the same model with `float` and `int`."""
    if workload == "wide":  # Over 1,000 features, of which a record uses a dozen.
        from openai.types.responses import Response as model
    else:
        model = (_PLAIN if plain else MODELS)[workload]
    if not validator:
        return model
    validators = {"does_nothing": model_validator(mode="after")(lambda self: self)}
    return create_model(model.__name__, __base__=model, __validators__=validators)


_WORDS = [f"word{n}" for n in range(80)]
_COUNTRIES = ["de", "fr", "in", "jp", "ng", "us"]


def values(workload, count=None):
    """A dict of plain Python values for each record. A photo's pixels are an array."""
    chance = random.Random(0)
    return [_record(workload, index, chance) for index in range(count or COUNTS[workload])]


def _record(workload, index, chance):
    match workload:
        case "tabular" | "bounded" | "doubles":
            real = random.Random.random if workload == "doubles" else _single
            return {
                key: chance.randrange(10 ** (1 + place % 6)) if kind == "int" else real(chance)
                for place, (key, (kind, _)) in enumerate(FEATURES["tabular"].items())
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
        case "chat":
            turns = range(chance.randint(2, 6))
            return {"score": chance.random(), "messages": [_message(n, chance) for n in turns]}
        case "wide":
            return _response(index, chance)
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


def _sentence(chance):
    return " ".join(chance.choices(_WORDS, k=chance.randint(5, 40)))


def _message(turn, chance):
    role = "system" if turn == 0 else "user" if turn % 2 else "assistant"
    if role != "assistant" or chance.random() < 0.5:
        return {"role": role, "content": _sentence(chance)}
    arguments = {
        "query": " ".join(chance.sample(_WORDS, 3)),
        "limit": chance.randint(1, 50),
        "filters": {"country": chance.choice(_COUNTRIES), "recent": chance.random() < 0.5},
    }
    call = {"id": f"call_{chance.getrandbits(64):016x}", "name": "search", "arguments": arguments}
    return {"role": role, "tool_calls": [call]}


def _response(index, chance):
    text = {"type": "output_text", "text": _sentence(chance), "annotations": []}
    message = {"id": f"msg_{index:024}", "type": "message", "role": "assistant"}
    return {
        "id": f"resp_{index:024}",
        "object": "response",
        "created_at": 1_700_000_000.0 + index,
        "model": "model-1",
        "output": [message | {"status": "completed", "content": [text]}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _photo(chance):
    """Soft shapes under a little grain, which compress about as well as a photograph."""
    from PIL import Image as Picture

    shapes = Picture.fromarray(chance.integers(20, 236, (14, 14, 3), np.uint8)).resize((224, 224))
    return (np.asarray(shapes) + chance.normal(0, 4, (224, 224, 1))).clip(0, 255).astype(np.uint8)
