"""`infer`: survey the records, give each feature a field, and nest the fields by their keys."""

import logging
import sys
from contextlib import closing, suppress
from dataclasses import replace

from typedrecord._errors import SchemaError
from typedrecord._faults import brief
from typedrecord._files.fault_policy import FaultPolicy, Report
from typedrecord._files.partitions import elements_of, shards_partition, with_partitions
from typedrecord._files.plan import Plan
from typedrecord._files.scan import ScanOptions
from typedrecord._infer import fields
from typedrecord._infer.recognition import Recogniser
from typedrecord._infer.survey import OtherMessageError, Survey
from typedrecord._models.schema import Schema
from typedrecord._options import MAX_RECORD_BYTES, positive
from typedrecord._sets.resolving import resolve
from typedrecord._sets.schemas import declared_schema
from typedrecord._sets.shards import Source, Sources
from typedrecord._storage.sources import StorageOptions
from typedrecord._wire.frames.compression import parse_compression

RAISE: Report = FaultPolicy("raise", "raise").report

_GLIMPSED_RECORDS = 100

_log = logging.getLogger("typedrecord")


def infer(
    source: Source,
    *,
    decode: bool = False,
    max_records: int | None = None,
    compression: str | None = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Schema:
    """Return a `Schema` that reads every record of `source`.

    If the files' manifests hold a schema, that is the answer and no record is read. So is the
    schema in the folder of a `tfds.split`.

    Args:
        decode: also recognise images, serialized tensors, arrays beside their shape, ragged lists,
            keys joined with dots, and lists that make one list of models. It is slower, since
            every image is decoded.
        max_records: read only this many records. A later record may then not fit.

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
    plan = Plan(resolve(source, storage_options), options)
    return declared_schema(plan.sources) or schema_from_records(plan, limit, decode)


def with_found_partitions(plan: Plan) -> Plan:
    """With no model, the columns are the ``key=value`` folders directly around ``part-*`` files."""
    found = [(shard, shards_partition(shard, only_adjacent=True)) for shard in plan.sources.shards]
    if not (shards := [shard for shard, partition in found if partition]):
        return plan
    try:  # A record of another message has no features to add to.
        own = survey_of(replace(plan, sources=Sources(shards)), 1).profiles
    except OtherMessageError:
        return plan
    elements = elements_of(partition for _, partition in found)
    # A key that the records have themselves keeps their type.
    elements |= {one.key: fields.scalar_for(one).element for one in own if one.key in elements}
    return replace(plan, sources=with_partitions(plan.sources, elements))


def schema_from_records(plan: Plan, max_records: int | None, decode: bool) -> Schema:
    plan = with_found_partitions(plan)
    recogniser = Recogniser(plan.options.max_record_bytes) if decode else None
    survey = survey_of(plan, max_records, recogniser)
    if not survey.records:
        path = plan.sources.files[0].name
        raise SchemaError("there are no records to infer a schema from", path=path)
    if recogniser is None:
        drafts = [fields.draft_for(profile, survey.records) for profile in survey.profiles]
    else:
        drafts = recogniser.drafts(survey)
        if keys := sorted(recogniser.allowance.refused_keys):
            _log.warning(
                "the features %s are left encoded, since a record would expand to more than "
                "max_record_bytes (%s): raise that limit if the records are real",
                *(brief(keys), f"{plan.options.max_record_bytes:,}"),
            )
    joins = fields.SLASHES_AND_DOTS if decode else fields.SLASHES
    root = fields.nest(fields.TOP_NAME, fields.told_apart(drafts), joins, "/")
    return Schema(fields.with_whole_floats(root) if survey.records == max_records else root)


def recognised_in(plan: Plan, max_records: int | None = None) -> dict[str, str]:
    """What `decode` would be likely to find, by key, from a quick look at the first records."""
    recogniser = Recogniser(plan.options.max_record_bytes, decodes_images=False)
    limit = min(max_records or _GLIMPSED_RECORDS, _GLIMPSED_RECORDS)
    with suppress(SchemaError):  # A key of two kinds has no field, and is shown for what it is.
        recogniser.drafts(survey_of(plan, limit, recogniser))
    return dict(sorted(recogniser.notes.items()))


def survey_of(
    plan: Plan, max_records: int | None = None, recogniser: Recogniser | None = None
) -> Survey:
    survey = Survey(None if recogniser is None else recogniser.observe)
    limit = max_records or sys.maxsize
    with closing(plan.runs(RAISE)) as runs:
        for run in runs:
            if run is None:
                raise BlockingIOError("the stream is non-blocking, so it cannot be read to its end")
            survey.add(run.select(slice(limit - survey.records)))
            if survey.records == limit:
                break
    return survey
