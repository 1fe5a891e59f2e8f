"""What framing hands to codecs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Payloads:
    """Payload `i` is ``buffer[starts[i]:ends[i]]``. The buffer may be reused: keep no view."""

    buffer: memoryview
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    @classmethod
    def join(cls, payloads: Sequence[bytes]) -> Payloads:
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        ends = np.cumsum(sizes)
        return cls(memoryview(b"".join(payloads)), ends - sizes, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> memoryview:
        return self.buffer[self.starts[index] : self.ends[index]]

    def select(self, rows: slice | NDArray[np.intp]) -> Payloads:
        return Payloads(self.buffer, self.starts[rows], self.ends[rows])
