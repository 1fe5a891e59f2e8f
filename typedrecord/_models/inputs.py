"""Where a class looks for each of its fields in its input, given their aliases."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from pydantic import AliasChoices, AliasGenerator, AliasPath

from typedrecord._models.classes import RecordClass
from typedrecord._schema.problems import Unstorable

_Place = tuple[str | int, ...]


class Inputs:
    def __init__(self, declared: RecordClass) -> None:
        self._declared = declared
        self._places = {name: self._places_of(name) for name in declared.fields}
        self._starting_with: dict[str | int, list[str]] = defaultdict(list)
        for name, (given, *_) in self._places.items():
            self._starting_with[given[0]].append(name)

    def alias_of(self, name: str) -> str:
        alias = self._aliases(name)[0]
        return name if alias is None else alias

    def place_of(self, name: str) -> _Place:
        """Return where in its input the class looks for a field, as a path of keys and indices.

        Raises Unstorable if the field would also find another field's value.
        """
        places = self._places[name]
        for place in places if places != [(name,)] else ():
            for other in self._starting_with.get(place[0], ()):
                given = self._places[other][0]
                if other != name and place[: len(given)] == given[: len(place)]:
                    raise Unstorable(f"its alias would also read {other}", "give it one of its own")
        return (int(name),) if self._declared.cls is tuple else places[0]

    def _aliases(self, name: str) -> tuple[str | None, Any]:
        """The alias and the validation alias. Pydantic's own classes have generated theirs."""
        info, generator = self._declared.fields[name], self._declared.config.get("alias_generator")
        if generator is None or info.alias_priority is not None or self._declared.cls is tuple:
            return info.alias, info.validation_alias
        if not isinstance(generator, AliasGenerator):
            generator = AliasGenerator(generator)
        alias, validation_alias, _ = generator.generate_aliases(name)
        return alias, validation_alias or alias

    def _places_of(self, name: str) -> list[_Place]:
        """Return every place where the class looks for a field, in the order that it tries them."""
        alias, config = self._aliases(name)[1], self._declared.config
        if alias is None or config.get("validate_by_alias") is False:
            return [(name,)]
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
        by_name = [name] if config.get("validate_by_name") or config.get("populate_by_name") else []
        return [tuple(c.path) if isinstance(c, AliasPath) else (c,) for c in (*choices, *by_name)]
