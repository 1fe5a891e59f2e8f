"""Reading an RLDS folder, against TensorFlow Datasets: `python -m tests.benchmarks.episodes`.

The episodes are like those of the Bridge robot data: 20 to 50 steps, each with a photo, a state, an
action and an instruction. Both libraries give every value of every step to Python as NumPy data.
Each pass runs in a new process, in turns, and a figure is the median of the rounds. Give the path
of a TFDS folder with a "train" split of episodes to time that one.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

EPISODES = 100
SIDE = 128
ROUNDS = 3
SECONDS = 2  # A way of reading is repeated until it has taken so long.
OURS = "typedrecord"
HEADER = ["RLDS", "library", "by the clock", "by CPU time", "against typedrecord, by the clock"]


def write_folder(folder):
    from typing import Annotated

    import numpy as np
    from pydantic import BaseModel

    import typedrecord as tr
    from typedrecord import tfds

    vector = Annotated[tr.Array[np.float32], tr.Shape(7)]

    class Observation(BaseModel):
        image: Annotated[tr.Array[np.uint8], tr.Shape(SIDE, SIDE, 3), tr.Image("jpeg")]
        state: vector

    class Step(BaseModel):
        observation: Observation
        action: vector
        instruction: str
        reward: tr.Float32
        discount: tr.Float32
        is_first: bool
        is_last: bool
        is_terminal: bool

    class Episode(BaseModel):
        episode_id: int
        steps: list[Step]

    random = np.random.default_rng(0)

    def step(index, count):
        # Patches of colour with some grain compress about as a photo does.
        patches = random.integers(0, 240, (8, 8, 3)).repeat(SIDE // 8, 0).repeat(SIDE // 8, 1)
        image = patches + random.integers(0, 8, (SIDE, SIDE, 1))
        is_last = index == count - 1
        return Step(
            observation=Observation(image=image, state=random.random(7)),
            action=random.random(7),
            instruction="put the spoon on the towel",
            reward=float(is_last),
            discount=1.0,
            is_first=index == 0,
            is_last=is_last,
            is_terminal=is_last,
        )

    with tfds.SplitWriter(folder, "train", Episode, max_records=EPISODES // 4) as writer:
        for number, count in enumerate(random.integers(20, 51, EPISODES).tolist()):
            steps = [step(index, count) for index in range(count)]
            writer.write(Episode(episode_id=number, steps=steps))


def our_ways(folder, decodes):
    import typedrecord as tr
    from typedrecord import tfds

    source, schema = tfds.split(folder, "train"), tfds.schema(folder, decode_images=decodes)

    def way(threads):
        reader = tr.Reader(source, schema, threads=threads)
        return lambda: (len(episode.steps) for episode in reader)

    def stacked():
        """Each episode's steps as arrays, with no object for a step."""
        return (len(batch["steps.is_last"][0]) for batch in tr.Reader(source, schema).batches(1))

    return {OURS: way(1), f"{OURS}, 2 threads": way(2), f"{OURS}, batches of one": stacked}


def their_ways(folder, decodes):
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    builder = tfds.builder_from_directory(folder)

    def skipping(feature):
        if isinstance(feature, tfds.features.Sequence):
            return skipping(feature.feature)
        if isinstance(feature, tfds.features.FeaturesDict):
            return {name: found for name, child in feature.items() if (found := skipping(child))}
        return tfds.decode.SkipDecoding() if isinstance(feature, tfds.features.Image) else None

    decoders = None if decodes else skipping(builder.info.features)
    config = tfds.ReadConfig(try_autocache=False)  # Or later passes would read from memory.
    episodes = builder.as_dataset("train", decoders=decoders, read_config=config)

    def nested():
        return (sum(1 for _ in episode["steps"]) for episode in tfds.as_numpy(episodes))

    def stacked():
        """The quickest way that we found: the graph joins each episode's steps into arrays."""
        if not joined:
            joined.append(episodes.map(join, num_parallel_calls=-1).prefetch(-1))
        return (len(episode["steps"]["is_last"]) for episode in joined[0].as_numpy_iterator())

    def join(episode):
        steps = episode["steps"]
        return episode | {"steps": steps.batch(steps.cardinality()).get_single_element()}

    joined = []
    return {"TFDS": nested, "TFDS, steps stacked in the graph": stacked}


def run(library, folder):
    """Prints a line once the first episode has come, and then each way's seconds an episode."""
    ways_of = our_ways if library == OURS else their_ways
    next(next(iter(ways_of(folder, True).values()))())
    print(time.process_time(), flush=True)
    figures = {}
    for task, decodes in [("images decoded", True), ("images left encoded", False)]:
        for name, way in ways_of(folder, decodes).items():
            next(way())
            count, start, cpu_start = 0, time.perf_counter(), time.process_time()
            while (elapsed := time.perf_counter() - start) < SECONDS:
                count += len(steps := list(way()))
            times = [elapsed / count, (time.process_time() - cpu_start) / count]
            figures[f"{task}|{name}"] = [*times, sum(steps)]
    print(json.dumps(figures))


def one_round(library, folder):
    command = [sys.executable, "-m", "tests.benchmarks.episodes", folder, library]
    environment = os.environ | {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        cpu = float(process.stdout.readline() or sys.exit(f"{library} failed"))
        cold = [time.perf_counter() - start, cpu]
        figures = json.loads(process.stdout.readline())
    return {f"cold start|{library}": cold} | figures


def measure(folder=None, rounds=ROUNDS):
    with tempfile.TemporaryDirectory() as scratch:
        if folder is None:
            write_folder(folder := str(Path(scratch, "episodes", "1.0.0")))
        found = [one_round(OURS, folder) | one_round("TFDS", folder) for _ in range(rounds)]
    assert len({times[2] for times in found[0].values() if times[2:]}) == 1, "the steps differ"
    rows = []
    for key in sorted(found[0], key=lambda key: (key.split("|")[0], OURS not in key)):
        task, library = key.split("|")
        clock, cpu = (median(figures[key][which] for figures in found) for which in (0, 1))
        ratio = median(figures[key][0] / figures[f"{task}|{OURS}"][0] for figures in found)
        shown = "{:.2f} s".format if task == "cold start" else lambda s: f"{1 / s:.0f} episodes/s"
        rows.append([task, library, shown(clock), shown(cpu), f"{ratio:.2f}x the time"])
    return rows


if __name__ == "__main__":
    if len(sys.argv) > 2:
        run(sys.argv[2], sys.argv[1])
    else:
        for cells in [HEADER, *measure(*sys.argv[1:])]:
            print(" | ".join(cells))
