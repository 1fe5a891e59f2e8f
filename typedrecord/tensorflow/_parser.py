"""`parser`: a walk over the laid-out tree that leaves TensorFlow ops behind it."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf
from pydantic import BaseModel

from typedrecord._batches.plan import CheckPlan, Checks
from typedrecord._batches.tables import PRESENT, for_tensors, gather, mask_path
from typedrecord._models.schema import Schema
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import (
    Child,
    Column,
    FeatureSet,
    Group,
    Member,
    OptionalValue,
    Repeated,
    Subtree,
)
from typedrecord.tensorflow import _checks, _leaves, _rows
from typedrecord.tensorflow._cells import Cells, only_declared_keys
from typedrecord.tensorflow._spec import features_of, parsable_codec, ragged_feature

Tensors = dict[str, Any]


def parser(
    model: type[BaseModel] | Schema, *, check: bool = True
) -> Callable[[Any], dict[str, Any]]:
    """Return a function for `Dataset.map`, from one payload or a batch of them to tensors.

    The tensors are keyed by dotted field path, and have the declared dtypes and shapes. What
    varies in length from row to row is ragged. An optional field has a mask, ``path:present``.

    The graph asserts the model's bounds, lengths and choices. With ``check=False`` it checks only
    kinds, counts and shapes, and gives the values as they are stored.

    Raises SchemaError if the model cannot be stored or has no fields, and, with `check`, if it
    checks or changes more than a graph can. The function raises `tf.errors.InvalidArgumentError`
    for a record that does not fit, and ValueError unless it is given a scalar or a vector.
    """
    codec = parsable_codec(model)
    schema, plan = codec.schema, CheckPlan(codec) if check else None
    features = features_of(schema)
    slots = codec.wire.slots[: len(features)]  # Companions come last.
    if plan:
        _checks.refuse_python_checks(plan, schema._root.name)
        for column in schema.columns:
            # The parsing op would hide that a default was taken, and one need not pass the checks.
            if column.field.has_default:
                slot = column.feature_sets[0].values
                features[slot] = ragged_feature(slots[slot])

    def parse(payloads: Any) -> Tensors:
        payloads = tf.convert_to_tensor(payloads, tf.string)
        if payloads.shape.rank not in (0, 1):
            raise ValueError(f"expected one payload or a vector of them, got {payloads.shape}")
        is_single = payloads.shape.rank == 0
        batch = payloads[tf.newaxis] if is_single else payloads
        if check and schema._closed:
            batch = only_declared_keys(batch, slots, schema._root.name)
        cells = Cells(batch, slots, features)
        graph = _Graph(schema, plan, cells)
        checks = cells.refuse_strays(schema._root.name) if check and not schema._closed else []
        records = _rows.after(checks, tf.ones_like(batch, tf.int64))
        tensors = graph.visit(schema._layout.root, _Scope(records))
        for column in schema.columns:
            if path := mask_path(column):
                tensors[column.path + PRESENT] = tensors[path + PRESENT]
        return graph.only_record(tensors) if is_single else tensors

    # No Python control flow here depends on a tensor, so AutoGraph has nothing to convert.
    unconverted: Callable[[Any], Tensors] = tf.autograph.experimental.do_not_convert(parse)
    return unconverted


@dataclass(frozen=True)
class _Scope:
    """How many values reach a level from each unit: each record, or each step if `steps` is set."""

    per_unit: Any
    steps: Any = None
    in_list: bool = False
    # For each union's tag and each field that names a dimension, by path: what it is for each of
    # these values.
    outer: Tensors = dataclasses.field(default_factory=dict)

    @property
    def unreached(self) -> Any:
        return tf.equal(self.per_unit, 0)

    def for_each_value(self, of_units: Any) -> Any:
        return tf.repeat(of_units, self.per_unit)

    def past(self, lengths: Any) -> _Scope:
        lengths = tf.cast(lengths, tf.int64)
        outer = {path: tf.repeat(values, lengths) for path, values in self.outer.items()}
        return replace(self, per_unit=_rows.sums(lengths, self.per_unit), outer=outer)


class _Graph:
    """Each method returns its part's columns and masks, with a row for each value in scope."""

    def __init__(self, schema: Schema, plan: CheckPlan | None, cells: Cells) -> None:
        self._plan = plan
        self._schema = schema
        self._cells = cells
        self._shapes: dict[str, Any] = {}

    def visit(self, part: Subtree, scope: _Scope) -> Tensors:
        match part:
            case Column():
                return {part.path: self._leaf(part, scope)}
            case OptionalValue():
                present = self._presence(part, scope)
                return _masked(part, present, self.visit(part.inner, scope.past(present)))
            case Repeated():
                return self._lists(part, scope)
        return self._group(part, scope)

    def _group(self, group: Group, scope: _Scope) -> Tensors:
        found: dict[str, Tensors] = {}
        for child in group.sizes_first:
            if (member := child.member) is None:
                tensors = self._field(child, scope)
            else:
                tags = found[member.tag_path][member.tag_path]
                present = _any(tf.equal(tags, tag) for tag in member.tags)
                tensors = _masked(member, present, self._field(child, scope.past(present)))
            found[child.path] = tensors
            if child.path in self._schema._layout.size_paths:
                size = tf.cast(tensors[child.path], tf.int64)
                size = tf.where(tensors.get(child.path + PRESENT, True), size, -1)
                scope = replace(scope, outer=scope.outer | {child.path: size})
            elif group.members and child is group.children[0] and self._plan:
                scope = replace(scope, outer=scope.outer | {child.path: tensors[child.path]})
        return {name: rows for child in group.children for name, rows in found[child.path].items()}

    def only_record(self, tensors: Tensors) -> Tensors:
        """The first row of each tensor. One record's array is dense, whatever its shape."""
        record = {name: tensor[0] for name, tensor in tensors.items()}
        for column in self._schema.columns:
            lists = [part.node for part in column.lists]
            array = record[column.path]
            if isinstance(array, tf.RaggedTensor) and all(n.container == "array" for n in lists):
                shape = array.bounding_shape()
                if not lists:  # An empty array has no rows to tell its other dimensions by.
                    shape = tf.concat([self._shapes[column.path], [shape]], axis=0)[0]
                declared = [*(node.size for node in lists), *column.shape]
                if column.optional:  # None is an empty array.
                    declared[0] = None
                known = [shape[axis] if dim is None else dim for axis, dim in enumerate(declared)]
                dense = tf.reshape(array.flat_values, tf.stack(known))
                record[column.path] = tf.ensure_shape(dense, declared)
        return record

    def _require(self, column: Column, fine: Any, cause: str) -> Any:
        message = f"{self._schema._root.name}.{column.path} (feature {column.key}): {cause}"
        return tf.debugging.Assert(tf.reduce_all(fine), [message])

    def _assertions(
        self,
        part: Column | Repeated,
        scope: _Scope,
        tests: Callable[[Checks], Iterable[_checks.Test]],
    ) -> list[Any]:
        """Return ops that fail unless each value in scope passes the model's checks of a part."""
        variants = self._plan.variants(part) if self._plan else []
        if all(variant.checks == variants[0].checks for variant in variants):
            variants = [variant._replace(tags={}) for variant in variants[:1]]
        ops = []
        for tags, checks in variants:
            for fine, cause in tests(checks):
                if tags:
                    of_member = [
                        _any(tf.equal(scope.outer[path], tag) for tag in own)
                        for path, own in tags.items()
                    ]
                    fine = tf.boolean_mask(fine, tf.reduce_all(of_member, axis=0))
                ops.append(self._require(part.columns[0], fine, f"a value is {cause}"))
        return ops

    def _field(self, child: Child, scope: _Scope) -> Tensors:
        cells, field, part = self._cells, child.field, child.inner
        if child.if_missing == "inside" or all(map(cells.is_fixed, part.slots)):
            return self.visit(part, scope)
        default = "null" if child.if_missing == "none" else field.default
        if default is None:
            if child.if_no_kind == "empty" or field.computed:  # Anything else fails by its count.
                found = _any(cells.has_key(slot, scope.steps) for slot in part.slots)
                cause = "the key is missing" + ", and only Python has its default" * field.computed
                check = self._require(part.columns[0], found | scope.unreached, cause)
                scope = replace(scope, per_unit=_rows.after([check], scope.per_unit))
            return self.visit(part, scope)
        if default == ("null" if isinstance(part, OptionalValue) else "[]") and not scope.in_list:
            return self.visit(part, scope)  # A missing key reads as that anyway.
        same = child.if_no_kind == "default" or (child.if_no_kind, default) == ("none", "null")
        has = cells.has_kind if same else cells.has_key
        given = scope.for_each_value(_any(has(slot, scope.steps) for slot in part.slots))
        fillers = _default_row(child, default)
        tensors = self.visit(part, scope.past(given))
        return {name: _rows.fill(rows, given, fillers[name]) for name, rows in tensors.items()}

    def _presence(self, part: OptionalValue, scope: _Scope) -> Any:
        first = part.columns[0]
        if part.ragged is not None:
            lengths = self._row_lengths(part, part.feature_sets, part.ragged, scope)
            check = self._require(first, lengths <= 1, "an optional value is a row of 0 or 1")
            return _rows.after([check], lengths > 0)
        if part.empty_is_none:
            found = _any(self._cells.counts(slot, scope.steps) > 0 for slot in part.slots)
        else:
            found = _any(self._cells.has_kind(slot, scope.steps) for slot in part.slots)
        if part.witness is not None:
            is_one = tf.equal(self._cells.values(part.witness), 1)
            found = _rows.after([self._require(first, is_one, "_present must be 1")], found)
        return scope.for_each_value(found)

    def _lists(self, part: Repeated, scope: _Scope) -> Tensors:
        cells, first, size = self._cells, part.columns[0], part.node.size
        if part.node.steps:
            counts = [cells.counts(slot) for slot in part.slots]
            steps = functools.reduce(tf.maximum, counts) * scope.per_unit
            agree = [
                tf.equal(count, steps) | ~cells.has_key(slot)
                for slot, count in zip(part.slots, counts, strict=True)
            ]
            cause = "the feature lists have different numbers of steps"
            steps = _rows.after([self._require(first, agree, cause)], steps)
            lengths = scope.for_each_value(steps)
            each_step = tf.ones([tf.reduce_sum(steps)], tf.int64)
            inside = _Scope(
                each_step, steps, outer=scope.past(lengths).outer if scope.outer else {}
            )
        else:
            if part.ragged is None:
                counts = [
                    cells.counts(feature_set.lengths[0], scope.steps)
                    if feature_set.lengths
                    else cells.counts(feature_set.values, scope.steps) // (feature_set.width or 1)
                    for feature_set in part.feature_sets
                ]
                lengths = scope.for_each_value(functools.reduce(tf.maximum, counts))
            else:
                lengths = self._row_lengths(part, part.feature_sets, part.ragged, scope)
            inside = replace(scope.past(lengths), in_list=True)
        checks = self._assertions(part, scope, lambda own: _checks.of_lengths(own.limits, lengths))
        if part.named is not None:
            agrees = tf.equal(lengths, scope.outer[part.named])
            checks.append(self._require(first, agrees, f"its steps disagree with {part.named}"))
        if size:
            checks.append(self._require(first, tf.equal(lengths, size), f"expected {size} steps"))

        def grouped(items: Any) -> Any:
            if size and not isinstance(items, tf.RaggedTensor):
                return tf.reshape(_rows.after(checks, items), [-1, size, *items.shape[1:]])
            return tf.RaggedTensor.from_row_lengths(
                items, _rows.after(checks, lengths), validate=False
            )

        tensors = self.visit(part.inner, inside)
        if self._plan and self._plan.of(first).are_distinct and first.lists[-1] is part:
            distinct = _checks.are_distinct(tensors[first.path], lengths)
            checks.append(
                self._require(first, distinct, "a set's item or a dict's key is repeated")
            )
        return {name: grouped(items) for name, items in tensors.items()}

    def _row_lengths(
        self, part: Subtree, feature_sets: Sequence[FeatureSet], index: int, scope: _Scope
    ) -> Any:
        """One level's row lengths. Each feature_set under it repeats them, unless it is missing."""
        first, copies = part.columns[0], []
        for feature_set in feature_sets:
            counts = self._cells.counts(feature_set.lengths[index], scope.steps)
            is_missing = ~self._cells.has_kind(feature_set.lengths[index], scope.steps)
            whole = tf.equal(counts, scope.per_unit) | (tf.equal(counts, 0) & is_missing)
            check = self._require(first, whole, "expected one row length for each item")
            given = scope.for_each_value(_rows.after([check], counts > 0))
            values = self._cells.values(feature_set.lengths[index])
            copies.append((given, _rows.fill(values, given, tf.constant([-1], tf.int64))))
        lengths = functools.reduce(tf.maximum, [values for _, values in copies])
        most = tf.reduce_max([tf.size(self._cells.values(slot), tf.int64) for slot in part.slots])
        possible = (lengths >= 0) & (lengths <= most)
        agree = [tf.equal(values, lengths) | ~given for given, values in copies]
        checks = [
            self._require(first, possible, "a row length is missing, negative or too large"),
            self._require(first, agree, "the row lengths differ from feature to feature"),
        ]
        return _rows.after(checks, lengths)

    def _leaf(self, column: Column, scope: _Scope) -> Any:
        cells, require = self._cells, functools.partial(self._require, column)
        sizes, checks = None, []
        for feature_set in column.feature_sets:
            if cells.is_fixed(feature_set.values):
                continue
            counts = cells.counts(feature_set.values, scope.steps)
            if feature_set.width is not None:
                expected = scope.per_unit * feature_set.width
            elif feature_set.lengths:
                sizes = self._row_lengths(column, [feature_set], -1, scope)
                expected = _rows.sums(sizes, scope.per_unit)
            else:
                sizes, expected = scope.for_each_value(counts), counts * scope.per_unit
            checks.append(require(tf.equal(counts, expected), "it has too few or too many values"))
        values = _rows.after(checks, cells.values(column.feature_sets[0].values))
        if column.scalar:
            values = _leaves.scalars(column, values, require)
            checks = self._assertions(
                column, scope, lambda own: _checks.of_scalars(column, own, values)
            )
            return _rows.after(checks, values)
        if sizes is None:
            width = tf.constant(column.feature_sets[0].width, tf.int64)
            sizes = tf.fill([tf.reduce_sum(scope.per_unit)], width)
        stored_shapes = _rows.after(checks, cells.values(column.feature_sets[-1].values))
        named = {axis: scope.outer[path] for axis, path in column.named}
        flat, shapes = _leaves.arrays(column, values, sizes, stored_shapes, named, require)
        self._shapes[column.path] = shapes
        checks = self._assertions(column, scope, lambda own: _checks.of_arrays(own, shapes))
        return _leaves.nested(column.shape, _rows.after(checks, flat), shapes)


def _any(masks: Iterable[Any]) -> Any:
    return functools.reduce(operator.or_, masks)


def _masked(level: OptionalValue | Member, present: Any, inside: Tensors) -> Tensors:
    """A mask of the same name from further in says more, so it is the one kept."""
    spread = {name: _rows.spread(rows, present) for name, rows in inside.items()}
    return {level.path + PRESENT: present} | spread


def _default_row(child: Child, default: str) -> Tensors:
    table = gather(child.columns, [thaw(default)], child.columns[0].levels.index(child) + 1)
    columns = for_tensors(table, child.columns).with_masks()
    return {name: _rows.constant(column) for name, column in columns.items()}
