"""Optional dependencies: a missing one says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports that the named extra of pyproject.toml provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}, which is not installed: "
            f"pip install 'typedrecord[{extra}]'",
            name=error.name,
        ) from error
