"""Seeded models whose lists hold much that can be left out, and records that mostly leave it out.

A *shape* is an annotation, and a function that makes the input for one of its values.
"""

import functools
import operator
import random
from datetime import datetime
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, create_model

import typedrecord as tr

LEAVES = [
    (int, [0, 7]),
    (str, ["", "é"]),
    (float, [0.5, 0.1]),
    (bool, [False, True]),
    (tuple[int, int], [(1, 2)]),
    (tr.Array[np.int16], [[], [1, 2]]),
    (datetime, ["2024-07-01T09:00Z", "2024-07-01T09:00-03:30"]),
]


class Shapes:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.fullness = 0.5  # The chance that what may say nothing says something.

    def says_something(self):
        return self.random.random() < self.fullness

    def any(self, depth):
        nested = [self.model, self.model, self.union, self.items, self.items, self.mapping]
        return self.random.choice([self.leaf] * 4 + nested * (depth > 0))(depth - 1)

    def leaf(self, depth):
        annotation, values = self.random.choice(LEAVES)
        return annotation, lambda: self.random.choice(values)

    def optional(self, annotation, make):
        return annotation | None, lambda: make() if self.says_something() else None

    def items(self, depth):
        item = self.random.choice([self.model, self.model, self.union, self.any])(depth)
        annotation, make = self.optional(*item) if self.random.random() < 0.2 else item
        return list[annotation], lambda: [make() for _ in range(self.length())]

    def length(self):
        return self.random.choice([0, 1, 2, 3] if self.says_something() else [0, 0, 1])

    def mapping(self, depth):
        annotation, make = self.any(depth)
        return dict[str, annotation], lambda: {str(n): make() for n in range(self.length())}

    def field(self, depth, shape=None):
        annotation, make = (shape or self.any)(depth)
        defaults = {list: [[]], dict: [{}]}.get(getattr(annotation, "__origin__", None), [])
        defaults += [5] * (annotation is int)
        if self.random.random() < 0.5:
            annotation, make = self.optional(annotation, make)
            defaults += [None, None]
        return (annotation, self.random.choice([..., *defaults])), make

    def model(self, depth, tag=None, fields=None):
        count = self.random.randint(1, 3)
        fields = fields or {f"f{n}": self.field(depth) for n in range(count)}
        if tag:
            fields = {"kind": ((Literal[tag], ...), lambda: tag), **fields}
        is_open = self.random.random() < 0.2
        definitions = {name: definition for name, (definition, _) in fields.items()}
        config = {"extra": "allow" if is_open else "ignore"}
        model = create_model((tag or "part").title(), __config__=config, **definitions)

        def make():
            extras = {"more": 1} if is_open and self.says_something() else {}
            return {name: value() for name, (_, value) in fields.items()} | extras

        return model, make

    def union(self, depth):
        shared = {"shared": self.field(depth)}
        members = [
            self.model(depth, tag, {tag: self.field(depth)} | (shared if tag != "c" else {}))
            for tag in "abc"
        ]
        union = functools.reduce(operator.or_, (model for model, _ in members))
        annotation = Annotated[union, Field(discriminator="kind")]
        return annotation, lambda: self.random.choice(members)[1]()


def sparse_records(seed):
    """A model, and some records of it."""
    shapes = Shapes(seed)
    model, make = shapes.model(0, fields={"x": shapes.field(2, shapes.items)})
    records = []
    for shapes.fullness in (0, 0.2, 0.3, 0.5, 0.5, 0.7, 0.7, 1):
        records.append(model.model_validate(make()))
    return model, records
