"""Searches that would lose, double or mix records, through every way of reading."""

import asyncio
import pickle
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import fsspec
import pytest
from pydantic import BaseModel

import typedrecord as tr
from tests.cli.running import run
from typedrecord import CorruptRecordError, aio, tfds
from typedrecord._files.plan import Plan
from typedrecord._files.scan import ScanOptions
from typedrecord._sets.journal import Journal
from typedrecord._sets.resolving import resolve


class Row(BaseModel):
    id: int


def write(path, *ids):
    with tr.Writer(path, Row, fsync=False) as writer:
        writer.write_many(Row(id=id) for id in ids)


def write_set(pattern, ids, size=1):
    with tr.ShardedWriter(pattern, Row, max_records=size, fsync=False) as writer:
        writer.write_many(Row(id=id) for id in ids)


def remove(path):
    files, path = fsspec.url_to_fs(path)
    files.rm_file(path)


# Each way opens a source, and returns a function that reads it.
def by_reader(source, **options):
    reader = tr.Reader(source, Row, **options)
    return lambda: [row.id for row in reader]


def by_reader_in_mid_pass(source, **options):
    rows = iter(tr.Reader(source, Row, **options))
    first = next(rows)
    return lambda: [row.id for row in (first, *rows)]


def by_dataset(source):
    dataset = tr.Dataset(source, Row)
    return lambda: [row.id for row in dataset]


def by_aio(source, kind=aio.Reader):
    reader = kind(source, Row)

    async def read():
        return [row.id async for row in reader]

    return lambda: asyncio.run(read())


def by_torch(source, **options):
    dataset = pytest.importorskip("typedrecord.torch").RecordDataset(source, Row, **options)
    return lambda: [row.id for row in dataset]


def by_beam(source):
    """The transform's finding, splitting and scanning, without the seconds that a runner takes."""
    beam = pytest.importorskip("typedrecord.beam")
    transform = beam.ReadRecords(source, Row)
    reader = transform._reader
    shards = pickle.loads(pickle.dumps(reader.find(transform._patterns)))

    def read():
        spans = (span for shard in shards for span in reader.split(shard, 40))
        return [row.id for span in spans for row in reader.records(span)]

    return read


WAYS = {
    "Reader": by_reader,
    "Dataset": by_dataset,
    "aio.Reader": by_aio,
    "aio.Dataset": lambda source: by_aio(source, aio.Dataset),
    "torch": by_torch,
    "beam": by_beam,
}
SLOW = ("torch", "beam")


def ways(*names):
    """Each way with each kind of folder that it can read."""
    cases = [
        pytest.param(
            WAYS[name], kind, id=f"{name}-{kind}", marks=[pytest.mark.slow] * (name in SLOW)
        )
        for name in names or WAYS
        for kind in ("disk", "memory")
        if (name, kind) != ("beam", "memory")
    ]
    return pytest.mark.parametrize(("way", "folder"), cases, indirect=["folder"])


on_both = pytest.mark.parametrize("folder", ["disk", "memory"], indirect=True)


@pytest.fixture
def folder(request, tmp_path):
    if request.param == "disk":
        yield str(tmp_path / "d")
        return
    yield (url := f"memory://{tmp_path.name}/d")
    with suppress(FileNotFoundError):
        fsspec.filesystem("memory").rm(url, recursive=True)


def command(words, source, status=0):
    return run(
        f"{words} {shlex.join([source] if isinstance(source, str) else source)}", status=status
    )


def files(*names):
    """Makes files that hold one record each, numbered in turn."""
    return lambda folder: [write(f"{folder}/{name}", id) for id, name in enumerate(names)]


def sets(*patterns, beside=()):
    def make(folder):
        files(*beside)(folder)
        for id, pattern in enumerate(patterns, 1):
            write_set(f"{folder}/{pattern}", [10 * id, 10 * id + 1])

    return make


def a_set_with_a_gap(folder):
    write_set(f"{folder}/t", range(3))
    remove(f"{folder}/t-00001-of-00003")


def an_unfinished_set(folder):
    with suppress(KeyError), tr.ShardedWriter(f"{folder}/t-{{}}", Row, max_records=1) as writer:
        writer.write_many([Row(id=0), Row(id=1)])
        raise KeyError


def two_splits(folder):
    for id, split in enumerate(["train", "test"]):
        with tfds.SplitWriter(folder, split, Row, name="p", fsync=False) as writer:
            writer.write(Row(id=id))


def two_splits_with_no_manifests(folder):
    two_splits(folder)
    for split in ("train", "test"):
        remove(f"{folder}/_p-{split}.tfrecord.manifest.json")


@dataclass
class Case:
    make: object
    error: type
    remedies: dict
    """What each way round gives: a source that the message quotes, or a tuple of names to list."""
    source: str = ""


def gap(*names, source=""):
    return Case(files(*names), CorruptRecordError, {names: [0, 1]}, source)


def pair(*names):
    return Case(files(*names), ValueError, {names: [0, 1], names[:1]: [0]}, "/*")


CASES = {
    "gap": gap("t-00000-of-00003", "t-00002-of-00003"),
    "gap at the end": gap("t-00000-of-00003", "t-00001-of-00003", source="/t-*"),
    "gap before an extension": gap("t-00-of-03.tfrecord", "t-02-of-03.tfrecord"),
    "gap with underscores": gap("t_00_of_03.rec", "t_02_of_03.rec"),
    "gap before a hash": gap(f"t-00-of-03-{'a1' * 8}.rec", f"t-02-of-03-{'2b' * 8}.rec"),
    "gap when counted from 1": gap("t-1-of-3", "t-3-of-3"),
    "gap under a set's name": gap("t-00000-of-00003", "t-00002-of-00003", source="/t"),
    "gap under name@N": gap("t-00000-of-00003", "t-00002-of-00003", source="/t@3"),
    "gap with a manifest": Case(
        a_set_with_a_gap, CorruptRecordError, {("t-00000-of-00003", "t-00002-of-00003"): [0, 2]}
    ),
    "unfinished": Case(an_unfinished_set, CorruptRecordError, {("t-0", "t-1"): [0, 1]}),
    "unfinished by name": Case(an_unfinished_set, CorruptRecordError, {("t-0",): [0]}, "/t-{}"),
    "two counts": pair("t-00000-of-00001", "t-00000-of-00002"),
    "two paddings": pair("t-00-of-01", "t-00000-of-00001"),
    "file and set": pair("t.rec", "t.rec-00000-of-00001"),
    "file and set with an extension": pair("t.rec", "t-00000-of-00001.rec"),
    "file and {} set": Case(sets("t-{}", beside=["t"]), ValueError, {("t-0", "t-1"): [10, 11]}),
    "compressed copy": Case(files("a", "a.gz"), ValueError, {("a",): [0]}),
    "copy": pair("a.rec", "a (1).rec"),
    "copy on Windows": pair("a.rec", "a - Copy.rec"),
    "backup": pair("a.rec", "a.rec.bak"),
    "backup in capitals": pair("a.rec", "a.rec.BAK"),
    "backup before the extension": pair("a.rec", "a.bak.rec"),
    "backup in place of the extension": pair("a.tfrecord", "a.bak"),
    "copy of a numbered name": pair("a (1) b", "a (1) b (1)"),
    "several sets": Case(
        sets("test", "train-{:03d}"),
        ValueError,
        {"test": [10, 11], "train-{}": [20, 21], "*": [10, 11, 20, 21]},
    ),
    "splits": Case(two_splits, ValueError, {("p-train.tfrecord-00000-of-00001",): [0]}),
    "splits with no manifests": Case(
        two_splits_with_no_manifests, ValueError, {("p-test.tfrecord-00000-of-00001",): [1]}
    ),
    "underscore": Case(files("_a.rec", "b.rec"), ValueError, {"*.rec": [0, 1], "[!_]*": [1]}),
    "underscore and star": Case(files("_a", "b"), ValueError, {"?*": [0, 1], "[!_]*": [1]}, "/*"),
    "set named like notes": Case(
        sets("t-{}.pb", beside=["a"]), ValueError, {"t-{}.pb": [10, 11], "[!_]*": [0]}
    ),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def remedies_in(message, case, folder):
    for remedy, ids in case.remedies.items():
        if isinstance(remedy, str):
            [quoted] = re.findall(rf"'([^']*/{re.escape(remedy)})'", message)
            yield quoted, ids
        else:
            yield [f"{folder}/{name}" for name in remedy], ids


@ways()
def test_each_search_that_would_mislead_is_refused_and_its_remedies_work(way, folder):
    for number, (name, case) in enumerate(CASES.items()):
        case.make(place := f"{folder}/{number}")
        with pytest.raises(case.error) as caught:
            way(place + case.source)()
        for source, ids in remedies_in(str(caught.value), case, place):
            assert way(source)() == ids, name


@on_both
@each_case
def test_the_commands_refuse_the_same_searches(folder, case):
    case.make(folder)
    outcome = command("cat", folder + case.source, 2 if case.error is ValueError else 1)
    assert outcome.out == ""
    for source, ids in remedies_in(outcome.err, case, folder):
        assert [row["id"] for row in command("cat", source).objects] == ids


@on_both
@each_case
def test_on_corrupt_sees_what_is_absent_and_no_refusal(folder, case):
    case.make(folder)
    faults = []
    with suppress(ValueError):
        ids = by_reader(folder + case.source, on_corrupt=faults.append)()
        assert (len(ids), len(faults)) == (2, 1)
    assert bool(faults) == (case.error is CorruptRecordError)


@on_both
def test_the_remedy_for_splits_names_one(folder):
    two_splits(folder)
    with pytest.raises(ValueError) as caught:
        by_reader(folder)
    call, option = re.search(
        r"typedrecord\.(tfds.*\)) or (--split \w+)", str(caught.value)
    ).groups()
    assert by_reader(eval(call))() == [0]
    assert command(f"cat {option}", folder).objects == [{"id": 0}]
    assert by_reader(tfds.split(folder, "all"))() == [0, 1]
    assert by_reader(f"{folder}/*")() == [1, 0]


@pytest.mark.parametrize(
    ("names", "source"),
    [
        (["t-00001-of-00002", "t-00002-of-00002"], ""),
        (["fold-1-of-5.rec", "other.rec"], ""),
        (["a (1)", "a (2)"], ""),
        (["film (2019).rec", "film.rec"], ""),
        (["a.bakery", "aery"], ""),
        (["t-00000-of-00002", "t-00001-of-00002.gz"], ""),
        (["t-00000-of-00002-a1", "t-00001-of-00002-b2"], ""),
        (["a-00000-of-00001", "b-00000-of-00001"], ""),
        (["t-00000-of-00009", "t-00001-of-00009"], "t-0000[01]*"),
        (["t-00000-of-00002", "t-00001-of-00002", "t-00000-of-00001"], "t@2"),
        (["t-00000-of-00002.rec", "t-00001-of-00002.rec"], "t@2.rec"),
        (["t-0", "t-1", "t-01"], "t-{}"),
        (["t-00000-of-999999999", "t-00001-of-999999999"], "t-0000[01]-*"),
    ],
)
def test_names_that_only_look_suspect_are_read_in_silence(tmp_path, caplog, names, source):
    files(*names)(tmp_path)
    assert (by_reader(tmp_path / source)(), caplog.messages) == ([0, 1], [])


@ways()
def test_a_set_is_read_by_its_writers_pattern_in_the_order_written(way, folder):
    patterns = ["a.rec", "b-{}", "c-{shard:03d}.rec", "d[1]"]
    for pattern in patterns:
        write_set(f"{folder}/{pattern}", range(12))
    write(f"{folder}/b-2024", 99)
    for source in (*patterns, "a.rec@12", "b-[0-9]"):
        assert way(f"{folder}/{source}")() == list(range(10 if "[0" in source else 12))
    with pytest.raises(FileNotFoundError):
        way(f"{folder}/a.rec@11")()


@ways()
def test_a_sets_name_under_a_glob_notices_a_folder_that_has_lost_every_shard(way, folder):
    for day in ("mon", "tue"):
        write_set(f"{folder}/{day}/t", [1])
    remove(f"{folder}/tue/t-00000-of-00001")
    with pytest.raises(CorruptRecordError, match="the shard is missing"):
        way(f"{folder}/*/t")()


def test_a_file_that_has_a_sets_name_is_read_as_that_file(tmp_path):
    sets("t", beside=["t"])(tmp_path)
    assert by_reader(tmp_path / "t")() == [0]


def test_a_set_that_release_1_wrote_keeps_the_order_of_its_names():
    folder = Path(__file__).parents[1] / "golden" / "unordered-set-v1"
    assert by_reader(folder)() == by_reader(folder / "t-{}")() == sorted(range(11), key=str)


@ways()
def test_a_mapping_is_no_source(way, folder):
    files("a", "b")(folder)
    weights = {f"{folder}/a": 0.9, f"{folder}/b": 0.1}
    with pytest.raises(TypeError, match="mapping"):
        way(weights)()
    assert way(list(weights))() == [0, 1]


@on_both
@pytest.mark.parametrize("name", ["gap", "gap with a manifest", "unfinished"])
@pytest.mark.parametrize("as_a_shell", [True, False], ids=["names", "folder"])
def test_verify_and_convert_notice_that_a_set_is_not_whole(tmp_path, folder, name, as_a_shell):
    CASES[name].make(folder)
    store, path = fsspec.url_to_fs(folder)
    names = sorted(found.rpartition("/")[2] for found in store.ls(path, detail=False))
    source = [f"{folder}/{name}" for name in names if name[0] != "."] if as_a_shell else [folder]
    assert "2 good records, 1 fault" in command("verify", source, 1).out
    out = tmp_path / "out"
    assert "give --skip-invalid" in command("convert", [*source, str(out)], 1).err
    assert not out.exists()
    command("convert --skip-invalid", [*source, str(out)])
    assert len(by_reader(out)()) == 2


def test_verify_takes_some_shards_of_a_whole_set(tmp_path):
    write_set(tmp_path / "t", range(3))
    assert "no faults" in command("verify", f"{tmp_path}/t-00001-of-00003").out


@ways("Reader", "Dataset", "torch", "beam")
@pytest.mark.parametrize("pattern", ["t", "t-{}"])
@pytest.mark.parametrize("ids", [[5, 6, 7, 8], [5, 6], [5, 6, 7, 8, 9]], ids=len)
def test_a_reader_that_is_overtaken_is_told_so(way, folder, pattern, ids):
    write_set(f"{folder}/{pattern}", range(4), 2)
    read = (by_reader_in_mid_pass if way is by_reader else way)(folder)
    write_set(f"{folder}/{pattern}", ids, 2)
    with pytest.raises(CorruptRecordError, match="the set was replaced") as caught:
        read()
    assert "delete" not in str(caught.value)
    assert way(folder)() == ids


@on_both
@pytest.mark.parametrize("pattern", ["t", "t-{}", "t.gz"])
def test_a_reader_that_is_overtaken_gives_no_record_of_the_new_set(folder, pattern):
    write_set(f"{folder}/{pattern}", range(6), 2)
    faults = []
    rows = iter(tr.Reader(folder, Row, on_corrupt=faults.append))
    first = next(rows)
    write_set(f"{folder}/{pattern}", range(10, 16), 2)
    assert [row.id for row in (first, *rows)] == [0, 1]
    assert "the set was replaced" in str(faults[0])


def test_a_pass_does_not_read_the_manifest_again_for_each_shard(tmp_path):
    write_set(tmp_path / "t", range(30))
    read = by_reader(tmp_path)
    with mock.patch("builtins.open", wraps=open) as opened:
        assert read() == list(range(30))
    assert opened.call_count == 2


@on_both
@pytest.mark.parametrize("kind", [aio.Reader, aio.Dataset])
def test_an_async_reader_that_is_overtaken_is_told_so(folder, kind):
    async def read():
        async for _ in kind(folder, Row):
            write_set(f"{folder}/t", [5, 6, 7])

    write_set(f"{folder}/t", [0, 1])
    with pytest.raises(CorruptRecordError, match="the set was replaced"):
        asyncio.run(read())


@ways()
def test_a_set_is_read_whole_before_and_after_its_renames(way, folder):
    write_set(f"{folder}/t-{{}}", range(3))
    with mock.patch.object(Journal, "carry_out"):
        write_set(f"{folder}/t-{{}}", [5, 6])
    read = way(folder)
    assert read() == way(f"{folder}/t-{{}}")() == [5, 6]
    tr.commit_parts(f"{folder}/t-{{}}")
    assert read() == [5, 6]


@ways("Reader", "Dataset", "torch", "beam")
def test_a_reader_that_found_a_journal_is_told_of_the_set_after_that(way, folder):
    with mock.patch.object(Journal, "carry_out"):
        write_set(f"{folder}/t", [0, 1])
    read = (by_reader_in_mid_pass if way is by_reader else way)(folder)
    write_set(f"{folder}/t", [2, 3])
    with pytest.raises(CorruptRecordError, match="the set was replaced"):
        read()


@on_both
def test_a_share_that_never_reaches_a_digest_is_told_so_too(folder):
    write_set(f"{folder}/t", range(8), 8)
    read = by_reader_in_mid_pass(folder, shard=(0, 2))
    write_set(f"{folder}/t", range(10, 18), 8)
    with pytest.raises(CorruptRecordError, match="the set was replaced"):
        read()


@ways("Reader", "aio.Reader")
def test_a_later_pass_gives_a_new_set_only_if_it_has_the_shards_that_were_found(way, folder):
    write_set(f"{folder}/t-{{}}", [0, 1])
    read = way(folder)
    assert read() == [0, 1]
    write_set(f"{folder}/t-{{}}", [2, 3])
    assert read() == [2, 3]
    write_set(f"{folder}/t-{{}}", [4, 5, 6])
    with pytest.raises(CorruptRecordError, match="the set was replaced"):
        read()


def test_a_file_that_grows_is_divided_by_one_size_or_not_at_all(tmp_path):
    def grow():
        with tr.Writer(path, Row, mode="append") as writer:
            writer.write_many(Row(id=id) for id in range(4, 8))

    write(path := tmp_path / "a", 0, 1, 2, 3)
    sources, read = resolve(path).pinned(), by_reader_in_mid_pass(path, shard=(0, 2))
    first = Plan(sources, ScanOptions(), (0, 2)).count()
    grow()
    assert first + Plan(sources, ScanOptions(), (1, 2)).count() == 8
    with pytest.raises(CorruptRecordError, match="changed since it was divided"):
        read()


def test_a_split_that_is_written_again_is_not_called_damaged(tmp_path):
    two_splits(tmp_path)
    train, test = (tfds.split(tmp_path, name) for name in ("train", "test"))
    with tfds.SplitWriter(tmp_path, "train", Row, max_records=1) as writer:
        writer.write_many([Row(id=5), Row(id=6)])
    assert by_reader(test)() == [1]
    with pytest.raises(CorruptRecordError, match="the set was replaced"):
        by_reader(train)
