"""A field whose own key is missing is looked for under its validation aliases."""

from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Literal

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, AliasPath, BaseModel, Field, create_model, field_validator

import typedrecord as tr
from tests import generated
from tests.cli.running import option_for, run, write
from tests.payloads import NO_KIND, features_of, ints, model_of, payload_of
from tests.records.columns import batches_of, contents
from typedrecord.testing import assert_equal, records


def renamed(annotation, default=..., *aliases, name="y", **options):
    alias = AliasChoices(name, *(aliases or ["x"]))
    field = Field(default, validation_alias=alias)
    return create_model("New", **options, **{name: (annotation, field)})


def read(model, *features, path="y"):
    """What records give, once batches have agreed."""
    payloads = [*map(payload_of, features)]
    values = [getattr(tr.codec_for(model).unpack(payload), path) for payload in payloads]
    [batch], errors = batches_of(model, payloads)
    assert (batch[path].tolist(), errors) == (values, [])
    return values


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("as_given", [lambda model: model, tr.schema_of], ids=["model", "schema"])
def test_the_own_key_comes_first_then_each_alias_then_the_default(as_given):
    model = as_given(renamed(int | None, 9, "a", "b"))
    a, b = {"a": ints(1)}, {"b": ints(2)}
    stored = {"y": ints(0)} | a | b, b | a, b, {}, {"y": NO_KIND} | a
    assert read(model, *stored) == [0, 1, 2, 9, None]


@settings(max_examples=40)
@given(generated.field_definitions(2, True), st.sampled_from(["top", "model", "list"]), st.data())
def test_any_renamed_field_reads_as_it_did(definition, place, data):
    old, new = model_of(*definition), renamed(*definition, __config__={"extra": "forbid"})
    if place != "top":  # The field around it is renamed too.
        old, new = (list[one] if place == "list" else one for one in (old, new))
        old, new = model_of(old), renamed(new)
    assume(generated.is_storable(old))
    record = data.draw(records(old))
    payload, codec = tr.codec_for(old).pack(record), tr.codec_for(new)
    found = codec.unpack(payload)
    if place == "top":
        assert_equal(found.y, record.x)
    else:
        before, after = ([one] if place == "model" else one for one in (record.x, found.y))
        assert_equal([item.y for item in after], [item.x for item in before])
    [batch], [expected] = (batches_of(new, [one])[0] for one in (payload, codec.pack(found)))
    assert_equal(contents(batch), contents(expected))
    problems = tr.schema_of(new).problems_reading(tr.schema_of(old))
    assert problems == tr.schema_of(old).problems_reading(tr.schema_of(old))


def test_a_lone_alias_a_path_and_a_marker():
    for field in (
        (int, Field(0, validation_alias="a/b")),
        (int, Field(0, validation_alias=AliasPath("a", "b"))),
        (Annotated[int, tr.Key("y", aliases=["a/b"])], 0),
    ):
        assert read(create_model("New", y=field), {"a/b": ints(4)}) == [4]
    assert read(renamed(Annotated[int, tr.Key("y", aliases=[])], 0), {"x": ints(4)}) == [0]


@pytest.mark.parametrize(
    ("old", "value", "path"),
    [
        (list[int], [5, 4], ["x", 1]),
        (list[int], [4], ["x", -1]),
        (Annotated[list[int], tr.Steps()], [4], ["x", 0]),
        (list[list[int]], [[4]], ["x", 0, 0]),
        (list[model_of(int)], [{"x": 4}], ["x", 0, "x"]),
    ],
)
def test_a_default_does_not_hide_the_list_that_an_alias_indexes(old, value, path):
    old = model_of(old)
    new = create_model("New", y=(int, Field(9, validation_alias=AliasPath(*path))))
    payload = tr.codec_for(old).pack(old(x=value))
    with pytest.raises(tr.DecodeError, match="give codec_for an upgrade"):
        tr.codec_for(new).unpack(payload)
    assert not batches_of(new, [payload])[0]
    assert tr.schema_of(new).problems_reading(tr.schema_of(old))
    assert read(new, {}) == [9]

    def to_new(record: old) -> new:
        return new(**record.model_dump())

    assert tr.codec_for(new, upgrades=[to_new]).unpack(payload).y == 4


def test_an_alias_may_index_a_tuple_whose_items_have_keys():
    old = model_of(tuple[str, int])
    new = create_model("New", y=(int, Field(9, validation_alias=AliasPath("x", 1))))
    assert tr.codec_for(new).unpack(tr.codec_for(old).pack(old(x=("a", 4)))).y == 4


def test_a_model_is_taken_whole_from_one_key():
    inner = create_model("Inner", a=(int, 0), b=(int, 0))
    payload = payload_of({"y/a": ints(1), "x/a": ints(2), "x/b": ints(3)})
    assert tr.codec_for(renamed(inner)).unpack(payload).y == inner(a=1)


@pytest.mark.parametrize("extra", ["ignore", "forbid"])
@pytest.mark.parametrize("checked", ["x", "y"])
def test_an_alias_that_is_another_fields_key_is_not_followed(extra, checked):
    class New(BaseModel, extra=extra):
        y: int = Field(9, validation_alias=AliasChoices("y", "x"))
        x: int

        @field_validator(checked)
        def _as_it_is(cls, value):
            return value

    assert read(New, {"x": ints(1)}, {"x": ints(1), "y": ints(2)}) == [9, 2]
    keyed = create_model("New", __base__=renamed(int, 9), z=(Annotated[int, tr.Key("x")], ...))
    assert read(keyed, {"x": ints(1)}) == [9]


def test_a_unions_tag_may_be_renamed():
    def pet(**tag):
        cat, dog = (
            create_model(n, **{k: (Literal[n], v) for k, v in tag.items()}, age=(int, ...))
            for n in ("Cat", "Dog")
        )
        return model_of(cat | dog)

    old, new = pet(type=...), pet(kind=Field(validation_alias="type"))
    payload = tr.codec_for(old).pack(old(x={"type": "Dog", "age": 1}))
    assert tr.codec_for(new).unpack(payload).x.kind == "Dog"
    assert tr.schema_of(new).problems_reading(tr.schema_of(old)) == []


def test_a_default_does_not_hide_values_in_another_layout_under_an_alias():
    old = model_of(list[list[int]])
    with pytest.raises(tr.DecodeError, match="'x/ragged_flat_values' is there"):
        tr.codec_for(renamed(list[int], [])).unpack(tr.codec_for(old).pack(old(x=[[1]])))
    assert tr.schema_of(renamed(list[int], [])).problems_reading(tr.schema_of(old))


def test_the_manifests_schema_is_compared_under_the_alias():
    with tr.ShardedWriter("a/a", old := model_of(date)) as writer:
        writer.write(old(x=date(2024, 5, 1)))
    assert [record.y for record in tr.Reader("a", renamed(date | None, None))] == [date(2024, 5, 1)]
    with pytest.raises(tr.SchemaError, match="another meaning"):
        list(tr.Reader("a", renamed(datetime | None, None)))


def test_a_saved_schema_and_its_source_keep_the_aliases():
    schema, module = tr.schema_of(renamed(int, 0)), {}
    assert tr.Schema.from_json(schema.to_json()) == schema
    exec(schema.to_source(), module)
    assert read(module["New"], {"x": ints(4)}) == [4]


def test_convert_gives_a_field_its_own_key():
    write("a", [payload_of({"x": ints(1), "unread": ints(2)})], bytes)
    run(f"convert {option_for(renamed(int, 0))} a new/a.tfrecord")
    [payload] = tr.Reader("new", bytes)
    assert features_of(payload) == {"y": ints(1), "unread": ints(2)}


@pytest.mark.parametrize("folder", ["x=5", "y=5"])
def test_a_folder_comes_after_the_aliases(folder):
    Path(folder).mkdir()
    write(f"{folder}/part-0", map(payload_of, [{"x": ints(1)}, {"y": ints(2)}, {}]), bytes)
    assert [record.y for record in tr.Reader(folder, renamed(int, 0))] == [1, 2, 5]


def test_aliases_that_spell_too_many_keys_are_refused(monkeypatch):
    monkeypatch.setattr("typedrecord._schema.aliases._MAX_KEYS", 100)
    model = int
    for _ in range(8):
        model = renamed(model)
    with pytest.raises(tr.SchemaError, match=r"Key\('y', aliases=\[\]\)"):
        tr.codec_for(model)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(("annotation", "default"), [(int, 9), (int | None, None)])
def test_tensorflow_never_gives_the_default_in_an_aliases_place(tf, annotation, default, check):
    from typedrecord.tensorflow import feature_spec, parser

    model, old = renamed(annotation, default), payload_of({"x": ints(1)})
    parse = parser(model, check=check)
    fine = [payload_of({"x": ints(1), "y": ints(2)}), payload_of({})]
    assert parse(fine)["y"].numpy().tolist() == [2, default or 0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="under an alias"):
        parse([*fine, old])
    if default is None:
        assert tf.io.parse_example([old], feature_spec(model))["x"].to_list() == [[1]]
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match="required"):
            tf.io.parse_example([old], feature_spec(model))
