import io
import json
import os
from pathlib import Path

import pytest

import typedrecord as tr
from tests.adapters import steps
from tests.adapters.samples import SAMPLES, Row, Sample, write, write_rows
from typedrecord._engines.writing import WriteJob
from typedrecord._storage.sources import location_of
from typedrecord.testing import assert_equal

beam = pytest.importorskip("apache_beam")

from apache_beam.options.pipeline_options import PipelineOptions  # noqa: E402
from apache_beam.runners.portability.fn_api_runner import FnApiRunner  # noqa: E402
from apache_beam.testing.util import assert_that, equal_to  # noqa: E402

from typedrecord.beam import ReadRecords, WriteRecords, _PartSink  # noqa: E402

pytestmark = pytest.mark.slow


def pipeline(repeats=0, **options):
    return beam.Pipeline(FnApiRunner(bundle_repeat=repeats), PipelineOptions([], **options))


def rows(count):
    return beam.Create([Row(id=id) for id in range(count)])


def ids_in(source):
    return sorted(row.id for row in tr.Reader(source, Row))


def expect_ids(records, ids):
    assert_that(records | beam.Map(lambda row: row.id), equal_to(list(ids)))


def letters_to(folder):
    folder.mkdir()
    return beam.Map(steps.keep_letter, str(folder))


def test_worker_processes_read_transform_and_write_shards_for_tensorflow(tf, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    write(tmp_path / "in" / "plain", dict, [{"id": id} for id in [*range(300), -1]])
    write(tmp_path / "in" / "small.gz", Row, [Row(id=id) for id in range(300, 400)])
    (tmp_path / "pids").mkdir()
    with pipeline(direct_num_workers=2, direct_running_mode="multi_processing") as running:
        bad = letters_to(tmp_path / "letters")
        _ = (
            running
            | ReadRecords(tmp_path / "in", Row, dead_letter=bad, split_bytes=200)
            | beam.Map(steps.doubled, str(tmp_path / "pids"))
            | WriteRecords(tmp_path / "out" / "rows.tfrecord.gz", Row, num_shards=3)
        )
    shards = [f"rows.tfrecord-0000{index}-of-00003.gz" for index in range(3)]
    assert sorted(os.listdir(tmp_path / "out")) == ["_rows.tfrecord.manifest.json", *shards]
    payloads = tf.data.TFRecordDataset([str(tmp_path / "out" / name) for name in shards], "GZIP")
    (batch,) = payloads.batch(1000)
    ids = tf.io.parse_example(batch, {"id": tf.io.FixedLenFeature([], tf.int64)})["id"]
    assert sorted(ids.numpy()) == ids_in(tmp_path / "out") == list(range(0, 800, 2))
    assert len({*os.listdir(tmp_path / "pids")} - {str(os.getpid())}) == 2
    (letter,) = (tmp_path / "letters").iterdir()
    assert letter.read_text() == f"DecodeError 300 id {tr.codec_for(dict).pack({'id': -1})!r}"


@pytest.mark.parametrize("num_shards", [0, 3])
def test_retried_bundles_duplicate_nothing(tmp_path, num_shards):
    source, attempts = write_rows(tmp_path / "in", 20, 2), tmp_path / "attempts"

    def noted(row):
        with attempts.open("a") as file:
            file.write(".")
        return row

    with pipeline(repeats=1) as running:
        records = running | ReadRecords(source, Row) | beam.Map(noted)
        _ = records | WriteRecords(tmp_path / "out" / "rows", Row, num_shards=num_shards)
    assert len(attempts.read_text()) == 40
    assert ids_in(tmp_path / "out") == list(range(20))
    assert not [name for name in os.listdir(tmp_path / "out") if name.startswith(".")]


def test_a_commit_that_failed_halfway_can_be_run_again(tmp_path):
    sink = _PartSink(WriteJob(location_of(tmp_path / "rows"), bytes), 2)
    staging = sink.initialize_write()

    def shard(id):
        writer = sink.open_writer(staging, "")
        writer.write(tr.codec_for(Row).pack(Row(id=id)))
        return writer.close()

    results, _failed_attempt = [shard(1), shard(2)], shard(2)
    (tmp_path / "rows-00001-of-00002").mkdir()
    with pytest.raises(OSError):
        sink.finalize_write(staging, results, None)
    (tmp_path / "rows-00001-of-00002").rmdir()
    sink.finalize_write(staging, results[::-1], None)
    assert ids_in(tmp_path) == [1, 2]
    (tmp_path / "rows-00000-of-00002").unlink()
    with pytest.raises(FileNotFoundError, match="disappeared"):
        sink.finalize_write(staging, results, None)


def test_a_new_set_replaces_the_old_and_its_manifest_has_the_schema(tmp_path):
    with tr.ShardedWriter(tmp_path / "set", Sample, max_records=1) as writer:
        writer.write_many(SAMPLES)
    with pipeline() as running:
        paths = (
            running | beam.Create(SAMPLES) | WriteRecords(tmp_path / "set", Sample, num_shards=3)
        )
        assert_that(paths, equal_to([f"{tmp_path}/set-0000{i}-of-00003" for i in range(3)]))
    assert_equal(sorted(tr.Reader(tmp_path, Sample), key=lambda sample: sample.id), SAMPLES)
    manifest = json.loads((tmp_path / "_set.manifest.json").read_text())
    assert manifest["schema"] == json.loads(tr.schema_of(Sample).to_json())


def test_no_records_give_one_empty_shard(tmp_path):
    with pipeline() as running:
        _ = running | rows(0) | WriteRecords(tmp_path / "rows.gz", Row)
    assert ids_in(tmp_path / "rows-00000-of-00001.gz") == []


def test_a_refused_record_goes_to_the_dead_letters_or_fails_the_pipeline(tmp_path):
    records = [Row(id=1), Row.model_construct(id=-1)]
    with pytest.raises(Exception, match=r"Row\.id"), pipeline() as running:
        _ = running | beam.Create(records) | WriteRecords(tmp_path / "failed" / "rows", Row)
    assert not list(tmp_path.glob("failed/[!.]*"))
    with pipeline() as running:
        bad = letters_to(tmp_path / "letters")
        _ = running | beam.Create(records) | WriteRecords(tmp_path / "rows", Row, dead_letter=bad)
    assert ids_in(tmp_path) == [1]
    (letter,) = (tmp_path / "letters").iterdir()
    assert letter.read_text() == "EncodeError None id Row(id=-1)"


def test_an_invalid_record_fails_the_pipeline_and_is_located(tmp_path):
    path = write(tmp_path / "bad", dict, [{"id": 1}, {"id": -1}])
    with pytest.raises(Exception, match=r"bad, record 1 \(byte 31\)"), pipeline() as running:
        _ = running | ReadRecords(path, Row, split_bytes=1)


@pytest.mark.parametrize("split_bytes", [50, 1 << 20])
def test_damage_and_short_shards_fail_the_pipeline_unless_skipped(tmp_path, split_bytes):
    with tr.ShardedWriter(tmp_path / "rows", Row, max_records=10) as writer:
        writer.write_many(Row(id=id) for id in range(20))
    write(tmp_path / "rows-00001-of-00002", Row, [Row(id=id) for id in range(10, 19)])
    with pytest.raises(Exception, match="manifest lists 10"), pipeline() as running:
        _ = running | ReadRecords(tmp_path, Row, split_bytes=split_bytes)
    data = (tmp_path / "rows-00000-of-00002").read_bytes()
    (tmp_path / "rows-00000-of-00002").write_bytes(data[:20] + b"?" + data[21:])
    with pipeline() as running:
        read = ReadRecords(tmp_path, Row, split_bytes=split_bytes, on_corrupt="skip")
        expect_ids(running | read, range(1, 19))
    (tmp_path / "rows-00001-of-00002").unlink()
    with pytest.raises(tr.CorruptRecordError, match="shard is missing"):
        _ = pipeline() | ReadRecords(tmp_path, Row)


def test_wrong_arguments_fail_before_the_pipeline_runs(tmp_path):
    with pytest.raises(FileNotFoundError):
        _ = pipeline() | ReadRecords(tmp_path / "*.tfrecord", Row)
    with pytest.raises(tr.SchemaError):
        ReadRecords(tmp_path, int)
    with pytest.raises(TypeError, match="must be a PTransform"):
        ReadRecords(tmp_path, Row, dead_letter=True)
    with pytest.raises(ValueError, match="num_shards is -1"):
        WriteRecords(tmp_path / "rows", Row, num_shards=-1)
    with pytest.raises(ValueError, match="is a folder"):
        _ = pipeline() | rows(1) | WriteRecords(tmp_path, Row)
    with pytest.raises(ValueError, match="bounded"):
        _ = beam.PCollection(pipeline(), is_bounded=False) | WriteRecords(tmp_path / "rows", Row)


@pytest.mark.parametrize("transform", [ReadRecords, WriteRecords])
@pytest.mark.parametrize("path", [b"rows", io.BytesIO(), None])
def test_what_is_not_a_path_is_refused_at_once(transform, path):
    with pytest.raises(TypeError, match=f"a path or a URL, got {type(path).__name__}"):
        transform(path, Row)
