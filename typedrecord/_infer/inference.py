"""`infer`."""

from __future__ import annotations

import json
import sys
from contextlib import closing

from typedrecord._base.errors import SchemaError, locate
from typedrecord._base.options import positive
from typedrecord._compression import parse_compression
from typedrecord._infer.fields import TOP_NAME, entry_for, nest, told_apart
from typedrecord._infer.survey import Survey
from typedrecord._manifest.catalog import Catalog
from typedrecord._models.schema import Schema
from typedrecord._reader.faults import FaultPolicy, Report
from typedrecord._reader.plan import Plan
from typedrecord._streams.scan import MAX_RECORD_BYTES, ScanOptions
from typedrecord._streams.sources import Source, Sources, StorageOptions, find_sources

RAISE: Report = FaultPolicy("raise", "raise").report


def infer(
    source: Source,
    *,
    max_records: int | None = None,
    compression: str | None = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Schema:
    """Return a `Schema` that reads every record of `source`.

    If the files' manifests hold a schema, that is the answer and no record is read.

    Args:
        max_records: judge by only so many. A later record may then not fit.

    The other arguments are those of `Reader`.

    Raises:
        FileNotFoundError: a path, glob or directory gives no file.
        SchemaError: there is no record, or a key has two kinds.
        DecodeError: a record is neither an Example nor a SequenceExample.
        CorruptRecordError: a file is damaged.
    """
    options = ScanOptions(
        compression=parse_compression(compression),
        max_record_bytes=positive("max_record_bytes", max_record_bytes),
    )
    limit = None if max_records is None else positive("max_records", max_records)
    return infer_from(Plan(find_sources(source, storage_options), options), limit)


def infer_from(plan: Plan, max_records: int | None = None) -> Schema:
    if (schema := declared_schema(plan.sources)) is not None:
        return schema
    survey = survey_of(plan, max_records)
    if not survey.records:
        path = plan.sources.files[0].name
        raise SchemaError("there are no records to infer a schema from", path=path)
    entries = [entry_for(profile, survey.records) for profile in survey.profiles]
    return Schema(nest(TOP_NAME, told_apart(entries)))


def survey_of(plan: Plan, max_records: int | None = None) -> Survey:
    survey, limit = Survey(), max_records or sys.maxsize
    with closing(plan.runs(RAISE)) as runs:
        for run in runs:
            if run is None:
                raise BlockingIOError("the stream is non-blocking, so it cannot be read to its end")
            survey.add(run.select(slice(limit - survey.records)))
            if survey.records == limit:
                break
    return survey


def declared_schema(sources: Sources) -> Schema | None:
    """The schema in the manifests, if every file has one and they agree."""
    catalog = Catalog(sources)
    manifests = [catalog.manifest_of(file) for file in sources.files]
    first, *others = (manifest and manifest.schema for manifest in manifests)
    if not first or any(other != first for other in others):
        return None
    try:
        return Schema.from_json(json.dumps(first))
    except SchemaError as error:
        error.args = (f"in its manifest, {error.args[0]}",)
        raise locate(error, sources.files[0].name, None, None) from None
