import itertools
import re
from functools import partial

import pytest

import typedrecord as tr
from tests.sets.test_shards import write_shards
from tests.sets.test_transaction import NEXT, OLD, new_records
from tests.wire.samples import read

pytestmark = pytest.mark.slow


class Bucket:
    """A folder on moto, which is set up and inspected directly, since requests are slow."""

    def __init__(self, moto):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        self.moto, self.url = moto, moto.new_bucket()
        self.options = {"storage_options": moto.options}
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._name = self.url.removeprefix("s3://")

    def write(self, name, payloads, **options):
        write_shards(f"{self.url}/set/{name}", payloads, max_records=1, **self.options, **options)

    def read(self, **options):
        try:
            return read(f"{self.url}/set", **self.options, **options)
        except FileNotFoundError:
            return []

    def contents(self):
        keys = self._backend.get_bucket(self._name).keys
        return {name: keys[name].value for name in keys}

    def restore(self, contents):
        for name in self.contents():
            self._backend.delete_object(self._name, name)
        for name, data in contents.items():
            self._backend.put_object(self._name, name, data)

    def states_after_failures(self, work):
        """Each different state that the work leaves, when it fails at each request in turn.

        The request is refused, or it takes effect and its answer is lost. Either way the writer
        goes on to clear up. A writer that is killed leaves the state before some request.
        """
        start, states = self.contents(), []
        self.moto.refuse = lambda request: states.append(self.contents())
        work()
        for takes_effect in (False, True):
            for number in itertools.count():
                self.restore(start)
                if not self._fails(work, number, takes_effect):
                    break
                states.append(self.contents())
        for contents in {_kind_of(state): state for state in states}.values():
            self.restore(contents)
            yield

    def _fails(self, work, number, takes_effect):
        """Whether the work got as far as that request."""
        numbers, failed = itertools.count(), []

        def status_for(request):
            # Losing the answer to a request that changes nothing is the same as a refusal.
            is_counted = request.method in ("PUT", "DELETE") or not takes_effect
            if is_counted and next(numbers) == number:
                failed.append(request)
                return 403
            return None

        self.moto.reset()
        setattr(self.moto, "lose_answer" if takes_effect else "refuse", status_for)
        try:
            work()
        except OSError:
            assert failed
        finally:
            self.moto.reset()
        return bool(failed)


def _kind_of(contents):
    """A state, less the random part of the hidden names."""
    return re.sub(r"\.[0-9a-f]{12}\.", ".", repr(sorted(contents.items())))


@pytest.fixture
def bucket(moto):
    return Bucket(moto)


def outcomes_of(bucket, name, work):
    """What a reader finds after each failure. The next writer must then leave nothing behind."""
    outcomes = set()
    for _ in bucket.states_after_failures(work):
        try:
            outcomes.add(tuple(bucket.read()))
        except tr.CorruptRecordError as error:
            assert "not finished" in str(error)
            outcomes.add(("unfinished", *bucket.read(on_corrupt="skip")))
        bucket.write(name, [b"last"])
        assert len(bucket.contents()) == 2
    assert bucket.read() == [b"last"]
    return outcomes


@pytest.mark.parametrize(("name", "before", "after"), [("t-{}", 2, 1), ("t", 1, 2)])
def test_a_failure_at_any_request_leaves_the_old_set_or_the_new(bucket, name, before, after):
    old, new = OLD[:before], new_records(after)
    bucket.write(name, old)
    assert outcomes_of(bucket, name, lambda: bucket.write(name, new)) == {tuple(old), tuple(new)}


def test_a_failure_at_any_request_for_a_first_set_leaves_its_finished_shards(bucket):
    new = new_records(2)
    outcomes = outcomes_of(bucket, "t-{}", lambda: bucket.write("t-{}", new))
    assert outcomes == {(), ("unfinished", new[0]), ("unfinished", *new), tuple(new)}


def leave_pending(bucket, old, new):
    bucket.write("t-{}", old)
    bucket.moto.refuse = lambda request: 403 if request.is_copy else None
    with pytest.raises(PermissionError):
        bucket.write("t-{}", new)
    bucket.moto.reset()


def test_a_failure_at_any_request_of_a_recovery_loses_nothing(bucket):
    leave_pending(bucket, OLD[:2], NEXT[:1])
    finish = partial(tr.commit_parts, f"{bucket.url}/set/t-{{}}", **bucket.options)
    assert outcomes_of(bucket, "t-{}", finish) == {tuple(NEXT[:1])}


def test_parts_are_committed_on_a_store(bucket):
    bucket.write("t", OLD)
    for index in (1, 0, 1):
        bucket.write("t", NEXT[index : index + 1], part=(index, 2), run="job")
    assert bucket.read() == OLD
    tr.commit_parts(f"{bucket.url}/set/t", run="job", **bucket.options)
    assert (bucket.read(), len(bucket.contents())) == (NEXT, 3)


def test_of_two_writers_of_one_name_the_second_to_close_fails_and_harms_nothing(bucket):
    slow = tr.ShardedWriter(f"{bucket.url}/set/t", bytes, max_records=1, **bucket.options)
    slow.write_many(OLD)
    bucket.write("t", NEXT)
    with pytest.raises(FileNotFoundError, match="another writer of this name finished first"):
        slow.close()
    assert (bucket.read(), len(bucket.contents())) == (NEXT, 3)


def test_a_pending_set_is_read_by_name_and_by_number(bucket):
    leave_pending(bucket, OLD, NEXT)
    names = [f"{bucket.url}/set/t-{number}" for number in range(2)]
    assert read(names, **bucket.options) == NEXT
    assert tr.Dataset(f"{bucket.url}/set", bytes, **bucket.options)[::-1] == NEXT[::-1]


def test_a_journal_that_may_not_be_read_is_not_taken_for_absent(bucket):
    leave_pending(bucket, OLD[:1], NEXT)
    before, write = bucket.contents(), partial(bucket.write, "t-{}", [])
    bucket.moto.refuse = lambda request: 403 if request.path.endswith(".journal") else None
    for use in (bucket.read, write, partial(write, part=(0, 1), run="job")):
        with pytest.raises(PermissionError, match="journal"):
            use()
    assert bucket.contents() == before
