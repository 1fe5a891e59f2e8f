import pytest

from tests.sets.test_transaction import NEXT, OLD, each_way, stopped_folders, write
from tests.wire.samples import names_in, read
from typedrecord._engines.writing import WriteJob
from typedrecord._storage.sources import location_of

pytestmark = pytest.mark.slow


@pytest.fixture
def sink_for():
    pytest.importorskip("apache_beam")
    from typedrecord.beam import _PartSink

    return lambda pattern: _PartSink(WriteJob(location_of(pattern), bytes), 0)


@each_way
def test_a_commit_that_is_stopped_at_any_step_can_be_run_again(tmp_path, sink_for, stop):
    prepared = {}

    def prepare(folder):
        write(folder / "t", OLD)
        sink = sink_for(folder / "t")
        run, entries = sink.initialize_write(), []
        for payload in [*NEXT, b"of a bundle that failed"]:
            writer = sink.open_writer(run, "")
            writer.write(payload)
            entries.append(writer.close())
        prepared[folder] = run, entries[:-1], None

    def commit(folder):
        return sink_for(folder / "t").finalize_write(*prepared[folder])

    for folder in stopped_folders(tmp_path, stop, prepare, commit):
        assert sorted(read(folder)) in (OLD, NEXT)
        assert sorted(read(commit(folder))) == NEXT
        assert len(names_in(folder)) == 3


def test_a_set_with_another_suffix_stops_the_pipeline_before_it_writes(tmp_path, sink_for):
    write(tmp_path / "t.gz", OLD)
    with pytest.raises(FileExistsError, match="compression suffix"):
        sink_for(tmp_path / "t").initialize_write()
