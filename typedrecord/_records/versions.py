"""The codec of a model that has older versions: it reads each record by the one that wrote it.

It is the newest version's own codec, with a wire that declines the others' records, so that its
own take no longer. Whatever is declined is held to each version's `Signature`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from typedrecord._errors import DecodeError, SchemaError, describe, name_model
from typedrecord._faults import Fault, spell
from typedrecord._models.custom import without_reading_back
from typedrecord._models.schema import Schema
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._records.compressed import has_compressed_arrays
from typedrecord._records.concealing import HiddenPayload, withheld
from typedrecord._records.model import ModelCodec, compile_model
from typedrecord._records.upgrades import Version, name_of
from typedrecord._schema.signatures import Signature
from typedrecord._wire.examples.messages import parse_either

M = TypeVar("M")


class _NotNewest(Exception):
    """The newest version did not write this record. Its argument is the one that did, or None."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VersionedCodec(ModelCodec[M]):
    """Each list has an item for each version, oldest first."""

    codecs: Sequence[ModelCodec[Any]]
    signatures: Sequence[Signature]
    checkers: Sequence[Callable[[Any], None]]
    upgrades: Sequence[Callable[[Any], Any]]  # The newest has none.
    hides: bool  # Whether any version hides a value, which an upgrade may move to any field.

    def _cells(self, payload: bytes | memoryview) -> list[Any]:
        cells: list[Any] | None = self.wire.shortcut and self.wire.shortcut.decode(payload)
        if cells is None:
            if (index := self._index_of(payload)) != len(self.upgrades):
                raise _NotNewest(index)
            return super()._cells(payload)
        if self.expansion:
            self.expansion.check(cells)
        return cells

    def assemble(self, payload: bytes | memoryview) -> Any:
        try:
            return super().assemble(payload)
        except _NotNewest:
            return None  # An upgrade is the user's code, so all is left to `unpack_assembled`.

    def unpack_assembled(self, plain: Any, payload: bytes | memoryview) -> M:
        try:
            return super().unpack_assembled(plain, payload)
        except _NotNewest as found:
            (index,) = found.args
        if index is None:
            raise self._of_no_version(payload)
        record: M = self.codecs[index].unpack(payload)
        for step in range(index, len(self.upgrades)):
            record = self._upgraded(record, step, payload)
        return record

    def _upgraded(self, old: Any, step: int, payload: bytes | memoryview) -> Any:
        """Run the user's function, and check its result, which may never have been validated."""
        field = cause = None
        try:
            record = self.upgrades[step](old)
        except MemoryError:
            raise
        except Exception as error:
            cause = None if self.hides else error
            complaint = f"raised {describe(cause) if cause else type(error).__name__}"
        else:
            try:
                self.checkers[step + 1](record)
                return record
            except Fault as fault:
                field = None if self.hides else spell(fault.path) or None
                reason = withheld(fault.rule) if self.hides else fault.cause
                complaint = f"returned an invalid record: {reason}"
        refusal = DecodeError(
            f"the upgrade {name_of(self.upgrades[step])} {complaint}", field=field
        )
        name_model(refusal, self.codecs[step + 1].name)._because("upgrade_failed")
        raise self._with_payload(refusal, payload) from cause

    def _with_payload(self, error: DecodeError, payload: bytes | memoryview) -> DecodeError:
        error.payload = (HiddenPayload if self.hides else bytes)(payload)
        return error

    def _index_of(self, payload: bytes | memoryview) -> int | None:
        message = parse_either(payload)
        newest_first = range(len(self.codecs))[::-1]
        for index in newest_first:
            if self.signatures[index].objection(message) is None:
                return index
        for index in newest_first:  # It may be from before a field was renamed with an alias.
            renamed = self.codecs[index].wire.under_own_keys(payload)
            if self.signatures[index].objection(parse_either(renamed)) is None:
                return index
        return None

    def version_of(self, payload: bytes | memoryview) -> ModelCodec[Any]:
        index = self._index_of(payload)
        return self if index is None or index == len(self.upgrades) else self.codecs[index]

    def _of_no_version(self, payload: bytes | memoryview) -> DecodeError:
        message = parse_either(payload)
        pairs = zip(self.codecs, self.signatures, strict=True)
        reasons = [f"{codec.name} {signature.objection(message)}" for codec, signature in pairs]
        complaint = (
            f"no version can have written the record: {'; '.join(reversed(reasons))}. If another "
            "model wrote it, add a function from that one to the upgrades"
        )
        error = name_model(DecodeError(complaint), self.name)._because("unknown_version")
        return self._with_payload(error, payload)

    @property
    def schemas(self) -> list[Schema]:
        return [codec.schema for codec in self.codecs]

    def _remade(self, overrides: Mapping[Any, Any], *options: Any) -> tuple[Any, ...]:
        older = [(codec.model, codec.overrides) for codec in self.codecs[:-1]]
        return compile_versions, ([*older, (self.model, overrides)], self.upgrades, *options)


def compile_versions(
    versions: Sequence[Version],
    upgrades: Sequence[Callable[[Any], Any]],
    max_record_bytes: int = MAX_RECORD_BYTES,
    check_schema: bool = True,
) -> VersionedCodec[Any]:
    options = max_record_bytes, check_schema
    codecs = [compile_model(*version, *options) for version in versions]
    layouts = [codec.layout for codec in codecs]
    signatures = [Signature(layouts, index) for index in range(len(layouts))]
    for old, new in itertools.combinations(range(len(layouts)), 2):
        if not any(one.is_to_all for one in signatures[new].objections_to(layouts[old])):
            raise _cannot_tell(codecs, old, new)
    newest = compile_model(*versions[-1], *options, signatures[-1])
    validators = [pair for codec in codecs for pair in codec.class_validators]
    inherited: dict[str, Any] = vars(newest) | {"class_validators": validators}
    return VersionedCodec(
        **inherited,
        codecs=codecs,
        signatures=signatures,
        checkers=list(map(_checker, codecs)),
        upgrades=upgrades,
        hides=any(codec.reporter.concealer.hides(None) for codec in codecs),
    )


def _checker(codec: ModelCodec[Any]) -> Callable[[Any], None]:
    """Raises Fault for an invalid record. Unlike `pack`, it encodes no image and hides nothing."""
    binding = without_reading_back(codec.binding)
    is_quick = codec.checks.root.is_known and not has_compressed_arrays(codec.schema)

    def check(record: Any) -> None:
        with suppress(Exception):  # The careful way says what is wrong.
            if is_quick and codec.quick.route and not codec.quick.route.draft(record).is_doubted:
                return
        codec.build(binding.lower(record))

    return check


def _cannot_tell(codecs: Sequence[ModelCodec[Any]], old: int, new: int) -> SchemaError:
    fields = (field for codec in codecs for field in codec.root.fields)
    taken = {text for field in fields for text in (field.name, field.key)}
    names = itertools.chain(["version"], (f"version_{n}" for n in itertools.count(new + 1)))
    name = next(name for name in names if name not in taken)
    return SchemaError(
        f"a record of {codecs[old].name} could pass for one of {codecs[new].name}, and would not "
        f"be upgraded: give {codecs[new].name} a field such as "
        f"`{name}: Literal[{new + 1}] = {new + 1}`"
    )
