"""Servers on the loopback interface that note each request, and can be slow or fail."""

import email.utils
import hashlib
import http.server
import logging
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote, unquote


@dataclass
class Request:
    method: str
    path: str
    query: str
    is_copy: bool = False
    sent: int = 0


class Moto:
    """S3. `refuse` takes a `Request`, and gives a status to answer with instead, or None.

    The answer's error code is `code`. `lose_answer` does the same as `refuse`, for a request that
    has taken effect.
    """

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self._application = DomainDispatcherApplication(create_backend_app)
        self._lock = threading.Lock()
        self.reset()

    def reset(self):
        self.requests, self.delay, self.refuse = [], 0, lambda request: None
        self.lose_answer = lambda request: None
        self.code = "AccessDenied"
        self._waiting = self.most_at_once = 0

    def __call__(self, environment, start_response):
        request = Request(
            *(environment[key] for key in ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING")),
            is_copy="HTTP_X_AMZ_COPY_SOURCE" in environment,
        )
        with self._lock:
            self.requests.append(request)
            self._waiting += 1
            self.most_at_once = max(self.most_at_once, self._waiting)
        time.sleep(self.delay)
        with self._lock:
            self._waiting -= 1
        if status := self.refuse(request):
            environment["wsgi.input"].read(int(environment.get("CONTENT_LENGTH") or 0))
        elif status := self.lose_answer(request):
            b"".join(self._application(environment, lambda *answer: None))
        if status:
            start_response(f"{status} Refused", [])
            body = f"<Error><Code>{self.code}</Code><Message>Refused</Message></Error>".encode()
            return [] if request.method == "HEAD" else [body]
        body = b"".join(self._application(environment, start_response))
        request.sent = len(body)
        return [body]

    def new_bucket(self):
        url = f"s3://bucket-{uuid.uuid4().hex}"
        self.files.mkdir(url)
        return url

    @contextmanager
    def serving(self):
        import fsspec
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self, threaded=True)
        endpoint = f"http://127.0.0.1:{server.server_port}"
        self.options = {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint}
        self.files = fsspec.filesystem("s3", **self.options)
        with _running(server):
            yield self


class Site(http.server.ThreadingHTTPServer):
    """A web server over a dictionary of files, with pages of links for folders."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.absent_status = 404
        self.status = None
        self.refuse = lambda method, path: None  # Or a status and its headers.
        self.offers_ranges = True
        self.longest_range = None
        self.cuts = []  # After how many bytes each next download breaks off.
        self.pause = 0  # Seconds in the middle of each download.
        self.on_cut = lambda: None

    def tag_of(self, data):
        """The headers that tell a file's version."""
        modified = email.utils.formatdate(0, usegmt=True)
        return {"ETag": f'"{hashlib.sha1(data).hexdigest()}"', "Last-Modified": modified}

    def handle_error(self, request, address):
        pass  # Clients hang up once they have enough.

    @contextmanager
    def serving(self):
        with _running(self):
            yield self


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        site, path = self.server, unquote(self.path.partition("?")[0])
        site.requests.append((self.command, path, self.headers.get("Range")))
        folder = path.rstrip("/") + "/"
        below = [name.removeprefix(folder) for name in site.files if name.startswith(folder)]
        if site.status:
            self._answer(site.status)
        elif refusal := site.refuse(self.command, path):
            self._answer(refusal[0], headers=refusal[1])
        elif path in site.files:
            self._send_file(site.files[path])
        elif not below:
            self._answer(site.absent_status)
        elif path != folder:
            self._answer(301, headers={"Location": quote(folder)})
        else:
            links = {"../", "?C=N;O=D", *(quote("".join(n.partition("/")[:2])) for n in below)}
            page = "".join(f'<a href="{link}">link</a>\n' for link in links)
            self._answer(200, page.encode(), {"Content-Type": "text/html"})

    def _send_file(self, data):
        headers = {**self.server.tag_of(data), "Content-Type": "application/octet-stream"}
        asked = self.headers.get("Range") if self.server.offers_ranges else None
        if not asked:
            return self._answer(200, data, headers)
        first, last = asked.removeprefix("bytes=").split("-")
        part = data[int(first) : int(last) + 1 if last else None][: self.server.longest_range]
        if not part:
            return self._answer(416)
        headers["Content-Range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}"
        self._answer(206, part, headers)

    def _answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        site = self.server
        if self.command == "HEAD" or not body:
            return
        if site.cuts:
            self.wfile.write(body[: site.cuts.pop(0)])
            time.sleep(0.05)  # Or the client may see the break before the bytes, and drop them.
            site.on_cut()
            return
        for start in range(0, len(body), piece := len(body) // 8 + 1):
            self.wfile.write(body[start : start + piece])
            time.sleep(site.pause / 8)


@contextmanager
def _running(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
