import json
import shutil
from pathlib import Path

import pytest

from tests.sets.test_shards import write_shards
from tests.wire.samples import names_in, numbered, read
from typedrecord import CorruptRecordError, commit_parts
from typedrecord._sets.journal import read_journal
from typedrecord._storage.sources import location_of

GOLDEN = Path(__file__).parent.parent / "golden" / "manifest-v1"
MANIFEST = "_train.tfrecord.manifest.json"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(GOLDEN, tmp_path / "set")


def test_version_1_is_still_written_byte_for_byte_but_for_ordered(tmp_path):
    write_shards(tmp_path / "train.tfrecord", numbered(5), max_records=3)
    assert names_in(tmp_path) == names_in(GOLDEN)
    for name in names_in(GOLDEN):
        written = (tmp_path / name).read_bytes()
        assert written.replace(b'  "ordered": true,\n', b"") == (GOLDEN / name).read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_is_still_enforced_however_it_was_saved(folder, encoding):
    document = json.loads((folder / MANIFEST).read_text()) | {"added_later": 1}
    (folder / MANIFEST).write_text(json.dumps(document, indent="\t"), encoding, newline="\r\n")
    assert read(folder) == numbered(5)
    (folder / "train.tfrecord-00001-of-00002").write_bytes(b"")
    with pytest.raises(CorruptRecordError, match="has 0 records, but its manifest lists 2"):
        read(folder)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "version 2 needs a newer typedrecord"),
        ("typedrecord-manifest", "other", "its format is not"),
        ('"records": 3', '"records": "3"', "'shards.0.records' is '3'"),
        ('"records": 3', '"records": -3', "'shards.0.records' is -3: .* greater"),
        ('"records": 3', '"records": 1e30', "'shards.0.records' is 1.*: .* less than"),
        ('"records": 3', '"records": 9999', "9,999 records cannot fit in the 72 bytes"),
        ('"size": ', '"size": -', "'shards.0.size' is -72"),
        (
            '"schema": null',
            '"schema": null, "schema_verified": "yes"',
            "'schema_verified' is 'yes'",
        ),
        ('"size"', '"bytes"', "'shards.0.size' is missing"),
        ('"name": "', '"name": "../', "not the name of a file"),
        ('"name": "', '"name": "' + "x" * 1024, "not the name of a file"),
        ("00001-of", "00000-of", "twice"),
        ('"schema": null,', '"schema": null', "line 5"),
    ],
)
def test_a_malformed_manifest_is_explained(folder, old, new, cause):
    (folder / MANIFEST).write_text((folder / MANIFEST).read_text().replace(old, new))
    with pytest.raises(CorruptRecordError, match=cause):
        read(folder)


def test_a_journal_of_version_1_is_still_written_byte_for_byte():
    [stored] = (GOLDEN.parent / "journal-v1").glob(".*.journal")
    assert read_journal(location_of(stored)).to_json() == stored.read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"count": 2', '"count": 0', "no part 0 of 0"), ('"pattern"', '"x"', "'part.pattern'")],
)
def test_a_malformed_receipt_is_explained(tmp_path, old, new, cause):
    parts = shutil.copytree(GOLDEN.parent / "parts-v1", tmp_path / "parts")
    receipt = next(parts.glob(".*part-0*.json"))
    receipt.write_text(receipt.read_text().replace(old, new))
    with pytest.raises(CorruptRecordError, match=cause) as caught:
        commit_parts(parts / "t", run="job")
    assert caught.value.path == str(receipt)
