"""Code asks an element or an encoding what it needs to know, and never goes by its name."""

import ast
import re
from pathlib import Path

import pytest

import typedrecord

# What holds such a name. A table's text and a TFDS feature have encodings of other kinds.
NAME = re.compile(
    r".*\.element|(.*\.)?(node|leaf|item)\.encoding|(.*[._])?(element|encoding|stored_as)\.name"
)
REGISTRIES = ("ELEMENTS", "ENCODINGS")


def deciding(node):
    """The expressions on whose values this one turns."""
    match node:
        case ast.Compare():
            return [node.left, *node.comparators]
        case ast.Match():
            return [node.subject]
        case ast.Subscript() if ast.unparse(node.value) not in REGISTRIES:
            return [node.slice]
        case ast.Call(func=ast.Attribute(attr="get")):
            return node.args[:1]
        case ast.Call(func=ast.Attribute(attr="startswith" | "endswith")):
            return [node.func.value]
    return []


def lines_that_go_by_name(source):
    for node in ast.walk(ast.parse(source)):
        for operand in deciding(node):
            for part in operand.elts if isinstance(operand, ast.Tuple) else [operand]:
                is_made = isinstance(node, ast.Compare) and "Scalar('" in ast.unparse(part)
                if is_made or NAME.fullmatch(ast.unparse(part)):
                    yield node.lineno
        if isinstance(node, ast.MatchClass):
            for name, pattern in zip(node.kwd_attrs, node.kwd_patterns, strict=True):
                if name in ("element", "encoding") and not isinstance(pattern, ast.MatchAs):
                    yield node.lineno


def test_no_code_goes_by_the_name_of_an_element_or_an_encoding():
    files = list(Path(typedrecord.__file__).parent.rglob("*.py"))
    assert len(files) > 100
    found = [f"{f}:{line}" for f in files for line in lines_that_go_by_name(f.read_text("utf-8"))]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "column.element == 'float'",
        "(a.element, b.element) == pair",
        "node.encoding in ('raw', 'zlib')",
        "TABLE.get(element.name)",
        "TABLE[leaf.stored_as.name]",
        "node == nodes.Scalar('int')",
        "match node.element:\n case 'bool': pass",
        "match node:\n case Tensor(encoding='raw'): pass",
    ],
)
def test_each_way_of_going_by_name_is_noticed(source):
    assert list(lines_that_go_by_name(source))
