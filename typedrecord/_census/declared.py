"""What a manifest or a TFDS folder says of the records beside it."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace

from typedrecord._errors import SchemaError
from typedrecord._files.plan import Plan
from typedrecord._models.schema import Schema, layout_of
from typedrecord._sets.schemas import declared_schema
from typedrecord._storage.sources import PathLike, StorageOptions, location_of
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._schema import labels_of_folder, schema_of_folder, with_encoded_images
from typedrecord.tfds._split import Split


def folder_at(path: PathLike, storage_options: StorageOptions = None) -> Folder | None:
    """The folder, if it holds TFDS's metadata."""
    with suppress(ValueError, OSError):  # Opening it as files will say what is wrong.
        if location_of(path, storage_options).is_folder():
            folder = Folder.at(path, storage_options)
            return folder if folder.lists_splits() else None
    return None


def folder_of(plan: Plan) -> Folder | None:
    """That of the first split, if the plan reads splits."""
    return next((each.folder for each in plan.sources.listings if isinstance(each, Split)), None)


def schema_to_count_by(plan: Plan) -> Schema | None:
    """Its images stay encoded, since their pixels are not counted."""
    schema = None
    with suppress(SchemaError):  # The manifest's is damaged, or an image has pixels for a default.
        schema = declared_schema(plan.sources)
        if schema and folder_of(plan) and any_writer_hides_input(plan):
            schema = Schema(replace(layout_of(schema).node, hides_input=True))
        return schema and Schema.from_json(with_encoded_images(schema).to_json())
    return schema


def class_names_by_key(plan: Plan) -> dict[str, list[str]]:
    if (folder := folder_of(plan)) is None or not (labels := labels_of_folder(folder)):
        return {}
    columns = schema_of_folder(folder).columns
    return {column.key: labels[column.path] for column in columns if column.path in labels}


def any_writer_hides_input(plan: Plan) -> bool:
    """For files with no one schema, or with only TFDS's, to say which values that is about."""
    of_splits = folder.split_manifests(folder.info).values() if (folder := folder_of(plan)) else ()
    schemas = [manifest.schema for manifest in (*plan.sources.manifests, *of_splits)]
    return '"hide_input_in_errors": true' in json.dumps(schemas)
