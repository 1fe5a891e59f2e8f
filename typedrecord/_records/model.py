"""The codec of a model, which is compiled once and never changes.

A record has four forms: the user's *object*; a *plain* value of dicts, lists and scalars; its
*cells*, one for each feature; and the *payload*. The careful way goes through all four in Python,
and owns every error. The quick way (`routing.py`) leaves steps out, and declines what is unusual.

To pack:
1. The quick way gathers the object's cells, tests the model's limits as it goes, and encodes them.
2. If it declines, the careful way lowers the object to a plain value, shreds that into cells, and
   encodes them.
3. What a reader would refuse as too large is refused now.
4. Unless all is checked by now, the record is made again as a reader would make it, and compared.
   Being an instance proves nothing, since the object may have been changed or never validated.
   The guard (`changes.py`) refuses a value that the class hides.

To unpack:
1. The quick way makes the finished object, if pydantic would at most call `after` validators.
2. Otherwise the payload is decoded to cells, and measured before any array is allocated.
3. The quick way makes pydantic's input of the cells. If it declines, the careful way assembles the
   plain value and lifts it.
4. Pydantic validates, without the checks that the wire has already made. For a long payload it
   stops at a list's first bad item, since an error takes hundreds of times an item's memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from typedrecord._errors import DecodeError, SchemaError
from typedrecord._faults import HIDDEN, Fault, spell
from typedrecord._models.after import AfterValidators
from typedrecord._models.checks import ModelChecks
from typedrecord._models.core_schemas import FEW_ITEMS_BYTES, nodes_in
from typedrecord._models.hiding import Hidden
from typedrecord._models.schema import Schema, layout_of, schema_from, written_layout_of
from typedrecord._models.structs import StructBinding
from typedrecord._models.validation import validated
from typedrecord._models.walk import bind_model
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._records.assembly import record_assembler
from typedrecord._records.changes import Guard, change_between, guard_for
from typedrecord._records.codec import Codec
from typedrecord._records.expansion import Expansion
from typedrecord._records.reporting import Reporter
from typedrecord._records.routing import QuickWay, Validators, quick_way
from typedrecord._records.shredding import record_shredder
from typedrecord._schema import nodes
from typedrecord._schema.aliases import slots_for_reading
from typedrecord._schema.layout import Layout
from typedrecord._schema.signatures import Signature
from typedrecord._types.markers import Skip
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.slots import MISSING

M = TypeVar("M")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelCodec(Codec[M]):
    """Made by `compile_model`. Users get it behind a plain `Codec`, so its names are ours."""

    model: type[M]
    overrides: Mapping[Any, Any]
    max_record_bytes: int
    check_schema: bool

    name: str
    schema: Schema
    root: nodes.Struct
    layout: Layout
    binding: StructBinding
    hidden: Hidden
    checks: ModelChecks
    is_lossy: bool  # Whether an array is stored inexactly, as a JPEG's pixels are.
    is_compressed: bool  # Whether decoding an array is slow, and lets other threads run.
    class_validators: list[tuple[Any, Any]]  # Each class, and the validator that it had then.

    wire: WireCodec
    expansion: Expansion | None
    to_cells: Callable[[Any], list[Any]]
    from_cells: Callable[[list[Any]], Any]
    validators: Validators[M]
    guard: Guard | None
    reporter: Reporter
    quick: QuickWay[M]

    def pack(self, record: M) -> bytes:
        quick, draft = self.quick, None
        if quick.route:
            try:
                draft = quick.route.draft(record)
            except MemoryError:
                raise
            except Exception:
                pass  # The careful way says what is wrong.
        try:
            if draft is None:
                payload, is_doubted = self._encode(record), not quick.types_suffice
            else:
                payload, is_doubted = draft.payload, draft.is_doubted
            if self.expansion:
                self.expansion.check(draft.listed() if draft else self.wire.decode(payload))
            if is_doubted or (self.guard and self._hidden_fault(record)):
                self._read_back(record, payload, draft)
            return payload
        except Fault as fault:
            # Leaving a hidden value out may be what caused it.
            is_near = fault.rule != HIDDEN and self.reporter.concealer.hides(spell(fault.path))
            cause = self._hidden_fault(record) if is_near else None
            first = cause if cause and cause.rule == HIDDEN else fault
            error = self.reporter.encode_error(first, record)
        raise error  # Out here it has no context, which could show a hidden value.

    def _encode(self, record: M) -> bytes:
        return self.wire.encode(self.to_cells(self.binding.lower(record)))

    def _read_back(self, record: M, payload: bytes, draft: Any) -> None:
        try:
            again = self.quick.finish(draft) if draft and self.quick.finish else None
        except (ValueError, Fault):
            again = None
        if again is None:
            again = self._decode(payload, cells=draft)
        elif self.quick.after:
            again = self._after_validators(self.quick.after, again, payload)
        if self.guard:
            self.guard(record, again)
        if not self.packs_to(again, payload, draft):
            lower = self.binding.lower
            if change := change_between(self.root, lower(record), lower(again)):
                raise change

    def packs_to(self, record: M, payload: bytes | memoryview, draft: Any = None) -> bool:
        """A quick sign that validation changed nothing in making this record of the payload."""
        if self.is_lossy:
            return False
        try:
            if self.quick.route and self.quick.route.matches(record, draft or payload):
                return True
        except (ValueError, TypeError, LookupError, AttributeError, Fault):
            pass
        return self._encode(record) == payload

    def _hidden_fault(self, record: M) -> Fault | None:
        """What the guard finds with nothing read back."""
        try:
            return self.guard(record, None) if self.guard else None
        except Exception as error:  # The record may be anything at all.
            return error if isinstance(error, Fault) else Fault("it cannot be checked")

    def unpack(self, payload: bytes | memoryview) -> M:
        quick = self.quick
        try:
            record = quick.finish(payload) if quick.finish else None
        except (ValueError, Fault):
            record = None  # The careful way says what is wrong.
        if record is None:
            return self.unpack_assembled(None, payload)
        if quick.after is None:
            return record
        try:
            return self._after_validators(quick.after, record, payload)
        except Fault as fault:
            error = self.reporter.decode_error(fault, payload)
        raise error

    def _after_validators(
        self, after: AfterValidators, record: M, payload: bytes | memoryview
    ) -> M:
        """Run the user's validators on what the kernel has made of this payload. Raises Fault."""
        log: list[Any] = []
        try:
            record = after.call(record, log)
        except Exception as error:
            again = functools.partial(after.replay, log, error, len(payload) > FEW_ITEMS_BYTES)
            record = validated(again, self._input(payload), self.reporter.invalid)
        return record

    def assemble(self, payload: bytes | memoryview) -> Any:
        """Return the plain record. This runs none of the user's code, and raises Fault."""
        return self.from_cells(self._cells(payload))

    def unpack_assembled(self, plain: Any, payload: bytes | memoryview) -> M:
        """The rest of `unpack`. `plain` is what `assemble` gave, or None, and is used up."""
        try:
            return self._decode(payload, plain)
        except Fault as fault:
            error = self.reporter.decode_error(fault, payload)
        except DecodeError as malformed:
            error = self.reporter.malformed(malformed, payload)
        raise error

    def _cells(self, payload: bytes | memoryview) -> list[Any]:
        cells = self.wire.decode(payload)
        if self.expansion:
            self.expansion.check(cells)
        return cells

    def _input(self, payload: bytes | memoryview, cells: Any = None) -> Any:
        """What pydantic makes the record from. `cells` are the kernel's, and have been measured."""
        if route := self.quick.route:
            cells = cells or (not self.expansion and route.decode(payload)) or self._cells(payload)
            try:
                if (data := route.build(cells)) is not MISSING:
                    return data
            except (ValueError, Fault):
                pass
        return self._lifted(self.from_cells(self._cells(payload)))

    def _lifted(self, plain: Any) -> Any:
        return self.binding.lift(plain) if self.binding.lifts else plain

    def _decode(self, payload: bytes | memoryview, plain: Any = None, cells: Any = None) -> M:
        quick, is_long = self.quick, len(payload) > FEW_ITEMS_BYTES
        data = self._input(payload, cells) if plain is None else self._lifted(plain)
        if quick.lean:
            try:
                return validated(quick.lean[is_long], data, self.reporter.invalid)
            except Fault:  # The full validator words the error, unless the user's would run twice.
                if self.checks.calls_the_user:
                    raise
        return validated(self.validators[is_long], data, self.reporter.invalid)

    def build(self, plain: Any) -> M:
        """Validate a plain record that is not from the wire, and use it up. Raises Fault."""
        return validated(self.validators[True], self._lifted(plain), self.reporter.invalid)

    def version_of(self, payload: bytes | memoryview) -> ModelCodec[Any]:
        """The codec of the version that wrote a payload: this one, unless it has upgrades."""
        return self

    def rewritten(self, payload: bytes) -> bytes:
        """A valid payload in the newest version, with its own keys. Unread features are kept."""
        record = self.unpack(payload)
        is_newest = self.version_of(payload) is self
        return bytes(self.wire.under_own_keys(payload)) if is_newest else self.pack(record)

    @property
    def schemas(self) -> list[Schema]:
        """That of each version that it reads, oldest first."""
        return [self.schema]

    def as_written(self) -> ModelCodec[M]:
        """The codec that skips the excluded fields, for what shows or parses only stored values."""
        if self.hidden.excluded_paths:
            with suppress(SchemaError):  # One of them has no default.
                codec = _recompiled(self, self.max_record_bytes, self.check_schema, skips=True)
                if codec.layout.slots == written_layout_of(self.schema).slots:
                    return codec
        return self

    def current(
        self, max_record_bytes: int | None = None, check_schema: bool | None = None
    ) -> ModelCodec[M]:
        """The codec for the model as it is now, with a reader's options. None keeps this one's."""
        codec, own = self, (self.max_record_bytes, self.check_schema)
        # `model_rebuild` gives a class a new validator.
        while any(_validator_of(cls) is not old for cls, old in codec.class_validators):
            codec = _recompiled(codec, *own)
        options = (max_record_bytes or own[0], own[1] if check_schema is None else check_schema)
        return codec if options == own else _recompiled(codec, *options)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remade(self.overrides, self.max_record_bytes, self.check_schema)

    def _remade(self, overrides: Mapping[Any, Any], *options: Any) -> tuple[Any, ...]:
        """The function that compiles a codec like this one, and its arguments."""
        return compile_model, (self.model, overrides, *options)


def compile_model(
    model: type[M],
    overrides: Mapping[Any, Any] | None = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
    check_schema: bool = True,
    signature: Signature | None = None,
) -> ModelCodec[M]:
    bound = bind_model(model, overrides)
    schema = schema_from(bound)
    layout, checks = layout_of(schema), ModelChecks(bound)
    slots = slots_for_reading(layout, is_watchful=check_schema)
    slots = [*map(signature.expecting, slots)] if signature else slots
    wire = WireCodec(slots, layout.closed, bound.hidden.skipped_keys)
    expansion = Expansion.of(layout, max_record_bytes)
    classes = {node.get("cls") for node in nodes_in(bound.root.declared.adapter.core_schema)}
    return ModelCodec(
        model=model,
        overrides=dict(overrides or {}),
        max_record_bytes=max_record_bytes,
        check_schema=check_schema,
        name=bound.root.node.name,
        schema=schema,
        root=bound.root.node,
        layout=layout,
        binding=bound.root,
        hidden=bound.hidden,
        checks=checks,
        is_lossy=any(encoding.lossy for encoding in layout.encodings),
        is_compressed=any(encoding.compresses for encoding in layout.encodings),
        class_validators=[(cls, _validator_of(cls)) for cls in classes if _validator_of(cls)],
        wire=wire,
        expansion=expansion,
        to_cells=record_shredder(layout),
        from_cells=record_assembler(layout.root, layout.slots),
        validators=(checks.validator(fails_fast=False), checks.validator(fails_fast=True)),
        guard=guard_for(bound.root),
        reporter=Reporter(bound, layout, wire, expansion),
        quick=quick_way(bound, layout, checks, wire, may_finish=not (overrides or expansion)),
    )


@functools.lru_cache(maxsize=256)
def _recompiled(
    codec: ModelCodec[Any], max_record_bytes: int, check_schema: bool, skips: bool = False
) -> ModelCodec[Any]:
    skipped = dict.fromkeys(codec.hidden.excluded_paths if skips else (), Skip())
    make, arguments = codec._remade({**codec.overrides, **skipped}, max_record_bytes, check_schema)
    return cast(ModelCodec[Any], make(*arguments))


def _validator_of(cls: Any) -> Any:
    return getattr(cls, "__pydantic_validator__", None)
