"""`Schema`: what a model stores, as data."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from typedrecord._errors import SchemaError, printable
from typedrecord._faults import brief
from typedrecord._models import rebuild, source
from typedrecord._models.walk import BoundModel
from typedrecord._schema import comparison, display, nodes, serial
from typedrecord._schema.layout import Layout
from typedrecord._schema.problems import Problems
from typedrecord._schema.tree import Column


@dataclass(frozen=True, repr=False)
class Schema:
    """How a model is stored, without its classes and functions. It prints as a table.

    Get one from `schema_of`, `infer` or `Schema.from_json`, since the constructor is private. A
    reader or writer takes one in place of a model.
    """

    _root: nodes.Struct
    _closed: bool = False  # Whether unknown keys are an error.

    @functools.cached_property
    def _layout(self) -> Layout:
        return Layout(self._root, Problems(self._root.name), self._closed)

    @functools.cached_property
    def _written(self) -> Schema:
        """This schema without its excluded fields, whose values only the class can give."""
        root = nodes.as_written(self._root)
        return self if root == self._root else Schema(root, self._closed)

    @property
    def columns(self) -> tuple[Column, ...]:
        """A description of each leaf field.

        Each has the feature's `key`, the field's dotted `path`, the `section` ("context" or
        "steps"), the `kind` ("int64", "float" or "bytes"), the name of its `element`, its `shape`,
        and whether it is `optional`. Its other attributes are private.
        """
        return self._layout.columns

    def to_json(self) -> str:
        """The schema as versioned JSON, which every later release reads."""
        return serial.to_json(self._root, self._closed)

    @classmethod
    def from_json(cls, text: str | bytes) -> Schema:
        """Return the schema in `text`, which `to_json` wrote.

        Raises SchemaError if it is damaged, or is in a later version of the format.
        """
        schema = cls(*serial.from_json(text))
        rebuild.check(schema._written._root, schema._closed)
        return schema

    def to_model(self) -> type[BaseModel]:
        """A model that stores the same features, with the same constraints and defaults.

        Enums become Literals and `Via` fields their wire types. Python validators and excluded
        fields are gone.
        """
        return rebuild.model_for(self._written._root, self._closed)

    def to_source(self) -> str:
        """The text of a module that defines what `to_model` returns, as its last class.

        A field whose name Python or pydantic would refuse gets another, and keeps its key.
        """
        return source.source_for(self._written._root, self._closed)

    def problems_reading(self, old: Schema) -> list[str]:
        """Why this schema could not read what `old` wrote. Empty if it can.

        Python validators, `Via` functions and the types under `AsJson` are not compared.
        Raises SchemaError if `old` is not a Schema.
        """
        if not isinstance(old, Schema):
            raise SchemaError(f"expected a Schema, got {brief(old)}: pass schema_of(Model)")
        return comparison.summary(comparison.compare(self._layout, written_layout_of(old)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self._root, self._closed)

    def __str__(self) -> str:
        return display.render(self._layout, rebuild.value_for)

    def __repr__(self) -> str:
        return f"<Schema {printable(self._root.name)}: {brief([c.path for c in self.columns])}>"

    def _repr_html_(self) -> str:
        return display.html_fields(self, self.columns)


def layout_of(schema: Schema) -> Layout:
    """All that is inside a schema, for the rest of the library. Users see only its `columns`."""
    return schema._layout


def written_layout_of(schema: Schema) -> Layout:
    """The same, without the excluded fields."""
    return schema._written._layout


def schema_from(bound: BoundModel) -> Schema:
    schema = Schema(bound.root.node, bound.root.declared.config.get("extra") == "forbid")
    # This layout adds its problems to the walk's, and raises them all.
    vars(schema)["_layout"] = Layout(bound.root.node, bound.problems, schema._closed)
    return schema
