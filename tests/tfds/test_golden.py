"""A folder that `SplitWriter` once wrote, with each form of image. It is never written again."""

import enum
import json
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from pydantic import BaseModel, Field

import typedrecord as tr
from typedrecord import tfds
from typedrecord.testing import assert_equal

pytest.importorskip("PIL")

FOLDER = Path(__file__).parents[1] / "golden" / "tfds-v1"
# One grey pixel.
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b55"
    "0000000a49444154789c6368000000820081"
    "77cd72b60000000049454e44ae426082"
)


class Step(BaseModel):
    depth: Annotated[tr.Array[np.float32], tr.Shape(2, 3, 1), tr.Image()]
    flow: Annotated[tr.Array[np.uint16], tr.Shape(2, 1, 3), tr.Image()]
    time: tr.Float64 = Field(description="In seconds.")


class Episode(BaseModel):
    cover: Annotated[tr.EncodedImage, tr.Shape(1, 1, None)]
    outcome: enum.IntEnum("Outcome", ["failed", "done"], start=0)
    steps: list[Step]


def episodes():
    values = np.arange(6)
    step = Step(depth=values.reshape(2, 3, 1) / 8, flow=values.reshape(2, 1, 3) * 9001, time=0.1)
    return [Episode(cover=PNG, outcome=n % 2, steps=[step] * n) for n in range(3)]


def write(folder):
    with tfds.SplitWriter(folder, "train", Episode, name="golden", max_records=2) as writer:
        writer.write_many(episodes())


def test_the_folder_is_read_as_it_was_written():
    assert_equal(list(tr.Reader(tfds.split(FOLDER, "train"), Episode)), episodes())
    assert tfds.labels(FOLDER) == {"outcome": ["failed", "done"]}
    assert episodes()[0].cover.to_array().tolist() == [[[128]]]


def test_the_same_model_is_described_in_the_same_way(tmp_path):
    write(tmp_path)
    new, old = (json.loads((place / "features.json").read_text()) for place in (tmp_path, FOLDER))
    assert new == old
