"""What a DataLoader's workers do, in one process, so that a test can try hundreds of cases."""

import copy
import json
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

from torch.utils.data._utils import worker as torch_worker

from tests.adapters.samples import Row


def ids_in(item):
    return [item.id] if isinstance(item, Row) else item["id"].tolist()


def ids_of(items):
    return [id for item in items for id in ids_in(item)]


@contextmanager
def in_worker(index, workers):
    torch_worker._worker_info = SimpleNamespace(id=index, num_workers=workers) if workers else None
    try:
        yield
    finally:
        torch_worker._worker_info = None


class Loader:
    """Takes items from its workers in turn, and saves and loads them as StatefulDataLoader does."""

    def __init__(self, dataset, workers, state=None):
        self._workers = workers
        self._datasets = [copy.deepcopy(dataset) for _ in range(workers or 1)]
        self._passes = []
        self._turn, states = json.loads(state) if state else (0, None)
        for index, each in enumerate(self._datasets):
            with in_worker(index, workers):
                if states:
                    each.load_state_dict(states[index])
                self._passes.append(iter(each))

    def take(self, limit=None):
        """The ids of each of the next items."""
        items = []
        for _ in count() if limit is None else range(limit):
            for _ in self._passes:
                index, self._turn = self._turn, (self._turn + 1) % len(self._passes)
                with in_worker(index, self._workers):
                    if (item := next(self._passes[index], None)) is not None:
                        items.append(ids_in(item))
                        break
            else:
                break
        return items

    def state(self):
        with in_worker(0, self._workers):
            return json.dumps([self._turn, [each.state_dict() for each in self._datasets]])
