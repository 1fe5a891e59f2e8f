"""Why a model cannot be stored, gathered so that one error can name every field."""

import sys

from typedrecord._errors import SchemaError, printable
from typedrecord._schema.nodes import Struct, nodes_in


class Unstorable(Exception):
    """Raised for one field that cannot be stored, with the cause and the remedy.

    `override` is the source text of an entry of `overrides` that would mend the field, if one is
    known. ``{path}`` in it stands for the field's path.
    """

    def __init__(self, cause: str, remedy: str, override: str | None = None) -> None:
        super().__init__(f"{cause}: {remedy}")
        self.override = override


def max_depth() -> int:
    """Return how many models and lists may be inside each other: 64 at Python's default limit.

    Most walks of a schema are recursive, and this leaves the deepest of them room to spare.
    """
    return sys.getrecursionlimit() * 64 // 1000


def too_deep(model: str) -> SchemaError:
    return SchemaError(
        f"{printable(model)} cannot be stored: it is nested too deeply. The limit is {max_depth()} "
        "models and lists inside each other: put AsJson() on a field that holds the inner ones, "
        "or raise the limit with sys.setrecursionlimit"
    )


def check_depth(root: Struct) -> None:
    if max(depth for _, depth in nodes_in(root)) > max_depth():
        raise too_deep(root.name)


class Problems:
    def __init__(self, model: str) -> None:
        self.model = model
        self._found: dict[tuple[str, str], str | None] = {}

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, field: str, problem: Unstorable) -> None:
        """`field` is a dotted path that starts with the model's name."""
        self._found[field, str(problem)] = problem.override

    def covers(self, field: str) -> bool:
        """Whether something in this field was refused already, and so left out of the tree."""
        return any(f"{name}.".startswith(f"{field}.") for name, _ in self._found)

    def raise_if_any(self) -> None:
        if not self._found:
            return
        lines = [f"{self.model} cannot be stored:"]
        lines += [f"  {name}: {text}" for name, text in self._found]
        offers = dict.fromkeys(
            f"    {override.replace('{path}', repr(name.removeprefix(f'{self.model}.')))},"
            for (name, _), override in self._found.items()
            if override
        )
        if offers and "." not in self.model:  # A table's model is named after the file.
            lines += ["If you cannot edit the class, use this codec in its place:"]
            lines += [f"  tr.codec_for({self.model}, overrides={{", *offers, "  })"]
        raise SchemaError("\n".join(map(printable, lines)))
