"""From the functions that a user gives as `upgrades` to the versions that they join."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Self

from typedrecord._errors import SchemaError, describe
from typedrecord._faults import brief
from typedrecord._models.classes import record_class
from typedrecord._models.walk import bind_model

_FORM = "def upgrade(old: Old) -> New"

Version = tuple[Any, Mapping[Any, Any]]  # A model and its overrides.


def versions_of(
    newest: Any, upgrades: Sequence[Any], overrides: Mapping[Any, Any], scope: Mapping[str, Any]
) -> list[Version]:
    """Oldest first, each with the overrides that it has a use for.

    `scope` has the names that a local function's annotations may use.
    """
    if not isinstance(upgrades, Sequence):
        raise SchemaError(f"upgrades is a list of functions, not {brief(upgrades)}")
    joins = [_models_joined_by(upgrade, scope) for upgrade in upgrades]
    models = [*(old for old, _ in joins), newest]
    for upgrade, (_, new), following in zip(upgrades, joins, models[1:], strict=True):
        if new != following:
            raise SchemaError(
                f"{name_of(upgrade)} returns {name_of(new)}, and the next version is "
                f"{name_of(following)}: list the functions oldest first, each returning what the "
                f"next one takes, and the last {name_of(newest)}"
            )
    unused = [set(bind_model(model, overrides).unused_overrides) for model in models]
    nowhere = set.intersection(*unused)  # These are left in, for compiling to refuse.
    return [
        (model, {path: way for path, way in overrides.items() if path not in strange - nowhere})
        for model, strange in zip(models, unused, strict=True)
    ]


def name_of(thing: Any) -> str:
    return getattr(thing, "__name__", None) or brief(thing)


def _models_joined_by(upgrade: Any, scope: Mapping[str, Any]) -> tuple[Any, Any]:
    is_local = "<locals>" in getattr(upgrade, "__qualname__", "")
    try:
        signature = inspect.signature(upgrade, eval_str=True, locals=scope if is_local else None)
        (taken,) = signature.bind(None).arguments
    except Exception as error:  # An annotation that is text can raise anything.
        raise SchemaError(
            f"the upgrade {name_of(upgrade)} cannot be used ({describe(error)}): write it as "
            f"`{_FORM}`, in a module that has both classes"
        ) from None
    old, new = signature.parameters[taken].annotation, signature.return_annotation
    new = getattr(upgrade, "__self__", new) if new is Self else new
    if record_class(old) is None or record_class(new) is None or old == new:
        raise SchemaError(
            f"the annotations of {name_of(upgrade)} must name two models, as in `{_FORM}`"
        )
    return old, new
