"""The columns that Spark and Hive keep in the names of folders, as in ``day=mon/part-0``.

Each becomes a feature, and is put into the payloads that lack it as they are scanned. So no decoder
needs to know of folders.
"""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import DecodeError, E, EncodeError, SchemaError, TypedRecordError
from typedrecord._faults import Fault
from typedrecord._models.schema import Schema, layout_of
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import model_codec, model_of
from typedrecord._schema import nodes
from typedrecord._sets.shards import FolderFeatures, Shard, Sources
from typedrecord._storage.locations import Location
from typedrecord._wire.examples.messages import split_context, with_entries
from typedrecord._wire.examples.reference import keys_of
from typedrecord._wire.frames.scanner import FrameRun
from typedrecord._wire.payloads import Payloads
from typedrecord.features import Feature, Features, pack_bytes_list

Partition = dict[str, str | None]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def partition_of(file: Location, *, only_adjacent: bool = False) -> Partition:
    """Each key's nearest value, outermost first. `only_adjacent` stops at any other folder."""
    found: Partition = {}
    folder, skipped = file, 0
    while name := (folder := folder.parent()).base_name:
        key, is_pair, value = name.partition("=")
        if name == ".." or skipped:
            skipped += 1 if name == ".." else -1
        elif key and is_pair and key.isprintable():
            text = None if value == _NULL else unquote(value, errors="surrogateescape")
            found.setdefault(unquote(key), text)
        elif only_adjacent:
            break
    return dict(reversed(found.items()))


def elements_of(partitions: Iterable[Partition]) -> dict[str, str]:
    """With no model, a column is of whole numbers if those spell it as it is, and else of text."""
    elements: dict[str, str] = {}
    for key, text in (pair for partition in partitions for pair in partition.items()):
        is_whole = elements.get(key) != "str" and (text is None or _WHOLE_NUMBER.fullmatch(text))
        elements[key] = "int" if is_whole else "str"
    return elements


def shards_partition(shard: Shard, *, only_adjacent: bool = False) -> Partition:
    file = shard.location
    if file is None or shard.entry or shard.selection or not file.base_name.startswith("part-"):
        return {}
    return partition_of(file, only_adjacent=only_adjacent)


def scalars_of(root: nodes.Struct) -> dict[str, str]:
    """By key, the element of each field that a folder could give."""
    types = {field.key: nodes.in_box(field.type) or field.type for field in root.fields}
    given = {key: one.item if isinstance(one, nodes.Maybe) else one for key, one in types.items()}
    return {key: node.element for key, node in given.items() if isinstance(node, nodes.Scalar)}


def with_partitions(
    sources: Sources, elements: Mapping[str, str], spellings: Iterable[tuple[str, ...]] = ()
) -> Sources:
    """The same files, whose scans will add the features that `elements` names.

    `spellings` has the key and then the aliases of each field that has any.
    """
    fields = {keys[0]: keys for keys in (*((key,) for key in elements), *spellings)}

    def partitioned(shard: Shard) -> Shard:
        if not (texts := shards_partition(shard)):
            return shard
        added = {}
        for key, element in elements.items():
            if named := [name for name in fields[key] if name in texts]:
                added[fields[key]] = _entries(key, element, texts[named[0]])
        return replace(shard, folder_features=added) if added else shard

    return replace(sources, shards=list(map(partitioned, sources.shards)))


def partitioned_for(codec: Codec[Any] | None, sources: Sources) -> Sources:
    """Only a model says which folders are columns, and of what type."""
    if (model := model_of(codec)) is None:
        return sources
    versions = [scalars_of(layout_of(schema).node) for schema in model.schemas]
    # A key that a version added or changed would make an older record pass for that version's.
    added = {key for old, new in pairwise(versions) for key, _ in new.items() - old.items()}
    for shard in sources.shards if added else ():
        if keys := added & shards_partition(shard).keys():
            raise SchemaError(
                f"a folder gives {min(keys)!r}, which would hide the version of each record: "
                f"declare it with one type in every version of {model.name}",
                path=shard.file.name,
            )
    spellings = [(field.key, *field.aliases) for field in model.wire.aliased]
    return with_partitions(sources, versions[0], spellings)


def _entries(key: str, element: str, text: str | None) -> bytes:
    """The feature and any companion. Text that does not fit fails only a record that needs it."""
    if text is None:
        return Features(feature={key: Feature()}).SerializeToString()
    model, stored_as = _model_of_one(key, element), nodes.Scalar(element).stored_as
    try:
        value = stored_as.load(stored_as.parse(text)) if stored_as.notation == "word" else text
        return split_context(model_codec(model).pack(model(value=value)))[0]
    except (Fault, ValueError, EncodeError):
        # Twice if it could pass for the element's own bytes, as eight letters for a Float64.
        unfit = pack_bytes_list([os.fsencode(text)] * (2 if stored_as.width else 1))
        return Features(feature={key: unfit}).SerializeToString()


@functools.lru_cache(maxsize=256)
def _model_of_one(key: str, element: str) -> type:
    field = nodes.Field("value", key, nodes.Scalar(element))
    return Schema(nodes.Struct("Folder", (field,))).to_model()


def completed_payload(payload: bytes, features: FolderFeatures) -> bytes:
    """With those of a shard's `folder_features` that it lacks."""
    own: set[str] = set()
    if any(key.encode() in payload for keys in features for key in keys):
        with suppress(DecodeError):  # Decoding reports it.
            own = set(keys_of(payload)[0])
    lacking = (entries for keys, entries in features.items() if own.isdisjoint(keys))
    return with_entries(payload, b"".join(lacking))


def completed_run(run: FrameRun, features: Sequence[FolderFeatures]) -> FrameRun:
    """`features` has those of each record's shard."""
    payloads = [completed_payload(bytes(run.payloads[n]), each) for n, each in enumerate(features)]
    joined = Payloads.join(payloads)
    return _CompletedRun(joined, run.path, run.records, 0, stored=run, features=features)


@dataclass(frozen=True, slots=True, kw_only=True)
class _CompletedRun(FrameRun):
    """Its records' places are those of the `stored` ones."""

    stored: FrameRun
    features: Sequence[FolderFeatures]

    def offsets(self) -> NDArray[np.int64]:
        return self.stored.offsets()

    def select(self, rows: slice) -> FrameRun:
        chosen = FrameRun.select(self, rows)
        assert isinstance(chosen, _CompletedRun)
        return replace(chosen, stored=self.stored.select(rows), features=self.features[rows])

    def locate(self, error: E, row: int) -> E:
        blame_folder(error, self.stored.payloads[row], self.features[row])
        return self.stored.locate(error, row)


def blame_folder(
    error: TypedRecordError, stored: bytes | memoryview, features: FolderFeatures
) -> None:
    """Say so, if the error is about a feature that the stored record does not have."""
    for key, *_ in features:
        if error.args[0].startswith(f"feature {key!r}:") and key not in keys_of(stored)[0]:
            error.args = (f"{error.args[0]}. Its value is from the name of a folder",)
