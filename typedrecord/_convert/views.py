"""Records as JSON objects: by a model's fields, or by feature key with inferred types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from typedrecord._base.fault import Fault
from typedrecord._codec.base import Codec
from typedrecord._codec.model import ModelCodec
from typedrecord._codec.resolve import model_codec
from typedrecord._convert.records import records_in
from typedrecord._convert.spelling import Spellers
from typedrecord._infer.fields import TOP_NAME, finding_for, struct_of, told_apart
from typedrecord._infer.survey import Survey
from typedrecord._models.schema import Schema
from typedrecord._reader.decoding import Runs
from typedrecord._reader.faults import Report
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column


class View:
    """`labels` has the name to show for each of the model's fields, if not its own.

    With them, the fields of nested models are shown by key.
    """

    def __init__(self, codec: ModelCodec[Any], labels: list[str] | None = None) -> None:
        self.codec = codec
        self.root = codec._schema._root
        self.fields = self.root.fields
        self.shows_keys = labels is not None
        self.labels = labels or [field.name for field in self.fields]

    @classmethod
    def by_key(cls, survey: Survey, declared: Schema | None) -> View:
        """A `declared` schema knows what features cannot show, such as that one is a Float64."""
        scalars = {} if declared is None else _scalars(declared)
        entries = told_apart(
            [
                finding_for(profile, survey.records, scalars.get((profile.key, profile.is_steps)))
                for profile in survey.profiles
            ]
        )
        root = struct_of(TOP_NAME, entries)
        labels = [e.label for e in entries if not (root.keeps_extras and e.label == nodes.EXTRA)]
        return cls(model_codec(Schema(root).to_model()), labels)

    def objects(
        self, runs: Runs, report: Report, spreads_extras: bool = True
    ) -> Iterator[dict[str, Any]]:
        spell = Spellers(self.shows_keys, spreads_extras).struct(self.root, self.labels)
        return map(spell, records_in(runs, Codec(pack=bytes, unpack=self._plain), report))

    def _plain(self, payload: bytes) -> Any:
        try:
            return self.codec._binding.lower(self.codec.unpack(payload))
        except Fault as fault:  # A default or a validator gave a value of another type.
            raise self.codec._reporter.decode_error(fault, payload) from None


def _scalars(schema: Schema) -> dict[tuple[str, bool], nodes.Scalar]:
    slots = schema._layout.slots
    return {
        slots[column.slots[0]][:2]: nodes.Scalar(column.element)
        for column in schema.columns
        if column.scalar and not is_json(column)
    }


def is_json(column: Column) -> bool:
    return column.scalar is not None and column.scalar.stored_as.notation == "json"
