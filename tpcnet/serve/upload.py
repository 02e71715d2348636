"""Taking a photo from a request, as its body or a form's file. It stays in memory."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from tpcnet.serve.settings import Settings


@dataclass(frozen=True)
class Upload:
    content: bytes
    file_name: str = ""
    fields: dict[str, str] = field(default_factory=dict)


def check_length(length: int, settings: Settings) -> None:
    if length > settings.max_bytes:
        raise HTTPException(413, f"the upload is over the limit of {settings.max_megabytes:g} MB")


async def receive(request: Request, settings: Settings) -> Upload:
    async def chunks() -> AsyncGenerator[bytes, None]:
        length = 0
        async for chunk in request.stream():
            check_length(length := length + len(chunk), settings)
            yield chunk

    try:
        async with asyncio.timeout(settings.upload_seconds):  # or idle clients would fill the queue
            if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                return await _from_form(
                    MultiPartParser(request.headers, chunks(), max_files=1), settings
                )
            return Upload(b"".join([chunk async for chunk in chunks()]))
    except TimeoutError as error:
        raise HTTPException(408, f"the upload took over {settings.upload_seconds:g} s") from error
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"the form cannot be read: {error}") from error


async def _from_form(parser: MultiPartParser, settings: Settings) -> Upload:
    parser.spool_max_size = settings.max_bytes  # or a large file would go to disk
    form = await parser.parse()
    files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
    if not files:
        raise HTTPException(400, "the form holds no file; send the photo as `file`")
    fields = {name: value for name, value in form.items() if isinstance(value, str)}
    content = await files[0].read()
    await form.close()
    return Upload(content, files[0].filename or "", fields)
