"""Some of a file's records, as a folder's own metadata picks them out."""

from __future__ import annotations

from dataclasses import dataclass, replace

from typedrecord._errors import CorruptRecordError, TruncatedFileError


@dataclass(frozen=True)
class Selection:
    records: range
    """The numbers of the records to read."""
    total: int
    """How many the whole file should hold."""
    listed_in: str
    """The name of the file that says so."""

    def part(self, index: int, count: int) -> Selection:
        """One of `count` stretches that together hold each selected record once."""
        start, stop = (len(self.records) * edge // count for edge in (index, index + 1))
        return replace(self, records=self.records[start:stop])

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
