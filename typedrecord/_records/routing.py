"""Plans a codec's quick way: the route by which the kernel goes between objects and cells.

A route has a converter for each part of the record (see `routes.py`), which also tests the
part's limits. Where the kernel cannot test them, it asks pydantic about that part alone. Where it
cannot convert a field, it calls the careful way's functions for that field.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

import numpy as np

from typedrecord._faults import Fault
from typedrecord._models import binding as b
from typedrecord._models.checks import FieldChecks, ModelChecks
from typedrecord._models.classes import Model
from typedrecord._models.structs import StructBinding
from typedrecord._models.walk import BoundModel
from typedrecord._records.assembly import Assembler
from typedrecord._records.changes import has_settings
from typedrecord._records.shredding import shredder
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Child, Column, Group, OptionalValue, Repeated, Subtree
from typedrecord._wire.examples import routes
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.slots import MISSING
from typedrecord._wire.numbers import INT64_MAX, INT64_MIN

M = TypeVar("M")
Validators = tuple[Callable[[Any], M], Callable[[Any], M]]  # For a short payload, and a long one.


@dataclass(frozen=True, kw_only=True)
class QuickWay(Generic[M]):
    """What a model's codec can leave out of the careful way. By default, nothing."""

    encode: Callable[[Any], bytes | None] | None = None  # None from it declines the object.
    encode_valid: Callable[[Any], bytes | None] | None = None  # The same, with no validators.
    checks_all: bool = False  # Whether what `encode` takes need not be read back.
    types_suffice: bool = False  # Whether what the careful way takes need not be.
    finish: Callable[[Any], M | None] | None = None  # A payload to its record, or None.
    build: Callable[[list[Any]], Any] | None = None  # Cells to pydantic's input, or MISSING.
    lean: Validators[M] | None = None  # Without the checks that the wire has made.


class _NeedsPython(Exception):
    """The kernel cannot convert this part, so Python converts the field that holds it."""


class _NeedsPydantic(Exception):
    """This part's checks can be made only by validating what holds it."""


def quick_way(
    bound: BoundModel,
    layout: Layout,
    checks: ModelChecks,
    wire: WireCodec,
    is_lossy: bool,
    may_finish: bool,
) -> QuickWay[Any]:
    """Plan as much as the model allows. `may_finish` is False if pydantic must see each record."""
    # Without reading back, the guard knows only that the record's own fields take their defaults.
    excluded = bound.hidden.excluded_paths
    is_foreseen = not any(checks.calls_the_user or "." in path for path in excluded)
    stores_all = is_foreseen and not any(map(has_settings, b.bindings_in(bound.root)))
    types_suffice = stores_all and checks.root.is_type_only and not layout.extras
    quick: QuickWay[Any] = QuickWay(types_suffice=types_suffice)
    if long := checks.lean_validator(fails_fast=True):
        # Its errors are shown only if the user's code runs, and must then count the others.
        short = checks.lean_validator(fails_fast=False) if checks.calls_the_user else None
        quick = replace(quick, lean=(short or long, long))
    if layout.size_paths or not wire.shortcut:
        return quick
    planner, checking = _Planner(Assembler(layout.slots)), None
    if not (is_lossy and checks.calls_the_user):  # A validator must see an image as it is stored.
        with suppress(_NeedsPydantic):
            checking = planner.fields(bound.root, layout.root, checks.root)
    fields = checking or planner.fields(bound.root, layout.root, FieldChecks())
    route = wire.route(fields)
    extra_slots = [extras.slot for extras in layout.extras if extras.slot is not None]

    def build_unless_extras(cells: list[Any]) -> Any:
        return route.build(cells) if all(cells[s] is MISSING for s in extra_slots) else MISSING

    encode = route.encode
    if excluded:  # They are read where a file has them, and never written.
        asked, writer = checks.root if checking else FieldChecks(), replace(planner, writes=True)
        encode = wire.route(writer.fields(bound.root, layout.root, asked)).encode
    return replace(
        quick,
        encode=encode,
        encode_valid=None if checking else encode,
        checks_all=bool(checking) and stores_all,
        build=build_unless_extras if extra_slots else route.build,
        finish=route.finish if checking and may_finish and routes.can_finish(fields) else None,
    )


@dataclass(frozen=True)
class _Planner:
    assembler: Assembler
    in_list: bool = False
    writes: bool = False  # Whether the route is only for writing.

    def converter(self, binding: b.Binding, part: Subtree, checks: FieldChecks) -> routes.Converter:
        if checks.is_known:
            with suppress(_NeedsPydantic):
                return self._by_kind(binding, part, checks)
        return replace(self._by_kind(binding, part, FieldChecks()), check=_checker(checks))

    def _by_kind(self, binding: b.Binding, part: Subtree, checks: FieldChecks) -> routes.Converter:
        match binding, part:
            case StructBinding(), Group():
                return self.fields(binding, part, checks)
            case b.MaybeBinding(), OptionalValue(witness=None):
                return routes.ValueOrAbsent(
                    absent=binding.absent,
                    item=self.converter(binding.item, part.inner, checks.part(0)),
                    slots=() if self.in_list else part.slots,
                    gaps=() if self.in_list else part.gaps,
                    lengths=_row_lengths(part),
                )
            case b.CollectionBinding(), Repeated() | Column() if binding.container in (list, tuple):
                return self._items(binding, part, checks)
            case _, Column(leaf=nodes.Scalar() as node):
                return self._scalar(binding, node, part, checks)
            case b.TensorBinding(), Column(leaf=nodes.Tensor(shape=(size,)) as node) if (
                not self.in_list and replace(node, shape=(None,)).is_feature
            ):
                bounds = _bounds("length", [*checks.limits, *_exactly(size)])
                slot, lower = part.slots[0], binding.lower
                return routes.Value(slot=slot, exact=np.ndarray, lower=lower, **bounds)
        raise _NeedsPython

    def fields(self, binding: StructBinding, group: Group, checks: FieldChecks) -> routes.Fields:
        if not checks.is_known:
            raise _NeedsPydantic
        parts = []
        for index, child in enumerate(group.children):
            inner, asked = binding.fields[child.name], checks.part(index)
            try:
                if self.writes and child.field.excluded:
                    raise _NeedsPython
                parts.append(self.converter(inner, child.inner, asked))
            except _NeedsPython:
                if self.in_list:
                    raise
                parts.append(self._in_python(inner, child, asked))
        return routes.Fields(
            names=[child.name for child in group.children],
            parts=parts,
            defaulted=[
                child.slots if child.if_missing == "default" and not self.in_list else ()
                for child in group.children
            ],
            models=binding.declared.classes if isinstance(binding.declared, Model) else (),
            values_of=binding.all_values_of,
            as_input=binding.as_input if binding.rearranges else None,
            made=None if binding.attributes else checks.plain_model,
            defaults=[checks.part(index).make_default for index in range(len(parts))],
        )

    def _items(
        self, binding: b.CollectionBinding, part: Repeated | Column, checks: FieldChecks
    ) -> routes.Items:
        first, size = part.feature_sets[0], None
        if not all(column.fields[-1].is_kept for column in part.columns):
            raise _NeedsPython
        if isinstance(part, Repeated) and not part.node.steps:
            inner = part.inner
        elif isinstance(part, Column) and isinstance(part.leaf, nodes.Fixed):
            inner, size = replace(part, leaf=part.leaf.item), part.leaf.size
        else:
            raise _NeedsPython
        item = replace(self, in_list=True).converter(binding.item, inner, checks.part(0))
        slots = () if self.in_list else part.slots
        return routes.Items(
            container=binding.container,
            item=item,
            is_cell=binding.as_is and len(slots) == 1 and item.check is None,
            slots=slots,
            counter=first.lengths[0] if first.lengths else first.values,
            width=1 if first.lengths or isinstance(part, Column) else first.width or 1,
            lengths=_row_lengths(part) if isinstance(part, Repeated) else (),
            **_bounds("length", [*checks.limits, *_exactly(size)]),
        )

    def _scalar(
        self, binding: b.Binding, node: nodes.Scalar, column: Column, checks: FieldChecks
    ) -> routes.Value:
        element, features = node.stored_as, column.feature_sets[0]
        from_wire = element.overrides("from_wire")
        lift: routes.Convert | None = binding.lift if binding.lifts else None
        if is_scalar := type(binding) in (b.ScalarBinding, b.RoundingBinding):
            lift = cast(b.ScalarBinding, binding).load  # The same, with one call fewer.
        exact, table = element.python_type if binding.as_is else None, None
        if options := binding.options_as_held():
            exact = type(next(iter(options.values())))
            table = {option: element.to_wire(plain) for plain, option in options.items()}
        measures = {"int64": "int", "float32": "float", "float64": "float", "object": "length"}
        return routes.Value(
            slot=features.values,
            place="next" if self.in_list else "cell" if features.bare else "only",
            exact=exact,
            table=table,
            lower=binding.lower,
            to_wire=element.overrides("to_wire"),
            load=(lambda wire: lift(from_wire(wire))) if lift and from_wire else lift or from_wire,
            is_final=table is not None or is_scalar,
            **_bounds(measures.get(element.dtype), checks.limits),
        )

    def _in_python(self, binding: b.Binding, child: Child, checks: FieldChecks) -> routes.InPython:
        lower, shred, lift = binding.lower, shredder(child.inner), binding.lift
        fill, name = self.assembler.filler(child), child.name
        may_have_extras = nodes.holds_extras(binding.node)

        def write(value: Any) -> Sequence[Any]:
            plain = lower(value)
            if may_have_extras and _has_extras(plain):
                raise Fault("only the careful way writes extra fields")
            return shred(plain)

        def read(cells: list[Any]) -> Any:
            record: dict[str, Any] = {}
            fill(record, cells)
            return lift(record[name]) if record else MISSING

        if self.writes and child.field.excluded:
            absent = [MISSING] * len(child.slots)
            return routes.InPython(slots=child.slots, write=lambda value: absent, read=read)
        return routes.InPython(
            slots=child.slots,
            write=None if binding.as_is and len(child.slots) == 1 else write,
            read=read,
            check=None if checks.is_type_only else _checker(checks),
        )


def _has_extras(plain: Any) -> bool:
    if isinstance(plain, dict):
        return nodes.EXTRA in plain or any(map(_has_extras, plain.values()))
    return type(plain) is list and any(map(_has_extras, plain))


def _checker(checks: FieldChecks) -> Callable[[Any], bool]:
    if checks.checker is None:
        raise _NeedsPydantic
    return checks.checker()


def _row_lengths(part: OptionalValue | Repeated) -> list[int]:
    level = part.ragged
    return [] if level is None else [features.lengths[level] for features in part.feature_sets]


def _exactly(size: int | None) -> list[tuple[str, int]]:
    return [] if size is None else [("min_length", size), ("max_length", size)]


def _bounds(measure: str | None, limits: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """The limits as one inclusive range, if the kernel can test them exactly as pydantic does."""
    if not limits:
        return {}
    is_float = measure == "float"
    low, high = (-math.inf, math.inf) if is_float else (INT64_MIN, INT64_MAX)
    for name, limit in limits:
        if name == "allow_inf_nan":
            low, high = max(low, -sys.float_info.max), min(high, sys.float_info.max)
            continue
        is_exact = type(limit) is int and (not is_float or abs(limit) <= 2**53)
        is_exact |= is_float and type(limit) is float and math.isfinite(limit)
        if measure is None or not is_exact or name.endswith("length") != (measure == "length"):
            raise _NeedsPydantic
        if name in ("gt", "lt"):
            step = 1 if name == "gt" else -1
            limit = math.nextafter(limit, step * math.inf) if is_float else limit + step
        if name in ("gt", "ge", "min_length"):
            low = max(low, limit)
        else:
            high = min(high, limit)
    if low > high:
        raise _NeedsPydantic
    return {"measure": measure, "low": low, "high": high}
