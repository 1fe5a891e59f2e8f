import pytest

import typedrecord as tr
from tests.adapters.samples import Row, write_rows

pytest.importorskip("torch")

from torch.utils.data import DataLoader

from tests.training.loaders import Loader
from typedrecord.torch import RecordDataset

pytestmark = pytest.mark.slow

GLOBAL = {"global_shuffle": True, "seed": 0}


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listed")
    with tr.ShardedWriter(folder / "rows", Row, max_records=12) as writer:
        writer.write_many(Row(id=id) for id in range(53))
    return folder


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle_buffer": 5, "interleave": 2},
        {"even_batches": True, "batch_size": 4},
        {"even_batches": True, "batch_size": 4, "drop_remainder": True},
        GLOBAL,
        GLOBAL | {"batch_size": 4},
        GLOBAL | {"batch_size": 4, "drop_remainder": True},
        GLOBAL | {"batch_size": 4, "even_batches": True},
        GLOBAL | {"batch_size": 2**70},
    ],
)
@pytest.mark.parametrize("shard", [(0, 1), (0, 3), (2, 3)])
def test_the_length_is_what_a_ranks_pass_yields_with_any_workers(listed, options, shard):
    dataset = RecordDataset(listed, Row, shard=shard, **options)
    for epoch, workers in enumerate([0, 3]):
        dataset.set_epoch(epoch)
        assert len(dataset) == len(Loader(dataset, workers).take())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"batch_size": 4}, "each worker ends with a short batch"),
        ({"on_invalid": "skip"}, "may skip"),
        ({"shard": (0, 9)}, "only reading .*rows-00000"),
    ],
)
def test_a_length_that_is_not_known_is_a_type_error_that_says_why(listed, options, cause):
    dataset = RecordDataset(listed, Row, **options)
    with pytest.raises(TypeError, match=cause):
        len(dataset)
    assert dataset
    assert list(dataset)


def test_index_files_give_a_length_where_there_is_no_manifest(tmp_path):
    dataset = RecordDataset(write_rows(tmp_path, 10, 2), Row)
    with pytest.raises(TypeError, match="only reading"):
        len(dataset)
    tr.Dataset(tmp_path, Row).write_index()
    assert len(dataset) == 10


def test_a_loader_that_batches_in_several_workers_gets_no_length_that_is_too_short(listed):
    dataset = RecordDataset(listed, Row)
    assert len(DataLoader(dataset, batch_size=10)) == 6
    assert len(DataLoader(dataset, batch_size=None, num_workers=2)) == 53
    with pytest.raises(TypeError, match="give batch_size to RecordDataset"):
        len(DataLoader(dataset, batch_size=10, num_workers=2))


def test_a_subclass_that_yields_other_items_inherits_no_length(listed):
    class Doubled(RecordDataset):
        def __iter__(self):
            return (row for row in super().__iter__() for _ in range(2))

    with pytest.raises(TypeError, match="Doubled has an __iter__ of its own"):
        len(Doubled(listed, Row))
    assert len(list(Doubled(listed, Row))) == 106
