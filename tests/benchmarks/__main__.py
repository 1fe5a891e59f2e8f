"""Times typedrecord and its peers, each in its own process, and prints Markdown tables.

The contenders take turns, round after round, so that a slow moment falls on all of them. A time
is the median of the rounds, and so is a ratio.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from tests.benchmarks import (
    engines,
    episodes,
    events,
    loader,
    published,
    queries,
    remote,
    reporting,
    reshuffling,
    scaling,
    shuffling,
    verifying,
)
from tests.benchmarks.contenders import CONTENDERS
from tests.benchmarks.inputs import Inputs
from tests.benchmarks.jobs import JOBS, JSON_LINES, LIMIT, NO_KERNEL, OURS, PARQUET, RATIOS
from tests.benchmarks.layouts import COUNTS, FEATURES

BASELINE = f"{OURS}, baseline"
NO_FLOOR = ("photos", "wide")
# These need nothing beyond the test environment.
QUICK = (OURS, "TensorFlow", "pydantic alone", JSON_LINES, PARQUET)
# By default glibc hands a large batch's memory back to the system, and the next batch faults it in
# again: five sixths of tfx-bsl's time for images. We avoid that by ourselves, and peers get this.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


class Processes(ExitStack):
    """One process for each contender, started when it is first needed."""

    def __init__(self, tfx_python, baseline):
        super().__init__()
        self._tfx_python, self.baseline = tfx_python, baseline
        self._started = {}

    def ask(self, name, request):
        if name not in self._started:
            self._started[name] = self.enter_context(self._start(name))
        process = self._started[name]
        print(json.dumps(request), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline() or sys.exit(f"{name} failed"))

    def _start(self, name):
        python = self._tfx_python if name == "tfx-bsl" else sys.executable
        backend = "python" if name == NO_KERNEL else "native"
        # `-m` looks in the working folder first, so a baseline runs its own package.
        name, folder = (OURS, self.baseline) if name == BASELINE else (name, None)
        settings = {"TYPEDRECORD_BACKEND": backend, "TF_CPP_MIN_LOG_LEVEL": "3"}
        if not name.startswith(OURS):
            settings |= KEEP_FREED_MEMORY
        return subprocess.Popen(
            [python, "-m", "tests.benchmarks.contenders", name],
            cwd=folder,
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )


def measure(processes, job, inputs, chosen, rounds):
    """Contender -> microseconds a record in each round. Setting up runs one round to warm up."""
    inputs.prepare(JOBS[job].variant)
    request = [str(inputs.folder.resolve()), inputs.workload, inputs.divisor, job]
    names = [OURS, *(name for name in JOBS[job].others if name in chosen)]
    if processes.baseline and JSON_LINES not in JOBS[job].others:  # Other jobs cover those.
        names.append(BASELINE)
    times = {name: [] for name in names if processes.ask(name, request)}
    for _ in range(rounds):
        for name, found in times.items():
            found.append(processes.ask(name, None))
    return times


def speed_over(times, theirs, ours=OURS):
    return median(slow / fast for slow, fast in zip(times[theirs], times[ours], strict=True))


def times_faster(times):
    """How many times faster we are than the fastest peer, or None if there is no peer."""
    peers = (name for name in times if not name.startswith((OURS, PARQUET, LIMIT)))
    return min((speed_over(times, name) for name in peers), default=None)


def rounded(number):
    return f"{number:.0f}" if number >= 20 else f"{number:.1f}" if number >= 2 else f"{number:.2f}"


def print_table(header, rows):
    for cells in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(cells), "|")
    print(flush=True)


def print_job(job, by_workload):
    columns = by_workload.values()
    rows = [
        [name, *(rounded(median(times[name])) if name in times else "" for times in columns)]
        for name in [*CONTENDERS, BASELINE]
        if any(name in times for times in columns)
    ]
    if all(BASELINE in times for times in columns):
        gains = (speed_over(times, BASELINE) for times in columns)
        rows.append(["times faster than the baseline", *map(rounded, gains)])
    if any(ratios := list(map(times_faster, columns))):
        rows.append(["times faster", *(f"**{rounded(r)}x**" if r else "" for r in ratios)])
    print_table([f"**{job}**, µs a record", *by_workload], rows)


def print_ratios(title, workloads, ratios, by_job):
    def cell(ratio, workload):
        times = by_job.get(ratio.job, {}).get(workload, {})
        peers = times.keys() & ratio.theirs if ratio.ours in times else ()
        return rounded(min(speed_over(times, peer, ratio.ours) for peer in peers)) if peers else ""

    shown = [name for name in workloads if any(cell(ratio, name) for ratio in ratios.values())]
    rows = [[row, *(cell(ratio, name) for name in shown)] for row, ratio in ratios.items()]
    if shown:
        print_table([f"**{title}**", *shown], [row for row in rows if any(row[1:])])


def print_pairs(figures):
    rows = [
        [row, name, rounded(time), f"{rounded(time / times[OURS])}x"]
        for row, times in figures.items()
        for name, time in times.items()
    ]
    print_table(["task", "library", "µs an item", "against typedrecord"], rows)


def print_workloads(job, chosen, processes, arguments):
    """Returns the times for each workload, if the job is one of `JOBS`."""
    common = [one for one in chosen if one.workload in FEATURES]
    if job == "verify":
        print_table(verifying.HEADER, [verifying.measure(one, arguments.rounds) for one in common])
    elif job == "report":
        print_table(reporting.HEADER, [reporting.measure(one, arguments.rounds) for one in common])
    elif job == "memory":
        print_table(scaling.HEADER, [row for one in common for row in scaling.measure(one)])
    elif figures := {
        one.workload: measure(processes, job, one, arguments.against, arguments.rounds)
        for one in chosen
        if one.workload in JOBS[job].workloads
    }:
        print_job(job, figures)
        return figures
    return {}


# The jobs that make their own input. Each is given the number of rounds.
OTHER_JOBS = {
    "shuffling": lambda rounds: print_pairs(shuffling.measure()),
    "episodes": lambda rounds: print_table(episodes.HEADER, episodes.measure(rounds=rounds)),
    "published": lambda rounds: print_table(published.HEADER, published.measure(rounds)),
    "queries": lambda rounds: print_table(queries.HEADER, queries.measure()),
    "engines": lambda rounds: print_table(engines.HEADER, engines.measure(rounds)),
    "remote": lambda rounds: print_table(remote.HEADER, remote.measure(rounds)),
    "growth": lambda rounds: print_table(scaling.GROWTH_HEADER, scaling.growth(rounds)),
    "reshuffling": lambda rounds: print_table(reshuffling.HEADER, reshuffling.measure(rounds)),
    "loader": lambda rounds: print_pairs(loader.measure()),
    "events": lambda rounds: print_pairs(events.measure()),
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = [*JOBS, "verify", "report", "memory", *OTHER_JOBS]
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--workloads", nargs="+", choices=COUNTS, default=list(COUNTS))
    parser.add_argument("--against", nargs="*", choices=CONTENDERS, help="the other contenders")
    parser.add_argument("--rounds", type=int, help="5, or 3 with --quick")
    parser.add_argument(
        "--quick", action="store_true", help="a quarter of the records, and fewer peers"
    )
    parser.add_argument("--floors", action="store_true", help="only what the closing tables need")
    parser.add_argument("--folder", type=Path, help="keep the input files here, and reuse them")
    parser.add_argument("--tfx-python", help="a Python that has tfx-bsl, to include it")
    parser.add_argument("--baseline", help="another checkout, with its kernel built, to time too")
    arguments = parser.parse_args()
    if arguments.floors:
        needed = {ratio.job for rows in RATIOS.values() for ratio in rows.values()}
        arguments.jobs = [job for job in arguments.jobs if job in needed]
        arguments.workloads = [name for name in arguments.workloads if name not in NO_FLOOR]
    if arguments.against is None:
        # The backend without a kernel is slow, so it is timed only when it is asked for.
        left_out = {NO_KERNEL} if arguments.tfx_python else {NO_KERNEL, "tfx-bsl"}
        arguments.against = QUICK if arguments.quick else CONTENDERS.keys() - left_out
    arguments.rounds = arguments.rounds or (3 if arguments.quick else 5)
    return arguments


def main():
    arguments = parse_arguments()
    processes = Processes(arguments.tfx_python, arguments.baseline)
    with tempfile.TemporaryDirectory() as scratch, processes:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        chosen = [Inputs(folder, name, 4 if arguments.quick else 1) for name in arguments.workloads]
        by_job = {}
        for job in arguments.jobs:
            if job in OTHER_JOBS:
                OTHER_JOBS[job](arguments.rounds)
            else:
                by_job[job] = print_workloads(job, chosen, processes, arguments)
        for (title, workloads), ratios in RATIOS.items():
            print_ratios(title, workloads, ratios, by_job)


if __name__ == "__main__":
    main()
