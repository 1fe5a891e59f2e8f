"""`schema` and `check`: the gate that stops a breaking change to a model in CI."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import click

from typedrecord._cli.opening import as_usage_error
from typedrecord._cli.printing import counted, show, show_json
from typedrecord._errors import SchemaError, TypedRecordError, describe, printable
from typedrecord._models.schema import Schema, layout_of, written_layout_of
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import required_model
from typedrecord._schema.comparison import summary
from typedrecord._schema.signatures import compare_versions
from typedrecord._sets.folders import final_location
from typedrecord._sets.manifest import Manifest
from typedrecord._sets.resolving import resolve
from typedrecord._sets.shard_names import is_manifest_name
from typedrecord._storage.redaction import redacted
from typedrecord._storage.sources import location_of
from typedrecord._tables.spelling import is_json

_MODEL_NAME = re.compile(r"(.+\.py|[\w.]+):[\w.]+")
# The members of a verdict that list fields, and what is said of each of those.
_NOTES = {
    "not_compared": "is stored as JSON, so its type was not compared: check it with "
    "`typedrecord verify --model`, or with testing.check_evolution",
    "maybe_renamed": "is no longer read. If a new field replaces it, give that a "
    "validation_alias or an upgrade, or old records will have its default",
}


class CouldNotRun(click.ClickException):
    exit_code = 2  # Not 1, which a CI step takes to mean "incompatible".


def schema(model: Codec[Any]) -> None:
    print(_model_in(model).schema.to_json())


def check(model: Codec[Any], olds: Sequence[str], as_json: bool) -> None:
    new, verdicts = _model_in(model), []
    for old in olds:
        try:
            verdicts += [{"old": name} | _compared(new, each) for name, each in _schemas_of(old)]
        except Exception as error:  # Even a crash must not pass for a verdict.
            cause = error if isinstance(error, TypedRecordError | OSError) else describe(error)
            raise CouldNotRun(f"cannot check against {redacted(old)!r}: {cause}") from None
    is_compatible = not any(verdict["problems"] for verdict in verdicts)
    with suppress(BrokenPipeError):  # The exit status is still owed.
        if as_json:
            show_json({"compatible": is_compatible, "checked": verdicts})
        else:
            show("\n".join(map(_in_words, verdicts)))
    if not is_compatible:
        raise click.exceptions.Exit(1)


def _in_words(verdict: dict[str, Any]) -> str:
    problems = verdict["problems"]
    outcome = counted(len(problems), "problem") if problems else "compatible"
    notes = (f"note: {printable(path)} {_NOTES[kind]}" for kind in _NOTES for path in verdict[kind])
    return "\n  ".join([f"{verdict['old']}: {outcome}", *problems, *notes])


def _compared(new: ModelCodec[Any], old: Schema) -> dict[str, Any]:
    written = {column.key for column in old.columns}
    in_json = [c.path for c in new.schema.columns if is_json(c) and c.key in written]
    problems = summary(compare_versions([*map(layout_of, new.schemas)], written_layout_of(old)))
    columns = [column for version in new.schemas for column in version.columns]
    read = {column.key for column in columns}
    aliases = {alias for one in columns for child in one.fields for alias in child.field.aliases}
    unread = [
        column.path
        for column in old.columns
        if column.key not in read and aliases.isdisjoint(one.field.key for one in column.fields)
    ]
    # To a schema, a rename with a default is a dropped field and a new one, and both are fine.
    renamed = [] if problems or read <= written else unread
    return {"problems": problems, "not_compared": in_json, "maybe_renamed": renamed}


def _model_in(model: Codec[Any]) -> ModelCodec[Any]:
    with as_usage_error(SchemaError):
        return required_model(model, "this command")


def _schemas_of(old: str) -> Iterator[tuple[str, Schema]]:
    """Each schema that an argument stands for, with a name to report it under."""
    if old == "-":
        yield "standard input", Schema.from_json(sys.stdin.buffer.read())
    elif _MODEL_NAME.fullmatch(old) and not location_of(old).is_file():
        # In a process of its own, because two versions of a model often import a module of the
        # same name, and here they would both get the version that was imported first.
        command = [sys.executable, "-m", "typedrecord", "schema", f"--model={old}"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise SchemaError(done.stderr.rpartition("'--model': ")[2].strip())
        yield old, Schema.from_json(done.stdout)
    elif old.lower().endswith(".json"):
        for file in filter(None, map(final_location, resolve(old).files)):
            text = file.contents() or b""
            if is_manifest_name(file.base_name):
                yield file.name, _schema_in(Manifest.from_json(text, file.name), file.name)
            else:
                yield file.name, Schema.from_json(text)
    else:
        location = location_of(old)
        sources = resolve(location.child("*") if location.is_folder() else location)
        first_shards: dict[Manifest | None, str] = {}
        for shard in sources.shards:
            first_shards.setdefault(shard.manifest, shard.file.name)
        if None in first_shards and sources.faults:
            raise sources.faults[0]  # Such as a manifest that cannot be read.
        for manifest, name in first_shards.items():
            yield redacted(old) if len(first_shards) == 1 else name, _schema_in(manifest, name)


def _schema_in(manifest: Manifest | None, name: str) -> Schema:
    if manifest is None or manifest.schema is None:
        raise SchemaError(
            f"no manifest says which model wrote {name}. Give a .json file that `typedrecord "
            "schema` printed, or check the records themselves with `typedrecord verify --model`"
        )
    return Schema.from_json(json.dumps(manifest.schema))
