"""What a class excludes or masks is stored only under Keep, and is never shown."""

import dataclasses
import json
import pickle
import re
import threading
import traceback
from collections import defaultdict, deque
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import numpy as np
import pytest
from pydantic import (
    VERSION,
    AfterValidator,
    AnyUrl,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
    create_model,
    field_serializer,
    model_serializer,
    model_validator,
)
from typing_extensions import TypedDict

import typedrecord as tr
from tests.cli.running import option_for, run
from tests.payloads import model_of
from typedrecord._records.resolve import model_codec
from typedrecord.tensorboard import EventWriter
from typedrecord.testing import assert_roundtrip, check_roundtrip

TABLES = ["csv", "jsonl", *["parquet"] * bool(find_spec("pyarrow"))]
SECRET = "planted-secret"
Stars = PlainSerializer(lambda value: "***")


class Login(BaseModel):
    name: str = "me"
    password: str = Field("", exclude=True)


class Endpoint(BaseModel):
    name: str = "me"
    password: str = ""

    @field_serializer("password", when_used="json")
    def _masked(self, password):
        return password and "***"


class Redacting(BaseModel):
    name: str = "me"
    password: str = ""

    @model_serializer(mode="wrap")
    def _without_password(self, serialize):
        return {"name": serialize(self)["name"]}


@dataclasses.dataclass
class Account:
    name: str = "me"
    password: Annotated[str, Field(exclude=True)] = ""


class Named(BaseModel):
    kind: Literal["named"] = "named"
    password: str = ""


class Anonymous(Login):
    kind: Literal["anonymous"] = "anonymous"


HIDERS = [Login, Endpoint, Redacting, Account]
# How a model can hold one of them, and the value that it then has.
PLACES = {
    "nested": (lambda cls: cls, lambda one: one),
    "optional": (lambda cls: cls | None, lambda one: one),
    "list": (lambda cls: list[cls], lambda one: [one, one]),
    "lists": (lambda cls: list[list[cls | None]], lambda one: [[None, one], []]),
    "dict": (lambda cls: dict[str, cls], lambda one: {"a": one}),
    "steps": (lambda cls: Annotated[list[cls], tr.Steps()], lambda one: [one, one]),
    "JSON": (lambda cls: Annotated[list[cls], tr.AsJson()], lambda one: [one]),
    "untagged": (lambda cls: cls | int, lambda one: one),
}
each_hider = pytest.mark.parametrize("cls", HIDERS)
each_place = pytest.mark.parametrize(("annotation", "held"), PLACES.values(), ids=PLACES)


def all_that_is_shown(error):
    parts = ["".join(traceback.format_exception(error)), repr(error.errors())]
    while error is not None:
        parts += [repr(error), repr(vars(error))]
        error = error.__cause__ or error.__context__
    return "\n".join(parts)


def refusal(action, kind=tr.EncodeError):
    with pytest.raises(kind) as caught:
        action()
    assert SECRET not in all_that_is_shown(caught.value)
    return caught.value


def remedy_of(error, model):
    """The codec that the message offers, as if it were pasted."""
    (source,) = re.findall(r"tr\.codec_for\(.*\)", str(error))
    return eval(source, {"tr": tr, model.__name__: model})


def again(codec, record):
    codec = tr.codec_for(codec)
    return codec.unpack(codec.pack(record))


def written(path, codec, *records):
    with tr.Writer(path, codec, fsync=False) as writer:
        writer.write_many(records)
    return path


@each_hider
@each_place
def test_a_hidden_value_is_refused_and_the_remedy_keeps_it(cls, annotation, held):
    model = model_of(annotation(cls))
    record = model(x=held(cls(password=SECRET)))
    error = refusal(lambda: again(model, record))
    assert error.errors()[0]["type"] == "hidden_value"
    assert again(remedy_of(error, model), record) == record
    assert again(model, model(x=held(cls()))) == model(x=held(cls()))


@each_hider
@each_place
def test_skip_neither_writes_nor_reads(cls, annotation, held):
    model = model_of(annotation(cls))
    record, blank = model(x=held(cls(password=SECRET))), model(x=held(cls()))
    skipping, keeping = (
        tr.codec_for(model, overrides={"x.password": marker}) for marker in (tr.Skip(), tr.Keep())
    )
    assert SECRET.encode() not in skipping.pack(record)
    assert again(skipping, record) == skipping.unpack(keeping.pack(record)) == blank


@each_place
@pytest.mark.parametrize(("marker", "expected"), [(tr.Skip(), ""), (tr.Keep(), SECRET)])
def test_the_markers_work_in_the_class_too(annotation, held, marker, expected):
    class Marked(BaseModel):
        name: str = "me"
        password: Annotated[str, marker] = Field("", exclude=True)

    model = model_of(annotation(Marked))
    assert again(model, model(x=held(Marked(password=SECRET)))).x == held(Marked(password=expected))


@each_hider
@each_place
def test_write_batch_does_as_write_does(tmp_path, cls, annotation, held):
    model = model_of(annotation(cls))
    keeping = tr.codec_for(model, overrides={"x.password": tr.Keep()})
    skipping = tr.codec_for(model, overrides={"x.password": tr.Skip()})
    blank, secret = model(x=held(cls())), model(x=held(cls(password=SECRET)))
    (batch,) = tr.Reader(written(tmp_path / "kept", keeping, blank, secret), keeping).batches(2)
    with tr.Writer(tmp_path / "a", model) as writer:
        error = refusal(lambda: writer.write_batch(batch))
        assert error.record == 1
        assert "Keep" in str(error)
        writer.write_batch(batch.take([0]))
    assert list(tr.Reader(tmp_path / "a", bytes)) == [tr.codec_for(model).pack(blank)]
    (own,) = tr.Reader(tmp_path / "a", model).batches(2)
    with tr.Writer(tmp_path / "b", skipping) as writer:
        writer.write_batch(batch)
        writer.write_batch(own)
    assert list(tr.Reader(tmp_path / "b", bytes)) == [skipping.pack(blank)] * 3


def test_write_batch_shows_no_extra_field_of_an_excluded_model(tmp_path):
    inner = create_model("Open", __config__={"extra": "allow"}, a=(int, 0))
    model = model_of(inner | None, Field(None, exclude=True), i=(int, 0))
    with tr.Writer(tmp_path / "a", model) as writer, pytest.raises(tr.EncodeError) as caught:
        writer.write_batch({"x": [{"a": 1, "_extra": SECRET}]})
    assert SECRET not in f"{caught.value} {caught.value.errors()}"


def test_write_batch_needs_no_column_for_an_excluded_field(tmp_path):
    with tr.Writer(tmp_path / "a", Login) as writer:
        writer.write_batch({"name": ["a"]})
    assert list(tr.Reader(tmp_path / "a", dict)) == [{"name": [b"a"]}]


@pytest.mark.parametrize("place", ["nested", "optional", "list", "lists", "dict", "steps"])
def test_what_an_earlier_release_stored_in_an_excluded_field_is_read(place):
    annotation, held = PLACES[place]
    before, model = model_of(annotation(Endpoint)), model_of(annotation(Login))
    stored = tr.codec_for(before, overrides={"x": tr.Keep()}).pack(
        before(x=held(Endpoint(password=SECRET)))
    )
    assert tr.codec_for(model).unpack(stored).x == held(Login(password=SECRET))
    assert b"password" not in tr.codec_for(model).pack(model(x=held(Login())))


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("place", [None, "nested", "list", "dict"])
def test_an_exported_table_leaves_out_an_excluded_field_that_has_no_default(
    tmp_path, monkeypatch, kind, place
):
    monkeypatch.chdir(tmp_path)
    model = create_model("Required", name=(str, ...), password=(str, Field(exclude=True)))
    record, path = model(name="shown", password=SECRET), "password"
    if place:
        annotation, held = PLACES[place]
        model, path = model_of(annotation(model)), "x.password"
        record = model(x=held(record))
    written("a.tfrecord", tr.codec_for(model, overrides={path: tr.Keep()}), record)
    run(f"convert a.tfrecord out.{kind} {option_for(model)}")
    assert b"shown" in (table := Path(f"out.{kind}").read_bytes())
    assert SECRET.encode() not in table


def test_batches_hold_what_records_do(tmp_path):
    path = written(tmp_path / "a", dict, {"name": "a", "password": SECRET}, {"name": "b"})
    (batch,) = tr.Reader(path, Login).batches(2)
    assert batch["password"].tolist() == [SECRET, ""]


@pytest.mark.parametrize("annotation", [list[Named | Anonymous], tuple[Named | Anonymous, ...]])
@pytest.mark.parametrize("steps", [(), (tr.Steps(),)])
def test_one_member_can_exclude_a_field_that_another_stores(annotation, steps):
    model = model_of(Annotated[annotation, *steps, "a union"])
    record = model(x=[Anonymous(), Named(password="open"), Anonymous()])
    assert again(model, record) == record
    refusal(lambda: again(model, model(x=[Anonymous(password=SECRET)])))


def test_a_models_own_serializer_cannot_put_a_skipped_value_into_json():
    class Spilling(BaseModel):
        password: Annotated[str, tr.Skip()] = ""

        @model_serializer
        def _everything(self):
            return {"note": self.password}

    model = model_of(Annotated[Spilling, tr.AsJson()])
    assert SECRET.encode() not in tr.codec_for(model).pack(model(x=Spilling(password=SECRET)))


@pytest.mark.parametrize("hider", [tr.Skip(), Field(exclude=True)])
def test_a_named_tuple_in_json_cannot_hide_an_item(hider):
    class Items(NamedTuple):
        password: Annotated[str, hider] = ""

    model = model_of(Items | int)
    with pytest.raises(tr.SchemaError, match="dataclass"):
        tr.codec_for(model)
    keeping = tr.codec_for(model, overrides={"x.password": tr.Keep()})
    assert again(keeping, model(x=Items(SECRET))).x == Items(SECRET)
    mended = dataclasses.make_dataclass("Items", [("password", Annotated[str, hider], "")])
    model = model_of(mended | int)
    assert again(model, model(x=mended())).x == mended()


class Tree(Login):
    children: list["Tree"] = []


def test_an_override_covers_a_whole_tree():
    tree = Tree(password=SECRET, children=[Tree(children=[Tree(password=SECRET)])])
    assert again(tr.codec_for(Tree, overrides={"password": tr.Keep()}), tree) == tree
    skipping = tr.codec_for(Tree, overrides={"password": tr.Skip()})
    assert again(skipping, tree) == Tree(children=[Tree(children=[Tree()])])


class Keyed(TypedDict):
    name: str
    password: NotRequired[Annotated[str, Field(exclude=True)]]


class Pair(NamedTuple):
    name: str
    password: Annotated[str, Stars]


# Only what pydantic's own JSON masks is hidden, and before 2.14 that is no item of a NamedTuple.
PAIR_IS_MASKED = not VERSION.startswith("2.13")


class Masked(RootModel[Annotated[str, Stars]]):
    pass


with pytest.warns(DeprecationWarning, match="json_encoders"):

    class Encoded(BaseModel):
        model_config = ConfigDict(json_encoders={bytes: lambda value: "***"})
        key: bytes


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Annotated[str, Stars], SECRET),
        (Annotated[bytes, Stars], SECRET.encode()),
        (Annotated[int, PlainSerializer(lambda pin: 0)], 1234),
        (Annotated[AnyUrl, Stars], f"https://me:{SECRET}@host.invalid"),
        (list[Annotated[str, Stars]], [SECRET]),
        (Annotated[dict[str, Any], PlainSerializer(dict.fromkeys)], {"key": SECRET}),
        (Annotated[str, Field(exclude=True)], SECRET),
        (Keyed, {"name": "me", "password": SECRET}),
        *[(Pair, Pair("me", SECRET))] * PAIR_IS_MASKED,
        (Masked, Masked(SECRET)),
        (Encoded, Encoded(key=SECRET.encode())),
        (
            Annotated[Login, tr.Via(Login, pack=Login.model_copy, unpack=Login.model_copy)],
            Login(password=SECRET),
        ),
    ],
)
def test_every_way_of_hiding_is_seen(annotation, value):
    model = model_of(annotation)
    record = model(x=value)
    assert again(remedy_of(refusal(lambda: again(model, record)), model), record) == record


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Annotated[int, PlainSerializer(str)], 12),
        (Annotated[float, PlainSerializer(round)], 0.5),
        (Annotated[set[str], PlainSerializer(sorted)], {"a", "b"}),
        (Annotated[str, AfterValidator(str.lower), PlainSerializer(str.upper)], "a"),
        (Annotated[datetime, PlainSerializer(lambda when: when.year)], datetime.now(UTC)),
    ],
)
def test_a_serializer_that_hides_nothing_changes_nothing(annotation, value):
    model = model_of(annotation)
    assert again(model, model(x=value)).x == value


class Forgetful(BaseModel, extra="allow"):
    name: str = "me"

    @model_serializer
    def _name_alone(self):
        return {"name": self.name}


class Starred(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, Annotated[str, Stars]]
    name: str = "me"


@dataclasses.dataclass
class Unconverted:
    password: Annotated[str, Stars] = "***"
    key: Annotated[bytes, Stars] = b"***"
    pin: Annotated[int, PlainSerializer(lambda pin: 0)] = 0


@pytest.mark.parametrize("nested", [False, True], ids=["top", "steps"])
@pytest.mark.parametrize(
    "record",
    [
        Forgetful(password=SECRET),
        Starred(password=SECRET),
        *[Pair("me", SECRET)] * PAIR_IS_MASKED,
        Unconverted(np.str_(SECRET)),
        Unconverted(key=bytearray(SECRET.encode())),
        Unconverted(pin=np.int64(1234)),
    ],
    ids=lambda record: type(record).__name__,
)
def test_extras_named_tuples_and_lookalikes_of_texts_are_hidden_too(record, nested):
    if nested:
        record = model_of(Annotated[list[type(record)], tr.Steps()])(x=[record])
    model = type(record)
    assert again(remedy_of(refusal(lambda: again(model, record)), model), record) == record


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Forgetful, Forgetful(name="shown", password=SECRET)),
        (Starred, Starred(name="shown", password=SECRET)),
        (dict[str, Keyed], {"a": {"name": "shown", "password": SECRET}}),
        (
            TypedDict("Masking", {"name": str, "password": Annotated[str, Stars]}),
            {"name": "shown", "password": SECRET},
        ),
        *[(Pair, Pair("shown", SECRET))] * PAIR_IS_MASKED,
    ],
)
def test_tensorboard_leaves_out_hidden_extras_keys_and_items(tmp_path, annotation, value):
    with EventWriter(tmp_path) as log:
        log.write_record(model_of(annotation)(x=value), step=0)
    (logged,) = (path.read_bytes() for path in tmp_path.iterdir())
    assert b"shown" in logged
    assert SECRET.encode() not in logged


def test_an_excluded_field_that_the_model_derives_need_not_be_stored():
    class Derived(BaseModel):
        name: str
        upper: str = Field(None, exclude=True)

        @model_validator(mode="after")
        def _derive(self):
            self.upper = self.name.upper()
            return self

    assert again(Derived, Derived(name="a")).upper == "A"


def test_a_field_that_is_not_stored_can_be_of_any_type():
    class Client(BaseModel, arbitrary_types_allowed=True):
        name: str
        retry: Callable[[], None] | None = Field(None, exclude=True)
        token: SecretStr | None = Field(None, exclude=True)
        lock: Annotated[object, tr.Skip()] = Field(default_factory=threading.Lock)

    assert again(Client, Client(name="a")).name == "a"
    refusal(lambda: again(Client, Client(name="a", token=SECRET)))


def test_a_model_that_forbids_other_keys_passes_over_a_skipped_one(tmp_path):
    class Closed(BaseModel, extra="forbid"):
        name: str
        password: Annotated[str, tr.Skip()] = ""

    path = written(tmp_path / "a", dict, {"name": "a", "password": SECRET})
    assert list(tr.Reader(path, Closed)) == [Closed(name="a")]
    assert [*next(iter(tr.Reader(path, Closed).batches(2)))] == ["name"]


def test_check_roundtrip_passes_over_a_skipped_field():
    codec = tr.codec_for(Login, overrides={"password": tr.Skip()})
    assert_roundtrip(Login(password=SECRET), codec)
    check_roundtrip(codec)


def test_an_excluded_field_is_left_out_of_a_model_that_has_a_default():
    written = model_codec(model_of(Login, Login())).as_written()
    assert [column.path for column in written.layout.columns] == ["x.name"]


@pytest.mark.slow
def test_tensorflow_and_tfds_leave_an_excluded_field_out(tmp_path):
    pytest.importorskip("tensorflow")
    from typedrecord import tfds
    from typedrecord.tensorflow import parser

    assert [*parser(Login)(tr.codec_for(Login).pack(Login()))] == ["name"]
    with tfds.SplitWriter(tmp_path / "p/1.0.0", "train", Login, name="p") as writer:
        writer.write(Login())
    assert [column.key for column in tfds.schema(tmp_path / "p/1.0.0").columns] == ["name"]


@pytest.mark.parametrize("steps", [(), (tr.Steps(),)])
def test_a_list_of_models_that_store_nothing_can_only_be_empty(steps):
    only = model_of(Annotated[str, Field(exclude=True)], "")
    model = model_of(Annotated[list[only], *steps, "a list"])
    assert again(model, model(x=[])).x == []
    record = model(x=[only()])
    assert again(remedy_of(refusal(lambda: again(model, record)), model), record) == record


@pytest.mark.parametrize("annotation", [Any, int])
def test_a_model_where_none_is_expected_shows_nothing(annotation):
    model = model_of(annotation)
    refusal(lambda: again(model, model.model_construct(x=[Login(password=SECRET)])))


def test_skip_needs_a_default():
    with pytest.raises(tr.SchemaError, match="default"):
        tr.codec_for(model_of(Annotated[int, tr.Skip()]))


class Defaults(BaseModel):
    name: str
    token: str = Field(SECRET, exclude=True)
    url: Annotated[str, Stars] = SECRET
    login: Login = Login(password=SECRET)


def test_a_schema_marks_an_excluded_field_and_holds_no_hidden_default(tmp_path):
    schema = tr.schema_of(Defaults)
    assert SECRET not in schema.to_json() + str(schema) + schema.to_source()
    token = json.loads(schema.to_json())["record"]["fields"][1]
    assert token == {"name": "token", "key": "token", "value": {"type": "str"}, "excluded": True}
    assert tr.Schema.from_json(schema.to_json()) == schema


@pytest.mark.parametrize("cls", [Login, Endpoint])
def test_a_schema_holds_no_hidden_default_of_a_model_that_is_false(cls):
    class Empty(cls):
        def __bool__(self):
            return False

    schema = tr.schema_of(model_of(Empty, Empty(password=SECRET)))
    assert SECRET not in schema.to_json() + str(schema) + schema.to_source()


def test_a_set_with_an_excluded_field_reads_by_its_manifest(tmp_path):
    with tr.ShardedWriter(tmp_path / "t", Login) as writer:
        writer.write(Login(name="a"))
    assert [dict(record) for record in tr.Reader(tmp_path, tr.infer(tmp_path))] == [{"name": "a"}]
    assert list(tr.Reader(tmp_path, Endpoint)) == [Endpoint(name="a")]


def quoting(value):
    raise ValueError(f"{value!r} is no good")


def breaking(value):
    raise KeyError(value)


# Each fails to read the secret in another way.
REFUSING = [
    Annotated[str, Field(max_length=3)],
    Annotated[str, AfterValidator(quoting)],
    Annotated[str, AfterValidator(breaking)],
    Annotated[list[int], tr.AsJson()],
    Literal["a"],
    AnyUrl,
    int,
]


def hiding_input(annotation):
    return create_model("Hiding", x=(annotation, ...), __config__={"hide_input_in_errors": True})


@pytest.mark.parametrize("annotation", REFUSING)
def test_hide_input_in_errors_holds_for_readers_and_writers(tmp_path, caplog, annotation):
    model, path = hiding_input(annotation), written(tmp_path / "a", dict, {"x": SECRET})
    error = refusal(lambda: list(tr.Reader(path, model)), tr.DecodeError)
    assert [error.payload] == list(tr.Reader(path, bytes))
    assert SECRET not in all_that_is_shown(pickle.loads(pickle.dumps(error)))
    refusal(lambda: list(tr.Reader(path, model).batches(2)), tr.DecodeError)
    refusal(lambda: tr.codec_for(model).unpack(SECRET.encode()), tr.DecodeError)
    assert list(tr.Reader(path, model, on_invalid="skip")) == []
    assert "skipped" in caplog.text
    assert SECRET not in caplog.text
    with tr.Writer(tmp_path / "b", model) as writer:
        refusal(lambda: writer.write(model.model_construct(x=SECRET)))
        refusal(lambda: writer.write_batch({"x": [SECRET]}))
        refusal(lambda: writer.write_batch({"x": SECRET}))


def test_a_schema_hides_input_as_its_model_does(tmp_path):
    schema = tr.Schema.from_json(tr.schema_of(hiding_input(REFUSING[0])).to_json())
    path = written(tmp_path / "a", dict, {"x": SECRET})
    refusal(lambda: list(tr.Reader(path, schema).batches(2)), tr.DecodeError)
    assert "ConfigDict(hide_input_in_errors=True)" in schema.to_source()


@pytest.mark.parametrize("text", ['{"other": "%s"}', '{"x": 1, "other": "%s"}'])
def test_a_missing_or_forbidden_key_in_json_shows_no_value(text):
    inner = model_of(int, __config__={"extra": "forbid"})
    codec = tr.codec_for(hiding_input(Annotated[inner, tr.AsJson()]))
    refusal(lambda: codec.unpack(tr.codec_for(dict).pack({"x": text % SECRET})), tr.DecodeError)


def test_an_error_shows_the_values_that_are_not_hidden():
    model = model_of(hiding_input(int), y=(Annotated[int, Field(le=5)], ...))
    payload = tr.codec_for(dict).pack({"x/x": SECRET, "y": 11})
    error = refusal(lambda: tr.codec_for(model).unpack(payload), tr.DecodeError)
    assert [fault["input"] for fault in error.errors()] == [None, 11]


@pytest.mark.parametrize("annotation", REFUSING)
def test_hide_input_in_errors_holds_for_the_command(tmp_path, monkeypatch, annotation):
    monkeypatch.chdir(tmp_path)
    model = option_for(hiding_input(annotation))
    written("a.tfrecord", dict, {"x": SECRET})
    Path("a.csv").write_text(f"x\n{SECRET}\n{SECRET},1\n")
    Path("a.jsonl").write_text(json.dumps({"x": SECRET}) + f"\n{SECRET}")
    for name in ("a.tfrecord", "a.csv", "a.jsonl"):
        for command in (f"verify {name}", f"verify {name} --json", f"convert {name} b.tfrecord"):
            outcome = run(f"{command} {model}", status=1)
            assert SECRET not in outcome.out + outcome.err


@pytest.mark.parametrize("marker", [None, tr.Skip(), tr.Keep()], ids=["unmarked", "Skip", "Keep"])
@pytest.mark.parametrize("hider", [Field(exclude=True), Stars], ids=["excluded", "masked"])
def test_a_planted_secret_is_nowhere_unless_it_is_kept(
    tmp_path, monkeypatch, caplog, marker, hider
):
    monkeypatch.chdir(tmp_path)

    class Planted(BaseModel):
        n: int = Field(le=5)
        password: Annotated[str, hider, marker] = SECRET

        @model_validator(mode="after")
        def _not_four(self):
            assert self.n != 4
            return self

    model, errors = option_for(Planted), []
    with tr.ShardedWriter("set/t", Planted) as writer, EventWriter("log") as log:
        log.write_record(Planted(n=1), step=0)
        for n, password in [(1, SECRET), (2, f"{SECRET}!"), (4, SECRET), (9, SECRET)]:
            for write in (
                lambda row: writer.write(Planted.model_construct(**row)),
                lambda row: writer.write_batch({name: [value] for name, value in row.items()}),
            ):
                try:
                    write({"n": n, "password": password})
                except tr.EncodeError as error:
                    errors.append(error)
    written("set/bad.tfrecord", dict, {"n": 4}, {"n": 9}, {})
    assert len(list(tr.Reader("set/bad.tfrecord", Planted, on_invalid=errors.append))) == 0
    commands = [f"schema {model}", f"verify set/bad.tfrecord --json {model}", "info set/t --json"]
    commands += [f"{name} set/t {model}" for name in ("head", "cat")]
    commands += [f"convert set/t out.{kind} {model}" for kind in TABLES]
    printed = repr([run(command, status=None) for command in commands])
    shown = printed + caplog.text + "".join(map(all_that_is_shown, errors))
    files = {path for path in Path().rglob("*") if path.is_file()}
    holders = {path.parts[0] for path in files if SECRET.encode() in path.read_bytes()}
    assert len(errors) >= 7
    assert (SECRET in shown) == (marker == tr.Keep())
    everywhere = {"set", "log", *(f"out.{kind}" for kind in TABLES)}
    assert holders == (everywhere if marker == tr.Keep() else set())


def test_a_deque_does_not_lose_its_maxlen():
    model = model_of(deque[int])
    error = refusal(lambda: again(model, model(x=deque([1], maxlen=3))))
    assert "AfterValidator(lambda items: deque(items, maxlen=3))" in str(error)
    mended = model_of(Annotated[deque[int], AfterValidator(lambda items: deque(items, maxlen=3))])
    assert again(mended, mended(x=[1])).x.maxlen == 3


def test_a_defaultdict_does_not_lose_its_factory():
    model = model_of(defaultdict[str, int])
    assert again(model, model(x=defaultdict(lambda: 0))).x["a"] == 0
    error = refusal(lambda: again(model, model(x=defaultdict(lambda: 5))))
    assert "Field(default_factory=" in str(error)
    mended = model_of(defaultdict[str, Annotated[int, Field(default_factory=lambda: 5)]])
    assert again(mended, mended(x=defaultdict(lambda: 5))).x["a"] == 5
