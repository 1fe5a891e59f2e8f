"""The codec of a model that has older versions: it reads each record by the one that wrote it.

It is the newest version's own codec, with a wire that declines the others' records, so that its
own take no longer. Whatever is declined is held to each version's `Signature`.
"""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from typedrecord._errors import DecodeError, SchemaError, describe, name_model
from typedrecord._faults import Fault, brief, spell
from typedrecord._models.classes import record_class
from typedrecord._models.custom import without_reading_back
from typedrecord._models.schema import Schema
from typedrecord._models.walk import bind_model
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._records.model import ModelCodec, compile_model
from typedrecord._records.reporting import HiddenPayload, withheld
from typedrecord._schema.signatures import Signature
from typedrecord._wire.examples.messages import parse_either

M = TypeVar("M")
Version = tuple[Any, Mapping[Any, Any]]  # A model and its overrides.

_FORM = "def upgrade(old: Old) -> New"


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
        upgrade, name = self.upgrades[step], self.codecs[step + 1].name
        try:
            record = upgrade(old)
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
        refusal = DecodeError(f"the upgrade {_name_of(upgrade)} {complaint}", field=field)
        raise self._about(payload, refusal._because("upgrade_failed"), name) from cause

    def _about(self, payload: bytes | memoryview, error: DecodeError, model: str) -> DecodeError:
        error.payload = (HiddenPayload if self.hides else bytes)(payload)
        return name_model(error, model)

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
        return self._about(payload, DecodeError(complaint)._because("unknown_version"), self.name)

    @property
    def schemas(self) -> list[Schema]:
        return [codec.schema for codec in self.codecs]

    def _remade(self, overrides: Mapping[Any, Any], *options: Any) -> tuple[Any, ...]:
        older = [(codec.model, codec.overrides) for codec in self.codecs[:-1]]
        return compile_versions, ([*older, (self.model, overrides)], self.upgrades, *options)


def versions_of(
    newest: Any, upgrades: Sequence[Any], overrides: Mapping[Any, Any], scope: Mapping[str, Any]
) -> list[Version]:
    """Oldest first, each with the overrides that it has a use for.

    `scope` has the names that a local function's annotations may use.
    """
    if not isinstance(upgrades, Sequence):
        raise SchemaError(f"upgrades is a list of functions, not {brief(upgrades)}")
    joins = [_models_joined_by(upgrade, scope) for upgrade in upgrades]
    models = [*(old for old, _ in joins), newest]
    for upgrade, (_, new), following in zip(upgrades, joins, models[1:], strict=True):
        if new != following:
            raise SchemaError(
                f"{_name_of(upgrade)} returns {_name_of(new)}, and the next version is "
                f"{_name_of(following)}: list the functions oldest first, each returning what the "
                f"next one takes, and the last {_name_of(newest)}"
            )
    unused = [set(bind_model(model, overrides).unused_overrides) for model in models]
    nowhere = set.intersection(*unused)  # These are left in, for compiling to refuse.
    return [
        (model, {path: way for path, way in overrides.items() if path not in strange - nowhere})
        for model, strange in zip(models, unused, strict=True)
    ]


def _name_of(thing: Any) -> str:
    return getattr(thing, "__name__", None) or brief(thing)


def _models_joined_by(upgrade: Any, scope: Mapping[str, Any]) -> tuple[Any, Any]:
    is_local = "<locals>" in getattr(upgrade, "__qualname__", "")
    try:
        signature = inspect.signature(upgrade, eval_str=True, locals=scope if is_local else None)
        (taken,) = signature.bind(None).arguments
    except Exception as error:  # An annotation that is text can raise anything.
        raise SchemaError(
            f"the upgrade {_name_of(upgrade)} cannot be used ({describe(error)}): write it as "
            f"`{_FORM}`, in a module that has both classes"
        ) from None
    old, new = signature.parameters[taken].annotation, signature.return_annotation
    new = getattr(upgrade, "__self__", new) if new is Self else new
    if record_class(old) is None or record_class(new) is None or old == new:
        raise SchemaError(
            f"the annotations of {_name_of(upgrade)} must name two models, as in `{_FORM}`"
        )
    return old, new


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
    is_quick = codec.checks.root.is_known and not codec.is_compressed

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
