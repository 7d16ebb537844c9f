"""Coding how a chunk is laid out: its knots, stereo angles, top bands and hints."""

import numpy as np

from neaf.codec.bitstream.range_coder import Odds, Stream, code_adaptive, code_integer
from neaf.codec.local_kan.format.context import ECHO, LAG, MAX_LAG
from neaf.codec.local_kan.format.grid import LENGTHS, REACHES, Ints
from neaf.codec.local_kan.format.logarithms import eighths
from neaf.codec.local_kan.format.stereo import ANGLES
from neaf.codec.runtime.kernel import kernel

CONTEXTS = 3  # the most that any of these needs
# By a length in units or a reach in half units: the last entry of its table that is no larger.
_LENGTH_RUNGS = np.searchsorted(LENGTHS, np.arange(LENGTHS[-1] + 1), side="right") - 1
_REACH_RUNGS = np.searchsorted(REACHES, np.arange(REACHES[-1] + 1), side="right") - 1


@kernel
def code_knots(stream: Stream, odds: Odds, at: Ints, reach: Ints) -> int:
    """Knots in units and reaches in half units. Returns their number, or -1 if they cannot be."""
    span, count, octave = len(at) - 1, 1, 4
    while at[count - 1] < span:
        wanted = max(at[count] - at[count - 1], 1)
        # Powers of two come cheap, because a quick fit uses nothing else.
        octave += code_integer(stream, odds[0], (eighths(wanted) >> 3) - octave)
        if not 0 <= octave <= 8:
            return -1
        rung = _LENGTH_RUNGS[1 << octave]
        rung += abs(code_integer(stream, odds[1], _LENGTH_RUNGS[wanted] - rung))
        if rung >= len(LENGTHS) or at[count - 1] + LENGTHS[rung] > span:
            return -1
        at[count] = at[count - 1] + LENGTHS[rung]
        count += 1
    for knot in range(count):
        # As a count of rungs below the widest that the blocks on both sides leave room for.
        room = REACHES[-1]
        if knot:
            room = min(room, 2 * (at[knot] - at[knot - 1]) - reach[knot - 1])
        if knot + 1 < count:
            room = min(room, 2 * (at[knot + 1] - at[knot]))
        rung = _REACH_RUNGS[room]
        rung -= abs(code_integer(stream, odds[2], rung - _REACH_RUNGS[reach[knot]]))
        if rung < 0:
            return -1
        reach[knot] = REACHES[rung]
    return count


@kernel
def code_angles(stream: Stream, odds: Odds, angles: Ints) -> None:
    blocks, pairs, bands = angles.shape
    flags, half = odds[0], ANGLES // 2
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
                    turn = code_integer(stream, odds[1], (own[band] - lower + half) % ANGLES - half)
                    own[band] = (lower + turn) % ANGLES
                else:
                    own[band] = before[band]


@kernel
def code_tops(stream: Stream, odds: Odds, bands: int, tops: Ints) -> None:
    for block in range(len(tops)):
        for channel in range(tops.shape[1]):
            before = tops[block - 1, channel] if block else bands
            change = code_integer(stream, odds[channel & 1], tops[block, channel] - before)
            tops[block, channel] = min(max(before + change, 0), bands)


@kernel
def code_hints(stream: Stream, odds: Odds, hints: Ints) -> None:
    for block in range(len(hints)):
        for channel in range(hints.shape[1]):
            own = hints[block, channel]
            own[ECHO] = abs(code_integer(stream, odds[ECHO], own[ECHO]))
            own[LAG] = min(abs(code_integer(stream, odds[LAG], own[LAG])), MAX_LAG)
