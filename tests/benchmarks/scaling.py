"""Time and peak memory for a workload's file, and for one several times longer."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

TIMES_LONGER = 4
WAYS = ("records", "batches", "batches, 2 threads")


def measure(inputs):
    """For each way to read, the records, microseconds a record and peak MB of both files."""
    short, long = inputs.path(), inputs.path("longer")
    with open(long, "wb") as joined:
        for _ in range(TIMES_LONGER):
            with open(short, "rb") as part:
                shutil.copyfileobj(part, joined)
    command = [sys.executable, "-m", "tests.benchmarks.scaling", inputs.workload]
    try:
        return [
            [
                inputs.workload,
                way,
                *subprocess.check_output([*command, way, path], text=True).split(),
            ]
            for way in WAYS
            for path in (short, long)
        ]
    finally:
        Path(long).unlink()


def main(workload, way, path):
    import typedrecord as tr
    from tests.benchmarks.layouts import batch_size
    from tests.benchmarks.workloads import MODELS

    reader = tr.Reader(path, MODELS[workload], threads=2 if "threads" in way else 1)
    start = time.perf_counter()
    if way == "records":
        count = sum(1 for _ in reader)
    else:
        count = sum(batch.size for batch in reader.batches(batch_size(workload)))
    elapsed = time.perf_counter() - start
    # Not getrusage, whose peak carries over from the parent process.
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(f"{count:,} {elapsed / count * 1e6:.2f} {int(kilobytes) / 1024:.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
