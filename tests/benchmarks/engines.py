"""Reading and writing on Spark and Ray, against their own readers and writers.

Each engine runs in a process of its own, with no network. Every job runs once to warm up.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from pydantic import BaseModel

import typedrecord as tr
from tests.engines import offline

HEADER = ["engine", "job", "by", "records", "µs a record", "against typedrecord"]
OURS = "typedrecord"
RECORDS = 1_000_000
# For Ray's own TFRecord code, which would take minutes over them all.
FEW_READ, FEW_WRITTEN = 20_000, 100_000


class Click(BaseModel):
    user: int
    page: str
    score: tr.Float32
    features: list[int]


def write_clicks(folder, count):
    generator = np.random.default_rng(0)
    columns = {
        "user": generator.integers(0, 1000, count),
        "page": [f"/page/{n}" for n in generator.integers(0, 10**6, count)],
        "score": generator.random(count, np.float32),
        "features": generator.integers(0, 10**6, (count, 16)),
    }
    with tr.ShardedWriter(folder / "clicks", Click, max_records=count // 4, fsync=False) as writer:
        writer.write_batch(columns)
    return sorted(map(str, folder.glob("clicks-*")))


def on_ray(folder):
    with offline.ray() as ray:
        from typedrecord.ray import read_records, write_records

        def write_theirs(rows):
            shutil.rmtree(folder / "theirs", ignore_errors=True)
            rows.write_tfrecords(str(folder / "theirs"))

        files = {n: write_clicks(folder / str(n), n) for n in (RECORDS, FEW_READ, FEW_WRITTEN)}
        rows = {n: read_records(files[n], Click).materialize() for n in (RECORDS, FEW_WRITTEN)}
        yield {
            ("read", OURS, (FEW_READ, RECORDS)): lambda n: read_records(
                files[n], Click
            ).materialize(),
            ("read", "read_tfrecords", (FEW_READ,)): lambda n: ray.data.read_tfrecords(
                files[n]
            ).materialize(),
            ("write", OURS, (FEW_WRITTEN, RECORDS)): lambda n: write_records(
                rows[n], folder / "ours/s", Click
            ),
            ("write", "write_tfrecords", (FEW_WRITTEN,)): lambda n: write_theirs(rows[n]),
        }


def on_spark(folder):
    with offline.spark() as spark:
        from typedrecord.spark import read_records

        def consume(frame):
            frame.write.format("noop").mode("overwrite").save()

        files, parquet = write_clicks(folder / "many", RECORDS), str(folder / "parquet")
        read_records(spark, files, Click).write.parquet(parquet)
        yield {
            ("read", OURS, (RECORDS,)): lambda n: consume(read_records(spark, files, Click)),
            ("read", "Parquet", (RECORDS,)): lambda n: consume(spark.read.parquet(parquet)),
        }


ENGINES = {"Ray": on_ray, "Spark": on_spark}


def time_jobs(engine, rounds, folder):
    for jobs in ENGINES[engine](folder):
        times = {}
        for _ in range(1 + rounds):
            for (job, by, counts), run in jobs.items():
                for count in counts:
                    start = time.perf_counter()
                    run(count)
                    times.setdefault((job, by, count), []).append(time.perf_counter() - start)
    figures = [(*key, median(found[1:])) for key, found in times.items()]
    (folder / "figures").write_text(json.dumps(figures))


def measure(rounds):
    """A ratio is between equal numbers of records."""
    rows = []
    for engine in ENGINES:
        with tempfile.TemporaryDirectory() as folder:
            command = offline.command("-m", "tests.benchmarks.engines", engine, str(rounds), folder)
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stdout + done.stderr)
            figures = json.loads(Path(folder, "figures").read_text())
        ours = {(job, count): seconds for job, by, count, seconds in figures if by == OURS}
        for job, by, count, seconds in figures:
            each, ratio = seconds / count * 1e6, seconds / ours[job, count]
            rows.append([engine, job, by, f"{count:,}", f"{each:.2f}", f"{ratio:.2f}x"])
    return rows


if __name__ == "__main__":
    time_jobs(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
