"""Models that mostly lie within what TFDS can hold, or just beyond it.

Those of `tests.generated` nearly all have an optional field, so `SplitWriter` refuses them.
"""

import enum
import os
from typing import Annotated, Literal

import numpy as np
from hypothesis import strategies as st
from pydantic import create_model

import typedrecord as tr

EXAMPLES = int(os.environ.get("TFDS_EXAMPLES", "50"))

Label = enum.IntEnum("Label", ["a", "b c", "é"], start=0)
Code = enum.IntEnum("Code", ["x", "y"], start=3)

_SCALARS = [
    bool,
    tr.Int64,
    tr.UInt64,
    tr.Float32,
    tr.Float64,
    str,
    bytes,
    Label,
    Code,
    Literal["a"],
]
_DTYPES = [np.dtype(code).type for code in "?bhilBHILefdFD"]
_IMAGES = [(np.uint8, "png"), (np.uint8, "jpeg"), (np.uint16, "png"), (np.float32, "png")]
_SIZES = st.sampled_from([2, 1, 3, None])


@st.composite
def _arrays(draw):
    shape = tr.Shape(*draw(st.lists(_SIZES, max_size=3)))
    marker = draw(st.sampled_from([None, tr.Raw(), tr.Raw(compression="zlib")]))
    return Annotated[tr.Array[draw(st.sampled_from(_DTYPES))], shape, marker]


@st.composite
def _images(draw):
    dtype, format = draw(st.sampled_from(_IMAGES))
    channels = [1] if dtype is np.float32 else [1, 3] if format == "jpeg" else [1, 3, 4, None]
    shape = tr.Shape(draw(_SIZES), draw(_SIZES), draw(st.sampled_from(channels)))
    if dtype is np.uint8 and draw(st.booleans()):
        return Annotated[tr.EncodedImage, shape]
    return Annotated[tr.Array[dtype], shape, tr.Image(format)]


def _annotations(depth):
    scalars = st.sampled_from(_SCALARS)
    leaves = st.one_of(scalars, _arrays(), _images(), scalars.map(lambda item: tuple[item, item]))
    if not depth:
        return leaves
    inner = st.one_of(_annotations(depth - 1), models(depth - 1))
    return st.one_of(leaves, inner, inner.map(lambda item: list[item]))


@st.composite
def models(draw, depth=2):
    keys = draw(
        st.lists(st.sampled_from(["a", "steps", "b/c", "d-e"]), min_size=1, max_size=3, unique=True)
    )
    fields = {
        f"f{index}": (Annotated[draw(_annotations(depth)), tr.Key(key)], ...)
        for index, key in enumerate(keys)
    }
    return create_model("Record", **fields)
