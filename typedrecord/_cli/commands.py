"""The commands: each one's parameters and help, and the module that does its work."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import click

from typedrecord._cli import parameters as p


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@p.version
def command_line() -> None:
    """Look into, check and convert TFRecord files.

    A FILE is a path, a glob, a directory, a URL, or - for standard input. The exit status is 0,
    1 for bad data, or 2 for bad usage.
    """


def _command(
    module: str, *parameters: Callable[[Any], Any]
) -> Callable[[Callable[[], None]], None]:
    """The work is the module's function of the same name, imported late so that help is quick."""

    def declare(described: Callable[[], None]) -> None:
        def run(**arguments: Any) -> None:
            work = importlib.import_module(f"typedrecord._cli.{module}")
            getattr(work, described.__name__)(**arguments)

        for parameter in reversed(parameters):
            parameter(run)
        command_line.command(described.__name__, help=described.__doc__)(run)

    return declare


@_command("summary", *p.inputs, *p.model, p.records, p.as_json)
def info() -> None:
    """Describe the files and each of their fields, with counts of those that have few values.

    It goes by --model, or else by a manifest's schema, or else by the features as they are stored.
    For a TensorFlow Datasets folder, show the splits and fields that its metadata lists.
    """


@_command("reporting", *p.inputs, *p.output, *p.model, p.sample)
def report() -> None:
    """Write one HTML page that shows what is in the files.

    It has each field's figures, the faults, and a few records with their images. OUT ends in .html.
    """


@_command("listing", *p.inputs, p.limit, p.skip, *p.model)
def head() -> None:
    """Show the first records, with long values shortened."""


@_command("converting", *p.inputs, *p.model)
def cat() -> None:
    """Print every record as a line of JSON.

    Values go by feature key, with inferred types, or with --model by field. Binary values are
    base64. NaN and the infinities are "NaN", "Infinity" and "-Infinity".
    """


@_command("upkeep", *p.inputs, p.as_json)
def count() -> None:
    """Print the number of records.

    It goes by manifests, indexes or headers, so it is quick and does not check payloads.
    """


@_command("upkeep", *p.inputs, p.suffix)
def index() -> None:
    """Write an index beside each plain file, for random access."""


@_command("converting", *p.inputs, *p.infer_options, *p.table_options)
def infer() -> None:
    """Print a pydantic model that reads the files.

    For a table, it is the model that convert uses.
    """


@_command("upkeep", *p.inputs, *p.model, p.summary, *p.table_options, *p.date_options, p.as_json)
def verify() -> None:
    """Check checksums, manifests and, with --model, records.

    With --model it also takes tables, as a dry run of convert, and it ends with the count of
    faults for each field and rule.
    """


@_command("gate", p.required_model)
def schema() -> None:
    """Print a model's schema as JSON, to commit for `check`."""


@_command("gate", p.files("OLD...", "olds"), p.required_model, p.as_json)
def check() -> None:
    """Check that a model can read what older ones wrote.

    OLD is a .json file that `schema` printed, - for the same on standard input, a set of shards
    with its manifest, or a model named as for --model. The exit status is 0 if the model can read
    them all, 1 if it cannot, and 2 if the check could not run.
    """


@_command("upkeep", p.file("IN"), *p.output, p.split, p.as_json)
def repair() -> None:
    """Copy every intact record, and say what was lost."""


@_command(
    "converting",
    p.files("IN..."),
    *p.output,
    p.split,
    *p.model,
    *p.convert_options,
    *p.table_options,
    *p.date_options,
    p.as_json,
)
def convert() -> None:
    """Convert between TFRecord, CSV, TSV, JSON Lines and Parquet.

    OUT's suffix chooses its format: .csv, .tsv, .jsonl, .parquet, and otherwise TFRecord. From
    TFRecord to TFRecord it recompresses and reshards. Without --model, one is inferred.
    """


@_command("events", p.file("LOG"), p.tags)
def events() -> None:
    """Print a TensorBoard log's scalars as CSV.

    LOG is an event file, or a folder with some under it.
    """
