"""Each page's `python` blocks and `$ typedrecord` lines run, in order, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# Text in a page, and the optional package that it implies.
NEEDS = {
    **{name: name for name in ("torch", "tensorflow", "pandas", "polars", "duckdb", "grain")},
    "cramjam": "cramjam",
    "PIL": "PIL",
    "beam": "apache_beam",
    "arrow": "pyarrow",
    "parquet": "pyarrow",
    "memory://": "fsspec",
    "tr.Image": "PIL",
    "write_image": "PIL",
}


def program_of(page):
    parts = ["import subprocess"]
    for language, code in BLOCK.findall(page.read_text()):
        commands = re.findall(r"^\$ (typedrecord.*)", code, re.MULTILINE)
        calls = [f"subprocess.run({command!r}, shell=True, check=True)" for command in commands]
        parts += [code] if language == "python" else calls
    return "\n".join(parts)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PAGES if "\n" in program_of(PAGES[name])])
def test_the_pages_code_runs(name, tmp_path):
    program = program_of(PAGES[name])
    for text, package in NEEDS.items():
        if text in program:
            pytest.importorskip(package)
    (tmp_path / "page.py").write_text(program)
    scripts = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": scripts},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", PAGES)
def test_the_pages_links_lead_somewhere(name):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", PAGES[name].read_text())):
        file, _, anchor = link.partition("#")
        target = PAGES[name].parent / file if file else PAGES[name]
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, link


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    assert [name for name in PAGES if f"docs/{name}" not in readme] == ["README.md"]
