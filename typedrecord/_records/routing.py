"""Plans the quick route by which the kernel converts a record's objects to cells and back.

A route is a tree of *stops*, one for each part of the record. A field that the kernel cannot
convert gets a *detour*, which calls the binding's Python code instead.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from typedrecord._faults import Fault
from typedrecord._models import binding as b
from typedrecord._models.checks import FieldChecks
from typedrecord._models.classes import OMITTED, Model
from typedrecord._models.structs import OmittableBinding, StructBinding
from typedrecord._records.assembly import Assembler
from typedrecord._records.shredding import shredder
from typedrecord._schema import nodes
from typedrecord._schema.tree import Child, Column, Group, Optional, Part, Repeated
from typedrecord._wire import routes
from typedrecord._wire.numbers import INT64_MAX, INT64_MIN
from typedrecord._wire.slots import MISSING, Slot

Limits = Sequence[tuple[str, Any]]


class _OffRoute(Exception):
    """The kernel cannot convert this part, so Python converts the field that holds it."""


class Unroutable(Exception):
    """Some part can be checked only with the whole record."""


def route_for(
    binding: StructBinding, root: Group, slots: Sequence[Slot], demand: FieldChecks
) -> routes.Stop:
    """Return a route that also checks all that `demand` asks. Raises Unroutable if none can."""
    return _Planner(slots).stop(binding, root, demand, in_list=False)


class _Planner:
    def __init__(self, slots: Sequence[Slot]) -> None:
        self._assembler = Assembler(slots)

    def stop(
        self, binding: b.Binding, part: Part, demand: FieldChecks, in_list: bool
    ) -> routes.Stop:
        if demand.is_known:
            try:
                return self._stop(binding, part, demand, in_list)
            except (_Unmeasurable, Unroutable):
                pass
        return replace(self._stop(binding, part, FieldChecks(), in_list), check=_check_of(demand))

    def _stop(
        self, binding: b.Binding, part: Part, demand: FieldChecks, in_list: bool
    ) -> routes.Stop:
        match binding, part:
            case StructBinding(), Group():
                return self._fields(binding, part, demand, in_list)
            case b.MaybeBinding(), Optional(witness=None):
                return routes.Choice(
                    absent=OMITTED if isinstance(binding, OmittableBinding) else None,
                    item=self.stop(binding.item, part.inner, demand.part(0), in_list),
                    slots=() if in_list else part.slots,
                    gaps=() if in_list else part.gaps,
                    lengths=_lengths_of(part),
                )
            case b.CollectionBinding(), Repeated() | Column() if binding.container in (list, tuple):
                return self._items(binding, part, demand, in_list)
            case _, Column(leaf=nodes.Scalar() as node):
                return _value(binding, node, part, demand, in_list)
            case b.TensorBinding(), Column(leaf=nodes.Tensor() as node) if not in_list:
                return _array(binding, node, part, demand)
        raise _OffRoute

    def _fields(
        self, binding: StructBinding, group: Group, demand: FieldChecks, in_list: bool
    ) -> routes.Fields:
        stops = []
        for index, child in enumerate(group.children):
            inner, asked = binding.fields[child.name], demand.part(index)
            try:
                stops.append(self.stop(inner, child.inner, asked, in_list))
            except _OffRoute:
                if in_list:
                    raise
                stops.append(self._detour(inner, child, asked))
        declared = binding.declared
        return routes.Fields(
            names=[child.name for child in group.children],
            stops=stops,
            defaulted=[
                child.slots if child.if_missing == "default" and not in_list else ()
                for child in group.children
            ],
            models=declared.classes if isinstance(declared, Model) else (),
            values_of=binding.all_values_of,
            as_input=binding.as_input if binding.rearranges else None,
            made=None if binding.attributes else demand.plain_model,
            defaults=[demand.part(index).make_default for index in range(len(stops))],
        )

    def _items(
        self,
        binding: b.CollectionBinding,
        part: Repeated | Column,
        demand: FieldChecks,
        in_list: bool,
    ) -> routes.Items:
        limits, asked, first = list(demand.limits), demand.part(0), part.strands[0]
        item: routes.Stop
        if isinstance(part, Repeated):
            if part.node.steps:
                raise _OffRoute
            item = self.stop(binding.item, part.inner, asked, True)
        elif isinstance(part.leaf, nodes.Fixed):
            item = self.stop(binding.item, replace(part, leaf=part.leaf.item), asked, True)
            limits += [("min_length", part.leaf.size), ("max_length", part.leaf.size)]
        else:
            raise _OffRoute
        return routes.Items(
            container=binding.container,
            item=item,
            is_cell=not in_list and binding.as_is and len(part.slots) == 1 and item.check is None,
            slots=() if in_list else part.slots,
            counter=first.lengths[0] if first.lengths else first.values,
            width=1 if first.lengths or isinstance(part, Column) else first.width or 1,
            lengths=_lengths_of(part) if isinstance(part, Repeated) else (),
            **_bounds("length", limits),
        )

    def _detour(self, binding: b.Binding, child: Child, demand: FieldChecks) -> routes.Detour:
        lower, shred, lift = binding.lower, shredder(child.inner), binding.lift
        fill, name = self._assembler.filler(child), child.name
        if nodes.holds_extras(binding.node):
            lower = partial(_without_extras, lower)

        def read(cells: list[Any]) -> Any:
            record: dict[str, Any] = {}
            fill(record, cells)
            return lift(record[name]) if record else MISSING

        is_cell = binding.as_is and len(child.slots) == 1
        return routes.Detour(
            slots=child.slots,
            write=None if is_cell else lambda value: shred(lower(value)),
            read=read,
            check=None if demand.is_type_only else _check_of(demand),
        )


def _without_extras(lower: routes.Convert, value: Any) -> Any:
    """Raises Fault for extra fields, whose companions only the careful way writes."""
    pending = [plain := lower(value)]
    while pending:
        if isinstance(part := pending.pop(), dict) and nodes.EXTRA in part:
            raise Fault("a route stores no extra fields")
        pending += part.values() if isinstance(part, dict) else part if type(part) is list else ()
    return plain


def _check_of(demand: FieldChecks) -> Callable[[Any], bool]:
    if demand.checker is None:
        raise Unroutable
    return demand.checker()


def _lengths_of(part: Optional | Repeated) -> list[int]:
    return [] if part.ragged is None else [strand.lengths[part.ragged] for strand in part.strands]


def _value(
    binding: b.Binding, node: nodes.Scalar, column: Column, demand: FieldChecks, in_list: bool
) -> routes.Value:
    element, strand = node.stored_as, column.strands[0]
    from_wire = element.overrides("from_wire")
    lift: routes.Convert | None = binding.lift if binding.lifts else None
    if is_scalar := type(binding) in (b.ScalarBinding, b.RoundingBinding):
        lift = cast(b.ScalarBinding, binding).load  # The same, with one call fewer.
    load = (lambda wire: lift(from_wire(wire))) if lift and from_wire else lift or from_wire
    exact, table = element.python_type if binding.as_is else None, None
    if options := binding.options_as_held():
        exact = type(next(iter(options.values())))
        table = {option: element.to_wire(plain) for plain, option in options.items()}
    measures = {"int64": "int", "float32": "float", "float64": "float", "object": "length"}
    return routes.Value(
        slot=strand.values,
        place="next" if in_list else "cell" if strand.bare else "only",
        exact=exact,
        table=table,
        lower=binding.lower,
        to_wire=element.overrides("to_wire"),
        load=load,
        is_final=table is not None or is_scalar,
        **_bounds(measures.get(element.dtype), demand.limits),
    )


def _array(
    binding: b.TensorBinding, node: nodes.Tensor, column: Column, demand: FieldChecks
) -> routes.Value:
    """Return the stop for a flat array of the wire's own dtype. Raises _OffRoute for others."""
    if len(node.shape) != 1 or not replace(node, shape=(None,)).is_feature:
        raise _OffRoute
    size = [(name, node.shape[0]) for name in ("min_length", "max_length") if node.shape[0]]
    return routes.Value(
        slot=column.slots[0],
        place="cell",
        exact=np.ndarray,
        table=None,
        lower=binding.lower,
        to_wire=None,
        load=None,
        is_final=True,
        **_bounds("length", [*demand.limits, *size]),
    )


class _Unmeasurable(Exception):
    """The kernel could not test a limit exactly as pydantic does."""


def _bounds(measure: str | None, limits: Limits) -> dict[str, Any]:
    """The limits as one inclusive range."""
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
            raise _Unmeasurable
        if name in ("gt", "lt"):
            step = 1 if name == "gt" else -1
            limit = math.nextafter(limit, step * math.inf) if is_float else limit + step
        if name in ("gt", "ge", "min_length"):
            low = max(low, limit)
        else:
            high = min(high, limit)
    if low > high:
        raise _Unmeasurable
    return {"measure": measure, "low": low, "high": high}
