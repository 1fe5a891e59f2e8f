"""The fuzz targets, which `tests/fuzz/run` drives: `payloads`, `files`, `columns`, `records`."""

import contextlib
import gc
import gzip
import io
import random
import sys
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import atheris
import numpy as np

# Following Python's branches is slow, and only `files` has Python code to explore.
following = atheris.instrument_imports if "files" in sys.argv else contextlib.nullcontext
with following(["typedrecord"]):
    import typedrecord as tr
    from tests.fuzz.columns import HOSTILE, draw_columns
    from tests.fuzz.records import MAKERS, draw_payload, draw_record
    from tests.payloads import NO_KIND, floats, ints, payload_of, steps, strings
    from tests.wire.differential import (
        agrees,
        assert_same_columns,
        companions_agree,
        declined_rows,
        encodes_columns_alike,
        run_agrees,
        shortcut_for,
        without_kernel,
    )
    from typedrecord._models.equality import first_difference
    from typedrecord._records.model import compile_model
    from typedrecord._records.routing import QuickWay
    from typedrecord._wire.backend import kernel
    from typedrecord._wire.examples.codec import WireCodec
    from typedrecord._wire.examples.reference import Reference
    from typedrecord._wire.examples.slots import Irregular, Slot, Stray
    from typedrecord._wire.frames import frame as frames
    from typedrecord._wire.frames import scanner
    from typedrecord._wire.payloads import Payloads

    Reader = tr.Reader

scanner.CHUNK_BYTES = 256  # So that small inputs cross chunks.

FORMS = {"int64": "array", "float": "array", "bytes": "buffer"}
SLOT_SETS = [
    [
        Slot(kind[0], stepped, kind, form or FORMS[kind], text=kind == "bytes" and form == "one")
        for kind in FORMS
        for stepped in (False, True)
    ]
    for form in ("one", "list", None)
]
SLOT_SETS.append([Slot("i/values", False, "int64", "list", strays=(Stray("i", False, 1, "i"),))])
SHORTCUTS = [(shortcut_for(slots), slots, False) for slots in [*SLOT_SETS, []]]
SHORTCUTS.append((shortcut_for(SLOT_SETS[0], closed=True), SLOT_SETS[0], True))
WITH_COMPANIONS = [
    (WireCodec(slots, closed=False), without_kernel(slots, closed=False))
    for form in ("one", "list")
    for slots in [
        [
            Slot(kind[0], stepped, kind, form, has_companion=True)
            for kind in ("int64", "float")
            for stepped in (False, True)
        ]
    ]
]


def seeds(target):
    features = {
        "i": ints(*(3**n for n in range(39)), -1),
        "f": floats(1, 2),
        "b": strings(b"\xc3\xa9"),
    }
    exact = {
        "i": ints(1, 2),
        "i/_zone": strings(b"", b"+01:00[A/B]"),
        "f": floats(0.1, 0.5),
        "f/_float64": strings(np.float64([0.1, 0.5]).tobytes()),
    }
    payloads = [
        payload_of(exact),
        payload_of({"f": floats(0.1), "f/_float64": strings(np.float64(0.1).tobytes())}),
        payload_of({key: steps(value, NO_KIND, value) for key, value in exact.items()}),
        payload_of(features),
        payload_of({"i": ints(300), "f": floats(1), "b": strings(b"x"), "unknown/key": ints(2)}),
        payload_of({"i": ints(1), "a/longer/unknown/key": strings(b"", b"x"), "f": NO_KIND}),
        payload_of({key: steps(value, NO_KIND, value) for key, value in features.items()}),
    ]
    file = frames.join_frames([*payloads, b""])
    files = [file, gzip.compress(file) * 2, zlib.compress(file)]
    noise = [random.Random(seed).randbytes(300) for seed in range(20)]
    return {
        "payloads": payloads,
        "files": files,
    }.get(target, noise)


SOUND_PAYLOADS = seeds("payloads")


def read(file):
    errors = []
    payloads = list(Reader(io.BytesIO(file), bytes, on_corrupt=errors.append))
    return payloads, [str(error) for error in errors]


@contextlib.contextmanager
def without_the_kernel():
    frames.kernel = None
    try:
        yield
    finally:
        frames.kernel = kernel


def exactly(data):
    return np.frombuffer(data, np.uint8).copy()  # Unlike bytes, it has no slack on either side.


def try_payload(data):
    exact = exactly(data)
    alone = Payloads(exact.data, np.int64([0]), np.int64([len(data)]))
    shortcut, slots, closed = SHORTCUTS[sum(data[-4:]) % len(SHORTCUTS)]
    if shortcut.decode(exact) is not None:
        shortcut.decode_columns(alone)
        assert agrees(shortcut, slots, closed, data)
    # Columns expect the keys of the payload before, so this one goes among sound ones.
    sound = SOUND_PAYLOADS[len(data) % len(SOUND_PAYLOADS)]
    run_agrees(shortcut, slots, closed, [sound, data, data, sound])
    wire, careful = WITH_COMPANIONS[sum(data[-4:]) % 2]
    if wire.shortcut.decode(exact) is not None:
        with contextlib.suppress(Irregular):
            wire.decode_columns(alone)
        assert companions_agree(wire, careful, data)


def try_file(data):
    kernel.scan_frames(exactly(data), 0, 2**62, True)
    # A fuzzer cannot forge checksums, so the input also goes between sound frames.
    framed = kernel.join_frames([data])
    for file in (data, framed + data + framed):
        found = read(file)
        with without_the_kernel():
            assert read(file) == found
    assert found[0][0] == data


def try_columns(data):
    source = atheris.FuzzedDataProvider(data)
    slots, columns, rows = draw_columns(source)
    shortcut = shortcut_for(slots, closed=True)
    if not encodes_columns_alike(shortcut, slots, columns, rows):
        return
    written = shortcut.encode_columns(columns, rows)
    offsets = np.append(0, written.ends)
    written = Payloads(exactly(written.buffer).data, offsets[:-1], offsets[1:])
    expected = Reference(slots, True).decode_columns(written)
    assert_same_columns(shortcut.decode_columns(written), expected)
    framed = frames.frame_payloads(written)
    with without_the_kernel():
        assert frames.frame_payloads(written) == framed
    offsets[source.ConsumeIntInRange(0, rows)] = source.PickValueInList(list(HOSTILE))
    declined_rows(shortcut, written)
    with contextlib.suppress(ValueError):
        frames.frame_payloads(written)


ROUTED = {model: compile_model(model) for model in MAKERS}
CAREFUL = {model: replace(codec, quick=QuickWay()) for model, codec in ROUTED.items()}
assert [bool(codec.quick.finish) for codec in ROUTED.values()] == [False, True, True, True, False]


def outcome(function, argument):
    try:
        return function(argument)
    except (tr.EncodeError, tr.DecodeError) as error:
        return str(error)


def try_record(data):
    source = atheris.FuzzedDataProvider(data)
    model = source.PickValueInList(list(ROUTED))
    routed, careful = ROUTED[model], CAREFUL[model]
    if source.ConsumeBool():
        record = draw_record(source, model)
        assert outcome(routed.pack, record) == outcome(careful.pack, record), vars(record)
    else:
        payload = draw_payload(source, model)
        found, expected = outcome(routed.unpack, payload), outcome(careful.unpack, payload)
        assert first_difference(found, expected) is None, (found, expected)


TARGETS = {
    "payloads": try_payload,
    "files": try_file,
    "columns": try_columns,
    "records": try_record,
}


def with_each_set_of_vectors(target, data):
    for name in kernel.use_vectors():
        kernel.use_vectors(name)
        target(data)


if __name__ == "__main__":
    target = sys.argv[1]  # Also the folder of its inputs.
    Path(target).mkdir()
    for index, seed in enumerate(seeds(target)):
        Path(target, f"seed{index}").write_bytes(seed)
    gc.freeze()
    has_numbers = target in ("payloads", "columns")
    in_turn = partial(with_each_set_of_vectors, TARGETS[target])
    atheris.Setup(sys.argv, in_turn if has_numbers else TARGETS[target])
    atheris.Fuzz()
