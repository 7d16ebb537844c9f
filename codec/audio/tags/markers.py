"""The markers and loops of WAV and AIFF, which no tag library reads."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import get_args

from neaf.codec.audio.tags.tag_set import TagSet, as_text
from neaf.spec.source import Attachments, Loop, Marker
from neaf.spec.wav import riff_chunk

_LOOPS: tuple[Loop, ...] = get_args(Loop)  # in the order of WAV's loop types
_CUE = "II4sIII"  # id, position in a playlist, chunk, chunk start, block start, frame
_SAMPLER = "9I"  # maker, product, period, note, its fraction, two of SMPTE, loops, extra bytes
_LOOP = "6I"  # cue id, type, first frame, last frame, fraction, plays
_MIDDLE_C = 60


def read_wav_markers(chunks: Mapping[bytes, bytes], order: str) -> TagSet:
    """`order` is struct's sign for the byte order. A LIST chunk goes by the name of its kind."""
    found = TagSet()
    rows = _rows(order + _CUE, chunks.get(b"cue ", b"")[4:])
    cues = {row[0]: Marker(row[5] or row[1]) for row in rows}
    notes = chunks.get(b"adtl", b"")
    position = 0
    while position + 12 <= len(notes):
        name, size, cue = struct.unpack_from(order + "4sII", notes, position)
        body = notes[position + 12 : position + 8 + size]
        position += 8 + size + size % 2
        text = as_text(body.partition(b"\0")[0])
        if cue in cues and name == b"labl":
            cues[cue] = replace(cues[cue], label=text)
        elif cue in cues and name == b"note":
            cues[cue] = replace(cues[cue], note=text)
        elif (
            cue in cues and name == b"ltxt" and (frames := struct.unpack_from(order + "I", body)[0])
        ):
            cues[cue] = replace(cues[cue], end=cues[cue].start + frames - 1)
    loops = []
    if sampler := chunks.get(b"smpl"):
        *_, note, fraction, _, _, count, _ = struct.unpack_from(order + _SAMPLER, sampler)
        found.root_note = note + fraction / 2**32 if note < 128 else None
        for _, kind, first, last, _, plays in [*_rows(order + _LOOP, sampler[36:])][:count]:
            loop = _LOOPS[kind] if kind < len(_LOOPS) else "forward"
            loops.append(Marker(first, last, loop=loop, plays=plays))
    found.markers = [*cues.values(), *loops]
    return found


def read_aiff_markers(chunks: Mapping[bytes, bytes]) -> TagSet:
    found, points = TagSet(), {}
    marks, position = chunks.get(b"MARK", b""), 2
    while position + 7 <= len(marks):
        number, frame, size = struct.unpack_from(">HIB", marks, position)
        points[number] = Marker(frame, label=as_text(marks[position + 7 : position + 7 + size]))
        position += 8 + size - size % 2
    found.markers = [*points.values()]
    if instrument := chunks.get(b"INST"):
        note, cents = struct.unpack_from(">Bb", instrument)
        # AIFF says how to correct the pitch, and WAV how far off it is.
        found.root_note = note - cents / 100 if 0 <= note - cents / 100 < 128 else None
        for mode, start, stop in _rows(">3H", instrument[8:20]):
            if mode in (1, 2) and start in points and stop in points:
                last = points[stop].start - 1
                found.markers.append(Marker(points[start].start, last, loop=_LOOPS[mode - 1]))
    return found


def write_wav_markers(attachments: Attachments, rate: int) -> bytes:
    """Chunks for a WAV. Every position must fit 32 bits."""
    cues, notes, loops = [], [], []
    for number, marker in enumerate(attachments.markers, 1):
        cue = struct.pack("<I", number)
        if marker.loop:
            kind = _LOOPS.index(marker.loop)
            row = number, kind, marker.start, marker.end, 0, marker.plays
            loops.append(struct.pack("<" + _LOOP, *row))
            if not marker.label and not marker.note:
                continue
        elif marker.end is not None:
            length = struct.pack("<I4s8x", marker.end + 1 - marker.start, b"rgn ")
            notes.append(riff_chunk("ltxt", cue + length))
        cues.append(struct.pack("<" + _CUE, number, marker.start, b"data", 0, 0, marker.start))
        for name, text in ("labl", marker.label), ("note", marker.note):
            if text:
                notes.append(riff_chunk(name, cue + text.encode() + b"\0"))
    chunks = b""
    if cues:
        chunks += riff_chunk("cue ", b"".join([struct.pack("<I", len(cues)), *cues]))
    if notes:
        chunks += riff_chunk("LIST", b"".join([b"adtl", *notes]))
    if loops or attachments.root_note is not None:
        pitch = _MIDDLE_C if attachments.root_note is None else attachments.root_note
        note, fraction = divmod(round(pitch * 2**32), 2**32)
        head = struct.pack(
            "<" + _SAMPLER, 0, 0, round(1e9 / rate), note, fraction, 0, 0, len(loops), 0
        )
        chunks += riff_chunk("smpl", b"".join([head, *loops]))
    return chunks


def _rows(layout: str, table: bytes) -> Iterator[tuple[int, ...]]:
    return struct.iter_unpack(layout, table[: len(table) - len(table) % struct.calcsize(layout)])
