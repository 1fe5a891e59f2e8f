"""The record of what is still to be renamed and removed, which makes publishing one transaction.

A new set counts as published from the moment its journal is stored. `SettledFolder` lets readers
see a folder as its journals will leave it. A writer can stop safely after any of these steps:

1. Take the set's lock, and finish an earlier writer's journal, whose set readers already gave.
2. Store the shards and the manifest under hidden names. The old set is untouched.
3. Store the journal, with a checksum. It appears whole or not at all, so this is the commit.
4. Rename the shards, remove the old set's other files, and rename the manifest. Each new file is
   under its hidden name, its final name or both, and readers prefer the hidden one. So this step
   can be repeated, and holds where a move is a copy and a removal.
5. Remove the journal.
"""

import errno
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from typedrecord._sets.manifest import Count, FileName, checksum_of, parse_document
from typedrecord._storage.concurrent import map_files
from typedrecord._storage.locations import Location

Sizes = dict[str, int | None]
"""A folder's files, each with its size if that is known."""

_HEADER = {"format": "typedrecord-journal", "version": 1}
_STORED_NAMES = {"side_files": "companions"}


@dataclass(frozen=True)
class Rename:
    staged: FileName
    """The hidden name under which the file was stored."""
    final: FileName
    size: Count


@dataclass(frozen=True)
class Journal:
    shards: list[Rename]
    side_files: Annotated[list[Rename], Field(validation_alias=_STORED_NAMES["side_files"])]
    """Other files that describe the shards, in the order in which to publish them."""
    removals: list[FileName]
    manifest: Rename
    run: str | None = None
    """The run whose parts the shards are."""
    checksum: str = ""
    """As it was read."""

    def _document(self) -> dict[str, Any]:
        members = {_STORED_NAMES.get(name, name): value for name, value in asdict(self).items()}
        del members["checksum"]
        checksum = checksum_of(json.dumps(members, sort_keys=True).encode())[:32]
        return {**_HEADER, **members, "checksum": checksum}

    @model_validator(mode="after")
    def _refuse_edits(self) -> Self:
        """Writers delete and overwrite files on a journal's word, so any change must show."""
        if self.checksum != self._document()["checksum"]:
            raise ValueError("it was changed after it was written")
        return self

    def to_json(self) -> bytes:
        return json.dumps(self._document()).encode()

    def renames(self) -> list[Rename]:
        return [*self.shards, *self.side_files, self.manifest]

    def carry_out(self, place: Location, present: Sizes, *, fsync: bool) -> None:
        """Take the steps that remain, given a listing of the folder, and remove the journal.

        Raises FileNotFoundError, before any step, if a file of the new set is under neither name.
        """
        folder = place.parent()
        # With no lock, the writer of another set may take these same steps, and then its own.
        shared = set() if folder.has_locks else set(self.side_files)

        def is_done(rename: Rename, files: Sizes) -> bool:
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
        waiting = {rename.staged: rename for rename in self.renames() if rename.staged in present}

        def move(staged: Location) -> None:
            if (rename := waiting.get(staged.base_name)) is None:
                return
            final = folder.child(rename.final)
            try:
                if rename not in shared:
                    staged.move_to(final)
                    return
                # A move would check its copy, which another writer's may already have replaced.
                if (data := staged.contents()) is None:
                    raise FileNotFoundError(errno.ENOENT, "The file is gone", staged.name)
                final.write_bytes(data, fsync=False)
                staged.remove()
            except OSError:
                is_taken = shared and not staged.is_file()
                if not (is_taken and is_done(rename, {rename.final: final.size()})):
                    raise

        map_files(move, [folder.child(rename.staged) for rename in self.shards])
        for rename in self.side_files:
            move(folder.child(rename.staged))
        remove_all(folder, (name for name in self.removals if name in present))
        # Last, so that a reader that was opened earlier holds the files to the old manifest.
        move(folder.child(self.manifest.staged))
        if fsync:
            folder.sync_folder()
        place.remove()


def read_journal(place: Location) -> Journal | None:
    """None if nothing is there. Raises CorruptRecordError if it is not a journal."""
    problem = (
        "the journal of a set that was being published cannot be read: {}. The hidden files beside "
        "it may hold the only copy of some shards"
    )
    text = place.contents()
    return None if text is None else parse_document(Journal, text, place.name, problem, _HEADER)


def is_stored(name: str, size: int | None, present: Mapping[str, int | None]) -> bool:
    return name in present and present[name] in (size, None)


def remove_all(folder: Location, names: Iterable[str]) -> None:
    map_files(lambda file: file.remove(), list(map(folder.child, names)))
