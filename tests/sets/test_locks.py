import errno
import fcntl
import os
import signal
import time
from functools import partial

import pytest

import typedrecord as tr
from tests.sets.stopping import die, in_child
from tests.sets.test_shards import write_shards
from tests.wire.samples import names_in, read

WRITERS = {
    "replace": tr.Writer,
    "live": partial(tr.Writer, mode="live"),
    "append": partial(tr.Writer, mode="append"),
    "set": tr.ShardedWriter,
    "part": partial(tr.ShardedWriter, part=(0, 1), run="r"),
}


def refused():
    return pytest.raises(OSError, match="Another writer is writing this name")


@pytest.mark.parametrize(
    "pair",
    [
        *("live live", "live append", "append live", "replace replace", "replace live"),
        *("live replace", "replace append", "append replace"),
        *("set set", "set part", "part set", "part part"),
    ],
)
def test_a_second_writer_is_refused_and_does_no_harm(tmp_path, pair):
    first, second = (partial(WRITERS[kind], tmp_path / "t", bytes) for kind in pair.split())

    def try_second():
        with refused():
            second()

    with first() as writer:
        writer.write(b"before")
        writer.flush()
        try_second()
        assert in_child(try_second) == 0
        writer.write(b"after")
    if pair.startswith("part"):
        tr.commit_parts(tmp_path / "t", run="r")
    assert read(tmp_path) == [b"before", b"after"]
    second().close()


def test_two_appending_writers_keep_every_record(tmp_path):
    first, second = (tr.Writer(tmp_path / "t", bytes, mode="append") for _ in range(2))
    with first, second:
        first.write(b"first")
        second.write(b"second")
    assert read(tmp_path) == [b"second", b"first"]


def test_other_spellings_of_a_name_are_refused_and_other_names_are_not(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    with tr.ShardedWriter(tmp_path / "t-{}", bytes):
        for name in ("t-{:05d}", "t-{}.gz", "link/t-{}"):
            with refused():
                tr.ShardedWriter(tmp_path / name, bytes)
        write_shards(tmp_path / "t", [b"another set"])


def test_parts_cannot_be_committed_while_one_is_being_written(tmp_path):
    with tr.ShardedWriter(tmp_path / "t", bytes, part=(0, 1), run="r"), refused():
        tr.commit_parts(tmp_path / "t")


@pytest.mark.parametrize("kind", WRITERS)
def test_the_lock_dies_with_its_process_even_if_a_child_lives_on(tmp_path, kind):
    from_test, to_child = os.pipe()
    from_child, to_test = os.pipe()

    def die_with_a_child():
        with WRITERS[kind](tmp_path / "t", bytes):
            if not os.fork():
                os.close(to_child)
                os.write(to_test, b"started")
                os.read(from_test, 1)
                os._exit(0)
            os.read(from_child, 7)
            die()

    try:
        assert in_child(die_with_a_child) == -signal.SIGKILL
        with WRITERS["set" if kind == "part" else kind](tmp_path / "t", bytes) as w:
            w.write(b"next")
    finally:
        for descriptor in (from_test, to_child, from_child, to_test):
            os.close(descriptor)
    assert read(tmp_path) == [b"next"]
    assert [file.suffix for file in tmp_path.glob(".*")] == [".tmp"] * (kind == "replace")


@pytest.mark.parametrize("kind", ["replace", "live", "set"])
def test_a_disk_with_no_locks_can_still_be_written(tmp_path, monkeypatch, kind):
    def unsupported(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with WRITERS[kind](tmp_path / "t", bytes) as writer:
        writer.write(b"a")
    assert read(tmp_path) == [b"a"]
    assert not list(tmp_path.glob(".*"))


def test_writers_that_race_for_one_name_leave_the_whole_set_of_one(tmp_path):
    def race(tag):
        written = 0
        while written < 10:
            try:
                write_shards(tmp_path / "t", [tag] * len(tag), max_records=1)
                written += 1
            except OSError as error:
                assert error.errno == errno.EBUSY
                time.sleep(0.0005)

    def all_race():
        children = []
        for tag in (b"a", b"bb", b"cc", b"ddd"):
            if not (child := os.fork()):
                os._exit(in_child(partial(race, tag)))
            children.append(child)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4

    assert in_child(all_race) == 0
    records = read(tmp_path)
    assert records == [records[0]] * len(records[0])
    assert len(names_in(tmp_path)) == len(records) + 1


@pytest.mark.parametrize("mode", ["live", "append"])
def test_a_writer_whose_file_was_removed_says_that_its_records_are_lost(tmp_path, mode):
    with tr.Writer(tmp_path / "rotated", bytes, mode=mode) as writer:
        (tmp_path / "rotated").rename(tmp_path / "old")
        writer.write(b"kept")
    assert read(tmp_path / "old") == [b"kept"]
    writer = tr.Writer(tmp_path / "t", bytes, mode=mode)
    (tmp_path / "t").unlink()
    with pytest.raises(FileNotFoundError, match="removed or replaced"):
        writer.close()


def test_a_link_to_a_file_is_the_same_name_and_a_long_name_that_starts_alike_is_not(tmp_path):
    name = "t" * 200
    (tmp_path / "link").symlink_to(name)
    with tr.Writer(tmp_path / name, bytes), tr.Writer(tmp_path / f"{name}2", bytes), refused():
        tr.Writer(tmp_path / "link", bytes)
