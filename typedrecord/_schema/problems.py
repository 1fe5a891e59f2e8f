"""Why a model cannot be stored, gathered so that one error can name every field."""

from __future__ import annotations

from typedrecord._base.errors import SchemaError, printable

WAY_OUT = "convert it with Via(wire_type, pack=..., unpack=...), or store it with AsJson()"


class Unstorable(Exception):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}: {remedy}")


class Problems:
    def __init__(self, model: str) -> None:
        self._model = model
        self._found: dict[tuple[str, str], None] = {}

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, field: str, problem: Unstorable) -> None:
        self._found[field, str(problem)] = None

    def covers(self, field: str) -> bool:
        """Whether something in this field was refused already, and so left out of the tree."""
        return any(f"{name}.".startswith(f"{field}.") for name, _ in self._found)

    def raise_if_any(self) -> None:
        if self._found:
            lines = "".join(f"\n  {printable(f'{name}: {text}')}" for name, text in self._found)
            raise SchemaError(f"{printable(self._model)} cannot be stored:{lines}")
