"""A TypedDict's key that may be missing and may also be None."""

import json
from pathlib import Path
from typing import Any, NotRequired

import pytest
from typing_extensions import TypedDict

import typedrecord as tr
from tests.cli.conftest import in_an_empty_folder  # noqa: F401
from tests.cli.running import run
from tests.payloads import model_of
from tests.types.test_user_types import check_everywhere

Call = TypedDict("Call", {"name": str, "strict?": NotRequired[bool | None]})


class Message(TypedDict, total=False):
    text: str | None
    extra: Any
    calls: list[Call] | None


MODEL = f"--model {__name__}:Message"
CALLS = [{"name": "a"}, {"name": "b", "strict?": None}, {"name": "c", "strict?": False}]
MESSAGES = [
    {},
    {"text": None, "extra": None, "calls": None},
    {"text": "null", "extra": {"value": None}, "calls": CALLS},
    {"text": "", "calls": []},
]


@pytest.fixture
def messages():
    with tr.Writer("a.tfrecord", Message) as writer:
        writer.write_many(MESSAGES)


def test_the_two_are_kept_apart_by_a_model_made_from_the_schema_too():
    check_everywhere(Message, MESSAGES)
    codec, rebuilt = tr.codec_for(Message), tr.codec_for(tr.schema_of(Message))
    again = [codec.unpack(rebuilt.pack(rebuilt.unpack(codec.pack(one)))) for one in MESSAGES]
    assert again == MESSAGES


def test_write_batch_takes_dicts_as_they_are():
    with tr.Writer("a.tfrecord", Message) as writer:
        writer.write_batch({"calls.value.name": [["a"]]})
        writer.write_batch({"calls": [{"value": CALLS}]})
        with pytest.raises(tr.EncodeError, match=r"give the values under 'text\.value'"):
            writer.write_batch({"text": ["a"]})
    assert list(tr.Reader("a.tfrecord", Message)) == [{"calls": CALLS[:1]}, {"calls": CALLS}]
    (batch,) = tr.Reader("a.tfrecord", Message).batches(2)
    assert batch.column(lambda message: message["text"]) is batch["text.value"]


def test_rows_that_are_all_none_are_refused_with_remedies_that_work():
    model = model_of(list[TypedDict("Row", {"id": int, "only": NotRequired[int | None]})])
    with tr.Writer("a.tfrecord", model) as writer:
        with pytest.raises(tr.EncodeError, match="None in every row"):
            writer.write_batch({"x": [[{"id": 1, "only": None}]]})
        writer.write_batch({"x": [[{"id": 1}], [{"id": 1, "only": {"value": None}}]]})
    found = [record.x[0] for record in tr.Reader("a.tfrecord", model)]
    assert found == [{"id": 1}, {"id": 1, "only": None}]


def test_other_programs_see_an_ordinary_optional_feature():
    features, codec = tr.codec_for(dict), tr.codec_for(Message)
    assert features.unpack(codec.pack({"text": "a"}))["text"] == [b"a"]
    assert features.unpack(codec.pack({"text": None})).keys() == {"text/_present"}
    assert codec.unpack(features.pack({"text": "a"})) == {"text": "a"}


@pytest.mark.usefixtures("messages")
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_table_keeps_them_apart(suffix):
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
    run(f"convert a.tfrecord a.{suffix} {MODEL}")
    run(f"convert a.{suffix} b.tfrecord {MODEL}")
    assert list(tr.Reader("b.tfrecord", Message)) == MESSAGES


def test_json_lines_hold_them_as_python_would_write_them():
    Path("a.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in MESSAGES))
    run(f"convert a.jsonl a.tfrecord {MODEL}")
    assert list(tr.Reader("a.tfrecord", Message)) == MESSAGES


@pytest.mark.usefixtures("messages")
def test_csv_refuses_what_it_cannot_keep_apart():
    assert "in column 'text'" in run(f"convert a.tfrecord a.csv {MODEL}", status=1).err
