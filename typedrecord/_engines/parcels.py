"""Sending a job to workers, which cannot import a class that a script or a notebook defines.

Spark and Ray each have a cloudpickle, which sends such a class by value. Two things get lost:

- `dataclasses.MISSING` arrives as another object, so every field seems to have a default.
- An annotation in quotes names something in a `__main__` that the worker does not have.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import io
import pickle
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

from typing_extensions import get_type_hints

T = TypeVar("T")


class Parcel(Generic[T]):
    """A value, pickled by the engine's pickler after its classes' resolved annotations."""

    def __init__(self, value: T, engines_pickler: Any) -> None:
        classes: list[type] = []

        class Pickler(engines_pickler):  # type: ignore[misc]
            def reducer_override(self, item: object) -> Any:
                if item is dataclasses.MISSING:
                    return getattr, (dataclasses, "MISSING")
                if isinstance(item, type) and item.__module__ == "__main__":
                    classes.append(item)
                return super().reducer_override(item)

        rehearsal, annotations = Pickler(io.BytesIO()), {}
        rehearsal.dump(value)
        for cls in classes:  # It grows, since annotations can name more classes.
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


@functools.lru_cache(maxsize=8)  # A worker runs many of a job's tasks, and compiles its model once.
def _unpickled(data: bytes) -> object:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    for cls, hints in unpickler.load().items():
        cls.__annotations__ = hints
        for name in hints.keys() & getattr(cls, "__dataclass_fields__", {}).keys():
            cls.__dataclass_fields__[name].type = hints[name]
    return unpickler.load()
