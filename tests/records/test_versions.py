"""A codec with upgrades reads each record by the version that wrote it."""

import asyncio
import dataclasses
import functools
import pickle
import traceback
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, create_model, field_validator
from typing_extensions import TypedDict

import typedrecord as tr
from tests import generated
from tests.cli.running import option_for, run, write
from tests.payloads import features_of, floats, ints, model_of, payload_of, strings
from tests.records.columns import batches_of
from typedrecord import aio
from typedrecord._records.resolve import model_codec
from typedrecord._records.shredding import record_shredder
from typedrecord._schema.layout import Layout
from typedrecord._schema.problems import Problems
from typedrecord.testing import assert_equal, check_evolution, records


class First(BaseModel):
    title: str
    weight: float  # In grams.


class Second(BaseModel):
    name: str
    weight: float
    note: str | None = None


class Third(BaseModel):
    name: str
    weight: float  # In kilograms.
    version: Literal[3] = 3
    note: str | None = None


def to_second(old: First) -> Second:
    return Second(name=old.title, weight=old.weight)


def to_third(old: "Second") -> "Third":
    if old.name == "bad":
        raise KeyError("no such thing")
    return Third(name=old.name, weight=old.weight / 1000, note=old.note)


CODEC = tr.codec_for(Third, upgrades=[to_second, to_third])
STORED = [
    First(title="a", weight=100.1),
    Second(name="b", weight=200, note="x"),
    Third(name="c", weight=0.3),
] * 2
READ = [to_third(to_second(STORED[0])), to_third(STORED[1]), STORED[2]] * 2
WEIGHTS = [record.weight for record in READ]


def packed(record):
    return tr.codec_for(type(record)).pack(record)


def upgrade(old, new, function=None):
    def step(record):
        return function(record)

    step.__annotations__ = {"record": old, "return": new}
    return step


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["one file", "sets"])
def source(request):
    if request.param == "one file":
        write("mixed", map(packed, STORED), bytes)
        return "mixed"
    for number, record in enumerate(STORED):
        with tr.ShardedWriter(f"sets/{number}.tfrecord", type(record), fsync=False) as writer:
            writer.write(record)
    return "sets/*"


def test_records_batches_and_datasets_read_every_version(source):
    async def read():
        return [record async for record in aio.Reader(source, CODEC)]

    assert list(tr.Reader(source, CODEC)) == asyncio.run(read()) == READ
    assert list(tr.Reader(source, CODEC, check_schema=False, threads=2)) == READ
    assert [w for batch in tr.Reader(source, CODEC).batches(4) for w in batch["weight"]] == WEIGHTS
    with tr.Dataset(source, pickle.loads(pickle.dumps(CODEC))) as dataset:
        assert list(dataset) == READ
        assert dataset.batch([2, 0])["name"].tolist() == ["c", "a"]


def test_arrow_reads_every_version(source):
    pytest.importorskip("pyarrow")
    from typedrecord.arrow import to_table

    assert to_table(source, CODEC).to_pylist() == [record.model_dump() for record in READ]


@pytest.mark.slow
def test_pytorchs_workers_read_every_version():
    torch = pytest.importorskip("torch")
    from typedrecord.torch import RecordDataset

    write("mixed", map(packed, STORED), bytes)
    dataset = pickle.loads(pickle.dumps(RecordDataset("mixed", CODEC, batch_size=2)))
    loader = torch.utils.data.DataLoader(dataset, None, num_workers=1)
    assert torch.cat([batch["weight"] for batch in loader]).tolist() == pytest.approx(WEIGHTS)


@pytest.mark.slow
def test_beam_reads_every_version():
    beam = pytest.importorskip("apache_beam")
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.testing.util import assert_that, equal_to

    from typedrecord.beam import ReadRecords

    write("mixed", map(packed, STORED), bytes)
    with beam.Pipeline(FnApiRunner(), argv=[]) as running:
        assert_that(running | ReadRecords("mixed", CODEC), equal_to(READ))


def test_tensorflow_refuses_upgrades(tf):
    from typedrecord.tensorflow import feature_spec, parser

    for function in (parser, feature_spec):
        with pytest.raises(tr.SchemaError, match="typedrecord convert --model"):
            function(CODEC)


def test_the_codec_writes_the_newest_version():
    with tr.Writer("a", CODEC) as writer:
        writer.write(READ[0])
        writer.write_batch({"name": ["b"], "weight": [0.2], "note": ["x"]})
    assert list(tr.Reader("a", Third)) == READ[:2]
    assert tr.schema_of(CODEC) == tr.schema_of(Third)


def test_the_commands_read_every_version_and_convert_writes_the_newest(source):
    model = option_for(CODEC)
    assert "6 good records" in run(f"verify {model} {source}").out
    assert [row["weight"] for row in run(f"cat {model} {source}").objects] == WEIGHTS
    assert "0.2" in run(f"head {model} {source}").out
    run(f"convert {model} --max-records 4 {source} new/a.tfrecord")
    assert list(tr.Reader("new", bytes)) == [*map(packed, READ)]
    assert tr.infer("new") == tr.schema_of(Third)


def test_check_counts_each_version_as_compatible_and_no_other():
    strangers = {
        "lacks": create_model("Old", name=(str, ...)),
        "kind": create_model("Old", title=(str, ...), weight=(int, ...)),
        "tag": create_model("Old", __base__=Third, version=(Literal[4], 4)),
    }
    wider = create_model("Old", __base__=First, dropped=(int, ...))
    models = {"1": First, "2": Second, "3": Third, "wider": wider, **strangers}
    for name, model in models.items():
        Path(f"{name}.json").write_text(tr.schema_of(model).to_json())
        found = run(f"check {option_for(CODEC)} {name}.json", status=int(name in strangers))
        assert ("may be of no version" in found.out) == (name in ("lacks", "kind"))


def test_a_manifest_is_held_to_the_version_that_would_read_its_records():
    old, new = model_of(date), create_model("New", y=(datetime, ...))
    codec = tr.codec_for(new, upgrades=[upgrade(old, new)])
    with tr.ShardedWriter("a/a", model := model_of(datetime)) as writer:
        writer.write(model(x=datetime(1970, 1, 1)))
    with pytest.raises(tr.SchemaError, match="another meaning"):
        list(tr.Reader("a", codec))


def test_check_evolution_runs_the_functions():
    check_evolution(First, CODEC, title=st.just("good"))
    with pytest.raises(AssertionError, match="to_third raised KeyError"):
        check_evolution(First, CODEC, title=st.just("bad"))


def test_an_exception_is_a_decode_error_with_the_records_place():
    payloads = [*map(packed, [STORED[0], First(title="bad", weight=1), STORED[2]])]
    write("a", payloads, bytes)
    with pytest.raises(tr.DecodeError, match="the upgrade to_third raised KeyError") as caught:
        list(tr.Reader("a", CODEC))
    error = caught.value
    assert (error.path, error.record, error.payload) == ("a", 1, payloads[1])
    assert isinstance(error.__cause__, KeyError)
    assert [fault["type"] for fault in error.errors()] == ["upgrade_failed"]
    errors = []
    [batch] = tr.Reader("a", CODEC, on_invalid=errors.append).batches(9)
    assert (batch["name"].tolist(), [error.record for error in errors]) == (["a", "c"], [1])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda old: old, "invalid record: expected Second, got First"),
        (lambda old: None, "invalid record: expected Second, got None"),
        (lambda old: Second.model_construct(name=1, weight=1.0), "returned an invalid record"),
        (lambda old: Second.model_construct(name="a"), "returned an invalid record"),
    ],
)
def test_a_wrong_result_is_a_decode_error(function, cause):
    codec = tr.codec_for(Second, upgrades=[upgrade(First, Second, function)])
    with pytest.raises(tr.DecodeError, match=cause):
        codec.unpack(packed(STORED[0]))
    batches, [(_, error)] = batches_of(codec, [packed(STORED[0])])
    assert not batches
    assert cause in str(error)


def test_an_upgrades_error_shows_no_hidden_value():
    class Private(BaseModel):
        model_config = ConfigDict(hide_input_in_errors=True)
        word: str

    def to_first(old: Private) -> First:
        return First(title="", weight=float(old.word))

    payload = packed(Private(word="sesame"))
    with pytest.raises(tr.DecodeError, match="to_first raised ValueError") as caught:
        tr.codec_for(First, upgrades=[to_first]).unpack(payload)
    error = caught.value
    assert (error.__cause__, error.__context__) == (None, None)
    assert "sesame" not in repr([traceback.format_exception(error), error.errors(), error.payload])


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ({"name": strings(b"a")}, "Second always writes the key 'weight'"),
        ({"name": strings(b"a"), "weight": ints(1)}, "writes 'weight' with another kind"),
        (
            {"title": strings(b"a"), "weight": floats(1), "version": ints(3)},
            "First never writes the key 'version'",
        ),
        ({"name": strings(b"a"), "weight": floats(1), "version": ints(4)}, "Third.version"),
    ],
)
def test_a_record_of_no_version_is_refused(features, cause):
    with pytest.raises(tr.DecodeError, match=cause):
        CODEC.unpack(payload_of(features))
    assert not batches_of(CODEC, [payload_of(features)])[0]


def test_a_payload_that_is_no_message_is_refused():
    with pytest.raises(tr.DecodeError, match="not a valid Example"):
        CODEC.unpack(b"\xff")


@pytest.mark.parametrize("tags", [(1, 2), ("a", "b"), (b"a", b"b"), (False, True)])
def test_a_literal_decides_before_any_validator_runs(tags):
    seen = []

    class Old(BaseModel):
        tag: Literal[tags[0]] = tags[0]
        x: int

    class New(BaseModel):
        x: int
        tag: Literal[tags[1]] = tags[1]

        @field_validator("x")
        def _watch(cls, x):
            seen.append(x)
            return x

    codec = tr.codec_for(New, upgrades=[upgrade(Old, New, lambda old: New(x=old.x * 10))])
    payloads = [packed(Old(x=1)), packed(New(x=2))]
    assert [codec.unpack(payload).x for payload in payloads] == [10, 2]
    assert batches_of(codec, payloads)[0][0]["x"].tolist() == [10, 2]
    assert 1 not in seen


@pytest.mark.parametrize(("field", "remedy"), [("x", "version"), ("version", "version_2")])
def test_versions_that_look_alike_are_refused_with_a_remedy_that_works(field, remedy):
    old = create_model("Old", **{field: (int, ...)})
    new = create_model("New", __base__=old, note=(str | None, None))
    with pytest.raises(tr.SchemaError, match=rf"New a field such as `{remedy}: Literal\[2\] = 2`"):
        tr.codec_for(new, upgrades=[upgrade(old, new)])
    new = create_model("New", __base__=new, **{remedy: (Literal[2], 2)})
    codec = tr.codec_for(new, upgrades=[upgrade(old, new, lambda _: new(**{field: 7}))])
    assert codec.unpack(packed(old(**{field: 1}))) == new(**{field: 7})


@pytest.mark.parametrize(
    ("upgrades", "cause"),
    [
        (to_third, "a list of functions"),
        ([to_second], "to_second returns Second, and the next version is Third"),
        ([to_third, to_second], "oldest first"),
        ([lambda old: old], "must name two models"),
        ([upgrade("Missing", Third)], "NameError"),
        ([upgrade(Third, Third)], "must name two models"),
        ([lambda old, other: old], "cannot be used"),
        ([3], "cannot be used"),
    ],
)
def test_functions_that_do_not_lead_to_the_model_are_refused(upgrades, cause):
    with pytest.raises(tr.SchemaError, match=cause):
        tr.codec_for(Third, upgrades=upgrades)


def test_other_classes_and_other_callables():
    class Old(TypedDict):
        a: int

    @dataclasses.dataclass
    class Middle:
        b: int

        @classmethod
        def of(cls, old: "Old") -> Self:
            return cls(old["a"])

    class New(BaseModel):
        c: int

    def scaled(old: Middle, factor: int) -> New:
        return New(c=old.b * factor)

    codec = tr.codec_for(New, upgrades=(Middle.of, functools.partial(scaled, factor=3)))
    assert codec.unpack(payload_of({"a": ints(2)})) == New(c=6)


def test_each_override_applies_to_the_versions_that_have_its_path():
    overrides = {float: tr.Float32, "title": tr.Key("t"), "name": tr.Key("n")}
    codec = tr.codec_for(Third, overrides=overrides, upgrades=[to_second, to_third])
    codec = pickle.loads(pickle.dumps(codec))
    for key in ("t", "n"):
        assert codec.unpack(payload_of({key: strings(b"a"), "weight": floats(500)})).weight == 0.5
    assert features_of(codec.pack(READ[2])).keys() == {"n", "weight", "version"}
    with pytest.raises(tr.SchemaError, match="'titel' matches no field"):
        tr.codec_for(Third, overrides={"titel": tr.Key("t")}, upgrades=[to_second, to_third])


def test_images_that_threads_decode_are_upgraded():
    pytest.importorskip("PIL")
    image = Annotated[tr.Array[np.uint8], tr.Shape(1, 1, 3), tr.Image("png")]
    old, new = model_of(image), create_model("New", x=(image, ...), v=(int, 2))
    codec = tr.codec_for(new, upgrades=[upgrade(old, new, lambda one: new(x=one.x + 1))])
    pixels = np.zeros((1, 1, 3), np.uint8)
    write("a", [packed(old(x=pixels)), packed(new(x=pixels))], bytes)
    assert [record.x.sum() for record in tr.Reader("a", codec, threads=2)] == [3, 0]
    assert [batch["x"].sum() for batch in tr.Reader("a", codec, threads=2).batches(1)] == [3, 0]


def test_an_alias_comes_after_the_versions_own_keys():
    renamed = Field(validation_alias=AliasChoices("name", "title", "label"))
    new = create_model("New", name=(str, renamed), weight=(float, ...))
    codec = tr.codec_for(new, upgrades=[upgrade(First, new, lambda _: new(name="up", weight=0))])
    keys = ("name", "title", "label")
    payloads = [payload_of({key: strings(b"a"), "weight": floats(1)}) for key in keys]
    assert [codec.unpack(payload).name for payload in payloads] == ["a", "up", "a"]
    assert batches_of(codec, payloads)[0][0]["name"].tolist() == ["a", "up", "a"]


def test_a_folder_gives_only_what_cannot_hide_the_version():
    for folder, features in (("weight=5", {"title": strings(b"a")}), ("version=3", {})):
        Path(folder).mkdir()
        write(f"{folder}/part-0", [payload_of(features)], bytes)
    assert list(tr.Reader("weight=5", CODEC)) == [Third(name="a", weight=0.005)]
    with pytest.raises(tr.SchemaError, match="a folder gives 'version'"):
        list(tr.Reader("version=3", CODEC))


def packed_densely(model, record):
    """As releases 1 and 2 did, which left nothing out of lists."""
    codec = model_codec(model)
    shred = record_shredder(Layout(codec.root, Problems(codec.name), is_sparse=False))
    return codec.wire.encode(shred(codec.binding.lower(record)))


@st.composite
def pairs_of_versions(draw):
    """The newer has each of the older's fields or not, and changes or adds a few."""
    before = draw(generated.fields(2, True))
    after = {name: one for name, one in before.items() if draw(st.integers(0, 3))}
    after |= draw(generated.fields(1, True, draw(st.sampled_from("fg")), 0 if after else 1, 2))
    for number, fields in enumerate((before, after)):
        if not draw(st.integers(0, 4)):
            fields["version"] = (Literal[draw(st.sampled_from([number, (0, 1)]))], number)
    kind = draw(st.sampled_from(generated.KINDS))
    pair = generated.class_of(kind, "Old", before), generated.class_of(kind, "New", after)
    assume(all(map(generated.is_storable, pair)))
    return pair


def test_each_record_is_read_by_the_version_that_wrote_it_or_the_pair_is_refused():
    accepted = []

    @settings(max_examples=70)
    @given(pairs_of_versions(), st.data())
    def check(pair, data):
        (old, new), given = pair, []
        step = upgrade(old, new, lambda record: given.append(record) or newer)
        try:
            codec = tr.codec_for(new, upgrades=[step])
        except tr.SchemaError as error:
            assert "could pass for" in str(error)
            return accepted.append(False)
        accepted.append(True)
        older, newer = data.draw(records(old)), data.draw(records(new))
        for pack in (lambda model, record: model_codec(model).pack(record), packed_densely):
            payloads = [pack(old, older), pack(new, newer)]
            assert_equal([*map(codec.unpack, payloads)], [newer, newer])
            assert not batches_of(codec, payloads)[1]
        assert_equal(given, [older] * 4)

    check()
    assert 0.2 < sum(accepted) / len(accepted) < 0.9
