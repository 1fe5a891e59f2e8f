"""Sending refused elements somewhere else, in place of failing the pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam

from typedrecord._errors import TypedRecordError

_TAG = "dead_letter"

# Takes an element and its error, and returns what to yield for them or raises the error.
Refuse = Callable[[Any, TypedRecordError], Any]


def check_dead_letter(dead_letter: object) -> None:
    if dead_letter is not None and not isinstance(dead_letter, beam.PTransform):
        raise TypeError(f"dead_letter is {dead_letter!r}; it must be a PTransform or None")


def flat_map(
    elements: beam.PCollection[Any],
    label: str,
    convert: Callable[[Any, Refuse], Iterator[Any]],
    dead_letter: beam.PTransform[Any, Any] | None,
) -> Any:
    """What `convert` yields. The ``(element, error)`` pairs that it refuses go to `dead_letter`."""
    step = beam.ParDo(_Convert(convert, _fail if dead_letter is None else _divert))
    if dead_letter is None:
        return elements | label >> step
    outputs = elements | label >> step.with_outputs(_TAG, main="converted")
    _ = outputs[_TAG] | "DeadLetter" >> dead_letter
    return outputs.converted


class _Convert(beam.DoFn):
    def __init__(self, convert: Callable[[Any, Refuse], Iterator[Any]], refuse: Refuse) -> None:
        self._convert = convert
        self._refuse = refuse

    def process(self, element: Any) -> Iterator[Any]:
        try:
            yield from self._convert(element, self._refuse)
        except TypedRecordError as error:
            # Beam makes the error again from its first argument, which must then say where.
            raise type(error)(str(error)) from error


def _fail(element: Any, error: TypedRecordError) -> Any:
    raise error


def _divert(element: Any, error: TypedRecordError) -> Any:
    return beam.pvalue.TaggedOutput(_TAG, (element, error))
