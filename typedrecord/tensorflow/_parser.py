"""`parser`: a walk over the laid-out tree that leaves TensorFlow ops behind it."""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import tensorflow as tf
from pydantic import BaseModel

from typedrecord._batches.checks import CheckPlan, Checks
from typedrecord._batches.columns import Ragged
from typedrecord._batches.tables import PRESENT, for_tensors, gather, mask_path
from typedrecord._errors import SchemaError
from typedrecord._models.schema import Schema
from typedrecord._records.model import ModelCodec
from typedrecord._schema.nodes import thaw
from typedrecord._schema.tree import Child, Column, Group, Member, OptionalValue, Repeated, Subtree
from typedrecord.tensorflow import _values
from typedrecord.tensorflow._features import Cells, features_of, only_declared_keys, parsable_codec

Tensors = dict[str, Any]


def parser(model: type[BaseModel] | Schema, *, check: bool = True) -> Callable[[Any], Tensors]:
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
    name, plan = codec.name, CheckPlan(codec) if check else None
    if plan and plan.beyond_graphs:
        paths = dict.fromkeys(f"{name}.{path}".rstrip("?.") for path in plan.beyond_graphs)
        raise SchemaError(
            f"only Python can validate {', '.join(paths)}, so the parser might give values that a "
            "Reader refuses or changes. Check the files with `typedrecord verify --model`, and "
            f"call parser({name}, check=False) to take the values as they are stored"
        )
    # The parsing op would hide that a default was taken, and one need not pass the checks.
    features = features_of(codec, fills_defaults=not (check or codec.wire.aliased))
    slots, is_closed = codec.wire.slots[: len(features)], codec.layout.closed

    def parse(payloads: Any) -> Tensors:
        payloads = tf.convert_to_tensor(payloads, tf.string)
        if payloads.shape.rank not in (0, 1):
            raise ValueError(f"expected one payload or a vector of them, got {payloads.shape}")
        is_single = payloads.shape.rank == 0
        batch = payloads[tf.newaxis] if is_single else payloads
        if check and is_closed:
            batch = only_declared_keys(batch, slots, name)
        cells, records = Cells(batch, slots, features), tf.ones_like(batch, tf.int64)
        records = cells.refuse_aliases(records, name)
        if check and not is_closed:
            records = cells.refuse_strays(records, name)
        graph = _Graph(codec, plan, cells)
        tensors = graph.visit(codec.layout.root, _Scope(records))
        for column in codec.layout.columns:
            if path := mask_path(column):
                tensors[column.path + PRESENT] = tensors[path + PRESENT]
        return graph.only_record(tensors) if is_single else tensors

    # No Python control flow here depends on a tensor, so AutoGraph has nothing to convert.
    return cast(Callable[[Any], Tensors], tf.autograph.experimental.do_not_convert(parse))


@dataclass(frozen=True)
class _Scope:
    """How many values reach a level from each unit: each record, or each step if `steps` is set."""

    per_unit: Any
    steps: Any = None
    in_list: bool = False
    # For each union's tag and each field that names a dimension, by path: what it is for each of
    # these values.
    outer: Tensors = field(default_factory=dict)

    def for_each_value(self, of_units: Any) -> Any:
        return tf.repeat(of_units, self.per_unit)

    def past(self, lengths: Any) -> "_Scope":
        lengths = tf.cast(lengths, tf.int64)
        outer = {path: tf.repeat(values, lengths) for path, values in self.outer.items()}
        return replace(self, per_unit=_sums(lengths, self.per_unit), outer=outer)


class _Graph:
    """Each method returns its part's columns and masks, with a row for each value in scope."""

    def __init__(self, codec: ModelCodec[Any], plan: CheckPlan | None, cells: Cells) -> None:
        self._name, self._layout, self._plan, self._cells = codec.name, codec.layout, plan, cells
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
                present = _values.is_among(found[member.tag.path][member.tag.path], member.tags)
                tensors = _masked(member, present, self._field(child, scope.past(present)))
            found[child.path] = tensors
            if child.path in self._layout.size_paths:
                size = tf.cast(tensors[child.path], tf.int64)
                size = tf.where(tensors.get(child.path + PRESENT, True), size, -1)
                scope = replace(scope, outer=scope.outer | {child.path: size})
            elif group.members and child is group.children[0] and self._plan:
                scope = replace(scope, outer=scope.outer | {child.path: tensors[child.path]})
        return {name: rows for child in group.children for name, rows in found[child.path].items()}

    def only_record(self, tensors: Tensors) -> Tensors:
        """The first row of each tensor. One record's array is dense, whatever its shape."""
        record = {name: tensor[0] for name, tensor in tensors.items()}
        for column in self._layout.columns:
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

    def _require(self, part: Subtree, tensors: Any, fine: Any, cause: str) -> Any:
        column = part.columns[0]
        message = f"{self._name}.{column.path} (feature {column.key}): {cause}"
        return _values.checked(tensors, fine, message)

    def _tested(
        self,
        part: Column | Repeated,
        tensor: Any,
        scope: _Scope,
        tests: Callable[[Checks], Iterable[_values.Test]],
    ) -> Any:
        """The tensor, once each value in scope has passed the model's checks of a part."""
        variants = self._plan.variants(part) if self._plan else []
        is_shared = all(checks == variants[0] for checks in variants)
        for checks in variants[:1] if is_shared else variants:
            tags = {} if is_shared else checks.tags
            of_member = [_values.is_among(scope.outer[path], own) for path, own in tags.items()]
            for fine, cause in tests(checks):
                fine = tf.boolean_mask(fine, tf.reduce_all(of_member, axis=0)) if tags else fine
                tensor = self._require(part, tensor, fine, f"a value is {cause}")
        return tensor

    def _field(self, child: Child, scope: _Scope) -> Tensors:
        cells, part, is_computed = self._cells, child.inner, child.field.computed
        if child.if_missing == "inside" or all(map(cells.is_fixed, part.slots)):
            return self.visit(part, scope)
        default = "null" if child.if_missing == "none" else child.field.default
        if default is None:
            if child.if_no_kind == "empty" or is_computed:  # Anything else fails by its count.
                found = _any(cells.has_key(slot, scope.steps) for slot in part.slots)
                cause = "the key is missing" + ", and only Python has its default" * is_computed
                fine = found | tf.equal(scope.per_unit, 0)
                scope = replace(scope, per_unit=self._require(part, scope.per_unit, fine, cause))
            return self.visit(part, scope)
        if default == ("null" if isinstance(part, OptionalValue) else "[]") and not scope.in_list:
            return self.visit(part, scope)  # A missing key reads as that anyway.
        same = child.if_no_kind == "default" or (child.if_no_kind, default) == ("none", "null")
        has = cells.has_kind if same else cells.has_key
        flat = {column.slots[0] for column in part.columns if column.empty_is_missing}
        found = _any(
            cells.counts(slot, scope.steps) > 0 if slot in flat else has(slot, scope.steps)
            for slot in part.slots
        )
        given = scope.for_each_value(found)
        table = gather(child.columns, [thaw(default)], child.columns[0].levels.index(child) + 1)
        row = for_tensors(table, child.columns).with_masks()
        tensors = self.visit(part, scope.past(given))
        return {k: _fill(rows, given, _constant(row[k])) for k, rows in tensors.items()}

    def _presence(self, part: OptionalValue, scope: _Scope) -> Any:
        if part.ragged is not None:
            lengths = self._row_lengths(part, scope)
            cause = "an optional value is a row of 0 or 1"
            return self._require(part, lengths > 0, lengths <= 1, cause)
        if part.empty_is_none:
            found = _any(self._cells.counts(slot, scope.steps) > 0 for slot in part.slots)
        else:
            found = _any(self._cells.has_kind(slot, scope.steps) for slot in part.slots)
        if part.witness is not None:
            is_one = tf.equal(self._cells.values(part.witness), 1)
            found = self._require(part, found, is_one, "_present must be 1")
        return scope.for_each_value(found)

    def _lists(self, part: Repeated, scope: _Scope) -> Tensors:
        cells, first, size = self._cells, part.columns[0], part.node.size
        require = functools.partial(self._require, part)
        if part.node.steps:
            counts = {slot: cells.counts(slot) for slot in part.slots}
            steps = functools.reduce(tf.maximum, counts.values()) * scope.per_unit
            agree = [tf.equal(own, steps) | ~cells.has_key(slot) for slot, own in counts.items()]
            steps = require(steps, agree, "the feature lists have different numbers of steps")
            lengths = scope.for_each_value(steps)
        elif part.ragged is None:
            each = [cells.counts(s, scope.steps) // width for s, width in part.counters.items()]
            lengths = scope.for_each_value(functools.reduce(tf.maximum, each))
        else:
            lengths = self._row_lengths(part, scope)
        inside = replace(scope.past(lengths), in_list=True)
        if part.node.steps:
            inside = _Scope(tf.ones([tf.reduce_sum(steps)], tf.int64), steps, outer=inside.outer)
        tests = functools.partial(_values.length_tests, lengths)
        lengths = self._tested(part, lengths, scope, tests)
        if part.named is not None:
            agrees = tf.equal(lengths, scope.outer[part.named])
            lengths = require(lengths, agrees, f"its steps disagree with {part.named}")
        if size:
            lengths = require(lengths, tf.equal(lengths, size), f"expected {size} steps")
        tensors = self.visit(part.inner, inside)
        if self._plan and self._plan.of(first).are_distinct and first.lists[-1] is part:
            distinct = _values.are_distinct(tensors[first.path], lengths)
            lengths = require(lengths, distinct, "a set's item or a dict's key is repeated")
        for name, items in tensors.items():
            if size and not isinstance(items, tf.RaggedTensor):
                with tf.control_dependencies([lengths]):
                    tensors[name] = tf.reshape(items, [-1, size, *items.shape[1:]])
            else:
                tensors[name] = tf.RaggedTensor.from_row_lengths(items, lengths, validate=False)
        return tensors

    def _row_lengths(self, part: Subtree, scope: _Scope) -> Any:
        """One level's row lengths, which each feature under it repeats unless it is missing."""
        cells, require, copies = self._cells, functools.partial(self._require, part), []
        for slot in part.copies:
            counts = cells.counts(slot, scope.steps)
            is_missing = tf.equal(counts, 0) & ~cells.has_kind(slot, scope.steps)
            whole = tf.equal(counts, scope.per_unit) | is_missing
            given = require(counts > 0, whole, "expected one row length for each item")
            given = scope.for_each_value(given)
            copies.append((given, _fill(cells.values(slot), given, tf.constant([-1], "int64"))))
        lengths = functools.reduce(tf.maximum, [values for _, values in copies])
        most = tf.reduce_max([tf.size(cells.values(slot), tf.int64) for slot in part.slots])
        possible = (lengths >= 0) & (lengths <= most)
        agree = [tf.equal(values, lengths) | ~given for given, values in copies]
        lengths = require(lengths, possible, "a row length is missing, negative or too large")
        return require(lengths, agree, "the row lengths differ from feature to feature")

    def _leaf(self, column: Column, scope: _Scope) -> Any:
        cells, require, sizes = self._cells, functools.partial(self._require, column), None
        stored = [cells.values(own.values) for own in column.feature_sets]
        for own in column.feature_sets:
            if cells.is_fixed(own.values):
                continue
            counts = cells.counts(own.values, scope.steps)
            if own.width is not None:
                expected = scope.per_unit * own.width
            elif own.lengths:
                sizes = self._row_lengths(column, scope)
                expected = _sums(sizes, scope.per_unit)
            else:
                sizes, expected = scope.for_each_value(counts), counts * scope.per_unit
            is_whole = tf.equal(counts, expected)
            stored = require(stored, is_whole, "it has too few or too many values")
        dims = column.shape
        if column.scalar:
            values = _values.scalars(element := column.scalar.stored_as, stored[0], require)
            values = tf.reshape(values, [-1, *dims]) if dims else values
            tests = functools.partial(_values.scalar_tests, element, values)
            return self._tested(column, values, scope, tests)
        if sizes is None:
            width = tf.constant(column.feature_sets[0].width, tf.int64)
            sizes = tf.fill([tf.reduce_sum(scope.per_unit)], width)
        flat, shapes = _values.arrays(column, stored[0], sizes, stored[-1], scope.outer, require)
        self._shapes[column.path] = shapes
        if dims:
            tests = functools.partial(_values.length_tests, shapes[:, 0])
            flat = self._tested(column, flat, scope, tests)
        # The arrays are dense, inside one ragged axis for each axis up to the last that varies.
        depth = max((axis + 1 for axis, dim in enumerate(dims) if dim is None), default=0)
        result = tf.reshape(flat, [-1, *dims[depth:]])
        for axis in reversed(range(depth)):
            rows = tf.repeat(shapes[:, axis], tf.reduce_prod(shapes[:, :axis], axis=1))
            result = tf.RaggedTensor.from_row_lengths(result, rows, validate=False)
        return result


def _any(masks: Iterable[Any]) -> Any:
    return functools.reduce(operator.or_, masks)


def _masked(level: OptionalValue | Member, present: Any, inside: Tensors) -> Tensors:
    """A mask of the same name from further in says more, so it is the one kept."""
    spread = {name: _spread(rows, present) for name, rows in inside.items()}
    return {level.path + PRESENT: present} | spread


def _spread(rows: Any, present: Any) -> Any:
    """Put `rows` where `present` is true, and zeros, empty text or an empty row elsewhere."""
    if isinstance(rows, tf.RaggedTensor):
        lengths = _spread(rows.row_lengths(), present)
        return tf.RaggedTensor.from_row_lengths(rows.values, lengths, validate=False)
    return _fill(rows, present, tf.zeros([1, *rows.shape[1:]], rows.dtype))


def _fill(rows: Any, present: Any, filler: Any) -> Any:
    """Put `rows` where `present` is true, and the one row of `filler` elsewhere."""
    places = tf.cast(present, tf.int64)
    return tf.gather(tf.concat([filler, rows], axis=0), tf.cumsum(places) * places)


def _sums(values: Any, lengths: Any) -> Any:
    """The total of each run of so many values."""
    totals = tf.gather(*(tf.pad(tf.cumsum(each), [[1, 0]]) for each in (values, lengths)))
    return totals[1:] - totals[:-1]


def _constant(column: Any) -> Any:
    """A batch's column as a tensor."""
    if isinstance(column, Ragged):
        values = _constant(column.values)
        return tf.RaggedTensor.from_row_splits(values, column.offsets, validate=False)
    if column.dtype == object:
        return tf.constant(column.ravel().tolist(), tf.string, column.shape)
    return tf.constant(column.astype("int64") if column.dtype.kind in "mM" else column)
