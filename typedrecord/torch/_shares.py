"""Which records each worker of each rank reads."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import accumulate

from typedrecord._base.errors import TruncatedFileError
from typedrecord._index.hopping import stored_compression
from typedrecord._manifest.catalog import Catalog
from typedrecord._reader.decoding import Runs
from typedrecord._reader.faults import Report
from typedrecord._reader.parts import Part, divide
from typedrecord._reader.plan import Plan
from typedrecord._streams.locations import Input

# An index, and how many there are.
Place = tuple[int, int]


@dataclass(frozen=True)
class Share(Plan):
    """A plan over the `chosen` parts and, if `span` is set, over only those of their records."""

    chosen: list[Part] = field(default_factory=list)
    span: range | None = None

    def parts(self) -> list[Part]:
        return self.chosen

    def runs(self, report: Report) -> Runs:
        runs = super().runs(report)
        return runs if self.span is None else self._within(runs, self.span)

    def _within(self, runs: Runs, span: range) -> Runs:
        seen = 0
        with closing(runs):
            for run in runs:
                assert run is not None  # Only a stream waits, and these are files.
                if part := run.select(slice(max(span.start - seen, 0), span.stop - seen)):
                    yield part
                seen += len(run)
                if seen > span.stop:  # Not before, so that a file's last reader checks its end.
                    return
        if seen < span.stop:
            cause = "the files hold fewer records than when the dataset counted them"
            raise TruncatedFileError(cause, path=self.chosen[-1].file.name)


def count_each(plan: Plan) -> list[int]:
    """Each file's number of records."""
    catalog = Catalog(plan.sources)
    return [plan._count_part(Part(file), catalog) for file in plan.sources.files]


def parts_for(files: Sequence[Input], rank: Place, worker: Place) -> list[Part]:
    """A rank's share is fixed first, so ranks need not have the same number of workers."""
    parts = divide(files, *rank)
    if parts[0].count == 1:
        return divide([part.file for part in parts], *worker)
    (part,), (index, count) = parts, worker
    size = part.file.size()
    # Parts of a plain file are stretches of it, and those of any other are dealt in turn.
    if size is not None and stored_compression(part.file, size) == "none":
        return [Part(part.file, part.index * count + index, part.count * count)]
    return [Part(part.file, part.index + part.count * index, part.count * count)]


def even_span(total: int, rank: Place, worker: Place, batch_size: int) -> range:
    """As many records for every rank. Its workers get whole batches, so only one can be short."""
    each = total // rank[1]
    batches = -(-each // batch_size)
    start, stop = (batches * (worker[0] + edge) // worker[1] * batch_size for edge in (0, 1))
    return range(total)[each * rank[0] :][:each][start:stop]


def parts_holding(
    span: range, files: Sequence[Input], counts: Sequence[int]
) -> tuple[list[Part], range]:
    """The files that a span of all the records touches, and that span within just those."""
    touched = [
        (file, end - count)
        for file, count, end in zip(files, counts, accumulate(counts), strict=True)
        if max(span.start, end - count) < min(span.stop, end)
    ]
    if not touched:
        return [], range(0)
    before = touched[0][1]
    return [Part(file) for file, _ in touched], range(span.start - before, span.stop - before)
