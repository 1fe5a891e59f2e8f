import multiprocessing
import shutil
import signal
import warnings
from functools import partial
from pathlib import Path

import pytest

import typedrecord as tr
from tests.files.test_reader import Count
from tests.sets.stopping import by_os_error, die, in_child
from tests.sets.test_shards import visible, write_shards
from tests.sets.test_transaction import OLD, each_pattern, each_way, stopped_folders, write
from tests.wire.samples import names_in, numbered, read, saved


def write_part(pattern, index, count, payloads=None, **options):
    payloads = [b"part %d" % index] if payloads is None else payloads
    write_shards(pattern, payloads, part=(index, count), **{"run": "job"} | options)


def commit(pattern):
    tr.commit_parts(pattern, run="job")


def parts(count):
    return [b"part %d" % index for index in range(count)]


@each_pattern
def test_eight_processes_write_one_set_though_one_is_killed_and_run_again(tmp_path, pattern):
    pattern = tmp_path / pattern.replace("{}", "{:03d}")
    context = multiprocessing.get_context("fork")
    all_are_writing = context.Barrier(8)

    def work(index, is_first_attempt):
        with tr.ShardedWriter(pattern, bytes, max_records=40, part=(index, 8), run="job") as writer:
            writer.write_many(numbered(50, index * 100))
            if is_first_attempt:
                all_are_writing.wait(60)
                if index == 5:
                    die()
            writer.write_many(numbered(50, index * 100 + 50))

    write(pattern, OLD)
    workers = [context.Process(target=work, args=(index, True)) for index in range(8)]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for worker in workers:
            worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 5 + [-signal.SIGKILL, 0, 0]
    with pytest.raises(FileNotFoundError, match=r"1 of 8 parts .* unfinished.* Write part 5,"):
        tr.commit_parts(pattern, run="job")
    assert read(tmp_path) == OLD
    assert in_child(partial(work, 5, False)) == 0
    tr.commit_parts(pattern, run="job")
    assert (read(tmp_path), len(names_in(tmp_path))) == (numbered(800), 8 * 3 + 1)


def test_parts_keep_their_order_where_the_names_sort_otherwise(tmp_path):
    for index in range(3):
        write_part(tmp_path / "parts/t-{}", index, 3, numbered(4, 4 * index), max_records=1)
    commit(tmp_path / "parts/t-{}")
    for name in "su":
        saved(tmp_path / "parts" / name, [name.encode()])
    expected = [b"s", *numbered(12), b"u"]
    assert read(tmp_path / "parts") == list(tr.Dataset(tmp_path / "p*/*", bytes)) == expected
    assert read(tmp_path / "parts/t-[12]*") == [numbered(12)[n] for n in (1, 2, 10, 11)]


def test_parts_give_the_files_that_one_writer_would(tmp_path):
    records = [Count(n=n) for n in range(12)]
    with tr.ShardedWriter(tmp_path / "whole" / "t.gz", Count, max_records=1) as writer:
        writer.write_many(records)
    for index in reversed(range(12)):
        with tr.ShardedWriter(
            tmp_path / "parts" / "t.gz", Count, part=(index, 12), run="job"
        ) as writer:
            writer.write(records[index])
    assert visible(tmp_path / "parts") == []
    with pytest.raises(FileNotFoundError, match="waiting for commit_parts"):
        read(tmp_path / "parts")
    commit(tmp_path / "parts" / "t.gz")
    whole, joined = (
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
        for name in ("whole", "parts")
    )
    assert joined == whole


@pytest.mark.parametrize("payloads", [[], [b"only"]])
def test_empty_parts_leave_no_empty_shards_unless_all_are_empty(tmp_path, payloads):
    for index in range(3):
        write_part(tmp_path / "t", index, 3, payloads if index == 1 else [])
    commit(tmp_path / "t")
    assert names_in(tmp_path) == ["_t.manifest.json", "t-00000-of-00001"]
    assert read(tmp_path) == payloads


@each_way
@each_pattern
def test_a_commit_that_is_stopped_at_any_step_can_be_run_again(tmp_path, stop, pattern):
    def prepare(folder):
        write(folder / pattern, OLD)
        for index in range(2):
            write_part(folder / pattern, index, 2, run="a")

    def finish(folder):
        tr.commit_parts(folder / pattern, run="a")

    for folder in stopped_folders(tmp_path, stop, prepare, finish):
        assert read(folder) in (OLD, parts(2))
        try:
            finish(folder)
        except FileNotFoundError as error:
            assert "No finished part" in str(error)  # Since the first attempt did it all.
        assert (read(folder), len(names_in(folder))) == (parts(2), 3)


@each_way
def test_a_part_that_is_stopped_while_it_is_written_again_is_old_new_or_missing(tmp_path, stop):
    def prepare(folder):
        write_part(folder / "t", 0, 2)
        write_part(folder / "t", 1, 2, [b"old", b"old"], max_records=1)

    def rewrite(folder):
        write_part(folder / "t", 1, 2, [b"new", b"new"], max_records=1)

    for folder in stopped_folders(tmp_path, stop, prepare, rewrite):
        try:
            commit(folder / "t")
        except FileNotFoundError as error:
            assert "Write part 1," in str(error)
            rewrite(folder)
            commit(folder / "t")
        assert read(folder)[1:] in ([b"old"] * 2, [b"new"] * 2)
        assert len(names_in(folder)) == 4


def test_writing_the_parts_again_spares_a_set_that_is_half_renamed(tmp_path):
    for index in range(3):
        write_part(tmp_path / "t", index, 3)
    assert by_os_error(lambda: commit(tmp_path / "t"), 2)
    for index in range(3):
        write_part(tmp_path / "t", index, 3, [b"again"])
    assert read(tmp_path) == parts(3)
    commit(tmp_path / "t")
    assert (read(tmp_path), len(names_in(tmp_path))) == ([b"again"] * 3, 4)


@pytest.mark.parametrize(("earlier", "run"), [("a", "b"), ("", "b"), ("a", "")])
def test_a_part_that_another_run_left_counts_as_missing(tmp_path, earlier, run):
    for index in range(2):
        write_part(tmp_path / "t", index, 2, [b"stale"], run=earlier)
    with pytest.raises(FileNotFoundError, match=f"There are parts of run={earlier!r}"):
        tr.commit_parts(tmp_path / "t", run=run)
    write_part(tmp_path / "t", 0, 2, run=run)
    with pytest.raises(FileNotFoundError, match="Write part 1,"):
        tr.commit_parts(tmp_path / "t", run=run)
    assert visible(tmp_path) == []


def test_parts_that_release_2_left_with_no_run_are_committed_with_none(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "golden" / "parts-no-run-v1", tmp_path / "d")
    with pytest.raises(FileNotFoundError, match="There are parts of run=None"):
        commit(tmp_path / "d" / "t")
    tr.commit_parts(tmp_path / "d" / "t")
    assert read(tmp_path / "d") == parts(2)


def test_finishing_another_runs_renames_does_not_pass_for_committing_this_one(tmp_path):
    write_part(tmp_path / "t", 0, 1, run="a")
    assert by_os_error(lambda: tr.commit_parts(tmp_path / "t", run="a"), 1)
    with pytest.raises(FileNotFoundError, match="No finished part of the run 'b'"):
        tr.commit_parts(tmp_path / "t", run="b")


@pytest.mark.parametrize(("before", "after"), [(4, 2), (2, 4)])
def test_parts_of_an_earlier_count_are_never_mixed_in(tmp_path, before, after):
    for index in range(before):
        write_part(tmp_path / "t", index, before, [b"stale"])
    for index in reversed(range(after)):
        write_part(tmp_path / "t", index, after)
        if index:
            with pytest.raises(FileNotFoundError, match=f"{index} of {after} parts"):
                commit(tmp_path / "t")
    commit(tmp_path / "t")
    assert (read(tmp_path), len(names_in(tmp_path))) == (parts(after), after + 1)


@pytest.mark.parametrize(
    ("name", "schema", "options", "error", "cause"),
    [
        ("t", Count, {}, tr.SchemaError, "part 1 was written with another schema"),
        ("t.gz", bytes, {}, ValueError, "part 1 was written with the pattern 't.gz'"),
        ("t", bytes, {"compression": "zlib"}, ValueError, "has the compression 'zlib'"),
    ],
)
def test_parts_that_disagree_are_refused_and_kept(tmp_path, name, schema, options, error, cause):
    write_part(tmp_path / "t", 0, 2)
    tr.ShardedWriter(tmp_path / name, schema, part=(1, 2), run="job", **options).close()
    with pytest.raises(error, match=cause):
        commit(tmp_path / "t")
    write_part(tmp_path / "t", 1, 2)
    commit(tmp_path / "t")
    assert read(tmp_path) == parts(2)


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_a_part_whose_shard_was_harmed_does_not_replace_the_old_set(tmp_path, harm):
    write(tmp_path / "t", OLD)
    write_part(tmp_path / "t", 0, 1)
    harm(next(tmp_path.glob(".*.part-0.*.0")))
    with pytest.raises(FileNotFoundError, match="disappeared or changed"):
        commit(tmp_path / "t")
    assert read(tmp_path) == OLD


def test_a_huge_count_is_answered_at_once(tmp_path):
    write_part(tmp_path / "t", 1, 10**15)
    with pytest.raises(FileNotFoundError, match=r"Write part 0, 2, 3, .* 10 and more"):
        commit(tmp_path / "t")


def test_committing_nothing_raises_and_makes_no_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="No finished part"):
        commit(tmp_path / "mistyped" / "t")
    assert names_in(tmp_path) == []


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"part": (2, 2), "run": "a"}, ValueError),
        ({"part": (-1, 2), "run": "a"}, ValueError),
        ({"part": 1, "run": "a"}, TypeError),
        ({"part": ("0", "2"), "run": "a"}, TypeError),
        ({"part": (0, 2), "run": 7}, TypeError),
        ({"run": "a"}, ValueError),
        ({"part": (0, 2)}, ValueError),
    ],
)
def test_a_wrong_part_or_run_is_refused(tmp_path, options, error):
    with pytest.raises(error, match=r"part|run"):
        tr.ShardedWriter(tmp_path / "t", bytes, **options)
    assert names_in(tmp_path) == []
