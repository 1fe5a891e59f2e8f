"""What a split's manifest says of companions, which ``features.json`` has no words for."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from typing import Any

from typedrecord._models.schema import Schema
from typedrecord._schema import nodes
from typedrecord._sets.shard_names import manifest_names
from typedrecord.tfds._folder import Folder


def with_companions(root: nodes.Struct, folder: Folder) -> Any:
    """Make a tensor that was written as a tuple of `float` one again, and keep extra fields."""
    contents = folder.contents
    shards = folder.info.first_shards(contents.names).values() if folder.has_info else ()
    names = [manifest_names(shard)[0] for shard in shards]
    contents.load(names)
    stored = (contents.manifests[name].schema for name in names if name in contents.manifests)
    layouts = [
        Schema.from_json(text)._layout for text in set(map(json.dumps, filter(None, stored)))
    ]
    exact = {c.key for one in layouts for c in one.columns if _is_exact_tuple(c.leaf)}
    extras = {extras.key for one in layouts for extras in one.extras}

    def restored(node: nodes.Node, key: str) -> nodes.Node:
        match node:
            case nodes.Struct():
                fields = (
                    replace(f, type=restored(f.type, _below(key, f.key))) for f in node.fields
                )
                keeps_extras = _below(key, nodes.EXTRA) in extras
                return replace(node, fields=tuple(fields), keeps_extras=keeps_extras)
            case nodes.Many() | nodes.Maybe():
                return replace(node, item=restored(node.item, key))
            case nodes.Tensor() if key in exact and None not in node.shape:
                return nodes.Fixed(nodes.Scalar("float"), math.prod(filter(None, node.shape)))
        return node

    return restored(root, "") if exact or extras else root


def _is_exact_tuple(leaf: nodes.Leaf) -> bool:
    return isinstance(leaf, nodes.Fixed) and leaf.item.stored_as.companion is not None


def _below(prefix: str, key: str) -> str:
    return "/".join(filter(None, (prefix, key)))
