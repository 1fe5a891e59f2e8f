"""What mypy and pyright make of a user's program."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """\
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypedDict, assert_type

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

import typedrecord as tr


class Sample(BaseModel):
    weight: tr.Float32
    embedding: Annotated[tr.Array[np.float32], tr.Shape(4)]


class Other(BaseModel):
    pass


def unpack(features: dict[str, Any]) -> int:
    return len(features)


for sample in tr.Reader("a", Sample):
    assert_type(sample, Sample)
    assert_type(sample.weight, float)
    assert_type(sample.embedding, NDArray[np.float32])
    print(sample.wieght)  # flagged
    wrong: NDArray[np.int64] = sample.embedding  # flagged
    with tr.Writer("a", Sample) as writer:
        assert_type(writer, tr.Writer[Sample])
        writer.write(sample)
        writer.write(Other())  # flagged
        writer.write_many([Other()])  # flagged

tr.ShardedWriter("a", Sample, max_records=1).write(Other())  # flagged
tr.codec_for(Sample).pack(Other())  # flagged
tr.Raeder  # flagged
assert_type(tr.codec_for(Sample).unpack(b""), Sample)
assert_type(tr.Dataset("a", Sample)[0], Sample)
assert_type(tr.Reader("a", bytes).read_sample(), bytes | None)
assert_type(next(iter(tr.Reader("a", dict))), dict[str, Any])
assert_type(next(iter(tr.Reader("a", unpack))), int)
assert_type(next(iter(tr.Reader("a", tr.features.Example))), tr.features.Example)
assert_type(next(tr.Reader("a", Sample).batches(2))["weight"], Any)


class Page(BaseModel):
    first: Sample | None
    samples: list[Sample]


def any_batch(batch: tr.Batch) -> int:
    assert_type(batch, tr.Batch[Any])
    return batch.size


for batch in tr.Reader("a", Page).batches(2):
    assert_type(batch.take([0]), tr.Batch[Page])
    assert_type(batch.column(lambda r: [s.weight for s in r.samples]), Any)
    batch.column(lambda r: r.first.weight if r.first else None)
    batch.column(lambda r: r.smaples)  # flagged
    batch.column(lambda r: [s.wieght for s in r.samples])  # flagged
    any_batch(batch)
assert_type(tr.Dataset("a", Page).batch([0]), tr.Batch[Page])


@dataclass
class Point:
    x: float


class Movie(TypedDict):
    title: str


class Pair(NamedTuple):
    left: int


assert_type(next(iter(tr.Reader("a", Point))), Point)
assert_type(next(iter(tr.Reader("a", Movie))), Movie)
assert_type(tr.Dataset("a", Movie)[0], Movie)
assert_type(tr.Dataset("a", Pair)[0], Pair)
assert_type(tr.codec_for(Movie).unpack(b""), Movie)
assert_type(tr.Writer("a", Movie), tr.Writer[Movie])
tr.Writer("a", Movie).write({"titel": "a"})  # flagged
tr.Writer("a", Point).write(Pair(1))  # flagged
exact = tr.codec_for(Point, overrides={float: tr.Float64, "x": tr.Key("y")})
assert_type(next(iter(tr.Reader("a", exact))), Point)
tr.schema_of(exact)


def to_point(old: Pair) -> Point:
    return Point(old.left)


def to_movie(old: Point) -> Movie:
    return Pair(int(old.x))  # flagged


upgraded = tr.codec_for(Movie, upgrades=[to_point, to_movie])
assert_type(next(iter(tr.Reader("a", upgraded))), Movie)
tr.codec_for(Movie, upgrades=to_movie)  # flagged
"""
ROOT = Path(__file__).parents[1]
ARGUMENTS = {
    "mypy": ["--strict", "--follow-imports=silent", f"--cache-dir={ROOT / '.mypy_cache'}"],
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", ARGUMENTS)
def test_the_checker_infers_types_and_flags_just_the_mistakes(checker, tmp_path):
    pytest.importorskip(checker)
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", checker, *ARGUMENTS[checker], tmp_path / "program.py"]
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # No look for updates.
    report = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    found = {int(line) for line in re.findall(r"program\.py:(\d+)\S* (?:- )?error", report.stdout)}
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == {number for number, line in lines if "# flagged" in line}, report
