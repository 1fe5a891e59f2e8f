import os

import pytest

import typedrecord as tr
from tests.wire.samples import flipped, numbered, saved
from typedrecord import CorruptRecordError

PAYLOADS = [b"a", b"", b"hello"]
INDEX = "0 17\n17 16\n33 21\n"

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path / "a.tfrecord", PAYLOADS)


@pytest.mark.parametrize("suffix", [".idx", ".tfindex"])
def test_an_index_is_written_on_request_only(path, suffix):
    dataset = tr.Dataset(path, bytes)
    assert list(path.parent.iterdir()) == [path]
    dataset.write_index(suffix=suffix)
    assert path.with_name(path.name + suffix).read_text() == INDEX


@pytest.mark.parametrize("name", ["a.tfrecord.idx", "a.tfrecord.tfindex", "a.idx", "a.tfindex"])
def test_an_index_spares_reading_the_headers_and_keeps_damage_to_its_record(tmp_path, name):
    path = saved(tmp_path / "a.tfrecord", [b"four"] * 100)
    (tmp_path / name).write_text("".join(f"{20 * n} 20\n" for n in range(100)))
    path.write_bytes(flipped(path.read_bytes(), 20))
    dataset = tr.Dataset(tmp_path, bytes)
    assert (len(dataset), dataset[2]) == (100, b"four")
    with pytest.raises(CorruptRecordError, match=r"record 1 .*not where the index says"):
        dataset[1]


@pytest.mark.parametrize(
    "text",
    [
        INDEX.replace("\n", "\r\n").encode("utf-8-sig"),
        INDEX.replace("\n", "\r").encode(),
        *(INDEX.encode(name) for name in ("utf-16", "utf-16-be", "utf-16-le", "utf-32")),
        INDEX.replace(" ", "\t").strip().encode(),
        f"\n{INDEX}  \n\n".encode(),
    ],
)
def test_an_index_is_read_however_it_was_saved(path, text):
    path.with_suffix(".idx").write_bytes(text)
    assert list(tr.Dataset(path, bytes)) == PAYLOADS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"0 17\n17 16\n", "stale: it covers 33 bytes, and the file has 54"),
        (b"", "stale: it covers 0 bytes"),
        (b"0 21\n21 16\n37 17\n", "stale: record 0 is not where it says"),
        (b"0 17\n33 21\n", "record 1 right after"),
        (b"0,17\n17,16\n33,21\n", "not lines of 'offset size'"),
        (b"0 17\n17 99999999999999999999\n", "not lines of|record 1 right after"),
        (b"\x80\x00\x1b", "not lines of 'offset size'"),
    ],
)
def test_an_index_that_does_not_fit_is_reported_and_not_used(path, text, cause):
    path.with_name("a.tfrecord.idx").write_bytes(text)
    with pytest.warns(UserWarning, match=cause):
        dataset = tr.Dataset(path, bytes)
    assert list(dataset) == PAYLOADS
    dataset.write_index()
    assert list(tr.Dataset(path, bytes)) == PAYLOADS


def index_of(sizes):
    return "".join(f"{sum(sizes[:n])} {size}\n" for n, size in enumerate(sizes))


@pytest.mark.parametrize(
    ("size", "wrong", "is_older"),
    [
        (100, [90, 110], False),
        (10_000, [9_000, 11_000], True),
        (10_000, [20_000], False),
        (10_000, [5_000, 5_000, 10_000], False),
    ],
    ids=["a small file", "an older index", "two records joined", "a record split"],
)
def test_an_index_that_is_wrong_in_one_place_is_not_used(tmp_path, size, wrong, is_older):
    sizes = [size - 20, size + 20] * 2 + [size] * 96
    if len(wrong) == 2:  # Then the wrong lines are neither the largest nor the smallest.
        sizes[:2] = size // 2, size * 3 // 2
    payloads = [bytes([n]) * (each - 16) for n, each in enumerate(sizes)]
    path, index = saved(tmp_path / "a", payloads), tmp_path / "a.idx"
    index.write_text(index_of([*sizes[:5], *wrong, *sizes[7:]]))
    os.utime(index if is_older else path, (1, 1))
    with pytest.warns(UserWarning, match="record [56] is not where it says"):
        assert tr.Dataset(path, bytes)[:] == payloads


def test_an_index_with_another_count_than_the_manifest_is_not_used(tmp_path):
    with tr.ShardedWriter(tmp_path / "a", bytes) as writer:
        writer.write_many(PAYLOADS)
    (tmp_path / "a-00000-of-00001.idx").write_text("0 33\n33 21\n")
    with pytest.warns(UserWarning, match="lists 2 records"):
        assert tr.Dataset(tmp_path, bytes)[:] == PAYLOADS


@pytest.mark.parametrize("count", [0, 1, 70_000])
def test_a_written_index_is_read_back(tmp_path, count):
    tr.Dataset(saved(tmp_path / "a", numbered(count)), bytes).write_index()
    assert list(tr.Dataset(tmp_path, bytes)) == numbered(count)
