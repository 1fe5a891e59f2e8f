"""What each workload's records hold. Plain data, so that any peer's environment can import it."""

BATCH = 256
PHOTO_BATCH = 64

FLAT = ("tabular", "tokens", "embedding", "image", "sequence")
CONSTRAINED = ("bounded", "detection", "clicks", "text")  # Models as users write them.
COUNTS = {
    "tabular": 102_400,
    "tokens": 40_960,
    "embedding": 20_480,
    "image": 2_048,
    "sequence": 40_960,
    "bounded": 102_400,
    "detection": 30_720,
    "clicks": 153_600,
    "text": 40_960,
    "photos": 1_024,
    "chat": 20_480,
    "doubles": 102_400,
    "wide": 4_096,
}

# Key -> kind and number of values, which is None if it varies. Only for what TFRecord peers read.
_NUMBERS = {f"i{n:02}": ("int", 1) for n in range(27)} | {
    f"f{n:02}": ("float", 1) for n in range(13)
}
FEATURES = {
    "tabular": _NUMBERS,
    "tokens": {"id": ("byte", 1), "tokens": ("int", 512)},
    "embedding": {"id": ("byte", 1), "embedding": ("float", 1024)},
    "image": {"label": ("int", 1), "image": ("byte", 1)},
    "sequence": {"length": ("int", 1)},
    "bounded": _NUMBERS,
    "detection": {
        "name": ("byte", 1),
        "height": ("int", 1),
        "width": ("int", 1),
        "encoded": ("byte", 1),
        **{f"boxes/{edge}": ("float", None) for edge in ("xmin", "ymin", "xmax", "ymax")},
        "boxes/label": ("int", None),
        "boxes/text": ("byte", None),
    },
    "clicks": {
        "time": ("int", 1),
        "user/id": ("int", 1),
        "user/country": ("byte", 1),
        "user/age": ("int", 1),
        "device": ("byte", 1),
        "page": ("byte", 1),
        "history": ("int", 20),
        "price": ("float", 1),
        "tags": ("byte", 3),
        "clicked": ("int", 1),
    },
    "text": {"id": ("int", 1), "tokens": ("int", None)},
    "photos": {"label": ("int", 1), "photo": ("byte", 1)},
}
OPTIONAL = ("user/age", "price")
STEPS = ("words", "tags", "heads")


def batch_size(workload):
    return PHOTO_BATCH if workload == "photos" else BATCH
