import bz2
import gzip
import io
import lzma
import zipfile

import pytest

from tests.wire.samples import COMPRESSORS, PAYLOADS, framed, read
from typedrecord import CorruptRecordError


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("train.tfrecord", framed(PAYLOADS))
    return buffer.getvalue()


LOOKALIKES = {
    "zero padding": bytes(4096),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "HTML page": b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>",
    "XML document": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "zip archive": zipped(),
    "Snappy data": b"\xff\x06\x00\x00sNaPpY" + bytes(range(60)),
    "bzip2 data": bz2.compress(framed(PAYLOADS)),
    "xz data": lzma.compress(framed(PAYLOADS)),
    "text": "label,città\n".encode() * 20,
}


@pytest.mark.parametrize("name", LOOKALIKES)
@pytest.mark.parametrize("compression", ["auto", "gzip", None])
def test_a_file_of_another_kind_is_named(name, compression):
    with pytest.raises(CorruptRecordError, match=name):
        read(io.BytesIO(LOOKALIKES[name]), compression=compression)


@pytest.mark.parametrize("name", LOOKALIKES)
def test_another_kind_is_named_inside_gzip_too(name):
    with pytest.raises(CorruptRecordError, match=name):
        read(io.BytesIO(gzip.compress(LOOKALIKES[name])))


def test_text_that_is_shorter_than_a_header_is_named():
    with pytest.raises(CorruptRecordError, match="it looks like text"):
        read(io.BytesIO(b"a,b\n1,2\n"))


def test_a_parquet_file_is_named(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pytest.importorskip("pyarrow").table({"a": [1]}), tmp_path / "data")
    with pytest.raises(CorruptRecordError, match="Parquet"):
        read(tmp_path / "data")


def test_a_file_that_tensorflow_compressed_with_snappy_is_named(tf, tmp_path):
    tf.raw_ops.DatasetToTFRecord(
        input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.from_tensor_slices(PAYLOADS)),
        filename=str(tmp_path / "data"),
        compression_type="SNAPPY",
    )
    with pytest.raises(CorruptRecordError, match=r"Snappy.*docs/recipes\.md"):
        read(tmp_path / "data")


@pytest.mark.parametrize("actual", COMPRESSORS)
@pytest.mark.parametrize("asked", COMPRESSORS)
def test_the_wrong_compression_is_named(actual, asked):
    file = io.BytesIO(COMPRESSORS[actual](framed(PAYLOADS)))
    if asked == actual:
        assert read(file, compression=asked.upper()) == PAYLOADS
        return
    named = "not compressed" if actual == "none" else f"{actual}-compressed"
    with pytest.raises(CorruptRecordError, match=f"'{asked}', but the file is {named}"):
        read(file, compression=asked)
