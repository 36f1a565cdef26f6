"""Requests, routes and the loopback server."""

import contextlib
import io
import json
import re
import traceback
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import IO, Any

BLOCK = 1 << 20


class HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Request:
    method: str
    path: str  # still percent-encoded
    query: dict[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)  # names in lower case
    stream: IO[bytes] = field(default_factory=io.BytesIO)
    unread: int = 0
    base: str = ""  # the URL that `path` was added to
    token: str = ""
    principal: str = ""
    region: str | None = None  # that of the host that makes the call

    @classmethod
    def to(cls, method: str, target: str, body: Any = None, **rest: Any) -> "Request":
        """A call from within the process."""
        url, content = urllib.parse.urlsplit(target), b"" if body is None else json.dumps(body).encode()
        query = dict(urllib.parse.parse_qsl(url.query))
        return cls(method, url.path, query, stream=io.BytesIO(content), unread=len(content), **rest)

    def blocks(self) -> Iterator[bytes]:
        while self.unread:
            block = self.stream.read(min(BLOCK, self.unread))
            if not block:
                raise ConnectionError("the client went away")
            self.unread -= len(block)
            yield block

    def json(self) -> Any:
        return json.loads(b"".join(self.blocks()) or b"{}")


@dataclass
class Response:
    body: Iterable[bytes] = ()
    length: int = 0
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, value: Any, status: int = 200) -> "Response":
        if isinstance(value, Response):
            return value
        content = (value if isinstance(value, str) else json.dumps(value)).encode()
        kind = "text/plain" if isinstance(value, str) else "application/json"
        return cls([content], len(content), status, {"Content-Type": kind, "Metadata-Flavor": "Google"})


Route = tuple[str, str, Callable[..., Any]]


class Router:
    """A route's pattern is a regular expression in which `{}` stands for one part of the path."""

    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes = [(method, re.compile(path.replace("{}", "([^/]+)")), call) for method, path, call in routes]

    def __call__(self, request: Request) -> Any:
        for method, pattern, call in self._routes:
            if method == request.method and (match := pattern.fullmatch(request.path)):
                return call(request, *map(urllib.parse.unquote, match.groups()))
        raise HttpError(501, f"the rehearsal does not model {request.method} {request.path}")


def page(request: Request, key: str, items: list[Any], most: int) -> dict[str, Any]:
    start = int(request.query.get("pageToken", 0))
    more = {"nextPageToken": str(start + most)} if start + most < len(items) else {}
    return {key: items[start : start + most], **more} if items else {}


class Server(ThreadingHTTPServer):
    """Every request needs a token: as a bearer or, for clients that send none, in a `/t/TOKEN` path prefix."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.answer: Callable[[Request], Any] = Router([])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60
    server: Server

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a client may drop an idle connection
            super().handle()

    def _serve(self) -> None:
        request = self._parse()
        try:
            try:
                response = Response.of(self.server.answer(request))
            except HttpError as error:
                response = Response.of({"error": {"code": error.status, "message": str(error)}}, error.status)
            except (ConnectionError, TimeoutError):
                raise
            except Exception as error:
                traceback.print_exc()
                response = Response.of({"error": {"code": 500, "message": f"the rehearsal failed: {error!r}"}}, 500)
            for _ in request.blocks():
                pass
            self.send_response(response.status)
            for name, value in {**response.headers, "Content-Length": str(response.length)}.items():
                self.send_header(name, value)
            self.end_headers()
            for block in response.body:
                self.wfile.write(block)
        except (ConnectionError, TimeoutError):
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _parse(self) -> Request:
        url, headers = urllib.parse.urlsplit(self.path), {name.lower(): value for name, value in self.headers.items()}
        path, base, token = url.path, self.server.endpoint, headers.get("authorization", "").removeprefix("Bearer ")
        if match := re.match(r"/t/([^/]+)", path):
            path, base, token = path[match.end() :] or "/", base + match[0], match[1]
        query = dict(urllib.parse.parse_qsl(url.query))
        length = int(headers.get("content-length", 0))
        return Request(self.command, path, query, headers, self.rfile, length, base, token)  # type: ignore[arg-type]

    def log_message(self, format: str, *args: Any) -> None:
        pass
