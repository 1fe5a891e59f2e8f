"""Release 1 made these digests and pickles. They are never written again."""

import json
import pickle
from pathlib import Path

import pytest

import typedrecord as tr
from tests import pinned
from typedrecord.testing import assert_equal

GOLDEN = Path(__file__).with_name("golden")
LINES = (GOLDEN / "generated-v1/digests.jsonl").read_text().splitlines()
DIGESTS = [json.loads(line) for line in LINES]


def unpickled(name):
    return pickle.loads((GOLDEN / "pickles-v1" / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("share", range(4))
def test_generated_models_keep_their_json_columns_bytes_and_errors(share):
    for expected in DIGESTS[share::4]:
        assert {"seed": expected["seed"], **pinned.digests(expected["seed"])} == expected


def test_pickled_schemas_still_load_and_write_the_same_bytes():
    for seed, schema in unpickled("schemas").items():
        model, (record, *_) = pinned.drawn_from(seed)
        assert schema == tr.schema_of(model)
        assert schema.to_json() == tr.schema_of(model).to_json()
        payload, codec = tr.codec_for(model).pack(record), tr.codec_for(schema)
        assert codec.pack(codec.unpack(payload)) == payload


def test_pickled_records_of_inferred_models_still_load():
    pytest.importorskip("numpy._core")  # NumPy 1.26.0 cannot load what NumPy 2 pickled.
    pytest.importorskip("PIL")
    records, source = unpickled("records"), GOLDEN / "typed-set-v1"
    assert_equal(records["from a manifest"], list(tr.Reader(source, tr.infer(source))))
    (record,) = records["from features"]
    assert (record.user.name, record.user.age, list(record.scores)) == ("ann", 3, [0.5, 1.5])


def test_pickled_markers_and_codecs_still_load():
    pytest.importorskip("PIL")
    *markers, function, codec = unpickled("markers")
    assert markers == [
        *(tr.Key("a"), tr.Shape(None, 3, key="size"), tr.Steps(), tr.Raw(), tr.SerializedTensor()),
        *(tr.Image("jpeg"), tr.AsJson(), tr.Via(int, pack=abs, unpack=abs)),
    ]
    assert function is tr.schema_of
    (payload,) = tr.Reader(GOLDEN / "typed-set-v1", bytes)
    assert codec.unpack(payload).mask.tolist() == [[1, 2]]


def reader_from_pickle(name, folder):
    """These are of pickle's first protocol, which is text, so the folder can be put in."""
    stored = (GOLDEN / "pickles-v1" / f"{name}.pickle").read_bytes()
    return pickle.loads(stored.replace(b"/FOLDER", str(folder).encode("raw_unicode_escape")))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("reader", b"abcde"),
        ("dataset", b"abcde"),
        ("remote-reader", b"abcde"),
        ("record-dataset", b"beadc"),
    ],
)
def test_pickled_readers_and_datasets_still_read(tmp_path, name, expected):
    pytest.importorskip("numpy._core")  # NumPy 1.26.0 cannot load what NumPy 2 pickled.
    if name == "record-dataset":
        pytest.importorskip("torch")
    if name == "remote-reader":
        pytest.importorskip("fsspec")
    scheme = "memory://" if name == "remote-reader" else ""
    with tr.ShardedWriter(f"{scheme}{tmp_path.as_posix()}/t", bytes, max_records=2) as writer:
        writer.write_many([b"a", b"b", b"c", b"d", b"e"])
    assert b"".join(reader_from_pickle(name, tmp_path.as_posix())) == expected
