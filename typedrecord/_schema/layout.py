"""Lays nodes out as a tree of feature keys, and refuses what could not be read back.

One pass goes down the nodes and carries a `_Position`. Each leaf claims the slots of its features
as it is reached, so those under any part are consecutive, and a key that is claimed twice is
refused. On the way back up, each field learns what its absence means. Extra fields get their slots
last, so that they never take a key from a declared field.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from typedrecord._schema import nodes, tree
from typedrecord._schema.problems import Problems, Unstorable, check_depth
from typedrecord._schema.tree import Child, Column, Group, Member, OptionalValue, Repeated
from typedrecord._wire.examples.slots import MISSING, NO_KIND, Absent, Form, Place, Slot, key_under

# A model's fields by name, each with its name in the tree.
_Fields = Mapping[str, tuple[str, nodes.Field]]


@dataclass(frozen=True)
class _Position:
    """Where a node stands in the tree that is being built."""

    path: str = ""
    key: str = ""
    join: str = "/"  # What stands between that key and those of the fields inside.
    row_lengths: tuple[str, ...] = ()  # Their keys, if the field names them.
    levels: tuple[tree.Level, ...] = ()
    steps: bool = False
    ragged: int | None = None  # The next row-lengths index; None until inside a list.
    marks_none: bool = False
    is_expected: bool = True  # Whether nothing around it may be left out of a list.
    models: tuple[tuple[Self, _Fields], ...] = ()  # Those around it, from the innermost out.

    def past(self, level: tree.Level) -> Self:
        """Return the place inside a level. Within a list, the level takes the next row lengths."""
        ragged = None if self.ragged is None else self.ragged + 1
        is_expected = self.is_expected and (ragged is None or isinstance(level, Repeated))
        return replace(self, levels=(*self.levels, level), ragged=ragged, is_expected=is_expected)

    def among(self, fields: _Fields) -> Self:
        return replace(self, models=((self, fields), *self.models))

    def path_of(self, name: str) -> str:
        return key_under(self.path, name, ".")

    def key_of(self, key: str) -> str:
        return key_under(self.key, key, self.join)

    def size_field(self, name: str) -> tuple[str, str]:
        """The path and key of the nearest field of this name, which is to give a length."""
        found = [(model, *fields[name]) for model, fields in self.models if name in fields]
        if not found:
            raise Unstorable(f"Shape names {name!r}, which is no field", "add it, as an int")
        model, placed, field = found[0]
        node = field.type.item if isinstance(field.type, nodes.Maybe) else field.type
        if not isinstance(node, nodes.Scalar) or node.stored_as.python_type is not int:
            raise Unstorable(f"Shape names {name!r}, which is not an int", "name an int field")
        if field.excluded:
            raise Unstorable(f"Shape names {name!r}, which is excluded", "mark that field Keep()")
        if field.computed:
            raise Unstorable(f"Shape names {name!r}, whose default is computed", "drop the default")
        return model.path_of(placed), model.key_of(field.key)


class Layout:
    """A schema laid out as features. `root` is the tree, and `columns` are its leaves.

    `node` is what was laid out, and `closed` says that unknown keys are an error. `size_paths` are
    those of the fields that give an array's dimensions. The slots of `extras` follow the tree's.
    Unless it `is_sparse`, a record leaves out no field inside a list.
    """

    def __init__(
        self, root: nodes.Struct, problems: Problems, closed: bool = False, is_sparse: bool = True
    ) -> None:
        check_depth(root)
        self.node, self.closed, self.is_sparse = root, closed, is_sparse
        self.slots: list[Slot] = []
        self.places: dict[Place, tuple[int, str]] = {}  # The slot of each, and its owner's path.
        self._problems = problems
        self.root = self._struct(root, _Position())
        problems.raise_if_any()
        self.columns, self.variants = self.root.columns, self.root.variants
        # At every depth and in every member, each before those inside it.
        self.fields = [*dict.fromkeys(child for column in self.variants for child in column.fields)]
        self.extras = [self._extras(group) for group in self.root.groups if _keeps_extras(group)]
        if self.extras:
            self._hand_out_extras()
        self.size_paths = {path for column in self.columns for path in column.size_paths}
        self.encodings = [column.array_encoding for column in self.columns if column.array_encoding]

    def _visit(self, node: nodes.Node, place: _Position) -> tree.Subtree:
        try:
            match node:
                case nodes.Struct():
                    return self._struct(node, place)
                case nodes.Union():
                    return self._union(node, place)
                case nodes.Maybe():
                    return self._maybe(node, place)
                case nodes.Many():
                    return self._many(node, place)
            return self._leaf(node, place)
        except Unstorable as problem:  # Go on, so that one error can name every field.
            self._problems.add(key_under(self.node.name, place.path, "."), problem)
            return Group(place.path, nodes.Struct("", ()), ())

    def _struct(self, node: nodes.Struct, place: _Position) -> Group:
        name = key_under(self.node.name, place.path, ".")
        if place.path and not node.fields and not self._problems.covers(name):
            raise Unstorable(f"{node.name} has no fields", "give it one, or use AsJson()")
        place = place.among({field.name: (field.name, field) for field in node.fields})
        children = (self._child(field, field.name, place) for field in node.fields)
        return Group(place.path, node, tuple(children), place.levels)

    def _child(
        self, field: nodes.Field, name: str, place: _Position, member: Member | None = None
    ) -> Child:
        if place.row_lengths:
            raise Unstorable("row_lengths is on models", "put it on each of their fields")
        child = Child(place.path_of(name), place.key_of(field.key), field, member)
        if field.default == "null" or (field.may_be_missing and not field.has_default):
            child.blank = "none"
        elif field.default == "[]":
            child.blank = "empty"
        # Readers align feature lists by step, so those leave nothing out.
        if self.is_sparse and place.ragged is not None and not place.steps:
            child.is_kept = place.is_expected and not child.blank
        inside = replace(
            place,
            path=child.path,
            key=child.key,
            join=place.join if field.join is None else field.join,
            row_lengths=tuple(map(place.key_of, field.row_lengths)),
            levels=(*place.levels, child),
            marks_none=place.marks_none or _marks_none(field),
            is_expected=child.is_kept,
        )
        child.hold(self._visit(field.type, inside), member.ragged if member else None)
        child.if_missing, child.if_no_kind = _when_absent(child, place.ragged is not None)
        return child

    def _union(self, node: nodes.Union, place: _Position) -> Group:
        """Lay out the tag, then each member with its own limits, then what they have in common."""
        declared = [member.field(node.tag) for member in node.members]
        if len(set(map(bare_field, declared))) > 1:
            raise Unstorable("the members store their tags differently", "use one key and type")
        assert isinstance(declared[0].type, nodes.Scalar)
        choices = tuple(value for member in node.members for value in node.tags_of(member))
        any_tag = nodes.Field(node.tag, declared[0].key, replace(declared[0].type, choices=choices))
        tag = self._child(replace(any_tag, aliases=declared[0].aliases), node.tag, place)

        def child_for(tags: tuple[Any, ...], field: nodes.Field, name: str, at: _Position) -> Child:
            member = Member(at.path_of(name), at.ragged, tags, tag)
            child = self._child(field, name, at.past(member), member)
            member.gaps = self._gaps(child.slots, at, marked=False)
            return child

        names, members = _names_in(node), dict[Any, Group]()
        sharers: dict[str, list[tuple[tuple[Any, ...], Child, _Position]]] = {}
        for struct in node.members:
            tags, own = node.tags_of(struct), [tag]
            placed = {f.name: (names[f.name, bare_field(f)], f) for f in struct.fields}
            inside = place.among(placed)
            for name, field in placed.values():
                if field.name != node.tag:
                    own.append(child_for(tags, field, name, inside))
                    sharers.setdefault(name, []).append((tags, own[-1], inside))
            members |= dict.fromkeys(tags, Group(place.path, struct, tuple(own), place.levels))
        children = [tag]
        for name, found in sharers.items():
            tag_sets, variants, (inside, *others) = zip(*found, strict=True)
            if len({str([c.size_paths for c in child.columns]) for child in variants}) > 1:
                raise Unstorable(f"the members size {name} by unlike fields", "store those alike")
            tags, fields = sum(tag_sets, ()), [child.field for child in variants]
            common = child_for(tags, _shared(fields), name, inside) if others else variants[0]
            children.append(common)
            for variant in variants:  # The members' values are in one feature, or all left out.
                variant.blank = common.blank
        return Group(place.path, node, tuple(children), place.levels, members)

    def _maybe(self, node: nodes.Maybe, place: _Position) -> OptionalValue:
        path = place.path + "?" * _optionals_in(node.item)
        part = OptionalValue(path, place.ragged, place.marks_none)
        if place.ragged is None and not nodes.always_stored(node.item):
            witness = Slot(key_under(place.key, "_present"), place.steps, "int64", "list")
            part.witness = self._claim(witness, place)
        part.hold(self._visit(node.item, replace(place.past(part), marks_none=False)), part.ragged)
        part.gaps = self._gaps(part.slots, place, place.marks_none)
        if place.marks_none and part.gaps and NO_KIND not in part.gaps:
            raise Unstorable(
                "a missing feature list would mean both None and the default",
                "make the default None, or drop `| None`",
            )
        gaps = dict(zip(part.slots, part.gaps, strict=True))
        part.marked = [slot for slot in part.written_slots if gaps[slot] is NO_KIND]
        return part

    def _gaps(self, slots: range, place: _Position, marked: bool) -> tuple[Absent, ...]:
        """Return what to store in each slot for None: a missing key, or a Feature with no kind.

        A step always has a Feature, so it must be one with no kind. A whole feature list has no
        kind to leave out, so it must be missing.
        """
        blanks = (place.steps or (marked and not self.slots[slot].steps) for slot in slots)
        return tuple(NO_KIND if blank else MISSING for blank in blanks)

    def _many(self, node: nodes.Many, place: _Position) -> Repeated:
        named = node.size_name and place.size_field(node.size_name)[0]
        part = Repeated(place.path, place.ragged, node, named)
        if node.steps and (place.steps or place.ragged is not None):
            raise Unstorable("Steps is inside another list", "move it to the outermost one")
        inside = replace(place.past(part), marks_none=False, steps=place.steps or node.steps)
        if not node.steps:
            inside = replace(inside, ragged=inside.ragged or 0)
        part.hold(self._visit(node.item, inside), part.ragged)
        return part

    def _leaf(self, leaf: nodes.Leaf, place: _Position) -> Column:
        dims = leaf.dims if isinstance(leaf, nodes.Tensor) else ()
        givers = {dim: place.size_field(dim) for dim in dims if isinstance(dim, str)}
        if isinstance(leaf, nodes.Tensor):
            sets = self._array_features(leaf, place)
        else:
            scalar, size = (leaf.item, leaf.size) if isinstance(leaf, nodes.Fixed) else (leaf, 1)
            element = scalar.stored_as
            form: Form = "one" if place.ragged is None and leaf is scalar else "list"
            form = "buffer" if element.width else form
            slot = Slot(place.key, place.steps, element.kind, form, element.text, element.exact)
            slot = slot._replace(has_companion=element.has_companion)
            sets = [self._feature_set(slot, size, place)]
        used = [index for one in sets for index in (one.values, *one.lengths)]
        if len(set(used)) < len(used):
            raise self._taken(self.slots[sets[-1].values].key, place.path)
        section: Literal["context", "steps"] = "steps" if place.steps else "context"
        named = tuple((axis, givers[dim][0]) for axis, dim in enumerate(dims) if dim in givers)
        keyed = tuple(givers[dim][1] if dim in givers else dim for dim in dims)
        where = place.key, place.path, section, self.slots[used[0]].kind
        return Column(*where, leaf, tuple(sets), place.levels, named, keyed)

    def _array_features(self, leaf: nodes.Tensor, place: _Position) -> list[tree.FeatureSet]:
        encoding = leaf.stored_as
        slot = Slot(place.key, place.steps, encoding.kind(leaf.dtype), encoding.form)
        size = None if None in leaf.shape else math.prod(filter(None, leaf.shape))
        width = 1 if encoding.in_bytes else size
        if not leaf.stores_shape:
            return [self._feature_set(slot, width, place)]
        if place.row_lengths:
            raise Unstorable("row_lengths is on an array that stores its shape", "use nested lists")
        key, shape_key = key_under(place.key, "value"), key_under(place.key, "shape")
        if leaf.shape_key is not None:  # It is beside the fields of the nearest model.
            key, shape_key = place.key, place.models[0][0].key_of(leaf.shape_key)
        values = self._feature_set(slot._replace(key=key), width, place)
        shape = Slot(shape_key, place.steps, "int64", "list")
        return [values, self._feature_set(shape, len(leaf.shape), place)]

    def _feature_set(self, slot: Slot, width: int | None, place: _Position) -> tree.FeatureSet:
        depth = 0 if place.ragged is None else place.ragged + (width is None)
        lengths = place.row_lengths
        if lengths and len(lengths) != depth:
            cause = f"it has {depth} levels of row lengths, and row_lengths names {len(lengths)}"
            raise Unstorable(cause, "name one for each list or `| None` inside the outermost list")
        if depth and not lengths:
            lengths = tuple(key_under(slot.key, f"ragged_row_lengths_{n}") for n in range(depth))
            slot = slot._replace(key=key_under(slot.key, "ragged_flat_values"))
        values = self._claim(slot, place)
        claimed = tuple(self._claim(Slot(k, place.steps, "int64", "list"), place) for k in lengths)
        return tree.FeatureSet(values, claimed, width, bare=slot.form == "one")

    def _claim(self, slot: Slot, place: _Position) -> int:
        """Return the slot's index, and refuse it if another field has its key.

        The members of a union that share a field have one path, so each may claim the same slots.
        """
        if any("\ud800" <= character <= "\udfff" for character in slot.key):
            raise Unstorable("its key is not valid Unicode", "remove the lone surrogate")
        index, owner = self.places.setdefault(slot[:2], (len(self.slots), place.path))
        if index == len(self.slots):
            self.slots.append(slot)
        elif owner != place.path:
            raise self._taken(slot.key, owner)
        return index

    def _extras(self, group: Group) -> tree.Extras:
        levels = group.levels
        fields = [level for level in levels if isinstance(level, Child)]
        key = key_under(fields[-1].key if fields else "", nodes.EXTRA)
        steps = any(isinstance(level, Repeated) and level.node.steps for level in levels)
        path, slot = f"{group.path}:extra", len(self.slots)
        if self.places.setdefault((key, steps), (slot, path)) != (slot, path):
            return tree.Extras(path, key, steps, levels, None)
        self.slots.append(Slot(key, steps, "bytes", "list", text=True, is_companion=True))
        return tree.Extras(path, key, steps, levels, slot)

    def _hand_out_extras(self) -> None:
        """By path, since a union's members and the fields that they share have their own groups."""
        by_path = {extras.path: extras for extras in self.extras}
        for group in {group for part in (self.root, *self.fields) for group in part.groups}:
            for own in (group, *group.members.values()):
                own.extras = by_path.get(f"{group.path}:extra")
        for child in self.fields:
            if isinstance(child.inner, Group) and not nodes.always_stored(child.field.type):
                slots = (extras.slot for extras in tree.extras_in(child))
                child.extra_slots = tuple(slot for slot in slots if slot is not None)

    def _taken(self, key: str, owner: str) -> Unstorable:
        cause = f"the key {key!r} is taken by {self.node.name}.{owner}"
        return Unstorable(cause, "give one of them another Key(...)", '{path}: tr.Key("...")')


def _keeps_extras(group: Group) -> bool:
    structs = group.node.members if isinstance(group.node, nodes.Union) else [group.node]
    return any(struct.keeps_extras for struct in structs)


def _when_absent(child: Child, in_list: bool) -> tuple[tree.WhenAbsent, tree.WhenAbsent]:
    """What a field is when its keys are missing, and when its Features have no kind."""
    inner, has_default = child.inner, child.field.has_default
    if isinstance(inner, OptionalValue):
        return "default" if has_default else "none", "none"
    is_model = isinstance(child.field.type, nodes.Struct)
    varies = isinstance(inner, Repeated) or (isinstance(inner, Column) and inner.can_be_empty)
    blank: tree.WhenAbsent = "inside" if is_model else "empty" if varies else "fault"
    if not has_default:
        return "inside" if is_model else "fault", blank
    # Inside a list an empty value has row lengths, so a Feature with no kind cannot be one.
    return "default", "default" if in_list or blank == "fault" else blank


def _optionals_in(node: nodes.Node) -> int:
    """Count the optionals inside a node that have the same path, as in `list[X | None] | None`.

    Each needs a name for its mask. The innermost takes the path, and each one further out adds a
    question mark.
    """
    if isinstance(node, nodes.Many | nodes.Maybe):
        return isinstance(node, nodes.Maybe) + _optionals_in(node.item)
    return 0


def _marks_none(field: nodes.Field) -> bool:
    """Whether its Nones are stored as Features with no kind, since no key means another default.

    A model whose fields are all None would store no keys either, so it goes for those inside one.
    """
    if nodes.always_stored(field.type):
        return False
    return field.computed or _has_value(field.type, nodes.thaw(field.default or "null"))


def _has_value(node: nodes.Node | None, plain: Any) -> bool:
    """Whether it needs any key. An optional model does, even if its fields are all None."""
    if plain is None or not isinstance(node, nodes.Struct):
        return plain is not None
    types = {field.name: field.type for field in node.fields}
    return any(_has_value(types.get(name), value) for name, value in plain.items())


def _names_in(union: nodes.Union) -> dict[tuple[str, object], str]:
    """Return the name in the tree of each field of a union's members.

    Members that store a field in the same way share it under its own name. Otherwise each name
    starts with its member's, as in `Cat.size`.
    """
    owners = [member.name for member in union.members]
    if len(set(owners)) < len(owners):
        owners = [f"{name}{index}" for index, name in enumerate(owners)]
    forms: dict[str, dict[object, str]] = {}
    for owner, member in zip(owners, union.members, strict=True):
        for field in member.fields:
            forms.setdefault(field.name, {}).setdefault(bare_field(field), owner)
    return {
        (name, form): name if len(found) == 1 else f"{owner}.{name}"
        for name, found in forms.items()
        for form, owner in found.items()
    }


def _shared(fields: list[nodes.Field]) -> nodes.Field:
    """Return the field that several members share, without what they declare differently."""
    common = fields[0]
    if any(field.type != common.type for field in fields):
        common = replace(common, type=_bare(common.type))
    if len({(field.default, field.computed) for field in fields}) > 1:
        common = replace(common, default=None, computed=False)
    return replace(common, excluded=all(field.excluded for field in fields))


def bare_field(field: nodes.Field) -> tuple[object, ...]:
    """Return what decides how a field is stored. Fields that agree in it can be shared."""
    # A default matters only where it decides how None is written.
    default = None if nodes.always_stored(field.type) else (field.default or "null", field.computed)
    return field.key, field.join, field.row_lengths, _bare(field.type), default


def _bare(node: Any) -> Any:
    """Return the node without its constraints and choices, which do not change its features."""
    match node:
        case nodes.Scalar():
            return nodes.Scalar(node.element)
        case nodes.Tensor():
            return replace(node, constraints=nodes.UNCONSTRAINED)
        case nodes.Many() if node.container != "array":
            return replace(node, item=_bare(node.item), constraints=nodes.UNCONSTRAINED)
        case nodes.Maybe() | nodes.Fixed():
            return replace(node, item=_bare(node.item))
        case nodes.Struct():
            return _bare_struct(node)
        case nodes.Union():
            if "bare" not in vars(node):  # Kept, since each union around this one asks again.
                members = tuple(_bare_struct(member, node.tag) for member in node.members)
                vars(node)["bare"] = replace(node, members=members)
            return vars(node)["bare"]
    return node


def _bare_struct(node: nodes.Struct, tag: str | None = None) -> nodes.Struct:
    """A tag keeps its choices, since they say which member of a union is stored."""
    fields = (f if f.name == tag else replace(f, type=_bare(f.type)) for f in node.fields)
    return replace(node, fields=tuple(fields))
