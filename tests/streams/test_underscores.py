"""Names that start with an underscore: tools' notes in some folders, and data in others."""

import pytest

import typedrecord as tr
from tests.framing.samples import read, saved
from tests.test_shards import write_shards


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
def test_a_folder_or_a_bare_star_warns_of_one_with_records(folder, pattern, compression, caplog):
    saved(folder / "_b.tfrecord", [b"b"], compression)
    assert read(folder / pattern) == [b"a.tfrecord"]
    (warning,) = caplog.messages
    assert "_b.tfrecord holds records" in warning
    assert "*.tfrecord" in warning


def test_notes_are_passed_over_in_silence(folder, caplog):
    (folder / "_b.tfrecord").write_text("committed by job 7, and long enough for a header")
    assert read(folder) == [b"a.tfrecord"]
    assert not caplog.records


def test_folders_follow_the_same_rule(tmp_path, caplog):
    for name in ("a1", "_b1"):
        saved(tmp_path / name / "x.tfrecord", [name.encode()])
    assert read(tmp_path / "*1/*.tfrecord") == [b"_b1", b"a1"]
    assert not caplog.records
    assert read(tmp_path / "*/*.tfrecord") == [b"a1"]
    assert "_b1/x.tfrecord holds records" in caplog.text


@pytest.mark.parametrize(("name", "glob"), [("t-{}.pb", "*.pb"), (".t", ".t-*")])
def test_a_folder_warns_of_a_set_that_is_named_like_sidecars(tmp_path, caplog, name, glob):
    write_shards(tmp_path / "u-{}", [b"u"])
    tr.Dataset(tmp_path, bytes).write_index()
    assert (read(tmp_path), caplog.text) == ([b"u"], "")
    write_shards(tmp_path / name, [b"t"])
    assert (read(tmp_path / glob), caplog.text) == ([b"t"], "")
    assert read(tmp_path) == [b"u"]
    assert "holds records, but is passed over" in caplog.text
