"""Small image files in every mode of every format."""

import io

import numpy as np
import pytest

Image = pytest.importorskip("PIL.Image")
PngImagePlugin = pytest.importorskip("PIL.PngImagePlugin")


def noise(shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def saved(picture, format, **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def _samples():
    rgba = Image.fromarray(noise((12, 17, 4)))
    rgb = rgba.convert("RGB")
    modes = {
        "png": "1 L LA P RGB RGBA",
        "jpeg": "L RGB CMYK",
        "bmp": "1 L P RGB RGBA",
        "gif": "L P",
        "webp": "RGB RGBA",
    }
    for format, names in modes.items():
        for mode in names.split():
            yield f"{format} {mode}", saved((rgba if "A" in mode else rgb).convert(mode), format)
    for format, mode in [("png", "L"), ("png", "P"), ("png", "RGB"), ("gif", "P")]:
        picture = rgb.convert(mode)
        clear = picture.getpixel((0, 0))
        yield f"{format} {mode} with a clear colour", saved(picture, format, transparency=clear)
    for chunk, content in [(b"gAMA", (60_000).to_bytes(4)), (b"sRGB", b"\0")]:
        chunks = PngImagePlugin.PngInfo()
        chunks.add(chunk, content)
        yield f"png with {chunk.decode()}", saved(rgb, "png", pnginfo=chunks)
    yield "png P with alpha", saved(rgba.quantize(64), "png")
    yield "png P of 2 bits", saved(rgb.quantize(4), "png")
    yield "jpeg progressive", saved(rgb, "jpeg", progressive=True, comment=b"\xff\xc0")
    yield "webp lossless RGB", saved(rgb, "webp", lossless=True)
    yield "webp lossless RGBA", saved(rgba, "webp", lossless=True)


SAMPLES = dict(_samples())
