import json
import os
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import pytest

from tests.adapters.samples import Row, write, write_rows

TOTAL = 63
IS_INSTALLED = all(map(find_spec, ["torch", "torchdata", "accelerate", "lightning"]))

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not IS_INSTALLED, reason="needs the trainers")]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """For each rank, what came of each case."""
    folder = tmp_path_factory.mktemp("trainers")
    shutil.copytree(write_rows(folder / "rows", TOTAL, 5), folder / "moved")
    for number in range(2):  # One name and one size, with other records.
        write(folder / f"twin-{number}" / "rows", Row, [Row(id=number + 1)] * 4)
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


each_count_of_workers = pytest.mark.parametrize("workers", [0, 2])


def batches_of(ranks, case, epoch=0):
    """Each rank's, in a case that gave no error and no warning."""
    assert [(rank[case]["error"], rank[case]["warnings"]) for rank in ranks] == [(None, [])] * 2
    return [rank[case]["seen"].get(str(epoch), []) for rank in ranks]


def ids_of(ranks, case, epoch=0):
    return [*chain(*chain(*batches_of(ranks, case, epoch)))]


def assert_each_record_once(ids, left_out=0):
    assert len(ids) == len(set(ids) & set(range(TOTAL))) == TOTAL - left_out


@each_count_of_workers
@pytest.mark.parametrize("way", ["global", "buffer"])
@pytest.mark.parametrize("trainer", ["ddp", "lightning", "accelerate"])
def test_two_ranks_see_each_record_once_an_epoch_in_a_new_order(ranks, trainer, way, workers):
    case = f"{trainer} {way} {workers}"
    for epoch in (0, 1):
        assert [len(batches) for batches in batches_of(ranks, case, epoch)] == [7, 7]
        assert_each_record_once(ids_of(ranks, case, epoch), left_out=1)
        assert ids_of(ranks, case, epoch) == ids_of(ranks, f"ddp {way} {workers}", epoch)
    assert ids_of(ranks, case, 0) != ids_of(ranks, case, 1)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        *[(name, name) for name in ("seed", "batch_size", "even_batches", "epoch", "start")],
        *[(name, name) for name in ("global_shuffle", "shuffle_buffer", "shard")],
        *[(name, "files") for name in ("order", "order, with shard", "own files", "contents")],
        *[(name, "epoch") for name in ("states", "missed epoch 0", "missed epoch 2")],
        ("early, other order 0", "files"),
        ("early, other order 2", "files"),
        ("accelerate sliced, seeds differ", "seed"),
    ],
)
def test_the_later_of_two_ranks_that_disagree_is_refused_before_it_reads(ranks, case, cause):
    (refused,) = (rank[case] for rank in ranks if rank[case]["error"])
    assert f"disagree: {cause} is" in refused["error"] or f"and {cause} is" in refused["error"]
    assert not any(refused["seen"].values())


@pytest.mark.parametrize(
    ("case", "left_out"),
    [
        ("sorted", 1),
        ("own files, whole", 0),
        ("same epoch", 1),
        ("same start", 1),
        *[(name, 1) for name in ("same states", "no missed epoch 0", "no missed epoch 2")],
        ("folder", 1),
        ("buffers", 0),
        ("early 2", 1),
        ("one rank alone, whole", 0),
        ("after one rank alone", 1),
        ("lightning batching in workers", 1),
        ("accelerate sliced 0", 3),
        ("accelerate sliced 2", 3),
    ],
)
def test_remedies_and_harmless_differences_give_each_record_once(ranks, case, left_out):
    assert_each_record_once(ids_of(ranks, case), left_out)


def test_a_rank_does_not_wait_for_one_that_makes_no_dataset(ranks):
    assert batches_of(ranks, "one rank alone") == [[], batches_of(ranks, "ddp global 0")[1]]


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        *[
            (f"{case} {workers}", remedy)
            for workers in (0, 2)
            for case, remedy in [
                ("lightning late", "reload_dataloaders_every_n_epochs=1"),
                ("accelerate twice", "shard=(0, 1)"),
                ("accelerate twice, with shard", "shard=(0, 1)"),
                ("accelerate sliced twice", "shard=(0, 1)"),
                ("accelerate sliced twice, wrapped", "shard=(0, 1)"),
                ("accelerate sliced, no seed", "seed=0"),
            ]
        ],
        ("accelerate twice, wrapped and spawned", "shard=(0, 1)"),
        ("accelerate overwrites", "loader.set_epoch(1)"),
    ],
)
def test_both_ranks_refuse_a_trainer_that_would_lose_records(ranks, case, remedy):
    for rank in ranks:
        assert remedy in rank[case]["error"]
        assert not any(rank[case]["seen"].values())


@pytest.mark.parametrize(
    ("case", "steps"),
    [
        ("with the other hook", 0),
        ("resumed 0", 7),
        ("resumed 2", 7),
        ("stateful resumed", 7),
        ("mid-epoch", 3),
    ],
)
def test_lightning_goes_on_from_where_its_checkpoint_was_if_it_has_one(ranks, case, steps):
    case = f"lightning {case}"
    rest = [batches[steps:] for batches in batches_of(ranks, "ddp global 0")]
    assert batches_of(ranks, case, 0) == rest
    assert batches_of(ranks, case, 1) == batches_of(ranks, "ddp global 0", 1)


def test_lightning_with_no_hook_is_warned_that_the_order_repeats(ranks):
    for rank in ranks:
        (warning,) = (found := rank["lightning with no hook"])["warnings"]
        assert "has the same order" in warning
        assert found["seen"]["0"] == found["seen"]["1"]


@pytest.mark.parametrize(
    ("case", "epoch", "steps"),
    [
        *[(f"prepared {workers}", epoch, slice(6)) for workers in (0, 2) for epoch in (0, 1)],
        ("with a start", 0, slice(4, 6)),
        ("told the epoch too", 1, slice(6)),
        ("skipping", 0, slice(2, None)),
    ],
)
def test_accelerates_loaders_follow_the_epochs_order(ranks, case, epoch, steps):
    expected = [batches[steps] for batches in batches_of(ranks, "ddp global 0", epoch)]
    assert batches_of(ranks, f"accelerate {case}", epoch) == expected
