"""Every fault of one record, for `errors()`.

The message needs only a record's first fault, so that is where reading and writing stop. To list
the others, the careful way goes on, and leaves each Fault in the plain record in the place of its
value. `faults_in` takes those out, and has pydantic judge the values that remain.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from typedrecord._faults import Entry, Fault, Step, as_fault
from typedrecord._models import binding as b
from typedrecord._models.core_schemas import CappedValidator
from typedrecord._models.structs import StructBinding, UnionBinding
from typedrecord._models.validation import fault_of, of_the_stored_members
from typedrecord._models.walk import BoundModel
from typedrecord._schema import nodes

MOST_FAULTS = 1000

_Place = tuple[Step, ...]
_HOLE: Any = object()  # Stands for a bad item, so that the items after it keep their indexes.
_UNLISTED = Fault("")  # Stands for each fault past the most.


class AlreadyListed(Fault):
    """Stands for a value that cannot be read because of a fault in its whole feature."""


class Collector:
    """Keeps a record's first faults, and counts the others."""

    def __init__(self) -> None:
        self.listed: list[Fault] = []
        self.unlisted = self.marks = 0

    def mark(self, fault: Fault) -> Fault:
        """Return what stands for a bad value in a plain record. Only so many take memory."""
        if isinstance(fault, AlreadyListed):
            return AlreadyListed("")
        self.marks += 1
        return fault if self.marks <= MOST_FAULTS else _UNLISTED

    def add(self, fault: Fault, place: _Place = ()) -> None:
        if isinstance(fault, AlreadyListed):
            return
        if fault is _UNLISTED or len(self.listed) == MOST_FAULTS:
            self.unlisted += 1
        else:
            self.listed.append(fault.copy().under(*place))


def lowered(binding: b.Binding, value: Any, found: Collector) -> Any:
    """`binding.lower`, with a Fault in the place of each value that is refused."""
    if not isinstance(plain := _attempt(binding.lower, value), Fault):
        return plain
    match binding if plain.path else None:  # The fault is in a part, and others may have more.
        case b.MaybeBinding(item=item):
            return lowered(item, value, found)
        case UnionBinding() as union:
            return lowered(union.member_for(value), value, found)
        case StructBinding() as struct:
            values, absent = struct.values_of(value), Fault("the field has no value", missing=True)
            return {
                name: lowered(field, values[name], found) if name in values else absent
                for name, field in struct.written.items()
            }
        case b.CollectionBinding(item=item):
            return [lowered(item, one, found) for one in value]
        case b.DictBinding(keys=keys, values=item) if isinstance(value, Mapping):
            return [
                {"keys": lowered(keys, key, found), "values": lowered(item, one, found)}
                for key, one in value.items()
            ]
    return found.mark(plain)


def faults_in(bound: BoundModel, plain: Any, found: Collector) -> list[Fault]:
    """Return those `found` so far, the Faults in a plain record, and those that pydantic finds.

    After `MOST_FAULTS`, one last entry counts the rest.
    """
    lifter = _Lifter(found)
    data = lifter.lift(bound.root, plain, ())
    if data is not _HOLE and len(lifter.holes) <= MOST_FAULTS:
        adapter = bound.root.declared.adapter
        is_long = lifter.values > MOST_FAULTS
        capped = CappedValidator(adapter.core_schema, MOST_FAULTS) if is_long else None
        try:
            strict = False if bound.needs_lax else None
            (capped or adapter.validator).validate_python(data, strict=strict)
        except ValidationError as error:
            _add_unless_from_holes(found, bound, error, lifter.holes)
            found.unlisted += capped.unlisted if capped else 0
        except Exception:  # A validator broke, perhaps on a field that was left out for its fault.
            pass
    if count := found.unlisted:
        cause = f"{count:,} more faults are not listed"
        return [*found.listed, Fault(cause, rule="too_many_faults", input=count)]
    return found.listed


def details_in(bound: BoundModel, error: ValidationError) -> list[Any]:
    details = error.errors(include_url=False)
    return of_the_stored_members(details) if bound.has_smart_union else details


def _add_unless_from_holes(
    found: Collector, bound: BoundModel, error: ValidationError, holes: list[_Place]
) -> None:
    """Add pydantic's errors, except those that we caused by leaving the bad values out."""
    bad = set(holes)
    around = {hole[:depth] for hole in holes for depth in range(len(hole))}
    for detail in details_in(bound, error):
        path = tuple(bound.root.trace(detail["loc"]))
        is_inside = any(path[: depth + 1] in bad for depth in range(len(path)))
        is_misled = path in around and not detail["type"].startswith("too_")
        is_left_out = detail["input"] is _HOLE or (holes and detail["type"] == "missing")
        if not (is_inside or is_misled or is_left_out):
            found.add(fault_of(detail), path)


class _Lifter:
    """Makes pydantic's input as `binding.lift` does, and leaves a hole for each bad value."""

    def __init__(self, found: Collector) -> None:
        self._found = found
        self.holes: list[_Place] = []  # The first of them.
        self.values = self._faults = 0

    def lift(self, binding: b.Binding | None, plain: Any, place: _Place) -> Any:
        """Without a binding, this only looks for Faults."""
        self.values += 1
        before = self._faults
        if isinstance(plain, Fault):
            self._found.add(plain, place)
            self._faults += 1
            self.holes += [(*place, *plain.path)] * (len(self.holes) <= MOST_FAULTS)
            return _HOLE
        match binding:
            case b.MaybeBinding() if plain is not None:
                return self.lift(binding.item, plain, place)
            case UnionBinding(node=node) if not isinstance(plain.get(node.tag), Fault):
                index = node.members.index(node.member_for(plain[node.tag]))
                return self.lift(binding.members[index], plain, place)
            case StructBinding(fields=fields):
                values = {}
                for name, value in plain.items():
                    if name in fields:
                        data = self.lift(fields[name], value, (*place, name))
                        if data is not _HOLE or binding.declared.cls is tuple:  # It goes by place.
                            values[name] = data
                    elif name != nodes.EXTRA:  # A fault of the whole model, such as an extra key.
                        self.lift(None, value, place)
                data = _HOLE if plain and not values else _attempt(binding.as_input, values)
                if isinstance(data, Fault):  # It makes an instance, which one hole can prevent.
                    return _HOLE if self._faults > before else self.lift(None, data, place)
                return data
            case b.CollectionBinding(item=item):
                items = [self.lift(item, one, (*place, at)) for at, one in enumerate(plain)]
                return binding.container(items)
            case b.DictBinding() if (keys := _distinct_keys(binding, plain)) is not None:
                return {
                    key: self.lift(binding.values, entry["values"], (*place, Entry(key)))
                    for key, entry in zip(keys, plain, strict=True)
                }
        parts: Iterable[tuple[Step, Any]] = enumerate(plain) if isinstance(plain, list) else ()
        for step, part in plain.items() if isinstance(plain, dict) else parts:
            self.lift(None, part, (*place, step))
        if binding is None or self._faults > before:
            return _HOLE
        data = _attempt(binding.lift, plain)
        return self.lift(None, data, place) if isinstance(data, Fault) else data


def _distinct_keys(binding: b.DictBinding, plain: list[Any]) -> list[Any] | None:
    if any(isinstance(entry, Fault) or isinstance(entry["keys"], Fault) for entry in plain):
        return None
    keys = [_attempt(binding.keys.lift, entry["keys"]) for entry in plain]
    return keys if len({key for key in keys if not isinstance(key, Fault)}) == len(keys) else None


def _attempt(convert: Callable[[Any], Any], value: Any) -> Any:
    try:
        return convert(value)
    except (ValueError, Fault) as error:
        return as_fault(error, value)
