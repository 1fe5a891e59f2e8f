"""Release 2 ran the passes in `golden/loader-states-v1`, and saved a state during each."""

import json
from pathlib import Path

import pytest

from tests.adapters.samples import Row

torch = pytest.importorskip("torch")
stateful = pytest.importorskip("torchdata.stateful_dataloader")

from typedrecord.torch import RecordDataset, collate  # noqa: E402

GOLDEN = Path(__file__).parents[1] / "golden" / "loader-states-v1"
PASSES = [json.loads(line) for line in (GOLDEN / "passes.jsonl").read_text().splitlines()]

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]


def loader_of(case):
    options = {k: tuple(v) if k == "shard" else v for k, v in case["options"].items()}
    dataset = RecordDataset(GOLDEN / case["folder"], Row, **options)
    dataset.set_epoch(case["epoch"])
    return stateful.StatefulDataLoader(
        dataset,
        case["batch_size"],
        collate_fn=collate if case["batch_size"] else None,
        num_workers=case["workers"],
        multiprocessing_context="fork" if case["workers"] else None,
    )


@pytest.mark.parametrize("case", PASSES, ids=lambda case: case["name"])
def test_a_released_state_resumes_and_a_seed_gives_the_released_order(case):
    loader = loader_of(case)
    loader.load_state_dict(torch.load(GOLDEN / f"{case['name']}.pt", weights_only=True))
    assert [batch["id"].tolist() for batch in loader] == case["batches"][case["saved_after"] :]
    if "seed" in case["options"]:
        assert [batch["id"].tolist() for batch in loader_of(case)] == case["batches"]
