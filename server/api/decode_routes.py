"""Bitstreams to audio, sent while it is being rendered."""

import asyncio
import dataclasses
import itertools
import logging
import mmap
import os
from collections.abc import AsyncIterator
from typing import IO, Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.types import Message, Send

from neaf import codec
from neaf.server.api.service import OwnedJob, Service, ServiceDep
from neaf.server.api.uploads import FILE_BODY, receive_file
from neaf.server.jobs.records import result_of
from neaf.spec.errors import BitstreamError, NeafError
from neaf.spec.options import DecodeOptions
from neaf.spec.wire.schemas import DecodeQuery, write_gaps

log = logging.getLogger("neaf.api")

_AUDIO: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The audio file.",
        "content": {"audio/*": {}, "application/octet-stream": {}},
    }
}


async def _options(query: Annotated[DecodeQuery, Query()]) -> DecodeOptions:  # type: ignore[valid-type]
    return DecodeOptions.of(**dict(query))


async def _hold_decoder(service: ServiceDep) -> AsyncIterator[None]:
    """FastAPI leaves this once the response has been sent or broken off."""
    with service.decode_slot():
        yield


RequestedOptions = Annotated[DecodeOptions, Depends(_options)]
router = APIRouter(prefix="/v1", tags=["decoding"], dependencies=[Depends(_hold_decoder)])


@router.post("/decode", response_class=Response, responses=_AUDIO, openapi_extra=FILE_BODY)
async def decode(request: Request, service: ServiceDep, options: RequestedOptions) -> Response:
    """Decode a bitstream at `rate` Hz, from `start` to `end` seconds. With `salvage`, damaged
    chunks become silence and the Neaf-Gaps header lists them."""
    async with receive_file(request, service.settings) as upload:
        return await run_in_threadpool(_AudioResponse, service, upload, options)


@router.get("/jobs/{job_id}/audio", response_class=Response, responses=_AUDIO)
def get_audio(service: ServiceDep, record: OwnedJob, options: RequestedOptions) -> Response:
    """Decode a job's result; 409 until there is one."""
    result = result_of(service.jobs.show(record))
    with service.blobs.open(record.request.bitstream(result)) as file:
        return _AudioResponse(service, file, options)


@router.post("/inspect", openapi_extra=FILE_BODY)
async def inspect(request: Request, service: ServiceDep) -> dict[str, Any]:
    """What `neaf info --json` shows of a bitstream."""
    async with receive_file(request, service.settings) as upload:
        return dataclasses.asdict(await run_in_threadpool(lambda: codec.inspect(_mapped(upload))))


def _mapped(file: IO[bytes]) -> Any:
    """So that a seek in a long file reads only the chunks it needs. Outlives `file`."""
    descriptor = file.fileno()
    file.flush()
    if not os.fstat(descriptor).st_size:
        raise BitstreamError("the upload is empty; send a bitstream as the body")
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)


class _AudioResponse(StreamingResponse):
    """Making one blocks until the first audio is ready, so that most faults still get a 4xx."""

    def __init__(self, service: Service, file: IO[bytes], options: DecodeOptions) -> None:
        export = codec.export(_mapped(file), options)
        blocks = export.blocks()
        ready = list(itertools.islice(blocks, 2))  # the first may be only a header
        headers = write_gaps(export.gaps) | {
            "Neaf-Rate": str(export.rate),
            "Neaf-Channels": str(export.channels),
            "Neaf-Frames": str(export.frames),
            "Neaf-Sample-Format": export.sample_format,
        }
        if export.size is not None:
            headers["Content-Length"] = str(export.size)
        self._blocks = (block for block in itertools.chain(ready, blocks))
        super().__init__(self._blocks, 200, headers, export.media_type)
        self._stall_s = service.settings.stall_s

    async def stream_response(self, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(self._stall_s):  # or a silent client holds a decoder
                await send(message)

        try:
            await super().stream_response(send_in_time)
        except (NeafError, TimeoutError) as error:
            # The status has gone out. Leaving the body unfinished breaks the connection, which
            # no client mistakes for a whole file.
            log.warning("a download was broken off: %r", error)
        finally:
            # Frees the decoder's buffers and the spooled upload now, not at the next collection.
            self._blocks.close()
