"""How a set's files are named, and how a shard's name leads to the others."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from typedrecord._wire.frames.compression import split_suffix

INDEX_SUFFIXES = (".idx", ".tfindex")
RECORD_SUFFIXES = (".tfrecord", ".tfrecords", ".tfrec", ".tfr", ".record")

_COUNTED = re.compile(r"-[0-9]{5,}-of-[0-9]{5,}\Z")
# The Hugging Face Hub puts a hash of each shard after the count.
_ONE_OF = re.compile(
    r"(?s)(.*(?<![0-9]))([0-9]{1,9})(-of-|_of_)([0-9]{1,9})(?:-[0-9a-f]{16})?((?:\.[A-Za-z]\w*)*)"
)
_NUMBER = re.compile(r"[0-9]+")
_PLACEHOLDER = re.compile(r"(?<![0-9])\{(?:shard|0)?(?::(0[0-9]{1,3})?d?)?\}(?![0-9])")
_MANIFEST = "_{}.manifest.json"
_HIDDEN = re.compile(r"\.\w*-[0-9a-f]{16}\.\w+")
_RECEIPT = re.compile(r"\.\w*-[0-9a-f]{16}\.part-[0-9]+\.\w+\.json")


class ShardNames:
    """The base names of one set. Raises ValueError for a placeholder that is not a number's."""

    def __init__(self, pattern: str) -> None:
        if re.search("[{}]", _PLACEHOLDER.sub("", pattern, count=1)):
            raise ValueError(
                f"the pattern {pattern!r} can have one placeholder, {{}} or the like of "
                "{shard:05d}, with no digit next to it"
            )
        self.pattern = pattern
        self.stem, self.suffix = split_suffix(pattern)
        self.manifest = _MANIFEST.format(_PLACEHOLDER.sub("N", self.stem))
        self.start = self.stem.partition("{")[0]
        """What the name of every shard starts with."""
        self.need_total = "{" not in pattern
        """Whether names end ``-of-00004``, and so are known only when all is written."""

    def shard(self, index: int, total: int = 0) -> str:
        if self.need_total:
            return f"{self.stem}-{index:05d}-of-{total:05d}{self.suffix}"
        return self.pattern.format(index, shard=index)

    def fits(self, name: str) -> bool:
        """Whether a shard of this pattern could have the name."""
        if self.need_total:
            return (found := counted_set(name)) is not None and found.pattern == self.pattern
        return any(self.shard(int(number)) == name for number in _NUMBER.findall(name))


@dataclass(frozen=True)
class Series:
    """Names such as ``a-01-of-12.rec``, which any tool may have written, less their compression."""

    start: str
    joint: str
    written_total: str
    extension: str
    digits: int = field(compare=False)

    def name(self, number: int) -> str:
        count = f"{number:0{self.digits}d}{self.joint}{self.written_total}"
        return self.start + count + self.extension


def series_of(name: str) -> tuple[Series, int] | None:
    """The series that a name is of, and its number there."""
    if "of" not in name or not (found := _ONE_OF.fullmatch(split_suffix(name)[0])):
        return None
    start, number, joint, total, extension = found.groups()
    return Series(start, joint, total, extension, len(number)), int(number)


class HiddenNames:
    """The files that exist only while the set with this manifest is being written.

    Each has an owner: "set" for a writer of the whole set, "part-3" for that of a part, and so on.
    """

    def __init__(self, manifest_name: str) -> None:
        # Short, and with nothing that a glob would expand, whatever the set is called.
        # Nor may it hold the word by which TensorBoard finds its files.
        stem = manifest_name[1:].partition(".")[0].replace("tfevents", "tf_events")
        hint = re.sub(r"\W", "_", stem[:12], flags=re.ASCII)
        digest = hashlib.sha256(manifest_name.encode(errors="surrogatepass")).hexdigest()
        self.start = f".{hint}-{digest[:16]}."
        self.journal = f"{self.start}journal"
        self.unfinished = f"{self.start}unfinished"
        """Marks a first set whose shards appear as they fill."""
        self.kept = f"{self.start}set.kept"
        """Marks the shards of a writer that was never closed, which may be the only copy."""

    def lock(self, owner: str) -> str:
        return f"{self.start}{owner}.lock"

    def owner_of(self, name: str) -> str | None:
        """None for a file that is not this set's. A temporary copy counts as its original does."""
        before, start, rest = name.partition(self.start)
        return rest.partition(".")[0] if start and before in ("", ".") else None

    def leftovers(self, names: Iterable[str], owner: str | None = None) -> list[str]:
        """The hidden files of one owner, or of all, except locks: only a holder may remove one."""
        owners = ((name, self.owner_of(name)) for name in names)
        return [
            n for n, found in owners if found and owner in (None, found) and n != self.lock(found)
        ]


def is_journal_name(name: str) -> bool:
    return name.endswith(".journal") and _HIDDEN.fullmatch(name) is not None


def is_receipt_name(name: str) -> bool:
    """Whether it is the file that a writer leaves when it has finished its part of a set."""
    return _RECEIPT.fullmatch(name) is not None


@lru_cache(maxsize=4096)  # Each pass over a set asks several times for each shard.
def manifest_names(shard_name: str) -> tuple[str, ...]:
    """The manifests that could list a file of this name."""
    stem = split_suffix(shard_name)[0]
    counted = [found.manifest] if (found := counted_set(shard_name)) else []
    numbered = (f"{stem[: n.start()]}N{stem[n.end() :]}" for n in _NUMBER.finditer(stem))
    return *counted, *map(_MANIFEST.format, numbered)


def index_names(file_name: str) -> list[str]:
    """The names under which a file's index is looked for, in order."""
    stem, suffix = os.path.splitext(file_name)
    stems = [file_name, stem] if suffix.lower() in RECORD_SUFFIXES else [file_name]
    return [stem + suffix for stem in stems for suffix in INDEX_SUFFIXES]


def by_manifest(shard_names: Iterable[str]) -> dict[str, list[str]]:
    """Each manifest that could list some of the files, with their names."""
    shards: dict[str, list[str]] = {}
    for name in shard_names:
        for manifest in manifest_names(name):
            shards.setdefault(manifest, []).append(name)
    return shards


def counted_set(shard_name: str) -> ShardNames | None:
    """The set of a name that ends like ``-00001-of-00004``."""
    stem, suffix = split_suffix(shard_name)
    match = _COUNTED.search(stem)
    if match is None or re.search("[{}]", stem):
        return None
    return ShardNames(stem[: match.start()] + suffix)


def pattern_of(shard_name: str, manifest_name: str) -> str:
    """A pattern that names the set which has this shard and this manifest."""
    stem, suffix = split_suffix(shard_name)
    for number in _NUMBER.finditer(stem):
        before, after = stem[: number.start()], stem[number.end() :]
        if _MANIFEST.format(f"{before}N{after}") == manifest_name:
            return f"{before}{{}}{after}{suffix}"
    return _COUNTED.sub("", stem) + suffix


def is_manifest_name(name: str) -> bool:
    prefix, suffix = _MANIFEST.split("{}")
    return name.startswith(prefix) and name.endswith(suffix)


def has_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text) is not None


def listed(items: Sequence[object]) -> str:
    """The first few, for a message."""
    return ", ".join(map(repr, items[:10])) + (" and more" if len(items) > 10 else "")
