import itertools
import pickle
import tracemalloc
from typing import Annotated

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import Field, constr, create_model

import typedrecord as tr
from tests.batches.samples import PAYLOADS, Sample
from tests.generated import models_with_records
from tests.payloads import NO_KIND, features_of, floats, ints, model_of, payload_of, steps, strings
from tests.records.columns import batches_of, contents
from typedrecord._batches.reading import table_decoder
from typedrecord._batches.tables import gather, stored_in
from typedrecord._records.resolve import model_codec
from typedrecord._wire.payloads import Payloads
from typedrecord.features import FeatureList
from typedrecord.testing import assert_equal


def test_the_schema_decides_each_columns_type():
    (batch,), _ = batches_of(Sample, PAYLOADS)
    expected = {
        "id": np.int64([1, 2]),
        "flag": np.array([False, True]),
        "text": [np.array([True, False]), np.array(["a\0", ""], object)],
        "when": np.array([1_000_000] * 2, "datetime64[us]"),
        "when:zone": np.array(["+00:00"] * 2, object),
        "vector": [np.array([False, True]), np.uint8([[0, 0], [3, 4]])],
        "boxes.label": [np.int64([0, 2, 2]), np.array(["a", "b"], object)],
        "boxes.score": [np.int64([0, 2, 2]), [np.array([False, True]), np.float64([0, 0.5])]],
        "words": [np.int64([0, 2, 2]), [np.int64([0, 1, 1]), np.array(["x"], object)]],
    }
    present = {"text": [True, False], "vector": [False, True], "boxes.score": [False, True]}
    assert_equal(contents(batch), (2, expected, {k: np.array(v) for k, v in present.items()}))
    assert_equal(contents(pickle.loads(pickle.dumps(batch))), contents(batch))
    with pytest.raises(KeyError, match="there are"):
        batch["boxes"]


def test_batches_that_differ_only_in_a_mask_are_unequal():
    (none, zero), _ = batches_of(model_of(int | None), [b"", payload_of({"x": ints(0)})], size=1)
    with pytest.raises(AssertionError, match=r"\['x'\]\[0\]: None != 0"):
        assert_equal(none, zero)


def test_batches_run_across_files_and_own_their_memory(tmp_path):
    for name, ids in [("a", range(5)), ("b", range(5, 7))]:
        with tr.Writer(tmp_path / name, Sample) as writer:
            writer.write_many(Sample(id=n) for n in ids)
    batches = list(tr.Reader(tmp_path, Sample).batches(2))
    assert [batch["id"].tolist() for batch in batches] == [[0, 1], [2, 3], [4, 5], [6]]
    assert all(batch["id"].base is None or len(batch["id"].base) <= 2 for batch in batches)
    whole = tr.Reader(tmp_path, Sample).batches(2, drop_remainder=True)
    assert [batch.size for batch in whole] == [2, 2, 2]


def test_skipping_drops_just_the_bad_records_and_batches_stay_full(tmp_path):
    with tr.Writer(tmp_path / "a", dict) as writer:
        writer.write_many({"id": n} for n in [0, -1, 1, 2, "x", [3, 4], 3, 4])
    errors = []
    reader = tr.Reader(tmp_path / "a", Sample, on_invalid=errors.append)
    assert [batch["id"].tolist() for batch in reader.batches(2)] == [[0, 1], [2, 3], [4]]
    assert [error.record for error in errors] == [1, 4, 5]


def test_a_computed_default_comes_from_the_model_and_is_an_error_with_the_schema_alone():
    model = model_of(int, Field(default_factory=itertools.count(7).__next__))
    (batch,), _ = batches_of(model, [b"", payload_of({"x": ints(1)}), b""])
    assert batch["x"].tolist() == [7, 1, 8]
    _, [(_, error)] = batches_of(tr.schema_of(model), [b""])
    assert "only the original model can compute its default" in str(error)


def test_a_default_that_fits_no_column_is_the_models_fault_and_not_the_records():
    with pytest.raises(tr.SchemaError, match=r"\.x: .*got None.* add `\| None`"):
        batches_of(model_of(list[int], None), [b""])


@pytest.mark.parametrize(
    "model",
    [
        model_of(constr(strip_whitespace=True, to_upper=True, pattern=r"^\w+$"), "z"),
        model_of(
            constr(min_length=1),
            "z",
            __config__={"str_strip_whitespace": True, "str_to_upper": True},
        ),
    ],
)
def test_batches_change_text_as_the_model_does_before_checking_it(model):
    payloads = [payload_of({"x": strings(b" ab ")}), b"", payload_of({"x": strings(b" ")})]
    (batch,), errors = batches_of(model, payloads)
    assert (batch["x"].tolist(), [index for index, _ in errors]) == (["AB", "z"], [2])


def test_batches_need_a_model(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(tr.SchemaError, match="needs a pydantic model"):
        tr.Reader(tmp_path / "a", dict).batches(2)
    with pytest.raises(ValueError, match="at least 1"):
        tr.Reader(tmp_path / "a", Sample).batches(0)


def mutated(data, payload):
    """The payload with one feature dropped, emptied, lengthened or given another value."""
    features = features_of(payload)
    if not features:
        return payload
    key = data.draw(st.sampled_from(sorted(features)))
    target = features[key]
    if isinstance(target, FeatureList) and target.feature and data.draw(st.booleans()):
        target = data.draw(st.sampled_from(list(target.feature)))
    kind = None if isinstance(target, FeatureList) else target.WhichOneof("kind")
    values = (
        target.feature if isinstance(target, FeatureList) else kind and getattr(target, kind).value
    )
    change = data.draw(st.sampled_from(["drop", "clear", "shorten", "repeat", "alter", "reverse"]))
    if change == "drop":
        del features[key]
    elif change == "clear":
        features[key] = steps() if isinstance(features[key], FeatureList) else NO_KIND
    elif values and change == "shorten":
        del values[-1]
    elif values and change == "repeat":
        values.append(values[0])
    elif values and change == "reverse":
        values.reverse()
    elif values and kind:
        options = {
            "int64_list": [-1, 0, 1, 2, 300, 2**62, -(2**63)],
            "float_list": [float("nan"), -1.0, 0.1, 1e30],
            "bytes_list": [b"", b"\xff", b"left", b"right", b"12345678", b"a//b"],
        }
        values[data.draw(st.integers(0, len(values) - 1))] = data.draw(
            st.sampled_from(options[kind])
        )
    return payload_of(features)


@pytest.mark.slow
@settings(max_examples=250)
@given(models_with_records(), st.data())
def test_batches_and_records_agree_on_payloads_that_may_not_fit(drawn, data):
    model, instances = drawn
    schema = tr.schema_of(model)
    sound = [tr.codec_for(model).pack(record) for record in instances]
    payloads = data.draw(st.permutations(sound + [mutated(data, p) for p in sound * 2]))
    codec, plain, refused = model_codec(model), [], []
    for index, payload in enumerate(payloads):
        try:
            plain.append(codec.binding.lower(codec.unpack(payload)))
        except tr.DecodeError:
            refused.append(index)
    (batch,), errors = batches_of(model, payloads)
    assert [index for index, _ in errors] == refused
    assert_equal(
        contents(batch),
        contents(tr.Batch(gather(stored_in(schema._layout.root), plain), schema.to_json())),
    )


Floats = model_of(set[float])


def test_a_repeated_nan_is_one_item_of_a_set_in_records_and_in_batches():
    payload = payload_of({"x": floats(float("nan"), float("nan"))})
    (batch,), errors = batches_of(Floats, [payload])
    assert (len(tr.codec_for(Floats).unpack(payload).x), len(batch["x"][0]), errors) == (1, 1, [])


@given(models_with_records())
@example((Floats, [Floats(x={float("nan"), 0.0})]))
def test_the_vectorized_path_takes_whatever_we_write_but_extra_fields(drawn):
    model, instances = drawn
    vectorized = table_decoder(model_codec(model))._by_columns
    payloads = [one for one in map(tr.codec_for(model).pack, instances) if b"_extra" not in one]
    assert not payloads or vectorized.decode(Payloads.join(payloads)).size == len(payloads)


def test_memory_stays_flat_when_batching_a_file_ten_times_longer(tmp_path):
    def peak(count):
        with tr.Writer(tmp_path / "a", model := model_of(bytes), fsync=False) as writer:
            writer.write_batch({"x": [bytes(2000)] * count})
        tracemalloc.start()
        try:
            assert (
                sum(batch.size for batch in tr.Reader(tmp_path / "a", model).batches(64)) == count
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(20_000) < 1.2 * peak(2_000)


NOTE = create_model("Note", stars=(int, 0))


@pytest.mark.parametrize("in_steps", [False, True])
@pytest.mark.parametrize(
    ("added", "expected"),
    [((NOTE | None, NOTE()), [[0]]), ((list[NOTE], [NOTE()]), [[[0]]]), ((list[NOTE], ...), None)],
)
def test_a_field_added_to_a_lists_items_is_not_taken_for_none_or_empty(added, expected, in_steps):
    def model_with(**fields):
        items = list[create_model("Item", id=(int, ...), **fields)]
        return model_of(Annotated[list[items], tr.Steps()] if in_steps else items)

    old, items = model_with(), [{"id": 1}]
    payload = tr.codec_for(old).pack(old(x=[items] if in_steps else items))
    batches, errors = batches_of(model_with(note=added), [payload])
    if expected is None:
        assert (batches, len(errors)) == ([], 1)
    else:
        assert batches[0]["x.note.stars"].tolist() == ([expected] if in_steps else expected)
