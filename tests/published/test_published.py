"""Classes that others wrote are stored with no override."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import typedrecord as tr
from tests.published.realistic import RECORDS

pytestmark = pytest.mark.slow

PACKAGES = [
    "openai.types",
    "anthropic.types",
    "fhir.resources",
    "langchain_core",
    "geojson_pydantic",
]


@pytest.mark.parametrize("package", PACKAGES)
def test_the_survey(package):
    pytest.importorskip("polyfactory")
    pytest.importorskip(package.partition(".")[0])
    command = [sys.executable, "-m", "tests.published.survey", package]
    found = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert found["survived"] > found["classes"] * 0.4
    assert len(found["refused"]) <= found["survived"] * 0.01, found["refused"]


@pytest.mark.parametrize("name", RECORDS)
def test_a_realistic_record_comes_back_from_files_batches_and_arrow(name, tmp_path):
    try:
        from typedrecord.arrow import scan

        records = [RECORDS[name]()] * 2
    except ImportError as error:
        pytest.skip(str(error))
    pyarrow, model = pytest.importorskip("pyarrow"), type(records[0])
    with tr.Writer(tmp_path / "records", model) as writer:
        for record in records:
            writer.write(record)
    with tr.Writer(tmp_path / "columns", model) as writer:
        writer.write_batch(next(iter(tr.Reader(tmp_path / "records", model).batches(2))))
        writer.write_batch(pyarrow.table(scan(tmp_path / "records", model)))
    assert list(tr.Reader(tmp_path / "records", model)) == records
    assert list(tr.Reader(tmp_path / "columns", model)) == records * 2
