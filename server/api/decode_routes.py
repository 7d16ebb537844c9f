"""Bitstreams to audio, sent while it is being rendered."""

import dataclasses
import itertools
import mmap
import os
from collections.abc import AsyncIterator
from functools import partial
from typing import IO, Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from neaf import codec
from neaf.codec.runtime.threads import check_cancelled
from neaf.server.api.downloads import Content, Download
from neaf.server.api.service import OwnedJob, ServiceDep
from neaf.server.api.uploads import FILE_BODY, receive_file
from neaf.server.jobs.records import result_of
from neaf.spec.errors import BitstreamError
from neaf.spec.options import DecodeOptions
from neaf.spec.wire.schemas import DecodeQuery, write_gaps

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
        bitstream = await run_in_threadpool(_mapped, upload)
    return Download(partial(_audio, bitstream, options), service.settings.stall_s)


@router.get("/jobs/{job_id}/audio", response_class=Response, responses=_AUDIO)
def get_audio(service: ServiceDep, record: OwnedJob, options: RequestedOptions) -> Response:
    """Decode a job's result; 409 until there is one."""
    result = result_of(service.jobs.show(record))

    def begin() -> Content:
        with service.blobs.open(record.request.bitstream(result), check_cancelled) as file:
            return _audio(_mapped(file), options)

    return Download(begin, service.settings.stall_s)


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


def _audio(bitstream: Any, options: DecodeOptions) -> Content:
    """Blocks until the first audio is ready, so that most faults still get a 4xx."""
    export = codec.export(bitstream, options)
    blocks = export.blocks()
    ready = list(itertools.islice(blocks, 2))  # the first may be only a header
    headers = write_gaps(export.gaps) | {
        "Content-Type": export.media_type,
        "Neaf-Rate": str(export.rate),
        "Neaf-Channels": str(export.channels),
        "Neaf-Frames": str(export.frames),
        "Neaf-Sample-Format": export.sample_format,
    }
    if export.size is not None:
        headers["Content-Length"] = str(export.size)
    return headers, itertools.chain(ready, blocks)
