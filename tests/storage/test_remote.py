import asyncio
import functools
import http.server
import os
import pickle
import random
import re
import shutil
import tarfile
import threading
import uuid
import zipfile
from dataclasses import dataclass
from typing import Any

import pytest

import typedrecord as tr
from tests.wire.samples import PAYLOADS, framed, numbered, read, saved
from typedrecord import CorruptRecordError, TruncatedFileError, aio

fsspec = pytest.importorskip("fsspec")


@dataclass
class Store:
    url: str
    options: dict
    files: Any

    def names(self):
        self.files.invalidate_cache()
        return sorted(path.rpartition("/")[2] for path in self.files.find(self.url))

    def write(self, name, payloads, kind=tr.Writer, **options):
        with kind(f"{self.url}/{name}", bytes, **self.options, **options) as writer:
            writer.write_many(payloads)

    def read(self, name, **options):
        return read(f"{self.url}/{name}", **self.options, **options)


@pytest.fixture
def s3_options(moto):
    return moto.options


def new_store(protocol, options):
    url = f"{protocol}://bucket-{uuid.uuid4().hex}"
    files = fsspec.filesystem(protocol, **options)
    files.mkdir(url)
    return Store(url, {"storage_options": options}, files)


@pytest.fixture
def s3(s3_options):
    return new_store("s3", s3_options)


@pytest.fixture(params=["memory", "s3"])
def store(request):
    return new_store("memory", {}) if request.param == "memory" else request.getfixturevalue("s3")


def test_files_globs_and_folders_are_written_and_read(store):
    store.write("data/b.gz", [b"b"])
    store.write("data/a", [b"a"])
    store.write("data/deep/c", [b"c"])
    store.write("data/_temporary/d", [b"d"])
    store.write("data/odd[1]/e", [])
    assert store.names() == ["a", "b.gz", "c", "d", "e"]
    assert store.read("data/b.gz") == [b"b"]
    assert store.read("data") == store.read("data/") == store.read("data/*") == [b"a", b"b"]
    assert store.read("data/*/*") == [b"c"]
    assert store.read("data/**") == store.read("**/[a-d]*") == [b"a", b"b", b"c"]
    for absent in ("data/z*", "data/z", "nowhere/*"):
        with pytest.raises(FileNotFoundError):
            store.read(absent)


@pytest.mark.parametrize("mode", ["replace", "live"])
def test_a_folder_is_refused_as_a_destination(store, mode):
    store.write("data/a", [b"a"])
    for folder in ("data", "new/", ""):
        with pytest.raises(IsADirectoryError):
            store.write(folder, [b"b"], mode=mode)
    assert store.names() == ["a"]


def test_an_exception_publishes_nothing_even_after_parts_were_uploaded(store):
    store.write("a", [b"old"])
    with pytest.raises(KeyError), tr.Writer(f"{store.url}/a", bytes, **store.options) as writer:
        writer.write_many([bytes(1 << 20)] * 55)
        assert store.read("") == [b"old"]
        raise KeyError
    assert (store.names(), store.read("a")) == (["a"], [b"old"])
    if store.url.startswith("s3"):
        assert store.files.list_multipart_uploads(store.url.removeprefix("s3://")) == []


def test_an_upload_that_the_server_refuses_raises_and_publishes_nothing(s3):
    writer = tr.Writer(f"{s3.url}/a", bytes, **s3.options)
    writer.write(b"lost")
    s3.files.rmdir(s3.url.removeprefix("s3://"))
    with pytest.raises(OSError):
        writer.close()
    s3.files.mkdir(s3.url)
    assert s3.names() == []


def test_live_and_append_modes_show_each_flush(store):
    with tr.Writer(f"{store.url}/a", bytes, mode="live", **store.options) as writer:
        for count, payload in enumerate(PAYLOADS[:3], 1):
            writer.write(payload)
            writer.flush()
            assert store.read("a") == PAYLOADS[:count]
    store.write("a", PAYLOADS[3:], mode="append")
    assert (store.names(), store.read("a")) == (["a"], PAYLOADS)


def test_shards_are_replaced_and_held_to_their_manifest(store):
    store.write("set/train", numbered(9), tr.ShardedWriter, max_records=3)
    store.write("set/train", numbered(4), tr.ShardedWriter, max_records=2)
    shards = ["train-00000-of-00002", "train-00001-of-00002"]
    assert store.names() == ["_train.manifest.json", *shards]
    assert sorted(r for i in range(5) for r in store.read("set", shard=(i, 5))) == numbered(4)
    store.files.pipe_file(f"{store.url}/set/{shards[0]}", framed(numbered(1)))
    with pytest.raises(TruncatedFileError):
        store.read(f"set/{shards[0]}")
    store.files.rm_file(f"{store.url}/set/{shards[0]}")
    with pytest.raises(CorruptRecordError, match="missing"):
        store.read("set/train*")


def test_a_dataset_reads_a_set_that_has_both_a_manifest_and_indexes(store):
    store.write("set/train", numbered(4), tr.ShardedWriter, max_records=2)
    tr.Dataset(f"{store.url}/set", bytes, **store.options).write_index()
    assert list(tr.Dataset(f"{store.url}/set", bytes, **store.options)) == numbered(4)


def test_a_set_that_another_client_rewrote_is_read_at_its_new_size(s3):
    s3.write("train", numbered(9), tr.ShardedWriter)
    readers = [tr.Reader(s3.url, bytes, shard=shard, **s3.options) for shard in (None, (0, 2))]
    options = {**s3.options["storage_options"], "skip_instance_cache": True}
    with tr.ShardedWriter(f"{s3.url}/train", bytes, storage_options=options) as writer:
        writer.write_many(numbered(4))
    assert [list(reader) for reader in readers] == [numbered(4), numbered(2)]


@pytest.mark.parametrize("old", [[], [b"old"]])
def test_a_set_whose_upload_fails_near_the_end_publishes_nothing(monkeypatch, old):
    store = new_store("memory", {})
    if old:
        store.write("train", old, tr.ShardedWriter)
    before = store.names()

    def close_or_fail(file):
        if b"typedrecord-manifest" in file.getvalue():
            raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr("fsspec.implementations.memory.MemoryFile.close", close_or_fail)
        store.write("train", numbered(3), tr.ShardedWriter, max_records=1)
    assert store.names() == before


def test_a_dataset_and_a_reader_work_after_pickling(store):
    store.write("a", numbered(50))
    tr.Dataset(store.url, bytes, **store.options).write_index()
    assert store.names() == ["a", "a.idx"]
    dataset = pickle.loads(pickle.dumps(tr.Dataset(store.url, bytes, **store.options)))
    assert dataset[[49, 3]] == [b"record 49", b"record 3"]
    reader = pickle.loads(pickle.dumps(tr.Reader(store.url, bytes, **store.options)))
    assert list(reader) == list(dataset) == numbered(50)


def test_a_dataset_fetches_only_the_record_asked_for(s3, monkeypatch):
    payloads = [random.Random(n).randbytes(100_000) for n in range(20)]
    s3.write("a", payloads)
    dataset = tr.Dataset(f"{s3.url}/a", bytes, **s3.options)
    requests, call = [], s3.files._call_s3

    async def record_request(method, *arguments, **options):
        requests.append((method, options.get("Range")))
        return await call(method, *arguments, **options)

    monkeypatch.setattr(s3.files, "_call_s3", record_request)
    assert dataset[2] == payloads[2]
    assert requests == [("get_object", "bytes=200032-300047")]


def test_the_async_classes_take_urls(store):
    async def main():
        async with aio.Writer(f"{store.url}/a", bytes, **store.options) as writer:
            await writer.write_many(PAYLOADS)
        assert [each async for each in aio.Reader(store.url, bytes, **store.options)] == PAYLOADS
        assert await aio.Dataset(store.url, bytes, **store.options).get(-1) == PAYLOADS[-1]

    asyncio.run(main())


def test_a_file_in_an_archive_is_read_through_a_chained_url(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("train-1.tfrecord", framed(PAYLOADS))
    assert read(f"zip://train-1.tfrecord::{tmp_path}/all.zip") == PAYLOADS
    assert read(f"zip://*.tfrecord::file://{tmp_path}/all.zip") == PAYLOADS


@pytest.mark.parametrize("by_name", [False, True])
def test_archives_that_hold_the_same_names_are_told_apart(tmp_path, by_name):
    sources, expected = [], []
    for size in (1, 2):
        records = [bytes([n]) * size for n in range(10)]
        with tr.ShardedWriter(tmp_path / "set/t-{}", bytes, max_records=1) as writer:
            writer.write_many(records)
        archive = shutil.make_archive(tmp_path / str(size), "zip", tmp_path, "set")
        sources += [f"zip://set/t-{n}::{archive}" for n in (range(10) if by_name else "*")]
        expected += records
    assert read(sources) == tr.Dataset(sources, bytes)[:] == expected


def test_a_search_in_an_archive_names_the_archive_and_its_remedy_works(tmp_path):
    for name in ("test", "train"):
        with tr.ShardedWriter(tmp_path / "all/sets" / name, bytes) as writer:
            writer.write(name.encode())
    archive = shutil.make_archive(tmp_path / "all[1]", "zip", tmp_path / "all")
    everything = f"zip://sets/*::{archive}"
    with pytest.raises(ValueError, match=re.escape(f"{everything!r} to read them all")):
        read(f"zip://sets::{archive}")
    assert read(everything) == read(f"zip://*/::{archive}") == [b"test", b"train"]


def test_archives_that_share_a_cache_do_not_share_its_copies(tmp_path):
    options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
    for record in (b"a", b"b"):
        os.utime(saved(tmp_path / "t", [record]), (0, 0))
        with tarfile.open(archive := tmp_path / f"{record.decode()}.tar", "w") as file:
            file.add(tmp_path / "t", "t")
        assert read(f"simplecache::tar://t::{archive}", storage_options=options) == [record]


def test_a_web_address_is_read_and_its_signature_kept_out_of_errors(tmp_path):
    pytest.importorskip("aiohttp")
    saved(tmp_path / "train-1.gz", PAYLOADS, "gzip")
    saved(tmp_path / "large", [bytes(1 << 20)] * 12)
    (tmp_path / "cut").write_bytes(framed(PAYLOADS)[:-1])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            site = f"http://127.0.0.1:{server.server_port}"
            assert read(f"{site}/train-1.gz") == read(f"{site}/train-1.gz?sign=12") == PAYLOADS
            with pytest.raises(TruncatedFileError) as caught:
                read(f"{site}/cut?sign=12")
            assert caught.value.path == f"{site}/cut"
            assert read(f"{site}/large") == [bytes(1 << 20)] * 12
            with pytest.raises(OSError, match="ignores requests for byte ranges"):
                tr.Dataset(f"{site}/large", bytes)
            with pytest.raises(FileNotFoundError):
                read(f"{site}/absent?sign=12")
        finally:
            server.shutdown()
