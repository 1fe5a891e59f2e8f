"""A default must not hide a key that is in the other half of the SequenceExample."""

from typing import Annotated

import pytest

import typedrecord as tr
from tests.payloads import model_of

Stepped = Annotated[list[int], tr.Steps()]
READS = {
    "records": lambda path, model: len(list(tr.Reader(path, model))),
    "batches": lambda path, model: sum(batch.size for batch in tr.Reader(path, model).batches(4)),
    "by index": lambda path, model: len(tr.Dataset(path, model)[:]),
}
# What is written, what reads it, and the remedy.
CASES = [
    (model_of(Stepped), model_of(list[int], []), "add Steps()"),
    (model_of(Stepped), model_of(list[list[int]] | None), "add Steps()"),
    (model_of(list[int]), model_of(Stepped, []), "remove Steps()"),
]


def written(path, *records):
    with tr.Writer(path, bytes, fsync=False) as writer:
        for record in records:
            writer.write(tr.codec_for(type(record)).pack(record))
    return path


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize(("writer", "reader", "remedy"), CASES)
def test_each_reader_warns_once_however_late_the_key_comes(
    tmp_path, caplog, read, writer, reader, remedy
):
    without = model_of(int | None)(x=None)
    path = written(tmp_path / "a", *[without] * 5, *[writer(x=[1])] * 5)
    assert read(path, reader) == read(path, reader) == 10
    first, second = caplog.messages
    assert first == second
    assert "'x'" in first
    assert remedy in first


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_key_that_both_halves_use_earns_no_warning(tmp_path, caplog, read):
    both = model_of(int, y=(Annotated[Stepped, tr.Key("x")], ...))
    assert read(written(tmp_path / "a", both(x=1, y=[2])), model_of(int, 0)) == 1
    assert not caplog.messages
