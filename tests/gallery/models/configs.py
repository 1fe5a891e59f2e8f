import re
from collections import OrderedDict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PostgresDsn, StrictBool, StrictInt
from pydantic_core import core_schema


class Adam(BaseModel):
    name: Literal["adam", "adamw"] = "adam"
    lr: PositiveFloat = 0.125
    betas: tuple[float, float] = (0.875, 0.75)


class Sgd(BaseModel):
    name: Literal["sgd"] = "sgd"
    lr: PositiveFloat
    nesterov: StrictBool = False


class Training(BaseModel):
    model_config = ConfigDict(validate_assignment=True, validate_default=True)

    optimizer: Adam | Sgd = Adam()
    batch_size: StrictInt | Literal["auto"] = "auto"
    output: Path = Path("runs")
    seed: int | None = 42


@dataclass
class Layer:
    units: int
    activation: str | None = "relu"


@dataclass
class Network:
    layers: OrderedDict[str, Layer]
    kernel: int | tuple[int, int] = 3
    options: dict[str, Any] = field(default_factory=dict)


class Version:
    """A class from another package, which tells pydantic how to treat it."""

    def __init__(self, text):
        self.parts = tuple(int(part) for part in text.split("."))

    def __str__(self):
        return ".".join(map(str, self.parts))

    def __eq__(self, other):
        return isinstance(other, Version) and self.parts == other.parts

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        text = core_schema.str_schema(pattern=r"^[0-9]+(\.[0-9]+)*$")
        parsed = core_schema.no_info_after_validator_function(cls, text)
        return core_schema.json_or_python_schema(
            json_schema=parsed,
            python_schema=core_schema.union_schema([core_schema.is_instance_schema(cls), parsed]),
            serialization=core_schema.to_string_ser_schema(),
        )


class Service(BaseModel):
    kind: Final[str] = Field("service")
    version: Version
    database: PostgresDsn
    routes: list[re.Pattern] = []
    environment: dict[str, str | None] = {}


class Trial(BaseModel):
    parameters: dict[str, float | int | str | None]
    curves: dict[str, dict[int, float]]
    best: float = float("inf")


class Job(BaseModel):
    name: str
    retries: int = 3

    def __init__(self, name, **options):
        super().__init__(name=name, **options)


EXAMPLES = {
    Training: [Training(), Training(optimizer=Sgd(lr=0.5), batch_size=64, seed=None)],
    Network: [
        Network(OrderedDict(hidden=Layer(128), head=Layer(10, None)), (3, 5), {"bias": False})
    ],
    Service: [
        Service(
            version="1.10.0",
            database="postgresql://app@db.example.com:5432/app",
            routes=[r"^/v\d+/"],
            environment={"DEBUG": None, "HOME": "/srv"},
        )
    ],
    Trial: [Trial(parameters={"lr": 3e-4, "depth": 6, "norm": None}, curves={"loss": {0: 2.5}})],
    Job: [Job("nightly", retries=0)],
}
