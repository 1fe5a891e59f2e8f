"""JSON Lines, and the strict JSON that it is made of."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import IO, Any

from typedrecord._faults import Fault, brief
from typedrecord._files.fault_policy import Report
from typedrecord._storage.local import LocalPath
from typedrecord._tables.rows import CopyRow, Reading, Row, TextTable
from typedrecord._wire.numbers import Numeral


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise Fault(f"an object has the key {key!r} twice")
    return members


_DECODER = json.JSONDecoder(parse_float=Numeral, parse_constant=Numeral, object_pairs_hook=_unique)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
_LINE_END = re.compile(r"[\r\n]\s*")


def parse_json(text: str) -> Any:
    """Floats keep their digits, as `Numeral`. Raises Fault."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, " * ("\n" in text.strip()) + f"character {error.colno}"
        raise Fault(
            f"not JSON ({error.msg}, at {where}): {brief(text.strip())}", rule="json_invalid"
        ) from None
    except (ValueError, ArithmeticError, RecursionError):
        raise Fault("the JSON is nested too deeply, or has too large a number") from None


def json_text(value: Any) -> str:
    """One line, with whatever could drive a terminal escaped."""
    text = _ENCODER.encode(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


class JsonTable(TextTable):
    """One object a line. One array of objects, or one indented object, is read whole."""

    def __init__(self, file: LocalPath, reading: Reading, from_folders: dict[str, Any]) -> None:
        super().__init__(file, reading, from_folders)
        self._items: list[Any] | None = None
        first = list(islice(filter(None, map(str.strip, self.lines())), 2))
        start = "".join(first)
        self._is_indented = first[:1] == ["{"] and start[1:2] != "{"
        if start[:1] == "[" and start[1:].lstrip()[:1] in ("{", "]"):
            try:
                self._items, self.unit = parse_json("".join(self.lines())), "item"
            except Fault as fault:
                cause = self.shown(fault.cause)
                raise self.refusal(f"it must be one JSON array: {cause}") from None
        self.heading = self.unit

    def rows(self, report: Report) -> Iterator[Row]:
        items: Iterable[Any] = self.lines() if self._items is None else self._items
        if self._is_indented:
            items = ["".join(items)]
        for number, item in enumerate(items, 1):
            if self._items is None and not item.strip():
                continue
            try:
                value = parse_json(item) if self._items is None else item
                if not isinstance(value, dict):
                    raise Fault(f"found {brief(value)}")
            except Fault as fault:
                unit = "file" if self._is_indented else self.unit
                cause = f"{self.shown(fault.cause)}. Each {unit} must be one JSON object"
                report(self.error(number, cause, original=item))
            else:
                if self.from_folders:
                    item = value = value | self.beside(value)
                yield Row(self, number, value, item)

    def copier(self, stream: IO[bytes], format: str, stack: ExitStack) -> CopyRow:
        def copy(original: Any) -> None:
            is_line = self._items is None and isinstance(original, str)
            text = original if is_line else _with_digits(original)
            line = _LINE_END.sub(" ", text.rstrip("\r\n"))
            stream.write(f"{line}\n".encode())

        return copy


def _with_digits(value: Any) -> str:
    """As `json_text`, for a value from `parse_json`, whose floats must keep all their digits."""
    if isinstance(value, dict):
        members = (f"{json_text(key)}: {_with_digits(item)}" for key, item in value.items())
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_with_digits, value))}]"
    return str(value) if isinstance(value, Numeral) else json_text(value)


def json_line(value: Any) -> bytes:
    return f"{json_text(value)}\n".encode()
