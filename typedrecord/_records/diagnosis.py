"""Every fault of one record, for `errors()`.

Reading and writing stop at a record's first fault, which keeps them quick. These functions go over
a refused record again, and put a `Fault` in the place of each bad value instead of raising it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from typedrecord._errors import FaultDetails
from typedrecord._faults import Entry, Fault, Step, as_fault, spell
from typedrecord._models import binding as bindings
from typedrecord._models.core_schemas import CappedValidator
from typedrecord._models.structs import StructBinding, UnionBinding
from typedrecord._models.validation import fault_of
from typedrecord._schema import nodes

if TYPE_CHECKING:
    from typedrecord._records.model import ModelCodec

_Place = tuple[Step, ...]

# Stands for a bad item, so that the items after it keep their indexes.
_SPOILT: Any = object()

MOST_FAULTS = 1000
_UNLISTED = Fault("")  # Stands for each fault past that number.


class _Found:
    """A record's first faults. `count` is of all of them, and `values` of the values looked at."""

    def __init__(self) -> None:
        self.listed: list[Fault] = []
        self.count = self.values = 0

    def note(self, fault: Fault, place: _Place = ()) -> Any:
        self.count += 1
        if len(self.listed) < MOST_FAULTS and fault is not _UNLISTED:
            self.listed.append(fault.copy().under(*place))
        return _SPOILT


def details_of(fault: Fault, key: str | None) -> FaultDetails:
    field = spell(fault.path) or None
    return {
        "field": field,
        "key": key,
        "type": fault.rule,
        "msg": fault.cause,
        "input": fault.input,
    }


def faults_in_plain(
    codec: ModelCodec[Any], plain: Any, earlier: Iterable[Fault] = ()
) -> list[Fault]:
    """Return the Faults that were put in a plain record, and those that validating it finds.

    They follow the `earlier` ones. After `MOST_FAULTS`, one last entry counts the rest.
    """
    found = _Found()
    for fault in earlier:
        found.note(fault)
    start = len(found.listed)
    data = _lifted(codec.binding, plain, (), found)
    if data is not _SPOILT and found.count == len(found.listed):
        capped = None
        if found.values > MOST_FAULTS:
            capped = CappedValidator(codec.binding.declared.adapter.core_schema, MOST_FAULTS)
        try:
            (codec._validating(capped) if capped else codec._validate)(data)
        except ValidationError as error:
            for fault in _independent(codec._details(error), codec.binding, found.listed[start:]):
                found.note(fault)
            found.count += capped.unlisted if capped else 0
        except Exception:  # A validator broke, perhaps on a field that was left out for its fault.
            pass
    if unlisted := found.count - len(found.listed):
        cause = f"{unlisted:,} more faults are not listed"
        found.listed.append(Fault(cause, rule="too_many_faults", input=unlisted))
    return found.listed


def _independent(
    details: list[ErrorDetails], root: bindings.Binding, known: list[Fault]
) -> Iterator[Fault]:
    """Yield pydantic's errors, except those that we caused by leaving the known faults out."""
    bad = {tuple(fault.path) for fault in known if fault.path}
    around = {tuple(fault.path[:depth]) for fault in known for depth in range(len(fault.path))}
    for detail in details:
        path = tuple(root.trace(detail["loc"]))
        is_inside = any(path[: depth + 1] in bad for depth in range(len(path)))
        is_misled = path in around and not detail["type"].startswith("too_")
        is_left_out = detail["input"] is _SPOILT or (known and detail["type"] == "missing")
        if not (is_inside or is_misled or is_left_out):
            yield fault_of(detail).under(*path)


def _lifted(binding: bindings.Binding, plain: Any, place: _Place, faults: _Found) -> Any:
    """Like `binding.lift`, but add each fault to `faults` and go on instead of raising it."""
    faults.values += 1
    if isinstance(plain, Fault):
        return faults.note(plain, place)
    match binding:
        case bindings.MaybeBinding() if plain is not None:
            return _lifted(binding.item, plain, place, faults)
        case UnionBinding() if not isinstance(plain.get(binding.node.tag), Fault):
            member = binding.node.member_for(plain[binding.node.tag])
            return _lifted(
                binding.members[binding.node.members.index(member)], plain, place, faults
            )
        case StructBinding():
            values, count = {}, faults.count
            for name, value in plain.items():
                if name == nodes.EXTRA:  # They are there only if they were found to be sound.
                    continue
                if name not in binding.fields:  # A fault of the whole model, such as an extra key.
                    faults.note(value, place)
                    continue
                data = _lifted(binding.fields[name], value, (*place, name), faults)
                if data is not _SPOILT or binding.declared.cls is tuple:  # Its items go by place.
                    values[name] = data
            data = _SPOILT if plain and not values else _attempt(binding.as_input, values)
            if not isinstance(data, Fault):
                return data
            # It builds its own instance, which a field that was left out is enough to stop.
            return _SPOILT if faults.count > count else faults.note(data, place)
        case bindings.CollectionBinding():
            items = enumerate(plain)
            return binding.container(
                [_lifted(binding.item, item, (*place, index), faults) for index, item in items]
            )
        case bindings.DictBinding() if (keys := _distinct_keys(binding, plain)) is not None:
            return {
                key: _lifted(binding.values, entry["values"], (*place, Entry(key)), faults)
                for key, entry in zip(keys, plain, strict=True)
            }
    count = faults.count
    for inner, fault in _faults_inside(plain, place):
        faults.note(fault, inner)
    if faults.count > count:
        return _SPOILT
    data = _attempt(binding.lift, plain)
    return faults.note(data, place) if isinstance(data, Fault) else data


def _distinct_keys(binding: bindings.DictBinding, plain: list[Any]) -> list[Any] | None:
    if any(isinstance(entry, Fault) or isinstance(entry["keys"], Fault) for entry in plain):
        return None
    keys = [_attempt(binding.keys.lift, entry["keys"]) for entry in plain]
    return keys if len({key for key in keys if not isinstance(key, Fault)}) == len(keys) else None


def _faults_inside(plain: Any, place: _Place) -> Iterator[tuple[_Place, Fault]]:
    if isinstance(plain, Fault):
        yield place, plain
    elif isinstance(plain, dict | list):
        for step, value in plain.items() if isinstance(plain, dict) else enumerate(plain):
            yield from _faults_inside(value, (*place, step))


def lowered(binding: bindings.Binding, value: Any, tally: Iterator[int] | None = None) -> Any:
    """Like `binding.lower`, but put a Fault in the place of each value that is refused."""
    plain, tally = _attempt(binding.lower, value), tally or itertools.count()
    if not isinstance(plain, Fault):
        return plain
    match binding if plain.path else None:  # The fault is in a part, and others may have more.
        case bindings.MaybeBinding() as maybe:
            return lowered(maybe.item, value, tally)
        case UnionBinding() as union:
            own = (member for member in union.members if type(value) is member.declared.cls)
            return next((lowered(member, value, tally) for member in own), plain)
        case StructBinding() as struct:
            values = struct.values_of(value)
            absent = Fault("the field has no value", rule="missing")
            return {
                name: lowered(field, values[name], tally) if name in values else absent
                for name, field in struct.fields.items()
            }
        case bindings.CollectionBinding() as collection:
            return [lowered(collection.item, item, tally) for item in value]
        case bindings.DictBinding(keys=keys, values=items) if isinstance(value, Mapping):
            return [
                {"keys": lowered(keys, key, tally), "values": lowered(items, item, tally)}
                for key, item in value.items()
            ]
    return plain if next(tally) < MOST_FAULTS else _UNLISTED


def _attempt(convert: Callable[[Any], Any], value: Any) -> Any:
    try:
        return convert(value)
    except (ValueError, Fault) as error:
        return as_fault(error, value)
