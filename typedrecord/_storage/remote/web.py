"""Web addresses. fsspec finds and lists them, and we make the downloads with its session."""

import errno
import glob
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from typedrecord._storage.locations import FOLDER, Status, file_changed
from typedrecord._storage.remote import errors
from typedrecord._storage.remote.location import Abilities, Chunks, Ranges, RemoteLocation
from typedrecord._storage.remote.uploads import Outlet
from typedrecord._storage.remote.url import Url

_CHUNK_BYTES = 1 << 22
_CONTENT_RANGE = re.compile(r"(?:bytes )?(?P<first>[0-9]+)-[0-9]+/(?P<total>[0-9]+|\*)")


class WebAddress(Url):
    """A folder is a page of links whose address ends in a slash, or leads to one that does."""

    is_read_only = True
    abilities = Abilities(uploads_whole=False, checks_version=True)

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

    def child(self, base_name: str) -> Self:
        site, path, query = self._parts
        return self._at(f"{site}{path}/{quote(base_name, safe='/=,+@:')}{query}")

    def parent(self) -> Self:
        site, path, query = self._parts
        return self._at(f"{site}{posixpath.dirname(path).rstrip('/')}/{query}")

    def _url_of(self, path: str) -> str:
        return path.partition("?")[0]

    def _look(self) -> Status:
        entry = self.files.info(self.path)
        reached = urlsplit(entry.get("url", self.path)).path or "/"
        if reached.endswith("/") and entry.get("mimetype", "text/html") == "text/html":
            return FOLDER
        if entry["size"] == 0:  # Some servers say that to every HEAD request.
            with closing(_Response(self, 0, None, Status())) as response:
                return response.version
        return _status(entry["size"], entry)

    def _list(self, prefix: str) -> Iterator[tuple[str, Status]]:
        site, path, query = self._parts
        page = f"{site}{path}/"
        self.files.invalidate_cache()
        found = set()  # A page may link to a file twice.
        for link in self.files.ls(page + query, detail=False):
            relative = link.removeprefix(page + query).removeprefix(page).lstrip("/")
            name, slash, deeper = urlsplit(relative).path.removeprefix("./").partition("/")
            if not (name in ("", ".", "..") or deeper or urlsplit(relative).scheme):
                found.add((unquote(name), slash))
        return ((name, FOLDER if slash else Status()) for name, slash in sorted(found))

    def paths_below(self) -> Iterator[str]:
        return RemoteLocation.paths_below(self)

    def _open_ranges(self) -> Ranges:
        def fetch(start: int, stop: int) -> bytes:
            with closing(_Response(self, start, stop, self.status())) as response:
                return b"".join(response.chunks())[: stop - start]

        return Ranges(fetch)

    def chunks(self, offset: int) -> Chunks:
        """In one request, unless it breaks off or the server sends only a part."""
        version, policy = self.status(), errors.RetryPolicy()
        while True:
            start = offset
            try:
                with closing(_Response(self, offset, None, version)) as response:
                    version = response.version
                    for chunk in response.chunks():
                        offset, policy = offset + len(chunk), errors.RetryPolicy()
                        yield chunk
                has_more = response.is_partial if version.size is None else offset < version.size
                if not has_more:
                    return
                if offset == start:
                    raise errors.ended_early(self.name)
            except OSError as error:
                policy.wait_or_raise(error)

    def read_sidecar(self, base_name: str) -> bytes | None:
        given = WebAddress(self._url, self._client)
        is_found_in_folder = given.is_glob or self._parts[1].startswith(f"{given._parts[1]}/")
        if self._parts[2] and not is_found_in_folder:  # A signed address grants one file only.
            return None
        return super().read_sidecar(base_name)

    def read_bytes(self) -> bytes:
        return b"".join(self.pinned(Status()).chunks(0))  # Whichever version answers first.

    def _create(self) -> Outlet:
        raise errors.store_error(errno.EROFS, "a web address can only be read", self.name)


def _status(size: int | None, headers: Mapping[str, Any]) -> Status:
    versions = {key: headers[key] for key in ("ETag", "Last-Modified") if headers.get(key)}
    try:
        modified = parsedate_to_datetime(versions["Last-Modified"]).timestamp()
    except (KeyError, ValueError):
        modified = None
    return Status(size, modified, versions)


class _Response:
    """One GET request. From the start of a file it needs no range, which not all servers offer."""

    def __init__(self, address: WebAddress, start: int, stop: int | None, expected: Status) -> None:
        self._address, self.version, self._to_skip = address, expected, 0
        self._response: Any = None
        self.is_partial = False
        """Whether the file may go on after the body: a 206 may hold less than was asked for."""
        try:
            self._request(start, stop)
        except BaseException as error:
            self.close()
            if not (isinstance(error, OSError) and error.errno == errors.PAST_THE_END):
                raise
            self._hold_to_version(address.look())

    def _request(self, start: int, stop: int | None) -> None:
        # With no size, the body was encoded on the way, and ranges would count encoded bytes.
        is_ranged = stop is not None or (start and self.version.size is not None)
        byte_range = f"bytes={start}-{stop - 1 if stop else ''}" if is_ranged else None
        self._address.wait_for(self._get(byte_range))
        headers, first = self._response.headers, 0
        is_encoded = headers.get("Content-Encoding", "identity") != "identity"
        total = "" if is_encoded else headers.get("Content-Length", "")
        self.is_partial = self._response.status == HTTPStatus.PARTIAL_CONTENT
        if self.is_partial:
            sent = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
            if is_encoded or not sent or int(sent["first"]) > start:
                raise errors.ranges_ignored(self._address.name)
            first, total = int(sent["first"]), sent["total"]
        self._hold_to_version(_status(int(total) if total.isdigit() else None, headers))
        if stop is not None and not self.is_partial and (start or stop != self.version.size):
            raise errors.ranges_ignored(self._address.name)
        self._to_skip = start - first

    def _hold_to_version(self, now: Status) -> None:
        if now.differs_from(self.version):
            raise file_changed(self._address.name, self.version, now)
        size = self.version.size if now.size is None else now.size
        self.version = Status(size, now.modified, {**self.version.versions, **now.versions})

    async def _get(self, byte_range: str | None) -> None:
        files = self._address.files
        session = await files.set_session()
        options = dict(files.kwargs)
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
        if byte_range:
            headers["Range"] = byte_range
        timeout = _for_each_wait(options.pop("timeout", None), session.timeout)
        address = files.encode_url(self._address.path)
        self._response = await session.get(address, headers=headers, timeout=timeout, **options)
        self._response.raise_for_status()

    def chunks(self) -> Iterator[bytes]:
        while self._response and (
            chunk := self._address.wait_for(self._response.content.read(_CHUNK_BYTES))
        ):
            skipped = min(self._to_skip, len(chunk))
            self._to_skip -= skipped
            if skipped < len(chunk):
                yield chunk[skipped:]

    def close(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            self._address.files.loop.call_soon_threadsafe(response.release)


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
