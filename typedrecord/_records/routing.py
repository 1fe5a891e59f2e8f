"""Plans a codec's quick way: the route by which the kernel goes between objects and cells.

A route has a converter for each part of the record (see `routes.py`), which also tests the
part's limits. Where the kernel cannot test them, it asks pydantic about that part alone, or doubts
the records that have the part. Where it cannot convert a field, it calls the careful way's
functions for that field.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Generic, TypeVar, cast

import numpy as np
from pydantic_core import from_json, to_json

from typedrecord._faults import Fault
from typedrecord._models import binding as b
from typedrecord._models.after import AfterValidators
from typedrecord._models.checks import FieldChecks, ModelChecks, takes_any_json
from typedrecord._models.classes import Model
from typedrecord._models.custom import JsonBinding
from typedrecord._models.structs import BoxedBinding, StructBinding, UnionBinding
from typedrecord._models.walk import BoundModel
from typedrecord._records.assembly import Assembler
from typedrecord._records.changes import has_settings
from typedrecord._records.shredding import shredder
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Child, Column, Group, OptionalValue, Part, Repeated, Subtree
from typedrecord._wire.examples import routes
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.slots import MISSING
from typedrecord._wire.numbers import INT64_MAX, INT64_MIN

M = TypeVar("M")
Validators = tuple[Callable[[Any], M], Callable[[Any], M]]  # For a short payload, and a long one.


@dataclass(frozen=True, kw_only=True)
class QuickWay(Generic[M]):
    """What a model's codec can leave out of the careful way. By default, nothing."""

    route: Any = None  # See `WireCodec.route`.
    finish: Callable[[Any], M | None] | None = None  # The route's, if it leaves only `after` to do.
    after: AfterValidators | None = None
    types_suffice: bool = False  # Whether what the careful way takes need not be read back.
    lean: Validators[M] | None = None  # Without the checks that the wire has made.


class _NeedsPython(Exception):
    """The kernel cannot convert this part, so Python converts the field that holds it."""


class _NeedsPydantic(Exception):
    """The kernel cannot test this part's limits."""


def quick_way(
    bound: BoundModel, layout: Layout, checks: ModelChecks, wire: WireCodec, may_finish: bool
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
    if layout.size_paths or not (wire.shortcut and layout.slots):
        return quick
    planner = _Planner(Assembler(layout.slots), has_arrays=bool(layout.encodings))
    first = planner.fields(bound.root, layout.root, checks.root)
    finishes = may_finish and routes.can_finish(first)
    # A validator must see an image as it is stored.
    if not stores_all or (checks.calls_the_user and any(one.lossy for one in layout.encodings)):
        first = replace(first, is_doubted=True)
    route = wire.route(first, extras_from=layout.root.slots.stop)
    if not finishes:
        return replace(quick, route=route)
    after = AfterValidators.of(bound.root, checks.root)
    return replace(quick, route=route, finish=route.finish, after=after)


@dataclass(frozen=True)
class _Planner:
    assembler: Assembler
    has_arrays: bool  # Which are slow to copy or to decode, if the whole record is doubted.
    in_list: bool = False

    def converter(self, binding: b.Binding, part: Subtree, checks: FieldChecks) -> routes.Converter:
        if checks.is_known or checks.lifting_suffices:
            try:
                return self._by_kind(binding, part, checks)
            except _NeedsPydantic:
                pass
        if checks.before:
            item = self.converter(binding, part, checks.before)
            return replace(self._asking(item, part, checks), is_called=True)
        return self._asking(self._by_kind(binding, part, FieldChecks()), part, checks)

    def _asking(self, item: routes.Converter, part: Subtree, checks: FieldChecks) -> routes.Asking:
        """Pydantic is quicker at a whole record than at many of its parts, one by one."""
        is_one_value = not (self.in_list or part.groups or part.columns[0].lists)
        checker = checks.checker if is_one_value or self.has_arrays else None
        return routes.Asking(item=item, check=checker() if checker else None)

    def _by_kind(self, binding: b.Binding, part: Subtree, checks: FieldChecks) -> routes.Converter:
        match binding, part:
            case _, Group() | Repeated() if part.is_excluded:
                pass
            case StructBinding(), Group():
                return self.fields(binding, part, checks)
            case UnionBinding(), Group():
                return self._union(binding, part, checks)
            case BoxedBinding(), Group():
                return self._box(binding, part, checks)
            case b.MaybeBinding(), OptionalValue():
                return self._maybe(binding, part, checks)
            case b.CollectionBinding(), Repeated() | Column() if binding.container in (list, tuple):
                return self._items(binding, part, checks)
            case b.DictBinding(needs_lax=False), Repeated(inner=Group() as entry):
                return self._dict(binding, part, entry, checks)
            case _, Column(leaf=nodes.Scalar() as node):
                return self._scalar(binding, node, part, checks)
            case b.TensorBinding(), Column(leaf=nodes.Tensor(shape=(size,)) as node) if (
                not self.in_list and replace(node, shape=(None,)).is_feature
            ):
                slot, bounds = part.slots[0], _bounds("length", checks.limits, size)
                return routes.Value(slot=slot, exact=np.ndarray, lower=binding.lower, **bounds)
        raise _NeedsPython

    def fields(self, binding: StructBinding, group: Group, checks: FieldChecks) -> routes.Fields:
        children, declared = {child.name: child for child in group.children}, binding.declared
        is_doubted, checks = not checks.is_known, checks.before or checks
        return routes.Fields(
            fields=[
                self._field(inner, children[name], checks.part(index))
                for index, (name, inner) in enumerate(binding.fields.items())
            ],
            models=declared.classes if isinstance(declared, Model) else (),
            values_of=binding.values_of,
            as_input=binding.as_input if binding.rearranges else None,
            made=None if binding.attributes else checks.plain_model,
            is_doubted=is_doubted,
            extras=_extra_fields(binding, group.extras.slot if group.extras else None),
        )

    def _field(self, binding: b.Binding, child: Child, checks: FieldChecks) -> routes.Field:
        try:
            value = self.converter(binding, child.inner, checks)
        except _NeedsPython:
            if self.in_list:
                raise
            value = self._in_python(binding, child, checks)
        is_null = isinstance(binding, JsonBinding) and child.field.default == nodes.freeze("null")
        return routes.Field(
            name=child.name,
            value=_leaving_none_unset(value) if child.none_is_unset or is_null else value,
            slots=child.slots,
            level=_level(child),
            is_written=not child.field.excluded,
            is_defaulted=child.if_missing == "default",
            make_default=checks.make_default,
        )

    def _union(self, binding: UnionBinding, group: Group, checks: FieldChecks) -> routes.OneOf:
        members, (tag,) = [], group.children[0].columns
        to_wire = cast(nodes.Scalar, tag.leaf).stored_as.to_wire
        classes = [member.declared.cls for member in binding.members]
        for index, (member, cls) in enumerate(zip(binding.members, classes, strict=True)):
            tags = binding.node.tags_of(member.node)
            fields = self.fields(member, group.members[tags[0]], checks.part(index))
            keys = [member, cls] if classes.count(cls) == 1 else [member]
            members.append(routes.Member(fields, [*map(to_wire, tags)], keys))
        return routes.OneOf(
            slot=tag.slots[0], in_list=self.in_list, members=members, key_of=binding.member_for
        )

    def _box(self, binding: BoxedBinding, group: Group, checks: FieldChecks) -> routes.Fields:
        (child,) = group.children
        value = self.converter(binding.item, child.inner, checks.part(0))
        return routes.Fields(
            fields=[routes.Field(name="value", value=value, slots=child.slots)],
            values_of=lambda value: {"value": value},
            as_input=itemgetter("value"),
        )

    def _maybe(
        self, binding: b.MaybeBinding, part: OptionalValue, checks: FieldChecks
    ) -> routes.ValueOrAbsent:
        return routes.ValueOrAbsent(
            absent=binding.absent,
            read_as=binding.absent,
            item=self.converter(binding.item, part.inner, checks.part(0)),
            slots=part.slots,
            level=_level(part),
            marked=[] if self.in_list else part.marked,
            witness=part.witness,
        )

    def _items(
        self, binding: b.CollectionBinding, part: Repeated | Column, checks: FieldChecks
    ) -> routes.Items:
        size, are_steps = None, isinstance(part, Repeated) and part.node.steps
        if isinstance(part, Repeated) and (binding.as_is or not are_steps):
            inner = part.inner
        elif isinstance(part, Column) and isinstance(part.leaf, nodes.Fixed):
            inner, size = replace(part, leaf=part.leaf.item), part.leaf.size
        else:
            raise _NeedsPython
        bounds = _bounds("length", checks.limits, size)
        item = replace(self, in_list=True).converter(binding.item, inner, checks.part(0))
        is_cell = binding.as_is and not self.in_list and isinstance(item, routes.Value)
        if are_steps and not is_cell:
            raise _NeedsPython
        return routes.Items(
            container=binding.container,
            item=item,
            is_cell=is_cell,
            are_steps=are_steps,
            outline=None if self.in_list or is_cell else _outline(inner),
            level=_level(part),
            **bounds,
        )

    def _dict(
        self, binding: b.DictBinding, part: Repeated, entry: Group, checks: FieldChecks
    ) -> routes.Items:
        bounds, inside = _bounds("length", checks.limits), replace(self, in_list=True)
        keys, values = entry.children
        if cast(nodes.Scalar, binding.keys.node).stored_as.python_type is float:
            raise _NeedsPython  # Two NaNs are one key when stored.
        if bounds and not checks.part(0).is_known:
            raise _NeedsPydantic  # A validator may make two keys into one.
        item = routes.Entry(
            key=inside.converter(binding.keys, keys.inner, checks.part(0)),
            value=inside.converter(binding.values, values.inner, checks.part(1)),
            slot=keys.slots[0],
        )
        outline, level = None if self.in_list else _outline(entry), _level(part)
        return routes.Items(container=dict, item=item, outline=outline, level=level, **bounds)

    def _scalar(
        self, binding: b.Binding, node: nodes.Scalar, column: Column, checks: FieldChecks
    ) -> routes.Value:
        element, features, from_wire = node.stored_as, column.feature_sets[0], column.from_wire
        lift: routes.Convert | None = binding.lift if binding.lifts else None
        is_scalar = isinstance(binding, b.ScalarBinding)
        is_json = isinstance(binding, JsonBinding) and not binding.field
        if is_any_json := is_json and takes_any_json(binding):
            lift = from_json
        exact, table = element.python_type if binding.as_is else None, None
        if options := binding.held_options:
            exact = type(next(iter(options.values())))
            table = {option: element.to_wire(plain) for plain, option in options.items()}
        measures = {"int64": "int", "float32": "float", "float64": "float", "object": "length"}
        return routes.Value(
            slot=features.values,
            place="next" if self.in_list else "cell" if features.bare else "only",
            exact=exact,
            table=table,
            lower=binding.lower,
            to_wire=column.to_wire,
            load=(lambda wire: lift(from_wire(wire))) if lift and from_wire else lift or from_wire,
            counts_time=is_scalar and element.has_zone,
            dump_json=to_json if is_any_json else None,
            is_final=table is not None or is_scalar or is_json,
            **_bounds(measures.get(element.dtype), checks.limits),
        )

    def _in_python(self, binding: b.Binding, child: Child, checks: FieldChecks) -> routes.Converter:
        lower, shred, fill = binding.lower, shredder(child.inner), self.assembler.fill

        def write(value: Any) -> Sequence[Any]:
            return shred(lower(value))

        def read(cells: list[Any]) -> Any:
            record: dict[str, Any] = {}
            fill(record, cells, child)
            return binding.lift(record[child.name]) if record else MISSING

        is_cell = binding.as_is and len(child.slots) == 1
        field = routes.InPython(slots=child.slots, write=None if is_cell else write, read=read)
        return field if checks.is_type_only else self._asking(field, child.inner, checks)


def _extra_fields(binding: StructBinding, slot: int | None) -> routes.ExtraFields:
    def checked(extras: Any) -> Any:
        if not binding.declared.input_names.isdisjoint(extras):
            raise Fault("pydantic would give an extra field's value to a declared one")
        return extras

    found = routes.ExtraFields(slot=slot, of=binding.declared.extras_of)
    if (own := binding.extras) is None:
        return found
    return replace(
        found,
        store=lambda extras: own.lower(checked(extras)),
        load=lambda text: checked(own.lift(text)),
        as_input=lambda values, extras: binding.as_input(values | {nodes.EXTRA: extras}),
    )


def _leaving_none_unset(value: routes.Converter) -> routes.Converter:
    if isinstance(value, routes.Asking):
        return replace(value, item=_leaving_none_unset(value.item))
    if isinstance(value, routes.Value) and (load := value.load):
        return replace(value, load=lambda text: MISSING if text == "null" else load(text))
    return replace(value, read_as=MISSING) if isinstance(value, routes.ValueOrAbsent) else value


def _level(part: Part) -> int | None:
    return next(iter(part.copies), None)


def _outline(part: Subtree, child: Child | None = None) -> routes.Outline:
    """That of a list's items, or of the `child` whose part this is."""
    slots, around = part.slots, []
    while isinstance(part, OptionalValue | Repeated):
        around.append(part)
        part = part.inner
    outline = routes.Outline(slots=slots, levels=[cast(int, _level(one)) for one in around])
    if isinstance(part, Group):
        anchor = part.stored.index(cast(Child, part.anchor))
        fields = [_outline(one.inner, one) for one in part.stored]
        outline = replace(outline, fields=fields, anchor=anchor)
    elif isinstance(part.leaf, nodes.Fixed):
        outline = replace(outline, width=part.leaf.size)
    if child is None:
        return outline
    kind = {"none": OptionalValue, "empty": Repeated, None: Child}[child.blank]
    return replace(
        outline,
        member=_level(child),
        blank=next((at for at, one in enumerate(around) if isinstance(one, kind)), None),
        is_kept=child.is_kept,
        is_needed=child.is_kept and child.if_missing == "fault" and not child.member,
        must_show=child.must_show,
    )


def _bounds(
    measure: str | None, limits: Sequence[tuple[str, Any]], size: int | None = None
) -> dict[str, Any]:
    """The limits as one inclusive range, if the kernel can test them exactly as pydantic does."""
    if size is not None:
        limits = [*limits, ("min_length", size), ("max_length", size)]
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
