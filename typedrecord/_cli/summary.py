"""`info`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from typedrecord._census.census import Census
from typedrecord._census.fields import Field
from typedrecord._census.tallies import Tally, percent
from typedrecord._cli.listing import list_features
from typedrecord._cli.opening import for_model, opened, tfds_folder
from typedrecord._cli.parameters import chosen_split
from typedrecord._cli.printing import aligned, counted, show, show_json
from typedrecord._errors import CorruptRecordError, TypedRecordError
from typedrecord._faults import brief
from typedrecord._files.hopping import stored_compression
from typedrecord._files.plan import Plan
from typedrecord._infer.inference import RAISE, recognised_in
from typedrecord._infer.survey import OtherMessageError
from typedrecord._records.codec import Codec
from typedrecord._schema.display import type_of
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
_FEW = 10


def info(
    paths: Sequence[str], model: Codec[Any] | None, check_schema: bool, records: bool, as_json: bool
) -> None:
    folder = tfds_folder(paths)
    if records:
        list_features(paths, as_json)
    elif folder and chosen_split() is None and model is None:
        (show_json if as_json else _show_folder)(_folder_report(folder))
    else:
        with opened(paths, rereads=True, default_split="all" if folder else None) as plan:
            report = _report(for_model(plan, model, check_schema), model)
        (show_json if as_json else _show_files)(report)


def _show_files(report: dict[str, Any]) -> None:
    facts = [
        ("format", _FORMATS[report["format"]]),
        ("compression", report["compression"]),
        ("size", f"{counted(report['bytes'], 'byte')} in {counted(report['files'], 'file')}"),
        ("records", f"{report['records']:,}"),
    ]
    if invalid := report.get("invalid"):
        facts.append(("invalid", f"{invalid:,}, left out below: see `typedrecord verify --model`"))
    show("\n".join(aligned(facts)))
    if features := report["features"]:
        names = ("field", "type") if features[0]["path"] else ("feature", "kind")
        rows = [_row(feature, report["records"] - (invalid or 0)) for feature in features]
        show("\n".join(["", *aligned([(*names, "present", "length", "values"), *rows])]))
    if found := report.get("recognised"):
        show("\n".join(["", "`infer --decode` would recognise:", *aligned([*found.items()], "  ")]))


def _raise_unless_invalid(error: TypedRecordError) -> None:
    if isinstance(error, CorruptRecordError | OtherMessageError):
        raise error


def _report(plan: Plan, model: Codec[Any] | None) -> dict[str, Any]:
    files = plan.sources.files
    sizes = [file.size() or 0 for file in files]
    compressions = {stored_compression(file, size) for file, size in zip(files, sizes, strict=True)}
    try:
        census = Census(plan, model, _raise_unless_invalid)
    except OtherMessageError as error:
        if error.record or error.path != files[0].name:
            raise  # Among Examples it is a fault, not a format.
        found, fields, invalid = "event" if error.is_event else "other", [], 0
        records = sum(len(run or ()) for run in plan.runs(RAISE))
    else:
        records, fields, invalid = census.read_from.total(), census.fields, census.faults.count
        has_steps = any(field.section == "steps" for field in fields)
        found = "empty" if not records else "sequence_example" if has_steps else "example"
    recognised = recognised_in(plan) if fields and census.codec is None else {}
    return {
        "format": found,
        "compression": ", ".join(sorted(compressions)),
        "files": len(files),
        "bytes": sum(sizes),
        "records": records,
        **({"invalid": invalid} if invalid else {}),
        "features": list(map(_feature, fields)),
        **({"recognised": recognised} if recognised else {}),
    }


def _feature(field: Field) -> dict[str, Any]:
    values, element = field.values, field.element
    folded = element.name if element and element.has_companion and not field.column else None
    counts = field.commonest(values) if values.is_exact else []
    # Counts say nothing of values that never repeat, or if some were too long to be counted.
    has_few = len(counts) <= min(_FEW, values.count - 1) and values.count >= field.sizes.count
    ends = [field.spell(end) for end in (values.low, values.high) if end is not None]
    below, above = ([name] * (name in values.not_finite) for name in ("-Infinity", "Infinity"))
    ends = below + ends + above
    return {
        "path": field.column and field.name,
        "key": field.key,
        "section": field.section,
        "kind": field.kind,
        "type": field.type,
        "is_text": field.python_type is str,
        **({"folded": folded} if folded else {}),
        **({"hidden": True} if field.is_hidden else {}),
        "present": field.present,
        "steps": _ends(field.steps),
        "length": _ends(field.lengths),
        "range": [ends[0], ends[-1]] if ends else None,
        "nans": values.not_finite["NaN"],
        f"value_{field.size_unit}": _ends(field.sizes),
        "counts": counts if has_few and counts and not below + above else None,
    }


def _ends(tally: Tally) -> list[Any] | None:
    return None if tally.low is None else [tally.low, tally.high]


def _row(feature: dict[str, Any], records: int) -> tuple[str, ...]:
    present = "all" if feature["present"] == records else f"{feature['present']:,} of {records:,}"
    length = _between(feature["length"])
    if feature["steps"]:
        length = f"{_between(feature['steps'])} steps" + f" of {length}" * bool(length)
    unit = "bytes" if "value_bytes" in feature else "characters"
    sizes = f"{_between(ends)} {unit}" if (ends := feature[f"value_{unit}"]) else ""
    values = [
        "hidden" * ("hidden" in feature),
        _shares(feature["counts"] or []) or _between(feature["range"]) or sizes,
        f"{feature['nans']:,} NaN" * bool(feature["nans"]),
    ]
    name = feature["path"] or feature["key"]
    return name, feature["type"], present, length, ", ".join(filter(None, values))


def _shares(counts: list[dict[str, Any]]) -> str:
    total = sum(one["count"] for one in counts)
    return ", ".join(
        f"{one['name'] or brief(one['value'])}: {one['count']:,} ({percent(one['count'], total)})"
        for one in counts
    )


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
