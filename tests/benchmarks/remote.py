"""Opening and sampling shards on moto's S3, in another process, with each request delayed."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import typedrecord as tr

DELAY = 0.1
RECORDS_A_SHARD = 1000
RECORD_BYTES = 1000
HEADER = [f"S3 behind {DELAY * 1000:.0f} ms", "seconds"]


def measure(rounds):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    command = [sys.executable, "-m", "tests.benchmarks.remote"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as moto:
        endpoint, few, many = moto.stdout.readline().split()
        options = {"storage_options": {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint}}
        dataset = tr.Dataset(many, bytes, **options)  # This also makes the client, once a process.
        listed = [f"{many}/a-{n:05d}-of-00064" for n in range(64)]
        chance = random.Random(0)
        tasks = {
            "open 8 indexed shards": lambda: tr.Dataset(few, bytes, **options),
            "open 64 indexed shards": lambda: tr.Dataset(many, bytes, **options),
            "the same, by a glob": lambda: tr.Dataset(f"{many}/a-*", bytes, **options),
            "the same, by a list of URLs": lambda: tr.Dataset(listed, bytes, **options),
            "64 random records of those": lambda: dataset[chance.sample(range(len(dataset)), 64)],
        }
        return [[name, f"{median_seconds(task, rounds):.2f}"] for name, task in tasks.items()]


def median_seconds(task, rounds):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        task()
        times.append(time.perf_counter() - start)
    return median(times)


def upload_set(moto, shards):
    url = f"{moto.new_bucket()}/set"
    with tempfile.TemporaryDirectory() as folder:
        with tr.ShardedWriter(f"{folder}/a", bytes, max_records=RECORDS_A_SHARD) as writer:
            writer.write_many(os.urandom(RECORD_BYTES) for _ in range(shards * RECORDS_A_SHARD))
        tr.Dataset(folder, bytes).write_index()
        for path in sorted(Path(folder).iterdir(), key=lambda path: path.suffix == ".idx"):
            moto.files.put_file(path, f"{url}/{path.name}")
    return url


def serve():
    from tests.storage.servers import Moto

    with Moto().serving() as moto:
        urls = [upload_set(moto, shards) for shards in (8, 64)]
        moto.delay = DELAY
        print(moto.options["endpoint_url"], *urls, flush=True)
        sys.stdin.read()  # Until the benchmark has finished.


if __name__ == "__main__":
    serve()
