"""From the profiles of features to the fields that read them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import methodcaller
from typing import Any, NamedTuple

from typedrecord._errors import SchemaError, printable
from typedrecord._infer.survey import DTYPE_OF, Profile
from typedrecord._models.names import camel_case, class_name, field_names
from typedrecord._schema import nodes
from typedrecord._wire.examples.slots import key_under

TOP_NAME = "Record"

SLASHES = re.compile("/")
SLASHES_AND_DOTS = re.compile(r"/|\.(?![\d./])")  # The dot in ``iou_0.5`` joins nothing.

_DEEPEST = 6


class FieldDraft(NamedTuple):
    """A field that has no name yet. `label` is what to name it after."""

    label: str
    key: str
    type: nodes.Node
    is_extras: bool = False  # Whether it could be the extra fields of one model.
    join: str | None = None
    row_lengths: tuple[str, ...] = ()

    def lies_below(self, prefix: str) -> bool:
        """Whether the features that give its shape, if it is an array, are under it as well."""
        node = self.type.item if isinstance(self.type, nodes.Maybe) else self.type
        keys = (node.shape_key, *node.names) if isinstance(node, nodes.Tensor) else ()
        return all(key.startswith(prefix) for key in keys if key)

    def below(self, prefix: str) -> FieldDraft:
        """As a field of the model whose keys start so."""
        cut = methodcaller("removeprefix", prefix)
        return self._replace(
            label=cut(self.label),
            key=cut(self.key),
            type=_renamed(self.type, cut, cut),
            row_lengths=tuple(map(cut, self.row_lengths)),
        )


def struct_of(name: str, found: Sequence[FieldDraft]) -> nodes.Struct:
    drafts = [one for one in found if not (one.is_extras and one.key == nodes.EXTRA)]
    names = field_names([draft.label for draft in drafts])
    name_of = {draft.key: name for name, draft in zip(names[::-1], drafts[::-1], strict=True)}
    fields = []
    for its_name, draft in zip(names, drafts, strict=True):
        node = _renamed(draft.type, str, name_of.__getitem__)
        default = "null" if isinstance(node, nodes.Maybe) else None
        field = nodes.Field(its_name, draft.key, node, default)
        fields.append(replace(field, join=draft.join, row_lengths=draft.row_lengths))
    return nodes.Struct(name, tuple(fields), keeps_extras=len(drafts) < len(found))


def _renamed(
    node: nodes.Node, shape_key: Callable[[str], str], dimension: Callable[[str], str]
) -> nodes.Node:
    """An array can refer to the features beside it, whose keys and names are not yet settled."""
    if isinstance(node, nodes.Maybe):
        return nodes.Maybe(_renamed(node.item, shape_key, dimension))
    if not isinstance(node, nodes.Tensor):
        return node
    names = tuple(name and dimension(name) for name in node.names)
    return replace(node, names=names, shape_key=node.shape_key and shape_key(node.shape_key))


def nested_name(key: str) -> str:
    return class_name(camel_case(key))


def scalar_for(profile: Profile) -> nodes.Scalar:
    text = "str" if profile.is_text and profile.kinds else "bytes"
    unfolded = {"int64": "int", "float": "float32", "bytes": text}[profile.kind]
    return nodes.Scalar(profile.folded or unfolded)


def draft_for(profile: Profile, records: int, item: nodes.Leaf | None = None) -> FieldDraft:
    """`item` is what each value is, if that is known. Raises SchemaError for two kinds."""
    if len(profile.kinds) > 1:
        places = " and ".join(
            f"{kind}_list in {printable(path or '')}, record {record}"
            for kind, (path, record) in profile.kinds.items()
        )
        cause = f"feature {profile.key!r} has more than one kind, so no field can read it"
        raise SchemaError(f"{cause}: {places}")
    node: nodes.Node = item or scalar_for(profile)
    length, *others = profile.cell_lengths or {1}
    is_numbers = profile.kind != "bytes" and not item and not profile.folded
    # One cell alone cannot show that a length is fixed.
    if is_numbers and length > 1 and not others and profile.cells > 1:
        node = nodes.Tensor(DTYPE_OF[profile.kind], (length,))
    elif profile.has_lists:
        node = nodes.Many(node)
    if profile.is_steps:
        node = nodes.Maybe(node) if profile.has_gaps else node
        stacks = isinstance(node, nodes.Tensor) and not item
        node = nodes.Many(node, "array" if stacks else "list", steps=True)
    is_text = isinstance(node, nodes.Scalar) and node.stored_as.annotation is str
    node = nodes.Maybe(node) if profile.records < records else node
    return FieldDraft(profile.key, profile.key, node, is_extras=is_text and profile.is_companion)


def rewritten(node: Any, change: Callable[[nodes.Node, str], nodes.Node], key: str = "") -> Any:
    """The tree with each node, from the leaves up, as `change` makes it from that and its key."""
    if isinstance(node, nodes.Struct):
        fields = (
            replace(field, type=rewritten(field.type, change, key_under(key, field.key)))
            for field in node.fields
        )
        node = replace(node, fields=tuple(fields))
    elif isinstance(node, nodes.Many | nodes.Maybe):
        node = replace(node, item=rewritten(node.item, change, key))
    return change(node, key)


def with_whole_floats(root: nodes.Struct) -> Any:
    """Any float may have a companion in a record that nobody has looked at."""

    def whole(node: nodes.Node, key: str) -> nodes.Node:
        is_rounded = isinstance(node, nodes.Scalar) and node.stored_as.exact
        return nodes.Scalar("float") if is_rounded else node

    return rewritten(root, whole)


def told_apart(drafts: Sequence[FieldDraft]) -> list[FieldDraft]:
    """A feature list can share the key of a context feature, but not its label."""
    keys, seen, result = {draft.key for draft in drafts}, set(), []
    for draft in drafts:
        label = draft.label
        while label in seen or (label != draft.key and label in keys):
            label += "[steps]"
        seen.add(label)
        result.append(draft._replace(label=label))
    return result


def nest(
    name: str, drafts: Sequence[FieldDraft], joins: re.Pattern[str], outer: str, depth: int = 0
) -> nodes.Struct:
    """Keys that share a prefix become a model, unless that prefix is itself a key.

    A `Key` names its join only where that differs from the `outer` one.
    """
    leaves = {draft.key for draft in drafts}
    groups: dict[str | int, list[FieldDraft]] = {}
    for index, draft in enumerate(drafts):
        join = joins.search(draft.key)
        prefix = draft.key[: join.end()] if join and 0 < join.start() < len(draft.key) - 1 else ""
        is_safe = prefix[:-1] not in leaves and depth < _DEEPEST and draft.lies_below(prefix)
        groups.setdefault(prefix if prefix and is_safe else index, []).append(draft)
    fields = []
    for shared, group in groups.items():
        if isinstance(shared, str) and len(group) > 1:
            key, inner = shared[:-1], [draft.below(shared) for draft in group]
            model = nest(nested_name(key), inner, joins, shared[-1], depth + 1)
            fields.append(FieldDraft(key, key, model, join=shared[-1]))
        else:
            fields += group
    return struct_of(
        name, [one._replace(join=None) if one.join == outer else one for one in fields]
    )
