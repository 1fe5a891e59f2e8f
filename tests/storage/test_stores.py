"""Stores and clients that do not behave as a local disk does."""

import errno
import gc
import itertools
import math
import operator
import os
import re
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

import typedrecord as tr
from tests.wire.samples import framed, numbered, read
from typedrecord import CorruptRecordError, TruncatedFileError

fsspec = pytest.importorskip("fsspec")

from tests.storage.standins import Blobs, CommittingHub, GetOnly, Hdfs, Hub, SlowCopies, Smb  # noqa: E402
from typedrecord._storage.remote import uploads  # noqa: E402
from typedrecord._storage.remote import url as urls  # noqa: E402
from typedrecord._storage.sources import location_of  # noqa: E402


def write(url, payloads, kind=tr.Writer, **options):
    with kind(url, bytes, **options) as writer:
        writer.write_many(payloads)


def names(moto, bucket):
    moto.files.invalidate_cache()
    return sorted(path.rpartition("/")[2] for path in moto.files.find(bucket))


@pytest.fixture
def all_files_are_large(monkeypatch):
    monkeypatch.setattr(uploads, "_HELD_BYTES", 0)


class OneConnection(Blobs):
    """As SFTP: a host in the URL, one request at a time, and one client for all its URLs."""

    in_use = threading.Lock()

    @classmethod
    def _strip_protocol(cls, path):
        return re.sub(r"^\w+://[^/]*/", "", path).rstrip("/")

    def info(self, path):
        assert self.in_use.acquire(blocking=False), "two requests at once"
        time.sleep(0.005)
        self.in_use.release()
        return super().info(path)


def test_a_client_that_many_urls_share_gets_one_request_at_a_time(no_pauses):
    store = OneConnection.install()
    for name in "abcdef":
        store.store(f"box/{name}", framed([name.encode()]))
    urls = [f"{store.protocol[0]}://host/box/{name}" for name in "abcdef"]
    assert b"".join(read(urls)) == b"abcdef"


@pytest.mark.parametrize("cache", ["", "simplecache::"])
def test_a_remedy_keeps_the_host_of_its_url(cache):
    site = f"{OneConnection.install().protocol[0]}://host:22/box"
    for name in ("train", "test"):
        write(f"{site}/{name}", [name.encode()], tr.ShardedWriter)
    with pytest.raises(ValueError, match=re.escape(f"'{cache}{site}/*' to read them all")):
        read(cache + site.replace("://", "://me:passw0rd@"))


@pytest.mark.parametrize("by_query", [False, True])
def test_a_cache_does_not_take_two_files_of_one_size_for_the_same(site, tmp_path, by_query):
    site.tag_of = (lambda data: {"ETag": "time-size"}) if by_query else lambda data: {}
    options = {"simplecache": {"cache_storage": str(tmp_path)}}
    for record in "ab":
        site.files["/get"] = framed([record.encode()])
        url = f"simplecache::{site.url}/get" + (f"?id={record}" if by_query else "")
        assert tr.Dataset(url, bytes, storage_options=options)[:] == [record.encode()]
    assert site.requests.count(("GET", "/get", None)) == 2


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
    assert len(list(tmp_path.iterdir())) == 1


def test_an_append_goes_past_the_cache_of_a_store_that_tells_no_versions(tmp_path):
    store = Blobs.install()
    url, options = f"simplecache::{store.url}/a", {"simplecache": {"cache_storage": str(tmp_path)}}
    store.objects["box/a"], store.tags["box/a"] = framed([b"old"]), None
    assert read(url, storage_options=options) == [b"old"]
    store.objects["box/a"] = framed([b"new"])
    write(url, [b"more"], mode="append", storage_options=options)
    assert store.objects["box/a"] == framed([b"new", b"more"])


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
    (copy,) = tmp_path.iterdir()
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
    monkeypatch.setattr("typedrecord._storage.remote.location._COPY_SECONDS", 0)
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


def test_a_second_writer_is_refused_under_fsspecs_name_for_the_disk(tmp_path):
    with tr.Writer(tmp_path / "a", bytes), pytest.raises(OSError, match="writer"):
        write(f"local://{tmp_path}/a", [b"second"])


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


@pytest.mark.parametrize(("count", "kind"), [(300, CorruptRecordError), (5, TruncatedFileError)])
def test_a_dataset_refuses_a_file_that_changed_until_it_is_opened_again(one_file, count, kind):
    url, options, put = one_file
    put(numbered(200))
    dataset = tr.Dataset(url, bytes, **options)
    put(numbered(count))
    for indices in (3, 199, [3, 199], slice(None)):
        with pytest.raises(kind) as caught:
            dataset[indices]
        assert caught.value.path == url
    assert tr.Dataset(url, bytes, **options)[:] == numbered(count)


@pytest.mark.parametrize("fetches", range(1, 7))
def test_no_block_is_given_before_its_version_is_confirmed(small_blocks, fetches):
    store = Blobs.install()
    store.store("box/a", framed(old := [b"old %05d" % n for n in range(280)]))
    asked = itertools.count()
    new = framed([record.upper() for record in old])
    store.on_fetch = lambda: next(asked) == fetches and store.store("box/a", new)
    seen, error = replaced_in_mid_read(f"{store.url}/a", lambda: None)
    assert isinstance(error, CorruptRecordError)
    assert seen == old[: len(seen)]


def test_a_version_is_asked_for_once_for_many_blocks_and_once_for_a_batch(small_blocks):
    store = Hub.install("hf")
    store.store("box/a", framed(records := [bytes(984)] * 320))
    assert read(f"{store.url}/a") == records
    assert store.counts["looks"] <= 320 // 16 + 5
    dataset = tr.Dataset(f"{store.url}/a", bytes)
    store.counts.clear()
    assert dataset[range(0, 320, 20)] == records[:16]
    assert store.counts["looks"] == 1


def test_a_store_that_sends_part_of_each_range_is_asked_for_the_rest(small_blocks):
    store = Blobs.install()
    store.store("box/a", framed(numbered(200)))
    store.longest_range = 240
    assert read(store.url) == tr.Dataset(store.url, bytes)[:] == numbered(200)
    store.longest_range = 0
    with pytest.raises(OSError, match="fewer bytes"):
        read(store.url)


@pytest.mark.parametrize("name", ["a", "a-00000-of-00001"])
def test_a_reader_that_may_get_and_not_list_reads_by_name(name):
    store = GetOnly.install()
    store.store(f"box/{name}", framed(numbered(5)))
    assert read(f"{store.url}/{name}") == tr.Dataset(f"{store.url}/{name}", bytes)[:] == numbered(5)
    with pytest.raises(PermissionError):
        read(f"{store.url}/other")


@pytest.fixture
def stored_set(moto):
    bucket = moto.new_bucket()
    write(f"{bucket}/a", numbered(4), tr.ShardedWriter, max_records=2, storage_options=moto.options)
    return bucket


@pytest.mark.parametrize("kind", [tr.Reader, tr.Dataset])
@pytest.mark.parametrize("source", ["", "/a-00000-of-00002"])
@pytest.mark.parametrize(
    ("status", "code"), [(400, "KMS.DisabledException"), (403, "InvalidObjectState")]
)
def test_a_manifest_that_is_there_and_refused_is_an_error(
    moto, stored_set, kind, source, status, code
):
    moto.code = code
    moto.refuse = lambda asked: asked.method == "GET" and "manifest" in asked.path and status
    with pytest.raises(OSError) as caught:
        list(kind(stored_set + source, bytes, storage_options=moto.options))
    assert caught.value.filename == f"{stored_set}/_a.manifest.json"


@pytest.mark.parametrize("source", ["", "/a-00000-of-00002"])
def test_a_throttle_with_status_400_is_waited_out_at_every_request(
    moto, stored_set, no_pauses, source
):
    expected = read(stored_set + source, storage_options=moto.options)
    seen = Counter()

    def at_first(request):
        seen[key := (request.method, request.path, request.query)] += 1
        return 400 if seen[key] == 1 else None

    moto.code, moto.refuse = "KMS.ThrottlingException", at_first
    assert read(stored_set + source, storage_options=moto.options) == expected
    seen.clear()
    assert tr.Dataset(stored_set + source, bytes, storage_options=moto.options)[:] == expected


def test_a_set_is_sent_to_a_hub_one_commit_at_a_time():
    store = CommittingHub.install("hf")
    write(f"{store.url}/a", numbered(20), tr.ShardedWriter, max_records=1)
    assert (read(store.url), store.counts["conflicts"]) == (numbered(20), 0)


@pytest.mark.parametrize("quota", range(13))
def test_a_hub_that_runs_out_of_commits_keeps_a_whole_set_and_can_go_on(no_pauses, quota):
    store = CommittingHub.install("hf")
    write(f"{store.url}/a", [b"old"], tr.ShardedWriter)
    store.quota = quota
    with pytest.raises(OSError, match="hf upload"):
        write(f"{store.url}/a", numbered(3), tr.ShardedWriter, max_records=1)
    kept = read(store.url)
    assert kept in ([b"old"], numbered(3))
    store.quota = math.inf
    if kept == [b"old"]:
        write(f"{store.url}/a", numbered(3), tr.ShardedWriter, max_records=1)
    else:
        tr.commit_parts(f"{store.url}/a")
    assert (read(store.url), len(store.objects)) == (numbered(3), 4)


@pytest.mark.parametrize("layer", [False, True], ids=["plain", "below dir::"])
def test_a_large_copy_is_made_in_no_more_parts_than_s3_takes(
    moto, monkeypatch, all_files_are_large, layer
):
    monkeypatch.setattr(urls, "_S3_PART_BYTES", 1)
    monkeypatch.setattr(urls, "_S3_MOST_PARTS", 2)
    bucket, records = moto.new_bucket(), [bytes([n]) * (1 << 20) for n in range(11)]
    url, options = f"{bucket}/a", moto.options
    if layer:
        url, options = "dir://a", {"fs": moto.files, "path": bucket}
    write(url, records, storage_options=options)
    assert sum(request.is_copy for request in moto.requests) == 2
    assert read(bucket, storage_options=moto.options) == records


def test_a_large_copy_that_fails_leaves_no_upload_open(moto, monkeypatch, all_files_are_large):
    monkeypatch.setattr(urls, "_S3_PART_BYTES", 20)
    bucket = moto.new_bucket()
    moto.refuse = lambda request: request.is_copy and "partNumber=2" in request.query and 403
    with pytest.raises(PermissionError):
        write(f"{bucket}/a", numbered(3), storage_options=moto.options)
    assert moto.files.list_multipart_uploads(bucket.removeprefix("s3://")) == []


@pytest.mark.parametrize("earlier", [[], [b"earlier"]])
def test_of_two_writers_that_append_the_later_is_refused_and_keeps_its_records(
    tmp_path, monkeypatch, earlier
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    store = Blobs.install()
    if earlier:
        write(f"{store.url}/a", earlier)
    slow = tr.Writer(f"{store.url}/a", bytes, mode="append")
    slow.write(b"slow")
    write(f"{store.url}/a", [b"quick"], mode="append")
    with pytest.raises(OSError) as caught:
        slow.close()
    assert caught.value.errno == errno.EBUSY
    assert (read(store.url), read(tmp_path)) == ([*earlier, b"quick"], [*earlier, b"slow"])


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
    parts, target = [], location_of("a")
    outlet = uploads.Outlet(parts.append, finish=list)
    upload = uploads.DirectUpload(target, outlet, operator.call, is_new_name=False)
    # One byte stands for the 5 MiB that a part starts at, so this is 500 GB.
    for _ in range(100_000):
        upload.write(b"x")
    assert 1000 < len(parts) < 7000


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
