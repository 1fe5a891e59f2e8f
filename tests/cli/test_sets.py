"""The commands on sets of shards: the writer's schema, and converting in place."""

import json
import os
from datetime import date, datetime
from pathlib import Path

import pytest

import typedrecord as tr
from tests.cli.running import option_for, run
from tests.payloads import model_of
from tests.sets.test_schemas import DAY, as_release_1_wrote_it, edit_manifest, written
from tests.sets.test_shards import write_shards
from tests.wire.samples import numbered, read


def manifest_in(folder):
    [path] = Path(folder).glob("_*")
    return json.loads(path.read_text())


def test_verify_counts_a_field_that_the_model_misreads_as_a_fault():
    written(Path("set"), date, DAY)
    model = option_for(model_of(datetime))
    [report] = run(f"verify set {model} --json", status=1).objects
    [fault] = report["faults"]
    assert (report["records"], fault["field"], fault["errors"][0]["type"]) == (1, "x", "schema")
    assert "written as date, and is read as datetime" in fault["message"]
    assert "no faults" in run(f"verify set {model} --no-check-schema").out
    edit_manifest(Path("set"), as_release_1_wrote_it)
    assert run(f"verify set {model}") == (0, "1 good record, no faults\n", "")


@pytest.mark.parametrize("command", ["head set", "cat set", "convert set set/t --max-records 5"])
def test_no_command_takes_a_model_that_misreads_unless_told_to(command):
    written(Path("set"), date, DAY)
    model, before = option_for(model_of(datetime)), manifest_in("set")
    outcome = run(f"{command} {model}", status=1)
    assert (outcome.out, manifest_in("set")) == ("", before)
    assert "--no-check-schema" in outcome.err
    run(f"{command} {model} --no-check-schema")


@pytest.mark.parametrize("is_verified", [True, False])
def test_a_copy_keeps_a_schema_that_its_records_fit(is_verified):
    written(Path("set"), date, DAY)
    if not is_verified:
        edit_manifest(Path("set"), as_release_1_wrote_it)
    run("convert set copy/t --max-records 5")
    assert manifest_in("copy")["schema_verified"] is True
    assert tr.infer("copy") == tr.schema_of(model_of(date))


def test_a_copy_drops_an_unverified_schema_that_its_records_do_not_fit():
    write_shards("set/t", [tr.codec_for(dict).pack({"x": x}) for x in (1, "two", 3)])
    wrong = json.loads(tr.schema_of(model_of(int)).to_json())
    edit_manifest(Path("set"), lambda document: document.update(schema=wrong))
    assert "names no schema" in run("convert set copy/t --max-records 2").err
    assert (manifest_in("copy")["schema"], read("copy")) == (None, read("set"))
    assert "schema_verified" not in manifest_in("copy")


@pytest.mark.parametrize("name", ["t", "t-{}"])
def test_only_converting_in_place_changes_the_compression_of_a_set(name):
    write_shards(f"set/{name}", numbered(3), max_records=1)
    write_shards("other/t", [b"other"])
    outcome = run(f"convert other set/{name}.gz --max-records 2 --overwrite", status=2)
    assert "compression suffix" in outcome.err
    run(f"convert set set/{name}.gz --max-records 2")
    assert (read("set", compression="gzip"), len(os.listdir("set"))) == (numbered(3), 3)


@pytest.mark.parametrize("records", [-5, 0, 2, 10**6, 10**30])
def test_count_prints_no_number_that_the_shard_could_not_hold(records):
    write_shards("set/t", [b"x"])
    edit_manifest(Path("set"), lambda document: document["shards"][0].update(records=records))
    outcome = run("count set", status=1)
    assert outcome.out == "" and "manifest" in outcome.err


def test_the_indexes_that_a_shells_star_gives_are_passed_over():
    write_shards("set/t", numbered(3), max_records=1)
    run("index set")
    everything = " ".join(sorted(path.as_posix() for path in Path("set").iterdir()))
    assert run(f"verify {everything}").out == "3 good records, no faults\n"
    run(f"convert {everything} all")
    assert read("all") == numbered(3)


def test_a_set_with_a_gap_is_indexed_only_by_its_names():
    write_shards("set/t", numbered(2), max_records=1)
    os.remove("set/t-00001-of-00002")
    assert "missing" in run("index set", status=1).err
    assert "1 record" in run("index set/t-00000-of-00002").err


def test_convert_leaves_no_file_and_set_of_one_name():
    write_shards("set/t", numbered(3), max_records=1)
    assert "twice" in run("convert set/t set/t --overwrite", status=2).err
    run("convert set/t copy/t")
    assert "remove it" in run("convert set copy/t --max-records 2 --overwrite", status=2).err
    os.remove("copy/t")
    run("convert set copy/t --max-records 2")
    assert read("copy") == read("set") == numbered(3)
