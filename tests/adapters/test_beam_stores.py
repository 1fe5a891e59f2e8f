"""Beam's file systems: its real S3 and HDFS classes, over moto and over a folder."""

import io
import logging
import re
from contextlib import contextmanager

import pytest

from tests.storage.servers import Moto
from tests.wire.samples import framed, numbered, read

beam = pytest.importorskip("apache_beam")
pytestmark = pytest.mark.slow

from apache_beam.io import hadoopfilesystem  # noqa: E402
from apache_beam.io.filesystem import FileSystem  # noqa: E402
from apache_beam.io.filesystems import FileSystems  # noqa: E402
from apache_beam.options.pipeline_options import PipelineOptions  # noqa: E402
from apache_beam.testing.util import assert_that, equal_to  # noqa: E402

from typedrecord import CorruptRecordError  # noqa: E402
from typedrecord._storage.remote import uploads  # noqa: E402
from typedrecord.beam import ReadRecords, WriteRecords  # noqa: E402
from typedrecord.beam._locations import beam_location, name_to_delete  # noqa: E402


def pipeline(**options):
    return beam.Pipeline("FnApiRunner", PipelineOptions([], **options))


class HdfsPackage:
    """The `hdfs` package and its client, with HDFS's rules, over a local folder."""

    class HdfsError(Exception):
        pass

    def __init__(self, root):
        self._root = root

    def InsecureClient(self, url, user):
        return self

    def _at(self, path):
        return self._root / path.lstrip("/")

    def status(self, path, strict=True):
        if not (place := self._at(path)).exists():
            return None
        size = 0 if place.is_dir() else place.stat().st_size
        return {"length": size, "modificationTime": place.stat().st_mtime * 1000}

    def list(self, path, status):
        if not self._at(path).is_dir():
            raise self.HdfsError(f"{path} is not a directory")
        return [(p.name, self.status(f"{path}/{p.name}")) for p in self._at(path).iterdir()]

    def write(self, path):
        self._at(path).parent.mkdir(parents=True, exist_ok=True)
        return self._at(path).open("xb")

    @contextmanager
    def read(self, path, offset, length):
        yield io.BytesIO(self._at(path).read_bytes()[offset : offset + length])

    def rename(self, source, target):
        if self._at(target).exists():
            raise self.HdfsError(f"unable to rename {source}")
        self._at(source).rename(self._at(target))

    def delete(self, path, recursive):
        place = self._at(path)
        place.rmdir() if place.is_dir() else place.unlink(missing_ok=True)


def test_a_set_is_written_replaced_and_read_on_hdfs(tmp_path, monkeypatch):
    monkeypatch.setattr(hadoopfilesystem, "hdfs", HdfsPackage(tmp_path), raising=False)
    options = {"hdfs_host": "unused", "hdfs_port": 1, "hdfs_user": "me"}
    for count in (9, 4):
        with pipeline(**options) as running:
            records = running | beam.Create(numbered(count))
            _ = records | WriteRecords("hdfs://data/set/a", bytes, num_shards=2)
    assert sorted(read(tmp_path / "data/set")) == numbered(4)
    assert len(list((tmp_path / "data/set").iterdir())) == 3
    (tmp_path / "data/set/a-folder").mkdir()
    shards = [f"hdfs://data/set/a-0000{n}-of-00002" for n in range(2)]
    with pipeline(**options) as running:
        sources = [*shards, "hdfs://data/set", "hdfs://data/set/a-*", "hdfs://data/**/a-*"]
        assert_that(running | ReadRecords(sources, bytes), equal_to(numbered(4) * 4))


@pytest.fixture
def moto(monkeypatch):
    pytest.importorskip("s3fs")
    pytest.importorskip("moto.server")
    with Moto().serving() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.options["endpoint_url"])
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        server.beam = {"s3_endpoint_url": server.options["endpoint_url"]}
        monkeypatch.setattr(FileSystems, "_pipeline_options", PipelineOptions([], **server.beam))
        yield server


def test_each_pipeline_writes_and_reads_s3_with_one_client(moto, caplog):
    def clients_made():
        """botocore logs this line for each, whoever asks for it."""
        return sum(line.startswith("Setting s3 timeout") for line in caplog.messages)

    bucket = moto.new_bucket()
    caplog.set_level(logging.DEBUG, "botocore.endpoint")
    with pipeline(**moto.beam) as running:
        records = running | beam.Create(numbered(30))
        _ = records | WriteRecords(f"{bucket}/data/a", bytes, num_shards=2)
    assert clients_made() == 1
    names = sorted(path.rpartition("/")[2] for path in moto.files.find(bucket))
    assert names == ["_a.manifest.json", "a-00000-of-00002", "a-00001-of-00002"]
    with pipeline(**moto.beam) as running:
        found = ReadRecords([f"{bucket}/data", f"{bucket}/**/a-*"], bytes, split_bytes=200)
        assert_that(running | found, equal_to(numbered(30) * 2))
    assert clients_made() == 2


def test_an_empty_shard_is_stored_on_s3(moto):
    bucket = moto.new_bucket()
    with pipeline(**moto.beam) as running:
        _ = running | beam.Create([b"a"]) | WriteRecords(f"{bucket}/a", bytes, num_shards=2)
    assert moto.files.size(f"{bucket}/a-00001-of-00002") == 0
    assert read(bucket, storage_options=moto.options) == [b"a"]


def test_a_discarded_upload_stores_nothing_and_is_not_left_open(moto):
    bucket = moto.new_bucket()
    sink = beam_location(f"{bucket}/a").open_direct(fsync=False)
    sink.write(bytes(6 << 20))
    assert moto.files.list_multipart_uploads(bucket.removeprefix("s3://"))
    sink.discard()
    assert moto.files.list_multipart_uploads(bucket.removeprefix("s3://")) == []
    assert moto.files.find(bucket) == []


def test_a_file_on_s3_is_held_to_its_version_even_within_one_second(moto):
    moto.files.pipe_file(url := f"{moto.new_bucket()}/a", b"old")
    opened = beam_location(url).open()
    moto.files.pipe_file(url, b"new")
    with pytest.raises(CorruptRecordError):
        opened.read_at(0, 3)


def test_publishing_at_a_buckets_root_does_not_list_the_bucket(moto):
    bucket = moto.new_bucket()
    moto.reset()
    with pipeline(**moto.beam) as running:
        _ = running | beam.Create(numbered(3)) | WriteRecords(f"{bucket}/a", bytes, num_shards=1)
    listings = [each.query for each in moto.requests if "list-type" in each.query]
    assert listings
    assert [query for query in listings if "prefix=&" in f"{query}&"] == []
    assert sorted(read(bucket, storage_options=moto.options)) == numbered(3)


def test_a_refused_copy_is_an_error_and_keeps_its_source(moto):
    bucket = moto.new_bucket()
    moto.files.pipe_file(f"{bucket}/a", framed([b"a"]))
    moto.refuse = lambda request: 403 if request.is_copy else None
    with pytest.raises(PermissionError):
        beam_location(f"{bucket}/a").move_to(beam_location(f"{bucket}/b"))
    assert read(bucket, storage_options=moto.options) == [b"a"]


def test_beams_parts_grow_with_the_file(moto, monkeypatch):
    monkeypatch.setattr(uploads, "_PARTS_SO_FAR", 2)
    url = beam_location(f"{moto.new_bucket()}/a")
    url.open_direct(fsync=False).fill(lambda sink: [sink.write(bytes(1 << 20)) for _ in range(40)])
    assert url.size() == 40 << 20
    assert sum("partNumber" in request.query for request in moto.requests) <= 5


@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_a_name_to_delete_is_escaped_for_the_store_that_takes_it_for_a_glob():
    pattern = FileSystem.translate_pattern(name_to_delete("gs", "b/a[1]"))
    assert [name for name in ("b/a[1]", "b/a1") if re.match(pattern, name)] == ["b/a[1]"]
    assert name_to_delete("s3", "b/a[1]") == "b/a[1]"
