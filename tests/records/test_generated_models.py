import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedrecord as tr
from tests.generated import any_models, is_storable, models, models_with_records
from tests.records.columns import batches_of, contents, pack_batch
from tests.wire.differential import without_kernel
from typedrecord._batches.tables import gather, stored_in
from typedrecord._records.resolve import model_codec
from typedrecord.testing import assert_equal, records


@pytest.mark.exhaustive
def test_each_model_round_trips_or_is_refused_and_at_least_80_percent_round_trip():
    outcomes = []

    @settings(max_examples=300)
    @given(any_models(), st.data())
    def check(model, data):
        outcomes.append(is_storable(model))
        if outcomes[-1]:
            codec = model_codec(model)
            for record in data.draw(st.lists(records(model), min_size=2, max_size=2)):
                assert_equal(codec.unpack(codec.pack(record)), record)

    check()
    assert sum(outcomes) / len(outcomes) >= 0.8


@given(models_with_records())
def test_tensorflow_parses_every_feature_that_generated_models_write(tf, drawn):
    model, instances = drawn
    codec = model_codec(model)
    dtypes = {"int64": tf.int64, "float": tf.float32, "bytes": tf.string}
    specs = {False: {}, True: {}}
    for slot in codec.wire.stored:
        specs[slot.steps][slot.key] = tf.io.VarLenFeature(dtypes[slot.kind])
    for payload in map(codec.pack, instances):
        message = tf.train.SequenceExample.FromString(payload)
        context, lists, _ = tf.io.parse_sequence_example([payload], specs[False], specs[True])
        for key, feature in message.context.feature.items():
            assert_equal(context[key].values.numpy().tolist(), values_of(feature))
        for key, steps in message.feature_lists.feature_list.items():
            expected = [value for feature in steps.feature for value in values_of(feature)]
            assert_equal(lists[key].values.numpy().tolist(), expected)


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


@given(models_with_records())
def test_the_reference_writes_the_same_bytes_as_the_backend_in_use(drawn):
    model, instances = drawn
    codec = model_codec(model)
    reference = without_kernel(codec.wire.slots, "wholly")
    for payload in map(codec.pack, instances):
        assert reference.encode(reference.decode(payload)) == payload


@pytest.mark.exhaustive
@settings(max_examples=200)
@given(models_with_records(most=5), st.integers(1, 4))
def test_batches_equal_the_records_they_stand_for(drawn, size):
    model, instances = drawn
    codec = model_codec(model)
    payloads = [codec.pack(record) for record in instances]
    batches, errors = batches_of(model, payloads, size)
    assert not errors
    for index, batch in enumerate(batches):
        plain = [codec.binding.lower(record) for record in instances[index * size :][:size]]
        table = gather(stored_in(codec.layout.root), plain)
        assert_equal(contents(batch), contents(tr.Batch(table, "")))
    written = [payload for batch in batches for payload in pack_batch(codec, batch)]
    assert written == payloads


@given(models(), st.data())
def test_a_schema_survives_json_and_its_model_reads_and_writes_the_same_bytes(model, data):
    schema = tr.schema_of(model)
    restored = tr.Schema.from_json(schema.to_json())
    assert restored == schema == tr.schema_of(restored.to_model())
    assert schema.problems_reading(restored) == []
    payload = tr.codec_for(model).pack(data.draw(records(model)))
    record = pickle.loads(pickle.dumps(tr.codec_for(restored).unpack(payload)))
    assert tr.codec_for(restored).pack(record) == payload
