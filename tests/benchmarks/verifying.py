"""`typedrecord verify --model` on a clean file, against reading its records in a loop."""

import contextlib
import io
import time
from statistics import median

import typedrecord as tr
from tests.benchmarks.workloads import MODELS
from typedrecord._cli.commands import command_line

HEADER = ["workload", "reading, µs a record", "verify, µs a record", "verify over reading"]


class Chosen:
    """Gives `--model` a name for each workload's model."""

    model = None


def _read(path):
    for _ in tr.Reader(path, Chosen.model):
        pass


def _verify(path):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        arguments = ["verify", path, "--model", f"{__name__}:Chosen.model"]
        command_line.main(arguments, standalone_mode=False)
    assert printed.getvalue().endswith("no faults\n")


def _microseconds(work, inputs):
    """Of processor time, in a process that has already started, for both."""
    start = time.process_time()
    work(inputs.path())
    return (time.process_time() - start) / inputs.count * 1e6


def measure(inputs, rounds):
    inputs.prepare("plain")
    Chosen.model = MODELS[inputs.workload]
    _, *pairs = [
        (_microseconds(_read, inputs), _microseconds(_verify, inputs)) for _ in range(rounds + 1)
    ]
    reading, verifying = map(median, zip(*pairs, strict=True))
    ratio = median(ours / base for base, ours in pairs)
    return [inputs.workload, f"{reading:.2f}", f"{verifying:.2f}", f"{ratio:.2f}"]
