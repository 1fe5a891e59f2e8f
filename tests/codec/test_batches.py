import enum
import itertools
import pickle
import tracemalloc
import weakref
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Literal

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, constr

import typedrecord as tr
from tests.codec.columns import batches_of, contents
from tests.generated import models_with_records
from tests.payloads import NO_KIND, features_of, ints, model_of, payload_of, steps, strings
from typedrecord._base.payloads import Payloads
from typedrecord._batches.reading import table_decoder
from typedrecord._batches.tables import gather
from typedrecord._batches.writing import pack_batch
from typedrecord._models.rebuild import model_for
from typedrecord.features import FeatureList
from typedrecord.testing import assert_equal


class Box(BaseModel):
    label: Literal["a", "b"]
    score: Annotated[float, Field(le=1)] | None = None


class Sample(BaseModel):
    id: Annotated[int, Field(ge=0)]
    flag: bool = False
    text: str | None = None
    when: datetime = datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)
    vector: Annotated[tr.Array[np.uint8], tr.Shape(2)] | None = None
    boxes: list[Box] = []
    words: Annotated[list[list[str]], tr.Steps()] = []


SAMPLES = [
    Sample(id=1, text="a\0", boxes=[Box(label="a"), Box(label="b", score=0.5)], words=[["x"], []]),
    Sample(id=2, flag=True, vector=[3, 4]),
]
PAYLOADS = [tr.codec_for(Sample).pack(sample) for sample in SAMPLES]


def test_the_schema_decides_each_columns_type():
    (batch,), _ = batches_of(Sample, PAYLOADS)
    expected = {
        "id": np.int64([1, 2]),
        "flag": np.array([False, True]),
        "text": np.array(["a\0", ""], object),
        "when": np.array([1_000_000] * 2, "datetime64[us]"),
        "vector": np.uint8([[0, 0], [3, 4]]),
        "boxes.label": [np.int64([0, 2, 2]), np.array(["a", "b"], object)],
        "boxes.score": [np.int64([0, 2, 2]), np.float32([0, 0.5])],
        "words": [np.int64([0, 2, 2]), [np.int64([0, 1, 1]), np.array(["x"], object)]],
    }
    present = {"text": [True, False], "vector": [False, True], "boxes.score": [False, True]}
    assert_equal(contents(batch), (2, expected, {k: np.array(v) for k, v in present.items()}))
    assert_equal(contents(pickle.loads(pickle.dumps(batch))), contents(batch))
    with pytest.raises(KeyError, match="there are"):
        batch["boxes"]


def test_batches_that_differ_only_in_a_mask_are_unequal():
    (none, zero), _ = batches_of(model_of(int | None), [b"", payload_of({"x": ints(0)})], size=1)
    with pytest.raises(AssertionError, match=r"present\['x'\]\[0\]: False != True"):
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


def test_batches_run_no_python_validator():
    model = model_of(Annotated[int, AfterValidator(lambda n: 1 // 0)])
    (batch,), _ = batches_of(model, [payload_of({"x": ints(1)})])
    assert pack_batch(tr.codec_for(model), batch) == [payload_of({"x": ints(1)})]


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


@settings(max_examples=250)
@given(models_with_records(), st.data())
def test_batches_and_records_agree_on_payloads_that_may_not_fit(drawn, data):
    model, instances = drawn
    schema = tr.schema_of(model)
    sound = [tr.codec_for(model).pack(record) for record in instances]
    payloads = data.draw(st.permutations(sound + [mutated(data, p) for p in sound * 2]))
    codec, plain, refused = tr.codec_for(model_for(schema._root, parse_json=False)), [], []
    for index, payload in enumerate(payloads):
        try:
            plain.append(codec._binding.lower(codec.unpack(payload)))
        except tr.DecodeError:
            refused.append(index)
    (batch,), errors = batches_of(model, payloads)
    assert [index for index, _ in errors] == refused
    assert_equal(contents(batch), contents(gather(schema.columns, plain).to_batch()))


Floats = model_of(set[float])


@given(models_with_records())
@example((Floats, [Floats(x={float("nan"), 0.0})]))
def test_the_vectorized_path_takes_whatever_we_write(drawn):
    model, instances = drawn
    vectorized = table_decoder(tr.schema_of(model))._vectorized
    assert (vectorized is not None) == (tr.backend() == "native")
    if vectorized:
        payloads = Payloads.join([tr.codec_for(model).pack(record) for record in instances])
        assert vectorized.decode(payloads).size == len(instances)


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


@pytest.mark.parametrize(
    "boxes",
    [
        {"boxes.label": [["a", "b"], []], "boxes.score": [[None, 0.5], []]},
        {"boxes": [[{"label": "a"}, {"label": "b", "score": 0.5}], []]},
        {"boxes.label": tr.Ragged(["a", "b"], [0, 2, 2]), "boxes.score": [(None, 0.5), ()]},
    ],
)
def test_write_batch_takes_a_mapping_of_arrays_lists_and_raggeds(boxes):
    columns = {
        "id": np.uint8([1, 2]),
        "flag": [0, 1],
        "text": ["a\0", None],
        "when": np.array([1, 1], "datetime64[s]"),
        "vector": [None, [3, 4]],
        "words": [[["x"], []], []],
    }
    assert pack_batch(tr.codec_for(Sample), columns | boxes) == PAYLOADS


@pytest.mark.parametrize(
    ("columns", "row", "field", "cause"),
    [
        ({"id": [1, -1]}, 1, "id", "-1 is less than 0"),
        ({"id": np.array([1, 1.5])}, 1, "id", "expected int"),
        ({"id": np.uint64([1, 2**63])}, 1, "id", "out of range"),
        ({"id": [1, None]}, 1, "id", "got None"),
        ({"id": np.ma.masked_equal([1, 2], 2)}, 1, "id", "got None"),
        ({"id": np.ones((2, 1))}, 0, "id", "expected int"),
        ({"id": ["1", "2"]}, 0, "id", "expected int"),
        ({"id": 1}, None, "id", "one value a record"),
        ({"flag": [True]}, None, "id", "the column is missing"),
        ({"id": [1], "ID": [1]}, None, None, r"\['ID'\] would be lost"),
        ({"id": [1], "flag": [True, False]}, None, None, "'id' has 1 rows, and 'flag' 2"),
        ({"id": [1], "flag": [2]}, 0, "flag", "expected bool"),
        ({"id": [1], "vector": [[1, 300]]}, 0, "vector", "300 does not fit in uint8"),
        ({"id": [1], "vector": [[1]]}, 0, "vector", "expected shape"),
        ({"id": [1], "when": np.array([1], "datetime64[ns]")}, 0, "when", "does not fit"),
        ({"id": [1], "when": [date(2020, 1, 1)]}, 0, "when", "expected datetime"),
        ({"id": [1], "when": [timedelta(1)]}, 0, "when", "expected datetime"),
        ({"id": [1], "words": [[{"a", "b"}]]}, 0, "words", "expected a list, got set"),
        ({"id": [1], "boxes": [[{"label": "a"}, {}]]}, 0, "boxes.label", "the field is missing"),
        ({"id": [1], "words": ["abc"]}, 0, "words", "expected a list"),
        ({"id": [1, 2], "boxes.label": [[], ["a", "c"]]}, 1, "boxes[1].label", "'c' is not one of"),
        ({"id": [1], "boxes": [[{"label": "a", "x": 1}]]}, 0, "boxes", "would be lost"),
        (
            {"id": [1, 2], "boxes.label": [[], ["a"]], "boxes.score": [[], []]},
            1,
            "boxes.score",
            "it has 0 items, and 'boxes.label' has 1",
        ),
    ],
)
def test_write_batch_refuses_a_bad_row_and_writes_none(tmp_path, columns, row, field, cause):
    with tr.Writer(tmp_path / "a", Sample) as writer:
        with pytest.raises(tr.EncodeError, match=cause) as caught:
            writer.write_batch(columns)
        assert (caught.value.record, caught.value.field) == (row, field)
    assert (tmp_path / "a").read_bytes() == b""


class Cat(BaseModel):
    kind: Literal["cat"]
    legs: int = 4


class Bird(BaseModel):
    kind: Literal["bird"]
    legs: int = 2
    wings: int


def test_write_batch_gives_each_member_of_a_union_its_own_fields_and_defaults():
    codec = tr.codec_for(model_of(Annotated[Cat | Bird, Field(discriminator="kind")]))
    for legs in ({}, {"legs": 3}):
        rows = [{"kind": "cat", **legs}, {"kind": "bird", "wings": 2}]
        pets = [codec.unpack(payload).x for payload in pack_batch(codec, {"x": rows})]
        assert pets == [Cat(**rows[0]), Bird(**rows[1])]
    with pytest.raises(tr.EncodeError, match="'cat' has no such field"):
        pack_batch(codec, {"x": [{"kind": "cat", "wings": 2}]})
    dotted = {"x.kind": ["cat", "bird"]}
    for blank in (None, 0, float("nan")):
        assert len(pack_batch(codec, dotted | {"x.wings": [blank, 2]})) == 2
    with pytest.raises(tr.EncodeError, match="'cat' has no such field"):
        pack_batch(codec, dotted | {"x.wings": np.array([2, 2])})


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (enum.Flag("Few", "A B"), 64, "64 is not one of"),
        (Annotated[enum.IntEnum("Level", "A B"), Field(ge=2)], 1, "1 is not one of"),
        (Annotated[Literal["a", "bb"], Field(max_length=1)], "bb", "'bb' is not one of"),
        (Annotated[tr.Int64, Field(le=5), Field(le=10)], 7, "7 is greater than 5"),
        (Annotated[list[int], tr.AsJson()], "nope", "holds JSON text"),
    ],
)
def test_write_batch_refuses_what_the_models_reader_would(annotation, value, cause):
    with pytest.raises(tr.EncodeError, match=cause):
        pack_batch(tr.codec_for(model_of(annotation)), {"x": [value]})


def test_a_ragged_made_from_a_list_changes_no_value():
    for values in ([2**63 + 1, 1], ["a\0", "b"], [b"a\0", b""]):
        assert tr.Ragged(values, [0, 2]).tolist() == [values]


def test_write_batch_does_not_store_a_batchs_none_as_zero():
    (batch,), _ = batches_of(model_of(int | None), [b""])
    with pytest.raises(tr.EncodeError, match="None here"):
        pack_batch(tr.codec_for(model_of(int)), batch)


def test_a_batchs_columns_keep_their_masks_in_another_mapping():
    codec = tr.codec_for(Sample)
    columns = {**batches_of(Sample, PAYLOADS)[0][0], "id": [8, 9]}  # The batch itself is freed.
    expected = [s.model_copy(update={"id": n}) for s, n in zip(SAMPLES, [8, 9], strict=True)]
    assert_equal([*map(codec.unpack, pack_batch(codec, columns))], expected)
    filled = pack_batch(codec, columns | {"text": ["a", "b"], "vector": columns["vector"].copy()})
    assert [codec.unpack(payload).text for payload in filled] == ["a", "b"]
    assert codec.unpack(filled[0]).vector.tolist() == [0, 0]


def test_a_mask_that_cannot_follow_its_column_is_an_error():
    model = model_of(model_of(int, y=(int, ...)) | None)
    codec, there = tr.codec_for(model), payload_of({"x/x": ints(1), "x/y": ints(2)})
    (first, second), _ = batches_of(model, [b"", there, there, b""], size=2)
    with pytest.raises(tr.EncodeError, match="mask does not follow it to another name"):
        pack_batch(codec, {"x.x": first["x.y"], "x.y": first["x.x"]})
    with pytest.raises(tr.EncodeError, match="from batches that differ"):
        pack_batch(codec, {"x.x": first["x.x"], "x.y": second["x.y"]})


def test_remembering_a_columns_mask_keeps_neither_alive():
    (batch,), _ = batches_of(Sample, PAYLOADS)
    watched = [*map(weakref.ref, [batch["text"], batch["boxes.score"], batch.present["text"]])]
    del batch
    assert [watch() for watch in watched] == [None] * 3


def test_write_batch_warns_when_a_bare_float_loses_whole_digits():
    model = model_of(float, unique_to_this_test=(int, 0))
    with pytest.warns(UserWarning, match="1700000001.0 is stored as"):
        pack_batch(tr.codec_for(model), {"x": np.array([1700000001.0])})


def test_a_ragged_indexes_like_a_list_of_rows():
    rows = [[[1, 2], []], [], [[3]]]
    ragged = tr.Ragged(tr.Ragged([1, 2, 3], [0, 2, 2, 3]), [0, 2, 2, 3])
    assert (len(ragged), ragged.tolist(), [row.tolist() for row in ragged]) == (3, rows, rows)
    for index in (0, -1, slice(1, None), slice(None, None, -1), slice(2, 1)):
        assert ragged[index].tolist() == rows[index]
    with pytest.raises(IndexError):
        ragged[3]


@pytest.mark.parametrize("offsets", [[], [1, 2], [0, 1], [0, 3, 2], [0.0, 2.0], [[0, 2]]])
def test_a_ragged_refuses_offsets_that_do_not_cover_its_values(offsets):
    with pytest.raises(ValueError, match="offsets must"):
        tr.Ragged([1, 2], offsets)
