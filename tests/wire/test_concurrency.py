"""The kernel under many threads. On a free-threaded Python they really run at once."""

import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.wire.differential import shortcut_for
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.slots import Slot, SlotColumn
from typedrecord._wire.payloads import Payloads

kernel = pytest.importorskip("typedrecord._kernel")

THREADS = 8


def test_importing_the_kernel_leaves_the_gil_as_it_was():
    code = "import sys, typedrecord._kernel; print(getattr(sys, '_is_gil_enabled', lambda: True)())"
    has_gil = not sysconfig.get_config_var("Py_GIL_DISABLED")
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{has_gil}\n"


def test_threads_share_one_codec():
    slots = [Slot("n", False, "int64", "list"), Slot("s", True, "bytes", "one", text=True)]
    wire = WireCodec(slots, closed=True)

    def round_trip(n):
        records = [[[n] * row, [f"é{n}"] * row] for row in range(30)]
        payloads = list(map(wire.encode, records))
        assert list(map(wire.decode, payloads)) == records
        columns = wire.decode_columns(Payloads.join(payloads))
        assert wire.encode_columns(columns, 30).buffer == b"".join(payloads)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(round_trip, range(100)))


def test_lists_and_lengths_that_another_thread_changes_never_give_a_value_that_was_not_there():
    shortcut = shortcut_for([Slot("n", False, "int64", "list")])
    items, counts = [], np.full(50, 2)
    column = SlotColumn(np.full(100, 10**12), counts)

    def change():
        for n in range(3000):
            items[:] = [10**12 + n * 0 for _ in range(n * 7 % 100)]  # New objects each time.
            counts[n % 50] = (2**62, -5, 2)[n % 3]
            counts[n % 50] = 2

    def use():
        seen = set()
        for _ in range(1000):
            if (array := kernel.list_to_array(items, np.dtype(np.int64))) is not None:
                seen.update(array.tolist())
            if payload := shortcut.encode([items]):  # It declines a list that changes meanwhile.
                seen.update(shortcut.decode(payload)[0])
            if encoded := shortcut.encode_columns([column], 50):
                seen.update(shortcut.decode(encoded[0])[0])
        return seen

    with ThreadPoolExecutor(THREADS) as pool:
        changing = [pool.submit(change) for _ in range(2)]
        using = [pool.submit(use) for _ in range(THREADS - 2)]
        assert set().union(*(done.result() for done in using)) == {10**12}
        assert [done.result() for done in changing] == [None, None]
