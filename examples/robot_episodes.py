"""Robot episodes as RLDS: write a TensorFlow Datasets folder, then train on its steps in PyTorch.

TensorFlow is never imported, and `tfds.builder_from_directory` loads the folder all the same.
"""

import enum
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field
from torch.utils.data import DataLoader, IterableDataset

import typedrecord as tr
from typedrecord import tfds
from typedrecord.torch import RecordDataset

SIDE = 32


class Task(enum.IntEnum):  # Numbered from 0, so TFDS sees a ClassLabel with these names.
    reach_left = 0
    reach_right = 1


class Observation(BaseModel):
    image: Annotated[tr.Array[np.uint8], tr.Shape(SIDE, SIDE, 3), tr.Image("jpeg")]
    state: Annotated[tr.Array[np.float32], tr.Shape(2)] = Field(description="The gripper's x, y.")


class Step(BaseModel):
    observation: Observation
    action: Annotated[tr.Array[np.float32], tr.Shape(2)]
    reward: tr.Float32
    is_first: bool
    is_last: bool
    is_terminal: bool


class Episode(BaseModel):
    task: Task
    steps: list[Step]


def simulate(seed: int) -> Episode:
    """The gripper moves in a straight line from a random place to its goal."""
    random, task = np.random.default_rng(seed), Task(seed % 2)
    goal, count = np.array([0.9 if task else 0.1, 0.5]), 5 + seed % 4
    path = np.linspace(random.random(2), goal, count, dtype=np.float32)
    steps = []
    for index, place in enumerate(path):
        image = np.zeros((SIDE, SIDE, 3), np.uint8)
        image[int(place[1] * SIDE), int(place[0] * SIDE)] = 255
        is_last = index == count - 1
        steps.append(
            Step(
                observation=Observation(image=image, state=place),
                action=path[min(index + 1, count - 1)] - place,
                reward=float(is_last),
                is_first=index == 0,
                is_last=is_last,
                is_terminal=is_last,
            )
        )
    return Episode(task=task, steps=steps)


class Steps(IterableDataset[dict[str, Any]]):
    """The episodes are shuffled and divided among the workers, and then taken apart."""

    def __init__(self, episodes: RecordDataset[Episode]) -> None:
        self.episodes = episodes

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for episode in self.episodes:
            for step in episode.steps:
                yield {"image": step.observation.image, "task": episode.task, "action": step.action}


def main(folder: Path) -> None:
    for split, seeds in {"train": range(20), "val": range(20, 24)}.items():
        with tfds.SplitWriter(folder, split, Episode, name="reach", max_records=8) as writer:
            writer.write_many(map(simulate, seeds))

    train = tfds.split(folder, "train[:80%]")
    print(f"{len(train)} episodes of the tasks {tfds.labels(folder)['task']}")
    episodes = RecordDataset(train, Episode, shuffle_buffer=8, seed=0)
    steps = 0
    for batch in DataLoader(Steps(episodes), batch_size=32, num_workers=2):
        print(tuple(batch["image"].shape), batch["image"].dtype, tuple(batch["action"].shape))
        steps += len(batch["action"])
    print(f"{steps} steps")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "reach", "1.0.0"))
