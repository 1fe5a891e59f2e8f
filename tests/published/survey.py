"""Tries every data class of a package, on instances that polyfactory makes.

`python -m tests.published.survey PACKAGE [STEP]` prints the outcome as JSON. With a step of 4, it
tries every fourth class.

Polyfactory calls any class that a field names. Before adding a package, check that none of its data
classes names a client, or reaches the network when it is made.
"""

import dataclasses
import functools
import gc
import importlib
import json
import pkgutil
import sys
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

from polyfactory import BaseFactory
from polyfactory.factories import DataclassFactory, TypedDictFactory
from polyfactory.factories.pydantic_factory import ModelFactory, PydanticFieldMeta
from polyfactory.utils.helpers import unwrap_annotation
from pydantic import BaseModel, TypeAdapter
from typing_extensions import is_typeddict

import typedrecord as tr

INSTANCES, TRIES = 2, 4


class Models(ModelFactory):
    """Polyfactory, told of the rules that FHIR and GeoJSON keep outside their annotations."""

    __is_base_factory__ = True
    __check_model__ = False
    depth = 0

    @classmethod
    def get_field_value(cls, field_meta, field_build_parameters=None, build_context=None):
        kind = field_meta.annotation
        if hasattr(kind, "get_model_klass"):
            return cls.nested(kind.get_model_klass())
        if hasattr(kind, "_field_defaults"):  # Polyfactory knows no NamedTuple.
            return kind(*(cls.__faker__.pyfloat() for _ in kind._fields))
        if isinstance(kind, TypeVar) and kind.__bound__:
            field_meta = PydanticFieldMeta.from_type(kind.__bound__)
        value = super().get_field_value(field_meta, field_build_parameters, build_context)
        if is_fhir(cls.__model__) and unwrap_annotation(kind) is datetime:
            return cls.__faker__.date_time(UTC)
        if value and hasattr(cls.__model__, "__geo_interface__"):
            if field_meta.name == "bbox":
                return sorted(value)
            if cls.__model__.__name__.endswith("Polygon") and is_ring(value):
                return [*value, value[0]]
        return value

    @classmethod
    def nested(cls, model):
        Models.depth += 1
        try:
            return factory_of(model).build()
        finally:
            Models.depth -= 1

    @classmethod
    def should_set_field_value(cls, field_meta, **kwargs):
        """Each FHIR element can hold extensions without end, so the inner ones get few fields."""
        if not is_fhir(cls.__model__):
            return super().should_set_field_value(field_meta, **kwargs)
        chance = (0.3, 0.1, 0)[min(Models.depth, 2)]
        is_needed = needed_fields(cls.__model__).get(field_meta.name)
        return cls.__random__.random() < chance if is_needed is None else is_needed

    @classmethod
    def should_set_none_value(cls, field_meta):
        return not is_fhir(cls.__model__) and super().should_set_none_value(field_meta)


def is_ring(value):
    return isinstance(value, list) and isinstance(value[0], tuple)


def is_fhir(model):
    return hasattr(model, "get_one_of_many_fields")


@functools.cache
def needed_fields(model):
    """By alias, True for a field that must be set, and False for one that must not."""
    needed, groups = {}, model.get_one_of_many_fields(None)
    for name, info in model.model_fields.items():
        extra, alias = info.json_schema_extra or {}, info.alias or name
        if names := groups.get(extra.get("one_of_many")):
            needed[alias] = name == names[len(model.__name__) % len(names)]
        elif info.is_required() or extra.get("element_required") or name == "id":
            needed[alias] = True
    return needed


def base_factory_of(cls):
    if not isinstance(cls, type):
        return None
    if issubclass(cls, BaseModel):
        return Models
    if dataclasses.is_dataclass(cls):
        return DataclassFactory
    return TypedDictFactory if is_typeddict(cls) else None


@functools.cache
def factory_of(cls):
    return base_factory_of(cls).create_factory(cls, __check_model__=False)


def classes_in(package):
    top = importlib.import_module(package)
    found = {}
    inside = pkgutil.walk_packages(getattr(top, "__path__", []), f"{package}.", lambda name: None)
    for name in [package, *(module.name for module in inside if "__main__" not in module.name)]:
        with suppress(ImportError):  # It needs one of the package's extras.
            defined = vars(importlib.import_module(name)).values()
            found |= {
                cls: None for cls in defined if base_factory_of(cls) and cls.__module__ == name
            }
    return list(found)


def survivors(cls):
    """The generated instances that survive pydantic's own JSON."""
    found = []
    with suppress(Exception):
        adapter = TypeAdapter(cls)
        adapter.rebuild()
        BaseFactory.seed_random(0)
        for _ in range(TRIES):
            if len(found) == INSTANCES:
                break
            with suppress(Exception):
                record = factory_of(cls).build()
                if adapter.validate_json(adapter.dump_json(record, by_alias=True)) == record:
                    found.append(record)
    return found


def failure(cls, records):
    """Why the records are refused, or None. A changed record or a raw error is raised."""
    try:
        codec = tr.codec_for(cls)
        payloads = list(map(codec.pack, records))
    except (tr.SchemaError, tr.EncodeError) as error:
        return str(error)
    assert list(map(codec.unpack, payloads)) == records, cls
    return None


def survey(package, step=1):
    classes, survived, refused = classes_in(package)[::step], 0, {}
    gc.freeze()  # Or half of the time goes on looking through the classes.
    for cls in classes:
        records = survivors(cls)
        survived += bool(records)
        if (cause := failure(cls, records)) and records:
            refused[f"{cls.__module__}.{cls.__name__}"] = cause
    return {"classes": len(classes), "survived": survived, "refused": refused}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(survey(sys.argv[1], *map(int, sys.argv[2:])), indent=2))
