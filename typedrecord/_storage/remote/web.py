"""Web addresses. fsspec finds and lists them, and we make the downloads with its session."""

import errno
import glob
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
            with self._download(0, None, Status()) as (version, _):
                return version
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
            with self._download(start, stop, self.status()) as (_, chunks):
                return b"".join(chunks)[: stop - start]

        return Ranges(fetch)

    def chunks(self, offset: int) -> Chunks:
        """In one request, unless it breaks off or the server sends only a part."""
        version, policy = self.status(), errors.RetryPolicy()
        while version.size is None or offset < version.size:
            start = offset
            try:
                with self._download(offset, None, version) as (version, chunks):
                    for chunk in chunks:
                        offset, policy = offset + len(chunk), errors.RetryPolicy()
                        yield chunk
                if version.size is None:
                    return
                if start == offset < version.size:
                    raise errors.ended_early(self.name)
            except OSError as error:
                if error.errno == errors.PAST_THE_END:
                    raise file_changed(self.name, version, self.look()) from None
                policy.wait_or_raise(error)

    @contextmanager
    def _download(
        self, start: int, stop: int | None, expected: Status
    ) -> Iterator[tuple[Status, Iterator[bytes]]]:
        """One GET request: all that is now known of the version, and bytes from `start` on."""
        # From a file's start it needs no range, which not all servers offer. With no size, the body
        # was encoded on the way, and ranges would count encoded bytes.
        is_ranged = stop is not None or (start and expected.size is not None)
        span = {"Range": f"bytes={start}-{stop - 1 if stop else ''}"} if is_ranged else {}
        response = self.wait_for(self._get(span))
        try:
            headers, first = response.headers, 0
            is_encoded = headers.get("Content-Encoding", "identity") != "identity"
            total = "" if is_encoded else headers.get("Content-Length", "")
            if is_partial := response.status == HTTPStatus.PARTIAL_CONTENT:
                sent = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
                if is_encoded or not sent or int(sent["first"]) > start:
                    raise errors.ranges_ignored(self.name)
                first, total = int(sent["first"]), sent["total"]
            now = _status(int(total) if total.isdigit() else expected.size, headers)
            if now.differs_from(expected):
                raise file_changed(self.name, expected, now)
            if stop is not None and not is_partial and (start or stop != now.size):
                raise errors.ranges_ignored(self.name)
            if is_partial and not is_ranged and now.size is None:  # The rest cannot be asked for.
                raise errors.ended_early(self.name)
            version = Status(now.size, now.modified, {**expected.versions, **now.versions})
            yield version, self._body(response, start - first)
        finally:
            self.files.loop.call_soon_threadsafe(response.release)

    async def _get(self, span: dict[str, str]) -> Any:
        session, options = await self.files.set_session(), dict(self.files.kwargs)
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **span}
        options["timeout"] = _for_each_wait(options.get("timeout"), session.timeout)
        response = await session.get(self.files.encode_url(self.path), **options)
        response.raise_for_status()
        return response

    def _body(self, response: Any, to_skip: int) -> Iterator[bytes]:
        while chunk := self.wait_for(response.content.read(_CHUNK_BYTES)):
            if to_skip < len(chunk):
                yield chunk[to_skip:]
            to_skip = max(to_skip - len(chunk), 0)

    def contents(self) -> bytes | None:
        given = WebAddress(self._url, self._client)
        is_found_in_folder = given.is_glob or self._parts[1].startswith(f"{given._parts[1]}/")
        if self._parts[2] and not is_found_in_folder:  # A signed address grants one file only.
            return None
        return super().contents()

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
