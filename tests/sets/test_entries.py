import pytest

import typedrecord as tr
from tests.sets.test_shards import write_shards
from tests.wire.samples import boundaries, framed, numbered, read, saved, until_error
from typedrecord import CorruptRecordError, TruncatedFileError

OPENERS = {
    "reader": read,
    "dataset": lambda source: list(tr.Dataset(source, bytes)),
    "parts": lambda source: [r for n in range(7) for r in read(source, shard=(n, 7))],
}
every_way = pytest.mark.parametrize("load", OPENERS.values(), ids=OPENERS)


@pytest.fixture(params=["train", "train-{:05d}-x"])
def shards(tmp_path, request):
    write_shards(tmp_path / request.param, numbered(9), max_records=3)
    return sorted(tmp_path.glob("train*"))


@every_way
def test_a_whole_set_is_read(tmp_path, shards, load):
    assert sorted(load(tmp_path)) == sorted(load(shards)) == numbered(9)


@every_way
@pytest.mark.parametrize("source", ["", "train*", "train-0000[12]*"])
def test_a_missing_shard_is_an_error_where_the_source_would_match_it(
    tmp_path, shards, load, source
):
    shards[1].unlink()
    with pytest.raises(CorruptRecordError, match="missing") as caught:
        load(tmp_path / source)
    assert caught.value.path == str(shards[1])


def test_a_chosen_few_of_the_shards_can_be_read(tmp_path, shards):
    shards[1].unlink()
    expected = numbered(3) + numbered(3, 6)
    assert read(tmp_path / "train-0000[02]*") == read([shards[0], shards[2]]) == expected
    reader = tr.Reader(tmp_path, bytes, on_corrupt="skip")
    assert (list(reader), reader.skipped) == (expected, 1)


def test_a_set_that_is_missing_altogether_is_noticed_in_its_folder(tmp_path, shards):
    saved(tmp_path / "other", [b"other"])
    for shard in shards:
        shard.unlink()
    with pytest.raises(CorruptRecordError, match="missing"):
        read(tmp_path)


def test_a_cut_at_every_byte_is_caught_even_between_records(shards):
    data = shards[0].read_bytes()
    for cut in range(len(data)):
        shards[0].write_bytes(data[:cut])
        records, error = until_error(tr.Reader(shards[0], bytes))
        assert records == numbered(sum(edge <= cut for edge in boundaries(numbered(3))) - 1)
        assert type(error) is TruncatedFileError


@every_way
@pytest.mark.parametrize(
    "payloads",
    [numbered(2), numbered(4), numbered(3)[::-1], [b"a", b"b", b"c"], [bytes(56)]],
    ids=["shorter", "longer", "reordered", "smaller", "same size"],
)
def test_a_replaced_shard_is_caught_once(shards, load, payloads):
    shards[0].write_bytes(framed(payloads))
    with pytest.raises(CorruptRecordError, match="its manifest lists"):
        load(shards)
    reader = tr.Reader(shards[0], bytes, on_corrupt="skip")
    assert (list(reader), reader.skipped) == (payloads, 1)


@every_way
def test_a_stray_shard_is_not_read_as_part_of_the_set(tmp_path, shards, load):
    stray = saved(tmp_path / shards[0].name.replace("00000", "00007"), [b"stray"])
    with pytest.raises(CorruptRecordError, match="does not list it"):
        load(tmp_path)
    assert load(stray) == [b"stray"]


def test_an_unreadable_manifest_stops_only_its_own_shards(tmp_path, shards):
    [manifest] = tmp_path.glob("_*")
    manifest.write_text("{")
    saved(tmp_path / "other-1", [b"other"])
    assert read(tmp_path / "other*") == [b"other"]
    with pytest.raises(CorruptRecordError, match="manifest cannot be read") as caught:
        read(shards[0])
    assert caught.value.path == str(manifest)
    reader = tr.Reader(shards, bytes, on_corrupt="skip")
    assert (list(reader), reader.skipped) == (numbered(9), 1)
