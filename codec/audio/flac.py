"""FLAC as a stream, with its length, tags, pictures and layout at the front."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain

import av

from neaf.codec.audio.pcm import pcm_bytes, to_integers
from neaf.codec.audio.recording import Samples, Source
from neaf.codec.audio.tags.vorbis import MASK, comment_block, comments_of, picture_block

MD5 = slice(26, 42)  # its place in the file
_LENGTH = slice(10, 18)  # the part of STREAMINFO whose low 36 bits count the frames
_STREAMINFO, _COMMENTS, _PICTURE, _LAST = 0, 4, 6, 128
# The speakers that FLAC means when it names none, by the number of channels.
_USUAL_MASKS = {1: 0x4, 2: 0x3, 3: 0x7, 4: 0x33, 5: 0x607, 6: 0x60F, 7: 0x70F, 8: 0x63F}


class FlacWriter:
    """`source` describes the blocks. A `speaker_mask` of 0 is unassigned, and None the usual."""

    def __init__(self, source: Source, speaker_mask: int | None) -> None:
        self._source, self._speaker_mask = source, speaker_mask
        self.md5 = hashlib.md5(usedforsecurity=False)  # of the samples so far

    def write(self, blocks: Iterable[Samples]) -> Iterator[bytes]:
        """The file, with zeros for its MD5."""
        source = self._source
        depth = "s16" if source.sample_format == "s16" else "s32"
        layout = {1: "mono", 2: "stereo"}.get(source.channels, f"{source.channels} channels")
        encoder = av.CodecContext.create("flac", "w")
        assert isinstance(encoder, av.AudioCodecContext)
        encoder.sample_rate, encoder.layout, encoder.format = source.rate, layout, depth
        encoder.open()
        yield self._metadata(bytearray(encoder.extradata or b""))
        for block in chain(blocks, [None]):
            frame = None
            if block is not None:
                self.md5.update(pcm_bytes(source.sample_format, block))
                integers = to_integers(source.sample_format, block) << (8 if depth == "s32" else 0)
                frame = av.AudioFrame.from_ndarray(integers.reshape(1, -1), depth, layout)
                frame.rate = source.rate
            yield b"".join(map(bytes, encoder.encode(frame)))

    def _metadata(self, stream_info: bytearray) -> bytes:
        source = self._source
        stream_info[_LENGTH] = (int.from_bytes(stream_info[_LENGTH]) | source.frames).to_bytes(8)
        stream_info[_LENGTH.stop :] = bytes(MD5.stop - MD5.start)
        comments = comments_of(source.tags, source.attachments)
        if self._speaker_mask not in (None, _USUAL_MASKS[source.channels]):
            comments.append((MASK, f"0x{self._speaker_mask:04X}"))
        blocks = [(_STREAMINFO, bytes(stream_info)), (_COMMENTS, comment_block(comments))]
        blocks += ((_PICTURE, picture_block(each)) for each in source.attachments.pictures)
        blocks[-1] = blocks[-1][0] | _LAST, blocks[-1][1]
        return b"fLaC" + b"".join(bytes([kind]) + len(b).to_bytes(3) + b for kind, b in blocks)
