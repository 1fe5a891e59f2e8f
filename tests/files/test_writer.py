import gc
import io
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import typedrecord as tr
from tests.files.test_reader import Count
from tests.wire.samples import (
    PAYLOADS,
    boundaries,
    flipped,
    framed,
    names_in,
    numbered,
    read,
    run_python,
    saved,
    until_error,
)
from typedrecord import CorruptRecordError, EncodeError, TruncatedFileError

each_writer = pytest.mark.parametrize(
    ("kind", "options"),
    [("Writer", {}), ("Writer", {"compression": "gzip"}), ("ShardedWriter", {"max_records": 2000})],
    ids=["plain", "gzip", "sharded"],
)


@contextmanager
def little_space():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_file_appears_only_on_closing_and_its_folders_are_made(tmp_path):
    path = tmp_path / "new" / "folder" / "a"
    writer = tr.Writer(path, bytes)
    writer.write_many(PAYLOADS)
    writer.flush()
    assert not path.exists()
    writer.close()
    writer.close()
    assert (names_in(path.parent), path.read_bytes()) == (["a"], framed(PAYLOADS))
    for use in (writer.flush, lambda: writer.write(b"")):
        with pytest.raises(ValueError, match="closed"):
            use()


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_exception_leaves_the_old_file_and_nothing_else(tmp_path, kind):
    path = saved(tmp_path / "a", [b"old"])
    with pytest.raises(kind), tr.Writer(path, bytes) as writer:
        writer.write_many([bytes(100_000)] * 10)
        raise kind
    assert (names_in(tmp_path), read(path)) == (["a"], [b"old"])


@each_writer
def test_a_killed_process_publishes_nothing(tmp_path, kind, options):
    result = run_python(
        f"""
        import os
        writer = tr.{kind}(sys.argv[1], bytes, **{options})
        writer.write_many(os.urandom(999) for _ in range(5000))
        writer.flush()
        os.kill(os.getpid(), 9)
        """,
        saved(tmp_path / "a", [b"old"]),
    )
    assert result.returncode == -signal.SIGKILL
    assert read(tmp_path) == [b"old"]


@each_writer
@pytest.mark.parametrize("count", [20, 5000], ids=["on closing", "on writing"])
def test_running_out_of_space_raises_and_publishes_nothing(tmp_path, kind, options, count):
    writer = getattr(tr, kind)(saved(tmp_path / "a", [b"old"]), bytes, **options)
    with pytest.raises(OSError, match="File too large"), little_space(), writer, suppress(OSError):
        writer.write_many(os.urandom(999) for _ in range(count))
    assert (names_in(tmp_path), read(tmp_path)) == (["a"], [b"old"])


def test_a_full_device_is_reported_by_every_later_call():
    with open("/dev/full", "wb", buffering=0) as device:
        writer = tr.Writer(device, bytes)
        for use in (lambda: writer.write(bytes(1 << 20)), writer.flush, writer.close):
            with pytest.raises(OSError, match="No space left"):
                use()
        writer.close()


def test_running_out_of_space_while_appending_leaves_no_torn_record(tmp_path):
    writer = tr.Writer(saved(tmp_path / "a", PAYLOADS), bytes, mode="append")
    with pytest.raises(OSError, match="File too large"), little_space(), writer:
        writer.write(bytes(20_000))
    assert read(tmp_path) == PAYLOADS


@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_a_writer_that_is_never_closed_says_where_its_records_are(tmp_path, name):
    writer = tr.Writer(tmp_path / name, bytes)
    writer.write_many(PAYLOADS)
    with pytest.warns(ResourceWarning, match="never closed") as caught:
        del writer
        gc.collect()
    assert not (tmp_path / name).exists()
    assert read(str(caught[0].message).rpartition(" in ")[2]) == PAYLOADS


def test_a_writer_that_its_owner_closes_while_python_exits_is_published(tmp_path):
    run_python(
        """
        class Owner:
            def __init__(self, writer, last):
                self.writer, self.last = writer, last
                writer.write(b"first")

            def __del__(self):
                self.writer.write_many(self.last)
                self.writer.close()

        plain = Owner(tr.Writer(sys.argv[1] + "/a.gz", bytes), [])
        sharded = Owner(tr.ShardedWriter(sys.argv[1] + "/b", bytes), [])
        too_late = Owner(tr.Writer(sys.argv[1] + "/late/c", bytes), [b"last"])
        """,
        tmp_path,
    )
    assert read(tmp_path) == [b"first"] * 2
    assert read(tmp_path / "late" / ".c.*") == [b"first"]


def test_a_forked_child_neither_writes_nor_publishes_nor_discards(tmp_path):
    result = run_python(
        """
        import os
        with tr.Writer(sys.argv[1] + "/a", bytes) as writer:
            writer.write(b"parent")
            for in_child in (writer.close, writer.flush, lambda: writer.write(b"child")):
                if not os.fork():
                    in_child()
                    sys.exit()
                os.wait()
        """,
        tmp_path,
    )
    assert len(re.findall("ValueError: .* belongs to the parent process", result.stderr)) == 2
    assert read(tmp_path) == [b"parent"]


def test_the_warning_is_seen_at_exit_and_a_forked_child_leaves_the_file_alone(tmp_path):
    result = run_python(
        """
        import os
        writer = tr.Writer(sys.argv[1] + "/a", bytes)
        writer.write(b"once")
        if os.fork():
            os.wait()
        """,
        tmp_path,
    )
    [holder] = re.findall("never closed.* in (.*)", result.stderr)
    assert read(holder) == [b"once"]


def test_a_refused_record_writes_nothing_and_leaves_the_writer_usable(tmp_path):
    with tr.Writer(tmp_path / "a", bytes, max_record_bytes=4) as writer:
        writer.write(b"1234")
        for refused in ("text", b"12345"):
            with pytest.raises(EncodeError) as caught:
                writer.write(refused)
            assert (caught.value.path, caught.value.record) == (str(tmp_path / "a"), 1)
        writer.write(b"")
    assert read(tmp_path, max_record_bytes=4) == [b"1234", b""]


def test_a_batch_is_written_whole_or_not_at_all(tmp_path):
    with tr.Writer(tmp_path / "a", Count) as writer:
        writer.write_batch({"n": np.array([1, 2])})
        with pytest.raises(EncodeError) as caught:
            writer.write_batch({"n": np.array([3, -1])})
    assert (caught.value.path, caught.value.record) == (str(tmp_path / "a"), 1)
    assert list(tr.Reader(tmp_path, Count)) == [Count(n=1), Count(n=2)]


@pytest.mark.parametrize(("name", "unclosed"), [("a", type(None)), ("a.gz", TruncatedFileError)])
def test_a_live_file_is_readable_after_each_flush_and_kept_on_an_exception(
    tmp_path, name, unclosed
):
    with pytest.raises(KeyError), tr.Writer(tmp_path / name, bytes, mode="live") as writer:
        for count, payload in enumerate(PAYLOADS, 1):
            writer.write(payload)
            writer.flush()
            records, error = until_error(tr.Reader(tmp_path, bytes))
            assert (records, type(error)) == (PAYLOADS[:count], unclosed)
        writer.write(b"last")
        raise KeyError
    assert read(tmp_path) == [*PAYLOADS, b"last"]


@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_a_live_file_keeps_its_records_when_ctrl_c_lands_in_a_write(tmp_path, monkeypatch, name):
    def interrupted(payloads):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), tr.Writer(tmp_path / name, bytes, mode="live") as writer:
        writer.write_many(PAYLOADS)
        monkeypatch.setattr("typedrecord._files.outputs.join_frames", interrupted)
        writer.write(bytes(1 << 20))
    assert read(tmp_path) == [*PAYLOADS, bytes(1 << 20)]


def test_appending_creates_the_file_and_continues_its_numbering(tmp_path):
    for payloads in (PAYLOADS[:3], [], PAYLOADS[3:]):
        with tr.Writer(tmp_path / "a", bytes, mode="append") as writer:
            writer.write_many(payloads)
            with pytest.raises(EncodeError) as caught:
                writer.write(None)
    assert (read(tmp_path), caught.value.record) == (PAYLOADS, len(PAYLOADS))


def test_appending_refuses_every_torn_tail_and_changes_nothing(tmp_path):
    data, path = framed(PAYLOADS[:4]), tmp_path / "a"
    torn = [data[:cut] for cut in range(len(data)) if cut not in boundaries(PAYLOADS)]
    for contents in [*torn, data + bytes(40), flipped(data, len(data) - 9), b"name,label\n" * 9]:
        path.write_bytes(contents)
        with pytest.raises(CorruptRecordError, match="appended records would be lost"):
            tr.Writer(path, bytes, mode="append")
        assert path.read_bytes() == contents


@pytest.mark.parametrize("name", ["new.gz", "disguised"])
def test_appending_refuses_compression(tmp_path, name):
    saved(tmp_path / "disguised", PAYLOADS, "gzip")
    with pytest.raises(ValueError, match="cannot append to a gzip"):
        tr.Writer(tmp_path / name, bytes, mode="append")
    assert names_in(tmp_path) == ["disguised"]


def test_replacing_keeps_permissions_and_follows_a_link(tmp_path):
    target = saved(tmp_path / "target", [b"old"])
    target.chmod(0o640)
    (tmp_path / "link").symlink_to(target)
    with tr.Writer(tmp_path / "link", bytes) as writer:
        writer.write(b"new")
    assert (read(target), target.stat().st_mode & 0o777) == ([b"new"], 0o640)
    assert (tmp_path / "link").is_symlink()


def test_a_file_can_be_rewritten_from_itself_under_the_longest_name(tmp_path):
    path = saved(tmp_path / ("é" * 127), PAYLOADS)
    with tr.Writer(path, bytes) as writer:
        writer.write_many(payload * 2 for payload in tr.Reader(path, bytes))
    assert read(path) == [payload * 2 for payload in PAYLOADS]


@pytest.mark.parametrize(("fsync", "calls"), [(True, 2), (False, 0)])
def test_the_file_and_its_folder_are_synced_unless_told_not_to(tmp_path, monkeypatch, fsync, calls):
    synced, sync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(sync(descriptor)))
    tr.Writer(tmp_path / "a", bytes, fsync=fsync).close()
    assert len(synced) == calls


def test_the_name_of_an_open_descriptor_is_written_through(tmp_path):
    with (tmp_path / "a").open("w+b") as file:
        with tr.Writer(f"/dev/fd/{file.fileno()}", bytes) as writer:
            writer.write_many(PAYLOADS)
        assert file.read() == framed(PAYLOADS)


def test_a_raw_stream_that_takes_a_little_at_a_time_gets_everything():
    class Narrow(io.BytesIO):
        def write(self, data):
            return super().write(data[:7])

    with tr.Writer(file := Narrow(), bytes) as writer:
        writer.write_many(PAYLOADS)
    assert file.getvalue() == framed(PAYLOADS)


def test_a_compressed_stream_gets_no_trailer_after_an_exception():
    file = io.BytesIO()
    with pytest.raises(KeyError), tr.Writer(file, bytes, compression="gzip") as writer:
        writer.write(b"a")
        raise KeyError
    records, error = until_error(tr.Reader(io.BytesIO(file.getvalue()), bytes))
    assert (records, type(error)) == ([b"a"], TruncatedFileError)


def test_threads_can_share_a_writer(tmp_path):
    shares = [numbered(10_000, start) for start in range(0, 40_000, 10_000)]
    with tr.Writer(tmp_path / "a.gz", bytes) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.write_many, shares))
    assert sorted(read(tmp_path)) == sorted(numbered(40_000))


@pytest.mark.parametrize(
    ("destination", "options", "kind"),
    [
        ("a", {"mode": "w"}, ValueError),
        ("a", {"compression": "zstd"}, ValueError),
        ("a.gz", {"compression_level": 10}, ValueError),
        ("", {}, ValueError),
        (".", {}, IsADirectoryError),
        ("new/", {}, IsADirectoryError),
        (7, {}, TypeError),
        (io.StringIO(), {}, TypeError),
    ],
)
def test_a_bad_argument_creates_nothing(tmp_path, monkeypatch, destination, options, kind):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kind):
        tr.Writer(destination, bytes, **options)
    assert names_in(Path()) == []


@pytest.mark.parametrize("kind", [tr.Reader, tr.Writer, tr.Dataset])
def test_an_unknown_option_is_refused_in_the_name_of_the_class(tmp_path, kind):
    with pytest.raises(TypeError, match=f"^{kind.__name__}.*unexpected keyword argument 'level'"):
        kind(tmp_path / "a", bytes, level=1)


def test_a_chained_url_is_compressed_by_the_files_own_name(tmp_path):
    pytest.importorskip("fsspec")
    (folder := tmp_path / "not.zst").mkdir()
    with tr.Writer(f"dir://a.gz::{folder.as_uri()}", bytes) as writer:
        writer.write(b"record")
    assert list(tr.Reader(folder / "a.gz", bytes, compression="gzip")) == [b"record"]
