"""A dataset's `state_dict` and `load_state_dict`."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from typedrecord.torch._epochs import Bookmark, Epochs, digest_of
from typedrecord.torch._progress import Progress
from typedrecord.torch._ranks import Agreement

_VERSION = 1
METHODS = ("state_dict", "load_state_dict")


class States:
    def __init__(self, epochs: Epochs, progress: Progress, agreement: Agreement) -> None:
        files = digest_of(epochs.identities)
        self._fixed = {"version": _VERSION, "files": files, **asdict(epochs.ordering)}
        self._progress, self._agreement = progress, agreement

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
        self._agreement.check_epoch(state["epoch"], state["start"])
        self._progress.load(Bookmark(**{name: state[name] for name in names}))


class _StateMethods:
    """Where `super()` ends up. A dataset that is not resumable has no `_states`, and says so."""

    _states: States

    def state_dict(self) -> dict[str, Any]:
        return self._states.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._states.load_state_dict(state)


class StatesThroughSuper(ABCMeta):
    """Lets a subclass that has both state methods reach the dataset's own through `super()`."""

    def mro(cls) -> list[type]:
        order = super().mro()
        has_both = all(any(name in vars(each) for each in order) for name in METHODS)
        if has_both and _StateMethods not in order:
            order.insert(-1, _StateMethods)
        return order
