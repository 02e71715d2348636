"""Who gets in. It looks at headers alone, so a refusal is quick."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tpcnet.serve.settings import Settings, is_loopback

_PUBLIC = ("/", "/page.css", "/page.js", "/health")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src blob: data:; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = scope["type"] == "http" and self._refusal(Headers(scope=scope), scope["path"])
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers, path: str) -> JSONResponse | None:
        settings, host = self._settings, headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        # Another site can point its own name at 127.0.0.1, and would then count as our origin.
        if is_loopback(settings.host) and not (is_loopback(name) or name in settings.allowed_hosts):
            return _refuse(403, "this Host is not served; use localhost, or see --allow-host")
        origin = headers.get("origin", f"http://{host}").lower()
        embedded = path != "/" and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if embedded or origin.partition("://")[2] != host:
            return _refuse(403, "other sites' pages may not use this server")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        matches = secrets.compare_digest(token.encode("latin-1"), (settings.token or "").encode())
        if settings.token and path not in _PUBLIC and not (scheme.lower() == "bearer" and matches):
            refusal = _refuse(
                401, "the token is missing or wrong; send Authorization: Bearer TOKEN"
            )
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        return None


def _refuse(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, status)
