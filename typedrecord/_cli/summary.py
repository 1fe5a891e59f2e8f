"""`info`, `report`, `count` and `infer`, which say what a whole dataset is like."""

import sys
from dataclasses import replace
from typing import Any

import click

from typedrecord._census.census import Census
from typedrecord._census.fields import Field, Tally, percent
from typedrecord._cli.listing import list_features
from typedrecord._cli.opening import Inputs, as_usage_error, seems_a_table
from typedrecord._cli.printing import aligned, counted, say, show, show_json
from typedrecord._errors import CorruptRecordError, TypedRecordError, printable
from typedrecord._faults import brief
from typedrecord._files.indexes import stored_compression
from typedrecord._files.plan import Plan
from typedrecord._infer.inference import RAISE, recognised_in, schema_from_records
from typedrecord._infer.survey import OtherMessageError
from typedrecord._models.schema import layout_of
from typedrecord._models.source import source_for
from typedrecord._records.codec import Codec
from typedrecord._schema.display import type_of
from typedrecord._sets.schemas import declared_schema
from typedrecord._storage.sources import location_of
from typedrecord._tables.conversion import check_new
from typedrecord._tables.formats import WrongRequestError
from typedrecord._tables.guessing import guess_schema
from typedrecord._tables.inputs import TableFiles, open_input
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


def count(inputs: Inputs, as_json: bool) -> None:
    with inputs.opened() as plan:
        records = plan.count()
    show_json({"records": records} if as_json else records)


def infer(inputs: Inputs, name: str, decode: bool, max_records: int | None) -> None:
    with inputs.opened(rereads=True) as plan:
        source, recognised = open_input(plan, inputs), {}
        if isinstance(source, TableFiles):
            schema, _ = guess_schema(source.tables, max_records)
        elif (declared := declared_schema(plan.sources)) is not None:
            schema = declared
        else:
            schema = schema_from_records(plan, max_records, decode)
            recognised = {} if decode else recognised_in(plan, max_records)
    layout = layout_of(schema)
    module = source_for(replace(layout.node, name=name), layout.closed)
    if recognised:  # Last, since Python would take a key like `coding: x` at the top for code.
        module += "\n\n# With --decode, these would be recognised:\n"
        module += "".join(f"#   {key!r}: {printable(what)}\n" for key, what in recognised.items())
    sys.stdout.buffer.write(module.encode())  # Python reads source as UTF-8 whatever the locale.


def report(inputs: Inputs, destination: str, overwrite: bool, max_records: int | None) -> None:
    from typedrecord.report._report import report_of

    with as_usage_error():
        output = location_of(destination)
    # With `report *.tfrecord` and no OUT, the last input would be taken for it.
    if not output.base_name.lower().endswith((".html", ".htm")):
        raise click.UsageError(f"the page's name must end in .html, and {output.name!r} does not")
    with inputs.or_all_splits().opened(recover=True) as plan:
        if seems_a_table(first := plan.sources.files[0]):
            remedy = "make records of it with `typedrecord convert` first"
            raise WrongRequestError(f"{first.name} is a table: {remedy}")
        check_new([output], overwrite)
        found = report_of(plan, inputs.model, max_records)
    output.write_bytes(found.to_html().encode(), fsync=False)
    facts = found.to_dict()
    records = "the first " * (not facts["complete"]) + counted(facts["records"], "record")
    say(f"wrote {output.name}: {records}, {counted(facts['faults'], 'fault')}")


def info(inputs: Inputs, records: bool, as_json: bool) -> None:
    if records:
        list_features(inputs, as_json)
    elif inputs.tfds_folder and inputs.split is None and inputs.model is None:
        (show_json if as_json else _show_folder)(_about_folder(inputs.tfds_folder))
    else:
        with inputs.or_all_splits().opened(rereads=True) as plan:
            facts = _about_files(plan, inputs.model)
        (show_json if as_json else _show_files)(facts)


def _raise_unless_invalid(error: TypedRecordError) -> None:
    if isinstance(error, CorruptRecordError | OtherMessageError):
        raise error


def _about_files(plan: Plan, model: Codec[Any] | None) -> dict[str, Any]:
    files = plan.sources.files
    sizes = [file.size() or 0 for file in files]
    compressions = set(map(stored_compression, files, sizes))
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
        "features": list(map(_about_field, fields)),
        **({"recognised": recognised} if recognised else {}),
    }


def _about_field(field: Field) -> dict[str, Any]:
    values, element = field.values, field.element
    folded = element.name if element and element.has_companion and not field.column else None
    counts = field.commonest(values) if values.is_exact else []
    # Counts say nothing of values that never repeat, or if some were too long to be counted.
    has_few = len(counts) <= min(_FEW, values.count - 1) and values.count >= field.sizes.count
    below, above = ([name] * (name in values.not_finite) for name in ("-Infinity", "Infinity"))
    ends = [*below, *map(field.spell, _ends(values) or ()), *above]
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


def _show_files(facts: dict[str, Any]) -> None:
    totals = [
        ("format", _FORMATS[facts["format"]]),
        ("compression", facts["compression"]),
        ("size", f"{counted(facts['bytes'], 'byte')} in {counted(facts['files'], 'file')}"),
        ("records", f"{facts['records']:,}"),
    ]
    if invalid := facts.get("invalid", 0):
        totals.append(("invalid", f"{invalid:,}, left out below: see `typedrecord verify --model`"))
    show(aligned(*totals))
    if features := facts["features"]:
        names = ("field", "type") if features[0]["path"] else ("feature", "kind")
        rows = [_row(feature, facts["records"] - invalid) for feature in features]
        show("\n" + aligned((*names, "present", "length", "values"), *rows))
    if found := facts.get("recognised"):
        show("\n`infer --decode` would recognise:\n" + aligned(*found.items(), indent="  "))


def _row(feature: dict[str, Any], records: int) -> tuple[str, ...]:
    present = "all" if feature["present"] == records else f"{feature['present']:,} of {records:,}"
    length = _between(feature["length"])
    if feature["steps"]:
        length = f"{_between(feature['steps'])} steps" + f" of {length}" * bool(length)
    unit = "bytes" if "value_bytes" in feature else "characters"
    sizes = f"{_between(ends)} {unit}" if (ends := feature[f"value_{unit}"]) else ""
    counts = [(c["name"] or brief(c["value"]), c["count"]) for c in feature["counts"] or ()]
    total = sum(count for _, count in counts)
    shares = ", ".join(f"{name}: {count:,} ({percent(count, total)})" for name, count in counts)
    values = [
        "hidden" * ("hidden" in feature),
        shares or _between(feature["range"]) or sizes,
        f"{feature['nans']:,} NaN" * bool(feature["nans"]),
    ]
    name = feature["path"] or feature["key"]
    return name, feature["type"], present, length, ", ".join(filter(None, values))


def _between(ends: list[Any] | None) -> str:
    return " to ".join(map(str, dict.fromkeys(ends or ())))


def _about_folder(folder: Folder) -> dict[str, Any]:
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


def _show_folder(facts: dict[str, Any]) -> None:
    totals = aligned(
        ("format", f"TensorFlow Datasets, stored as {facts['stored_as']}"),
        ("dataset", " ".join(filter(None, (facts["name"], facts["config"], facts["version"])))),
        ("records", _number(facts["records"])),
    )
    splits = [(s["name"], _number(s["records"]), _number(s["shards"])) for s in facts["splits"]]
    fields = [(f["path"], f["type"], _classes(f["classes"] or [])) for f in facts["features"]]
    split_table = aligned(("split", "records", "shards"), *splits)
    show(totals, split_table, aligned(("field", "type", ""), *fields))


def _number(count: int | None) -> str:
    return "not listed" if count is None else f"{count:,}"


def _classes(names: list[str]) -> str:
    more = [f"and {len(names) - _SHOWN_NAMES:,} more"] if len(names) > _SHOWN_NAMES else []
    return ", ".join([*names[:_SHOWN_NAMES], *more])
