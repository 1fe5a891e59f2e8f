import errno
import gc
import itertools
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pydantic import BaseModel

import typedrecord as tr
from tests.wire.samples import names_in, read
from typedrecord._files import outputs, shuffling

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc")


class Row(BaseModel):
    id: int


def numbers(count):
    return [b"%d" % number for number in range(count)]


def shuffled(pattern, payloads, seed=0, **options):
    with tr.ShardedWriter(pattern, bytes, shuffle=seed, fsync=False, **options) as writer:
        writer.write_many(payloads)
    return read(pattern)


@pytest.fixture
def spills(tmp_path_factory, monkeypatch):
    """Leaves room for about 40 small records, and lists the temporary files that are then made."""
    files, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("spill")))
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **kw: files.append(make(**kw)) or files[-1]
    )
    monkeypatch.setattr(shuffling, "MEMORY_BYTES", 3400)
    monkeypatch.setattr(outputs, "GATHER_BYTES", 1)
    yield files
    assert all(file.closed for file in files)
    assert os.listdir(tempfile.tempdir) == []


@pytest.mark.parametrize("name", ["a", "a.gz", "a.zlib", "a-{}", "a-{shard:03d}.gz"])
def test_a_set_has_each_record_once_in_an_order_that_the_seed_fixes(tmp_path, name):
    order = shuffled(tmp_path / name, numbers(10), max_records=3)
    assert b"".join(order) == b"7849305621"  # On every system, and with every NumPy.
    assert len(names_in(tmp_path)) == 5
    assert order != shuffled(tmp_path / name, numbers(10), 1) != numbers(10)


@pytest.mark.parametrize("payloads", [[], [b""], [b""] * 3, [bytes(10_000)]])
def test_few_records_or_empty_ones_are_kept(tmp_path, spills, payloads):
    assert shuffled(tmp_path / "a", payloads) == payloads


def test_spilling_changes_nothing_even_if_the_buckets_spill_too(tmp_path, request):
    payloads = [b"%d" % n + bytes(5000 * (n % 9 == 0)) for n in range(150)]
    in_memory = shuffled(tmp_path / "a", payloads)
    assert sorted(in_memory) == sorted(payloads)
    spills = request.getfixturevalue("spills")
    assert shuffled(tmp_path / "a", payloads) == in_memory
    assert len(spills) > 3


def test_batches_and_flushes_give_the_order_that_single_records_do(tmp_path, spills):
    with tr.ShardedWriter(tmp_path / "a", Row, shuffle=0, max_bytes=999) as writer:
        writer.write_batch({"id": np.arange(100)})
        writer.flush()
        writer.write(Row(id=100))
        writer.write_batch({"id": np.arange(101, 300)})
    ids = [row.id for row in tr.Reader(tmp_path / "a", Row)]
    assert ids == [*map(int, shuffled(tmp_path / "b", numbers(300)))]


class Collected(list):
    name = "memory"

    def add_many(self, payloads):
        self.extend(int(payloads[row]) for row in range(len(payloads)))

    def commit(self):
        pass


def order_of(count, seed):
    output = shuffling.ShuffledOutput(order := Collected(), shuffling.key_stream(seed))
    for payload in numbers(count):
        output.add(payload)
    output.commit()
    return order


def is_even(counts, freedom):
    """Whether chi-squared is within four standard deviations of its mean."""
    counts = np.ravel(counts)
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    return abs(statistic - freedom) < 4 * (2 * freedom) ** 0.5


def test_every_permutation_is_as_likely():
    counts = Counter(tuple(order_of(4, seed)) for seed in range(2400))
    assert is_even([counts[order] for order in itertools.permutations(range(4))], 23)


def test_after_spilling_neither_a_records_place_nor_its_neighbour_says_where_it_was(
    spills, monkeypatch
):
    monkeypatch.setattr(shuffling, "MEMORY_BYTES", 50_000)
    orders = np.array([order_of(2000, seed) for seed in range(10)])
    assert len(spills) == 10
    assert (np.sort(orders) == np.arange(2000)).all()
    places = np.broadcast_to(np.arange(2000), orders.shape)
    for one, other in ((orders, places), (orders[:, 1:], orders[:, :-1])):
        assert is_even(np.histogram2d(one.ravel(), other.ravel(), 20)[0], 19 * 19)
    assert abs((np.diff(orders) > 0).mean() - 0.5) < 0.01  # No bucket keeps its records' order.


def test_values_drawn_with_the_same_seed_do_not_come_out_sorted():
    values = np.random.default_rng(0).random(1000)[order_of(1000, 0)]
    assert abs(np.corrcoef(values, np.arange(1000))[0, 1]) < 0.1


def test_each_part_is_shuffled_by_itself_in_its_own_way(tmp_path):
    for index in range(2):
        with tr.ShardedWriter(tmp_path / "a", Row, part=(index, 2), run="r", shuffle=0) as writer:
            writer.write_batch({"id": np.arange(50) + 50 * index})
    tr.commit_parts(tmp_path / "a", run="r")
    first, second = np.reshape([row.id for row in tr.Reader(tmp_path, Row)], (2, 50)).tolist()
    assert sorted(first) + sorted(second) == list(range(100))
    assert sorted(first) != first != [id - 50 for id in second] != sorted(first)


@pytest.mark.parametrize("seed", [True, False, np.True_, 1.0, "1"])
def test_only_an_integer_is_a_seed(tmp_path, seed):
    with pytest.raises(TypeError, match="such as shuffle=0"):
        tr.ShardedWriter(tmp_path / "a", bytes, shuffle=seed)
    assert names_in(tmp_path) == []


@pytest.mark.parametrize("old", [0, 5])
@pytest.mark.parametrize("name", ["a", "a-{}"])
@pytest.mark.parametrize("failing", ["program", "spill", "damage", "shard"])
def test_a_failure_leaves_the_old_set_and_no_spill(
    tmp_path, spills, monkeypatch, old, name, failing
):
    def fail(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    if old:
        shuffled(tmp_path / name, numbers(old))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    cause = {"spill": "No space.*set TMPDIR", "damage": "spill was damaged"}.get(
        failing, "No space"
    )
    writer = tr.ShardedWriter(tmp_path / name, bytes, shuffle=0, max_records=9, fsync=False)
    with pytest.raises(OSError, match=cause), writer:
        writer.write_many([*numbers(100), b"marked", *numbers(100)])
        if failing == "program":
            fail()
        elif failing == "spill":
            spills[0].writelines = fail
        elif failing == "damage":
            spills[0].seek(0)
            spills[0].seek(spills[0].read().index(b"marked"))
            spills[0].write(b"M")
            spills[0].seek(0, os.SEEK_END)
        else:
            seals = iter([outputs.FileOutput.seal] * 3)
            monkeypatch.setattr(outputs.FileOutput, "seal", lambda self: next(seals, fail)(self))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_writer_that_is_never_closed_saves_its_records(tmp_path, spills):
    writer = tr.ShardedWriter(tmp_path / "a", bytes, shuffle=0)
    writer.write_many(numbers(100))
    with pytest.warns(ResourceWarning, match="unpublished records are in") as caught:
        del writer
        gc.collect()
    kept = str(caught[0].message).rpartition(" are in ")[2]
    assert sorted(read([kept])) == sorted(numbers(100))


WRITER = """
import sys, typedrecord as tr
size, count = map(int, sys.argv[2:])
with tr.ShardedWriter(sys.argv[1], bytes, shuffle=0, fsync=False) as writer:
    writer.write_many(bytes([n % 256]) * size for n in range(count))
    print(flush=True)
    input()
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def start_writer(folder, size, count):
    (folder / "spill").mkdir()
    command = [sys.executable, "-c", WRITER, folder / "a", str(size), str(count)]
    environment = os.environ | {"TMPDIR": str(folder / "spill")}
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@on_linux
def test_the_spill_is_private_and_a_kill_leaves_none(tmp_path):
    old = shuffled(tmp_path / "a", numbers(5))
    with start_writer(tmp_path, 1 << 20, 70) as process:
        process.stdout.readline()
        files = Path(f"/proc/{process.pid}/fd").iterdir()
        (spill,) = [file for file in files if file.readlink().parent == tmp_path / "spill"]
        assert spill.stat().st_mode & 0o077 == 0
        process.kill()
    assert os.listdir(tmp_path / "spill") == []
    assert read(tmp_path / "a") == old


@on_linux
@pytest.mark.slow
def test_a_set_that_is_larger_than_the_memory_is_shuffled(tmp_path):
    with start_writer(tmp_path, 30 << 20, 20) as process:
        assert int(process.communicate(b"\n")[0]) < 300 << 10
    firsts = [payload[0] for payload in tr.Reader(tmp_path / "a", bytes)]
    assert firsts == order_of(20, 0)
    (tmp_path / "a-00000-of-00001").unlink()
