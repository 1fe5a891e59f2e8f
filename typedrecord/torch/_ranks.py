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

from typedrecord._files.spans import Place
from typedrecord.torch._epochs import Epochs, digest_of
from typedrecord.torch._progress import Progress

Terms = dict[str, Any]

# Scripts often make a dataset before the process group. These are compared once there is one.
_agreements: WeakKeyDictionary[Agreement, None] = WeakKeyDictionary()
_datasets_by_key: Counter[str] = Counter()
_inherited_group: object = None


def group_rank() -> Place | None:
    has_group = dist.is_available() and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size()) if has_group else None


class Agreement:
    """Compares a rank's n-th dataset that divides records with the n-th of each other rank."""

    def __init__(self, epochs: Epochs, progress: Progress, shard: Place | None) -> None:
        self._epochs, self._ordering, self._progress = epochs, epochs.ordering, progress
        self._shard = shard
        self._is_compared = False
        self._refusal: str | None = None
        self._missed_epoch: str | None = None
        self._key: str | None = None
        self._epoch: Terms = {}
        self._epochs_given = 0
        _agreements[self] = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _key=None)  # A copy's epochs are not those of the original.
        _agreements[self] = None

    def check(self, *, is_divided_later: bool) -> None:
        """Raises ValueError if another rank has other files or options.

        `is_divided_later` says that each rank reads all records, and keeps its places in the order.
        """
        _compare_all()
        if is_divided_later and not self._is_compared and _can_compare():
            self._compare(dist.get_world_size(), shares_seed=self._ordering.shuffles)
        if self._refusal:
            raise ValueError(self._refusal)

    def check_pass(self) -> None:
        """Raises ValueError if this rank would repeat epoch 0, and another has gone on."""
        if self._missed_epoch:
            raise ValueError(self._missed_epoch)

    def check_epoch(self, epoch: int, start: int) -> None:
        """Raises ValueError if another rank went on to other numbers."""
        mine, self._missed_epoch = {"epoch": epoch, "start": start}, None
        if self._key and self._ordering.shuffles and mine != self._epoch:
            self._epochs_given += 1
            # Kept even if they differ, so that the ranks stay in step once that is mended.
            first, self._epoch = _first_terms(f"{self._key}/{self._epochs_given}", mine)
            if mine != self._epoch:
                raise ValueError(
                    f"{_disagreement(mine, first, self._epoch)}: call set_epoch with the same "
                    "numbers on every rank, and load states of one checkpoint. `start` counts the "
                    "records of all ranks together"
                )

    def _catch_up(self) -> None:
        if not self._is_compared and self._shard != (0, 1):
            shards = dist.get_world_size() if self._shard is None else self._shard[1]
            self._compare(shards, shares_seed=self._ordering.global_shuffle)
        # Only after a whole pass, since scripts look at a batch before they set the epoch.
        if self._key and not self._epochs_given and self._progress.has_finished_a_pass:
            mine = {"epoch": 0, "start": 0}
            for number in (1, 2):  # Only one of another rank's first two can be the same as mine.
                first, theirs = _first_terms(f"{self._key}/{number}", mine, may_be_first=False)
                if mine != theirs:
                    self._missed_epoch = (
                        f"{_disagreement(mine, first, theirs)}: call set_epoch on every rank, "
                        "before each pass"
                    )

    def _compare(self, shards: int, *, shares_seed: bool) -> None:
        ordering, identities = self._ordering, self._epochs.identities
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
        elif self._shard and self._shard[1] == dist.get_world_size():
            mine = {"rank": dist.get_rank()}
            first, theirs = _first_terms(f"{self._key}/share {self._shard[0]}", mine)
            if mine != theirs:
                self._refusal = (
                    f"the ranks disagree: shard is {self._shard} on both rank {dist.get_rank()} "
                    f"and rank {first}, so records would be lost and repeated. Leave shard out"
                )


def _first_terms(key: str, mine: Terms, *, may_be_first: bool = True) -> tuple[int, Terms]:
    """The first rank to give terms under that key, and its terms."""
    if _can_compare():
        # torchrun may keep the store when it restarts the ranks.
        key = f"typedrecord/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{key}"
        store = dist.distributed_c10d._get_default_store()
        with suppress(dist.DistError):  # The rank that served the store may have finished.
            if may_be_first or store.check([key]):
                text = store.compare_set(key, "", json.dumps([dist.get_rank(), mine]))
                first, terms = json.loads(text)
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


def _compare_all() -> None:
    for agreement in list(_agreements) if _can_compare() else ():  # Oldest first.
        agreement._catch_up()


def _leave_store_to_parent() -> None:
    """A forked child has its parent's connection to the store, and would garble it."""
    global _inherited_group
    _inherited_group = dist.group.WORLD if group_rank() else None


# A DataLoader forks its workers without calling the dataset. They inherit any refusal.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_compare_all, after_in_child=_leave_store_to_parent)
