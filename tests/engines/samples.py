"""Models for the engines' tests, which their workers import."""

import enum
import os
import signal
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from uuid import UUID

import numpy as np
from pydantic import BaseModel, NaiveDatetime, field_validator

import typedrecord as tr


class Colour(enum.Enum):
    RED = "red"


class Nothing(BaseModel):
    pass


class Slot(BaseModel):
    opens: time
    serial: tr.UInt64 | None = None


class Rare(BaseModel):
    """Every type that an engine might lack."""

    serial: tr.UInt64
    small: tr.Array[np.uint8]
    medium: Annotated[tr.Array[np.uint16], tr.Shape(2, 1)]
    large: Annotated[tr.Array[np.uint32], tr.Shape(2)] | None
    huge: Annotated[tr.Array[np.uint64], tr.Shape(None, 2)]
    half: Annotated[tr.Array[np.float16], tr.Shape(2)]
    wave: Annotated[tr.Array[np.complex64], tr.Shape(None)]
    instant: datetime
    wall: NaiveDatetime
    day: date
    span: timedelta
    price: Decimal
    key: UUID
    colour: Colour
    blob: bytes
    pair: tuple[int, str]
    slot: Slot | None
    slots: dict[tr.UInt64, list[Slot]] | None
    nothing: Nothing | None
    a: float
    A: bool


FULL = Rare(
    serial=2**64 - 1,
    small=np.array([0, 255], np.uint8),
    medium=np.array([[1], [65535]], np.uint16),
    large=np.array([1, 2**32 - 1], np.uint32),
    huge=np.array([[2**64 - 1, 2**63 + 1]], np.uint64),
    half=np.array([0.1, np.inf], np.float16),
    wave=np.array([1 + 2j], np.complex64),
    instant=datetime(1, 1, 2, 3, 4, 5, 6, UTC),
    wall=datetime(2024, 3, 10, 2, 30),  # Clocks in New York skipped it.
    day=date(1582, 10, 10),  # And calendars skipped this.
    span=timedelta(days=-100_000, microseconds=1),
    price=Decimal("1.10"),
    key=UUID(int=7),
    colour=Colour.RED,
    blob=b"\xff\0",
    pair=(1, "x"),
    slot=Slot(opens=time(23, 59, 59, 999_999), serial=2**63),
    slots={2**64 - 2: [Slot(opens=time(1))], 1: []},
    nothing=Nothing(),
    a=float("nan"),
    A=True,
)
GAPS = dict.fromkeys(["large", "slot", "slots", "nothing"]) | {"huge": np.zeros((0, 2), np.uint64)}
RARE = [FULL.model_copy(update=GAPS), FULL, FULL.model_copy(update={"slots": {}, "a": -0.0})]


class Fatal(BaseModel):
    """The first process to check a record that names a folder dies, and notes what was there."""

    id: int
    folder: str

    @field_validator("folder")
    @classmethod
    def die_once(cls, folder):
        if folder and not (note := Path(folder).with_name("killed")).exists():
            hidden = [path for path in Path(folder).iterdir() if path.name.startswith(".")]
            note.write_text(str(sum(path.stat().st_size for path in hidden)))
            os.kill(os.getpid(), signal.SIGKILL)
        return folder
