"""A pool of processes writes one set of shards, a part each, with one manifest."""

import tempfile
import uuid
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from pydantic import BaseModel

import typedrecord as tr

PARTS = 4
RECORDS_A_PART = 2500


class Square(BaseModel):
    number: int
    square: int


def write_part(pattern: Path, run: str, index: int) -> None:
    """If this fails, run it again: it replaces what it wrote before, and no other part."""
    numbers = range(index * RECORDS_A_PART, (index + 1) * RECORDS_A_PART)
    with tr.ShardedWriter(
        pattern, Square, max_records=1000, part=(index, PARTS), run=run
    ) as writer:
        writer.write_many(Square(number=number, square=number**2) for number in numbers)


def main(folder: Path) -> None:
    pattern = folder / "squares.tfrecord"
    run = uuid.uuid4().hex  # So that a part which an earlier run left cannot pass for one of ours.
    with ProcessPoolExecutor(max_workers=2) as pool:
        list(pool.map(partial(write_part, pattern, run), range(PARTS)))

    # Until here nothing is visible, and an older set of this name is untouched.
    tr.commit_parts(pattern, run=run)

    numbers = [record.number for record in tr.Reader(folder, Square)]
    assert numbers == list(range(PARTS * RECORDS_A_PART))
    shards = list(folder.glob("squares.tfrecord-*"))
    print(f"{PARTS} parts, {len(shards)} shards, {len(numbers):,} records in order")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
