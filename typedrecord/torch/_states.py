"""A dataset's `state_dict` and `load_state_dict`."""

from __future__ import annotations

import hashlib
from abc import ABCMeta
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from typing import Any

from typedrecord._sets.shards import Shard, Sources, map_shards
from typedrecord.torch._epochs import Bookmark, Ordering
from typedrecord.torch._progress import Progress

_VERSION = 1
_TAIL_BYTES = 8  # These hold a checksum, in a plain file and in a compressed one.
METHODS = ("state_dict", "load_state_dict")


class FileIdentities:
    """Finding them may take a request for each file, so it waits until they are needed."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    @cached_property
    def identities(self) -> list[tuple[Any, ...]]:
        return map_shards(lambda shard: (_identity(shard), _selected(shard)), self._sources.shards)


def digest_of(identities: list[tuple[Any, ...]]) -> str:
    """Saved states hold this, so it must never change."""
    return hashlib.sha256(repr(identities).encode()).hexdigest()[:32]


class States:
    def __init__(self, files: FileIdentities, ordering: Ordering, progress: Progress) -> None:
        self._fixed = {
            "version": _VERSION,
            "files": digest_of(files.identities),
            **asdict(ordering),
        }
        self._progress = progress

    def state_dict(self) -> dict[str, Any]:
        """How far this process has come in its pass, as a small dict of plain values.

        Raises RuntimeError in the main process if a DataLoader's workers did the reading.
        """
        return self._fixed | vars(self._progress.current())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass finish the one in which `state` was saved.

        Raises ValueError if it is no such state, or was saved with other files or options.
        """
        names = vars(Bookmark(0))
        if isinstance(state, Mapping) and state.get("version", _VERSION) != _VERSION:
            raise ValueError(f"a state of version {state['version']!r} needs a newer typedrecord")
        if (
            not isinstance(state, Mapping)
            or any(name not in state for name in self._fixed)
            or any(type(state.get(name)) is not int for name in names)
            or not all(0 <= state[name] < 2**63 for name in names if name != "epoch")
            or state["rank"] >= state["ranks"]
            or state["yielded"] > state["read"]
        ):
            raise ValueError(
                "this is not what a RecordDataset's state_dict returned. "
                "The state of a StatefulDataLoader goes to that loader's load_state_dict"
            )
        if state["files"] != self._fixed["files"]:
            raise ValueError(
                "the state was saved with other files: their names, order or contents differ. "
                "Restore the files, or start the epoch again without the state"
            )
        for name, value in self._fixed.items():
            if state[name] != value:
                option = "skipping by on_invalid or on_corrupt" if name == "skips_records" else name
                raise ValueError(
                    f"the state was saved with other options: {option} was {state[name]!r}, "
                    f"and this dataset's is {value!r}"
                )
        self._progress.load(Bookmark(**{name: state[name] for name in names}))


class _StateMethods:
    _states: States | None

    def state_dict(self) -> dict[str, Any]:
        if self._states is None:
            raise not_resumable("state_dict")
        return self._states.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._states is None:
            raise not_resumable("load_state_dict")
        self._states.load_state_dict(state)


class StatesThroughSuper(ABCMeta):
    """Lets a subclass that has both state methods reach the dataset's own through `super()`."""

    def mro(cls) -> list[type]:
        order = super().mro()
        has_both = all(any(name in vars(each) for each in order) for name in METHODS)
        if has_both and _StateMethods not in order:
            order.insert(-1, _StateMethods)
        return order


def not_resumable(method: str) -> AttributeError:
    return AttributeError(f"{method} needs a RecordDataset with resumable=True")


def _selected(shard: Shard) -> range | None:
    return None if shard.selection is None else shard.selection.records


def _identity(shard: Shard) -> tuple[Any, ...]:
    """What tells one file from another. The folder is left out, since data is often moved."""
    file = shard.file
    size = file.size() or 0
    if shard.entry is not None:
        return file.base_name, size, shard.entry.digest
    if not size:
        return (file.base_name,)
    with closing(file.open_random()) as opened:
        tail = opened.read_at(max(size - _TAIL_BYTES, 0), min(size, _TAIL_BYTES))
    return file.base_name, size, bytes(tail).hex()
