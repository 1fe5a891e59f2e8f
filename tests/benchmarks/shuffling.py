"""Globally shuffled batches: `python -m tests.benchmarks.shuffling [WORKLOAD...]`.

The same records are read from 40 shards in the page cache, in order and shuffled, and from 40
ArrayRecord files through Grain. Everything runs on one thread, so a time is the process's CPU time.
The contenders take turns, and each figure is the median of the rounds.
"""

import sys
import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

from tests.benchmarks.layouts import BATCH, COUNTS, FEATURES

WORKLOADS = ("tabular", "tokens", "embedding")
SHARDS = 40
ROUNDS = 5
GRAIN_BATCHES = 20  # Grain is slow, so it is timed on the start of its epoch.


def write_both(folder, workload):
    from array_record.python.array_record_module import ArrayRecordWriter

    import typedrecord as tr
    from tests.benchmarks.workloads import MODELS, values

    model, each = MODELS[workload], COUNTS[workload] // SHARDS
    with tr.ShardedWriter(folder / "ours" / "data", model, max_records=each, fsync=False) as writer:
        writer.write_many(model(**row) for row in values(workload))
    for shard in sorted((folder / "ours").glob("data-*")):
        # One record a group and no compression: its fastest form for random access.
        writer = ArrayRecordWriter(
            f"{folder / shard.name}.array_record", "group_size:1,uncompressed"
        )
        for payload in tr.Reader(shard, bytes):
            writer.write(payload)
        writer.close()


def parse_batch(workload, payloads):
    """Protobuf's parser, and one array for each feature of the whole batch."""
    import numpy as np

    from typedrecord._wire.protos.example_pb2 import Example

    records = [Example.FromString(payload).features.feature for payload in payloads]
    batch = {}
    for key, (kind, count) in FEATURES[workload].items():
        if kind == "byte":
            batch[key] = [record[key].bytes_list.value[0] for record in records]
            continue
        name, dtype = ("int64_list", np.int64) if kind == "int" else ("float_list", np.float32)
        lists = [getattr(record[key], name).value for record in records]
        rows = [row[0] for row in lists] if count == 1 else [np.asarray(row) for row in lists]
        batch[key] = np.array(rows, dtype)
    return batch


def grain_batches(folder, workload):
    import grain

    source = grain.sources.ArrayRecordDataSource(sorted(map(str, folder.glob("*.array_record"))))
    shuffled = grain.MapDataset.source(source).shuffle(seed=0)
    batches = shuffled.batch(BATCH, batch_fn=partial(parse_batch, workload))
    return batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def check_same_arrays(folder, workload, model):
    import numpy as np

    import typedrecord as tr

    ours = tr.Dataset(folder / "ours", model).batch(range(4))
    for key, column in parse_batch(workload, tr.Dataset(folder / "ours", bytes)[:4]).items():
        assert np.array_equal(np.asarray(column, ours[key].dtype), ours[key]), key


def microseconds(batches, limit=None):
    """For each record of the first `limit` batches."""
    start = time.process_time()
    count = sum(1 for _ in islice(batches, limit))
    return (time.process_time() - start) / (count * BATCH) * 1e6


def first_batch_from(dataset, start):
    dataset.set_epoch(0, start=start)
    return microseconds(dataset, 1)


def whole_epoch(dataset):
    dataset.set_epoch(0)
    return microseconds(dataset)


def measure_workload(folder, workload):
    from tests.benchmarks.workloads import MODELS
    from typedrecord.torch import RecordDataset

    write_both(folder, workload)
    check_same_arrays(folder, workload, MODELS[workload])
    ours = partial(RecordDataset, folder / "ours", MODELS[workload], batch_size=BATCH)
    shuffled, peer = ours(global_shuffle=True, seed=0), grain_batches(folder, workload)
    late = COUNTS[workload] * 9 // 10
    contenders = {
        ("shuffled batches", "typedrecord"): partial(whole_epoch, shuffled),
        ("shuffled batches", "typedrecord, in order"): partial(whole_epoch, ours()),
        ("shuffled batches", "Grain on ArrayRecord"): partial(microseconds, peer, GRAIN_BATCHES),
        ("first batch", "typedrecord"): partial(first_batch_from, shuffled, 0),
        ("first batch", "typedrecord, resumed at 90%"): partial(first_batch_from, shuffled, late),
    }
    rounds = [[run() for run in contenders.values()] for _ in range(ROUNDS + 1)][1:]
    table = {}
    for (row, name), times in zip(contenders, zip(*rounds, strict=True), strict=True):
        table.setdefault(f"{row}, {workload}", {})[name] = median(times)
    return table


def measure(workloads=WORKLOADS) -> dict[str, dict[str, float]]:
    """Row -> contender -> microseconds a record."""
    table = {}
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            table |= measure_workload(Path(folder), workload)
    return table


if __name__ == "__main__":
    for row, figures in measure(sys.argv[1:] or WORKLOADS).items():
        print(row)
        for name, figure in figures.items():
            print(f"  {name:30}{figure:8.2f} µs{figure / figures['typedrecord']:8.2f}x")
