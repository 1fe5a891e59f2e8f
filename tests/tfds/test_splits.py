import asyncio
import gzip
import json
import pickle
import shutil

import pytest
from pydantic import BaseModel

import typedrecord as tr
from tests.tfds.folders import numbered, write_shard
from typedrecord import aio, tfds


class Row(BaseModel):
    n: int


@pytest.fixture
def folder(tmp_path):
    return numbered(tmp_path)


def shard(folder, index):
    return folder / f"toy-train.tfrecord-{index:05d}-of-00004"


def numbers(source, **options):
    return [row.n for row in tr.Reader(source, Row, **options)]


def test_every_slice_gives_its_records_to_readers_and_datasets(folder):
    for start in range(13):
        for stop in range(0, 13, 3):
            source, expected = tfds.split(folder, f"train[{start}:{stop}]"), [*range(start, stop)]
            dataset = tr.Dataset(source, Row)
            assert len(source) == len(dataset) == len(expected)
            assert numbers(source) == [row.n for row in dataset] == expected
            assert [dataset[index].n for index in range(len(dataset))] == expected


@pytest.mark.parametrize("count", [2, 3, 7, 20])
def test_the_shards_of_a_reader_hold_each_selected_record_once(folder, count):
    source = tfds.split(folder, "train[2:11]+test")
    shares = [numbers(source, shard=(index, count)) for index in range(count)]
    assert sorted(n for share in shares for n in share) == [*range(2, 11), 100, 101]


def test_a_split_goes_wherever_a_source_goes(folder):
    source, expected = pickle.loads(pickle.dumps(tfds.split(folder, "train[5:9]"))), [5, 6, 7, 8]

    async def read():
        return [row.n async for row in aio.Reader(source, Row)]

    assert asyncio.run(read()) == numbers(source, threads=2) == expected
    assert next(tr.Reader(source, Row).batches(9))["n"].tolist() == expected
    assert tr.Dataset(source, Row).batch([3, 0])["n"].tolist() == [8, 5]
    assert numbers([source, shard(folder, 0)]) == [*expected, 0, 1, 2, 3]
    assert tr.infer(source) == tfds.schema(folder)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"even_batches": True}, {"global_shuffle": True}])
def test_ranks_in_pytorch_share_a_split(folder, options):
    adapter = pytest.importorskip("typedrecord.torch")
    source = tfds.split(folder, "train[1:11]")
    ranks = [adapter.RecordDataset(source, Row, seed=0, shard=(r, 2), **options) for r in (0, 1)]
    assert sorted(row.n for rank in ranks for row in rank) == [*range(1, 11)]
    assert sum(map(len, ranks)) == 10


@pytest.mark.slow
def test_beam_reads_a_split_in_pieces(folder):
    beam = pytest.importorskip("apache_beam")
    from apache_beam.testing.util import assert_that, equal_to

    from typedrecord.beam import ReadRecords

    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        rows = pipeline | ReadRecords(tfds.split(folder, "train[1:11]"), dict, split_bytes=100)
        assert_that(rows | beam.Map(lambda row: int(row["n"][0])), equal_to(range(1, 11)))


def test_a_folder_can_be_a_url(folder):
    fsspec = pytest.importorskip("fsspec")
    url = f"memory://{folder.name}/toy/1.0.0"
    for path in folder.iterdir():
        fsspec.filesystem("memory").pipe(f"{url}/{path.name}", path.read_bytes())
    assert numbers(tfds.split(url, "train[-7:-2]")) == [5, 6, 7, 8, 9]
    assert tfds.schema(url) == tfds.schema(folder)


def test_two_slices_of_one_shard_are_told_apart_by_the_repr_that_grain_checks(folder):
    first, second = (tr.Dataset(tfds.split(folder, s), Row) for s in ("train[:2]", "train[2:4]"))
    assert repr(first) != repr(second)


def test_the_length_needs_no_shard(folder):
    for path in folder.glob("toy-*"):
        path.unlink()
    assert len(tfds.split(folder, "train[:50%]+test")) == 8


def test_an_error_has_the_records_own_number_and_offset(folder):
    write_shard(shard(folder, 3), [{"n": 7}, {"n": 8}, {"n": 9}, {"n": "ten"}, {"n": 11}])
    with pytest.raises(tr.DecodeError) as whole:
        numbers(shard(folder, 3))
    source = tfds.split(folder, "train[9:]")
    for read in (numbers, lambda s: list(tr.Dataset(s, Row)), lambda s: tr.Dataset(s, Row)[1]):
        with pytest.raises(tr.DecodeError) as sliced:
            read(source)
        assert str(sliced.value) == str(whole.value)


@pytest.mark.parametrize(
    ("count", "expression", "error"),
    [
        (3, "train", tr.TruncatedFileError),
        (0, "train", tr.TruncatedFileError),
        (3, "train[:11]", tr.TruncatedFileError),
        (1, "train[10:]", tr.TruncatedFileError),
        (6, "train", tr.CorruptRecordError),
    ],
)
def test_a_shard_is_held_to_its_listed_length(folder, count, expression, error):
    write_shard(shard(folder, 3), [{"n": 0}] * count)
    for read in (numbers, lambda source: tr.Dataset(source, Row)):
        with pytest.raises(error, match=f"has {count} records, but dataset_info.json lists 5"):
            read(tfds.split(folder, expression))


def test_a_missing_shard_is_found_before_the_first_record_unless_it_is_not_needed(folder):
    shard(folder, 3).unlink()
    with pytest.raises(tr.CorruptRecordError, match=r"00003-of-00004: the shard is missing"):
        next(iter(tr.Reader(tfds.split(folder, "train"), Row)))
    with pytest.raises(tr.CorruptRecordError, match="missing"):
        tr.Dataset(tfds.split(folder, "train[-1:]"), Row)
    with pytest.raises(tr.CorruptRecordError, match="give a list of their names"):
        numbers(tfds.split(folder, "train"))
    assert numbers([shard(folder, index) for index in range(3)]) == [*range(7)]
    assert numbers(tfds.split(folder, "train[:3shard]")) == [*range(7)]
    assert numbers(tfds.split(folder, "train"), on_corrupt="skip") == [*range(7)]


def test_a_shard_that_was_compressed_is_still_sliced(folder):
    shard(folder, 3).write_bytes(gzip.compress(shard(folder, 3).read_bytes()))
    assert numbers(tfds.split(folder, "train[9:11]")) == [9, 10]


def test_an_index_covers_the_whole_shard_whatever_was_selected(folder):
    tr.Dataset(tfds.split(folder, "train[9:10]"), Row).write_index()
    assert len(shard(folder, 3).with_name(shard(folder, 3).name + ".idx").read_text().split()) == 10
    assert [row.n for row in tr.Dataset(tfds.split(folder, "train[8:10]"), Row)] == [8, 9]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("val", "no split 'val'; the folder has 'train', 'test'"),
        ("train[:13]", "beyond the split, which has 12 records"),
        ("train[-101%:]", "beyond"),
        ("train[:5shard]", "which has 4 shards"),
        ("train[1%:2shard]", "mixes"),
        ("train[:0.5]", "only a percentage"),
        ("all[:1]", "cannot be sliced"),
        *((text, "not a split expression") for text in ["", "train+", "train[3]", "train[::2]"]),
    ],
)
def test_a_wrong_expression_is_refused_with_its_cause(folder, expression, cause):
    with pytest.raises(ValueError, match=cause):
        tfds.split(folder, expression)


def test_a_very_old_folder_is_counted_and_held_to_its_total(tmp_path):
    def with_total(total):
        split = {"name": "train", "numShards": "4", "statistics": {"numExamples": total}}
        return numbered(tmp_path, splits=[split])

    assert numbers(tfds.split(with_total("12"), "train[75%:]")) == [9, 10, 11]
    with pytest.raises(tr.CorruptRecordError, match="13 records, but the shards have 12"):
        tfds.split(with_total("13"), "train")


def test_a_split_that_has_records_but_lists_no_shards_does_not_pass_for_empty(tmp_path):
    splits = [
        {"name": "test", "shardLengths": [2]},
        {"name": "train", "statistics": {"numExamples": 12}},
    ]
    with pytest.raises(tr.CorruptRecordError, match="12 records, but the shards have 0"):
        tfds.split(numbered(tmp_path, splits=splits), "train")


def with_template(folder, template, **members):
    split = {"name": "train", "shardLengths": [1, 1], "filepathTemplate": template}
    return numbered(folder, splits=[split], **members)


def test_a_template_names_the_shards(tmp_path):
    for index in (0, 1):
        write_shard(tmp_path / "train" / f"toy.tfrecord-{index:05d}", [{"n": index}])
    folder = with_template(tmp_path, "{SPLIT}/{DATASET}.{FILEFORMAT}-{SHARD_INDEX}")
    assert numbers(tfds.split(folder, "train")) == [0, 1]


@pytest.mark.parametrize(
    ("template", "name", "cause"),
    [
        *(
            (start + "{SHARD_INDEX}", "toy", "outside the folder")
            for start in ["../", "a/../../", "/tmp/", "..\\", "C:", "%2e%2e/", "memory://"]
        ),
        ("{DATASET}/{SHARD_INDEX}", "..", "outside the folder"),
        ("{DATASET.__class__}{SHARD_INDEX}", "toy", "unknown placeholder"),
        ("{DATASET}" * 100, "long" * 100, "over 1,024 characters"),
        ("{DATASET}", "toy", "every shard the same name"),
    ],
)
def test_a_template_cannot_lead_outside_the_folder(tmp_path, template, name, cause):
    with pytest.raises(tr.CorruptRecordError, match=cause):
        tfds.split(with_template(tmp_path, template, name=name), "train")


@pytest.mark.parametrize(
    ("format", "name"), [("array_record", "ArrayRecord"), ("parquet", "Parquet")]
)
def test_another_file_format_is_named(tmp_path, format, name):
    with pytest.raises(tr.CorruptRecordError, match=f"stored as {name}, not TFRecord"):
        tfds.split(numbered(tmp_path, fileFormat=format), "train")
    both = numbered(tmp_path, fileFormat=format, alternativeFileFormats=["tfrecord"])
    assert numbers(tfds.split(both, "test")) == [100, 101]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_metadata_that_an_editor_saved_again_is_read(folder, encoding):
    for path in folder.glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=1).replace("\n", "\r\n")
        path.write_bytes(text.replace("shardLengths", "shard_lengths").encode(encoding))
    source = tfds.split(folder, "test")
    assert [row.n for row in tr.Reader(source, tr.infer(source))] == [100, 101]


@pytest.mark.parametrize(
    "text",
    [
        *("", "[]", '{"splits": 3}', '{"splits": [{}]}', "[" * 100_000),
        '{"splits": [{"name": "train", "shardLengths": ["-1"]}]}',
        '{"splits": [{"name": "train", "numShards": "1000000000000"}]}',
    ],
    ids=lambda text: text[:50],
)
def test_damaged_metadata_is_refused_by_name(folder, text):
    (folder / "dataset_info.json").write_text(text)
    with pytest.raises(tr.CorruptRecordError, match=r"dataset_info\.json: the metadata cannot be"):
        tfds.split(folder, "train")


def test_the_folder_above_a_version_points_to_it(folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("toy")
    shutil.copytree(folder, root / "small" / "1.0.0")
    with pytest.raises(FileNotFoundError, match=r"not a TFDS folder .*small.1\.0\.0"):
        tfds.split(root, "train")


def test_reading_the_folder_as_plain_files_is_refused_only_if_that_mixes_splits(folder):
    assert (len(numbers(folder / "*train*")), len(numbers(folder / "*"))) == (12, 14)
    with pytest.raises(ValueError, match="'train', 'test'"):
        tr.Reader(folder, Row)


def test_a_folder_whose_list_of_splits_is_damaged_is_refused_if_it_is_tfdss(tmp_path):
    (numbered(tmp_path) / "dataset_info.json").write_text('{"name": "toy",}')
    with pytest.raises(ValueError, match=r"dataset_info\.json.*/\*'"):
        tr.Reader(tmp_path, bytes)
    assert len(list(tr.Reader(tmp_path / "*", bytes))) == 14
    (tmp_path / "features.json").unlink()
    assert len(list(tr.Reader(tmp_path, bytes))) == 14
