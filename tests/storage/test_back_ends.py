"""A back end that makes only the five requests gets all the rest from `RemoteLocation`."""

import random
import uuid

import pytest

import typedrecord as tr
from tests.wire.samples import framed, numbered, read
from typedrecord._storage.locations import FOLDER, Status
from typedrecord._storage.remote import location
from typedrecord._storage.remote.location import RemoteLocation
from typedrecord._storage.remote.uploads import Outlet

OBJECTS = {}


class Shelf(RemoteLocation):
    def _look(self):
        if self.path in OBJECTS:
            data = OBJECTS[self.path]
            return Status(len(data), versions={"hash": str(hash(data))})
        if any(self._list("")):
            return FOLDER
        raise FileNotFoundError

    def _list(self, prefix):
        below = [path for path in list(OBJECTS) if path.startswith(f"{self.path}/")]
        for name in {path.removeprefix(f"{self.path}/").partition("/")[0] for path in below}:
            yield name, self.child(name)._look()

    def _open_ranges(self):
        return location.Ranges(lambda start, stop: OBJECTS[self.path][start:stop])

    def _create(self):
        parts = []
        return Outlet(parts.append, lambda: OBJECTS.update({self.path: b"".join(parts)}))

    def _delete(self):
        OBJECTS.pop(self.path, None)


@pytest.fixture
def url(monkeypatch):
    pytest.importorskip("fsspec")
    monkeypatch.setattr("typedrecord._storage.sources._remote_location", lambda url, _: Shelf(url))
    yield f"shelf://{uuid.uuid4().hex}"
    OBJECTS.clear()


def test_a_set_is_replaced_indexed_and_read(url):
    for count in (30, 20):
        with tr.ShardedWriter(f"{url}/set/a", bytes, max_records=10) as writer:
            writer.write_many(numbered(count))
    tr.Dataset(f"{url}/set", bytes).write_index()
    assert len(OBJECTS) == 5
    assert read(f"{url}/*/a-*") == numbered(20)
    assert tr.Dataset(f"{url}/set", bytes)[[17, 2]] == [b"record 17", b"record 2"]


def test_appending_is_noticed_by_an_open_dataset(url):
    OBJECTS[f"{url}/a"] = framed([b"a"])
    dataset = tr.Dataset(f"{url}/a", bytes)
    with tr.Writer(f"{url}/a", bytes, mode="append") as writer:
        writer.write(b"b")
    assert read(url) == [b"a", b"b"]
    with pytest.raises(tr.CorruptRecordError):
        dataset[0]


def test_an_error_is_retried_by_one_policy_only_and_holds_no_password(no_pauses):
    attempts = []

    class Broken(Shelf):
        def _look(self):
            return self.ask_patiently(self._fail)

        def _fail(self):
            attempts.append(self.path)
            raise RuntimeError(f"cannot reach {self.path}")

    with pytest.raises(OSError) as caught:
        Broken("shelf://me:hunter2@box/a").size()
    assert len(attempts) == 5
    assert "hunter2" not in str(caught.value)
    assert str(caught.value).count("Errno") == 1


def test_ranges_that_repeat_overlap_or_pass_the_end_are_cut_out_right(url, monkeypatch):
    monkeypatch.setattr(location, "_LARGEST_GAP", 5)
    monkeypatch.setattr(location, "_LARGEST_REQUEST", 30)
    data = OBJECTS[url] = bytes(range(200))
    file, draw = Shelf(url).open(), random.Random(0)
    for count in range(40):
        offsets = draw.choices(range(0, 220, 3), k=count)
        sizes = draw.choices([0, 1, 4, 9, 50], k=count)
        expected = [data[at : at + size] for at, size in zip(offsets, sizes, strict=True)]
        assert file.read_many(offsets, sizes) == expected
