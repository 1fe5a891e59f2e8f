"""`errors()` and `payload`."""

import enum
import pickle
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, create_model, field_validator, model_validator

import typedrecord as tr
from tests.generated import models_with_records
from typedrecord import features as pb


class Colour(enum.Enum):
    RED = "red"


class Box(BaseModel):
    x: tr.Float32 = Field(le=1)
    colour: Colour
    area: int


class Owner(BaseModel):
    age: int = Field(ge=0)
    born: date


class Photo(BaseModel):
    name: Annotated[str, tr.Key("image/name")]
    size: Literal["S", "M"] = "S"
    owner: Owner
    boxes: list[Box]
    scores: dict[str, Annotated[int, Field(lt=10)]]

    @field_validator("name")
    @classmethod
    def is_lower_case(cls, name):
        if not name.islower():
            raise ValueError("it has capitals")
        return name

    @model_validator(mode="after")
    def has_boxes_if_small(self):
        if self.size == "S" and not self.boxes:
            raise ValueError("it has no boxes")
        return self


GOOD = {
    "image/name": "a",
    "owner/age": 1,
    "owner/born": 1,
    "boxes/x": [0.5, 0.5],
    "boxes/colour": ["red", "red"],
    "boxes/area": [1, 2],
    "scores/keys": ["k"],
    "scores/values": [1],
}
# Each change to a good record, and the field, key and rule of each fault that it makes.
PLANTS = [
    ({"image/name": "A"}, [("name", "image/name", "value_error")]),
    ({"size": "XL"}, [("size", "size", "literal_error")]),
    ({"owner/age": [1, 2]}, [("owner.age", "owner/age", "wrong_length")]),
    ({"owner/born": 2**40}, [("owner.born", "owner/born", "out_of_range")]),
    ({"boxes/x": [2.0, 3.0]}, [(f"boxes[{i}].x", "boxes/x", "less_than_equal") for i in (0, 1)]),
    (
        {"boxes/colour": ["a", "b"]},
        [(f"boxes[{i}].colour", "boxes/colour", "enum") for i in (0, 1)],
    ),
    ({"boxes/area": [0.5, 0.5]}, [("boxes.area", "boxes/area", "wrong_kind")]),
    ({"scores/values": [10]}, [("scores['k']", "scores/values", "less_than")]),
]


def payload_of(features):
    return tr.codec_for(dict).pack(features)


def refusal(model, payload):
    with pytest.raises(tr.DecodeError) as caught:
        tr.codec_for(model).unpack(payload)
    assert caught.value.payload == payload
    return caught.value


def faults_of(error):
    return sorted((fault["field"] or "", fault["key"], fault["type"]) for fault in error.errors())


def test_any_mix_of_faults_is_listed_exactly_by_records_batches_and_datasets(tmp_path):
    payloads, expected = [], []
    for mix in range(1, 2 ** len(PLANTS)):
        plants = [plant for bit, plant in enumerate(PLANTS) if mix >> bit & 1]
        changes = {key: value for change, _ in plants for key, value in change.items()}
        payloads.append(payload_of(GOOD | changes))
        expected.append(sorted(fault for _, faults in plants for fault in faults))
    with tr.Writer(tmp_path / "a", bytes) as writer:
        writer.write_many(payloads)
    by_record, by_batch = [], []
    list(tr.Reader(tmp_path / "a", Photo, on_invalid=by_record.append))
    list(tr.Reader(tmp_path / "a", Photo, on_invalid=by_batch.append).batches(50))
    assert [error.payload for error in by_record] == payloads
    assert list(map(faults_of, by_record)) == expected
    assert [(e.payload, e.errors()) for e in by_batch] == [
        (e.payload, e.errors()) for e in by_record
    ]
    with tr.Dataset(tmp_path / "a", Photo) as dataset, pytest.raises(tr.DecodeError) as caught:
        dataset.batch([len(payloads) - 1])
    assert (caught.value.payload, faults_of(caught.value)) == (payloads[-1], expected[-1])


def test_a_fault_has_its_cause_and_its_value():
    error = refusal(Owner, payload_of({"age": -3, "born": "2024"}))
    assert error.errors() == [
        {
            "field": "born",
            "key": "born",
            "type": "wrong_kind",
            "msg": "expected int64_list, found bytes_list",
            "input": [b"2024"],
        },
        {
            "field": "age",
            "key": "age",
            "type": "greater_than_equal",
            "msg": "-3 is less than 0",
            "input": -3,
        },
    ]


def test_a_default_in_the_place_of_a_bad_value_does_not_mislead_a_validator():
    empty = GOOD | {key: None for key in GOOD if key.startswith("boxes")}
    assert faults_of(refusal(Photo, payload_of(empty))) == [("", None, "value_error")]
    error = refusal(Photo, payload_of(empty | {"size": 5}))
    assert faults_of(error) == [("size", "size", "wrong_kind")]


def test_every_missing_and_every_forbidden_key_is_listed():
    class Closed(Owner):
        model_config = ConfigDict(extra="forbid")

    assert faults_of(refusal(Closed, payload_of({"a": 1, "b": 1}))) == [
        ("", "a", "extra_forbidden"),
        ("", "b", "extra_forbidden"),
        ("age", "age", "missing"),
        ("born", "born", "missing"),
    ]


def test_faults_in_feature_lists_have_their_steps():
    @dataclass
    class Clip:
        boxes: Annotated[list[Box], tr.Steps()]

    lists = {
        "boxes/x": [pb.pack_float_list([2.0]), pb.pack_float_list([0.0, 0.0])],
        "boxes/colour": [pb.pack_bytes_list([b"red"]), pb.Feature()],
        "boxes/area": [pb.pack_int64_list([1]), pb.pack_float_list([1.0])],
    }
    steps = pb.FeatureLists(feature_list={k: pb.FeatureList(feature=v) for k, v in lists.items()})
    error = refusal(Clip, pb.SequenceExample(feature_lists=steps).SerializeToString())
    assert [(field, rule) for field, _, rule in faults_of(error)] == [
        ("boxes.area", "wrong_kind"),
        ("boxes[0].x", "less_than_equal"),
        ("boxes[1].colour", "no_kind"),
        ("boxes[1].x", "wrong_length"),
    ]


@pytest.mark.parametrize("schema", [Photo, dict, pb.Example])
def test_a_payload_that_is_no_message_is_one_fault(schema):
    assert faults_of(refusal(schema, b"\xff\xff")) == [("", None, "malformed_message")]


def test_an_error_from_a_codec_or_a_string_has_one_fault():
    (fault,) = refusal(tr.Codec(pack=bytes, unpack=int), b"x").errors()
    assert fault["msg"].startswith("unpacking raised ValueError")
    assert tr.DecodeError("why").payload is None
    assert [fault["msg"] for fault in tr.EncodeError("why").errors()] == ["why"]


def test_a_refused_record_lists_its_faults_as_they_were():
    photo = tr.codec_for(Photo).unpack(payload_of(GOOD))
    photo.name, photo.owner.age, photo.scores["k"] = "A", "old", 10
    photo.boxes[0].area, photo.boxes[1].x = 2**70, 2.0
    with pytest.raises(tr.EncodeError) as caught:
        tr.codec_for(Photo).pack(photo)
    photo.owner.age = 1
    assert faults_of(caught.value) == [
        ("boxes[0].area", "boxes/area", "value_error"),
        ("boxes[1].x", "boxes/x", "less_than_equal"),
        ("name", "image/name", "value_error"),
        ("owner.age", "owner/age", "int_type"),
        ("scores['k']", "scores/values", "less_than"),
    ]


def test_errors_pickle_even_if_the_model_and_the_value_do_not():
    class Local(Owner):
        pass

    error = refusal(Local, payload_of({"age": -1}))
    again = pickle.loads(pickle.dumps(error))
    assert (str(again), again.payload, again.errors()) == (
        str(error),
        error.payload,
        error.errors(),
    )
    with pytest.raises(tr.EncodeError) as caught:
        tr.codec_for(Local).pack(Local.model_construct(age=lambda: 1, born=date.min))
    assert pickle.loads(pickle.dumps(caught.value)).errors()[0]["input"].startswith("<function")


SPOILERS = [None, pb.Feature(), pb.pack_int64_list([7, -1, 7]), pb.pack_bytes_list([b"\xff"])]
SPOILERS += [pb.pack_float_list([1e30]), pb.pack_int64_list([2**62])]


@pytest.mark.slow
@settings(max_examples=150)
@given(models_with_records(), st.randoms(use_true_random=False))
def test_the_fault_in_the_message_is_among_the_errors_of_any_spoilt_record(case, random):
    model, records = case
    codec = tr.codec_for(model)
    for record in records:
        message = pb.SequenceExample.FromString(codec.pack(record))
        lists = [steps.feature for steps in message.feature_lists.feature_list.values()]
        context = message.context.feature
        places = [(context, key) for key in sorted(context)] + [(s, 0) for s in lists if s]
        for holder, key in random.sample(places, min(len(places), 3)):
            if (spoiler := random.choice(SPOILERS)) is None:
                del holder[key]
            else:
                holder[key].CopyFrom(spoiler)
        try:
            codec.unpack(message.SerializeToString())
        except tr.DecodeError as error:
            assert any(fault["msg"] in str(error) for fault in error.errors()), error.errors()
            assert all(fault["msg"] for fault in error.errors())


@pytest.mark.parametrize(
    ("annotation", "values", "culprit"),
    [
        (tr.Array[np.uint8], [1, 300], 300),
        (tr.Array[np.float16] | None, [1.0, 1e9], 1e9),
        (tr.Array[np.bool_], [1, 2], 2),
        (list[bool], [1, 2], 2),
    ],
)
def test_a_value_that_is_out_of_range_is_the_input(tmp_path, annotation, values, culprit):
    model = create_model("Record", x=(annotation, ...))
    with tr.Writer(tmp_path / "a", dict) as writer:
        writer.write({"x": values})
    with tr.Writer(tmp_path / "b", model) as writer:
        for attempt in (
            lambda: list(tr.Reader(tmp_path / "a", model)),
            lambda: list(tr.Reader(tmp_path / "a", model).batches(2)),
            lambda: writer.write_batch({"x": [values]}),
            lambda: writer.write_batch({"x": np.array([values])}),
        ):
            with pytest.raises((tr.DecodeError, tr.EncodeError)) as caught:
                attempt()
            assert [(one["key"], one["input"]) for one in caught.value.errors()] == [("x", culprit)]


def test_a_batchs_fault_is_the_same_as_a_records(tmp_path):
    model = create_model("Record", x=(int, ...))
    with tr.Writer(tmp_path / "a", model) as writer:
        with pytest.raises(tr.EncodeError) as of_record:
            writer.write(model(x=2**70))
        with pytest.raises(tr.EncodeError) as of_batch:
            writer.write_batch({"x": [1, 2**70]})
    assert of_batch.value.errors() == of_record.value.errors()


def test_an_array_that_its_lengths_do_not_fit_is_listed_beside_the_other_faults():
    grid = Annotated[tr.Array[np.int64], tr.Shape("n", "n")]
    model = create_model("Record", n=(int, ...), x=(grid, ...), y=(int, Field(le=0)))
    error = refusal(model, payload_of({"n": 2, "x": [1, 2, 3], "y": 1}))
    assert [field for field, _, _ in faults_of(error)] == ["x", "y"]


@pytest.mark.parametrize("steps", [(), (tr.Steps(),)])
def test_a_feature_of_the_wrong_kind_is_one_fault_beside_its_companion(steps):
    model = create_model("Record", x=(Annotated[list[float], *steps, "a list"], ...))
    message = pb.SequenceExample.FromString(tr.codec_for(model).pack(model(x=[0.1])))
    lists, context = message.feature_lists.feature_list, message.context.feature
    (lists["x"].feature[0] if steps else context["x"]).CopyFrom(pb.pack_int64_list([1]))
    assert faults_of(refusal(model, message.SerializeToString())) == [("x", "x", "wrong_kind")]


def test_row_lengths_are_not_blamed_for_values_of_the_wrong_kind():
    model = create_model("Record", x=(list[list[int]], ...))
    error = refusal(model, payload_of({"x/ragged_flat_values": 0.5, "x/ragged_row_lengths_0": 9}))
    assert [rule for _, _, rule in faults_of(error)] == ["wrong_kind"]


def test_a_dict_with_a_bad_key_has_its_other_keys_and_its_values_listed():
    model = create_model("Record", x=(dict[Colour, Colour], ...))
    error = refusal(model, payload_of({"x/keys": ["a", "red", "b"], "x/values": ["c", "d", "red"]}))
    assert [fault["input"] for fault in error.errors()] == ["a", "b", "c", "d"]
    assert {fault["type"] for fault in error.errors()} == {"enum"}


def test_a_set_with_an_item_of_the_wrong_type_has_its_other_items_judged():
    model = create_model("Record", x=(set[Annotated[int, Field(le=0)]], ...))
    for wrong in "abcdefghijklmnop":  # Each has its own place in the set's order.
        with pytest.raises(tr.EncodeError) as caught:
            tr.codec_for(model).pack(model.model_construct(x={wrong, 1, 0}))
        assert [fault["input"] for fault in caught.value.errors()] == [wrong, 1]
