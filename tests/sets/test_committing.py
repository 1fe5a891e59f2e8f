"""Publishing as an engine does it: tasks write parts, and a driver commits a list of them."""

import pickle

import pytest

from tests.sets.test_transaction import NEXT, OLD, each_pattern, each_way, stopped_folders, write
from tests.wire.samples import names_in, read
from typedrecord._files.sharded_writer import PartOutput, ShardOptions
from typedrecord._sets import publishing
from typedrecord._sets.staging import NewSet, Staging
from typedrecord._storage.sources import location_of


def task(pattern, payloads):
    new_set = pickle.loads(pickle.dumps(NewSet(location_of(pattern), fsync=False)))
    output = PartOutput(Staging(new_set, "job"), ShardOptions(max_records=1))
    for payload in payloads:
        output.add(payload)
    return pickle.loads(pickle.dumps(output.finish()))


def commit(pattern, parts):
    with Staging(NewSet(location_of(pattern), fsync=False)) as staging:
        return publishing.commit(staging, parts)


@each_pattern
def test_the_listed_parts_are_published_in_order_and_all_others_cleared(tmp_path, pattern):
    pattern = tmp_path / pattern
    last, _twin, empty, first = (task(pattern, some) for some in (OLD[2:], OLD[2:], [], OLD[:2]))
    names = commit(pattern, [first, empty, last])
    assert commit(pattern, [first, empty, last]) == names == names_in(tmp_path)[1:]
    assert (read(tmp_path), len(names)) == (OLD, 3)


@each_way
def test_a_commit_that_is_stopped_at_any_step_can_be_repeated(tmp_path, stop):
    parts = {}

    def prepare(folder):
        write(folder / "t", OLD)
        parts[folder] = [task(folder / "t", [payload]) for payload in [*NEXT, b"twin"]][:-1]

    for folder in stopped_folders(tmp_path, stop, prepare, lambda f: commit(f / "t", parts[f])):
        assert read(folder) in (OLD, NEXT)
        commit(folder / "t", parts[folder])
        assert (read(folder), len(names_in(folder))) == (NEXT, 3)


def test_a_late_repeat_or_an_empty_list_leaves_a_newer_set_alone(tmp_path):
    commit(tmp_path / "t", parts := [task(tmp_path / "t", OLD)])
    write(tmp_path / "t", NEXT)
    with pytest.raises(FileNotFoundError, match="disappeared"):
        commit(tmp_path / "t", parts)
    with pytest.raises(ValueError, match="at least one shard"):
        commit(tmp_path / "t", [])
    assert read(tmp_path) == NEXT


def test_listing_by_prefix_still_sees_the_manifest_of_another_set(tmp_path, monkeypatch):
    monkeypatch.setattr(type(location_of(tmp_path)), "lists_by_prefix", True)
    write(tmp_path / "fold1-{}", OLD)
    with pytest.raises(FileExistsError, match="another set"):
        commit(tmp_path / "fold{}-1", [task(tmp_path / "fold{}-1", NEXT)])
    assert read(tmp_path) == OLD
