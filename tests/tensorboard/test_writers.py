import asyncio
import gc
import io
import itertools
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from typedrecord import EncodeError, Reader
from typedrecord.tensorboard import AsyncEventWriter, Event, EventReader, EventWriter, _event_file


@pytest.fixture
def quick_flushes(monkeypatch):
    monkeypatch.setattr("typedrecord.tensorboard._event_file._FLUSH_SECONDS", 0.01)


def values_in(source):
    return [item.value for item in EventReader(source).scalars()]


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def run_script(script, folder):
    source = f"from typedrecord.tensorboard import EventWriter\nlogdir = {str(folder)!r}\n{script}"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_new_file_has_the_usual_name_and_starts_with_its_version(tmp_path):
    with EventWriter(tmp_path / "new" / "run") as writer:
        (first,) = EventReader(writer.path)
    assert re.fullmatch(
        rf"events\.out\.tfevents\.\d+\..+\.{os.getpid()}\.\d+", Path(writer.path).name
    )
    assert first.file_version == "brain.Event:2"


@pytest.mark.parametrize(("prefix", "start"), [("a/train", "train.out."), ("a/", "events.out.")])
def test_from_prefix_puts_the_usual_name_between_prefix_and_suffix(tmp_path, prefix, start):
    EventWriter.from_prefix(f"{tmp_path}/{prefix}", ".gz").close()
    (file,) = (tmp_path / "a").iterdir()
    assert file.name.startswith(start + "tfevents.") and file.name.endswith(".gz")
    assert b"brain.Event:2" in file.read_bytes()


@pytest.mark.parametrize("name", [".", ".train"])
def test_a_prefix_that_would_hide_the_file_from_readers_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="starts with a dot"):
        EventWriter.from_prefix(f"{tmp_path}/{name}")
    assert not any(tmp_path.iterdir())


def test_a_file_object_is_written_and_left_open():
    file = io.BytesIO()
    with EventWriter(file) as writer:
        writer.write_scalar("a", 1, step=2, wall_time=3)
    file.seek(0)
    assert list(EventReader(file).scalars()) == [(".", "a", 2, 3, 1)]


def test_a_url_is_a_log_directory(tmp_path):
    pytest.importorskip("fsspec")
    with EventWriter(f"memory://{tmp_path.name}/run") as writer:
        writer.write_scalar("a", 1, step=2, wall_time=3)
    assert list(EventReader(f"memory://{tmp_path.name}").scalars()) == [("run", "a", 2, 3, 1)]


def test_any_kind_of_number_is_a_scalar(writer, written):
    torch = pytest.importorskip("torch")
    tensors = [torch.ones((), requires_grad=True), torch.ones(1, dtype=torch.bfloat16)]
    ones = [1, 1.0, True, np.float16(1), np.True_, np.ones((1, 1)), Decimal(1), *tensors]
    for value in (*ones, np.inf, np.nan):
        writer.write_scalar("a", value, step=torch.tensor(3))
    items = list(written().scalars())
    np.testing.assert_equal([item.value for item in items], [1] * len(ones) + [np.inf, np.nan])
    assert {item.step for item in items} == {3}


@pytest.mark.parametrize(("tag", "value", "step"), [("a", 0, 0), ("é" * 200, -0.1, -(2**63))])
def test_a_scalars_bytes_are_those_that_protobuf_gives(writer, tag, value, step):
    writer.write_scalar(tag, value, step=step, wall_time=1)
    writer.close()
    event = Event(step=step, wall_time=1, summary={"value": [{"tag": tag, "simple_value": value}]})
    assert list(Reader(writer.path, bytes))[1] == event.SerializeToString()


def test_wall_time_is_now_unless_given(writer, written):
    before = time.time()
    writer.write_scalar("a", 1, step=0)
    writer.write_scalar("a", 1, step=0, wall_time=0)
    now, given = (item.wall_time for item in written().scalars())
    assert before <= now <= time.time() and given == 0


@pytest.mark.parametrize("array", [np.eye(2, dtype="u8"), np.array(1j), np.array([b"a\0"], object)])
def test_a_tensor_reads_back_exactly(writer, written, array):
    writer.write_tensor("t", array, step=0)
    (item,) = written().tensors()
    np.testing.assert_array_equal(item.value, array, strict=True)


def test_tensorflows_own_event_is_written_as_it_is(tf, writer, written):
    writer.write_event(tf.compat.v1.Event(step=4, graph_def=b"graph"))
    assert list(written())[1] == Event(step=4, graph_def=b"graph")


@pytest.mark.parametrize(
    ("method", "arguments", "options", "cause"),
    [
        ("scalar", ("a", "1"), {}, "numbers"),
        ("scalar", ("a", None), {}, "numbers"),
        ("scalar", ("a", [1, 2]), {}, "one number"),
        ("scalar", ("a", 1e39), {}, "too large"),
        ("scalar", ("a", 10**400), {}, "too large"),
        ("scalar", ("", 1), {}, "tag"),
        ("tensor", ("a", [2**63 + 1, 1]), {}, "would be rounded"),
        ("scalar", (1, "a"), {}, "numbers"),
        ("scalar", (b"a", 1), {}, "tag"),
        ("scalar", ("\ud800", 1), {}, "surrogate|Unicode|unicode"),
        ("scalar", ("a", 1), {"step": 1.5}, "step must be an integer"),
        ("scalar", ("a", 1), {"step": 2**63}, "step"),
        ("scalar", ("a", 1), {"wall_time": np.nan}, "wall_time"),
        ("scalar", ("a", 1), {"wall_time": "now"}, "wall_time"),
        ("text", ("a", b"bytes"), {}, "must be a str"),
        ("histogram", ("a", [np.inf]), {}, "finite"),
        ("images", ("a", b"\x89PNG"), {}, "write_image takes one"),
        ("tensor", ("a", [None]), {}, "text or bytes"),
    ],
)
def test_a_refused_value_writes_nothing(writer, written, method, arguments, options, cause):
    with pytest.raises(EncodeError, match=cause):
        getattr(writer, f"write_{method}")(*arguments, **{"step": 0, **options})
    writer.write_scalar("a", 1, step=0)
    assert len(list(written())) == 2


def test_an_error_names_the_tag_as_plain_text(writer):
    with pytest.raises(EncodeError, match=r"loss\\x1b\[2J"):
        writer.write_scalar("loss\x1b[2J", None, step=0)


def test_a_closed_writer_refuses_more_and_closes_again_quietly(writer):
    writer.close()
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.write_scalar("a", 1, step=0)


def test_events_reach_the_file_while_the_program_is_idle(quick_flushes, writer):
    writer.write_scalar("a", 1, step=0)
    wait_until(lambda: values_in(writer.path) == [1])


def test_a_dropped_writer_is_flushed_and_its_thread_ends(quick_flushes, tmp_path):
    before = set(threading.enumerate())
    EventWriter(tmp_path).write_scalar("a", 1, step=0)
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= before)
    assert values_in(tmp_path) == [1]


@pytest.mark.parametrize(
    "start", ["work()", "multiprocessing.get_context('fork').Process(target=work).start()"]
)
def test_a_normal_exit_flushes_quietly(tmp_path, start):
    work = "def work(): EventWriter(logdir).write_scalar('a', 1, step=0)"
    assert run_script(f"import multiprocessing\n{work}\n{start}", tmp_path).stderr == ""
    assert values_in(tmp_path) == [1]


def test_a_forked_child_neither_writes_nor_repeats_its_parents_events(tmp_path):
    script = """
import os
writer = EventWriter(logdir)
writer.write_scalar("a", 1, step=0)
if os.fork():
    os.wait()
else:
    writer.write_scalar("a", 2, step=0)
"""
    assert "belongs to the parent process" in run_script(script, tmp_path).stderr
    assert values_in(tmp_path) == [1]


def test_threads_lose_nothing_and_keep_their_own_order(writer, written):
    def log(tag):
        for step in range(4000):
            writer.write_scalar(tag, step, step=step)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(log, "abcd"))
    for tag in "abcd":
        assert [item.value for item in written().scalars(tag)] == list(range(4000))


def test_writers_with_one_host_process_and_second_do_not_collide(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1.0)
    for value in range(3):
        monkeypatch.setattr(_event_file, "_numbers", itertools.count())  # As in another container.
        with EventWriter(tmp_path) as writer:
            writer.write_scalar("a", value, step=0)
    assert values_in(tmp_path) == [0, 1, 2]


def test_a_failure_in_the_background_reaches_the_caller(quick_flushes):
    reading, writing = os.pipe()
    with open(writing, "wb", buffering=0) as pipe:
        writer = EventWriter(pipe)
        os.close(reading)
        with pytest.raises(OSError, match="BrokenPipeError"):
            wait_until(lambda: writer.write_scalar("a", 1, step=0))
        with pytest.raises(OSError, match="incomplete"):
            writer.close()


def test_the_async_writer_stores_what_the_sync_one_does(tmp_path, writer, written):
    pytest.importorskip("PIL")
    at = {"step": 1, "wall_time": 2}
    calls = [
        lambda writer: writer.write_scalar("s", 1, **at),
        lambda writer: writer.write_text("t", "hello", **at),
        lambda writer: writer.write_histogram("h", [1, 2], **at),
        lambda writer: writer.write_image("i", np.eye(5), **at),
        lambda writer: writer.write_audio("a", [0.5], sample_rate=8000, **at),
        lambda writer: writer.write_event(Event(step=3)),
    ]

    async def log():
        async with AsyncEventWriter.from_prefix(tmp_path / "async") as writer:
            for call in calls:
                await call(writer)
            with pytest.raises(EncodeError, match="finite"):
                await writer.write_histogram("h", [np.nan], step=0)
        return writer.path

    for call in calls:
        call(writer)
    assert list(EventReader(asyncio.run(log())))[1:] == list(written())[1:]
    assert len(list(written())) == 1 + len(calls)


def test_the_async_writer_keeps_io_and_encoding_off_the_loop():
    threads = []

    class Watched(io.BytesIO):
        def write(self, data):
            threads.append(threading.current_thread())
            return super().write(data)

    class WatchedValues:
        def __array__(self, dtype=None, copy=None):
            threads.append(threading.current_thread())
            return np.ones(1)

    async def log(writer):
        await writer.write_histogram("h", WatchedValues(), step=0)
        for step in range(10_000):
            await writer.write_scalar("a", step, step=step)
        await writer.close()

    file = Watched()
    asyncio.run(log(AsyncEventWriter(file)))
    assert 3 <= len(threads) < 100 and threading.current_thread() not in threads
    assert values_in(io.BytesIO(file.getvalue())) == list(range(10_000))
