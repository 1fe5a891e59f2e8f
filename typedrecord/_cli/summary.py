"""`info`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from typedrecord._cli.listing import list_features
from typedrecord._cli.opening import opened, tfds_folder
from typedrecord._cli.parameters import chosen_split
from typedrecord._cli.printing import aligned, counted, show, show_json
from typedrecord._errors import TypedRecordError
from typedrecord._files.hopping import stored_compression
from typedrecord._files.plan import Plan
from typedrecord._infer.inference import RAISE, recognised_in, survey_of
from typedrecord._infer.survey import Extent, OtherMessageError, Profile
from typedrecord._schema.display import type_of
from typedrecord._sets.schemas import declared_schema
from typedrecord._tables.spelling import spell_float32
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._schema import labels_of_folder, schema_of_folder

_FORMATS = {
    "example": "Example",
    "sequence_example": "SequenceExample",
    "event": "TensorBoard events: see `typedrecord events`",
    "other": "neither Example nor SequenceExample: see `typedrecord head`",
    "empty": "unknown, since there are no records",
}

_SHOWN_NAMES = 4


def info(paths: Sequence[str], records: bool, as_json: bool) -> None:
    if records:
        list_features(paths, as_json)
    elif chosen_split() is None and (folder := tfds_folder(paths)):
        (show_json if as_json else _show_folder)(_folder_report(folder))
    else:
        with opened(paths, rereads=True) as plan:
            (show_json if as_json else _show_files)(_report(plan))


def _show_files(report: dict[str, Any]) -> None:
    facts = [
        ("format", _FORMATS[report["format"]]),
        ("compression", report["compression"]),
        ("size", f"{counted(report['bytes'], 'byte')} in {counted(report['files'], 'file')}"),
        ("records", f"{report['records']:,}"),
    ]
    show("\n".join(aligned(facts)))
    if rows := [_row(feature, report["records"]) for feature in report["features"]]:
        show("\n".join(["", *aligned([("feature", "kind", "present", "length", "range"), *rows])]))
    if found := report.get("recognised"):
        show("\n".join(["", "`infer --decode` would recognise:", *aligned([*found.items()], "  ")]))


def _worth_decoding(plan: Plan) -> dict[str, str]:
    """Where a manifest or a TFDS folder declares the schema, `infer` gives that one."""
    with suppress(TypedRecordError):  # `info` still describes the files of a damaged set.
        if declared_schema(plan.sources) is not None:
            return {}
    return recognised_in(plan)


def _report(plan: Plan) -> dict[str, Any]:
    files = plan.sources.files
    sizes = [file.size() or 0 for file in files]
    compressions = {stored_compression(file, size) for file, size in zip(files, sizes, strict=True)}
    try:
        survey = survey_of(plan)
    except OtherMessageError as error:
        if error.record or error.path != files[0].name:
            raise  # Among Examples it is a fault, not a format.
        found, profiles = "event" if error.is_event else "other", []
        records = sum(len(run or ()) for run in plan.runs(RAISE))
    else:
        records, profiles = survey.records, survey.profiles
        has_steps = any(profile.is_steps for profile in profiles)
        found = "sequence_example" if has_steps else "example" if records else "empty"
    recognised = _worth_decoding(plan) if profiles else {}
    return {
        "format": found,
        "compression": ", ".join(sorted(compressions)),
        "files": len(files),
        "bytes": sum(sizes),
        "records": records,
        "features": list(map(_feature, profiles)),
        **({"recognised": recognised} if recognised else {}),
    }


def _feature(profile: Profile) -> dict[str, Any]:
    return {
        "key": profile.key,
        "section": "steps" if profile.is_steps else "context",
        "kind": ", ".join(sorted(profile.kinds)) or None,
        "is_text": "bytes" in profile.kinds and profile.is_text,
        **({"folded": profile.folded} if profile.folded else {}),
        "present": profile.records,
        "steps": _ends(profile.steps),
        "length": _ends(profile.lengths),
        "range": _ends(profile.values),
        "nans": profile.nans,
        "value_bytes": _ends(profile.sizes),
    }


def _ends(extent: Extent) -> list[Any] | None:
    ends = [spell_float32(end) if type(end) is float else end for end in (extent.low, extent.high)]
    return None if extent.low is None else ends


def _row(feature: dict[str, Any], records: int) -> tuple[str, ...]:
    kind = (feature["kind"] or "none") + " (text)" * feature["is_text"]
    if "folded" in feature:
        kind += " (with doubles)" if feature["kind"] == "float" else " (with zones)"
    present = "all" if feature["present"] == records else f"{feature['present']:,} of {records:,}"
    length = _between(feature["length"])
    if feature["steps"]:
        length = f"{_between(feature['steps'])} steps" + f" of {length}" * bool(length)
    extent = [
        _between(feature["range"]),
        f"{feature['nans']:,} NaN" * bool(feature["nans"]),
        f"{_between(feature['value_bytes'])} bytes" * bool(feature["value_bytes"]),
    ]
    return feature["key"], kind, present, length, ", ".join(filter(None, extent))


def _between(ends: list[Any] | None) -> str:
    return " to ".join(map(str, dict.fromkeys(ends or ())))


def _show_folder(report: dict[str, Any]) -> None:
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


def _folder_report(folder: Folder) -> dict[str, Any]:
    """From the metadata alone."""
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
