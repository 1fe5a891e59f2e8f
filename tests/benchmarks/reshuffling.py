"""Time and peak memory of `ShardedWriter(shuffle=)`, for a set and for one ten times its size.

Both sets are too large for the shuffle's memory. Each is written in a process of its own.
"""

import subprocess
import sys
import tempfile
import time
from itertools import repeat
from pathlib import Path

HEADER = ["bytes a record", "records", "seconds", "then", "ratio", "peak MB", "then", "unshuffled"]
COUNTS = {8: 1_000_000, 1000: 150_000, 10_000_000: 15}


def measure(rounds):
    """Processor time, the least of the rounds. The last column is for the larger set."""
    rows = []
    for size, count in COUNTS.items():
        cases = [(count, "shuffled"), (10 * count, "shuffled"), (10 * count, "plain")]
        results = [[_in_a_process(size, *case) for case in cases] for _ in range(rounds)]
        (small, low), (large, high), (plain, _) = map(min, zip(*results, strict=True))
        times = [f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"]
        rows.append(
            [f"{size:,}", f"{count:,}", *times, f"{low:.0f}", f"{high:.0f}", f"{plain:.2f}"]
        )
    return rows


def _in_a_process(*arguments):
    printed = subprocess.check_output([sys.executable, "-m", __name__, *map(str, arguments)])
    return [*map(float, printed.split())]


def main(size, count, order):
    import typedrecord as tr
    from tests.benchmarks.scaling import peak_megabytes

    seed = 0 if order == "shuffled" else None
    with tempfile.TemporaryDirectory() as folder:
        writer = tr.ShardedWriter(Path(folder, "a"), bytes, shuffle=seed, fsync=False)
        start = time.process_time()
        with writer:
            writer.write_many(repeat(b"x" * int(size), int(count)))
        print(time.process_time() - start, peak_megabytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
