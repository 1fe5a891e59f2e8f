"""The codec of `dict`: an Example with no model."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from typedrecord._errors import DecodeError, EncodeError
from typedrecord._faults import Fault
from typedrecord._records.codec import Codec
from typedrecord._wire.examples.codec import Learner, WireCodec
from typedrecord._wire.examples.messages import serialize_features
from typedrecord._wire.examples.slots import NO_KIND, Form, Kind, Slot
from typedrecord.features import Feature, pack_bytes_list, pack_float_list, pack_int64_list

_TEXT = (bytes, bytearray, memoryview, str)
_KIND_OF: dict[Any, Kind] = {
    **dict.fromkeys((int, np.dtype(np.int64)), "int64"),
    **dict.fromkeys((float, np.dtype(np.float32)), "float"),
    **dict.fromkeys((bytes, str, type(None)), "bytes"),
}


def dict_codec() -> Codec[dict[str, Any]]:
    return Codec(pack=_pack, unpack=functools.partial(_unpack, Learner()))


def _unpack(learner: Learner, payload: bytes) -> dict[str, Any]:
    try:
        return learner.decode(payload)
    except Fault as fault:
        raise DecodeError(
            f"the record has feature lists, such as {fault.key!r}, which a dict cannot hold: "
            "read it with typedrecord.features.SequenceExample, or with a model that uses Steps()"
        ) from None


def _pack(record: dict[str, Any]) -> bytes:
    if not isinstance(record, Mapping):
        raise EncodeError(f"expected a dict, got {type(record).__name__}")
    if (payload := _pack_exact(record)) is not None:
        return payload
    features = {}
    for key, value in record.items():
        try:
            features[key] = _infer_feature(value)
        except EncodeError as error:
            raise EncodeError(f"feature {key!r}: {error}", field=str(key)) from None
    return serialize_features(features)


def _pack_exact(record: Mapping[str, Any]) -> bytes | None:
    """Pack a dict quickly, taking each feature's kind from its first value.

    Returns None if another value is not of exactly that type.
    """
    values = list(record.values())
    wire = _wire_for(tuple(record), tuple(map(_form_of, values)))
    return (
        None if wire is None else wire.encode_exact([NO_KIND if v is None else v for v in values])
    )


def _form_of(value: Any) -> tuple[Form, Any]:
    if type(value) is list:
        return "list", type(value[0]) if value else bytes
    return ("array", value.dtype) if type(value) is np.ndarray else ("one", type(value))


@functools.lru_cache(maxsize=64)
def _wire_for(keys: tuple[Any, ...], forms: tuple[tuple[Form, Any], ...]) -> WireCodec | None:
    slots = []
    for key, (form, item) in zip(keys, forms, strict=True):
        if type(key) is not str or not key.isprintable() or item not in _KIND_OF:
            return None
        slots.append(Slot(key, False, _KIND_OF[item], form, text=item is str))
    return WireCodec(slots, closed=False)


def _infer_feature(value: Any) -> Feature:
    if value is None:
        return Feature()
    if isinstance(value, (*_TEXT, numbers.Number, np.generic)):
        value = [value]
    if not isinstance(value, list | tuple):
        if not hasattr(value, "__array__"):
            raise EncodeError(f"cannot tell the kind of a {type(value).__name__}: use a model")
        value = np.asarray(value)
        if value.ndim > 1:
            raise EncodeError(
                f"the shape {value.shape} would be lost: flatten the array, or use a model"
            )
        if value.dtype.kind in "biuf":
            return pack_float_list(value) if value.dtype.kind == "f" else pack_int64_list(value)
        value = value.ravel().tolist()
    # An empty list is bytes, since that is the only kind that reads back as a list.
    if not value or isinstance(value[0], _TEXT):
        return pack_bytes_list(value)
    if all(isinstance(item, numbers.Integral | np.bool_) for item in value):
        return pack_int64_list(value)
    return pack_float_list(value)
