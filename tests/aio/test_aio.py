import asyncio
import functools
import gc
import io
import os
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.files.test_reader import Count, open_files, write_counts
from tests.wire.samples import PAYLOADS, framed, names_in, numbered, read, saved
from typedrecord import DecodeError, EncodeError, TruncatedFileError, aio

MANY = [b"%01000d" % n for n in range(5000)]


def on_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        asyncio.run(test(*arguments, **options))

    return run


async def collect(items):
    return [item async for item in items]


async def cancel_soon(awaitable):
    """Start it and cancel it. The task says whether it finished first."""
    task = asyncio.ensure_future(awaitable)
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    return task


async def connected_streams():
    return [await asyncio.open_connection(sock=end) for end in socket.socketpair()]


class Gate(io.BytesIO):
    """A file that blocks until the event loop, if that is still running, opens it."""

    def __init__(self, data=b""):
        super().__init__(data)
        self._loop = asyncio.get_running_loop()

    def _wait(self):
        opened = threading.Event()
        self._loop.call_soon_threadsafe(opened.set)
        assert opened.wait(5), "the event loop is blocked"

    def seek(self, *where):
        self._wait()
        return super().seek(*where)

    def readinto(self, buffer):
        self._wait()
        return super().readinto(buffer)

    def write(self, data):
        self._wait()
        return super().write(data)


@pytest.mark.parametrize("name", ["a", "a.gz"])
@on_a_loop
async def test_records_round_trip_with_a_thread_hop_a_chunk(tmp_path, name):
    class Counting(ThreadPoolExecutor):
        hops = 0

        def submit(self, *call):
            Counting.hops += 1
            return super().submit(*call)

    asyncio.get_running_loop().set_default_executor(Counting())
    async with aio.Writer(tmp_path / name, bytes) as writer:
        await writer.write_many(MANY)
    async with aio.Reader(tmp_path, bytes) as reader:
        assert await collect(reader) == MANY
    assert Counting.hops < 40
    assert await collect(pickle.loads(pickle.dumps(reader))) == read(tmp_path) == MANY


@on_a_loop
async def test_no_class_blocks_the_loop():
    async with aio.Writer(file := Gate(), bytes) as writer:
        await writer.write_many(MANY)
    assert await collect(aio.Reader(Gate(file.getvalue()), bytes)) == MANY
    assert await aio.Dataset(Gate(file.getvalue()), bytes).get(7) == MANY[7]


@pytest.mark.parametrize("kind", [aio.Reader, aio.Dataset])
@on_a_loop
async def test_cancelled_reads_lose_and_repeat_nothing(tmp_path, kind):
    # Only the wait for each chunk is sure to be cancelled, so there must be several.
    payloads = [payload * 5 for payload in MANY]
    records = aiter(kind(saved(tmp_path / "a", payloads), bytes))
    found, cancellations = [], 0
    while len(found) < len(payloads):
        task = await cancel_soon(anext(records))
        cancellations += task.cancelled()
        found += [] if task.cancelled() else [task.result()]
    assert (found, await collect(records)) == (payloads, [])
    assert cancellations >= 5


@on_a_loop
async def test_a_cancelled_write_writes_nothing_and_a_cancelled_close_can_be_repeated(tmp_path):
    writer, cancellations = aio.Writer(tmp_path / "a", bytes), 0
    for payload in MANY[:2000]:
        while (await cancel_soon(writer.write(payload))).cancelled():
            cancellations += 1
    assert (await cancel_soon(writer.flush())).cancelled()
    while (await cancel_soon(writer.close())).cancelled():
        pass
    assert read(tmp_path) == MANY[:2000]
    assert cancellations >= 5
    with pytest.raises(ValueError, match="closed"):
        await writer.write(b"")


@on_a_loop
async def test_cancelling_the_writing_task_publishes_nothing(tmp_path):
    path, started = saved(tmp_path / "a", [b"old"]), asyncio.Event()

    async def write_forever():
        async with aio.Writer(path, bytes) as writer:
            started.set()
            while True:
                await writer.write(bytes(10_000))

    task = asyncio.create_task(write_forever())
    await started.wait()
    assert (await cancel_soon(task)).cancelled()
    assert (names_in(tmp_path), read(path)) == (["a"], [b"old"])


@pytest.mark.parametrize(("mode", "kept"), [("replace", 0), ("live", 1)])
def test_a_writing_task_that_the_loop_cancels_on_ending_cleans_up(tmp_path, mode, kept):
    written = []

    async def write_forever():
        async with aio.Writer(tmp_path / "a", bytes, mode=mode) as writer:
            for payload in MANY:
                await writer.write(payload)
                written.append(payload)

    async def main():
        task = asyncio.create_task(write_forever())
        while not written:
            await asyncio.sleep(0)
        return task

    assert asyncio.run(main()).cancelled()
    assert [read(path) for path in tmp_path.iterdir()] == [written] * kept


@on_a_loop
async def test_a_non_blocking_file_is_polled_with_pauses(monkeypatch):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with open(reading, "rb", 0) as source, open(writing, "wb", 0) as destination:

        async def pause(seconds):
            destination.write(framed([b"late"]))

        monkeypatch.setattr(asyncio, "sleep", pause)
        assert await asyncio.wait_for(aio.Reader(source, bytes).read_sample(), 10) == b"late"


@on_a_loop
async def test_concurrent_writes_keep_their_order_and_go_to_a_thread_once_a_chunk(tmp_path):
    jobs = []

    class Counting(ThreadPoolExecutor):
        def submit(self, *job):
            jobs.append(job)
            return super().submit(*job)

    asyncio.get_running_loop().set_default_executor(Counting())
    writer = aio.Writer(tmp_path / "a", bytes)
    await asyncio.gather(*map(writer.write, MANY), writer.close())
    assert read(tmp_path) == MANY
    assert len(jobs) < len(MANY) / 100


def test_an_async_function_is_refused_where_it_would_never_be_awaited():
    with pytest.raises(TypeError, match="on_corrupt is an async function"):
        aio.Reader("a", bytes, on_corrupt=collect)


@on_a_loop
async def test_tasks_can_share_a_writer_and_an_iterator(tmp_path):
    async with aio.Writer(tmp_path / "a", bytes) as writer:
        await asyncio.gather(*(writer.write_many(MANY[n::4]) for n in range(4)))
    records = aiter(aio.Reader(tmp_path, bytes))
    shares = await asyncio.gather(*(collect(records) for _ in range(4)))
    assert sorted(record for share in shares for record in share) == MANY


@pytest.mark.parametrize("compression", [None, "gzip"])
@on_a_loop
async def test_records_cross_a_socket_as_they_are_flushed(compression):
    (incoming, near), (_, far) = await connected_streams()
    reader = aio.Reader(incoming, bytes)
    async with aio.Writer(far, bytes, compression=compression) as writer:
        for payload in PAYLOADS:
            assert (await cancel_soon(collect(reader))).cancelled()
            await writer.write(payload)
            await writer.flush()
            assert await reader.read_sample() == payload
        rest = asyncio.create_task(collect(reader))
        await writer.write_many(MANY)
    far.close()
    assert await rest == MANY
    near.close()


@on_a_loop
async def test_a_peer_that_hangs_up_fails_the_writer():
    (_, near), (_, far) = await connected_streams()
    near.close()
    await near.wait_closed()
    writer = aio.Writer(far, bytes)
    with pytest.raises(ConnectionError):
        await writer.write_many(MANY)
    with pytest.raises(OSError, match="incomplete"):
        await writer.close()
    far.close()


@on_a_loop
async def test_a_storage_failure_reaches_every_later_call():
    with open("/dev/full", "wb", buffering=0) as device:
        writer = aio.Writer(device, bytes)
        for use in (lambda: writer.write_many(MANY), lambda: writer.write(b""), writer.close):
            with pytest.raises(OSError, match="No space left"):
                await use()


@on_a_loop
async def test_a_refused_record_is_raised_by_its_own_call(tmp_path):
    async with aio.Writer(saved(tmp_path / "a", PAYLOADS), bytes, mode="append") as writer:
        with pytest.raises(EncodeError) as caught:
            await writer.write("text")
        await writer.write_many(aio.Reader(io.BytesIO(framed([b"more"])), bytes))
    assert (caught.value.record, read(tmp_path)) == (len(PAYLOADS), [*PAYLOADS, b"more"])


@on_a_loop
async def test_a_writer_that_is_never_closed_says_where_its_records_are(tmp_path):
    writer = aio.Writer(tmp_path / "a", bytes)
    await writer.write_many(PAYLOADS)
    await asyncio.get_running_loop().shutdown_default_executor()
    with pytest.warns(ResourceWarning, match="never closed") as caught:
        del writer
        gc.collect()
    assert read(str(caught[0].message).rpartition(" in ")[2]) == PAYLOADS


@on_a_loop
async def test_fault_functions_run_on_the_loop_and_in_order(tmp_path):
    seen = []

    def note(error):
        seen.append((error.record, threading.current_thread()))

    reader = aio.Reader(write_counts(tmp_path / "a", [7, -1, 8]), Count, on_invalid=note)
    async for record in reader:
        seen.append(record.n)
    assert (seen, reader.skipped) == ([7, (1, threading.current_thread()), 8], 1)


@on_a_loop
async def test_records_and_batches_that_wait_together_keep_their_order_and_numbers(tmp_path):
    async with aio.Writer(tmp_path / "a", Count) as writer:
        for n in (0, 3):
            await writer.write(Count(n=n))
            await writer.write_batch({"n": [n + 1, n + 2]})
        with pytest.raises(EncodeError) as caught:
            await writer.write("text")
    assert [record.n async for record in aio.Reader(tmp_path, Count)] == [0, 1, 2, 3, 4, 5]
    assert caught.value.record == 6


@on_a_loop
async def test_batches_are_written_and_read_up_to_a_fault(tmp_path):
    async with aio.Writer(tmp_path / "a", Count) as writer:
        await writer.write_batch({"n": [0, 1, 2]})
    write_counts(tmp_path / "b", [3, 4, -1])
    found = []
    with pytest.raises(DecodeError):
        async for batch in aio.Reader(tmp_path, Count).batches(2):
            found.append(batch["n"].tolist())
    assert found == [[0, 1], [2, 3], [4]]


@on_a_loop
async def test_an_error_is_never_followed_by_a_clean_end(tmp_path):
    for source, kind in [(io.BytesIO(b"cut"), TruncatedFileError), (tmp_path, FileNotFoundError)]:
        reader = aio.Reader(source, bytes)
        for _ in range(2):
            with pytest.raises(kind):
                await reader.read_sample()


@on_a_loop
async def test_closing_releases_the_file_and_an_unfinished_pass_says_so(tmp_path):
    before = open_files()
    async with aio.Reader(saved(tmp_path / "a", MANY), bytes) as reader:
        records = aiter(reader)
        await anext(records)
    assert open_files() == before
    with pytest.raises(ValueError, match="closed"):
        await anext(records)


@on_a_loop
async def test_a_dataset_has_a_length_once_awaited_and_serves_many_tasks(tmp_path):
    dataset = aio.Dataset(saved(tmp_path / "a", numbered(50)), bytes)
    with pytest.raises(TypeError, match="await it first"):
        len(dataset)
    assert await asyncio.gather(*map(dataset.get, range(50))) == numbered(50)
    async with await aio.Dataset(tmp_path, bytes) as dataset:
        assert (len(dataset), await dataset.get(slice(-2, None))) == (50, numbered(2, 48))
        with pytest.raises(IndexError):
            await dataset.get(50)


@pytest.mark.parametrize("mode", ["replace", "live"])
@pytest.mark.parametrize("is_repeated", [False, True], ids=["once", "again and again"])
def test_a_block_that_is_cancelled_at_any_wait_leaves_no_hidden_file(tmp_path, mode, is_repeated):
    class OneJobAtATime(ThreadPoolExecutor):
        """Holds each job until it is let go, so that the task is cancelled while it waits."""

        def __init__(self):
            super().__init__()
            self.turns, self.jobs = threading.Semaphore(0), 0

        def submit(self, job, *arguments):
            self.jobs += 1
            return super().submit(lambda: (self.turns.acquire(), job(*arguments))[1])

    async def write(path, taken):
        async with aio.Writer(path, bytes, mode=mode) as writer:
            for payload in (bytes(1 << 18), b"a", bytes(1 << 18), b"b"):
                await writer.write(payload)
                taken.append(payload)

    async def cancel_in_job(number, path, taken):
        asyncio.get_running_loop().set_default_executor(executor := OneJobAtATime())
        task = asyncio.ensure_future(write(path, taken))
        for _ in range(number):
            executor.turns.release()
        while executor.jobs <= number:
            await asyncio.sleep(0.001)
        for _ in range(5 if is_repeated else 1):
            task.cancel()
            await asyncio.sleep(0)
        executor.turns.release(5)
        await asyncio.wait([task])
        assert task.cancelled()

    for number in range(4):
        folder, taken = tmp_path / str(number), []
        asyncio.run(cancel_in_job(number, folder / "a", taken))
        is_kept = mode == "live" or number == 3  # The last job is the one that publishes.
        assert names_in(folder) == ["a"] * is_kept
        assert not is_kept or read(folder) == taken


@pytest.mark.parametrize("kind", [aio.Reader, aio.Dataset])
@on_a_loop
async def test_a_second_try_has_all_of_an_iterators_files_or_none(tmp_path, kind):
    paths = [tmp_path / "late", saved(tmp_path / "a", [b"a"])]
    whole, broken = kind(iter(paths), bytes), kind(map(Path.resolve, paths, [True] * 2), bytes)
    for records in (whole, broken, broken):
        with pytest.raises(FileNotFoundError):
            await collect(records)
    saved(paths[0], [b"late"])
    assert await collect(whole) == await collect(pickle.loads(pickle.dumps(whole)))
    assert await collect(whole) == [b"late", b"a"]


@pytest.mark.parametrize("mode", ["live", "append"])
@on_a_loop
async def test_a_stream_written_in_place_gets_the_records_of_a_block_that_raises(mode):
    (incoming, near), (_, far) = await connected_streams()
    with pytest.raises(KeyError):
        async with aio.Writer(far, bytes, mode=mode) as writer:
            await writer.write(b"so far")
            raise KeyError
    far.close()
    assert await collect(aio.Reader(incoming, bytes)) == [b"so far"]
    near.close()


@on_a_loop
async def test_a_live_writer_does_not_outwait_a_timeout_for_a_peer_that_never_reads():
    (_, near), (_, far) = await connected_streams()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.5), aio.Writer(far, bytes, mode="live") as writer:
            while True:
                await writer.write(bytes(1 << 22))
    far.transport.abort()
    near.close()


@on_a_loop
async def test_a_stream_that_takes_only_a_part_is_given_the_rest():
    class Unbuffered(io.BytesIO):
        async def write(self, data):
            return super().write(data[:21])

    async with aio.Writer(stream := Unbuffered(), bytes) as writer:
        await writer.write_many(PAYLOADS)
    assert stream.getvalue() == framed(PAYLOADS)
