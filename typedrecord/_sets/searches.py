"""Which files of one folder a search gives, in which order, and what is wrong with them."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import islice, takewhile

from typedrecord._errors import CorruptRecordError
from typedrecord._sets.folders import SettledFolder
from typedrecord._sets.manifest import READ_THE_REST
from typedrecord._sets.shard_names import (
    Series,
    ShardNames,
    by_manifest,
    manifest_names,
    pattern_of,
    series_of,
)
from typedrecord._wire.compression import split_suffix

_LITERAL_START = re.compile(r"[^*?[]*")
_SIDECAR_SUFFIXES = (
    *(".idx", ".tfindex", ".crc", ".json", ".yaml", ".yml"),
    *(".txt", ".md", ".pb", ".pbtxt", ".spec"),
)
_NAME_AT_COUNT = re.compile(r"(.*)@([0-9]{1,9})((?:\.\w+)*)")
# A name can claim any count, so only so many of its numbers are looked for, and so many reported.
_MOST_NUMBERS = 100_000
_MOST_GAPS = 100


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
        place = self.folder.location.child
        for shard, manifest in self.folder.missing:
            if self.would_match(shard):
                cause = f"the shard is missing, though {manifest!r} lists it: restore it"
                yield CorruptRecordError(f"{cause}. {READ_THE_REST}", path=place(shard).name)
        unlisted = (name for name in self.matches if self.folder.owner_of(name) is None)
        examples = {found[0]: name for name in unlisted if (found := series_of(name))}
        for series, example in examples.items():
            if self.folder.manifests.keys().isdisjoint(manifest_names(example)):
                gaps = filter(self.would_match, self._gaps(series, example))
                for shard in islice(gaps, _MOST_GAPS):
                    yield CorruptRecordError(
                        "the shard is missing, going by the names of those beside it: fetch it. "
                        + READ_THE_REST,
                        path=place(shard).name,
                    )
        for manifest in self._unfinished:
            yield CorruptRecordError(
                "the set is not finished: it is still being written, or its writer was stopped. "
                f"Wait for the writer, or run it again. {READ_THE_REST}",
                path=place(pattern_of(self._sets[manifest][0], manifest)).name,
            )

    def _gaps(self, series: Series, example: str) -> Iterator[str]:
        present = self.folder.series[series]
        if len(present) == 1 and not series.is_padded:
            return  # A lone ``fold-1-of-5`` is no shard.
        first = int(series.total in present and 0 not in present)  # Some tools count from 1.
        for number in range(first, first + min(series.total, len(present) + _MOST_NUMBERS)):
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
                        path=self.folder.location.child(name).name,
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


def set_search(folder: SettledFolder, pattern: str) -> Search:
    """For the pattern that a `ShardedWriter` was given, or for ``name@N``."""
    search = _search_by_pattern(folder, pattern)
    if search.matches or not (counted := _NAME_AT_COUNT.fullmatch(pattern)):
        return search
    (stem, suffix), total, extension = split_suffix(counted[1]), int(counted[2]), counted[3]
    form = rf"{re.escape(stem)}-[0-9]+-of-0*{total}{re.escape(suffix + extension)}"
    return Search(folder, lambda name: re.fullmatch(form, name) is not None, stem)


def _search_by_pattern(folder: SettledFolder, pattern: str) -> Search:
    try:
        names = ShardNames(pattern)
    except ValueError:
        return Search(folder, lambda name: False)
    # Beside ``data-{}`` there may be somebody's ``data-2024``, and only a manifest tells.
    manifest = folder.manifests.get(names.manifest)
    return Search(folder, manifest.shards.__contains__ if manifest else names.fits, names.start)


def search_around(folder: SettledFolder, names: Collection[str]) -> Search:
    """For the whole of each set that has one of these shards."""
    manifests = by_manifest(names).keys()
    series = {found[0] for found in map(series_of, names) if found}

    def would_match(name: str) -> bool:
        if found := series_of(name):
            return found[0] in series
        return not manifests.isdisjoint(manifest_names(name))

    return Search(folder, would_match)
