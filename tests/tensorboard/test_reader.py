import io
import pickle
import warnings
from pathlib import Path

import pytest

from typedrecord import CorruptRecordError, Dataset, DecodeError
from typedrecord._wire.frames.frame import join_frames
from typedrecord.features import Example
from typedrecord.tensorboard import Event, EventReader, EventWriter

FLOAT, STRING = 1, 7


def record(step, **value):
    event = Event(wall_time=1, step=step, summary={"value": [{"tag": "a", **value}]})
    return frame(event.SerializeToString())


def frame(payload):
    return join_frames([payload])


def scalar(step):
    return record(step, simple_value=step)


def plugin(name):
    return {"plugin_data": {"plugin_name": name}}


def steps(items):
    return [item.step for item in items]


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.out.tfevents.1"


def test_runs_are_the_folders_that_hold_event_files(tmp_path):
    logdir = tmp_path / "lr[0.1]"
    for step, run in enumerate(["b/_deep", ".", "a", "a"]):
        with EventWriter(logdir / run) as writer:
            writer.write_scalar("x", 0, step=step)
    (logdir / "model.ckpt").write_text("no events")
    (logdir / ".events.out.tfevents.1.crc").write_text("no events")
    (logdir / "a" / "loop").symlink_to(logdir)
    reader = pickle.loads(pickle.dumps(EventReader(logdir)))
    found = [(item.run, item.step) for item in reader.scalars()]
    assert found == [(".", 1), ("a", 2), ("a", 3), ("b/_deep", 0)]
    assert len(list(reader)) == 8


def test_files_are_read_in_the_order_of_their_numbers_and_indexes_are_passed_over(path):
    for number in (9, 10, 100):
        Path(f"{path}.{number}").write_bytes(scalar(number))
    Dataset(f"{path}.9", Event).write_index()
    assert steps(EventReader(path.parent).scalars()) == [9, 10, 100]


def test_a_run_keeps_its_name_and_is_followed_once_while_a_link_moves(tmp_path):
    logdir = tmp_path / "logs"
    for step, run in enumerate([logdir / "run0", logdir / "run1", tmp_path / "outside"]):
        run.mkdir(parents=True)
        (run / "tfevents").write_bytes(scalar(step))
    (logdir / "latest").symlink_to("run0")
    (logdir / "shared").symlink_to(tmp_path / "outside")
    with EventReader(logdir, follow=True) as reader:
        items = reader.scalars()
        first = next(items)
        (logdir / "latest").unlink()
        (logdir / "latest").symlink_to("run1")
    found = [(item.run, item.step) for item in (first, *items)]
    assert found == [("run0", 0), ("run1", 1), ("shared", 2)]


def test_a_filter_keeps_one_tag_or_several(writer, written):
    for step, tag in enumerate(["a", "ab", "b"] * 2):
        writer.write_scalar(tag, 0, step=step)
        writer.write_text(f"{tag}/text_summary", "", step=step)
    assert steps(written().scalars("ab")) == steps(written().texts("ab")) == [1, 4]
    assert steps(written().scalars(tag=["a", "b"])) == [0, 2, 3, 5]
    assert steps(written().scalars([])) == []


def test_a_tags_metadata_may_be_on_its_first_value_only(path):
    tensor = {"dtype": FLOAT, "float_val": [2]}
    path.write_bytes(record(0, metadata=plugin("scalars")) + record(1, tensor=tensor))
    Path(f"{path}.later").write_bytes(record(2, tensor=tensor))
    assert [item[2::2] for item in EventReader(path.parent).scalars()] == [(1, 2), (2, 2)]
    assert steps(EventReader(f"{path}.later").scalars()) == []


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="tfevents"):
        EventReader(tmp_path)
    with pytest.raises(FileNotFoundError, match="No such"):
        EventReader(tmp_path / "absent", follow=True)


def test_a_last_record_cut_anywhere_gives_the_rest_and_a_warning():
    for size in range(1, len(scalar(2))):
        with pytest.warns(UserWarning, match="record 1 .* last record is left out"):
            assert steps(EventReader(io.BytesIO(scalar(1) + scalar(2)[:size])).scalars()) == [1]


def test_a_killed_runs_file_does_not_hide_the_next(path):
    path.write_bytes(scalar(1) + scalar(2)[:-1])
    Path(f"{path}.resumed").write_bytes(scalar(3))
    with pytest.warns(UserWarning, match="killed"):
        assert steps(EventReader(path.parent)) == [1, 3]
    events = iter(EventReader(path.parent))
    with pytest.warns(UserWarning, match="killed"):  # Though the pass is never finished.
        assert steps([next(events), next(events)]) == [1, 3]


@pytest.mark.parametrize("following", [{}, {"follow": True, "idle_timeout": 0}])
def test_damage_follows_on_corrupt(path, following):
    path.write_bytes(scalar(1) + scalar(2)[:-1] + b"?" + scalar(3))
    items = EventReader(path, **following).scalars()
    assert next(items).step == 1
    with pytest.raises(CorruptRecordError) as caught:
        next(items)
    assert (caught.value.path, caught.value.record) == (str(path), 1)

    reader = EventReader(path, on_corrupt="skip", **following)
    assert (steps(reader.scalars()), reader.skipped) == ([1, 3], 1)


@pytest.mark.parametrize(
    ("kind", "bad", "cause"),
    [
        ("scalars", frame(b"\xff"), "not a valid Event"),
        ("scalars", frame(Example(features={}).SerializeToString()), "not an Event"),
        ("scalars", record(2, metadata=plugin("scalars"), tensor={"dtype": STRING}), "one real"),
        ("histograms", record(2, metadata=plugin("histograms"), tensor={"dtype": FLOAT}), "rows"),
        ("histograms", record(2, histo={"bucket": [1, 1, 1]}), "3 buckets but 0 limits"),
        ("images", record(2, metadata=plugin("images"), tensor={"dtype": STRING}), "a width"),
        ("audio", record(2, metadata=plugin("audio"), tensor={"dtype": STRING}), "clip"),
        ("texts", record(2, metadata=plugin("text"), tensor={"dtype": FLOAT}), "strings"),
        ("tensors", record(2, tensor={"dtype": FLOAT, "tensor_content": b"1"}), "holds 1"),
    ],
)
def test_a_malformed_event_follows_on_invalid(path, kind, bad, cause):
    path.write_bytes(scalar(1) + bad + scalar(3))
    with pytest.raises(DecodeError, match=cause) as caught:
        list(getattr(EventReader(path), kind)())
    assert (caught.value.record, caught.value.offset) == (1, len(scalar(1)))

    errors = []
    found = steps(getattr(EventReader(path, on_invalid=errors.append), kind)())
    assert (found, len(errors)) == ([1, 3] if kind == "scalars" else [], 1)


def test_following_waits_out_a_half_written_record_and_finds_new_runs(path):
    reader = EventReader(path.parent, follow=True)
    items = reader.scalars()
    with warnings.catch_warnings(action="error"):
        path.write_bytes(scalar(1) + scalar(2)[:20])
        assert next(items).step == 1
        append(path, scalar(2)[20:])
        assert next(items).step == 2
        with EventWriter(path.parent / "new") as writer:
            writer.write_scalar("a", 0, step=3)
        assert next(items)[:3] == ("new", "a", 3)
        append(path, scalar(4))
        reader.close()
        assert steps(items) == [4]


def test_following_reports_each_fault_once_and_keeps_its_place(path):
    path.write_bytes(scalar(1)[:-1] + b"?" + scalar(2))
    errors = []
    with EventReader(path, follow=True, on_corrupt=errors.append, on_invalid=errors.append) as log:
        events = iter(log)
        assert next(events).step == 2
        append(path, frame(b"\xff") + scalar(3))
        assert next(events).step == 3
    assert list(events) == []
    assert [(error.record, error.offset) for error in errors] == [(0, 0), (2, 2 * len(scalar(1)))]


def test_following_ends_when_idle_and_then_warns_of_an_unfinished_record(path):
    path.write_bytes(scalar(1) + scalar(2)[:5])
    with pytest.warns(UserWarning, match="left out"):
        assert steps(EventReader(path, follow=True, idle_timeout=0.1)) == [1]


def test_a_followed_file_that_shrinks_is_an_error(path):
    path.write_bytes(scalar(1) + scalar(2))
    items = EventReader(path, follow=True).scalars()
    assert [next(items).step, next(items).step] == [1, 2]
    path.write_bytes(b"")
    with pytest.raises(CorruptRecordError, match="shrank"):
        list(items)
