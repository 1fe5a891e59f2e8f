"""From a URL to the kind of location that serves it. This is imported only when one is used."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from typedrecord._storage.remote.cached import CachedUrl, CachedWebAddress
from typedrecord._storage.remote.client import Client
from typedrecord._storage.remote.errors import retried
from typedrecord._storage.remote.url import Url
from typedrecord._storage.remote.web import WebAddress


def parse_url(url: str, options: Mapping[str, Any]) -> Url:
    client = Client(url, options)
    connection = retried(client.connect)
    is_web = connection.path.startswith(("http://", "https://"))
    is_web = is_web and hasattr(connection.files, "encode_url")
    if not connection.cache_folders:
        return (WebAddress if is_web else Url)(client, connection.path, url)
    return (CachedWebAddress if is_web else CachedUrl)(client, connection.path, url)
