"""What is replaced stays as private as it was."""

import os
import stat

import pytest

import typedrecord as tr
from tests.cli.running import run
from tests.sets.stopping import in_child
from tests.sets.test_shards import write_shards

GROUP, STRANGER = 4321, 4322
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def access_in(folder):
    found = (file.stat() for file in folder.iterdir())
    return {(stat.S_IMODE(each.st_mode), each.st_gid) for each in found}


def restrict(folder):
    group = GROUP if IS_ROOT else os.getgroups()[-1]
    for file in folder.iterdir():
        os.chown(file, -1, group)
        file.chmod(0o640)
    return {(0o640, group)}


def test_a_file_keeps_its_mode_and_group_while_and_after_it_is_replaced(tmp_path):
    tr.Writer(tmp_path / "t", bytes).close()
    private = restrict(tmp_path)
    with tr.Writer(tmp_path / "t", bytes):
        assert len(list(tmp_path.iterdir())) > 1
        assert access_in(tmp_path) == private
    assert access_in(tmp_path) == private


@pytest.mark.parametrize("pattern", ["t", "t-{}"])
@pytest.mark.parametrize("options", [{}, {"part": (0, 1), "run": "r"}], ids=["whole", "part"])
def test_a_set_keeps_its_mode_and_group_with_another_number_of_shards(tmp_path, pattern, options):
    write_shards(tmp_path / pattern, [b"old"] * 2, max_records=1)
    private = restrict(tmp_path)
    with tr.ShardedWriter(tmp_path / pattern, bytes, max_records=1, **options) as writer:
        writer.write_many([b"new"] * 3)
        assert access_in(tmp_path) == private
    assert access_in(tmp_path) == private
    if options:
        tr.commit_parts(tmp_path / pattern, run="r")
    assert (access_in(tmp_path), len(list(tmp_path.iterdir()))) == (private, 4)


def test_resharding_in_place_keeps_a_set_private(tmp_path):
    write_shards(tmp_path / "t", [b""] * 4, max_records=2)
    private = restrict(tmp_path)
    run(f"convert {tmp_path} {tmp_path / 't'} --max-records 1")
    assert (access_in(tmp_path), len(list(tmp_path.iterdir()))) == (private, 5)


@pytest.mark.skipif(not IS_ROOT, reason="only root can become another user")
def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other(tmp_path):
    tr.Writer(tmp_path / "t", bytes).close()
    restrict(tmp_path)
    tmp_path.chmod(0o777)

    def replace_as_a_stranger():
        os.chroot(tmp_path)  # The folders above are root's alone.
        os.setgroups([])
        os.setgid(STRANGER)
        os.setuid(STRANGER)
        tr.Writer("/t", bytes).close()

    assert in_child(replace_as_a_stranger) == 0
    assert access_in(tmp_path) == {(0o600, STRANGER)}
