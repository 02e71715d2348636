"""The routes."""

import asyncio
import io
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any
from urllib.parse import quote

import prometheus_client as prometheus
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from starlette.requests import ClientDisconnect

from tpcnet.errors import ImageError, TooLargeError, TPCNetError
from tpcnet.inference.enhancer import Enhancer
from tpcnet.inference.strength import MAX_STRENGTH, check_strength
from tpcnet.media.formats import BY_SUFFIX, FORMATS, Format
from tpcnet.media.photo import check_holds, encode_photo, open_photo
from tpcnet.media.relight import relight
from tpcnet.serve import upload
from tpcnet.serve.guard import Guard
from tpcnet.serve.settings import Settings
from tpcnet.version import __version__

_PAGE = Path(__file__).parent / "page"
_AT_ONCE = 2  # one photo is decoded or encoded while the network has the other
_BINARY = {"type": "string", "format": "binary"}
_FORM = {"file": _BINARY, "strength": {"type": "number"}, "format": {"type": "string"}}
_BODIES = {
    "image/*": {"schema": _BINARY},
    "multipart/form-data": {
        "schema": {"type": "object", "properties": _FORM, "required": ["file"]}
    },
}
_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The enhanced photo",
        "content": {each.media_type: {} for each in FORMATS},
    },
    400: {"description": "A bad setting or form"},
    401: {"description": "The token is missing or wrong"},
    408: {"description": "The upload took too long"},
    413: {"description": "Too many bytes or pixels"},
    422: {"description": "The photo cannot be read, or written in that format"},
    503: {"description": "The queue is full"},
}


class _Service:
    def __init__(self, enhancer: Enhancer, settings: Settings) -> None:
        self.enhancer, self.settings, self.queued = enhancer, settings, 0
        self._turns, self._threads = asyncio.Semaphore(_AT_ONCE), ThreadPoolExecutor(_AT_ONCE)

    async def answer(self, request: Request) -> Response:
        upload.check_length(int(request.headers.get("content-length", 0)), self.settings)
        if self.queued >= self.settings.max_queue:
            raise HTTPException(503, "the queue is full; try again soon", {"Retry-After": "1"})
        self.queued += 1
        try:
            sent = await upload.receive(request, self.settings)
            work = await asyncio.to_thread(self._checked, sent, dict(request.query_params))
            async with self._turns:
                if await request.is_disconnected():
                    raise ClientDisconnect
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except ClientDisconnect as error:
            raise HTTPException(499, "the client left") from error
        except ImageError as error:
            raise HTTPException(
                413 if isinstance(error, TooLargeError) else 422, str(error)
            ) from error
        except TPCNetError as error:
            raise HTTPException(500, str(error)) from error
        except MemoryError as error:
            raise HTTPException(413, "the server has too little memory for this photo") from error
        finally:
            self.queued -= 1

    def _checked(self, sent: upload.Upload, query: dict[str, str]) -> Callable[[], Response]:
        """What can be refused without decoding does not wait in the queue."""
        strength, wanted = _options(query | sent.fields)
        limit = int(1e6 * self.settings.max_megapixels)
        header, own = open_photo(io.BytesIO(sent.content), "the photo", limit)
        kind = wanted or own

        def work() -> Response:
            photo = header.decode()
            check_holds(kind, photo, "the result")
            bright = relight(self.enhancer, photo, strength)()
            stem = PureWindowsPath(sent.file_name).stem[:100] or "photo"
            name = quote(f"{stem}-enhanced{kind.suffixes[0]}", safe="", errors="replace")
            headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
            if photo.notes:
                headers["TPCNet-Note"] = quote("; ".join(photo.notes), safe=" ,;:")
            if photo.misleads_browsers:
                headers["TPCNet-Needs-Preview"] = "true"
            return Response(encode_photo(bright, kind, "the result"), 200, headers, kind.media_type)

        return work


def _options(given: dict[str, str]) -> tuple[float | None, Format | None]:
    try:
        strength = check_strength(float(given["strength"])) if given.get("strength") else None
    except (ValueError, TPCNetError) as error:
        raise HTTPException(400, f"strength must be a number from 0 to {MAX_STRENGTH:g}") from error
    kind = BY_SUFFIX.get(f".{given.get('format', '').lower()}")
    if given.get("format") and kind is None:
        raise HTTPException(400, f"format must be one of {', '.join(f.name for f in FORMATS)}")
    return strength, kind


def create_app(enhancer: Enhancer, settings: Settings) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from other sites.
    app = FastAPI(title="tpcnet", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, settings=settings)
    service, registry = _Service(enhancer, settings), prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    seconds = prometheus.Histogram(
        "tpcnet_request_seconds", "Requests to /enhance", ["status"], registry=registry
    )
    queue = prometheus.Gauge(
        "tpcnet_queue_length", "Photos accepted and not yet done", registry=registry
    )
    queue.set_function(lambda: service.queued)
    about = {
        "version": __version__,
        "model": enhancer.source.path.name,
        "sha256": enhancer.source.digest(),
        "strength": enhancer.strength,
        "formats": [each.name for each in FORMATS],
        "limits": {
            name: value for name, value in asdict(settings).items() if name.startswith("max")
        },
    }

    @app.post(
        "/enhance",
        response_class=Response,
        responses=_ANSWERS,
        openapi_extra={"requestBody": {"required": True, "content": _BODIES}},
    )
    async def enhance(
        request: Request,
        strength: Annotated[str | None, Query(description="From 0 (unchanged) to 3")] = None,
        format: Annotated[str | None, Query(description="Default: the photo's own")] = None,
    ) -> Response:
        """Returns what `tpcnet enhance` would write."""
        started = time.monotonic()
        try:
            response = await service.answer(request)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        seconds.labels(response.status_code).observe(time.monotonic() - started)
        return response

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/model")
    async def model() -> dict[str, Any]:
        return about | asdict(enhancer.choice)

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        text = prometheus.generate_latest(registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    for route, name in (("/", "index.html"), ("/page.css", "page.css"), ("/page.js", "page.js")):
        app.get(route, include_in_schema=False)(_file(_PAGE / name))
    return app


def _file(path: Path) -> Callable[[], FileResponse]:
    return lambda: FileResponse(path)
