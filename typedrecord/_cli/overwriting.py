"""Keeps a command from destroying a file, or doubling the records that it reads."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Hashable, Iterable, Sequence

import click

from typedrecord._cli.opening import as_usage_error
from typedrecord._sets.settled import final_location
from typedrecord._sets.shards import Sources
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input, Location
from typedrecord._storage.sources import location_of
from typedrecord._tables.conversion import Conversion
from typedrecord._tables.formats import format_to_read

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/")


def _places(files: Iterable[Input]) -> dict[Hashable, str]:
    """Each file's name, by a key that is the same however it was spelled."""
    return {_place(file): file.name for file in map(final_location, files) if file}


def _place(file: Location) -> Hashable:
    path = os.path.realpath(file.path)
    try:
        found = os.stat(path)
    except OSError:
        return path
    # macOS and Windows ignore case. The inode alone would make one file of two hard links.
    return found.st_dev, found.st_ino, unicodedata.normalize("NFC", path).casefold()


def is_among(path: str, files: Iterable[Input]) -> bool:
    return _places([location_of(path)]).keys() <= _places(files).keys()


def check_new(outputs: Iterable[Location]) -> None:
    """With ``convert *.csv`` and no OUT, the last input is taken for it."""
    for output in outputs:
        # Writing to a pipe or a terminal destroys nothing, even if the shell has redirected it.
        is_local = isinstance(output, LocalPath)
        is_stream = is_local and (
            output.path.startswith(_DESCRIPTORS) or not os.path.isfile(output.path)
        )
        if not is_stream and output.is_file():
            raise click.UsageError(f"{output.name!r} exists: give another name, or --overwrite")


def check_overlap(conversion: Conversion, sources: Sources, skips: bool) -> bool:
    """Whether OUT replaces its inputs. It may if it replaces just those, and keeps every record."""
    read, replaced = _places(sources.files), _places(conversion.replaces())
    shared = [name for path, name in read.items() if path in replaced]
    if not shared:
        return False
    unread = sorted(name for path, name in replaced.items() if path not in read)
    if unread:
        cause = f"and also {unread[0]!r}, whose records would be lost"
    elif sources.listings:
        cause = "which would then not match its folder's metadata"
    elif len(shared) < len(read):
        cause = "but not the other inputs, whose records would be there twice"
    elif skips or any(format_to_read(file) != "tfrecord" for file in sources.files):
        cause = "and what is skipped or left out would be lost"
    elif not conversion.is_sharded and sources.shards[0].manifest:
        cause = "which would then not match its manifest"
    else:
        return True
    raise click.UsageError(f"OUT would replace the input {shared[0]!r}, {cause}: give another name")


def check_rejects(rejects: str, conversion: Conversion, sources: Sources) -> None:
    with as_usage_error():
        is_input = is_among(rejects, sources.files)
    if is_input or is_among(rejects, [location_of(conversion.destination), *conversion.replaces()]):
        raise click.UsageError(
            f"--rejects is {'an input' if is_input else 'OUT'}: give another name"
        )


def check_doubles(conversion: Conversion, paths: Sequence[str], sources: Sources) -> None:
    """For inputs that stay: whoever reads them again must not find the copies too."""
    if conversion.format == "tfrecord" == format_to_read(sources.files[0]):
        folder = _places([location_of(conversion.destination).parent()])
        reads_folder = folder.keys() <= _places(map(location_of, paths)).keys()
        if reads_folder or is_among(conversion.destination, sources.files):
            raise click.UsageError(
                "the input would stay beside OUT, so that their folder would hold each record "
                "twice: put OUT in another folder"
            )
