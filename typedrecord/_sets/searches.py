"""Which files of one folder a search gives, in which order, and what is wrong with them.

A shard that is absent or stray is a fault, which a reader may skip. A search that would double, mix
or leave out records is a mistake in the call, so each `refuse_` function raises ValueError.
"""

import glob
import os
import re
import zlib
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import islice, takewhile
from typing import NoReturn

from typedrecord._errors import CorruptRecordError
from typedrecord._sets import shard_names
from typedrecord._sets.folders import SettledFolder
from typedrecord._sets.manifest import READ_THE_REST
from typedrecord._sets.shard_names import Series, by_manifest, manifest_names, pattern_of, series_of
from typedrecord._sets.tfds_info import FEATURES_NAME, INFO_NAME, DatasetInfo
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input
from typedrecord._wire.frames.compression import detect, split_suffix
from typedrecord._wire.frames.frame import HEADER_BYTES, declared_length

_LITERAL_START = re.compile(r"[^*?[]*")
_SIDECAR_SUFFIXES = (
    *(".idx", ".tfindex", ".crc", ".json", ".yaml", ".yml"),
    *(".txt", ".md", ".pb", ".pbtxt", ".spec"),
)
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_NAME_AT_COUNT = re.compile(r"(.*)@([0-9]{1,9})((?:\.\w+)*)")
# A name can claim any count, so only so many of its numbers are looked for, and so many reported.
_MOST_NUMBERS = 100_000
_MOST_GAPS = 100
# What browsers, Windows, macOS, editors and people add to the name of a copy.
_COPY_MARK = re.compile(
    r"(?i) ?\(\d\d?\)| - copy( \(\d+\))?| copy( \d+)?|\.(bak|backup|orig|old)\b|~$"
)
_NUMBER_IN_PATTERN = re.compile(r"[-_.]?\{\}")
_TELLING_BYTES = 1 << 12  # Enough of a compressed file to inflate its first header.


@dataclass(frozen=True)
class Search:
    folder: SettledFolder
    would_match: Callable[[str], bool]
    start: str = ""
    """What every match starts with."""

    @cached_property
    def matches(self) -> list[str]:
        names = self.folder.sorted_names
        following = (names[i] for i in range(bisect_left(names, self.start), len(names)))
        candidates = takewhile(lambda name: name.startswith(self.start), following)
        return list(filter(self.would_match, candidates))

    @cached_property
    def _sets(self) -> dict[str, list[str]]:
        """Each manifest that could list some of the matches, with their names."""
        return by_manifest(self.matches)

    @cached_property
    def _unfinished(self) -> list[str]:
        return list(filter(self.folder.is_unfinished, self._sets))

    def sort_keys(self) -> dict[str, str]:
        """The name by which each match is sorted.

        ``t-10`` sorts before ``t-2``, so the shards of an ordered set swap places until they are
        in the order of their numbers.
        """
        keys = {name: name for name in self.matches}
        for name, shards in self._sets.items():
            manifest = self.folder.manifests.get(name)
            if manifest is not None and manifest.ordered:
                shards = [shard for shard in shards if shard in manifest.shards]
            elif name not in self._unfinished:
                continue
            keys.update(zip(sorted(shards, key=len), shards, strict=True))
        return keys

    def absences(self) -> Iterator[CorruptRecordError]:
        """A fault for each shard that would be a match if it were here."""
        folder = self.folder
        for shard, manifest in folder.missing:
            if self.would_match(shard):
                cause = f"the shard is missing, though {manifest!r} lists it: restore it"
                yield CorruptRecordError(f"{cause}. {READ_THE_REST}", path=folder.path_of(shard))
        unlisted = (name for name in self.matches if folder.owner_of(name) is None)
        examples = {found[0]: name for name in unlisted if (found := series_of(name))}
        cause = "the shard is missing, going by the names of those beside it: fetch it"
        for series, example in examples.items():
            gaps = filter(self.would_match, self._gaps(series, example))
            for shard in islice(gaps, _MOST_GAPS):
                yield CorruptRecordError(f"{cause}. {READ_THE_REST}", path=folder.path_of(shard))
        for manifest in self._unfinished:
            yield CorruptRecordError(
                "the set is not finished: it is still being written, or its writer was stopped. "
                f"Wait for the writer, or run it again. {READ_THE_REST}",
                path=folder.path_of(pattern_of(self._sets[manifest][0], manifest)),
            )

    def _gaps(self, series: Series, example: str) -> Iterator[str]:
        if not self.folder.manifests.keys().isdisjoint(manifest_names(example)):
            return
        present, total = self.folder.series[series], int(series.written_total)
        is_padded = series.digits > 2 or series.written_total.startswith("0")
        if len(present) == 1 and not is_padded:
            return  # A lone ``fold-1-of-5`` is no shard.
        first = int(total in present and 0 not in present)  # Some tools count from 1.
        for number in range(first, first + min(total, len(present) + _MOST_NUMBERS)):
            if number not in present:
                yield series.name(number) + split_suffix(example)[1]

    def strays(self) -> Iterator[CorruptRecordError]:
        """A fault for each match that is named like a shard of a set that does not list it."""
        for name in self.matches:
            if self.folder.owner_of(name) is None:
                manifests = filter(self.folder.manifests.__contains__, manifest_names(name))
                if manifest := next(manifests, None):
                    yield CorruptRecordError(
                        f"the file is named like a shard of {manifest!r}, which does not list it, "
                        "so it may be left from another run: move it away, or delete the manifest",
                        path=self.folder.path_of(name),
                    )


def glob_search(folder: SettledFolder, pattern: str) -> Search:
    return Search(folder, partial(_fits_glob, pattern), _LITERAL_START.findall(pattern)[0])


def _fits_glob(pattern: str, name: str) -> bool:
    if not fnmatchcase(name, pattern) and name != pattern:
        return False
    suffix = os.path.splitext(name)[1].lower()
    if name.startswith((".", "_")) and name[0] != pattern[0]:
        # Tools keep their own notes under such names, but some data sets have them too.
        is_asked_for = name[0] == "_" and not is_bare(pattern)
        return is_asked_for and suffix not in _SIDECAR_SUFFIXES
    return suffix not in _SIDECAR_SUFFIXES or pattern.lower().rstrip("*").endswith(suffix)


def is_bare(pattern: str) -> bool:
    return not pattern.strip("*")


def set_search(folder: SettledFolder, pattern: str) -> Search | None:
    """For the pattern that a `ShardedWriter` was given, or for ``name@N``, if it has a match."""
    with suppress(ValueError):
        names = shard_names.ShardNames(pattern)
        # Beside ``data-{}`` there may be somebody's ``data-2024``, and only a manifest tells.
        manifest = folder.manifests.get(names.manifest)
        fits = manifest.shards.__contains__ if manifest else names.fits
        if (search := Search(folder, fits, names.start)).matches or manifest:
            return search
    if not (counted := _NAME_AT_COUNT.fullmatch(pattern)):
        return None
    (stem, suffix), total, extension = split_suffix(counted[1]), int(counted[2]), counted[3]
    form = rf"{re.escape(stem)}-[0-9]+-of-0*{total}{re.escape(suffix + extension)}"
    return Search(folder, lambda name: re.fullmatch(form, name) is not None, stem)


def left_out(folder: SettledFolder, names: Collection[str]) -> Iterator[CorruptRecordError]:
    """A fault for each other shard of these files' sets that a shell's ``*`` could not give."""
    manifests, given = by_manifest(names).keys(), set(names)
    series = {found[0] for found in map(series_of, names) if found}

    def is_of_their_sets(name: str) -> bool:
        found = series_of(name)
        return found[0] in series if found else not manifests.isdisjoint(manifest_names(name))

    search = Search(folder, is_of_their_sets)
    yield from search.absences()
    for name in search.matches:
        if name not in given and name not in (folder.listing or ()):
            yield CorruptRecordError(
                "the shard is still under a hidden name: give its folder, or finish publishing "
                "with typedrecord.commit_parts(pattern)",
                path=folder.path_of(name),
            )


def refuse_doubles(search: Search) -> None:
    def refuse(first: str, second: str, relation: str) -> NoReturn:
        raise ValueError(
            f"{search.folder.path_of(first)!r} and {second!r} beside it are named like "
            f"{relation}, so their records would come twice. Move one of them away, or give a "
            "list of the files to read"
        )

    stems: dict[str, str] = {}
    for name in search.matches:
        if (other := stems.setdefault(split_suffix(name)[0], name)) != name:
            refuse(other, name, "one file in two compressions")
    counts: dict[str, tuple[int, str]] = {}
    places: dict[tuple[str, int], str] = {}
    for stem, name in stems.items():
        for mark in _COPY_MARK.finditer(stem):
            unmarked = split_suffix(stem[: mark.start()] + stem[mark.end() :])[0]
            for suffix in ("", *shard_names.RECORD_SUFFIXES):
                if other := stems.get(unmarked + suffix, ""):
                    refuse(other, name, "a file and its copy")
        if found := series_of(name):
            series, number = found
            set_name = series.start.rstrip("-_.") + series.extension
            total = int(series.written_total)
            if (first := counts.setdefault(set_name, (total, name)))[0] != total:
                refuse(first[1], name, "shards of two writings of one set")
            if (other := places.setdefault((set_name, number), name)) != name:
                refuse(other, name, "two writings of one shard")
        elif manifest := search.folder.owner_of(name):
            set_name = _NUMBER_IN_PATTERN.sub("", pattern_of(stem, manifest))
        else:
            continue
        if set_name in stems:
            refuse(stems[set_name], name, "a file and a shard of the same records")


def refuse_links(files: list[Input]) -> None:
    """Two links to a file elsewhere pass: caches keep shards with the same bytes that way."""
    paths = [file for file in files if isinstance(file, LocalPath)]
    links = {path.real_path(): path for path in paths if os.path.islink(path.path)}
    for path in paths if links else ():
        if (link := links.get(path.real_path())) and not os.path.islink(path.path):
            raise ValueError(
                f"{link.name!r} is a link to {path.name!r}, so their records would come twice. "
                "Give a glob that matches only one of them, or a list of the files to read"
            )


def refuse_mixture(search: Search) -> None:
    """For a directory, where train and test often lie side by side."""
    folder = search.folder
    place, everything = folder.location.name, folder.path_of("*")
    if len(splits := _tfds_splits(search)) > 1:
        raise ValueError(
            f"{place!r} holds the TensorFlow Datasets splits {shard_names.listed(splits)}, which "
            f"would mix. Choose one with typedrecord.tfds.split({place!r}, {splits[0]!r}) or "
            f"--split {splits[0]}, or read them together as the split 'all'"
        )
    shards = {owner: name for name in search.matches if (owner := folder.owner_of(name))}
    if len(shards) > 1:
        sets = [folder.path_of(pattern_of(s, owner)) for owner, s in shards.items()]
        raise ValueError(
            f"{place!r} holds several sets, whose records would mix: {shard_names.listed(sets)}. "
            f"Give one of those, or {everything!r} to read them all"
        )


def _tfds_splits(search: Search) -> list[str]:
    folder, names = search.folder, set(search.matches)
    if INFO_NAME not in folder.names:
        return []
    try:
        info = DatasetInfo(folder.read(INFO_NAME) or b"", folder.path_of(INFO_NAME))
        held = [s.name for s in info.splits.values() if not names.isdisjoint(info.shard_names(s))]
    except CorruptRecordError as error:
        # Other tools write a file of that name too, but none beside it that holds the features.
        if FEATURES_NAME not in folder.names:
            return []
        raise ValueError(
            f"{error}. Without it the splits cannot be told apart: give a glob of one split's "
            f"shards, or {folder.path_of('*')!r} to read them all"
        ) from None
    return list(dict.fromkeys([*held, *info.first_shards(names)]))


def is_hugging_faces(folder: SettledFolder) -> bool:
    """Its `datasets` library saves a ``dataset_info.json`` too, but no TFRecord files."""
    has_arrow = any(name.endswith(".arrow") for name in folder.names)
    return "dataset_dict.json" in folder.names or (has_arrow and INFO_NAME in folder.names)


def refuse_passing_over(search: Search) -> None:
    """For a directory or a bare ``*``, which take some names for the notes of other tools."""
    folder, place = search.folder, search.folder.path_of
    underscored = set(glob_search(folder, "_*").matches)
    suffixes = {os.path.splitext(match)[1] for match in search.matches}
    for name in sorted(folder.names.difference(search.matches)):
        suffix = os.path.splitext(name)[1]
        fits_all = suffixes == {suffix} != {""}
        if manifest := folder.owner_of(name):
            remedy = f"To read its set, give {place(pattern_of(name, manifest))!r}"
        elif name in underscored and (
            # Tables have no mark to know them by, but the suffix of those beside them.
            _holds_records(folder, name) or (fits_all and suffix in _TABLE_SUFFIXES)
        ):
            wider = f"*{glob.escape(suffix)}" if fits_all else "?*"
            remedy = f"To read it too, give {place(wider)!r}"
        else:
            continue
        raise ValueError(
            f"{place(name)!r} holds records, and a directory or a bare * passes over such a "
            f"name. {remedy}. To leave it out, give {place('[!_]*')!r}"
        )


def refuse_passing_over_folder(folder: SettledFolder, pattern: str) -> None:
    """For a folder whose name starts with ``_``, and that only a bare ``*`` led to."""
    for name in glob_search(folder, pattern).matches:
        if _holds_records(folder, name):
            raise ValueError(
                f"{folder.path_of(name)!r} holds records, and a bare * passes "
                "over a folder whose name starts with _. In the place of that *, write ?* to read "
                "it too, or [!_]* to leave it out"
            )


def _holds_records(folder: SettledFolder, name: str) -> bool:
    file = folder.file(name)
    with suppress(FileNotFoundError, PermissionError, CorruptRecordError, zlib.error):
        if (file := file.pinned((folder.listing or {}).get(name))).size():
            with closing(file.open()) as opened:
                head = opened.read_at(0, _TELLING_BYTES)
            if detect(head) != "none":
                head = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(head, HEADER_BYTES)
            return declared_length(head) is not None
    return False
