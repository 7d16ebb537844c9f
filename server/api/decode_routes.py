"""Bitstreams to audio, sent while it is being rendered."""

import dataclasses
import hashlib
import itertools
import mmap
import os
from collections.abc import AsyncIterator, Iterator
from importlib.metadata import version
from typing import IO, Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from neaf import codec
from neaf.codec.runtime.threads import check_cancelled
from neaf.server.api.decoders import DecodeSlot
from neaf.server.api.downloads import Content, Download
from neaf.server.api.ranges import RequestConditions, length_headers
from neaf.server.api.service import OwnedJob, Owner, Service, ServiceDep
from neaf.server.api.uploads import FILE_BODY, receive_file
from neaf.server.jobs.records import result_of
from neaf.spec.errors import BitstreamError
from neaf.spec.options import DecodeOptions
from neaf.spec.wire.schemas import DecodeQuery, write_gaps

_AUDIO: dict[str, Any] = {
    "description": "The audio file.",
    "content": {"audio/*": {}, "application/octet-stream": {}},
}
_RELEASE = version("neaf")


async def _options(query: Annotated[DecodeQuery, Query()]) -> DecodeOptions:  # type: ignore[valid-type]
    return DecodeOptions.of(**dict(query))


async def _hold_decoder(service: ServiceDep, owner: Owner) -> AsyncIterator[DecodeSlot]:
    """FastAPI leaves this once the response has been sent or broken off."""
    with service.decoders.hold(owner) as slot:
        yield slot


RequestedOptions = Annotated[DecodeOptions, Depends(_options)]
Slot = Annotated[DecodeSlot, Depends(_hold_decoder)]
router = APIRouter(prefix="/v1", tags=["decoding"], dependencies=[Depends(_hold_decoder)])


@router.post("/decode", response_class=Response, responses={200: _AUDIO}, openapi_extra=FILE_BODY)
async def decode(
    request: Request, service: ServiceDep, slot: Slot, options: RequestedOptions
) -> Response:
    """Decode a bitstream at `rate` Hz, from `start` to `end` seconds. With `salvage`, damaged
    chunks become silence and the Neaf-Gaps header lists them."""
    async with receive_file(request, service.settings) as upload:
        bitstream = await run_in_threadpool(_mapped, upload)

    def begin() -> Content:
        export = codec.export(bitstream, options)
        blocks = _started(service, slot, export, None, len(bitstream))
        return _headers(export, None), blocks

    return Download(begin, service.settings)


@router.head("/jobs/{job_id}/audio", include_in_schema=False)
@router.get(
    "/jobs/{job_id}/audio",
    response_class=Response,
    responses={200: _AUDIO, 206: _AUDIO, 304: {"description": "The ETag matches."}},
)
def get_audio(
    request: Request,
    service: ServiceDep,
    record: OwnedJob,
    slot: Slot,
    options: RequestedOptions,
    conditions: RequestConditions,
) -> Response:
    """Decode a job's result; 409 until there is one. WAV and raw PCM answer `Range`."""
    result = result_of(service.jobs.show(record))
    digest = hashlib.sha256(f"{_RELEASE} {result.sha256} {options}".encode()).hexdigest()
    etag = f'"{digest}"'
    if conditions.is_cached(etag):
        return Response(status_code=304, headers={"ETag": etag})

    def begin() -> Content:
        with service.blobs.open(record.request.bitstream(result), check_cancelled) as file:
            export = codec.export(_mapped(file), options)
        about = {"ETag": etag, "Accept-Ranges": "none" if export.size is None else "bytes"}
        if request.method == "HEAD":
            return _headers(export, None) | about, iter(())
        span = None if export.size is None else conditions.span(etag, export.size)
        blocks = _started(service, slot, export, span, result.size)
        return _headers(export, span) | about, blocks

    return Download(begin, service.settings)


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


def _started(
    service: Service,
    slot: DecodeSlot,
    export: codec.Export,
    span: range | None,
    bitstream_bytes: int,
) -> Iterator[bytes]:
    """Blocks until the first audio is ready, so that most faults still get a 4xx."""
    service.decoders.admit(slot, export.cost(span), bitstream_bytes)
    blocks = export.blocks(span)
    ready = list(itertools.islice(blocks, 2))  # the first may be only a header
    return itertools.chain(ready, blocks)


def _headers(export: codec.Export, span: range | None) -> dict[str, str]:
    headers = write_gaps(export.gaps) | {
        "Content-Type": export.media_type,
        "Neaf-Rate": str(export.rate),
        "Neaf-Channels": str(export.channels),
        "Neaf-Frames": str(export.frames),
        "Neaf-Sample-Format": export.sample_format,
    }
    return headers if export.size is None else headers | length_headers(span, export.size)
