"""Inside a list, a record leaves out the features that would say nothing."""

import random
from dataclasses import replace
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, create_model

import typedrecord as tr
from tests.generated_sparse import sparse_records
from tests.payloads import features_of, ints, model_of, payload_of
from tests.records.columns import batches_of, contents, pack_batch
from tests.records.test_routes import careful
from tests.wire.differential import without_kernel
from typedrecord._batches.reading import table_decoder
from typedrecord._batches.tables import gather, stored_in
from typedrecord._records.resolve import model_codec
from typedrecord._schema import nodes
from typedrecord._wire.payloads import Payloads
from typedrecord.testing import assert_equal


class Note(BaseModel):
    text: str | None = None
    tags: list[str] = []


class Box(BaseModel):
    label: int
    difficult: bool = False
    note: Note | None = None


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int
    name: str | None = None


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    boxes: list[Box]


class Filed(BaseModel):
    id: int
    note: Note


def with_field(annotation, default=...):
    return list[create_model("Item", id=(int, 0), y=(annotation, default))]


# The annotation, a value, and the fields whose features are written.
ROWS = {
    "nothing optional": (list[Box], [{"label": 1}], "label difficult"),
    "one item's value": (list[Note], [{}, {"tags": ["a"]}], "tags"),
    "a list of nothings": (list[Note], [{}, {}], "text"),
    "a model of nothings": (list[Box], [{"label": 1, "note": {}}], "label difficult note/text"),
    "a required model of nothings": (list[Filed], [{"id": 1, "note": {}}], "id"),
    "an empty list": (list[Box], [], "label difficult"),
    "an empty list of nothings": (list[Note], [], "text"),
    "an empty list of a union": (list[Cat | Dog], [], "kind"),
    "one member": (list[Cat | Dog], [Cat(lives=9)], "kind lives"),
    "a member's empty list": (list[Cat | Dog], [Dog(boxes=[])], "kind boxes/label"),
    "a None among items": (list[Box | None], [None], "label"),
    "a dict's values": (dict[str, Note], {"a": {}}, "keys"),
    "None with no default": (with_field(int | None), [{"y": None}], "id"),
    "None that is not the default": (with_field(int | None, 5), [{"y": None}], "id y"),
    "an empty list with no default": (with_field(list[int]), [{"y": []}], "id y"),
    "an empty list that is not None": (with_field(list[int] | None, None), [{"y": []}], "id y"),
    "an optional empty default": (with_field(list[int] | None, []), [{}], "id"),
    "None that is not the empty default": (with_field(list[int] | None, []), [{"y": None}], "id y"),
    "steps": (Annotated[list[Note], tr.Steps()], [{}], "text tags"),
}


@pytest.mark.parametrize(("annotation", "value", "fields"), ROWS.values(), ids=ROWS)
def test_which_fields_are_written(annotation, value, fields):
    model = model_of(annotation)
    codec, record = tr.codec_for(model), model(x=value)
    payload = codec.pack(record)
    written = {key.partition("/ragged_")[0] for key in features_of(payload)}
    assert written == {f"x/{field}" for field in fields.split()}
    assert codec.unpack(payload) == record
    assert pack_batch(codec, batches_of(model, [payload])[0][0]) == [payload]


def test_a_record_is_no_larger_for_the_members_that_it_does_not_hold():
    union = Cat
    for n in range(50):
        union |= create_model(f"Other{n}", kind=(Literal[f"{n}"], ...), **{f"f{n}": (int, ...)})
    narrow, wide = model_of(list[Cat | Dog]), model_of(list[union])
    pets = [Cat(lives=9)]
    assert tr.codec_for(wide).pack(wide(x=pets)) == tr.codec_for(narrow).pack(narrow(x=pets))


@pytest.mark.parametrize(
    "annotation", [list[Cat], list[Cat | Dog], Annotated[list[Cat], tr.Steps()]]
)
@pytest.mark.parametrize("other", [None, "Tom"])
def test_a_none_that_was_never_set_stays_unset(annotation, other):
    model = model_of(annotation)
    record = model(x=[Cat(lives=9), Cat(lives=1, name=other)])
    for codec in (tr.codec_for(model), careful(model)):
        first, second = codec.unpack(codec.pack(record)).x
        assert ("name" in first.model_fields_set, second.name) == (False, other)


def test_a_none_that_is_stored_as_json_stays_unset_too():
    model = model_of(with_field(Any, None))
    items = [{"id": 1}, {"id": 2, "y": "null"}]
    for codec in (tr.codec_for(model), careful(model)):
        again = codec.unpack(codec.pack(model(x=items)))
        assert again.model_dump(exclude_unset=True) == {"x": items}


EMPTY_DIFFICULT = payload_of({"x/label": ints(1, 2), "x/difficult": ints()})


def test_an_empty_feature_beside_longer_ones_takes_the_default():
    model = model_of(list[Box])
    assert tr.codec_for(model).unpack(EMPTY_DIFFICULT).x == [Box(label=1), Box(label=2)]
    (batch,), _ = batches_of(model, [EMPTY_DIFFICULT])
    assert batch["x.difficult"].tolist() == [[False, False]]


@pytest.mark.parametrize(
    ("features", "field"),
    [
        ({"x/label": ints(), "x/difficult": ints(0, 1)}, "x.label"),
        ({"x/label": ints(1, 2), "x/difficult": ints(1)}, "x.difficult"),
        ({"x/label": ints(1), "x/note/text/ragged_row_lengths_0": ints(0)}, "x.note.text"),
    ],
)
def test_any_other_short_or_partial_field_is_refused(features, field):
    (_,), ((_, error),) = batches_of(model_of(list[Box]), [EMPTY_DIFFICULT, payload_of(features)])
    assert error.field == field


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(100))
def test_every_way_agrees_on_generated_models(seed):
    model, records = sparse_records(seed)
    codec, slow = model_codec(model), careful(model)
    payloads = [codec.pack(record) for record in records]
    reference = without_kernel(codec.wire.slots, "wholly")
    for record, payload in zip(records, payloads, strict=True):
        assert reference.encode(slow.to_cells(slow.binding.lower(record))) == payload
        assert_equal(quick := codec.unpack(payload), record)
        assert_equal(*(r.model_dump(exclude_unset=True) for r in (quick, slow.unpack(payload))))
    (batch,), errors = batches_of(model, payloads)
    table = gather(stored_in(codec.layout.root), [*map(codec.binding.lower, records)])
    assert not errors
    assert_equal(contents(batch), contents(tr.Batch(table, "")))
    assert pack_batch(codec, batch) == payloads
    # The columns must have read them, and not handed them to the record codec.
    vouched = table_decoder(codec).prepare(Payloads.join(payloads)).vouched
    assert all(
        is_vouched or b"_extra" in p for is_vouched, p in zip(vouched, payloads, strict=True)
    )


def test_a_model_that_cannot_count_the_items_does_not_take_its_default():
    model, narrow = (
        model_of(list[Box]),
        model_of(list[create_model("Part", note=(Note | None, None))], []),
    )
    payloads = [tr.codec_for(model).pack(model(x=[Box(label=1, note=n)])) for n in (Note(), None)]
    (batch,), ((row, error),) = batches_of(narrow, payloads)
    assert (batch.size, row, error.field) == (1, 1, "x")
    with pytest.raises(tr.DecodeError, match="'x/difficult' is there: declare that field too"):
        tr.codec_for(narrow).unpack(payloads[1])
    assert tr.codec_for(narrow).unpack(payload_of({"xs/label": ints(1)})).x == []


def with_fewer_fields(node, chance):
    match node:
        case nodes.Many(container="dict"):
            keys, values = node.item.fields
            values = replace(values, type=with_fewer_fields(values.type, chance))
            return replace(node, item=replace(node.item, fields=(keys, values)))
        case nodes.Many() | nodes.Maybe():
            return replace(node, item=with_fewer_fields(node.item, chance))
        case nodes.Struct():
            kept = [field for field in node.fields if chance.random() < 0.7] or node.fields
            fields = (replace(f, type=with_fewer_fields(f.type, chance)) for f in kept)
            return replace(node, fields=tuple(fields))
    return node


@pytest.mark.exhaustive
def test_a_model_that_drops_fields_reads_the_others_right_or_is_reported():
    verdicts = []
    for seed in range(100):
        model, records = sparse_records(seed)
        codec = model_codec(model)
        narrow = tr.Schema(with_fewer_fields(codec.root, random.Random(seed)))
        if narrow != codec.schema:
            verdicts.append(not narrow.problems_reading(codec.schema))
            if verdicts[-1]:
                payloads = [*map(codec.pack, records)]
                ((some,), _), ((whole,), _) = (batches_of(m, payloads) for m in (narrow, model))
                assert_equal(
                    *({path: contents(b)[1][path] for path in some} for b in (some, whole))
                )
    assert 5 < sum(verdicts) < len(verdicts) - 5
