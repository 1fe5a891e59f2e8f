"""Datasets to look at. `python -m tests.report.samples FILE.png` draws the README's picture."""

import enum
import io
import sys
import tempfile
import wave
from datetime import datetime
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, create_model

import typedrecord as tr
from typedrecord import tfds

SHAPES = ("circle", "square", "triangle")


def encoded(picture, format="jpeg"):
    picture.save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def sound(seconds=0.25):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes((9000 * np.sin(np.arange(int(8000 * seconds)) / 3)).astype("<i2"))
    return buffer.getvalue()


def write(path, records, schema=dict):
    with tr.Writer(path, schema, fsync=False) as writer:
        writer.write_many(records)
    return path


def scene(random, width=320, height=180):
    """A record with the keys of TensorFlow's Object Detection API."""
    picture = Image.new("RGB", (width, height), tuple(random.integers(30, 90, 3).tolist()))
    labels = random.choice(3, random.integers(1, 5), p=[0.7, 0.24, 0.06])
    sides = random.integers(36, 70, len(labels))
    left = (np.arange(len(labels)) + random.random(len(labels)) / 8) * width / len(labels) + 3
    top = random.integers(4, height - 74, len(labels))
    draw = ImageDraw.Draw(picture)
    for label, x, y, side in zip(labels, left, top, sides, strict=True):
        corners = [(x, y + side), (x + side / 2, y), (x + side, y + side)]
        outline = corners if label == 2 else [x, y, x + side, y + side]
        colour = tuple(random.integers(110, 250, 3).tolist())
        (draw.ellipse, draw.rectangle, draw.polygon)[label](outline, fill=colour)
    edges = left / width, top / height, (left + sides) / width, (top + sides) / height
    return {
        "image/encoded": encoded(picture),
        "image/object/class/text": [SHAPES[label] for label in labels],
        **{
            f"image/object/bbox/{name}": edge.astype(np.float32)
            for name, edge in zip(("xmin", "ymin", "xmax", "ymax"), edges, strict=True)
        },
    }


def detection(folder, count=200):
    random = np.random.default_rng(1)
    return write(folder / "shapes.tfrecord", (scene(random) for _ in range(count)))


class Observation(BaseModel):
    image: Annotated[tr.Array[np.uint8], tr.Shape(32, 32, 3), tr.Image("png")]
    state: Annotated[tr.Array[np.float32], tr.Shape(7)]


class Step(BaseModel):
    observation: Observation
    reward: tr.Float32
    instruction: str
    is_last: bool


class Episode(BaseModel):
    task: enum.IntEnum("Task", ["reach", "push", "lift"], start=0)
    steps: list[Step]


def episodes(folder, count=30):
    random, folder = np.random.default_rng(0), folder / "arm" / "1.0.0"

    def step(at, length):
        image = np.full((32, 32, 3), 60, np.uint8)
        image[12:20, at : at + 6] = 250, 160, 40
        seen = Observation(image=image, state=random.normal(size=7).astype(np.float32))
        is_last = at == length - 1
        return Step(observation=seen, reward=is_last, instruction="move right", is_last=is_last)

    with tfds.SplitWriter(folder, "train", Episode, max_records=12, fsync=False) as writer:
        for index, length in enumerate(random.integers(5, 26, count).tolist()):
            steps = [step(at, length) for at in range(length)]
            writer.write(Episode(task=index % 5 // 2, steps=steps))
    return folder


def wide(folder, fields=300, count=500):
    random = np.random.default_rng(0)
    present = random.random(count) > 0.2
    start = np.datetime64("2024-03-01", "us")
    kinds = [
        (tr.Float32, lambda: random.normal(50, 9, count).astype(np.float32)),
        (int, lambda: random.choice(3, count, p=[0.95, 0.04, 0.01]) + 1),
        (str, lambda: [f"city {n}" for n in random.zipf(1.6, count)]),
        (int | None, lambda: tr.Nullable(random.geometric(0.0001, count), present)),
        (datetime, lambda: start + random.integers(0, 10**13, count)),
    ]
    chosen = {f"column_{index:03}": kinds[index % len(kinds)] for index in range(fields)}
    model = create_model("Row", **{name: (kind, ...) for name, (kind, _) in chosen.items()})
    with tr.ShardedWriter(folder / "wide" / "table", model, fsync=False) as writer:
        writer.write_batch({name: make() for name, (_, make) in chosen.items()})
    return folder / "wide"


if __name__ == "__main__":
    from tests.report.browser import chromium
    from typedrecord.report import describe

    with tempfile.TemporaryDirectory() as scratch, chromium(Path(scratch)) as browser:
        browser.open(describe(detection(Path(scratch), 2000)).to_html())
        picture = browser.photograph()
        height = browser.each("article", "one.getBoundingClientRect().bottom")[0] + 8
        picture.crop((0, 0, picture.width, height)).quantize(128).save(sys.argv[1], optimize=True)
