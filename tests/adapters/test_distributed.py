import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.adapters.samples import write_rows

pytest.importorskip("torch")

TOTAL = 201
CASES = [f"files-{count}{suffix}" for count in (1, 3, 8) for suffix in ("", ".gz")]

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("method", ["fork", "spawn"])]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each of two ranks saw, with two workers each."""
    folder = tmp_path_factory.mktemp("ranks")
    for case in CASES:
        write_rows(folder / case, TOTAL, int(case[6]), case[7:])
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.adapters.ranks", str(folder), str(rank)],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"GLOO_SOCKET_IFNAME": loopback},
            stdout=subprocess.PIPE,
        )
        for rank in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def ids_of(batches):
    return [id for _, ids in batches for id in ids]


@pytest.mark.parametrize("mode", ["records", "shuffled"])
@pytest.mark.parametrize("case", CASES)
def test_two_ranks_of_two_workers_see_each_record_exactly_once(ranks, case, mode, method):
    for epoch in (0, 1):
        first, second = (rank[f"{case} {mode} {method} {epoch}"] for rank in ranks)
        assert sorted(ids_of(first) + ids_of(second)) == list(range(TOTAL))
        assert {worker for worker, _ in first} == {worker for worker, _ in second} == {0, 1}


@pytest.mark.parametrize("case", CASES)
def test_even_batches_gives_both_ranks_as_many_and_repeats_nothing(ranks, case, method):
    first, second = (rank[f"{case} even {method} 0"] for rank in ranks)
    assert len(first) == len(second) == 15
    assert len(ids_of(first)) == len(ids_of(second)) == 100
    assert len({*ids_of(first), *ids_of(second)}) == 200


def test_set_epoch_reaches_persistent_workers_and_a_seed_fixes_the_order(ranks, method):
    def order(method, epoch):
        return ids_of(ranks[0][f"files-3 even {method} {epoch}"])

    assert order(method, 0) != order(method, 1)
    assert order("fork", 1) == order("spawn", 1)
