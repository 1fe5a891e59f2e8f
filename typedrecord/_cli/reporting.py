"""`report`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from typedrecord._cli.opening import as_usage_error, for_model, opened, seems_a_table, tfds_folder
from typedrecord._cli.printing import counted, say
from typedrecord._records.codec import Codec
from typedrecord._storage.sources import location_of
from typedrecord._tables.conversion import check_new
from typedrecord._tables.formats import WrongRequestError
from typedrecord.report._report import report_of


def report(
    paths: Sequence[str],
    destination: str,
    overwrite: bool,
    model: Codec[Any] | None,
    check_schema: bool,
    max_records: int | None,
) -> None:
    with as_usage_error():
        output = location_of(destination)
    # With `report *.tfrecord` and no OUT, the last input would be taken for it.
    if not output.base_name.lower().endswith((".html", ".htm")):
        raise click.UsageError(f"the page's name must end in .html, and {output.name!r} does not")
    with opened(paths, recover=True, default_split="all" if tfds_folder(paths) else None) as plan:
        if seems_a_table(first := plan.sources.files[0]):
            raise WrongRequestError(
                f"{first.name} is a table: make records of it with `typedrecord convert` first"
            )
        check_new([] if overwrite else [output])
        found = report_of(for_model(plan, model, check_schema), model, max_records)
    output.write_bytes(found.to_html().encode(), fsync=False)
    facts = found.to_dict()
    records = "the first " * (not facts["complete"]) + counted(facts["records"], "record")
    say(f"wrote {output.name}: {records}, {counted(facts['faults'], 'fault')}")
