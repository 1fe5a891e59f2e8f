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
FEW_RECORDS = 20_000  # For Ray's own TFRecord code, which would take minutes over them all.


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

        def write_theirs():
            shutil.rmtree(folder / "theirs", ignore_errors=True)
            few_rows.write_tfrecords(str(folder / "theirs"))

        many, few = (
            write_clicks(folder / "many", RECORDS),
            write_clicks(folder / "few", FEW_RECORDS),
        )
        rows, few_rows = (read_records(files, Click).materialize() for files in (many, few))
        yield {
            ("read", OURS, RECORDS): lambda: read_records(many, Click).materialize(),
            ("read", OURS, FEW_RECORDS): lambda: read_records(few, Click).materialize(),
            ("read", "read_tfrecords", FEW_RECORDS): lambda: ray.data.read_tfrecords(
                few
            ).materialize(),
            ("write", OURS, RECORDS): lambda: write_records(rows, folder / "ours/s", Click),
            ("write", OURS, FEW_RECORDS): lambda: write_records(few_rows, folder / "ours/s", Click),
            ("write", "write_tfrecords", FEW_RECORDS): write_theirs,
        }


def on_spark(folder):
    with offline.spark() as spark:
        from typedrecord.spark import read_records

        def consume(frame):
            frame.write.format("noop").mode("overwrite").save()

        files, parquet = write_clicks(folder / "many", RECORDS), str(folder / "parquet")
        read_records(spark, files, Click).write.parquet(parquet)
        yield {
            ("read", OURS, RECORDS): lambda: consume(read_records(spark, files, Click)),
            ("read", "Parquet", RECORDS): lambda: consume(spark.read.parquet(parquet)),
        }


ENGINES = {"Ray": on_ray, "Spark": on_spark}


def time_jobs(engine, rounds, folder):
    for jobs in ENGINES[engine](folder):
        times = {key: [] for key in jobs}
        for _ in range(1 + rounds):
            for key, job in jobs.items():
                start = time.perf_counter()
                job()
                times[key].append(time.perf_counter() - start)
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
