"""The shards that a source stands for, each with what is known of it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from typedrecord._errors import CorruptRecordError, TruncatedFileError
from typedrecord._sets.folders import ArrivingFile, SettledFolder, final_location
from typedrecord._sets.manifest import Manifest, ShardEntry, checksum_of
from typedrecord._sets.shard_names import HiddenNames, index_names
from typedrecord._storage.concurrent import Statuses, listings_of, map_files, shows_size
from typedrecord._storage.locations import Input, Location
from typedrecord._storage.objects import BinaryReader
from typedrecord._storage.sources import PathLike

T = TypeVar("T")

FolderFeatures = Mapping[tuple[str, ...], bytes]  # By a field's key and its aliases.


@dataclass(frozen=True)
class Selection:
    """Some of a file's records, as a folder's own metadata picks them out."""

    records: range
    """The numbers of the records to read."""
    total: int
    """How many the whole file should hold."""
    listed_in: str
    """The name of the file that says so."""

    def mismatch(self, path: str, found: int) -> CorruptRecordError | None:
        """The fault, if a file of `found` records is not the one that was listed."""
        if found == self.total:
            return None
        kind = TruncatedFileError if found < self.total else CorruptRecordError
        return kind(
            f"the shard has {found:,} records, but {self.listed_in} lists {self.total:,}: "
            "fetch the shard again",
            path=path,
        )


class Listing(ABC):
    """A source whose own metadata names its files, and says which of their records to read."""

    @abstractmethod
    def files(self) -> list[tuple[Location, Selection] | CorruptRecordError]:
        """Each file that is there, and a fault for each that is not. Raises if none is."""

    @abstractmethod
    def schema(self) -> Any:
        """The `Schema` that the metadata declares."""


Source = PathLike | BinaryReader | Listing | Iterable[PathLike | BinaryReader | Listing]


def items_of(source: Source) -> list[Any]:
    """Raises TypeError for a mapping, and FileNotFoundError for an empty list."""
    if isinstance(source, Mapping):
        raise TypeError(
            "a source cannot be a mapping, whose values would be ignored: give list(mapping) to "
            "read each of its keys once, or make a reader for each"
        )
    is_single = isinstance(source, str | bytes | bytearray | os.PathLike) or hasattr(source, "read")
    if is_single or not isinstance(source, Iterable):
        return [source]
    # A set has no order of its own, and shards must agree on one.
    items = sorted(source, key=str) if isinstance(source, set | frozenset) else list(source)
    if not items:
        raise FileNotFoundError("the list of files to read is empty")
    return items


@dataclass(frozen=True)
class SetVersion:
    """What stood under a manifest's name when the files were found."""

    place: Location
    checksum: str | None
    """None if nothing did."""
    _stood_at: set[object] = field(default_factory=set, init=False, compare=False, repr=False)

    def later_manifest(self) -> Manifest | None:
        """That of a writer who has since finished. It takes one request if there is none."""
        text = self.place.contents()
        # While the renames of the set that was found go on, the manifest here is an earlier one.
        if text is None or checksum_of(text) == self.checksum or not self.is_replaced():
            return None
        return Manifest.from_json(text, self.place.name)

    def is_replaced(self) -> bool:
        """On a disk it is asked for each shard, so it reads only documents that have changed."""
        folder, name = SettledFolder(self.place.parent()), self.place.base_name
        # In this order, since a journal goes only once its manifest is in place.
        documents = self.place.sibling(HiddenNames(name).journal), self.place
        stamps = tuple(document.stamp() for document in documents)
        if None not in stamps and stamps in self._stood_at:
            return False
        folder.ask_for_journals([name])
        if (text := folder.read(name)) is not None and checksum_of(text) != self.checksum:
            return True
        self._stood_at.add(stamps)
        return False


@dataclass(frozen=True)
class Shard:
    """One file to read, whether or not it is of a set."""

    file: Input
    manifest: Manifest | None = None
    entry: ShardEntry | None = None
    """What the file should hold, if a manifest lists it."""
    selection: Selection | None = None
    """Which of its records to read, and how many it should hold, if a `Listing` brought it."""
    versions: tuple[SetVersion, ...] = ()
    """The sets whose next writer would replace the file."""
    pinned_size: int | None = None
    """The size by which all copies of a reader divide the file, even if it has grown since."""
    listed: Statuses | None = None
    """What a store's listing showed of the file and of its indexes, which saves asking for each."""
    folder_features: FolderFeatures = field(default_factory=dict, hash=False)
    """The serialized features that its folders' names give to records that lack them."""

    @property
    def location(self) -> Location | None:
        """None for a file object."""
        return final_location(self.file)

    @property
    def is_arriving(self) -> bool:
        """Whether it was found by way of a journal. A move changes a version, so none is pinned."""
        return isinstance(self.file, ArrivingFile)

    @property
    def first_record(self) -> int:
        return 0 if self.selection is None else self.selection.records.start

    def replacement(self) -> CorruptRecordError | None:
        """The error to give in place of any other, if a writer has overtaken the reader."""
        with suppress(OSError):  # The other error then stands.
            return next(replacements([self]), None)
        return None

    @contextmanager
    def blaming_replacement(self) -> Iterator[None]:
        """Around a use of the file, which seems missing or damaged once its set is replaced."""
        try:
            yield
        except (FileNotFoundError, CorruptRecordError):
            if error := self.replacement():
                raise error from None
            raise


def replacements(shards: Iterable[Shard], since: str = "found") -> Iterator[CorruptRecordError]:
    """An error for each of the shards' sets that a writer has replaced."""
    for version, shard in _first_of_each_set(shards).items():
        if version.is_replaced():
            yield replaced_set(shard.file.name, since)


def _first_of_each_set(shards: Iterable[Shard]) -> dict[SetVersion, Shard]:
    first_shards: dict[SetVersion, Shard] = {}
    for shard in shards:
        for version in shard.versions:
            first_shards.setdefault(version, shard)
    return first_shards


def replaced_set(path: str, since: str = "found") -> CorruptRecordError:
    return CorruptRecordError(
        f"the set was replaced, so this has changed since it was {since}, and the records may be "
        "a mix of the old and the new: open the source again",
        path=path,
    )


@dataclass(frozen=True)
class Sources:
    """What `resolve` found. It pickles."""

    shards: list[Shard]
    faults: list[CorruptRecordError] = field(default_factory=list)
    """What is wrong with the sets, such as a missing shard. Whoever reads them reports these."""
    listings: list[Listing] = field(default_factory=list)
    is_pinned: bool = False

    @property
    def files(self) -> list[Input]:
        return [shard.file for shard in self.shards]

    @property
    def manifests(self) -> list[Manifest]:
        return list(dict.fromkeys(shard.manifest for shard in self.shards if shard.manifest))

    def with_files(self, change: Callable[[Input], Input]) -> Sources:
        return replace(self, shards=[replace(s, file=change(s.file)) for s in self.shards])

    def may_be_swapped(self, shard: Shard) -> bool:
        """A store itself refuses another version of a file that was pinned as it was found."""
        return not (self.is_pinned and shard.file.is_remote and not shard.is_arriving)

    def renewed(self) -> Sources:
        """For a new pass, with the manifest of any set that has been written again meanwhile.

        Raises CorruptRecordError unless the files that were found stand for the new set as well.
        """
        listed = (shard for shard in self.shards if shard.entry and self.may_be_swapped(shard))
        later: dict[SetVersion, tuple[Manifest, SetVersion]] = {}
        for version, shard in _first_of_each_set(listed).items():
            if (new := version.later_manifest()) and (old := shard.manifest):
                is_alike = (new.shards.keys(), new.ordered) == (old.shards.keys(), old.ordered)
                if not is_alike or self.is_pinned or self.faults or self.listings:
                    raise replaced_set(shard.file.name)
                later[version] = new, SetVersion(version.place, new.checksum)

        def renew(shard: Shard) -> Shard:
            if shard.entry is None or shard.versions[0] not in later:
                return shard
            new, version = later[shard.versions[0]]
            return Shard(shard.file, new, new.shards[shard.entry.name], versions=(version,))

        return replace(self, shards=list(map(renew, self.shards))) if later else self

    def pinned(self) -> Sources:
        """With the files as they were found, so that every pass and worker sees the same."""
        if self.is_pinned:
            return self

        def with_size(shard: Shard) -> Shard:
            return replace(shard, pinned_size=shard.file.size()) if shard.location else shard

        shards = map_shards(with_size, pin(self.shards, as_found=True))
        return replace(self, shards=shards, is_pinned=True)


def map_shards(work: Callable[[Shard], T], shards: Sequence[Shard]) -> list[T]:
    """`work` for each shard: one by one on a local disk, and many at a time over a network."""

    def run(shard: Shard) -> T:
        with shard.blaming_replacement():
            return work(shard)

    return map_files(run, shards, lambda shard: shard.file)


def pin(shards: list[Shard], *, as_found: bool = False) -> list[Shard]:
    """Learn the sizes and versions of remote files all at once. Reading reports a missing one."""
    listings = listings_of(shard.file for shard in shards if not (as_found and shard.listed))

    def pinned(shard: Shard) -> Shard:
        file, name = shard.file, shard.file.base_name
        listed = (as_found and shard.listed) or listed_in(listings.get(file), name)
        with suppress(OSError):
            file = file.pinned(listed[name] if listed else None)
        is_same = file is shard.file and listed is shard.listed
        return shard if is_same else replace(shard, file=file, listed=listed)

    return map_files(pinned, shards, lambda shard: shard.file)


def listed_in(listing: Statuses | None, name: str) -> Statuses | None:
    """The part of a folder's listing that a shard keeps."""
    if listing is None or not shows_size(listing, name):
        return None
    return {each: listing[each] for each in (name, *index_names(name)) if each in listing}
