"""The requests to S3 that s3fs does not make as we need them."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from fsspec.asyn import sync

from typedrecord._storage.concurrent import map_at_once
from typedrecord._storage.remote.errors import OTHER_VERSION

if TYPE_CHECKING:
    from typedrecord._storage.remote.url import Url

_PART_BYTES = 1 << 27
_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 8


def _address(url: Url, path: str) -> dict[str, str]:
    files = url.connection.files
    while files is not url.connection.store:  # Through the layers of ``dir::``.
        files, path = files.fs, files._join(path)
    parts = zip(("Bucket", "Key", "VersionId"), files.split_path(path), strict=True)
    return {name: value for name, value in parts if value}


def get_range(url: Url, start: int, stop: int) -> bytes:
    """Of the pinned version. Not every S3 server takes If-Match, so this compares the ETags."""
    store, tag = url.connection.store, url.status().versions["ETag"].strip('"')

    async def get() -> bytes:
        span = f"bytes={start}-{stop - 1}"
        answer = await store._call_s3("get_object", Range=span, **_address(url, url.path))
        with closing(answer["Body"]) as body:
            if answer["ETag"].strip('"') != tag:
                raise OSError(OTHER_VERSION, "the file has changed")
            return bytes(await body.read())

    return bytes(url.ask(lambda _: sync(store.loop, get)))


def copy_object(source: Url, target_path: str, size: int) -> None:
    """s3fs would copy 50 MiB at a time, and leave the upload open if that failed."""
    store = source.connection.store
    original, target = _address(source, source.path), _address(source, target_path)

    def call(method: str, **arguments: Any) -> Any:
        return source.ask_patiently(lambda _: store.call_s3(method, **target, **arguments))

    part_bytes = max(_PART_BYTES, -(-size // _MOST_PARTS))
    if size <= part_bytes:
        call("copy_object", CopySource=original)
        return
    upload = {"UploadId": call("create_multipart_upload")["UploadId"]}

    def copy_part(start: int) -> dict[str, Any]:
        part = {"PartNumber": start // part_bytes + 1}
        span = f"bytes={start}-{min(start + part_bytes, size) - 1}"
        done = call("upload_part_copy", CopySource=original, CopySourceRange=span, **upload, **part)
        return part | {"ETag": done["CopyPartResult"]["ETag"]}

    try:
        parts = map_at_once(copy_part, range(0, size, part_bytes), _PARTS_AT_ONCE)
        call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)
    except BaseException:
        with suppress(OSError):
            call("abort_multipart_upload", **upload)
        raise
