"""Our messages are wire-compatible with TensorFlow's, and live beside them."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

PROTOS = sorted(path.stem for path in (Path(__file__).parents[1] / "protos").glob("*.proto"))

# Handles, variants and 8-bit floats have no NumPy form.
LEFT_OUT = {"TensorProto": {"resource_handle_val", "variant_val", "float8_val"}}


def our_file(name):
    return importlib.import_module(f"typedrecord._wire.protos.{name}_pb2").DESCRIPTOR


def with_nested(messages):
    for message in messages:
        yield message
        yield from with_nested(message.nested_types)


MESSAGES = [
    message
    for name in PROTOS
    for message in with_nested(our_file(name).message_types_by_name.values())
]
ENUMS = [enum for name in PROTOS for enum in our_file(name).enum_types_by_name.values()]
ENUMS += [enum for message in MESSAGES for enum in message.enum_types]


def short_name(descriptor):
    return descriptor.full_name.partition(".")[2]


def wire_facts(message):
    described = descriptor_pb2.DescriptorProto()
    message.CopyToProto(described)
    labels = {field.name: field.label for field in described.field}
    return {
        field.name: (
            field.number,
            field.type,
            labels[field.name],
            field.is_packed,
            (named := field.message_type or field.enum_type) and short_name(named),
            field.containing_oneof and field.containing_oneof.name,
        )
        for field in message.fields
    }


@pytest.mark.parametrize("ours", MESSAGES, ids=short_name)
def test_fields_have_tensorflows_numbers_and_types(tf, ours):
    name = short_name(ours)
    theirs = wire_facts(descriptor_pool.Default().FindMessageTypeByName(f"tensorflow.{name}"))
    for field in LEFT_OUT.get(name, ()):
        theirs.pop(field, None)
    assert wire_facts(ours) == theirs


@pytest.mark.parametrize("ours", ENUMS, ids=short_name)
def test_enums_have_tensorflows_numbers(tf, ours):
    theirs = descriptor_pool.Default().FindEnumTypeByName(f"tensorflow.{short_name(ours)}")
    for value in ours.values:
        assert value.number == theirs.values_by_name[value.name].number


@pytest.mark.parametrize("first", ["typedrecord", "tensorflow"])
def test_the_library_imports_beside_tensorflow_in_either_order(tf, first):
    imports = [
        "import typedrecord.features as ours, typedrecord.tensorboard",
        "import tensorflow as tf, tensorboard.compat.proto.event_pb2",
    ]
    script = [
        *sorted(imports, key=lambda line: first not in line),
        "example = tf.train.Example()",
        "example.features.feature['n'].int64_list.value.append(7)",
        "parsed = ours.Example.FromString(example.SerializeToString())",
        "print(parsed.features.feature['n'].int64_list.value[0])",
    ]
    done = subprocess.run([sys.executable, "-c", "\n".join(script)], capture_output=True, text=True)
    assert done.stdout == "7\n", done.stderr
