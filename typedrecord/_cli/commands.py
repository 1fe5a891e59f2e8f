"""The commands and their help. Each imports its work only when run, so that help is quick."""

from __future__ import annotations

from typing import Any

import click

from typedrecord._cli import parameters
from typedrecord._cli.parameters import Count


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@parameters.version
def command_line() -> None:
    """Look into, check and convert TFRecord files.

    A FILE is a path, a glob, a directory, a URL, or - for standard input. The exit status is 0,
    1 for bad data, or 2 for bad usage.
    """


@command_line.command()
@parameters.inputs
@click.option("--records", is_flag=True, help="List each record's features instead.")
@parameters.as_json
def info(paths: tuple[str, ...], records: bool, as_json: bool) -> None:
    """Describe the files and each of their features.

    For a TensorFlow Datasets folder, show the splits and fields that its metadata lists.
    """
    from typedrecord._cli import listing, summary

    (listing.list_features if records else summary.summarize)(paths, as_json)


@command_line.command()
@parameters.inputs
@click.option("-n", "limit", type=Count(min=0), default=5, help="How many.  [default: 5]")
@parameters.model
def head(**arguments: Any) -> None:
    """Show the first records, with long values shortened."""
    from typedrecord._cli import listing

    listing.head(**arguments)


@command_line.command()
@parameters.inputs
@parameters.model
def cat(**arguments: Any) -> None:
    """Print every record as a line of JSON.

    Values go by feature key, with inferred types, or with --model by field. Binary values are
    base64. NaN and the infinities are "NaN", "Infinity" and "-Infinity".
    """
    from typedrecord._cli import converting

    converting.cat(**arguments)


@command_line.command()
@parameters.inputs
@parameters.as_json
def count(**arguments: Any) -> None:
    """Print the number of records.

    It goes by manifests, indexes or headers, so it is quick and does not check payloads.
    """
    from typedrecord._cli import upkeep

    upkeep.count(**arguments)


@command_line.command()
@parameters.inputs
@click.option(
    "--suffix",
    type=click.Choice([".idx", ".tfindex"]),
    default=".idx",
    show_default=True,
    help="What to add to each file's name.",
)
def index(**arguments: Any) -> None:
    """Write an index beside each plain file, for random access."""
    from typedrecord._cli import upkeep

    upkeep.index(**arguments)


@command_line.command()
@parameters.inputs
@click.option(
    "--name",
    default="Record",
    show_default=True,
    type=parameters.class_name,
    help="The name of the top class.",
)
@click.option("--decode", is_flag=True, help="Recognise images, arrays and lists of models too.")
@click.option("--max-records", type=Count(min=1), help="Judge by only so many records, not by all.")
@parameters.table_options
def infer(**arguments: Any) -> None:
    """Print a pydantic model that reads the files.

    For a table, it is the model that convert uses.
    """
    from typedrecord._cli import converting

    converting.infer(**arguments)


@command_line.command()
@parameters.inputs
@parameters.model
@click.option("--summary", is_flag=True, help="Print only the count for each field and rule.")
@parameters.table_options
@parameters.date_options
@parameters.as_json
def verify(**arguments: Any) -> None:
    """Check checksums, manifests and, with --model, records.

    With --model it also takes tables, as a dry run of convert, and it ends with the count of
    faults for each field and rule.
    """
    from typedrecord._cli import upkeep

    upkeep.verify(**arguments)


@command_line.command()
@parameters.required_model
def schema(**arguments: Any) -> None:
    """Print a model's schema as JSON, to commit for `check`."""
    from typedrecord._cli import gate

    gate.print_schema(**arguments)


@command_line.command()
@parameters.files("OLD...", "olds")
@parameters.required_model
@parameters.as_json
def check(**arguments: Any) -> None:
    """Check that a model can read what older ones wrote.

    OLD is a .json file that `schema` printed, - for the same on standard input, a set of shards
    with its manifest, or a model named as for --model. The exit status is 0 if the model can read
    them all, 1 if it cannot, and 2 if the check could not run.
    """
    from typedrecord._cli import gate

    gate.check(**arguments)


@command_line.command()
@parameters.file("IN")
@parameters.destination
@parameters.overwrite
@parameters.split
@parameters.as_json
def repair(**arguments: Any) -> None:
    """Copy every intact record, and say what was lost."""
    from typedrecord._cli import upkeep

    upkeep.repair(**arguments)


@command_line.command()
@parameters.files("IN...")
@parameters.destination
@parameters.overwrite
@parameters.split
@parameters.model
@click.option("--skip-invalid", is_flag=True, help="Report invalid rows and go on without them.")
@parameters.rejects
@click.option(
    "--compression",
    type=click.Choice(["auto", "gzip", "zlib", "none"], case_sensitive=False),
    default="auto",
    help="Of OUT.  [default: by its suffix]",
)
@click.option("--max-records", type=Count(min=1), help="Write shards of at most so many records.")
@click.option(
    "--max-bytes",
    metavar="SIZE",
    type=parameters.byte_size,
    help="Write shards of at most this size before compression, such as 200MB.",
)
@parameters.table_options
@parameters.date_options
@parameters.as_json
def convert(**arguments: Any) -> None:
    """Convert between TFRecord, CSV, TSV, JSON Lines and Parquet.

    OUT's suffix chooses its format: .csv, .tsv, .jsonl, .parquet, and otherwise TFRecord. From
    TFRecord to TFRecord it recompresses and reshards. Without --model, one is inferred.
    """
    from typedrecord._cli import converting

    converting.convert(**arguments)


@command_line.command("events")
@parameters.file("LOG")
@click.option("--tag", "tags", multiple=True, help="Keep only this tag. It can be repeated.")
def print_events(**arguments: Any) -> None:
    """Print a TensorBoard log's scalars as CSV.

    LOG is an event file, or a folder with some under it.
    """
    from typedrecord._cli import events

    events.print_scalars(**arguments)
