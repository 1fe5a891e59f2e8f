"""Peak memory of a query over `arrow.scan`, on a file and on one ten times as long."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from pydantic import BaseModel

import typedrecord as tr
from tests.benchmarks.scaling import peak_megabytes

ROWS = 500_000
HEADER = ["query by", "records", "file MB", "µs a record", "peak MB"]
ENGINES = ("DuckDB", "Polars")


class Click(BaseModel):
    user: int
    page: str
    score: float | None
    features: list[int]


def write_files(folder):
    generator = np.random.default_rng(0)
    columns = {
        "user": generator.integers(0, 1000, ROWS),
        "page": [f"/page/{n}" for n in generator.integers(0, 10**6, ROWS)],
        "score": np.ma.masked_less(generator.random(ROWS), 0.2),
        "features": generator.integers(0, 10**6, (ROWS, 16)),
    }
    short, long = Path(folder, "short"), Path(folder, "long")
    with tr.Writer(short, Click, fsync=False) as writer:
        writer.write_batch(columns)
    with long.open("wb") as joined:
        for _ in range(10):
            with short.open("rb") as part:
                shutil.copyfileobj(part, joined)
    return short, long


def measure():
    command = [sys.executable, "-m", "tests.benchmarks.queries"]
    with tempfile.TemporaryDirectory() as folder:
        paths = write_files(folder)
        return [
            [engine, *subprocess.check_output([*command, engine, path], text=True).split()]
            for engine in ENGINES
            for path in paths
        ]


def query(engine, path):
    from typedrecord.arrow import scan

    clicks = scan(path, Click)
    start = time.perf_counter()
    if engine == "DuckDB":
        import duckdb

        sql = "select user, count(*), avg(score), max(len(page)) from clicks group by user"
        count = sum(row[1] for row in duckdb.sql(sql).fetchall())
    else:
        import polars as pl

        groups = pl.scan_arrow_c_stream(clicks).group_by("user")
        totals = groups.agg(pl.len(), pl.col("score").mean(), pl.col("page").str.len_chars().max())
        count = totals.collect(engine="streaming")["len"].sum()
    elapsed = time.perf_counter() - start
    megabytes = Path(path).stat().st_size / 2**20
    print(f"{count:,} {megabytes:.0f} {elapsed / count * 1e6:.2f} {peak_megabytes():.0f}")


if __name__ == "__main__":
    query(*sys.argv[1:])
