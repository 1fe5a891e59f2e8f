"""Names for new event files."""

from __future__ import annotations

import itertools
import os
import socket
import time

from typedrecord._storage.local import LocalPath
from typedrecord._storage.sources import StorageOptions, location_of

_numbers = itertools.count()


def claim_name(prefix: str, suffix: str, storage_options: StorageOptions) -> str:
    """A conventional name that no other writer has."""
    if prefix.endswith(("/", os.sep)):
        prefix += "events"
    while True:
        stamp = f"{int(time.time())}.{socket.gethostname()}.{os.getpid()}.{next(_numbers)}"
        name = f"{prefix}.out.tfevents.{stamp}{suffix}"
        location = location_of(name, storage_options)
        if _create(location.path) if isinstance(location, LocalPath) else not location.is_file():
            return name


def _create(path: str) -> bool:
    """Containers that share a folder can have one host name and process id, so claim atomically."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        open(path, "xb").close()
    except FileExistsError:
        return False
    return True
