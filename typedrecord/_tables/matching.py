"""Which field of a model a table's column stands for."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from typedrecord._schema import nodes
from typedrecord._tables.cells import loosely

FieldPath = tuple[str, ...]


class FieldFinder:
    """Finds the field that a column stands for: by its dotted path or its key, then loosely.

    An inferred model has a field for each column, so `labels` names them and nothing else counts.
    """

    def __init__(self, struct: nodes.Struct, labels: Sequence[str] | None = None) -> None:
        found = list(_paths(struct, (), ""))
        self._types = {path: node for path, _, node in found}
        if labels is None:
            spellings = [(key, path) for path, key, _ in found]
            spellings += [(".".join(path), path) for path in self._types]
        else:
            spellings = [(label, (f.name,)) for label, f in zip(labels, struct.fields, strict=True)]
        self._exact = dict(spellings)
        self._loose: dict[str, set[FieldPath]] = {}
        for spelling, path in spellings:
            self._loose.setdefault(loosely(spelling), set()).add(path)
        for path, node in [((), struct), *self._types.items()]:
            if isinstance(node, nodes.Struct) and node.keeps_extras:
                self._exact[".".join((*path, nodes.EXTRA))] = (*path, nodes.EXTRA)
        self.keeps_extras = struct.keeps_extras
        self.find = functools.lru_cache(maxsize=1 << 15)(self._find)

    def _find(self, label: str) -> FieldPath | None:
        similar = self._loose.get(loosely(label), ())
        return self._exact.get(label) or (min(similar) if len(similar) == 1 else None)

    def has(self, label: str) -> bool:
        return self.find(label) is not None

    def type_of(self, label: str) -> nodes.Node | None:
        """What the column's field holds when it is not None."""
        return self._types.get(self.find(label) or ())


def _paths(
    struct: nodes.Struct, above: FieldPath, prefix: str
) -> Iterator[tuple[FieldPath, str, nodes.Node]]:
    for field in struct.fields:
        path, key = (*above, field.name), "/".join(filter(None, (prefix, field.key)))
        yield path, key, (inner := required(field.type))
        if isinstance(inner, nodes.Struct):
            yield from _paths(inner, path, key)


def required(node: nodes.Node) -> nodes.Node:
    node = nodes.in_box(node) or node
    return node.item if isinstance(node, nodes.Maybe) else node
