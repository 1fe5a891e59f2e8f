"""From the user's columns to the wire's: down the laid-out tree, a whole column at a time.

Each part of the tree gets one function, made once for a model. It takes the columns that reach the
part, by path and with a row for each place in its scope. On the way down, a list or an optional
value splits the columns, and a leaf converts, checks and stores its values. On the way back up,
each level adds its own mark to the slots under it. `reading.py` has the reverse.
"""

import functools
import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from typedrecord._batches import splitting
from typedrecord._batches.checks import SETS, CheckPlan, ScalarChecks, Scope, rises_in_lists
from typedrecord._batches.coercion import ScalarCoercion, extra_texts, plain_arrays
from typedrecord._batches.columns import Nullable, object_array, sums_of, take
from typedrecord._errors import EncodeError
from typedrecord._faults import Fault, brief
from typedrecord._records.dimensions import misfit
from typedrecord._schema import nodes
from typedrecord._schema.tree import Child, Column, Group, OptionalValue, Repeated, Subtree
from typedrecord._wire.examples import companions
from typedrecord._wire.examples.slots import MISSING, MISSING_COUNT, NO_KIND_COUNT, SlotColumn


class Output(NamedTuple):
    """What one walk fills, and how it is to take the columns."""

    slots: list[Any]  # A `SlotColumn` for each, or None while no record has that feature.
    from_pandas: Collection[str]  # The paths at which NaN stands for None.
    trusts_strings: bool  # Whether text and bytes go unexamined to the wire, which checks them.


ByPath = dict[str, Any]
Write = Callable[[ByPath, Scope, Output], None]


def writer_for(part: Subtree, plan: CheckPlan, is_tag: bool = False) -> Write:
    match part:
        case Column():
            return _scalar_writer(part, plan, is_tag) if part.scalar else _array_writer(part, plan)
        case OptionalValue():
            return _optional_writer(part, plan)
        case Repeated():
            return _list_writer(part, plan)
    return _model_writer(part, plan)


def paths_in(part: Subtree | Child) -> list[str]:
    """The names that columns can have at a part and inside it."""
    if isinstance(part, Column):
        return [part.path, *filter(None, [part.zone_path])]
    inside = part.children if isinstance(part, Group) else [part.inner]
    own = [] if isinstance(part, OptionalValue) else [part.path]
    own += _extra_paths(part) if isinstance(part, Group) else []
    return list(dict.fromkeys([*own, *(path for each in inside for path in paths_in(each))]))


def _extra_paths(group: Group) -> list[str]:
    """What the column of a model's extra fields is called: in a batch, and in Arrow."""
    in_arrow = f"{group.path}.{nodes.EXTRA}".removeprefix(".")
    return [group.extras.path, in_arrow] if group.extras else []


def _refusal(scope: Scope, place: int | None, path: str, cause: str) -> EncodeError:
    row = None if place is None else int(scope.rows_of(place))
    return EncodeError(cause, record=row, field=path.rstrip("?") or None)


def _located(scope: Scope, path: str, key: str | None, convert: Any, *arguments: Any) -> Any:
    """Call `convert`, and make an EncodeError of its Fault, whose index is a place in the scope."""
    try:
        return convert(*arguments)
    except Fault as fault:
        feature = "" if key is None else f"feature {key!r}: "
        error = _refusal(scope, fault.index, path, feature + fault.cause)
        raise error._because(fault.rule, fault.cause, key, fault.input) from None


def _rows(columns: ByPath, places: Any) -> ByPath:
    return {path: take(column, places, copies=False) for path, column in columns.items()}


def _mark_level(part: Subtree | Child, scope: Scope, inside: Scope, out: Output) -> None:
    """Add the level that leads from `scope` to `inside` to the slots that were written under it.

    Inside a list its lengths are a feature beside each of the leaves' own. Outside one, they are
    the number of steps, or say which Features are absent, or are the leaves' counts already.
    """
    level, lengths = inside.trail[-1]
    if level.ragged is not None:
        for slot, counted in part.copies.items():
            if out.slots[counted] is not None:
                out.slots[slot] = SlotColumn(lengths, scope.per_unit)
    elif isinstance(level, Repeated):
        for slot in filter(out.slots.__getitem__, part.slots if level.node.steps else ()):
            out.slots[slot] = out.slots[slot]._replace(steps=inside.steps)
    elif level.gaps:
        absent = inside.per_unit != scope.per_unit
        for slot, gap in zip(part.slots, level.gaps, strict=True):
            if (column := out.slots[slot]) is not None:
                values, counts, steps, *rest = column
                marked = (counts if steps is None else steps).copy()
                marked[absent] = MISSING_COUNT if gap is MISSING else NO_KIND_COUNT
                counts, steps = (marked, None) if steps is None else (counts, marked)
                out.slots[slot] = SlotColumn(values, counts, steps, *rest)


def _optional_writer(part: OptionalValue, plan: CheckPlan) -> Write:
    """A value is None where every column at it or inside it says so."""
    zone_paths = {column.zone_path for column in part.columns}  # They follow their times.
    write_inner = writer_for(part.inner, plan)

    def write(columns: ByPath, scope: Scope, out: Output) -> None:
        masks = {p: splitting.present_in(c, part, p in out.from_pandas) for p, c in columns.items()}
        present = functools.reduce(operator.or_, [masks[p] for p in masks if p not in zone_paths])
        for path, column in columns.items():
            is_spent = isinstance(column, Nullable) and part.path not in column._around
            if is_spent and (masks[path] is present or np.array_equal(masks[path], present)):
                columns[path] = column.values
        if len(places := present.nonzero()[0]) != len(present):
            columns = _rows(columns, places)
        elif part.ragged is None and part.witness is None:
            return write_inner(columns, scope, out)
        inside = scope.past(part, present.astype(np.int64))
        if part.witness is not None:
            out.slots[part.witness] = SlotColumn(np.ones(len(places), np.int64), inside.per_unit)
        write_inner(columns, inside, out)
        _mark_level(part, scope, inside, out)

    return write


def _list_writer(part: Repeated, plan: CheckPlan) -> Write:
    write_inner, checks = writer_for(part.inner, plan), plan.of(part)
    of_set = ScalarCoercion(part.columns[0]) if part.node.container in SETS else None

    def write(columns: ByPath, scope: Scope, out: Output) -> None:
        lengths, first = None, ""
        for path, column in columns.items():
            kind = part.node.container if path == part.path else "list"
            own, columns[path] = _located(scope, path, None, splitting.split_lists, column, kind)
            if lengths is None:
                lengths, first = own, path
            elif own.tobytes() != lengths.tobytes():
                place = int((own != lengths).argmax())
                cause = f"it has {own[place]} items, and {first!r} has {lengths[place]}"
                raise _refusal(scope, place, path, cause)
        assert lengths is not None
        if of_set:
            columns, lengths = _sorted_sets(of_set, columns, scope.past(part, lengths), out)
        scope.check_lengths(part, checks, lengths)
        write_inner(columns, inside := scope.past(part, lengths), out)
        _mark_level(part, scope, inside, out)

    return write


def _sorted_sets(
    leaf: ScalarCoercion, columns: ByPath, items: Scope, out: Output
) -> tuple[ByPath, Any]:
    """The sets' items in their stored order and without repeats, and how many each set has."""
    keys, zones = _plain_scalars(leaf, columns, items, out)
    if zones is not None:  # At one instant, a naive time and one in a zone are different items.
        keys = 3 * keys + 2 * (zones != companions.UTC_ZONE) - (zones == "")
    if rises_in_lists(keys, lengths := items.trail[-1][1]).all():
        return columns, lengths
    by_key = keys.argsort(kind="stable")  # NaN comes last.
    order = by_key[np.repeat(np.arange(len(lengths)), lengths)[by_key].argsort(kind="stable")]
    is_new = rises_in_lists(keys[order], lengths)
    if keys.dtype == np.float32 and not is_new.all():
        given = splitting.objects_of(take(columns[leaf.column.path], order))
        given = [value.item() if isinstance(value, np.generic) else value for value in given]
        for place in np.flatnonzero(~is_new).tolist():
            pair = given[place - 1 : place + 1]
            if pair[0] != pair[1] and pair[0] == pair[0]:
                cause = f"two items are the same when stored: {brief(pair)}"
                raise _refusal(items, place, leaf.column.path, cause)
    return _rows(columns, order[is_new]), sums_of(is_new, lengths)


def _model_writer(group: Group, plan: CheckPlan) -> Write:
    """For a model, or a union of them. Its fields come as columns, or as one column of dicts."""
    names, extra_paths = splitting.names_in(group), _extra_paths(group)
    skipped = plan.skipped.get(group.path, set()) - names.keys()
    fields = [(c, paths_in(c), _field_writer(c, group, plan)) for c in group.sizes_first]

    def write(columns: ByPath, scope: Scope, out: Output) -> None:
        if (structs := columns.pop(group.path, None)) is not None:
            split = splitting.split_fields
            found = _located(scope, group.path, None, split, structs, group, names, skipped)
            for name, column in found.items():
                path = f"{group.path}.{name}".removeprefix(".")
                if columns.setdefault(path, column) is not column:
                    raise _refusal(scope, None, path, "the field is given twice")
        tags = None
        for child, paths, write_field in fields:
            own = {path: columns[path] for path in paths if path in columns}
            if child.member is None:
                write_field(own, scope, out)
                tags = scope.scalars[child.path][0] if group.members else None
                continue
            assert tags is not None  # The tag is a union's first field.
            has_field = scope.has_field(child.member)
            for column in own.values():
                # Where a member lacks the field, a struct must have None. A column may have a zero.
                place = splitting.first_value(column, ~has_field, zeros_count=structs is not None)
                if place is not None:
                    tag = brief(tags[place : place + 1].item())
                    cause = f"it would be lost: {tag} has no such field"
                    raise _refusal(scope, place, child.path, cause)
            inside = scope.past(child.member, has_field.astype(np.int64))
            write_field(_rows(own, np.flatnonzero(has_field)), inside, out)
            _mark_level(child, scope, inside, out)
        if extras := [columns[path] for path in extra_paths if path in columns]:
            _write_extras(group, extras, tags, scope, out)

    return write


def _write_extras(group: Group, given: list[Any], tags: Any, scope: Scope, out: Output) -> None:
    """Store each instance's extra fields, in the records and steps that have any."""
    extras = group.extras
    assert extras is not None
    if len(given) > 1:
        raise _refusal(scope, None, extras.path, "the extra fields are given twice")
    texts = _located(scope, extras.path, None, extra_texts, group, given[0], tags)
    held = companions.unusual_texts(texts, nodes.NO_EXTRAS, scope.per_unit)
    held, needs = companions.left_out_where_empty(held, scope.steps)
    if extras.slot is not None:
        out.slots[extras.slot] = held
    elif needs.any():
        cause = f"feature {extras.key!r}: {companions.key_is_taken(extras.key, extras.steps).cause}"
        raise EncodeError(cause, record=int(needs.argmax()), field=extras.path)
    scope.doubt(np.flatnonzero(needs))  # Only pydantic can check them.


def _field_writer(child: Child, group: Group, plan: CheckPlan) -> Write:
    """Puts the default where a field is not given. Each member of a union has its own."""
    path, member = child.path, child.member
    write_inner = writer_for(child.inner, plan, is_tag=bool(group.members) and member is None)
    has_own_defaults = isinstance(child.field.type, nodes.Struct) and not child.field.has_default
    members = {tag: group.members[tag].children for tag in member.tags} if member else {}
    by_tag = {tag: one.field for tag in members for one in members[tag] if one.path == path}
    declared = list(dict.fromkeys(by_tag.values())) or [child.field]
    plain = [nodes.thaw(field.default or "null") for field in declared]
    defaults = object_array([splitting.as_given(child.inner, value) for value in plain])

    def write(columns: ByPath, scope: Scope, out: Output) -> None:
        given = columns.get(path)
        if type(given) is not splitting.PartlyMissing and (columns or has_own_defaults):
            return write_inner(columns, scope, out)
        if given is None and child.field.excluded:
            return
        picks = np.zeros(scope.count, np.intp)
        if member and len(declared) > 1:
            tags = scope.scalars[member.tag.path][0][scope.trail[-1][1] > 0]
            for tag, field in by_tag.items():
                picks[tags == np.array(tag, tags.dtype)] = declared.index(field)
        for number, field in enumerate(declared):
            is_optional = isinstance(field.type, nodes.Maybe)
            is_unknown = field.computed or (field.excluded and not is_optional)
            if field.may_be_missing and not is_unknown:
                continue
            if (needed := (picks == number) & (given is None or ~given.present)).any():
                note = ", and a batch cannot compute its default" if is_unknown else ""
                cause = f"the column is missing{note}" if given is None else "the field is missing"
                place = None if given is None else int(needed.argmax())
                raise _refusal(scope, place, path, cause)._because("missing")
        column = defaults[picks]
        columns[path] = column if given is None else np.where(given.present, given.values, column)
        write_inner(columns, scope, out)

    return write


def _plain_scalars(
    leaf: ScalarCoercion, columns: ByPath, scope: Scope, out: Output
) -> tuple[Any, Any]:
    """A leaf's plain values, and their zones unless all are in UTC."""
    path, key, zone_path = leaf.column.path, leaf.column.key, leaf.column.zone_path
    values = _located(scope, path, key, leaf.plain, columns[path], path in out.from_pandas)
    if zone_path is None:
        return values, None
    zones = _located(scope, zone_path, None, leaf.zones, values, columns.get(zone_path))
    return values.astype(np.int64, copy=False), zones


def _scalar_writer(column: Column, plan: CheckPlan, is_tag: bool) -> Write:
    """Strings go to the wire as they are given, where they can. Other values are made plain."""
    path, slot, width = column.path, column.feature_sets[0].values, column.feature_sets[0].width
    leaf, checks = ScalarCoercion(column), ScalarChecks(column, plan.of(column))
    element = checks.element
    is_string = element.as_is and element.kind == "bytes"
    takes_strings = is_string and not (column.shape or checks.are_distinct or is_tag)

    def write(columns: ByPath, scope: Scope, out: Output) -> None:
        counts = scope.per_unit if width == 1 else scope.per_unit * (width or 1)
        values = zones = sizes = None
        if takes_strings and out.trusts_strings:
            given = splitting.without_none(columns[path], "text")
            if type(given) is np.ndarray:
                values = given if given.dtype.kind == "O" and given.ndim == 1 else None
            elif run := hasattr(given, "strings") and given.strings(element):
                data, lengths = run
                if checks.take_anything or checks.pass_strings(data, lengths, given):
                    out.slots[slot] = SlotColumn(data, counts, sizes=lengths)
                    return
        if values is None:
            values, zones = _plain_scalars(leaf, columns, scope, out)
        if not checks.pass_at_a_glance(values):
            values = checks.check(values, zones, scope, is_writing=True)
        scope.scalars[path] = values, scope.trail
        if not element.as_is:
            sizes = np.full(len(values), element.width, np.int64) if element.width else None
            values = element.column_to_wire(values)
        out.slots[slot] = SlotColumn(values, counts, sizes=sizes, zones=zones)

    return write


def _array_writer(column: Column, plan: CheckPlan) -> Write:
    assert isinstance(column.leaf, nodes.Tensor)
    path, encode, checks = column.path, column.leaf.stored_as.write_column, plan.of(column)
    key, (own, *of_shapes) = column.key, column.feature_sets

    def write(columns: ByPath, scope: Scope, out: Output) -> None:
        flat, shapes = _located(scope, path, key, plain_arrays, column, columns[path])
        if column.named:
            _hold_to_sizes(column, shapes, scope)
        scope.check_shapes(column, checks, shapes)
        values, byte_sizes = _located(scope, path, None, encode, flat, shapes)
        if own.width is None:
            counts = scope.sums(sizes := shapes.prod(axis=1))
            for slot in column.copies:
                out.slots[slot] = SlotColumn(sizes, scope.per_unit)
        else:
            counts = scope.per_unit * own.width
        out.slots[own.values] = SlotColumn(values, counts, sizes=byte_sizes)
        for other in of_shapes:
            out.slots[other.values] = SlotColumn(shapes.ravel(), scope.per_unit * shapes.shape[1])

    return write


def _hold_to_sizes(column: Column, shapes: Any, scope: Scope) -> None:
    """Refuse an array whose shape disagrees with the fields that name its axes.

    Reading back would miss this, since any array of the right size takes the named shape.
    """
    if not shapes.all():  # A Ragged shows no axis after an empty one.
        for axis, path in column.named:
            unknown = (shapes[:, axis] == 0) & (shapes[:, :axis] == 0).any(axis=1)
            shapes[unknown, axis] = np.maximum(scope.size_named(path)[unknown], 0)
    as_read = scope.shapes_for(column, shapes.prod(axis=1), shapes if column.keeps_shape else None)
    if (as_read != shapes).any():
        place = int((as_read != shapes).any(axis=1).argmax())
        sizes = {path: int(as_read[place, axis]) for axis, path in column.named}
        given = {path: None if size == -1 else size for path, size in sizes.items()}
        cause = misfit(column, shapes[place].tolist(), as_read[place].tolist(), given)
        raise _refusal(scope, place, column.path, cause)
