"""Coding how a chunk is laid out: its block boundaries, stereo angles, bandwidths and hints."""

import numpy as np

from neaf.codec.bitstream.range_coder import Contexts, Stream, code_adaptive, code_integer
from neaf.codec.local_kan.format.context import ECHO, LAG, MAX_LAG
from neaf.codec.local_kan.format.grid import LENGTHS, OVERLAPS, Ints
from neaf.codec.local_kan.format.stereo import ANGLES
from neaf.codec.runtime.elementary import eighths
from neaf.codec.runtime.kernel import kernel

CONTEXTS = 3  # the most that any of these needs
# By a length in units or an overlap in half units: the last entry of its table that is no larger.
_LENGTH_RUNGS = np.searchsorted(LENGTHS, np.arange(LENGTHS[-1] + 1), side="right") - 1
_OVERLAP_RUNGS = np.searchsorted(OVERLAPS, np.arange(OVERLAPS[-1] + 1), side="right") - 1


@kernel
def code_partition(
    stream: Stream, contexts: Contexts, bounds: Ints, overlap: Ints, at_ends: int
) -> int:
    """Boundaries in units, overlaps in half units. Returns their number, or -1 if impossible."""
    span, count, octave = len(bounds) - 1, 1, 4
    while bounds[count - 1] < span:
        wanted = max(bounds[count] - bounds[count - 1], 1)
        # Powers of two come cheap, because a quick fit uses nothing else.
        octave += code_integer(stream, contexts[0], (eighths(wanted) >> 3) - octave)
        if not 0 <= octave <= 8:
            return -1
        rung = _LENGTH_RUNGS[1 << octave]
        rung += abs(code_integer(stream, contexts[1], _LENGTH_RUNGS[wanted] - rung))
        if rung >= len(LENGTHS) or bounds[count - 1] + LENGTHS[rung] > span:
            return -1
        bounds[count] = bounds[count - 1] + LENGTHS[rung]
        count += 1
    for boundary in range(count):
        # As a count of rungs below the widest that the blocks on both sides leave room for.
        room = OVERLAPS[-1] if 0 < boundary < count - 1 else at_ends
        if boundary:
            room = min(room, 2 * (bounds[boundary] - bounds[boundary - 1]) - overlap[boundary - 1])
        if boundary + 1 < count:
            room = min(room, 2 * (bounds[boundary + 1] - bounds[boundary]))
        rung = _OVERLAP_RUNGS[room]
        rung -= abs(code_integer(stream, contexts[2], rung - _OVERLAP_RUNGS[overlap[boundary]]))
        if rung < 0:
            return -1
        overlap[boundary] = OVERLAPS[rung]
    return count


@kernel
def code_angles(stream: Stream, contexts: Contexts, angles: Ints) -> None:
    blocks, pairs, bands = angles.shape
    flags, half = contexts[0], ANGLES // 2
    for block in range(blocks):
        for pair in range(pairs):
            own, before = angles[block, pair], angles[max(block - 1, 0), pair]
            differs = 0
            for band in range(bands):
                differs |= int(own[band] != before[band])
            differs = code_adaptive(stream, flags, 0, differs) if block else 0
            changed = int(block == 0)
            for band in range(bands):
                if differs:
                    changed = code_adaptive(
                        stream, flags, 1 + changed, int(own[band] != before[band])
                    )
                if changed:
                    lower = own[band - 1] if band else ANGLES // 4
                    turn = code_integer(
                        stream, contexts[1], (own[band] - lower + half) % ANGLES - half
                    )
                    own[band] = (lower + turn) % ANGLES
                else:
                    own[band] = before[band]


@kernel
def code_bandwidths(stream: Stream, contexts: Contexts, bands: int, bandwidths: Ints) -> None:
    for block in range(len(bandwidths)):
        for channel in range(bandwidths.shape[1]):
            before = bandwidths[block - 1, channel] if block else bands
            change = code_integer(
                stream, contexts[channel & 1], bandwidths[block, channel] - before
            )
            bandwidths[block, channel] = min(max(before + change, 0), bands)


@kernel
def code_hints(stream: Stream, contexts: Contexts, hints: Ints) -> None:
    for block in range(len(hints)):
        for channel in range(hints.shape[1]):
            own = hints[block, channel]
            own[ECHO] = abs(code_integer(stream, contexts[ECHO], own[ECHO]))
            own[LAG] = min(abs(code_integer(stream, contexts[LAG], own[LAG])), MAX_LAG)
