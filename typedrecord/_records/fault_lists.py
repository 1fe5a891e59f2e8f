"""Every fault of one record, for `errors()`.

The message needs only a record's first fault, so that is where reading and writing stop. To list
the others, the same careful way runs with a `FaultList`, and goes on:

1. The assembler, or a table's parser, leaves each Fault in the plain record as a *mark*.
2. The bindings give each part to `attempt`, which lists its mark or its own fault, and returns
   `HOLE` for it.
3. Pydantic judges the values that remain.
"""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import ValidationError

from typedrecord._faults import HOLE, AlreadyListed, Fault, Path, Step, as_fault
from typedrecord._models.binding import Composite
from typedrecord._models.core_schemas import CappedValidator
from typedrecord._models.validation import fault_of, of_the_stored_members
from typedrecord._models.walk import BoundModel

MOST_FAULTS = 1000

_UNLISTED = Fault("")  # Stands for each fault past the most.


class FaultList:
    """Keeps a record's first faults, and counts the others."""

    def __init__(self) -> None:
        self.listed: list[Fault] = []
        self.marks = self._unlisted = self._values = self._bad_values = 0
        self._place: Path = []
        self._holes: set[tuple[Step, ...]] = set()  # The places of the first bad values.
        self._is_lifting = False

    def mark(self, fault: Fault) -> Fault:
        """Return what stands for a bad value in a plain record. Only so many take memory."""
        if isinstance(fault, AlreadyListed):
            return HOLE
        self.marks += 1
        return fault if self.marks <= MOST_FAULTS else _UNLISTED

    def add(self, fault: Fault, place: Iterable[Step] = ()) -> None:
        if isinstance(fault, AlreadyListed):
            return
        if fault is _UNLISTED or len(self.listed) == MOST_FAULTS:
            self._unlisted += 1
        else:
            self.listed.append(fault.with_traceback(None).under(*place))

    def attempt(self, convert: Callable[..., Any], value: Any, *steps: Step) -> Any:
        outside, before = len(self._place), self._bad_values
        self._place += steps
        self._values += 1
        try:
            if isinstance(value, Fault):
                self._refuse(value)
            elif isinstance(getattr(convert, "__self__", None), Composite):
                return convert(value, self)
            else:  # It takes its value whole, as `Via` does, so that must have no mark inside.
                self._find_marks(value)
                return convert(value) if self._bad_values == before else HOLE
        except (ValueError, Fault) as error:
            if self._bad_values == before:  # Otherwise a hole may have caused it.
                self._refuse(as_fault(error, value))
        finally:
            del self._place[outside:]
        return HOLE

    def _find_marks(self, plain: Any) -> None:
        if self._is_lifting and isinstance(plain, list | dict):
            for step, part in plain.items() if isinstance(plain, dict) else enumerate(plain):
                self.attempt(lambda part: part, part, step)

    def _refuse(self, fault: Fault) -> None:
        self._bad_values += 1
        if len(self._holes) <= MOST_FAULTS:
            self._holes.add((*self._place, *fault.path))
        self.add(fault, self._place)

    def complete(self, bound: BoundModel, plain: Any) -> list[Fault]:
        """Return the faults so far, and those of a plain record, which this uses up.

        After `MOST_FAULTS`, one last entry counts the rest.
        """
        self._is_lifting = True
        data = self.attempt(bound.root.lift, plain)
        if data is not HOLE and len(self._holes) <= MOST_FAULTS:
            adapter = bound.root.declared.adapter
            is_long = self._values > MOST_FAULTS
            capped = CappedValidator(adapter.core_schema, MOST_FAULTS) if is_long else None
            try:
                strict = False if bound.needs_lax else None
                (capped or adapter.validator).validate_python(data, strict=strict)
            except ValidationError as error:
                self._add_unless_from_holes(bound, error)
                self._unlisted += capped.unlisted if capped else 0
            except Exception:  # A validator broke, perhaps on a field that was left out.
                pass
        if count := self._unlisted:
            cause = f"{count:,} more faults are not listed"
            return [*self.listed, Fault(cause, rule="too_many_faults", input=count)]
        return self.listed

    def _add_unless_from_holes(self, bound: BoundModel, error: ValidationError) -> None:
        """Add pydantic's errors, except those that we caused by leaving the bad values out."""
        holes = self._holes
        around = {hole[:depth] for hole in holes for depth in range(len(hole))}
        for detail in details_in(bound, error):
            path = tuple(bound.root.trace(detail["loc"]))
            # An item is told by its input, since pydantic numbers those of a set in its own order.
            steps = len(path) - (bool(path) and isinstance(path[-1], int))
            is_inside = any(path[: depth + 1] in holes for depth in range(steps))
            is_misled = path in around and not detail["type"].startswith("too_")
            is_left_out = detail["input"] is HOLE or (holes and detail["type"] == "missing")
            if not (is_inside or is_misled or is_left_out):
                self.add(fault_of(detail), path)


def details_in(bound: BoundModel, error: ValidationError) -> list[Any]:
    details = error.errors(include_url=False)
    return of_the_stored_members(details) if bound.has_smart_union else details
