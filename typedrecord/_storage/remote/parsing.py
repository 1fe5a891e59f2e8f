"""From a URL to the kind of location that serves it. This is imported only when one is used."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from typedrecord._storage.remote.errors import retried
from typedrecord._storage.remote.s3 import S3Url
from typedrecord._storage.remote.url import Client, Url
from typedrecord._storage.remote.web import WebAddress


def parse_url(url: str, options: Mapping[str, Any]) -> Url:
    client = Client(url, options)
    connection = retried(client.connect)
    if connection.path.startswith(("http://", "https://")) and hasattr(
        connection.files, "encode_url"
    ):
        return WebAddress(client)
    return S3Url(client) if "s3" in connection.protocols else Url(client)
