"""Reader, Writer and Dataset: records through files, in order or by number."""

from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import typing_extensions

    # A record. A `Schema` does not tell a type checker its class, which then takes the default.
    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")
