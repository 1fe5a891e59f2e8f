import io
import uuid
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from hypothesis import given, settings
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    HttpUrl,
    JsonValue,
    SecretStr,
    constr,
    create_model,
    model_validator,
)

import typedrecord as tr
from tests.adapters.samples import SAMPLES, Box, Sample, write
from tests.generated import models_with_records
from tests.generated_sparse import sparse_records
from tests.payloads import floats, payload_of, strings
from tests.records import test_sparse
from tests.records.test_nesting import MISFITS, ROWS
from typedrecord._batches.tables import Table, for_tensors
from typedrecord.features import Feature, FeatureList, pack_bytes_list
from typedrecord.features import pack_int64_list as ints
from typedrecord.testing import assert_equal

tf = pytest.importorskip("tensorflow")

from typedrecord.tensorflow import feature_spec, parser  # noqa: E402

pytestmark = pytest.mark.slow

pack_features = tr.Codec.from_features(pack=dict, unpack=dict).pack


def one_field(annotation, default=...):
    return create_model("Model", x=(annotation, default))


def layers(column):
    """Row offsets from the outermost in, and then the values, in one form for both libraries."""
    if isinstance(column, tr.Ragged):
        return [column.offsets.tolist(), *layers(column.values)]
    if isinstance(column, tf.RaggedTensor):
        return [column.row_splits.numpy().tolist(), *layers(column.values)]
    array = np.asarray(column)
    if array.dtype == object:
        return [array.shape, [v.encode() if isinstance(v, str) else v for v in array.flat]]
    return [array.astype(np.int64) if array.dtype.kind in "mM" else array]


def fullest_parser(model):
    """The parser with its checks, unless the model has some that only Python can make."""
    try:
        return parser(model)
    except tr.SchemaError:
        return parser(model, check=False)


def assert_parser_agrees_with_reader(model, payloads, parse=None):
    file = io.BytesIO()
    write(file, bytes, payloads)
    (batch,) = tr.Reader(io.BytesIO(file.getvalue()), model).batches(len(payloads))
    parsed = (parse or fullest_parser(model))(tf.constant(payloads))
    tensors = for_tensors(Table.of(batch), tr.schema_of(tr.codec_for(model)).columns)
    assert_equal(
        {name: layers(tensor) for name, tensor in parsed.items()},
        {name: layers(column) for name, column in tensors.with_masks().items()},
    )
    return parsed


def traced(model, rank):
    return tf.function(
        fullest_parser(model), input_signature=[tf.TensorSpec([None] * rank, tf.string)]
    )


@settings(max_examples=50)
@given(models_with_records())
def test_parser_agrees_with_the_reader_on_generated_models(drawn):
    model, records = drawn
    assert_parser_agrees_with_reader(model, [tr.codec_for(model).pack(r) for r in records])


@pytest.mark.parametrize("seed", range(30))
def test_parser_agrees_with_the_reader_on_what_lists_leave_out(seed):
    model, records = sparse_records(seed)
    assert_parser_agrees_with_reader(model, [tr.codec_for(model).pack(r) for r in records])


def test_an_empty_feature_beside_longer_ones_takes_the_default():
    model = one_field(list[test_sparse.Box])
    parsed = assert_parser_agrees_with_reader(model, [test_sparse.EMPTY_DIFFICULT])
    assert parsed["x.difficult"].to_list() == [[False, False]]


def test_a_model_that_cannot_count_the_items_does_not_take_its_default():
    parse = parser(one_field(list[test_sparse.Note], []))
    assert parse([pack_features({"xs/id": ints([1])})])["x.text"].to_list() == [[]]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Model\.x: the key is missing"):
        parse([pack_features({"x/id": ints([1])})])


@settings(max_examples=6)
@given(models_with_records())
def test_a_traced_parser_gives_one_record_the_values_that_it_has_in_a_batch(drawn):
    model, records = drawn
    payload = tr.codec_for(model).pack(records[0])
    batch, single = fullest_parser(model)([payload]), traced(model, 0)(payload)
    assert single.keys() == batch.keys()
    for name, tensor in single.items():
        assert_equal(np.ravel(layers(tensor)[-1]), np.ravel(layers(batch[name])[-1]))


@pytest.mark.parametrize(("annotation", "value", "features"), ROWS.values(), ids=ROWS)
def test_parser_agrees_with_the_reader_on_nested_optionals_and_named_dimensions(
    annotation, value, features
):
    assert_parser_agrees_with_reader(one_field(annotation), [payload_of(features)] * 2)


@pytest.mark.parametrize(("annotation", "features"), MISFITS.values(), ids=MISFITS)
def test_parser_refuses_features_that_disagree(annotation, features):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Model\.x"):
        parser(one_field(annotation))([payload_of(features)])


def test_one_records_array_is_dense_in_a_graph_where_its_dimensions_are_named():
    annotation, value, features = ROWS["named dimensions"]
    parsed = traced(one_field(annotation), 0)(payload_of(features))
    assert parsed["x.a"].numpy().tolist() == value["a"]


def test_a_dataset_is_parsed_to_the_declared_dtypes_and_shapes(tmp_path):
    path = write(tmp_path / "samples", Sample, SAMPLES)
    dataset = tf.data.TFRecordDataset([str(path)]).batch(2).map(parser(Sample))
    assert dataset.element_spec["pixels"] == tf.TensorSpec([None, 2, 3], tf.uint8)
    assert dataset.element_spec["weight"].dtype == tf.float64
    (batch,) = dataset
    assert batch["taken"].numpy().tolist() == [1_577_923_200_000_000, 1_000_000]
    assert batch["pixels"].numpy().tolist() == [[[0, 1, 2], [3, 4, 5]], [[255] * 3] * 2]
    assert batch["spans"].to_list() == [[[1], [2, 3]], []]
    assert batch["boxes.score"].to_list() == [[0.25, 0], []]
    assert batch["boxes.score:present"].to_list() == [[True, False], []]
    assert batch["counts.keys"].to_list() == [[b"x", b"y"], []]
    assert batch["pet.tricks"].to_list() == [[], [b"sit"]]
    assert batch["weight"].numpy().tolist() == [0, 0.1]
    assert batch["caption:present"].numpy().tolist() == [True, False]


@pytest.mark.parametrize("marker", [tr.Raw(), tr.SerializedTensor(), tr.Image("png")])
def test_one_records_array_is_dense_though_its_shape_varies(marker):
    model = one_field(Annotated[tr.Array[np.uint8], tr.Shape(None, None, 3), marker])
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    payloads = tf.data.Dataset.from_tensors(tr.codec_for(model).pack(model(x=pixels)))
    dataset = payloads.map(parser(model))
    assert dataset.element_spec["x"] == tf.TensorSpec([None, None, 3], tf.uint8)
    assert_equal(dataset.get_single_element()["x"].numpy(), pixels)


def test_one_records_empty_array_keeps_its_shape():
    model = one_field(Annotated[tr.Array[np.int8], tr.Shape(None, None)])
    payload = tr.codec_for(model).pack(model(x=np.zeros((0, 5), np.int8)))
    assert parser(model)(payload)["x"].shape == (0, 5)


@pytest.mark.parametrize(
    ("dtype", "shape", "format"),
    [
        *((np.uint8, (8, 8, channels), "png") for channels in (1, 2, 4)),
        (np.uint16, (8, 8), "png"),
        (np.uint8, (8, 8), "jpeg"),
        (np.uint8, (8, 8, 3), "jpeg"),
    ],
)
def test_images_decode_as_the_reader_decodes_them(dtype, shape, format):
    model = one_field(Annotated[tr.Array[dtype], tr.Shape(*shape), tr.Image(format)])
    codec = tr.codec_for(model)
    payload = codec.pack(model(x=np.arange(np.prod(shape)).reshape(shape).astype(dtype)))
    found, expected = parser(model)(payload)["x"].numpy(), codec.unpack(payload).x
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, atol=2 if format == "jpeg" else 0)


@pytest.mark.parametrize(
    ("annotation", "default"),
    [
        (int, 5),
        (int | None, 5),
        (tuple[int, int], (1, 2)),
        (list[int], [1, 2]),
        (list[int] | None, None),
        (list[int] | None, [3]),
        (tr.Array[np.int16], np.array([4], np.int16)),
    ],
)
def test_no_key_no_kind_and_an_empty_list_mean_what_they_do_to_the_reader(annotation, default):
    stored = [{}, {"x": Feature()}, {"x": ints([7, 8] if default.__class__ is tuple else [7])}]
    if annotation not in (int, tuple[int, int]):
        stored.append({"x": ints([])})
    model = one_field(annotation, default)
    assert_parser_agrees_with_reader(model, list(map(pack_features, stored)), traced(model, 1))


def test_fields_added_since_the_records_were_written_take_their_defaults():
    class Old(BaseModel):
        a: int

    class New(Old):
        b: str = "new"
        c: int | None = None
        d: list[int] = Field(default=[1, 2])

    def holder(item, **more):
        steps = Annotated[list[item], tr.Steps()]
        return create_model("Holder", one=item, rows=list[list[item]], steps=steps, **more)

    def payload(model, item):
        record = model(one=item, rows=[[item], [], [item, item]], steps=[item] * 3)
        return tr.codec_for(model).pack(record)

    model = holder(New, box=(Box, Box(xmin=1, label="z")))
    payloads = [payload(holder(Old), Old(a=1)), payload(model, New(a=2, b="", c=0, d=[]))]
    parsed = assert_parser_agrees_with_reader(model, payloads, traced(model, 1))
    assert parsed["rows.d"].to_list() == [[[[1, 2]], [], [[1, 2]] * 2], [[[]], [], [[], []]]]


def test_a_step_that_is_none_differs_from_one_that_is_empty():
    model = one_field(Annotated[list[list[int] | None] | None, tr.Steps()], None)
    payloads = [tr.codec_for(model).pack(model(x=x)) for x in ([[1], None, []], None, [])]
    parsed = assert_parser_agrees_with_reader(model, payloads, traced(model, 1))
    assert parsed["x:present"].to_list() == [[True, False, True], [], []]


class Pair(BaseModel):
    a: int
    b: int


GREY = Annotated[tr.Array[np.uint8], tr.Shape(None, None), tr.Image("png")]


def steps(*rows):
    return FeatureList(feature=map(ints, rows))


def png(dtype, *shape):
    model = one_field(Annotated[tr.Array[dtype], tr.Shape(*shape), tr.Image("png")])
    payload = tr.codec_for(model).pack(model(x=np.ones(shape, dtype)))
    return tr.features.Example.FromString(payload).features.feature["x"]


@pytest.mark.parametrize(
    ("annotation", "features", "cause"),
    [
        (list[int], {"y": ints([1])}, r"Model.x \(feature x\): the key is missing"),
        (Annotated[list[int], tr.Steps()], {"y": FeatureList()}, "the key is missing"),
        (Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)], {}, "Model.x.*only Python"),
        (bool, {"x": ints([2])}, "Model.x.*does not fit in bool"),
        (tr.Array[np.uint8], {"x": ints([300])}, "does not fit in uint8"),
        (int | None, {"x": ints([1, 2])}, "too few or too many"),
        (tr.Float64, {"x": pack_bytes_list([b"x" * 16])}, "8 bytes"),
        (list[Pair], {"x/a": ints([1, 2]), "x/b": ints([1])}, "Model.x.b.*too few"),
        (Annotated[tr.Array[np.int64], tr.Shape(None, 2)], {"x": ints([1])}, "fill the shape"),
        (
            list[list[int]],
            {"x/ragged_flat_values": ints([1]), "x/ragged_row_lengths_0": ints([2, -1])},
            "negative",
        ),
        (
            Annotated[list[Pair], tr.Steps()],
            {"x/a": steps([1], [2]), "x/b": steps([1])},
            "different numbers of steps",
        ),
        (
            Annotated[tr.Array[np.int64], tr.Shape(2, None), tr.Steps()],
            {"x": steps([1])},
            "Model.x",
        ),
        (GREY, {"x": png(np.uint16, 1, 1)}, "not of uint8"),
        (Annotated[int, Field(le=5)], {"x": ints([6])}, "Model.x"),
        (Annotated[tr.Array[np.int8], Field(max_length=1)], {"x": ints([1, 2])}, "Model.x"),
        (Annotated[list[int], Field(min_length=1)], {"x": ints([])}, "Model.x"),
        (set[int], {"x": ints([1, 1])}, "Model.x"),
    ],
)
def test_a_record_that_does_not_fit_fails_by_field_name(annotation, features, cause):
    # A Session is the strictest way to run: it skips any check that no result depends on.
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        parsed = parser(create_model("Model", x=annotation))(pack_features(features))
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            session.run(parsed)


class Small(BaseModel):
    kind: Literal["small"]
    size: int = Field(lt=5)


class Large(BaseModel):
    kind: Literal["large"]
    size: int = Field(ge=5)


def sized(*pairs):
    rows = ints([1] * len(pairs))
    return {
        "x/kind": strings(*(kind for kind, _ in pairs)),
        "x/size/ragged_flat_values": ints([size for _, size in pairs]),
        "x/size/ragged_row_lengths_0": rows,
    }


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (Annotated[int, Field(gt=0, le=5)], ints([5]), ints([0])),
        (Annotated[tr.UInt64, Field(ge=2**63 + 1)], ints([1 - 2**63]), ints([-(2**63)])),
        (Annotated[tr.Float32, Field(gt=0)], floats(0.5), floats(0)),
        (Annotated[float, Field(allow_inf_nan=False)], floats(0.5), floats(np.inf)),
        (Annotated[float, Field(ge=0)], floats(0), floats(np.nan)),
        (Annotated[date, Field(ge=date(1970, 1, 2))], ints([1]), ints([0])),
        (date, ints([0]), ints([2**40])),
        (Literal["cat", "dog"] | None, strings(b"dog"), strings(b"cow")),
        (Annotated[str, Field(max_length=1)], strings("\u00e9".encode()), strings(b"ab")),
        (Annotated[bytes, Field(min_length=2)], strings("\u00e9".encode()), strings(b"a")),
        (str, strings(b"a"), strings(b"\xff")),
        (uuid.UUID, strings(str(uuid.UUID(int=1)).encode()), strings(b"a")),
        (Decimal, strings(b"-1.5E+3"), strings(b"NaN")),
        (tuple[Literal[1], Literal[1]], ints([1, 1]), ints([1, 2])),
        (Annotated[list[Literal[1]], tr.Steps()], steps([1], [1]), steps([1], [2])),
        (Annotated[list[int], tr.Steps(), Field(max_length=1)], steps([1]), steps([1], [2])),
        (
            dict[int, int],
            {"x/keys": ints([1, 2]), "x/values": ints([0, 0])},
            {"x/keys": ints([1, 1]), "x/values": ints([0, 0])},
        ),
        (list[Small | Large], sized((b"small", 4), (b"large", 5)), sized((b"large", 4))),
        (
            Annotated[list[create_model("Step", a=int, b=(int | None, None))], tr.Steps()],
            {"x/a": steps([1])},
            {"x/a": steps([1]), "x/b": steps()},
        ),
    ],
)
def test_the_graph_refuses_what_the_reader_refuses(annotation, good, bad):
    model = one_field(annotation)
    good, bad = (payload_of(one if isinstance(one, dict) else {"x": one}) for one in (good, bad))
    assert_parser_agrees_with_reader(model, [good, good], parser(model))
    with pytest.raises(tr.DecodeError):
        tr.codec_for(model).unpack(bad)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Model\.x"):
        traced(model, 1)([good, bad])


@pytest.mark.parametrize("bound", [{"le": 0.1}, {"lt": 0.1}, {"gt": 0.1 - 1e-12}])
def test_a_valid_float_passes_though_rounding_takes_it_to_its_bound(bound):
    model = one_field(Annotated[float, Field(**bound)])
    payload = tr.codec_for(model).pack(model(x=0.1 - 1e-13))
    assert_equal(parser(model)(payload)["x"].numpy(), np.float32(0.1))


@pytest.mark.parametrize(
    ("annotation", "default", "features"),
    [
        (int, 5, {"x": steps([1])}),
        (Annotated[list[int], tr.Steps()], [], {"x": ints([1])}),
        (list[list[int]] | None, None, {"x": ints([1])}),
    ],
)
def test_a_default_does_not_hide_values_under_a_similar_key(annotation, default, features):
    model = one_field(annotation, default)
    assert_parser_agrees_with_reader(model, [b"", payload_of({"y": ints([1])})], traced(model, 1))
    with pytest.raises(tr.DecodeError):
        tr.codec_for(model).unpack(payload_of(features))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        parsed = parser(model)(payload_of(features))
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"Model\.x"):
            session.run(parsed)


def test_a_default_need_not_pass_the_bounds():
    model = one_field(Annotated[int, Field(ge=0)], -1)
    assert_parser_agrees_with_reader(model, [b"", payload_of({"x": ints([1])})], parser(model))


def test_a_model_that_forbids_extra_keys_takes_only_its_own_and_companions():
    model = create_model("Model", x=float, __config__={"extra": "forbid"})
    assert traced(model, 1)([tr.codec_for(model).pack(model(x=0.1))]).keys() == {"x"}
    with pytest.raises(tf.errors.InvalidArgumentError, match="forbids"):
        traced(model, 1)([payload_of({"x": floats(1), "y": steps([1])})])


@pytest.mark.parametrize(
    "model",
    [
        one_field(Annotated[str, AfterValidator(str.upper)]),
        one_field(constr(pattern="^b")),
        one_field(constr(to_upper=True)),
        one_field(HttpUrl),
        one_field(Annotated[str, tr.Via(str, pack=str.lower, unpack=str.upper)]),
        create_model(
            "Model", x=str, __validators__={"a": model_validator(mode="after")(lambda self: self)}
        ),
    ],
)
def test_a_model_that_needs_python_is_refused_unless_its_checks_are_waived(model):
    with pytest.raises(tr.SchemaError, match="check=False"):
        parser(model)
    assert parser(model, check=False)(payload_of({"x": strings(b"a")}))["x"] == b"a"


@pytest.mark.parametrize("annotation", [Path, Decimal, dict[str, Any], JsonValue, tr.EncodedImage])
def test_a_type_that_is_passed_on_as_stored_needs_no_waiver(annotation):
    assert parser(one_field(annotation))(tf.constant([], tf.string))


def test_the_feature_spec_of_an_example_is_for_parse_example():
    class Flat(BaseModel):
        label: Annotated[int, tr.Key("class/label")]
        point: Annotated[tr.Array[np.float32], tr.Shape(2)]
        name: str = "none"
        tags: list[str]

    spec = feature_spec(Flat)
    assert spec["class/label"] == tf.io.FixedLenFeature([], tf.int64)
    assert spec["point"] == tf.io.FixedLenFeature([2], tf.float32)
    payload = tr.codec_for(dict).pack({"class/label": 3, "point": [0.5, 1.0], "tags": ["a"]})
    parsed = tf.io.parse_example([payload], spec)
    assert parsed["name"].numpy().tolist() == [b"none"]
    assert parsed["tags"].to_list() == [[b"a"]]


def test_the_feature_spec_of_a_sequence_is_a_pair_for_parse_sequence_example():
    class Episode(BaseModel):
        id: int
        rewards: Annotated[list[float], tr.Steps()]

    payload = tr.codec_for(Episode).pack(Episode(id=1, rewards=[0.5, 2]))
    context, steps, lengths = tf.io.parse_sequence_example([payload], *feature_spec(Episode))
    assert context["id"].numpy().tolist() == [1]
    assert steps["rewards"].numpy().tolist() == [[0.5, 2]]
    assert lengths["rewards"].numpy().tolist() == [2]


@settings(max_examples=30)
@given(models_with_records())
def test_the_feature_spec_parses_what_generated_models_write(drawn):
    model, records = drawn
    spec, payloads = feature_spec(model), [tr.codec_for(model).pack(r) for r in records]
    if isinstance(spec, dict):
        assert tf.io.parse_example(payloads, spec).keys() == spec.keys()
    else:
        assert tf.io.parse_sequence_example(payloads, *spec)[1].keys() == spec[1].keys()


@pytest.mark.parametrize(
    "name",
    [
        "tensorflow-tfx/data_tfrecord-00009-of-00012.gz",
        "pytorch-data/sequence_example.tfrecord",
        "openvinotoolkit-datumaro/train.tfrecord",
    ],
)
def test_parser_agrees_with_the_reader_on_real_files(corpus, name):
    payloads = list(tr.Reader(corpus / name, bytes))
    assert_parser_agrees_with_reader(tr.infer(corpus / name), payloads)


@pytest.mark.parametrize("adapter", [parser, feature_spec])
def test_what_cannot_be_parsed_is_refused(adapter):
    with pytest.raises(tr.SchemaError, match="needs a pydantic model"):
        adapter(dict)
    with pytest.raises(tr.SchemaError, match="Empty has no fields"):
        adapter(create_model("Empty"))
    with pytest.raises(tr.SchemaError, match=r"Model\.x"):
        adapter(one_field(SecretStr))


def test_an_empty_batch_gives_empty_tensors():
    parsed = parser(Sample)(tf.constant([], tf.string))
    assert {tensor.shape[0] for tensor in parsed.values()} == {0}


def test_a_matrix_of_payloads_is_refused():
    with pytest.raises(ValueError, match="one payload or a vector"):
        parser(Sample)([[b""]])


def test_a_companion_that_was_left_behind_does_not_hide_an_alias(tf):
    model = create_model("Scored", score=(float, Field(0, validation_alias="old")))
    payload = payload_of({"old": floats(0.5), "score/_float64": strings(np.float64(0.1).tobytes())})
    with pytest.raises(tf.errors.InvalidArgumentError, match="under an alias"):
        parser(model)(payload)


def test_a_level_of_lists_that_the_model_lacks_is_refused(tf):
    written = create_model("Rows", x=(list[list[str] | None], ...))
    payload = tr.codec_for(written).pack(written(x=[["a", "b"], []]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="is there too"):
        parser(create_model("Rows", x=(list[list[str]], ...)))(payload)
