"""The codec of a model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from typedrecord._errors import DecodeError, SchemaError
from typedrecord._faults import HIDDEN, Fault, spell
from typedrecord._models.checks import FieldChecks, ModelChecks
from typedrecord._models.core_schemas import FEW_ITEMS_BYTES, nodes_in
from typedrecord._models.schema import schema_from
from typedrecord._models.validation import fault_of, of_the_stored_members, validated
from typedrecord._models.walk import bind_model
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._records import dimensions, extras
from typedrecord._records.assembly import Assembler
from typedrecord._records.changes import change_between
from typedrecord._records.codec import Codec
from typedrecord._records.expansion import Expansion
from typedrecord._records.guards import loss_guard, mask_guard
from typedrecord._records.reporting import Reporter
from typedrecord._records.routing import Unroutable, route_for
from typedrecord._records.shredding import record_shredder
from typedrecord._schema import nodes
from typedrecord._schema.strays import watchful_slots
from typedrecord._types.markers import Skip
from typedrecord._wire.codec import WireCodec
from typedrecord._wire.routes import can_finish
from typedrecord._wire.slots import MISSING

M = TypeVar("M")


class Routed(NamedTuple):
    route: Any
    rechecks: bool  # Whether a record that it wrote must still be read back.
    finishes: bool  # Whether it can make a valid record without pydantic.


class ModelCodec(Codec[M]):
    def __init__(
        self,
        model: type[M],
        overrides: Mapping[Any, Any] | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
        check_schema: bool = True,
    ) -> None:
        walk = self._bound = bind_model(model, overrides)
        self.schema = schema_from(walk)
        self.binding, self.written_binding = walk.root, walk.writing
        self.hidden = walk.hidden
        self._mask_guard, self._loss_guard = mask_guard(walk.root), loss_guard(walk.root)
        self._model, self.overrides = model, dict(overrides or {})
        self._has_smart_union = walk.has_smart_union
        self.layout = layout = self.schema._layout
        self.root, self.name = self.schema._root, self.schema._root.name
        self.for_users = UsersCodec(self)
        slots = watchful_slots(layout) if check_schema else layout.slots
        self.wire = WireCodec(slots, self.schema._closed, walk.hidden.skipped_keys)
        self._assemble = Assembler(layout.slots).reader(layout.root)
        self._lift = walk.root.lift if walk.root.lifts else None
        # Each lifted value already has its exact type, so lax mode lets no more through.
        self._options = {"strict": False} if walk.needs_lax else {}
        self._validate = self._validating(walk.root.declared.adapter.validator)
        self._lossy = [
            column
            for column in layout.columns
            if isinstance(column.leaf, nodes.Tensor) and column.leaf.stored_as.lossy
        ]
        self.is_lossy = bool(self._lossy)
        self._shred = record_shredder(layout.root)
        self._check_dimensions = None
        if layout.size_paths:
            flat, shaped = self._assemble, dimensions.shaper(layout.root)
            self._assemble = lambda cells: shaped(flat(cells))
            self._check_dimensions = dimensions.checker(layout.root)
        self._extras = layout.extras
        if layout.extras:
            fields, shred = self._assemble, self._shred
            self._assemble = lambda cells: extras.attach(layout.extras, cells, fields(cells))
            self._shred = lambda plain: [*shred(plain), *extras.cells_of(layout.extras, plain)]
        self._max_record_bytes, self._check_schema = max_record_bytes, check_schema
        self.expansion = Expansion.of(layout, max_record_bytes)
        self._variants: dict[tuple[int, bool], ModelCodec[M]] = {}
        self._successor: ModelCodec[M] | None = None
        # `model_rebuild` gives a class a new validator.
        classes = {node.get("cls") for node in nodes_in(walk.root.declared.adapter.core_schema)}
        self._validators = [(cls, _validator_of(cls)) for cls in classes if _validator_of(cls)]

    def __getattr__(self, name: str) -> Any:
        if name in _RENAMED:
            return getattr(self, _RENAMED[name])
        raise AttributeError(name)

    def packs_to(self, record: M, payload: bytes | memoryview) -> bool:
        return not self._lossy and self._encode_again(record) == payload

    def __reduce__(self) -> tuple[Any, ...]:
        options = (self._max_record_bytes, self._check_schema)
        return ModelCodec, (self._model, self.overrides, *options)

    def _current(self) -> ModelCodec[M]:
        """Return this codec, or a new one if a class in the model has been rebuilt since."""
        codec = self._successor or self
        if any(_validator_of(cls) is not validator for cls, validator in codec._validators):
            options = (self._max_record_bytes, self._check_schema)
            codec = self._successor = ModelCodec(self._model, self.overrides, *options)
        return codec

    def _with_options(
        self, max_record_bytes: int | None = None, check_schema: bool | None = None
    ) -> ModelCodec[M]:
        """Return the codec that has a reader's or writer's options. None keeps this one's."""
        options = (
            max_record_bytes or self._max_record_bytes,
            self._check_schema if check_schema is None else check_schema,
        )
        if options == (self._max_record_bytes, self._check_schema):
            return self
        if (variant := self._variants.get(options)) is None:
            variant = ModelCodec(self._model, self.overrides, *options)
            self._variants = {options: variant}  # The latest only, since a limit can be any number.
        return variant

    def as_written(self) -> ModelCodec[M]:
        return self._as_written

    @functools.cached_property
    def _as_written(self) -> ModelCodec[M]:
        """The codec that skips the excluded fields, for what shows or parses only stored values."""
        if skips := dict.fromkeys(self.hidden.excluded_paths, Skip()):
            options = (self._max_record_bytes, self._check_schema)
            with suppress(SchemaError):  # One of them has no default.
                codec = ModelCodec(self._model, self.overrides | skips, *options)
                if codec._schema == self.schema._written:
                    return codec
        return self

    def _validating(self, validator: Any) -> Callable[[Any], M]:
        validate: Callable[[Any], Any] = validator.validate_python
        return functools.partial(validate, **self._options) if self._options else validate

    @functools.cached_property
    def checks(self) -> ModelChecks:
        return ModelChecks(self._bound)

    @functools.cached_property
    def _rechecks(self) -> bool:
        """Whether validation may refuse or change a record whose values are of the right types."""
        return bool(self._extras) or not self.checks.root.is_type_only

    @functools.cached_property
    def _route(self) -> Routed | None:
        """The kernel's quick route between objects and cells, or None if there is none."""
        layout = self.schema._layout
        if layout.size_paths:
            return None
        # A validator must see a lossy image as it is stored.
        reads_back = self._lossy and self._calls_the_user
        for demand in [FieldChecks()] if reads_back else [self.checks.root, FieldChecks()]:
            with suppress(Unroutable):
                first = route_for(self.binding, layout.root, layout.slots, demand)
                route, rechecks = self.wire.route(first), demand is not self.checks.root
                finishes = not (rechecks or self.overrides or self.expansion)
                finishes = finishes and can_finish(first)
                return Routed(route, rechecks, finishes) if route else None
        raise AssertionError("a route that checks nothing can always be planned")

    @functools.cached_property
    def _finish(self) -> Callable[[bytes | memoryview], M | None] | None:
        """The kernel's way from a payload to a valid record, if the model allows for one."""
        return self._route.route.finish if self._route and self._route.finishes else None

    @functools.cached_property
    def _calls_the_user(self) -> bool:
        return self.checks.calls_the_user

    @functools.cached_property
    def _validate_long(self) -> Callable[[Any], M]:
        return self.checks.validator(fails_fast=True)

    @functools.cached_property
    def _lean_validate(self) -> Callable[[Any], M] | None:
        return self.checks.lean_validator(fails_fast=False)

    @functools.cached_property
    def _lean_validate_long(self) -> Callable[[Any], M] | None:
        return self._lean_validate and self.checks.lean_validator(fails_fast=True)

    @functools.cached_property
    def reporter(self) -> Reporter:
        return Reporter(self)

    def pack(self, record: M) -> bytes:
        payload = None
        if (routed := self._route) and self.written_binding is self.binding:
            try:
                payload, rechecks = routed.route.encode(record), routed.rechecks
            except MemoryError:
                raise
            except Exception:
                pass  # The careful way below says what is wrong.
        try:
            if payload is None:
                payload, rechecks = self._encode(record), self._rechecks
            if self.expansion:
                self._cells(payload)
            if self._mask_guard:
                self._mask_guard(record, None)
            if rechecks or self._loss_guard:
                self._recheck(record, payload)
            return payload
        except Fault as fault:
            error = self.reporter.encode_error(self._hidden_cause(fault, record) or fault, record)
        raise error  # Out here it has no context, which could show a hidden value.

    def _hidden_cause(self, fault: Fault, record: M) -> Fault | None:
        """Return the fault of a hidden value, if leaving that out may be what caused this one."""
        if fault.rule != HIDDEN and self.reporter.concealer.hides(spell(fault.path)):
            for guard in filter(None, (self._mask_guard, self._loss_guard)):
                try:
                    guard(record, None)
                except Exception as cause:  # The record may be anything at all.
                    if isinstance(cause, Fault) and cause.rule == HIDDEN:
                        return cause
        return None

    def unpack(self, payload: bytes | memoryview) -> M:
        if finish := self._finish:
            try:
                if (record := finish(payload)) is not None:
                    return record
            except (ValueError, Fault):
                pass  # The careful way below says what is wrong.
        try:
            return self._decode(payload)
        except Fault as fault:
            error = self.reporter.decode_error(fault, payload)
        except DecodeError as malformed:
            error = self.reporter.malformed(malformed, payload)
        raise error

    def unpack_assembled(self, plain: dict[str, Any], payload: bytes | memoryview) -> M:
        """`unpack`, given what `assemble` has made of the payload."""
        try:
            return self.build(plain, len(payload) > FEW_ITEMS_BYTES)
        except Fault as fault:
            error = self.reporter.decode_error(fault, payload)
        raise error

    def assemble(self, payload: bytes | memoryview) -> Any:
        """The first half of decoding, which runs none of the model's own code. Raises Fault."""
        return self._assemble(self._cells(payload))

    def _cells(self, payload: bytes | memoryview) -> list[Any]:
        cells = self.wire.decode(payload)
        if self.expansion:
            self.expansion.check(cells)
        return cells

    def _decode(self, payload: bytes | memoryview) -> M:
        cells, data = self._cells(payload), MISSING
        if (routed := self._route) and not (self._extras and extras.are_in(self._extras, cells)):
            try:
                data = routed.route.build(cells)
            except (ValueError, Fault):
                data = MISSING
        if data is MISSING:
            plain = self._assemble(cells)
            data = self._lift(plain) if self._lift else plain
        validate, lean = self._validate, self._lean_validate
        if len(payload) > FEW_ITEMS_BYTES:
            validate, lean = self._validate_long, self._lean_validate_long
        if lean is None:
            return validated(validate, data, self._invalid)
        try:
            return validated(lean, data, self._invalid)
        except Fault:
            if self._calls_the_user:  # The user's validators must not run twice.
                raise
        return validated(validate, data, self._invalid)  # The full validator words the error.

    def build(self, plain: dict[str, Any], may_be_long: bool = True) -> M:
        """Return the validated record for a plain one, which this changes in place."""
        validate = self._validate_long if may_be_long else self._validate
        return validated(validate, self._lift(plain) if self._lift else plain, self._invalid)

    def _details(self, error: ValidationError) -> list[ErrorDetails]:
        details = error.errors(include_url=False)
        return of_the_stored_members(details) if self._has_smart_union else details

    def _invalid(self, error: ValidationError) -> Fault:
        first, *others = self._details(error)
        fault = fault_of(first).under(*self.binding.trace(first["loc"]))
        if others:
            places = dict.fromkeys(spell(self.binding.trace(other["loc"])) for other in others)
            shown = ", ".join([*places][:3]) + ", ..." * (len(places) > 3)
            fault.cause += f" (and {len(others):,} more: {shown})"
        return fault

    def _encode(self, record: M) -> bytes:
        plain = self.written_binding.lower(record)
        if self._check_dimensions:
            plain = self._check_dimensions(plain)
        return self.wire.encode([*self._shred(plain)])

    def _recheck(self, record: M, payload: bytes) -> None:
        """Read the payload back, and raise Fault unless it gives this record.

        Being an instance proves nothing, since it may have been changed or never validated.
        """
        again = self._decode(payload)
        if self._loss_guard:
            self._loss_guard(record, again)
        if not self._lossy and self._encode_again(again) == payload:
            return
        lower = self.written_binding.lower
        if change := change_between(self.schema._root, lower(record), lower(again)):
            raise change

    def _encode_again(self, record: M) -> bytes:
        """Encode a record that was just validated, by the quick route if possible."""
        with suppress(ValueError, TypeError, KeyError, Fault):
            routed = self._route
            is_routed = routed and routed.rechecks and self.written_binding is self.binding
            if routed and is_routed and (payload := routed.route.encode(record)):
                return cast(bytes, payload)
        return self._encode(record)


class UsersCodec(Codec[M]):
    """What `codec_for` returns for a model. It has no public name but those of `Codec`."""

    def __init__(self, model: ModelCodec[M]) -> None:
        self._model = model
        vars(self).update(pack=model.pack, unpack=model.unpack)

    def __reduce__(self) -> tuple[Any, ...]:
        return UsersCodec, (self._model,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


_RENAMED = {
    **{f"_{name}": name for name in "schema hidden wire expansion overrides reporter".split()},  # noqa: SIM905
    "_binding": "binding",
    "_build": "build",
    "_unpack_view": "unpack",
    "_demands": "checks",
}


def _validator_of(cls: Any) -> Any:
    return getattr(cls, "__pydantic_validator__", None)
