"""What the commands do with a TensorFlow Datasets folder."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from typedrecord._cli.printing import aligned, show, show_json
from typedrecord._files.plan import Plan
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import codec_for
from typedrecord._schema.type_names import type_of
from typedrecord._storage.sources import location_of
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._schema import labels_of_folder, schema_of_folder
from typedrecord.tfds._split import Split

_SHOWN_NAMES = 4


def tfds_folder(paths: Sequence[str]) -> Folder | None:
    """The folder, if it is the only path and holds TFDS's metadata."""
    if len(paths) == 1 and paths[0] != "-":
        with suppress(ValueError, OSError):  # Opening it as files will say what is wrong.
            if location_of(paths[0]).is_folder():
                folder = Folder.at(paths[0], None)
                return folder if folder.lists_splits() else None
    return None


def folder_of(plan: Plan) -> Folder | None:
    """That of the first split, if the plan reads splits."""
    return next((each.folder for each in plan.sources.listings if isinstance(each, Split)), None)


def declared_model(plan: Plan, *, decode_images: bool = False) -> Codec[Any] | None:
    """What ``features.json`` declares, if the plan reads splits."""
    if (folder := folder_of(plan)) is None:
        return None
    return codec_for(schema_of_folder(folder, decode_images=decode_images))


def describe_folder(folder: Folder, as_json: bool) -> None:
    """`info`, from the metadata alone."""
    report = _report(folder)
    if as_json:
        show_json(report)
        return
    facts = [
        ("format", f"TensorFlow Datasets, stored as {report['stored_as']}"),
        ("dataset", " ".join(filter(None, (report["name"], report["config"], report["version"])))),
        ("records", _number(report["records"])),
    ]
    splits = [(s["name"], _number(s["records"]), _number(s["shards"])) for s in report["splits"]]
    features = [(f["path"], f["type"], _classes(f["classes"])) for f in report["features"]]
    tables: list[Sequence[Sequence[str]]] = [
        facts,
        [("split", "records", "shards"), *splits],
        [("field", "type", ""), *features],
    ]
    show("\n\n".join("\n".join(aligned(table)) for table in tables))


def _report(folder: Folder) -> dict[str, Any]:
    info, labels = folder.info, labels_of_folder(folder)
    splits = {name: (split.records, split.shard_count) for name, split in info.splits.items()}
    sizes = splits | dict.fromkeys(folder.unlisted_splits(), (None, None))
    counts = [records for records, _ in sizes.values()]
    return {
        "format": "tfds",
        "stored_as": folder.format_name,
        "name": info.name,
        "config": str(info.document.get("configName") or "") or None,
        "version": str(info.document.get("version") or "") or None,
        "records": None if None in counts else sum(filter(None, counts)),
        "splits": [
            {"name": name, "records": records, "shards": shards}
            for name, (records, shards) in sizes.items()
        ],
        "features": [
            {"path": c.path, "key": c.key, "type": type_of(c), "classes": labels.get(c.path)}
            for c in schema_of_folder(folder).columns
        ],
    }


def _number(count: int | None) -> str:
    return "not listed" if count is None else f"{count:,}"


def _classes(names: list[str] | None) -> str:
    if names is None:
        return ""
    more = [f"and {len(names) - _SHOWN_NAMES:,} more"] if len(names) > _SHOWN_NAMES else []
    return ", ".join([*names[:_SHOWN_NAMES], *more])
