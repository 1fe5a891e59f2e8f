import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))

# The name to install, where it is not the name to import. pydantic fixes its core's version.
DISTRIBUTIONS = {"PIL": "pillow", "google": "protobuf", "pydantic_core": "pydantic"}


def imported_packages():
    for path in (ROOT / "typedrecord").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_the_source_archive_lists_every_source_of_the_kernel():
    (kernel,) = SETTINGS["tool"]["setuptools"]["ext-modules"]
    present = {path for path in ROOT.glob("typedrecord/_wire/native/*") if path.name != "_kernel.c"}
    assert {ROOT / name for name in kernel["sources"] + kernel["depends"]} == present


def test_every_imported_package_is_a_dependency_or_in_an_extra_for_users():
    project = SETTINGS["project"]
    extras = project["optional-dependencies"]
    ours = {"docs", "test", "test-all"}
    for_users = [line for name in extras.keys() - ours for line in extras[name]]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"] + for_users}
    outside = set(imported_packages()) - sys.stdlib_module_names - {"typedrecord"}
    needed = {DISTRIBUTIONS.get(name, name.replace("_", "-")) for name in outside}
    assert "numpy" in needed
    assert needed <= declared
