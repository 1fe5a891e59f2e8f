"""Optional dependencies: a missing one says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports that the named extra of pyproject.toml provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        from importlib.metadata import requires  # Here, since it is slow to import.

        # By their own names, since typedrecord is not on PyPI.
        ending = f'; extra == "{extra}"'
        needs = [one for one in requires("typedrecord") or () if one.endswith(ending)]
        packages = " ".join(f"'{one.removesuffix(ending)}'" for one in needs)
        raise ModuleNotFoundError(
            f"{purpose} needs the {extra} extra, and {error.name} is not installed: "
            f"pip install {packages}",
            name=error.name,
        ) from error
