"""A report with its page, against reading the batches, on a file and on ten times its records."""

import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import typedrecord as tr
from tests.benchmarks.layouts import batch_size
from tests.benchmarks.workloads import MODELS
from typedrecord.report import describe

HEADER = [
    *("workload", "batches, µs a record", "report over batches", "with no model"),
    *("report over batches, a tenth of the data", "peak MiB", "peak MiB, a tenth of the data"),
]


def _batches(paths, workload):
    for _ in tr.Reader(paths, MODELS[workload]).batches(batch_size(workload)):
        pass


def _report(paths, workload):
    describe(paths, MODELS[workload]).to_html()


def _report_with_no_model(paths, workload):
    describe(paths).to_html()


def _seconds(work, paths, workload):
    """Of processor time, in a process that has already started."""
    start = time.process_time()
    work(paths, workload)
    return time.process_time() - start


def _peak(paths, workload):
    command = [sys.executable, "-m", __name__, workload, *paths]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def measure(inputs, rounds):
    inputs.prepare("plain")
    workload, once, tenfold = inputs.workload, [inputs.path()], [inputs.path()] * 10
    jobs = [(_batches, tenfold), (_report, tenfold), (_report_with_no_model, tenfold)]
    jobs += [(_batches, once), (_report, once)]
    _report(once, workload)
    times = [[_seconds(work, paths, workload) for work, paths in jobs] for _ in range(rounds)]
    reading = median(row[0] for row in times) / (10 * inputs.count) * 1e6
    ratios = [median(row[a] / row[b] for row in times) for a, b in ((1, 0), (2, 0), (4, 3))]
    figures = (f"{figure:.2f}" for figure in (reading, *ratios))
    return [workload, *figures, _peak(tenfold, workload), _peak(once, workload)]


if __name__ == "__main__":
    _report(sys.argv[2:], sys.argv[1])
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(round(int(kilobytes) / 1024))
