"""The commands: each one's parameters and help, and the module that does its work.

Each function that takes a text is a click type, and is called only for a value that is given.
Nothing heavy is imported until a command runs, so that help is quick.
"""

import dataclasses
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime, time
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


def _version(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    """Click's own option ends in a traceback when run from a checkout."""
    if value:
        from importlib import metadata

        found = next(iter(metadata.distributions(name="typedrecord")), None)
        click.echo(f"typedrecord {found.version if found else '(not installed)'}")
        context.exit()


def _option(usage: str, type: Any, help: str, *name: str, **more: Any) -> click.Option:
    """`usage` is the flag, and then what the help calls its value if that is not by its type."""
    flag, _, metavar = usage.partition(" ")
    more = {"metavar": metavar or None, "show_default": True} | more
    return click.Option([flag, *name], type=type, help=help, **more)


def _flag(flag: str, help: str, *name: str, **more: Any) -> click.Option:
    return click.Option([flag, *name], is_flag=True, help=help, **more)


def _files(metavar: str, name: str = "paths") -> click.Argument:
    return click.Argument([name], metavar=metavar, nargs=-1, required=True, type=_path)


_SPLIT = _option(
    "--split NAME",
    str,
    "Read this split of a TensorFlow Datasets folder, such as train or 'train[:10%]'.",
)
_FILES = (_files("FILE..."), _SPLIT)
_OUTPUT = (
    click.Argument(["destination"], metavar="OUT", type=_destination),
    _flag("--overwrite", "Replace an output that exists."),
)
_MODEL_HELP = "A model or a codec, as package.module:Class or path/file.py:Class."
_REQUIRED_MODEL = _option("--model MODULE:CLASS", _model, _MODEL_HELP, required=True)
_MODEL = (
    _option("--model MODULE:CLASS", _model, _MODEL_HELP),
    _flag(
        "--no-check-schema",
        "Use --model even where it seems to misread the records.",
        "check_schema",
        flag_value=False,
        default=True,
        is_eager=True,  # The codec of --model depends on it.
    ),
)
_JSON = _flag("--json", "Print the report as JSON.", "as_json")
_TABLE = (
    _option(
        "--encoding NAME",
        _encoding,
        "Of a table that is not UTF-8, UTF-16 or UTF-32, such as cp1252.",
    ),
    _option(
        "--header-line N",
        _Count(1),
        "The line of a CSV or TSV file's header. Every row below it is then a record.",
    ),
    _option(
        "--ignore-column NAME",
        str,
        "Leave out this column of a table. It can be repeated.",
        "ignored",
        multiple=True,
    ),
    _option(
        "--decimal",
        click.Choice(["point", "comma"]),
        "The decimal mark of a CSV or TSV file, if it can't be told.",
    ),
)
_DATES = (
    _option(
        "--date-format FORMAT",
        _date_format,
        "For dates that the table does not settle, such as %d/%m/%Y.",
    ),
    _option(
        "--timezone ZONE",
        _timezone,
        "For a table's times that have no zone, such as UTC or Europe/Berlin.",
    ),
)

command_line = click.Group(
    params=[_flag("--version", "Show the version and exit.", is_eager=True, callback=_version)],
    context_settings={"help_option_names": ["-h", "--help"]},
    help="""Look into, check and convert TFRecord files.

    A FILE is a path, a glob, a directory, a URL, or - for standard input. The exit status is 0,
    1 for bad data, or 2 for bad usage.
    """,
)


def _command(module: str, *parameters: click.Parameter) -> Callable[[Callable[[], None]], None]:
    """The work is the module's function of the same name. If it reads records, it gets `Inputs`."""

    def declare(described: Callable[[], None]) -> None:
        def run(**arguments: Any) -> None:
            if _SPLIT in parameters:
                from typedrecord._cli.opening import Inputs

                names = arguments.keys() & {field.name for field in dataclasses.fields(Inputs)}
                arguments["inputs"] = Inputs(**{name: arguments.pop(name) for name in names})
            work = importlib.import_module(f"typedrecord._cli.{module}")
            getattr(work, described.__name__)(**arguments)

        command_line.command(described.__name__, params=[*parameters], help=described.__doc__)(run)

    return declare


@_command(
    "summary", *_FILES, *_MODEL, _flag("--records", "List each record's features instead."), _JSON
)
def info() -> None:
    """Describe the files and each of their fields, with counts of those that have few values.

    It goes by --model, or else by a manifest's schema, or else by the features as they are stored.
    For a TensorFlow Datasets folder, show the splits and fields that its metadata lists.
    """


@_command(
    "summary",
    *_FILES,
    *_OUTPUT,
    *_MODEL,
    _option("--max-records", _Count(1), "Read only the first so many records."),
)
def report() -> None:
    """Write one HTML page that shows what is in the files.

    It has each field's figures, the faults, and a few records with their images. OUT ends in .html.
    """


@_command(
    "listing",
    *_FILES,
    _option("-n", _Count(0), "How many.", "limit", default=5),
    _option("--skip N", _Count(0), "Start after so many records.", default=0),
    *_MODEL,
)
def head() -> None:
    """Show the first records, with long values shortened."""


@_command("listing", *_FILES, *_MODEL)
def cat() -> None:
    """Print every record as a line of JSON.

    Values go by feature key, with inferred types, or with --model by field. Binary values are
    base64. NaN and the infinities are "NaN", "Infinity" and "-Infinity".
    """


@_command("summary", *_FILES, _JSON)
def count() -> None:
    """Print the number of records.

    It goes by manifests, indexes or headers, so it is quick and does not check payloads.
    """


@_command(
    "upkeep",
    *_FILES,
    _option(
        "--suffix",
        click.Choice([".idx", ".tfindex"]),
        "What to add to each file's name.",
        default=".idx",
    ),
)
def index() -> None:
    """Write an index beside each plain file, for random access."""


@_command(
    "summary",
    *_FILES,
    _option("--name TEXT", _class_name, "The name of the top class.", default="Record"),
    _flag("--decode", "Recognise images, arrays and lists of models too."),
    _option("--max-records", _Count(1), "Judge by only so many records, not by all."),
    *_TABLE,
)
def infer() -> None:
    """Print a pydantic model that reads the files.

    For a table, it is the model that convert uses.
    """


@_command(
    "upkeep",
    *_FILES,
    *_MODEL,
    _flag("--summary", "Print only the count for each field and rule."),
    *_TABLE,
    *_DATES,
    _JSON,
)
def verify() -> None:
    """Check checksums, manifests and, with --model, records.

    With --model it also takes tables, as a dry run of convert, and it ends with the count of
    faults for each field and rule.
    """


@_command("gate", _REQUIRED_MODEL)
def schema() -> None:
    """Print a model's schema as JSON, to commit for `check`."""


@_command("gate", _files("OLD...", "olds"), _REQUIRED_MODEL, _JSON)
def check() -> None:
    """Check that a model can read what older ones wrote.

    OLD is a .json file that `schema` printed, - for the same on standard input, a set of shards
    with its manifest, or a model named as for --model. The exit status is 0 if the model can read
    them all, 1 if it cannot, and 2 if the check could not run.
    """


@_command("upkeep", click.Argument(["path"], metavar="IN", type=_path), *_OUTPUT, _SPLIT, _JSON)
def repair() -> None:
    """Copy every intact record, and say what was lost."""


@_command(
    "upkeep",
    _files("IN..."),
    *_OUTPUT,
    _SPLIT,
    *_MODEL,
    _flag("--skip-invalid", "Report invalid rows and go on without them."),
    _option(
        "--rejects FILE",
        _destination,
        "Skip invalid rows or records, and keep them here, in the format of IN.",
    ),
    _option(
        "--compression",
        click.Choice(["auto", "gzip", "zlib", "none"], case_sensitive=False),
        "Of OUT, where auto goes by its suffix.",
        default="auto",
    ),
    _option("--max-records", _Count(1), "Write shards of at most so many records."),
    _option(
        "--max-bytes SIZE",
        _byte_size,
        "Write shards of at most this size before compression, such as 200MB.",
    ),
    _option("--shuffle SEED", int, "Store the records in a random order."),
    *_TABLE,
    *_DATES,
    _JSON,
)
def convert() -> None:
    """Convert between TFRecord, CSV, TSV, JSON Lines and Parquet.

    OUT's suffix chooses its format: .csv, .tsv, .jsonl, .parquet, and otherwise TFRecord. From
    TFRecord to TFRecord it recompresses and reshards. Without --model, one is inferred.
    """


@_command(
    "listing",
    click.Argument(["path"], metavar="LOG", type=_path),
    _option("--tag", str, "Keep only this tag. It can be repeated.", "tags", multiple=True),
)
def events() -> None:
    """Print a TensorBoard log's scalars as CSV.

    LOG is an event file, or a folder with some under it.
    """
