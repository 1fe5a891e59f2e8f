"""A model with one field of each kind of column."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

import typedrecord as tr


class Box(BaseModel):
    label: Literal["a", "b"]
    score: Annotated[float, Field(le=1)] | None = None


class Sample(BaseModel):
    id: Annotated[int, Field(ge=0)]
    flag: bool = False
    text: str | None = None
    when: datetime = datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)
    vector: Annotated[tr.Array[np.uint8], tr.Shape(2)] | None = None
    boxes: list[Box] = []
    words: Annotated[list[list[str]], tr.Steps()] = []


SAMPLES = [
    Sample(id=1, text="a\0", boxes=[Box(label="a"), Box(label="b", score=0.5)], words=[["x"], []]),
    Sample(id=2, flag=True, vector=[3, 4]),
]
PAYLOADS = [tr.codec_for(Sample).pack(sample) for sample in SAMPLES]
