"""A forked child reads from what it inherits, and its parent loses nothing."""

import gzip
import io
import os
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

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


def test_a_child_is_refused_a_dataset_whose_descriptor_it_shares(tmp_path):
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(saved(tmp_path / "a", RECORDS), "a")
    with tarfile.open(tmp_path / "all.tar") as archive:
        dataset = tr.Dataset(archive.extractfile("a"), bytes)
        assert "being read by the parent" in in_a_child(lambda: dataset[7])
        assert dataset[7] == RECORDS[7]


class Slow(io.BytesIO):
    def seek(self, *where):
        position = super().seek(*where)
        time.sleep(0.0005)
        return position


def test_threads_share_file_objects_that_have_one_place_between_them():
    with tarfile.open(fileobj=(memory := Slow()), mode="w") as archive:
        for start in (0, 500):
            member = tarfile.TarInfo(str(start))
            member.size = len(data := framed(RECORDS[start : start + 500]))
            archive.addfile(member, io.BytesIO(data))
    memory.seek(0)
    with tarfile.open(fileobj=memory) as archive, ThreadPoolExecutor(8) as threads:
        dataset = tr.Dataset(list(map(archive.extractfile, archive)), bytes, max_open_files=1)
        order = [number * 457 % 1000 for number in range(200)]
        assert list(threads.map(dataset.__getitem__, order)) == [RECORDS[n] for n in order]
