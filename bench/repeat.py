"""Long bitstreams without a long fit. Chunks are independent, so a copy costs what any would."""

from dataclasses import replace

from neaf.codec.bitstream.container import Container, Fitted, pack


def repeated(data: bytes, seconds: float) -> bytes:
    """The second of three or more chunks, over and over between the first and the last."""
    container = Container(data)
    header = container.header
    added = max(round((seconds - header.source.duration_s) * header.source.rate), 0)
    copies = -(-added // header.chunk_frames)
    first, *others = (container.payload(index) for index in range(header.chunk_count))
    fitted = Fitted(container.weights, header.chunk_frames, [first, *others[:1] * copies, *others])
    source = replace(header.source, frames=header.source.frames + copies * header.chunk_frames)
    return pack(header.model, source, fitted, header.version)
