"""Unions whose members have a field of one name, but store it in different ways."""

import enum
import io
from functools import reduce
from itertools import permutations
from operator import or_
from typing import Annotated, Literal

import pytest
from pydantic import Field, create_model

import typedrecord as tr
from tests.payloads import model_of
from tests.types.test_user_types import check_everywhere


def member(role, annotation):
    return create_model(role.title(), role=(Literal[role], role), content=(annotation, ...))


User, System = member("user", str), member("system", str)
Assistant, Tool = member("assistant", str | None), member("tool", list[list[str]])
MESSAGES = [
    *(User(content="a"), Assistant(content=None), Tool(content=[["b"], []])),
    *(System(content=""), Assistant(content="c")),
]


def keys_of(annotation):
    return [column.key for column in tr.schema_of(model_of(annotation)).columns]


@pytest.mark.parametrize("discriminator", [None, "role"])
def test_each_member_gets_a_key_under_its_tag(discriminator):
    message = Annotated[User | Assistant | System | Tool, Field(discriminator=discriminator)]
    own = [f"x/{role}/content" for role in ("user", "assistant", "system", "tool")]
    assert keys_of(list[message]) == ["x/role", *own]
    model = model_of(list[message])
    check_everywhere(model, [model(x=MESSAGES), model(x=[])])


@pytest.mark.parametrize("holder", [lambda union: union, lambda u: Annotated[list[u], tr.Steps()]])
def test_a_key_moves_only_if_a_feature_would_be_taken_twice(holder):
    """Outside a list, a nested list's features are all below its key."""
    assert keys_of(holder(User | Tool)) == ["x/role", "x/content", "x/content"]


def test_the_order_of_the_members_does_not_change_the_bytes():
    unions = [reduce(or_, order) for order in permutations([User, System, Assistant, Tool])]
    models = [model_of(list[union]) for union in unions]
    assert len({tr.codec_for(model).pack(model(x=MESSAGES)) for model in models}) == 1


def written(model, columns):
    with tr.Writer(data := io.BytesIO(), model) as writer:
        writer.write_batch(columns)
    return list(tr.Reader(io.BytesIO(data.getvalue()), model))


def test_write_batch_takes_rows_as_the_members_dump_them():
    pyarrow = pytest.importorskip("pyarrow")
    ping = create_model("Ping", role=(Literal["ping"], "ping"))
    model = model_of(list[User | Assistant | System | ping])
    messages = [ping(), *(one for one in MESSAGES if not isinstance(one, Tool))]
    columns = {"x": [[one.model_dump() for one in messages]]}
    assert written(model, columns) == written(model, pyarrow.table(columns)) == [model(x=messages)]
    with pytest.raises(tr.EncodeError, match=r"\['content'\] would be lost"):
        written(model, {"x": [[{"role": "ping", "content": "a"}]]})


def test_a_new_member_that_moves_keys_is_reported_and_keys_of_its_own_mend_that():
    old = tr.schema_of(model_of(list[User | System]))
    new = model_of(list[User | System | Assistant])
    assert tr.schema_of(new).problems_reading(old)
    mended = tr.codec_for(new, overrides={"x.Assistant.content": tr.Key("reply")})
    assert tr.schema_of(mended).problems_reading(old) == []


def test_a_key_that_the_user_chose_is_never_moved():
    robot = member("robot", Annotated[int, tr.Key("content")])
    droid = member("droid", Annotated[str, tr.Key("content")])
    assert keys_of(User | robot) == ["x/role", "x/user/content", "x/content"]
    with pytest.raises(tr.SchemaError, match="the key 'x/content' is taken"):
        tr.codec_for(model_of(robot | droid))


def test_members_whose_tags_are_of_two_kinds_are_stored_as_json():
    numbered = create_model("Numbered", role=(Literal[1], 1))
    model = model_of(User | numbered)
    assert [column.element for column in tr.schema_of(model).columns] == ["json"]
    check_everywhere(model, [model(x=numbered()), model(x=MESSAGES[0])])


@pytest.mark.parametrize("number", [tr.Int64, tr.UInt64])
def test_one_members_enum_is_not_taken_for_anothers_sized_integer(number):
    colour = enum.Enum("Colour", {"RED": "red"})
    note = member("note", colour)
    codec = tr.codec_for(model := model_of(member("count", number) | note))
    record = model(x=note(content=colour.RED))
    assert codec.unpack(codec.pack(record)) == record
