"""The requests to S3 that s3fs does not make as we need them."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import Any

from typedrecord._storage.concurrent import map_at_once
from typedrecord._storage.remote.downloads import Ranges
from typedrecord._storage.remote.errors import OTHER_VERSION
from typedrecord._storage.remote.location import Abilities, RemoteLocation
from typedrecord._storage.remote.url import Url

_PART_BYTES = 1 << 27
_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 8


class S3Url(Url):
    @property
    def abilities(self) -> Abilities:
        return Abilities(checks_version=self._pin is not None and "ETag" in self._pin.versions)

    def _address(self, path: str) -> dict[str, str]:
        files = self.files
        while files is not self.connection.store:  # Through the layers of ``dir::``.
            files, path = files.fs, files._join(path)
        parts = zip(("Bucket", "Key", "VersionId"), files.split_path(path), strict=True)
        return {name: value for name, value in parts if value}

    def _open_ranges(self) -> Ranges:
        """Not every S3 server takes If-Match, so this compares the ETags."""
        if not self.abilities.checks_version:
            return super()._open_ranges()
        store, address = self.connection.store, self._address(self.path)

        async def get(start: int, stop: int) -> Any:
            answer = await store._call_s3(
                "get_object", Range=f"bytes={start}-{stop - 1}", **address
            )
            with closing(answer["Body"]) as body:
                if answer["ETag"].strip('"') != self.status().versions["ETag"].strip('"'):
                    raise OSError(OTHER_VERSION, "the file has changed")
                return await body.read()

        return Ranges(lambda start, stop: self.wait_for(get(start, stop)))

    def _write(self, file: Any, data: bytes) -> None:
        # Some S3 stores want all parts of one size, and their users tell s3fs so.
        if not getattr(self.files, "fixed_upload_size", False):
            file.blocksize = max(file.blocksize, len(data))
        file.write(data)

    def _copy_to(self, target: RemoteLocation, size: int) -> None:
        """s3fs would copy 50 MiB at a time, and leave the upload open if that failed."""
        store, source, copy = (
            self.connection.store,
            self._address(self.path),
            self._address(target.path),
        )
        part_bytes = max(_PART_BYTES, -(-size // _MOST_PARTS))

        def call(method: str, **arguments: Any) -> Any:
            return self.ask_patiently(lambda: store.call_s3(method, **copy, **arguments))

        def copy_part(start: int) -> dict[str, Any]:
            part = {"PartNumber": start // part_bytes + 1}
            span = f"bytes={start}-{min(start + part_bytes, size) - 1}"
            done = call(
                "upload_part_copy", CopySource=source, CopySourceRange=span, **upload, **part
            )
            return part | {"ETag": done["CopyPartResult"]["ETag"]}

        if size <= part_bytes:
            call("copy_object", CopySource=source)
        else:
            upload = {"UploadId": call("create_multipart_upload")["UploadId"]}
            try:
                parts = map_at_once(copy_part, range(0, size, part_bytes), _PARTS_AT_ONCE)
                call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)
            except BaseException:
                with suppress(OSError):
                    call("abort_multipart_upload", **upload)
                raise
        self._forget(target.path)
