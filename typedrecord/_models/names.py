"""Python names for fields and classes, from any text at all."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from pydantic import BaseModel

# Linters refuse the three letters that look like digits.
_RESERVED = {*dir(BaseModel), *dir(type(BaseModel)), "Config", "l", "I", "O"}
_PROTECTED_PREFIXES = ("model_validate", "model_dump")
_LONGEST = 48


def is_identifier(text: str) -> bool:
    """Whether the text can be a name in source code. Python normalises names as it parses them."""
    is_normal = unicodedata.is_normalized("NFKC", text)
    return text.isidentifier() and is_normal and not keyword.iskeyword(text)


def _is_field_name(text: str) -> bool:
    is_ours = text not in _RESERVED and not text.startswith(("_", *_PROTECTED_PREFIXES))
    return is_identifier(text) and is_ours


def is_storable_name(text: str) -> bool:
    """Whether a field can keep its name in a schema, since a pydantic model allows it."""
    return (text.isidentifier() or text.isdecimal()) and text[0] != "_" and text != "model_config"


def field_names(texts: Sequence[str], is_kept: Callable[[str], bool] = _is_field_name) -> list[str]:
    """Return a distinct, legal field name for each text. One that is legal already is kept."""
    unclaimed, names = set(filter(is_kept, texts)), []
    taken = Namespace(unclaimed)
    for text in texts:
        names.append(text if text in unclaimed else taken.claim(_field_name(text)))
        unclaimed.discard(text)
    return names


storable_names = partial(field_names, is_kept=is_storable_name)


def class_name(text: str) -> str:
    if is_identifier(text):
        return text
    name = camel_case(text)
    return name if is_identifier(name) else f"Model{name}"


def camel_case(text: str) -> str:
    return _normal("".join(word[0].upper() + word[1:] for word in _words(text)))


class Namespace:
    """Names that are taken. Long texts are cut to the same name, so thousands may want one."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._next_number = dict.fromkeys(taken, 2)

    def __contains__(self, name: str) -> bool:
        return name in self._next_number

    def claim(self, name: str, separator: str = "_") -> str:
        """Take the name, with a number after it if it is taken already."""
        free = name
        while free in self:
            free = f"{name.rstrip('_')}{separator}{self._next_number[name]}"
            self._next_number[name] += 1
        self._next_number[free] = 2
        return free


def _field_name(text: str) -> str:
    name = _normal("_".join(_words(text)).lower())[:_LONGEST].rstrip("_") or "feature"
    return next(filter(_is_field_name, (name, f"{name}_", f"field_{name}", "feature")))


def _words(text: str) -> list[str]:
    kept = (character if f"_{character}".isidentifier() else "_" for character in _normal(text))
    return re.findall("[^_]+", "".join(kept))


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text)
