"""Holds the ranks of a process group to one division of the records.

Each rank works out its share alone, so the shares fit together only if all start from the same
files, options and epoch. The first rank to get there leaves its own in the group's store, and each
later one compares. No rank waits for another, as it would in a collective call.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

from typedrecord.torch._epochs import Ordering
from typedrecord.torch._shares import Place
from typedrecord.torch._states import FileIdentities, digest_of

Terms = dict[str, Any]

# Scripts often make a dataset before the process group. These wait for one, oldest first.
_waiting: WeakKeyDictionary[Agreement, None] = WeakKeyDictionary()
_datasets_by_key: Counter[str] = Counter()
_inherited_group: object = None


def group_rank() -> Place | None:
    has_group = dist.is_available() and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size()) if has_group else None


class Agreement:
    """Compares a rank's n-th dataset that divides records with the n-th of each other rank."""

    def __init__(self, files: FileIdentities, ordering: Ordering, shard: Place | None) -> None:
        self._files, self._ordering, self._shard = files, ordering, shard
        self._is_compared = False
        self._refusal: str | None = None
        self._key: str | None = None
        self._epoch: Terms = {}
        self._epochs = 0
        self._wait()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _key=None)  # A copy's epochs are not those of the original.
        self._wait()

    def _wait(self) -> None:
        if not self._is_compared and self._shard != (0, 1):
            _waiting[self] = None

    def check(self, *, is_divided_later: bool) -> None:
        """Raises ValueError if another rank has other files or options.

        `is_divided_later` says that each rank reads all records, and keeps its places in the order.
        """
        _compare_waiting()
        if is_divided_later and not self._is_compared and _can_compare():
            self._compare(dist.get_world_size(), shares_seed=self._ordering.shuffles)
        if self._refusal:
            raise ValueError(self._refusal)

    def check_epoch(self, epoch: int, start: int) -> None:
        """Raises ValueError if another rank went on to other numbers."""
        mine = {"epoch": epoch, "start": start}
        if self._key and self._ordering.shuffles and mine != self._epoch:
            self._epochs += 1
            # Kept even if they differ, so that the ranks stay in step once that is mended.
            first, self._epoch = _first_terms(f"{self._key}/{self._epochs}", mine)
            if mine != self._epoch:
                raise ValueError(
                    f"{_disagreement(mine, first, self._epoch)}: call set_epoch with the same "
                    "numbers on every rank. `start` counts the records of all ranks together"
                )

    def _compare(self, shards: int, *, shares_seed: bool) -> None:
        ordering, identities = self._ordering, self._files.identities
        key = str(shards)
        if shards < dist.get_world_size():
            # Several teams of ranks may each divide files of their own, as on local disks.
            key += f"/{digest_of(sorted(identities, key=repr))}"
        _datasets_by_key[key] += 1
        self._is_compared, self._key = True, f"{key}/{_datasets_by_key[key]}"
        terms = {
            "files": f"{len(identities)} with digest {digest_of(identities)[:12]}",
            "seed": ordering.seed if shares_seed else None,
            "global_shuffle": ordering.global_shuffle,
            "shuffle_buffer": "set" if ordering.shuffle_buffer else 0,
            "even_batches": ordering.even_batches,
            "batch_size": (ordering.batch_size or 1) if ordering.global_shuffle else None,
        }
        first, theirs = _first_terms(self._key, terms)
        if terms != theirs:
            self._refusal = (
                f"{_disagreement(terms, first, theirs)}. Make each RecordDataset on every rank, "
                "with the same options and the same files in the same order, such as "
                "sorted(files). One that only some ranks make, or that has a rank's own files, "
                "needs shard=(0, 1)"
            )


def _first_terms(key: str, mine: Terms) -> tuple[int, Terms]:
    """The first rank to give terms under that key, and its terms."""
    if _can_compare():
        # torchrun may keep the store when it restarts the ranks.
        key = f"typedrecord/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{key}"
        store = dist.distributed_c10d._get_default_store()
        with suppress(dist.DistError):  # The rank that served the store may have finished.
            first, terms = json.loads(
                store.compare_set(key, "", json.dumps([dist.get_rank(), mine]))
            )
            return first, terms
    return 0, mine


def _disagreement(mine: Terms, other_rank: int, theirs: Terms) -> str:
    differences = ", and ".join(
        f"{name} is {value} on rank {dist.get_rank()} but {theirs[name]} on rank {other_rank}"
        for name, value in mine.items()
        if value != theirs[name]
    )
    return f"the ranks disagree: {differences}, so records would be lost and repeated"


def _can_compare() -> bool:
    place = group_rank()
    return place is not None and place[1] > 1 and dist.group.WORLD is not _inherited_group


def _compare_waiting() -> None:
    for each in list(_waiting) if _can_compare() else ():
        del _waiting[each]
        shards = dist.get_world_size() if each._shard is None else each._shard[1]
        each._compare(shards, shares_seed=each._ordering.global_shuffle)


def _leave_store_to_parent() -> None:
    """A forked child has its parent's connection to the store, and would garble it."""
    global _inherited_group
    _inherited_group = dist.group.WORLD if group_rank() else None


# A DataLoader forks its workers without calling the dataset. They inherit any refusal.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_compare_waiting, after_in_child=_leave_store_to_parent)
