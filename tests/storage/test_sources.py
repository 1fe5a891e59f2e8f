import asyncio
import errno
import gzip
import io
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import typedrecord as tr
from tests.wire.samples import PAYLOADS, Trickle, framed, names_in, read, run_python, saved
from typedrecord import aio
from typedrecord.tensorboard import AsyncEventWriter, EventReader, EventWriter


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Each file holds one record: its own name."""
    names = ["b", "a", "c.gz", ".hidden", "a.idx", "notes.MD", "a.json", "x.pb"]
    names += ["sub/d", "sub/deep/e", "_temporary/f", "odd[1]/h", "odd[1]/i*"]
    for name in names:
        saved(tmp_path / name, [name.encode()])
    for note in ("_SUCCESS", "sub/_logs/g"):
        saved(tmp_path / note, [])
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (".", "a b c.gz"),
        ("*", "a b c.gz"),
        ("a*", "a"),
        ("[bc]*", "b c.gz"),
        ("*.pb", "x.pb"),
        ("a.json", "a.json"),
        ("_S*", ""),
        ("*/[d-g]", "sub/d"),
        ("_t*/*", "_temporary/f"),
        ("sub/", "sub/d"),
        ("s*/", "sub/d"),
        ("sub/*/", "sub/deep/e"),
        ("_t*/", "_temporary/f"),
        ("odd[1]/", "odd[1]/h odd[1]/i*"),
        ("odd[1]/**/h", "odd[1]/h"),
        ("sub/**", "sub/d sub/deep/e"),
        ("**/[a-g]", "a b sub/d sub/deep/e"),
        ("sub/**/**/*", "sub/d sub/deep/e"),
        ("odd[1]", "odd[1]/h odd[1]/i*"),
        ("odd[1]/i*", "odd[1]/i*"),
        ("odd[1]/h*", "odd[1]/h"),
        (["b", "sub", "a*", "b"], "b sub/d a b"),
        ({"b", "a"}, "a b"),
    ],
)
def test_a_source_gives_these_files_in_this_order(tree, source, expected):
    assert read(source) == expected.encode().split()


def test_absolute_globs_file_urls_generators_and_the_home_folder_work(tree, monkeypatch):
    monkeypatch.setenv("HOME", str(tree))
    assert read(tree / "s*" / "*") == read(f"file://{tree}/sub") == read("~/sub/d") == [b"sub/d"]
    assert read(path for path in [tree / "a"]) == [b"a"]


@pytest.mark.parametrize("source", ["nothing", "z*", "nowhere/*", ["a", "z*"], [], "empty"])
def test_no_match_is_an_error(tree, source):
    (tree / "empty").mkdir()
    with pytest.raises(FileNotFoundError):
        tr.Reader(source, bytes)


def test_a_glob_reads_a_folder_once_however_many_links_lead_to_it(tree):
    (tree / "sub/latest").symlink_to("deep")
    (tree / "sub/deep/up").symlink_to("..")
    assert read("sub/*/*e") == [b"sub/deep/e"]
    (tree / "sub/latest").unlink()
    assert read("sub/**") == [b"sub/d", b"sub/deep/e"]


def test_a_glob_does_not_go_round_links_that_loop(tree):
    for name in ("one", "two"):
        (tree / "sub" / name).symlink_to(".")
    assert read("sub/**") == [b"sub/d", b"sub/deep/e"]


@pytest.mark.parametrize(("link", "source"), [("sub/latest", "sub"), ("sub/deep/best", "sub/**")])
def test_a_search_that_finds_a_file_and_a_link_to_it_is_refused(tree, link, source):
    (tree / link).symlink_to(tree / "sub/d")
    with pytest.raises(ValueError, match=r"is a link to .* would come twice"):
        read(source)
    assert read([link, "sub/d"]) == [b"sub/d"] * 2


def test_links_to_one_file_that_the_search_does_not_find_are_each_read(tree):
    for name in ("x", "y"):
        (tree / "sub" / name).symlink_to(tree / "a")
    assert read("sub") == [b"sub/d", b"a", b"a"]


@pytest.mark.parametrize("source", ["*/*/e", "*/deep/e", "**/e", "sub/deep/e"])
def test_a_folder_that_may_not_be_read_is_not_passed_over(tree, monkeypatch, source):
    saved(tree / "open/deep/e", [b"e"])

    def refusing(call, start):
        def guarded(path, **options):
            if os.path.abspath(path).startswith(start):
                raise PermissionError(errno.EACCES, "Permission denied", path)
            return call(path, **options)

        return guarded

    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="sub"):
        # A mode would not keep root out.
        patch.setattr(os, "scandir", refusing(os.scandir, str(tree / "sub")))
        patch.setattr(os, "stat", refusing(os.stat, os.path.join(tree, "sub", "")))
        read(source)


def test_a_path_that_has_read_and_write_methods_is_still_a_path(tmpdir):
    with tr.Writer(tmpdir / "a", bytes) as writer:
        writer.write_many(PAYLOADS)
    assert read(tmpdir / "a") == read([tmpdir]) == PAYLOADS
    with EventWriter(tmpdir / "logs") as events:
        events.write_scalar("loss", 2, step=0)
    assert [item.value for item in EventReader(tmpdir / "logs").scalars()] == [2]


@pytest.mark.parametrize("kind", [tr.Reader, tr.Writer, tr.ShardedWriter])
@pytest.mark.parametrize("url", [Path("memory://bucket/a"), "memory:/bucket/a"], ids=type)
def test_a_url_that_has_lost_a_slash_is_not_taken_for_a_folder(tmp_path, monkeypatch, kind, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="give the URL as a str"):
        kind(url, bytes)
    assert names_in(tmp_path) == []


class AsyncFile:
    async def read(self, size):
        return b""

    async def write(self, data):
        pass


@pytest.mark.parametrize(
    "use",
    [
        lambda file: tr.Writer(file, bytes),
        lambda file: tr.Reader(file, bytes),
        lambda file: asyncio.run(aio.Reader([file], bytes).read_sample()),
        lambda file: asyncio.run(AsyncEventWriter(file).flush()),
    ],
)
def test_an_async_file_is_refused_where_it_would_not_be_awaited(use):
    with pytest.raises(TypeError, match="is asynchronous"):
        use(AsyncFile())


def test_a_broken_link_among_the_matches_is_an_error(tree):
    (tree / "sub/link").symlink_to("gone")
    with pytest.raises(FileNotFoundError, match="link"):
        read("sub")


def test_a_link_that_cannot_be_followed_does_not_stop_a_search_for_other_names(tree):
    (tree / "sub/loop").symlink_to("loop")
    assert read("sub/d*") == [b"sub/d"]


@pytest.mark.parametrize("source", [3, None, framed(PAYLOADS), io.StringIO("text")], ids=type)
def test_what_is_not_a_source_is_a_type_error(source):
    with pytest.raises(TypeError):
        tr.Reader(source, bytes)


def test_a_reader_outlives_a_change_of_folder(tree, monkeypatch):
    reader = tr.Reader("a", bytes)
    monkeypatch.chdir("sub")
    assert list(reader) == [b"a"]


def test_a_file_object_is_read_from_its_position_again_and_again_and_left_open():
    file = io.BytesIO(b"prefix" + framed(PAYLOADS))
    file.seek(6)
    with tr.Reader(file, bytes) as reader:
        assert list(zip(reader, reader, strict=True)) == [(each, each) for each in PAYLOADS]
    assert not file.closed


def test_an_object_whose_write_answers_true_is_given_each_byte_once():
    pieces = []
    file = SimpleNamespace(write=lambda data: pieces.append(data) or True)
    with tr.Writer(file, bytes) as writer:
        writer.write_many(PAYLOADS)
    assert b"".join(pieces) == framed(PAYLOADS)


def test_a_file_object_that_decompresses_is_read(tmp_path):
    with gzip.open(saved(tmp_path / "a.gz", PAYLOADS, "gzip")) as file:
        assert read(file) == PAYLOADS


def test_a_stream_that_cannot_seek_refuses_a_second_pass():
    reader = tr.Reader(Trickle(framed(PAYLOADS), [100]), bytes)
    assert list(reader) == PAYLOADS
    with pytest.raises(io.UnsupportedOperation, match="only once"):
        list(reader)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_pipe_delivers_each_record_as_it_is_flushed(compression):
    reading, writing = os.pipe()
    with open(reading, "rb") as source, open(writing, "wb") as destination:
        records = iter(tr.Reader(source, bytes))
        with tr.Writer(destination, bytes, compression=compression) as writer:
            for payload in PAYLOADS:
                writer.write(payload)
                writer.flush()
                assert next(records) == payload
        destination.close()
        assert list(records) == []


def test_a_non_blocking_stream_with_no_bytes_is_not_taken_for_the_end():
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with open(reading, "rb", 0) as source, open(writing, "wb"), pytest.raises(BlockingIOError):
        read(source)


def test_a_pipe_given_by_its_path_is_not_silently_empty_the_second_time():
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe, tr.Writer(pipe, bytes) as writer:
        writer.write(b"once")
    with open(reading), tr.Reader(f"/dev/fd/{reading}", bytes) as reader:
        assert list(reader) == [b"once"]
        with pytest.raises(io.UnsupportedOperation, match="only once"):
            list(reader)


def test_a_named_pipe_is_written_in_place_and_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def write():
        with tr.Writer(pipe, bytes) as writer:
            writer.write_many(PAYLOADS)

    (thread := threading.Thread(target=write)).start()
    assert read(pipe) == PAYLOADS
    thread.join()
    assert pipe.is_fifo()


def test_plain_use_loads_no_optional_dependency(tmp_path):
    result = run_python(
        """
        import typedrecord.aio
        with tr.Writer(sys.argv[1], bytes) as writer:
            writer.write(b"a")
        print(list(tr.Reader(sys.argv[1], bytes)), {"fsspec", "isal"} & set(sys.modules))
        sys.modules["fsspec"] = None
        tr.Reader("memory://a", bytes)
        """,
        tmp_path / "a",
    )
    assert result.stdout == "[b'a'] set()\n"
    assert "pip install 'fsspec>=" in result.stderr


def test_a_subclass_of_a_file_is_read_through_its_own_methods(tmp_path):
    class Inverted(io.FileIO):
        def readinto(self, buffer):
            count = super().readinto(buffer)
            buffer[:count] = bytes(byte ^ 0xFF for byte in buffer[:count])
            return count

    (tmp_path / "a").write_bytes(bytes(byte ^ 0xFF for byte in framed([b"a"])))
    with Inverted(tmp_path / "a") as file:
        assert read(file) == [b"a"]
