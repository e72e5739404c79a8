"""Who may talk to the server: the holder of its token, on loopback, from none but its own pages.

The token travels in the URL or a header, never in a cookie: a browser sends a host's cookies to
all of its ports, and so to any server that an agent starts.
"""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port will do, because a tunnel such as `ssh -L` may give the server another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


def error_response(status: int, name: str, message: str) -> JSONResponse:
    message = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"error": {"name": name, "message": message}}, status)


class Guard:
    """ASGI middleware that refuses all other requests, and sets each response's security policy."""

    def __init__(self, app: ASGIApp, token: str, script_hashes: list[object]) -> None:
        self._app = app
        self._token = token.encode()
        scripts = " ".join(f"'sha256-{digest}'" for digest in script_hashes)
        self._headers = {
            "Content-Security-Policy": (
                f"default-src 'none'; script-src {scripts}; style-src 'unsafe-inline'; "
                "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
                "frame-ancestors 'none'"
            ),
            "Cache-Control": "no-store",
            # Hypercorn hangs up unannounced if an answer, such as a refusal, comes before the
            # request's body. A client that kept the connection would lose its next request.
            "Connection": "close",
            "Cross-Origin-Opener-Policy": "same-origin",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(HTTPConnection(scope))
        await (refusal or self._app)(scope, receive, send_with_policy)

    def _refusal(self, request: HTTPConnection) -> JSONResponse | None:
        # A site whose name resolves to 127.0.0.1 counts as its own origin, so check the name too.
        if not _LOOPBACK.fullmatch(host := request.headers.get("host", "")):
            return error_response(403, "ForeignHost", "address the server as 127.0.0.1")
        if request.headers.get("origin") not in (None, f"http://{host}"):
            return error_response(403, "ForeignOrigin", "only the server's own pages may call it")
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = bearer if scheme.lower() == "bearer" else request.query_params.get("token", "")
        if not secrets.compare_digest(given.encode(), self._token):
            advice = "use the URL that `playcall serve` printed; each start has a new token"
            refusal = error_response(401, "BadToken", advice)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        return None
