"""Web addresses. fsspec finds and lists them, and we make the downloads with its session."""

from __future__ import annotations

import errno
import glob
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import closing
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from typedrecord._streams.remote.base import Contents, RemoteLocation
from typedrecord._streams.remote.downloads import RangeSource, Transfer, ranges_ignored
from typedrecord._streams.remote.errors import OTHER_VERSION, PAST_THE_END
from typedrecord._streams.remote.uploads import Outlet
from typedrecord._streams.remote.url import Url
from typedrecord._streams.status import Status, file_changed

_CHUNK_BYTES = 1 << 22


class WebAddress(Url):
    """A folder is a page of links whose address ends in a slash, or leads to one that does."""

    @property
    def _parts(self) -> tuple[str, str, str]:
        """The site, the path with no final slash, and the query with its question mark."""
        address, mark, query = self.path.partition("?")
        path = urlsplit(address).path
        return address.removesuffix(path), path.rstrip("/"), mark + query

    @property
    def is_glob(self) -> bool:
        return glob.has_magic(self._parts[1])

    @property
    def base_name(self) -> str:
        return unquote(posixpath.basename(self._parts[1]))

    def _at(self, path: str) -> Url:
        site, _, query = self._parts
        return type(self)(self._client, site + path + query, site + path)

    def child(self, base_name: str) -> Url:
        return self._at(f"{self._parts[1]}/{quote(base_name, safe='/=,+@:')}")

    def parent(self) -> Url:
        return self._at(posixpath.dirname(self._parts[1]).rstrip("/") + "/")

    def look(self) -> Status:
        entry = self.ask(lambda files: files.info(self.path))
        reached = urlsplit(entry.get("url", self.path)).path or "/"
        if reached.endswith("/") and entry.get("mimetype", "text/html") == "text/html":
            return Status(is_folder=True)
        return _status(entry["size"], entry)

    def contents(self, prefix: str = "") -> Contents:
        site, path, query = self._parts
        page, found = f"{site}{path}/", Contents()
        self.ask(lambda files: files.invalidate_cache())
        for link in self.ask(lambda files: files.ls(page + query, detail=False)):
            relative = link.removeprefix(page + query).removeprefix(page).lstrip("/")
            name, slash, deeper = urlsplit(relative).path.removeprefix("./").partition("/")
            if name in ("", ".", "..") or deeper or urlsplit(relative).scheme:
                continue
            if slash:
                found.folders.add(unquote(name))
            else:
                found.files[unquote(name)] = Status()
        return found

    def paths_below(self) -> Iterator[str]:
        return RemoteLocation.paths_below(self)

    def open_ranges(self, version: Status | None) -> RangeSource:
        return _WebRanges(self, version)

    def start_transfer(
        self, offset: int, version: Status | None, outgrown: Status | None
    ) -> Transfer:
        return _Response(self, offset, None, version)

    def read_sidecar(self, base_name: str) -> bytes | None:
        is_signed = bool(self._parts[2])  # Such an address grants one file only.
        return None if is_signed else super().read_sidecar(base_name)

    def read_bytes(self) -> bytes:
        return RemoteLocation.read_bytes(self)

    def create(self) -> Outlet:
        raise OSError(errno.EROFS, "a web address can only be read", self.name)


def _status(size: int | None, headers: Mapping[str, Any]) -> Status:
    versions = {key: headers[key] for key in ("ETag", "Last-Modified") if headers.get(key)}
    try:
        modified = parsedate_to_datetime(versions["Last-Modified"]).timestamp()
    except (KeyError, ValueError):
        modified = None
    return Status(size, modified, versions)


class _WebRanges:
    checks_version = True

    def __init__(self, address: WebAddress, version: Status | None) -> None:
        self._address = address
        self._version = version

    def fetch(self, start: int, stop: int) -> bytes:
        with closing(_Response(self._address, start, stop, self._version)) as response:
            return b"".join(iter(response.next_chunk, b""))

    def close(self) -> None:
        pass


class _Response:
    """One GET request. From the start of a file it needs no range, which not all servers offer."""

    def __init__(
        self, address: WebAddress, start: int, stop: int | None, expected: Status | None
    ) -> None:
        self._address = address
        self._response: Any = None
        self._to_skip = 0
        self.version = expected or Status()
        try:
            self._request(start, stop, expected)
        except BaseException:
            self.close()
            raise

    def _request(self, start: int, stop: int | None, expected: Status | None) -> None:
        name = self._address.name
        # With no size, the body was encoded on the way, and ranges would count encoded bytes.
        is_ranged = stop is not None or (start and (expected is None or expected.size is not None))
        try:
            self._wait(
                self._get(f"bytes={start}-{stop - 1 if stop else ''}" if is_ranged else None)
            )
        except OSError as error:
            if error.errno != PAST_THE_END or stop is not None:
                raise
            self.close()
            self.version = self._address.look()
        else:
            self.version = _status(self._total_size(), self._response.headers)
        if expected is not None and self.version.differs_from(expected):
            if stop is not None:
                raise OSError(OTHER_VERSION, "the file has changed", name)
            raise file_changed(name, expected, self.version)
        if self._response is not None and self._response.status != HTTPStatus.PARTIAL_CONTENT:
            if stop is not None and (start or stop != self.version.size):
                raise ranges_ignored(name)
            self._to_skip = start

    def _total_size(self) -> int | None:
        headers = self._response.headers
        if self._response.status == HTTPStatus.PARTIAL_CONTENT:
            total = headers.get("Content-Range", "").rpartition("/")[2]
        else:
            is_encoded = headers.get("Content-Encoding", "identity") != "identity"
            total = "" if is_encoded else headers.get("Content-Length", "")
        return int(total) if total.isdigit() else None

    async def _get(self, byte_range: str | None) -> None:
        files = self._address.connection.files
        session = await files.set_session()
        options = dict(files.kwargs)
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
        if byte_range:
            headers["Range"] = byte_range
        timeout = _for_each_wait(options.pop("timeout", None), session.timeout)
        address = files.encode_url(self._address.path)
        self._response = await session.get(address, headers=headers, timeout=timeout, **options)
        self._response.raise_for_status()

    def next_chunk(self) -> bytes:
        while self._response is not None:
            chunk: bytes = self._wait(self._response.content.read(_CHUNK_BYTES))
            skipped = min(self._to_skip, len(chunk))
            self._to_skip -= skipped
            if skipped < len(chunk) or not chunk:
                return chunk[skipped:]
        return b""

    def close(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            self._address.connection.files.loop.call_soon_threadsafe(response.release)

    def _wait(self, request: Any) -> Any:
        from fsspec.asyn import sync

        return self._address.ask(lambda files: sync(files.loop, lambda: request))


def _for_each_wait(given: Any, default: Any) -> Any:
    """aiohttp limits a request as a whole, but a reader may take hours over one file."""
    limits = type(default)
    timeout = limits(total=given) if isinstance(given, int | float) else given or default
    return limits(
        total=None,
        connect=timeout.connect or timeout.total,
        sock_connect=timeout.sock_connect,
        sock_read=timeout.sock_read or timeout.total,
    )
