"""Bindings that run the user's conversions, `Via` and `AsJson`, and check that they are undone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from typedrecord._base.equality import first_difference
from typedrecord._base.errors import describe
from typedrecord._base.fault import Fault, spell
from typedrecord._models.binding import Binding
from typedrecord._models.validation import explain
from typedrecord._schema import nodes
from typedrecord._types.markers import Via

_JSON_OPTIONS = ("ser_json_", "val_json_", "use_enum_values", "regex_engine")


def _run(function: Callable[[Any], Any], value: Any, name: str) -> Any:
    try:
        return function(value)
    except ValidationError as error:
        detail = error.errors()[0]
        inside = f" at {spell(detail['loc'])!r}" if detail["loc"] else ""
        raise Fault(f"{name}{inside}: {explain(detail)}") from None
    except MemoryError:
        raise
    except Exception as error:
        raise Fault(f"{name} raised {describe(error)}") from error


def _check_undone(value: Any, again: Any, marker: str, rounded: bool = False) -> None:
    if difference := first_difference(value, again, rounded=rounded):
        where = f" at {spell(difference.path)!r}" if difference.path else ""
        raise Fault(f"{marker} unpacks a different value{where}: {difference.cause}")


class ViaBinding(Binding):
    def __init__(self, via: Via, annotation: Any, wire: Binding) -> None:
        self.annotation = annotation
        self.node = wire.node
        self.via = via
        self.wire = wire
        self._validate = TypeAdapter(via.wire_type).validate_python
        leaves = list(nodes.leaves_in(wire.node))
        self._lossy = any(isinstance(one, nodes.Tensor) and one.stored_as.lossy for one in leaves)
        self._rounds = any(
            isinstance(one, nodes.Scalar) and one.stored_as.kind == "float" for one in leaves
        )

    def lower(self, value: Any) -> Any:
        packed = _run(self.via.pack, value, "Via's pack")
        try:
            plain = self.wire.lower(packed)
        except (ValueError, Fault):
            # Only now, since pydantic would round a NumPy integer: let a list become an array.
            packed = _run(self._validate, packed, "Via's packed value")
            plain = self.wire.lower(packed)
        if self._lossy:
            again = _run(self.via.unpack, packed, "Via's unpack")
        else:  # From what is stored. A float in the value may be rounded, as a field's would be.
            again = self.lift(self.wire.lower(packed))
        _check_undone(value, again, "Via", rounded=self._rounds)
        return plain

    def lift(self, plain: Any) -> Any:
        packed = _run(self._validate, self.wire.lift(plain), "Via's packed value")
        return _run(self.via.unpack, packed, "Via's unpack")


class JsonBinding(Binding):
    node = nodes.Scalar("json")

    def __init__(self, annotation: Any, config: Mapping[str, Any]) -> None:
        self.annotation = annotation
        options: Any = {k: v for k, v in config.items() if k.startswith(_JSON_OPTIONS)}
        try:
            self._adapter = TypeAdapter(annotation, config=options or None)
        except PydanticUserError:  # A model or dataclass has options of its own.
            self._adapter = TypeAdapter(annotation)

    def lower(self, value: Any) -> Any:
        text = _run(self._dump, value, "AsJson")
        _check_undone(value, self.lift(text), "AsJson")
        return text

    def lift(self, plain: Any) -> Any:
        return _run(self._load, plain, "the JSON")

    def _dump(self, value: Any) -> str:
        data = self._adapter.dump_python(value, mode="json", round_trip=True, warnings=False)
        return to_json(_ordered(value, data)).decode()

    def _load(self, text: str) -> Any:
        return self._adapter.validate_json(text, by_name=True)


def _ordered(value: Any, data: Any) -> Any:
    """Sort the sets and dicts in `data`, the JSON form of `value`, so that the bytes are stable."""
    match value, data:
        case RootModel(), _:
            return _ordered(value.root, data)
        case set() | frozenset(), list():
            return sorted(data, key=to_json)
        case list() | tuple(), list() if len(value) == len(data):
            return list(map(_ordered, value, data))
        case Mapping(), dict() if len(value) == len(data):
            items = map(_ordered, value.values(), data.values())
            return dict(sorted(zip(data, items, strict=True)))
        case _, dict() if isinstance(value, BaseModel) or hasattr(value, "__dataclass_fields__"):
            fields = getattr(value, "__dict__", {})
            return {name: _ordered(fields.get(name), item) for name, item in data.items()}
    return data
