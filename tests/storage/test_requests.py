"""How many requests and bytes each way of reading costs on S3."""

import pickle
import random
from collections import Counter
from dataclasses import dataclass

import pytest

import typedrecord as tr
from tests.wire.samples import framed, numbered, read

SHARDS, EACH, SIZE = 12, 100, 1000
FRAME = SIZE + 16
RECORDS = [b"%04d" % n * (SIZE // 4) for n in range(SHARDS * EACH)]


@dataclass
class Stored:
    url: str
    options: dict

    def shards(self):
        return [f"{self.url}/a-{n:05d}-of-{SHARDS:05d}" for n in range(SHARDS)]


@pytest.fixture(scope="module")
def stored(moto_server, tmp_path_factory):
    """A set with a manifest and indexes."""
    folder = tmp_path_factory.mktemp("set")
    with tr.ShardedWriter(folder / "a", bytes, max_records=EACH) as writer:
        writer.write_many(RECORDS)
    tr.Dataset(folder, bytes).write_index()
    moto_server.reset()
    url = f"{moto_server.new_bucket()}/set"
    for are_indexes in (False, True):
        paths = (path for path in folder.iterdir() if (path.suffix == ".idx") == are_indexes)
        moto_server.files.pipe({f"{url}/{path.name}": path.read_bytes() for path in paths})
    return Stored(url, {"storage_options": moto_server.options})


def asked(moto):
    """The requests since the last call, counted by what they are for."""

    def purpose(request):
        if "list-type" in request.query or request.method == "HEAD":
            return "listing" if request.method == "GET" else "look"
        return {"idx": "index", "json": "manifest"}.get(request.path.rpartition(".")[2], "data")

    requests, moto.requests = moto.requests, []
    return Counter(map(purpose, requests))


def data_bytes(moto):
    return sum(request.sent for request in moto.requests if "-of-" in request.path)


@pytest.mark.parametrize("source", ["folder", "glob", "list"])
def test_opening_takes_one_request_for_each_index_and_makes_them_together(moto, stored, source):
    given = {"folder": stored.url, "glob": f"{stored.url}/a-*", "list": stored.shards()}[source]
    moto.delay = 0.1
    assert len(tr.Dataset(given, bytes, **stored.options)) == len(RECORDS)
    requests = asked(moto)
    assert (requests.pop("index"), requests.pop("manifest"), requests["data"]) == (SHARDS, 1, 0)
    assert requests.total() <= 5
    assert moto.most_at_once >= 4


def test_a_random_batch_is_fetched_together_and_little_else_with_it(moto, stored):
    dataset = tr.Dataset(stored.url, bytes, **stored.options)
    indices = random.Random(0).sample(range(0, len(RECORDS), 25), 32)
    moto.reset()
    moto.delay = 0.1
    assert dataset[indices] == [RECORDS[index] for index in indices]
    assert data_bytes(moto) == 32 * FRAME
    assert asked(moto) == {"data": 32}
    assert moto.most_at_once >= 4


def test_records_that_lie_close_come_in_one_request(moto, stored):
    dataset = tr.Dataset(stored.url, bytes, **stored.options)
    moto.reset()
    assert dataset[[9, 3, 5, 3, 90]] == [RECORDS[index] for index in (9, 3, 5, 3, 90)]
    assert data_bytes(moto) == (7 + 1) * FRAME
    assert asked(moto) == {"data": 2}


def test_a_pickled_dataset_asks_for_nothing_but_records(moto, stored):
    pickled = pickle.dumps(tr.Dataset(stored.url, bytes, **stored.options))
    moto.reset()
    assert pickle.loads(pickled)[[0, -1]] == [RECORDS[0], RECORDS[-1]]
    assert asked(moto) == {"data": 2}


def test_a_pass_takes_one_request_for_a_small_shard(moto, stored):
    reader = tr.Reader(stored.url, bytes, **stored.options)
    moto.reset()
    assert list(reader) == RECORDS
    assert data_bytes(moto) == len(RECORDS) * FRAME
    assert asked(moto) == {"listing": 1, "manifest": 1, "data": SHARDS}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"global_shuffle": True}, {"even_batches": True}], ids=str)
def test_a_training_worker_asks_for_nothing_but_records(moto, stored, options):
    torch = pytest.importorskip("torch")
    from typedrecord.torch import RecordDataset

    dataset = RecordDataset(stored.url, bytes, seed=0, **options, **stored.options, shard=(0, 25))
    dataset = dataset if options else RecordDataset(stored.url, bytes, **stored.options)
    moto.reset()
    seen = list(torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2))
    assert len(set(seen)) == len(RECORDS) // (25 if options else 1)
    assert asked(moto).keys() == {"data"}


@pytest.mark.parametrize(("size", "count"), [(100, 50_000), (3 << 20, 6)])
def test_a_file_with_no_index_is_indexed_in_large_reads(moto, size, count):
    url = f"{moto.new_bucket()}/a"
    moto.files.pipe_file(url, framed([bytes(size)]) * count)
    moto.reset()
    assert len(tr.Dataset(url, bytes, storage_options=moto.options)) == count
    assert sum(each.method == "GET" and each.path.endswith("/a") for each in moto.requests) <= 4


def test_a_large_file_is_fetched_ahead_and_each_byte_once(moto, small_blocks):
    url = f"{moto.new_bucket()}/a-of-"
    moto.files.pipe_file(url, data := framed(numbered(400)))
    moto.reset()
    moto.delay = 0.05
    assert read(url, storage_options=moto.options) == numbered(400)
    assert data_bytes(moto) == len(data)
    assert moto.most_at_once >= 2


def test_a_stale_index_of_the_right_size_is_found_out(moto):
    url = f"{moto.new_bucket()}/a"
    moto.files.pipe_file(url, framed([b"aa", b"bbbb"]))
    moto.files.pipe_file(f"{url}.idx", b"0 19\n19 19\n")
    with pytest.warns(UserWarning, match="is stale"):
        assert tr.Dataset(url, bytes, storage_options=moto.options)[:] == [b"aa", b"bbbb"]
