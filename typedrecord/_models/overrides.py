"""How to store a type or a field of a class that the user cannot edit."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from typedrecord._errors import SchemaError
from typedrecord._faults import brief
from typedrecord._models.classes import Dataclass, Model, record_class, types_within
from typedrecord._models.constraints import declared_in
from typedrecord._schema.problems import Problems, Unstorable
from typedrecord._types.aliases import Sized
from typedrecord._types.annotations import Unwrapped, unwrap, unwrap_field
from typedrecord._types.markers import AsJson, HidingMarker, Keep, Marker, Via

_WAYS_TO_STORE = (Sized, Via, AsJson)


class Overrides:
    """An override is an annotation, or a lone marker to add to the annotation that is there."""

    def __init__(self, given: Mapping[Any, Any]) -> None:
        if not isinstance(given, Mapping):
            raise SchemaError(f"overrides maps types or dotted paths to types, not {brief(given)}")
        self._by_path = {key: value for key, value in given.items() if isinstance(key, str)}
        self._by_type = [entry for entry in given.items() if not isinstance(entry[0], str)]
        self._paths_seen: set[str] = set()

    def at_path(self, parts: Unwrapped, *paths: str, defaults_to_none: bool = False) -> Unwrapped:
        """Apply the override of the first of a field's paths that has one."""
        self._paths_seen.update(paths)
        path = next((path for path in paths if path in self._by_path), None)
        return parts if path is None else _overridden(parts, self._by_path[path], defaults_to_none)

    def keeps(self, holder: str, name: str) -> bool:
        """Whether a path has `Keep`. Any other override of it is left to count as unused."""
        path = f"{holder}.{name}".removeprefix(".")
        if is_kept := isinstance(self._by_path.get(path), Keep):
            self._paths_seen.add(path)
        return is_kept

    def of_type(self, parts: Unwrapped, used: tuple[Any, ...]) -> tuple[Unwrapped, tuple[Any, ...]]:
        """The parts to store, and the types that must not be overridden again inside them.

        A field that says how it is stored, as a `Float32` does, keeps its own way.
        """
        if self._by_type and not parts.is_overridden and not parts.marker(_WAYS_TO_STORE):
            for declared in (*parts.names, *parts.options[:1] * (len(parts.options) == 1)):
                for key, override in self._by_type:
                    if key == declared and key not in used:
                        return _overridden(parts, override), (*used, key)
            for key, override in self._by_type:
                if len(parts.options) > 1 and unwrap(key).options == parts.options:
                    return _overridden(parts, override), used
        return parts, used

    def hiding_marker(self, parts: Unwrapped) -> HidingMarker | None:
        return self.of_type(parts, ())[0].marker(HidingMarker)

    def hiding_marker_in(self, cls: Any, name: str) -> HidingMarker | None:
        try:
            info = declared.fields.get(name) if (declared := record_class(cls)) else None
            return self.hiding_marker(unwrap_field(info)) if info else None
        except Unstorable:  # Inside JSON, only pydantic needs to know the class's fields.
            return None

    def in_json(
        self, model: Any, paths: Iterable[str], around: Collection[Any]
    ) -> dict[tuple[Any, ...], HidingMarker]:
        """Return the overrides that reach into the JSON at one of `paths`, by class and field.

        Those of a class that is `around` it count too, so that one covers a whole tree.
        """
        found: dict[tuple[Any, ...], HidingMarker] = {}
        inside = tuple(f"{path}." for path in paths)
        for path, marker in self._by_path.items():
            if isinstance(marker, HidingMarker):
                for cls, name in _fields_at(model, path.split(".")):
                    if path.startswith(inside) or cls in around:
                        found[cls, name] = marker
                        self._paths_seen.add(path)
        return found

    def report_unused(self, problems: Problems) -> list[str]:
        """Add a problem for each path that matched no field, and return those paths."""
        unused = [path for path in self._by_path if path not in self._paths_seen]
        for path in unused:
            near = difflib.get_close_matches(path, self._paths_seen, 1)
            remedy = f"did you mean {near[0]!r}?" if near else "join its fields' names with dots"
            cause = f"the override {path!r} matches no field"
            problems.add(problems.model, Unstorable(cause, remedy))
        return unused


def _overridden(parts: Unwrapped, override: Any, defaults_to_none: bool = False) -> Unwrapped:
    """A field such as `size: int = None` can hold None, so its override may add `| None`."""
    if isinstance(override, Marker):
        kept = parts.without(_WAYS_TO_STORE if isinstance(override, _WAYS_TO_STORE) else ())
        return replace(parts, metadata=[*kept.metadata, override])
    new = unwrap(override)
    if added := declared_in(new.metadata).items() - declared_in(parts.metadata).items():
        cause = f"its override has the constraint {min(added)[0]}, which the class would not check"
        raise Unstorable(cause, "say only how it is stored")
    declared = tuple(_classes_in(parts))
    for cls in _classes_in(new) if declared and object not in declared else ():
        if cls is not object and not issubclass(cls, declared):
            cause = f"its override names {cls.__name__}, which the class would refuse"
            raise Unstorable(cause, "name the declared class or its subclasses")
    # The field's constraints come after a `Sized`, and the override's markers after the field's.
    markers = [item for item in new.metadata if isinstance(item, Marker)]
    metadata = [*new.without(Marker).metadata, *parts.without(_WAYS_TO_STORE).metadata, *markers]
    optional = parts.optional or (new.optional and defaults_to_none)
    return replace(new, metadata=metadata, optional=optional, is_overridden=True)


def _classes_in(parts: Unwrapped) -> Iterator[type]:
    """The models and dataclasses that are named, at any depth of containers. `Any` is `object`."""
    for inner in types_within(parts):
        if inner.origin in (Any, object):
            yield object
        elif isinstance(record_class(inner.origin), Model | Dataclass):
            yield inner.origin


def _fields_at(annotation: Any, path: Sequence[str]) -> Iterator[tuple[type, str]]:
    """Yield the class and name of each field that a path leads to."""
    name, *rest = path
    inside = (parts.type for parts in types_within(unwrap(annotation)) if len(parts.options) == 1)
    for declared in filter(None, map(record_class, inside)):
        if name == declared.name and rest:
            yield from _fields_at(declared.annotation, rest)
        elif name in declared.fields and rest:
            yield from _fields_at(declared.fields[name].annotation, rest)
        elif name in declared.fields:
            yield declared.cls, name
