"""`schema` and `labels`."""

import json
import math
from dataclasses import replace
from typing import Any

from typedrecord._errors import SchemaError
from typedrecord._files.plan import Plan
from typedrecord._files.scan import ScanOptions
from typedrecord._infer.fields import FieldDraft, rewritten
from typedrecord._infer.inference import schema_from_records, survey_of
from typedrecord._infer.survey import DTYPE_OF, Profile
from typedrecord._models import rebuild
from typedrecord._models.schema import Schema, layout_of
from typedrecord._schema import nodes
from typedrecord._sets.resolving import resolve
from typedrecord._sets.tfds_info import FEATURES_NAME
from typedrecord._storage.sources import PathLike, StorageOptions
from typedrecord._wire.examples.slots import key_under
from typedrecord.tfds._features import Features, labels_name
from typedrecord.tfds._folder import Folder

_SAMPLED_RECORDS = 1000
_ORIGIN = "_tfds_folder"


def schema(
    folder: PathLike, *, decode_images: bool = True, storage_options: StorageOptions = None
) -> Schema:
    """Return the `Schema` that a TFDS folder's ``features.json`` describes.

    A feature that only its author's code can interpret is given as its wire values, with a
    warning. A folder that is too old to have that file is inferred from some of its records.

    Args:
        folder: the path or URL of one version of a dataset.
        decode_images: if False, an image is an `EncodedImage` and not an array.
        storage_options: passed to fsspec for URLs.

    Raises:
        FileNotFoundError: the folder has no TFDS metadata.
        SchemaError: ``features.json`` is damaged, or two of its features have the same key.
        CorruptRecordError: ``dataset_info.json`` or a shard was needed, and is damaged.
    """
    return schema_of_folder(Folder.at(folder, storage_options), decode_images=decode_images)


def labels(folder: PathLike, *, storage_options: StorageOptions = None) -> dict[str, list[str]]:
    """Return the class names of each label in a TFDS folder, by the field's dotted path.

    `folder` and `storage_options` are as for `schema`. A label that has only a count of classes is
    left out. Raises as `schema` does, and SchemaError if a file of names does not have one for each
    class.
    """
    return labels_of_folder(Folder.at(folder, storage_options))


def schema_of_folder(folder: Folder, *, decode_images: bool = True) -> Schema:
    if (features := folder.features) is None:
        folder.warn(
            f"there is no {FEATURES_NAME}, so the schema is inferred from the "
            f"first {_SAMPLED_RECORDS:,} records: write a model if a later one does not fit"
        )
        return _inferred(folder) if decode_images else with_encoded_images(_inferred(folder))
    features, closed = replace(features, decode_images=decode_images), False
    untyped = {key: form.leaf for key, form in features.forms.items() if isinstance(form.leaf, str)}
    if untyped:  # The metadata gives neither their keys nor their kinds.
        survey = survey_of(_sample(folder), _SAMPLED_RECORDS)
        features = replace(features, wire_fields=_wire_fields(features, survey.profiles))
        # A key that the sample lacked has no field, and must not be dropped in silence.
        closed = survey.records == _SAMPLED_RECORDS
    for key, why in untyped.items():
        has_values = key in features.wire_fields
        outcome = "is given as its wire values" if has_values else "is left out, having no values"
        folder.warn(
            f"the feature {key!r} {outcome}, since {why}. "
            "If you know its type, edit the model that to_source() gives"
        )
    result = _checked(_with_companions(features.root, folder), folder, closed)
    vars(result)[_ORIGIN] = folder  # Beside its fields, so it equals any other such schema.
    return result


def feature_files_behind(schema: object) -> dict[str, bytes] | None:
    """For a schema that came from a folder, its ``features.json`` and files of class names.

    They say more than a schema can, such as that a field is a ClassLabel or a Video.
    """
    folder = vars(schema).get(_ORIGIN) if isinstance(schema, Schema) else None
    if folder is None:
        return None
    found = {name: folder.read(name) for name in map(labels_name, folder.features.labels)}
    labels = {name: text for name, text in found.items() if text is not None}
    return {FEATURES_NAME: folder.features.text, **labels}


def labels_of_folder(folder: Folder) -> dict[str, list[str]]:
    if (features := folder.features) is None:
        columns = _inferred(folder).columns
        keys = [column.key for column in columns if column.kind == "int64"]
        counts = dict.fromkeys(names for key in keys for names in ((key,), (*key.split("/"),)))
    else:
        columns = _checked(replace(features, decode_images=False).root, folder).columns
        counts = features.labels
    paths = {column.key: column.path for column in columns}
    found = {names: folder.class_names(names, count) for names, count in counts.items()}
    return {paths["/".join(names)]: classes for names, classes in found.items() if classes}


def _checked(root: nodes.Struct, folder: Folder, closed: bool = False) -> Schema:
    try:
        rebuild.check(root, closed=closed)
    except SchemaError as error:
        error.path = folder.file(FEATURES_NAME).name
        raise
    return Schema(root, closed)


def _inferred(folder: Folder) -> Schema:
    return schema_from_records(_sample(folder), _SAMPLED_RECORDS, decode=True)


def with_encoded_images(schema: Schema) -> Schema:
    def left_encoded(node: nodes.Node, key: str) -> nodes.Node:
        is_image = isinstance(node, nodes.Tensor) and node.stored_as.image_format
        return nodes.Scalar("encoded_image") if is_image else node

    layout = layout_of(schema)
    return Schema(rewritten(layout.node, left_encoded), layout.closed)


def _with_companions(root: nodes.Struct, folder: Folder) -> Any:
    """Restore tuples of `float` and extra fields, which only the manifests have words for."""
    manifests = folder.split_manifests(folder.info).values() if folder.has_info else ()
    texts = {json.dumps(manifest.schema) for manifest in manifests if manifest.schema}
    layouts = [layout_of(Schema.from_json(text)) for text in texts]
    extras = {extras.key for layout in layouts for extras in layout.extras}
    exact = {
        column.key
        for layout in layouts
        for column in layout.columns
        if isinstance(column.leaf, nodes.Fixed) and column.leaf.item.stored_as.has_companion
    }

    def restored(node: nodes.Node, key: str) -> nodes.Node:
        if isinstance(node, nodes.Struct):
            return replace(node, keeps_extras=key_under(key, nodes.EXTRA) in extras)
        if isinstance(node, nodes.Tensor) and key in exact and None not in node.shape:
            return nodes.Fixed(nodes.Scalar("float"), math.prod(filter(None, node.shape)))
        return node

    return rewritten(root, restored) if exact or extras else root


def _sample(folder: Folder) -> Plan:
    """Every shard that is there, the largest split's first."""
    folder.require_tfrecord()
    splits = sorted(folder.info.splits.values(), key=lambda split: -(split.records or 0))
    names = [name for split in splits for name in folder.info.shard_names(split)]
    missing = folder.missing(names)
    files = [folder.file(name) for name in names if name not in missing]
    if not files:
        cause = "its metadata does not say how it is stored, and it has no shard to tell from"
        raise SchemaError(cause, path=folder.location.name)
    return Plan(resolve(files), ScanOptions())


def _wire_fields(features: Features, profiles: list[Profile]) -> dict[str, list[FieldDraft]]:
    """For each feature that has no type of ours, the fields that hold its wire values."""
    owned: dict[str, list[FieldDraft]] = {}
    for profile in profiles:
        owner = key = profile.key
        while owner and owner not in features.forms:
            owner = owner.rpartition("/")[0]
        dtype = DTYPE_OF.get(profile.kind)
        values = nodes.Tensor(dtype) if dtype else nodes.Many(nodes.Scalar("bytes"))
        owned.setdefault(owner, []).append(FieldDraft(key, key, nodes.Maybe(values)))
    return owned
