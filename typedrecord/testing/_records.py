"""`records`, a strategy for any storable model, and the running of a check over such records."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import InvalidArgument
from hypothesis.strategies import SearchStrategy

from typedrecord._errors import callers_level
from typedrecord._faults import brief, spell
from typedrecord._models.equality import first_difference
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import codec_for, required_model, schema_of
from typedrecord.testing._annotations import Generator
from typedrecord.testing._instances import remedy
from typedrecord.testing._makers import Strategy, thinned

M = TypeVar("M")

_EDGES_FOR_EACH_EXAMPLE = 20
_LONGEST_TO_SHRINK = 1000  # In characters. Hypothesis takes minutes over a much longer record.


def records(model: type[M] | Codec[M], /, **field_strategies: Strategy) -> SearchStrategy[M]:
    """A hypothesis strategy for valid records of `model`, a class or its codec.

    It keeps to bounds, lengths, patterns, shapes and validators, varies fields that have defaults,
    and reaches the edges: None, empty, declared limits, NaN, NULs and time zones. Each of the
    `field_strategies` gives the values for the field of that name, or at that dotted path.

    Raises SchemaError if the model cannot be stored, and InvalidArgument for an unknown field.
    If a validator rejects nearly everything, drawing raises FailedHealthCheck and names it.
    """
    return _generator(codec_of(model), field_strategies).root.strategy


def codec_of(model: Any) -> ModelCodec[Any]:
    schema_of(model)  # For its error, if this is no model.
    return required_model(codec_for(model), "testing")


def _generator(codec: ModelCodec[Any], field_strategies: Mapping[str, Strategy]) -> Generator:
    for name, strategy in field_strategies.items():
        if not isinstance(strategy, SearchStrategy):
            raise InvalidArgument(f"{name} needs a strategy, such as st.just({strategy!r})")
    return Generator(codec, field_strategies)


def snapshot(record: M) -> M:
    """A copy that a `pack` cannot change, or the record itself if it has no equal copy."""
    try:
        twin = copy.deepcopy(record)
    except (TypeError, copy.Error):
        return record
    return record if first_difference(record, twin) else twin


def check_records(
    check: Callable[[Any], None],
    codec: ModelCodec[Any],
    strategy: Strategy | None,
    field_strategies: Mapping[str, Strategy],
    check_edge: Callable[[Any], None],
) -> None:
    """Check the edges and then random records, or else just the records of `strategy`."""
    if strategy is not None:
        if not isinstance(strategy, SearchStrategy):
            raise InvalidArgument(f"expected a strategy for whole records, got {brief(strategy)}")
        if field_strategies:
            raise InvalidArgument("give a strategy for the whole record or for fields, not both")
        _check_examples(check, strategy)
        return
    generator = _generator(codec, field_strategies)
    most = _EDGES_FOR_EACH_EXAMPLE * settings().max_examples
    failure = _failing_edge(check_edge, thinned(generator.root.edges, most))
    if failure is None or len(failure.__notes__[-1]) < _LONGEST_TO_SHRINK:
        _check_examples(check, generator.root.strategy)  # What fails here is shrunk further.
    if failure is not None:
        raise failure
    _warn_of_gaps(generator, codec.name)


def _failing_edge(check: Callable[[Any], None], edges: list[Any]) -> AssertionError | None:
    for record in edges:
        try:
            check(record)
        except AssertionError as error:
            error.add_note(f"Falsifying example: record={record!r}")
            return error
    return None


def _check_examples(check: Callable[[Any], None], strategy: Strategy) -> None:
    @settings(
        deadline=None,
        database=None,  # Every model would share this one function's entry.
        suppress_health_check=[HealthCheck.too_slow, *settings().suppress_health_check],
        report_multiple_bugs=False,  # So that a failure is always one AssertionError.
        phases=[phase for phase in settings().phases if phase is not Phase.explain],
    )
    @given(strategy)
    def example(record: Any) -> None:
        check(record)

    example()


def _warn_of_gaps(generator: Generator, model: str) -> None:
    """Through `warnings`, since a test runner hides what a passing test has logged."""
    gaps = [shortfall for tally in generator.tallies if (shortfall := tally.shortfall())]
    gaps += [
        f"{spell([model, *path])} got only values that its `unpack` made, which cannot show what "
        f"`pack` drops. {remedy(model, path)}"
        for path in generator.only_unpacked
    ]
    for gap in dict.fromkeys(gaps):
        warnings.warn(f"the check passed, but tried little: {gap}", stacklevel=callers_level())
