"""The `typedrecord` command. `main` turns however it ends into a message and an exit status."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from typedrecord._cli.commands import command_line
from typedrecord._cli.printing import say
from typedrecord._errors import TypedRecordError
from typedrecord._storage.system import is_closed_pipe

BAD_DATA, BAD_USAGE, INTERRUPTED = 1, 2, 130

_WRONG_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError, FileExistsError)

_log = logging.getLogger("typedrecord")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line, and exit with 0, 1 for bad data, or 2 for bad usage."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller closed it, as with `2>&-`.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *details, **more: _log.warning("%s", message)
        status = _run(list(sys.argv[1:] if arguments is None else arguments))
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError as error:
            if stream is sys.stdout:
                status = status or _status_after(error)
            # Or Python would try the flush again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    _log.addHandler(handler := _Stderr())
    # Not click's own main(), which makes a closed pipe and Ctrl-C look like bad data.
    try:
        with command_line.make_context("typedrecord", arguments) as context:
            command_line.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show(message := io.StringIO())
        say(message.getvalue().rstrip())
        return error.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    except (TypedRecordError, OSError, ImportError, MemoryError) as error:
        return _status_after(error)
    finally:
        _log.removeHandler(handler)
    return 0


def _status_after(error: Exception) -> int:
    if is_closed_pipe(error):
        return 0  # Whoever was reading has all that they want.
    with suppress(OSError):
        sys.stdout.flush()  # What came before the fault should show before it.
    if isinstance(error, OSError) and error.strerror and error.filename:
        say(f"error: {error.filename}: {error.strerror}")
    else:
        say(f"error: {str(error) or type(error).__name__}")
    return BAD_USAGE if isinstance(error, (*_WRONG_PATH, ImportError)) else BAD_DATA


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}")
