"""Names the things that get mistaken for TFRecord files."""

import codecs
import re
import unicodedata

# Enough of a file's start to tell all of these apart.
TELLING_BYTES = 64

_BOM = rb"(\xef\xbb\xbf)?"
_UNPACK = "decompress it first, since TFRecord allows only gzip and zlib"
_RECIPE = ' (see "Snappy" in typedrecord\'s docs/recipes.md)'
HUGGING_FACE_FOLDER = (
    "the folder of a Hugging Face dataset: open it with datasets.load_from_disk, save it with "
    "to_parquet, and give that file to typedrecord convert"
)
PROTOBUF_TEXT = (
    "a protobuf message as text, such as TensorFlow Metadata's schema.pbtxt, which describes "
    "records and holds none: give the record files, whose model typedrecord infer prints"
)
_SIGNATURES = (
    (rb"version https://git-lfs", "a Git LFS pointer: fetch the real file with `git lfs pull`"),
    (
        _BOM + rb"\s*<(?i:!doctype html|html|head|body)",
        "an HTML page, perhaps from a failed download",
    ),
    (_BOM + rb"\s*<\?xml", "an XML document, perhaps from a failed download"),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive: unpack it first"),
    (rb"PAR1", "a Parquet file"),
    (rb"ARROW1", "an Arrow file"),
    (rb"(?s)\xff{4}..\x00\x00\x10\x00{3}", f"an Arrow stream, as in {HUGGING_FACE_FOLDER}"),
    (_BOM + rb"(\s|#.*\n)*[a-z_]+ ?\{(\r?\n| name:)", PROTOBUF_TEXT),
    (rb"Obj\x01", "an Avro file"),
    (rb"\x89HDF", "an HDF5 file"),
    (rb"\x93NUMPY", "a NumPy array file"),
    (rb"\x89PNG|\xff\xd8\xff", "an image"),
    (rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "a Riegeli or ArrayRecord file"),
    (rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00", f"Snappy data: {_UNPACK}{_RECIPE}"),
    (rb"\x28\xb5\x2f\xfd", f"Zstandard data: {_UNPACK}"),
    (rb"BZh[1-9]", f"bzip2 data: {_UNPACK}"),
    (rb"\xfd7zXZ\x00", f"xz data: {_UNPACK}"),
    (rb"\x04\x22\x4d\x18", f"LZ4 data: {_UNPACK}"),
    (rb"\x1f\x8b\x08", "gzip data"),
    (rb"\x00{12}", "zero padding"),
    # Hadoop and TensorFlow put only big-endian block sizes before a raw Snappy block.
    (rb"(?s)\x00(?!\x00{3})...(?!.?\x00{3}\x00)(?=.{8})", f"Snappy blocks: {_UNPACK}{_RECIPE}"),
)


def lookalike(head: bytes) -> str | None:
    """What a stream that starts with `head`, and not with a frame, seems to be."""
    for signature, name in _SIGNATURES:
        if re.match(signature, head):
            return name
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        return None
    # Emoji and some scripts need format characters, such as joiners, which do not print.
    letters = (c for c in text if not c.isspace() and unicodedata.category(c) != "Cf")
    return "text" if "".join(letters).isprintable() else None
