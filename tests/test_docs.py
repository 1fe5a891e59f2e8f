"""Each page's `python` blocks and `$ typedrecord` lines run, in order, in an empty folder.

A block must print the `text` or `py` block that directly follows it, and a command the lines under
it, where the page shows any. A command succeeds, unless its comment says `# Exits with N.`
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(
    r"^```(python|console)\n(.*?)^```$(?:\n\n```(?:text|py)\n(.*?)^```$)?", re.MULTILINE | re.DOTALL
)
COMMAND = re.compile(r"^\$ (typedrecord.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
END_OF_STEP = "\0"
# tests/engines runs these blocks, where the engine can reach no network.
STARTS_AN_ENGINE = re.compile(r"pyspark|typedrecord\.spark|\bray\b")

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


def steps_of(page):
    """Each step's Python code, and what the page shows that it prints."""
    for language, code, shown in BLOCK.findall(page.read_text()):
        if language == "python":
            yield code, shown
            continue
        for command, lines in COMMAND.findall(code):
            stated = re.search(r"# Exits with (\d)", command)
            call = f"subprocess.call({command!r}, shell=True, stderr=subprocess.STDOUT)"
            yield f"assert {call} == {stated[1] if stated else 0}", lines


WITH_CODE = [name for name in PAGES if any(steps_of(PAGES[name]))]


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_CODE)
def test_the_pages_code_prints_what_the_page_shows(name, tmp_path):
    steps = [step for step in steps_of(PAGES[name]) if not STARTS_AN_ENGINE.search(step[0])]
    ending = f"\nprint(end={END_OF_STEP!r})\n"
    program = "import subprocess\n" + "".join(code + ending for code, _ in steps)
    for text, package in NEEDS.items():
        if text in program:
            pytest.importorskip(package)
    (tmp_path / "page.py").write_text(program)
    scripts = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": scripts, "PYTHONUNBUFFERED": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for (code, shown), printed in zip(steps, done.stdout.split(END_OF_STEP)[:-1], strict=True):
        if shown:
            assert printed.rstrip() == shown.rstrip(), code


@pytest.mark.parametrize("name", sorted(PAGES.keys() - {"architecture.md"}))  # It has diagrams.
def test_the_page_shows_no_output_that_goes_unchecked(name):
    assert "```text" not in BLOCK.sub("", PAGES[name].read_text())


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
