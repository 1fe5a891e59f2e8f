"""What the real TensorFlow Datasets reads, and comparing our records with that."""

import enum
from collections import deque
from fractions import Fraction
from ipaddress import IPv6Address
from unittest import mock

import numpy as np
from pydantic import ByteSize, HttpUrl

import typedrecord as tr
from typedrecord._models.classes import record_class


def examples(tfds, builder, split):
    """In the order of the shards, as nested dicts and lists of NumPy values."""
    import tensorflow as tf

    decode_image = tf.image.decode_image

    def exact(encoded, channels, dtype):
        """TensorFlow's default JPEG decoder is a fast one that is not exact."""
        if dtype != tf.uint8 or channels == 4:
            return decode_image(encoded, channels, dtype)
        return tf.cond(
            tf.io.is_jpeg(encoded),
            lambda: tf.io.decode_jpeg(encoded, channels or 0, dct_method="INTEGER_ACCURATE"),
            lambda: decode_image(encoded, channels, dtype),
        )

    def plain(feature, value):
        if isinstance(feature, tfds.features.FeaturesDict):
            return {
                name: plain(child, value[name]) for name, child in feature.items() if name in value
            }
        if isinstance(value, tf.data.Dataset):
            return [plain(feature.feature, item) for item in value]
        if isinstance(feature, tfds.features.Sequence):
            first = tf.nest.flatten(value)[0]
            count = int(first.nrows()) if isinstance(first, tf.RaggedTensor) else len(first)
            items = (tf.nest.map_structure(lambda v, i=i: v[i], value) for i in range(count))
            return [plain(feature.feature, item) for item in items]
        return value.numpy()

    features = builder.info.features
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    with mock.patch.object(tf.image, "decode_image", exact):
        dataset = builder.as_dataset(split, read_config=config)
    return [plain(features, example) for example in dataset]


def by_key(record):
    """A record as dicts by feature key, as TFDS names things."""
    if record_class(type(record)):
        fields = tr.schema_of(type(record))._root.fields
        found = {field.key: by_key(getattr(record, field.name)) for field in fields}
        return found | found.pop("", {})
    if isinstance(record, dict):  # A TypedDict's.
        return {name: by_key(value) for name, value in record.items()}
    if isinstance(record, HttpUrl | IPv6Address | Fraction):
        return str(record).encode()
    if isinstance(record, ByteSize):
        return int(record)
    if isinstance(record, set | frozenset):
        return sorted(map(by_key, record))
    if isinstance(record, tr.EncodedImage):
        return record.to_array()
    if isinstance(record, enum.Enum):
        return by_key(record.value)
    if isinstance(record, list | tuple | deque):
        return list(map(by_key, record))
    return record.encode() if isinstance(record, str) else record


def assert_same(ours, theirs, place="record"):
    """Place by place. Returns how many values were compared."""
    if isinstance(ours, dict):
        assert ours.keys() == {name for name in theirs if not _is_empty_dict(theirs[name])}, place
        return sum(assert_same(ours[name], theirs[name], f"{place}.{name}") for name in ours)
    if isinstance(ours, list):
        assert len(ours) == len(theirs), place
        pairs = enumerate(zip(ours, theirs, strict=True))
        return sum(assert_same(a, b, f"{place}[{index}]") for index, (a, b) in pairs)
    if isinstance(ours, np.ndarray):
        # Unless it is told to keep the bytes, TFDS stores float64 as float32.
        assert ours.dtype == theirs.dtype or (ours.dtype, theirs.dtype) == ("f4", "f8"), place
        assert ours.shape == np.shape(theirs), place
        np.testing.assert_array_equal(ours, theirs, place)
    else:
        if isinstance(theirs, np.float32):  # TFDS reads no companion.
            ours = np.float32(ours).item()
        theirs = theirs.item() if isinstance(theirs, np.generic) else theirs
        assert type(ours) is type(theirs), place
        assert ours == theirs or (ours != ours and theirs != theirs), place
    return 1


def _is_empty_dict(value):
    return isinstance(value, dict) and not value
