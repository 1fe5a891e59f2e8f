import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import pytest

from tests.adapters.samples import write_rows

TOTAL = 63
IS_INSTALLED = all(map(find_spec, ["torch", "torchdata", "accelerate", "lightning"]))

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not IS_INSTALLED, reason="needs the trainers")]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """For each rank, its batches by case and epoch, and its warnings by case."""
    folder = tmp_path_factory.mktemp("trainers")
    write_rows(folder / "rows", TOTAL, 5)
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    done = subprocess.run(
        [sys.executable, "-m", "tests.training.trainers", str(folder)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"{number}.json").read_text()) for number in range(2)]


def batches_of(ranks, case, epoch):
    return [seen[case].get(str(epoch), []) for seen, _ in ranks]


def ids_of(ranks, case, epoch):
    return [*chain(*chain(*batches_of(ranks, case, epoch)))]


def warnings_of(ranks, case):
    return [message for _, warnings in ranks for message in warnings.get(case, [])]


@pytest.mark.parametrize("way", ["global", "buffer"])
@pytest.mark.parametrize("trainer", ["ddp", "lightning", "accelerate"])
def test_two_ranks_see_each_record_once_an_epoch_in_a_new_order(ranks, trainer, way):
    case = f"{trainer} {way}"
    for epoch in (0, 1):
        assert [len(batches) for batches in batches_of(ranks, case, epoch)] == [7, 7]
        ids = ids_of(ranks, case, epoch)
        assert len(ids) == len(set(ids) & set(range(TOTAL))) == TOTAL - 1
        assert ids == ids_of(ranks, f"ddp {way}", epoch)
    assert ids_of(ranks, case, 0) != ids_of(ranks, case, 1)
    assert warnings_of(ranks, case) == []


@pytest.mark.parametrize(
    ("case", "steps"),
    [("with the other hook", 0), ("resumed", 7), ("stateful resumed", 7), ("mid-epoch", 3)],
)
def test_lightning_goes_on_from_where_its_checkpoint_was_if_it_has_one(ranks, case, steps):
    case = f"lightning {case}"
    rest = [batches[steps:] for batches in batches_of(ranks, "ddp global", 0)]
    assert batches_of(ranks, case, 0) == rest
    assert batches_of(ranks, case, 1) == batches_of(ranks, "ddp global", 1)
    assert warnings_of(ranks, case) == []


def test_a_prepared_loader_divides_a_dataset_that_does_not_divide_itself(ranks):
    for epoch in (0, 1):
        expected = [batches[:6] for batches in batches_of(ranks, "ddp global", epoch)]
        assert batches_of(ranks, "accelerate prepared", epoch) == expected
    assert warnings_of(ranks, "accelerate prepared") == []


def test_a_prepared_loader_does_not_undo_a_start(ranks):
    expected = [batches[4:6] for batches in batches_of(ranks, "ddp global", 0)]
    assert batches_of(ranks, "accelerate with a start", 0) == expected


@pytest.mark.parametrize(
    ("case", "count", "remedy"),
    [
        ("seeds differ", 1, "give every rank the same seed"),
        ("lightning with no hook", 2, "has the same order"),
        ("lightning late", 2, "reload_dataloaders_every_n_epochs=1"),
        ("accelerate overwrites", 2, "Call loader.set_epoch(epoch) first"),
        ("accelerate with no shard", 2, "leave the loader unprepared, or pass shard=(0, 1)"),
    ],
)
def test_what_would_go_wrong_in_silence_gets_a_warning(ranks, case, count, remedy):
    assert [remedy in message for message in warnings_of(ranks, case)] == [True] * count
