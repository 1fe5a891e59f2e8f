"""Threads against no threads."""

import asyncio
import gc
import gzip
import io
import itertools
import os
import pickle
import random
import signal
import threading
import time
from typing import Annotated
from unittest import mock

import numpy as np
import pytest
from pydantic import BaseModel, Field, field_validator

import typedrecord as tr
from tests.payloads import features_of, floats, ints, payload_of, strings
from tests.records.columns import contents
from tests.wire.samples import run_python
from typedrecord import aio
from typedrecord._batches import batcher
from typedrecord._wire.frames import scanner
from typedrecord._wire.frames.compression import Inflater
from typedrecord._wire.frames.frame import join_frames
from typedrecord.testing import assert_equal


class Plain(BaseModel):
    id: int = Field(ge=0)
    words: list[str]
    score: float | None = None


class Pictured(Plain):
    pixels: Annotated[tr.Array[np.uint8], tr.Shape(4, None, 3), tr.Image("png")]


@pytest.fixture(autouse=True)
def small_pieces_and_no_thread_left(monkeypatch):
    monkeypatch.setattr(scanner, "CHUNK_BYTES", 2048)
    monkeypatch.setattr(batcher, "_ROWS_AT_ONCE", 6)
    yield
    assert not our_threads()


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name == "typedrecord"]


def payloads(count, chance=None):
    """With `chance`, about one in ten is invalid, each in its own way."""
    faults = [{"id": ints(-1)}, {"words": floats(1)}, {"pixels": strings(b"\x89PNG cut")}]
    for n in range(count):
        pixels = np.full((4, 1 + n % 3, 3), n % 256, np.uint8)
        record = Pictured(id=n, words=[f"w{n}"] * (n % 4), score=n % 3 or None, pixels=pixels)
        payload = tr.codec_for(Pictured).pack(record)
        if chance and chance.random() < 0.1:
            payload = payload_of(features_of(payload) | chance.choice(faults))
        yield payload


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("threads") / "sound.tfrecord"
    path.write_bytes(join_frames(list(payloads(300))))
    return path


def damaged_files(folder, seed):
    chance, paths = random.Random(seed), []
    for name in ("a", "b.gz", "c"):
        data = bytearray(join_frames(list(payloads(40, chance))))
        for _ in range(chance.randrange(3)):
            data[chance.randrange(len(data))] ^= 0xFF
        data = gzip.compress(data) if name.endswith(".gz") else data
        (folder / name).write_bytes(data[: len(data) - chance.choice([0, 0, 5])])
        paths.append(folder / name)
    return paths


def history(source, model, size, raising, **options):
    """Everything that the caller sees, in the order in which it sees it."""
    seen = []

    def note(error):
        assert threading.current_thread() is threading.main_thread()
        seen.append((type(error).__name__, str(error), error.record, error.offset))

    policy = {"on_invalid": note, "on_corrupt": note} | dict.fromkeys(raising, "raise")
    reader = tr.Reader(source, model, **policy, **options)
    try:
        for item in map(contents, reader.batches(size)) if size else reader:
            seen.append(item)
    except tr.TypedRecordError as error:
        note(error)
    return seen, reader.skipped


@pytest.mark.parametrize("raising", [(), ("on_invalid",), ("on_corrupt",)])
@pytest.mark.parametrize(("model", "size"), list(itertools.product([Plain, Pictured], [None, 7])))
@pytest.mark.parametrize("seed", range(3))
def test_threads_give_the_same_records_and_errors_in_order(tmp_path, seed, model, size, raising):
    paths = damaged_files(tmp_path, seed)
    shard = (1, 4) if seed == 2 and not raising else None
    expected = history(paths, model, size, raising, shard=shard)
    assert any(isinstance(item, tuple) and isinstance(item[0], str) for item in expected[0])
    assert_equal(history(paths, model, size, raising, shard=shard, threads=2 + seed), expected)


@pytest.mark.parametrize("size", [None, 5])
def test_a_file_object_is_read_only_by_the_calling_thread(tmp_path, size):
    class Watched(io.BytesIO):
        def readinto(self, buffer):
            assert threading.current_thread() is threading.main_thread()
            return super().readinto(buffer)

    data = damaged_files(tmp_path, 1)[0].read_bytes()
    expected = history(Watched(data), Pictured, size, ())
    assert_equal(history(Watched(data), Pictured, size, (), threads=3), expected)


@pytest.mark.parametrize("as_path", [False, True])
def test_a_pipe_that_waits_gives_what_it_has_and_can_be_left(as_path):
    source, sink = os.pipe()
    with open(source, "rb") as pipe, open(sink, "wb", buffering=0) as sender:
        sender.write(join_frames(list(payloads(1))))
        with tr.Reader(f"/dev/fd/{source}" if as_path else pipe, Plain, threads=2) as reader:
            assert reader.read_sample().id == 0


def test_the_models_own_code_runs_on_the_calling_thread_in_order(sound):
    calls = []

    def note(value=0):
        calls.append((threading.current_thread(), value))
        return value

    class Checked(Pictured):
        extra: int = Field(default_factory=lambda data: note(data["id"]))
        _check = field_validator("id")(lambda value: note(value))

    def calls_with(threads):
        calls.clear()
        reader = tr.Reader(sound, Checked, threads=threads)
        assert len(list(reader)) == sum(batch.size for batch in reader.batches(16)) == 300
        return calls.copy()

    assert calls_with(3) == calls_with(1)
    assert len(calls) >= 900


def test_a_file_that_has_gone_raises_after_the_records_before_it(sound, tmp_path):
    (tmp_path / "gone").write_bytes(b"")
    reader, ids = tr.Reader([sound, tmp_path / "gone"], Plain, threads=2), []
    (tmp_path / "gone").unlink()
    with pytest.raises(FileNotFoundError):
        ids.extend(record.id for record in reader)
    assert ids == list(range(300))


@pytest.mark.parametrize("ending", ["reader", "iterator", "dropped", "cycle"])
def test_leaving_a_pass_early_ends_its_threads(sound, ending):
    reader = tr.Reader(sound, Pictured, threads=3)
    batches = reader.batches(2)
    next(batches)
    assert len(our_threads()) == 3
    if ending == "reader":
        reader.close()
        with pytest.raises(ValueError, match="closed in the middle"):
            list(batches)
    elif ending == "iterator":
        batches.close()
    elif ending == "dropped":
        del batches
    else:
        reader.cycle = batches
        del reader, batches
        gc.collect()
    assert not our_threads()


def test_ctrl_c_while_waiting_for_the_threads_ends_them(sound, monkeypatch):
    first = threading.Lock()

    def interrupting(self, payloads):
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)

    monkeypatch.setattr(batcher.Batcher, "prepare", interrupting)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(tr.Reader(sound, Plain, threads=2).batches(4))
    finally:
        signal.signal(signal.SIGINT, previous)


def test_an_open_pass_hangs_neither_a_forked_child_nor_the_exit(sound):
    code = f"""
import os
records = iter(tr.Reader({[str(sound)] * 20}, bytes, threads=2))
next(records)
if os.fork() == 0:
    try:
        list(records)
    except ValueError as error:
        print(error)
    sys.exit()
print(os.wait()[1])
"""
    assert run_python(code).stdout.endswith("which a fork does not copy: start anew\n0\n")


@pytest.mark.parametrize("damage", [False, True])
def test_threads_read_only_a_little_ahead_of_a_caller_who_waits(tmp_path, monkeypatch, damage):
    frame = join_frames([payload_of({"id": ints(1), "words": strings(bytes(100))})])
    (tmp_path / "a").write_bytes(frame + (frame[:-1] + b"?" if damage else frame) * 5000)
    chunks, feed = [], scanner.FrameScanner.feed
    monkeypatch.setattr(scanner.FrameScanner, "feed", lambda *given: chunks.append(feed(*given)))
    with tr.Reader(tmp_path / "a", Plain, threads=2, on_corrupt="skip") as reader:
        batches = reader.batches(1)
        next(batches)
        time.sleep(0.2)
        assert 2 <= len(chunks) <= 8  # Of more than 300.


def test_the_option_is_checked_is_pickled_and_serves_the_async_reader(sound):
    with pytest.raises(ValueError, match="threads"):
        tr.Reader(sound, Plain, threads=0)
    with pickle.loads(pickle.dumps(tr.Reader(sound, Plain, threads=2))) as reader:
        assert reader.read_sample().id == 0
        assert our_threads()

    async def read():
        async with aio.Reader(sound, Pictured, threads=2) as reader:
            batches = reader.batches(3)
            await anext(batches)
            assert our_threads()
            return [record.id async for record in reader]

    assert asyncio.run(read()) == list(range(300))


def test_threads_get_whole_chunks_however_little_each_inflation_gives(tmp_path):
    frames = bytes(join_frames([bytes(48)] * 320))
    members = (gzip.compress(frames[at : at + 64]) for at in range(0, len(frames), 64))
    (tmp_path / "a").write_bytes(b"".join(members))
    runs = tr.Reader(tmp_path / "a", bytes, threads=2)._plan.events()
    assert [len(run) for run in runs] == [32] * 10


def test_the_records_before_a_failure_of_the_disk_come_first(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(gzip.compress(join_frames([b"one", b"two"])))
    answers = iter([Inflater.readinto, mock.Mock(side_effect=OSError("no disk"))])
    monkeypatch.setattr(Inflater, "readinto", lambda *arguments: next(answers)(*arguments))
    records = iter(tr.Reader(tmp_path / "a", bytes, threads=2))
    assert [next(records), next(records)] == [b"one", b"two"]
    with pytest.raises(OSError, match="no disk"):
        next(records)


def test_threads_that_only_read_long_values_give_the_same_batches(tmp_path):
    class Blob(BaseModel):
        data: bytes

    blobs = [bytes([number]) * 100_000 for number in range(100)]
    with tr.Writer(tmp_path / "a", Blob, fsync=False) as writer:
        writer.write_batch({"data": blobs})
    batches = tr.Reader(tmp_path / "a", Blob, threads=2).batches(7)
    assert [blob for batch in batches for blob in batch["data"]] == blobs
