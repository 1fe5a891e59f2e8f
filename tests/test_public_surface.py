"""Every public name, signature and flag, pinned in public_surface.txt.

Lines may be added there. Changing or removing one breaks programs written against a release.
"""

import importlib
import inspect
import os
import pkgutil
import re
from pathlib import Path

import pytest
from google.protobuf.message import Message

import typedrecord

SNAPSHOT = Path(__file__).with_name("public_surface.txt")
NEEDS = {"torch": "torch", "tensorflow": "tensorflow", "arrow": "pyarrow", "beam": "apache_beam"}
NEEDS |= {"spark": "pyspark", "ray": "ray"}
SUBMODULES = [found.name for found in pkgutil.iter_modules(typedrecord.__path__)]
MODULES = ["typedrecord", *(f"typedrecord.{name}" for name in SUBMODULES if name[0] != "_")]
PROTOCOLS = {
    *("__iter__", "__next__", "__len__", "__getitem__", "__getitems__", "__enter__"),
    *("__aiter__", "__aenter__", "__await__"),
}


def signature_of(function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def is_ours(value):
    return getattr(value, "__module__", "").startswith("typedrecord")


def members_of(cls):
    owners = [base for base in cls.__mro__ if is_ours(base)]
    names = {name for base in owners for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(name for name in names if name[0] != "_" or name in PROTOCOLS)


def lines_of(path, value):
    if inspect.isclass(value) and not issubclass(value, Message):
        made_by_us = path in ("typedrecord.Batch", "typedrecord.Schema")
        bases = [f" < {base.__name__}" for base in value.__bases__ if issubclass(base, Exception)]
        yield f"{path}{'' if made_by_us else signature_of(value)}{''.join(bases)}"
        for name in members_of(value):
            member = getattr(value, name, None)
            has_signature = inspect.isroutine(member) and name not in PROTOCOLS
            yield f"{path}.{name}{signature_of(member) if has_signature else ''}"
    else:
        yield f"{path}{signature_of(value) if inspect.isfunction(value) else ''}"


def load(module_name):
    if package := NEEDS.get(module_name.rpartition(".")[2]):
        pytest.importorskip(package)
    return importlib.import_module(module_name)


def check(section, lines):
    parts = re.split(r"^# (.*)\n", SNAPSHOT.read_text(), flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    text = "".join(f"{line}\n" for line in lines)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        sections[section] = text
        SNAPSHOT.write_text("".join(f"# {name}\n{sections[name]}" for name in sorted(sections)))
    assert text == sections[section]


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_names_and_signatures_are_pinned(name):
    module = load(name)
    found = (lines_of(f"{name}.{each}", getattr(module, each)) for each in sorted(module.__all__))
    check(name, (line for lines in found for line in lines))


def test_the_commands_and_their_flags_are_pinned():
    from typedrecord._cli.commands import command_line

    check(
        "command",
        (
            f"typedrecord {name} {' '.join(parameter.opts)}"
            for name, command in sorted(command_line.commands.items())
            for parameter in command.params
        ),
    )


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_docstring_and_is_in_the_reference(name):
    module = load(name)
    reference = (Path(__file__).parents[1] / "docs/api.md").read_text()
    for each in module.__all__:
        value = getattr(module, each)
        assert re.search(rf"`[\w.]*\b{each}\b", reference), each
        if inspect.isfunction(value) or (inspect.isclass(value) and not issubclass(value, Message)):
            assert value.__doc__, each


def documented_calls(module):
    """Each public function, constructor and method, and the docstrings that describe it."""
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value):
            yield name, value, value.__doc__
        elif inspect.isclass(value) and not issubclass(value, Message):
            of_class = "".join(base.__doc__ or "" for base in value.__mro__ if is_ours(base))
            if "constructor is private" not in of_class:
                yield name, value, of_class
            for each in set(members_of(value)) - PROTOCOLS:
                if inspect.isroutine(method := getattr(value, each, None)):
                    assert method.__doc__, f"{name}.{each}"
                    yield f"{name}.{each}", method, method.__doc__ + value.__doc__


@pytest.mark.parametrize("name", MODULES)
def test_every_public_argument_is_named_in_a_docstring(name):
    undescribed = [
        f"{path}({argument})"
        for path, function, text in documented_calls(load(name))
        if not re.search(r"(other|same)\s+(arguments|options)|arguments are those", text)
        for argument in inspect.signature(function).parameters
        if argument != "self" and not re.search(rf"\b{argument}\b", text)
    ]
    assert undescribed == []
