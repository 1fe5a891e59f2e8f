import re

import pytest
from pydantic import create_model

from tests.adapters.samples import write

pytest.importorskip("torch")

from typedrecord.torch import RecordDataset, collate

pytestmark = pytest.mark.slow

Page = create_model("Page", lines=list[list[int]])
Pair = create_model("Pair", left=list[int], right=list[int])


@pytest.fixture(params=["RecordDataset", "collate"])
def batch_of(request, tmp_path):
    def read(records, **limit):
        model = type(records[0])
        path = write(tmp_path / "records", model, records)
        (batch,) = RecordDataset(path, model, batch_size=len(records), **limit)
        return batch

    return collate if request.param == "collate" else read


def test_a_small_record_cannot_ask_for_a_huge_tensor(batch_of):
    with pytest.raises(ValueError, match="'lines'"):
        batch_of([Page(lines=[[7] * 50_000, *[[]] * 50_000])])


@pytest.mark.parametrize(
    ("records", "needed"),
    [
        ([Page(lines=[[7] * 30, *[[]] * 30])], 30 * 30 * 8),
        ([Page(lines=[[7] * 30]), Page(lines=[[]] * 30)], (2 * 30 * 30 - 30 + 29) * 8 // 2),
        ([Pair(left=[7] * 100, right=[]), Pair(left=[], right=[7] * 100)], 800),
    ],
)
def test_all_padding_counts_and_the_error_names_a_limit_that_is_enough(batch_of, records, needed):
    with pytest.raises(ValueError, match="padding") as caught:
        batch_of(records, max_record_bytes=needed - 1)
    (limit,) = re.findall(r"max_record_bytes=(\d+)", str(caught.value))
    assert int(limit) == needed
    assert all(
        len(entry) == len(records) for entry in batch_of(records, max_record_bytes=needed).values()
    )
