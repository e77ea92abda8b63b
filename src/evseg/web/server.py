"""One small server for evseg's pages. Only the page whose address it gave out can read or write.

It listens on 127.0.0.1, and every path begins with a random token, which keeps other users and sites out.
The Host header must name this machine, against DNS rebinding, and an Origin must be the page's own.
"""

import json
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from evseg.core.errors import InputError

_PAGES = Path(__file__).with_name("pages")
_PAGE_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # An SSH tunnel may change the port.
_MAX_BODY_BYTES = 16 << 20
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Request(NamedTuple):
    query: dict[str, str]
    body: Any
    """The JSON of a POST."""


@dataclass(frozen=True)
class Response:
    content: bytes
    content_type: str
    status: HTTPStatus = HTTPStatus.OK

    @classmethod
    def json(cls, value: Any, status: HTTPStatus = HTTPStatus.OK) -> "Response":
        return cls(json.dumps(value).encode(), "application/json", status)


Route = Callable[[Request], Response]
"""Runs in a thread of its own. An `InputError` reaches the page as status 400 and {"error": message}."""


@contextmanager
def serve(page: str, routes: Mapping[str, Route], port: int = 0) -> Iterator[str]:
    """Serves pages/`page`.html, its script and style, and `routes` such as "GET state". Yields its URL."""
    files = {file.name: file for file in _PAGES.glob(f"{page}.*")} | {"": _PAGES / f"{page}.html"}
    routes = {**{f"GET {name}": _file_route(file) for name, file in files.items()}, **routes}
    try:
        server = _Server(port, routes)
    except OSError as error:
        raise InputError(f"Port {port} cannot be used ({error.strerror}). Choose another --port.") from error
    with server:
        Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/{server.token}/"
        finally:
            server.shutdown()


def _file_route(file: Path) -> Route:
    return lambda _: Response(file.read_bytes(), f"{_PAGE_TYPES[file.suffix]}; charset=utf-8")


class _Server(ThreadingHTTPServer):
    def __init__(self, port: int, routes: Mapping[str, Route]) -> None:
        self.routes, self.token = routes, secrets.token_urlsafe(24)
        super().__init__(("127.0.0.1", port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        response = self._answer()
        self.send_response(response.status)
        about_content = {"Content-Type": response.content_type, "Content-Length": str(len(response.content))}
        for name, value in (_HEADERS | about_content).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.content)

    do_POST = do_GET

    def handle(self) -> None:
        with suppress(ConnectionError):  # The tab was closed.
            super().handle()

    def log_message(self, *_: Any) -> None:
        """The log would show the token."""

    def _answer(self) -> Response:
        path, _, query = self.path.partition("?")
        token, slash, name = path[1:].partition("/")
        if not (secrets.compare_digest(token.encode(), self.server.token.encode()) and self._is_own_page()):
            return Response.json({"error": "Open the address that evseg printed."}, HTTPStatus.FORBIDDEN)
        if not slash or (route := self.server.routes.get(f"{self.command} {name}")) is None:
            return Response.json(
                {"error": "No such page. Its address ends in a slash."}, HTTPStatus.NOT_FOUND
            )
        try:
            return route(Request(dict(parse_qsl(query)), self._body() if self.command == "POST" else None))
        except InputError as error:
            return Response.json({"error": str(error)}, HTTPStatus.BAD_REQUEST)

    def _is_own_page(self) -> bool:
        """A browser sends Origin with every POST, and with a GET only if another site's script makes it."""
        host, origin = self.headers.get("Host", ""), self.headers.get("Origin")
        own_origin = origin == f"http://{host}" or (origin is None and self.command == "GET")
        return own_origin and _LOCAL_HOST.fullmatch(host) is not None

    def _body(self) -> Any:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > _MAX_BODY_BYTES:
            raise InputError(
                f"A request must state its length, which is at most {_MAX_BODY_BYTES >> 20} MiB."
            )
        try:
            return json.loads(self.rfile.read(int(length)))
        except (ValueError, RecursionError) as error:
            raise InputError("A request's body must be JSON.") from error
