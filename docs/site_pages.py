"""MkDocs hooks that add the pages which have no file of their own in docs/.

The manual is written to be read in the repository, where it links to the README and the examples.
These hooks bring those into the site, and add a reference page for each public module.
"""

import re
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import typedrecord

ROOT = Path(__file__).parents[1]

# A row of the README's table of pages: a section's name in bold, or a link to a page.
_ROW = re.compile(r"^\| (?:\*\*(.+?)\*\*|\[(.+?)\]\(docs/(.+?)\)) \|", re.MULTILINE)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = (ROOT / "README.md").read_text("utf-8")
    reference = _reference_pages()
    examples = {path.name: _example_page(path) for path in sorted(ROOT.glob("examples/*.py"))}
    pages = {
        "index.md": readme.replace("](docs/", "](").replace("](LICENSE)", "](licence.md)"),
        "licence.md": "# Licence\n\n" + (ROOT / "LICENSE").read_text("utf-8"),
        **{f"reference/{name}.md": text for name, text in reference.items()},
        **{f"examples/{name}.md": text for name, text in examples.items()},
    }
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))
    config.nav = [
        {"Home": "index.md"},
        *_sections(readme),
        {"Modules": [{name: f"reference/{name}.md"} for name in reference]},
        {"Examples": [{name: f"examples/{name}.md"} for name in examples]},
        "licence.md",
    ]
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"\]\((?:\.\./)?(examples/\w+\.py)\)", r"](\1.md)", markdown)


def _sections(readme: str) -> list[dict[str, list[dict[str, str]]]]:
    """The README's table of pages as navigation, so that there is one list to keep up."""
    sections = []
    for section, title, path in _ROW.findall(readme):
        if section:
            pages: list[dict[str, str]] = []
            sections.append({section: pages})
        else:
            pages.append({title: path})
    return sections


def _reference_pages() -> dict[str, str]:
    package = griffe.load("typedrecord", search_paths=[ROOT], allow_inspection=False)
    public = [module for name, module in sorted(package.modules.items()) if name[0] != "_"]
    return {module.path: _reference_page(module) for module in [package, *public]}


def _reference_page(module: griffe.Module) -> str:
    lines = [f"# `{module.path}`", module.docstring.value]
    for name in module.exports or typedrecord.__all__:  # The root's are worked out at run time.
        member = module[name]
        if member.is_alias and ".protos." in member.target_path:
            # Protobuf builds these classes at run time, so there is no source to document.
            lines += [f"## `{name}`", f"The protobuf message that TensorFlow calls `{name}`."]
        elif not member.is_module:
            lines.append(f"::: {module.path}.{name}")
            if name in ("Batch", "Schema"):  # Their constructors are private.
                lines[-1] += "\n    options: {merge_init_into_class: false}"
    return "\n\n".join(lines)


def _example_page(path: Path) -> str:
    return f"# {path.name}\n\n```python\n{path.read_text('utf-8')}```\n"
