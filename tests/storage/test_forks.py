"""A forked child reads from what it inherits, and its parent loses nothing."""

import gzip
import io
import os

import pytest

import typedrecord as tr
from tests.wire.samples import framed, numbered, saved

RECORDS = numbered(1000)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("typedrecord._wire.frames.scanner.CHUNK_BYTES", 512)
    monkeypatch.setattr("typedrecord._wire.frames.compression._INPUT_BYTES", 64)


def in_a_child(work):
    """The text of what `work` returns or raises."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, str(work()).encode())
        except Exception as error:
            os.write(writing, str(error).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as pipe:
        return pipe.read()


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("kind", ["path", "raw file", "buffered file", "memory"])
def test_parent_and_child_each_read_on_from_the_fork(tmp_path, compression, kind):
    path = saved(tmp_path / "a", RECORDS, compression)
    with open(path, "rb", 0 if kind == "raw file" else -1) as file:
        source = {"path": path, "memory": io.BytesIO(path.read_bytes())}.get(kind, file)
        records = iter(reader := tr.Reader(source, bytes))
        assert next(records) == RECORDS[0]
        assert in_a_child(lambda: list(records) == RECORDS[1:]) == "True"
        assert in_a_child(lambda: list(reader) == RECORDS) == "True"
        assert list(records) == RECORDS[1:]


def test_a_child_is_refused_a_stream_that_its_parent_is_reading(tmp_path):
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(framed(RECORDS))
    with open(reading, "rb", 0) as pipe, gzip.open(saved(tmp_path / "a", RECORDS, "gzip")) as file:
        for source in (pipe, file):
            records = iter(reader := tr.Reader(source, bytes))
            assert next(records) == RECORDS[0]
            assert "being read by the parent" in in_a_child(lambda: list(records))  # noqa: B023
            if source is file:
                assert "being read by the parent" in in_a_child(lambda: list(reader))
            assert list(records) == RECORDS[1:]


def test_a_child_may_read_a_stream_that_its_parent_has_not_begun(tmp_path):
    with gzip.open(saved(tmp_path / "a", RECORDS, "gzip")) as file:
        reader = tr.Reader(file, bytes)
        assert in_a_child(lambda: list(reader) == RECORDS) == "True"
