"""Copying an object on S3. s3fs would copy 50 MiB at a time, and leave a failed upload open."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from typedrecord._streams.concurrent import map_at_once
from typedrecord._streams.remote.errors import retried

if TYPE_CHECKING:
    from typedrecord._streams.remote.url import Url

_PART_BYTES = 1 << 27
_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 8


def copy_object(source: Url, target_path: str, size: int) -> None:
    connection = source.connection
    original, target = (
        dict(zip(("Bucket", "Key"), connection.path_in_store(path).split("/", 1), strict=True))
        for path in (source.path, target_path)
    )

    def call(method: str, **arguments: Any) -> Any:
        return retried(
            lambda: source.ask(lambda _: connection.store.call_s3(method, **target, **arguments))
        )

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
