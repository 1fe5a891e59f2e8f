"""The arguments and options of the commands, and the loading of `--model`.

Each function that takes a text is a click type, and is called only for a value that is given.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime, time
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any
from zoneinfo import ZoneInfo

import click

from typedrecord._errors import SchemaError, describe, printable

_SIZE = re.compile(r"([0-9]{1,19}(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)


class _Count(click.IntRange):
    def convert(self, *arguments: Any, **keywords: Any) -> int:
        """At most what `islice` takes, which no file reaches."""
        return min(int(super().convert(*arguments, **keywords)), sys.maxsize)


def _path(value: str) -> str:
    if not value:
        raise click.BadParameter("the path is empty")
    return value


def _destination(value: str) -> str:
    if value == "-":
        raise click.BadParameter("give a file's name; `typedrecord cat` prints records")
    return _path(value)


def _model(value: str) -> Any:
    """The codec for the model, or for whatever else `codec_for` takes."""
    from typedrecord._records.resolve import codec_for, stream_codec

    if "://" in value:  # It is not repeated, since it may hold a password.
        raise click.BadParameter("a model is code on this machine, and cannot be a URL")
    home, _, name = value.rpartition(":")
    if not (home and name):
        raise click.BadParameter(f"{value!r} is not module:Class or file.py:Class")
    is_file = home.endswith(".py")
    if is_file and not os.path.isfile(home):
        raise click.BadParameter(f"there is no file {home!r}")
    sys.path.insert(0, os.path.dirname(os.path.abspath(home)) if is_file else os.getcwd())
    try:
        with redirect_stdout(sys.stderr):  # What the module prints is not part of the result.
            module = _run_file(home) if is_file else importlib.import_module(home)
    except (Exception, SystemExit) as error:
        raise click.BadParameter(f"importing {home!r} raised {describe(error)}") from None
    try:
        model: Any = attrgetter(name)(module)
    except AttributeError:
        place = getattr(module, "__file__", None) or home
        raise click.BadParameter(f"{printable(place)} has no {name!r}") from None
    try:
        check_schema = click.get_current_context().params.get("check_schema")
        return stream_codec(codec_for(model), check_schema=check_schema)
    except Exception as error:
        cause = str(error) if isinstance(error, SchemaError) else describe(error)
        raise click.BadParameter(cause) from None


def _run_file(path: str) -> ModuleType:
    """Not imported by its name, which may be taken, as in `types.py`, or no module's at all."""
    spec: Any = importlib.util.spec_from_file_location("_typedrecord_model", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _byte_size(value: str) -> int:
    if match := _SIZE.fullmatch(value):
        power = " kmgt".index((match[2] or " ").lower())
        if size := int(float(match[1]) * (1024 if match[3] else 1000) ** power):
            return size
    raise click.BadParameter(f"{value!r} is not a size such as 5000, 200MB or 1GiB")


def _class_name(value: str) -> str:
    from typedrecord._models.names import is_identifier

    if not is_identifier(value):
        raise click.BadParameter(f"{value!r} cannot be the name of a class")
    return value


def files(metavar: str = "FILE...", name: str = "paths") -> Callable[[Any], Any]:
    return click.argument(name, metavar=metavar, nargs=-1, required=True, type=_path)


def file(metavar: str) -> Callable[[Any], Any]:
    return click.argument("path", metavar=metavar, type=_path)


output = (
    click.argument("destination", metavar="OUT", type=_destination),
    click.option("--overwrite", is_flag=True, help="Replace an output that exists."),
)
_model_option = partial(
    click.option,
    "--model",
    metavar="MODULE:CLASS",
    type=_model,
    help="A model or a codec, as package.module:Class or path/file.py:Class.",
)
_check_schema = click.option(
    "--no-check-schema",
    "check_schema",
    flag_value=False,
    default=True,
    is_eager=True,  # The codec of --model depends on it.
    help="Use --model even where it seems to misread the records.",
)
model = (_model_option(), _check_schema)
required_model = _model_option(required=True)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")

_SPLIT = "typedrecord.split"
# It says what the paths stand for, so it goes to the code that opens them and not to the command.
split = click.option(
    "--split",
    metavar="NAME",
    expose_value=False,
    callback=lambda context, parameter, value: context.meta.update({_SPLIT: value}),
    help="Read this split of a TensorFlow Datasets folder, such as train or 'train[:10%]'.",
)
inputs = (files(), split)


def chosen_split() -> str | None:
    """The value of --split in the command that is running."""
    return click.get_current_context().meta.get(_SPLIT)


def _encoding(value: str) -> str:
    try:
        "".encode(value)
    except (LookupError, ValueError):
        raise click.BadParameter(f"{value!r} is not a text encoding that Python knows") from None
    return value


def _date_format(value: str) -> Any:
    sample = datetime(2024, 12, 31, tzinfo=UTC)
    with suppress(ValueError, re.error):
        # Without a year every date would be in 1900, and %Z reads a zone only to drop it.
        if datetime.strptime(sample.strftime(value), value).year == 2024 and "%Z" not in value:
            return value
    raise click.BadParameter(
        f"{value!r} is not a strptime format with a year and without %Z, such as %d/%m/%Y"
    )


def _timezone(value: str) -> Any:
    if value.upper() in ("UTC", "Z"):
        return UTC
    try:
        is_offset = value.startswith(("+", "-"))
        return time.fromisoformat(f"00:00{value}").tzinfo if is_offset else ZoneInfo(value)
    except (ValueError, LookupError, OSError):
        raise click.BadParameter(
            f"{value!r} is not a time zone such as UTC, +02:00 or Europe/Berlin. "
            "On Windows, names need `pip install tzdata`"
        ) from None


# These become the fields of `Reading`.
table_options = (
    click.option(
        "--encoding",
        metavar="NAME",
        type=_encoding,
        help="Of a table that is not UTF-8, UTF-16 or UTF-32, such as cp1252.",
    ),
    click.option(
        "--header-line",
        metavar="N",
        type=_Count(min=1),
        help="The line of a CSV or TSV file's header. Every row below it is then a record.",
    ),
    click.option(
        "--ignore-column",
        "ignored",
        metavar="NAME",
        multiple=True,
        help="Leave out this column of a table. It can be repeated.",
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        callback=lambda context, parameter, value: {"point": ".", "comma": ","}.get(value),
        help="The decimal mark of a CSV or TSV file, if it can't be told.",
    ),
)
date_options = (
    click.option(
        "--date-format",
        metavar="FORMAT",
        type=_date_format,
        help="For dates that the table does not settle, such as %d/%m/%Y.",
    ),
    click.option(
        "--timezone",
        metavar="ZONE",
        type=_timezone,
        help="For a table's times that have no zone, such as UTC or Europe/Berlin.",
    ),
)


convert_options = (
    click.option(
        "--skip-invalid", is_flag=True, help="Report invalid rows and go on without them."
    ),
    click.option(
        "--rejects",
        metavar="FILE",
        type=_destination,
        help="Skip invalid rows or records, and keep them here, in the format of IN.",
    ),
    click.option(
        "--compression",
        type=click.Choice(["auto", "gzip", "zlib", "none"], case_sensitive=False),
        default="auto",
        help="Of OUT.  [default: by its suffix]",
    ),
    click.option("--max-records", type=_Count(1), help="Write shards of at most so many records."),
    click.option(
        "--max-bytes",
        metavar="SIZE",
        type=_byte_size,
        help="Write shards of at most this size before compression, such as 200MB.",
    ),
    click.option(
        "--shuffle", metavar="SEED", type=int, help="Store the records in a random order."
    ),
)
infer_options = (
    click.option(
        "--name",
        metavar="TEXT",
        default="Record",
        type=_class_name,
        help="The name of the top class.  [default: Record]",
    ),
    click.option(
        "--decode", is_flag=True, help="Recognise images, arrays and lists of models too."
    ),
    click.option(
        "--max-records", type=_Count(1), help="Judge by only so many records, not by all."
    ),
)
records = click.option("--records", is_flag=True, help="List each record's features instead.")
limit = click.option("-n", "limit", type=_Count(0), default=5, help="How many.  [default: 5]")
skip = click.option(
    "--skip", metavar="N", type=_Count(0), default=0, help="Start after so many records."
)
sample = click.option("--max-records", type=_Count(1), help="Read only the first so many records.")
summary = click.option(
    "--summary", is_flag=True, help="Print only the count for each field and rule."
)
tags = click.option("--tag", "tags", multiple=True, help="Keep only this tag. It can be repeated.")
suffix = click.option(
    "--suffix",
    type=click.Choice([".idx", ".tfindex"]),
    default=".idx",
    help="What to add to each file's name.  [default: .idx]",
)


def _version(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    if value:
        from importlib import metadata

        found = next(iter(metadata.distributions(name="typedrecord")), None)
        click.echo(f"typedrecord {found.version if found else '(not installed)'}")
        context.exit()


# Click's own option ends in a traceback when run from a checkout.
version = click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_version,
    help="Show the version and exit.",
)
