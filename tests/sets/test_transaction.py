import itertools
import os
import pickle
import shutil
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

import typedrecord as tr
from tests.cli.running import run
from tests.sets.stopping import WAYS, by_os_error, by_sigkill
from tests.sets.test_shards import write_shards
from tests.wire.samples import names_in, numbered, read, saved, until_error
from typedrecord._files import sharded_writer
from typedrecord._files.plan import Plan
from typedrecord._files.scan import ScanOptions
from typedrecord._files.sharded_writer import ShardOptions, whole_set
from typedrecord._sets import journal as journals
from typedrecord._sets import publishing, staging
from typedrecord._sets.folders import SettledFolder
from typedrecord._sets.journal import Journal
from typedrecord._sets.resolving import resolve
from typedrecord._sets.staging import NewSet
from typedrecord._storage.sources import location_of
from typedrecord._tables.conversion import Conversion
from typedrecord._tables.inputs import RecordFiles
from typedrecord._tables.rows import Reading
from typedrecord._wire.frames.scanner import CHUNK_BYTES

OLD, NEXT = numbered(3, 100), numbered(2, 300)

each_way = pytest.mark.parametrize("stop", WAYS.values(), ids=WAYS)
each_pattern = pytest.mark.parametrize("pattern", ["t", "t-{}"])


def write(pattern, payloads):
    write_shards(pattern, payloads, max_records=1)


def new_records(count):
    """They have the sizes of the old ones, so that only their content tells the shards apart."""
    return numbered(count, 200)


def found_in(folder):
    """What every kind of reader agrees on, which is nothing if there is no set."""
    try:
        records = read(folder)
    except FileNotFoundError:
        return []
    assert read(folder / "t-*") == list(tr.Dataset(folder, bytes)) == records
    return records


def stopped_folders(tmp_path, stop, prepare, work):
    """A folder for each step, in which the work was stopped at that step."""
    for step in itertools.count():
        folder = tmp_path / str(step)
        prepare(folder)
        if not stop(partial(work, folder), step):
            return
        yield folder


def assert_next_writer_clears_up(folder, pattern):
    write(folder / pattern, NEXT)
    assert (found_in(folder), len(names_in(folder))) == (NEXT, len(NEXT) + 1)


@each_way
@each_pattern
@pytest.mark.parametrize("count", [2, 3, 5], ids=["fewer", "as many", "more"])
def test_a_writer_stopped_at_any_step_leaves_the_old_set_or_the_new(tmp_path, stop, pattern, count):
    new, outcomes = new_records(count), []
    for folder in stopped_folders(
        tmp_path, stop, lambda f: write(f / pattern, OLD), lambda f: write(f / pattern, new)
    ):
        outcomes.append(found_in(folder))
        assert_next_writer_clears_up(folder, pattern)
    olds = outcomes.count(OLD)
    assert outcomes == [OLD] * olds + [new] * (len(outcomes) - olds)
    assert len(outcomes) - olds > count


@each_way
@each_pattern
def test_a_first_set_that_was_stopped_is_whole_absent_or_at_fault(tmp_path, stop, pattern):
    new, counts = new_records(3), set()
    for folder in stopped_folders(tmp_path, stop, os.mkdir, lambda f: write(f / pattern, new)):
        try:
            assert (records := found_in(folder)) in ([], new)
        except tr.CorruptRecordError:
            records = read(folder, on_corrupt="skip")
        counts.add(len(records))
        assert records == new[: len(records)]
        assert_next_writer_clears_up(folder, pattern)
    assert counts - {0} == ({3} if pattern == "t" else {1, 2, 3})


@pytest.mark.exhaustive
@each_way
@each_pattern
def test_a_recovery_that_is_stopped_too_loses_nothing(tmp_path, stop, pattern):
    new, pending = new_records(2), tmp_path / "pending"
    write(pending / pattern, OLD)
    assert by_sigkill(lambda: write(pending / pattern, new), 2)
    outcomes = []
    for folder in stopped_folders(
        tmp_path, stop, partial(shutil.copytree, pending), lambda f: write(f / pattern, NEXT)
    ):
        outcomes.append(found_in(folder))
        assert_next_writer_clears_up(folder, pattern)
    news = outcomes.count(new)
    assert 3 < news < len(outcomes)
    assert outcomes[news:] == [NEXT] * (len(outcomes) - news)


@pytest.mark.exhaustive
@each_way
@pytest.mark.parametrize(("before", "after"), [("t", "t"), ("t-{}", "t-{}"), ("t", "t.gz")])
def test_resharding_in_place_keeps_every_record_at_every_step(tmp_path, stop, before, after):
    def convert(folder):
        plan = Plan(resolve(folder), ScanOptions())
        conversion = Conversion(str(folder / after), max_records=2)
        conversion.write(RecordFiles(plan, Reading()), in_place=True)

    for folder in stopped_folders(tmp_path, stop, lambda f: write(f / before, OLD), convert):
        assert read(folder) == OLD
        convert(folder)
        assert (read(folder), len(names_in(folder))) == (OLD, 3)


@pytest.mark.exhaustive
@each_pattern
def test_ctrl_c_between_any_two_lines_of_publishing_loses_nothing(tmp_path, pattern):
    traced = {module.__file__ for module in (publishing, staging, journals, sharded_writer)}

    def by_ctrl_c_at_line(work, step):
        lines = set()

        def trace(frame, event, argument):
            if frame.f_code.co_filename not in traced or frame.f_code.co_qualname.startswith(
                "ShardedWriter"
            ):
                return None
            if event == "line":
                lines.add((frame.f_code, frame.f_lineno))
                if len(lines) == step + 1:
                    raise KeyboardInterrupt
            return trace

        tracer = sys.gettrace()
        sys.settrace(trace)
        try:
            work()
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(tracer)
        return False

    new, outcomes = new_records(2), set()
    for folder in stopped_folders(
        tmp_path,
        by_ctrl_c_at_line,
        lambda f: write(f / pattern, OLD),
        lambda f: write(f / pattern, new),
    ):
        outcomes.add(tuple(read(folder)))
        write(folder / pattern, NEXT)
        assert len(names_in(folder)) == 3
    assert outcomes == {tuple(OLD), tuple(new)}


@each_pattern
@pytest.mark.parametrize("count", [2, 3, 5], ids=["fewer", "as many", "more"])
@pytest.mark.parametrize("has_manifest", [True, False], ids=["ours", "with no manifest"])
@pytest.mark.parametrize("taken", [0, 1], ids=["opened", "half read"])
def test_a_reader_that_is_open_meanwhile_gives_one_set_or_an_error(
    tmp_path, pattern, count, has_manifest, taken
):
    new, passes = new_records(count), []

    def prepare(folder):
        write(folder / pattern, OLD)
        if not has_manifest:
            next(folder.glob("_*")).unlink()
        readers = [iter(tr.Reader(s, bytes)) for s in (folder, sorted(folder.glob("t-*")))]
        passes[:] = [(list(itertools.islice(records, taken)), records) for records in readers]

    for _ in stopped_folders(tmp_path, by_os_error, prepare, lambda f: write(f / pattern, new)):
        # A list of names may choose some of a set, so the new one's first shards will do there.
        for (first, records), whole in zip(passes, (new, new[: len(OLD)]), strict=True):
            rest, error = until_error(records)
            assert "was replaced" in str(error) if error else first + rest in (OLD, whole)


@pytest.fixture(params=["t", "t-{}"])
def pending(tmp_path, request):
    """The pattern of a set of two that was stopped after one shard had replaced one of three."""
    write(tmp_path / request.param, OLD)
    assert by_os_error(lambda: write(tmp_path / request.param, new_records(2)), 2)
    return tmp_path / request.param


def test_a_reader_of_a_pending_set_goes_on_when_the_renames_are_finished(tmp_path, caplog, pending):
    reader, dataset = tr.Reader(tmp_path, bytes), tr.Dataset(tmp_path, bytes)
    copy = pickle.loads(pickle.dumps(reader))
    assert "commit_parts" in caplog.text
    tr.commit_parts(pending)
    assert len(names_in(tmp_path)) == 3
    assert list(reader) == list(copy) == list(dataset) == new_records(2)


@pytest.mark.parametrize("load", [read, lambda source: list(tr.Dataset(source, bytes))])
def test_a_reader_that_starts_after_the_commit_outlasts_the_renames(tmp_path, pending, load):
    """The writer finishes before each of the reader's calls to the system in turn."""

    def finishing_at(step, folder):
        calls = itertools.count()

        def profile(frame, event, function):
            is_asking = event == "c_call" and function in (os.stat, os.scandir, open)
            is_opening = event == "call" and frame.f_code.co_name == "_open"
            if (is_asking or is_opening) and next(calls) == step:
                tr.commit_parts(folder / pending.name)

        return profile

    for step in itertools.count():
        folder = shutil.copytree(tmp_path, f"{tmp_path}-{step}")
        sys.setprofile(finishing_at(step, Path(folder)))
        try:
            assert load(folder) == new_records(2)
        finally:
            sys.setprofile(None)
        if list(Path(folder).glob(".*.journal")):
            break
    assert step > 10


def test_a_shard_that_is_moved_on_a_store_in_the_middle_of_a_read_is_followed(tmp_path):
    pattern, records = f"memory://{tmp_path.name}/t", [bytes(CHUNK_BYTES)] * 3
    with mock.patch.object(Journal, "carry_out"):
        write_shards(pattern, records)
    reading, dataset = iter(tr.Reader(pattern, bytes)), tr.Dataset(pattern, bytes)
    assert next(reading) == dataset[0]
    tr.commit_parts(pattern)
    assert list(reading) == dataset[1:] == records[1:]


def test_the_shards_of_a_pending_set_can_be_read_by_name(tmp_path, pending):
    names = (
        ["t-0", "t-1", "t-2"]
        if "{" in pending.name
        else ["t-00000-of-00002", "t-00001-of-00002", "t-00002-of-00003"]
    )
    assert read([tmp_path / name for name in names[:2]]) == new_records(2)
    assert (tmp_path / names[2]).exists()
    with pytest.raises(FileNotFoundError):
        read(tmp_path / names[2])


def test_an_error_after_the_commit_says_that_the_set_is_stored(tmp_path):
    def write_new():
        with pytest.raises(OSError) as caught:
            write(tmp_path / "t", [b"new"])
        assert "The new set is stored" in caught.value.__notes__[0]

    write(tmp_path / "t", OLD)
    assert by_os_error(write_new, 1)
    assert read(tmp_path) == [b"new"]


def test_a_rename_that_is_bound_to_fail_is_refused_before_the_commit(tmp_path):
    write(tmp_path / "t", OLD)
    (tmp_path / "t-00000-of-00001").mkdir()
    before = names_in(tmp_path)
    with pytest.raises(IsADirectoryError):
        write(tmp_path / "t", [b"new"])
    with pytest.raises(OSError, match="too long"):
        tr.ShardedWriter(tmp_path / ("t" * 250), bytes)
    assert (names_in(tmp_path), read(tmp_path)) == (before, OLD)


def test_a_shard_of_another_set_is_not_overwritten(tmp_path):
    write(tmp_path / "fold1-{}", OLD)
    write(tmp_path / "fold{}-1", NEXT[:1])
    with pytest.raises(FileExistsError, match="would replace one of another set"):
        write(tmp_path / "fold{}-1", NEXT)
    assert read(tmp_path / "*") == NEXT[:1] + OLD


@pytest.mark.parametrize("name", ["é" * 110, "a b[1]*?", ".t", "_t", "tfevents", "t\udcff", "-{}"])
def test_a_set_of_any_name_is_recovered(tmp_path, name):
    write(tmp_path / name, OLD)
    assert by_sigkill(lambda: write(tmp_path / name, NEXT), 0)
    assert by_sigkill(lambda: write(tmp_path / name, NEXT), 6)
    assert list(tmp_path.glob(".*.journal"))
    assert read(tmp_path / f"{name[0]}*[0-9]") == NEXT
    tr.commit_parts(tmp_path / name)
    assert len(names_in(tmp_path)) == 3


@pytest.mark.parametrize("pending", ["t"], indirect=True)
def test_a_transaction_that_lost_a_file_removes_nothing_more(tmp_path, pending):
    min(tmp_path.glob(".*.set.*")).unlink()
    before = names_in(tmp_path)
    with pytest.raises(tr.CorruptRecordError):
        read(tmp_path)
    with pytest.raises(FileNotFoundError, match="was removed or changed"):
        write(pending, NEXT)
    assert names_in(tmp_path) == before


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"removals": ["', '"removals": ["../', "not the name of a file"),
        ('"version": 1', '"version": 2', "needs a newer typedrecord"),
        ('"size": ', '"size": -', "size' is -26"),
        ("}", "", "JSONDecodeError"),
        ('"removals": ["', '"removals": ["other", "', "was changed after it was written"),
        ('"final": "t-', '"final": "u-', "was changed after it was written"),
    ],
)
def test_a_journal_that_was_edited_stops_readers_and_writers(tmp_path, pending, old, new, cause):
    [journal] = tmp_path.glob(".*.journal")
    journal.write_text(journal.read_text().replace(old, new))
    before = names_in(tmp_path)
    for use in (lambda: read(tmp_path), lambda: write(pending, NEXT)):
        with pytest.raises(tr.CorruptRecordError, match=cause):
            use()
    saved(tmp_path / "other", [b"other"])
    assert read(tmp_path / "o*") == [b"other"]
    assert names_in(tmp_path) == sorted([*before, "other"])


@pytest.mark.parametrize("pending", ["t-{}"], indirect=True)
@pytest.mark.parametrize("mode", ["replace", "live", "append"])
def test_no_writer_puts_records_in_a_file_that_a_journal_will_replace(tmp_path, pending, mode):
    with pytest.raises(OSError, match="is being published"):
        tr.Writer(tmp_path / "t-1", bytes, mode=mode)
    tr.Writer(tmp_path / "t-2024", bytes, mode=mode).close()


def test_a_list_that_leaves_out_a_shard_with_a_hidden_name_is_a_fault_to_verify(tmp_path):
    write(tmp_path / "t-{}", NEXT)
    assert by_os_error(lambda: write(tmp_path / "t-{}", OLD), 1)
    shown = sorted(tmp_path.glob("t-*"))
    assert read(shown) == OLD[:2]
    assert "t-2: the shard is still under" in run(f"verify {shown[0]} {shown[1]}", status=1).out
    assert "3 good records, no faults" in run(f"verify {tmp_path}").out


@pytest.mark.parametrize("ending", ["00020", "*"], ids=["names", "globs"])
def test_a_long_list_reads_the_journal_no_more_than_twice(tmp_path, caplog, ending):
    assert by_os_error(lambda: write(tmp_path / "t", numbered(20)), 1)
    with mock.patch.object(journals, "parse_document", wraps=journals.parse_document) as parse:
        assert read([tmp_path / f"t-{n:05d}-of-{ending}" for n in range(20)]) == numbered(20)
    assert parse.call_count <= 2
    assert ["It is read whole" in message for message in caplog.messages] == [True]


def test_a_first_set_is_at_fault_until_it_is_closed_and_the_next_waits_for_closing(
    tmp_path, caplog
):
    with tr.ShardedWriter(tmp_path / "t-{}", bytes, max_records=1) as writer:
        writer.write_many([b"first", b"second"])
        with pytest.raises(tr.CorruptRecordError, match="not finished"):
            read(tmp_path)
        by_name = tr.Reader([tmp_path / "t-0", tmp_path / "t-1"], bytes)
    assert list(by_name) == [b"first", b"second"]
    with tr.ShardedWriter(tmp_path / "t-{}", bytes, max_records=1) as writer:
        writer.write_many(NEXT)
        assert read(tmp_path) == [b"first", b"second"]
    assert (read(tmp_path), caplog.messages) == (NEXT, [])


@pytest.mark.parametrize("first", [0, 1])
def test_files_from_another_tool_are_an_older_set_too(tmp_path, first):
    for number, payload in enumerate(OLD, first):
        saved(tmp_path / f"t-{number}", [payload])
    write(tmp_path / "t-{}", (payload for payload in tr.Reader(tmp_path, bytes) for _ in "ab"))
    assert read(tmp_path) == sorted(OLD * 2)


def test_every_file_reaches_the_disk_before_the_step_that_depends_on_it(tmp_path, monkeypatch):
    write(tmp_path / "t", OLD)
    steps = []

    def noting(name, describe):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a: (steps.append(describe(*a)), real(*a))[1])

    def kind(path):
        return next((word for word in ("journal", "manifest", "lock") if word in path), "shard")

    folder = tmp_path.stat()
    noting("fsync", lambda f: "sync folder" if os.path.samestat(os.fstat(f), folder) else "sync")
    noting("replace", lambda _, target: f"rename {kind(os.path.basename(target))}")
    noting("remove", lambda path: f"remove {kind(os.path.basename(path))}")
    with tr.ShardedWriter(tmp_path / "t", bytes) as writer:
        writer.write(b"new")
    assert steps == [
        *("sync", "sync", "sync folder", "sync", "rename journal", "sync folder"),
        *("rename shard", "remove shard", "remove shard", "remove shard", "rename manifest"),
        *("sync folder", "remove journal", "remove lock"),
    ]


@each_way
def test_side_files_are_published_with_their_set_and_shared_between_sets(tmp_path, stop):
    def write_listed(folder, name, count):
        def side_files(place, manifest):
            listed = place.child("all.txt").contents() or b""
            return {"all.txt": listed + " ".join([*manifest.shards, ""]).encode(), "old.txt": None}

        new_set = NewSet(location_of(folder / name), fsync=False, side_files=side_files)
        output = whole_set(new_set, ShardOptions(max_records=1))
        try:
            for payload in numbered(count):
                output.add(payload)
            output.commit()
        except BaseException:
            output.discard()
            raise

    def assert_lists_every_shard(folder):
        settled = SettledFolder.listed(location_of(folder))
        listed = settled.read("all.txt").decode().split()
        assert listed == sorted(name for name in settled.names if name[1] == "-")
        assert ("old.txt" in settled.names) == (len(listed) == 1)

    def prepare(folder):
        write_listed(folder, "a", 1)
        (folder / "old.txt").touch()

    for folder in stopped_folders(tmp_path, stop, prepare, lambda f: write_listed(f, "b", 2)):
        assert_lists_every_shard(folder)
        write_listed(folder, "c", 1)
        assert_lists_every_shard(folder)


@pytest.mark.exhaustive
@each_way
@pytest.mark.parametrize(("pattern", "count"), [("t", 2), ("t", 3), ("t-{}.tfrecord", 2)])
@pytest.mark.filterwarnings("error::UserWarning")
def test_indexes_go_with_the_shards_that_they_describe(tmp_path, stop, pattern, count):
    def indexes(folder):
        return [name for name in SettledFolder.listed(location_of(folder)).names if "idx" in name]

    def prepare(folder):
        write(folder / pattern, OLD)
        tr.Dataset(folder, bytes).write_index()

    new = [b"of another length"] * count
    for folder in stopped_folders(tmp_path, stop, prepare, lambda f: write(f / pattern, new)):
        assert (found_in(folder), len(indexes(folder))) in [(OLD, 3), (new, 0)]
        assert_next_writer_clears_up(folder, pattern)


def test_an_index_that_may_be_another_files_is_kept(tmp_path):
    write(tmp_path / "t-{}.tfrecord", OLD)
    kept = ["t-1.idx", "t-1.rec", "u.idx"]
    for name in (*kept, "t-0.idx", "t-1.tfrecord.tfindex", "t-2.tfindex"):
        (tmp_path / name).touch()
    write(tmp_path / "t-{}.tfrecord", NEXT)
    assert [name for name in names_in(tmp_path) if ".tfrecord" not in name] == kept
    assert len(names_in(tmp_path)) == len(kept) + len(NEXT) + 1


def test_an_index_that_a_journal_would_remove_is_not_written(tmp_path):
    write(tmp_path / "t", OLD)
    tr.Dataset(tmp_path, bytes).write_index()
    with mock.patch.object(journals, "remove_all", side_effect=OSError), pytest.raises(OSError):
        write(tmp_path / "t", new_records(3))
    with pytest.raises(OSError, match="commit_parts"):
        tr.Dataset(tmp_path, bytes).write_index()


def test_a_stored_journal_and_stored_parts_can_still_be_published(tmp_path):
    golden = Path(__file__).parents[1] / "golden"
    pending = shutil.copytree(golden / "journal-v1", tmp_path / "pending")
    assert read(pending) == NEXT
    tr.commit_parts(pending / "t-{}")
    assert (read(pending), names_in(pending)) == (NEXT, ["_t-N.manifest.json", "t-0", "t-1"])
    parts = shutil.copytree(golden / "parts-v1", tmp_path / "parts")
    tr.commit_parts(parts / "t", run="job")
    assert [record.n for record in tr.Reader(parts, tr.infer(parts))] == [0, 1]
