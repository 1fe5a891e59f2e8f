"""Filter, deduplicate and split a set by a stable hash: as a plain loop, and the same in DuckDB."""

import hashlib
from contextlib import ExitStack

import duckdb
from pydantic import BaseModel

import typedrecord as tr
from typedrecord import arrow

SPLITS = {"train": range(80), "validation": range(80, 90), "test": range(90, 100)}


class Review(BaseModel):
    id: int
    author: str
    text: str


def split_in_a_loop(source: str, folder: str) -> None:
    """An author's reviews stay together, and in the same split as the set grows."""
    seen: set[bytes] = set()
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(tr.ShardedWriter(f"{folder}/{name}.tfrecord", Review))
            for name in SPLITS
        }
        for review in tr.Reader(source, Review):
            digest = hashlib.sha256(review.text.encode()).digest()
            if len(review.text) < 5 or digest in seen:
                continue
            seen.add(digest)
            # Not `hash`, which differs from one process to the next.
            bucket = int(hashlib.sha256(review.author.encode()).hexdigest()[:8], 16) % 100
            writers[next(name for name in SPLITS if bucket in SPLITS[name])].write(review)


def split_in_duckdb(source: str, folder: str) -> None:
    """Of equal texts it keeps the lowest id, and its work can spill to disk."""
    with duckdb.connect() as database:
        database.register("reviews", arrow.scan(source, Review))
        database.execute("""
            create table kept as
            select *, ('0x' || sha256(author)[:8])::bigint % 100 as bucket from reviews
            where length(text) >= 5
            qualify row_number() over (partition by text order by id) = 1
        """)
        for name, buckets in SPLITS.items():
            query = "select * exclude bucket from kept where bucket >= ? and bucket < ? order by id"
            rows = database.sql(query, params=[buckets.start, buckets.stop])
            with tr.ShardedWriter(f"{folder}/{name}.tfrecord", Review) as writer:
                for batch in rows.to_arrow_reader(10_000):
                    writer.write_batch(batch)


if __name__ == "__main__":
    with tr.ShardedWriter("reviews/all.tfrecord", Review) as writer:
        for n in range(1200):  # Every tenth is too short, and the last 200 are repeats.
            text = f"review {n % 1000}" if n % 10 else "ok"
            writer.write(Review(id=n, author=f"author {n % 300}", text=text))

    split_in_a_loop("reviews", "loop")
    split_in_duckdb("reviews", "sql")
    for name in SPLITS:
        loop, sql = (list(tr.Reader(f"{way}/{name}.tfrecord", Review)) for way in ("loop", "sql"))
        print(f"{name}: {len(loop)} records, the same both ways: {loop == sql}")
