"""Seeded models and their records.

`golden/generated-v1` holds what release 1 wrote for them, so what a seed gives must never change:
extend `generated.py` instead.
"""

import enum
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import numpy as np
from pydantic import Field, NaiveDatetime, create_model

import typedrecord as tr


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


SCALARS = [
    (int, [5, -1, 2**63 - 1]),
    (float, [0.5, -2.0]),
    (str, ["text", "", "é\x00"]),
    (bytes, [b"\x00\xff", b""]),
    (bool, [True, False]),
    (tr.Float32, [1.5, 0.0]),
    (tr.Float64, [0.1, -1e300]),
    (tr.UInt64, [2**64 - 1, 0]),
    (Colour, list(Colour)),
    (Literal[3, 7], [3, 7]),
    (Annotated[int, Field(ge=0, lt=10)], [3, 0]),
    (Annotated[str, Field(min_length=1, max_length=3)], ["ab", "c"]),
    (datetime, [datetime(2020, 1, 1, tzinfo=UTC), datetime(1, 2, 3, 4, 5, 6, 7, UTC)]),
    (NaiveDatetime, [datetime(2020, 1, 1), datetime(1969, 1, 1)]),
    (date, [date(2020, 1, 1), date(1900, 2, 3)]),
    (time, [time(12), time(0, 0, 0, 1)]),
    (timedelta, [timedelta(days=1), timedelta(microseconds=-1)]),
    (UUID, [UUID(int=1), UUID(int=2**127)]),
    (Decimal, [Decimal("1.50"), Decimal("-3")]),
    (PurePosixPath, [PurePosixPath("a/b"), PurePosixPath("/")]),
]
DTYPES = "float32 int64 uint8 bool int16 uint32 uint64 float16 float64 complex64".split()  # noqa: SIM905
SHAPES = [(None,), (2,), (), (None, 2), (2, None), (2, 3), (None, None), (None, None, 2)]


class Drawn(NamedTuple):
    annotation: Any
    value: Any  # A function that draws one.


class Dice:
    """Built on `random()` alone, the one method whose results Python keeps across versions."""

    def __init__(self, seed):
        self._random = random.Random(seed).random

    def pick(self, options):
        return options[int(self._random() * len(options))]

    def several(self, draw):
        return [draw() for _ in range(self.pick([0, 1, 2, 3]))]

    def scalar(self):
        annotation, values = self.pick(SCALARS)
        return Drawn(annotation, lambda: self.pick(values))

    def array(self, steps):
        dtype, dims = np.dtype(self.pick(DTYPES)), self.pick(SHAPES)
        marks = self.pick([[], [], [tr.Raw()], [tr.SerializedTensor()]]) + [tr.Steps()] * steps

        def value():
            shape = [dim or self.pick([0, 1, 2, 3][steps:]) for dim in dims]
            return (np.arange(int(np.prod(shape))) % 5).astype(dtype).reshape(shape)

        return Drawn(Annotated[tr.Array[dtype.type], tr.Shape(*dims), *marks], value)

    def anything(self, depth, steps):
        forms = ["scalar", "scalar", "list", "array", "pair", "set", "dict", "json"]
        form = self.pick(forms + ["model", "model", "list", "list", "union"] * (depth > 0))
        stepped = steps and self.pick([False, False, True])
        item, draw = self.scalar()
        match form:
            case "list":
                item, draw = self.anything(depth - 1, False) if depth > 0 else (item, draw)
                if stepped and self.pick([False, True]):
                    item, draw = self.optional(Drawn(item, draw))
                listed = Annotated[list[item], tr.Steps()] if stepped else list[item]
                return Drawn(listed, lambda: self.several(draw))
            case "array":
                return self.array(stepped)
            case "pair":
                return Drawn(tuple[item, item], lambda: (draw(), draw()))
            case "set":
                return Drawn(set[item], lambda: set(self.several(draw)))
            case "dict":
                return Drawn(dict[str, item], lambda: {self.pick("bac"): draw() for _ in "12"})
            case "json":
                return Drawn(Annotated[list[int | str], tr.AsJson()], lambda: [self.pick([1, "a"])])
            case "model":
                return self.model("Inner", self.fields(depth - 1, steps, "f", [1, 2, 3]))
            case "union":
                return self.union(depth, steps)
        return Drawn(item, draw)

    def optional(self, drawn):
        return Drawn(drawn.annotation | None, lambda: self.pick([drawn.value, lambda: None])())

    def fields(self, depth, steps, prefix, counts):
        found = {}
        for index in range(self.pick(counts)):
            drawn = self.anything(depth, steps)
            presence = self.pick(["required"] * 4 + ["default", "none", "nullable", "both"])
            default = drawn.value() if presence in ("default", "both") else ...
            if presence in ("none", "nullable", "both"):
                drawn = self.optional(drawn)
            found[f"{prefix}{index}"] = (drawn, None if presence == "none" else default)
        return found

    def model(self, name, fields):
        declared = {key: (drawn.annotation, default) for key, (drawn, default) in fields.items()}
        model = create_model(name, **declared)
        return Drawn(model, lambda: model(**{key: d.value() for key, (d, _) in fields.items()}))

    def union(self, depth, steps):
        shared, members = self.fields(0, False, "shared", [0, 1]), []
        for limit, tag in enumerate(["left", "right"]):
            own = {"kind": (Drawn(Literal[tag], lambda tag=tag: tag), tag), **shared}
            if self.pick([False, True]):  # Shared as well, but with the member's own rules.
                own["n"] = (Drawn(Annotated[int, Field(ge=limit)], lambda: 4), limit or ...)
            own |= self.fields(depth - 1, steps, tag, [0, 1, 2])
            members.append(self.model(tag.title(), own))
        either = members[0].annotation | members[1].annotation
        tagged = Annotated[either, Field(discriminator="kind")]
        return Drawn(tagged, lambda: self.pick(members).value())


def drawn_from(seed):
    """A model and three records."""
    dice = Dice(seed)
    model, draw = dice.model("Record", dice.fields(2, True, "f", [1, 2, 3]))
    return model, [draw() for _ in range(3)]
