"""bfloat16, and buffers that are compressed."""

import zlib
from typing import Annotated

import numpy as np
import pytest
from ml_dtypes import bfloat16

import typedrecord as tr
from tests.cli.running import run
from tests.types.test_user_types import check_everywhere, holder

HALVES = np.array([[1.5, -2, np.nan], [3e38, 1e-40, -np.inf]], bfloat16)
Zlib = tr.Raw(compression="zlib")
each_encoding = pytest.mark.parametrize(
    "markers", [(), (tr.Raw(),), (Zlib,), (tr.SerializedTensor(),)]
)


def model_of(*markers, dtype=bfloat16):
    return holder(Annotated[tr.Array[dtype], tr.Shape(None, 3), *markers])


def stored(model, value):
    return tr.codec_for(dict).unpack(tr.codec_for(model).pack(model(value=value)))["value"]


@each_encoding
def test_bfloat16_comes_back(markers, tmp_path):
    model = model_of(*markers)
    records = [model(value=HALVES), model(value=[[1, 2, 3]]), model(value=[])]
    check_everywhere(model, records)
    assert (
        model.model_validate_json(records[0].model_dump_json()).value.tobytes() == HALVES.tobytes()
    )
    with tr.Writer(tmp_path / "a", model) as writer:
        writer.write_many(records)
    (tmp_path / "model.py").write_text(tr.schema_of(model).to_source())
    for source, target in (("a", "b.jsonl"), ("b.jsonl", "c.tfrecord")):
        run(f"convert {tmp_path / source} {tmp_path / target} --model {tmp_path}/model.py:Holder")
    assert (tmp_path / "c.tfrecord").read_bytes() == (tmp_path / "a").read_bytes()


def test_bfloat16_is_float_values_or_two_bytes_each():
    assert stored(model_of(), [[1.5, -2, 0]]).tolist() == [1.5, -2, 0]
    assert stored(model_of(tr.Raw()), [[1.5, -2, 0]]) == [b"\xc0\x3f\x00\xc0\x00\x00"]


def test_bfloat16_is_rounded_to_and_taken_from_like_any_float():
    assert model_of()(value=[[0.1, 1, 2]]).value[0, 0] == bfloat16(0.1)
    assert model_of(dtype=np.float32)(value=HALVES[:1]).value[0, :2].tolist() == [1.5, -2]
    with pytest.raises(ValueError, match="does not fit in bfloat16"):
        model_of()(value=[[1e39, 0, 0]])
    with pytest.raises(ValueError, match=r"1\.5 does not fit in int8"):
        model_of(dtype=np.int8)(value=HALVES[:1])


def test_a_float32_tensor_is_not_taken_for_bfloat16():
    wide = model_of(tr.SerializedTensor(), dtype=np.float32)
    with pytest.raises(tr.DecodeError, match="expected an array of bfloat16, found one of float32"):
        tr.codec_for(model_of(tr.SerializedTensor())).unpack(
            tr.codec_for(wide).pack(wide(value=HALVES))
        )


def test_arrow_holds_bfloat16_as_float32(tmp_path):
    pytest.importorskip("pyarrow")
    from typedrecord.arrow import to_table

    model = model_of(tr.Raw())
    with tr.Writer(tmp_path / "a", model) as writer:
        writer.write(model(value=HALVES))
    table = to_table(tmp_path / "a", model)
    assert table["value"][0][0].as_py()[:2] == [1.5, -2]
    with tr.Writer(tmp_path / "b", model) as writer:
        writer.write_batch(table)
    assert (tmp_path / "b").read_bytes() == (tmp_path / "a").read_bytes()


@pytest.mark.slow
@each_encoding
def test_the_frameworks_get_their_own_bfloat16(markers, tf):
    torch = pytest.importorskip("torch")
    from typedrecord.tensorflow import parser
    from typedrecord.torch import collate

    model = model_of(*markers)
    record = model(value=[[1.5, -2, 3e38]])
    parsed, collated = parser(model)(tr.codec_for(model).pack(record)), collate([record])
    assert (parsed["value"].dtype, collated["value"].dtype) == (tf.bfloat16, torch.bfloat16)
    assert parsed["value"].numpy().tobytes() == record.value.tobytes()
    assert collated["value"].view(torch.int16).numpy().tobytes() == record.value.tobytes()


def test_a_compressed_buffer_is_one_zlib_stream():
    (stream,) = stored(model_of(Zlib, dtype=np.int16), [[1, 2, 3]])
    assert zlib.decompress(stream) == b"\1\0\2\0\3\0"


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        (b"plain", "not a whole zlib stream"),
        (zlib.compress(bytes(3))[:-2], "ends early"),
        (zlib.compress(bytes(3)) * 2, "has bytes after it"),
        (zlib.compress(bytes(10**7)), "inflates to more than the 3 bytes"),
        (zlib.compress(bytes(2)), "do not fill the shape"),
    ],
)
def test_a_damaged_zlib_stream_is_named(stream, cause):
    model = holder(Annotated[tr.Array[np.uint8], tr.Shape(3), Zlib])
    with pytest.raises(tr.DecodeError, match=cause):
        tr.codec_for(model).unpack(tr.codec_for(dict).pack({"value": stream}))


def test_another_compression_is_refused():
    with pytest.raises(tr.SchemaError, match="'zlib' or None"):
        tr.Raw(compression="gzip")
