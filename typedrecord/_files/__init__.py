"""Reader, Writer and Dataset: records through files, in order or by number."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from typing_extensions import TypeVar

# A record. A `Schema` does not tell a type checker its class, which then takes the default.
T = TypeVar("T", default=Any)


def takes_options_of(target: Callable[..., object]) -> Callable[[T], T]:
    """For a function that passes its ``**options`` to `target`, so that `help` lists them."""
    theirs = inspect.signature(target).parameters.values()
    options = [each for each in theirs if each.kind is each.KEYWORD_ONLY]

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name in keywords.keys() - signature.parameters:
                cause = f"got an unexpected keyword argument {name!r}"
                raise TypeError(f"{function.__qualname__}() {cause}")
            return function(*arguments, **keywords)

        *own, _ = (declared := inspect.signature(function)).parameters.values()
        vars(checked)["__signature__"] = signature = declared.replace(parameters=[*own, *options])
        return checked

    return decorate
