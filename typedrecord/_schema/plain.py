"""Plain values as strict JSON. What JSON lacks goes under a `$` key, which no field can have."""

import base64
import json
import math
from typing import Any

import numpy as np

from typedrecord._wire.examples.companions import Zoned


def to_json_value(plain: Any) -> Any:
    match plain:
        case dict():
            return {name: to_json_value(value) for name, value in plain.items()}
        case list() | tuple():
            return [to_json_value(item) for item in plain]
        case bytes():
            return {"$bytes": base64.b64encode(plain).decode()}
        case Zoned():
            return {"$time": int(plain), "zone": plain.zone}
        case float() if not math.isfinite(plain):
            return {"$float": str(plain)}
        case np.ndarray():
            data = plain.astype(plain.dtype.newbyteorder("<")).tobytes()
            return {"$array": to_json_value(data), "dtype": plain.dtype.name, "shape": plain.shape}
    return plain


def from_json_value(value: Any) -> Any:
    match value:
        case {"$bytes": text}:
            return base64.b64decode(text, validate=True)
        case {"$float": text}:
            return float(text)
        case {"$time": count, "zone": zone}:
            return Zoned(count, zone)
        case {"$array": data, "dtype": dtype, "shape": shape}:
            flat = np.frombuffer(from_json_value(data), np.dtype(dtype).newbyteorder("<"))
            return flat.astype(dtype).reshape(shape)
        case dict():
            return {name: from_json_value(item) for name, item in value.items()}
        case list():
            return [from_json_value(item) for item in value]
    return value


def freeze(plain: Any) -> str:
    return json.dumps(to_json_value(plain))


def thaw(text: str) -> Any:
    return from_json_value(json.loads(text))
