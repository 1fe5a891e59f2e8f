"""The record of what is still to be renamed and removed, which makes publishing one transaction.

A new set counts as published from the moment its journal is stored. `_streams.settled` lets readers
see a folder as its journals will leave it, and docs/reliability.md says why each step is safe.
"""

from __future__ import annotations

import errno
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from typedrecord._sets.documents import (
    check_format,
    count_in,
    member,
    name_in,
    parse_document,
    plain_name,
)
from typedrecord._storage.concurrent import map_files
from typedrecord._storage.locations import Location

_FORMAT = "typedrecord-journal"
_VERSION = 1


@dataclass(frozen=True)
class Rename:
    staged: str
    """The hidden name under which the file was stored."""
    final: str
    size: int


@dataclass(frozen=True)
class Journal:
    shards: list[Rename]
    companions: list[Rename]
    """Other files that describe the shards, in the order in which to publish them."""
    removals: list[str]
    manifest: Rename
    run: str | None = None
    """The run whose parts the shards are."""

    def renames(self) -> list[Rename]:
        return [*self.shards, *self.companions, self.manifest]

    def to_json(self) -> bytes:
        document = {"format": _FORMAT, "version": _VERSION, **asdict(self)}
        return json.dumps(document | {"checksum": self.checksum()}).encode()

    def checksum(self) -> str:
        """Writers delete and overwrite files on a journal's word, so any change must show."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:32]

    def carry_out(self, place: Location, present: Mapping[str, int | None], *, fsync: bool) -> None:
        """Take the steps that remain, given a listing of the folder, and remove the journal.

        Raises FileNotFoundError, before any step, if a file of the new set is under neither name.
        """
        folder = place.parent()
        # With no lock, the writer of another set may take these same steps, and then its own.
        shared = set(self.companions) if folder.is_remote else set()

        def is_done(rename: Rename, files: Mapping[str, int | None]) -> bool:
            size = files.get(rename.final) if rename in shared else rename.size
            return is_stored(rename.final, size, files)

        for rename in self.renames():
            if not is_stored(rename.staged, rename.size, present) and (
                rename.staged in present or not is_done(rename, present)
            ):
                raise FileNotFoundError(
                    errno.ENOENT,
                    f"Publishing cannot be finished, since {rename.staged!r}, which holds "
                    f"{rename.final!r}, was removed or changed. Restore it, or give up that set by "
                    "deleting its journal",
                    place.name,
                )
        waiting = {r.staged: r for r in self.renames() if r.staged in present}

        def move(staged: Location) -> None:
            rename = waiting[staged.base_name]
            final = folder.child(rename.final)
            try:
                if rename in shared:
                    _upload_again(staged, final)
                else:
                    staged.move_to(final)
            except OSError:
                is_taken = shared and not staged.is_file()
                if not (is_taken and is_done(rename, {rename.final: final.size()})):
                    raise

        def still_staged(renames: list[Rename]) -> list[Location]:
            return [folder.child(rename.staged) for rename in renames if rename.staged in waiting]

        map_files(move, still_staged(self.shards))
        for companion in still_staged(self.companions):
            move(companion)
        remove_all(folder, [name for name in self.removals if name in present])
        # Last, so that a reader that was opened earlier holds the files to the old manifest.
        for manifest in still_staged([self.manifest]):
            move(manifest)
        if fsync:
            folder.sync_folder()
        _remove(place)


def _upload_again(staged: Location, final: Location) -> None:
    """A move would check its copy, which another writer's file may already have replaced."""
    if (data := staged.read_sidecar(staged.base_name)) is None:
        raise FileNotFoundError(errno.ENOENT, "The file is gone or cannot be read", staged.name)
    final.write_bytes(data, fsync=False)
    _remove(staged)


def is_stored(name: str, size: int | None, present: Mapping[str, int | None]) -> bool:
    return name in present and present[name] in (size, None)


def remove_all(folder: Location, names: list[str]) -> None:
    map_files(_remove, [folder.child(name) for name in names])


def _remove(file: Location) -> None:
    with suppress(FileNotFoundError):
        file.remove()


def read_journal(place: Location) -> Journal | None:
    """None if nothing is there. Raises CorruptRecordError if it is not a journal."""
    text = place.read_sidecar(place.base_name)
    if text is None:
        return None
    problem = (
        "the journal of a set that was being published cannot be read: {}. The hidden files beside "
        "it may hold the only copy of some shards"
    )
    return parse_document(text, _journal, place.name, problem)


def _journal(document: Any) -> Journal:
    check_format(document, _FORMAT, _VERSION)
    journal = Journal(
        [_rename(item) for item in member(document, "shards", list)],
        [_rename(item) for item in member(document, "companions", list)],
        [plain_name(name) for name in member(document, "removals", list)],
        _rename(member(document, "manifest", dict)),
        None if document.get("run") is None else member(document, "run", str),
    )
    if member(document, "checksum", str) != journal.checksum():
        raise ValueError("it was changed after it was written")
    return journal


def _rename(item: Any) -> Rename:
    return Rename(name_in(item, "staged"), name_in(item, "final"), count_in(item, "size"))
