"""A scriptable stand-in for model APIs, for driving real coding-agent CLIs offline.

Standard library only; listens on 127.0.0.1 only.  Four dialects are served:

    POST .../messages                      Anthropic Messages
    POST .../responses                     OpenAI Responses (always streamed)
    POST .../chat/completions              OpenAI Chat Completions (always streamed)
    POST .../models/M:[stream]GenerateContent   Gemini

Every model request takes the next reply of the script.  Once the script is used
up, every request gets ``default``.

    script = [ToolCall("Bash", {"command": "echo hi"}), Text("done")]
    with FakeModel(script) as fake:
        ...  # run a CLI whose base URL is fake.url
        assert fake.model_requests[0].body["model"] == "..."
"""

from __future__ import annotations

import contextlib
import json
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from tests.support import fake_dialects as dialects
from tests.support.fake_dialects import INPUT_TOKENS, Answer, Json, Stream, Text, ToolCall

__all__ = ["FakeModel", "Hang", "HttpError", "Request", "Stream", "Text", "ToolCall"]


@dataclass(frozen=True)
class HttpError:
    """An HTTP failure with an error body in the dialect of the request."""

    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Json | None = None


@dataclass(frozen=True)
class Hang:
    """No answer at all until the server is closed."""


Reply = Answer | Stream | HttpError | Hang
EXHAUSTED = Text("script exhausted")


@dataclass(frozen=True)
class Request:
    """One request as received.  ``dialect`` is None unless it is a model call."""

    method: str
    path: str
    headers: dict[str, str]  # names in lower case
    body: Json
    dialect: str | None
    time: float  # time.monotonic()


class FakeModel:
    """The server.  It runs in background threads for the length of a ``with`` block.

    ``intercept`` sees each model request first.  A reply that it returns is sent
    without touching the script, which suits side calls such as title generation.
    """

    def __init__(
        self,
        script: Iterable[Reply] = (),
        *,
        default: Reply = EXHAUSTED,
        intercept: Callable[[Request], Reply | None] = lambda request: None,
        port: int = 0,
    ) -> None:
        self.script = deque(script)
        self.default = default
        self.intercept = intercept
        self.requests: list[Request] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.fake = self

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._server.server_port}"

    @property
    def model_requests(self) -> list[Request]:
        return [request for request in self.requests if request.dialect]

    def __enter__(self) -> FakeModel:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def go_down(self) -> None:
        """Refuse connections, but keep the port, which another test's server could be given."""
        self.__exit__()
        self._server.socket = socket.socket()
        self._server.socket.bind(self._server.server_address)

    def _reply_to(self, request: Request) -> Reply:
        with self._lock:
            return self.intercept(request) or (
                self.script.popleft() if self.script else self.default
            )


class _Server(ThreadingHTTPServer):
    fake: FakeModel


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # clients get killed mid-request
            super().handle()

    def _serve(self) -> None:
        fake = self.server.fake
        request = self._read_request()
        fake.requests.append(request)
        path = urlsplit(request.path).path
        if request.dialect is None:
            if path.endswith(("/count_tokens", ":countTokens")):
                self._send_json(200, {"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
            else:
                self._send_json(404, {"error": {"message": "not served"}})
            return
        reply = fake._reply_to(request)
        model = request.body.get("model") or path.rpartition("/")[2].partition(":")[0]
        if isinstance(reply, Hang):
            fake._closed.wait()
            self.close_connection = True
        elif isinstance(reply, Stream):
            self._send(200, "text/event-stream", str(reply))
        elif isinstance(reply, HttpError):
            self._send_json(
                reply.status,
                reply.body or dialects.error_body(request.dialect, reply.status),
                reply.headers,
            )
        elif request.dialect == "anthropic" and not request.body.get("stream"):
            self._send_json(200, dialects.anthropic_message(reply, model))
        elif path.endswith(":generateContent"):
            self._send_json(200, dialects.gemini_message(reply, model))
        else:
            self._send(
                200, "text/event-stream", "".join(dialects.STREAMS[request.dialect](reply, model))
            )

    do_GET = do_HEAD = do_POST = _serve

    def _read_request(self) -> Request:
        raw = self._read_body()
        path = urlsplit(self.path).path
        dialect = None
        if self.command == "POST":
            dialect = next(
                (
                    name
                    for suffix, name in dialects.DIALECT_BY_SUFFIX.items()
                    if path.endswith(suffix)
                ),
                None,
            )
        try:
            body = json.loads(raw)
        except ValueError:  # empty or compressed
            body = {}
        headers = {name.lower(): value for name, value in self.headers.items()}
        return Request(self.command, self.path, headers, body, dialect, time.monotonic())

    def _read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _send_json(self, status: int, body: Json, headers: Mapping[str, str] | None = None) -> None:
        self._send(status, "application/json", json.dumps(body), headers)

    def _send(
        self, status: int, content_type: str, text: str, headers: Mapping[str, str] | None = None
    ) -> None:
        payload = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(payload)))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(payload)
