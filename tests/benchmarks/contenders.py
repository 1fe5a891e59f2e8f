"""How each library does a job: `python -m tests.benchmarks.contenders NAME` serves the driver.

A method of a contender gets ready, untimed, and returns the function to time, or None if the
library cannot do that job. The function returns the number of records that it handled.
Imports are inside the methods, since some of these libraries cannot share a process.
"""

import gc
import json
import os
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from tests.benchmarks.inputs import Inputs
from tests.benchmarks.jobs import (
    JOBS,
    JSON_LINES,
    LIMIT,
    NO_COMPANIONS,
    NO_ISAL,
    NO_KERNEL,
    ONE_THREAD,
    OURS,
    PARQUET,
)
from tests.benchmarks.layouts import CONSTRAINED, FEATURES, OPTIONAL, STEPS, batch_size


def count(items):
    return sum(1 for _ in items)


class Contender:
    def __init__(self, inputs, job):
        self.inputs, self.workload, self.job = inputs, inputs.workload, job
        self.path, self.out = inputs.path(job.variant), inputs.path(f"out-{os.getpid()}")
        self.size = batch_size(self.workload)
        self.keys = job.keys and list(job.keys)
        self.steps = STEPS if self.workload == "sequence" else ()
        declared = FEATURES.get(self.workload, {})
        self.features = {key: declared[key] for key in self.keys or declared}


class Typedrecord(Contender):
    def __init__(self, inputs, job, threads=2, backend="native", isal=True):
        if not isal:
            sys.modules["isal"] = None
        import typedrecord as tr
        from tests.benchmarks import workloads

        assert tr.backend() == backend
        super().__init__(inputs, job)
        model = workloads.model_of(self.workload, validator=job.validator)
        self.model = workloads.TwoFields if self.keys else model
        self.values = partial(workloads.values, self.workload, inputs.written)
        self.reader = partial(tr.Reader, self.path)
        self.writer = partial(tr.Writer, self.out, self.model, fsync=False)
        self.threads = threads

    def batches(self):
        reader = partial(self.reader, self.model, threads=self.threads)
        return lambda: sum(batch.size for batch in reader().batches(self.size))

    def records(self):
        return lambda: count(self.reader(self.model))

    def dicts(self):
        return lambda: count(self.reader(dict))

    def checksum_only(self):
        return lambda: sum(map(len, self.reader(bytes)._plan.events()))

    def writing(self):
        model, rows = self.model, self.values()

        def run():
            with self.writer() as writer:
                for row in rows:
                    writer.write(model(**row))
            return len(rows)

        return run

    def write(self):
        return self._write_each("write", [self.model(**row) for row in self.values()])

    def write_batch(self):
        return self._write_each("write_batch", self._first_batches())

    def write_arrow(self):
        import pyarrow as pa

        from typedrecord.arrow import to_table

        self._write_each("write_batch", self._first_batches())()
        table = to_table(self.out, self.model).combine_chunks()
        parts = [pa.Table.from_batches([part]) for part in table.to_batches(self.size)]
        return self._write_each("write_batch", parts)

    def _first_batches(self):
        batches = self.reader(self.model).batches(self.size)
        return [next(batches) for _ in range(-(-self.inputs.written // self.size))]

    def _write_each(self, method, items):
        def run():
            with self.writer() as writer:
                write = getattr(writer, method)
                for item in items:
                    write(item)
                return writer._output.records

        return run


def without_companions(inputs, job):
    """The model of "doubles" on floats that float32 holds. None for any other workload."""
    if inputs.workload != "doubles":
        return None
    singles = replace(inputs, workload="tabular")
    singles.prepare(job.variant)
    return Typedrecord(singles, job)


class Limit(Typedrecord):
    """Reads and checksums the file, and fills an array of each batch's size. It decodes nothing."""

    def batches(self):
        import numpy as np

        from typedrecord._batches.columns import bytes_in

        batches = self.reader(self.model).batches(self.size)
        sizes = [sum(map(bytes_in, batch._table.columns.values())) for batch in batches]
        scan = self.checksum_only()

        def run():
            for size in sizes:
                np.empty(size, np.uint8).fill(1)
            return scan()

        return run


class Parquet(Contender):
    """PyArrow on one thread, reading the same records as it writes them by default."""

    def batches(self):
        import pyarrow.parquet as pq

        from tests.benchmarks.workloads import model_of
        from typedrecord.arrow import to_table

        if self.workload not in CONSTRAINED:
            return None
        if not os.path.exists(path := self.inputs.path("parquet")):
            pq.write_table(to_table(self.path, model_of(self.workload)), path)

        def run():
            with pq.ParquetFile(path) as file:
                return sum(map(len, file.iter_batches(self.size, use_threads=False)))

        return run


class JsonLines(Contender):
    def __init__(self, inputs, job):
        from tests.benchmarks import workloads

        super().__init__(inputs, job)
        self.model = workloads.model_of(self.workload, plain=True, validator=job.validator)
        self.values = partial(workloads.values, self.workload)

    def write(self):
        records = [self.model(**row) for row in self.values(self.inputs.written)]
        return partial(self._write, records, self.out)

    def records(self):
        path = Path(self.inputs.path("jsonl"))
        if not path.exists():
            self._write([self.model(**row) for row in self.values(self.inputs.count)], path)

        def run():
            with open(path, "rb") as lines:
                return count(map(self.model.model_validate_json, lines))

        return run

    def _write(self, records, path):
        with open(path, "w", encoding="utf-8") as lines:
            for record in records:
                lines.write(record.model_dump_json() + "\n")
        return len(records)


class PydanticAlone(Contender):
    def records(self):
        from tests.benchmarks.workloads import model_of, values

        validate = model_of(self.workload, plain=True).__pydantic_validator__.validate_python
        rows = values(self.workload, self.inputs.written)
        return lambda: count(map(validate, rows))


class TensorFlow(Contender):
    def batches(self):
        import tensorflow as tf

        dtypes = {"int": tf.int64, "float": tf.float32, "byte": tf.string}

        def declared(key, kind, size):
            if size is None:
                return tf.io.RaggedFeature(dtypes[kind])
            default = 0 if key in OPTIONAL else None
            return tf.io.FixedLenFeature([size] if size > 1 else [], dtypes[kind], default)

        spec = {key: declared(key, *layout) for key, layout in self.features.items()}
        steps = {key: tf.io.FixedLenSequenceFeature([], tf.int64) for key in self.steps}

        def parse(payloads):
            if steps:
                return tf.size(payloads), tf.io.parse_sequence_example(payloads, spec, steps)
            return tf.size(payloads), tf.io.parse_example(payloads, spec)

        def decode(payload):
            record = tf.io.parse_single_example(payload, spec)
            return record["label"], tf.io.decode_jpeg(record["photo"], channels=3)

        dataset = tf.data.TFRecordDataset(self.path, "GZIP" if self.job.variant == "gzip" else "")
        if self.workload == "photos":
            dataset = dataset.map(decode, tf.data.AUTOTUNE).batch(self.size)
            dataset = dataset.map(lambda labels, photos: (tf.size(labels), (labels, photos)))
        else:
            dataset = dataset.batch(self.size).map(parse, tf.data.AUTOTUNE)
        dataset = dataset.prefetch(tf.data.AUTOTUNE)
        return lambda: sum(int(size) for size, _ in dataset)

    def writing(self):
        import tensorflow as tf

        train, rows = tf.train, self.inputs.ready_lists()
        feature_of = {
            "int": lambda values: train.Feature(int64_list=train.Int64List(value=values)),
            "float": lambda values: train.Feature(float_list=train.FloatList(value=values)),
            "byte": lambda values: train.Feature(bytes_list=train.BytesList(value=values)),
        }
        makers = [(key, feature_of[kind]) for key, (kind, _) in self.features.items()]

        def message(row):
            features = {key: make(row[key]) for key, make in makers if key in row}
            if not self.steps:
                return train.Example(features=train.Features(feature=features))
            lists = {
                key: train.FeatureList(feature=[feature_of["int"]([step]) for step in row[key]])
                for key in self.steps
            }
            return train.SequenceExample(
                context=train.Features(feature=features),
                feature_lists=train.FeatureLists(feature_list=lists),
            )

        def run():
            with tf.io.TFRecordWriter(self.out) as writer:
                for row in rows:
                    writer.write(message(row).SerializeToString())
            return len(rows)

        return run

    write = write_batch = write_arrow = writing


class TfxBsl(Contender):
    def batches(self):
        from tensorflow_metadata.proto.v0 import schema_pb2
        from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder
        from tfx_bsl.coders.sequence_example_coder import SequenceExamplesToRecordBatchDecoder

        if self.workload == "photos":
            return None
        types = {"int": schema_pb2.INT, "float": schema_pb2.FLOAT, "byte": schema_pb2.BYTES}
        schema = schema_pb2.Schema()
        for key, (kind, _) in self.features.items():
            schema.feature.add(name=key, type=types[kind])
        if self.steps:
            lists = schema.feature.add(name="steps", type=schema_pb2.STRUCT).struct_domain
            for key in self.steps:
                lists.feature.add(name=key, type=schema_pb2.INT)
            decoder = SequenceExamplesToRecordBatchDecoder("steps", schema.SerializeToString())
        else:
            decoder = ExamplesToRecordBatchDecoder(schema.SerializeToString())
        payloads = list(self.inputs.payloads(self.job.variant))
        parts = [payloads[at : at + self.size] for at in range(0, len(payloads), self.size)]
        return lambda: sum(decoder.DecodeBatch(part).num_rows for part in parts)


class Rustfrecord(Contender):
    def records(self):
        from rustfrecord import Reader

        return None if self.steps else lambda: count(Reader(self.path, False, self.keys))


class TfrecordLite(Contender):
    def records(self):
        from tfrecord_lite import tf_record_iterator

        return None if self.steps else lambda: count(tf_record_iterator(self.path, self.keys or []))


class Tfrecord(Contender):
    def records(self):
        from tfrecord.reader import tfrecord_loader

        keys, steps = (["length"], list(STEPS)) if self.steps else (self.keys, None)
        records = partial(tfrecord_loader, self.path, None, keys, sequence_description=steps)
        # It is slow, so it reads only the start of the file.
        return lambda: count(islice(records(), self.inputs.written))

    def writing(self):
        from tfrecord import TFRecordWriter

        rows = self.inputs.ready_lists()

        def run():
            writer = TFRecordWriter(self.out)
            for row in rows:
                context = {key: (row[key], kind) for key, (kind, _) in self.features.items()}
                writer.write(context, {key: (row[key], "int") for key in self.steps} or None)
            writer.close()
            return len(rows)

        return run


CONTENDERS = {
    OURS: Typedrecord,
    ONE_THREAD: partial(Typedrecord, threads=1),
    NO_KERNEL: partial(Typedrecord, threads=1, backend="python"),
    NO_ISAL: partial(Typedrecord, isal=False),
    NO_COMPANIONS: without_companions,
    LIMIT: Limit,
    PARQUET: Parquet,
    JSON_LINES: JsonLines,
    "pydantic alone": PydanticAlone,
    "TensorFlow": TensorFlow,
    "tfx-bsl": TfxBsl,
    "rustfrecord": Rustfrecord,
    "tfrecord-lite": TfrecordLite,
    "tfrecord": Tfrecord,
}


def serve(name):
    """Answer lines of JSON. A list sets up a job, and null asks for the time of one round."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Whatever a library prints must not be taken for an answer.
    contender = run = None
    for request in map(json.loads, sys.stdin):
        if request is not None:
            folder, workload, divisor, job = request
            contender = run = None
            gc.unfreeze()
            contender = CONTENDERS[name](Inputs(Path(folder), workload, divisor), JOBS[job])
            run = contender and getattr(contender, JOBS[job].action)()
            gc.collect()
            gc.freeze()  # Or collections would walk the benchmark's own inputs.
        print(json.dumps(run and _microseconds(run, contender)), file=answers)


def _microseconds(run, contender):
    start = time.perf_counter()
    handled = run()
    elapsed = time.perf_counter() - start
    inputs = contender.inputs
    assert handled == inputs.count or 0 <= handled - inputs.written < contender.size, handled
    Path(contender.out).unlink(missing_ok=True)
    return elapsed / handled * 1e6


if __name__ == "__main__":
    serve(sys.argv[1])
