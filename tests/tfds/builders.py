"""Folders that the real TensorFlow Datasets prepares."""

import numpy as np

from tests.images import SAMPLES

SPLITS = {"train": 23, "hold-out": 7}
SHARDS = 4
COLOURS = ["red", "dark green", "blå"]


def prepare(tfds, data_dir, name, features, splits, shards=1):
    """`splits` has a list of examples for each name."""

    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.2.3")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            return {split: self._generate_examples(split) for split in splits}

        def _generate_examples(self, split):
            yield from enumerate(splits[split])

    Builder.name = name
    builder = Builder(data_dir=data_dir)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    builder.download_and_prepare(download_config=config)
    return builder


def every_feature(tfds, data_dir):
    cases = _cases(tfds.features)
    features = tfds.features.FeaturesDict({name: case[0] for name, case in cases.items()})
    splits, numbers = {}, iter(range(1000))
    for split, count in SPLITS.items():
        splits[split] = [
            {name: make(number) for name, (_, make) in cases.items()}
            for _, number in zip(range(count), numbers, strict=False)
        ]
    return prepare(tfds, data_dir, "every_feature", features, splits, SHARDS)


def _numbers(seed, dtype, *shape):
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
    return (
        random.random(shape) < 0.5 if dtype.kind == "b" else random.normal(size=shape).astype(dtype)
    )


def _cases(f):
    """Each feature, and the function that gives its value in the nth example."""

    def tensor(dtype, *dims, **options):
        def make(n):
            return _numbers(n, dtype, *(dim or 1 + n % 3 for dim in dims))[()]

        return f.Tensor(shape=dims, dtype=np.dtype(dtype).type, **options), make

    def image(dtype, *dims, **options):
        def make(n):
            return _numbers(n, dtype, *(dim or 2 + n % 3 for dim in dims))

        return f.Image(shape=dims, dtype=dtype, **options), make

    def many(case, kind=f.Sequence, length=None, fewest=0):
        feature, make = case
        return kind(feature, length=length), lambda n: [
            make(n + step) for step in range(length or max(n % 4, fewest))
        ]

    def group(**cases):
        features = f.FeaturesDict({name: case[0] for name, case in cases.items()})
        return features, lambda n: {name: case[1](n) for name, case in cases.items()}

    def optional(case):
        return case[0], lambda n: None if n % 3 == 1 else case[1](n)

    text = f.Text(), lambda n: "naïve " * (n % 3)
    label = f.ClassLabel(names=COLOURS), lambda n: n % 4 - 1
    box = f.BBoxFeature(), lambda n: f.BBox(0.0, n / 100, 0.5, 1.0)
    files = [
        SAMPLES[name] for name in ("png L", "png RGBA", "png P", "jpeg L", "jpeg RGB", "bmp RGB")
    ]
    plain = ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "f2", "f4", "f8"]
    return {
        "id": (np.int64, int),
        "scalars": group(**{dtype: tensor(dtype) for dtype in plain}),
        "tensors": group(**{dtype: tensor(dtype, 2, 3) for dtype in plain}),
        "buffers": group(
            **{d: tensor(d, None, 2, encoding="bytes") for d in ("bool", "u8", "f2", "f8", "c8")},
            double=tensor("f8", encoding="bytes"),
            single=tensor("i2", encoding="bytes"),
            zipped=tensor("i4", 4, 2, encoding="zlib"),
            dynamic=tensor("f4", None, None, 2, encoding="zlib"),
        ),
        "rows": tensor("f4", None, 3),
        "columns": tensor("i4", 2, None),
        "bounded": (f.Tensor(shape=(), dtype=np.int64, maximum=5), int),
        "text": text,
        "binary": (np.str_, lambda n: bytes([255, n])),
        "words": (f.Tensor(shape=(None, 2), dtype=np.str_), lambda n: [["a", "b"]] * (1 + n % 2)),
        "maybe": group(
            number=optional(tensor("i4", optional=True)),
            vector=optional(tensor("f4", 2, optional=True)),
            text=optional((f.Text(optional=True), str)),
        ),
        "class": label,
        "a/b": group(label=label, unnamed=(f.ClassLabel(num_classes=9), lambda n: n % 9)),
        "nothing": group(),
        "images": group(
            colour=image(np.uint8, None, None, 3),
            jpeg=image(np.uint8, 8, 8, 3, encoding_format="jpeg"),
            deep=image(np.uint16, 3, 4, 1),
            flow=image(np.uint16, 3, 4, 3),
            depth=image(np.float32, None, 4, 1),
            found=(f.Image(encoding_format="jpeg"), lambda n: files[n % len(files)]),
            mask=(f.LabeledImage(labels=COLOURS), lambda n: np.full((2, 3, 1), n % 3, np.uint8)),
        ),
        "video": (f.Video((None, 4, 4, 3)), lambda n: list(_numbers(n, "u1", 1 + n % 2, 4, 4, 3))),
        "audio": (f.Audio(shape=(None, 2)), lambda n: _numbers(n, "i8", 5 + n, 2)),
        "box": box,
        "translation": (
            f.Translation(["en", "pt-BR"]),
            lambda n: {"en": "yes", "pt-BR": f"sim {n}"},
        ),
        "translations": (
            f.TranslationVariableLanguages(["en", "fr"]),
            lambda n: {"en": "the cat", "fr": ["le chat", "la chatte"][: 1 + n % 2]},
        ),
        "tokens": many(tensor("i4")),
        "padded": many(tensor("f4", 2), length=3),
        "sentences": many(many(text)),
        "polygons": many(many(many(tensor("f4", 2)))),
        "objects": many(group(box=box, label=label, parts=many(group(name=text, label=label)))),
        "steps": many(
            group(
                action=tensor("f8", 7, encoding="bytes"),
                is_last=tensor("bool"),
                observation=group(
                    image=image(np.uint8, None, 4, 3),
                    cloud=tensor("f4", None, None, encoding="bytes"),
                    contacts=many(tensor("f4", 3)),
                    pair=(f.Tensor(shape=(2,), dtype=np.str_), lambda n: ["left", str(n)]),
                ),
            ),
            f.Dataset,
        ),
    }
