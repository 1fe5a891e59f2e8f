"""A default must not hide values that the record holds in another layout."""

import functools
import operator
import pickle
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, create_model

import typedrecord as tr
from tests.cli.running import option_for, run
from tests.payloads import model_of
from tests.sets.test_schemas import WAYS
from typedrecord._wire.protos.event_pb2 import Event

Stepped = Annotated[list[int], tr.Steps()]
each_way = pytest.mark.parametrize("count", WAYS.values(), ids=WAYS)


class Label(BaseModel):
    n: int = 0


class Counts(BaseModel):
    x: list[int] = []


class Dotted(BaseModel):
    n: Annotated[int, tr.Key("x.n")]


# What is written, what would take its default, and the field that is blamed.
CASES = {
    "steps": (model_of(Stepped)(x=[1]), model_of(list[int], []), "x"),
    "nested steps": (model_of(Stepped)(x=[1]), model_of(list[list[int]] | None), "x"),
    "context": (model_of(list[int])(x=[1]), model_of(Stepped, []), "x"),
    "plain": (model_of(list[int])(x=[1]), model_of(list[Label], []), "x"),
    "plain for a model": (model_of(int)(x=1), model_of(Label | None), "x"),
    "ragged": (model_of(list[list[int]])(x=[[1]]), model_of(list[int], []), "x"),
    "empty rows": (model_of(list[list[int]])(x=[[]]), model_of(list[int], []), "x"),
    "dots": (Dotted(n=1), model_of(Label | None), "x"),
}
Cat = create_model("Cat", kind=(Literal["cat"], "cat"), size=(int, 0))
Dog = create_model("Dog", kind=(Literal["dog"], "dog"))
Eel = create_model("Eel", kind=(Literal["eel"], "eel"), size=(str, ""))


def written(path, *records):
    with tr.Writer(path, bytes, fsync=False) as writer:
        for record in records:
            writer.write(tr.codec_for(type(record)).pack(record))
    return path


@each_way
@pytest.mark.parametrize(("record", "model", "field"), CASES.values(), ids=CASES)
def test_values_that_a_default_would_hide_are_refused(tmp_path, count, record, model, field):
    path = written(tmp_path / "a", *[model_of(int | None)(x=None)] * 5, record)
    with pytest.raises(tr.DecodeError, match="check_schema=False") as caught:
        count(path, model)
    assert (caught.value.record, caught.value.field) == (5, field)
    assert caught.value.errors()[0]["type"] == "unread_feature"
    assert count(path, model, check_schema=False) == 6


@pytest.mark.parametrize("in_list", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "key"),
    [((Dog,), (Dog, Eel), "size"), ((Dog, Eel), (Dog,), "cat/size")],
)
def test_a_key_that_another_member_has_moved_is_refused(before, after, key, in_list):
    def model_with(cat, others):
        pet = functools.reduce(operator.or_, others, cat)
        return model_of(list[pet] if in_list else pet)

    old, pet = model_with(Cat, before), {"kind": "cat", "size": 3}
    payload = tr.codec_for(old).pack(old(x=[pet] if in_list else pet))
    with pytest.raises(tr.DecodeError, match=rf"Key\('{key}'\)"):
        tr.codec_for(model_with(Cat, after)).unpack(payload)
    mended = create_model("Cat", __base__=Cat, size=(Annotated[int, tr.Key(key)], 0))
    read = tr.codec_for(model_with(mended, after)).unpack(payload).model_dump()
    assert read == {"x": [pet] if in_list else pet}


def test_a_key_that_a_members_new_tag_has_moved_is_refused():
    renamed = create_model("Cat", __base__=Cat, kind=(Literal["cat", "bobcat"], "cat"))
    payload = tr.codec_for(old := model_of(Cat | Eel)).pack(old(x=Cat(size=3)))
    with pytest.raises(tr.DecodeError, match=r"Key\('cat/size'\)"):
        tr.codec_for(model_of(renamed | Eel)).unpack(payload)


def test_values_in_another_layout_under_an_alias_get_that_layouts_remedy():
    payload = tr.codec_for(old := model_of(list[int])).pack(old(x=[1]))
    new = model_of(Annotated[list[Label], tr.Key("labels", aliases=["x"])], [])
    with pytest.raises(tr.DecodeError, match="declare no model"):
        tr.codec_for(new).unpack(payload)


@each_way
@pytest.mark.parametrize(
    ("annotation", "value"),
    [(list[list[int] | None], [[1, 2], []]), (list[list[list[int]]], [[[1, 2], []]])],
)
def test_values_are_not_cut_by_the_lengths_of_an_outer_level(tmp_path, count, annotation, value):
    path = written(tmp_path / "a", model_of(annotation)(x=value))
    with pytest.raises(tr.DecodeError, match="declare one more list"):
        count(path, model_of(list[list[int]]))


@each_way
def test_a_field_that_finds_its_own_key_passes_over_the_others(tmp_path, count):
    both = model_of(int, y=(Annotated[Stepped, tr.Key("x")], ...))
    assert count(written(tmp_path / "a", both(x=1, y=[2])), model_of(int, 0)) == 1


@each_way
def test_a_feature_without_values_hides_nothing(tmp_path, count):
    path = written(tmp_path / "a", model_of(list[int])(x=[]), model_of(Stepped)(x=[]))
    assert count(path, model_of(list[Label], [])) == 2


def test_a_reader_keeps_its_choice_when_it_is_pickled(tmp_path):
    reader = tr.Reader(
        written(tmp_path / "a", model_of(Stepped)(x=[1])), Counts, check_schema=False
    )
    assert list(pickle.loads(pickle.dumps(reader))) == [Counts()]


def test_the_command_refuses_too_unless_it_is_told_not_to(tmp_path):
    command = f"cat {written(tmp_path / 'a', model_of(Stepped)(x=[1]))} {option_for(Counts)}"
    assert "--no-check-schema" in run(command, status=1).err
    assert run(f"{command} --no-check-schema").objects == [{"x": []}]


def test_another_message_is_not_a_record_of_defaults():
    with pytest.raises(tr.DecodeError) as caught:
        tr.codec_for(Label).unpack(Event(step=3, file_version="2").SerializeToString())
    assert caught.value.errors()[0]["type"] == "malformed_message"
