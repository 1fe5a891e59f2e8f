"""Sending a job to workers, which cannot import a class that a script or a notebook defines.

Spark and Ray each have a cloudpickle, which sends such a class by value. Three things go wrong:

- `dataclasses.MISSING` arrives as another object, so every field seems to have a default.
- Pydantic keeps the locals of a function that defines a model, and a Spark session does not pickle.
- An annotation in quotes names something in a `__main__` that the worker does not have.
"""

import dataclasses
import functools
import inspect
import io
import pickle
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

from typing_extensions import get_type_hints

T = TypeVar("T")

_LOCALS = "__pydantic_parent_namespace__"


class Parcel(Generic[T]):
    """A value, pickled by the engine's pickler after its classes' resolved annotations."""

    def __init__(self, value: T, engines_pickler: Any) -> None:
        scripts_classes: list[type] = []
        left_out = {id(dataclasses.MISSING): "MISSING"}

        class Pickler(engines_pickler):  # type: ignore[misc]
            def persistent_id(self, item: object) -> str | None:
                if isinstance(item, type):
                    if item.__module__ == "__main__" and item not in scripts_classes:
                        scripts_classes.append(item)
                    if names := vars(item).get(_LOCALS):
                        left_out[id(names)] = _LOCALS
                return left_out.get(id(item))

        rehearsal, annotations = Pickler(io.BytesIO()), {}
        rehearsal.dump(value)
        for cls in scripts_classes:  # It grows, since annotations can name more classes.
            with suppress(NameError):  # Then the codec did without them here too.
                hints = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
                annotations[cls] = {name: hints[name] for name in inspect.get_annotations(cls)}
                rehearsal.dump(annotations[cls])
        pickler = Pickler(file := io.BytesIO())
        pickler.dump(annotations)  # First, since a codec is compiled as it is unpickled.
        pickler.dump(value)
        self._data = file.getvalue()

    def open(self) -> T:
        return cast(T, _unpickled(self._data))


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> object:
        return None if name == _LOCALS else dataclasses.MISSING


@functools.lru_cache(maxsize=8)  # A worker runs many of a job's tasks, and compiles its model once.
def _unpickled(data: bytes) -> object:
    unpickler = _Unpickler(io.BytesIO(data))
    for cls, hints in unpickler.load().items():
        cls.__annotations__ = hints
        for name in hints.keys() & getattr(cls, "__dataclass_fields__", {}).keys():
            cls.__dataclass_fields__[name].type = hints[name]
    return unpickler.load()
