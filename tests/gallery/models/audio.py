from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from pathlib import PurePosixPath
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, field_validator, model_validator

import typedrecord as tr


class Word(BaseModel):
    text: str = Field(min_length=1)
    start: FiniteFloat = Field(ge=0)
    end: FiniteFloat
    speaker: int | None = None

    @field_validator("end")
    @classmethod
    def not_before_start(cls, end, info):
        if end < info.data.get("start", 0):
            raise ValueError("the word ends before it starts")
        return end


class Utterance(BaseModel):
    audio: PurePosixPath
    sample_rate: Literal[8000, 16000, 44100] = 16000
    words: Sequence[Word]
    translations: Mapping[str, str] = {}


class Clip(BaseModel):
    waveform: tr.Array[np.int16]
    duration: timedelta
    labels: frozenset[str]


class Spectrogram(BaseModel):
    frames: int
    mel: Annotated[tr.Array[np.float32], tr.Shape(None, 8)]

    @model_validator(mode="after")
    def has_that_many_frames(self):
        if len(self.mel) != self.frames:
            raise ValueError("frames is not the length of mel")
        return self


class Note(NamedTuple):
    pitch: Annotated[int, Field(ge=0, le=127)]
    beats: Fraction
    lyric: str | None = None


@dataclass
class Score:
    title: str
    signature: tuple[int, int]
    voices: list[list[Note]]


class Filter(BaseModel):
    poles: list[complex]
    gain: float = 1


EXAMPLES = {
    Utterance: [
        Utterance(
            audio="clips/0001.flac",
            words=[Word(text="grüß", start=0, end=0.5, speaker=0), Word(text="di", start=1, end=2)],
            translations={"en": "hello"},
        )
    ],
    Clip: [
        Clip(waveform=np.array([0, -32768, 9], np.int16), duration=0.01, labels={"dog", "bark"})
    ],
    Spectrogram: [Spectrogram(frames=2, mel=np.ones((2, 8), np.float32))],
    Score: [Score("Air", (3, 4), [[Note(60, Fraction(1, 3), "la"), Note(62, Fraction(2))], []])],
    Filter: [Filter(poles=[0.5 + 0.25j, 0.5 - 0.25j])],
}
