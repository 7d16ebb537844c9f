"""Request bodies, raw or multipart, spooled to a file with no name, so none can be left behind."""

import re
import shutil
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import IO, Any

from fastapi import HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from neaf.server.api.pace import Pace
from neaf.server.settings import ServerSettings
from neaf.spec.errors import LimitError
from neaf.spec.wire.errors import RequestError, UnavailableError
from neaf.spec.wire.schemas import LENGTH_HEADER

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}

# For OpenAPI, since FastAPI does not see bodies that are read here.
FILE_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BINARY},
            "multipart/form-data": {"schema": _FORM},
        },
    }
}

_BATCH_BYTES = 1 << 20  # written per trip to a thread


class UploadWelcome(Exception):
    """Ends a request that only asked whether its upload would be taken, and met no refusal."""


@asynccontextmanager
async def receive_file(
    request: Request, settings: ServerSettings, check_store: Callable[[], None] = lambda: None
) -> AsyncIterator[IO[bytes]]:
    """The uploaded file, rewound. `check_store` raises if its destination is out of reach."""
    if (announced := request.headers.get(LENGTH_HEADER)) is not None:
        await run_in_threadpool(_check_announced, announced, settings)
        await run_in_threadpool(check_store)
        raise UploadWelcome
    _check_size(int(request.headers.get("content-length", 0)), settings)
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "send the file as it is, with no Content-Encoding")
    pieces = _pieces(request, settings)
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async with _form_file(request, pieces) as file:
            yield file
    else:
        with tempfile.TemporaryFile() as file:
            async for piece in pieces:
                await run_in_threadpool(file.write, piece)
            file.seek(0)
            yield file


@asynccontextmanager
async def _form_file(
    request: Request, pieces: AsyncGenerator[bytes, None]
) -> AsyncIterator[IO[bytes]]:
    try:
        form = await MultiPartParser(request.headers, pieces, max_files=1, max_fields=8).parse()
    except MultiPartException as error:
        raise RequestError(f"the multipart body cannot be read: {error.message}") from error
    try:
        for name in form.keys() - {"file"}:
            raise RequestError(f"the form has a field {name!r}; options go in the query string")
        upload = form.get("file")
        if not isinstance(upload, UploadFile):
            raise RequestError("the form needs a file named 'file', as in curl -F file=@talk.wav")
        yield upload.file
    finally:
        await form.close()


async def _pieces(request: Request, settings: ServerSettings) -> AsyncGenerator[bytes, None]:
    stream, batch, size, pace = request.stream(), bytearray(), 0, Pace(settings)
    while True:
        try:
            piece = await pace.wait(anext(stream, None))
        except TimeoutError:
            cause = f"the upload stalled, or fell below {settings.min_bytes_per_s:g} bytes a second"
            raise HTTPException(408, cause, {"Connection": "close"}) from None
        if piece is None:
            yield bytes(batch)
            return
        pace.credit(len(piece))
        size += len(piece)
        _check_size(size, settings)
        batch += piece
        if len(batch) >= _BATCH_BYTES:
            yield bytes(batch)
            batch.clear()


def _check_announced(length: str, settings: ServerSettings) -> None:
    if not re.fullmatch(r"[0-9]{1,19}", length):
        raise RequestError(f"{LENGTH_HEADER} must be a number of bytes")
    _check_size(int(length), settings)
    if int(length) > shutil.disk_usage(tempfile.gettempdir()).free:
        raise UnavailableError("the server's disk has no room for this upload")


def _check_size(size: int, settings: ServerSettings) -> None:
    if size > settings.max_upload_bytes:
        raise LimitError(f"the upload is over the limit of {settings.max_upload_bytes} bytes")
