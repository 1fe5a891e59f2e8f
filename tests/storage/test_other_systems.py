"""The ways that are taken on Windows and macOS, forced here as far as they can be."""

import errno
import io
import os
import subprocess
import sys

import pytest

import typedrecord as tr
from tests.cli.running import run
from typedrecord._storage import system
from typedrecord._storage.sources import location_of
from typedrecord.tensorboard import EventWriter

RECORDS = [bytes([number]) * number for number in range(50)]


def write(path, records=RECORDS, **options):
    with tr.Writer(path, bytes, **options) as writer:
        for record in records:
            writer.write(record)


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    monkeypatch.setattr(system, "_IN_USE_PAUSES", (0, 0, 0))


@pytest.fixture
def ignoring_case(monkeypatch):
    """A disk that finds a file whose name is in lower case under any spelling."""

    def folded(call):
        def look(path, **options):
            try:
                return call(path, **options)
            except FileNotFoundError:
                folder, name = os.path.split(path)
                return call(os.path.join(folder, name.lower()), **options)

        return look

    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, folded(getattr(os, name)))


def hold_open(monkeypatch, name, refusals):
    """Make `os.<name>` answer as Windows does for a file that another program has open."""
    call, remaining = getattr(os, name), iter(range(refusals))

    def refusing(*paths):
        if next(remaining, None) is None:
            return call(*paths)
        error = PermissionError(errno.EACCES, "Access is denied", paths[0])
        error.winerror = 5
        raise error

    monkeypatch.setattr(os, name, refusing)


@pytest.mark.parametrize("missing", [["preadv"], ["preadv", "pread"]])
def test_files_are_read_without_positional_reads(missing, tmp_path, monkeypatch):
    write(path := tmp_path / "data")
    for name in missing:
        monkeypatch.delattr(os, name, raising=False)
    assert list(tr.Reader(path, bytes)) == RECORDS
    with open(path, "rb") as file:
        reader = tr.Reader(file, bytes)
        assert list(zip(reader, reader, strict=True)) == [(record, record) for record in RECORDS]
    with tr.Dataset(path, bytes) as dataset:
        assert [dataset[number] for number in (49, 0, 7)] == [RECORDS[49], RECORDS[0], RECORDS[7]]


def test_a_read_that_is_too_large_for_one_call_takes_several(tmp_path, monkeypatch):
    write(path := tmp_path / "data")
    monkeypatch.setattr(system, "_LARGEST_READ", 7)
    assert list(tr.Reader(path, bytes)) == RECORDS
    with open(path, "rb") as file:
        assert tr.Dataset(file, bytes)[49] == RECORDS[49]


@pytest.mark.parametrize("call", ["replace", "remove"])
def test_a_file_that_is_open_for_a_moment_is_waited_for(call, windows, tmp_path, monkeypatch):
    hold_open(monkeypatch, call, refusals=3)
    with tr.ShardedWriter(tmp_path / "set", bytes, max_records=100) as writer:
        writer.write(b"new")
    assert sorted(os.listdir(tmp_path)) == ["_set.manifest.json", "set-00000-of-00001"]


def test_both_files_are_kept_if_the_old_one_stays_open(windows, tmp_path, monkeypatch):
    write(path := tmp_path / "data", [b"old"])
    hold_open(monkeypatch, "replace", refusals=100)
    with pytest.raises(PermissionError, match="close any Dataset") as caught:
        write(path)
    (kept,) = set(tmp_path.iterdir()) - {path}
    assert kept.name in str(caught.value)
    assert list(tr.Reader(path, bytes)) == [b"old"]
    assert list(tr.Reader(kept, bytes)) == RECORDS


def test_a_second_appending_writer_is_refused_on_windows(windows, tmp_path):
    with tr.Writer(path := tmp_path / "data", bytes, mode="append") as first:
        with pytest.raises(OSError, match="Another writer"):
            write(path, mode="append")
        first.write(b"first")
    assert list(tr.Reader(path, bytes)) == [b"first"]


@pytest.mark.parametrize("name", ["at 12:30", "what?", "data.", "aux.tfrecord", "a|b"])
def test_a_name_that_windows_reserves_is_refused_before_writing(name, windows, tmp_path):
    with pytest.raises(OSError, match="Windows does not allow"):
        tr.Writer(tmp_path / name, bytes)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("pattern", ["{:03d}.tfrecord", "auxiliary-{shard:03d}"])
def test_the_colon_of_a_placeholder_is_no_part_of_a_name(pattern, windows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tr.ShardedWriter(pattern, bytes, max_records=1) as writer:
        writer.write(b"a")
    assert list(tr.Reader(pattern.format(0, shard=0), bytes)) == [b"a"]


def test_a_file_url_can_name_a_drive(windows):
    assert location_of("file:///C:/data/a.tfrecord").name == "C:/data/a.tfrecord"
    assert location_of("file:///data/a.tfrecord").name == "/data/a.tfrecord"


def test_a_pipe_is_not_believed_when_it_claims_to_seek(windows, monkeypatch):
    read_end, write_end = os.pipe()
    with io.FileIO(read_end) as pipe, io.FileIO(write_end, "w"), io.FileIO(__file__) as file:
        pipe.seekable = lambda: True
        assert (system.can_seek(pipe), system.can_seek(file)) == (False, True)


def test_an_invalid_argument_is_a_closed_pipe_only_without_a_file_name(windows):
    assert system.is_closed_pipe(OSError(errno.EINVAL, "Invalid argument"))
    assert not system.is_closed_pipe(OSError(errno.EINVAL, "Invalid argument", "a?b"))


def test_macos_is_asked_to_empty_the_drives_cache(tmp_path, monkeypatch):
    fcntl, requests = pytest.importorskip("fcntl"), []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, request: requests.append(request))
    with io.FileIO(tmp_path / "data", "w") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        system.sync_file(file.fileno())
    assert requests == [51]


def test_a_set_does_not_half_replace_one_that_differs_in_case(ignoring_case, tmp_path):
    with tr.ShardedWriter(tmp_path / "train", bytes, max_records=1) as writer:
        writer.write(b"a")
    with pytest.raises(FileExistsError, match="differs in case"):
        tr.ShardedWriter(tmp_path / "Train", bytes, max_records=1)
    assert list(tr.Reader(tmp_path, bytes)) == [b"a"]


def test_convert_knows_its_input_under_another_case(ignoring_case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("data", [b""])
    assert "would replace the input" in run("convert data DATA --skip-invalid", status=2).err


def test_the_table_of_scalars_is_utf8_in_any_locale(tmp_path):
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("損失", 1.0, step=1)
    command = [sys.executable, "-m", "typedrecord", "events", tmp_path]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "損失".encode() in printed
