import multiprocessing
from collections import Counter
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedrecord as tr
from tests.adapters.samples import Row, write, write_rows
from tests.wire.samples import flipped

pytest.importorskip("torch")

from torch.utils.data import DataLoader

from tests.training.loaders import Loader, ids_of
from typedrecord.torch import RecordDataset
from typedrecord.torch._shuffling import Permutation

pytestmark = pytest.mark.slow

GLOBAL = {"global_shuffle": True, "seed": 0}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows"), 300, 7)


@given(st.integers(0, 3000), st.integers(), st.integers())
def test_a_permutation_holds_each_number_once(size, seed, epoch):
    assert sorted(Permutation(size, seed, epoch).at(np.arange(size))) == list(range(size))


def test_the_permutation_never_changes_and_takes_no_memory():
    assert Permutation(10, 0, 0).at(np.arange(10)).tolist() == [2, 6, 5, 4, 9, 3, 8, 7, 0, 1]
    places = np.array([0, 1, 10**12 - 1])
    expected = [699_699_936_445, 794_353_449_737, 168_463_150_240]
    assert Permutation(10**12, 7, 3).at(places).tolist() == expected


def test_all_orders_of_a_few_records_are_about_equally_likely():
    orders = Counter(tuple(Permutation(3, 0, epoch).at(np.arange(3))) for epoch in range(300))
    assert len(orders) == 6
    assert 30 < min(orders.values()) <= max(orders.values()) < 70


def test_a_seeded_shuffle_buffer_keeps_its_released_order(rows):
    records = RecordDataset(rows, Row, shuffle_buffer=20, seed=5)
    batches = RecordDataset(
        rows, Row, shuffle_buffer=20, seed=5, batch_size=4, shard=(1, 2), even_batches=True
    )
    records.set_epoch(1)
    batches.set_epoch(1)
    assert ids_of(records)[:8] == [8, 184, 12, 186, 14, 15, 182, 2]
    assert ids_of(batches)[:8] == [162, 149, 151, 163, 156, 145, 160, 147]


@pytest.mark.parametrize("size", [None, 7])
@pytest.mark.parametrize("workers", [[0], [3], [1, 4], [2, 0, 3]])
def test_ranks_take_consecutive_batches_of_one_order_whatever_the_workers(rows, size, workers):
    order = Permutation(300, 0, 0).at(np.arange(300)).tolist()
    batches = [order[first : first + (size or 1)] for first in range(0, 300, size or 1)]
    for rank, count in enumerate(workers):
        dataset = RecordDataset(rows, Row, batch_size=size, shard=(rank, len(workers)), **GLOBAL)
        assert Loader(dataset, count).take() == batches[rank :: len(workers)]


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    """40 shards of 500 records, with one class in each."""
    folder = tmp_path_factory.mktemp("classes")
    with tr.ShardedWriter(folder / "rows", Row, max_records=500, fsync=False) as writer:
        writer.write_batch({"id": np.arange(20_000) // 500})
    return folder


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ({"global_shuffle": True}, 37, 40),
        ({"interleave": 16, "shuffle_buffer": 1000}, 14, 40),
        ({"shuffle_buffer": 1000}, 5, 11),
    ],
)
def test_how_many_classes_a_batch_holds(classes, options, least, most):
    dataset = RecordDataset(classes, Row, batch_size=128, drop_remainder=True, seed=0, **options)
    assert least <= np.mean([len(batch["id"].unique()) for batch in dataset]) <= most


def test_interleaving_takes_turns_and_a_new_file_takes_over_from_one_that_ends(tmp_path):
    files = {"a": [1], "b.gz": [10, 11, 12, 13], "c": [], "d": [20, 21]}
    for name, ids in files.items():
        write(tmp_path / name, Row, [Row(id=id) for id in ids])
    assert ids_of(RecordDataset(tmp_path, Row, interleave=2)) == [1, 10, 20, 11, 21, 12, 13]


def test_an_interleaved_record_that_follows_an_empty_one_is_named_by_its_own_place(tmp_path):
    write(tmp_path / "a", bytes, [b"", b""])
    write(tmp_path / "b", bytes, [b"", b"not an example"])
    with pytest.raises(tr.DecodeError, match="b, record 1"):
        list(RecordDataset(tmp_path, dict, interleave=2))


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(0, 3))
def test_no_way_of_shuffling_needs_records(tmp_path_factory, ranks, workers):
    empty = write(tmp_path_factory.getbasetemp() / "empty", Row, [])
    for options in (GLOBAL, {"interleave": 3, "shuffle_buffer": 4}):
        dataset = RecordDataset(empty, Row, batch_size=2, shard=(0, ranks), **options)
        assert dataset
        assert Loader(dataset, workers).take() == []


@pytest.fixture
def flawed(tmp_path):
    """Record 1 of file b is damaged, and record 3 of it is invalid."""
    write(tmp_path / "a", Row, [Row(id=id) for id in range(1, 6)])
    path = write(tmp_path / "b", dict, [{"id": id} for id in (6, 99, 7, -1, 8)])
    path.write_bytes(flipped(path.read_bytes(), (tmp_path / "a").stat().st_size // 5 + 14))
    return tmp_path


@pytest.mark.parametrize("size", [None, 3])
@pytest.mark.parametrize("options", [GLOBAL, {"interleave": 2}])
def test_bad_records_are_named_by_their_place_and_can_be_skipped(flawed, size, options):
    errors = []
    skipping = {"on_invalid": errors.append, "on_corrupt": errors.append}
    items = Loader(RecordDataset(flawed, Row, batch_size=size, **options, **skipping), 0).take()
    assert sorted(chain(*items)) == list(range(1, 9))
    assert [len(item) for item in items[:2]] == [size or 1] * 2
    errors.clear()
    list(RecordDataset(flawed, Row, batch_size=size, **options, **skipping))
    frame = (flawed / "a").stat().st_size // 5
    assert {(type(e), e.path, e.record, e.offset) for e in errors} == {
        (tr.CorruptRecordError, str(flawed / "b"), 1, frame),
        (tr.DecodeError, str(flawed / "b"), 3, 3 * frame),
    }
    with pytest.raises(tr.CorruptRecordError, match="b, record 1"):
        list(RecordDataset(flawed, Row, batch_size=size, on_invalid="skip", **options))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"global_shuffle": True}, "needs a seed"),
        (GLOBAL | {"shuffle_buffer": 4}, "leave out shuffle_buffer"),
        (GLOBAL | {"interleave": 4}, "leave out shuffle_buffer and interleave"),
        (GLOBAL, r"rows-0.*needs uncompressed files.*interleave"),
        ({"interleave": 0}, "interleave is 0"),
    ],
)
def test_a_shuffle_that_cannot_work_is_refused_with_the_remedy(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        RecordDataset(write_rows(tmp_path, 3, 1, ".gz"), Row, **options)


def test_a_pass_that_repeats_the_last_ones_order_warns_once(rows, caplog):
    dataset = RecordDataset(rows, Row, batch_size=100, **GLOBAL)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        list(dataset)
    for unordered in (RecordDataset(rows, Row, seed=0), RecordDataset(rows, Row, shuffle_buffer=2)):
        assert len([*unordered, *unordered]) == 600
    assert not caplog.messages
    assert ids_of(dataset) == ids_of(dataset)
    (message,) = caplog.messages
    assert "set_epoch" in message


def test_a_pass_that_ends_inside_a_shard_notices_that_the_set_was_replaced(tmp_path):
    def write_set(first):
        with tr.ShardedWriter(tmp_path / "rows", Row, max_records=5, fsync=False) as writer:
            writer.write_many(Row(id=id) for id in range(first, first + 20))

    write_set(0)
    records = iter(RecordDataset(tmp_path, Row, even_batches=True, shard=(0, 3)))
    next(records)
    write_set(100)
    with pytest.raises(tr.CorruptRecordError, match="the set was replaced"):
        list(records)


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_an_epoch_that_is_set_while_a_worker_starts_is_refused_for_that_pass(rows, is_abandoned):
    dataset, was_set = RecordDataset(rows, Row, **GLOBAL), multiprocessing.Event()
    loader = DataLoader(
        dataset,
        batch_size=None,
        num_workers=2,
        persistent_workers=True,
        worker_init_fn=lambda worker: worker and was_set.wait(),
        multiprocessing_context="fork",
    )
    next(begun := iter(loader))
    dataset.set_epoch(1)
    was_set.set()
    if not is_abandoned:
        with pytest.raises(ValueError, match=r"before iter\(loader\)"):
            list(begun)
    assert ids_of(loader) == ids_of(dataset)
