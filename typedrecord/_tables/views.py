"""Records as JSON objects: by a model's fields, or by feature key with inferred types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from typedrecord._faults import Fault
from typedrecord._files.decoding import Runs
from typedrecord._files.fault_policy import Report
from typedrecord._infer.fields import TOP_NAME, finding_for, struct_of, told_apart
from typedrecord._infer.survey import Survey
from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import model_codec
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column
from typedrecord._tables.formats import SEPARATORS, Format
from typedrecord._tables.parsing import Parsers
from typedrecord._tables.records import records_in
from typedrecord._tables.rows import TableOptions
from typedrecord._tables.spelling import Spellers


class View:
    """`labels` has the name to show for each of the model's fields, if not its own.

    With them, the fields of nested models are shown by key.
    """

    def __init__(self, codec: ModelCodec[Any], labels: list[str] | None = None) -> None:
        self.codec = codec.as_written()
        self.root = self.codec.root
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
        self, runs: Runs, report: Report, table: Format | None = None
    ) -> Iterator[dict[str, Any]]:
        """For a `table`, and not only for eyes, they must read back as they are."""
        codec, schema = self.codec, self.codec.schema
        spell = Spellers(self.shows_keys, table not in SEPARATORS).struct(self.root, self.labels)
        has_json = nodes.holds_extras(self.root) or any(map(is_json, schema.columns))
        labels = self.labels if self.shows_keys else None
        parse = Parsers(schema, labels, False, TableOptions(), lambda path: {}).record()

        def spelled(payload: bytes) -> Any:
            try:
                value = spell(codec.binding.lower(record := codec.unpack(payload)))
                # Only a field that is typed as a float turns the text "NaN" into a number again.
                is_doubtful = table and has_json and (b"NaN" in payload or b"Infinity" in payload)
                if is_doubtful and codec.pack(codec.build(parse(value))) != codec.pack(record):
                    raise Fault("JSON has no NaN or infinity, and it would be text: write .parquet")
            except Fault as fault:  # Or a default or a validator gave a value of another type.
                raise codec.reporter.decode_error(fault, payload) from None
            return value

        return records_in(runs, Codec(pack=bytes, unpack=spelled), report)


def _scalars(schema: Schema) -> dict[tuple[str, bool], nodes.Scalar]:
    slots = schema._layout.slots
    return {
        slots[column.slots[0]][:2]: nodes.Scalar(column.element)
        for column in schema.columns
        if column.scalar and not is_json(column)
    }


def is_json(column: Column) -> bool:
    return column.scalar is not None and column.scalar.stored_as.notation == "json"
