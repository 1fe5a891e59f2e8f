import io
import multiprocessing
import pickle
import shutil
from functools import cache
from itertools import chain, islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedrecord as tr
from tests.adapters.samples import Row, write, write_rows

torch = pytest.importorskip("torch")

from torch.utils.data import ChainDataset, DataLoader  # noqa: E402

from tests.training.loaders import Loader, ids_in, ids_of  # noqa: E402
from typedrecord.torch import RecordDataset, collate  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]

GLOBAL = {"global_shuffle": True, "seed": 0}
WAYS = {
    "in order": {},
    "buffer": {"shuffle_buffer": 9, "seed": 0},
    "buffer with no seed": {"shuffle_buffer": 4},
    "interleaved": {"interleave": 2},
    "interleaved buffer": {"interleave": 3, "shuffle_buffer": 6, "seed": 0},
    "global": GLOBAL,
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)

file_counts = st.lists(st.integers(0, 25), min_size=1, max_size=7).map(tuple)
batch_sizes = st.none() | st.integers(1, 6)
worker_counts = st.lists(st.integers(0, 3), min_size=1, max_size=3)  # One for each rank.
stops = st.lists(st.integers(0, 12), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def files_of(tmp_path_factory):
    @cache
    def files_of(counts, kind="plain"):
        folder, first = tmp_path_factory.mktemp("files"), 0
        for number, count in enumerate(counts):
            path = folder / f"{number}{'.gz' * (kind == 'gzip')}"
            with tr.Writer(path, Row, fsync=False) as writer:
                writer.write_many(Row(id=id) for id in range(first, first + count))
            first += count
        if kind == "indexed":
            tr.Dataset(folder, Row).write_index()
        return folder

    return files_of


def assert_is_the_epoch(ranks, total, even):
    ids = [id for rank in ranks for item in rank for id in item]
    assert len(set(ids)) == len(ids) == total - (total % len(ranks) if even else 0)
    assert not even or len({len(rank) for rank in ranks}) == 1


@each_way
@settings(max_examples=30)
@given(
    counts=file_counts,
    kind=st.sampled_from(["plain", "indexed", "gzip"]),
    workers=worker_counts,
    size=batch_sizes,
    even=st.booleans(),
    stops=stops,
)
def test_what_came_before_the_stops_and_after_is_exactly_the_epoch(
    files_of, way, counts, kind, workers, size, even, stops
):
    source = files_of(counts, "plain" if way is GLOBAL and kind == "gzip" else kind)
    options = way | {"batch_size": size, "even_batches": even, "resumable": True}
    ranks = []
    for rank, count in enumerate(workers):
        dataset = RecordDataset(source, Row, shard=(rank, len(workers)), **options)
        dataset.set_epoch(3)
        torch.manual_seed(0)
        ranks.append(Loader(dataset, count).take())
        torch.manual_seed(0)
        loader, seen = Loader(dataset, count), []
        dataset.set_epoch(0)  # The state holds the epoch.
        for stop in stops:
            seen += loader.take(stop)
            loader = Loader(dataset, count, loader.state())
        assert seen + loader.take() == ranks[-1]
    assert_is_the_epoch(ranks, sum(counts), even)


@settings(max_examples=50)
@given(
    file_counts,
    st.lists(st.tuples(worker_counts, batch_sizes, st.integers(0, 6)), min_size=2, max_size=4),
)
def test_a_global_shuffle_resumes_with_other_ranks_workers_and_batch_sizes(files_of, counts, runs):
    seen = []
    for number, (workers, size, steps) in enumerate(runs, 1):
        start = len(seen)
        for rank, count in enumerate(workers):
            shard = (rank, len(workers))
            dataset = RecordDataset(files_of(counts), Row, batch_size=size, shard=shard, **GLOBAL)
            dataset.set_epoch(1, start=start)
            items = Loader(dataset, count).take()
            assert len(items) == len(dataset)
            seen += chain(*items[: steps if number < len(runs) else None])
    assert sorted(seen) == list(range(sum(counts)))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows"), 60, 5)


def state_after(dataset, items):
    return ids_of(islice(dataset, items)), dataset.state_dict()


def test_one_ranks_state_of_a_global_shuffle_serves_any_ranks_and_workers(rows):
    def dataset(*shard):
        return RecordDataset(rows, Row, batch_size=4, shard=shard, **GLOBAL)

    (first, state), (second, _) = (state_after(dataset(rank, 2), 3) for rank in range(2))
    rest = []
    for rank in range(3):
        (resumed := dataset(rank, 3)).load_state_dict(state)
        assert len(resumed) == 3
        rest += chain(*Loader(resumed, 2).take())
    assert sorted(first + second + rest) == list(range(60))


@pytest.mark.parametrize("even", [True, False])
def test_one_ranks_state_of_a_shuffle_buffer_serves_another_only_if_they_keep_in_step(rows, even):
    options = WAYS["interleaved buffer"] | {"even_batches": even, "resumable": True}
    first, second = (RecordDataset(rows, Row, shard=(rank, 2), **options) for rank in range(2))
    whole = ids_of(second)
    second.load_state_dict(state_after(first, 7)[1])
    if even:
        assert ids_of(second) == whole[7:]
    else:
        with pytest.raises(ValueError, match="save a state for each rank"):
            iter(second)


@each_way
@pytest.mark.parametrize(("size", "threads"), [(None, 1), (2, 1), (2, 3)])
def test_skipped_records_do_not_move_the_stopping_point(tmp_path, way, size, threads):
    for number in range(2):
        ids = range(12 * number, 12 * number + 12)
        write(tmp_path / str(number), dict, [{"id": id if id % 3 else -1} for id in ids])
    options = way | {"batch_size": size, "threads": threads, "resumable": True}
    dataset = RecordDataset(tmp_path, Row, on_invalid="skip", **options)
    for stop in (1, 4, 7):
        before = (loader := Loader(dataset, 0)).take(stop)
        after = Loader(dataset, 0, loader.state()).take()
        assert sorted(chain(*before, *after)) == [id for id in range(24) if id % 3]


@pytest.mark.parametrize("way", ["buffer", "interleaved buffer", "global"])
def test_resuming_does_not_go_through_the_consumed_records_again(tmp_path, monkeypatch, way):
    with tr.ShardedWriter(tmp_path / "rows", Row, max_records=100, fsync=False) as writer:
        writer.write_many(Row(id=id) for id in range(2000))
    dataset = RecordDataset(tmp_path, Row, resumable=True, **WAYS[way])
    before, state = state_after(dataset, 1950)
    assert len(pickle.dumps(state)) < 400
    dataset.load_state_dict(state)
    codec, decoded, opened = type(dataset._epochs.reader.codec), [], set()
    unpack, open_file = codec.unpack, tr._storage.local.LocalPath.open
    monkeypatch.setattr(codec, "unpack", lambda *a: decoded.append(1) or unpack(*a))
    monkeypatch.setattr(
        tr._storage.local.LocalPath, "open", lambda *a: opened.add(a[0].path) or open_file(*a)
    )
    assert sorted(before + ids_of(dataset)) == list(range(2000))
    assert len(decoded) == 50
    assert way == "global" or len(opened) <= 3


def test_a_loaded_state_serves_one_pass_and_only_its_own_epoch(rows):
    dataset = RecordDataset(rows, Row, **GLOBAL)
    dataset.set_epoch(4)
    _, state = state_after(dataset, 50)
    for epoch, first_pass in [(4, 10), (5, 60)]:
        dataset.load_state_dict(state)
        dataset.set_epoch(epoch)
        assert [len(ids_of(dataset)), len(ids_of(dataset))] == [first_pass, 60]


def test_a_state_that_the_main_process_loaded_serves_one_pass_of_a_worker(rows):
    dataset = RecordDataset(rows, Row, resumable=True)
    dataset.load_state_dict(state_after(dataset, 50)[1])
    loader = DataLoader(dataset, None, num_workers=1, multiprocessing_context="fork")
    assert [len(ids_of(loader)), len(ids_of(loader))] == [10, 60]


def test_ranks_that_inherit_one_dataset_do_not_disturb_each_other(rows, caplog):
    dataset = RecordDataset(rows, Row, **GLOBAL)
    dataset.load_state_dict(state_after(dataset, 50)[1])
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def rank():
        resumed = ids_of(dataset)
        loader = DataLoader(
            dataset,
            30,
            num_workers=1,
            collate_fn=ids_of,
            persistent_workers=True,
            multiprocessing_context="fork",
        )
        dataset.set_epoch(1, start=5)
        first = sum(map(len, loader))
        dataset.set_epoch(2, start=7)
        results.put((len(resumed), first, sum(map(len, loader)), caplog.messages))

    for _ in range(2):
        (process := context.Process(target=rank)).start()
        process.join()
        assert process.exitcode == 0
        assert results.get() == (10, 55, 53, [])
    assert len(dataset) == 10


def test_a_state_follows_its_files_to_another_folder_and_is_refused_for_others(rows, tmp_path):
    _, state = state_after(RecordDataset(rows, Row, resumable=True), 58)
    moved = shutil.copytree(rows, tmp_path / "moved")
    (dataset := RecordDataset(moved, Row, resumable=True)).load_state_dict(state)
    assert ids_of(dataset) == [58, 59]
    first = min(moved.iterdir())
    write(first, Row, [Row(id=row.id + 1) for row in tr.Reader(first, Row)])
    with pytest.raises(ValueError, match="other files"):
        RecordDataset(moved, Row, resumable=True).load_state_dict(state)


@pytest.mark.parametrize(
    "other",
    [{"seed": 1}, {"batch_size": 3}, {"shuffle_buffer": 2}, {"interleave": 2}, {"even_batches": 1}],
)
def test_a_state_is_refused_for_other_options(rows, other):
    state = RecordDataset(rows, Row, resumable=True).state_dict()
    with pytest.raises(ValueError, match=f"other options: {next(iter(other))} was"):
        RecordDataset(rows, Row, resumable=True, **other).load_state_dict(state)


@pytest.mark.parametrize("change", [{"read": -1}, {"epoch": "1"}, {"version": 2}, None])
def test_what_is_no_state_is_refused(rows, change):
    dataset = RecordDataset(rows, Row, **GLOBAL)
    with pytest.raises(ValueError, match=r"not what|newer typedrecord"):
        dataset.load_state_dict(change and dataset.state_dict() | change)


@pytest.mark.parametrize(
    ("options", "start", "cause"),
    [
        (GLOBAL, 61, "from 0 to 60"),
        (GLOBAL, -1, "from 0 to 60"),
        (GLOBAL | {"on_invalid": "skip"}, 1, "how many records were skipped"),
        (WAYS["buffer"], 1, "needs global_shuffle"),
    ],
)
def test_a_start_that_cannot_be_exact_is_refused(rows, options, start, cause):
    with pytest.raises(ValueError, match=cause):
        RecordDataset(rows, Row, **options).set_epoch(0, start=start)


def batching_loader(dataset, size, workers, kind=DataLoader):
    context = "fork" if workers else None
    return kind(
        dataset, size, num_workers=workers, collate_fn=collate, multiprocessing_context=context
    )


def test_a_start_is_exact_when_the_loader_batches_in_several_workers(rows):
    whole, seen = ids_of(RecordDataset(rows, Row, **GLOBAL)), []
    for ranks, size, workers, steps in [(2, 4, 2, 3), (1, 7, 2, None)]:
        start = len(seen)
        for rank in range(ranks):
            dataset = RecordDataset(rows, Row, shard=(rank, ranks), **GLOBAL)
            dataset.set_epoch(0, start=start)
            loader = batching_loader(dataset, size, workers)
            seen += ids_of(batches := list(islice(loader, steps)))
        assert sorted(seen) == sorted(whole[: len(seen)])
    assert seen[24:] == whole[24:]
    assert len(loader) == len(batches)


def outcome_of(loader):
    """The ids, or the ValueError."""
    batches = iter(loader)
    try:
        return ids_of(batches)
    except ValueError as error:
        batches._shutdown_workers()  # Left to the garbage collector, this takes seconds.
        return error


def test_a_start_behind_code_that_may_batch_needs_the_datasets_own_batches(rows):
    def behind_wrapper(**options):
        (dataset := RecordDataset(rows, Row, **GLOBAL, **options)).set_epoch(0, start=8)
        wrapper = ChainDataset([dataset])
        return outcome_of(DataLoader(wrapper, None, num_workers=2, multiprocessing_context="fork"))

    assert "give batch_size to RecordDataset" in str(behind_wrapper())
    assert behind_wrapper(batch_size=4) == ids_of(RecordDataset(rows, Row, **GLOBAL))[8:]


def test_several_workers_do_not_take_a_loaded_state_for_a_second_pass(rows):
    dataset = RecordDataset(rows, Row, **GLOBAL)
    dataset.load_state_dict(state_after(dataset, 50)[1])
    loader = DataLoader(dataset, None, num_workers=2, multiprocessing_context="fork")
    assert len(outcome_of(loader)) == 10
    assert "set_epoch" in str(outcome_of(loader))
    dataset.set_epoch(1)
    assert sorted(outcome_of(loader)) == list(range(60))


def test_a_shuffle_with_no_seed_is_resumed_and_never_replayed(rows):
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader

    def interrupted(**options):
        first, second = (
            kind(RecordDataset(rows, Row, shuffle_buffer=9, **options), None) for _ in range(2)
        )
        before = ids_of(islice(first, 25))
        second.load_state_dict(first.state_dict())
        return before + ids_of(second)

    with pytest.raises(ValueError, match="resumable=True"):
        interrupted()
    assert sorted(interrupted(resumable=True)) == list(range(60))


@pytest.mark.slow
def test_workers_refuse_a_state_that_was_dealt_for_another_batch_size(rows):
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    first, same, other = (
        batching_loader(RecordDataset(rows, Row, **GLOBAL), size, 2, kind) for size in (4, 4, 5)
    )
    before = ids_of(islice(first, 3))
    for loader in (same, other):
        loader.load_state_dict(first.state_dict())
    assert before + ids_of(same) == ids_of(RecordDataset(rows, Row, **GLOBAL))
    with pytest.raises(ValueError, match="batch_size of 4, and this one's is 5"):
        list(other)


@pytest.mark.parametrize("change", [{"start": 56}, {"read": 61}, {"yielded": 6}])
def test_a_state_with_impossible_counts_is_refused(rows, change):
    dataset = RecordDataset(rows, Row, **GLOBAL)
    state = state_after(dataset, 5)[1]
    with pytest.raises(ValueError, match=r"beyond the epoch|not what a RecordDataset"):
        dataset.load_state_dict(state | change)
        iter(dataset)


def test_a_subclass_can_add_to_the_state(rows):
    class Noted(RecordDataset):
        def state_dict(self):
            return {"note": "mine", "place": super().state_dict()}

        def load_state_dict(self, state):
            super().load_state_dict(state["place"])

    before, state = state_after(Noted(rows, Row, resumable=True), 25)
    (resumed := Noted(rows, Row, resumable=True)).load_state_dict(state)
    assert before + ids_of(resumed) == list(range(60))


def test_the_main_process_gives_no_state_for_its_workers(rows):
    dataset = RecordDataset(rows, Row, batch_size=30, **GLOBAL)
    list(DataLoader(dataset, None, num_workers=1, multiprocessing_context="fork"))
    with pytest.raises(RuntimeError, match="StatefulDataLoader"):
        dataset.state_dict()
    with pytest.raises(AttributeError, match="resumable=True"):
        RecordDataset(rows, Row).state_dict()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "workers", "batching"),
    [
        (GLOBAL | {"batch_size": 4}, 2, {"batch_size": None, "persistent_workers": True}),
        (GLOBAL, 0, {"batch_size": 4, "collate_fn": collate}),
        (
            WAYS["interleaved buffer"] | {"resumable": True},
            2,
            {"batch_size": 4, "collate_fn": collate},
        ),
    ],
)
def test_a_stateful_data_loader_resumes_twice_and_goes_on(rows, options, workers, batching, caplog):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def loader_at(epoch, state=None):
        (dataset := RecordDataset(rows, Row, **options)).set_epoch(epoch)
        context = {"multiprocessing_context": "fork"} if workers else {}
        loader = stateful.StatefulDataLoader(dataset, num_workers=workers, **context, **batching)
        if state is not None:
            torch.save(state.state_dict(), saved := io.BytesIO())
            loader.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
        return loader

    loader, seen = None, []
    for steps in (3, 4, None):
        loader = loader_at(1, loader)
        seen += map(ids_in, islice(loader, steps))
    assert seen == [*map(ids_in, loader_at(1))]
    second_epoch = ids_of(loader_at(2))
    assert ids_of(loader_at(2, loader)) == second_epoch
    loader.dataset.set_epoch(2)
    assert ids_of(loader) == second_epoch
    assert [record for record in caplog.records if record.name == "typedrecord"] == []


@pytest.mark.slow
def test_a_stateful_data_loader_replays_a_dataset_that_is_not_resumable(rows):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")
    first, second = (
        stateful.StatefulDataLoader(RecordDataset(rows, Row, **WAYS["buffer"]), None)
        for _ in range(2)
    )
    before = ids_of(islice(first, 25))
    second.load_state_dict(first.state_dict())
    assert sorted(before + ids_of(second)) == list(range(60))
