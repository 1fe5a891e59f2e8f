import asyncio
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedrecord as tr
from tests.adapters.samples import Row, write, write_rows
from tests.generated import models_with_records
from tests.wire.samples import flipped
from typedrecord import aio

IDS = list(range(30))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    edges = [0, 0, 1, 8, 8, 22, 30, 30]
    for number, start in enumerate(edges[:-1]):
        rows = [Row(id=id) for id in range(start, edges[number + 1])]
        write(folder / f"part{number}", Row, rows)
    tr.Dataset(folder / "part4", Row).write_index()
    return tr.Dataset(folder, Row, max_open_files=2)


@given(st.slices(35), st.lists(st.integers(-30, 29)))
def test_a_batch_holds_the_records_in_the_order_asked_for(dataset, span, indices):
    assert dataset.batch(span)["id"].tolist() == IDS[span]
    for given_as in (indices, iter(indices), np.array(indices, np.int8), map(np.int64, indices)):
        batch = dataset.batch(given_as)
        assert (batch.size, batch["id"].tolist()) == (len(indices), [IDS[n] for n in indices])


@settings(max_examples=25)
@given(models_with_records(), st.randoms(use_true_random=False))
def test_a_batch_is_what_a_reader_gives_for_the_same_records(drawn, random):
    model, records = drawn

    def stored(chosen):
        with tr.Writer(file := io.BytesIO(), model) as writer:
            writer.write_many(chosen)
        return io.BytesIO(file.getvalue())

    def listed(batch):
        parts = [*batch.items(), *batch.present.items()]
        return repr([(path, column.tolist()) for path, column in parts])

    indices = random.choices(range(len(records)), k=5)
    (expected,) = tr.Reader(stored(records[n] for n in indices), model).batches(5)
    dataset = tr.Dataset(stored(records), model)
    assert listed(dataset.batch(indices)) == listed(expected)
    assert list(dataset.batch([])) == list(expected)


@pytest.mark.parametrize("indices", [[0, 30], [-31], [2**70], np.array([2**64 - 1], np.uint64)])
def test_an_index_out_of_range_is_an_index_error(dataset, indices):
    with pytest.raises(IndexError, match="out of range for 30 records"):
        dataset.batch(indices)


@pytest.mark.parametrize("indices", [3, "12", [1.0], [1, True], np.ones(30, bool), [[1, 2]]])
def test_a_batch_takes_only_several_integers(dataset, indices):
    with pytest.raises(TypeError, match=r"integer|several indices"):
        dataset.batch(indices)


def test_a_batch_needs_a_model(tmp_path):
    with pytest.raises(tr.SchemaError, match="needs a pydantic model"):
        tr.Dataset(write_rows(tmp_path, 3, 1), bytes).batch([0])


def test_the_first_bad_record_of_a_batch_is_raised_with_its_place(tmp_path):
    good = write(tmp_path / "a", Row, [Row(id=1)])
    bad = write(tmp_path / "b", dict, [{"id": 2}, {"id": -1}, {"id": 3}])
    bad.write_bytes(flipped(bad.read_bytes(), 14))
    dataset = tr.Dataset([good, bad], Row)
    assert dataset.batch([3, 0])["id"].tolist() == [3, 1]
    with pytest.raises(tr.DecodeError) as invalid:
        dataset.batch([3, 2, 1])
    assert (invalid.value.path, invalid.value.record) == (str(bad), 1)
    assert invalid.value.offset == good.stat().st_size
    with pytest.raises(tr.CorruptRecordError, match=r"b, record 0 .*fails its checksum"):
        dataset.batch([0, 1, 2])


def test_the_async_dataset_gives_batches_too(tmp_path):
    dataset = aio.Dataset(write_rows(tmp_path, 5, 1), Row)
    assert asyncio.run(dataset.batch([4, 0]))["id"].tolist() == [4, 0]
