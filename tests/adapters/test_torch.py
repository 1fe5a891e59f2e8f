import copy
import io
import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import ml_dtypes
import pytest
from hypothesis import assume, given, settings
from pydantic import AfterValidator, create_model

import typedrecord as tr
from tests.adapters.samples import SAMPLES, Row, Sample, write, write_rows
from tests.generated import models_with_records
from typedrecord.testing import assert_equal

torch = pytest.importorskip("torch")

from torch.utils.data import DataLoader  # noqa: E402

from typedrecord.torch import RecordDataset, _dataset, collate  # noqa: E402

# Other tests leave threads in this process, and these workers use none of them.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]


def in_workers(dataset, **options):
    return DataLoader(dataset, num_workers=2, multiprocessing_context="fork", **options)


def as_array(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def comparable(batch):
    return {k: as_array(v) if isinstance(v, torch.Tensor) else v for k, v in batch.items()}


def halved_if_even(number):
    assert number % 2 == 0
    return number // 2


@pytest.mark.parametrize("order", [{}, {"shuffle_buffer": 4}, {"global_shuffle": True, "seed": 1}])
def test_batches_in_workers_run_validators(order, tmp_path):
    path = write(tmp_path / "a", dict, [{"id": n} for n in range(12)])
    model = create_model("Halved", id=Annotated[int, AfterValidator(halved_if_even)])
    dataset = RecordDataset(path, model, batch_size=2, on_invalid="skip", **order)
    assert sorted(ids_of(in_workers(dataset, batch_size=None))) == list(range(6))


def ids_of(items):
    return [
        id for item in items for id in ([item.id] if type(item) is Row else item["id"].tolist())
    ]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows"), 100, 3)


def test_collate_pads_and_gives_lengths_and_masks():
    batch = collate(SAMPLES)
    assert (batch["id"].dtype, batch["id"].tolist()) == (torch.int64, [1, 2])
    assert (batch["pixels"].dtype, batch["pixels"].shape) == (torch.uint8, (2, 2, 3))
    assert batch["taken"].tolist() == [1_577_923_200_000_000, 1_000_000]
    assert batch["tokens"].tolist() == [[5, 6, 7], [8, 0, 0]]
    assert batch["tokens:lengths"].tolist() == [3, 1]
    assert batch["spans"].tolist() == [[[1, 0], [2, 3]], [[0, 0], [0, 0]]]
    assert batch["spans:lengths"].tolist() == [2, 0]
    assert batch["spans:lengths_1"].tolist() == [[1, 2], [0, 0]]
    assert batch["boxes.label"] == [["a", "b"], []]
    assert batch["boxes.score:present"].tolist() == [[True, False], [False, False]]
    assert batch["caption"] == ["één", ""]
    assert batch["weight"].tolist() == [0, 0.1]
    assert batch["weight:present"].tolist() == [False, True]


@settings(max_examples=40)
@given(models_with_records())
def test_the_columnar_path_gives_what_collate_does(tmp_path_factory, drawn):
    model, records = drawn
    assume(not isinstance(records[0], dict))  # A TypedDict's record does not tell its type.
    path = write(tmp_path_factory.getbasetemp() / "generated", model, records)
    (batch,) = RecordDataset(path, model, batch_size=len(records))
    assert_equal(comparable(batch), comparable(collate(list(RecordDataset(path, model)))))
    assert_equal(comparable(batch), next(iter(tr.Reader(path, model).batches(99))).dense())


@pytest.mark.parametrize("order", [{}, {"shuffle_buffer": 4}, {"global_shuffle": True, "seed": 1}])
def test_the_dataset_and_collate_take_pad_and_length(tmp_path, order):
    path = write(tmp_path / "a", Sample, SAMPLES[:1] * 2)
    options = {"pad": {"tokens": -100}, "length": {"tokens": 4, "spans": (3, 5), "boxes": 3}}
    (batch,) = RecordDataset(path, Sample, batch_size=2, **order, **options)
    assert batch["tokens"].tolist() == [[5, 6, 7, -100]] * 2
    assert batch["spans"].shape == (2, 3, 5)
    assert_equal(comparable(batch), comparable(collate(SAMPLES[:1] * 2, **options)))


def test_wrong_padding_is_refused_when_the_dataset_is_made(tmp_path):
    path = write(tmp_path / "a", Sample, SAMPLES)
    with pytest.raises(ValueError, match="length is for 'token'"):
        RecordDataset(path, Sample, batch_size=2, length={"token": 4})
    with pytest.raises(ValueError, match=r"need batch_size.*partial\(collate"):
        RecordDataset(path, Sample, pad=-1)


def test_collate_names_what_it_cannot_batch():
    with pytest.raises(tr.EncodeError, match=r"record 1: Row\n.*got Sample"):
        collate([Row(id=1), SAMPLES[0]])
    with pytest.raises(TypeError, match="pydantic models, got dict"):
        collate([{}])
    with pytest.raises(TypeError, match="give batch_size to the DataLoader"):
        collate(Row(id=1))
    with pytest.raises(ValueError, match="at least one"):
        collate([])


@pytest.mark.parametrize(
    ("annotation", "good", "bad", "cause"),
    [
        (int, 1, 1.5, "expected int"),
        (int, 1, 2**63, "int64"),
        (float, 0.1, 1e39, "too large"),
        (tr.Float32, 0.5, 0.1, "would read back"),
        (list[int], [1], ["2"], "expected int"),
        (list[int], [1], {2}, "expected a list"),
    ],
)
def test_collate_changes_no_number_that_was_never_validated(annotation, good, bad, cause):
    model = create_model("Model", x=annotation)
    with pytest.raises(tr.EncodeError, match=cause) as caught:
        collate([model(x=good), model.model_construct(x=bad)])
    assert caught.value.record == 1


def test_collate_gives_a_float_as_float32():
    model = create_model("Model", x=float)
    column = collate([model(x=2**24 + 1)])["x"]
    assert (column.dtype, column.tolist()) == (torch.float32, [2**24])


def test_the_default_device_does_not_reach_the_dataset(rows):
    with torch.device("meta"):
        assert sorted(ids_of(RecordDataset(rows, Row, shuffle_buffer=4))) == list(range(100))


def with_odd_tensors(batch):
    return batch | {"half": torch.ones(2, dtype=torch.bfloat16), "large": torch.ones(100_000)}


def test_batches_come_from_workers_unchanged(tmp_path):
    path = write(tmp_path / "samples", Sample, SAMPLES * 2)
    columnar = RecordDataset([path, path], Sample, batch_size=2, transform=with_odd_tensors)
    batches = list(in_workers(columnar, batch_size=None))
    for batch in batches:
        assert batch.pop("half").dtype == torch.bfloat16
        assert batch.pop("large").sum() == 100_000
    batches += in_workers(RecordDataset([path, path], Sample), batch_size=2, collate_fn=collate)
    assert [type(batch) for batch in batches] == [dict] * 8
    for batch in batches:
        assert_equal(comparable(batch), comparable(collate(SAMPLES)))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_errors_come_from_workers_with_their_type_and_message(tmp_path, batch_size):
    path = write(tmp_path / "bad", dict, [{"id": 1}, {"id": -1}])
    loader = in_workers(RecordDataset(path, Row, batch_size=batch_size), batch_size=None)
    for error, message in [
        (tr.DecodeError, r"bad, record 1 .*Row\.id"),
        (tr.TruncatedFileError, "bad, record 1 .*the file ends"),
    ]:
        batches = iter(loader)
        with pytest.raises(error, match=message):
            list(batches)
        batches._shutdown_workers()  # Left to the garbage collector, this takes seconds.
        path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize("batch_size", [None, 1, 8, 200])
@pytest.mark.parametrize("buffer", [1, 30, 1000])
def test_the_shuffle_is_a_permutation_that_seed_and_epoch_decide(rows, batch_size, buffer):
    def order(seed, epoch):
        dataset = RecordDataset(rows, Row, shuffle_buffer=buffer, seed=seed, batch_size=batch_size)
        dataset.set_epoch(epoch)
        return tuple(ids_of(dataset))

    assert sorted(order(1, 0)) == list(range(100))
    assert order(1, 0) == order(1, 0)
    assert len({order(1, epoch) for epoch in range(5)}) > 1
    assert len({order(seed, 0) for seed in range(5)}) > 1


@pytest.mark.parametrize("batch_size", [None, 4])
def test_the_buffer_mixes_records_across_batches_and_holds_no_more_than_asked(tmp_path, batch_size):
    options = {"shuffle_buffer": 40, "seed": 0, "batch_size": batch_size}
    ids = ids_of(RecordDataset(write_rows(tmp_path, 1000, 1), Row, **options))
    assert 30 < max(id - place for place, id in enumerate(ids)) < 60


def test_with_no_seed_each_pass_differs_and_torchs_seed_decides(rows):
    dataset = RecordDataset(rows, Row, shuffle_buffer=50)
    torch.manual_seed(0)
    first, second = ids_of(dataset), ids_of(dataset)
    torch.manual_seed(0)
    assert ids_of(dataset) == first != second


@pytest.mark.parametrize("buffer", [0, 20])
@pytest.mark.parametrize(("drop", "sizes"), [(False, [32, 32, 32, 4]), (True, [32, 32, 32])])
def test_only_the_last_batch_is_short(rows, buffer, drop, sizes):
    dataset = RecordDataset(rows, Row, batch_size=32, drop_remainder=drop, shuffle_buffer=buffer)
    assert [len(batch["id"]) for batch in dataset] == sizes


def items_by_rank(monkeypatch, source, workers_by_rank, **options):
    found = [[] for _ in workers_by_rank]
    for rank, workers in enumerate(workers_by_rank):
        dataset = RecordDataset(source, Row, shard=(rank, len(found)), seed=rank, **options)
        for worker in range(workers):
            info = SimpleNamespace(id=worker, num_workers=workers)
            monkeypatch.setattr(_dataset, "get_worker_info", lambda info=info: info)
            found[rank] += dataset
    return found


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(("total", "files"), [(50, 1), (50, 2), (50, 7), (2, 3), (0, 1)])
def test_ranks_may_have_their_own_seeds_and_workers(tmp_path, monkeypatch, total, files, suffix):
    source = write_rows(tmp_path, total, files, suffix)
    ranks = items_by_rank(monkeypatch, source, [1, 2, 5], shuffle_buffer=4)
    assert sorted(id for rank in ranks for id in ids_of(rank)) == list(range(total))
    ranks = items_by_rank(monkeypatch, source, [1, 2, 5], batch_size=3, even_batches=True)
    assert [len(rank) for rank in ranks] == [-(-(total // 3) // 3)] * 3
    assert sorted(id for rank in ranks for id in ids_of(rank)) == list(range(total // 3 * 3))


def test_even_batches_notices_a_file_that_has_shrunk_since_it_was_counted(tmp_path):
    dataset = RecordDataset(write_rows(tmp_path, 10, 1), Row, even_batches=True)
    write_rows(tmp_path, 9, 1)
    with pytest.raises(tr.TruncatedFileError, match="fewer records"):
        list(dataset)


@pytest.mark.parametrize("even", [False, True])
def test_shards_are_held_to_their_manifest(tmp_path, even):
    with tr.ShardedWriter(tmp_path / "rows", Row, max_records=1) as writer:
        writer.write_many([Row(id=1), Row(id=2)])
    write(tmp_path / "rows-00001-of-00002", Row, [Row(id=3)])
    with pytest.raises(tr.CorruptRecordError, match="other records"):
        list(RecordDataset(tmp_path, Row, even_batches=even))


def test_reader_options_and_other_schemas_apply(tmp_path):
    path = write(tmp_path / "bad", dict, [{"id": -1}, {"id": 1}])
    assert ids_of(RecordDataset(path, Row, on_invalid="skip")) == [1]
    assert list(RecordDataset(path, dict, transform=lambda r: int(r["id"][0]))) == [-1, 1]


def test_a_copy_has_its_own_epoch(rows):
    dataset = RecordDataset(rows, Row, shuffle_buffer=10, seed=0)
    before = ids_of(dataset)
    for other in (copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))):
        assert ids_of(other) == before
        other.set_epoch(1)
        assert ids_of(other) != before == ids_of(dataset)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"batch_size": 0}, ValueError, "batch_size is 0"),
        ({"shuffle_buffer": True}, TypeError, "shuffle_buffer is True"),
        ({"drop_remainder": True}, ValueError, "needs batch_size"),
        ({"even_batches": True, "on_invalid": "skip"}, ValueError, "leave its rank short"),
        ({"shard": (2, 2)}, ValueError, "index < count"),
        ({"schema": bytes, "batch_size": 2}, tr.SchemaError, "needs a pydantic model"),
        ({"source": io.BytesIO()}, TypeError, "open file"),
    ],
)
def test_wrong_options_fail_before_any_worker_starts(rows, options, error, cause):
    with pytest.raises(error, match=cause):
        RecordDataset(**{"source": rows, "schema": Row} | options)


def test_the_examples_loss_falls(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_pytorch.py"))
    example["write_shards"](tmp_path)
    losses = example["train"](tmp_path, workers=0)
    assert len(list(tmp_path.glob("*-of-*"))) > 1
    assert losses[-1] < losses[0] / 2
