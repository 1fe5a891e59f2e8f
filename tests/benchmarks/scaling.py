"""Time and peak memory for a longer file, and time for ten times the damage or the files."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

TIMES_LONGER = 4
WAYS = ("records", "batches", "batches, 2 threads")
HEADER = ["workload", "reading", "records", "µs a record", "peak MB"]


def measure(inputs):
    """For each way to read, the records, microseconds a record and peak MB of both files."""
    inputs.prepare("plain")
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


GROWTH_HEADER = ["ten times the", "seconds", "then", "ratio"]


def growth(rounds):
    """Processor time for each case at its size, and at ten times that. Linear work gives 10."""
    rows = []
    for name, (prepare, size) in GROWTH.items():
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            tasks = prepare(Path(small), size), prepare(Path(large), 10 * size)
            times = [[processor_seconds(task) for task in tasks] for _ in range(rounds)]
        before, after = map(min, zip(*times, strict=True))
        rows.append([name, f"{before:.3f}", f"{after:.3f}", f"{after / before:.1f}"])
    return rows


def processor_seconds(task):
    start = time.process_time()
    task()
    return time.process_time() - start


def reading(source, **options):
    import typedrecord as tr

    return lambda: sum(1 for _ in tr.Reader(source, bytes, **options))


def false_headers(folder, count):
    from tests.wire.samples import header

    # Each claims half of the file.
    (folder / "a").write_bytes(b"\xff" * 13 + (header(count * 13 // 2) + b"x") * count)
    return reading(folder, on_corrupt=lambda error: None)


def damaged_payloads(folder, count):
    from tests.wire.samples import flipped, framed

    (folder / "a").write_bytes((flipped(framed([b"bad"]), 13) + framed([b"good"])) * count)
    return reading(folder, on_corrupt=lambda error: None)


def write_shards(pattern, count):
    import typedrecord as tr

    with tr.ShardedWriter(pattern, bytes, max_records=1, fsync=False) as writer:
        writer.write_many([b"a"] * count)


def shards_written(folder, count):
    write_shards(folder / "a", count)
    return partial(write_shards, folder / "a", count)


def shards_in_a_folder(folder, count):
    write_shards(folder / "a", count)
    return reading(folder)


def shards_in_a_list(folder, count):
    write_shards(folder / "a", count)
    return reading(sorted(folder.glob("a-*")))


def shards_indexed(folder, count):
    import typedrecord as tr

    write_shards(folder / "a", count)
    return lambda: tr.Dataset(folder, bytes)[:]


def many_sets(folder, count, *, by_glob=False):
    write_shards(folder / "model" / "NAME", 1)
    for path in (folder / "model").iterdir():
        for name in (f"set{number}" for number in range(count)):
            contents = path.read_bytes().replace(b"NAME", name.encode())
            (folder / path.name.replace("NAME", name)).write_bytes(contents)
    return reading(
        [folder / f"set{number}-*" for number in range(count)] if by_glob else folder / "*"
    )


def wide_batch(folder, count):
    from pydantic import create_model

    import typedrecord as tr

    model = create_model("Wide", **{f"f{n}": (int | None, None) for n in range(count)})
    columns = {name: [1, None] for name in model.model_fields}

    def write():
        with tr.Writer(folder / "a", model, fsync=False) as writer:
            for _ in range(5):
                writer.write_batch(columns)

    write()
    return write


def long_keys(folder, count):
    import typedrecord as tr

    with tr.Writer(folder / "a", dict, fsync=False) as writer:
        writer.write({f"{'a long question, ' * 5}{number}": 1 for number in range(count)})
    return partial(tr.infer, folder / "a")


def one_hot_keys(folder, count):
    import typedrecord as tr

    with tr.Writer(folder / "a", dict, fsync=False) as writer:
        writer.write_many({f"k{number}": 1} for number in range(count))
    return partial(tr.infer, folder / "a")


# What grows: a function of a folder and a size that returns the task, and the smaller size.
def wide_table(folder, count):
    from typedrecord._cli.commands import command_line

    (folder / "a.csv").write_text(",".join(f"c{n}" for n in range(count)) + "\n" + "1," * count)
    arguments = ["convert", str(folder / "a.csv"), str(folder / "out"), "--overwrite"]
    return partial(command_line.main, arguments, standalone_mode=False)


GROWTH = {
    "false headers skipped": (false_headers, 5000),
    "damaged payloads skipped": (damaged_payloads, 2000),
    "shards written over as many": (shards_written, 200),
    "shards read from a folder": (shards_in_a_folder, 300),
    "shards read from a list": (shards_in_a_list, 300),
    "shards in a Dataset": (shards_indexed, 300),
    "fields in a write_batch call": (wide_batch, 200),
    "sets in one folder": (many_sets, 200),
    "globs in one folder": (partial(many_sets, by_glob=True), 100),
    "one-hot keys, inferred": (one_hot_keys, 1000),
    "columns of a table": (wide_table, 1000),
    "long keys, inferred": (long_keys, 1000),
}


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
    print(f"{count:,} {elapsed / count * 1e6:.2f} {peak_megabytes():.0f}")


def peak_megabytes():
    """Not from getrusage, whose peak carries over from the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


if __name__ == "__main__":
    main(*sys.argv[1:])
