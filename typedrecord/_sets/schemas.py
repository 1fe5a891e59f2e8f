"""The schema that manifests name: what `infer` returns, and what a reader's model is held to."""

import importlib
import json
import logging
import re
from collections.abc import Callable
from typing import Any, Self

import pydantic_core

from typedrecord._errors import SchemaError, describe, locate, name_model, printable
from typedrecord._faults import brief
from typedrecord._models.schema import Schema, layout_of, written_layout_of
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import model_of
from typedrecord._schema import serial
from typedrecord._schema.comparison import Effect, Incompatibility
from typedrecord._schema.signatures import compare_versions
from typedrecord._sets.shards import Sources

# Costs are worked out for a text of this length, and the limit allows about quadratic time.
_TEXT_LENGTH = 1000
_TOO_MANY = 100 * _TEXT_LENGTH**2 + 1

_parser: Any = importlib.import_module("re._parser")  # It has no type stubs.
_log = logging.getLogger("typedrecord")


def declared_schema(sources: Sources) -> Schema | None:
    """The schema in the listings or the manifests, if every file has one and they agree."""
    if sources.listings and all(shard.selection for shard in sources.shards):
        listed: set[Schema] = {listing.schema() for listing in sources.listings}
        return listed.pop() if len(listed) == 1 else None
    manifests = [shard.manifest for shard in sources.shards]
    first, *others = (manifest and manifest.schema for manifest in dict.fromkeys(manifests))
    if not first or any(other != first for other in others):
        return None
    path = sources.files[0].name
    try:
        return Schema.from_json(json.dumps(_without_slow_patterns(first, path)))
    except SchemaError as error:
        error.args = (f"in its manifest, {error.args[0]}",)
        raise locate(error, path, None, None) from None


def declares_verified(sources: Sources) -> bool:
    """Whether every file's manifest vouches for its schema."""
    manifests = (shard.manifest for shard in sources.shards)
    return all(manifest is not None and manifest.schema_verified for manifest in manifests)


def _without_slow_patterns(schema: dict[str, Any], path: str) -> Any:
    """A manifest comes with the data, so it must not be able to stop a program that reads it."""

    def tamed(entry: dict[str, Any]) -> dict[str, Any]:
        rules = entry.get("constraints")
        pattern = rules.get("pattern") if isinstance(rules, dict) else None
        if isinstance(pattern, str) and may_hang(pattern):
            _log.warning(
                "%s: the inferred schema leaves out the manifest's pattern %s, since matching it "
                "could take for ever. To apply it, read with a model that has it",
                printable(path),
                brief(pattern),
            )
            del entry["constraints"]["pattern"]
        return entry

    try:
        return json.loads(json.dumps(schema), object_hook=tamed)
    except RecursionError:
        raise SchemaError("the schema is nested too deeply") from None


class SchemaCheck:
    """Holds a reader's schema to the writer's, as each manifest gives it. It pickles."""

    def __init__(self, schemas: list[Schema], opt_out: str = "check_schema=False") -> None:
        self._schemas = schemas  # One for each of the model's versions.
        self._opt_out = opt_out
        self._found: dict[str, list[Incompatibility]] = {}

    @classmethod
    def of(cls, codec: Codec[Any], is_wanted: bool = True, **options: str) -> Self | None:
        """None if there is nothing to check: only a model gives the bytes a meaning."""
        model = model_of(codec) if is_wanted else None
        return None if model is None else cls(model.schemas, **options)

    def run(self, sources: Sources, report: Callable[[SchemaError], None] | None = None) -> None:
        """Raises SchemaError for a field that would be misread, or gives each to `report`."""
        for manifest in sources.manifests:
            if manifest.schema is None or not manifest.schema_verified:  # It may be wrong.
                continue
            if (text := json.dumps(manifest.schema)) not in self._found:
                self._found[text] = self._misreadings(text, manifest.path or "the manifest")
            for finding in self._found[text]:
                error = SchemaError(
                    f"{printable(finding.cause)}. If the model is right, pass {self._opt_out}",
                    path=manifest.path,
                    field=finding.path,
                )
                name_model(error, layout_of(self._schemas[-1]).node.name)
                if report is None:
                    raise error
                report(error)

    def _misreadings(self, text: str, path: str) -> list[Incompatibility]:
        """What no check of a record would notice."""
        try:
            # Not `Schema.from_json`, which builds a model, and so would run the manifest's rules.
            written = Schema(*serial.from_json(text))
            if written in self._schemas:
                return []
            found = compare_versions([*map(layout_of, self._schemas)], written_layout_of(written))
            return [finding for finding in found if finding.kind is not Effect.STRICTER]
        except Exception as error:  # Damage of any kind, since no model was built to rule it out.
            cause = error.args[0] if isinstance(error, SchemaError) else describe(error)
            # The records may be fine, and a later release's schema must not lock them away.
            _log.warning(
                "%s: the model cannot be held to the writer's schema: %s", printable(path), cause
            )
            return []


def may_hang(pattern: str) -> bool:
    """Whether matching could take for ever. It errs on the side of True, if the pattern compiles.

    pydantic's own engine takes linear time. A look-around or a back-reference needs Python's, which
    tries every way to match, and so ``(a+)+$`` takes days over 50 characters.
    """
    try:
        pydantic_core.SchemaValidator(pydantic_core.core_schema.str_schema(pattern=pattern))
    except (pydantic_core.SchemaError, UnicodeError):
        try:
            items = list(_parser.parse(pattern))
            is_anchored = items[:1] == [(_parser.AT, _parser.AT_BEGINNING)]
            return _cost(items)[0] * (1 if is_anchored else _TEXT_LENGTH) >= _TOO_MANY
        except (re.error, OverflowError):
            return False
        except RecursionError:
            return True
    return False


def _cost(items: Any) -> tuple[int, int]:
    """Upper bounds for a sequence: the steps to try every way to match, and how many ways match."""
    steps, ways = 0, 1
    for operation, argument in items:
        more_steps, more_ways = _item_cost(str(operation), argument)
        steps, ways = min(steps + ways * more_steps, _TOO_MANY), min(ways * more_ways, _TOO_MANY)
    return max(steps, 1), ways


def _item_cost(operation: str, argument: Any) -> tuple[int, int]:
    match operation:
        case "SUBPATTERN":
            return _cost(argument[-1])
        case "ASSERT" | "ASSERT_NOT":
            return _cost(argument[-1])[0], 1
        case "ATOMIC_GROUP":
            return _cost(argument)[0], 1
        case "BRANCH" | "GROUPREF_EXISTS":
            choices = argument[1] if operation == "BRANCH" else argument[1:]
            costs = [_cost(choice or ()) for choice in choices]
            return sum(steps for steps, _ in costs), sum(ways for _, ways in costs)
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, body = argument
            times = max(least, min(most, _TEXT_LENGTH))
            steps, ways = _cost(body)
            ways = min(ways ** min(times, 64), _TOO_MANY)
            return steps * times * ways, ways * (times - least + 1)
        case "GROUPREF":
            return _TEXT_LENGTH, 1
    return 1, 1
