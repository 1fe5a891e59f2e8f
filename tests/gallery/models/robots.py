import math
from collections import deque
from dataclasses import dataclass, field
from typing import Annotated, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, field_validator, model_validator
from pydantic.dataclasses import dataclass as checked_dataclass
from typing_extensions import TypedDict

import typedrecord as tr

Observation = TypeVar("Observation")
Action = TypeVar("Action")


class Cameras(TypedDict, total=False):
    wrist: Annotated[tr.Array[np.uint8], tr.Shape(4, 4, 3)]
    depth: Annotated[tr.Array[np.float32], tr.Shape(4, 4)]


class Step(BaseModel):
    cameras: Cameras
    joints: Annotated[list[float], Field(min_length=7, max_length=7)]
    reward: float = 0
    is_terminal: bool = False


class Episode(BaseModel):
    instruction: str
    steps: list[Step]
    num_steps: int

    @model_validator(mode="after")
    def counts_its_steps(self):
        if self.num_steps != len(self.steps):
            raise ValueError("num_steps is wrong")
        return self


class Transition(BaseModel, Generic[Observation, Action]):
    state: Observation
    action: Action
    next_state: Observation | None
    discount: float = Field(1.0, ge=0, le=1)


class Vector(NamedTuple):
    x: float
    y: float
    z: float


class Placement(BaseModel):
    position: Vector
    quaternion: tuple[float, float, float, float] = (0, 0, 0, 1)

    @field_validator("quaternion")
    @classmethod
    def has_unit_length(cls, quaternion):
        if not math.isclose(math.hypot(*quaternion), 1, abs_tol=1e-3):
            raise ValueError("not a unit quaternion")
        return quaternion


@checked_dataclass(frozen=True)
class Move:
    target: Vector
    speed: float = Field(0.25, gt=0)
    kind: Literal["move"] = "move"


@checked_dataclass(frozen=True)
class Grip:
    closed: bool
    kind: Literal["grip"] = "grip"


class Program(BaseModel):
    commands: list[Move | Grip]
    recent_errors: deque[float] = deque()


@dataclass
class LidarScan:
    stamp_ns: int
    points: NDArray[np.float32]


@dataclass
class Stamped(Generic[Observation]):
    frame: str
    value: Observation
    sequence: int = field(default=0, compare=False)


STEP = Step(cameras={"wrist": np.full((4, 4, 3), 200, np.uint8)}, joints=[0.5] * 7)
LAST = Step(cameras={"depth": np.ones((4, 4), np.float32)}, joints=[0] * 7, is_terminal=True)
CartPole = Transition[tuple[float, float], int]
EXAMPLES = {
    Episode: [Episode(instruction="pick up the cup", steps=[STEP, LAST], num_steps=2)],
    CartPole: [
        CartPole(state=(0, 0.5), action=1, next_state=(0.25, 0.5)),
        CartPole(state=(0.25, 0.5), action=0, next_state=None, discount=0),
    ],
    Placement: [Placement(position=(1, 2, 3), quaternion=(0.5, 0.5, 0.5, 0.5))],
    Program: [Program(commands=[Move(Vector(0, 0, 1)), Grip(True)], recent_errors=[0.125])],
    LidarScan: [LidarScan(1700000000123456789, np.arange(6, dtype=np.float32).reshape(2, 3))],
    Stamped[Vector]: [Stamped("base_link", Vector(0.0, 0.0, 9.75), 41)],
}
