"""Stores and clients that do not behave as a local disk does."""

import gc
import os
import re
from pathlib import Path

import pytest

import typedrecord as tr
from tests.framing.samples import framed, numbered, read
from typedrecord import CorruptRecordError, TruncatedFileError

fsspec = pytest.importorskip("fsspec")

from tests.streams.standins import Blobs, Hdfs, Hub, SlowCopies, Smb  # noqa: E402
from typedrecord._streams.remote import uploads  # noqa: E402


def write(url, payloads, kind=tr.Writer, **options):
    with kind(url, bytes, **options) as writer:
        writer.write_many(payloads)


def names(moto, bucket):
    moto.files.invalidate_cache()
    return sorted(path.rpartition("/")[2] for path in moto.files.find(bucket))


@pytest.fixture
def all_files_are_large(monkeypatch):
    monkeypatch.setattr(uploads, "_HELD_BYTES", 0)


@pytest.mark.parametrize("kind", [Blobs, Hub])
def test_a_cached_listing_hides_nothing_that_another_client_wrote(kind):
    store = kind.install()
    store.store("box/a", framed(numbered(1)))
    assert read(store.url) == numbered(1)
    store.store("box/a", framed(numbered(3)))
    store.store("box/b", framed(numbered(2)))
    assert read([f"{store.url}/a", f"{store.url}/b"]) == numbered(3) + numbered(2)
    assert len(read(store.url)) == 5
    store.store("box/c", framed(numbered(2)))
    write(f"{store.url}/c", [b"more"], mode="append")
    assert store.objects["box/c"] == framed([*numbered(2), b"more"])


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_a_cache_serves_no_old_copy_to_a_reader_or_an_append(moto, tmp_path, cache):
    url = f"{moto.new_bucket()}/a"
    cached = {"storage_options": {"s3": moto.options, cache: {"cache_storage": str(tmp_path)}}}
    write(f"{cache}::{url}", [b"0"], **cached)
    for count in (1, 2):
        assert len(read(f"{cache}::{url}", **cached)) == count
        write(f"{cache}::{url}", [b"%d" % count], mode="append", **cached)
    assert moto.files.cat_file(url) == framed([b"0", b"1", b"2"])
    assert read(f"{cache}::{url}", **cached) == [b"0", b"1", b"2"]
    moto.files.pipe_file(url, framed([b"x", b"y", b"z"]))
    assert list(tr.Dataset(f"{cache}::{url}", bytes, **cached)) == [b"x", b"y", b"z"]


def test_a_cached_shard_is_downloaded_once_and_a_torn_copy_is_not_trusted(moto, tmp_path):
    bucket = moto.new_bucket()
    moto.files.pipe_file(f"{bucket}/a", data := framed(numbered(500)))
    options = {"s3": moto.options, "simplecache": {"cache_storage": str(tmp_path)}}
    moto.reset()
    for _ in range(2):
        assert read(f"simplecache::{bucket}", storage_options=options) == numbered(500)
        assert (
            tr.Dataset(f"simplecache::{bucket}", bytes, storage_options=options)[7] == b"record 7"
        )
    assert sum(each.sent for each in moto.requests if each.path.endswith("/a")) == len(data)
    (copy,) = (path for path in tmp_path.iterdir() if not path.suffix)
    copy.write_bytes(framed(numbered(3)))
    assert read(f"simplecache::{bucket}", storage_options=options) == numbered(500)


@pytest.mark.parametrize("kind", [Hdfs, Smb, SlowCopies])
def test_replacing_and_appending_arrive_where_a_move_is_refused_or_finishes_later(kind):
    store = kind.install()
    for payloads, mode in ([b"old"], "replace"), ([b"new"], "replace"), ([b"more"], "append"):
        write(f"{store.url}/a", payloads, mode=mode)
    assert store.objects == {"box/a": framed([b"new", b"more"])}
    for count in (3, 3, 2):
        write(f"{store.url}/set/a", numbered(count), tr.ShardedWriter, max_records=1)
        assert read(f"{store.url}/set") == numbered(count)
    assert len(store.objects) == 4


def test_the_old_file_comes_back_if_the_new_one_cannot_take_its_name():
    store = Hdfs.install()
    write(f"{store.url}/a", [b"old"])
    move, new = store.mv, framed([b"new"])
    store.mv = lambda source, target: store.objects[source] == new or move(source, target)
    with pytest.raises(OSError, match=r"did not rename.*the upload is kept as"):
        write(f"{store.url}/a", [b"new"])
    assert read(f"{store.url}/a") == [b"old"]
    assert sorted(store.objects.values()) == sorted([new, framed([b"old"])])


def test_a_copy_that_never_arrives_keeps_its_source(monkeypatch):
    monkeypatch.setattr("typedrecord._streams.remote.base._COPY_SECONDS", 0)
    store = Blobs.install()
    store.cp_file = lambda source, target: store.store(target, b"")
    with pytest.raises(OSError, match="copied 0 of 19 bytes"):
        write(f"{store.url}/a", [b"new"])
    assert framed([b"new"]) in store.objects.values()


def test_a_small_file_needs_no_right_but_to_put_it(moto):
    bucket = moto.new_bucket()
    moto.refuse = lambda request: 403 if request.method != "PUT" or request.is_copy else None
    write(f"{bucket}/a", [b"a"], storage_options=moto.options)
    write(f"{bucket}/b", [b"b"], mode="live", storage_options=moto.options)
    moto.reset()
    assert names(moto, bucket) == ["a", "b"]


def test_a_failed_move_keeps_the_upload_and_says_where(moto, all_files_are_large):
    bucket = moto.new_bucket()
    moto.refuse = lambda request: 403 if request.is_copy else None
    with pytest.raises(PermissionError, match="the upload is kept as") as caught:
        write(f"{bucket}/a", numbered(3), storage_options=moto.options)
    kept = re.search(r"kept as (\S+)\)", str(caught.value))[1]
    assert read(kept, storage_options=moto.options) == numbered(3)


def test_a_hidden_copy_that_may_not_be_deleted_is_reported(moto, all_files_are_large, caplog):
    bucket = moto.new_bucket()
    moto.refuse = lambda request: 403 if request.method in ("DELETE", "POST") else None
    write(f"{bucket}/a", numbered(3), storage_options=moto.options)
    assert read(bucket, storage_options=moto.options) == numbered(3)
    assert f"{names(moto, bucket)[0]} is left over" in caplog.text


def test_a_live_writer_whose_upload_fails_leaves_its_records_on_disk(moto, caplog):
    url = f"{moto.new_bucket()}/a"
    writer = tr.Writer(url, bytes, mode="live", storage_options=moto.options)
    writer.write_many(numbered(3))
    moto.refuse = lambda request: 403
    with pytest.raises(PermissionError):
        writer.flush()
    kept = Path(caplog.messages[-1].rpartition(" are in ")[2])
    assert read(kept) == numbered(3)
    kept.unlink()


def test_an_unclosed_writer_keeps_its_records_under_a_hidden_name(moto):
    bucket = moto.new_bucket()
    with pytest.warns(ResourceWarning, match="unpublished"):
        tr.Writer(f"{bucket}/a", bytes, storage_options=moto.options).write(b"kept")
        gc.collect()
    (hidden,) = names(moto, bucket)
    assert hidden.startswith(".a.")
    assert read(f"{bucket}/{hidden}", storage_options=moto.options) == [b"kept"]


@pytest.mark.parametrize("source", ["data", "data/", "data/*", "*/a", "**"])
def test_an_empty_object_with_a_folders_name_does_not_hide_the_folder(moto, source):
    bucket = moto.new_bucket()
    moto.files.pipe({f"{bucket}/data": b"", f"{bucket}/data/a": framed([b"a"])})
    moto.files.pipe_file(f"{bucket}/empty", b"")
    assert read(f"{bucket}/{source}", storage_options=moto.options) == [b"a"]
    assert read(f"{bucket}/empty", storage_options=moto.options) == []


def test_a_question_mark_in_a_store_is_a_wildcard_and_localhost_is_this_machine(tmp_path):
    store = Blobs.install()
    store.store("box/p1-k=v/p2-k=v", framed([b"a"]))
    assert read(f"{store.url}/p?-k=v/*") == read(f"{store.url}/p1-k=v/p?-k=v") == [b"a"]
    write(f"file://localhost{tmp_path}/a", [b"a"])
    assert read(tmp_path / "a") == read(f"file://localhost{tmp_path}") == [b"a"]


def replaced_in_mid_read(url, replace, **options):
    """The records that come before any error, when `replace` is called after the first."""
    records = iter(tr.Reader(url, bytes, **options))
    seen = [next(records)]
    replace()
    try:
        for record in records:
            seen.append(record)
    except CorruptRecordError as error:
        return seen, error
    return seen, None


@pytest.fixture(params=["pinning", "not pinning"])
def one_file(request, small_blocks):
    """A URL, the options to read it, and a function that stores records there."""
    if request.param == "pinning":
        moto = request.getfixturevalue("moto")
        url, options = f"{moto.new_bucket()}/a", {"storage_options": moto.options}
        return url, options, lambda records: moto.files.pipe_file(url, framed(records))
    store = Blobs.install()
    return f"{store.url}/a", {}, lambda records: store.store("box/a", framed(records))


@pytest.mark.parametrize("count", [20, 200, 300])
def test_a_file_that_is_replaced_while_it_is_read_is_not_spliced(one_file, count):
    url, options, put = one_file
    put(old := [b"old %03d" % n for n in range(200)])
    new = [b"new %03d" % n for n in range(count)]
    seen, error = replaced_in_mid_read(url, lambda: put(new), **options)
    assert seen == old[: len(seen)]
    assert "has changed since it was opened" in str(error)
    assert error.path == url


def test_a_live_file_is_read_however_often_it_grows(one_file):
    url, options, put = one_file
    put(numbered(200))
    seen = []
    for record in tr.Reader(url, bytes, **options):
        if len(seen) % 30 == 0:
            put(numbered(201 + len(seen)))
        seen.append(record)
    assert len(seen) > 200
    assert seen == numbered(len(seen))


def test_a_dataset_goes_on_after_an_append_and_names_a_file_that_shrank(one_file):
    url, options, put = one_file
    put(numbered(200))
    dataset = tr.Dataset(url, bytes, **options)
    put(numbered(300))
    assert (len(dataset), dataset[[199, 3]]) == (200, [b"record 199", b"record 3"])
    put(numbered(5))
    with pytest.raises(TruncatedFileError, match="has changed") as caught:
        dataset[199]
    assert caught.value.path == url


def test_a_broken_connection_resumes_from_its_offset(small_blocks, no_pauses):
    store = Blobs.install()
    store.store("box/a", data := framed(numbered(200)))
    outcomes = iter([None, ConnectionResetError, TimeoutError, None, RuntimeError])

    def fail_now_and_then():
        if error := next(outcomes, None):
            raise error

    store.on_fetch = fail_now_and_then
    assert read(f"{store.url}/a") == numbered(200)
    assert store.counts["fetched"] == len(data)


def test_a_connection_that_stays_broken_is_tried_five_times(no_pauses):
    store = Blobs.install()
    store.store("box/a", framed(numbered(2)))

    def fail():
        store.counts["attempts"] += 1
        raise ConnectionResetError

    store.on_fetch = fail
    with pytest.raises(ConnectionResetError, match="box/a"):
        read(f"{store.url}/a", on_corrupt="skip")
    assert store.counts["attempts"] == 5


def test_a_hub_is_not_listed_for_each_shard_and_takes_one_commit_for_a_flush():
    store = Hub.install("hf")
    for number in range(20):
        store.store(f"box/set/a{number:02d}", framed(numbered(2)))
    assert len(read(f"{store.url}/set")) == len(tr.Dataset(f"{store.url}/set", bytes)[:]) == 40
    assert store.counts["listings"] <= 4
    store.counts.clear()
    write(f"{store.url}/live", [b"a"], mode="live")
    assert store.counts["commits"] == 1


def test_a_client_that_reads_ahead_is_asked_only_for_the_records():
    store = Blobs.install()
    store.store("box/a", framed([bytes(84)] * 20_000))
    dataset = tr.Dataset(f"{store.url}/a", bytes)
    store.counts.clear()
    assert [dataset[n] for n in range(0, 20_000, 1000)] == [bytes(84)] * 20
    assert store.counts["fetched"] == 20 * 100


def test_parts_grow_so_that_ten_thousand_hold_the_largest_object():
    class Target:
        name = "a"
        parts = 0

        def create(self):
            return self

        def write(self, data):
            self.parts += 1

    # One byte stands for the 5 MiB that a part starts at, so this is 500 GB.
    upload = uploads.DirectUpload(target := Target())
    for _ in range(100_000):
        upload.write(b"x")
    assert target.parts < 7000


def test_s3fs_is_told_the_larger_size_of_a_part(moto, monkeypatch, all_files_are_large):
    monkeypatch.setattr(uploads, "_PARTS_SO_FAR", 2)
    options = {"storage_options": moto.options | {"default_block_size": 5 << 20}}
    url = f"{moto.new_bucket()}/a"
    write(url, [bytes(1 << 20)] * 40, **options)
    assert sum("partNumber" in request.query for request in moto.requests) <= 5
    assert read(url, **options) == [bytes(1 << 20)] * 40


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_goes_on_with_a_download_of_its_own(one_file):
    url, options, put = one_file
    put(numbered(300))
    records = iter(tr.Reader(url, bytes, **options))
    first = [next(records) for _ in range(60)]
    if not (child := os.fork()):
        try:
            os._exit(first + list(records) != numbered(300))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert first + list(records) == numbered(300)


def test_a_file_that_grows_with_every_request_can_be_indexed_and_divided():
    store = Blobs.install()
    store.store("box/a", framed(numbered(100)))

    def grow():
        store.counts["growths"] += 1
        store.store("box/a", framed(numbered(100 + store.counts["growths"])))

    store.on_fetch = grow
    dataset = tr.Dataset(f"{store.url}/a", bytes)
    assert dataset[[3, 99]] + [dataset[50]] == [b"record 3", b"record 99", b"record 50"]
    share = read(f"{store.url}/a", shard=(1, 2))
    assert len(share) >= 50
    assert share == numbered(len(share), start=int(share[0].split()[1]))
