"""Names that start with an underscore: tools' notes in some folders, and data in others."""

import pytest

from tests.wire.samples import read, saved


@pytest.fixture
def folder(tmp_path):
    for name in ("a.tfrecord", "_b.tfrecord", "_b.tfrecord.idx", ".c.tfrecord"):
        saved(tmp_path / name, [name.encode()])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "_notes.manifest.json").write_text("{}")
    return tmp_path


@pytest.mark.parametrize("pattern", ["*.tfrecord", "*tfrecord*", "??*", "[!.]*", "**/*.tfrecord"])
def test_a_glob_that_says_more_than_a_star_matches_them(folder, pattern, caplog):
    assert read(folder / pattern) == [b"_b.tfrecord", b"a.tfrecord"]
    assert not caplog.records


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*"])
def test_a_folder_or_a_bare_star_refuses_one_with_records(folder, pattern, compression):
    saved(folder / "_b.tfrecord", [b"b"], compression)
    with pytest.raises(ValueError, match=r"_b\.tfrecord.*\*\.tfrecord"):
        read(folder / pattern)


def test_notes_are_passed_over_in_silence(folder, caplog):
    (folder / "_b.tfrecord").write_text("committed by job 7, and long enough for a header")
    assert read(folder) == [b"a.tfrecord"]
    assert not caplog.records


def test_folders_follow_the_same_rule(tmp_path):
    for name in ("a1", "_b1"):
        saved(tmp_path / name / "x.tfrecord", [name.encode()])
    assert read(tmp_path / "*1/*.tfrecord") == [b"_b1", b"a1"]
    with pytest.raises(ValueError, match=r"_b1.* \?\* .* \[!_\]\* "):
        read(tmp_path / "*/*.tfrecord")
    assert read(tmp_path / "?*/*.tfrecord") == [b"_b1", b"a1"]
    assert read(tmp_path / "[!_]*/*.tfrecord") == [b"a1"]


def test_the_attempts_that_spark_never_committed_are_passed_over(tmp_path):
    saved(tmp_path / "_temporary/0/part-0", [b"attempt"])
    saved(tmp_path / "part-0", [b"output"])
    assert read(tmp_path / "**/*") == [b"output"]
