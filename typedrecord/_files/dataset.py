"""`Dataset`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, SupportsIndex, TypedDict, Unpack, overload

from numpy.typing import NDArray

from typedrecord._batches.batch import Batch
from typedrecord._files import T
from typedrecord._files.decoding import chained
from typedrecord._files.indexes import write_index
from typedrecord._files.reader import ReaderSchema, SpanReader
from typedrecord._files.record_table import Indices, RecordTable
from typedrecord._options import MAX_RECORD_BYTES, positive
from typedrecord._sets.shard_names import INDEX_SUFFIXES
from typedrecord._sets.shards import Source
from typedrecord._storage.concurrent import map_files
from typedrecord._storage.sources import StorageOptions


class DatasetOptions(TypedDict, total=False):
    max_open_files: int
    check_integrity: bool
    check_schema: bool
    max_record_bytes: int
    storage_options: StorageOptions


class BaseDataset(Generic[T]):
    """The arguments of `Dataset` and `aio.Dataset`, which differ in when they index the files."""

    _take_table: Callable[..., None]

    def __init__(
        self,
        source: Source,
        schema: Any,
        *,
        max_open_files: int = 64,
        check_integrity: bool = True,
        check_schema: bool = True,
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
    ) -> None:
        limit = positive("max_open_files", max_open_files)
        self._reader: SpanReader[T] = SpanReader(
            schema,
            check_integrity=check_integrity,
            check_schema=check_schema,
            max_record_bytes=max_record_bytes,
            storage_options=storage_options,
        )
        self._take_table(partial(RecordTable, self._reader, source, limit))


class Dataset(BaseDataset[T]):
    """The records of uncompressed TFRecord files, by number.

    The files are indexed at once, from ``.idx`` or ``.tfindex`` files where those fit. A dataset
    pickles with its index, and threads and forked processes can share it.

    Args:
        max_open_files: the most files that each process holds open.

    The other arguments are those of `Reader`.

    Raises:
        FileNotFoundError: a path, glob or directory gives no file.
        SchemaError: as for `Reader`.
        ValueError: a file is compressed, or cannot seek.
        CorruptRecordError: a header is damaged, a file is cut short, or a shard contradicts its
            manifest.
    """

    if TYPE_CHECKING:  # The base class implements these.

        @overload  # type: ignore[no-overload-impl]
        def __init__(
            self: "Dataset[dict[str, Any]]",
            source: Source,
            schema: type[dict[Any, Any]],
            **options: Unpack[DatasetOptions],
        ) -> None: ...
        @overload
        def __init__(
            self, source: Source, schema: ReaderSchema[T], **options: Unpack[DatasetOptions]
        ) -> None: ...

    def _take_table(self, make: Callable[[], RecordTable[T]]) -> None:
        self._table = make()

    def __len__(self) -> int:
        return len(self._table)

    # An array has `__index__` too, so it comes first.
    @overload
    def __getitem__(self, index: NDArray[Any]) -> list[T]: ...
    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: Indices) -> list[T]: ...
    def __getitem__(self, index: SupportsIndex | Indices) -> T | list[T]:
        """Return the record at `index`, or a list of them for a slice or several indices.

        Raises IndexError, DecodeError or CorruptRecordError.
        """
        return self._table.look_up(index)

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[T]:
        """PyTorch's name for fetching several records at once."""
        return self[indices]

    def batch(self, indices: Indices) -> Batch[T]:
        """The records at a slice or several indices as columns, in the order asked for.

        Raises SchemaError unless the schema is a model, and IndexError, DecodeError or
        CorruptRecordError.
        """
        return self._table.batch(indices)

    def __iter__(self) -> Iterator[T]:
        return chained(self._table.groups())

    def __repr__(self) -> str:
        # Grain compares this between runs to validate a checkpoint, so it holds no address.
        first, *others = self._table.shards
        more = f" and {len(others):,} more" if others else ""
        start = f" from record {first.first_record:,}" if first.first_record else ""
        return f"<Dataset of {len(self):,} records in {first.file.name!r}{start}{more}>"

    def _repr_html_(self) -> str:
        return self._reader.html_for(self)

    def write_index(self, *, suffix: str = ".idx") -> None:
        """Save an index beside each file, named by adding `suffix`: ".idx" or ".tfindex".

        Raises ValueError for another suffix or a file object, and OSError if writing fails.
        """
        if suffix not in INDEX_SUFFIXES:
            raise ValueError(f"suffix is {suffix!r}; it can be '.idx' or '.tfindex'")
        table = self._table
        map_files(
            lambda number: write_index(table.shards[number], table.bounds_of(number), suffix),
            range(len(table.shards)),
            file_of=lambda number: table.shards[number].file,
        )

    def close(self) -> None:
        """Close the open files. Reading again opens them again."""
        self._table.pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
