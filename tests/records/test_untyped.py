import pickle

import numpy as np
import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given
from hypothesis import strategies as st

import typedrecord as tr
from tests.payloads import NO_KIND, features_of, floats, ints, model_of, payload_of, steps, strings
from typedrecord import features
from typedrecord._records.codec import _infer_feature
from typedrecord.testing import assert_equal


def test_a_dict_has_its_kinds_inferred_and_reads_back_as_arrays_and_lists():
    record = {"i": 1, "b": [True], "f": [1, 0.5], "s": "é", "n": None, "a": np.ones(2, np.uint8)}
    payload = tr.codec_for(dict).pack(record)
    assert features_of(payload) == {
        "i": ints(1),
        "b": ints(1),
        "f": floats(1, 0.5),
        "s": strings("é".encode()),
        "n": NO_KIND,
        "a": ints(1, 1),
    }
    again = tr.codec_for(dict).unpack(payload)
    assert_equal(again["f"], np.float32([1, 0.5]))
    assert_equal([again["a"], again["s"], again["n"]], [np.int64([1, 1]), ["é".encode()], None])


@pytest.mark.parametrize("empty", [ints(), floats(), strings(), NO_KIND])
def test_what_a_dict_reads_it_writes_back(empty):
    codec = tr.codec_for(dict)
    assert features_of(codec.pack(codec.unpack(payload_of({"x": empty})))) == {"x": empty}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (2**63, "out of range"),
        (np.uint64([2**63]), "out of range"),
        (1e39, "too large for float32"),
        ([1, "a"], "'a' is not a number"),
        (np.ones((2, 2)), "shape"),
        ({"a": 1}, "cannot tell the kind"),
        ("\ud800", "not valid Unicode"),
    ],
)
def test_a_dict_refuses_what_it_would_change(value, cause):
    with pytest.raises(tr.EncodeError, match=f"feature 'x': .*{cause}"):
        tr.codec_for(dict).pack({"x": value})


NUMBERS = [st.integers(-(2**63), 2**63 - 1), st.floats(-1e38, 1e38), st.booleans()]
VALUES = st.one_of(
    st.none(),
    *NUMBERS,
    *(st.lists(item, max_size=3) for item in (st.one_of(NUMBERS), st.binary() | st.text())),
    st.builds(np.array, st.lists(st.integers(0, 9)), st.sampled_from(["i8", ">i8", "f4", "f8"])),
)


@given(st.lists(st.dictionaries(st.sampled_from(["a", "b", "é", "\n", ""]), VALUES), max_size=8))
def test_a_dict_does_not_depend_on_the_records_before_it(records):
    codec = tr.codec_for(dict)
    for record in records * 2:
        expected = {key: _infer_feature(value) for key, value in record.items()}
        payload = codec.pack(record)
        assert payload == tr.Codec.from_features(pack=dict, unpack=dict).pack(expected)
        found, fresh = codec.unpack(payload), pickle.loads(pickle.dumps(codec)).unpack(payload)
        assert list(found) == sorted(record)
        assert_equal(found, fresh)


def test_a_dict_reads_a_file_whose_keys_never_repeat():
    codec = tr.codec_for(dict)
    for number in range(1000):
        record = {f"{number}/{index}": np.int64([index]) for index in range(9)}
        assert_equal(codec.unpack(codec.pack(record)), record)


def test_a_dict_points_to_sequence_example_for_feature_lists():
    with pytest.raises(tr.DecodeError, match=r"feature lists.*SequenceExample"):
        tr.codec_for(dict).unpack(payload_of({"x": steps()}))


def pack(sample):
    words = features.FeatureList(feature=[features.pack_bytes_list([word]) for word in sample[1]])
    return {"id": features.pack_int64_list([sample[0]]), "words": words}


def unpack(found):
    words = [features.unpack_bytes_list(step)[0] for step in found["words"].feature]
    return features.unpack_int64_list(found["id"])[0], words


def test_functions_serve_as_a_schema_and_as_a_codec(tmp_path):
    with tr.Writer(tmp_path / "a", pack) as writer:
        writer.write_sample((7, [b"a", b"b"]))
    reader = tr.Reader(tmp_path / "a", unpack)
    assert [reader.read_sample(), reader.read_sample()] == [(7, [b"a", b"b"]), None]
    (payload,) = tr.Reader(tmp_path / "a", bytes)
    assert features_of(payload) == {"id": ints(7), "words": steps(strings(b"a"), strings(b"b"))}
    assert tr.Codec.from_features(pack=pack, unpack=unpack).pack((7, [b"a", b"b"])) == payload


def test_a_failure_in_the_users_function_becomes_our_error():
    codec = tr.Codec.from_features(pack=pack, unpack=unpack)
    with pytest.raises(tr.DecodeError, match="unpacking raised KeyError: 'words'"):
        codec.unpack(b"")
    with pytest.raises(tr.EncodeError, match="packing raised TypeError"):
        codec.pack(None)
    with pytest.raises(tr.EncodeError, match="must be bytes, not str"):
        tr.Codec(pack=str, unpack=int).pack(1)


def test_pack_and_unpack_functions_check_kinds():
    assert features.unpack_float_list(features.pack_float_list(np.float64([0.5]))) == [0.5]
    with pytest.raises(tr.DecodeError, match="expected int64_list, found float_list"):
        features.unpack_int64_list(floats(1))
    with pytest.raises(tr.EncodeError, match=r"1\.5 is not an integer"):
        features.pack_int64_list([1.5])
    with pytest.raises(tr.EncodeError, match=r"write \[value\]"):
        features.pack_bytes_list(b"abc")


def test_a_message_class_takes_only_its_own_messages(tf):
    payload = payload_of({"x": ints(1)})
    for message_class in (features.Example, tf.train.Example):
        codec = tr.codec_for(message_class)
        assert codec.pack(codec.unpack(payload)) == payload
    with pytest.raises(tr.EncodeError, match=r"expected a typedrecord\.Example message"):
        tr.codec_for(features.Example).pack(tf.train.Example())


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (int, "not a schema"),
        (list[int], "not a schema"),
        (pack, "from_features"),
        (NO_KIND, "class"),
    ],
)
def test_anything_else_is_not_a_schema(schema, cause):
    with pytest.raises(tr.SchemaError, match=cause):
        tr.codec_for(schema)


def test_a_message_class_does_not_read_another_message_as_an_empty_one():
    payload = payload_of({"a": ints(1)})
    with pytest.raises(tr.DecodeError, match="bytes"):
        tr.codec_for(Timestamp).unpack(payload)
    assert tr.codec_for(bytes).unpack(payload) == payload
    assert "a" in tr.codec_for(features.Example).unpack(payload).features.feature
    zero_seconds, one_more_field = b"\x08\x00", b"\x08\x05\x78\x01"
    known = [tr.codec_for(Timestamp).unpack(one) for one in (b"", zero_seconds, one_more_field)]
    assert [message.seconds for message in known] == [0, 0, 5]


def test_a_models_codec_has_only_the_public_names_of_any_codec():
    names = [[n for n in dir(c) if n[0] != "_"] for c in (tr.codec_for(model_of(int)), tr.Codec)]
    assert names[0] == names[1]
