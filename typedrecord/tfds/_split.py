"""`split`."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from itertools import accumulate

from typedrecord._errors import CorruptRecordError
from typedrecord._models.schema import Schema
from typedrecord._sets.shards import Listing, Selection, replaced_set
from typedrecord._sets.tfds_info import INFO_NAME
from typedrecord._storage.locations import Location
from typedrecord._storage.sources import PathLike, StorageOptions
from typedrecord.tfds import _expressions
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._schema import schema_of_folder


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


class Split(Listing):
    """The records that a split expression picks out. `split` makes one."""

    def __init__(self, folder: Folder, expression: str) -> None:
        folder.require_tfrecord()
        self.folder = folder
        self._expression = expression
        terms = _expressions.parse(expression, folder.info.splits)
        if any(term.text == _expressions.ALL for term in terms):
            _refuse_unlisted_splits(folder)
        self._splits = {term.split for term in terms}
        shards = [shard for term in terms for shard in self._shards_of(term)]
        # Readers need a file to stand on, even where the expression selects no record.
        self._shards = [shard for shard in shards if shard[1].records] or shards[:1]

    def _shards_of(self, term: _expressions.Term) -> Iterator[tuple[str, Selection]]:
        split = self.folder.info.splits[term.split]
        names, lengths = self.folder.info.shard_names(split), self.folder.shard_lengths(split)
        wanted = term.records(lengths)
        for name, length, first in zip(
            names, lengths, accumulate(lengths, initial=0), strict=False
        ):
            start, stop = max(wanted.start - first, 0), max(wanted.stop - first, 0)
            yield name, Selection(range(length)[start:stop], length, INFO_NAME)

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


def _refuse_unlisted_splits(folder: Folder) -> None:
    for split, shard in folder.unlisted_splits().items():
        listed = "+".join(name for name in folder.info.splits if name != split)
        raise CorruptRecordError(
            f"the split {split!r} has shards here, but {INFO_NAME} lists none, so 'all' would "
            f"leave them out. Write that split again, delete its shards, or ask for {listed!r}",
            path=folder.file(shard).name,
        )
