"""Writing one set from many tasks, any of which may be run again, or twice at once."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from typedrecord._batches.inputs import Columns
from typedrecord._errors import EncodeError
from typedrecord._files.sharded_writer import PartOutput, ShardOptions, manifest_schema
from typedrecord._files.writer import Packer, StoringOptions
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._sets.journal import remove_all
from typedrecord._sets.publishing import check_way_is_clear, commit
from typedrecord._sets.staging import NewSet, Part, Staging
from typedrecord._storage.locations import Location
from typedrecord._storage.sources import PathLike, location_of
from typedrecord._wire.frames.compression import compression_for


class JobOptions(StoringOptions, total=False):
    max_records: int | None
    max_bytes: int | None


class WriteJob:
    """Each attempt at a task writes a part under names of its own, and takes no lock.

    The engine reports one part for each task, and `commit` publishes those. It pickles.
    """

    def __init__(
        self,
        pattern: Location,
        schema: Any,
        *,
        fsync: bool = True,
        max_record_bytes: int = MAX_RECORD_BYTES,
        **options: Any,
    ) -> None:
        self.packer: Packer[Any] = Packer(schema, max_record_bytes)
        self.name = pattern.name
        self._options = ShardOptions(**options)
        compression_for(pattern.base_name, self._options.compression)  # To fail before any task.
        self._new_set = NewSet(pattern, manifest_schema(self.packer.codec), fsync)
        self._owner = f"job-{secrets.token_hex(4)}"

    @classmethod
    def at(cls, pattern: PathLike, model: Any, **options: Any) -> Self:
        """For a path, or a URL that fsspec reaches."""
        for name in options.keys() - JobOptions.__optional_keys__:
            raise TypeError(f"write_records() got an unexpected keyword argument {name!r}")
        return cls(location_of(pattern, options.pop("storage_options", None)), model, **options)

    def check(self) -> None:
        """Fail now if publishing would."""
        check_way_is_clear(self._new_set, self._new_set.listing())

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the tasks, and not the commit, after which their files may be the set."""
        self.check()
        try:
            yield
        except BaseException:
            with suppress(Exception):  # The set's next writer clears what stays.
                names = self._new_set.hidden.leftovers(self._new_set.listing(), self._owner)
                remove_all(self._new_set.folder, names)
            raise

    def open_part(self) -> PartOutput:
        return PartOutput(Staging(self._new_set, self._owner), self._options)

    def write_part(self, batches: Iterable[Columns], task: int) -> Part:
        output = self.open_part()
        try:
            for batch in batches:
                for run in self.packer.encode_batch(batch, f"{self.name}, task {task}"):
                    output.add_many(run)
            return output.finish()
        except BaseException as error:
            if isinstance(error, EncodeError) and error.record is not None:
                error.record += output.records
            output.discard()
            raise

    def commit(self, parts: Iterable[Part], *, keep_empty: bool = False) -> list[str]:
        """Return the shards' paths. An engine runs no task for an input that is empty."""
        parts = list(parts) or [self.open_part().finish()]
        with Staging(self._new_set) as staging:
            names = commit(staging, parts, keep_empty=keep_empty)
        return [self._new_set.folder.child(name).name for name in names]
