"""Splits whose writers close at the same time on an object store, which has no lock."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import typedrecord as tr
from tests.cli.running import run
from tests.storage.conftest import moto, moto_server  # noqa: F401
from tests.tfds.test_writing import Episode, Row, episode, write
from typedrecord import tfds
from typedrecord._storage.sources import location_of


class Store:
    def __init__(self, server):
        self.folder = f"{server.new_bucket()}/mine/1.0.0"
        self.options = {"storage_options": server.options}

    def writer(self, split, *records):
        model = type(records[0])
        writer = tfds.SplitWriter(self.folder, split, model, max_records=1, **self.options)
        writer.write_many(records)
        return writer

    def numbers(self):
        return sorted(
            row.n for row in tr.Reader(tfds.split(self.folder, "all", **self.options), Row)
        )


@pytest.fixture
def store(moto):  # noqa: F811
    return Store(moto)


def close_around(outer, inner, step, monkeypatch):
    """Close `inner` just before a step of `outer`'s closing. False if there are not so many."""
    steps, kind = 0, type(location_of("memory://any"))

    def interrupted(method):
        def call(*arguments, **options):
            nonlocal steps
            if (steps := steps + 1) == step + 1:
                inner.close()
            return method(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("write_bytes", "move_to", "_await_size", "remove"):
            patch.setattr(kind, name, interrupted(getattr(kind, name)))
        outer.close()
    inner.close()
    return steps > step


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_split_that_closes_at_any_step_of_another_is_kept(moto, monkeypatch, caplog, is_replaced):  # noqa: F811
    step = 0
    while True:
        store = Store(moto)
        if is_replaced:
            store.writer("validation", Row(n=8), Row(n=9)).close()
        outer, inner = store.writer("train", Row(n=1)), store.writer("validation", Row(n=2))
        if not close_around(outer, inner, step, monkeypatch):
            break
        assert (store.numbers(), caplog.text) == ([1, 2], ""), step
        step += 1
    assert step >= 10


def test_metadata_that_is_replaced_as_soon_as_it_is_stored_is_no_error(store, moto):  # noqa: F811
    def replace_it(request):
        if is_stored and request.method != "PUT":
            moto.refuse = lambda request: None
            moto.files.pipe(f"{store.folder}/dataset_info.json", b'{"name": "mine"}')
        elif request.method == "PUT" and request.path.endswith("/dataset_info.json"):
            is_stored.append(True)

    is_stored, moto.refuse = [], replace_it
    store.writer("train", Row(n=1)).close()
    assert (is_stored, store.numbers()) == ([True], [1])


def test_many_splits_can_close_at_once(store):
    writers = [store.writer(f"part{n}", Row(n=n)) for n in range(6)]
    with ThreadPoolExecutor(len(writers)) as pool:
        list(pool.map(tfds.SplitWriter.close, writers))
    assert store.numbers() == list(range(6))


def test_a_split_of_other_features_is_not_listed_and_all_is_refused(store, monkeypatch):
    close_around(store.writer("train", Row(n=1)), store.writer("val", episode(1)), 0, monkeypatch)
    with pytest.raises(tr.CorruptRecordError, match="the split 'val' has shards here"):
        store.numbers()


@pytest.mark.parametrize("entries", [[], [{"name": "val"}]])
def test_reading_all_refuses_to_leave_out_a_split_that_the_metadata_lacks(
    tmp_path, caplog, entries
):
    for split in ("train", "val"):
        write(tmp_path, split, Episode, [episode(1)], name="mine")
    assert (len(tfds.split(tmp_path, "all")), caplog.text) == (2, "")
    info = json.loads((path := tmp_path / "dataset_info.json").read_text())
    path.write_text(json.dumps(info | {"splits": info["splits"][:1] + entries}))
    assert (len(tfds.split(tmp_path, "train")), caplog.text) == (1, "")
    with pytest.raises(tr.CorruptRecordError, match=r"'val' has shards here.* ask for 'train'"):
        tfds.split(tmp_path, "all")
    [report] = run(f"info {tmp_path} --json").objects
    assert (report["records"], [split["records"] for split in report["splits"]]) == (
        None,
        [1, None],
    )
    write(tmp_path, "val", Episode, [episode(1)])
    assert len(tfds.split(tmp_path, "all")) == 2
