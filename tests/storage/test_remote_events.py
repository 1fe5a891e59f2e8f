"""TensorBoard's event files on stores, where each flush replaces the file."""

import io
import json
import time

import pytest

from tests.wire.samples import run_python
from typedrecord import CorruptRecordError
from typedrecord.tensorboard import EventReader, EventWriter


def steps(url, **options):
    return [item.step for item in EventReader(url, **options).scalars()]


def wait_until(is_done):
    deadline = time.monotonic() + 30
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_failed_uploads_end_neither_the_writer_nor_a_write(moto, monkeypatch, caplog):
    monkeypatch.setattr("typedrecord.tensorboard._event_file._FLUSH_SECONDS", 0.01)
    bucket, options = moto.new_bucket(), {"storage_options": moto.options}
    with EventWriter(bucket, **options) as writer:
        moto.refuse = lambda request: 403
        writer.write_scalar("loss", 1, step=0)
        wait_until(lambda: "kept for the next upload" in caplog.text)
        writer.write_text("enough to fill the queue", "x" * 300_000, step=0)
        with pytest.raises(PermissionError):
            writer.flush()
        writer.write_scalar("loss", 1, step=1)
        moto.reset()
        wait_until(lambda: steps(bucket, **options) == [0, 1])
        writer.write_scalar("loss", 1, step=2)
    assert steps(bucket, **options) == [0, 1, 2]
    assert caplog.text.count("kept for the next upload") == 1


def test_a_store_that_refuses_from_the_start_is_an_error_at_once(moto):
    bucket = moto.new_bucket()
    moto.refuse = lambda request: 403 if request.method == "PUT" else None
    with pytest.raises(PermissionError):
        EventWriter(bucket, storage_options=moto.options)


def test_the_last_events_are_stored_at_exit_when_a_host_name_must_be_looked_up(moto):
    bucket = moto.new_bucket()
    options = moto.options | {
        "endpoint_url": moto.options["endpoint_url"].replace("127.0.0.1", "localhost"),
        # As after a long idle time, no connection and no address is remembered.
        "config_kwargs": {"connector_args": {"use_dns_cache": False}},
    }
    result = run_python(
        """
        import json
        from typedrecord.tensorboard import EventWriter
        writer = EventWriter(sys.argv[1], storage_options=json.loads(sys.argv[2]))
        writer.write_scalar("loss", 1, step=7)
        """,
        bucket,
        json.dumps(options),
    )
    assert "Error" not in result.stderr
    assert steps(bucket, storage_options=moto.options) == [7]


def test_a_followed_file_may_be_replaced_in_the_middle_of_a_read(moto, small_blocks):
    bucket, options = moto.new_bucket(), {"storage_options": moto.options}
    with EventWriter(bucket, **options) as writer:
        for step in range(100):
            writer.write_scalar("loss", 1, step=step)
        writer.flush()
        seen = []
        for item in (reader := EventReader(bucket, follow=True, **options)).scalars():
            seen.append(item.step)
            if item.step < 5:
                writer.write_scalar("loss", 1, step=100 + item.step)
                writer.flush()
            elif item.step == 104:
                reader.close()
    assert seen == list(range(105))


def logged(steps):
    with EventWriter(file := io.BytesIO()) as writer:
        for step in steps:
            writer.write_scalar("loss", 1, step=step)
    return file.getvalue()


@pytest.mark.parametrize("following", [{}, {"follow": True, "idle_timeout": 0}])
def test_reading_goes_on_in_a_log_that_has_grown_and_not_in_another(small_blocks, following):
    pytest.importorskip("fsspec")
    from tests.storage.standins import Blobs

    store, first, more = Blobs.install(), logged(range(100)), logged(range(100, 150))

    def read_across(replacement):
        store.store("box/a.tfevents", first)
        items = EventReader(store.url, **following).scalars()
        seen = [next(items)]
        store.store("box/a.tfevents", replacement)
        return [item.step for item in (*seen, *items)]

    assert read_across(first + more) == list(range(150))
    with pytest.raises(CorruptRecordError):
        read_across(logged(range(150)))  # Its events lie in the same places, at other times.


@pytest.mark.slow
def test_tensorboard_takes_no_hidden_copy_for_an_event_file():
    wrapper = pytest.importorskip("tensorboard.backend.event_processing.io_wrapper")
    pytest.importorskip("fsspec")
    from tests.storage.standins import Hdfs

    store = Hdfs.install()
    with EventWriter(store.url) as writer:
        writer.write_scalar("loss", 1, step=0)
    assert len(store.tags) > 1  # Every name that was ever stored.
    assert list(filter(wrapper.IsSummaryEventsFile, store.tags)) == list(store.objects)
