"""`split`, and its expressions, such as ``train[:90%]+val``."""

import errno
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

from typedrecord._errors import CorruptRecordError
from typedrecord._models.schema import Schema
from typedrecord._sets.shards import Listing, Selection, replaced_set
from typedrecord._sets.tfds_info import INFO_NAME
from typedrecord._storage.locations import Location
from typedrecord._storage.sources import PathLike, StorageOptions
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._schema import schema_of_folder

_TERM = re.compile(r"(?P<name>[^\[\]]+?)\s*(?:\[(?P<bounds>[^\[\]]*)\])?")
_BOUND = r"(?:(-?(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+))(%|shard)?)?"  # A number, its unit.
_BOUNDS = re.compile(f"{_BOUND}(?:(:){_BOUND})?")
_EXAMPLES = "'train', 'train[5:100]', 'train[:10%]', 'train[:4shard]', 'train+test' or 'all'"


class Split(Listing):
    """The records that a split expression picks out. `split` makes one."""

    def __init__(self, folder: Folder, expression: str) -> None:
        folder.require_tfrecord()
        self.folder = folder
        self._expression = expression
        if not isinstance(expression, str):
            raise TypeError(f"the split is {expression!r}; it must be text, such as {_EXAMPLES}")
        texts = [text.strip() for text in expression.split("+")]
        terms = [term for text in texts for term in _terms(text, folder.info.splits)]
        for split, shard in folder.unlisted_splits().items() if "all" in texts else ():
            listed = "+".join(name for name in folder.info.splits if name != split)
            raise CorruptRecordError(
                f"the split {split!r} has shards here, but {INFO_NAME} lists none, so 'all' would "
                f"leave them out. Write that split again, delete its shards, or ask for {listed!r}",
                path=folder.file(shard).name,
            )
        self._splits = {name for _, name, _ in terms}
        shards = [shard for term in terms for shard in self._shards_of(*term)]
        # Readers need a file to stand on, even where the expression selects no record.
        self._shards = [shard for shard in shards if shard[1].records] or shards[:1]

    def _shards_of(
        self, text: str, name: str, bounds: str | None
    ) -> Iterator[tuple[str, Selection]]:
        split = self.folder.info.splits[name]
        names, lengths = self.folder.info.shard_names(split), self.folder.shard_lengths(split)
        wanted = range(sum(lengths)) if bounds is None else _sliced(text, bounds, lengths)
        firsts = accumulate(lengths, initial=0)
        for shard, length, first in zip(names, lengths, firsts, strict=False):
            start, stop = max(wanted.start - first, 0), max(wanted.stop - first, 0)
            yield shard, Selection(range(length)[start:stop], length, INFO_NAME)

    def __len__(self) -> int:
        return sum(len(selection.records) for _, selection in self._shards)

    def __repr__(self) -> str:
        return f"tfds.split({self.folder.location.name!r}, {self._expression!r})"

    def files(self) -> list[tuple[Location, Selection] | CorruptRecordError]:
        if not self._shards:
            problem = f"{INFO_NAME} lists no shards for {self._expression!r}"
            raise FileNotFoundError(errno.ENOENT, problem, self.folder.location.name)
        then, now = self.folder.info, Folder.listed(self.folder.location)
        if any(now.info.splits.get(split) != then.splits[split] for split in self._splits):
            raise replaced_set(then.path, "read for tfds.split")
        missing = now.missing([name for name, _ in self._shards])
        if all(name in missing for name, _ in self._shards):
            raise now.missing_shard(self._shards[0][0])
        return [
            now.missing_shard(name) if name in missing else (now.file(name), selection)
            for name, selection in self._shards
        ]

    def schema(self) -> Schema:
        return schema_of_folder(self.folder)


def split(folder: PathLike, split: str, *, storage_options: StorageOptions = None) -> Split:
    """Return a source of a split's records, for every reader, `Dataset` and `infer`.

    The source pickles, and its `len` is its number of records. It holds each shard to the count
    in the folder's metadata, so reading raises CorruptRecordError for a missing or short one.

    Args:
        folder: the path or URL of one version of a dataset, which holds ``dataset_info.json``.
        split: a name, or an expression such as ``"train[:90%]"``, ``"train[:4shard]"``,
            ``"train[5:100]+test"`` or ``"all"``.
        storage_options: passed to fsspec for URLs.

    Raises:
        FileNotFoundError: the folder has no ``dataset_info.json``.
        ValueError: the expression is wrong, names no split of the folder, or goes beyond it.
        CorruptRecordError: the metadata is damaged, the shards are not in TFRecord, or ``all``
            would leave out a split whose shards are there.
    """
    return Split(Folder.at(folder, storage_options), split)


def _terms(text: str, splits: Collection[str]) -> list[tuple[str, str, str | None]]:
    """For each split that it stands for: the text, that split's name, and what is in brackets."""
    if (match := _TERM.fullmatch(text)) is None:
        raise _bad_syntax(text)
    name, bounds = match.groups()
    if name in splits:
        return [(text, name, bounds)]
    if name != "all":
        known = ", ".join(map(repr, splits)) or "none"
        raise ValueError(f"there is no split {name!r}; the folder has {known}")
    if bounds is not None:
        raise ValueError(
            f"{text!r}: 'all' cannot be sliced. Slice each split, and join them with +"
        )
    return [(text, split, None) for split in splits]


def _sliced(text: str, bounds: str, shard_lengths: Sequence[int]) -> range:
    """The numbers, through the whole split, of the records that `bounds` ask for."""
    if (match := _BOUNDS.fullmatch("".join(bounds.split()))) is None:
        raise _bad_syntax(text)
    start, start_unit, colon, stop, stop_unit = match.groups()
    unit, *others = {start_unit, stop_unit} - {None} or {""}
    if others:
        raise ValueError(f"{text!r} mixes percent and shards: use one unit for both bounds")
    if unit != "%" and "." in bounds:
        raise ValueError(f"{text!r} has a fraction, which only a percentage can have")
    total, shards = sum(shard_lengths), len(shard_lengths)
    limits = {"": (total, "records"), "%": (100, "percent"), "shard": (shards, "shards")}
    limit, units = limits[unit]

    def position(number: str | int | None) -> int | None:
        if not number:
            return None
        if abs(bound := float(number)) > limit:
            raise ValueError(f"{text!r} goes beyond the split, which has {limit:,} {units}")
        if unit == "shard":
            return sum(shard_lengths[: int(bound)])
        return round(bound * total / 100) if unit == "%" else int(bound)

    if not colon and unit != "shard":
        raise _bad_syntax(text)
    return range(total)[position(start) : position(stop if colon else int(start) + 1)]


def _bad_syntax(text: str) -> ValueError:
    return ValueError(f"{text!r} is not a split expression, such as {_EXAMPLES}")
