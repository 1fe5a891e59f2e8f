"""rustfrecord's reader."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import DecodeError
from typedrecord._faults import Fault
from typedrecord._files.reader import Reader
from typedrecord._records.codec import Codec
from typedrecord._storage.sources import PathLike
from typedrecord._wire.examples.codec import Learner

Arrays = dict[str, NDArray[Any]]


class ArrayReader(Iterator[Arrays]):
    """Iterates once over a file's Examples, each as a dict of 1-D arrays.

    An array is int64, float32, or uint8 for a bytes value. A Feature with no kind is an empty
    float32 array.

    Args:
        filename: the file.
        compressed: whether it is gzip.
        features: the keys to keep, of those that a record has. None or empty keeps them all.

    Raises:
        FileNotFoundError: there is no such file.
        DecodeError: a kept feature has several bytes values, or is a feature list.
        CorruptRecordError: the file is damaged, or `compressed` is wrong.
    """

    def __init__(
        self, filename: PathLike, compressed: bool, features: Iterable[str] | None = None
    ) -> None:
        wanted = list(() if features is None else features)
        if isinstance(features, str) or not all(isinstance(key, str) for key in wanted):
            raise TypeError(f"features is {features!r}; it must be a list of keys, each a str")
        codec = Codec[Arrays](pack=_cannot_pack, unpack=partial(_unpack, Learner(wanted)))
        self._reader = Reader(filename, codec, compression="gzip" if compressed else None)

    def __next__(self) -> Arrays:
        record = self._reader.read_sample()
        if record is None:
            raise StopIteration
        return record


def _cannot_pack(record: Arrays) -> bytes:
    raise TypeError("an ArrayReader only reads")


def _unpack(learner: Learner, payload: bytes) -> Arrays:
    try:
        cells = learner.decode(payload)
    except Fault as fault:
        raise DecodeError(
            f"{fault.key!r} is a feature list, which one array cannot hold: "
            "read it with a model that uses Steps(), or leave it out of `features`",
            field=fault.key,
        ) from None
    for key, cell in cells.items():
        if type(cell) is not np.ndarray:
            cells[key] = _as_array(key, cell)
    return cells


def _as_array(key: str, cell: Any) -> NDArray[Any]:
    if cell is None:
        return np.zeros(0, np.float32)
    if len(cell) > 1:
        raise DecodeError(
            f"feature {key!r} has {len(cell):,} bytes values, and one array holds only one: "
            "read it with a list[bytes] field, or leave it out of `features`",
            field=key,
        )
    return np.frombuffer(bytearray(cell[0] if cell else b""), np.uint8)  # A copy, so writable.
